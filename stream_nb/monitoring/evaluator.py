"""Evaluates the emitted posteriors against their labels, in one compiled pass."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.decisions.odds import compute_odds_bin
from stream_nb.definitions.values import to_key
from stream_nb.kernel.arrays import Floats, Floats2, Ints, Ints2, grow_array
from stream_nb.kernel.compiler import compile_entry
from stream_nb.model import Predictions
from stream_nb.monitoring.tally import OTHER_CLASSES, RECORD_SIDE_BINS, Tally
from stream_nb.pipeline import PipelineResult

MIN_PROBABILITY = 1e-15
BASELINE_HISTORY_SIZE = 1 << 22
MODEL, MAJORITY, REPEAT = range(3)
NO_CLASS = -1


class Evaluation(NamedTuple):
    tally: Tally
    # Rows MODEL, MAJORITY and REPEAT; a column per labelled event that had a prediction.
    hits: NDArray[np.bool_]

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        """Whether the prediction was correct, for each such event in training order."""
        return self.hits[MODEL]


class _LabelledEvents(NamedTuple):
    """Classes are the evaluator's indices."""

    rows: Ints  # In the training batch.
    true_classes: Ints
    majority_classes: Ints  # What the baselines predicted.
    last_classes: Ints
    priors: Floats  # Of the true class, or NaN if the evaluator had seen no label.


