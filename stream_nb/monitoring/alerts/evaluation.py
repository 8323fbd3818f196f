"""Evaluates all of a worker's alert conditions, and carries their state across restarts."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_nb.model import Learner
from stream_nb.monitoring.alerts.absence import LabelCondition, MissingFeatureCondition
from stream_nb.monitoring.alerts.conditions import create_conditions
from stream_nb.monitoring.alerts.error_rates import ErrorRateMonitor
from stream_nb.monitoring.alerts.one_class import OneClassDetector
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.feature_drift import FeatureDriftDetector
from stream_nb.monitoring.feed import Checkpoint, Window, WorkerStatus
from stream_nb.pipeline import PipelineResult
from stream_nb.settings import Settings

RATE_PERIOD_MS = 1_000


class AlertEvaluator:
    def __init__(self, settings: Settings, model: Learner, alerts: AlertTracker) -> None:
        self._alerts, self._model = alerts, model
        self._labels = LabelCondition(settings, alerts)
        self._missing = MissingFeatureCondition(alerts, model)
        self._conditions = [*create_conditions(settings, alerts), self._labels, self._missing]
        self._one_class_detector = OneClassDetector(settings, alerts)
        self._feature_detector = FeatureDriftDetector(model.schema, alerts)
        self._errors = ErrorRateMonitor(alerts, model, settings.events.default_label is not None)
        self._event_count, self._rate_started_at = 0, alerts.get_time_ms()

    def set_model(self, model: Learner) -> None:
        if model.schema.kinds != self._model.schema.kinds:  # A vector's length became known.
            self._feature_detector = FeatureDriftDetector(model.schema, self._alerts)
        self._model = self._missing.model = model

    def observe(self, result: PipelineResult, is_correct: NDArray[np.bool_]) -> None:
        """`is_correct` has an element for each labelled event that had a prediction."""
        if len(is_correct):
            self._errors.observe(result, is_correct)
        self._feature_detector.observe(result.events, self._model)
        self._one_class_detector.observe(result, self._model)

    def evaluate_window(self, window: Window) -> None:
        for condition in self._conditions:
            condition.evaluate(window)
        self._errors.update(self._model, window)
        self._event_count += window.events
        if (elapsed_ms := window.time - self._rate_started_at) >= RATE_PERIOD_MS:
            self._feature_detector.set_event_rate(1000 * self._event_count / elapsed_ms)
            self._event_count, self._rate_started_at = 0, window.time

    def create_checkpoint(self, status: WorkerStatus) -> Checkpoint:
        return Checkpoint(
            worker=status.worker,
            time=status.time,
            partitions=status.partitions,
            alerts=self._alerts.list_open(),
            error_references=self._errors.list_references(),
            label_history=self._labels.history,
        )

    def restore(self, checkpoints: Iterable[Checkpoint]) -> None:
        """`checkpoints` are those of the previous owners of newly assigned partitions."""
        features = {None, *map(str, self._model.schema.kinds)}
        for checkpoint in checkpoints:
            self._errors.restore(checkpoint.error_references)
            self._alerts.restore_alerts(
                alert
                for alert in checkpoint.alerts
                if alert.feature in features and alert.label in self._errors.labels
            )
            if checkpoint.label_history.event_count > self._labels.history.event_count:
                self._labels.history = checkpoint.label_history
