"""Joins that take each event's own label away, and deliver it later: a backtest of late labels."""

from abc import ABC, abstractmethod

import numpy as np

from stream_nb.definitions.timestamps import NO_TIMESTAMP
from stream_nb.kernel.arrays import Ints
from stream_nb.kernel.sliding import SlidingArray
from stream_nb.labels.hashing import NO_CLASS, NO_KEY
from stream_nb.labels.join import UNLIMITED, Arrivals, JoinRules, LabelJoin
from stream_nb.labels.table import ENTRY, LIVE, Entries
from stream_nb.model import EventBatch, FeatureSchema

END_OF_STREAM = 2 * UNLIMITED  # As a clock, it ends every wait.
_KEY_MULTIPLIER = np.int64(0x5851F42D4C957F2D)


class DelayJoin(LabelJoin, ABC):
    # Set at the end of the stream: the number of labels that each further call delivers.
    drain_count = 0
    too_late_count = 0  # Labels that would come after their events' waits.

    @property
    @abstractmethod
    def has_undelivered_labels(self) -> bool: ...


class CountDelayJoin(DelayJoin):
    """Delivers each label after `delay` further events. Time is the number of events."""

    def __init__(self, delay: int, schema: FeatureSchema, has_weights: bool) -> None:
        super().__init__(JoinRules(delay + 1, releases_labelled=True), schema, has_weights)
        self._delay, self._label_codes = delay, SlidingArray(np.int32)

    @property
    def has_undelivered_labels(self) -> bool:
        return self._label_codes.start < self._label_codes.end

    def _build_entries(
        self, events: EventBatch, arrivals: Arrivals
    ) -> tuple[Entries, Entries, Ints]:
        queue = self._label_codes
        first_index, codes = queue.end, self.codes.encode_labels(events.labels)
        queue.append(codes)
        end = max(queue.end - self._delay, min(queue.start + self.drain_count, queue.end))
        indices = queue.start + np.flatnonzero(queue.values[: end - queue.start])
        labels = _create_numbered_entries(indices)
        labels["label"] = queue.values[indices - queue.start]
        queue.drop_before(end)
        new_events = _create_numbered_entries(np.arange(first_index, queue.end))
        positions = np.minimum(indices + self._delay + 1 - first_index, len(events))
        return new_events, labels, positions


class TimeDelayJoin(DelayJoin):
    """Delivers each label `delay_ms` after its event, or at `Arrivals.label_times` if given."""

    def __init__(
        self, delay_ms: int, rules: JoinRules, schema: FeatureSchema, has_weights: bool
    ) -> None:
        super().__init__(rules, schema, has_weights)
        self._delay_ms, self._event_count, self._last_time = delay_ms, 0, 0
        self._future_labels: list[Entries] = []  # Each is sorted by time.

    @property
    def has_undelivered_labels(self) -> bool:
        return bool(self._future_labels)

    def _build_entries(
        self, events: EventBatch, arrivals: Arrivals
    ) -> tuple[Entries, Entries, Ints]:
        new_events = self._to_entries(events)
        numbered = _create_numbered_entries(self._event_count + np.arange(len(events)))
        self._event_count += len(events)
        new_events["key"] = np.where(
            new_events["key"] == NO_KEY, numbered["key"], new_events["key"]
        )
        # An event with no time has that of the one before it.
        times = np.append(self._last_time, new_events["label_time"])
        times = times[np.maximum.accumulate(np.arange(len(times)) * (times != NO_TIMESTAMP))]
        new_events["label_time"], self._last_time = times[1:], int(times[-1])
        self._schedule_labels(new_events, arrivals.label_times)
        new_events["label"] = NO_CLASS

        # As in a topic, an event's time is capped at that of the next event.
        watermarks = np.maximum.accumulate(np.minimum(times[1:], np.append(times[2:], UNLIMITED)))
        end_time = int(watermarks.max(initial=-UNLIMITED))
        if self.drain_count and self._future_labels:
            heads = np.concatenate(
                [labels["label_time"][: self.drain_count] for labels in self._future_labels]
            )
            end_time = int(np.sort(heads)[: self.drain_count].max(initial=end_time)) + 1
        labels = self._pop_labels(end_time)
        return new_events, labels, np.searchsorted(watermarks, labels["label_time"], "right")

    def _schedule_labels(self, events: Entries, label_times: Ints | None) -> None:
        labels = events.copy()
        if label_times is None:
            labels["label_time"] += self._delay_ms
        else:
            labels["label_time"] = np.maximum(label_times, events["label_time"])
            labels["label"][label_times == NO_TIMESTAMP] = NO_CLASS
        is_reported = labels["label"] != NO_CLASS
        is_in_time = labels["label_time"] - events["label_time"] <= self.rules.wait
        self.too_late_count += int(np.count_nonzero(is_reported & ~is_in_time))
        self._future_labels.append(_sort_by_time(labels[is_reported & is_in_time]))

    def _pop_labels(self, end_time: int) -> Entries:
        parts = [
            np.split(labels, [np.searchsorted(labels["label_time"], end_time)])
            if len(labels) and labels["label_time"][0] < end_time
            else [labels[:0], labels]
            for labels in self._future_labels
        ]
        self._future_labels = [later for _, later in parts if len(later)]
        return _sort_by_time(np.concatenate([due for due, _ in parts]))


def _create_numbered_entries(indices: Ints) -> Entries:
    entries = np.zeros(len(indices), ENTRY)
    entries["key"] = (2 * indices + 1) * _KEY_MULTIPLIER
    entries["label_time"], entries["flags"] = indices, LIVE
    return entries


def _sort_by_time(labels: Entries) -> Entries:
    return labels.take(np.argsort(labels["label_time"], kind="stable"))
