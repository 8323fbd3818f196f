"""Replaces bin edges that no longer separate the data, and moves the counts to the new bins."""

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2
from stream_nb.kernel.compiler import compile_inline

WINDOW_SIZE = 256
# One event in 2 ** bits is sampled. Each replacement halves the rate, which limits the cost of a
# feature that never stops moving, such as a timestamp.
MIN_SAMPLING_BITS, MAX_SAMPLING_BITS = 3, 7
OVERFULL_SHARE = 0.4
MIN_OVERFULL_SIZE = WINDOW_SIZE // 16


@compile_inline
def is_sampled(tick: int, generation: int) -> bool:
    """The tick is hashed, so that the sample does not alias with a periodic stream."""
    bits = min(MIN_SAMPLING_BITS + generation, MAX_SAMPLING_BITS)
    return (tick * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits) == 0


@compile_inline
def is_overfull(size: int, untied_count: int) -> bool:
    """Both counts leave out the values equal to an edge, which no further edge could separate."""
    return size > max(OVERFULL_SHARE * untied_count, MIN_OVERFULL_SIZE)


def choose_edges(edges: Floats, weights: Floats, window: Floats, bin_count: int) -> Floats:
    """Splits the window's fullest bin at `bin_count` quantiles, then joins the lightest neighbours
    until twice `bin_count` bins remain. `weights` are those of the current bins."""
    untied = window[~np.isin(window, edges)]
    indices = np.searchsorted(edges, untied)
    bin_values = np.sort(untied[indices == np.bincount(indices, minlength=1).argmax()])
    quantiles = (
        bin_values[np.arange(bin_count) * len(bin_values) // bin_count] if len(bin_values) else []
    )
    new_edges = np.union1d(edges, quantiles)
    shares = rebin_counts(weights[:, None], edges, new_edges)[:, 0] / (weights.sum() or 1)
    shares += np.bincount(np.searchsorted(new_edges, window), minlength=len(shares)) / len(window)
    while len(shares) > 2 * bin_count:
        index = np.argmin(shares[:-1] + shares[1:])
        shares[index + 1] += shares[index]
        new_edges, shares = np.delete(new_edges, index), np.delete(shares, index)
    return new_edges


def rebin_counts(counts: Floats2, edges: Floats, new_edges: Floats) -> Floats2:
    """Divides each bin's counts equally among the new bins that it overlaps."""
    upper_edges = np.append(np.union1d(edges, new_edges), np.inf)
    sources = np.searchsorted(edges, upper_edges)
    rebinned = np.zeros((len(new_edges) + 1, counts.shape[1]))
    parts = counts[sources] / np.bincount(sources)[sources, None]
    np.add.at(rebinned, np.searchsorted(new_edges, upper_edges), parts)
    return rebinned
