"""The worker's log: periodic progress lines and rate-limited warnings."""

import logging
import operator
import time
from collections import Counter
from typing import NamedTuple

from stream_nb.monitoring.feed import Alert, Message, Window
from stream_nb.monitoring.status.recent import MIN_FULLY_LABELLED_SHARE
from stream_nb.monitoring.totals import CommittedTotals
from stream_nb.terminal import escape_text

logger = logging.getLogger(__name__)

PROGRESS_INTERVAL_SECONDS = 10.0
WARNING_INTERVAL_SECONDS = 60.0  # Between warnings about one subject.


class ProgressCounts(NamedTuple):
    rejects: float = 0
    events: float = 0
    labelled: float = 0
    predicted: float = 0
    correct: float = 0
    audited: float = 0
    audited_correct: float = 0


class ProgressLogger:
    def __init__(self, totals: CommittedTotals, rejects_topic: str) -> None:
        self._totals, self._rejects_topic = totals, rejects_topic
        self._logged_counts = ProgressCounts()
        # Monotonic times, 0 while unset. An interval starts with the first window after a line.
        self._first_window_start = self._interval_start = self._last_window_end = 0.0
        self._warned_at: dict[tuple[str, str | None], float] = {}
        self._unlogged_rejects: Counter[str] = Counter()

    def log_message(self, message: Message) -> None:
        """Called with each `message` after it is committed and added to the totals."""
        now = time.monotonic()
        if isinstance(message, Window):
            self._interval_start = self._interval_start or now - message.seconds
            self._first_window_start = self._first_window_start or self._interval_start
            self._last_window_end = now
            self._warn_of_rejects(message)
        elif isinstance(message, Alert):
            level = logging.WARNING if message.state == "open" else logging.INFO
            logger.log(level, "%s", escape_text(message.summary))
        if self._interval_start and now - self._interval_start >= PROGRESS_INTERVAL_SECONDS:
            if (counts := self._get_counts()) != self._logged_counts:
                logger.info("%s", self._format_progress(self._logged_counts, self._interval_start))
            self._logged_counts, self._interval_start = counts, 0.0

    def log_restored_alerts(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            logger.warning("Still open: %s", escape_text(alert.summary))

    def warn_of_overflow(self, feature: str, setting: str) -> None:
        if self._should_warn("overflow", feature):
            message = "The feature %r has reached model.%s, so its rarest values are evicted"
            logger.warning(message, feature, setting)

    def close(self) -> None:
        if self._totals.status.worker:
            logger.info(
                "Total: %s", self._format_progress(ProgressCounts(), self._first_window_start)
            )

    def _get_counts(self) -> ProgressCounts:
        sums, tables = self._totals.sums, self._totals.tables
        rejects = tables["rejects"].total() + tables["label_rejects"].total()
        keys = ("events", "labelled", "posteriors", "correct", "audited", "audited_correct")
        return ProgressCounts(rejects, *(sums[key] for key in keys))

    def _format_progress(self, start_counts: ProgressCounts, start_time: float) -> str:
        delta = ProgressCounts(*map(operator.sub, self._get_counts(), start_counts, strict=True))
        rate = delta.events / max(self._last_window_end - start_time, 1e-3)
        status = self._totals.status
        waiting = f", {status.waiting:,} waiting for labels" if status.waiting else ""
        kinds = sorted({alert.kind for alert in self._totals.open_alerts})
        alerts = f"; open alerts: {', '.join(kinds)}" if kinds else ""
        return (
            f"{delta.events:,.0f} events ({rate:,.0f}/s), {self._format_quality(delta)}, "
            f"{delta.rejects:,.0f} rejected, lag {status.lag:,}{waiting}{alerts}"
        )

    def _format_quality(self, delta: ProgressCounts) -> str:
        if not delta.predicted:
            return "no prediction evaluated" if delta.labelled else "no labels"
        text = f"accuracy {delta.correct / delta.predicted:.1%}"
        if delta.audited:
            accuracy = delta.audited_correct / delta.audited
            text = f"accuracy {accuracy:.1%} of {delta.audited:,.0f} audited"
        elif delta.labelled < MIN_FULLY_LABELLED_SHARE * delta.events:
            text += f" of the {delta.labelled / delta.events:.1%} labelled"
        if (metrics := self._totals.status.rare_class) and metrics.recall is not None:
            return f"precision {metrics.precision or 0:.1%}, recall {metrics.recall:.1%}, {text}"
        return text

    def _warn_of_rejects(self, window: Window) -> None:
        self._unlogged_rejects.update(window.rejects)
        self._unlogged_rejects.update(window.label_rejects)
        for reason, example in window.examples.items():
            if self._should_warn("rejects", reason):
                count = f"{self._unlogged_rejects.pop(reason):,}"
                message = "Rejected %s as %s, to %s. For example: %s"
                logger.warning(message, count, reason, self._rejects_topic, escape_text(example))

    def _should_warn(self, kind: str, subject: str | None) -> bool:
        now = time.monotonic()
        if (
            now - self._warned_at.get((kind, subject), -WARNING_INTERVAL_SECONDS)
            < WARNING_INTERVAL_SECONDS
        ):
            return False
        self._warned_at[kind, subject] = now
        return True
