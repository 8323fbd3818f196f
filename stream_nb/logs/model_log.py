"""A group's model, stored in one partition as a snapshot and the deltas after it.

Every transaction appends a delta: the statistics of its events, and the input offsets after them. A
snapshot is the sum of all deltas before its `end_offset`. The base is the first snapshot whose
`end_offset` is not before the log start offset. Later snapshots are redundant.

A group's first model has yet to learn which numeric features are vectors. So before a worker
processes any event, the log must have a declaration of their lengths, and the first one counts.
"""

import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from stream_nb import serialization
from stream_nb.definitions.vectors import VectorLengths
from stream_nb.errors import BadModel
from stream_nb.kafka.clients.interface import Admin, OffsetOutOfRangeError, Reader
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs import entries
from stream_nb.logs.entries import EntryAssembler, LogEntry, RecordSink
from stream_nb.model import Learner
from stream_nb.records import RecordBatch, TopicPartition
from stream_nb.records.offsets import OffsetRange, SourceOffsets
from stream_nb.serialization import translate_load_errors

PEER_WEIGHT_SHARE = 0.5  # Adaptive weights move halfway to a peer's.
NO_LOCK = nullcontext()

type Lock = AbstractContextManager[Any]


class ModelLog:
    def __init__(self, topic: str, admin: Admin, reader: Reader) -> None:
        self.topic_partition = TopicPartition(topic, 0)
        self._admin, self._reader = admin, reader
        self._reset_state()

    def _reset_state(self) -> None:
        self.learner: Learner | None = None
        self.source_offsets = SourceOffsets()
        self.identity: dict[str, Any] = {}  # See `get_group_identity`.
        self.awaits_vectors = True  # Until the log has a declaration.
        self._has_new_features = False
        self.start_offset = 0
        self.snapshot_end_offset = 0  # Of the newest snapshot.
        self.snapshot_bytes = 0
        self.entries_since_snapshot = 0
        self.bytes_since_snapshot = 0
        self._writer_id = secrets.token_hex(6)
        self._is_learning = False
        self._assembler = EntryAssembler(self._needs_entry)
        self._deltas_before_base: list[LogEntry] = []
        self._provisional_edges_count = 0

    @property
    def position(self) -> int | None:
        """The model is the sum of the log before this offset. None in the middle of a delta."""
        if all(map(_is_snapshot, self._assembler.list_unfinished_writers())):
            return self._reader.get_positions()[self.topic_partition]
        return None

    @property
    def has_diverged(self) -> bool:
        """Whether this replica has finalized bin edges from values in its local order. It must then
        be restored, to get the edges that follow from the log's order. So must one
        whose model a declaration of vectors has replaced."""
        learner = self.learner if self._is_learning else None
        return learner is not None and (
            self._has_new_features
            or learner.provisional_edges_count != self._provisional_edges_count
        )

    def restore(self, wait: WaitMonitor) -> None:
        """Reloads the committed model. `learner` is None if the group has no model yet."""
        while True:
            self._reset_state()
            self.start_offset = self._admin.get_start_offsets([self.topic_partition])[
                self.topic_partition
            ]
            self._reader.start_at({self.topic_partition: self.start_offset})
            try:
                self.read_to_end(wait)
            except OffsetOutOfRangeError:  # The log was trimmed during the read.
                wait.check_progress(f"the trim of {self.topic_partition.topic} to end")
                continue
            if self.learner is None and self.start_offset > 0:
                raise BadModel(
                    f"{self.topic_partition.topic} has no snapshot that covers the deleted "
                    f"offsets before {self.start_offset}, so the model is lost; start a new "
                    "group, with --from-model if you have an export"
                )
            return

    def read_to_end(self, wait: WaitMonitor) -> None:
        """Reads to the log end offset, since an open transaction hides committed records after
        it."""
        self._apply_records(
            entries.read_to_offsets(
                self._reader, self._admin.get_end_offsets([self.topic_partition]), wait
            )
        )

    def follow(self, timeout: float = 0, max_records: int = 1_000, lock: Lock = NO_LOCK) -> None:
        """Merges the deltas that have arrived, reading at most `max_records`. It holds `lock` while
        it merges each one, and never while it waits for Kafka."""
        self._apply_records(self._reader.poll(max_records, timeout), lock)

    def start_learning(self) -> None:
        """Marks that the model now also learns local events, before they are in the log."""
        assert self.learner is not None
        self._is_learning = True
        self._provisional_edges_count = self.learner.provisional_edges_count

    def append_delta(
        self, writer: RecordSink, delta: dict[str, Any] | None, offsets: SourceOffsets
    ) -> None:
        content = {"type": "delta", "state": delta, "source": offsets.to_record()}
        entries.append_entry(writer, self.topic_partition, self._writer_id, content)
        self.source_offsets.advance(offsets)

    def append_vectors(self, writer: RecordSink, lengths: VectorLengths) -> None:
        """Writes a declaration, which every replica applies, including this one."""
        source = SourceOffsets().to_record()
        content = {"type": "delta", "state": None, "source": source, "vectors": lengths}
        entries.append_entry(writer, self.topic_partition, secrets.token_hex(6), content)

    def append_class_changes(self, writer: RecordSink, changes: dict[str, Any]) -> None:
        content = {"type": "classes", "changes": changes}
        entries.append_entry(writer, self.topic_partition, "classes", content)

    def append_snapshot(
        self, writer: RecordSink, learner: Learner, identity: dict[str, Any], end_offset: int
    ) -> None:
        """Needs no transaction, which a large one would outlast: a partial snapshot is ignored."""
        content = {
            "type": "snapshot",
            "upto": end_offset,
            "purpose": identity,
            "model": learner.to_bytes(),
            "awaits_vectors": self.awaits_vectors and bool(learner.schema.numeric),
        }
        entries.append_entry(writer, self.topic_partition, f"snapshot@{end_offset}", content)

    def _needs_entry(self, writer_id: str) -> bool:
        return self.learner is None or not (_is_snapshot(writer_id) or writer_id == self._writer_id)

    def _apply_records(self, batches: Iterable[RecordBatch], lock: Lock = NO_LOCK) -> None:
        for records in batches:
            with translate_load_errors(f"the model in {self.topic_partition.topic}"):
                for entry in self._assembler.add_records(records):
                    with lock:
                        self._apply_entry(entry)

    def _apply_entry(self, entry: LogEntry) -> None:
        writer_id, is_snapshot, end_offset = entry.writer_id.partition("@")
        if is_snapshot:
            self._apply_snapshot(entry, int(end_offset))
            return
        self.entries_since_snapshot += 1
        self.bytes_since_snapshot += entry.byte_count
        if self.learner is None:
            self._deltas_before_base.append(entry)
        elif writer_id != self._writer_id:
            self._apply_delta(entry)

    def _apply_snapshot(self, entry: LogEntry, end_offset: int) -> None:
        if end_offset >= self.snapshot_end_offset:
            self.snapshot_end_offset, self.snapshot_bytes = end_offset, entry.byte_count
            self.entries_since_snapshot = self.bytes_since_snapshot = 0
        if self.learner is None and end_offset >= self.start_offset:
            content = serialization.deserialize_content(entry.data)
            self.learner, self.identity = Learner.from_bytes(content["model"]), content["purpose"]
            self.source_offsets = SourceOffsets.from_record(self.learner.source)
            self.awaits_vectors = content.get("awaits_vectors", False)
            deltas, self._deltas_before_base = self._deltas_before_base, []
            for delta in deltas:
                if delta.offset >= end_offset:
                    self._apply_delta(delta)

    def _apply_delta(self, entry: LogEntry) -> None:
        assert self.learner is not None
        if self.has_diverged:  # The delta is read again by `restore`.
            return
        content = serialization.deserialize_content(entry.data)
        if self.awaits_vectors and "vectors" in content:
            learner = self.learner.with_vectors(content["vectors"])
            self._has_new_features = self._is_learning and learner is not self.learner
            self.learner, self.awaits_vectors = learner, False
        if content["type"] == "classes":
            self.learner.change_classes(content["changes"])
            return
        if content["state"]:
            self.learner.merge_delta(
                content["state"], PEER_WEIGHT_SHARE if self._is_learning else 1.0
            )
        self.source_offsets.advance(SourceOffsets.from_record(content["source"]))

    def get_committed_model(self) -> Learner | None:
        """Returns the model, with `source` set to the input offsets that it includes."""
        if self.learner:
            offsets = self.source_offsets
            ranges = [OffsetRange(partition, 0, end) for partition, end in offsets.offsets.items()]
            self.learner.source = replace(offsets, ranges=ranges).to_record()
            self.learner.label_field = self.identity.get("events.label")
        return self.learner


def _is_snapshot(writer_id: str) -> bool:
    return writer_id.startswith("snapshot@")
