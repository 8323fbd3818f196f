"""Applies the [decision] settings to posteriors."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.decisions.audit import select_audit_sample
from stream_nb.decisions.odds import compute_odds_bin
from stream_nb.decisions.target import SIDE_BINS, PrecisionTarget, ThresholdStatus
from stream_nb.definitions.values import to_key
from stream_nb.kernel.arrays import Floats2, Ints
from stream_nb.kernel.compiler import compile_entry
from stream_nb.model import EventBatch, Predictions
from stream_nb.records import BinaryColumn
from stream_nb.settings import DecisionSettings

logger = logging.getLogger(__name__)

NO_PREDICTION = -1


class DecisionPolicy:
    """With default settings, it predicts the most probable class and marks nothing for review.

    >>> policy = DecisionPolicy(DecisionSettings(positive_label="fraud", threshold=0.2))
    >>> posteriors, counts = np.array([[0.7, 0.3], [0.9, 0.1]]), np.array([2, 2])
    >>> policy.decide(Predictions(["ok", "fraud"], posteriors, counts, counts)).predicted.tolist()
    [1, 0]
    """

    def __init__(self, settings: DecisionSettings | None = None) -> None:
        self.settings = settings = settings or DecisionSettings()
        self.positive_label = to_key(settings.positive_label)
        self._target = None
        if settings.target_precision is not None:
            self._target = PrecisionTarget(settings.target_precision, settings.audit_fraction)
        self._event_count, self._has_warned = 0, False

    def decide(self, predictions: Predictions, ids: BinaryColumn | None = None) -> Predictions:
        """Returns `predictions` with `predicted`, `needs_review` and `audited`."""
        settings, row_count = self.settings, len(predictions)
        predicted, needs_review = np.empty(row_count, np.int32), np.empty(row_count, bool)
        posteriors, known = _get_kernel_inputs(predictions)
        _select_top_class(posteriors, known, settings.min_confidence, predicted, needs_review)
        audited = np.zeros(row_count, bool)
        if settings.audit_fraction:
            ids = BinaryColumn.create_nulls(row_count) if ids is None else ids
            spans = np.ascontiguousarray(ids.spans)
            select_audit_sample(
                ids.data, spans, self._event_count, settings.audit_fraction, audited
            )
            needs_review |= audited
        self._event_count += row_count

        decided = replace(
            predictions, predicted=predicted, needs_review=needs_review, audited=audited
        )
        if (column := self._find_positive_column(predictions)) is not None:
            if self._target:
                is_positive = self._compute_bins(predictions) >= self._target.threshold_bin
                self._set_predicted(decided, is_positive, known > 0)
            elif settings.threshold is not None:
                self._set_predicted(decided, posteriors[:, column] >= settings.threshold, known > 0)
        return decided

    def update_threshold(
        self, batch: EventBatch, emitted: Predictions, predictions: Predictions, learned: int
    ) -> None:
        """Moves the threshold of `target_precision` by the labels of `batch`, whose decisions are
        `emitted`. `learned` is the model's count before it learned them.

        `predictions` were scored between those labels. So their `predicted`, and that of their
        rows in `emitted`, is corrected in place to the threshold as of each row's scoring.
        """
        if self._target is None:
            return
        assert emitted.audited is not None
        is_labelled = batch.labels.get_learnable_mask(batch.weights)
        keys = [*map(to_key, batch.labels.values), None]
        is_positive = np.array([key == self.positive_label for key in keys])[batch.labels.codes]
        is_confident = emitted.posteriors.max(axis=1, initial=0) >= self.settings.min_confidence
        emitted_bins = self._compute_bins(emitted)
        columns = (emitted_bins, is_positive, is_confident, emitted.audited)
        thresholds = self._target.add_labels(*(column[is_labelled] for column in columns))

        if emitted is predictions:
            label_counts = np.cumsum(is_labelled) - is_labelled
            self._set_predicted(
                emitted, emitted_bins >= thresholds[label_counts], emitted_bins >= 0
            )
            return
        for decided, bins in (
            (emitted, emitted_bins),
            (predictions, self._compute_bins(predictions)),
        ):
            label_counts = decided.learned - learned
            is_above = bins >= thresholds.take(label_counts, mode="clip")
            self._set_predicted(decided, is_above, (bins >= 0) & (label_counts > 0))

    def warn_of_unknown_label(self, classes: list[str]) -> None:
        """Logs once if a model of several classes lacks `positive_label`, which may be mistyped."""
        label = self.positive_label
        if label is not None and len(classes) > 1 and label not in classes and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "decision.positive_label = %r is not among the model's %d classes; "
                "until it is, the prediction is the most probable class",
                label,
                len(classes),
            )

    def get_threshold_status(self) -> ThresholdStatus | None:
        """Returns None without `target_precision`."""
        return self._target.get_status() if self._target else None

    def to_record(self) -> dict[str, Any] | None:
        """The threshold's status and state as plain data, or None without `target_precision`."""
        if self._target is None:
            return None
        return {
            "positive_label": self.positive_label,
            "target_precision": self.settings.target_precision,
            **self._target.get_status()._asdict(),
            "histogram": self._target.to_record(),
        }

    def restore(self, record: dict[str, Any] | None) -> None:
        """Continues from `to_record()`, unless that is of another positive label."""
        if self._target and record and record["positive_label"] == self.positive_label:
            self._target.restore(record["histogram"])

    def _find_positive_column(self, predictions: Predictions) -> int | None:
        classes = predictions.classes
        return classes.index(self.positive_label) if self.positive_label in classes else None

    def _compute_bins(self, predictions: Predictions) -> Ints:
        """The bin of the positive class's log odds, or -1 if the model did not have the class."""
        bins = np.full(len(predictions), -1)
        if (column := self._find_positive_column(predictions)) is not None:
            _compute_positive_bins(*_get_kernel_inputs(predictions), column, bins)
        return bins

    def _set_predicted(
        self, predictions: Predictions, is_positive: NDArray[np.bool_], mask: NDArray[np.bool_]
    ) -> None:
        if (column := self._find_positive_column(predictions)) is not None:
            assert predictions.predicted is not None
            inputs = _get_kernel_inputs(predictions)
            _apply_threshold(*inputs, column, is_positive, mask, predictions.predicted)


