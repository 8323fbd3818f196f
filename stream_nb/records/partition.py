"""The identifier of a partition."""

from collections.abc import Iterable
from typing import NamedTuple


class TopicPartition(NamedTuple):
    """One partition of one topic."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


def get_partition_numbers(topic_partitions: Iterable[TopicPartition]) -> list[int]:
    return sorted({tp.partition for tp in topic_partitions})
