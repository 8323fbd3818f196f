"""The bounds of a topic range: --from and --to."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from stream_nb.definitions.timestamps import to_record_timestamp
from stream_nb.errors import UsageError
from stream_nb.records import RecordBatch, TopicPartition
from stream_nb.settings import parse_duration
from stream_nb.sources.seed import SeedModel

if TYPE_CHECKING:
    from stream_nb.kafka.clients.interface import Admin

COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])")

# An int is an offset, a timedelta is an age, and a path is a model that has offsets.
type Bound = str | int | date | timedelta | Path


@dataclass(frozen=True)
class RangeBound:
    """A timestamp, offsets, a model, or none of them if the range is unbounded."""

    timestamp_ms: int | None = None
    offsets: dict[int | None, int] = field(default_factory=dict)  # By partition; None for all.
    model: SeedModel | None = None

    @classmethod
    def parse(cls, bound: Bound | None, now: datetime) -> Self:
        if bound is None:
            return cls()
        if isinstance(bound, int) and bound >= 0:
            return cls(offsets={None: bound})
        text = str(now - bound if isinstance(bound, timedelta) else bound).strip()
        if match := COMPACT_DATE.fullmatch(text):
            raise UsageError(
                f"{text} may be a date or an offset; write {'-'.join(match.groups())} for the "
                f"date, or offsets by partition such as 0:{text}"
            )
        if re.fullmatch(r"[0-9]{1,18}", text):
            return cls(offsets={None: int(text)})
        if re.fullmatch(r"([0-9]{1,9}:[0-9]{1,18}(, *|$))+", text):
            pairs = re.findall(r"([0-9]+):([0-9]+)", text)
            return cls(offsets={int(partition): int(offset) for partition, offset in pairs})
        with suppress(UsageError):
            return cls(to_record_timestamp(now.timestamp() - parse_duration(text).total_seconds()))
        with suppress(ValueError):
            parsed = datetime.fromisoformat(text)
            return cls(to_record_timestamp(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()))
        if Path(text).is_file():
            return cls(model=SeedModel(text))
        raise UsageError(
            f"{text!r} is not a time (2026-03-01T12:00Z), an age (7d), an offset (1500), "
            "offsets by partition (0:1500,1:1720) or a model file"
        )

    def resolve(
        self, admin: Admin, topic: str, end_offsets: dict[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        """Returns an offset for each bounded partition.

        A timestamp or a model bounds every topic, but offsets bound only `topic`.
        """
        if self.model:
            return self.model.resolve_offsets(topic, end_offsets)
        if self.timestamp_ms is not None:
            return end_offsets | admin.find_offsets_at(list(end_offsets), self.timestamp_ms)
        for partition in self.offsets:
            if partition is not None and TopicPartition(topic, partition) not in end_offsets:
                raise UsageError(f"{topic} has no partition {partition}")
        return {
            topic_partition: offset
            for topic_partition in end_offsets
            if topic_partition.topic == topic
            and (offset := self.offsets.get(topic_partition.partition, self.offsets.get(None)))
            is not None
        }


class TimeFilter:
    """Keeps one partition's records that are in a range of timestamps, whatever their order."""

    def __init__(self, start: RangeBound, end: RangeBound) -> None:
        self._start_ms, self._end_ms = start.timestamp_ms, end.timestamp_ms
        self.first_dropped_offset: int | None = None
        self.included_end_offset = 0  # The offset after the last record in the range.
        # Records after the range in time, but before `included_end_offset`.
        self.out_of_order_count = 0
        self._later_count = 0  # All records after the range in time.

    def filter_records(self, records: RecordBatch) -> RecordBatch:
        is_early, is_late = np.zeros((2, len(records)), bool)
        if self._start_ms is not None:
            is_early = records.timestamps < self._start_ms
        if self._end_ms is not None:
            is_late = records.timestamps >= self._end_ms
        is_dropped = is_early | is_late
        if len(rows := np.flatnonzero(~is_dropped)):
            self.included_end_offset = int(records.offsets[rows[-1]]) + 1
            self.out_of_order_count = self._later_count + int(is_late[: rows[-1]].sum())
        self._later_count += int(is_late.sum())
        if len(rows) == len(records):
            return records
        if self.first_dropped_offset is None:
            self.first_dropped_offset = int(records.offsets[is_dropped.argmax()])
        return records.take(rows)
