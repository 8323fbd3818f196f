"""Sizes transactions by what the cluster has lately accepted."""

import time
from collections import deque

from stream_nb.kafka.clients.common import THROTTLE_STATE

# A quota allows a burst, and then delays each further request by more than the last.
WINDOW_SHARE = 0.2
MAX_WINDOW_SECONDS = 10.0
MIN_BASE_BYTES, MAX_BASE_BYTES = 2**12, 2**19
# A commit that takes this long with no throttling waits for round trips, so the base doubles.
MIN_HIGH_LATENCY_SECONDS, MAX_HIGH_LATENCY_BASE_BYTES = 0.5, 2**23


class TransactionBudget:
    """A transaction may have `WINDOW_SHARE` of the bytes committed within the last transaction
    timeout, plus a base amount.

    At a constant throughput, such as a quota's, it then takes that share of the timeout. Where
    round trips are the limit, each transaction is larger than the last until they no longer are.
    """

    def __init__(self, transaction_timeout_ms: int) -> None:
        self._window_seconds = min(transaction_timeout_ms / 1000, MAX_WINDOW_SECONDS)
        self._base_bytes = MAX_BASE_BYTES
        self._commits: deque[tuple[float, int]] = deque()  # The time and the size of each.
        self._window_bytes = 0

    @property
    def max_bytes(self) -> int:
        while self._commits and self._commits[0][0] < time.monotonic() - self._window_seconds:
            self._window_bytes -= self._commits.popleft()[1]
        return self._base_bytes + int(WINDOW_SHARE * self._window_bytes)

    def record_commit(self, byte_count: int, seconds: float) -> None:
        self._commits.append((time.monotonic(), byte_count))
        self._window_bytes += byte_count
        is_throttled = THROTTLE_STATE.ends_at > max(time.monotonic() - self._window_seconds, 0)
        if is_throttled:
            self._base_bytes = min(self._base_bytes, MAX_BASE_BYTES)
        if byte_count < self._base_bytes:
            return
        if not is_throttled and MIN_HIGH_LATENCY_SECONDS < seconds < self._window_seconds / 3:
            self._base_bytes = min(2 * self._base_bytes, MAX_HIGH_LATENCY_BASE_BYTES)
        elif seconds < self._window_seconds / 10 and self._base_bytes < MAX_BASE_BYTES:
            self._base_bytes *= 2

    def record_failure(self) -> None:
        self._commits.clear()
        self._window_bytes = 0
        self._base_bytes = max(min(self._base_bytes, MAX_BASE_BYTES) // 2, MIN_BASE_BYTES)
