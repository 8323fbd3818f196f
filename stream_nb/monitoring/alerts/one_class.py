"""Detects late labels that report only one class, as chargebacks do."""

import numpy as np

from stream_nb.definitions.values import format_value, to_key
from stream_nb.model import NO_LABEL, Learner
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.pipeline import PipelineResult
from stream_nb.settings import Settings

MIN_LABELS = 100
MIN_LABELS_AFTER_EXPIRY = 20
DOMINANT_CLASS_SHARE = 0.9


class OneClassDetector:
    """The alert resolves once a second class is learned, which a default label also causes."""

    def __init__(self, settings: Settings, alerts: AlertTracker) -> None:
        self._alerts = alerts
        self._class_keys: set[str | None] = set()
        self._label_count = self._event_count = self._expired_count = 0
        self._is_finished = (
            not settings.require_kafka().labels or settings.events.default_label is not None
        )

    def observe(self, result: PipelineResult, model: Learner) -> None:
        if not self._is_finished:
            self._count_labels(result)
        if self._is_finished:
            self._alerts.resolve("one_class", "more than one class is being learned")
        elif (
            MIN_LABELS <= self._label_count <= self._event_count / 2
            or MIN_LABELS_AFTER_EXPIRY <= self._label_count <= self._expired_count
        ):
            self._open_alert(model)

    def _count_labels(self, result: PipelineResult) -> None:
        codes, values = result.training_batch.labels
        codes = codes[codes != NO_LABEL]
        self._class_keys.update(to_key(values[code]) for code in np.unique(codes))
        self._label_count += len(codes)
        self._event_count += len(result.predictions)
        self._expired_count += result.join_counts["expired_events"]
        self._is_finished = len(self._class_keys) > 1

    def _open_alert(self, model: Learner) -> None:
        (name,) = self._class_keys
        counts = {to_key(label): count for label, count in model.class_counts.items()}
        if len(counts) > 1 and counts.get(name, 0) > DOMINANT_CLASS_SHARE * sum(counts.values()):
            return  # The model has other classes, rare enough to be absent by chance.
        self._alerts.open(
            "one_class",
            f"All {self._label_count:,} late labels so far are {format_value(name)} and most "
            "events have none. If no label means another class, "
            "set events.default_label to that class",
        )
