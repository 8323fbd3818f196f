"""A hash table from a cell's key to its statistics per class."""

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats3, Ints, Ints2, allocate_aligned
from stream_nb.kernel.binary import multiply_wrapping
from stream_nb.kernel.compiler import compile_entry, compile_inline, prefetch_row
from stream_nb.kernel.structs import NativeStruct

# Sums over a cell's events, by class: the weight, and the cell scores' gradient and its square.
COUNT, GRADIENT, SQUARES = range(3)
NO_ROW = 0  # The row of a key that is not in the table. It stays zero.
PREFETCH_DISTANCE = 16
_MULTIPLIER = 0x2545F4914F6CDD1D


class CellTable(NativeStruct):
    keys: Ints  # By row.
    values: Floats3  # By row, statistic and class.
    size: int  # The rows in use, including NO_ROW.
    slots: Ints2  # A key and its row, with linear probing. An empty slot has NO_ROW.

    def __init__(self, capacity: int, class_count: int) -> None:
        super().__init__()
        self.keys, self.size = np.zeros(capacity + 1, np.int64), 1
        self.values = allocate_aligned((capacity + 1, 3, class_count))
        self.slots = allocate_aligned((1 << (2 * capacity - 1).bit_length(), 2), np.int64)

    @property
    def capacity(self) -> int:
        return len(self.keys) - 1

    def get_cells(self) -> tuple[Ints, Floats3]:
        """Returns the keys and the values of the cells that are not all zero."""
        rows = np.flatnonzero(self.values[: self.size].any(axis=(1, 2)))
        return self.keys[rows], self.values.take(rows, axis=0)

    def sum_counts(self) -> Floats:
        """Returns each row's weight."""
        return np.einsum("rc->r", self.values[: self.size, COUNT])

    def copy_rows(self, source: CellTable, rows: Ints) -> None:
        """Adds cells that this table lacks. It must have at least the classes of `source`."""
        start, class_count = self.size, source.values.shape[2]
        self.find_rows(source.keys[rows], inserts=True)
        self.values[start : self.size, :, :class_count] = source.values.take(rows, axis=0)

    def find_rows(self, keys: Ints, inserts: bool) -> Ints:
        rows = np.array(keys, np.int64)
        _replace_keys_with_rows(self, rows, inserts)
        return rows


@compile_inline
def get_first_slot(table: CellTable, key: int) -> int:
    return (multiply_wrapping(key, _MULTIPLIER) >> 32) & (len(table.slots) - 1)


@compile_inline
def find_row(table: CellTable, key: int, inserts: bool) -> int:
    slots, slot = table.slots, np.uint64(get_first_slot(table, key))
    # One comparison, since a branch between a hit and a miss would be mispredicted.
    while min(np.uint64(slots[slot, 0] ^ key), np.uint64(slots[slot, 1])) != 0:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    if inserts and slots[slot, 1] == NO_ROW:
        slots[slot, 0] = table.keys[table.size] = key
        slots[slot, 1] = table.size
        table.size += 1
    return slots[slot, 1]


@compile_inline
def prefetch_cell(table: CellTable, row: int) -> None:
    """Prefetches where each statistic starts and where the row ends, as it spans cache lines."""
    values = table.values[np.uint64(row)]
    for statistic in range(3):
        prefetch_row(values, statistic)
    prefetch_row(values[SQUARES], values.shape[1] - 1)


@compile_entry
def _replace_keys_with_rows(table: CellTable, keys: Ints, inserts: bool) -> None:
    for index in range(len(keys)):
        upcoming = keys[min(index + PREFETCH_DISTANCE, len(keys) - 1)]
        prefetch_row(table.slots, get_first_slot(table, upcoming))
        keys[index] = find_row(table, keys[index], inserts)
