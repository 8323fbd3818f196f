"""Consumers. Work per message is done by `map` over C methods, never by a Python loop."""

from collections.abc import Iterable, Mapping
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message
from confluent_kafka import TopicPartition as ClientPartition

from stream_nb.kafka.clients.common import (
    CLOSE_TIMEOUT,
    FETCH_BYTES,
    FETCH_WAIT_MS,
    Deadline,
    close_with_timeout,
)
from stream_nb.kafka.clients.confluent.connection import Connection
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError
from stream_nb.records import BinaryColumn, Detail, HeaderTable, RecordBatch, TopicPartition
from stream_nb.settings import KafkaSettings

MAX_CONSUME_COUNT = 1_000_000  # The limit of Consumer.consume.


def create_consumer(settings: KafkaSettings, config: Mapping[str, Any]) -> Connection:
    defaults = {
        "group.id": settings.group,
        "group.protocol": "classic",
        "session.timeout.ms": settings.session_timeout_ms,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
    }
    return Connection(Consumer, settings, {**defaults, **config})


class ConfluentReader:
    """Tracks positions itself, because librdkafka counts a partition EOF event as a record."""

    def __init__(self, settings: KafkaSettings) -> None:
        max_message_bytes = settings.get_plaintext_options().get("message.max.bytes", "")
        config = {
            "enable.partition.eof": True,
            "fetch.wait.max.ms": FETCH_WAIT_MS,
            # librdkafka requires it to be at least message.max.bytes.
            "fetch.max.bytes": max(
                FETCH_BYTES, int(max_message_bytes) if max_message_bytes.isdigit() else 0
            ),
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 50,
            "queued.min.messages": 100_000,
            "queued.max.messages.kbytes": 32_768,
        }
        self._connection = create_consumer(settings, config)
        self._consumer = self._connection.handle
        self._positions: dict[TopicPartition, int] = {}
        self._topics: list[str] = []
        # Contains only the partitions with a fetch response since `start_at`.
        self._is_at_end: dict[TopicPartition, bool] = {}
        self._paused: set[TopicPartition] = set()
        self._known_partitions: set[TopicPartition] = set()
        self._deferred_error: RecoverableKafkaError | FatalKafkaError | None = None
        self._buffered_messages: list[Message] = []

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        with self._connection.translate_errors("start reading"):
            self._consumer.unassign()
            self._positions, self._is_at_end, self._paused = {}, {}, set()
            self._deferred_error, self._buffered_messages = None, []
            for topic in {tp.topic for tp in offsets.keys() - self._known_partitions}:
                self._refresh_metadata(topic, Deadline())
            self._known_partitions.update(offsets)
            self._positions = {tp: int(offset) for tp, offset in offsets.items()}
            self._topics = list({tp.topic for tp in offsets})
            self._consumer.assign(self._to_client_positions(offsets))

    def _to_client_positions(
        self, topic_partitions: Iterable[TopicPartition]
    ) -> list[ClientPartition]:
        return [ClientPartition(*tp, self._positions[tp]) for tp in topic_partitions]

    def _refresh_metadata(self, topic: str, deadline: Deadline) -> None:
        def poll_events() -> None:
            self._buffered_messages += self._consumer.consume(1, 0)

        self._connection.fetch_partition_count(f"read {topic}", topic, poll_events, deadline)

    def poll(
        self, max_records: int, timeout: float, detail: Detail = Detail.VALUES
    ) -> list[RecordBatch]:
        if self._deferred_error:
            error, self._deferred_error = self._deferred_error, None
            raise error
        messages = self._consume_messages(min(max_records, MAX_CONSUME_COUNT), timeout)
        if not messages:
            self._connection.raise_fatal_error("read")
            if self._connection.error_state.all_brokers_down and self._topics:
                self._refresh_metadata(self._topics[0], Deadline(CLOSE_TIMEOUT))
            return []
        events = list(filter(Message.error, messages))
        if events:
            messages = list(filterfalse(Message.error, messages))
        batches = [
            _to_record_batch(tp, partition_messages, detail)
            for tp, partition_messages in self._group_by_partition(messages).items()
        ]
        for records in batches:
            self._positions[records.topic_partition] = int(records.offsets[-1]) + 1
            self._is_at_end[records.topic_partition] = False
        for event in events:
            self._handle_event(event)
        return (
            self.poll(max_records, 0, detail) if self._deferred_error and not batches else batches
        )

    def _consume_messages(self, max_records: int, timeout: float) -> list[Message]:
        if self._buffered_messages:
            messages = self._buffered_messages[:max_records]
            self._buffered_messages = self._buffered_messages[max_records:]
            return messages
        consume = self._consumer.consume
        with self._connection.translate_errors("read"):
            messages = consume(max_records, 0)
            # With a timeout, `consume` blocks until it has the requested count, so request one.
            if (
                not messages
                and timeout > 0
                and (messages := consume(1, timeout))
                and max_records > 1
            ):
                messages += consume(max_records - 1, 0)
        return messages

    def _group_by_partition(self, messages: list[Any]) -> dict[TopicPartition, list[Message]]:
        if len(self._positions) == 1:
            return {next(iter(self._positions)): messages} if messages else {}
        topics: Iterable[tuple[Any, Any]] = (
            groupby(messages, Message.topic)
            if len(self._topics) != 1
            else [(self._topics[0], messages)]
        )
        groups: dict[TopicPartition, list[Message]] = {}
        for topic, topic_messages in topics:
            for partition, partition_messages in groupby(topic_messages, Message.partition):
                groups.setdefault(TopicPartition(topic, partition or 0), []).extend(
                    partition_messages
                )
        return groups

    def _handle_event(self, event: Any) -> None:
        topic_partition, error = TopicPartition(event.topic(), event.partition()), event.error()
        if error.code() != KafkaError._PARTITION_EOF:
            # The next poll raises it, so that the records of this poll are not lost.
            self._deferred_error = self._connection.translate_error(
                f"read {topic_partition}" if topic_partition.topic else "read", error
            )
        elif (
            topic_partition in self._positions
            and event.offset() >= self._positions[topic_partition]
        ):
            self._positions[topic_partition] = event.offset()
            self._is_at_end[topic_partition] = True

    def get_positions(self) -> dict[TopicPartition, int]:
        return dict(self._positions)

    def is_caught_up(self, topic_partition: TopicPartition) -> bool:
        return topic_partition in self._is_at_end and (
            self._is_at_end[topic_partition] or self._get_partition_lag(topic_partition) == 0
        )

    def get_lag(self) -> int:
        return sum(self._get_partition_lag(tp) or 0 for tp in self._positions)

    def _get_partition_lag(self, topic_partition: TopicPartition) -> int | None:
        with self._connection.translate_errors(f"read {topic_partition}"):
            _, end = self._consumer.get_watermark_offsets(
                ClientPartition(*topic_partition), cached=True
            )
        return max(0, end - self._positions[topic_partition]) if end >= 0 else None

    # Unassigns, because librdkafka's pause would resume from its own, incorrect, position.
    def pause(self, topic_partitions: Iterable[TopicPartition]) -> None:
        if to_pause := (self._positions.keys() & set(topic_partitions)) - self._paused:
            with self._connection.translate_errors("pause reading"):
                self._consumer.incremental_unassign(self._to_client_positions(to_pause))
            self._paused |= to_pause
            self._buffered_messages = [
                message
                for message in self._buffered_messages
                if (message.topic(), message.partition()) not in to_pause
            ]

    def resume(self, topic_partitions: Iterable[TopicPartition]) -> None:
        if to_resume := self._paused.intersection(topic_partitions):
            with self._connection.translate_errors("resume reading"):
                self._consumer.incremental_assign(self._to_client_positions(to_resume))
            self._paused -= to_resume
            for topic_partition in to_resume:
                self._is_at_end.pop(topic_partition, None)

    def close(self) -> None:
        close_with_timeout(self._consumer.close)


