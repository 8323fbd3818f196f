"""Producers, plain and transactional. Records reach kafka-python as whole, framed batches."""

import random
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Unpack

import numpy as np
from kafka import KafkaProducer, OffsetAndMetadata, errors
from kafka import TopicPartition as ClientPartition

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.kafka.clients.common import (
    CLOSE_TIMEOUT,
    MAX_REQUEST_BYTES,
    Deadline,
    ProgressDeadline,
    wait_until,
)
from stream_nb.kafka.clients.interface import CALL_TIMEOUT, Column, SendOptions
from stream_nb.kafka.clients.kafka_python import hooks
from stream_nb.kafka.clients.kafka_python.connection import (
    Connection,
    call_with_deadline,
    create_timeout_error,
)
from stream_nb.records import BinaryColumn, HeaderTable, TopicPartition
from stream_nb.records.framing import frame_records, partition_rows
from stream_nb.records.unframing import BATCH_HEADER_BYTES
from stream_nb.settings import KafkaSettings

MAX_QUEUED_BYTES = 32 * 2**20  # kafka-python's own queue is unbounded.
PRODUCER_CONFIG = {
    "enable_idempotence": True,
    "max_request_size": MAX_REQUEST_BYTES,
    "max_block_ms": CALL_TIMEOUT * 1000,
    "retry_backoff_ms": 2,  # The sender also waits this long after each transactional request.
    # A throttled request can wait for minutes. `ProgressDeadline` detects a broker that is down.
    "request_timeout_ms": 300_000,
    "delivery_timeout_ms": 2**31 - 1,
    "metrics_enabled": False,
}


class _QueuedBatch(NamedTuple):
    future: Any
    topic: str
    record_count: int
    byte_count: int


class NonRaisingProducer(KafkaProducer):
    def flush(self, timeout: float | None = None) -> None:
        """Never raises, which would interrupt `close`. The batches' futures hold any errors."""
        with suppress(errors.KafkaError):
            super().flush(timeout)


class KafkaPythonWriter:
    def __init__(
        self, settings: KafkaSettings, max_batch_bytes: int, config: Mapping[str, Any] | None = None
    ) -> None:
        self._connection = Connection(
            NonRaisingProducer, settings, PRODUCER_CONFIG | dict(config or {})
        )
        self._max_body_bytes = max_batch_bytes - BATCH_HEADER_BYTES
        self._queue: deque[_QueuedBatch] = deque()
        self._queued_bytes = self.acknowledged_count = 0

    def send(
        self, topic: str, keys: Column, values: Column, **options: Unpack[SendOptions]
    ) -> None:
        partition, headers = options.get("partition"), options.get("headers")
        timestamps = options.get("timestamps")
        if not isinstance(headers, BinaryColumn | None):
            headers = HeaderTable.from_lists(headers).encode()
        columns = (
            _to_column(keys),
            _to_column(values),
            headers or BinaryColumn.create_nulls(len(values)),
        )
        timestamp_column = (
            np.array(timestamps) if timestamps else np.full(len(values), get_time_ms())
        )
        self._wait_for_delivery(MAX_QUEUED_BYTES)
        with self._connection.translate_errors(f"write to {topic}"):
            partition_count = self._prepare_send(topic, partition or 0)
            groups = (
                partition_rows(columns[0], partition_count, random.randrange(partition_count))
                if partition is None
                else [(partition, np.arange(len(values)))]
            )
            producer = self._connection.handle
            for index, rows in groups:
                for body in frame_records(columns, timestamp_column, rows, self._max_body_bytes):
                    future = hooks.enqueue_batch(producer, ClientPartition(topic, index), body)
                    self._queue.append(
                        _QueuedBatch(future, topic, body.record_count, len(body.data))
                    )
                    self._queued_bytes += len(body.data)
            hooks.wake_sender(producer)

    def _prepare_send(self, topic: str, partition: int) -> int:
        """Returns the topic's number of partitions."""
        deadline = Deadline()
        producer = self._connection.open(deadline)
        hooks.disable_batch_splitting(producer)
        hooks.disable_topic_creation(producer)
        # A partition that was just added is seen at the next refresh of the metadata.
        if not wait_until(lambda: partition in producer.partitions_for(topic), deadline):
            raise errors.UnknownTopicOrPartitionError(f"{topic} has no partition {partition}")
        return len(producer.partitions_for(topic))

    def _wait_for_delivery(self, max_queued_bytes: int) -> None:
        """Raises the error of the first batch that failed."""
        queue = self._queue
        deadline = ProgressDeadline(lambda: sum(not batch.future.is_done for batch in queue))
        while queue and (queue[0].future.is_done or self._queued_bytes > max_queued_bytes):
            with self._connection.translate_errors(f"write to {queue[0].topic}"):
                while not queue[0].future.wait(1):
                    if not deadline.remaining_seconds:
                        raise create_timeout_error()
                batch = queue.popleft()
                self._queued_bytes -= batch.byte_count
                if error := hooks.get_delivery_error(batch.future):
                    raise error
                self.acknowledged_count += batch.record_count
            deadline.reset()

    def flush(self) -> None:
        self._wait_for_delivery(0)

    def _finish_pending_writes(self, producer: Any) -> None:
        producer.flush(CLOSE_TIMEOUT / 2)

    def close(self) -> None:
        def close_producer(producer: Any) -> None:
            with suppress(errors.KafkaError):
                call_with_deadline(
                    lambda: self._finish_pending_writes(producer), Deadline(CLOSE_TIMEOUT * 0.75)
                )
            producer.close(timeout=0)

        self._connection.close(close_producer)


class KafkaPythonTransactionalWriter(KafkaPythonWriter):
    def __init__(
        self, settings: KafkaSettings, max_batch_bytes: int, transactional_id: str
    ) -> None:
        config = {
            "transactional_id": transactional_id,
            "transaction_timeout_ms": settings.transaction_timeout_ms,
        }
        super().__init__(settings, max_batch_bytes, config)
        self._is_in_transaction = False
        deadline = Deadline()
        try:
            with self._connection.translate_errors(f"start transactions as {transactional_id}"):
                self._producer = self._connection.open(deadline)
                call_with_deadline(self._producer.init_transactions, deadline)
        except BaseException:
            self.close()
            raise

    def _ensure_transaction(self) -> None:
        if not self._is_in_transaction:
            self._producer.begin_transaction()
            self._is_in_transaction = True

    def _prepare_send(self, topic: str, partition: int) -> int:
        self._ensure_transaction()
        return super()._prepare_send(topic, partition)

    def commit(
        self, generation: object = None, offsets: Mapping[TopicPartition, int] | None = None
    ) -> None:
        self.flush()
        deadline, producer = ProgressDeadline(lambda: 0), self._producer
        with self._connection.translate_errors("commit"):
            if offsets:
                positions = {
                    ClientPartition(*tp): OffsetAndMetadata(int(offset), "", -1)
                    for tp, offset in offsets.items()
                }
                self._ensure_transaction()
                call_with_deadline(
                    lambda: producer.send_offsets_to_transaction(positions, generation), deadline
                )
            if self._is_in_transaction:
                call_with_deadline(producer.commit_transaction, deadline)
                self._is_in_transaction = False

    def _finish_pending_writes(self, producer: Any) -> None:
        if self._is_in_transaction:
            producer.abort_transaction()


def _to_column(column: Column) -> BinaryColumn:
    return column if isinstance(column, BinaryColumn) else BinaryColumn.from_list(column)
