"""The consumer that reads records."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from kafka import KafkaConsumer
from kafka import TopicPartition as ClientPartition

from stream_nb.kafka.clients.common import FETCH_BYTES, FETCH_WAIT_MS, Deadline
from stream_nb.kafka.clients.interface import CALL_TIMEOUT, RecoverableKafkaError
from stream_nb.kafka.clients.kafka_python import hooks
from stream_nb.kafka.clients.kafka_python.connection import Connection, call_with_deadline
from stream_nb.records import Detail, RecordBatch, TopicPartition
from stream_nb.settings import KafkaSettings

CONSUMER_CONFIG = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "metrics_enabled": False,
}
MIN_PARTITION_FETCH_BYTES = 2**17
# The time without progress after which the reader requests the end offsets.
IDLE_SECONDS_WHEN_LAGGING = 0.25
IDLE_SECONDS_WHEN_CAUGHT_UP = 2.0


class KafkaPythonReader:
    def __init__(self, settings: KafkaSettings) -> None:
        # An empty fetch costs this client a millisecond, so it makes fewer.
        config = {"fetch_max_wait_ms": 8 * FETCH_WAIT_MS, "fetch_max_bytes": FETCH_BYTES}
        self._connection = Connection(KafkaConsumer, settings, CONSUMER_CONFIG | config)
        self._positions: dict[TopicPartition, int] = {}  # After the buffered records.
        self._buffers: dict[TopicPartition, RecordBatch] = {}
        self._high_watermarks: dict[TopicPartition, int] = {}
        self._last_stable_offsets: dict[TopicPartition, int] = {}
        self._paused: set[TopicPartition] = set()
        self._active_at = 0.0

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._positions = {tp: int(offset) for tp, offset in offsets.items()}
        self._high_watermarks, self._last_stable_offsets, self._paused = {}, {}, set()
        self._buffers = {}
        if offsets or self._connection.handle:
            with self._connection.translate_errors("start reading"):
                self._assign_partitions()

    def _assign_partitions(self) -> Any:
        consumer = self._connection.open()
        # A caller that merges partitions by timestamp buffers a fetch of each.
        share = 4 * FETCH_BYTES // max(len(self._positions), 1)
        hooks.fetch_whole_batches(consumer, min(max(share, MIN_PARTITION_FETCH_BYTES), FETCH_BYTES))
        consumer.unsubscribe()  # Clears the paused state and the high watermarks.
        consumer.assign(_to_client_partitions(self._positions))
        for topic_partition, offset in self._positions.items():
            consumer.seek(ClientPartition(*topic_partition), offset)
        consumer.pause(*_to_client_partitions(self._paused))
        self._active_at = time.monotonic()
        return consumer

    def poll(
        self, max_records: int, timeout: float, detail: Detail = Detail.VALUES
    ) -> list[RecordBatch]:
        active_partitions = self._positions.keys() - self._paused
        if not active_partitions:
            time.sleep(timeout)
            return []
        if active_partitions.isdisjoint(self._buffers):
            self._fill_buffers(active_partitions, timeout)
        batches = []
        for topic_partition in [tp for tp in self._buffers if tp in active_partitions]:
            records = self._buffers[topic_partition]
            if len(records) <= max_records:
                batches.append(self._buffers.pop(topic_partition))
            elif max_records:
                batches.append(records.take(slice(max_records)))
                self._buffers[topic_partition] = records.take(slice(max_records, None))
            max_records = max(max_records - len(records), 0)
        return batches

    def _fill_buffers(self, topic_partitions: set[TopicPartition], timeout: float) -> None:
        """Takes all that has been fetched, which makes kafka-python send the next fetch."""
        with self._connection.translate_errors(f"read {min(topic_partitions).topic}"):
            consumer = self._connection.handle or self._assign_partitions()
            fetched = consumer.poll(timeout * 1000, max_records=2 * len(topic_partitions))
            for partition, batches in fetched.items():
                self._buffers[TopicPartition(*partition)] = RecordBatch.concat(batches)
            for topic_partition in topic_partitions:
                self._update_offsets(consumer, topic_partition)
        if not fetched:
            self._check_idle_partitions(consumer, topic_partitions)

    def _update_offsets(self, consumer: Any, topic_partition: TopicPartition) -> None:
        position, high_watermark = hooks.get_fetch_state(consumer, topic_partition)
        if position != self._positions[topic_partition]:
            self._positions[topic_partition] = position
            self._last_stable_offsets.pop(topic_partition, None)
            self._active_at = time.monotonic()
        if high_watermark is not None:
            self._high_watermarks[topic_partition] = high_watermark

    def _check_idle_partitions(self, consumer: Any, topic_partitions: set[TopicPartition]) -> None:
        """Distinguishes an open transaction, a deleted topic and an unreachable broker, for all of
        which kafka-python returns an empty poll."""
        max_idle_seconds = (
            IDLE_SECONDS_WHEN_CAUGHT_UP
            if all(map(self.is_caught_up, topic_partitions))
            else IDLE_SECONDS_WHEN_LAGGING
        )
        if time.monotonic() - self._active_at < max_idle_seconds:
            return
        timeout = CALL_TIMEOUT / 2
        try:
            with self._connection.translate_errors(f"read {min(topic_partitions).topic}"):
                ends = call_with_deadline(
                    lambda: consumer.end_offsets(
                        _to_client_partitions(topic_partitions), timeout * 1000
                    ),
                    Deadline(timeout + 1),
                )
        except RecoverableKafkaError:
            self._connection.close()
            raise
        self._last_stable_offsets = {
            TopicPartition(*partition): end for partition, end in ends.items()
        }
        self._active_at = time.monotonic()

    def get_positions(self) -> dict[TopicPartition, int]:
        return self._positions | {
            tp: int(records.offsets[0]) for tp, records in self._buffers.items()
        }

    def is_caught_up(self, topic_partition: TopicPartition) -> bool:
        end = self._last_stable_offsets.get(
            topic_partition, self._high_watermarks.get(topic_partition)
        )
        is_fetched = end is not None and self._positions[topic_partition] >= end
        return is_fetched and topic_partition not in self._buffers

    def get_lag(self) -> int:
        positions = self.get_positions()
        return sum(max(0, end - positions[tp]) for tp, end in self._high_watermarks.items())

    def pause(self, topic_partitions: Iterable[TopicPartition]) -> None:
        to_pause = self._positions.keys() & set(topic_partitions)
        self._paused |= to_pause
        if consumer := self._connection.handle:
            consumer.pause(*_to_client_partitions(to_pause))

    def resume(self, topic_partitions: Iterable[TopicPartition]) -> None:
        to_resume = self._paused.intersection(topic_partitions)
        self._paused -= to_resume
        if consumer := self._connection.handle:
            consumer.resume(*_to_client_partitions(to_resume))

    def close(self) -> None:
        self._connection.close()


def _to_client_partitions(topic_partitions: Iterable[TopicPartition]) -> list[ClientPartition]:
    return [ClientPartition(*tp) for tp in topic_partitions]
