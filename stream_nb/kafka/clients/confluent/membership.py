"""The consumer that maintains the group membership."""

from collections.abc import Sequence
from functools import partial

from confluent_kafka import Consumer, KafkaError
from confluent_kafka import TopicPartition as ClientPartition

from stream_nb.kafka.clients.common import (
    CLOSE_TIMEOUT,
    Deadline,
    close_with_timeout,
    get_heartbeat_interval_ms,
)
from stream_nb.kafka.clients.confluent.reader import create_consumer
from stream_nb.kafka.clients.member import GroupMember
from stream_nb.records import TopicPartition
from stream_nb.settings import KafkaSettings


class ConfluentMembership:
    def __init__(self, settings: KafkaSettings, topics: Sequence[str], member: GroupMember) -> None:
        config = {
            "partition.assignment.strategy": "range",
            "heartbeat.interval.ms": get_heartbeat_interval_ms(settings),
        }
        self._connection = create_consumer(settings, config)
        self._consumer = self._connection.handle
        self._operation = f"join group {settings.group}"

        def on_assign(consumer: Consumer, partitions: list[ClientPartition]) -> None:
            generation = consumer.consumer_group_metadata()
            consumer.assign([])
            member.on_assigned(
                [TopicPartition(tp.topic, tp.partition) for tp in partitions], generation
            )

        self._topics = list(topics)
        self._is_subscribed = False
        self._subscribe = partial(
            self._consumer.subscribe,
            self._topics,
            on_assign=on_assign,
            on_revoke=lambda *_: member.on_revoked(),
            on_lost=lambda *_: member.on_lost(),
        )

    def poll_rebalance(self) -> None:
        with self._connection.translate_errors(self._operation):
            if not self._is_subscribed:
                # Subscribing before the metadata is loaded delays the join by up to two seconds.
                for topic in self._topics:
                    operation = f"read {topic}"
                    self._connection.fetch_partition_count(
                        operation, topic, partial(self._consumer.poll, 0)
                    )
                self._subscribe()
                self._is_subscribed = True
            event = self._consumer.poll(0)
        # An overdue poll is also reported through `on_lost`.
        if event is not None and event.error().code() != KafkaError._MAX_POLL_EXCEEDED:
            raise self._connection.translate_error(self._operation, event.error())
        self._connection.raise_fatal_error(self._operation)
        if self._connection.error_state.all_brokers_down:
            self._connection.fetch_partition_count(
                self._operation, self._topics[0], lambda: None, Deadline(CLOSE_TIMEOUT)
            )

    def fetch_committed_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        operation = "fetch the committed offsets, which an open transaction may be blocking"
        committed = self._connection.call_with_retries(
            operation,
            lambda timeout: self._consumer.committed(
                [ClientPartition(*tp) for tp in topic_partitions], timeout
            ),
            poll_events=lambda: None,  # Polling here could start a rebalance.
        )
        for partition in committed:
            if partition.error:
                raise self._connection.translate_error(operation, partition.error)
        return {
            TopicPartition(tp.topic, tp.partition): tp.offset for tp in committed if tp.offset >= 0
        }

    def close(self) -> None:
        close_with_timeout(self._consumer.close)
