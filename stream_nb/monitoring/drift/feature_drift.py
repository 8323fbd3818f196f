"""Detects a change in a feature's distribution. It needs no labels."""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2
from stream_nb.kernel.compiler import compile_entry
from stream_nb.model import EventBatch, FeatureSchema, Learner
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.histograms import (
    BUCKET_COUNT,
    HALF_SAMPLE_SIZE,
    FeatureChange,
    FeatureHistograms,
)
from stream_nb.monitoring.drift.sampling import DEFAULT_STRIDE, SAMPLE_SIZE, BlockSampler
from stream_nb.monitoring.drift.startup_drift import StartupDriftDetector

Z_THRESHOLD = 6.0  # About one false positive in a billion tests.
TOKEN_Z_THRESHOLD, MIN_TOKEN_SHIFT = 7.0, 0.05
MAX_ALERTS_PER_BLOCK = 10
MAX_UNSAMPLED_RATE = 100  # Up to this many events per second, every event is in the sample.
MAX_BLOCKS_PER_SECOND = 10
MIN_STABLE_BLOCKS, MIN_STABLE_MS = 3, 60_000


class FeatureDriftDetector:
    """Tests each block against a reference histogram of the blocks since the feature last changed.

    The model cannot be the reference: of a gaussian feature it stores only two moments. It is used
    once, by `StartupDriftDetector`. An alert resolves once its feature has stopped changing.
    """

    def __init__(self, schema: FeatureSchema, alerts: AlertTracker) -> None:
        self._alerts = alerts
        self._names = [str(feature.name) for feature in (*schema.numeric, *schema.symbolic)]
        self._sampler = sampler = BlockSampler(schema)
        self._histograms = FeatureHistograms(schema, sampler)
        self._startup_detector = StartupDriftDetector(schema, sampler)
        self._has_tokens = np.append(np.zeros(len(schema.numeric), bool), sampler.draw_counts > 1)
        self._reference_sums, self._reference_squares = np.zeros(
            (2, len(self._names), BUCKET_COUNT)
        )
        self._uninitialized = list(range(len(self._names)))
        self._block_count = 0
        self._last_changes: dict[str | None, tuple[int, int]] = {}  # (block count, time), by name.

    def set_event_rate(self, events_per_second: float) -> None:
        """A slow stream is sampled densely to test it sooner, and a fast one sparsely for speed."""
        stride = max(int(events_per_second / (SAMPLE_SIZE * MAX_BLOCKS_PER_SECOND)), DEFAULT_STRIDE)
        stride = 1 if events_per_second < MAX_UNSAMPLED_RATE else stride
        if stride != self._sampler.stride:
            self._sampler.set_stride(stride)

    def observe(self, batch: EventBatch, model: Learner) -> None:
        for _ in self._sampler.iter_blocks(batch):
            self._block_count += 1
            changes = self._compare_with_reference(model)
            self._open_alerts(changes | self._startup_detector.detect_changes(model))
            self._resolve_alerts()

    def _compare_with_reference(self, model: Learner) -> dict[int, FeatureChange]:
        histograms, uninitialized = self._histograms, self._uninitialized
        sums, squares = histograms.count_buckets()
        scores = np.zeros(len(sums))
        _compute_drift_scores(
            self._reference_sums, self._reference_squares, sums, squares, self._has_tokens, scores
        )
        scores[uninitialized] = 0
        changes = {}
        for feature in sorted(
            np.flatnonzero(scores > 1).tolist(), key=lambda feature: -scores[feature]
        ):
            before = self._reference_sums[feature] / self._reference_sums[feature].sum()
            changes[feature] = histograms.describe_change(
                feature, before, sums[feature] / SAMPLE_SIZE, model
            )
        self._reference_sums += sums
        self._reference_squares += squares
        if uninitialized:
            for feature in uninitialized:
                histograms.choose_buckets(feature)
            self._reference_sums[uninitialized], self._reference_squares[uninitialized] = (
                counts[uninitialized] for counts in histograms.count_buckets(HALF_SAMPLE_SIZE)
            )
        # This block may straddle the change, so the next block starts the new reference.
        self._uninitialized = list(changes)
        return changes

    def _open_alerts(self, changes: dict[int, FeatureChange]) -> None:
        new_changes = []
        for feature, change in changes.items():
            name = self._names[feature]
            self._last_changes[name] = self._block_count, self._alerts.get_time_ms()
            if not self._alerts.get_open("feature", name):
                new_changes.append((name, change))
        omitted_count = len(new_changes) - MAX_ALERTS_PER_BLOCK
        suffix = (
            f" ({omitted_count:,} features that drifted with it are not named)"
            if omitted_count > 0
            else ""
        )
        for name, (measure, before, after, description) in new_changes[:MAX_ALERTS_PER_BLOCK]:
            self._alerts.open(
                "feature",
                f"The feature {name!r} has drifted: {description}{suffix}",
                summary=f"The feature {name!r} has drifted ({measure.replace('_', ' ')}){suffix}",
                feature=name,
                measure=measure,
                before=float(before),
                after=float(after),
            )

    def _resolve_alerts(self) -> None:
        now = self._alerts.get_time_ms()
        for alert in self._alerts.list_open("feature"):
            # An adopted alert has no last change.
            block_count, time = self._last_changes.setdefault(
                alert.feature, (self._block_count, now)
            )
            if self._block_count - block_count >= MIN_STABLE_BLOCKS and now - time >= MIN_STABLE_MS:
                message = f"the feature {alert.feature!r} has stopped drifting"
                self._alerts.resolve("feature", message, feature=alert.feature)


