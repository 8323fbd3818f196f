"""The ranges of `--exclude-range`, whose events are scored but not learned."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import UsageError
from stream_nb.labels.join import UNLIMITED
from stream_nb.records.progress import TimeRange, is_in_ranges
from stream_nb.sources.base import EventSource, SourceBatch
from stream_nb.sources.bounds import Bound, RangeBound

type Range = str | tuple[Bound | None, Bound | None]  # A string is "A..B".


class ExcludedRange(NamedTuple):
    """It includes `start` and not `end`. An offset in a file is a line number."""

    text: str
    start: RangeBound
    end: RangeBound
    times: TimeRange | None

    @classmethod
    def parse(cls, bounds: Range, now: datetime) -> Self:
        parts = list(bounds) if isinstance(bounds, tuple | list) else str(bounds).split("..")
        text = "..".join("" if part is None else str(part).strip() for part in parts)
        if len(parts) != 2 or text == "..":
            raise UsageError(
                f"--exclude-range must be A..B, such as 2026-03-01..2026-03-02 or 1500..1720, "
                f"got {text!r}"
            )
        start, end = (RangeBound.parse(None if part == "" else part, now) for part in parts)
        if start.model or end.model:
            raise UsageError(f"--exclude-range takes times or offsets, not a model: {text}")
        if start.timestamp_ms is None and end.timestamp_ms is None:
            if start.offsets and end.offsets and start.offsets.keys() != end.offsets.keys():
                raise UsageError(f"--exclude-range {text} must name the same partitions twice")
            pairs = [
                (start.offsets[key], end.offsets[key]) for key in start.offsets.keys() & end.offsets
            ]
            times = None
        elif start.offsets or end.offsets:
            raise UsageError(f"--exclude-range {text} mixes a time and an offset")
        else:
            # The range is stored in the model, where it must not exclude labels that come later.
            now_ms = round(now.timestamp() * 1000)
            end_ms = now_ms if end.timestamp_ms is None else min(end.timestamp_ms, now_ms)
            pairs = [times := (start.timestamp_ms or 0, end_ms)]
        if any(first > last for first, last in pairs):
            raise UsageError(f"--exclude-range {text} starts after its end, or in the future")
        return cls(text, start, end, times)

    def select_events(self, batch: SourceBatch) -> NDArray[np.bool_]:
        if self.times:
            return is_in_ranges(batch.events.timestamps, [self.times])
        *partitions, offsets = batch.origins.values()
        mask = np.zeros(len(offsets), bool)
        for partition in self.start.offsets | self.end.offsets:
            start = self.start.offsets.get(partition, 0)
            end = self.end.offsets.get(partition, UNLIMITED)
            is_in_partition = partition is None or partitions[0] == partition
            mask |= is_in_partition & (start <= offsets) & (offsets < end)
        return mask


class RangeExclusion:
    """Takes the labels and weights of the events in any range. The join drops the late labels."""

    def __init__(self, ranges: str | Sequence[Range], source: EventSource) -> None:
        now = datetime.now(UTC)
        ranges = [ranges] if isinstance(ranges, str) else ranges
        self._ranges = [ExcludedRange.parse(bounds, now) for bounds in ranges]
        self._source, self._unmatched = source, list(self._ranges)
        self.time_ranges = tuple(excluded.times for excluded in self._ranges if excluded.times)
        self.event_count = self.label_count = 0
        for excluded in self._ranges:
            if excluded.times and not source.has_event_times:
                raise UsageError(
                    f"--exclude-range {excluded.text} needs each event's time: give -c SETTINGS "
                    "that have events.timestamp, or a range of line numbers"
                )
            has_partitions = (excluded.start.offsets | excluded.end.offsets).keys() - {None}
            if has_partitions and len(source.origin_names) == 1:
                raise UsageError(
                    f"--exclude-range {excluded.text} names partitions, but a file has none"
                )

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def exclude_events(self, batch: SourceBatch) -> SourceBatch:
        if not self._ranges:
            return batch
        labels = batch.arrivals.labels
        label_times = labels.timestamps if labels else np.zeros(0, np.int64)
        is_excluded = np.zeros(len(batch.events), bool)
        for excluded in self._ranges:
            is_excluded |= (mask := excluded.select_events(batch))
            if mask.any() or (excluded.times and is_in_ranges(label_times, [excluded.times]).any()):
                self._unmatched = [other for other in self._unmatched if other is not excluded]
        self.event_count += int(is_excluded.sum())
        self.label_count += int(is_in_ranges(label_times, self.time_ranges).sum())
        return replace(batch, events=batch.events.remove_labels(np.flatnonzero(is_excluded)))

    def require_matches(self) -> None:
        """A mistyped range would otherwise give a model that has learned the bad period."""
        for excluded in self._unmatched:
            raise UsageError(
                f"--exclude-range {excluded.text} has none of the records that were read from "
                f"{self._source.name}; a plain number is an offset or a line, and a time is in UTC "
                "unless it has a zone"
            )
