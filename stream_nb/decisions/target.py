"""The threshold that has lately given `decision.target_precision`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.decisions.odds import compute_bin_thresholds
from stream_nb.kernel.arrays import Floats, Floats2, Ints
from stream_nb.kernel.compiler import compile_entry, compile_inline

SIDE_BINS = 256
# These count informative labels: those of positive events, and of false positives.
UPDATE_INTERVAL, HALF_LIFE = 16, 300
MIN_PREDICTED = 10.0  # A precision over fewer events does not select a threshold.
MIN_POSITIVES = 40.0  # With fewer, the target is not reported as unreachable.
MIN_PREDICTED_TO_RECOVER = 30.0  # Hysteresis, so that `is_reachable` does not flap.
# The histogram lags behind a model that improves or degrades. So the true positives in excess of
# the target are summed, and shift the precision that is selected.
CORRECTION_PER_EVENT, MAX_SURPLUS = 0.12, 8.0

# The elements of the state vector.
_BIN, _SINCE_UPDATE, _IS_UNREACHABLE, _CONFIDENT, _CONFIDENT_AUDITED, _SURPLUS = range(6)
_BIN_THRESHOLDS = compute_bin_thresholds(SIDE_BINS)


class ThresholdStatus(NamedTuple):
    threshold: float
    precision: float | None  # What `threshold` gives on the recent labels.
    recall: float | None
    is_reachable: bool  # If False, `threshold` gives the highest precision available.


class PrecisionTarget:
    """Keeps a decaying histogram of log odds by label, and selects the lowest threshold whose
    precision in it is at least `precision`. The result does not depend on batch boundaries."""

    def __init__(self, precision: float, audit_fraction: float) -> None:
        self._precision, self._audit_fraction = precision, audit_fraction
        self._histogram = np.zeros((2, 2 * SIDE_BINS + 1))  # Rows: negatives, positives.
        self._state = np.zeros(6)
        self._state[_BIN] = SIDE_BINS + 1

    @property
    def threshold_bin(self) -> int:
        return int(self._state[_BIN])

    def add_labels(
        self,
        bins: Ints,
        is_positive: NDArray[np.bool_],
        is_confident: NDArray[np.bool_],
        is_audited: NDArray[np.bool_],
    ) -> Ints:
        """Returns the threshold's bin before each label, and after the last. A label whose bin is
        negative had no prediction, and is skipped."""
        threshold_bins = np.empty(len(bins) + 1, np.int64)
        labels = (bins, is_positive, is_confident, is_audited)
        options = (self._precision, self._audit_fraction)
        _add_labels(*labels, *options, self._histogram, self._state, threshold_bins)
        return threshold_bins

    def get_status(self) -> ThresholdStatus:
        false_count, true_count = self._histogram[:, self.threshold_bin :].sum(axis=1).tolist()
        predicted_count, positive_count = false_count + true_count, float(self._histogram[1].sum())
        return ThresholdStatus(
            float(_BIN_THRESHOLDS[self.threshold_bin]),
            true_count / predicted_count if predicted_count else None,
            true_count / positive_count if positive_count else None,
            not self._state[_IS_UNREACHABLE],
        )

    def to_record(self) -> dict[str, Any]:
        weights = self._histogram.ravel().round(3)
        indices = np.flatnonzero(weights)
        return {
            "state": self._state.tolist(),
            "indices": indices.tolist(),
            "weights": weights[indices].tolist(),
        }

    def restore(self, record: dict[str, Any]) -> None:
        """The record may be of another target precision: the next update then moves the bin."""
        self._state[:] = record["state"]
        self._histogram.fill(0)
        self._histogram.ravel()[record["indices"]] = record["weights"]


@compile_entry
def _add_labels(
    bins: Ints,
    is_positive: NDArray[np.bool_],
    is_confident: NDArray[np.bool_],
    is_audited: NDArray[np.bool_],
    target: float,
    audit_fraction: float,
    histogram: Floats2,
    state: Floats,
    threshold_bins: Ints,
) -> None:
    decay = 0.5 ** (UPDATE_INTERVAL / HALF_LIFE)
    for index in range(len(bins)):
        threshold_bins[index] = state[_BIN]
        if bins[index] < 0:
            continue
        weight = 1.0
        if audit_fraction and is_confident[index]:
            # Inverse probability weighting: 1 if all confident events get labels, and
            # 1 / audit_fraction if only the audited ones do.
            state[_CONFIDENT] += 1
            state[_CONFIDENT_AUDITED] += is_audited[index]
            audited_share = (state[_CONFIDENT_AUDITED] + audit_fraction) / (state[_CONFIDENT] + 1)
            weight = max(audited_share / audit_fraction, 1.0)
        histogram[int(is_positive[index]), bins[index]] += weight
        if bins[index] >= state[_BIN]:
            surplus = state[_SURPLUS] + weight * (is_positive[index] - target)
            state[_SURPLUS] = min(max(surplus, -MAX_SURPLUS), MAX_SURPLUS)
        state[_SINCE_UPDATE] += is_positive[index] or bins[index] >= state[_BIN]
        if state[_SINCE_UPDATE] >= UPDATE_INTERVAL:
            _select_threshold(histogram, target, state)
            state[_SINCE_UPDATE] = 0
            state[_CONFIDENT] *= decay
            state[_CONFIDENT_AUDITED] *= decay
            for label in range(2):
                for bin_index in range(histogram.shape[1]):
                    decayed = histogram[label, bin_index] * decay
                    histogram[label, bin_index] = decayed if decayed > 1e-3 else 0.0
    threshold_bins[len(bins)] = state[_BIN]


@compile_inline
def _select_threshold(histogram: Floats2, target: float, state: Floats) -> None:
    """Only a bin with labels is a candidate, since the precision below all labels is unknown."""
    positives = predicted = target_predicted = best_bound = 0.0
    target_bin = corrected_bin = best_bin = -1
    # Scaled by the variance of one label, so that it stays between 0 and 1.
    corrected = target - CORRECTION_PER_EVENT * state[_SURPLUS] * target * (1 - target)
    for bin_index in range(histogram.shape[1] - 1, -1, -1):
        weight = histogram[0, bin_index] + histogram[1, bin_index]
        positives += histogram[1, bin_index]
        predicted += weight
        if weight and predicted >= MIN_PREDICTED:
            if positives >= corrected * predicted:
                corrected_bin = bin_index
            if positives >= target * predicted:
                target_bin, target_predicted = bin_index, predicted
            elif target_bin < 0:
                bound = (positives - math.sqrt(positives)) / predicted  # Discounts small samples.
                if bound > best_bound:
                    best_bin, best_bound = bin_index, bound
    if target_bin >= 0:
        state[_BIN] = corrected_bin if corrected_bin >= 0 else target_bin
        if target_predicted >= MIN_PREDICTED_TO_RECOVER:
            state[_IS_UNREACHABLE] = 0
    elif best_bin >= 0:
        state[_BIN] = best_bin
        if positives >= MIN_POSITIVES:
            state[_IS_UNREACHABLE] = 1
