"""Accumulates one transaction's sums, and encodes them as records within Kafka's size limit."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Floats2, Ints, SmallInts2, get_read_only_view
from stream_nb.kernel.compiler import compile_entry
from stream_nb.model import MISSING, Learner
from stream_nb.monitoring.feed import LATENCY_BOUNDS_MS, Window, WorkerStatus, encode_message
from stream_nb.monitoring.tally import Tally
from stream_nb.pipeline import PipelineResult
from stream_nb.records import RecordBatch

MAX_WINDOW_BYTES = 400_000
MAX_EXAMPLE_LENGTH = 300
_TABLE_FIELDS = ("predicted", "missing", "unseen", "rejects", "label_rejects", "examples")


class WindowAccumulator:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._unseen_before = learner.unseen_counts
        self._missing = np.zeros(len(learner.schema.features), np.int64)
        self._predicted: Counter[str] = Counter()
        self._timestamps: list[Ints] = []
        self._rejects: Counter[str] = Counter()
        self._label_rejects: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._join: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.metrics = Tally()

    def __bool__(self) -> bool:
        counters = (self.counts, self._rejects, self._label_rejects, self._join)
        return bool(self.metrics.labelled) or any(counter.total() for counter in counters)

    def add(self, result: PipelineResult, records: RecordBatch, label_records: RecordBatch) -> None:
        predictions, batch = result.predictions, result.events
        self.counts["events"] += len(predictions)
        _count_missing(
            get_read_only_view(batch.numbers), get_read_only_view(batch.sizes), self._missing
        )
        indices = predictions.get_predicted_indices()
        self._predicted.update(_to_named_counts(predictions.classes, np.bincount(indices + 1)[1:]))
        self._timestamps.append(records.timestamps)
        if result.join_counts:
            self._join.update(result.join_counts)
        self._count_rejects(result.rejects, records, self._rejects)
        self._count_rejects(result.label_rejects, label_records, self._label_rejects)

    def close(self, status: WorkerStatus, seconds: float) -> Window:
        learner, schema = self._learner, self._learner.schema
        bins, latency = self._compute_latencies(status.time)
        return Window(
            **get_status_fields(status),
            seconds=round(seconds, 6),
            events=self.counts["events"],
            labelled=self.metrics.labelled,
            late_labels=self.counts["late_labels"],
            tombstones=self.counts["tombstones"],
            lost=self.counts["lost"],
            rejects=dict(self._rejects),
            label_rejects=dict(self._label_rejects),
            examples=self._examples,
            join=dict(self._join),
            predicted=dict(self._predicted),
            missing=_to_named_counts(
                [feature.name for feature in schema.numeric + schema.symbolic], self._missing
            ),
            unseen=_to_named_counts(
                list(schema.kinds), learner.unseen_counts - self._unseen_before
            ),
            latency_bins=bins,
            latency_ms=latency,
            tally=self.metrics.to_record() if self.metrics.labelled else None,
        )

    def _count_rejects(
        self, errors: Mapping[int, BadEvent], records: RecordBatch, reasons: Counter[str]
    ) -> None:
        if not errors:
            return
        counts = Counter([error.reason for error in errors.values()])
        reasons.update(counts)
        for reason in counts.keys() - self._examples.keys():
            row = min(row for row, error in errors.items() if error.reason == reason)
            origin = f" ({records.topic}[{records.partitions[row]}] at {records.offsets[row]})"
            summary = errors[row].summary[: MAX_EXAMPLE_LENGTH - len(origin)]
            self._examples[reason] = (summary + origin).encode(errors="replace").decode()

    def _compute_latencies(self, now: int) -> tuple[list[int], float]:
        timestamps = np.concatenate([np.zeros(0, np.int64), *self._timestamps])
        if not len(timestamps):
            return [], 0.0
        run_starts = np.append(0, np.flatnonzero(timestamps[1:] != timestamps[:-1]) + 1)
        has_timestamp = timestamps[run_starts] > 0
        run_lengths = np.diff(run_starts, append=len(timestamps)) * has_timestamp
        latencies = np.maximum(now - timestamps[run_starts], 0.0)
        indices = np.searchsorted(LATENCY_BOUNDS_MS, latencies)
        bins = np.bincount(indices, run_lengths, len(LATENCY_BOUNDS_MS) + 1)
        return bins.astype(np.int64).tolist(), float((latencies * run_lengths).sum())


def encode_window(window: Window) -> Iterator[bytes]:
    """Splits a `window` over MAX_WINDOW_BYTES into several windows whose sums equal its own."""
    record = encode_message(window)
    if len(record) <= MAX_WINDOW_BYTES:
        yield record
        return
    first_fields: dict[str, Any] = {}
    second_fields: dict[str, Any] = {}
    for name in _TABLE_FIELDS:
        first_fields[name], second_fields[name] = _split_table(getattr(window, name))
    if window.tally:
        first_fields["tally"], second_fields["tally"] = dict(window.tally), Tally().to_record()
        for name in ("confusion", "unpredicted"):
            first_fields["tally"][name], second_fields["tally"][name] = _split_table(
                window.tally[name]
            )
    first = replace(window, **first_fields)
    if first == window:  # A single key exceeds the limit.
        yield record
    else:
        yield from encode_window(first)
        yield from encode_window(Window(**get_status_fields(window), **second_fields))


def get_status_fields(status: WorkerStatus) -> dict[str, Any]:
    return {name: getattr(status, name) for name in WorkerStatus.__struct_fields__}


def _split_table(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    items = list(table.items())
    if len(items) == 1 and isinstance(items[0][1], dict):
        first, second = _split_table(items[0][1])
        return {items[0][0]: first}, {items[0][0]: second} if second else {}
    half = (len(items) + 1) // 2
    return dict(items[:half]), dict(items[half:])


def _to_named_counts(names: list[Any], counts: Ints) -> dict[str, int]:
    indices = np.flatnonzero(counts)
    return {
        str(names[index]): count
        for index, count in zip(indices, counts[indices].tolist(), strict=True)
    }


@compile_entry
def _count_missing(numbers: Floats2, sizes: SmallInts2, missing: Ints) -> None:
    flat_numbers, flat_sizes, missing_count = numbers.ravel(), sizes.ravel(), 0
    for index in range(len(flat_numbers)):
        missing_count += math.isnan(flat_numbers[index])
    for index in range(len(flat_sizes)):
        missing_count += flat_sizes[index] == MISSING
    for row in range(len(numbers) if missing_count else 0):
        for column in range(numbers.shape[1]):
            missing[column] += math.isnan(numbers[row, column])
        for column in range(sizes.shape[1]):
            missing[numbers.shape[1] + column] += sizes[row, column] == MISSING
