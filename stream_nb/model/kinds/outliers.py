"""Bounds on the influence of one value and of one document.

Both are relative to the extremes learned so far, which a heavy tail exceeds only by small factors.
Each outlier widens them a little, so that a lasting change of scale is learned. A value that comes
before there is a range to judge it by is found later, as an isolated extreme.
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats2, grow_array
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    load_masked,
    load_vector,
    pad_length,
    reduce_any,
    select_lanes,
)
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.inputs.event import CurrentEvent

# A value is an outlier if it is further outside the range than this many times the range's width.
OUTLIER_FACTOR = 10.0
# Divided by the cubed value count and added to the factor, since few values underestimate a range.
SMALL_SAMPLE_FACTOR = 1e6
# An outlier that repeats is a sentinel, and widens nothing unless it is frequent. A leaky bucket
# gains 1 per outlier and loses BUCKET_LEAK per value.
BUCKET_LEAK, BUCKET_CAPACITY = 0.25, 32.0
RECENT_OUTLIER_COUNT = 4
# Replaces OUTLIER_FACTOR for an extreme that was already learned, whose removal costs other values.
ISOLATION_FACTOR = 100.0

MIN_DOCUMENT_LIMIT = 10_000  # Tokens. A shorter document always counts in full.
FIRST_DOCUMENT_LIMIT = 1e6
MIN_BOUNDED_LENGTH = 16.0
DOCUMENT_GROWTH = 1.1

# SECOND_LOW is the lowest value above LOW, or a lower bound of it. SECOND_HIGH mirrors it.
LOW, HIGH, SECOND_LOW, SECOND_HIGH, VALUE_COUNT = range(5)
RANGE_ROW_COUNT = 5
_EMPTY_RANGE = np.array([[math.inf], [-math.inf], [math.inf], [-math.inf]])
BUCKET_LEVEL, LAST_VALUE_COUNT, FIRST_RECENT = range(3)


class ValueRanges(NativeStruct):
    """The range of each numeric feature's learned values."""

    ranges: Floats2  # By statistic and feature, padded. LOW > HIGH before the first value.
    history: Floats2  # By statistic and feature: the recent outliers. It is not stored.

    def resize(self, feature_count: int) -> None:
        self.history = grow_array(
            self.history, (FIRST_RECENT + RECENT_OUTLIER_COUNT, feature_count)
        )
        self.ranges = grow_array(self.ranges, (RANGE_ROW_COUNT, pad_length(feature_count)))
        self.clear_ranges(self.ranges[VALUE_COUNT] == 0)

    def clear_ranges(self, features: np.ndarray) -> None:
        self.ranges[:VALUE_COUNT, features] = _EMPTY_RANGE

    def export_ranges(self) -> Floats2:
        """A second extreme that does not exist is exported as the extreme."""
        ranges = self.ranges[:, : self.history.shape[1]]
        extremes = ranges[[LOW, HIGH, LOW, HIGH, VALUE_COUNT]]
        return np.where(ranges[VALUE_COUNT] > 0, np.where(np.isinf(ranges), extremes, ranges), 0.0)

    def merge_ranges(self, source: Floats2, features: np.ndarray) -> None:
        has_values = source[VALUE_COUNT] > 0
        source, features = source[:, has_values], features[has_values]
        for sign, rows in ((1, [LOW, SECOND_LOW]), (-1, [HIGH, SECOND_HIGH])):
            values = sign * np.vstack([self.ranges[np.ix_(rows, features)], source[rows]])
            lowest = values.min(axis=0)
            second = np.where(values > lowest, values, math.inf).min(axis=0)
            self.ranges[np.ix_(rows, features)] = sign * lowest, sign * second
        self.ranges[VALUE_COUNT, features] += source[VALUE_COUNT]


@compile_inline
def has_new_extreme(bounds: ValueRanges, values: np.ndarray) -> bool:
    """Whether a value would change an extreme or a second extreme."""
    ranges, is_new = bounds.ranges, False
    for f in range(0, len(values), VECTOR_WIDTH):
        value = load_masked(values, f, math.nan)
        low = select_lanes(value == load_vector(ranges, (LOW, f)), math.nan, value)
        high = select_lanes(value == load_vector(ranges, (HIGH, f)), math.nan, value)
        is_new |= reduce_any(low < load_vector(ranges, (SECOND_LOW, f)))
        is_new |= reduce_any(high > load_vector(ranges, (SECOND_HIGH, f)))
    return is_new