class PrequentialEvaluator:
    """Keeps the baselines' state between batches. `class_counts` initializes it from a model.

    `positive_label` is that of the settings. `side_bins` is the resolution of `Tally.odds`. With
    late labels, the baselines are as of the event's scoring, up to BASELINE_HISTORY_SIZE labels
    earlier.
    """

    def __init__(
        self,
        class_counts: Mapping[Any, float] | None = None,
        positive_label: Any = None,
        side_bins: int = RECORD_SIDE_BINS,
    ) -> None:
        self._positive_label, self._side_bins = to_key(positive_label), side_bins
        self._class_indices = {
            str(to_key(label)): index for index, label in enumerate(class_counts or ())
        }
        self._class_counts = np.array(list((class_counts or {}).values()), np.float64)
        majority = self._class_counts.argmax() if self._class_indices else NO_CLASS
        self._baselines = np.array([majority, NO_CLASS])  # The majority class and the last label.
        # A ring buffer by `learned`: `_baselines`, and the share of all the other classes.
        self._history = np.empty((0, 3), np.float32)
        self._history_range = range(0)

    def evaluate(self, result: PipelineResult) -> Evaluation:
        """Events of weight 0 are skipped."""
        predictions, labels = result.training_predictions, result.training_batch.labels
        rows = np.flatnonzero(labels.get_learnable_mask(result.training_batch.weights))
        if not len(rows):
            return Evaluation(Tally(), np.zeros((3, 0), bool))
        true_classes = self._get_class_indices(list(map(to_key, labels.values)))[labels.codes[rows]]
        columns = self._get_class_indices(predictions.classes)
        self._class_counts = grow_array(self._class_counts, (len(self._class_indices),))

        majority_classes, last_classes = np.empty((2, len(rows)), np.int64)
        events = _LabelledEvents(
            rows, true_classes, majority_classes, last_classes, np.empty(len(rows))
        )
        if result.evaluated_count is None:
            state = (self._class_counts, self._baselines, self._history)
            _advance_baselines(events, *state, rows[:0], 0, 0)
        else:
            self._advance_delayed_baselines(events, predictions, columns, result.evaluated_count)

        evaluation = self._sum_metrics(events, predictions, columns)
        if predictions.audited is not None and predictions.audited.any():
            indices = np.flatnonzero(predictions.audited[rows])
            sample = _LabelledEvents._make(column[indices] for column in events)
            evaluation.tally.audit = self._sum_metrics(sample, predictions, columns).tally
        return evaluation

    def _get_class_indices(self, keys: list[Any]) -> Ints:
        """Ends with NO_CLASS, so that index -1 maps to it."""
        class_indices = self._class_indices
        return np.array(
            [*(class_indices.setdefault(key, len(class_indices)) for key in keys), NO_CLASS]
        )

    def _advance_delayed_baselines(
        self, events: _LabelledEvents, predictions: Predictions, columns: Ints, first: int
    ) -> None:
        size, stored = BASELINE_HISTORY_SIZE, self._history_range
        if not stored or first != stored.stop:  # The join is new, or was restored.
            self._history, stored = np.empty((size, 3), np.float32), range(first, first)
        self._history_range = range(stored.start, first + len(events.rows))
        scored_at = predictions.learned[events.rows]
        counts = self._class_counts
        state = (counts, self._baselines, self._history)
        _advance_baselines(events, *state, scored_at, stored.start, first)

        # The history of an event that was scored before a restart is lost. Its majority class must
        # at least be one that the model had.
        if len(indices := np.flatnonzero(scored_at < stored.start)):
            class_columns = np.full(len(counts) + 1, len(columns))
            class_columns[columns[:-1]] = np.arange(len(columns) - 1)
            known = predictions.known[events.rows[indices]]
            is_unknown = class_columns[events.majority_classes[indices]] >= known
            events.majority_classes[indices[is_unknown]] = columns[0]

    def _sum_metrics(
        self, events: _LabelledEvents, predictions: Predictions, columns: Ints
    ) -> Evaluation:
        names, event_count = list(self._class_indices), len(events.rows)
        if self._positive_label is None:
            odds_keys, positive = names if len(names) <= 2 else [], 0
        else:
            odds_keys = [self._positive_label, OTHER_CLASSES]
            positive = self._class_indices.get(self._positive_label, NO_CLASS)
        metrics = Tally(event_count, positive_label=self._positive_label)
        odds = np.zeros((2 if odds_keys else 0, 2 * self._side_bins + 1), np.int64)
        hits, pairs = np.empty((3, event_count), bool), np.empty(event_count, np.int64)
        predicted_count, *sums = _accumulate_metrics(
            events,
            np.ascontiguousarray(predictions.posteriors),
            predictions.get_predicted_indices(),
            columns,
            len(names),
            positive,
            pairs,
            hits,
            metrics.calibration_sums,
            odds,
        )
        hits = hits[:, :predicted_count]
        metrics.log_loss_sum, metrics.prior_log_loss_sum, metrics.brier_sum = sums
        counts = [int(np.count_nonzero(row)) for row in hits]
        metrics.correct, metrics.majority_hits, metrics.repeat_hits = counts
        metrics.odds = dict(zip(odds_keys, odds, strict=False))
        _count_pairs(metrics, pairs, names)
        return Evaluation(metrics, hits)


