"""Bins of log odds, symmetric about 0. The middle bin holds only ties.

The bins are finest near 0, but still separate 1e-200 from 1e-300, since Naive Bayes gives such
posteriors. `side_bins` is the number of bins on each side of the middle one.
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats, Ints
from stream_nb.kernel.compiler import compile_inline

ODDS_SCALE = 8.0  # Half of each side's bins are within this many log odds of 0.


@compile_inline
def compute_odds_bin(probability: float, other_probability: float, side_bins: int) -> int:
    log_odds = math.log(max(probability, other_probability) / min(probability, other_probability))
    steps = math.ceil(side_bins * (1 - ODDS_SCALE / (ODDS_SCALE + log_odds))) if log_odds > 0 else 0
    return side_bins + (steps if probability > other_probability else -steps)


def compute_bin_thresholds(side_bins: int) -> Floats:
    """Returns the lowest probability of each bin."""
    steps = np.arange(side_bins)
    edges = ODDS_SCALE * steps / (side_bins - steps)
    log_odds = np.concatenate([[-np.inf], -edges[::-1], edges])
    return np.exp(-np.logaddexp(0, -log_odds))


def coarsen_histogram(counts: Ints, side_bins: int) -> Ints:
    """`side_bins` must divide the number of bins on each side of `counts`."""
    middle = len(counts) // 2
    below, above = (
        side.reshape(side_bins, -1).sum(axis=1) for side in (counts[:middle], counts[middle + 1 :])
    )
    return np.concatenate([below, [counts[middle]], above])