def _get_kernel_inputs(predictions: Predictions) -> tuple[Floats2, Ints]:
    return np.ascontiguousarray(predictions.posteriors), np.ascontiguousarray(predictions.known)


@compile_entry
def _select_top_class(
    posteriors: Floats2,
    known: Ints,
    min_confidence: float,
    predicted: NDArray[np.int32],
    needs_review: NDArray[np.bool_],
) -> None:
    for row in range(len(known)):
        best_column, confidence = NO_PREDICTION, 0.0
        for column in range(posteriors.shape[1] if known[row] else 0):
            best_column = column if posteriors[row, column] > confidence else best_column
            confidence = max(confidence, posteriors[row, column])
        predicted[row] = best_column
        # A model with one class gives it probability 1, and would never ask for another label.
        needs_review[row] = (confidence if known[row] > 1 else 0.0) < min_confidence


@compile_entry
def _compute_positive_bins(posteriors: Floats2, known: Ints, positive: int, bins: Ints) -> None:
    for row in range(len(known)):
        if known[row] > positive:
            # Summed, since 1 - p rounds to 0 for most confident posteriors.
            other_probability = 0.0
            for column in range(posteriors.shape[1]):
                other_probability += posteriors[row, column] * (column != positive)
            bins[row] = compute_odds_bin(posteriors[row, positive], other_probability, SIDE_BINS)


@compile_entry
def _apply_threshold(
    posteriors: Floats2,
    known: Ints,
    positive: int,
    is_positive: NDArray[np.bool_],
    mask: NDArray[np.bool_],
    predicted: NDArray[np.int32],
) -> None:
    """A row that is not positive gets the most probable of the other classes."""
    for row in range(len(known)):
        if mask[row] and known[row] > positive:
            best_column, max_probability = positive, -1.0
            for column in range(0 if is_positive[row] else min(known[row], posteriors.shape[1])):
                if column != positive and posteriors[row, column] > max_probability:
                    best_column, max_probability = column, posteriors[row, column]
            predicted[row] = best_column