def _count_pairs(metrics: Tally, pairs: Ints, names: list[str]) -> None:
    width = len(names) + 1
    if width * width <= 8 * len(pairs):
        counts = np.bincount(pairs)
        distinct_pairs = np.flatnonzero(counts)
        counts = counts[distinct_pairs]
    else:
        distinct_pairs, counts = np.unique(pairs, return_counts=True)
    for pair, count in zip(distinct_pairs.tolist(), counts.tolist(), strict=True):
        label, prediction = names[pair // width], pair % width - 1
        if prediction == NO_CLASS:
            metrics.unpredicted_by_label[label] = count
            continue
        if label not in metrics.confusion:
            metrics.confusion[label] = Counter()
        metrics.confusion[label][names[prediction]] = count


@compile_entry
def _advance_baselines(
    events: _LabelledEvents,
    counts: Floats,
    baselines: Ints,
    history: NDArray[np.float32],
    scored_at: Ints,
    history_start: int,
    first_position: int,
) -> None:
    """Fills in the baselines' predictions, and adds the labels to their state. `scored_at` is empty
    unless the labels are late."""
    total, majority, last = counts.sum(), baselines[0], baselines[1]
    for index in range(len(events.rows)):
        true_class = events.true_classes[index]
        scored_majority, scored_last, prior = majority, last, counts[true_class] / total
        if len(scored_at):
            position, mask = first_position + index, BASELINE_HISTORY_SIZE - 1
            history[position & mask, 0], history[position & mask, 1] = majority, last
            history[position & mask, 2] = 1 - counts[majority] / total
            slot = min(max(scored_at[index], history_start, position - mask), position) & mask
            scored_majority, scored_last = int(history[slot, 0]), int(history[slot, 1])
            other_share = np.float64(history[slot, 2])
            if true_class == scored_majority:
                prior = 1 - other_share
            elif prior:  # The other classes divide their share then by their counts now.
                prior = other_share * counts[true_class] / (total - counts[scored_majority])
        events.majority_classes[index], events.last_classes[index] = scored_majority, scored_last
        events.priors[index] = prior
        counts[true_class] += 1
        total, last = total + 1, true_class
        if majority == NO_CLASS or counts[true_class] > counts[majority]:
            majority = true_class
    baselines[0], baselines[1] = majority, last


@compile_entry
def _accumulate_metrics(
    events: _LabelledEvents,
    posteriors: Floats2,
    predicted_columns: Ints,
    columns: Ints,
    class_count: int,
    positive: int,
    pairs: Ints,
    hits: NDArray[np.bool_],
    calibration: Floats2,
    odds: Ints2,
) -> tuple[int, float, float, float]:
    """Returns the number of events with a prediction, and the sums of the log loss, the prior's log
    loss and the Brier score."""
    predicted_count, side_bins = 0, odds.shape[1] // 2
    loss = prior_loss = brier = 0.0
    likelihood = prior_likelihood = 1.0  # Products, since a logarithm per event is slow.
    for index in range(len(events.rows)):
        row, true_class = events.rows[index], events.true_classes[index]
        prediction = columns[predicted_columns[row]]
        pairs[index] = true_class * (class_count + 1) + prediction + 1
        if prediction == NO_CLASS:
            continue
        true_probability = squares = positive_probability = negative_probability = 0.0
        for column in range(posteriors.shape[1]):
            probability, is_true_class = posteriors[row, column], columns[column] == true_class
            true_probability += probability * is_true_class
            squares += probability * probability * (not is_true_class)
            positive_probability += probability * (columns[column] == positive)
            negative_probability += probability * (columns[column] != positive)
        brier += squares + (1 - true_probability) ** 2
        likelihood *= max(true_probability, MIN_PROBABILITY)
        prior = events.priors[index]
        prior_likelihood *= max(1 / class_count if math.isnan(prior) else prior, MIN_PROBABILITY)
        if min(likelihood, prior_likelihood) < 1e-250:
            loss -= math.log(likelihood)
            prior_loss -= math.log(prior_likelihood)
            likelihood = prior_likelihood = 1.0
        confidence = posteriors[row, predicted_columns[row]]
        bin_index = min(int(confidence * len(calibration)), len(calibration) - 1)
        calibration[bin_index, 0] += 1
        calibration[bin_index, 1] += confidence
        calibration[bin_index, 2] += prediction == true_class
        if len(odds):
            odds_bin = compute_odds_bin(positive_probability, negative_probability, side_bins)
            is_negative = true_class != positive
            odds[int(is_negative), 2 * side_bins - odds_bin if is_negative else odds_bin] += 1
        hits[MODEL, predicted_count] = prediction == true_class
        hits[MAJORITY, predicted_count] = events.majority_classes[index] == true_class
        hits[REPEAT, predicted_count] = events.last_classes[index] == true_class
        predicted_count += 1
    loss -= math.log(likelihood)
    return predicted_count, loss, prior_loss - math.log(prior_likelihood), brier
