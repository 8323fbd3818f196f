"""A read-only replica of a group's model, which a thread keeps current."""

import threading
import time
from collections.abc import Callable, Iterator

from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.interface import Admin
from stream_nb.kafka.follower import RETRY_SECONDS, Follower
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs.model_log import ModelLog
from stream_nb.model import Learner
from stream_nb.settings import KafkaSettings

CHECK_INTERVAL_SECONDS = 1.0


class ModelLogFollower[M](Follower):
    """`model` is `wrap` of the replica, and may be used only under `lock`. The previous model stays
    during a restore, while Kafka is unreachable, and after the group is deleted."""

    def __init__(
        self, kafka: KafkaSettings, wrap: Callable[[Learner], M], poll_seconds: float
    ) -> None:
        super().__init__("the model")
        self._kafka, self._wrap, self._poll_seconds = kafka, wrap, poll_seconds
        self.lock = threading.Lock()
        self.model: M | None = None
        self.is_absent = False  # Whether the last restore found no model.
        # By `time.monotonic`: `model` has every delta that was committed before this time.
        self.synchronized_at = 0.0
        self._learner: Learner | None = None

    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        topic = self._kafka.model_log
        with create_client(self._kafka).open_admin_and_reader() as (admin, reader):
            model_log = ModelLog(topic, admin, reader)
            while True:
                started_at = time.monotonic()
                if metadata := admin.describe(topic):
                    model_log.restore(WaitMonitor(stop))
                self.is_absent = metadata is None or model_log.learner is None
                if metadata is None or self.is_absent:
                    yield RETRY_SECONDS
                    continue
                self._publish_model(model_log)
                self.synchronized_at = started_at
                # A reader's polls detect neither a hung broker nor a re-created topic.
                while admin.describe(topic) == metadata:
                    yield from self._follow_log(admin, model_log)

    def _follow_log(self, admin: Admin, model_log: ModelLog) -> Iterator[float]:
        """Merges deltas for `CHECK_INTERVAL_SECONDS`."""
        started_at, partition = time.monotonic(), model_log.topic_partition
        end_offset = admin.get_end_offsets([partition], stable=True)[partition]
        deadline = Deadline(CHECK_INTERVAL_SECONDS)
        while deadline.remaining_seconds:
            model_log.follow(lock=self.lock)
            self._publish_model(model_log)
            if (model_log.position or 0) >= end_offset:
                self.synchronized_at = started_at
            yield self._poll_seconds

    def _publish_model(self, model_log: ModelLog) -> None:
        """A restore or a declaration of vectors replaces the learner."""
        if (learner := model_log.learner) and learner is not self._learner:
            self.model, self._learner = self._wrap(learner), learner
