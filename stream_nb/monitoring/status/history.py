"""The group's recent feed, aggregated into time buckets."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.monitoring.feed import (
    Alert,
    AlertKey,
    Checkpoint,
    Heartbeat,
    Message,
    Starting,
    Window,
    WorkerStatus,
)
from stream_nb.monitoring.status.offsets import GroupOffsets
from stream_nb.monitoring.tally import Tally

RETENTION = timedelta(minutes=15)
RETENTION_MS = round(RETENTION.total_seconds() * 1000)
MINUTE_MS = 60_000
BUCKET_MS = 2_000
HEARTBEAT_TIMEOUT_MS = 12_000  # Four heartbeats.
MAX_REPORT_INTERVAL_MS = 6_000  # Two heartbeats.
MIN_LABELS, MIN_POSITIVES = 200, 100
MAX_RETAINED_CLASSES = 10
MAX_ALERTS = 100


@dataclass
class WindowSums:
    events: int = 0
    latency_ms: float = 0.0
    latency_count: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    join: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    metrics: Tally = field(default_factory=Tally)

    @classmethod
    def from_window(cls, window: Window) -> Self:
        return cls(
            window.events,
            window.latency_ms,
            sum(window.latency_bins),
            Counter(window.rejects) + Counter(window.label_rejects),
            Counter(window.join),
            Counter(window.missing),
            Counter(window.unseen),
            Tally.from_record(window.tally) if window.tally else Tally(),
        )

    def __iadd__(self, other: WindowSums) -> Self:
        for name, total in vars(self).items():
            total += getattr(other, name)
            setattr(self, name, total)
        return self


@dataclass
class TimeBucket:
    sums: WindowSums = field(default_factory=WindowSums)
    event_count: float = 0.0  # Each window's count is distributed over its duration.
    is_reported: bool = False  # Whether a worker is known to have been running.
    lag: int | None = None


class FeedHistory:
    def __init__(self) -> None:
        self.buckets: defaultdict[int, TimeBucket] = defaultdict(TimeBucket)  # By start time.
        # Each worker's latest status, until another worker reports its partitions.
        self._statuses: dict[str, WorkerStatus] = {}
        self._open_alerts: dict[str, list[Alert]] = {}  # By worker.
        self.transitions: deque[Alert] = deque(maxlen=MAX_ALERTS)
        self.offsets = GroupOffsets(None, None, {})
        self.last_starting: Starting | None = None
        self.examples: dict[str, tuple[int, str]] = {}  # (time, text), by reason.
        self.last_report_at: int | None = None
        self._last_stopped_at: int | None = None

    def add(self, message: Message) -> None:
        message.time = min(message.time, get_time_ms())  # A worker's clock may be ahead.
        match message:
            case Alert():
                self.transitions.append(message)
            case Checkpoint():
                self._open_alerts[message.worker] = message.alerts
            case Starting():
                self.last_starting = message
            case _:
                self._add_status(message)

    def set_offsets(self, offsets: GroupOffsets, now: int) -> None:
        """Records the lag while no worker does."""
        self.offsets = offsets
        if self._statuses and not self.list_live_workers(now):
            self._get_bucket(now).lag = self.get_lag(now)

    @property
    def workers(self) -> dict[str, WorkerStatus]:
        """Those that have not stopped cleanly. They may be silent."""
        return {name: status for name, status in self._statuses.items() if not _is_stopped(status)}

    @property
    def learned(self) -> int | None:
        return max((status.learned for status in self._statuses.values()), default=None)

    @property
    def positive_label(self) -> str | None:
        """The rare class, if a worker reports one."""
        statuses = self._statuses.values()
        return next((status.rare_class.label for status in statuses if status.rare_class), None)

    @property
    def stopped_at(self) -> int | None:
        """When the last live worker stopped cleanly, or None if another has started since."""
        stopped_at = self._last_stopped_at
        return stopped_at if stopped_at and not self.list_live_workers(stopped_at) else None

    def list_live_workers(self, now: int) -> list[WorkerStatus]:
        workers = self.workers.values()
        return [worker for worker in workers if now - worker.time < HEARTBEAT_TIMEOUT_MS]

    def list_open_alerts(self) -> list[Alert]:
        """The oldest first. An alert that several workers have open is listed once."""
        alerts = [alert for name in self._statuses for alert in self._open_alerts.get(name, ())]
        by_key: dict[AlertKey, Alert] = {}
        for alert in sorted(alerts, key=lambda alert: alert.opened_at):
            by_key.setdefault(alert.key, alert)
        return list(by_key.values())

    def get_lag(self, now: int) -> int | None:
        """For a worker that is not reporting, it includes what the input has received since."""
        lags, ends = [], self.offsets.input_ends
        for status in self._statuses.values():
            lags.append(status.lag)
            is_reporting = not _is_stopped(status) and now - status.time < MAX_REPORT_INTERVAL_MS
            if not is_reporting and status.offset_sum is not None:
                end_sum = sum(ends.get(partition, 0) for partition in status.partitions)
                lags[-1] = max(status.lag, end_sum - status.offset_sum)
        return sum(lags) if lags else None

    def get_buckets(self, first: int, end: int) -> list[TimeBucket]:
        return [bucket for start, bucket in self.buckets.items() if first <= start < end]

    def sum_since(self, first: int) -> WindowSums:
        total = WindowSums()
        for start, bucket in self.buckets.items():
            if start >= first:
                total += bucket.sums
        return total

    def find_evaluation_start(self, now: int) -> int:
        """One minute before `now`, or earlier if that is needed to include enough labels."""
        total_size, first, label = 0.0, now, self.positive_label
        for start in sorted(self.buckets, reverse=True):
            if total_size >= 1 or start < now - RETENTION_MS:
                break
            if (metrics := self.buckets[start].sums.metrics).labelled:
                total_size, first = total_size + compute_relative_sample_size(metrics, label), start
        return min(first, now - MINUTE_MS)

    def _add_status(self, status: Window | Heartbeat) -> None:
        previous = self._statuses.get(status.worker)
        is_continuous = previous and status.time - previous.time < MAX_REPORT_INTERVAL_MS
        first = previous.time if previous and is_continuous else status.time
        for start in range(first - first % BUCKET_MS, status.time + 1, BUCKET_MS):
            self._get_bucket(start).is_reported = True
        self.last_report_at = max(status.time, self.last_report_at or 0)
        if self.last_starting and self.last_starting.worker == status.worker:
            self.last_starting = None
        self._update_workers(status)
        bucket = self._get_bucket(status.time)
        bucket.lag = self.get_lag(status.time)
        if isinstance(status, Window):
            bucket.sums += WindowSums.from_window(status)
            for reason, text in status.examples.items():  # The first stays, so it can be read.
                if self.examples.get(reason, (0, ""))[0] < status.time - RETENTION_MS:
                    self.examples[reason] = status.time, text
            self._add_event_counts(status)

    def _get_bucket(self, time: int) -> TimeBucket:
        start = time - time % BUCKET_MS
        if start not in self.buckets:
            self._evict_expired(time)
        return self.buckets[start]

    def _update_workers(self, status: WorkerStatus) -> None:
        """A crashed worker sends no `stopped` heartbeat. It is removed when another worker reports
        its partitions."""
        if _is_stopped(status):
            self._last_stopped_at = status.time
        partitions = set(status.partitions)

        def is_replaced(other: WorkerStatus) -> bool:
            if status.time - other.time < HEARTBEAT_TIMEOUT_MS and not _is_stopped(other):
                return bool(other.partitions) and partitions.issuperset(other.partitions)
            return not other.partitions or not partitions.isdisjoint(other.partitions)

        for name, other in list(self._statuses.items()):
            if name != status.worker and is_replaced(other):
                del self._statuses[name]
                self._open_alerts.pop(name, None)
        self._statuses[status.worker] = status

    def _add_event_counts(self, window: Window) -> None:
        duration_ms = min(max(round(window.seconds * 1000), 1), HEARTBEAT_TIMEOUT_MS)
        first = window.time - duration_ms
        for start in range(first - first % BUCKET_MS, window.time, BUCKET_MS):
            overlap = min(start + BUCKET_MS, window.time) - max(start, first)
            self.buckets[start].event_count += window.events * overlap / duration_ms
            self.buckets[start].is_reported = True

    def _evict_expired(self, now: int) -> None:
        evaluation_start = self.find_evaluation_start(now)
        for start, bucket in list(self.buckets.items()):
            if start < now - RETENTION_MS:
                del self.buckets[start]
            elif start < evaluation_start:  # These grow with the classes and the features.
                if len(bucket.sums.metrics.confusion) > MAX_RETAINED_CLASSES:
                    bucket.sums.metrics.confusion.clear()
                bucket.sums.missing.clear()
                bucket.sums.unseen.clear()


def compute_relative_sample_size(metrics: Tally, positive_label: str | None) -> float:
    """The sample's size, where 1 is enough for a figure. It is additive."""
    sample = metrics.audit or metrics
    if positive_label is None:
        return sample.predicted / MIN_LABELS
    return sum(sample.confusion.get(positive_label, {}).values()) / MIN_POSITIVES


def _is_stopped(status: WorkerStatus) -> bool:
    return isinstance(status, Heartbeat) and status.stopped
