"""A time, as its hour of day and its day of week in UTC. Its value is milliseconds since the epoch.

p(time | c) = p(hour | c) * p(weekday | c), each smoothed as a category is
"""

import math
from typing import ClassVar

import numpy as np

from stream_nb.kernel.arrays import Floats3, Ints, grow_array
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import VECTOR_WIDTH, load_masked
from stream_nb.kernel.vector_math import sum_values
from stream_nb.model.inputs.event import CurrentEvent, add_log_to_term
from stream_nb.model.kinds.counting import apply_smoothing, compute_likelihoods
from stream_nb.model.kinds.statistics import (
    Arrays,
    FeatureStatistics,
    add_weights,
    require_shapes,
    subtract_weight,
)
from stream_nb.model.summaries import Counts

HOURS, WEEKDAYS = 24, 7
HOUR_MS = 3_600_000
TOTAL = HOURS + WEEKDAYS  # The row after those of the hours and the weekdays.
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
VALUE_NAMES = (*(f"{hour:02}:00" for hour in range(HOURS)), *WEEKDAY_NAMES)


class Datetime(FeatureStatistics):
    class_axes: ClassVar = {"counts": 2}

    counts: Floats3  # By feature, row and class.

    def resize(self, class_count: int) -> None:
        self.counts = grow_array(self.counts, (len(self.names), TOTAL + 1, class_count))
        self.decayed_weights = self.counts.reshape(-1)

    def score(self, event: CurrentEvent) -> int:
        alpha = self.alpha * self.weight_scale
        for f in range(len(self.columns)):
            time, counts = event.numbers[self.columns[f]], self.counts[f]
            if math.isnan(time):
                continue
            for row, outcomes in ((get_hour(time), HOURS), (HOURS + get_weekday(time), WEEKDAYS)):
                if sum_values(counts[row]) > 0:
                    for c in range(0, event.class_count, VECTOR_WIDTH):
                        class_counts = load_masked(counts[row], c, 0.0)
                        totals = load_masked(counts[TOTAL], c, 0.0)
                        probabilities = apply_smoothing(class_counts, totals, alpha, outcomes)
                        add_log_to_term(event, self.terms[f], c, probabilities)
        return 0

    def learn(self, event: CurrentEvent) -> int:
        weight = event.weight * self.weight_scale
        for f in range(len(self.columns)):
            time, counts = event.numbers[self.columns[f]], self.counts[f]
            if not math.isnan(time):
                for row in (get_hour(time), HOURS + get_weekday(time), TOTAL):
                    old = counts[row, event.label]
                    counts[row, event.label] = subtract_weight(old, -weight)
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        return {"counts": self.counts[:, :, :class_count]}

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        require_shapes(arrays, np.float64, counts=(len(features), TOTAL + 1, class_count))

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        indices = np.ix_(features, np.arange(TOTAL + 1), classes)
        self.counts[indices] = add_weights(self.counts[indices], arrays["counts"] * scale)

    def describe(self, feature: int, class_count: int, max_values: int | None) -> Counts:
        """Lists the hours, then the weekdays. Each of the two groups has its own distribution."""
        table = self.counts[feature, :, :class_count] / self.weight_scale
        counts, totals = table[:TOTAL], table[TOTAL]
        hours = compute_likelihoods(counts[:HOURS], totals, HOURS, self.alpha)
        weekdays = compute_likelihoods(counts[HOURS:], totals, WEEKDAYS, self.alpha)
        likelihoods, denominators = np.vstack([hours[0], weekdays[0]]), hours[2]
        numerators = likelihoods * denominators
        return Counts([*VALUE_NAMES], counts, totals, TOTAL, likelihoods, numerators, denominators)


@compile_inline
def get_hour(time: float) -> int:
    return math.floor(time / HOUR_MS) % HOURS


@compile_inline
def get_weekday(time: float) -> int:
    """Monday is 0. The epoch was a Thursday."""
    return (math.floor(time / HOUR_MS) // HOURS + 3) % WEEKDAYS
