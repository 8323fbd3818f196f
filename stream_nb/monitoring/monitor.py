"""A worker's reporting: the metrics feed, the progress log and the HTTP endpoints.

The log and the endpoints receive a message only after it is committed, so all three agree.
"""

import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_nb.decisions import DecisionPolicy
from stream_nb.definitions.kinds import get_limit_option
from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.model import EventBatch, LabelColumn, Learner, Predictions
from stream_nb.monitoring.alerts.conditions import TargetPrecisionCondition
from stream_nb.monitoring.alerts.evaluation import AlertEvaluator
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.error_drift import ErrorDriftDetector
from stream_nb.monitoring.drift.feature_drift import FeatureDriftDetector
from stream_nb.monitoring.drift.sampling import DEFAULT_STRIDE, SAMPLE_SIZE, hash_values
from stream_nb.monitoring.evaluator import PrequentialEvaluator
from stream_nb.monitoring.feed import (
    HEARTBEAT_SECONDS,
    Heartbeat,
    Message,
    Window,
    encode_message,
)
from stream_nb.monitoring.health import WorkerHealth
from stream_nb.monitoring.progress import ProgressLogger
from stream_nb.monitoring.rare_class import RareClassMonitor
from stream_nb.monitoring.status.connection import FeedConnection
from stream_nb.monitoring.totals import CommittedTotals
from stream_nb.monitoring.windows import WindowAccumulator, encode_window, get_status_fields
from stream_nb.pipeline import PipelineResult
from stream_nb.records import RecordBatch, TopicPartition, get_partition_numbers
from stream_nb.settings import Settings

CHECKPOINT_INTERVAL_MS = 10_000


