"""Puts the records of the input and of the labels topic in one order, for `run` and `replay`.

Without it, the waits of a backlog of events would end before their labels were read.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_nb.codecs.topics import RecordDecoder
from stream_nb.definitions.timestamps import NO_TIMESTAMP, get_time_ms
from stream_nb.kafka.clients.interface import Reader
from stream_nb.kafka.timestamp_merge import TimedRecords, TimestampMerge
from stream_nb.kernel.arrays import Ints
from stream_nb.labels.join import NO_ARRIVALS, Arrivals
from stream_nb.model import EventBatch
from stream_nb.records import RecordBatch, TopicPartition
from stream_nb.settings import Settings

NO_RECORDS = RecordBatch.create_empty()


class OrderedInput(NamedTuple):
    """The records for one call of the pipeline. They include no tombstones."""

    records: RecordBatch
    label_records: RecordBatch = NO_RECORDS
    arrivals: Arrivals = NO_ARRIVALS  # Its labels are not decoded yet.
    tombstone_count: int = 0

    @property
    def record_count(self) -> int:
        return len(self.records) + len(self.label_records) + self.tombstone_count

    def decode(self, decoder: RecordDecoder) -> tuple[EventBatch, Arrivals]:
        events = decoder.decode_events(self.records)
        labels = decoder.decode_labels(self.label_records)
        return _clamp_batch(events), replace(self.arrivals, labels=labels and _clamp_batch(labels))


class InputMerge(TimestampMerge):
    """Orders by `events.timestamp`. If labels lack that field, only Kafka timestamps can be
    compared, and it orders by those.

    `truncated` are the label partitions in which retention has deleted unread records.
    """

    def __init__(
        self,
        reader: Reader,
        topic_partitions: Sequence[TopicPartition],
        settings: Settings,
        decoder: RecordDecoder,
        truncated: Collection[TopicPartition] = (),
    ) -> None:
        super().__init__(reader, topic_partitions)
        self._kafka, self._decoder = settings.require_kafka(), decoder
        self._uses_event_time, self._truncated = bool(settings.events.timestamp), set(truncated)
        self._has_timestamp_field = self._uses_event_time
        self.deleted_until = NO_TIMESTAMP  # An earlier event's label may have been deleted.
        self.read_offsets: Mapping[TopicPartition, int] = {}  # Labels before them are reread.

    def add_records(self, records: RecordBatch) -> None:
        times = records.timestamps
        if records.topic_partition in self._truncated:
            self._end_truncation(records.topic_partition, min(int(times[0]), get_time_ms()))
        if self._uses_event_time:
            event_times = self._decoder.decode_timestamps(records)
            has_event_time = event_times != NO_TIMESTAMP
            times = np.where(has_event_time, event_times, times)
            if records.topic != self._kafka.input and not has_event_time.any():
                self._uses_event_time, times = False, records.timestamps
                for buffered in self.take_all():
                    self.add_records(buffered)
        self.add(records, clamp_timestamps(times))

    def release_input(
        self, is_complete: Callable[[TopicPartition], bool], max_records: int
    ) -> OrderedInput:
        for partition in list(filter(is_complete, self._truncated)):
            self._end_truncation(partition, get_time_ms())
        released = self.release(is_complete, max_records)
        events, labels = (
            _drop_tombstones(released.get(topic) or TimedRecords.merge([]))
            for topic in (self._kafka.input, self._kafka.labels or "")
        )
        read_offsets = np.zeros(labels.records.partitions.max(initial=0) + 1, np.int64)
        for partition, offset in self.read_offsets.items():
            if partition.topic == self._kafka.labels:
                read_offsets[partition.partition : partition.partition + 1] = offset
        arrivals = Arrivals(
            label_positions=np.searchsorted(events.times, labels.times, "right"),
            is_reread=labels.records.offsets < read_offsets[labels.records.partitions],
            partitions=events.records.partitions,
            has_comparable_times=self._uses_event_time == self._has_timestamp_field,
            may_lack_label=events.records.timestamps < self.deleted_until,
        )
        released_count = sum(len(part.times) for part in released.values())
        tombstone_count = released_count - len(events.times) - len(labels.times)
        return OrderedInput(events.records, labels.records, arrivals, tombstone_count)

    def _end_truncation(self, partition: TopicPartition, timestamp: int) -> None:
        self._truncated.remove(partition)
        self.deleted_until = max(self.deleted_until, timestamp)


def clamp_timestamps(timestamps: Ints) -> Ints:
    """Replaces a missing or future timestamp by the earliest of the others, or else by now."""
    now = get_time_ms()
    is_plausible = (timestamps >= 0) & (timestamps <= now)
    return np.where(is_plausible, timestamps, timestamps.min(initial=now, where=is_plausible))


def _clamp_batch(events: EventBatch) -> EventBatch:
    assert events.timestamps is not None
    return replace(events, timestamps=clamp_timestamps(events.timestamps))


def _drop_tombstones(timed: TimedRecords) -> TimedRecords:
    has_value = timed.records.values.lengths >= 0
    return timed if has_value.all() else timed.take(np.flatnonzero(has_value))
