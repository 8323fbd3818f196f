"""A group's verdict: whether its workers report, and which of their alerts are open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from stream_nb.definitions.values import format_list
from stream_nb.monitoring.alerts.conditions import LAG_PERIOD_MS, is_lag_tolerable
from stream_nb.monitoring.feed import Alert, AlertKind
from stream_nb.monitoring.status.history import HEARTBEAT_TIMEOUT_MS, MIN_LABELS
from stream_nb.monitoring.status.recent import RecentMetrics

type Level = Literal["good", "waiting", "warning", "bad"]

# In descending order of severity, and a cause before its effects.
TITLES: dict[AlertKind, tuple[Level, str]] = {
    "lost_input": ("bad", "Input was lost"),
    "labels_deleted": ("bad", "Labels were lost"),
    "expired_by_size": ("bad", "Events are dropped before their labels arrive"),
    "lag": ("warning", "Lag is growing"),
    "refused_labels": ("warning", "Labels are refused"),
    "rejects": ("warning", "Messages are being rejected"),
    "label_rejects": ("warning", "Late labels are being rejected"),
    "unmatched_labels": ("warning", "Labels match no event"),
    "no_labels": ("warning", "No labels are arriving"),
    "missing_feature": ("warning", "A feature has no values"),
    "one_class": ("warning", "Only one class is being learned"),
    "error_rate": ("warning", "The model makes more errors"),
    "feature": ("warning", "Drift"),
    "target_precision": ("warning", "The target precision is out of reach"),
    "baseline": ("warning", "No better than the baseline"),
}
LAG_TITLES = {"constant": "Far behind the input", "shrinking": "Catching up"}
MAX_NAMED_FEATURES = 6
MAX_RECORDS_PER_COMMIT = 4


@dataclass(frozen=True)
class Diagnostic:
    level: Level
    title: str
    detail: str


@dataclass(frozen=True)
class Verdict:
    healthy: bool
    is_live: bool  # Whether the feed's figures are current.
    diagnostics: list[Diagnostic]  # The most severe first, and never empty.
    worker_count: int
    lag: int | None  # None if no recent report gives the group's position.
    learned: int | None
    alerts: list[Alert]  # Those that are open.


def compute_verdict(recent: RecentMetrics) -> Verdict:
    history, alerts = recent.history, recent.history.list_open_alerts()
    outage = _check_liveness(recent)
    diagnostics = (
        [outage, *_describe_alerts(alerts, recent.now)]
        if outage
        else [
            *_check_silent_workers(recent),
            *_describe_alerts(alerts, recent.now),
            *_check_backlog(recent, alerts),
        ]
    ) or [_describe_running_group(recent)]
    return Verdict(
        healthy=diagnostics[0].level == "good",
        is_live=outage is None,
        diagnostics=diagnostics,
        worker_count=len(history.list_live_workers(recent.now)),
        lag=history.get_lag(recent.now),
        learned=history.learned,
        alerts=alerts,
    )


def _check_liveness(recent: RecentMetrics) -> Diagnostic | None:
    """Returns why the feed has no current data, or None if it has."""
    history, offsets = recent.history, recent.history.offsets
    if history.list_live_workers(recent.now):
        return None
    if starting := _check_starting_worker(recent):
        return starting
    if history.last_report_at is None and offsets.feed_end is None:
        detail = "No worker of this group has reported. Start one with “stream-nb run”."
        return Diagnostic("waiting", "No data yet", detail)
    if history.last_report_at is None and offsets.feed_end == 0:
        detail = (
            "It has created the group's topics and is compiling the model. If this lasts for more "
            "than two minutes, read its log."
        )
        return Diagnostic("waiting", "A worker is starting", detail)
    if history.stopped_at is not None:
        elapsed = _format_duration(recent.now - history.stopped_at)
        detail = f"The last one stopped cleanly {elapsed} ago. Start one with “stream-nb run”."
        return Diagnostic("waiting", "No worker is running", detail)
    blocked_count = (offsets.feed_end or 0) - (offsets.feed_stable_end or 0)
    if blocked_count > MAX_RECORDS_PER_COMMIT:
        detail = (
            "It stopped in the middle of a commit. Other workers are reporting, and their reports "
            "appear once Kafka has ended its transaction (kafka.transaction_timeout_ms)."
        )
        return Diagnostic("warning", "A worker is silent", detail)
    cause = (
        f"The last report came {_format_duration(recent.now - history.last_report_at)} ago."
        if history.last_report_at
        else "No worker has reported recently."
    )
    advice = "Check that a worker is running, and that its clock agrees with this machine's."
    return Diagnostic("bad", "The feed is stale", f"{cause} {advice}")


def _check_starting_worker(recent: RecentMetrics) -> Diagnostic | None:
    starting = recent.history.last_starting
    if starting is None or recent.now - starting.time >= HEARTBEAT_TIMEOUT_MS:
        return None
    return Diagnostic("waiting", "A worker is starting", f"It is waiting for {starting.reason}.")


def _check_silent_workers(recent: RecentMetrics) -> Iterator[Diagnostic]:
    partitions = {
        partition
        for worker in recent.history.workers.values()
        if recent.now - worker.time >= HEARTBEAT_TIMEOUT_MS
        for partition in worker.partitions
    }
    if partitions:
        numbers = ", ".join(map(str, sorted(partitions)))
        detail = f"No other worker has taken over its partitions yet: {numbers}."
        yield Diagnostic("warning", "A worker is silent", detail)
        yield from filter(None, [_check_starting_worker(recent)])


def _describe_alerts(alerts: list[Alert], now: int) -> Iterator[Diagnostic]:
    for kind, (level, title) in TITLES.items():
        if not (matches := [alert for alert in alerts if alert.kind == kind]):
            continue
        first, *others = matches
        detail = f"{first.message}. Open for {_format_duration(now - first.opened_at)}."
        if names := [alert.feature for alert in others if alert.feature]:
            detail += f" Also affected: {format_list(names, MAX_NAMED_FEATURES)}."
        yield Diagnostic(level, LAG_TITLES.get(first.measure or "", title), detail)


def _check_backlog(recent: RecentMetrics, alerts: list[Alert]) -> Iterator[Diagnostic]:
    """A lag that has opened no alert is either shrinking, or too recent to have a trend."""
    buckets = recent.history.get_buckets(recent.now - LAG_PERIOD_MS, recent.now)
    lag = recent.history.get_lag(recent.now) or 0
    min_lag = min([lag, *(bucket.lag for bucket in buckets if bucket.lag is not None)])
    if not is_lag_tolerable(min_lag, recent.rate) and all(alert.kind != "lag" for alert in alerts):
        speed = f", and handles {recent.rate:,.0f} a second" if recent.rate >= 1 else ""
        yield Diagnostic("waiting", "Catching up", f"The group is {lag:,} messages behind{speed}.")


def _describe_running_group(recent: RecentMetrics) -> Diagnostic:
    evaluation = recent.evaluation
    if not recent.history.learned:
        if not recent.retained.events:
            detail = "A worker is running, and waits for events."
            return Diagnostic("waiting", "No data yet", detail)
        detail = "Events are arriving, but the model can predict only after it has learned a label."
        return Diagnostic("waiting", "No label yet", detail)
    activity = (
        "Keeping up with the input" if recent.last_minute.events else "No event in the last minute"
    )
    quality = (
        "There are too few labels to evaluate the model."
        if evaluation.predicted < MIN_LABELS
        else recent.describe_quality()
    )
    return Diagnostic("good", "Healthy", f"{activity}, and no alert is open. {quality}")


def _format_duration(milliseconds: int) -> str:
    seconds = max(milliseconds, 0) // 1000
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7_200 else f"{seconds // 3_600:,} h"
