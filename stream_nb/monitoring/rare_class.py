"""Finds the class whose precision and recall matter more than accuracy, and measures them."""

from dataclasses import replace

from stream_nb.definitions.values import to_key
from stream_nb.model import Learner
from stream_nb.monitoring.feed import RareClassMetrics
from stream_nb.monitoring.tally import MAX_RARE_SHARE, Tally
from stream_nb.settings import Settings

MIN_LEARNED = 200
PERIOD_MS, PERIOD_POSITIVES = 30_000, 100
UPDATE_INTERVAL_MS = 1_000


def replace_positive_label(metrics: Tally, label: str | None) -> Tally:
    """A period may have one class only, or more of the rare class than of the other."""
    return replace(metrics, positive_label=label)


class RareClassMonitor:
    """Its figures cover the current period and the one before. A period lasts for PERIOD_MS, and
    until it has PERIOD_POSITIVES."""

    def __init__(self, settings: Settings) -> None:
        self._configured_label = to_key(settings.decision.positive_label)
        self._default_label = to_key(settings.events.default_label)
        self._previous, self._current = Tally(), Tally()
        self._started_at = self._updated_at = 0
        self._metrics: RareClassMetrics | None = None

    def update(self, model: Learner, metrics: Tally, now: int) -> RareClassMetrics | None:
        """`metrics` are those since the last call. Returns None if no class is rare."""
        if (label := self._configured_label or self._infer_label(model)) is None:
            self._metrics = None
            return None
        self._current += metrics
        if self._metrics and now - self._updated_at < UPDATE_INTERVAL_MS:
            return self._metrics
        total = self._previous + self._current
        total = replace_positive_label(total.audit or total, label)
        self._updated_at, self._started_at = now, self._started_at or now
        self._metrics = RareClassMetrics(
            label, total.precision, total.recall, total.average_precision
        )
        if now - self._started_at >= PERIOD_MS and self._current.support[label] >= PERIOD_POSITIVES:
            self._previous, self._current, self._started_at = self._current, Tally(), now
        return self._metrics

    def _infer_label(self, model: Learner) -> str | None:
        if len(model.class_keys) != 2 or model.learned < MIN_LEARNED:
            return None
        counts = dict(zip(model.class_keys, model.class_counts.values(), strict=True))
        label = min(counts, key=counts.__getitem__)
        # Doubled once a class is rare, so that a share near the limit does not toggle the figures.
        max_share = MAX_RARE_SHARE * (2 if self._metrics else 1)
        is_rare = counts[label] < max_share * sum(counts.values())
        return label if is_rare and label != self._default_label else None
