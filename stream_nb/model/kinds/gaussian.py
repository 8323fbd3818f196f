"""Numbers with a Gaussian per class, from Welford's running mean and sum of squares."""

import math

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints, allocate_aligned, grow_array
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    load_masked,
    load_vector,
    pad_length,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.structs import make_address_cast
from stream_nb.model.inputs.event import CurrentEvent, exclude_number
from stream_nb.model.kinds.gaussian_density import (
    ALL_CLASSES,
    CLASS_GROUP_SIZE,
    MEAN,
    SQUARES,
    WEIGHT,
    GaussianDensity,
    score_values,
    update_cache,
)
from stream_nb.model.kinds.outliers import (
    HIGH,
    LOW,
    RANGE_ROW_COUNT,
    SECOND_LOW,
    VALUE_COUNT,
    ValueRanges,
    extend_range,
    find_isolated_extreme,
    has_new_extreme,
    remove_extreme,
)
from stream_nb.model.kinds.statistics import (
    DROPPED,
    STALE,
    Arrays,
    require_indices,
    require_shapes,
    subtract_weight,
)
from stream_nb.model.summaries import Moments

# In adaptive mode, each class's variance moves toward the overall one by this many events.
ADAPTIVE_SHRINKAGE = 1.0
# A subtraction that leaves less than this share of a sum of squares has left only rounding error.
SQUARES_RESIDUE_SHARE = 1e-12
ISOLATION_CHECK_INTERVAL = 16  # In events.


class Gaussian(GaussianDensity):
    signed_arrays = ("moments", "ranges")

    gathered: Floats  # The buffer for `values`, if some numeric features are of another kind.
    bounds: ValueRanges
    resets: Floats2  # By class and feature: the tick at which its moments were last reset, or 0.
    own_address: int

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.ddof = options.ddof
        self.bounds, self.own_address = ValueRanges(), self.address
        self.shrinkage = ADAPTIVE_SHRINKAGE if options.adaptive else 0.0

    def resize(self, class_count: int) -> None:
        class_count += -class_count % CLASS_GROUP_SIZE
        width = pad_length(len(self.names))
        self.moments = grow_array(self.moments, (3, class_count + 1, width))
        self.bounds.resize(len(self.names))
        self.resets = grow_array(self.resets, (class_count, len(self.names)))
        self.decayed_weights = self.moments[:MEAN].reshape(-1)
        self.precisions = allocate_aligned((class_count + 1, width))
        self.scales = allocate_aligned((width,))
        self.gathered, self.scratch = np.zeros(len(self.names)), allocate_aligned((2, width))
        self.cache_epoch = STALE

    def score(self, event: CurrentEvent) -> int:
        _gather_values(self, event.numbers)
        score_values(self, event)
        return 0

    def learn(self, event: CurrentEvent) -> int:
        _gather_values(self, event.inliers)
        if has_new_extreme(self.bounds, self.values):
            _extend_ranges(self, event)
        moments, values, weight = self.moments, self.values, event.weight * self.weight_scale
        ranges = self.bounds.ranges
        for f in range(0, len(values), VECTOR_WIDTH):
            value = load_masked(values, f, math.nan)
            added_weight = select_lanes(value == value, weight, 0.0)
            _merge_moments(moments, ALL_CLASSES, f, added_weight, broadcast_scalar(0.0), value)
            _merge_moments(moments, event.label + 1, f, added_weight, broadcast_scalar(0.0), value)
            counts = load_vector(ranges, (VALUE_COUNT, f)) + select_lanes(value == value, 1.0, 0.0)
            store_vector(ranges, (VALUE_COUNT, f), counts)
        if self.bounds_outliers and self.tick % ISOLATION_CHECK_INTERVAL == 0:
            _find_resets(self, event)
        if event.reset_source_address:
            _apply_resets(self, _cast_gaussian(event.reset_source_address), event.class_count)
        if not self.is_delta:
            update_cache(self, event.label)
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        ranges, weight = self.bounds.ranges, -event.weight * self.weight_scale
        for f in range(len(self.columns)):
            value = event.inliers[self.columns[f]]
            if ranges[LOW, f] <= value <= ranges[HIGH, f]:
                _subtract_moments(self.moments, ranges, event.label + 1, f, weight, 0.0, value)
            elif self.bounds_outliers and not math.isnan(value):  # It was never learned.
                exclude_number(event, self.columns[f])
        _pool_moments(self.moments, event.class_count)
        self.cache_epoch = STALE
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        moments = self.moments[:, : class_count + 1, : len(self.names)]
        resets = np.argwhere(self.resets[: class_count * self.is_delta])
        return {"moments": moments, "ranges": self.bounds.export_ranges(), "resets": resets}

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        width = len(features)
        require_shapes(arrays, np.float64, moments=(3, class_count + 1, width))
        require_shapes(arrays, np.float64, ranges=(RANGE_ROW_COUNT, width))
        require_shapes(arrays, np.int64, resets=(len(arrays["resets"]), 2))
        require_indices(arrays["resets"][:, 0], class_count)
        require_indices(arrays["resets"][:, 1], width)

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        source = np.zeros_like(self.moments)
        rows = np.append(ALL_CLASSES, classes + 1)
        source[np.ix_(np.arange(3), rows, features)] = arrays["moments"]
        source[:MEAN] *= abs(scale)
        if len(resets := arrays["resets"]):
            self.moments[:, classes[resets[:, 0]] + 1, features[resets[:, 1]]] = 0
            self.bounds.clear_ranges(features[resets[:, 1]])
            _pool_moments_entry(self.moments)
        if scale > 0:
            _merge_all_moments(self.moments, source)
            self.bounds.merge_ranges(arrays["ranges"], features)
        else:
            _subtract_all_moments(self.moments, self.bounds.ranges, source)
        self.cache_epoch = STALE

    @classmethod
    def remap_classes(cls, arrays: Arrays, targets: Ints, class_count: int) -> Arrays:
        source = arrays["moments"]
        width = source.shape[2]
        moments, addend = np.zeros((2, 3, class_count + 1, pad_length(width)))
        remaining = np.flatnonzero(targets != DROPPED)
        while len(remaining):  # Each pass adds at most one source class to a target.
            _, firsts = np.unique(targets[remaining], return_index=True)
            addend[:] = 0
            addend[:, targets[remaining[firsts]] + 1, :width] = source[:, remaining[firsts] + 1]
            _merge_all_moments(moments, addend)
            remaining = np.delete(remaining, firsts)
        _pool_moments_entry(moments)
        resets = np.column_stack([targets[arrays["resets"][:, 0]], arrays["resets"][:, 1]])
        return arrays | {
            "moments": moments[:, :, :width],
            "resets": resets[resets[:, 0] != DROPPED],
        }

    @classmethod
    def upgrade_arrays(cls, arrays: Arrays, weight_scale: float) -> Arrays:
        """Format 1 has no ranges. No value of weight 1 is further than √squares from the mean."""
        weight, squares, mean = arrays["moments"][:, ALL_CLASSES]
        radius = np.sqrt(np.abs(squares) / weight_scale)
        counts = np.ceil(weight / weight_scale)
        ranges = np.vstack([mean + np.outer([-1, 1, -0.5, 0.5], radius), counts])
        return arrays | {"ranges": ranges, "resets": np.zeros((0, 2), np.int64)}

    def refresh_cache(self) -> None:
        self.cache_epoch = STALE

    def describe(self, feature: int, class_count: int, max_values: int | None) -> Moments:
        weight, squares, mean = self.moments[:, : class_count + 1, feature]
        degrees = np.where(
            weight > self.ddof * self.weight_scale, weight - self.ddof * self.weight_scale, weight
        )
        variance = np.divide(
            squares, degrees, out=np.full(class_count + 1, np.nan), where=weight > 0
        )
        mean = np.where(weight > 0, mean, np.nan)
        return Moments(weight[1:] / self.weight_scale, mean[1:], variance[1:], mean[0], variance[0])


