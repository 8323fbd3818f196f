"""The input offsets that a model includes."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, Self

from stream_nb.errors import BadModel
from stream_nb.records.partition import TopicPartition
from stream_nb.records.progress import (
    JoinProgress,
    deserialize_offsets,
    deserialize_progress,
    serialize_offsets,
    serialize_progress,
)


class OffsetRange(NamedTuple):
    topic_partition: TopicPartition
    start: int
    end: int


@dataclass
class SourceOffsets:
    # The offset after the last record that the model includes.
    offsets: dict[TopicPartition, int] = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    ranges: list[OffsetRange] = field(default_factory=list)  # What replays read, where known.
    progress: dict[int, JoinProgress] = field(default_factory=dict)  # By input partition.
    generation: int = 0  # Identifies the model's own records in the pending log.

    def advance(self, other: SourceOffsets) -> None:
        for topic_partition, offset in other.offsets.items():
            self.offsets[topic_partition] = max(offset, self.offsets.get(topic_partition, 0))
        self.topic_ids = other.topic_ids | self.topic_ids
        self.progress |= other.progress

    def get_join_progress(self) -> JoinProgress:
        """The progress from which one join continues every partition."""
        parts = {*self.progress.values()}
        return JoinProgress.merge(parts) if parts else JoinProgress(self.offsets, self.offsets)

    def combine(self, other: SourceOffsets) -> Self:
        """The offsets of the sum of two models. Raises BadModel if it would count events twice."""
        for topic, topic_id in other.topic_ids.items():
            if self.topic_ids.get(topic, topic_id) != topic_id:
                raise BadModel(f"the models learned from two different topics named {topic}")
        for first, second in product(self.ranges, other.ranges):
            start, end = max(first.start, second.start), min(first.end, second.end)
            if first.topic_partition == second.topic_partition and start < end:
                raise BadModel(
                    f"both models learned offsets {start} to {end - 1} of {first.topic_partition}; "
                    "replay ranges that do not overlap"
                )
        combined = type(self)(dict(self.offsets), self.topic_ids, self.ranges + other.ranges)
        combined.advance(other)
        if parts := {*self.progress.values(), *other.progress.values()}:
            combined.progress = dict.fromkeys(
                self.progress | other.progress, JoinProgress.merge(parts)
            )
        return combined

    def to_record(self) -> dict[str, Any]:
        """In the format of `Learner.source`."""
        ranges = [[*tp, int(start), int(end)] for tp, start, end in self.ranges]
        return {
            "offsets": serialize_offsets(self.offsets),
            "topic_ids": self.topic_ids,
            "ranges": ranges,
            "progress": serialize_progress(self.progress),
            "generation": self.generation,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any] | None) -> Self:
        if record is None:
            return cls()
        return cls(
            deserialize_offsets(record["offsets"]),
            dict(record["topic_ids"]),
            [
                OffsetRange(TopicPartition(topic, partition), start, end)
                for topic, partition, start, end in record.get("ranges", ())
            ],
            deserialize_progress(record.get("progress", [])),
            record.get("generation", 0),
        )
