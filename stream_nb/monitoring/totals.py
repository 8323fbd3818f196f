"""The sums of the messages that a worker has committed since it started."""

import threading
from collections import Counter, defaultdict

import numpy as np

from stream_nb.monitoring.feed import (
    LATENCY_BOUNDS_MS,
    Alert,
    Checkpoint,
    Message,
    Window,
    WorkerStatus,
)

WINDOW_SUM_FIELDS = ("events", "labelled", "late_labels", "tombstones", "lost", "latency_ms")
METRIC_SUM_FIELDS = ("correct", "majority_hits", "log_loss_sum", "brier_sum")
TABLE_FIELDS = ("rejects", "label_rejects", "join", "predicted", "missing", "unseen")
MAX_TABLE_KEYS = 100  # Further keys are counted under OVERFLOW_KEY.
OVERFLOW_KEY = "(other)"


class CommittedTotals:
    """Another thread must hold `lock` to read."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.status = WorkerStatus(worker="", time=0)
        self.open_alerts: list[Alert] = []
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.tables: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.latency_bins = np.zeros(len(LATENCY_BOUNDS_MS) + 1, np.int64)

    def add(self, message: Message) -> None:
        with self.lock:
            if isinstance(message, Alert) and message.state == "open":
                self._add_counts("alerts", {message.kind: 1})
                if message.kind == "feature" and message.feature:
                    self._add_counts("feature_alerts", {message.feature: 1})
            if isinstance(message, Checkpoint):
                self.open_alerts = message.alerts
            if isinstance(message, WorkerStatus):
                self.status = message
            if isinstance(message, Window):
                self._add_window(message)

    def _add_window(self, window: Window) -> None:
        for name in WINDOW_SUM_FIELDS:
            self.sums[name] += getattr(window, name)
        if metrics := window.tally:
            self.sums["posteriors"] += window.labelled - sum(metrics["unpredicted"].values())
            for name in METRIC_SUM_FIELDS:
                self.sums[name] += metrics[name]
            if audit := metrics.get("audit"):
                self.sums["audited"] += audit["labelled"] - sum(audit["unpredicted"].values())
                self.sums["audited_correct"] += audit["correct"]
            if window.rare_class:
                self._add_outcomes(window.rare_class.label, metrics["confusion"])
        for name in TABLE_FIELDS:
            self._add_counts(name, getattr(window, name))
        self.latency_bins += window.latency_bins or 0

    def _add_outcomes(self, positive: str, confusion: dict[str, dict[str, int]]) -> None:
        hit_count = confusion.get(positive, {}).get(positive, 0)
        predicted_count = sum(row.get(positive, 0) for row in confusion.values())
        self.sums["true_positives"] += hit_count
        self.sums["false_positives"] += predicted_count - hit_count
        self.sums["false_negatives"] += sum(confusion.get(positive, {}).values()) - hit_count

    def _add_counts(self, name: str, counts: dict[str, int]) -> None:
        table = self.tables[name]
        for key, count in counts.items():
            table[key if key in table or len(table) < MAX_TABLE_KEYS else OVERFLOW_KEY] += count