_cast_gaussian = make_address_cast(Gaussian)


@compile_inline
def _gather_values(stats: Gaussian, numbers: Floats) -> None:
    if len(stats.columns) == len(numbers):
        stats.values = numbers
    else:
        stats.values = stats.gathered
        for f in range(len(stats.columns)):
            stats.values[f] = numbers[stats.columns[f]]


@compile_inline
def _extend_ranges(stats: Gaussian, event: CurrentEvent) -> None:
    """Excludes the event's outliers. A class's first value is never one, as the class may simply
    be far from the others."""
    for f in range(len(stats.columns)):
        value = stats.values[f]
        may_reject = stats.bounds_outliers != 0 and stats.moments[WEIGHT, event.label + 1, f] > 0
        if not (math.isnan(value) or extend_range(stats.bounds, f, value, may_reject)):
            exclude_number(event, stats.columns[f])
            event.outliers[stats.features[f]] += 1
    _gather_values(stats, event.inliers)


@compile_inline
def _find_resets(stats: Gaussian, event: CurrentEvent) -> None:
    """Marks the classes that have learned an isolated extreme. Subtracting it instead would leave
    only rounding error. A class whose values all equal it is far from the others, and is kept."""
    moments, ranges = stats.moments, stats.bounds.ranges
    for f in range(len(stats.columns)):
        side = find_isolated_extreme(stats.bounds, f, moments[MEAN, ALL_CLASSES, f])
        if side < 0 or math.isnan(stats.values[f]):
            continue
        width = ranges[HIGH - side, f] - ranges[SECOND_LOW + side, f]
        has_reset = False
        for c in range(event.class_count):
            if moments[SQUARES, c + 1, f] > moments[WEIGHT, c + 1, f] * width**2:
                stats.resets[c, f], has_reset = stats.tick, True
        if has_reset:
            remove_extreme(stats.bounds, f, side)
            event.outliers[stats.features[f]] += 1
            event.reset_source_address = stats.own_address


