"""Reads a task's partitions, and puts their records in processing order."""

import time
from dataclasses import replace

from stream_nb.codecs.topics import RecordDecoder
from stream_nb.kafka import topics
from stream_nb.kafka.clients.interface import Reader
from stream_nb.labels.ordering import InputMerge, OrderedInput
from stream_nb.logs.pending_log import PendingLog
from stream_nb.processor.group import GroupContext
from stream_nb.records import RecordBatch, TopicPartition

IDLE_TICK_SECONDS = 1.0


class InputReader:
    """For events that carry their own labels. Nothing is buffered between polls."""

    def __init__(self, consumer: Reader, offsets: dict[TopicPartition, int]) -> None:
        self._consumer = consumer
        consumer.start_at(offsets)

    @property
    def has_backlog(self) -> bool:
        """Whether `order_records` has work even if a poll returns nothing."""
        return False

    def order_records(self, polled: list[RecordBatch], max_records: int) -> OrderedInput | None:
        if not polled:
            return None
        records = RecordBatch.concat(polled)
        events = records.drop_tombstones()
        return OrderedInput(events, tombstone_count=len(records) - len(events))

    def get_positions(self) -> dict[TopicPartition, int]:
        """The first offset of each partition that has not been processed."""
        return self._consumer.get_positions()


class JoiningInputReader(InputReader):
    """Reads every partition of the labels topic, so a label finds its event under any key."""

    def __init__(
        self,
        group: GroupContext,
        consumer: Reader,
        offsets: dict[TopicPartition, int],
        pending_log: PendingLog,
        decoder: RecordDecoder,
    ) -> None:
        self._pending_log, progress = pending_log, pending_log.progress
        partitions = [
            tp
            for tp in topics.list_partitions(group.source_topics)
            if tp.topic != group.kafka.input
        ]
        start_offsets = group.admin.get_start_offsets(partitions) if partitions else {}
        truncated = [
            tp
            for tp, start in start_offsets.items()
            if start > pending_log.min_read_offsets.get(tp, 0)
        ]
        offsets = offsets | {
            tp: max(start, progress.resume_offsets.get(tp, 0))
            for tp, start in start_offsets.items()
        }
        super().__init__(consumer, offsets)
        self._partitions = list(offsets)
        self._merge = InputMerge(consumer, self._partitions, group.settings, decoder, truncated)
        self._merge.deleted_until = progress.deleted_until
        self._merge.read_offsets = progress.read_offsets
        self._active_at = time.monotonic() - max(time.time() - progress.written_at, 0)

    @property
    def has_backlog(self) -> bool:
        return self._merge.has_backlog or self._pending_log.join.has_overdue_events

    def order_records(self, polled: list[RecordBatch], max_records: int) -> OrderedInput | None:
        """While no event comes, the join's clock follows the wall clock."""
        for records in polled:
            self._merge.add_records(records)
        is_caught_up, join = self._consumer.is_caught_up, self._pending_log.join
        ordered_input = self._merge.release_input(is_caught_up, max_records)
        if self._merge.deleted_until > self._pending_log.progress.deleted_until:
            self._pending_log.record_deleted_labels(self._merge.deleted_until)
        idle_seconds = time.monotonic() - self._active_at
        if ordered_input.records or join.clock is None:
            self._active_at = time.monotonic()
        elif (
            idle_seconds >= IDLE_TICK_SECONDS
            and not self._merge.has_backlog
            and all(map(is_caught_up, self._partitions))
        ):
            self._active_at = time.monotonic()
            clock = min(join.clock + round(idle_seconds * 1000), round(time.time() * 1000))
            return ordered_input._replace(arrivals=replace(ordered_input.arrivals, clock=clock))
        return ordered_input if ordered_input.record_count or join.has_overdue_events else None

    def get_positions(self) -> dict[TopicPartition, int]:
        return super().get_positions() | self._merge.get_buffered_offsets()
