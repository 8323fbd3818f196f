"""Running a group's processor, and reading its model, from Python."""

import threading
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from stream_nb.codecs.objects import Prepare
from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.memory import defer_garbage_collection
from stream_nb.kafka.shutdown import stop_on_signals
from stream_nb.logs.model_log import ModelLog
from stream_nb.processor.pending_events import read_model_with_pending_events
from stream_nb.processor.worker import Worker
from stream_nb.settings import Settings

if TYPE_CHECKING:
    from stream_nb.model.naive_bayes import NaiveBayes


def run(
    settings: Settings,
    *,
    prepare: Prepare | None = None,
    until_end: bool = False,
    from_model: str | PathLike[str] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Runs one worker until `stop` is set, or without one, until SIGTERM or Ctrl-C.

    `prepare` turns each parsed message into the event that the model sees. It may be called more
    than once for a message, and if it raises, the message is rejected.
    """
    with ExitStack() as stack:
        stop = stop or stack.enter_context(stop_on_signals())
        seed = Path(from_model) if from_model else None
        worker = Worker(settings, stop=stop, until_end=until_end, from_model=seed, prepare=prepare)
        stack.enter_context(defer_garbage_collection())
        worker.run()


def load_committed_model(settings: Settings) -> NaiveBayes:
    """Returns the group's committed model, with its input offsets and waiting events."""
    from stream_nb.model.naive_bayes import NaiveBayes  # It imports river, which a worker avoids.

    kafka = settings.require_kafka()
    client = create_client(kafka)
    with client.open_admin_and_reader() as (admin, reader):
        model_log = ModelLog(kafka.model_log, admin, reader)
        if admin.describe(kafka.model_log) and (
            learner := read_model_with_pending_events(settings, client, admin, model_log)
        ):
            return NaiveBayes.from_learner(learner)
    raise StreamNBError(f"group {kafka.group} has no model yet; check kafka.group, or `run` it")