@compile_inline
def _apply_resets(stats: Gaussian, source: Gaussian, class_count: int) -> None:
    """`source` is the instance that found them. Short horizons and deltas follow it."""
    for c in range(class_count):
        for f in range(len(stats.columns)):
            if source.resets[c, f] == source.tick:
                stats.resets[c, f] = source.tick
                for statistic in range(3):
                    stats.moments[statistic, c + 1, f] = 0
                for row in range(VALUE_COUNT):
                    stats.bounds.ranges[row, f] = source.bounds.ranges[row, f]
    _pool_moments(stats.moments, class_count)
    stats.cache_epoch = STALE


@compile_inline
def _merge_moments(
    moments: Floats3, row: int, f: int, added_weight: Vector, squares: Vector, mean: Vector
) -> None:
    """Merges a sample's moments into a row. One event is a sample whose `squares` is 0."""
    weight, own_mean = load_vector(moments, (WEIGHT, row, f)), load_vector(moments, (MEAN, row, f))
    share = select_lanes(added_weight > 0, added_weight / (weight + added_weight), 0.0)
    delta = select_lanes(added_weight > 0, mean - own_mean, 0.0)
    squares += load_vector(moments, (SQUARES, row, f)) + weight * share * delta * delta
    store_vector(moments, (WEIGHT, row, f), weight + added_weight)
    store_vector(moments, (SQUARES, row, f), squares)
    store_vector(moments, (MEAN, row, f), own_mean + share * delta)


@compile_entry
def _merge_all_moments(target: Floats3, source: Floats3) -> None:
    for row in range(target.shape[1]):
        for f in range(0, target.shape[2], VECTOR_WIDTH):
            weight = load_vector(source, (WEIGHT, row, f))
            squares = load_vector(source, (SQUARES, row, f))
            _merge_moments(target, row, f, weight, squares, load_vector(source, (MEAN, row, f)))


@compile_inline
def _subtract_moments(
    moments: Floats3, ranges: Floats2, row: int, f: int, weight: float, squares: float, mean: float
) -> None:
    """The inverse of `_merge_moments`. If the row cannot contain the sample, as after decay of an
    unknown age, it loses the weight but keeps its mean and variance."""
    old_weight, old_squares = moments[WEIGHT, row, f], moments[SQUARES, row, f]
    moments[WEIGHT, row, f] = remaining = subtract_weight(old_weight, weight)
    if remaining == 0:
        moments[SQUARES, row, f] = moments[MEAN, row, f] = 0.0
        return
    shift = (moments[MEAN, row, f] - mean) * weight / remaining
    new_squares = old_squares - squares - old_weight * shift * (moments[MEAN, row, f] - mean)
    if new_squares < -1e-6 * old_squares - 1e-24 * old_weight * mean * mean:
        moments[SQUARES, row, f] = old_squares * remaining / old_weight
        return
    is_residue = new_squares < SQUARES_RESIDUE_SHARE * old_squares
    moments[SQUARES, row, f] = 0.0 if is_residue else new_squares
    moments[MEAN, row, f] = min(max(moments[MEAN, row, f] + shift, ranges[LOW, f]), ranges[HIGH, f])


@compile_inline
def _pool_moments(moments: Floats3, class_count: int) -> None:
    """Recomputes the row of all classes."""
    for f in range(0, moments.shape[2], VECTOR_WIDTH):
        for statistic in range(3):
            store_vector(moments, (statistic, ALL_CLASSES, f), broadcast_scalar(0.0))
        for row in range(1, class_count + 1):
            weight = load_vector(moments, (WEIGHT, row, f))
            squares = load_vector(moments, (SQUARES, row, f))
            mean = load_vector(moments, (MEAN, row, f))
            _merge_moments(moments, ALL_CLASSES, f, weight, squares, mean)
        # Class means that differ only by rounding must not make a constant feature vary.
        mean = load_vector(moments, (MEAN, ALL_CLASSES, f))
        squares = load_vector(moments, (SQUARES, ALL_CLASSES, f))
        noise = load_vector(moments, (WEIGHT, ALL_CLASSES, f)) * mean * mean * 1e-28
        store_vector(
            moments, (SQUARES, ALL_CLASSES, f), select_lanes(squares > noise, squares, 0.0)
        )


@compile_entry
def _pool_moments_entry(moments: Floats3) -> None:
    _pool_moments(moments, moments.shape[1] - 1)


@compile_entry
def _subtract_all_moments(target: Floats3, ranges: Floats2, source: Floats3) -> None:
    for row in range(1, target.shape[1]):
        for f in range(target.shape[2]):
            weight = source[WEIGHT, row, f]
            if weight > 0:
                squares, mean = source[SQUARES, row, f], source[MEAN, row, f]
                _subtract_moments(target, ranges, row, f, weight, squares, mean)
    _pool_moments(target, target.shape[1] - 1)
