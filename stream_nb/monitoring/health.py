"""A worker's liveness and readiness. Each check returns whether it passed, and a message."""

import time

# Long enough for a first compilation on a slow machine. Wait loops record activity far more often.
LIVENESS_TIMEOUT_SECONDS = 120.0


class WorkerHealth:
    def __init__(self) -> None:
        self.waiting_for: str | None = "Kafka, compilation, the group's model and its partitions"
        self.record_activity()

    def record_activity(self) -> None:
        self._last_activity_at = time.monotonic()

    def check_liveness(self) -> tuple[bool, str]:
        """Passes while the broker is unavailable, since restarting the worker would not help."""
        elapsed = time.monotonic() - self._last_activity_at
        return (
            (True, "ok")
            if elapsed < LIVENESS_TIMEOUT_SECONDS
            else (False, f"no activity in the worker's loop for {elapsed:.0f} s")
        )

    def check_readiness(self) -> tuple[bool, str]:
        if dependency := self.waiting_for:
            return False, f"waiting for {dependency}"
        return self.check_liveness()
