"""Scores to probabilities: exp(score) * factor * 2 ** exponent, normalized over the classes.

Events are buffered, one per lane, so that a model with few classes wastes no lanes.
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2, Ints, allocate_aligned
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_any,
    reduce_max,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.structs import NativeStruct
from stream_nb.kernel.vector_math import compute_exp, sum_padded
from stream_nb.model.inputs.event import CurrentEvent


class SoftmaxBuffer(NativeStruct):
    """Scored events whose posteriors are yet to be written."""

    length: int
    class_count: int  # When these events were scored.
    scores: Floats2  # By class and event, as are the next two.
    factors: Floats2
    exponents: Floats2
    rows: Ints  # Per event: its row in the output.

    def __init__(self, padded_class_count: int) -> None:
        super().__init__()
        shape = (3, padded_class_count, VECTOR_WIDTH)
        self.scores, self.factors, self.exponents = allocate_aligned(shape)
        self.rows = np.zeros(VECTOR_WIDTH, np.int64)


@compile_inline
def enqueue_scores(
    buffer: SoftmaxBuffer, event: CurrentEvent, row: int, posteriors: Floats2
) -> None:
    if buffer.length == VECTOR_WIDTH or (buffer.length and buffer.class_count != event.class_count):
        flush_posteriors(buffer, posteriors)
    lane = np.uint64(buffer.length)
    scores, factors, exponents = buffer.scores, buffer.factors, buffer.exponents
    event_scores, event_factors, event_exponents = event.terms[0], event.factors, event.exponents
    for c in range(event.class_count):
        scores[c, lane] = event_scores[c]
        factors[c, lane] = event_factors[c]
        exponents[c, lane] = event_exponents[c]
    buffer.rows[lane], buffer.class_count = row, event.class_count
    buffer.length += 1


@compile_inline
def flush_posteriors(buffer: SoftmaxBuffer, posteriors: Floats2) -> None:
    """`posteriors` must be zero-initialized. An event scored before any label gets NaN."""
    scores, class_count = buffer.scores, buffer.class_count
    first_maxima = maxima = broadcast_scalar(-math.inf)
    for c in range(class_count):
        first_maxima = _select_larger(load_vector(scores, (c, 0)), first_maxima)
    # The exponents are added after the subtraction, or a huge score would round them away.
    for c in range(class_count):
        values = load_vector(scores, (c, 0)) - first_maxima
        values += load_vector(buffer.exponents, (c, 0)) * math.log(2)
        store_vector(scores, (c, 0), values)
        maxima = _select_larger(values, maxima)
    totals = broadcast_scalar(0.0)
    for c in range(class_count):
        weights = compute_exp(load_vector(scores, (c, 0)) - maxima)
        weights *= load_vector(buffer.factors, (c, 0))
        store_vector(scores, (c, 0), weights)
        totals += weights
    for c in range(class_count):
        store_vector(scores, (c, 0), load_vector(scores, (c, 0)) / totals)
    for lane in range(buffer.length):
        posterior = posteriors[np.uint64(buffer.rows[lane])]
        for c in range(class_count):
            posterior[c] = scores[c, lane]
        for c in range(0 if class_count else len(posterior)):
            posterior[c] = math.nan
    buffer.length = 0


@compile_inline
def to_probabilities(scores: Floats, class_count: int) -> None:
    """Applies softmax in place, without buffering, to padded scores that have no factors."""
    _subtract_max(scores, class_count)
    for c in range(0, class_count, VECTOR_WIDTH):
        store_vector(scores, (c,), compute_exp(load_vector(scores, (c,))))
    total = sum_padded(scores, class_count)
    for c in range(0, class_count, VECTOR_WIDTH):
        store_vector(scores, (c,), load_vector(scores, (c,)) / total)


@compile_inline
def are_all_impossible(scores: Floats, class_count: int) -> bool:
    possible = False
    for c in range(0, class_count, VECTOR_WIDTH):
        possible |= reduce_any(_load_scores(scores, class_count, c) > -math.inf)
    return not possible


@compile_inline
def _load_scores(scores: Floats, class_count: int, first_class: int) -> Vector:
    return select_lanes(
        get_lane_indices() < class_count - first_class,
        load_vector(scores, (first_class,)),
        -math.inf,
    )


@compile_inline
def _subtract_max(scores: Floats, class_count: int) -> None:
    maxima = broadcast_scalar(-math.inf)
    for c in range(0, class_count, VECTOR_WIDTH):
        maxima = _select_larger(_load_scores(scores, class_count, c), maxima)
    maximum = reduce_max(maxima)
    for c in range(0, class_count, VECTOR_WIDTH):
        store_vector(scores, (c,), _load_scores(scores, class_count, c) - maximum)


@compile_inline
def _select_larger(first: Vector, second: Vector) -> Vector:
    return select_lanes(first > second, first, second)
