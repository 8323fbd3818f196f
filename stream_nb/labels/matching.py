"""The join's rules, compiled: events, labels and expiries become the steps of the model.

An entry's `label` is the class that its event is counted in now. Every rule moves the event from
that class to another, so the model always equals one pass over the latest labels.
"""

from typing import NamedTuple

from stream_nb.kernel.arrays import Ints, Ints2
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.labels.hashing import NO_CLASS, NO_KEY
from stream_nb.labels.table import (
    ANY_PARTITION,
    LIVE,
    NOT_FOUND,
    TableView,
    find_row,
    index_row,
    prefetch_lookups,
    release_row,
)
from stream_nb.model import COUNT, LEARN, SCORE, TRAIN, UNLEARN

# Flags of an entry, beside LIVE.
REPORTED = 2  # It has a label of its own, rather than the default.
EVALUATED = 4  # It has been in a TRAIN step, which also feeds the metrics.
CAME_LABELLED = 8  # Its first delivery had a label.
FROM_LABELS_TOPIC = 16
NO_DEFAULT = 32  # Its label may have been deleted unread.
REREAD = 64  # A label that was processed before the last restart.

COUNTER_NAMES = (
    "expired_events",
    "expired_by_size",
    "labels_deleted",
    "duplicate_labels",
    "corrected_labels",
    "repeated_ids",
    "events_without_id",
    "matched_labels",
)
EXPIRED, EXPIRED_BY_SIZE, DELETED, DUPLICATE, CORRECTED, REPEATED, WITHOUT_ID, MATCHED = range(8)
WAITING_COUNT, OLDEST_WAITING_SERIAL, STEP_COUNT, CHANGE_COUNT, EARLY_END = range(5)  # `state`
ROW, ACTION, LABEL = range(3)  # `steps`
MAX_STEPS_PER_ITEM = 5  # Per event, label or expiry.


class MatchBatch(NamedTuple):
    """The input and output of `match_batch`. New events and labels are the tables' last rows."""

    events: TableView
    labels: TableView  # Those that have not found their event.
    default_label: int
    max_waiting: int
    replaces_events: bool
    releases_labelled: bool
    has_comparable_times: bool
    clocks: Ints  # As of each new event, and after the last.
    label_positions: Ints  # Per new label: the number of new events before it.
    expired_rows: Ints  # By deadline.
    evicted_rows: Ints
    state: Ints
    counters: Ints
    steps: Ints2
    changed_rows: Ints


@compile_entry
def match_batch(batch: MatchBatch) -> None:
    event_count, label_count = len(batch.clocks) - 1, len(batch.label_positions)
    first_row = len(batch.events.entries) - event_count
    first_label_row = batch.state[EARLY_END] = len(batch.labels.entries) - label_count
    label_index = expired_index = 0
    for row in batch.evicted_rows:
        _evict_event(batch, row)
    for index in range(event_count + 1):
        while label_index < label_count and batch.label_positions[label_index] <= index:
            prefetch_lookups(batch.events, batch.labels.entries, first_label_row + label_index)
            _add_label(batch, first_label_row + label_index)
            label_index += 1
        while expired_index < len(batch.expired_rows):
            row = batch.expired_rows[expired_index]
            entry = batch.events.entries[row]
            if entry["deadline"] >= batch.clocks[index]:
                break
            if entry["flags"] & LIVE and row < first_row + index:
                _expire_event(batch, row)
            expired_index += 1
        if index < event_count:
            prefetch_lookups(batch.events, batch.events.entries, first_row + index)
            _add_event(batch, first_row + index, batch.clocks[index])
            _limit_waiting_events(batch)


@compile_inline
def _add_event(batch: MatchBatch, row: int, clock: int) -> None:
    entry = batch.events.entries[row]
    label, time, entry["label"] = entry["label"], entry["label_time"], NO_CLASS
    _add_step(batch, row, SCORE, NO_CLASS)
    if entry["key"] == NO_KEY:
        entry["flags"] = 0
        batch.counters[WITHOUT_ID] += label == NO_CLASS
        _add_step(batch, row, LEARN, label)
        return

    flags = CAME_LABELLED if label != NO_CLASS else 0
    reported_row = row
    earlier_row = find_row(batch.events, entry["key"], ANY_PARTITION)
    if earlier_row != NOT_FOUND:
        earlier = batch.events.entries[earlier_row]
        has_late_label = earlier["flags"] & FROM_LABELS_TOPIC != 0
        if batch.replaces_events:
            entry["flags"] |= earlier["flags"] & EVALUATED
            if has_late_label and label == NO_CLASS:
                label, time, flags = earlier["label"], earlier["label_time"], FROM_LABELS_TOPIC
            _move_event(batch, earlier_row, NO_CLASS)
            _release_event(batch, earlier_row)
        else:
            entry["flags"], reported_row = 0, earlier_row
            batch.counters[REPEATED] += 1
            if has_late_label and earlier["flags"] & CAME_LABELLED:
                label = NO_CLASS  # A redelivery must not undo a correction.
            flags = 0

    if reported_row == row:
        index_row(batch.events, row)
        batch.state[WAITING_COUNT] += 1
        early_row = find_row(batch.labels, entry["key"], ANY_PARTITION)
        if early_row != NOT_FOUND and batch.labels.entries[early_row]["deadline"] >= clock:
            early = batch.labels.entries[early_row]
            release_row(batch.labels, early_row)
            batch.counters[DUPLICATE] += label != NO_CLASS
            if label == NO_CLASS or early["label_time"] > time:
                label, time, flags = early["label"], early["label_time"], flags | FROM_LABELS_TOPIC
        if label == NO_CLASS and not entry["flags"] & NO_DEFAULT:
            _move_event(batch, row, batch.default_label)
        batch.counters[DELETED] += label == NO_CLASS and entry["flags"] & NO_DEFAULT != 0
    if label != NO_CLASS:
        _report_label(batch, reported_row, label, time, flags)


