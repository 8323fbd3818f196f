"""Alert conditions on the sums in a worker's windows.

A condition needs a number of events as well as a duration, so it holds at any event rate.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from stream_nb.decisions import DecisionPolicy
from stream_nb.errors import CLASS_LIMIT
from stream_nb.labels.join import MAX_EVENT_BYTES
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.error_drift import compute_divergence
from stream_nb.monitoring.feed import AlertKind, Window
from stream_nb.monitoring.tally import Tally
from stream_nb.settings import Settings

MIN_PERIOD_MS = 20_000
MAX_REJECT_SHARE = 0.01
REJECT_PERIOD_MESSAGES = 500
MIN_REJECT_EVIDENCE = 12.0  # A share within the limit reaches it with probability e^-12.
MIN_BASELINE_ERRORS = 100
MIN_BALANCED_ACCURACY_GAIN = 0.1  # Over chance.
LAG_PERIOD_MS = 10_000
TOLERATED_LAG, TOLERATED_LAG_SECONDS, MAX_LAG_SECONDS = 100, 2, 60
LOSS_RESOLVE_MINUTES = 15
TARGET_PERIOD_MS = 60_000


class Condition(Protocol):
    def evaluate(self, window: Window) -> None:
        """Called for every report. A heartbeat is passed as an empty window."""


def create_conditions(settings: Settings, alerts: AlertTracker) -> list[Condition]:
    max_classes, max_pending = settings.model.max_classes, settings.events.max_pending
    memory_limit = f"the limit of {MAX_EVENT_BYTES // 2**30} GiB per worker"
    pending_limit = f"events.max_pending = {max_pending:,}" if max_pending else memory_limit
    return [
        RejectCondition("rejects", alerts),
        RejectCondition("label_rejects", alerts),
        LagCondition(alerts),
        BaselineCondition(alerts),
        LossCondition(
            "lost_input",
            alerts,
            lambda window: window.lost,
            "Kafka deleted {:,} input offsets before they were read. Raise the input's retention",
        ),
        LossCondition(
            "refused_labels",
            alerts,
            _count_refused_labels,
            f"{{:,}} labels were not learned, because the model has reached model.max_classes = "
            f"{max_classes:,}. Check that the label is not an id or a measurement",
        ),
        LossCondition(
            "expired_by_size",
            alerts,
            lambda window: window.join.get("expired_by_size", 0),
            f"{{:,}} events stopped waiting for their labels early, because {pending_limit} was "
            "reached. Add workers, or shorten events.label_wait",
        ),
        LossCondition(
            "labels_deleted",
            alerts,
            lambda window: window.join.get("labels_deleted", 0),
            "{:,} events did not get events.default_label, because Kafka may have deleted their "
            "labels before they were read. Raise the retention of kafka.labels",
        ),
    ]


def _count_refused_labels(window: Window) -> int:
    reject_counts = (table.get(CLASS_LIMIT, 0) for table in (window.rejects, window.label_rejects))
    return window.join.get("refused_labels", 0) + sum(reject_counts)


class LossCondition:
    """Opens at the first loss, and resolves after LOSS_RESOLVE_MINUTES without another."""

    def __init__(
        self,
        kind: AlertKind,
        alerts: AlertTracker,
        count_losses: Callable[[Window], int],
        template: str,
    ) -> None:
        self._kind, self._alerts = kind, alerts
        self._count_losses, self._template = count_losses, template

    def evaluate(self, window: Window) -> None:
        alert = self._alerts.get_open(self._kind)
        if count := self._count_losses(window):
            total = count + (round(alert.after or 0) if alert else 0)
            self._alerts.open(self._kind, self._template.format(total), after=total)
        elif alert and window.time - alert.time >= LOSS_RESOLVE_MINUTES * 60_000:
            cause = alert.message.partition(". ")[0]
            self._alerts.resolve(self._kind, f"{cause}. None in {LOSS_RESOLVE_MINUTES} minutes")


class RejectCondition:
    """Opens once a period's share of rejects is significantly above MAX_REJECT_SHARE, and resolves
    after a whole period within it."""

    def __init__(self, kind: Literal["rejects", "label_rejects"], alerts: AlertTracker) -> None:
        self._kind, self._alerts = kind, alerts
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._message_count = self._started_at = 0

    def evaluate(self, window: Window) -> None:
        rejects: Mapping[str, int] = getattr(window, self._kind)
        if self._kind == "rejects":
            noun, message_count = "events", window.events + sum(rejects.values())
        else:
            noun, message_count = "late labels", window.late_labels
        if not message_count:
            return
        self._started_at = self._started_at or window.time
        self._message_count += message_count
        self._reasons.update(rejects)
        self._examples |= window.examples
        share = self._reasons.total() / self._message_count
        text = f"{share:.1%} of the last {self._message_count:,} {noun} were rejected"
        if share > MAX_REJECT_SHARE and (
            self._message_count * compute_divergence(share, MAX_REJECT_SHARE) > MIN_REJECT_EVIDENCE
        ):
            ((reason, _),) = self._reasons.most_common(1)
            example = self._examples.get(reason, reason)
            self._alerts.open(self._kind, f"{text}. For example: {example}", after=share)
        if (
            self._message_count >= REJECT_PERIOD_MESSAGES
            and window.time - self._started_at >= MIN_PERIOD_MS
        ):
            if share <= MAX_REJECT_SHARE:
                self._alerts.resolve(self._kind, text, after=share)
            elif not self._alerts.get_open(self._kind):
                return  # A share just above the limit needs a longer period.
            self._reasons, self._message_count, self._started_at = Counter(), 0, 0


def is_lag_tolerable(lag: float, rate: float) -> bool:
    return lag <= max(TOLERATED_LAG, TOLERATED_LAG_SECONDS * rate)


class LagCondition:
    """Compares the minimum lag of three periods, since every burst of input causes a spike."""

    def __init__(self, alerts: AlertTracker) -> None:
        self._alerts = alerts
        self._min_lags: deque[float] = deque(maxlen=3)
        self._min_lag, self._message_count, self._started_at = math.inf, 0, 0

    def evaluate(self, window: Window) -> None:
        self._started_at = self._started_at or window.time
        self._min_lag = min(self._min_lag, window.lag)
        self._message_count += window.events + window.late_labels + sum(window.rejects.values())
        if (elapsed_ms := window.time - self._started_at) >= LAG_PERIOD_MS:
            self._min_lags.append(self._min_lag)
            self._evaluate_period(window.lag, 1000 * self._message_count / elapsed_ms)
            self._min_lag, self._message_count, self._started_at = math.inf, 0, window.time

    def _evaluate_period(self, lag: int, rate: float) -> None:
        if is_lag_tolerable(self._min_lag, rate):
            self._alerts.resolve("lag", "the worker has caught up with its input", after=lag)
            return
        if len(self._min_lags) < 3:
            return
        first, second, third = self._min_lags
        text = f"A worker is {lag:,} messages behind, and handles {rate:,.0f} a second"
        advice = f"{text}. Add workers or partitions"
        if 0 < first < second < third:
            self._alerts.open("lag", advice, measure="growing", after=lag)
        elif third >= first and lag > MAX_LAG_SECONDS * rate:
            self._alerts.open("lag", advice, measure="constant", after=lag)
        elif third < first and self._alerts.get_open("lag"):
            self._alerts.open("lag", text, measure="shrinking", after=lag)


class TargetPrecisionCondition:
    """Changes state only once the target has been reachable, or not, for TARGET_PERIOD_MS."""

    def __init__(self, alerts: AlertTracker) -> None:
        self._alerts, self._is_reachable, self._changed_at = alerts, True, alerts.get_time_ms()

    def evaluate(self, policy: DecisionPolicy) -> None:
        status, now = policy.get_threshold_status(), self._alerts.get_time_ms()
        is_reachable = status is None or status.is_reachable or status.precision is None
        if is_reachable != self._is_reachable:
            self._is_reachable, self._changed_at = is_reachable, now
        if now - self._changed_at < TARGET_PERIOD_MS:
            return
        if status and status.precision is not None and not is_reachable:
            self._alerts.open(
                "target_precision",
                f"No threshold gives decision.target_precision = "
                f"{policy.settings.target_precision}. The highest precision on recent labels is "
                f"{status.precision:.1%}",
                after=status.precision,
            )
        else:
            self._alerts.resolve("target_precision", "decision.target_precision is reachable")


class BaselineCondition:
    """With a rare class, a useful model can lose to the baseline on accuracy and on log loss. So
    its balanced accuracy must also be near chance, and a period lasts until the baseline has made
    MIN_BASELINE_ERRORS."""

    def __init__(self, alerts: AlertTracker) -> None:
        self._alerts, self._metrics, self._started_at = alerts, Tally(), 0

    def evaluate(self, window: Window) -> None:
        if not window.tally:
            return
        self._started_at = self._started_at or window.time
        self._metrics += Tally.from_record(window.tally)
        metrics = self._metrics.audit or self._metrics  # Only the audit sample is unbiased.
        if (
            metrics.predicted - metrics.majority_hits < MIN_BASELINE_ERRORS
            or window.time - self._started_at < MIN_PERIOD_MS
        ):
            return
        self._metrics, self._started_at = Tally(), 0
        text = (
            f"the model's accuracy on the last {metrics.predicted:,} labels was "
            f"{metrics.accuracy:.1%}; always answering the most frequent class gives "
            f"{metrics.majority_accuracy:.1%}"
        )
        gain = (metrics.balanced_accuracy or 0) - 1 / max(len(metrics.support), 2)
        hit_margin = (metrics.correct - metrics.majority_hits) / (
            metrics.predicted - metrics.majority_hits
        )
        loss_margin = metrics.prior_log_loss_sum - metrics.log_loss_sum
        if hit_margin <= 0 and loss_margin <= 0 and gain < MIN_BALANCED_ACCURACY_GAIN:
            self._alerts.open("baseline", f"Check the features and the label: {text}")
        elif (  # Stricter than the opposite, so that noise does not toggle the alert.
            hit_margin > 0.2
            or loss_margin > 0.05 * metrics.prior_log_loss_sum
            or gain > 2 * MIN_BALANCED_ACCURACY_GAIN
        ):
            self._alerts.resolve("baseline", text)
