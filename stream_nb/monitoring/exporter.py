"""A worker's totals as Prometheus metrics."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import Metric

from stream_nb.errors import CLASS_LIMIT
from stream_nb.monitoring.feed import JOIN_COUNTS, LATENCY_BOUNDS_MS, AlertKind
from stream_nb.monitoring.health import WorkerHealth
from stream_nb.monitoring.totals import CommittedTotals

COUNTERS = {
    "events": ("events", "Events that got an output."),
    "labelled": ("labelled", "Events that were evaluated against a label."),
    "late_labels": ("late_labels", "Messages read from the labels topic."),
    "correct": ("correct", "Labelled events that were predicted correctly."),
    "majority_hits": ("majority_correct", "Labelled events of the majority class."),
    "posteriors": ("judged_posteriors", "Labelled events that had been given a posterior."),
    "log_loss_sum": ("log_loss", "Log loss, summed over the evaluated posteriors."),
    "brier_sum": ("brier", "Squared error of all classes, summed over the evaluated posteriors."),
    "true_positives": ("true_positives", "Events of the rare class that were predicted as it."),
    "false_positives": ("false_positives", "Other events that were predicted as the rare class."),
    "false_negatives": ("false_negatives", "Events of the rare class that were missed."),
    "audited": ("audited", "Events of the audit sample that had a prediction and a label."),
    "audited_correct": ("audited_correct", "Audited events that were predicted correctly."),
    "tombstones": ("tombstones", "Messages with no value."),
    "lost": ("lost_offsets", "Input offsets that were deleted before they were read."),
}
COUNTERS_BY_LABEL = {
    "rejects": ("rejects", "reason", "Rejected events."),
    "label_rejects": ("label_rejects", "reason", "Rejected late labels."),
    "join": ("join", "outcome", "Events and late labels that were not joined."),
    "predicted": ("predictions", "class", "Events by predicted class."),
    "missing": ("missing_values", "feature", "Events that lacked a feature."),
    "unseen": ("unseen_values", "feature", "Events with a value that no class had seen."),
    "alerts": ("alerts", "kind", "Alerts that have opened."),
    "feature_alerts": ("feature_alerts", "feature", "Alerts that a feature has drifted."),
}
# Prometheus sees no increase in a series that first appears at 1, so these start at 0.
INITIAL_LABEL_VALUES = {
    "rejects": [CLASS_LIMIT],
    "join": JOIN_COUNTS,
    "alerts": get_args(AlertKind),
}


class PrometheusExporter:
    def __init__(self, group: str, totals: CommittedTotals, health: WorkerHealth) -> None:
        self._group, self._totals, self._health = {"group": group}, totals, health

    def collect(self) -> list[Metric]:
        with self._totals.lock:
            return [
                *self._collect_rare_class(),
                *self._collect_counters(),
                *self._collect_gauges(),
                self._collect_alerts(),
                self._collect_latency(),
            ]

    def _collect_rare_class(self) -> Iterator[Metric]:
        if not (rare_class := self._totals.status.rare_class):
            return
        for name in ("precision", "recall", "average_precision"):
            metric = Metric(f"stream_nb_{name}", "Of the rare class, on recent labels.", "gauge")
            if (value := getattr(rare_class, name)) is not None:
                metric.add_sample(metric.name, self._group | {"class": rare_class.label}, value)
            yield metric

    def _collect_counters(self) -> Iterator[Metric]:
        for key, (name, help_text) in COUNTERS.items():
            metric = Metric(f"stream_nb_{name}", help_text, "counter")
            metric.add_sample(f"{metric.name}_total", self._group, self._totals.sums.get(key, 0))
            yield metric
        for key, (name, label, help_text) in COUNTERS_BY_LABEL.items():
            metric = Metric(f"stream_nb_{name}", help_text, "counter")
            counts = dict.fromkeys(INITIAL_LABEL_VALUES.get(key, ()), 0) | self._totals.tables.get(
                key, {}
            )
            for value, count in counts.items():
                metric.add_sample(f"{metric.name}_total", self._group | {label: value}, count)
            yield metric

    def _collect_gauges(self) -> Iterator[Metric]:
        status = self._totals.status
        for name, help_text, value in (
            (
                "ready",
                "1 while the worker is ready to process records.",
                self._health.check_readiness()[0],
            ),
            ("partitions", "Input partitions assigned to this worker.", len(status.partitions)),
            ("lag", "Offsets that this worker has yet to read.", status.lag),
            ("waiting_events", "Events whose late label has not arrived.", status.waiting),
            ("model_learned", "Events that the group's model has learned.", status.learned),
            (
                "model_overflow",
                "Weight that the model dropped at its size limits.",
                status.overflow,
            ),
            ("last_commit_timestamp_seconds", "Includes heartbeats.", status.time / 1000),
        ):
            metric = Metric(f"stream_nb_{name}", help_text, "gauge")
            metric.add_sample(metric.name, self._group, float(value))
            yield metric

    def _collect_alerts(self) -> Metric:
        metric = Metric("stream_nb_alert_open", "1 while an alert is open.", "gauge")
        values = {(kind, ""): 0 for kind in get_args(AlertKind)}
        values |= {(alert.kind, alert.feature or ""): 1 for alert in self._totals.open_alerts}
        for (kind, feature), value in values.items():
            metric.add_sample(metric.name, self._group | {"kind": kind, "feature": feature}, value)
        return metric

    def _collect_latency(self) -> Metric:
        help_text = "From an input's Kafka timestamp to the start of its commit."
        metric, group = Metric("stream_nb_latency_seconds", help_text, "histogram"), self._group
        counts = self._totals.latency_bins.cumsum().tolist()
        bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS), "+Inf"]
        for bound, count in zip(bounds, counts, strict=True):
            metric.add_sample(f"{metric.name}_bucket", group | {"le": bound}, count)
        metric.add_sample(f"{metric.name}_count", group, counts[-1])
        seconds = self._totals.sums.get("latency_ms", 0) / 1000
        metric.add_sample(f"{metric.name}_sum", group, seconds)
        return metric
