"""Selects the labelled events that the error-rate detectors see."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.definitions.values import to_key
from stream_nb.model import Learner
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.error_drift import ErrorDriftDetector
from stream_nb.monitoring.feed import ErrorReference, Window
from stream_nb.pipeline import PipelineResult

MIN_MINORITY_EVENTS = 100


class ErrorRateMonitor:
    """A rare class has a detector of its own, since it can be missed entirely with little change in
    the overall error rate.

    A new model that answers only one class makes no errors on that class, which would be too low
    a reference. So with a rare class, or with labels that arrive by class (`has_default_label`),
    events count only if they were scored after the model had learned MIN_MINORITY_EVENTS.
    """

    def __init__(self, alerts: AlertTracker, model: Learner, has_default_label: bool) -> None:
        self._alerts, self._has_default_label = alerts, has_default_label
        self._detector = ErrorDriftDetector(alerts)
        self._class_detector: ErrorDriftDetector | None = None
        # The pending events that an untrained model has scored. None until it is trained.
        self._early_count = 0 if _is_trained(model) else None

    @property
    def labels(self) -> set[str | None]:
        return {detector.label for detector in self._list_detectors()}

    def update(self, model: Learner, window: Window) -> None:
        if self._early_count is not None:
            released_count = max(window.labelled, window.join.get("expired_events", 0))
            self._early_count = max(self._early_count - released_count, 0)
        elif _is_trained(model):
            self._early_count = window.waiting
        rare_label = window.rare_class.label if window.rare_class else None
        if self._early_count == 0 and rare_label not in self.labels:
            for detector in self._list_detectors():
                message = f"errors are now counted separately for {rare_label!r}"
                self._alerts.resolve("error_rate", message, label=detector.label)
            self._split_detectors(rare_label)

    def observe(self, result: PipelineResult, is_correct: NDArray[np.bool_]) -> None:
        """`is_correct` has an element for each labelled event that had a prediction."""
        is_error = ~is_correct
        if detector := self._class_detector:
            in_class = _find_class_events(result, detector.label, len(is_error))
            detector.observe(is_error[in_class])
            self._detector.observe(is_error[~in_class])
        elif self._early_count == 0 or not self._has_default_label:
            self._detector.observe(is_error)

    def list_references(self) -> list[ErrorReference]:
        return [detector.get_reference() for detector in self._list_detectors()]

    def restore(self, references: list[ErrorReference]) -> None:
        by_label = {reference.label: reference for reference in references}
        if not self._class_detector and (label := next(filter(None, by_label), None)):
            self._split_detectors(label)
        if by_label.keys() == self.labels:
            for detector in self._list_detectors():
                detector.restore_reference(by_label[detector.label])

    def _split_detectors(self, label: str | None) -> None:
        self._detector = ErrorDriftDetector(self._alerts, None, f"error rate outside {label!r}")
        description = f"share of {label!r} that the model misses"
        self._class_detector = ErrorDriftDetector(self._alerts, label, description)

    def _list_detectors(self) -> list[ErrorDriftDetector]:
        return [self._detector, *filter(None, [self._class_detector])]


def _find_class_events(result: PipelineResult, label: str | None, count: int) -> NDArray[np.bool_]:
    """Returns a mask over the `count` labelled events that had a prediction."""
    batch, known = result.training_batch, result.training_predictions.known
    codes, values = batch.labels
    if count < len(codes):
        codes = codes[batch.labels.get_learnable_mask(batch.weights) & (known > 0)]
    in_class = np.zeros(count, bool)
    for code, value in enumerate(values):
        if to_key(value) == label:
            in_class |= codes == code
    return in_class


def _is_trained(model: Learner) -> bool:
    """`learned` is used as the total because the class counts may decay."""
    counts = model.class_counts.values()
    return any(counts) and model.learned * (1 - max(counts) / sum(counts)) >= MIN_MINORITY_EVENTS
