"""Alert conditions on what should arrive and does not: labels, and a feature's values."""

import math
from collections import Counter

from stream_nb.model import Learner
from stream_nb.monitoring.alerts.conditions import MIN_PERIOD_MS
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.feed import LabelHistory, Window
from stream_nb.settings import Settings

MIN_GAP_EVENTS = 200
# A gap in which this many values were expected occurs by chance with probability e^-20.
MIN_EXPECTED_VALUES = 20
LONGEST_GAP_FACTOR = 3  # For labels that arrive in batches.
MIN_UNMATCHED_LABELS = 100
MIN_LABELS_FOR_CAUSE = 5
MAX_TOKENS_PER_VALUE = 100  # Assumed where the model has counted tokens, not events.


class LabelCondition:
    """Measures the gap, in events, since a label was last matched to an event. A default label
    does not count. `history` is stored in each checkpoint."""

    def __init__(self, settings: Settings, alerts: AlertTracker) -> None:
        self._events, self._topic = settings.events, settings.require_kafka().labels
        self._alerts = alerts
        self.history = LabelHistory()

    def evaluate(self, window: Window) -> None:
        history, expired_count = self.history, window.join.get("expired_events", 0)
        label_count = window.join.get("matched_labels", 0) if self._topic else window.labelled
        history.event_count += window.events
        if label_count:
            self._end_gap(label_count)
            return
        history.gap_started_at = history.gap_started_at or window.time
        history.gap_events += window.events
        history.gap_expired += expired_count
        if self._topic:
            known_count = sum(window.label_rejects.values()) + sum(
                window.join.get(name, 0) for name in ("duplicate_labels", "corrected_labels")
            )
            history.gap_unmatched += max(window.late_labels - known_count, 0)
        if window.time - history.gap_started_at >= MIN_PERIOD_MS and self._is_gap_too_long():
            self._open_alert()

    def _end_gap(self, label_count: int) -> None:
        history = self.history
        if history.label_count:  # The first gap measures the labels' delay, not their spacing.
            decay = math.exp(-history.gap_events / (10 * history.longest_gap + 1))
            history.longest_gap = max(history.longest_gap * decay, history.gap_events)
        history.label_count += label_count
        history.gap_events = history.gap_expired = history.gap_unmatched = 0
        history.gap_started_at = 0
        self._alerts.resolve("no_labels", "labels are arriving")
        self._alerts.resolve("unmatched_labels", "late labels are matching their events")

    def _is_gap_too_long(self) -> bool:
        history = self.history
        if history.gap_unmatched >= MIN_UNMATCHED_LABELS:
            return True
        if not history.label_count:  # A late label is overdue only once its wait has ended.
            return (history.gap_expired if self._topic else history.gap_events) >= MIN_GAP_EVENTS
        mean_gap = (history.event_count - history.gap_events) / history.label_count
        # With few labels the mean is uncertain. This keeps a false alert at e^-MIN_EXPECTED_VALUES.
        factor = history.label_count * math.expm1(MIN_EXPECTED_VALUES / (history.label_count + 4))
        return history.gap_events >= max(
            MIN_GAP_EVENTS,
            max(factor, MIN_EXPECTED_VALUES) * mean_gap,
            LONGEST_GAP_FACTOR * history.longest_gap,
        )

    def _open_alert(self) -> None:
        history, fields = self.history, self._events
        if history.gap_unmatched >= MIN_LABELS_FOR_CAUSE:
            self._alerts.resolve("no_labels", "labels are arriving, but they match no event")
            self._alerts.open(
                "unmatched_labels",
                f"None of the last {history.gap_unmatched:,} late labels matched an event. Check "
                f"that their field {fields.id!r} (events.id) has the same ids as the events'",
            )
            return
        cause = (
            f"No label has arrived on {self._topic} (kafka.labels) during the last "
            f"{history.gap_events:,} events"
            if self._topic
            else f"None of the last {history.gap_events:,} events had a value in the label field "
            f"{fields.label!r} (events.label)"
        )
        advice = "the labels' producer" if history.label_count else "that name in the settings"
        self._alerts.open("no_labels", f"{cause}. Check {advice}")


class MissingFeatureCondition:
    """Measures the gap, in events, since each feature last had a value. The limit depends on how
    often the feature had one before, so a sparse feature raises no alert."""

    def __init__(self, alerts: AlertTracker, model: Learner) -> None:
        self._alerts, self.model = alerts, model
        self._event_count = 0
        self._missing_counts: Counter[str] = Counter()
        self._gaps: dict[str, int] = {}
        self._learned_shares: dict[str, float] = {}

    def evaluate(self, window: Window) -> None:
        if not window.events:
            return
        self._event_count += window.events
        self._missing_counts.update(window.missing)
        self._gaps = {
            name: self._gaps.get(name, 0) + count
            for name, count in window.missing.items()
            if count == window.events
        }
        for alert in self._alerts.list_open("missing_feature"):
            if alert.feature not in self._gaps:
                message = f"the feature {alert.feature!r} has values"
                self._alerts.resolve("missing_feature", message, feature=alert.feature)
        for name, gap in self._gaps.items():
            if gap >= MIN_GAP_EVENTS and not self._alerts.get_open("missing_feature", name):
                self._evaluate_gap(name, gap)

    def _evaluate_gap(self, name: str, gap: int) -> None:
        present_count = self._event_count - self._missing_counts[name]
        share = present_count / (self._event_count - gap + MIN_GAP_EVENTS)
        if not (share := share or self._get_learned_share(name)):
            message = f"The feature {name!r} has never had a value. Check its name in [features]"
        elif gap * share >= 2 * MIN_EXPECTED_VALUES:  # Twice, since `share` is an estimate.
            message = f"The feature {name!r} has stopped having values. Check the events' producer"
        else:
            return
        self._alerts.open("missing_feature", message, feature=name)

    def _get_learned_share(self, name: str) -> float:
        if name not in self._learned_shares:
            summary = self.model.describe(name, 1)
            weights = summary.totals
            total = sum(self.model.class_counts.values())
            if self.model.schema.kinds[name] in ("multinomial", "complement"):
                total *= MAX_TOKENS_PER_VALUE
            self._learned_shares[name] = min(float(weights.sum()) / total, 1) if total else 0
        return self._learned_shares[name]
