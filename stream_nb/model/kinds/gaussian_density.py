"""Gaussian log densities, vectorized over features.

log p(x | c) = -((x - mean)² precision + log(2π / precision)) / 2, where precision = 1 / variance
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2, Floats3
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    compute_exp2,
    compute_sqrt,
    load_masked,
    load_vector,
    multiply_pairs,
    select_lanes,
    split_exponent,
    store_vector,
    sum_pairs,
)
from stream_nb.kernel.vector_math import compute_log
from stream_nb.model.inputs.event import CurrentEvent, add_to_term, multiply_probabilities
from stream_nb.model.kinds.statistics import STALE, FeatureStatistics

# When scoring, a class's variance is kept within this factor of the variance over all classes.
VARIANCE_FLOOR = 1e-7
# Features per block. A block gives a class two products of 32 variance ratios, which cannot
# overflow.
BLOCK_SIZE = 64
CLASS_GROUP_SIZE = 4  # Classes are scored this many at a time.

WEIGHT, SQUARES, MEAN = range(3)
ALL_CLASSES = 0  # Class c is in row c + 1.
PooledValues = tuple[Vector, Vector, Vector]
# A sum of squared distances, and a product of scaled precisions.
PartialScore = tuple[Vector, Vector]


class GaussianDensity(FeatureStatistics):
    moments: Floats3  # By statistic, class and feature. The last two axes are padded.
    ddof: float
    shrinkage: float
    values: Floats  # The event's numbers.
    scratch: Floats2

    # Division is slow and an event changes only one class, so these are cached.
    precisions: Floats2  # In the rows of `moments`.
    scales: Floats  # Per feature: a power of two near its overall variance.
    cache_epoch: int  # The epoch in which the cache is valid, or STALE.


@compile_inline
def score_values(stats: GaussianDensity, event: CurrentEvent) -> None:
    if stats.cache_epoch != stats.epoch:
        _rebuild_cache(stats)
    if event.separates_terms:
        _score_separately(stats, event.class_count, event.terms)
    else:
        _score_combined(stats, event)


@compile_inline
def update_cache(stats: GaussianDensity, label: int) -> None:
    for f in range(0, len(stats.scales), VECTOR_WIDTH):
        _cache_pooled_precision(stats, f)
        _cache_class_precision(stats, label + 1, f)
    # Decay changes the degrees of freedom of every class.
    if stats.ddof * stats.doublings_per_event > 0:
        stats.cache_epoch = STALE


@compile_inline
def _compute_precision(
    stats: GaussianDensity, row: int, f: int, extra: float, extra_squares: Vector
) -> Vector:
    """Returns 1 / variance with `extra` pseudo-weight, or NaN where the row has no weight."""
    weight, ddof = load_vector(stats.moments, (WEIGHT, row, f)), stats.ddof * stats.weight_scale
    degrees = select_lanes(weight > ddof, weight - ddof, weight) + extra
    squares = load_vector(stats.moments, (SQUARES, row, f)) + extra_squares
    return select_lanes(weight > 0, degrees / squares, math.nan)


@compile_inline
def _cache_class_precision(stats: GaussianDensity, row: int, f: int) -> None:
    store_vector(stats.precisions, (row, f), _compute_precision(stats, row, f, 0.0, 0.0))


@compile_inline
def _cache_pooled_precision(stats: GaussianDensity, f: int) -> None:
    """A feature that has never varied gets a precision of 0."""
    precision = _compute_precision(stats, ALL_CLASSES, f, 0.0, 0.0)
    store_vector(
        stats.precisions, (ALL_CLASSES, f), select_lanes(precision < 1e290, precision, 0.0)
    )
    store_vector(stats.scales, (f,), compute_exp2(0.0 - split_exponent(precision)[1]))


@compile_inline
def _rebuild_cache(stats: GaussianDensity) -> None:
    for f in range(0, len(stats.scales), VECTOR_WIDTH):
        _cache_pooled_precision(stats, f)
        for row in range(1, len(stats.precisions)):
            _cache_class_precision(stats, row, f)
    stats.cache_epoch = stats.epoch


@compile_inline
def _load_pooled(stats: GaussianDensity, f: int) -> PooledValues:
    """Returns the values and their pooled means and precisions, which are 0 for a skipped
    feature."""
    value = load_masked(stats.values, f, math.nan)
    precision = load_vector(stats.precisions, (ALL_CLASSES, f))
    is_informative = (precision > 0) & (value == value)
    mean = load_vector(stats.moments, (MEAN, ALL_CLASSES, f))
    return (
        select_lanes(is_informative, value, 0.0),
        mean,
        select_lanes(is_informative, precision, 0.0),
    )


@compile_inline
def _compute_distance(
    stats: GaussianDensity, c: int, f: int, class_precision: Vector, pooled: PooledValues
) -> tuple[Vector, Vector]:
    """Returns the squared standardized distances from class `c`, and the clipped precisions.

    For a feature that the class has never had, the pooled mean and precision are used.
    """
    value, mean, precision = pooled
    minimum, maximum = precision * VARIANCE_FLOOR, precision * (1 / VARIANCE_FLOOR)
    clipped = select_lanes(class_precision > minimum, class_precision, minimum)
    clipped = select_lanes(
        class_precision == class_precision,
        select_lanes(clipped < maximum, clipped, maximum),
        precision,
    )
    delta = value - select_lanes(
        class_precision == class_precision, load_vector(stats.moments, (MEAN, c + 1, f)), mean
    )
    return delta * delta * clipped, clipped


@compile_inline
def _clip_distance(distance: Vector) -> Vector:
    return select_lanes(distance < 1e300, distance, 1e300)


@compile_inline
def _score_separately(stats: GaussianDensity, class_count: int, terms: Floats2) -> None:
    scratch, rows, extra = stats.scratch, stats.terms, stats.shrinkage * stats.weight_scale
    for f in range(0, len(rows), VECTOR_WIDTH):
        pooled = _load_pooled(stats, f)
        is_informative = pooled[2] > 0
        extra_squares = select_lanes(is_informative, extra / pooled[2], 0.0)
        for c in range(class_count):
            class_precision = _compute_precision(stats, c + 1, f, extra, extra_squares)
            distance, precision = _compute_distance(stats, c, f, class_precision, pooled)
            density = (compute_log(precision * (0.5 / math.pi)) - _clip_distance(distance)) * 0.5
            store_vector(scratch, (0, 0), select_lanes(is_informative, density, 0.0))
            for lane in range(min(VECTOR_WIDTH, len(rows) - f)):
                terms[np.uint64(rows[f + lane]), c] = scratch[0, lane]


@compile_inline
def _score_combined(stats: GaussianDensity, event: CurrentEvent) -> None:
    """To keep the product of a class's precisions in range, each feature's are scaled by a power
    of two, which like 2π is the same for every class."""
    class_count, width = event.class_count, len(stats.values)
    for f in range(0, width, VECTOR_WIDTH):
        value, _, precision = _load_pooled(stats, f)
        store_vector(stats.scratch, (0, f), value)
        store_vector(stats.scratch, (1, f), precision)
    for first in range(0, width, BLOCK_SIZE):
        end = min(first + BLOCK_SIZE, width)
        for c in range(0, class_count, 2 * CLASS_GROUP_SIZE):
            lower = upper = _score_class_group(stats, c, class_count, first, end)
            if c + CLASS_GROUP_SIZE < class_count:
                upper = _score_class_group(stats, c + CLASS_GROUP_SIZE, class_count, first, end)
            add_to_term(event, 0, c, _clip_distance(sum_pairs(lower[0], upper[0])) * -0.5)
            low, high = split_exponent(lower[1]), split_exponent(upper[1])
            precisions, exponents = multiply_pairs(low[0], high[0]), sum_pairs(low[1], high[1])
            multiply_probabilities(event, c, compute_sqrt(precisions), exponents * 0.5)


@compile_inline
def _score_class_group(
    stats: GaussianDensity, first_class: int, class_count: int, first: int, end: int
) -> PartialScore:
    """Returns two lanes per class."""
    a = b = c = d = broadcast_scalar(0.0), broadcast_scalar(1.0)
    for f in range(first, end, VECTOR_WIDTH):
        value, precision = load_vector(stats.scratch, (0, f)), load_vector(stats.scratch, (1, f))
        pooled = value, load_vector(stats.moments, (MEAN, ALL_CLASSES, f)), precision
        a = _accumulate_score(stats, a, first_class, f, pooled)
        b = _accumulate_score(stats, b, first_class + 1, f, pooled)
        if first_class + 2 < class_count:
            c = _accumulate_score(stats, c, first_class + 2, f, pooled)
            d = _accumulate_score(stats, d, first_class + 3, f, pooled)
    return _combine_pairs(_combine_pairs(a, b), _combine_pairs(c, d))


@compile_inline
def _accumulate_score(
    stats: GaussianDensity, partial: PartialScore, c: int, f: int, pooled: PooledValues
) -> PartialScore:
    distance, precision = _compute_distance(
        stats, c, f, load_vector(stats.precisions, (c + 1, f)), pooled
    )
    scaled = select_lanes(pooled[2] > 0, precision * load_vector(stats.scales, (f,)), 1.0)
    return partial[0] + distance, partial[1] * scaled


@compile_inline
def _combine_pairs(first: PartialScore, second: PartialScore) -> PartialScore:
    return sum_pairs(first[0], second[0]), multiply_pairs(first[1], second[1])
