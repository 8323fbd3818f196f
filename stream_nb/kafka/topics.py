"""Validates a group's source topics, and creates its sink topics."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.interface import (
    MAX_RECORD_BYTES,
    Admin,
    FatalKafkaError,
    RecoverableKafkaError,
    TopicMetadata,
)
from stream_nb.records import TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.settings import KafkaSettings, Settings

logger = logging.getLogger(__name__)

LOG_CHUNK_BYTES = 512 * 2**10  # A log entry is split into records of this size.
# The group trims its logs itself. Retention or compaction would delete part of the model.
INFINITE_RETENTION_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
}
# Trimming frees disk a segment at a time. Confluent Cloud's minimum is 50 MiB.
SMALL_SEGMENT_CONFIG = {"segment.bytes": str(64 * 2**20)}
# The maximum of MSK Serverless and of Confluent Cloud's smaller tiers.
LARGE_MESSAGE_CONFIG = {"max.message.bytes": str(8 * 2**20)}
PROPAGATION_TIMEOUT = 30.0  # For a new topic to be known to every broker, and have its leaders.
INTERNAL_SUFFIXES = ("model", "pending", "metrics", "rejects")


def describe_sources(admin: Admin, kafka: KafkaSettings) -> dict[str, TopicMetadata]:
    """The input, then the labels if there are any."""
    metadata = {}
    for key, name in (("input", kafka.input), ("labels", kafka.labels)):
        if name and (topic := admin.describe(name)):
            metadata[name] = topic
        elif name:
            raise StreamNBError(
                f"there is no topic {name} at {kafka.bootstrap_servers}; check kafka.{key}, "
                "or create the topic (`stream-nb produce` creates the input)"
            )
    return metadata


def list_partitions(topics: Mapping[str, TopicMetadata]) -> list[TopicPartition]:
    return [tp for name, metadata in topics.items() for tp in metadata.list_partitions(name)]


def create_sinks(admin: Admin, settings: Settings, partitions: int) -> dict[str, int]:
    """Returns the max.message.bytes of the output, rejects and metrics topics."""
    deadline = Deadline(PROPAGATION_TIMEOUT)
    while True:
        try:
            limits = _create_sink_topics(admin, settings, partitions)
            _require_operations(admin, settings)
            return limits
        except RecoverableKafkaError as error:
            if not deadline.remaining_seconds:
                raise
            logger.info("Waiting for the group's topics: %s", error)
            time.sleep(0.2)


def _require_operations(admin: Admin, settings: Settings) -> None:
    """Otherwise a missing ACL would show only at the first reject, trim or added partition."""
    kafka, log_operations = settings.require_kafka(), ["READ", "WRITE", "DELETE"]
    required = {kafka.input: ["READ"], kafka.model_log: log_operations}
    required |= {topic: ["WRITE"] for topic in (kafka.output, kafka.rejects, kafka.metrics)}
    if kafka.labels:
        required[kafka.labels] = ["READ"]
    if settings.has_join:
        required[kafka.pending_log] = [*log_operations, "ALTER"]
    missing = []
    for topic, operations in required.items():
        if (metadata := admin.describe(topic)) is None:
            raise RecoverableKafkaError(f"topic {topic} is not known to every broker yet")
        if metadata.operations:
            denied = [name for name in operations if name not in metadata.operations]
            missing += [f"{name.title()} on {topic}" for name in denied]
    if missing:
        raise FatalKafkaError(f"authorization failed: a worker needs {', '.join(missing)}")


def _create_sink_topics(admin: Admin, settings: Settings, partitions: int) -> dict[str, int]:
    kafka = settings.require_kafka()
    _reject_internal_output(admin, kafka.output)
    admin.create(kafka.output, partitions, {})
    admin.create(kafka.rejects, 1, LARGE_MESSAGE_CONFIG)
    admin.create(kafka.metrics, 1, LARGE_MESSAGE_CONFIG)
    _create_log_topic(admin, kafka.model_log, 1)
    if settings.has_join:
        _create_log_topic(admin, kafka.pending_log, partitions)
    configs = {
        topic: admin.get_config(topic) for topic in (kafka.output, kafka.rejects, kafka.metrics)
    }
    for topic, config in configs.items():
        # Only a compacted input guarantees that every event, and so every output, has a key.
        if _is_compacted(config) and (
            topic != kafka.output or not _is_compacted(get_readable_config(admin, kafka.input))
        ):
            raise UsageError(
                f"topic {topic} has cleanup.policy={config['cleanup.policy']}, but a compacted "
                "topic refuses records without a key; set cleanup.policy=delete"
            )
    return {
        topic: int(config.get("max.message.bytes", MAX_RECORD_BYTES))
        for topic, config in configs.items()
    }


def get_readable_config(admin: Admin, topic: str) -> dict[str, str]:
    """Empty without the DescribeConfigs right, which reading or writing a topic does not need."""
    try:
        return admin.get_config(topic)
    except FatalKafkaError:
        return {}


def _is_compacted(config: Mapping[str, str]) -> bool:
    return "compact" in config.get("cleanup.policy", "")


def _reject_internal_output(admin: Admin, output: str) -> None:
    group, _, suffix = output.rpartition(".")
    with suppress(FatalKafkaError):  # This worker may have no right to describe those topics.
        if suffix in INTERNAL_SUFFIXES and all(
            admin.describe(f"{group}.{name}") for name in ("model", "metrics")
        ):
            raise UsageError(
                f"kafka.output: {output} is an internal topic of group {group}; choose another"
            )


def _create_log_topic(admin: Admin, topic: str, partitions: int) -> None:
    required_config = INFINITE_RETENTION_CONFIG | LARGE_MESSAGE_CONFIG
    try:
        admin.create(topic, partitions, required_config | SMALL_SEGMENT_CONFIG)
    except FatalKafkaError:  # MSK Serverless forbids segment.bytes.
        admin.create(topic, partitions, required_config)
    config = admin.get_config(topic)
    corrections = {
        name: value
        for name, value in INFINITE_RETENTION_CONFIG.items()
        if config.get(name) != value
    }
    if int(config.get("max.message.bytes", MAX_RECORD_BYTES)) < 2 * LOG_CHUNK_BYTES:
        corrections |= LARGE_MESSAGE_CONFIG
    if corrections:
        actual = ", ".join(f"{name}={config.get(name)}" for name in corrections)
        required = ",".join(f"{name}={value}" for name, value in corrections.items())
        raise UsageError(f"topic {topic} has {actual}, which would lose the model; set {required}")


def require_same_topics(
    topics: Mapping[str, TopicMetadata], source_offsets: SourceOffsets, model_name: str
) -> None:
    for name, topic in topics.items():
        if topic.id and source_offsets.topic_ids.get(name, topic.id) not in (topic.id, ""):
            raise _create_topic_mismatch_error(name, model_name)


def resolve_start_offsets(
    admin: Admin,
    topic_partitions: Sequence[TopicPartition],
    source_offsets: SourceOffsets,
    committed: Mapping[TopicPartition, int],
) -> tuple[dict[TopicPartition, int], int]:
    """Returns the start offsets, and the number of unread offsets that have been deleted.

    `source_offsets` takes precedence over `committed`, because the group's offsets can expire or be
    reset while the model keeps what it learned.
    """
    start_offsets = admin.get_start_offsets(topic_partitions)
    end_offsets = admin.get_end_offsets(topic_partitions)
    offsets, lost_count = {}, 0
    for topic_partition in topic_partitions:
        offset = source_offsets.offsets.get(
            topic_partition, committed.get(topic_partition, start_offsets[topic_partition])
        )
        if topic_partition in committed and topic_partition not in source_offsets.offsets:
            logger.warning(
                "%s: starting at the group's committed offset %d", topic_partition, offset
            )
        elif committed.get(topic_partition, offset) != offset:
            message = "%s: ignoring committed offset %d; resuming at the model's offset %d"
            logger.warning(message, topic_partition, committed[topic_partition], offset)
        if offset > end_offsets[topic_partition]:
            raise _create_topic_mismatch_error(topic_partition.topic, "the group's model")
        if offset < start_offsets[topic_partition]:
            lost_count += start_offsets[topic_partition] - offset
            message = "%s: offsets %d to %d were deleted before they were read, and are lost"
            logger.error(message, topic_partition, offset, start_offsets[topic_partition] - 1)
        offsets[topic_partition] = max(offset, start_offsets[topic_partition])
    return offsets, lost_count


def _create_topic_mismatch_error(name: str, model_name: str) -> StreamNBError:
    return StreamNBError(
        f"{name} is not the topic that {model_name} learned from: it was re-created or truncated, "
        "so events could be learned twice. If all its records are new, `export --no-offsets` the "
        "model and start a new group with --from-model"
    )
