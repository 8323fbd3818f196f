"""A queue of entries with deadlines, and a hash index on their keys.

An entry's serial is its position in the order of insertion. Entries are released in about that
order, so memory is freed from the front only, and a serial never changes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Ints
from stream_nb.kernel.compiler import compile_entry, compile_inline, prefetch_row
from stream_nb.kernel.sliding import SlidingArray
from stream_nb.records import BinaryColumn

ENTRY = np.dtype(
    [
        ("key", "<i8"),
        ("deadline", "<i8"),
        ("label_time", "<i8"),
        ("payload_end", "<i8"),
        ("label", "<i4"),  # The code of the class that the event is counted in.
        ("tick", "<u4"),  # The low bits of the model's tick when it was counted.
        ("partition", "<u2"),
        ("flags", "u1"),
    ]
)
LIVE = 1  # The only flag that the table reads.
NOT_FOUND = ANY_PARTITION = -1
BLOCK_ENTRIES = 1024  # Each block has a lower bound of its live entries' deadlines.
MAX_LOAD_FACTOR = 0.75
PREFETCH_DISTANCE = 8
_SERIAL_MASK = 2**31 - 1  # The index stores the low bits of a serial.
_NO_DEADLINE = np.iinfo(np.int64).max

type Entries = NDArray[Any]


class TableView(NamedTuple):
    """A table as compiled code sees it. A row is an index into `entries`."""

    entries: Entries
    first_serial: int
    slots: NDArray[np.int32]  # Open addressing with linear probing.
    indexed_count: Ints  # One element.


class EntryTable:
    """Each entry may have a payload of bytes. A view is valid until the next `append`."""

    def __init__(self) -> None:
        self._entries, self._payloads = SlidingArray(ENTRY), SlidingArray(np.uint8)
        self._block_deadlines = SlidingArray(np.int64)
        self._slots = np.full(BLOCK_ENTRIES, NOT_FOUND, np.int32)
        self._indexed_count = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return int(self._indexed_count[0])

    @property
    def first_serial(self) -> int:
        return self._entries.start

    @property
    def next_serial(self) -> int:
        return self._entries.end

    @property
    def byte_count(self) -> int:
        return self._entries.values.nbytes + self._payloads.values.nbytes + self._slots.nbytes

    @property
    def entries(self) -> Entries:
        return self._entries.values

    @property
    def view(self) -> TableView:
        return TableView(self.entries, self.first_serial, self._slots, self._indexed_count)

    def append(self, entries: Entries) -> int:
        """Returns the first new row. The entries are not indexed, and have no payloads yet."""
        if len(self) + len(entries) > MAX_LOAD_FACTOR * len(self._slots):
            self._grow_index(len(self) + len(entries))
        first_row = len(self.entries)
        self._entries.append(entries)
        block_count = -(-self.next_serial // BLOCK_ENTRIES) - self._block_deadlines.end
        self._block_deadlines.append(np.full(max(block_count, 0), _NO_DEADLINE))
        self.entries["payload_end"][first_row:] = self._payloads.end
        _update_block_deadlines(self.view, self._block_deadlines.values, first_row)
        return first_row

    def truncate(self, row_count: int) -> None:
        self._entries.truncate(self.first_serial + row_count)

    def set_payloads(self, first_row: int, sizes: Ints, data: Bytes) -> None:
        """Sets those of the last `append`."""
        self.entries["payload_end"][first_row:] = self._payloads.end + np.cumsum(sizes)
        self._payloads.append(data)

    def get_payloads(self, rows: Ints) -> BinaryColumn:
        all_ends, spans = self.entries["payload_end"], np.empty((len(rows), 2), np.int64)
        starts = np.where(rows > 0, all_ends[rows - 1], self._payloads.start)
        spans[:, 0], spans[:, 1] = starts - self._payloads.start, all_ends[rows] - starts
        return BinaryColumn(self._payloads.values, spans)

    def list_live_rows(self, start_row: int, end_row: int) -> Ints:
        return start_row + np.flatnonzero(self.entries["flags"][start_row:end_row] & LIVE)

    def find_expired_rows(self, clock: int, max_count: int) -> Ints:
        """Returns about `max_count` at most of the live rows whose deadlines are before `clock`."""
        rows = np.empty(min(max_count + BLOCK_ENTRIES, len(self.entries)), np.int64)
        count = _find_expired(self.view, self._block_deadlines.values, clock, max_count, rows)
        return rows[:count][np.argsort(self.entries["deadline"][rows[:count]], kind="stable")]

    def release_rows(self, rows: Ints) -> None:
        _release_rows(self.view, rows)

    def index_rows(self, first_row: int) -> None:
        _index_rows(self.view, first_row)

    def apply_changes(self, first_row: int, changes: Entries, positions: Ints) -> None:
        """Indexes the rows from `first_row`. Each change replaces the entry that has its key and
        partition, once `positions` of those rows are indexed."""
        _apply_changes(self.view, first_row, changes, positions)

    def drop_released_prefix(self) -> None:
        if count := _count_released_prefix(self.entries):
            self._payloads.drop_before(int(self.entries["payload_end"][count - 1]))
            self._entries.drop_before(self.first_serial + count)
            self._block_deadlines.drop_before(self.first_serial // BLOCK_ENTRIES)

    def _grow_index(self, entry_count: int) -> None:
        slot_count = 1 << int(entry_count / MAX_LOAD_FACTOR).bit_length()
        self._slots, self._indexed_count[0] = np.full(slot_count, NOT_FOUND, np.int32), 0
        self.index_rows(0)


def sort_distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, whose hash table is many times slower for nearly sorted integers."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


@compile_inline
def prefetch_lookups(table: TableView, entries: Entries, row: int) -> None:
    """Prefetches the slots, and later the entries, that lookups of upcoming keys will read."""
    if row + 2 * PREFETCH_DISTANCE < len(entries):
        prefetch_row(
            table.slots, _get_home_slot(table, entries[row + 2 * PREFETCH_DISTANCE]["key"])
        )
        slot = _get_home_slot(table, entries[row + PREFETCH_DISTANCE]["key"])
        while table.slots[slot] != NOT_FOUND:
            prefetch_row(table.entries, _get_row(table, slot))
            slot = _get_next_slot(table, slot)


@compile_inline
def find_row(table: TableView, key: int, partition: int) -> int:
    """Returns a row with this key and partition, or NOT_FOUND."""
    slot = _get_home_slot(table, key)
    while table.slots[slot] != NOT_FOUND:
        row = _get_row(table, slot)
        entry = table.entries[row]
        if entry["key"] == key and (partition == ANY_PARTITION or entry["partition"] == partition):
            return row
        slot = _get_next_slot(table, slot)
    return NOT_FOUND


@compile_inline
def index_row(table: TableView, row: int) -> None:
    slot = _get_home_slot(table, table.entries[row]["key"])
    while table.slots[slot] != NOT_FOUND:
        slot = _get_next_slot(table, slot)
    table.slots[slot] = (table.first_serial + row) & _SERIAL_MASK
    table.indexed_count[0] += 1


@compile_inline
def release_row(table: TableView, row: int) -> None:
    """Deletes by backward shift, so that probe sequences need no tombstones."""
    table.entries[row]["flags"] &= ~LIVE
    table.indexed_count[0] -= 1
    gap, mask = _get_home_slot(table, table.entries[row]["key"]), len(table.slots) - 1
    while _get_row(table, gap) != row:
        gap = _get_next_slot(table, gap)
    slot = _get_next_slot(table, gap)
    while table.slots[slot] != NOT_FOUND:
        home = _get_home_slot(table, table.entries[_get_row(table, slot)]["key"])
        if (slot - home) & mask >= (slot - gap) & mask:
            table.slots[gap], gap = table.slots[slot], slot
        slot = _get_next_slot(table, slot)
    table.slots[gap] = NOT_FOUND


@compile_inline
def _get_home_slot(table: TableView, key: int) -> int:
    return (key >> 32) & (len(table.slots) - 1)


@compile_inline
def _get_next_slot(table: TableView, slot: int) -> int:
    return (slot + 1) & (len(table.slots) - 1)


@compile_inline
def _get_row(table: TableView, slot: int) -> int:
    return (table.slots[slot] - table.first_serial) & _SERIAL_MASK


@compile_inline
def _get_block(table: TableView, row: int) -> int:
    return (table.first_serial % BLOCK_ENTRIES + row) // BLOCK_ENTRIES


@compile_entry
def _index_rows(table: TableView, first_row: int) -> None:
    for row in range(first_row, len(table.entries)):
        upcoming = table.entries[min(row + PREFETCH_DISTANCE, len(table.entries) - 1)]
        prefetch_row(table.slots, _get_home_slot(table, upcoming["key"]))
        if table.entries[row]["flags"] & LIVE:
            index_row(table, row)


@compile_entry
def _release_rows(table: TableView, rows: Ints) -> None:
    for row in rows:
        release_row(table, row)


@compile_entry
def _count_released_prefix(entries: Entries) -> int:
    count = 0
    while count < len(entries) and not entries[count]["flags"] & LIVE:
        count += 1
    return count


@compile_entry
def _update_block_deadlines(table: TableView, block_deadlines: Ints, first_row: int) -> None:
    for row in range(first_row, len(table.entries)):
        block = _get_block(table, row)
        block_deadlines[block] = min(block_deadlines[block], table.entries[row]["deadline"])


@compile_entry
def _find_expired(
    table: TableView, block_deadlines: Ints, clock: int, max_count: int, rows: Ints
) -> int:
    count = 0
    for block in range(len(block_deadlines)):
        if block_deadlines[block] < clock and count < max_count:
            block_deadlines[block] = _NO_DEADLINE
            start = block * BLOCK_ENTRIES - table.first_serial % BLOCK_ENTRIES
            for row in range(max(start, 0), min(start + BLOCK_ENTRIES, len(table.entries))):
                entry = table.entries[row]
                if entry["flags"] & LIVE:
                    block_deadlines[block] = min(block_deadlines[block], entry["deadline"])
                    if entry["deadline"] < clock:
                        rows[count], count = row, count + 1
    return count


@compile_entry
def _apply_changes(table: TableView, first_row: int, changes: Entries, positions: Ints) -> None:
    next_row = first_row
    for index in range(len(changes) + 1):
        end_row = first_row + positions[index] if index < len(changes) else len(table.entries)
        while next_row < end_row:
            index_row(table, next_row)
            next_row += 1
        if index == len(changes):
            return
        change = changes[index]
        row = find_row(table, change["key"], int(change["partition"]))
        if row != NOT_FOUND:
            entry = table.entries[row]
            entry["label"], entry["label_time"] = change["label"], change["label_time"]
            entry["tick"], entry["flags"] = change["tick"], change["flags"]
            if not change["flags"] & LIVE:
                release_row(table, row)
