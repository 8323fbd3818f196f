"""The end offsets of a group's feed and input, for its status while no worker reports."""

from typing import NamedTuple

from stream_nb.kafka.clients.interface import Admin, FatalKafkaError
from stream_nb.settings import KafkaSettings


class GroupOffsets(NamedTuple):
    feed_end: int | None  # None if the feed does not exist.
    feed_stable_end: int | None  # Lower than `feed_end` while a transaction is open.
    input_ends: dict[int, int]  # By partition.


def fetch_group_offsets(admin: Admin, kafka: KafkaSettings) -> GroupOffsets:
    stable_end = fetch_feed_end_offset(admin, kafka, stable=True)
    try:
        input_ends = _fetch_end_offsets(admin, kafka.input, stable=True) or {}
    except FatalKafkaError:  # A reader of the feed need not have any right to the input.
        input_ends = {}
    return GroupOffsets(fetch_feed_end_offset(admin, kafka), stable_end, input_ends)


def fetch_feed_end_offset(admin: Admin, kafka: KafkaSettings, stable: bool = False) -> int | None:
    ends = _fetch_end_offsets(admin, kafka.metrics, stable)
    return None if ends is None else sum(ends.values())


def _fetch_end_offsets(admin: Admin, topic: str, stable: bool) -> dict[int, int] | None:
    if not (metadata := admin.describe(topic)):
        return None
    ends = admin.get_end_offsets(metadata.list_partitions(topic), stable=stable)
    return {topic_partition.partition: end for topic_partition, end in ends.items()}
