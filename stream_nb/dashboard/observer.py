"""Combines a group's feed, model and latest records into the state that the page displays."""

from dataclasses import replace
from typing import Any, Self

from stream_nb.dashboard.feed_view import summarize_feed
from stream_nb.dashboard.followers import FeedFollower, ModelFollower, OffsetsFollower
from stream_nb.dashboard.latest_records import (
    LatestRecordsFollower,
    parse_output_record,
    parse_reject_record,
)
from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError
from stream_nb.kafka.follower import run_followers
from stream_nb.monitoring.alerts.verdict import Diagnostic, compute_verdict
from stream_nb.monitoring.status.recent import RecentMetrics
from stream_nb.settings import Settings


class GroupObserver:
    """A context manager that runs one thread per follower."""

    def __init__(self, settings: Settings) -> None:
        self._kafka = kafka = settings.require_kafka()
        self.model, self._feed = ModelFollower(settings), FeedFollower(settings)
        self._posteriors = LatestRecordsFollower(kafka, kafka.output, parse_output_record)
        self._rejects = LatestRecordsFollower(kafka, kafka.rejects, parse_reject_record)
        self._offsets = OffsetsFollower(settings, self._feed)
        self._followers = (self._feed, self._offsets, self.model, self._posteriors, self._rejects)
        self._threads = run_followers(self._followers)

    def __enter__(self) -> Self:
        self._threads.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.__exit__(None, None, None)

    def get_state(self) -> dict[str, Any]:
        with self._feed.lock_history() as history:
            recent = RecentMetrics.from_history(history, get_time_ms())
            verdict = compute_verdict(recent)
            if outage := self._check_connection():
                verdict = replace(
                    verdict, healthy=False, is_live=False, diagnostics=[outage], lag=None
                )
            elif failures := self._check_followers():
                problems = [] if verdict.healthy else verdict.diagnostics
                verdict = replace(verdict, healthy=False, diagnostics=[*problems, *failures])
            return (
                summarize_feed(recent, bool(self._kafka.labels))
                | vars(verdict)
                | {
                    "group": self._kafka.group,
                    "topics": [self._kafka.input, self._kafka.output],
                    "has_data": history.last_report_at is not None,
                    "posteriors": self._posteriors.rows,
                    "rejects": self._rejects.rows,
                }
            )

    def _check_connection(self) -> Diagnostic | None:
        error = self._feed.last_error
        if isinstance(error, FatalKafkaError):
            detail = f"Check the login in [kafka] and its permissions. Kafka reported: {error}"
            return Diagnostic("bad", "Kafka refuses the dashboard", detail)
        if error and not isinstance(error, RecoverableKafkaError):
            return Diagnostic("bad", "Cannot read the feed", str(error))
        if error or isinstance(self._offsets.last_error, RecoverableKafkaError):
            detail = (
                f"No broker answers at {self._kafka.bootstrap_servers}. Check that Kafka is "
                "running, and kafka.bootstrap_servers. The dashboard is retrying; its log has the "
                "client's error."
            )
            return Diagnostic("bad", "Cannot reach Kafka", detail)
        if self._feed.is_loading or (self._offsets.is_loading and not self._offsets.last_error):
            return Diagnostic(
                "waiting", "Connecting to Kafka", "Reading the group's recent history."
            )
        return None

    def _check_followers(self) -> list[Diagnostic]:
        """Reports errors that a retry cannot fix, such as a missing permission."""
        return [
            Diagnostic("warning", f"Cannot read {follower.description}", str(error))
            for follower in self._followers[1:]
            if (error := follower.last_error) and not isinstance(error, RecoverableKafkaError)
        ]
