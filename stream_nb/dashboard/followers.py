"""The dashboard's background readers of the feed, the offsets and the model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.follower import RETRY_SECONDS, Follower
from stream_nb.logs.follower import ModelLogFollower
from stream_nb.model.naive_bayes import NaiveBayes
from stream_nb.monitoring.feed import FeedReader
from stream_nb.monitoring.status.history import RETENTION, FeedHistory
from stream_nb.monitoring.status.offsets import fetch_group_offsets
from stream_nb.settings import Settings

MODEL_POLL_SECONDS = 0.5
OFFSETS_POLL_SECONDS = 1.0


class FeedFollower(Follower):
    def __init__(self, settings: Settings) -> None:
        super().__init__("the feed")
        self._feed = FeedReader(settings, since=RETENTION)
        self._history, self._lock = FeedHistory(), threading.Lock()
        self.is_loading = True

    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        with self._feed as feed:
            while True:
                messages = feed.poll()
                with self._lock:
                    for message in messages:
                        self._history.add(message)
                self.is_loading = feed.has_backlog
                yield 0 if feed.exists else RETRY_SECONDS

    @contextmanager
    def lock_history(self) -> Iterator[FeedHistory]:
        with self._lock:
            yield self._history


class OffsetsFollower(Follower):
    """Its requests also detect a hung broker, which a reader's polls do not."""

    def __init__(self, settings: Settings, feed: FeedFollower) -> None:
        super().__init__("the topics' offsets")
        self._kafka, self._feed = settings.require_kafka(), feed
        self.is_loading = True

    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        with closing(create_client(self._kafka).create_admin()) as admin:
            while True:
                offsets = fetch_group_offsets(admin, self._kafka)
                with self._feed.lock_history() as history:
                    history.set_offsets(offsets, get_time_ms())
                self.is_loading = False
                yield OFFSETS_POLL_SECONDS


class ModelFollower(ModelLogFollower[NaiveBayes]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.require_kafka(), NaiveBayes.from_learner, MODEL_POLL_SECONDS)

    def query_model[T](self, query: Callable[[NaiveBayes], T]) -> T | None:
        """Calls `query` under the lock. Returns None if the group has no model."""
        with self.lock:
            return None if self.model is None or self.is_absent else query(self.model)