def _to_record_batch(
    topic_partition: TopicPartition, messages: list[Any], detail: Detail
) -> RecordBatch:
    first, last, count = messages[0].offset(), messages[-1].offset(), len(messages)
    if last - first + 1 == count:
        offsets = np.arange(first, last + 1, dtype=np.int64)
    else:
        offsets = np.fromiter(map(Message.offset, messages), np.int64, count)
    timestamps = np.full(count, messages[0].timestamp()[1])
    if Detail.TIMESTAMPS in detail:
        timestamps = np.fromiter(
            map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count
        )
    headers = BinaryColumn.create_nulls(count)
    if Detail.HEADERS in detail and any(header_lists := _list_headers(messages)):
        headers = HeaderTable.from_lists(header_lists).encode()
    keys, values = (
        BinaryColumn.from_list(list(map(get_field, messages)))
        for get_field in (Message.key, Message.value)
    )
    return RecordBatch.from_columns(topic_partition, (keys, values, headers), offsets, timestamps)


def _list_headers(messages: list[Any]) -> list[Any]:
    """A message gets no headers if one has a name that is not UTF-8. confluent-kafka then raises
    SystemError and caches an incomplete result, so `headers` is called only once per message."""
    header_lists: list[Any] = []
    remaining = map(Message.headers, messages)
    while len(header_lists) < len(messages):
        try:
            header_lists.extend(remaining)
        except SystemError:
            header_lists.append(None)
    return header_lists
