"""A hash table from each symbol to its counts, whose size follows what was counted.

A row holds the counts of one block of VECTOR_WIDTH consecutive classes. A symbol's head row has its
text and the first block. Each further block in which it was counted is a row in a sorted linked
list. A symbol whose counts have all returned to zero is released: lookups miss it, and its rows are
reclaimed by `compact`.
"""

from typing import Any

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.kernel import ragged
from stream_nb.kernel.arrays import (
    Bytes,
    Floats,
    Floats2,
    Ints,
    Ints2,
    SmallInts,
    get_read_only_view,
    grow_array,
)
from stream_nb.kernel.compiler import compile_entry, compile_inline, prefetch_row
from stream_nb.kernel.simd import VECTOR_WIDTH, Vector, load_masked
from stream_nb.kernel.vector_math import sum_values
from stream_nb.kernel.words import find_nul
from stream_nb.model.inputs.event import (
    SEED,
    CurrentEvent,
    get_byte,
    hash_symbol,
    truncate_symbol,
)
from stream_nb.model.kinds.statistics import EPOCH_DOUBLINGS, FeatureStatistics

UNKNOWN_ROW = 0  # Its counts are always zero. It also ends each list.
SPARSE_SLOTS = 2**13  # A small table has extra slots, since a collision mispredicts a branch.
RELEASED = -1  # In `first_classes`.
_ROW_ARRAYS = ("counts", "owners", "epochs", "first_classes", "head_rows", "next_rows")


