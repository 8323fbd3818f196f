"""Topics and their offsets."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
)
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import (
    AdminClient,
    ConfigResource,
    ListOffsetsResultInfo,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from stream_nb.kafka.clients.common import (
    Deadline,
    close_with_timeout,
    create_error,
    format_topic_id,
    get_replication_factor,
    wait_until,
)
from stream_nb.kafka.clients.confluent.connection import (
    DISCONNECT_CODES,
    Connection,
    create_timeout_error,
)
from stream_nb.kafka.clients.interface import RecoverableKafkaError, TopicMetadata
from stream_nb.records import TopicPartition
from stream_nb.settings import KafkaSettings

# After a broker restart, a handle can return these indefinitely, whereas a new one succeeds.
STALE_LEADER_CODES = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError._NOENT,  # A new partition has no leader yet.
}
Request = Callable[[Any, float], Mapping[Any, Future[Any]]]


def _get_result(future: Future[Any]) -> Any:
    """If a connection is lost during ListOffsets, librdkafka reports no error and leaves the offset
    at OFFSET_INVALID. A broker that has no such offset answers -1."""
    result = future.result()
    if isinstance(result, ListOffsetsResultInfo) and result.offset == OFFSET_INVALID:
        raise KafkaException(KafkaError(KafkaError._TRANSPORT))
    return result


class ConfluentAdmin:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._connection: Connection | None = self._connect()

    def _connect(self) -> Connection:
        # Otherwise a metadata request could create the topic with the broker's default retention.
        return Connection(AdminClient, self._settings, {"allow.auto.create.topics": False})

    def _send_request(
        self, operation: str, request: Request, deadline: Deadline, ignored_code: int | None = None
    ) -> dict[Any, Any]:
        """The results of the futures that `request(client, timeout)` returns."""
        while True:
            connection = self._connection = self._connection or self._connect()
            try:
                futures = request(connection.handle, max(deadline.remaining_seconds, 0.01))
                while wait(futures.values(), 0.05).not_done:
                    connection.handle.poll(0)
                    if connection.error_state.fatal_error or not deadline.remaining_seconds:
                        raise create_timeout_error()
                connection.handle.poll(0)
                return {key: _get_result(future) for key, future in futures.items()}
            except KafkaException as exception:
                error = exception.args[0]
                if error.code() == ignored_code:
                    return {}
                self.close()
                if (
                    error.code() not in STALE_LEADER_CODES | DISCONNECT_CODES
                    or deadline.remaining_seconds < 0.2
                ):
                    raise connection.translate_error(operation, error) from None
                time.sleep(0.1)

    def describe(self, topic: str) -> TopicMetadata | None:
        return self._describe_topic(topic, Deadline())

    def _fetch_metadata(self, topic: str, deadline: Deadline) -> tuple[Connection, Any]:
        connection = self._connection = self._connection or self._connect()
        return connection, connection.call_with_retries(
            f"describe topic {topic}",
            lambda timeout: connection.handle.list_topics(topic, timeout),
            lambda: connection.handle.poll(0),
            deadline,
        )

    def _describe_topic(self, topic: str, deadline: Deadline) -> TopicMetadata | None:
        operation, unknown_topic_code = f"describe topic {topic}", KafkaError.UNKNOWN_TOPIC_OR_PART
        connection, cluster = self._fetch_metadata(topic, deadline)
        metadata = cluster.topics[topic]
        if metadata.error and metadata.error.code() == unknown_topic_code:
            return None
        if metadata.error and metadata.error.code() != KafkaError.LEADER_NOT_AVAILABLE:
            raise connection.translate_error(operation, metadata.error)
        if cluster.controller_id not in cluster.brokers:  # librdkafka's built-in cluster
            return TopicMetadata(len(metadata.partitions), "")
        description = self._send_request(
            operation,
            lambda client, timeout: client.describe_topics(
                TopicCollection([topic]),
                include_authorized_operations=True,
                request_timeout=timeout,
            ),
            deadline,
            ignored_code=unknown_topic_code,
        ).get(topic)
        if description is None:
            return None
        high = description.topic_id.get_most_significant_bits() % 2**64
        low = description.topic_id.get_least_significant_bits() % 2**64
        operations = frozenset(
            acl_operation.name for acl_operation in description.authorized_operations or ()
        )
        topic_id = format_topic_id(high << 64 | low)
        return TopicMetadata(len(description.partitions), topic_id, operations)

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        deadline = Deadline()
        if self._describe_topic(topic, deadline):  # Needs no permission to create.
            return
        brokers = self._fetch_metadata(topic, deadline)[1].brokers
        replicas = get_replication_factor(self._settings, len(brokers))
        new_topic = NewTopic(topic, partitions, replicas, config=dict(config))
        self._send_request(
            f"create topic {topic}",
            lambda client, timeout: client.create_topics([new_topic], request_timeout=timeout),
            deadline,
            ignored_code=KafkaError.TOPIC_ALREADY_EXISTS,
        )
        self._wait_for_leaders(topic, 1, deadline)

    def add_partitions(self, topic: str, partition_count: int) -> None:
        deadline = Deadline()
        metadata = self._describe_topic(topic, deadline)
        if metadata and metadata.partitions >= partition_count:
            return
        new_partitions = NewPartitions(topic, partition_count)
        self._send_request(
            f"add partitions to {topic}",
            lambda client, timeout: client.create_partitions(
                [new_partitions], request_timeout=timeout
            ),
            deadline,
            ignored_code=KafkaError.INVALID_PARTITIONS,  # Another worker added them first.
        )
        self._wait_for_leaders(topic, partition_count, deadline)

    def _wait_for_leaders(self, topic: str, partitions: int, deadline: Deadline) -> None:
        def has_leaders() -> bool:
            metadata = self._describe_topic(topic, deadline)
            if not metadata or metadata.partitions < partitions:
                return False
            topic_partitions = metadata.list_partitions(topic)
            return bool(
                self._list_offsets(topic_partitions, OffsetSpec.latest(), deadline=deadline)
            )

        if not wait_until(has_leaders, deadline):
            raise create_error(
                self._settings, f"use topic {topic}", "its partitions have no leader yet"
            )

    def get_config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        (entries,) = self._send_request(
            f"read the configuration of {topic}",
            lambda client, timeout: client.describe_configs([resource], request_timeout=timeout),
            Deadline(),
        ).values()
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def get_start_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetSpec.earliest())

    def get_end_offsets(
        self, topic_partitions: Sequence[TopicPartition], *, stable: bool = False
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetSpec.latest(), stable)

    def find_offsets_at(
        self, topic_partitions: Sequence[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetSpec.for_timestamp(max(0, timestamp)))

    def _list_offsets(
        self,
        topic_partitions: Sequence[TopicPartition],
        offset_spec: Any,
        stable: bool = False,
        deadline: Deadline | None = None,
    ) -> dict[TopicPartition, int]:
        if not topic_partitions:
            return {}
        offset_specs = {ClientPartition(*tp): offset_spec for tp in topic_partitions}
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        deadline = deadline or Deadline()

        def request(client: Any, timeout: float) -> Any:
            return client.list_offsets(offset_specs, isolation_level=level, request_timeout=timeout)

        try:
            results = self._send_request(
                f"list the offsets of {topic_partitions[0].topic}", request, deadline
            )
        except RecoverableKafkaError as error:
            if "leader" in str(error):  # A missing permission is reported as a missing leader.
                for topic in {tp.topic for tp in topic_partitions}:
                    self._describe_topic(topic, Deadline(max(deadline.remaining_seconds, 1)))
            raise
        return {
            TopicPartition(tp.topic, tp.partition): result.offset
            for tp, result in results.items()
            if result.offset >= 0
        }

    def trim(self, topic_partition: TopicPartition, end_offset: int) -> None:
        deletion = ClientPartition(*topic_partition, int(end_offset))
        self._send_request(
            f"trim {topic_partition}",
            lambda client, timeout: client.delete_records([deletion], request_timeout=timeout),
            Deadline(),
        )

    def delete_topic(self, topic: str) -> None:
        self._send_request(
            f"delete topic {topic}",
            lambda client, timeout: client.delete_topics([topic], request_timeout=timeout),
            Deadline(),
            ignored_code=KafkaError.UNKNOWN_TOPIC_OR_PART,
        )

    def count_group_members(self, group: str) -> int:
        description = self._send_request(
            f"describe group {group}",
            lambda client, timeout: client.describe_consumer_groups(
                [group], request_timeout=timeout
            ),
            Deadline(),
            ignored_code=KafkaError.GROUP_ID_NOT_FOUND,
        ).get(group)
        return len(description.members) if description else 0

    def delete_group(self, group: str) -> None:
        self._send_request(
            f"delete group {group}",
            lambda client, timeout: client.delete_consumer_groups([group], request_timeout=timeout),
            Deadline(),
            ignored_code=KafkaError.GROUP_ID_NOT_FOUND,
        )

    def close(self) -> None:
        # An AdminClient is closed by dropping the last reference to it.
        references, self._connection = [self._connection], None
        close_with_timeout(references.clear)
