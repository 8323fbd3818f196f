"""A batch of events, in the layout that the compiled loop reads."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np

from stream_nb.definitions.values import to_label_key
from stream_nb.errors import BadEvent
from stream_nb.kernel import ragged
from stream_nb.kernel.arrays import Bytes, Floats, Floats2, Ints, Ints2, SmallInts2
from stream_nb.kernel.binary import store_word
from stream_nb.kernel.compiler import compile_entry
from stream_nb.kernel.words import WORD_BYTES, find_nul, load_padded_word
from stream_nb.model.inputs.cells import SINGLE, Cells
from stream_nb.records import BinaryColumn

NO_LABEL = -1
UNKNOWN_TICK = -1  # In `learned_at`. The row is unlearned as if it had just been learned.


class LabelColumn(NamedTuple):
    """Each row's label as an index into `values`, or NO_LABEL."""

    codes: Ints
    values: list[Any]

    @classmethod
    def create_unlabelled(cls, rows: int) -> Self:
        return cls(np.full(rows, NO_LABEL), [])

    @classmethod
    def from_values(cls, labels: Sequence[Any]) -> Self:
        label_types = set(map(type, labels)) - {type(None), str}
        # True == 1 in a dict, yet they are different classes.
        tagged = (
            list(zip(map(type, labels), labels, strict=True)) if len(label_types) > 1 else labels
        )
        codes: dict[Any, int] = defaultdict(count().__next__)
        try:
            row_codes = np.fromiter(map(codes.__getitem__, tagged), np.int64, len(labels))
        except TypeError:  # An unhashable label. Validation rejects its row.
            return cls(np.arange(len(labels)), list(labels)).deduplicate()
        values = [label for _, label in codes] if len(label_types) > 1 else list(codes)
        return cls(row_codes, values).deduplicate()

    def deduplicate(self) -> Self:
        """Returns the same labels with one value per key, and NO_LABEL for missing labels."""
        by_key: dict[str | None, tuple[int, Any]] = {None: (NO_LABEL, None)}
        codes = [
            by_key.setdefault(to_label_key(label), (len(by_key) - 1, label))[0]
            for label in self.values
        ]
        values = [value for _, value in by_key.values()][1:]
        return type(self)(np.array([*codes, NO_LABEL])[self.codes], values)

    def get_learnable_mask(self, weights: Floats | None) -> Any:
        """Returns the mask of the rows that have a label and a positive weight."""
        return (self.codes != NO_LABEL) & (True if weights is None else weights > 0)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.codes[rows], self.values)

    @classmethod
    def concat(cls, columns: Sequence[Self]) -> Self:
        codes = []
        values: list[Any] = []
        for column in columns:
            codes.append(np.where(column.codes == NO_LABEL, NO_LABEL, column.codes + len(values)))
            values += column.values
        return cls(np.concatenate(codes), values).deduplicate()


