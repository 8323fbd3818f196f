"""The model that is served: a file's, or a replica of a group's."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from stream_nb.codecs.objects import Prepare
from stream_nb.decisions import DecisionPolicy
from stream_nb.errors import BadModel, StreamNBError, UsageError
from stream_nb.kafka.follower import RETRY_SECONDS, Follower
from stream_nb.logs.follower import ModelLogFollower
from stream_nb.model import Learner
from stream_nb.monitoring.feed import Checkpoint, FeedReader
from stream_nb.monitoring.status.connection import TAIL_OFFSET_COUNTS
from stream_nb.records.offsets import SourceOffsets
from stream_nb.serving.predictor import Predictor
from stream_nb.settings import Settings

MODEL_POLL_SECONDS = 0.05  # Under the commit interval, so that requests wait for one merge at most.
UNUSED_LABEL_FIELD = "$label"  # For a model that does not name the field that it predicts.


class ModelUnavailableError(StreamNBError):
    """No model has been loaded yet."""


class ServedModel(Protocol):
    name: str
    followers: list[Follower]  # They must run while it is served.
    lock: AbstractContextManager[Any]  # It must be held while the predictor is used.

    def get_predictor(self) -> Predictor:
        """Raises ModelUnavailableError, but never after it has once returned."""

    def get_age_seconds(self) -> float: ...


class FileModel:
    """Its age is that of the file."""

    def __init__(self, path: Path, settings: Settings | None, prepare: Prepare | None) -> None:
        learner = Learner.from_bytes(path.read_bytes(), f"the model {path}")
        learner.pending_events = []
        settings = settings or _create_default_settings(learner)
        try:
            learner.require_label_field(settings.events.label)
        except BadModel as error:
            raise UsageError(f"{path} does not fit the settings: {error}") from None
        if settings.decision.target_precision is not None:
            raise UsageError(
                "decision.target_precision needs a running group, since a model file has no "
                "threshold; set decision.threshold instead"
            )
        self.name, self._modified_at = path.stem, path.stat().st_mtime
        self.followers: list[Follower] = []
        self.lock: AbstractContextManager[Any] = nullcontext()
        policy = DecisionPolicy(settings.decision)
        self._predictor = Predictor(
            learner, settings=settings, name=self.name, policy=policy, prepare=prepare
        )

    def get_predictor(self) -> Predictor:
        return self._predictor

    def get_age_seconds(self) -> float:
        return max(time.time() - self._modified_at, 0)


def _create_default_settings(learner: Learner) -> Settings:
    progress = SourceOffsets.from_record(learner.source).progress.values()
    events = {
        "label": learner.label_field or UNUSED_LABEL_FIELD,
        "default_label": next((part.default_label for part in progress), None),
    }
    return Settings.model_validate({"events": events})


class LiveModel:
    """Its age is the time since it was last known to have everything that the group committed."""

    def __init__(self, settings: Settings, prepare: Prepare | None) -> None:
        kafka, policy = settings.require_kafka(), DecisionPolicy(settings.decision)
        self.name = kafka.group
        create_predictor = partial(
            Predictor, settings=settings, name=self.name, policy=policy, prepare=prepare
        )
        self._replica = ModelLogFollower(kafka, create_predictor, MODEL_POLL_SECONDS)
        self.lock: AbstractContextManager[Any] = self._replica.lock
        self.followers: list[Follower] = [self._replica]
        self._threshold = None
        if settings.decision.target_precision is not None:
            self._threshold = ThresholdFollower(settings, policy, self.lock)
            self.followers.append(self._threshold)

    def get_predictor(self) -> Predictor:
        if (predictor := self._replica.model) is None:
            if self._replica.is_absent and not self._replica.last_error:
                raise ModelUnavailableError(
                    f"group {self.name} has no model yet; check kafka.group, or `run` it"
                )
            raise _create_loading_error(self._replica)
        if self._threshold and not self._threshold.is_loaded:
            raise _create_loading_error(self._threshold)
        return predictor

    def get_age_seconds(self) -> float:
        return time.monotonic() - self._replica.synchronized_at


def _create_loading_error(follower: Follower) -> ModelUnavailableError:
    if error := follower.last_error:
        return ModelUnavailableError(f"cannot read {follower.description}: {error}")
    return ModelUnavailableError(f"reading {follower.description} from Kafka")


class ThresholdFollower(Follower):
    """Gives `policy` the threshold of `decision.target_precision` from the workers' checkpoints."""

    def __init__(
        self, settings: Settings, policy: DecisionPolicy, lock: AbstractContextManager[Any]
    ) -> None:
        super().__init__("the decision threshold")
        self._feed = FeedReader(settings, "start", max(TAIL_OFFSET_COUNTS))
        self._policy, self._lock = policy, lock
        self._records: dict[int, dict[str, Any]] = {}  # By input partition.
        self.is_loaded = False

    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        with self._feed as feed:
            while True:
                for message in feed.poll():
                    if isinstance(message, Checkpoint) and message.threshold:
                        self._records |= dict.fromkeys(message.partitions, message.threshold)
                        self._restore_threshold()
                self.is_loaded |= feed.exists and not feed.has_backlog
                yield 0 if feed.exists else RETRY_SECONDS

    def _restore_threshold(self) -> None:
        """Each worker has its own threshold. This takes the one that has the most labels."""
        record = max(
            self._records.values(),
            key=lambda candidate: sum(candidate["histogram"]["weights"]),
            default=None,
        )
        with self._lock:
            self._policy.restore(record)
