"""Summarizes the feed's history as JSON for the page."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from stream_nb.monitoring.feed import JOIN_COUNTS
from stream_nb.monitoring.status.history import (
    BUCKET_MS,
    HEARTBEAT_TIMEOUT_MS,
    RETENTION_MS,
    TimeBucket,
    compute_relative_sample_size,
)
from stream_nb.monitoring.status.recent import RecentMetrics, summarize_quality
from stream_nb.monitoring.tally import Tally

MAX_CLASSES = 40
MAX_MISSING_FEATURES = 20


def summarize_feed(recent: RecentMetrics, has_late_labels: bool) -> dict[str, Any]:
    history, now, last_minute = recent.history, recent.now, recent.last_minute
    waiting = sum(worker.waiting for worker in history.workers.values())
    join_counts = {"waiting_now": waiting} | {
        name: recent.retained.join[name] for name in JOIN_COUNTS
    }
    top_features = (last_minute.missing + last_minute.unseen).most_common(MAX_MISSING_FEATURES)
    return recent.summarize() | {
        "lag": history.get_lag(now),
        "reasons": [
            {"reason": reason, "count": count, "example": history.examples.get(reason, (0, ""))[1]}
            for reason, count in sorted(recent.retained.rejects.items())
        ],
        "confusion": _summarize_confusion(recent.evaluation),
        "calibration": [
            calibration_bin._asdict() for calibration_bin in recent.evaluation.calibration()
        ],
        "series": _build_series(recent),
        "quality_series": _build_quality_series(recent),
        "quality_note": _explain_quality(recent),
        "transitions": [
            alert for alert in reversed(history.transitions) if alert.time > now - RETENTION_MS
        ],
        "missing_and_unseen": [
            (name, last_minute.missing[name], last_minute.unseen[name]) for name, _ in top_features
        ],
        "late_labels": join_counts if has_late_labels else None,
        "workers": [
            {
                name: getattr(status, name)
                for name in ("worker", "partitions", "lag", "learned", "time")
            }
            | {"is_silent": now - status.time >= HEARTBEAT_TIMEOUT_MS}
            for _, status in sorted(history.workers.items())
        ],
    }


def _summarize_confusion(metrics: Tally) -> dict[str, Any]:
    by_support = list(metrics.compute_class_metrics())
    classes = sorted(by_support[:MAX_CLASSES])
    rows = [metrics.confusion.get(label, Counter()) for label in classes]
    return {
        "classes": classes,
        "classes_by_support": by_support[:MAX_CLASSES],
        "counts": [[row[prediction] for prediction in classes] for row in rows],
        "omitted_count": len(by_support) - len(classes),
    }


def _iter_buckets(recent: RecentMetrics) -> Iterator[tuple[int, TimeBucket]]:
    """Yields each complete bucket with its end time, including those with no report."""
    buckets = recent.history.buckets
    first = max(min(buckets, default=recent.complete_until), recent.complete_until - RETENTION_MS)
    for start in range(first, recent.complete_until, BUCKET_MS):
        bucket = buckets.get(start) or TimeBucket()
        yield start + BUCKET_MS, bucket


def _build_series(recent: RecentMetrics) -> list[dict[str, Any]]:
    """The rate is None where no worker reported. An idle worker's next heartbeat is not due yet
    in the last buckets, so it is None there too."""
    points, lag = [], None
    for time, bucket in _iter_buckets(recent):
        lag = lag if bucket.is_reported and bucket.lag is None else bucket.lag
        rate = 1000 * bucket.event_count / BUCKET_MS if bucket.is_reported else None
        points.append({"time": time, "rate": rate, "lag": lag})
    return points


def _build_quality_series(recent: RecentMetrics) -> list[dict[str, Any]]:
    """A point needs enough labels to limit its noise. A point with only a time is a gap."""
    points: list[dict[str, Any]] = []
    accumulated, time, label = Tally(), 0, recent.history.positive_label
    for time, bucket in _iter_buckets(recent):
        accumulated += bucket.sums.metrics
        if compute_relative_sample_size(accumulated, label) >= 1:
            points.append({"time": time} | summarize_quality(accumulated, label))
            accumulated = Tally()
        elif points and not bucket.is_reported and len(points[-1]) > 1:
            points.append({"time": time})
    return points or [{"time": time} | summarize_quality(accumulated, label)]


def _explain_quality(recent: RecentMetrics) -> str:
    baseline = (
        "The baseline ignores the features: it always answers the most frequent class, or for log "
        "loss, the share of each class."
    )
    return f"{recent.describe_labelled_share()} {baseline}".strip()