@dataclass(frozen=True)
class EventBatch:
    """A row per event. `numbers` has a column per numeric feature, NaN where it is missing, and
    `sizes` one per other feature; `cells.py` describes `sizes`, `text` and `counts`."""

    numbers: Floats2
    sizes: SmallInts2
    text: Bytes
    text_starts: Ints
    counts: Floats
    count_starts: Ints
    labels: LabelColumn
    weights: Floats
    ids: BinaryColumn | None = None  # As JSON.
    timestamps: Ints | None = None  # In milliseconds.
    copied_fields: tuple[BinaryColumn, ...] = ()  # As JSON: those of `output.copy_fields`.
    # By row. An invalid input keeps its row, so that a row index always means the same input.
    errors: Mapping[int, BadEvent] = field(default_factory=dict)
    # For UNLEARN: each row's `Predictions.learned_at`, so that its decayed weight is subtracted.
    learned_at: Ints | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def from_columns(
        cls,
        numbers: Floats2,
        columns: Sequence[Cells],
        labels: LabelColumn | None = None,
        weights: Floats | None = None,
        errors: Mapping[int, BadEvent] | None = None,
    ) -> Self:
        """Builds a batch from the numeric matrix and one column of cells per symbolic feature."""
        rows = len(numbers)
        return cls(
            np.ascontiguousarray(numbers, np.float64),
            *_to_row_order(columns, rows),
            labels or LabelColumn.create_unlabelled(rows),
            np.ones(rows) if weights is None else np.ascontiguousarray(weights, np.float64),
            errors={} if errors is None else errors,
        )

    def with_labels(self, labels: LabelColumn) -> Self:
        return replace(self, labels=labels)

    def remove_labels(self, rows: Collection[int]) -> Self:
        """The rows also lose their weight, so that no late or default label is learned for them."""
        if not len(rows):
            return self
        codes, weights = self.labels.codes.copy(), self.weights.copy()
        codes[list(rows)], weights[list(rows)] = NO_LABEL, 0
        return replace(self, labels=LabelColumn(codes, self.labels.values), weights=weights)

    def take(self, rows: Ints) -> Self:
        """`rows` must have no errors."""
        return type(self)(
            self.numbers[rows],
            self.sizes[rows],
            *ragged.take_rows(self.text, self.text_starts, rows),
            *ragged.take_rows(self.counts, self.count_starts, rows),
            self.labels.take(rows),
            self.weights[rows],
            None if self.ids is None else self.ids.take(rows),
            None if self.timestamps is None else self.timestamps[rows],
            tuple(column.take(rows) for column in self.copied_fields),
            learned_at=None if self.learned_at is None else self.learned_at[rows],
        )

    def slice(self, start: int, end: int) -> Self:
        errors = {row - start: error for row, error in self.errors.items() if start <= row < end}
        return replace(self.take(np.arange(start, end)), errors=errors)

    def replace_rows(self, rows: Ints, replacements: Self) -> Self:
        """Both batches must have the same optional columns, and this one no errors in `rows`."""
        errors = {int(rows[index]): error for index, error in replacements.errors.items()}
        errors.update(self.errors)
        if len(replacements.errors) == len(rows):
            return replace(self, errors=errors)
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        merged = type(self).concat([self, replacements])
        if self.ids is not None and replacements.ids is not None:
            merged = replace(merged, ids=BinaryColumn.concat([self.ids, replacements.ids]))
        if self.timestamps is not None and replacements.timestamps is not None:
            timestamps = np.concatenate([self.timestamps, replacements.timestamps])
            merged = replace(merged, timestamps=timestamps)
        pairs = zip(self.copied_fields, replacements.copied_fields, strict=True)
        merged = replace(merged, copied_fields=tuple(map(BinaryColumn.concat, pairs)))
        return replace(merged.take(order), errors=errors)

    def drop_rows(self, rows: Collection[int]) -> tuple[Self, Ints]:
        """Returns the remaining events and their indices in this batch."""
        remaining = np.delete(np.arange(len(self)), list(rows))
        return self.take(remaining) if rows else self, remaining

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Keeps the features, labels, weights and `learned_at` only."""
        if len(batches) == 1:
            return batches[0]
        return cls(
            np.concatenate([batch.numbers for batch in batches]),
            np.concatenate([batch.sizes for batch in batches]),
            np.concatenate([batch.text for batch in batches]),
            ragged.compute_starts(
                np.concatenate([np.diff(batch.text_starts) for batch in batches])
            ),
            np.concatenate([batch.counts for batch in batches]),
            ragged.compute_starts(
                np.concatenate([np.diff(batch.count_starts) for batch in batches])
            ),
            LabelColumn.concat([batch.labels for batch in batches]),
            np.concatenate([batch.weights for batch in batches]),
            learned_at=np.concatenate([batch.get_learned_at() for batch in batches]),
        )

    def get_learned_at(self) -> Ints:
        return np.full(len(self), UNKNOWN_TICK) if self.learned_at is None else self.learned_at


def _to_row_order(
    columns: Sequence[Cells], rows: int
) -> tuple[SmallInts2, Bytes, Ints, Floats, Ints]:
    row_sizes, starts = np.empty((rows, len(columns)), np.int32), np.zeros(rows + 1, np.int64)
    if not columns:
        return row_sizes, np.empty(0, np.uint8), starts, np.empty(0), starts
    sizes, text, counts = (
        np.frombuffer(b"".join(column[index] for column in columns), dtype)
        for index, dtype in enumerate((np.int32, np.uint8, np.float64))
    )
    row_text = np.empty(len(text) + WORD_BYTES, np.uint8)
    outputs = (starts, np.empty_like(counts), starts.copy())
    lengths = np.array([(len(column[1]), len(column[2]) // 8) for column in columns])
    cursors = lengths.cumsum(axis=0) - lengths
    _copy_cells_to_rows(sizes, text, counts, cursors, row_sizes, row_text, *outputs)
    return row_sizes, row_text[: len(text)], *outputs


@compile_entry
def _copy_cells_to_rows(
    sizes: Ints,
    text: Bytes,
    counts: Floats,
    cursors: Ints2,
    row_sizes: SmallInts2,
    row_text: Bytes,
    text_starts: Ints,
    row_counts: Floats,
    count_starts: Ints,
) -> None:
    """`cursors` has each column's start offsets in `text` and in `counts`."""
    written = counted = 0
    for row in range(len(row_sizes)):
        for column in range(len(cursors)):
            size = row_sizes[row, column] = sizes[column * len(row_sizes) + row]
            offset, symbol_count = cursors[column, 0], 1 if size == SINGLE else size
            for _ in range(symbol_count):
                length = find_nul(text, offset) + 1 - offset
                for index in range(0, length, WORD_BYTES):
                    store_word(row_text, written + index, load_padded_word(text, offset + index))
                written, offset = written + length, offset + length
            cursors[column, 0] = offset
            for _ in range(size):
                row_counts[counted] = counts[cursors[column, 1]]
                counted += 1
                cursors[column, 1] += 1
        text_starts[row + 1], count_starts[row + 1] = written, counted
