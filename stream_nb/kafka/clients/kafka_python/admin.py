"""Topics and their offsets."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from kafka import IsolationLevel, KafkaAdminClient, OffsetSpec, errors
from kafka import TopicPartition as ClientPartition
from kafka.admin import ConfigResource
from kafka.protocol.consumer import OffsetTimestamp

from stream_nb.kafka.clients.common import (
    Deadline,
    create_error,
    format_topic_id,
    get_replication_factor,
    wait_until,
)
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError, TopicMetadata
from stream_nb.kafka.clients.kafka_python.connection import Connection, call_with_deadline
from stream_nb.records import TopicPartition
from stream_nb.settings import KafkaSettings


class KafkaPythonAdmin:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._connection = Connection(KafkaAdminClient, settings, {})

    def _send_request(
        self, operation: str, request: Callable[[Any], Any], deadline: Deadline
    ) -> Any:
        """Retries on a new connection after a retriable error."""
        with self._connection.translate_errors(operation):
            while True:
                client = self._connection.open(deadline)
                try:
                    return call_with_deadline(partial(request, client), deadline)
                except errors.UnknownTopicOrPartitionError:
                    raise
                except errors.RetriableError, errors.UnknownBrokerIdError, errors.Cancelled:
                    self._connection.close()
                    if deadline.remaining_seconds < 0.5:
                        raise
                    time.sleep(0.1)

    def describe(self, topic: str) -> TopicMetadata | None:
        return self._send_request(
            f"describe topic {topic}", partial(_describe_topic, topic), Deadline()
        )

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        def request_topic(client: Any) -> None:
            # An existing topic needs no permission to create.
            if not _describe_topic(topic, client):
                brokers = client.describe_cluster()["brokers"]
                new_topic = {
                    "num_partitions": partitions,
                    "replication_factor": get_replication_factor(self._settings, len(brokers)),
                    "configs": dict(config),
                }
                with suppress(errors.TopicAlreadyExistsError):
                    client.create_topics({topic: new_topic})
                _wait_for_leaders(client, topic, 1, deadline)

        deadline = Deadline()
        self._send_request(f"create topic {topic}", request_topic, deadline)

    def add_partitions(self, topic: str, partition_count: int) -> None:
        def request_partitions(client: Any) -> None:
            metadata = _describe_topic(topic, client)
            if not metadata or metadata.partitions < partition_count:
                with suppress(errors.InvalidPartitionsError):  # Another worker added them first.
                    client.create_partitions({topic: partition_count})
                _wait_for_leaders(client, topic, partition_count, deadline)

        deadline = Deadline()
        self._send_request(f"add partitions to {topic}", request_partitions, deadline)

    def get_config(self, topic: str) -> dict[str, str]:
        operation = f"read the configuration of {topic}"
        resources = [ConfigResource("topic", topic)]
        entries = self._send_request(
            operation,
            lambda client: client.describe_configs(resources, config_filter="all"),
            Deadline(),
        )["topic"][topic]
        if entries:
            return {
                name: entry["value"]
                for name, entry in entries.items()
                if entry["value"] is not None
            }
        # kafka-python discards this request's error code. These are the two likely causes.
        if self.describe(topic):
            raise create_error(
                self._settings, operation, "DescribeConfigs authorization failed", FatalKafkaError
            )
        raise create_error(
            self._settings, operation, "there is no such topic", RecoverableKafkaError
        )

    def get_start_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetSpec.EARLIEST)

    def get_end_offsets(
        self, topic_partitions: Sequence[TopicPartition], *, stable: bool = False
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetSpec.LATEST, stable)

    def find_offsets_at(
        self, topic_partitions: Sequence[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        return self._list_offsets(topic_partitions, OffsetTimestamp(max(0, timestamp)))

    def _list_offsets(
        self, topic_partitions: Sequence[TopicPartition], offset_spec: Any, stable: bool = False
    ) -> dict[TopicPartition, int]:
        if not topic_partitions:
            return {}
        offset_specs = {ClientPartition(*tp): offset_spec for tp in topic_partitions}
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED

        def list_offsets(client: Any) -> Any:
            try:
                return client.list_partition_offsets(offset_specs, level)
            except errors.UnknownTopicOrPartitionError:
                for topic in {tp.topic for tp in topic_partitions}:
                    _describe_topic(topic, client)  # Raises if the cause is a missing permission.
                raise

        results = self._send_request(
            f"list the offsets of {topic_partitions[0].topic}", list_offsets, Deadline()
        )
        return {
            TopicPartition(*partition): result.offset
            for partition, result in results.items()
            if result.offset >= 0
        }

    def trim(self, topic_partition: TopicPartition, end_offset: int) -> None:
        deletion = {ClientPartition(*topic_partition): int(end_offset)}
        self._send_request(
            f"trim {topic_partition}", lambda client: client.delete_records(deletion), Deadline()
        )

    def delete_topic(self, topic: str) -> None:
        def request_deletion(client: Any) -> None:
            with suppress(errors.UnknownTopicOrPartitionError):
                client.delete_topics([topic])

        self._send_request(f"delete topic {topic}", request_deletion, Deadline())

    def count_group_members(self, group: str) -> int:
        def request_description(client: Any) -> int:
            description = client.describe_groups([group])[group]
            _raise_group_error(description["error"])
            return len(description["members"])

        return self._send_request(f"describe group {group}", request_description, Deadline())

    def delete_group(self, group: str) -> None:
        self._send_request(
            f"delete group {group}",
            lambda client: _raise_group_error(client.delete_groups([group])[group]),
            Deadline(),
        )

    def close(self) -> None:
        self._connection.close()


def _raise_group_error(result: str | None) -> None:
    """kafka-python returns a group's error as text that has the name of its class."""
    match = re.search(r"\w+Error\b", result or "")
    if match and match[0] != errors.GroupIdNotFoundError.__name__:
        raise getattr(errors, match[0])()


def _describe_topic(topic: str, client: Any) -> TopicMetadata | None:
    (metadata,) = client.describe_topics([topic])
    error = errors.for_code(metadata["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        raise error(topic)
    uuid = UUID(str(metadata["topic_id"])).int if metadata.get("topic_id") else 0
    operations = frozenset(metadata.get("authorized_operations") or ())
    return TopicMetadata(len(metadata["partitions"]), format_topic_id(uuid), operations)


def _wait_for_leaders(client: Any, topic: str, partitions: int, deadline: Deadline) -> None:
    def has_leaders() -> bool:
        metadata = _describe_topic(topic, client)
        if not metadata or metadata.partitions < partitions:
            return False
        with suppress(errors.RetriableError):
            ends = {
                ClientPartition(topic, partition): OffsetSpec.LATEST
                for partition in range(metadata.partitions)
            }
            return bool(client.list_partition_offsets(ends, timeout_ms=1_000))
        return False

    if not wait_until(has_leaders, deadline):
        raise errors.KafkaTimeoutError("its partitions have no leader yet")
