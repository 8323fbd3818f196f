"""The consumer that maintains the group membership.

kafka-python abandons a join that outlasts a poll, and calls its listener on its network thread. A
dedicated thread therefore polls with no timeout, and queues each rebalance for the member's thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka import TopicPartition as ClientPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor

from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients.common import CLOSE_TIMEOUT, Deadline, get_heartbeat_interval_ms
from stream_nb.kafka.clients.kafka_python import hooks
from stream_nb.kafka.clients.kafka_python.connection import Connection, call_with_deadline
from stream_nb.kafka.clients.kafka_python.reader import CONSUMER_CONFIG
from stream_nb.kafka.clients.member import GroupMember
from stream_nb.records import TopicPartition
from stream_nb.settings import KafkaSettings

INFINITE_TIMEOUT_MS = 10**12
IDLE_POLL_INTERVAL_MS = 250  # A consumer with nothing to fetch sleeps for its retry backoff.


class KafkaPythonMembership(ConsumerRebalanceListener):
    def __init__(self, settings: KafkaSettings, topics: Sequence[str], member: GroupMember) -> None:
        group_config = CONSUMER_CONFIG | {"group_id": settings.group}
        join_config = {
            "partition_assignment_strategy": (RangePartitionAssignor,),
            "session_timeout_ms": settings.session_timeout_ms,
            "heartbeat_interval_ms": get_heartbeat_interval_ms(settings),
            "retry_backoff_ms": IDLE_POLL_INTERVAL_MS,
        }
        self._group_connection = Connection(KafkaConsumer, settings, group_config | join_config)
        # A rebalance can block the group's connection, so offsets are fetched on another.
        self._offset_connection = Connection(KafkaConsumer, settings, group_config)
        self._topics = list(topics)
        self._member = member
        self._operation = f"join group {settings.group}"
        self._pending_callbacks: deque[Callable[[], None]] = deque()
        self._deferred_error: StreamNBError | None = None
        self._has_assignment = False
        self._may_rejoin = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_poll_loop, name="kafka-group", daemon=True)

    def poll_rebalance(self) -> None:
        if self._thread.ident is None:
            self._join_group()
        while self._pending_callbacks:
            self._pending_callbacks.popleft()()
        error, self._deferred_error = self._deferred_error, None
        if error:
            raise error

    def _join_group(self) -> None:
        deadline = Deadline()
        first_partitions = [ClientPartition(topic, 0) for topic in self._topics]
        with self._group_connection.translate_errors(self._operation):
            consumer = self._consumer = self._group_connection.open(deadline)
            consumer.subscribe(self._topics, listener=self)
            # Loads the topics' metadata, without which the first assignment would be empty.
            call_with_deadline(
                lambda: consumer.beginning_offsets(
                    first_partitions, deadline.remaining_seconds * 1000
                ),
                deadline,
            )
        self._thread.start()

    def _run_poll_loop(self) -> None:
        while not self._closed.is_set():
            try:
                with self._group_connection.translate_errors(self._operation):
                    self._consumer.poll(INFINITE_TIMEOUT_MS)
            except StreamNBError as error:
                self._deferred_error = error
                self._closed.wait(0.5)

    def on_partitions_assigned(self, assigned: Any) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # Otherwise it would fetch the committed offset.
        self._consumer.pause(*assigned)
        topic_partitions = [TopicPartition(*partition) for partition in assigned]
        self._has_assignment = True
        self._pending_callbacks.append(
            partial(self._member.on_assigned, topic_partitions, self._consumer.group_metadata())
        )

    def on_partitions_revoked(self, revoked: Any) -> None:
        if self._has_assignment:  # It is also called before the first join.
            self._has_assignment = False
            self._may_rejoin.clear()
            self._pending_callbacks.extend([self._member.on_revoked, self._may_rejoin.set])
            if not self._closed.is_set():
                self._may_rejoin.wait()  # Until `poll_rebalance` or `close`.

    def on_partitions_lost(self, lost: Any) -> None:
        if self._has_assignment:
            self._has_assignment = False
            self._pending_callbacks.append(self._member.on_lost)

    def fetch_committed_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        deadline = Deadline()

        client_partitions = [ClientPartition(*tp) for tp in topic_partitions]
        operation = "fetch the committed offsets, which an open transaction may be blocking"
        with self._offset_connection.translate_errors(operation):
            consumer = self._offset_connection.open(deadline)
            offsets = call_with_deadline(
                lambda: hooks.fetch_committed_offsets(
                    consumer, client_partitions, deadline.remaining_seconds
                ),
                deadline,
            )
        return {TopicPartition(*tp): offset for tp, offset in offsets.items()}

    def close(self) -> None:
        self._closed.set()
        self._may_rejoin.set()
        self._group_connection.close(
            lambda consumer: consumer.close(timeout_ms=CLOSE_TIMEOUT * 1000)
        )
        self._offset_connection.close()
