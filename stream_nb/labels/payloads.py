"""The bytes that the join keeps of an event: its features, and what was predicted for it.

A payload is a header, the scores of the likeliest classes, the token counts and the text. It is the
same in memory, in the pending log and in a model file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Bytes3, Ints
from stream_nb.kernel.compiler import compile_entry
from stream_nb.kernel.ragged import compute_starts
from stream_nb.labels.hashing import hash_class_key
from stream_nb.model import (
    ABSENT_EVIDENCE,
    MISSING,
    EventBatch,
    FeatureSchema,
    LabelColumn,
    Predictions,
)
from stream_nb.records import LENGTH, START, BinaryColumn

MAX_STORED_CLASSES = 32
SCORE_BYTES = 12  # A class code and a probability. The evidence of each term follows them.
# Flags of `decision`, whose lower bits index the predicted class's score. Without `events.weight`,
# an event has weight 1, or weight 0 if it must not be learned.
ZERO_WEIGHT, NEEDS_REVIEW, AUDITED = 32, 64, 128


@dataclass(frozen=True)
class PayloadLayout:
    numeric_names: tuple[Any, ...]
    symbolic_names: tuple[Any, ...]
    has_weights: bool

    @classmethod
    def from_schema(cls, schema: FeatureSchema, has_weights: bool) -> Self:
        symbolic_names = tuple(feature.name for feature in schema.symbolic)
        return cls(tuple(schema.numeric_names), symbolic_names, has_weights)

    @cached_property
    def header_dtype(self) -> np.dtype[Any]:
        return np.dtype(
            [
                ("learned", "<u4"),  # The low bits.
                ("known", "<u2"),
                ("decision", "u1"),
                ("weight", "<f8", (int(self.has_weights),)),
                ("numbers", "<f8", (len(self.numeric_names),)),
                ("sizes", "<i4", (len(self.symbolic_names),)),
                ("byte_counts", "<u4", (2 if self.symbolic_names else 0,)),  # Counts and text.
            ]
        )

    def pack(self, events: EventBatch, predictions: Predictions) -> BinaryColumn:
        headers = np.empty(len(events), self.header_dtype)
        scores, predicted = _select_scores(predictions)
        headers["learned"] = predictions.learned
        headers["known"] = predictions.known.clip(0, 65_535)
        headers["decision"] = predicted.clip(0) | (events.weights == 0) * np.uint8(ZERO_WEIGHT)
        for flag, mask in (NEEDS_REVIEW, predictions.needs_review), (AUDITED, predictions.audited):
            if mask is not None:
                headers["decision"] |= mask * np.uint8(flag)
        headers["weight"], headers["numbers"] = events.weights[:, None], events.numbers
        score_bytes = np.minimum(predictions.known, MAX_STORED_CLASSES) * scores.itemsize
        parts = [_split_rows(headers, headers.itemsize), _split_rows(scores, score_bytes)]
        if self.symbolic_names:
            parts += [
                _split_ragged(events.counts, events.count_starts),
                _split_ragged(events.text, events.text_starts),
            ]
            headers["sizes"] = events.sizes
            headers["byte_counts"] = np.stack([part.lengths for part in parts[2:]], axis=1)
        return BinaryColumn.concat_by_row(parts)

    def convert(self, payloads: BinaryColumn, source: PayloadLayout) -> BinaryColumn:
        """Features that `source` lacks are missing. Its symbolic ones must be the first here."""
        old = StoredEvents(source, payloads)
        headers = np.zeros(len(payloads), self.header_dtype)
        for name in ("learned", "known", "decision"):
            headers[name] = old.headers[name]
        headers["weight"] = old.weights[:, None]
        headers["numbers"] = np.nan
        headers["sizes"] = MISSING
        columns = [self.numeric_names.index(name) for name in source.numeric_names]
        headers["numbers"][:, columns] = old.headers["numbers"]
        if source.symbolic_names:
            headers["sizes"][:, : len(source.symbolic_names)] = old.headers["sizes"]
            headers["byte_counts"] = old.headers["byte_counts"]
        parts = [_split_rows(headers, headers.itemsize), old.scores, old.counts, old.text]
        return BinaryColumn.concat_by_row(parts)


class StoredEvents:
    """Unpacks payloads. `class_indices` maps a class's code to its index in the model."""

    def __init__(self, layout: PayloadLayout, payloads: BinaryColumn) -> None:
        dtype = layout.header_dtype
        headers, rest = payloads.split_at(dtype.itemsize)
        self.headers = np.frombuffer(headers.join_rows(), dtype)
        has_cells = bool(layout.symbolic_names)
        count_bytes, text_bytes = self.headers["byte_counts"].T if has_cells else (0, 0)
        self.scores, rest = rest.split_at(rest.lengths - count_bytes - text_bytes)
        self.counts, self.text = rest.split_at(count_bytes)
        self.weights = (
            self.headers["weight"][:, 0]
            if layout.has_weights
            else (self.headers["decision"] & ZERO_WEIGHT == 0).astype(np.float64)
        )

    def to_batch(self) -> EventBatch:
        return EventBatch(
            numbers=self.headers["numbers"].copy(),
            sizes=self.headers["sizes"].copy(),
            text=np.frombuffer(self.text.join_rows(), np.uint8).copy(),
            text_starts=compute_starts(self.text.lengths),
            counts=np.frombuffer(self.counts.join_rows(), np.float64).copy(),
            count_starts=compute_starts(self.counts.lengths // 8),
            labels=LabelColumn.create_unlabelled(len(self.headers)),
            weights=self.weights.copy(),
        )

    def to_evidence(
        self, class_indices: dict[int, int], class_count: int, term_count: int
    ) -> Bytes3:
        """Evidence that was saved for another number of terms is absent."""
        evidence = np.full((len(self.headers), class_count, term_count), ABSENT_EVIDENCE, np.uint8)
        _, columns, rows, spans = self._read_scores(class_indices)
        _copy_evidence(self.scores.data, spans, rows, columns, evidence)
        return evidence

    def to_predictions(
        self, class_indices: dict[int, int], classes: list[str], near_learned: int
    ) -> Predictions:
        """The classes that were not stored share the rest of the probability equally."""
        probabilities, columns, rows, _ = self._read_scores(class_indices)
        row_count, width = len(self.headers), len(classes) + 1  # The last is for removed classes.
        cells = rows * width + columns % width
        posteriors = np.bincount(cells, probabilities, row_count * width).reshape(-1, width)[:, :-1]
        known = np.minimum(self.headers["known"], len(classes)).astype(np.int64)
        if len(classes) > MAX_STORED_CLASSES:
            shares = (1 - posteriors.sum(axis=1)).clip(0) / (known - MAX_STORED_CLASSES).clip(1)
            is_unstored = (posteriors == 0) & (np.arange(len(classes)) < known[:, None])
            posteriors = posteriors + is_unstored * shares[:, None]
        decisions = self.headers["decision"]
        first_scores = compute_starts(self._get_score_counts())[:-1]
        predicted = np.append(columns, -1)[
            np.where(known, first_scores + decisions % ZERO_WEIGHT, -1)
        ]
        return Predictions(
            classes,
            np.where(known[:, None], posteriors, np.nan),
            known,
            restore_counter(self.headers["learned"], near_learned),
            predicted=predicted.astype(np.int32),
            needs_review=decisions & NEEDS_REVIEW > 0,
            audited=decisions & AUDITED > 0,
        )

    def _get_score_counts(self) -> Ints:
        return np.minimum(self.headers["known"], MAX_STORED_CLASSES).astype(np.int64)

    def _read_scores(self, class_indices: dict[int, int]) -> tuple[Any, Ints, Ints, Any]:
        """Per score: its probability, its class's index or -1, its row and its span."""
        counts = self._get_score_counts()
        rows = np.repeat(np.arange(len(counts)), counts)
        spans = np.empty((len(rows), 2), np.int64)
        _compute_score_spans(self.scores.spans, counts, spans)
        prefixes = BinaryColumn(self.scores.data, spans).split_at(SCORE_BYTES)[0].join_rows()
        scores = np.frombuffer(prefixes, _get_score_dtype(0))
        return scores["probability"], _get_class_indices(class_indices, scores["code"]), rows, spans


def _get_class_indices(indices_by_code: dict[int, int], codes: NDArray[Any]) -> Ints:
    """Returns -1 for a code that is not a key."""
    known_codes, indices = np.array([(-1, -1), *sorted(indices_by_code.items())]).T
    positions = np.searchsorted(known_codes, codes).clip(0, len(indices) - 1)
    return np.where(known_codes[positions] == codes, indices[positions], -1)


def restore_counter(low_bits: NDArray[np.uint32], near_value: int) -> Ints:
    """Returns the values within 2**31 of `near_value` that have these low 32 bits."""
    return near_value + (low_bits - np.uint32(near_value % 2**32)).view(np.int32).astype(np.int64)


def _get_score_dtype(term_count: int) -> np.dtype[Any]:
    return np.dtype([("code", "<i4"), ("probability", "<f8"), ("evidence", "u1", (term_count,))])


def _select_scores(predictions: Predictions) -> tuple[NDArray[Any], Ints]:
    """Returns a row of scores per event, and the index in it of the predicted class."""
    posteriors, evidence = predictions.posteriors, predictions.evidence
    codes = np.array(list(map(hash_class_key, predictions.classes)), np.int32)
    predicted = predictions.get_predicted_indices()
    if len(codes) > MAX_STORED_CLASSES:
        rows, ranks = np.arange(len(posteriors))[:, None], -posteriors
        ranks[rows[:, 0], predicted] = -np.inf
        columns = np.argsort(ranks, axis=1, kind="stable")[:, :MAX_STORED_CLASSES]
        posteriors, codes, predicted = posteriors[rows, columns], codes[columns], 0 * predicted
        evidence = None if evidence is None else evidence[rows, columns]
    scores = np.empty(
        posteriors.shape, _get_score_dtype(0 if evidence is None else evidence.shape[2])
    )
    scores["code"], scores["probability"] = codes, posteriors
    if evidence is not None:
        scores["evidence"] = evidence
    return scores, predicted


def _split_rows(array: NDArray[Any], byte_counts: Ints | int) -> BinaryColumn:
    """The first `byte_counts` bytes of each row of `array`."""
    spans = np.empty((len(array), 2), np.int64)
    spans[:, START], spans[:, LENGTH] = np.arange(len(array)) * array[:1].nbytes, byte_counts
    return BinaryColumn(array.reshape(-1).view(np.uint8), spans)


def _split_ragged(flat: NDArray[Any], starts: Sequence[int] | Ints) -> BinaryColumn:
    spans = np.stack([starts[:-1], np.diff(starts)], axis=1) * flat.itemsize
    return BinaryColumn(flat.view(np.uint8), spans)


@compile_entry
def _compute_score_spans(row_spans: Any, counts: Ints, spans: Any) -> None:
    index = 0
    for row in range(len(counts)):
        for column in range(counts[row]):
            size = row_spans[row, LENGTH] // counts[row]
            spans[index, START], spans[index, LENGTH] = row_spans[row, START] + column * size, size
            index += 1


@compile_entry
def _copy_evidence(data: Bytes, spans: Any, rows: Ints, columns: Ints, evidence: Bytes3) -> None:
    for index in range(len(spans)):
        if columns[index] >= 0 and spans[index, LENGTH] == SCORE_BYTES + evidence.shape[2]:
            for term in range(evidence.shape[2]):
                level = data[spans[index, START] + SCORE_BYTES + term]
                evidence[rows[index], columns[index], term] = level
