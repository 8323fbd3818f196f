"""Deletes a stopped group and its own topics."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import Deadline, wait_until
from stream_nb.kafka.clients.interface import Admin, Reader
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs import pending_records
from stream_nb.logs.entries import CHUNK_KEY, read_to_offsets
from stream_nb.monitoring.feed import decode_message
from stream_nb.records import Detail, RecordBatch, TopicPartition, decode_headers
from stream_nb.serialization import FORMAT_VERSION
from stream_nb.settings import KafkaSettings

MAX_SAMPLED_RECORDS = 100
REJECT_HEADER_NAMES = {"reason", "topic", "partition", "offset"}


class DeletionPlan(NamedTuple):
    topics: list[str]  # In the order of deletion. If it is empty, the consumer group stays too.
    foreign_topics: list[str]  # They have the name of a group's topic, and other records.


def plan_deletion(kafka: KafkaSettings) -> DeletionPlan:
    """Raises if the group has members.

    A name such as `orders.pending` may be another application's, so the records decide. So may the
    consumer group's name, unless the group has a model or a feed.
    """
    checks: dict[str, Callable[[RecordBatch], bool]] = {
        kafka.rejects: _has_reject,
        kafka.pending_log: _has_pending_record,
        kafka.metrics: _has_feed_message,
        kafka.model_log: _has_log_entry,  # Last, so that an interrupted deletion can be repeated.
    }
    topics: list[str] = []
    foreign_topics: list[str] = []
    with create_client(kafka).open_admin_and_reader() as (admin, reader):
        for topic, has_own_record in checks.items():
            if metadata := admin.describe(topic):
                partitions = metadata.list_partitions(topic)
                is_own = _check_records(admin, reader, partitions, has_own_record)
                if is_own is None:
                    is_own = topic != kafka.pending_log or bool(kafka.labels)
                (topics if is_own else foreign_topics).append(topic)
        if not {kafka.model_log, kafka.metrics} & set(topics):
            return DeletionPlan([], foreign_topics)
        if member_count := admin.count_group_members(kafka.group):
            raise StreamNBError(
                f"group {kafka.group} is running (members: {member_count}); stop its workers "
                "first. A killed worker is a member until kafka.session_timeout_ms has passed"
            )
    return DeletionPlan(topics, foreign_topics)


def delete_group(kafka: KafkaSettings, plan: DeletionPlan) -> None:
    """Returns once the broker no longer describes the topics, so the name can be used again."""
    if not plan.topics:
        return
    with closing(create_client(kafka).create_admin()) as admin:
        admin.delete_group(kafka.group)  # First, since the broker refuses if a worker has joined.
        for topic in plan.topics:
            admin.delete_topic(topic)
        if not wait_until(lambda: not any(map(admin.describe, plan.topics)), Deadline()):
            raise StreamNBError(
                f"a topic of group {kafka.group} still exists after its deletion; "
                "check that no worker is starting, and repeat the command"
            )


def _check_records(
    admin: Admin,
    reader: Reader,
    partitions: list[TopicPartition],
    has_own_record: Callable[[RecordBatch], bool],
) -> bool | None:
    """Whether any of the first records passes `has_own_record`, or None if there is no record."""
    reader.start_at(admin.get_start_offsets(partitions))
    end_offsets, record_count = admin.get_end_offsets(partitions), 0
    for records in read_to_offsets(reader, end_offsets, WaitMonitor(), 10, Detail.HEADERS):
        if has_own_record(records):
            return True
        if (record_count := record_count + len(records)) >= MAX_SAMPLED_RECORDS:
            break
    return False if record_count else None


def _has_log_entry(records: RecordBatch) -> bool:
    return any(CHUNK_KEY.fullmatch(key or b"") for key in records.keys)


def _has_pending_record(records: RecordBatch) -> bool:
    """Format 1 has log entries."""
    keys = records.keys
    has_size = keys.lengths == pending_records.KEY.itemsize
    return (has_size & keys.starts_with(bytes([FORMAT_VERSION]))).any() or _has_log_entry(records)


def _has_feed_message(records: RecordBatch) -> bool:
    return any(map(decode_message, records.values))


def _has_reject(records: RecordBatch) -> bool:
    return any(
        {name for name, _ in decode_headers(headers)} >= REJECT_HEADER_NAMES
        for headers in records.headers
    )
