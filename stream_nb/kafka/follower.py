"""Background readers that keep a local copy of a topic's state, and reconnect after errors."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.interface import OffsetOutOfRangeError
from stream_nb.kafka.shutdown import ShutdownRequested

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 3.0


class Follower(ABC):
    def __init__(self, description: str) -> None:
        self.description = description
        self.last_error: Exception | None = None

    @abstractmethod
    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        """Connects, then polls repeatedly. After each poll it yields the seconds to sleep."""

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                for delay in self.iter_polls(stop):
                    self.last_error = None
                    if stop.wait(delay):
                        break
            except OffsetOutOfRangeError, ShutdownRequested:
                pass  # A truncated topic is not an error: the next attempt reads it from its start.
            except Exception as error:  # If the thread died, stale data would appear current.
                if self.last_error is None:
                    is_unexpected = not isinstance(error, StreamNBError)
                    logger.warning(
                        "Cannot read %s: %s", self.description, error, exc_info=is_unexpected
                    )
                self.last_error = error.with_traceback(None)
            stop.wait(RETRY_SECONDS)


@contextmanager
def run_followers(followers: Iterable[Follower]) -> Iterator[None]:
    """Runs each in a thread. On exit, a thread still blocked on a broker is abandoned, since it has
    no state to save."""
    stop = threading.Event()
    threads = [
        threading.Thread(target=follower.run, args=(stop,), name=follower.description, daemon=True)
        for follower in followers
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = Deadline(SHUTDOWN_TIMEOUT_SECONDS)
        for thread in threads:
            thread.join(deadline.remaining_seconds)
