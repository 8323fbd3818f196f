"""Merges several partitions into one stream, ordered by time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from stream_nb.kafka.clients.interface import Reader
from stream_nb.kernel.arrays import Ints
from stream_nb.records import RecordBatch, TopicPartition

BUFFERED_RECORDS = 300_000  # Over all partitions. A partition that exceeds its share is paused.
_MIN_TIME, _MAX_TIME = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class TimedRecords(NamedTuple):
    records: RecordBatch
    times: Ints  # Non-decreasing.

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        records = RecordBatch.concat([part.records for part in parts])
        times = np.concatenate([np.zeros(0, np.int64), *(part.times for part in parts)])
        if (times[1:] >= times[:-1]).all():
            return cls(records, times)
        return cls(records, times).take(np.argsort(times, kind="stable"))

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(self.records.take(rows), self.times[rows])


class _PartitionBuffer:
    """A record's time is capped at that of the next record, so that a single timestamp in the far
    future cannot advance the watermark."""

    def __init__(self) -> None:
        self.batches: list[TimedRecords] = []
        self.watermark = _MIN_TIME  # No unread record precedes it.
        self.size = 0  # The record count, in which a large record counts as several.
        self._last_time = _MIN_TIME

    @property
    def has_single_record(self) -> bool:
        return len(self.batches) == 1 and len(self.batches[0].times) == 1

    def add(self, records: RecordBatch, times: Ints) -> None:
        confirmed = np.minimum(np.append(self._last_time, times), np.append(times, _MAX_TIME))
        confirmed = np.maximum.accumulate(np.maximum(confirmed, self.watermark))
        if self.batches:
            self.batches[-1].times[-1] = confirmed[0]
        self.watermark, self._last_time = int(confirmed[-2]), int(times[-1])
        self.batches.append(TimedRecords(records, confirmed[1:]))
        self.size += _estimate_size(records)

    def get_time_at(self, index: int) -> int:
        for batch in self.batches:
            if index < len(batch.times):
                return int(batch.times[index])
            index -= len(batch.times)
        return _MAX_TIME

    def pop_until(self, time: int, side: Any) -> list[TimedRecords]:
        popped = []
        while self.batches and (count := int(np.searchsorted(self.batches[0].times, time, side))):
            batch = self.batches.pop(0)
            self.size -= _estimate_size(batch.records)
            if count < len(batch.times):
                self.batches.insert(0, batch.take(slice(count, None)))
                self.size += _estimate_size(self.batches[0].records)
                batch = batch.take(slice(count))
            popped.append(batch)
        return popped


class TimestampMerge:
    """Ties follow the order of `topic_partitions`, so the order is independent of fetch timing."""

    def __init__(self, reader: Reader, topic_partitions: Sequence[TopicPartition]) -> None:
        self._reader = reader
        self._buffers = {partition: _PartitionBuffer() for partition in topic_partitions}
        self._paused: set[TopicPartition] = set()
        self._max_partition_size = BUFFERED_RECORDS // max(len(topic_partitions), 1) + 1
        self.has_backlog = False  # Whether `max_records` limited the last release.

    def add(self, records: RecordBatch, times: Ints) -> None:
        self._buffers[records.topic_partition].add(records, times)

    def release(
        self, is_complete: Callable[[TopicPartition], bool], max_records: int = BUFFERED_RECORDS
    ) -> dict[str, TimedRecords]:
        """Returns, by topic, the buffered records that no unread record can precede. `is_complete`
        tells whether a partition has no unread records. Equal times can exceed `max_records`."""
        buffers = list(enumerate(self._buffers.items()))
        bounds = [(buffer.watermark, rank) for rank, (tp, buffer) in buffers if not is_complete(tp)]
        watermark = min(bounds, default=(_MAX_TIME, 0))
        share = max_records // max(sum(buffer.size > 0 for _, (_, buffer) in buffers), 1)
        limit = min((buffer.get_time_at(share), rank) for rank, (_, buffer) in buffers)
        self.has_backlog = limit < watermark
        end_time, last_rank = min(watermark, limit)
        released: dict[str, list[TimedRecords]] = {}
        for rank, (partition, buffer) in buffers:
            if popped := buffer.pop_until(end_time, "right" if rank <= last_rank else "left"):
                released.setdefault(partition.topic, []).extend(popped)
        self._apply_backpressure()
        return {topic: TimedRecords.merge(parts) for topic, parts in released.items()}

    def take_all(self) -> list[RecordBatch]:
        """Removes the buffered records, and forgets their times."""
        batches = [batch.records for buffer in self._buffers.values() for batch in buffer.batches]
        self._buffers = {partition: _PartitionBuffer() for partition in self._buffers}
        return batches

    def get_buffered_offsets(self) -> dict[TopicPartition, int]:
        """The first buffered offset of each partition that has one."""
        return {
            partition: int(buffer.batches[0].records.offsets[0])
            for partition, buffer in self._buffers.items()
            if buffer.batches
        }

    def _apply_backpressure(self) -> None:
        paused = {
            partition
            for partition, buffer in self._buffers.items()
            if buffer.size > self._max_partition_size // (2 if partition in self._paused else 1)
            and not buffer.has_single_record
        }
        if paused - self._paused:
            self._reader.pause(paused - self._paused)
        if self._paused - paused:
            self._reader.resume(self._paused - paused)
        self._paused = paused


def _estimate_size(records: RecordBatch) -> int:
    return len(records) + records.byte_count // 512
