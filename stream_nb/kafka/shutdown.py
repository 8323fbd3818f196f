"""Graceful shutdown from any state, and warnings about long waits."""

import faulthandler
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT = 25.0
WARNING_INTERVAL_SECONDS = 5.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class ShutdownRequested(Exception):
    """A stop was requested during a wait, with nothing left to commit."""


class WaitMonitor:
    """Makes a wait loop interruptible and logs its duration. Call `check_progress` in each
    iteration."""

    def __init__(
        self,
        stop: threading.Event | None = None,
        on_warning: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._stop, self._on_warning = stop or threading.Event(), on_warning
        self._started_at = self._warned_at = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started_at

    def restart(self) -> WaitMonitor:
        return WaitMonitor(self._stop, self._on_warning)

    def check_progress(self, waiting_for: str) -> None:
        if self._stop.is_set():
            raise ShutdownRequested
        self.warn_if_slow(waiting_for)

    def sleep(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise ShutdownRequested

    def warn_if_slow(self, waiting_for: str) -> None:
        if time.monotonic() - self._warned_at >= WARNING_INTERVAL_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning("Waiting for %s (%.0f s so far)", waiting_for, self.seconds)
            self._on_warning(waiting_for)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """SIGTERM and SIGINT set the event. If the block is still running `SHUTDOWN_TIMEOUT` seconds
    later, a client is blocked and the process exits. Uncommitted records are processed again.

    Only the main thread can handle signals. In any other, nothing sets the event.
    """
    if threading.current_thread() is not threading.main_thread():
        yield threading.Event()
        return
    stop, (wakeup_reader, wakeup_writer) = threading.Event(), socket.socketpair()

    def watch_signals() -> None:
        # A Python signal handler cannot run while the main thread is blocked in C. This thread can.
        with wakeup_reader:
            while (number := wakeup_reader.recv(1)) and number[0] not in _SIGNALS:
                pass
            stop.set()
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT
            try:
                while number:
                    wakeup_reader.settimeout(max(deadline - time.monotonic(), 0.001))
                    number = wakeup_reader.recv(1)
            except TimeoutError:
                faulthandler.dump_traceback(2)
                os.write(
                    2, b"error: shutdown timed out waiting for Kafka; exiting without a commit\n"
                )
                os._exit(1)

    wakeup_writer.setblocking(False)
    previous_wakeup_fd = signal.set_wakeup_fd(wakeup_writer.fileno())
    previous_handlers = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
    threading.Thread(target=watch_signals, name="stream-nb-signals", daemon=True).start()
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_wakeup_fd)
        wakeup_writer.close()
