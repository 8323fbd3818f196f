"""Summaries of one feature's statistics. The class axis is in the model's class order."""

from dataclasses import dataclass

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2

MIN_INDICATIVE_COUNT = 2


@dataclass(frozen=True)
class Moments:
    """A numeric feature. Variances are raw: they follow `ddof` and have no floor."""

    weight: Floats
    mean: Floats
    variance: Floats
    overall_mean: float
    overall_variance: float

    @property
    def totals(self) -> Floats:
        """As `Counts.totals`."""
        return self.weight


@dataclass(frozen=True)
class Counts:
    """A counted feature: a row of `counts` and `likelihoods` per category, bin or token."""

    values: list[str]
    counts: Floats2
    totals: Floats  # Over all values, or the number of events if `totals_are_events`.
    distinct: int  # The number of distinct values, including those not listed.
    likelihoods: Floats2  # The smoothed probability that scoring uses.
    numerators: Floats2  # Of `likelihoods`.
    denominators: Floats
    overflow: float = 0.0  # Weight that was not learned because the feature was at its limit.
    edges: Floats | None = None  # For `binned`. A bin includes its upper edge.
    totals_are_events: bool = False
    is_complement: bool = False  # A class's likelihoods are those of all the other classes.

    def find_indicative_values(self, max_count: int) -> list[list[tuple[str, float]]]:
        """Returns, per class, the values that point to it most, each with how many times as
        frequent it is there as in the other classes.

        They are ranked by a lower confidence bound of the log ratio, times the log of the count, so
        that rare values do not lead.
        """
        inside = self.counts + 1
        outside = self.counts.sum(axis=1, keepdims=True) - self.counts + 1
        other_totals = self.totals.sum() - self.totals
        ratios = inside / (self.totals + 1) / (outside / (other_totals + 1))
        bounds = np.log(ratios) - 2 * np.sqrt(1 / inside + 1 / outside)
        bounds[self.counts < MIN_INDICATIVE_COUNT] = 0
        top_rows = np.argsort(-bounds * np.log1p(self.counts), axis=0, kind="stable")[:max_count]
        return [
            [
                (self.values[row], float(ratios[row, index]))
                for row in rows
                if bounds[row, index] > 0
            ]
            for index, rows in enumerate(top_rows.T)
        ]