class SymbolTable(FeatureStatistics):
    slots: Ints2  # Open addressing: a hash and its head row, which is negated while it is released.
    size: int  # The number of rows in use.
    released_count: int
    distinct: Ints  # Per feature: the number of symbols that are not released.
    limit: int  # Of `distinct`.
    seed: int
    symbol_bytes: Bytes
    symbol_starts: Ints

    # By row.
    counts: Floats2
    owners: SmallInts  # The feature.
    epochs: Ints  # The epoch of the counts. A row is rescaled lazily, when next updated.
    first_classes: SmallInts
    head_rows: SmallInts
    next_rows: SmallInts

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.size, self.seed = 1, SEED
        self.slots = np.zeros((2, 2), np.int64)
        self.symbol_bytes, self.symbol_starts = np.zeros(0, np.uint8), np.zeros(2, np.int64)
        self.counts, self.epochs = np.zeros((1, 0)), np.zeros(1, np.int64)
        self.owners, self.head_rows, self.next_rows = np.zeros((3, 1), np.int32)
        self.first_classes = np.full(1, RELEASED, np.int32)

    def resize(self, class_count: int) -> None:
        self.counts = grow_array(self.counts, (0, min(class_count, VECTOR_WIDTH)))
        self.distinct = grow_array(self.distinct, (len(self.names),), np.int64)

    def reserve_rows(self, row_count: int, text_bytes: int) -> None:
        if self.released_count > self.size // 2:
            self.compact()
        if (needed := self.symbol_starts[self.size] + text_bytes) > len(self.symbol_bytes):
            self.symbol_bytes = grow_array(self.symbol_bytes, (3 * needed // 2 + 4096,))
        if (needed := self.size + row_count) > len(self.counts):
            capacity = 3 * int(needed) // 2 + 256
            for name in _ROW_ARRAYS:
                setattr(self, name, grow_array(getattr(self, name), (capacity, 0)))
            self.symbol_starts = grow_array(self.symbol_starts, (capacity + 1,))
            if 4 * capacity > 3 * len(self.slots):
                slot_count = 1 << (4 * capacity // 3).bit_length()
                self._rebuild_slots(self.slots, max(slot_count, min(8 * slot_count, SPARSE_SLOTS)))

    def compact(self, evicted_rows: Ints | None = None) -> None:
        """Removes the released symbols, and those with these head rows. It replaces the arrays."""
        is_retained = self.first_classes[: self.size] != RELEASED
        if evicted_rows is not None:
            is_retained[evicted_rows] = False
            evicted = np.bincount(self.owners[evicted_rows], minlength=len(self.distinct))
            self.distinct = self.distinct - evicted
        is_retained = is_retained[self.head_rows[: self.size]]
        new_rows = np.cumsum(is_retained, dtype=np.int32) * is_retained
        rows = np.append(UNKNOWN_ROW, np.flatnonzero(is_retained))
        slots = self.slots[self.slots[:, 1] > 0]
        slots[:, 1] = new_rows[slots[:, 1]]
        self._rebuild_slots(slots, len(self.slots))
        del slots
        text, starts = ragged.take_rows(self.symbol_bytes, self.symbol_starts, rows)
        self.symbol_bytes = grow_array(text, self.symbol_bytes.shape)
        self.symbol_starts = grow_array(starts, self.symbol_starts.shape)
        for name in _ROW_ARRAYS:
            array = getattr(self, name)
            retained = np.take(array, rows, axis=0)
            retained = new_rows[retained] if name.endswith("_rows") else retained
            setattr(self, name, grow_array(retained, array.shape))
        self.size, self.released_count = len(rows), 0

    def find_symbols(self, symbol_bytes: Bytes, owners: Ints, inserts: bool = False) -> Ints:
        """Returns the head row of each symbol. Insertion needs capacity, and ignores `limit`."""
        rows = np.empty(len(owners), np.int64)
        _find_symbols(self, get_read_only_view(symbol_bytes), owners, inserts, rows)
        return rows

    def find_blocks(self, head_rows: Ints, classes: Ints) -> Ints:
        """Returns the row of each symbol and class, in the current epoch. It needs capacity."""
        rows = head_rows.copy()
        _find_blocks(self, rows, classes)
        return rows

    def release_empty_symbols(self, head_rows: Ints) -> None:
        _release_empty_symbols(self, head_rows)

    def list_head_rows(self, feature: int) -> Ints:
        is_head = self.first_classes[: self.size] == 0
        return np.flatnonzero(is_head & (self.owners[: self.size] == feature))

    def get_current_counts(self, rows: Any) -> Floats2:
        """Returns these rows of `counts`, in the current epoch."""
        if not self.epoch:
            return self.counts[rows]
        factors = np.exp2(EPOCH_DOUBLINGS * (self.epochs[rows] - self.epoch))
        return self.counts[rows] * factors[:, None]

    def sum_symbol_counts(self, head_rows: Ints) -> Floats:
        sums = self.get_current_counts(slice(self.size)) @ np.ones(self.counts.shape[1])
        return np.bincount(self.head_rows[: self.size], sums, self.size)[head_rows]

    def get_dense_counts(self, head_rows: Ints, class_count: int) -> Floats2:
        """Returns the counts by symbol and class."""
        width = self.counts.shape[1]
        table = np.zeros((len(head_rows), class_count // VECTOR_WIDTH + 1, VECTOR_WIDTH))
        symbols, rows = np.arange(len(head_rows)), head_rows
        while (is_listed := rows != UNKNOWN_ROW).any():
            symbols, rows = symbols[is_listed], rows[is_listed]
            blocks = self.first_classes[rows] // VECTOR_WIDTH
            table[symbols, blocks, :width] = self.get_current_counts(rows)
            rows = self.next_rows[rows]
        return table.reshape(len(table), table.shape[1] * VECTOR_WIDTH)[:, :class_count]

    def _rebuild_slots(self, entries: Ints2, slot_count: int) -> None:
        slots = np.zeros((slot_count, 2), np.int64)
        _insert_slots(entries, slots)
        self.slots = slots


@compile_inline
def find_entry_rows(stats: SymbolTable, event: CurrentEvent) -> None:
    """Writes each entry's head row to `event.rows`, and counts features with an unseen entry."""
    hashes, firsts, slots = event.hashes, event.firsts, stats.slots
    for cell in stats.columns:
        for e in range(firsts[cell], firsts[cell + 1]):
            prefetch_row(slots, hashes[e] & (len(slots) - 1))
    for f in range(len(stats.columns)):
        cell, unseen = stats.columns[f], 0
        for e in range(firsts[cell], firsts[cell + 1]):
            row = event.rows[e] = find_head_row(stats, hashes[e])
            prefetch_row(stats.counts, row)
            unseen |= row == UNKNOWN_ROW
        if stats.tracks_unseen:
            event.unseen[stats.features[f]] += unseen


@compile_inline
def find_head_row(stats: SymbolTable, symbol_hash: int) -> int:
    return max(stats.slots[_find_slot(stats.slots, symbol_hash), 1], UNKNOWN_ROW)


@compile_inline
def advance_entry_row(stats: SymbolTable, event: CurrentEvent, e: int, first_class: int) -> int:
    """Returns an entry's row for a block. `event.rows[e]` is a cursor, so after `find_entry_rows`
    every block must be requested, in ascending order."""
    row = np.uint64(event.rows[e])
    if first_class and stats.first_classes[row] != first_class:
        following = np.uint64(stats.next_rows[row])
        if stats.first_classes[following] != first_class:
            return UNKNOWN_ROW
        event.rows[e] = following
    return event.rows[e]


@compile_inline
def load_entry_counts(stats: SymbolTable, event: CurrentEvent, e: int, first_class: int) -> Vector:
    """Returns the counts of `advance_entry_row`, in the current epoch."""
    row = advance_entry_row(stats, event, e, first_class)
    return load_masked(stats.counts[np.uint64(row)], 0, 0.0) * get_epoch_factor(stats, row)


@compile_inline
def sum_counts(stats: SymbolTable, row: int) -> float:
    """Returns the sum of a symbol's counts, from its head row."""
    total = 0.0
    while row != UNKNOWN_ROW:
        total += sum_values(stats.counts[row]) * get_epoch_factor(stats, row)
        row = stats.next_rows[row]
    return total


@compile_inline
def get_epoch_factor(stats: SymbolTable, row: int) -> float:
    """Returns the factor that converts a row's counts to the current epoch."""
    if stats.epoch == 0 or stats.epochs[row] == stats.epoch:
        return 1.0
    return np.exp2(EPOCH_DOUBLINGS * (stats.epochs[row] - stats.epoch))


@compile_inline
def get_or_insert_entry(stats: SymbolTable, event: CurrentEvent, f: int, e: int) -> int:
    """Returns the entry's head row, or UNKNOWN_ROW for a new symbol at the limit."""
    row = find_head_row(stats, event.hashes[e])
    if row != UNKNOWN_ROW or stats.distinct[f] >= stats.limit:
        return row
    span = event.spans[e]
    return _insert_symbol(stats, f, event.hashes[e], event.text, span[0], span[1], span[2])


@compile_inline
def get_or_insert_block(stats: SymbolTable, head_row: int, c: int) -> int:
    """Returns the row that holds class `c`, rescaled to the current epoch."""
    row, first_class = head_row, c - c % VECTOR_WIDTH
    if first_class:
        while 0 < stats.first_classes[stats.next_rows[row]] <= first_class:
            row = stats.next_rows[row]
        if stats.first_classes[row] != first_class:
            previous, row = row, _append_row(stats, stats.owners[row], first_class, 0)
            stats.head_rows[row], stats.next_rows[row] = head_row, stats.next_rows[previous]
            stats.next_rows[previous] = row
    if stats.epoch != 0 and stats.epochs[row] != stats.epoch:
        factor = get_epoch_factor(stats, row)
        for lane in range(stats.counts.shape[1]):
            stats.counts[row, lane] *= factor
        stats.epochs[row] = stats.epoch
    return row


@compile_inline
def release_if_empty(stats: SymbolTable, head_row: int) -> None:
    if stats.first_classes[head_row] != RELEASED and sum_counts(stats, head_row) == 0:
        f, start = stats.owners[head_row], stats.symbol_starts[head_row]
        end = stats.symbol_starts[head_row + 1] - 1
        symbol_hash = hash_symbol(stats.seed, stats.columns[f], stats.symbol_bytes, start, end, 0)
        stats.slots[_find_slot(stats.slots, symbol_hash), 1] = -head_row
        stats.first_classes[head_row] = RELEASED
        stats.distinct[f] -= 1
        stats.released_count += 1


@compile_inline
def _find_slot(slots: Ints2, symbol_hash: int) -> int:
    slot = symbol_hash & (len(slots) - 1)
    while slots[np.uint64(slot), 0] != symbol_hash and slots[np.uint64(slot), 1] != UNKNOWN_ROW:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compile_inline
def _append_row(stats: SymbolTable, f: int, first_class: int, text_bytes: int) -> int:
    row = stats.size
    stats.size += 1
    stats.owners[row], stats.first_classes[row], stats.head_rows[row] = f, first_class, row
    if stats.epoch:  # Without decay, the pages of `epochs` are never touched.
        stats.epochs[row] = stats.epoch
    stats.symbol_starts[row + 1] = stats.symbol_starts[row] + text_bytes
    return row


@compile_inline
def _insert_symbol(
    stats: SymbolTable, f: int, symbol_hash: int, text: Bytes, start: int, end: int, lower: int
) -> int:
    slot = _find_slot(stats.slots, symbol_hash)
    row = -stats.slots[slot, 1]
    if row == UNKNOWN_ROW:
        row = _append_row(stats, f, 0, end - start + 1)
        first = stats.symbol_starts[row]
        for index in range(start, end):
            stats.symbol_bytes[first + index - start] = get_byte(text, index, lower)
    else:
        stats.first_classes[row] = 0
        stats.released_count -= 1
    stats.slots[slot, 0], stats.slots[slot, 1] = symbol_hash, row
    stats.distinct[f] += 1
    return row


@compile_entry
def _find_symbols(stats: SymbolTable, text: Bytes, owners: Ints, inserts: bool, rows: Ints) -> None:
    start = 0
    for symbol in range(len(owners)):
        f, terminator = owners[symbol], find_nul(text, start)
        end = truncate_symbol(text, start, terminator)
        symbol_hash = hash_symbol(stats.seed, stats.columns[f], text, start, end, 0)
        rows[symbol] = find_head_row(stats, symbol_hash)
        if inserts and rows[symbol] == UNKNOWN_ROW:
            rows[symbol] = _insert_symbol(stats, f, symbol_hash, text, start, end, 0)
        start = terminator + 1


@compile_entry
def _find_blocks(stats: SymbolTable, rows: Ints, classes: Ints) -> None:
    for cell in range(len(rows)):
        rows[cell] = get_or_insert_block(stats, rows[cell], classes[cell])


@compile_entry
def _release_empty_symbols(stats: SymbolTable, head_rows: Ints) -> None:
    for row in head_rows:
        release_if_empty(stats, row)


@compile_entry
def _insert_slots(entries: Ints2, slots: Ints2) -> None:
    for index in range(len(entries)):
        if entries[index, 1] != UNKNOWN_ROW:
            slot = _find_slot(slots, entries[index, 0])
            slots[slot, 0], slots[slot, 1] = entries[index, 0], entries[index, 1]
