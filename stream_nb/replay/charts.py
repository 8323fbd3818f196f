"""The data of the report's charts, which the template draws in HTML and SVG with no script."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.monitoring.evaluator import MAJORITY, MODEL, REPEAT
from stream_nb.monitoring.tally import PrecisionRecallCurve, Tally
from stream_nb.replay.findings import format_name, format_threshold
from stream_nb.replay.trial import Trial

MAX_MATRIX_CLASSES, MAX_CHART_FEATURES, MAX_CONFUSIONS = 40, 60, 10
MAX_WIDE_CELL_CLASSES = 10  # With more, a cell of the matrix has room for three digits.
MAX_CURVE_POINTS = 200
RECENT_POINTS = 4  # The window of the learning curve's recent accuracy.
MAX_SETTABLE_THRESHOLD = 1 - 1e-12  # Above it, a posterior is too coarse for `threshold`.


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    def to_percent(self, value: Any) -> Any:
        """Returns a position in percent of the axis."""
        return np.round(100 * (value - self.low) / (self.high - self.low), 2)


class Series(NamedTuple):
    name: str
    style: str  # CSS classes.
    x: Any
    y: Any
    markers: Sequence[tuple[float, float, float, str]] = ()  # x, y, diameter in pixels, tooltip.


class LineChart(NamedTuple):
    x_axis: Axis
    y_axis: Axis
    series: list[Series]

    def format_points(self, series: Series) -> str:
        """Returns an SVG `points` attribute, for a view box of 100 by 100."""
        x = self.x_axis.to_percent(np.asarray(series.x))
        y = self.y_axis.to_percent(np.asarray(series.y))
        return " ".join(f"{left:g},{100 - bottom:g}" for left, bottom in zip(x, y, strict=True))


class MatrixCell(NamedTuple):
    text: str
    events: int
    share: float  # Of the row's events that had a prediction.


class ConfusionMatrix(NamedTuple):
    names: list[str]
    extra_columns: list[str]
    rows: list[list[MatrixCell]]
    shows_counts: bool  # Otherwise cells are percentages of their row.
    omitted_count: int


def build_learning_curve(trials: Mapping[str, Trial]) -> LineChart:
    series = []
    for index, (name, trial) in enumerate(trials.items()):
        events, hits = trial.curve.get_points()
        if len(events) >= 100:
            hit_counts = hits[RECENT_POINTS:, MODEL] - hits[:-RECENT_POINTS, MODEL]
            recent = hit_counts / (events[RECENT_POINTS:] - events[:-RECENT_POINTS])
            title = f"{name}, last {events[RECENT_POINTS - 1]:,} events"
            series.append(Series(title, f"model{index} thin", events[RECENT_POINTS:], recent))
        series.append(Series(name, f"model{index}", events, hits[:, MODEL] / events))
    for name, row, style in (
        ("majority class", MAJORITY, "dashed"),
        ("last label", REPEAT, "dotted"),
    ):
        series.append(Series(name, style, events, hits[:, row] / events))
    accuracies = np.concatenate([line.y for line in series])
    return LineChart(
        _build_count_axis("labelled events", int(events[-1])),
        _build_percent_axis("accuracy so far", accuracies.min(), accuracies.max()),
        series,
    )


def build_calibration(trials: Mapping[str, Trial]) -> LineChart:
    series = [Series("ideal", "dotted", [0, 1], [0, 1])]
    for index, (name, trial) in enumerate(trials.items()):
        bins = trial.tally.calibration()
        markers = [
            (
                confidence,
                accuracy,
                round(5 + 18 * math.sqrt(events / trial.tally.predicted), 1),
                f"{events:,} events: confidence {confidence:.1%}, accuracy {accuracy:.1%}",
            )
            for events, confidence, accuracy in bins
        ]
        _, confidences, accuracies = zip(*bins, strict=True)
        series.append(Series(name, f"model{index}", confidences, accuracies, markers))
    return LineChart(_build_percent_axis("confidence"), _build_percent_axis("accuracy"), series)


def build_precision_recall_chart(trials: Mapping[str, Trial]) -> LineChart | None:
    series = []
    for index, (name, trial) in enumerate(trials.items()):
        metrics = trial.tally
        if (curve := metrics.compute_precision_recall_curve()) is None:
            return None
        points = _select_curve_points(curve, MAX_CURVE_POINTS)
        precision, recall, markers = metrics.precision, metrics.recall, []
        if precision is not None and recall is not None:
            tooltip = f"As decided: precision {precision:.1%}, recall {recall:.1%}"
            markers.append((recall, precision, 11.0, tooltip))
        # Up to its first point, the curve has that point's precision, as average precision assumes.
        x, y = np.append(0, curve.recall[points]), curve.precision[np.append(points[0], points)]
        series.append(Series(name, f"model{index}", x, y, markers))
    series.append(Series("no features", "dashed", [0, 1], [metrics.positive_share] * 2))
    return LineChart(_build_percent_axis("recall"), _build_percent_axis("precision"), series)


def list_thresholds(metrics: Tally, max_count: int) -> list[dict[str, Any]]:
    """Returns what `decision.threshold` would have given, at evenly spaced recalls."""
    if (curve := metrics.compute_precision_recall_curve()) is None:
        return []
    first_settable = int(np.count_nonzero(curve.thresholds > MAX_SETTABLE_THRESHOLD))
    points = np.unique(np.maximum(_select_curve_points(curve, max_count), first_settable))
    precisions, recalls = curve.precision, curve.recall
    return [
        {
            "threshold": format_threshold(float(curve.thresholds[point])),
            "precision": float(precisions[point]),
            "recall": float(recalls[point]),
            "found": int(curve.true_positives[point]),
            "false_alarms": int(curve.false_positives[point]),
        }
        for point in points[points < len(curve.thresholds)]
    ]


def build_confusion_matrix(metrics: Tally) -> ConfusionMatrix:
    """With its extra columns, a row has all the events of its label."""
    all_names = list(metrics.compute_class_metrics())
    names = all_names[:MAX_MATRIX_CLASSES]
    predictions = [metrics.confusion.get(label, Counter()) for label in names]
    columns = {name: [row[name] for row in predictions] for name in names}
    totals = [row.total() for row in predictions]
    extra_columns = {
        "other": [row.total() - sum(row[name] for name in names) for row in predictions],
        "none": [metrics.unpredicted_by_label[label] for label in names],
    }
    extra_columns = {title: counts for title, counts in extra_columns.items() if any(counts)}
    counts = np.array([*columns.values(), *extra_columns.values()]).T
    shows_counts = len(names) <= MAX_WIDE_CELL_CLASSES or counts.max() < 1_000
    rows = []
    for row, total in zip(counts.tolist(), totals, strict=True):
        texts = [f"{count:,}" if shows_counts else _format_share(count, sum(row)) for count in row]
        shares = [count / max(total, 1) for count in row]
        if "none" in extra_columns:
            shares[-1] = 0.0
        rows.append(list(map(MatrixCell, texts, row, shares, strict=True)))
    return ConfusionMatrix(
        list(map(format_name, names)),
        list(extra_columns),
        rows,
        bool(shows_counts),
        len(all_names) - len(names),
    )


def list_confusions(metrics: Tally) -> list[list[str]]:
    """Returns a table of the most frequent errors."""
    errors = Counter(
        {
            (label, prediction): count
            for label, row in metrics.confusion.items()
            for prediction, count in row.items()
            if prediction != label
        }
    )
    return [["Label → prediction", "events"]] + [
        [f"{format_name(label)} → {format_name(prediction)}", f"{count:,}"]
        for (label, prediction), count in errors.most_common(MAX_CONFUSIONS)
    ]


def _select_curve_points(curve: PrecisionRecallCurve, max_count: int) -> Any:
    """Returns the index of the first point at or above each of `max_count` recalls."""
    counts = np.ceil(np.arange(1, max_count + 1) * curve.true_positives[-1] / max_count)
    return np.unique(np.searchsorted(curve.true_positives, counts))


def _format_share(count: int, total: int) -> str:
    percentage = round(100 * count / total) if count else 0
    return "·" if count and not percentage else str(percentage)


def _compute_tick_step(span: float) -> float:
    """Returns 1, 2 or 5 times a power of 10, which divides `span` into at most five parts."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if 5.000001 * power * factor >= span)


def _build_percent_axis(title: str, low: float = 0, high: float = 1) -> Axis:
    if high - low < 1e-6:
        low, high = max(low - 0.05, 0), min(high + 0.05, 1)
    step = _compute_tick_step(high - low)
    decimals = max(-math.floor(math.log10(100 * step) + 1e-9), 0)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = {index * step: f"{index * step:.{decimals}%}" for index in range(first, last + 1)}
    return Axis(title, first * step, last * step, ticks)


def _build_count_axis(title: str, high: int) -> Axis:
    step = max(round(_compute_tick_step(high)), 1)
    unit, suffix = (10**6, "M") if high >= 10**6 else (1_000, "k") if high >= 10_000 else (1, "")
    ticks = {float(tick): f"{tick / unit:,g}{suffix}" for tick in range(step, high + 1, step)}
    return Axis(title, 0, high, {0.0: "0"} | ticks)
