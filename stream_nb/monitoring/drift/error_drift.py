"""Detects a rise in the model's error rate, and its recovery.

Errors are counted in consecutive windows of 50, 100, 200, ... labels, so that a large change shows
quickly and a small one eventually. The reference is the window with the lowest upper confidence
bound. All bounds are Chernoff's: n labels whose true error rate is q show a rate as distant as p
with a probability below exp(-n * KL(p, q)).
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_nb.definitions.timestamps import DAY_MS
from stream_nb.kernel.arrays import Floats, Ints
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.feed import Alert, ErrorReference

MIN_WINDOW_SIZE, WINDOW_COUNT = 50, 12
# Values of n * KL. The first two are high because a fast stream completes 400 windows a second.
OPEN_EVIDENCE, REFERENCE_EVIDENCE, RESOLVE_EVIDENCE = 18.0, 14.0, 4.0
MIN_RISE, MIN_RELATIVE_RISE, MIN_DOUBLING_RISE = 0.03, 0.25, 0.001
RESOLVE_DELAY_MS = 10_000
REFERENCE_RESET_DAYS = 7

# Indices into the kernel's `state`, and what it returns.
RATE, BOUND, WINDOW_RATE, POSITION, REFERENCE_END = range(5)
UNCHANGED, EXCEEDED, RECOVERED = range(3)


class ErrorDriftDetector:
    """`label` is the class whose events it sees, if it sees only one."""

    def __init__(
        self, alerts: AlertTracker, label: str | None = None, description: str = "error rate"
    ) -> None:
        self._alerts, self.label, self._description = alerts, label, description
        self._state = np.array([1.0, 1.0, 0.0, 0.0, 0.0])
        self._window_errors = np.zeros(WINDOW_COUNT, np.int64)
        self._exceeded_at, self._has_recovered = 0, False
        self._label_count = self._error_count = 0  # Since the alert opened.

    def get_reference(self) -> ErrorReference:
        return ErrorReference(self.label, float(self._state[RATE]), float(self._state[BOUND]))

    def restore_reference(self, reference: ErrorReference) -> None:
        """Keeps the higher of two references, since partitions may differ in their error rates."""
        if self._state[BOUND] == 1 or self._state[BOUND] < reference.bound < 1:
            self._state[[RATE, BOUND]] = reference.rate, reference.bound

    def observe(self, is_error: NDArray[np.bool_]) -> None:
        alert = self._alerts.get_open("error_rate", label=self.label)
        outcome = _test_windows(is_error, self._state, self._window_errors, alert is not None)
        if alert:
            self._label_count += len(is_error)
            self._error_count += int(np.count_nonzero(is_error))
        now = self._alerts.get_time_ms()
        self._has_recovered = outcome == RECOVERED or (self._has_recovered and outcome != EXCEEDED)
        if alert and now - alert.opened_at >= REFERENCE_RESET_DAYS * DAY_MS:
            self._resolve(
                alert, f"has been higher for {REFERENCE_RESET_DAYS} days, and is now normal"
            )
            self._state[[RATE, BOUND]] = 1.0
        elif outcome == EXCEEDED:
            self._exceeded_at = now
            self._open()
        elif alert and self._has_recovered and now - self._exceeded_at >= RESOLVE_DELAY_MS:
            self._resolve(alert, f"is back to {self._state[WINDOW_RATE]:.1%}")

    def _open(self) -> None:
        """The window that opens an alert may straddle the change, so later labels replace it."""
        before, after = self._state[[RATE, WINDOW_RATE]].tolist()
        if self._label_count >= MIN_WINDOW_SIZE:
            after = self._error_count / self._label_count
        message = f"The {self._description} rose from {before:.1%} to {after:.1%}"
        self._alerts.open(
            "error_rate", message, label=self.label, measure="rise", before=before, after=after
        )

    def _resolve(self, alert: Alert, description: str) -> None:
        self._alerts.resolve(
            "error_rate",
            f"the {self._description}, which had risen to {alert.after:.1%}, {description}",
            label=self.label,
            measure="fall",
            before=alert.after or 0.0,
            after=float(self._state[WINDOW_RATE]),
        )
        self._window_errors[:] = self._state[[POSITION, REFERENCE_END]] = 0
        self._label_count = self._error_count = 0


@compile_entry
def _test_windows(
    is_error: NDArray[np.bool_], state: Floats, window_errors: Ints, is_open: bool
) -> int:
    """Returns the latest outcome of the windows that `is_error` completes, except that a rise is
    returned even if it has already ended."""
    outcome, start, position = UNCHANGED, 0, int(state[POSITION])
    while start < len(is_error):
        end = min(start + MIN_WINDOW_SIZE - position % MIN_WINDOW_SIZE, len(is_error))
        error_count = 0
        for index in range(start, end):
            error_count += is_error[index]
        position, start = position + end - start, end
        for level in range(WINDOW_COUNT):
            window_errors[level] += error_count
            size = MIN_WINDOW_SIZE << level
            if position % size:
                break
            error_count, window_errors[level] = window_errors[level], 0
            rate = error_count / size
            rise = max(
                min(MIN_RISE, state[RATE]), MIN_RELATIVE_RISE * state[RATE], MIN_DOUBLING_RISE
            )
            limit = max(state[BOUND], state[RATE] + rise)
            # A window that overlaps the reference would mistake a fall for a rise.
            if (
                position - size >= state[REFERENCE_END]
                and rate > limit
                and size * _compute_divergence(rate, state[BOUND]) > OPEN_EVIDENCE
            ):
                outcome, state[WINDOW_RATE] = EXCEEDED, rate
                state[REFERENCE_END] = position = 0
                for other_level in range(WINDOW_COUNT):
                    window_errors[other_level] = 0
                break
            if is_open or outcome == EXCEEDED:
                has_recovered = (
                    rate < limit and size * _compute_divergence(rate, limit) > RESOLVE_EVIDENCE
                )
                if has_recovered and is_open:
                    outcome, state[WINDOW_RATE] = RECOVERED, rate
            elif (
                rate < state[BOUND]
                and size * _compute_divergence(rate, state[BOUND]) > REFERENCE_EVIDENCE
            ):
                state[RATE], state[BOUND] = rate, _compute_upper_bound(rate, size)
                state[REFERENCE_END] = position
    state[POSITION] = position
    return outcome


def compute_divergence(observed: float, expected: float) -> float:
    """The Kullback-Leibler divergence between two Bernoulli distributions."""
    observed = min(max(observed, 1e-12), 1 - 1e-12)
    expected = min(max(expected, 1e-12), 1 - 1e-12)
    return observed * math.log(observed / expected) + (1 - observed) * math.log(
        (1 - observed) / (1 - expected)
    )


_compute_divergence = compile_inline(compute_divergence)


@compile_inline
def _compute_upper_bound(rate: float, size: int) -> float:
    low, high = rate, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        if size * _compute_divergence(rate, middle) > REFERENCE_EVIDENCE:
            high = middle
        else:
            low = middle
    return low
