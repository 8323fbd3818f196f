"""Ragged arrays: one flat array, and the start offset of each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Ints, get_read_only_view
from stream_nb.kernel.compiler import compile_entry


def compute_starts(lengths: NDArray[Any]) -> Ints:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def take_rows(flat: NDArray[Any], starts: Ints, rows: Ints) -> tuple[NDArray[Any], Ints]:
    new_starts = compute_starts(starts[rows + 1] - starts[rows])
    taken = np.empty(new_starts[-1], flat.dtype)
    if len(taken):
        width = flat.itemsize
        source = get_read_only_view(flat.view(np.uint8))
        _copy_rows(source, starts[rows] * width, new_starts * width, taken.view(np.uint8))
    return taken, new_starts


@compile_entry
def _copy_rows(source: Bytes, source_starts: Ints, starts: Ints, target: Bytes) -> None:
    for row in range(len(source_starts)):
        source_row, target_row = source[source_starts[row] :], target[starts[row] : starts[row + 1]]
        for index in range(len(target_row)):
            target_row[index] = source_row[index]