@compile_inline
def _add_label(batch: MatchBatch, label_row: int) -> None:
    labels = batch.labels.entries
    new = labels[label_row]
    row = find_row(batch.events, new["key"], ANY_PARTITION)
    if row != NOT_FOUND and (
        new["label_time"] <= batch.events.entries[row]["deadline"] or not batch.has_comparable_times
    ):
        flags = FROM_LABELS_TOPIC | new["flags"] & REREAD
        _report_label(batch, row, new["label"], new["label_time"], flags)
        return
    earlier_row = find_row(batch.labels, new["key"], ANY_PARTITION)
    if earlier_row != NOT_FOUND:
        batch.counters[DUPLICATE] += not new["flags"] & REREAD
        if labels[earlier_row]["label_time"] > new["label_time"]:
            return
        release_row(batch.labels, earlier_row)
    labels[batch.state[EARLY_END]] = new
    index_row(batch.labels, batch.state[EARLY_END])
    batch.state[EARLY_END] += 1


@compile_inline
def _report_label(batch: MatchBatch, row: int, label: int, time: int, flags: int) -> None:
    """Of several labels for one event, the one with the latest timestamp counts."""
    entry = batch.events.entries[row]
    if entry["flags"] & REPORTED:
        is_duplicate = time < entry["label_time"] or label == entry["label"]
        batch.counters[DUPLICATE if is_duplicate else CORRECTED] += not flags & REREAD
        if is_duplicate and time <= entry["label_time"]:
            return
    else:
        batch.state[WAITING_COUNT] -= 1
        batch.counters[MATCHED] += 1
    entry["flags"] |= REPORTED | flags & ~REREAD
    entry["label_time"] = time
    # With a default label, the events that are reported first are no sample of all events.
    if batch.default_label == NO_CLASS:
        _evaluate_event(batch, row, label)
    _move_event(batch, row, label)
    if batch.releases_labelled:
        _release_event(batch, row)
    else:
        _record_change(batch, row)


@compile_inline
def _expire_event(batch: MatchBatch, row: int) -> None:
    entry = batch.events.entries[row]
    label = entry["label"]
    if not entry["flags"] & REPORTED:
        label = NO_CLASS if entry["flags"] & NO_DEFAULT else batch.default_label
        batch.counters[EXPIRED] += 1
    if not entry["flags"] & NO_DEFAULT:
        _evaluate_event(batch, row, label)
    _move_event(batch, row, label)
    _release_event(batch, row)


@compile_inline
def _evict_event(batch: MatchBatch, row: int) -> None:
    """It stays counted as it is. Its label is not final, so it is not evaluated."""
    is_waiting = not batch.events.entries[row]["flags"] & REPORTED
    batch.counters[EXPIRED] += is_waiting
    batch.counters[EXPIRED_BY_SIZE] += is_waiting
    _release_event(batch, row)


@compile_inline
def _limit_waiting_events(batch: MatchBatch) -> None:
    while batch.state[WAITING_COUNT] > batch.max_waiting:
        row = max(batch.state[OLDEST_WAITING_SERIAL] - batch.events.first_serial, 0)
        if batch.events.entries[row]["flags"] & (LIVE | REPORTED) == LIVE:
            _evict_event(batch, row)
        batch.state[OLDEST_WAITING_SERIAL] = batch.events.first_serial + row + 1


@compile_inline
def _evaluate_event(batch: MatchBatch, row: int, label: int) -> None:
    if not batch.events.entries[row]["flags"] & EVALUATED:
        batch.events.entries[row]["flags"] |= EVALUATED
        _add_step(batch, row, TRAIN, label)


@compile_inline
def _move_event(batch: MatchBatch, row: int, label: int) -> None:
    entry = batch.events.entries[row]
    if entry["label"] != label:
        _add_step(batch, row, UNLEARN, entry["label"])
        _add_step(batch, row, COUNT, label)
        entry["label"] = label


@compile_inline
def _release_event(batch: MatchBatch, row: int) -> None:
    batch.state[WAITING_COUNT] -= not batch.events.entries[row]["flags"] & REPORTED
    release_row(batch.events, row)
    _record_change(batch, row)


@compile_inline
def _record_change(batch: MatchBatch, row: int) -> None:
    batch.changed_rows[batch.state[CHANGE_COUNT]] = row
    batch.state[CHANGE_COUNT] += 1


@compile_inline
def _add_step(batch: MatchBatch, row: int, action: int, label: int) -> None:
    """Extends the last step where it can, since each step tokenizes its event again."""
    if label == NO_CLASS and action != SCORE:
        return
    steps, last = batch.steps, batch.state[STEP_COUNT] - 1
    if last >= 0 and steps[ROW, last] == row and steps[ACTION, last] & (COUNT | UNLEARN) == 0:
        has_same_label = steps[ACTION, last] == SCORE or steps[LABEL, last] == label
        if has_same_label and action != UNLEARN:
            steps[ACTION, last], steps[LABEL, last] = steps[ACTION, last] | action, label
            return
    steps[ROW, last + 1], steps[ACTION, last + 1], steps[LABEL, last + 1] = row, action, label
    batch.state[STEP_COUNT] += 1
