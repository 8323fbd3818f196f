"""Reads a group's status once, with no web server."""

from contextlib import closing
from typing import Any

import msgspec

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.kafka.clients import create_client
from stream_nb.monitoring.alerts.verdict import compute_verdict
from stream_nb.monitoring.feed import FeedReader
from stream_nb.monitoring.status.history import RETENTION, FeedHistory
from stream_nb.monitoring.status.offsets import fetch_group_offsets
from stream_nb.monitoring.status.recent import RecentMetrics
from stream_nb.settings import Settings


def fetch_status(settings: Settings) -> dict[str, Any]:
    """Returns the fields of the dashboard's `Verdict`, and its headline figures, as plain data."""
    kafka, history = settings.require_kafka(), FeedHistory()
    with closing(create_client(kafka).create_admin()) as admin:
        offsets = fetch_group_offsets(admin, kafka)
    now = get_time_ms()  # Taken first, so that a slow read does not make the feed look stale.
    with FeedReader(settings, RETENTION) as reader:
        for message in reader.iter_backlog():
            history.add(message)
    history.set_offsets(offsets, now)
    recent = RecentMetrics.from_history(history, now)
    status: dict[str, Any] = msgspec.to_builtins(compute_verdict(recent))
    return status | recent.summarize()
