"""Producers, plain and transactional."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Unpack

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import TopicPartition as ClientPartition

from stream_nb.kafka.clients.common import (
    CLOSE_TIMEOUT,
    MAX_REQUEST_BYTES,
    ProgressDeadline,
    call_with_timeout,
    close_with_timeout,
)
from stream_nb.kafka.clients.confluent.connection import Connection, create_timeout_error
from stream_nb.kafka.clients.interface import Column, SendOptions
from stream_nb.records import BinaryColumn, HeaderTable, TopicPartition
from stream_nb.settings import KafkaSettings

PRODUCER_CONFIG = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "message.max.bytes": MAX_REQUEST_BYTES,
    "allow.auto.create.topics": False,
    "batch.num.messages": 20_000,
    "linger.ms": 5,
    "queue.buffering.max.messages": 200_000,
    "queue.buffering.max.kbytes": 65_536,
}


class ConfluentWriter:
    def __init__(
        self, settings: KafkaSettings, max_batch_bytes: int, config: Mapping[str, Any] | None = None
    ) -> None:
        delivery_errors: list[tuple[str, KafkaError]] = []
        report_config = {
            "message.timeout.ms": 0,  # `ProgressDeadline` detects a broker that is down.
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: delivery_errors.append((message.topic(), error)),
        }
        self._delivery_errors, self._sent_count = delivery_errors, 0
        config = {**PRODUCER_CONFIG, "batch.size": max_batch_bytes, **(config or report_config)}
        self._connection = Connection(Producer, settings, config)
        self._partition_counts: dict[str, int] = {}

    @property
    def acknowledged_count(self) -> int:
        return max(self._sent_count - len(self._delivery_errors) - self._get_backlog(), 0)

    def _get_backlog(self) -> int:
        return 0 if self._producer is None else len(self._producer)

    @property
    def _producer(self) -> Any:
        return self._connection.handle

    def _poll_events(self) -> None:
        self._producer.poll(0)

    def send(
        self, topic: str, keys: Column, values: Column, **options: Unpack[SendOptions]
    ) -> None:
        partition, headers = options.get("partition"), options.get("headers")
        timestamps = options.get("timestamps")
        if isinstance(headers, BinaryColumn):
            headers = HeaderTable.from_encoded(headers).to_lists()
        self._prepare_send(topic, partition or 0)
        # The positional arguments of `produce`, where None is a callback.
        columns: list[Iterable[Any]] = [
            repeat(topic),
            values,
            keys,
            repeat(-1 if partition is None else partition),
        ]
        if headers or timestamps:
            columns += [
                repeat(None),
                repeat(None),
                timestamps or repeat(0),
                headers or repeat(None),
            ]
        produce = self._producer.produce
        try:
            for arguments in zip(*columns, strict=False):
                try:
                    produce(*arguments)
                except BufferError:
                    self._retry_while_queue_full(partial(produce, *arguments))
                self._sent_count += 1
            self._poll_events()
        except KafkaException as error:
            raise self._translate_write_error(topic, error.args[0]) from None
        self._raise_delivery_error()

    def _prepare_send(self, topic: str, partition: int) -> None:
        if partition >= self._partition_counts.get(topic, 0):
            count = self._connection.fetch_partition_count(
                f"write to {topic}", topic, self._poll_events
            )
            self._partition_counts[topic] = count

    def _retry_while_queue_full(self, produce: Callable[[], None]) -> None:
        deadline = ProgressDeadline(self._get_backlog)
        while deadline.remaining_seconds:
            with suppress(BufferError):
                return produce()
            self._producer.poll(0.05)
        raise create_timeout_error()

    def _translate_write_error(self, topic: str, error: KafkaError) -> Exception:
        return self._connection.translate_error(f"write to {topic}", error)

    def flush(self) -> None:
        def flush_queue(timeout: float) -> None:
            if self._producer.flush(timeout):
                raise create_timeout_error()

        deadline = ProgressDeadline(self._get_backlog)
        self._connection.call_with_retries(
            "deliver records", flush_queue, self._poll_events, deadline
        )
        self._raise_delivery_error()

    def _raise_delivery_error(self) -> None:
        if self._delivery_errors:
            topic, error = self._delivery_errors[0]
            self._sent_count -= len(self._delivery_errors)
            self._delivery_errors.clear()
            raise self._translate_write_error(topic, error)

    def _finish_pending_writes(self) -> None:
        self._producer.flush(CLOSE_TIMEOUT / 2)

    def close(self) -> None:
        def close_producer() -> None:
            with suppress(KafkaException):
                self._finish_pending_writes()
            self._producer.purge(blocking=False)
            # Releasing the last reference closes it. `Producer.close` would abort again, with no
            # timeout.
            self._connection.handle = None

        if self._producer is not None:
            close_with_timeout(close_producer)


class ConfluentTransactionalWriter(ConfluentWriter):
    """Disables delivery reports, which take the GIL once per record. A failed delivery fails the
    transaction instead."""

    def __init__(
        self, settings: KafkaSettings, max_batch_bytes: int, transactional_id: str
    ) -> None:
        config = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": settings.transaction_timeout_ms,
            "linger.ms": 20,  # Adds no latency, because the commit flushes.
        }
        super().__init__(settings, max_batch_bytes, config)
        self._is_in_transaction = False
        try:
            self._connection.call_with_retries(
                f"start transactions as {transactional_id}",
                self._producer.init_transactions,
                self._poll_events,
            )
        except BaseException:
            self.close()
            raise

    def _ensure_transaction(self) -> None:
        if not self._is_in_transaction:
            with self._connection.translate_errors("begin a transaction"):
                self._producer.begin_transaction()
            self._is_in_transaction = True

    def _prepare_send(self, topic: str, partition: int) -> None:
        super()._prepare_send(topic, partition)
        self._ensure_transaction()

    def _get_transaction_error(self) -> KafkaError | None:
        """Beginning a transaction that is already open has no effect, but raises its error."""
        try:
            if self._is_in_transaction:
                self._producer.begin_transaction()
        except KafkaException as exception:
            if exception.args[0].fatal() or exception.args[0].txn_requires_abort():
                return exception.args[0]
        return None

    def _translate_write_error(self, topic: str, error: KafkaError) -> Exception:
        return super()._translate_write_error(topic, self._get_transaction_error() or error)

    def flush(self) -> None:
        super().flush()
        if error := self._get_transaction_error():
            raise self._connection.translate_error("deliver records", error)

    def commit(
        self, generation: object = None, offsets: Mapping[TopicPartition, int] | None = None
    ) -> None:
        call_with_retries = partial(
            self._connection.call_with_retries,
            poll_events=self._poll_events,
            deadline=ProgressDeadline(self._get_backlog),
        )
        if offsets:
            positions = [ClientPartition(*tp, int(offset)) for tp, offset in offsets.items()]
            self._ensure_transaction()
            # A timeout of this call aborts the transaction, even if the broker is only throttling.
            # So the deadline is kept outside it, where it also holds if the broker fails.
            send = partial(self._producer.send_offsets_to_transaction, positions, generation)
            send = partial(call_with_retries, "commit offsets", lambda _, send=send: send())
            with self._connection.translate_errors("commit offsets"):
                call_with_timeout(send, ProgressDeadline(self._get_backlog), create_timeout_error())
        if self._is_in_transaction:
            call_with_retries("commit", self._producer.commit_transaction)
            self._is_in_transaction = False

    def _finish_pending_writes(self) -> None:
        if self._is_in_transaction:
            self._producer.abort_transaction(CLOSE_TIMEOUT)