class Monitor:
    """Without `feed`, it neither restores alerts nor announces that the worker is starting."""

    def __init__(
        self,
        settings: Settings,
        worker_id: str,
        feed: FeedConnection | None = None,
        clock: Callable[[], int] = get_time_ms,
    ) -> None:
        self._settings, self._kafka = settings, settings.require_kafka()
        self._worker_id, self._feed, self._clock = worker_id, feed, clock
        self._health, self._totals = WorkerHealth(), CommittedTotals()
        self._progress = ProgressLogger(self._totals, self._kafka.rejects)
        self._alerts = AlertTracker(worker_id, clock)
        self._alert_evaluator: AlertEvaluator | None = None
        self._target_condition = TargetPrecisionCondition(self._alerts)
        self._rare_class = RareClassMonitor(settings)
        self._threshold_record: dict[str, Any] | None = None  # Of the last checkpoint.
        self._partitions: list[int] = []
        self._is_stopping = False
        self._endpoints = None
        if (port := settings.monitoring.port) is not None:
            from stream_nb.monitoring.endpoints import MonitoringEndpoints
            from stream_nb.monitoring.exporter import PrometheusExporter

            exporter = PrometheusExporter(self._kafka.group, self._totals, self._health)
            self._endpoints = MonitoringEndpoints(
                settings.monitoring.host, port, exporter, self._health
            )
        if feed:
            feed.start_sending_status(worker_id, self._health)

    def set_waiting(self, dependency: str) -> None:
        """Fails the readiness check, naming `dependency`, until `resume` or `on_commit`."""
        self._health.record_activity()
        self._health.waiting_for = dependency

    def resume(
        self, model: Learner, topic_partitions: list[TopicPartition], policy: DecisionPolicy
    ) -> None:
        """Starts a task, possibly with a new `model` object, and discards uncommitted counts."""
        self._model, positive_label = model, self._settings.decision.positive_label
        self._evaluator = PrequentialEvaluator(model.class_counts, positive_label)
        self._restore_alerts(get_partition_numbers(topic_partitions))
        self._policy = policy
        policy.restore(self._threshold_record)
        self._window, self._opened_at = WindowAccumulator(model), time.monotonic()
        self._published_at, self._next_checkpoint_at = -HEARTBEAT_SECONDS, 0
        self._uncommitted_messages: list[Message] = []
        self._health.record_activity()
        self._health.waiting_for = None

    def _restore_alerts(self, partitions: list[int]) -> None:
        """Alerts belong to partitions, and move with them."""
        self._alerts.on_abort()
        if not partitions:
            self._alerts.release()
        if not (self._alert_evaluator and partitions):
            self._alert_evaluator = AlertEvaluator(self._settings, self._model, self._alerts)
        self._alert_evaluator.set_model(self._model)
        if self._feed and (new_partitions := set(partitions) - set(self._partitions)):
            open_count = len(self._alerts.list_open())
            checkpoints = self._feed.read_checkpoints(new_partitions)
            self._alert_evaluator.restore(checkpoints)
            for checkpoint in checkpoints:
                self._threshold_record = self._threshold_record or checkpoint.threshold
            self._progress.log_restored_alerts(self._alerts.list_open()[open_count:])
        self._partitions = partitions

    def observe(
        self, result: PipelineResult, records: RecordBatch, label_records: RecordBatch
    ) -> None:
        """`result` is that of `records` and `label_records`. Records that were polled together may
        all have the timestamp of the first."""
        assert self._alert_evaluator
        evaluation = self._evaluator.evaluate(result)
        self._window.metrics += evaluation.tally
        self._window.add(result, records, label_records)
        self._alert_evaluator.observe(result, evaluation.is_correct)

    def count(self, name: str, amount: int) -> None:
        """`name` is "tombstones", "late_labels", or "lost" for offsets that retention deleted."""
        self._window.counts[name] += amount

    def mark_stopping(self) -> None:
        """Makes the next commit publish a heartbeat with `stopped` set."""
        self._is_stopping = True

    def is_report_due(self) -> bool:
        """Whether a message is due although no input offset has advanced."""
        self._health.record_activity()
        now = time.monotonic()
        if self._window or self._alerts.has_transitions or self._is_stopping:
            return True
        self._opened_at = now  # The next window excludes idle time.
        return now - self._published_at >= HEARTBEAT_SECONDS

    def close_window(
        self, lag: int, waiting: int, positions: Mapping[TopicPartition, int]
    ) -> list[bytes]:
        """Returns the feed's records for the transaction that is about to commit."""
        assert self._alert_evaluator
        now, self._closed_at = self._clock(), time.monotonic()
        offsets = [offset for key, offset in positions.items() if key.topic == self._kafka.input]
        status = Heartbeat(
            worker=self._worker_id,
            time=now,
            rare_class=self._rare_class.update(self._model, self._window.metrics, now),
            partitions=self._partitions,
            lag=lag,
            offset_sum=sum(offsets) if len(offsets) == len(self._partitions) else None,
            waiting=waiting,
            learned=self._model.learned,
            overflow=float(sum(self._model.get_overflow().values())),
        )
        report = (
            self._window.close(status, self._closed_at - self._opened_at)
            if self._window
            else status
        )
        self._window = WindowAccumulator(self._model)  # Scoring continues during the commit.
        self._alert_evaluator.evaluate_window(
            report if isinstance(report, Window) else Window(**get_status_fields(status))
        )
        self._target_condition.evaluate(self._policy)
        transitions = self._alerts.publish_transitions()
        self._uncommitted_messages = [report, *transitions]
        if transitions or self._is_stopping or now >= self._next_checkpoint_at:
            checkpoint = self._alert_evaluator.create_checkpoint(status)
            checkpoint.threshold = self._threshold_record = self._policy.to_record()
            self._uncommitted_messages.append(checkpoint)
            self._next_checkpoint_at = now + CHECKPOINT_INTERVAL_MS
        if self._is_stopping:
            self._uncommitted_messages.append(replace(status, stopped=True))
        records = encode_window(report) if isinstance(report, Window) else [encode_message(report)]
        return [*records, *map(encode_message, self._uncommitted_messages[1:])]

    def on_commit(self) -> None:
        overflow = self._totals.status.overflow
        for message in self._uncommitted_messages:
            self._totals.add(message)
            self._progress.log_message(message)
        if self._totals.status.overflow > overflow:
            for name in self._model.get_overflow():
                option = get_limit_option(self._model.schema.kinds[name])
                self._progress.warn_of_overflow(str(name), option)
        self._uncommitted_messages = []
        self._alerts.on_commit()
        self._opened_at = self._published_at = self._closed_at
        self._health.record_activity()
        self._health.waiting_for = None

    def close(self) -> None:
        self._progress.close()
        if self._feed:
            self._feed.close()
        if self._endpoints:
            self._endpoints.close()


@cache
def precompile_monitoring() -> None:
    """Compiles the kernels now. On first use, compiling could time out an open transaction."""
    row_count = SAMPLE_SIZE * DEFAULT_STRIDE
    batch = EventBatch.from_columns(np.zeros((row_count, 0)), []).with_labels(
        LabelColumn(np.zeros(row_count, np.int64), ["a"])
    )
    ones, learner = np.ones(row_count, np.int64), Learner(ModelOptions(), {})
    predictions = Predictions(["a"], np.ones((row_count, 1)), ones, ones)
    result = PipelineResult({}, ones, batch, predictions, batch, predictions)
    alerts, no_records = AlertTracker("", get_time_ms), RecordBatch.create_empty()
    ErrorDriftDetector(alerts).observe(~PrequentialEvaluator().evaluate(result).is_correct)
    FeatureDriftDetector(learner.schema, alerts).observe(batch, learner)
    WindowAccumulator(learner).add(result, no_records, no_records)
    hash_values([], 0)
