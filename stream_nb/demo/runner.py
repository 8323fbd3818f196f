"""Runs a broker, a source, a worker and the dashboard in one process, and prints status lines."""

import logging
import math
import os
import socket
import threading
import webbrowser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from stream_nb.dashboard.observer import GroupObserver
from stream_nb.dashboard.server import serve_dashboard
from stream_nb.demo import source
from stream_nb.demo.cluster import start_mock_cluster
from stream_nb.demo.payments import FIRST_DRIFT_SECONDS
from stream_nb.demo.precompile import precompile_in_background
from stream_nb.http_server import get_url
from stream_nb.kafka.clients.common import Deadline
from stream_nb.processor.worker import Worker
from stream_nb.settings import Settings

STATUS_INTERVAL_SECONDS = 5.0
SHUTDOWN_TIMEOUT_SECONDS = 2.0

type Printer = Callable[[str], None]


def run_demo(
    listener: socket.socket,
    stop: threading.Event,
    print_line: Printer,
    *,
    rate: float,
    seconds: float | None,
    browser: bool,
) -> None:
    """Runs until `stop` is set, or events have been sent for `seconds`."""
    _disable_info_logs()
    with ExitStack() as stack:
        compilation = stack.enter_context(ExitStack())
        compilation.enter_context(precompile_in_background())
        settings = stack.enter_context(start_mock_cluster())
        observer = stack.enter_context(GroupObserver(settings))
        stack.enter_context(serve_dashboard(observer, listener))
        print_line(f"The dashboard is at {get_url(listener)}")
        print_line("Starting. The first run compiles the model, which takes a little while.")
        executor = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stop.set)

        futures = [executor.submit(_run_worker, settings, stop)]
        futures[0].add_done_callback(lambda _: stop.set())
        is_ready = _warm_up(settings, observer, stop)
        compilation.close()
        if is_ready:
            futures.append(executor.submit(source.send_until, stop, settings.require_kafka(), rate))
            futures[1].add_done_callback(lambda _: stop.set())
            print_line(
                "Sending payments. Fraud is rare, and is reported late. "
                f"Its pattern drifts in {FIRST_DRIFT_SECONDS:.0f} s."
            )
            if browser:  # In a thread, since opening a text browser returns only when it ends.
                address = (get_url(listener),)
                threading.Thread(target=webbrowser.open, args=address, daemon=True).start()
            _print_status_lines(
                observer, stop, print_line, math.inf if seconds is None else seconds
            )
        elif wait(futures, SHUTDOWN_TIMEOUT_SECONDS).not_done:
            os._exit(0)  # Compiling cannot be interrupted, and there is nothing to save.
    for future in futures:
        future.result()


def _disable_info_logs() -> None:
    """The status lines replace the worker's progress log. Alerts are logged when they open."""
    logger = logging.getLogger("stream_nb")
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.WARNING)


def _run_worker(settings: Settings, stop: threading.Event) -> None:
    Worker(settings, stop=stop, manages_topics=False).run()


def _warm_up(settings: Settings, observer: GroupObserver, stop: threading.Event) -> bool:
    """Waits until the history is learned, so that no lag builds up during compilation. Returns
    False if `stop` was set first."""
    source.send_history(settings.require_kafka())
    while (observer.get_state()["learned"] or 0) < source.HISTORY_EVENTS:
        if stop.wait(0.2):
            return False
    return True


def _print_status_lines(
    observer: GroupObserver, stop: threading.Event, print_line: Printer, seconds: float
) -> None:
    deadline = Deadline(seconds)
    while not stop.wait(min(STATUS_INTERVAL_SECONDS, deadline.remaining_seconds)):
        print_line(_format_status(observer.get_state()))
        if not deadline.remaining_seconds:
            return


def _format_status(state: dict[str, Any]) -> str:
    """The verdict, the latest figures, and the latest event's posterior."""
    point: dict[str, Any] = next(
        (point for point in reversed(state["quality_series"]) if len(point) > 1), {}
    )
    figures = ", ".join(
        f"{name} {point[name]:.1%}"
        for name in ("precision", "recall", "accuracy")
        if point.get(name) is not None
    )
    posteriors = "".join(
        f"   {event['id']}: "
        + ", ".join(f"{name} {probability:.2f}" for name, probability in event["posterior"])
        for event in state["posteriors"][:1]
    )
    return f"{state['diagnostics'][0].title}: {figures}{posteriors}"