@compile_inline
def extend_range(bounds: ValueRanges, f: int, value: float, may_reject: bool) -> bool:
    """Extends the range to `value` and returns True, unless the value is rejected as an outlier."""
    ranges = bounds.ranges
    low, high = ranges[LOW, f], ranges[HIGH, f]
    gap, width = max(low - value, value - high), high - low
    is_outlier = may_reject and _is_far(gap, width, OUTLIER_FACTOR, ranges[VALUE_COUNT, f])
    if is_outlier:
        if _is_sentinel(bounds, f, value):
            return False
        value = low - width if value < low else high + width
    if value != low:
        ranges[SECOND_LOW, f] = min(ranges[SECOND_LOW, f], max(low, value))
    if value != high:
        ranges[SECOND_HIGH, f] = max(ranges[SECOND_HIGH, f], min(high, value))
    ranges[LOW, f], ranges[HIGH, f] = min(low, value), max(high, value)
    return not is_outlier


@compile_inline
def find_isolated_extreme(bounds: ValueRanges, f: int, mean: float) -> int:
    """Returns LOW or HIGH if that extreme is infrequent and far from all other values, or -1."""
    ranges = bounds.ranges
    for side in (LOW, HIGH):
        extreme, second = ranges[side, f], ranges[SECOND_LOW + side, f]
        gap, width = abs(extreme - second), abs(ranges[HIGH - side, f] - second)
        is_infrequent = abs(mean - second) < BUCKET_LEAK * gap
        if is_infrequent and _is_far(gap, width, ISOLATION_FACTOR, ranges[VALUE_COUNT, f]):
            return side
    return -1


@compile_inline
def remove_extreme(bounds: ValueRanges, f: int, side: int) -> None:
    """The new second extreme is unknown, so it is bounded by the adjacent number."""
    ranges = bounds.ranges
    ranges[side, f] = ranges[SECOND_LOW + side, f]
    ranges[SECOND_LOW + side, f] = np.nextafter(ranges[side, f], ranges[HIGH - side, f])


@compile_inline
def _is_far(gap: float, width: float, factor: float, value_count: float) -> bool:
    return width > 0 and gap > (factor + SMALL_SAMPLE_FACTOR / value_count**3) * width


@compile_inline
def _is_sentinel(bounds: ValueRanges, f: int, value: float) -> bool:
    """Records an outlier. Returns whether it repeats a recent one while outliers are infrequent."""
    history, value_count = bounds.history, bounds.ranges[VALUE_COUNT, f]
    leaked = BUCKET_LEAK * (value_count - history[LAST_VALUE_COUNT, f])
    history[BUCKET_LEVEL, f] = max(history[BUCKET_LEVEL, f] - leaked, 0.0) + 1
    history[LAST_VALUE_COUNT, f] = value_count
    previous = value
    for row in range(FIRST_RECENT, len(history)):  # Move to front.
        previous, history[row, f] = history[row, f], previous
        if previous == value:
            return history[BUCKET_LEVEL, f] < BUCKET_CAPACITY
    return False


@compile_inline
def measure_document(event: CurrentEvent, cell: int, sums_amounts: bool) -> float:
    """Returns the number of entries, or the sum of their amounts if that is larger."""
    total, entry_count = 0.0, 0
    for e in range(event.firsts[cell], event.firsts[cell + 1]):
        amount = event.amounts[np.uint64(e)]
        if not math.isnan(amount):
            total += amount
            entry_count += 1
    return max(total, entry_count) if sums_amounts else entry_count


@compile_inline
def get_document_limit(max_length: float) -> float:
    """Returns the length above which a document is an outlier, given the longest so far."""
    if max_length == 0:
        return FIRST_DOCUMENT_LIMIT
    return max(OUTLIER_FACTOR * max_length, MIN_DOCUMENT_LIMIT)


@compile_inline
def shorten_document(event: CurrentEvent, cell: int, length: float, sums_amounts: bool) -> None:
    """Keeps the first `length` entries, scaled to sum to at most `length`. The rest become NaN."""
    first, end, entry_count = event.firsts[cell], event.firsts[cell + 1], 0
    for e in range(first, end):
        entry_count += not math.isnan(event.amounts[e])
        if entry_count > length:
            event.amounts[e] = math.nan
    scale = length / measure_document(event, cell, sums_amounts)
    for e in range(first, end if scale < 1 else first):
        event.amounts[e] *= scale
