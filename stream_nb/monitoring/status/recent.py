"""The headline figures of a group's recent feed."""

from dataclasses import dataclass
from typing import Any, Self

from stream_nb.definitions.values import format_value
from stream_nb.monitoring.rare_class import replace_positive_label
from stream_nb.monitoring.status.history import (
    BUCKET_MS,
    MINUTE_MS,
    RETENTION_MS,
    FeedHistory,
    WindowSums,
)
from stream_nb.monitoring.tally import Tally

RATE_PERIOD_MS = 10_000
MIN_FULLY_LABELLED_SHARE = 0.9
DELIVERY_DELAY_MS = 1_000  # The newest windows may not have arrived yet.


@dataclass(frozen=True)
class RecentMetrics:
    """The history's sums at `now`, computed once for both the summary and the verdict."""

    history: FeedHistory
    now: int
    complete_until: int  # Buckets before this time are complete.
    rate: float
    last_minute: WindowSums
    retained: WindowSums
    evaluation: Tally
    evaluation_minutes: int
    labelled_share: float | None  # In the period of `evaluation`.

    @classmethod
    def from_history(cls, history: FeedHistory, now: int) -> Self:
        complete_until = (now - DELIVERY_DELAY_MS) // BUCKET_MS * BUCKET_MS
        first = max(complete_until - RATE_PERIOD_MS, min(history.buckets, default=0))
        event_count = sum(
            bucket.event_count for bucket in history.get_buckets(first, complete_until)
        )
        evaluation_start = history.find_evaluation_start(now)
        last_minute = history.sum_since(now - MINUTE_MS)
        evaluation = (
            last_minute
            if evaluation_start == now - MINUTE_MS
            else history.sum_since(evaluation_start)
        )
        return cls(
            history,
            now,
            complete_until,
            1000 * event_count / max(complete_until - first, BUCKET_MS),
            last_minute,
            history.sum_since(now - RETENTION_MS),
            evaluation.metrics,
            -((evaluation_start - now) // MINUTE_MS),
            evaluation.metrics.compute_labelled_share(evaluation.events),
        )

    @property
    def reject_share(self) -> float | None:
        rejected = self.last_minute.rejects.total()
        return (
            rejected / (rejected + self.last_minute.events)
            if rejected or self.last_minute.events
            else None
        )

    @property
    def period(self) -> str:
        return (
            "last minute"
            if self.evaluation_minutes == 1
            else f"last {self.evaluation_minutes} minutes"
        )

    def summarize(self) -> dict[str, Any]:
        last_minute = self.last_minute
        return {
            "rate": self.rate,
            "latency_ms": last_minute.latency_ms / last_minute.latency_count
            if last_minute.latency_count
            else None,
            "rejected": last_minute.rejects.total(),
            "reject_share": self.reject_share,
            "period": self.period,
            "quality": summarize_quality(self.evaluation, self.history.positive_label)
            | {"labelled_share": self.labelled_share},
        }

    def describe_quality(self) -> str:
        label = self.history.positive_label
        metrics = replace_positive_label(self.evaluation.audit or self.evaluation, label)
        if label is not None and metrics.recall is not None:
            text = (
                f"For {format_value(label)}, the model's precision is {metrics.precision or 0:.1%} "
                f"and its recall {metrics.recall:.1%}."
            )
        else:
            text = (
                f"The model's accuracy is {metrics.accuracy or 0:.1%}; always answering the most "
                f"frequent class gives {metrics.majority_accuracy or 0:.1%}."
            )
        return f"{text} {self.describe_labelled_share()}".strip()

    def describe_labelled_share(self) -> str:
        """Returns "" if the figures cover nearly all events."""
        metrics = replace_positive_label(self.evaluation, self.history.positive_label)
        estimates = metrics.estimate_metrics()
        names = ["accuracy"] if metrics.positive_label is None else ["precision", "recall"]
        intervals = [
            f"{name} {estimates[name].low:.1%} to {estimates[name].high:.1%}"
            for name in names
            if name in estimates
        ]
        share = self.labelled_share
        if metrics.audit and intervals:
            return (
                f"The figures are estimated from an audit sample of {metrics.audit.predicted:,} "
                f"events (95% interval: {', '.join(intervals)})."
            )
        if share and share < MIN_FULLY_LABELLED_SHARE:
            return f"The figures cover only the {share:.1%} of events that have a label."
        return ""


def summarize_quality(metrics: Tally, positive_label: str | None) -> dict[str, Any]:
    """Uses the audit sample if there is one, since the other labelled events were selected."""
    metrics = replace_positive_label(metrics.audit or metrics, positive_label)
    names = ("positive_label", "precision", "recall", "average_precision", "positive_share")
    return {name: getattr(metrics, name) for name in names if positive_label is not None} | {
        "accuracy": metrics.accuracy,
        "baseline_accuracy": metrics.majority_accuracy,
        "log_loss": metrics.log_loss,
        "baseline_log_loss": metrics.prior_log_loss,
    }
