"""Finds out-of-range numbers, counts and weights before anything is learned."""

import math
from collections.abc import Sequence

import numpy as np

from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Floats, Floats2, Ints, get_read_only_view
from stream_nb.kernel.compiler import compile_entry, compile_inline, prefetch_row
from stream_nb.kernel.simd import VECTOR_WIDTH, load_masked, reduce_any
from stream_nb.model.inputs.batch import NO_LABEL, EventBatch
from stream_nb.model.inputs.cells import Feature

# Sums of squares of such numbers, at such weights, stay far from overflowing.
MAX_NUMBER = 1e100
MAX_WEIGHT = 1e15
BAD_COUNT, BAD_WEIGHT = -1, -2  # Error codes. A positive code is a numeric column + 1.
PREFETCH_DISTANCE = 512  # In numbers.


@compile_inline
def find_error_code(
    numbers: Floats, counts: Floats, weight: float, learning: int, signed: int
) -> int:
    for column in range(len(numbers) if _has_large_value(numbers) else 0):
        magnitude = abs(numbers[column])
        if magnitude > MAX_NUMBER and (learning or magnitude == math.inf):
            return column + 1
    for count in counts:
        if not _is_valid_weight(abs(count) if signed else count):
            return BAD_COUNT
    return 0 if _is_valid_weight(weight) else BAD_WEIGHT


@compile_inline
def _is_valid_weight(weight: float) -> bool:
    return (weight >= 0) & (weight <= MAX_WEIGHT)


@compile_inline
def _has_large_value(numbers: Floats) -> bool:
    for first in range(0, len(numbers), VECTOR_WIDTH):
        prefetch_row(numbers, first + PREFETCH_DISTANCE)
        values = load_masked(numbers, first, 0.0)
        if reduce_any(values * values > MAX_NUMBER**2 / 2):
            return True
    return False


def validate_batch(
    batch: EventBatch, numeric: Sequence[Feature], signed: int, learn_later: bool
) -> dict[int, BadEvent]:
    """Returns the rows to reject. With `learn_later`, unlabelled rows must be learnable too."""
    numbers, counts, weights = map(get_read_only_view, (batch.numbers, batch.counts, batch.weights))
    error_codes, labels = np.empty(len(batch), np.int64), get_read_only_view(batch.labels.codes)
    starts = batch.count_starts
    if not _find_errors(numbers, counts, starts, weights, labels, learn_later, signed, error_codes):
        return {}
    return {
        row: build_error(int(error_codes[row]), numeric, numbers[row], weights[row])
        for row in np.flatnonzero(error_codes).tolist()
    }


def build_error(
    error_code: int, numeric: Sequence[Feature], numbers: Floats, weight: float
) -> BadEvent:
    if error_code == BAD_COUNT:
        summary = f"a token's count must be from 0 to {MAX_WEIGHT:g}"
        return BadEvent.from_summary(summary, "bad_count")
    if error_code == BAD_WEIGHT:
        summary = f"the weight must be from 0 to {MAX_WEIGHT:g}"
        return BadEvent(f"{summary}, not {weight:g}", "bad_weight", summary)
    name, value = numeric[error_code - 1].name, numbers[error_code - 1]
    limit = f"beyond ±{MAX_NUMBER:g}"
    return BadEvent(f"{name!r} is {value:g}, {limit}", "out_of_range", f"{name!r} is {limit}")


@compile_entry
def _find_errors(
    numbers: Floats2,
    counts: Floats,
    count_starts: Ints,
    weights: Floats,
    labels: Ints,
    learn_later: bool,
    signed: int,
    error_codes: Ints,
) -> bool:
    """Checks the whole batch as one event, which is several times faster. Only if that fails does
    it fill `error_codes` by row and return True."""
    is_valid = find_error_code(numbers.reshape(-1), counts, 1.0, 1, signed) == 0
    for weight in weights:
        is_valid &= _is_valid_weight(weight)
    if is_valid:
        return False
    for row in range(len(error_codes)):
        row_counts = counts[count_starts[row] : count_starts[row + 1]]
        learning = int(learn_later or labels[row] != NO_LABEL)
        error_codes[row] = find_error_code(numbers[row], row_counts, weights[row], learning, signed)
    return True
