"""The records of `<group>.pending`, whose partitions match those of the input.

A partition holds three streams of bytes, cut into records: the entries of new events, their
payloads, and later versions of entries. The streams have no other structure, so a restore parses
any number of transactions in one pass. In a stored entry, `payload_end` is the payload's size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_nb.kafka.topics import LOG_CHUNK_BYTES
from stream_nb.kernel.arrays import Ints
from stream_nb.labels.table import ENTRY, Entries
from stream_nb.logs.entries import RecordSink
from stream_nb.records import BinaryColumn, RecordBatch
from stream_nb.serialization import FORMAT_VERSION

# `generation` tells this model's records from those of a model that it replaced.
KEY = np.dtype([("version", "u1"), ("stream", "u1"), ("generation", "<i8"), ("sequence", "<i8")])
CHANGES, PAYLOADS, ENTRIES = range(3)  # In their order within a transaction.
CHECKPOINT_INTERVAL_MS = 10 * 60_000
_CHUNK_BYTES = LOG_CHUNK_BYTES // ENTRY.itemsize * ENTRY.itemsize
NO_ENTRIES = np.frombuffer(b"", ENTRY)


class PendingRecords(NamedTuple):
    entries: Entries
    payloads: BinaryColumn
    changes: Entries
    change_positions: Ints  # Per change: the number of `entries` before it.
    # Where a transaction starts, every few minutes: the number of `entries` before, and the offset.
    checkpoints: list[tuple[int, int]]


def write_pending_records(
    sink: RecordSink,
    topic: str,
    header: tuple[int, int],
    entries: Entries,
    payloads: BinaryColumn,
    changes: Entries = NO_ENTRIES,
) -> None:
    """`header` is the generation and the sequence."""
    entries["payload_end"] = payloads.lengths
    entry_rows, change_rows = dict(_group_by_partition(entries)), dict(_group_by_partition(changes))
    no_rows = np.zeros(0, np.int64)
    for partition in entry_rows.keys() | change_rows.keys():
        rows = entry_rows.get(partition, no_rows)
        streams = {
            CHANGES: changes.take(change_rows.get(partition, no_rows)).tobytes(),
            PAYLOADS: payloads.take(rows).join_rows(),
            ENTRIES: entries.take(rows).tobytes(),
        }
        keys, values = [], []
        for stream, data in streams.items():
            for start in range(0, len(data), _CHUNK_BYTES):
                keys.append(np.array((FORMAT_VERSION, stream, *header), KEY).tobytes())
                values.append(data[start : start + _CHUNK_BYTES])
        sink.send(topic, keys, values, partition=partition)


class PendingRecordParser:
    """Reads one partition, up to and including the transaction `max_sequence`."""

    def __init__(self, generation: int, max_sequence: int) -> None:
        self._generation, self._max_sequence = generation, max_sequence
        self._unclaimed_payloads = b""
        self._last_sequence = self._last_period = -1

    def parse_records(self, records: RecordBatch) -> PendingRecords:
        records = records.take(np.flatnonzero(records.keys.lengths == KEY.itemsize))
        keys = np.frombuffer(records.keys.join_rows(), KEY)
        is_own = (keys["generation"] == self._generation) & (keys["sequence"] <= self._max_sequence)
        records, keys = records.take(np.flatnonzero(is_own)), keys[is_own]
        change_data, payload_data, entry_data = (
            records.values.take(np.flatnonzero(keys["stream"] == stream)).join_rows()
            for stream in (CHANGES, PAYLOADS, ENTRIES)
        )
        entries, data = np.frombuffer(entry_data, ENTRY), self._unclaimed_payloads + payload_data
        if (claimed_size := int(entries["payload_end"].sum())) > len(data):
            raise ValueError("an event has no payload")
        self._unclaimed_payloads = data[claimed_size:]

        row_counts = records.values.lengths // ENTRY.itemsize
        entry_counts = row_counts * (keys["stream"] == ENTRIES)
        positions = np.cumsum(entry_counts) - entry_counts
        starts = self._select_checkpoints(keys["sequence"], records.timestamps)
        return PendingRecords(
            entries,
            BinaryColumn.from_lengths(data, entries["payload_end"]),
            np.frombuffer(change_data, ENTRY),
            np.repeat(positions, row_counts * (keys["stream"] == CHANGES)),
            list(zip(positions[starts].tolist(), records.offsets[starts].tolist(), strict=True)),
        )

    def _select_checkpoints(self, sequences: Ints, timestamps: Ints) -> Ints:
        starts = np.flatnonzero(np.diff(sequences, prepend=self._last_sequence))
        periods = timestamps[starts] // CHECKPOINT_INTERVAL_MS
        selected = starts[np.diff(periods, prepend=self._last_period) != 0]
        if len(starts):
            self._last_sequence, self._last_period = sequences[-1], periods[-1]
        return selected


def _group_by_partition(entries: Entries) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(entries["partition"], kind="stable")
    counts = np.bincount(entries["partition"])
    ends = np.cumsum(counts)
    for partition in np.flatnonzero(counts).tolist():
        yield partition, order[ends[partition] - counts[partition] : ends[partition]]
