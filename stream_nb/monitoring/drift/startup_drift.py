"""Compares a worker's first events with the model, to detect a change from before it started.

The thresholds are high, since the model may have learned a subset of events, with weights or decay.
"""

import math
from typing import Any

import numpy as np

from stream_nb.kernel.arrays import Floats, Ints2
from stream_nb.model import Counts, FeatureSchema, Learner, Moments
from stream_nb.monitoring.drift.histograms import FeatureChange, describe_share_change
from stream_nb.monitoring.drift.sampling import ABSENT, EMPTY, BlockSampler, hash_values

MIN_LEARNED_WEIGHT, MIN_SAMPLED_COUNT = 1_000, 200
FEATURES_PER_BLOCK = 100
MAX_VALUES, TOP_TOKEN_COUNT = 200, 50
MIN_MEAN_SHIFT = 0.35  # In standard deviations.
MIN_SHARE_SHIFT = 0.2


class StartupDriftDetector:
    def __init__(self, schema: FeatureSchema, sampler: BlockSampler) -> None:
        self._features, self._sampler = [*schema.numeric, *schema.symbolic], sampler
        self._checked_count = 0

    def detect_changes(self, model: Learner) -> dict[int, FeatureChange]:
        """Checks each feature once, FEATURES_PER_BLOCK per call. The keys are feature indices."""
        first = self._checked_count
        self._checked_count = min(first + FEATURES_PER_BLOCK, len(self._features))
        if first == self._checked_count or sum(model.class_counts.values()) < MIN_LEARNED_WEIGHT:
            return {}
        changes = {
            index: self._detect_change(model, index) for index in range(first, self._checked_count)
        }
        return {
            index: change._replace(
                description=f"{change.description}, from the model to the stream"
            )
            for index, change in changes.items()
            if change
        }

    def _detect_change(self, model: Learner, index: int) -> FeatureChange | None:
        feature, cell = self._features[index], index - len(self._sampler.numbers)
        summary = model.describe(feature.name, MAX_VALUES)
        weights = summary.totals
        sample: Any = self._sampler.numbers[index] if cell < 0 else self._sampler.get_draws(cell)
        present = ~np.isnan(sample) if cell < 0 else (sample != ABSENT) & (sample != EMPTY)
        if (
            feature.value_type == "time"
            or weights.sum() < MIN_LEARNED_WEIGHT
            or np.atleast_2d(present)[0].sum() < MIN_SAMPLED_COUNT
        ):
            return None
        if isinstance(summary, Moments):
            return _compare_moments(summary, sample[present])
        if summary.edges is not None:
            return _compare_bins(summary, summary.edges, sample[present])
        counts, shares = summary.counts.sum(axis=1), _compute_shares(summary, cell, sample[present])
        if feature.value_type == "category":
            return _compare_categories(summary, counts / (weights.sum() + summary.overflow), shares)
        total = weights.sum()
        if feature.kind == "bernoulli":  # Its totals count events, so use an upper bound on tokens.
            total = counts.sum() + (summary.distinct - len(counts)) * counts.min(initial=math.inf)
        return _compare_tokens(counts / (total + summary.overflow), shares)


def _compare_moments(summary: Moments, values: Floats) -> FeatureChange | None:
    """Both tests are robust to outliers, which raise the deviation more than the mean."""
    mean, deviation = float(summary.overall_mean), math.sqrt(summary.overall_variance)
    tolerance = abs(mean) * 1e-12
    current = float(values.mean())
    if abs(current - mean) > MIN_MEAN_SHIFT * max(deviation, values.std()) + tolerance:
        return FeatureChange(
            "level", mean, current, f"its mean went from {mean:.5g} to {current:.5g}"
        )
    # Chebyshev's inequality: at most a quarter of the values lie beyond two deviations.
    if np.mean(np.abs(values - mean) > 2 * deviation + tolerance) > 0.4:
        current = float(values.std())
        description = f"its deviation went from {deviation:.5g} to {current:.5g}"
        return FeatureChange("spread", deviation, current, description)
    return None


def _compare_bins(summary: Counts, edges: Floats, values: Floats) -> FeatureChange | None:
    before = np.cumsum(summary.counts.sum(axis=1))[:-1] / summary.totals.sum()
    after = np.searchsorted(np.sort(values), edges, side="right") / len(values)
    if np.abs(after - before).max(initial=0) <= MIN_SHARE_SHIFT:
        return None
    index = np.abs(after - before).argmax()
    return describe_share_change(
        "shape", f"values up to {edges[index]:.5g}", before[index], after[index]
    )


def _compute_shares(summary: Counts, cell: int, hashes: Ints2) -> Floats:
    sorted_hashes, value_hashes = np.sort(hashes), hash_values(summary.values, cell)
    counts = np.searchsorted(sorted_hashes, value_hashes, side="right") - np.searchsorted(
        sorted_hashes, value_hashes
    )
    return counts / len(sorted_hashes)


def _compare_categories(summary: Counts, before: Floats, after: Floats) -> FeatureChange | None:
    if before.sum() - after.sum() > MIN_SHARE_SHIFT:
        return describe_share_change(
            "new_values", "new and rare values", 1 - before.sum(), 1 - after.sum()
        )
    if np.abs(after - before).max(initial=0) <= MIN_SHARE_SHIFT:
        return None
    index = np.abs(after - before).argmax()
    return describe_share_change(
        "frequencies", repr(summary.values[index][:60]), before[index], after[index]
    )


def _compare_tokens(before: Floats, after: Floats) -> FeatureChange | None:
    top_tokens = np.argsort(-before)[:TOP_TOKEN_COUNT]
    previous, current = before[top_tokens].sum(), after[top_tokens].sum()
    if previous > 0.05 and current < previous / 3:
        return describe_share_change("frequencies", "the commonest tokens", previous, current)
    return None
