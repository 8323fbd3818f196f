"""Classification metrics, shared by replay and the feed. `evaluator.py` computes their sums."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from stream_nb.decisions.odds import coarsen_histogram, compute_bin_thresholds
from stream_nb.kernel.arrays import Floats, Floats2, Ints

CALIBRATION_BINS = 10
RECORD_SIDE_BINS = 128  # The resolution of `Tally.odds` in a record, and so in the feed.
OTHER_CLASSES = ""  # The key in `Tally.odds` of all classes but `positive_label`.
MAX_RARE_SHARE = 0.1
Z_95 = 1.959964
_SUM_FIELDS = (
    "labelled",
    "correct",
    "log_loss_sum",
    "brier_sum",
    "majority_hits",
    "repeat_hits",
    "prior_log_loss_sum",
)


class ClassMetrics(NamedTuple):
    support: int  # Events with this label, with or without a prediction.
    predicted: int
    precision: float | None
    recall: float | None


class CalibrationBin(NamedTuple):
    events: int
    confidence: float  # The mean probability of the predicted class.
    accuracy: float


class Estimate(NamedTuple):
    """A proportion in a sample of `events`, with its 95% Wilson score interval."""

    value: float
    low: float
    high: float
    events: int


class PrecisionRecallCurve(NamedTuple):
    """What predicting the positive class from each threshold on would have given."""

    thresholds: Floats  # In descending order.
    true_positives: Ints
    false_positives: Ints

    @property
    def precision(self) -> Floats:
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def recall(self) -> Floats:
        return self.true_positives / self.true_positives[-1]


@dataclass(eq=False)
class Tally:
    """Sums by class name, which are additive across batches and workers.

    Over the m labelled events that had a posterior p, with true class y:

        accuracy = correct / m
        log_loss = -sum(ln max(p[y], 1e-15)) / m
        brier = sum((p[c] - (c == y)) ** 2 over events and classes c) / m, halved for two classes

    An event with no prediction is counted in `unpredicted`, and in no metric or baseline. Each
    event counts once, whatever its weight. A metric whose denominator is 0 is None.

    >>> first = Tally(labelled=3, correct=2, log_loss_sum=1.5)
    >>> second = Tally(labelled=1, correct=1, log_loss_sum=0.5)
    >>> total = first + Tally.from_record(second.to_record())
    >>> total.accuracy, total.log_loss
    (0.75, 0.5)
    """

    labelled: int = 0
    correct: int = 0
    log_loss_sum: float = 0.0
    brier_sum: float = 0.0
    majority_hits: int = 0
    repeat_hits: int = 0
    prior_log_loss_sum: float = 0.0
    confusion: dict[str, Counter[str]] = field(default_factory=dict)  # By label, then prediction.
    unpredicted_by_label: Counter[str] = field(default_factory=Counter)
    # A row per bin of confidence: event count, sum of confidence, correct count.
    calibration_sums: Floats2 = field(default_factory=lambda: np.zeros((CALIBRATION_BINS, 3)))
    # By label: a histogram of its log odds, in the bins of `decisions/odds.py`.
    odds: dict[str, Ints] = field(default_factory=dict)
    positive_label: str | None = None  # From the settings.
    audit: Tally | None = None  # The same sums, over the events of the audit sample only.

    def __iadd__(self, other: Tally) -> Self:
        for name in _SUM_FIELDS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for label, predictions in other.confusion.items():
            self.confusion.setdefault(label, Counter()).update(predictions)
        self.unpredicted_by_label.update(other.unpredicted_by_label)
        self.calibration_sums = self.calibration_sums + other.calibration_sums
        if other.positive_label not in (None, self.positive_label):
            self.odds.pop(OTHER_CLASSES, None)  # It was relative to another positive label.
            self.odds.pop(self.positive_label or OTHER_CLASSES, None)
            self.positive_label = other.positive_label
        for label, histogram in other.odds.items():
            self.odds[label] = _add_histograms(self.odds.get(label), histogram)
        if other.audit:
            self.audit = self.audit or Tally()
            self.audit += other.audit
        return self

    def __add__(self, other: Tally) -> Tally:
        total = Tally()
        total += self
        total += other
        return total

    def to_record(self) -> dict[str, Any]:
        """Plain data for JSON. Its size grows with the pairs of classes that occurred."""
        bins = enumerate(self.calibration_sums.tolist())
        record = {name: getattr(self, name) for name in _SUM_FIELDS} | {
            "confusion": {label: dict(row) for label, row in self.confusion.items()},
            "unpredicted": dict(self.unpredicted_by_label),
            "calibration": [[bin_index, *sums] for bin_index, sums in bins if sums[0]],
        }
        optional_fields = {
            "odds": {label: _serialize_histogram(counts) for label, counts in self.odds.items()},
            "positive_label": self.positive_label,
            "audit": self.audit and self.audit.to_record(),
        }
        return record | {name: value for name, value in optional_fields.items() if value}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        metrics = cls(**{name: record[name] for name in _SUM_FIELDS})
        metrics.confusion = {label: Counter(row) for label, row in record["confusion"].items()}
        metrics.unpredicted_by_label = Counter(record["unpredicted"])
        for bin_index, *sums in record["calibration"]:
            metrics.calibration_sums[bin_index] = sums
        for label, (bin_indices, counts) in record.get("odds", {}).items():
            metrics.odds[label] = np.zeros(2 * RECORD_SIDE_BINS + 1, np.int64)
            metrics.odds[label][bin_indices] = counts
        metrics.positive_label = record.get("positive_label")
        metrics.audit = cls.from_record(record["audit"]) if "audit" in record else None
        return metrics

    @property
    def unpredicted(self) -> int:
        return self.unpredicted_by_label.total()

    @property
    def predicted(self) -> int:
        return self.labelled - self.unpredicted

    @property
    def support(self) -> Counter[str]:
        """Events by label."""
        predicted = Counter({label: row.total() for label, row in self.confusion.items()})
        return predicted + self.unpredicted_by_label

    @property
    def accuracy(self) -> float | None:
        return _compute_ratio(self.correct, self.predicted)

    @property
    def balanced_accuracy(self) -> float | None:
        recalls = [
            metrics.recall
            for metrics in self.compute_class_metrics().values()
            if metrics.recall is not None
        ]
        return _compute_ratio(sum(recalls), len(recalls))

    @property
    def log_loss(self) -> float | None:
        return _compute_ratio(self.log_loss_sum, self.predicted)

    @property
    def brier(self) -> float | None:
        """Squared error summed over the classes; for up to two, of one class, as is customary."""
        return _compute_ratio(self.brier_sum / (1 if len(self.support) > 2 else 2), self.predicted)

    @property
    def majority_accuracy(self) -> float | None:
        return _compute_ratio(self.majority_hits, self.predicted)

    @property
    def repeat_accuracy(self) -> float | None:
        return _compute_ratio(self.repeat_hits, self.predicted)

    @property
    def prior_log_loss(self) -> float | None:
        return _compute_ratio(self.prior_log_loss_sum, self.predicted)

    @property
    def positive_class(self) -> str | None:
        """`positive_label`, or else the rarer of exactly two classes."""
        if self.positive_label is not None:
            return self.positive_label
        support = self.support
        return (
            min(sorted(support, reverse=True), key=support.__getitem__)
            if len(support) == 2
            else None
        )

    @property
    def positive_share(self) -> float | None:
        """The average precision of a model that uses no feature."""
        name = self.positive_class
        return (
            None if name is None else _compute_ratio(self._count_outcomes(name)[2], self.predicted)
        )

    @property
    def has_rare_class(self) -> bool:
        """Whether precision, recall and average precision should be shown before accuracy."""
        share = self.positive_share
        return self.positive_label is not None or (share is not None and share < MAX_RARE_SHARE)

    @property
    def precision(self) -> float | None:
        """Of `positive_class`, as decided. So is `recall`."""
        hit_count, predicted_count, _ = self._count_outcomes(self.positive_class)
        return _compute_ratio(hit_count, predicted_count)

    @property
    def recall(self) -> float | None:
        hit_count, _, support = self._count_outcomes(self.positive_class)
        return _compute_ratio(hit_count, support)

    @property
    def false_positives(self) -> int:
        hit_count, predicted_count, _ = self._count_outcomes(self.positive_class)
        return predicted_count - hit_count

    @property
    def average_precision(self) -> float | None:
        """As in scikit-learn. Events in one bin of the histogram count as ties."""
        if (curve := self.compute_precision_recall_curve()) is None:
            return None
        return float((np.diff(curve.recall, prepend=0) * curve.precision).sum())

    @property
    def roc_auc(self) -> float | None:
        """Events in one bin of the histogram count as ties."""
        if (curve := self.compute_precision_recall_curve()) is None or not curve.false_positives[
            -1
        ]:
            return None
        false_positive_rate = curve.false_positives / curve.false_positives[-1]
        return float(np.trapezoid(np.append(0, curve.recall), np.append(0, false_positive_rate)))

    def compute_precision_recall_curve(self) -> PrecisionRecallCurve | None:
        """A point per non-empty bin. Returns None if no positive event had a prediction."""
        if (name := self.positive_class) not in self.odds or not self.odds[name].any():
            return None
        side_bins = min(map(len, self.odds.values())) // 2
        odds = {label: coarsen_histogram(counts, side_bins) for label, counts in self.odds.items()}
        # Both in descending order of the positive class's log odds.
        positives = odds.pop(name)[::-1]
        negatives = sum(odds.values(), np.zeros_like(positives))
        columns = compute_bin_thresholds(side_bins)[::-1], positives.cumsum(), negatives.cumsum()
        return PrecisionRecallCurve._make(column[positives + negatives > 0] for column in columns)

    def compute_labelled_share(self, event_count: int) -> float | None:
        """`event_count` events were scored in the same period. With late labels the labels are of
        earlier events, so the share is capped at 1."""
        return min(self.labelled / event_count, 1.0) if event_count else None

    def estimate_metrics(self) -> dict[str, Estimate]:
        """Estimates "accuracy", "precision" and "recall" over all events, labelled or not, from the
        audit sample. A metric with no event in the sample is absent."""
        if self.audit is None:
            return {}
        hit_count, predicted_count, support = self.audit._count_outcomes(self.positive_class)
        proportions = {
            "accuracy": (self.audit.correct, self.audit.predicted),
            "precision": (hit_count, predicted_count),
            "recall": (hit_count, support),
        }
        return {
            name: _estimate_proportion(*counts) for name, counts in proportions.items() if counts[1]
        }

    def _count_outcomes(self, name: str | None) -> tuple[int, int, int]:
        """Returns a class's true positives, predictions, and labels that had a prediction."""
        if name is None:
            return 0, 0, 0
        row = self.confusion.get(name, Counter())
        return row[name], sum(other[name] for other in self.confusion.values()), row.total()

    def compute_class_metrics(self) -> dict[str, ClassMetrics]:
        """By class, in descending order of support."""
        support, predicted = self.support, Counter[str]()
        for row in self.confusion.values():
            predicted.update(row)
        class_metrics = {}
        for name in sorted(support.keys() | predicted.keys(), key=lambda key: (-support[key], key)):
            hits = self.confusion[name][name] if name in self.confusion else 0
            predicted_support = support[name] - self.unpredicted_by_label[name]
            ratios = _compute_ratio(hits, predicted[name]), _compute_ratio(hits, predicted_support)
            class_metrics[name] = ClassMetrics(support[name], predicted[name], *ratios)
        return class_metrics

    def calibration(self) -> list[CalibrationBin]:
        """The non-empty bins, in ascending order of confidence."""
        return [
            CalibrationBin(round(events), confidence / events, hits / events)
            for events, confidence, hits in self.calibration_sums.tolist()
            if events
        ]


def _estimate_proportion(successes: int, count: int) -> Estimate:
    correction = Z_95**2
    centre = (successes + correction / 2) / (count + correction)
    spread = math.sqrt(successes * (count - successes) / count + correction / 4)
    margin = Z_95 * spread / (count + correction)
    return Estimate(successes / count, max(centre - margin, 0.0), min(centre + margin, 1.0), count)


def _add_histograms(first: Ints | None, second: Ints) -> Ints:
    """The sum has the lower of the two resolutions."""
    if first is None:
        return second
    if len(first) == len(second):
        return first + second
    side_bins = min(len(first), len(second)) // 2
    return coarsen_histogram(first, side_bins) + coarsen_histogram(second, side_bins)


def _serialize_histogram(counts: Ints) -> list[list[int]]:
    counts = coarsen_histogram(counts, RECORD_SIDE_BINS)
    bin_indices = np.flatnonzero(counts)
    return [bin_indices.tolist(), counts[bin_indices].tolist()]


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
