"""A join's offsets and clock. They are committed with the model, so the two always agree."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.partition import TopicPartition

type Offsets = Mapping[TopicPartition, int]
type TimeRange = tuple[int, int]  # In epoch milliseconds, without its end.


@dataclass(frozen=True, eq=False)
class JoinProgress:
    """Of one worker's join, and so of each input partition that the worker had."""

    read_offsets: Offsets = field(default_factory=dict)  # Of the labels topic.
    # The labels that have not found their events are not stored, but read again from here.
    resume_offsets: Offsets = field(default_factory=dict)
    sequence: int = 0  # Of the last transaction in the pending log.
    clock: int | None = None
    written_at: float = 0.0  # In epoch seconds.
    default_label: str | None = None  # Its key.
    # Labels were deleted unread. They may be those of events before this Kafka timestamp,
    deleted_until: int = -1
    # and of the events that were waiting then, whose deadlines are up to this one.
    deleted_deadline: int = -1
    evaluated_count: int = 0
    # Labels of these times are ignored, also when they are read again after a restart.
    excluded_times: tuple[TimeRange, ...] = ()

    @classmethod
    def merge(cls, parts: Collection[Self]) -> Self:
        """The progress from which one join can continue all of `parts`."""
        clocks = [(part.clock, part.written_at) for part in parts if part.clock is not None]
        clock, written_at = min(clocks, default=(None, 0.0))
        return cls(
            _get_min_offsets([part.read_offsets for part in parts]),
            _get_min_offsets([part.resume_offsets for part in parts]),
            max(part.sequence for part in parts),
            clock,
            written_at,
            next(filter(None, (part.default_label for part in parts)), None),
            max(part.deleted_until for part in parts),
            max(part.deleted_deadline for part in parts),
            max(part.evaluated_count for part in parts),
            tuple(sorted({times for part in parts for times in part.excluded_times})),
        )


def is_in_ranges(timestamps: Any, ranges: Iterable[TimeRange]) -> NDArray[np.bool_]:
    mask = np.zeros(len(timestamps), bool)
    for start, end in ranges:
        mask |= (start <= timestamps) & (timestamps < end)
    return mask


def serialize_progress(by_partition: Mapping[int, JoinProgress]) -> list[dict[str, Any]]:
    partitions = defaultdict(list)
    for partition, progress in by_partition.items():
        partitions[progress].append(partition)
    return [
        {
            "partitions": numbers,
            "read_offsets": serialize_offsets(progress.read_offsets),
            "resume_offsets": serialize_offsets(progress.resume_offsets),
            "sequence": progress.sequence,
            "clock": progress.clock,
            "written_at": progress.written_at,
            "default_label": progress.default_label,
            "deleted_until": progress.deleted_until,
            "deleted_deadline": progress.deleted_deadline,
            "evaluated_count": progress.evaluated_count,
            "excluded_times": progress.excluded_times,
        }
        for progress, numbers in partitions.items()
    ]


def deserialize_progress(records: list[dict[str, Any]]) -> dict[int, JoinProgress]:
    by_partition: dict[int, JoinProgress] = {}
    for record in records:
        progress = JoinProgress(
            deserialize_offsets(record["read_offsets"]),
            deserialize_offsets(record["resume_offsets"]),
            record["sequence"],
            record["clock"],
            record["written_at"],
            record["default_label"],
            record["deleted_until"],
            record["deleted_deadline"],
            record["evaluated_count"],
            tuple(map(tuple, record["excluded_times"])),
        )
        by_partition |= dict.fromkeys(record["partitions"], progress)
    return by_partition


def serialize_offsets(offsets: Offsets) -> list[list[Any]]:
    return [[*partition, int(offset)] for partition, offset in sorted(offsets.items())]


def deserialize_offsets(rows: list[list[Any]]) -> dict[TopicPartition, int]:
    return {TopicPartition(topic, partition): offset for topic, partition, offset in rows}


def _get_min_offsets(parts: list[Offsets]) -> Offsets:
    partitions = set().union(*parts)
    return {partition: min(part.get(partition, 0) for part in parts) for partition in partitions}
