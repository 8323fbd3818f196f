"""Joins late labels to their events by id. `matching` has the rules, and `table` the state."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Ints
from stream_nb.labels import matching
from stream_nb.labels.classes import ClassCodes
from stream_nb.labels.hashing import NO_CLASS, hash_ids
from stream_nb.labels.matching import NO_DEFAULT, REPORTED, REREAD, WAITING_COUNT, MatchBatch
from stream_nb.labels.payloads import PayloadLayout
from stream_nb.labels.table import ENTRY, LIVE, Entries, EntryTable, sort_distinct
from stream_nb.model import EventBatch, FeatureSchema, Predictions
from stream_nb.records import BinaryColumn
from stream_nb.records.progress import JoinProgress, TimeRange
from stream_nb.settings import EventSettings

MAX_EVENT_BYTES = 4 * 2**30  # Per join. Beyond it, the oldest waits end early.
MAX_EARLY_LABEL_BYTES = 2 * 2**30
RELOCATION_WINDOW, RELOCATION_GAIN = 4096, 4
UNLIMITED = 2**60


class JoinRules(NamedTuple):
    wait: int  # In the unit of the timestamps.
    default_label: Any = None
    max_waiting: int = UNLIMITED
    replaces_events: bool = False  # Whether a repeated id is a new version of its event.
    releases_labelled: bool = False  # Set where no correction can come.

    @classmethod
    def from_settings(cls, settings: EventSettings, partition_count: int = 1) -> Self:
        max_waiting = settings.max_pending * partition_count if settings.max_pending else UNLIMITED
        wait = round(settings.label_wait.total_seconds() * 1000)
        return cls(wait, settings.default_label, max_waiting, bool(settings.envelope))


@dataclass(frozen=True)
class Arrivals:
    """What comes with a batch of events. A scalar stands for every row."""

    labels: EventBatch | None = None  # Each has an id, a label and a timestamp.
    # Per label: the number of events before it.
    label_positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    is_reread: Any = False  # Per label: it has been counted and validated before.
    partitions: Any = 0  # Per event.
    may_lack_label: Any = False  # Per event: its label may have been deleted unread.
    label_times: Ints | None = None  # Per event, in a backtest: when its own label is reported.
    has_comparable_times: bool = True  # False if only the events have `events.timestamp`.
    clock: int | None = None  # The stream is complete up to this time.

    def take(self, event_rows: Ints, label_rows: Ints) -> Self:
        """Both must be ascending."""
        has_all_labels = len(label_rows) == len(self.label_positions)
        return replace(
            self,
            labels=self.labels if has_all_labels else self.labels and self.labels.take(label_rows),
            label_positions=np.searchsorted(event_rows, self.label_positions[label_rows]),
            is_reread=_take_unless_scalar(self.is_reread, label_rows),
            partitions=_take_unless_scalar(self.partitions, event_rows),
            label_times=_take_unless_scalar(self.label_times, event_rows),
            may_lack_label=_take_unless_scalar(self.may_lack_label, event_rows),
        )


NO_ARRIVALS = Arrivals()


class JoinPlan(NamedTuple):
    """Rows are those of `LabelJoin.events`, in which the batch starts at `first_row`."""

    first_row: int
    rows: Ints  # Per step.
    actions: Ints
    label_codes: Ints
    changed_rows: Ints
    counts: Counter[str]


class LabelJoin:
    """Holds each event for its whole wait, so that a later label can still replace an earlier one.

    The clock is the median timestamp of the last three events, so no single record can move it.
    """

    def __init__(self, rules: JoinRules, schema: FeatureSchema, has_weights: bool) -> None:
        self.rules, self.layout = rules, PayloadLayout.from_schema(schema, has_weights)
        self.events, self.early_labels, self.codes = EntryTable(), EntryTable(), ClassCodes()
        self.clock: int | None = None
        self.evaluated_count = 0
        self.excluded_times: tuple[TimeRange, ...] = ()  # Late labels of these times are ignored.
        self.has_overdue_events = False  # A call ends a bounded number of waits.
        # False if other workers have some partitions, and so may have a label's event.
        self.counts_unmatched = True
        # Copies of the entries that have changed, by serial. Kept only for a `PendingLog`.
        self.changes: list[tuple[Ints, Entries]] | None = None
        self.unreported_counts: Counter[str] = Counter()  # They join those of the next plan.
        self._recent_times = np.zeros(0, np.int64)
        self._state = np.zeros(5, np.int64)

    @property
    def waiting_count(self) -> int:
        """The number of events that have no label yet."""
        return int(self._state[WAITING_COUNT])

    def finish_restore(self, progress: JoinProgress) -> None:
        """Call it once the stored events are added and indexed."""
        self.disable_default_label(progress.deleted_deadline)
        self.evaluated_count = progress.evaluated_count
        self.excluded_times = progress.excluded_times
        flags, clock = self.events.entries["flags"], progress.clock
        self._state[WAITING_COUNT] = np.count_nonzero(flags & (LIVE | REPORTED) == LIVE)
        if clock is not None:
            self.clock, self._recent_times = clock, np.full(2, clock)

    def disable_default_label(self, max_deadline: int) -> int:
        """Marks the events whose labels may have been deleted, and returns how many more wait."""
        if self.rules.default_label is None:
            return 0
        entries = self.events.entries
        is_marked = entries["deadline"] <= max_deadline
        is_waiting = entries["flags"] & (LIVE | REPORTED | NO_DEFAULT) == LIVE
        entries["flags"][is_marked] |= NO_DEFAULT
        return int(np.count_nonzero(is_marked & is_waiting))

    def plan_batch(self, events: EventBatch, arrivals: Arrivals, max_expiries: int) -> JoinPlan:
        """Call `store_batch` once the plan's steps have run."""
        new_events, new_labels, positions = self._build_entries(events, arrivals)
        clocks = self._advance_clock(new_events["label_time"], arrivals.clock)
        new_events["deadline"] = np.maximum(new_events["label_time"], clocks[:-1]) + self.rules.wait
        new_labels["deadline"] = np.maximum(new_labels["label_time"], clocks[positions])
        new_labels["deadline"] += self.rules.wait

        max_expiries = max(max_expiries, 2 * len(events))
        evicted_rows = self._select_evicted_rows(self.events, MAX_EVENT_BYTES, max_expiries)
        first_row = self.events.append(new_events)
        self.early_labels.append(new_labels)
        expired_rows = self.events.find_expired_rows(int(clocks.max()), max_expiries)
        self.has_overdue_events = len(expired_rows) >= max_expiries
        item_count = len(events) + len(new_labels) + len(expired_rows) + len(evicted_rows)
        excess_count = max(self.waiting_count - self.rules.max_waiting, 0)
        self._state[[matching.STEP_COUNT, matching.CHANGE_COUNT]] = 0
        batch = MatchBatch(
            self.events.view,
            self.early_labels.view,
            self.codes.encode_label(self.rules.default_label),
            self.rules.max_waiting,
            self.rules.replaces_events,
            self.rules.releases_labelled,
            arrivals.has_comparable_times,
            clocks,
            positions,
            expired_rows,
            evicted_rows,
            self._state,
            counters=np.zeros(len(matching.COUNTER_NAMES), np.int64),
            steps=np.empty((3, matching.MAX_STEPS_PER_ITEM * item_count), np.int64),
            changed_rows=np.empty(3 * item_count + excess_count, np.int64),
        )
        matching.match_batch(batch)
        self.early_labels.truncate(int(self._state[matching.EARLY_END]))

        counts = Counter(dict(zip(matching.COUNTER_NAMES, batch.counters.tolist(), strict=True)))
        counts.update(self.unreported_counts)
        self.unreported_counts.clear()
        counts["unmatched_labels"] = self._expire_early_labels(max_expiries + 2 * len(new_labels))
        rows, actions, label_codes = batch.steps[:, : self._state[matching.STEP_COUNT]]
        changed_rows = batch.changed_rows[: self._state[matching.CHANGE_COUNT]]
        return JoinPlan(first_row, rows, actions, label_codes, changed_rows, +counts)

    def store_batch(self, plan: JoinPlan, events: EventBatch, predictions: Predictions) -> None:
        is_live = self.events.entries["flags"][plan.first_row :] & LIVE > 0
        if not is_live.all():
            rows = np.flatnonzero(is_live)
            events, predictions = events.take(rows), predictions.take(rows)
        payloads, sizes = self.layout.pack(events, predictions), np.zeros(len(is_live), np.int64)
        sizes[is_live] = payloads.lengths
        self.events.set_payloads(plan.first_row, sizes, payloads.data)
        self._record_changes(plan.changed_rows)
        self.events.drop_released_prefix()
        self._move_old_events_to_back(RELOCATION_WINDOW + len(plan.changed_rows))
        self.codes.prune(self.early_labels.entries["label"])

    def add_events(self, entries: Entries, payloads: BinaryColumn) -> int:
        """Appends stored events without indexing them, and returns their first row."""
        data = np.frombuffer(payloads.join_rows(), np.uint8)  # It may be a view of the table.
        first_row = self.events.append(entries)
        self.events.set_payloads(first_row, payloads.lengths, data)
        return first_row

    def _build_entries(
        self, events: EventBatch, arrivals: Arrivals
    ) -> tuple[Entries, Entries, Ints]:
        """Returns the events, the labels and their positions. `label_time` is the timestamp."""
        new_events, new_labels = self._to_entries(events), self._to_entries(arrivals.labels)
        new_events["partition"] = arrivals.partitions
        if self.rules.default_label is not None:
            new_events["flags"] |= np.uint8(NO_DEFAULT) * arrivals.may_lack_label
        new_labels["flags"] |= np.uint8(REREAD) * arrivals.is_reread
        rows = np.flatnonzero(new_labels["label"] != NO_CLASS)
        return new_events, new_labels.take(rows), arrivals.label_positions[rows]

    def _to_entries(self, events: EventBatch | None) -> Entries:
        entries = np.zeros(len(events or ()), ENTRY)
        if events:
            entries["label"], entries["flags"] = self.codes.encode_labels(events.labels), LIVE
            if events.ids is not None:
                entries["key"] = hash_ids(events.ids)
            if events.timestamps is not None:
                entries["label_time"] = events.timestamps
        return entries

    def _advance_clock(self, event_times: Ints, complete_until: int | None) -> Ints:
        """Returns the clock as of each event, and after the last."""
        if not len(self._recent_times):
            self._recent_times = np.repeat(event_times[:1], 2)
        times = np.concatenate([self._recent_times, event_times])
        low, high = np.minimum(times[:-2], times[1:-1]), np.maximum(times[:-2], times[1:-1])
        clocks, self._recent_times = np.clip(event_times, low, high), times[-2:]
        if len(clocks):
            self.clock = int(clocks[-1])
        if complete_until is not None and self.clock is not None:
            self.clock = max(self.clock, complete_until)
            self._recent_times = np.maximum(self._recent_times, self.clock)
        return np.append(clocks, -UNLIMITED if self.clock is None else self.clock)

    def _select_evicted_rows(self, table: EntryTable, max_bytes: int, max_count: int) -> Ints:
        excess_share = max(1 - max_bytes / table.byte_count, 0)
        return table.list_live_rows(0, min(int(excess_share * len(table.entries)), max_count))

    def _expire_early_labels(self, max_count: int) -> int:
        """Returns the number of labels that are known to have had no event."""
        table, clock = self.early_labels, -UNLIMITED if self.clock is None else self.clock
        rows = np.union1d(
            table.find_expired_rows(clock, max_count),
            self._select_evicted_rows(table, MAX_EARLY_LABEL_BYTES, max_count),
        )
        unmatched_count = np.count_nonzero(table.entries["flags"][rows] & REREAD == 0)
        table.release_rows(rows)
        table.drop_released_prefix()
        return int(unmatched_count) * self.counts_unmatched

    def _move_old_events_to_back(self, window: int) -> None:
        """Moves the few events that outlast their neighbours to the back, to free the front."""
        rows = self.events.list_live_rows(0, window)
        next_rows = np.append(rows[1:], min(window, len(self.events.entries)))
        is_sparse = next_rows > RELOCATION_GAIN * np.arange(1, len(rows) + 1)
        if is_sparse.any():
            rows = rows[: np.flatnonzero(is_sparse)[-1] + 1]
            first_row = self.add_events(
                self.events.entries.take(rows), self.events.get_payloads(rows)
            )
            self.events.release_rows(rows)
            self.events.index_rows(first_row)
            self._record_changes(rows)
            self.events.drop_released_prefix()

    def _record_changes(self, rows: Ints) -> None:
        if self.changes is not None and len(rows):
            rows = sort_distinct(rows)
            self.changes.append((self.events.first_serial + rows, self.events.entries.take(rows)))


def _take_unless_scalar(column: NDArray[Any] | int | None, rows: Ints) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else column
