"""Stores a worker's join in `<group>.pending`, and restores it.

Events leave in about the order in which they came, so the log is only ever trimmed from its start.
"""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from stream_nb.definitions.values import to_key
from stream_nb.kafka.clients.interface import Admin, Reader
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.labels.join import UNLIMITED, LabelJoin
from stream_nb.logs.entries import RecordSink, read_to_offsets
from stream_nb.logs.pending_format1 import Format1Reader
from stream_nb.logs.pending_records import (
    CHECKPOINT_INTERVAL_MS,
    KEY,
    NO_ENTRIES,
    PendingRecordParser,
    write_pending_records,
)
from stream_nb.records import Detail, RecordBatch, TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.records.progress import JoinProgress, Offsets
from stream_nb.serialization import translate_load_errors

TRIM_INTERVAL_SECONDS = 5.0
CHECKPOINT_ROWS = 1_000_000
RESTORE_POLL_RECORDS = 20_000


class PendingLog:
    """Of the input partitions that one join serves."""

    def __init__(self, partitions: list[TopicPartition], admin: Admin, join: LabelJoin) -> None:
        self.can_trim = True
        self.join, self._partitions, self._admin = join, partitions, admin
        self.progress = JoinProgress()  # As of the last `append`.
        # Per partition: once all events before a serial are released, trim to its offset.
        self._checkpoints = {partition: deque[tuple[int, int]]() for partition in partitions}
        # Once all early labels before a serial are released, resume at its offsets.
        self._label_checkpoints: deque[tuple[int, Offsets]] = deque()
        self._checkpoint_serial, self._checkpoint_clock, self._trimmed_at = 0, -UNLIMITED, 0.0
        self._written_serial = self._appended_first_serial = self._committed_first_serial = 0

    def restore(
        self, reader: Reader, start_offsets: Offsets, source: SourceOffsets, wait: WaitMonitor
    ) -> None:
        """Loads the events as of `source`, which is the model's."""
        self._generation, numbers = source.generation, [tp.partition for tp in self._partitions]
        stored = {number: source.progress.get(number) for number in numbers}
        parsers = {
            number: PendingRecordParser(source.generation, progress.sequence if progress else 0)
            for number, progress in stored.items()
        }
        migrations = {number: Format1Reader(self.join, number) for number in numbers}
        reader.start_at(start_offsets)
        end_offsets = self._admin.get_end_offsets(self._partitions)
        with translate_load_errors(f"the pending events in {self._partitions[0].topic}"):
            for records in read_to_offsets(
                reader, end_offsets, wait, RESTORE_POLL_RECORDS, Detail.TIMESTAMPS
            ):
                number = records.topic_partition.partition
                is_format1 = records.keys.lengths != KEY.itemsize
                if is_format1.any() and not source.generation:
                    migrations[number].add_records(records.take(np.flatnonzero(is_format1)))
                if not is_format1.all():
                    migrations[number].flush()
                    self._load_records(parsers[number], records)
            for migration in migrations.values():
                migration.flush()

        parts = [stored[n] or _create_initial_progress(source, migrations[n]) for n in numbers]
        progress = JoinProgress.merge(parts)
        # The first partition's worker reports invalid labels, so it continues from its own offsets.
        self.min_read_offsets = progress.read_offsets
        self.progress = replace(progress, read_offsets=parts[0].read_offsets)
        self._label_checkpoints.append((0, progress.resume_offsets))
        self.join.finish_restore(progress)
        self.join.changes, self._written_serial = [], self.join.events.next_serial

    def record_deleted_labels(self, deleted_until: int) -> None:
        """Events before that Kafka timestamp, and all that wait now, may have lost their labels."""
        max_deadline = int(self.join.events.entries["deadline"].max(initial=-1))
        self.progress = replace(
            self.progress, deleted_until=deleted_until, deleted_deadline=max_deadline
        )
        self.join.unreported_counts["labels_deleted"] += self.join.disable_default_label(
            max_deadline
        )

    @property
    def has_changes(self) -> bool:
        return bool(self.join.changes) or self.join.events.next_serial > self._written_serial

    def append(self, sink: RecordSink, label_positions: Offsets) -> dict[int, JoinProgress]:
        """Writes what has changed, and returns the progress to commit with it."""
        join, table, old = self.join, self.join.events, self.progress
        changes = [
            entries[serials < self._written_serial] for serials, entries in join.changes or ()
        ]
        rows = table.list_live_rows(max(self._written_serial - table.first_serial, 0), UNLIMITED)
        write_pending_records(
            sink,
            self._partitions[0].topic,
            (self._generation, old.sequence + 1),
            table.entries.take(rows),
            table.get_payloads(rows),
            np.concatenate([NO_ENTRIES, *changes]),
        )
        join.changes, self._written_serial = [], table.next_serial
        self._appended_first_serial = table.first_serial
        self.progress = JoinProgress(
            {
                tp: max(offset, old.read_offsets.get(tp, 0))
                for tp, offset in label_positions.items()
            },
            self._select_resume_offsets(label_positions),
            old.sequence + 1,
            join.clock,
            time.time(),
            to_key(join.rules.default_label),
            old.deleted_until,
            old.deleted_deadline,
            join.evaluated_count,
            join.excluded_times,
        )
        return {partition.partition: self.progress for partition in self._partitions}

    def on_commit(self) -> None:
        self._committed_first_serial = self._appended_first_serial

    def trim_if_due(self) -> None:
        """Call it only while none of this log's records are uncommitted."""
        if time.monotonic() - self._trimmed_at < TRIM_INTERVAL_SECONDS:
            return
        self._trimmed_at, clock = time.monotonic(), self.join.clock or 0
        row_count = self._written_serial - self._checkpoint_serial
        is_due = clock - self._checkpoint_clock >= CHECKPOINT_INTERVAL_MS or not self.join.events
        if row_count >= CHECKPOINT_ROWS or (row_count and is_due):
            self._checkpoint_serial, self._checkpoint_clock = self._written_serial, clock
            for partition, offset in self._admin.get_end_offsets(self._partitions).items():
                self._checkpoints[partition].append((self._written_serial, offset))
        for partition, checkpoints in self._checkpoints.items():
            offset = 0
            while checkpoints and checkpoints[0][0] <= self._committed_first_serial:
                offset = checkpoints.popleft()[1]
            if offset and self.can_trim:
                self._admin.trim(partition, offset)

    def _load_records(self, parser: PendingRecordParser, records: RecordBatch) -> None:
        parsed, table = parser.parse_records(records), self.join.events
        self._checkpoints[records.topic_partition].extend(
            (table.next_serial + position, offset) for position, offset in parsed.checkpoints
        )
        first_row = self.join.add_events(parsed.entries, parsed.payloads)
        table.apply_changes(first_row, parsed.changes, parsed.change_positions)
        table.drop_released_prefix()

    def _select_resume_offsets(self, positions: Offsets) -> Offsets:
        labels, checkpoints = self.join.early_labels, self._label_checkpoints
        # Gaps that grow with the table keep the checkpoints few, and a reread a little longer.
        if not labels or labels.next_serial - checkpoints[-1][0] > len(labels) // 100:
            checkpoints.append((labels.next_serial, positions))
        while len(checkpoints) > 1 and checkpoints[1][0] <= labels.first_serial:
            checkpoints.popleft()
        return checkpoints[0][1]


def _create_initial_progress(source: SourceOffsets, migration: Format1Reader) -> JoinProgress:
    """Format 1 sought a label in one partition only, so all labels are read again after it."""
    if migration.clock is None:
        return JoinProgress(source.offsets, source.offsets)
    return JoinProgress(source.offsets, {}, clock=migration.clock[0], written_at=migration.clock[1])