@compile_entry
def _compute_drift_scores(
    reference_sums: Floats2,
    reference_squares: Floats2,
    sums: Floats2,
    squares: Floats2,
    has_tokens: np.ndarray,
    scores: Floats,
) -> None:
    """Fills `scores` with each feature's test statistic divided by its alert threshold.

    The G-test of two histograms counts an event once, whatever its token count. Token features also
    get a z-test per bucket, with the empirical variance, since the tokens of a text are correlated.
    """
    for feature in range(len(reference_sums)):
        reference_count = reference_sums[feature].sum()
        if reference_count == 0:
            continue
        total, g_statistic, used_buckets = reference_count + SAMPLE_SIZE, 0.0, 0
        for bucket in range(BUCKET_COUNT):
            old, new = reference_sums[feature, bucket], sums[feature, bucket]
            pooled_share = (old + new) / total
            used_buckets += pooled_share > 0
            g_statistic += (
                2 * old * math.log(old / (pooled_share * reference_count)) if old > 0 else 0.0
            )
            g_statistic += (
                2 * new * math.log(new / (pooled_share * SAMPLE_SIZE)) if new > 0 else 0.0
            )
            shift = abs(new / SAMPLE_SIZE - old / reference_count)
            if has_tokens[feature] and shift > MIN_TOKEN_SHIFT:
                variance = max(
                    reference_squares[feature, bucket] / reference_count
                    - (old / reference_count) ** 2,
                    squares[feature, bucket] / SAMPLE_SIZE - (new / SAMPLE_SIZE) ** 2,
                    1e-6,
                )
                standard_error = math.sqrt(variance * (1 / reference_count + 1 / SAMPLE_SIZE))
                scores[feature] = max(scores[feature], shift / standard_error / TOKEN_Z_THRESHOLD)
        # Wilson-Hilferty: the cube root of a chi-squared variable is approximately normal.
        degrees = max(used_buckets - 1, 1)
        cube_root_variance = 2 / (9 * degrees)
        critical_value = (
            degrees * (1 - cube_root_variance + Z_THRESHOLD * math.sqrt(cube_root_variance)) ** 3
        )
        scores[feature] = max(scores[feature], g_statistic / critical_value)
