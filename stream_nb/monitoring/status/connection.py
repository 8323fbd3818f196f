"""A worker's use of the feed outside its transactions."""

import logging
import threading
from contextlib import closing

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import FatalKafkaError
from stream_nb.monitoring.feed import (
    HEARTBEAT_SECONDS,
    Checkpoint,
    FeedReader,
    Starting,
    encode_message,
)
from stream_nb.monitoring.health import WorkerHealth
from stream_nb.monitoring.status.offsets import fetch_feed_end_offset
from stream_nb.settings import Settings

logger = logging.getLogger(__name__)

TAIL_OFFSET_COUNTS = (300, 30_000)  # The second is read only if the first lacks a checkpoint.
FIRST_ANNOUNCEMENT_SECONDS = 1.0


class FeedConnection:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._kafka = settings, settings.require_kafka()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def read_checkpoints(self, partitions: set[int]) -> list[Checkpoint]:
        """Returns the latest checkpoint of each of `partitions` that has one."""
        latest: dict[int, Checkpoint] = {}
        for offset_count in TAIL_OFFSET_COUNTS:
            with FeedReader(self._settings, "start", offset_count) as reader:
                try:
                    for message in reader.iter_backlog():
                        if isinstance(message, Checkpoint):
                            latest |= dict.fromkeys(partitions & set(message.partitions), message)
                except FatalKafkaError as error:
                    logger.warning("Alerts from before this start are not restored: %s", error)
                    break
            if latest.keys() == partitions or not reader.is_truncated:
                break
        return list({id(checkpoint): checkpoint for checkpoint in latest.values()}.values())

    def start_sending_status(self, worker_id: str, health: WorkerHealth) -> None:
        """Sends `Starting` from a thread whenever the worker is not ready, since a worker that
        compiles or restores commits nothing."""
        self._thread = threading.Thread(
            target=self._send_while_waiting,
            args=(worker_id, health),
            name="stream-nb-feed",
            daemon=True,
        )
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(1)

    def _send_while_waiting(self, worker_id: str, health: WorkerHealth) -> None:
        delay = FIRST_ANNOUNCEMENT_SECONDS
        while not self._stop.wait(delay):
            delay = HEARTBEAT_SECONDS
            if dependency := health.waiting_for:
                try:
                    self._send(Starting(worker=worker_id, time=get_time_ms(), reason=dependency))
                except StreamNBError as error:  # The worker's own thread reports Kafka's errors.
                    logger.debug("Cannot write to the feed: %s", error)

    def _send(self, message: Starting) -> None:
        """Leaves an empty feed empty: a record there proves that the group once had a model."""
        client = create_client(self._kafka)
        with closing(client.create_admin()) as admin:
            if not fetch_feed_end_offset(admin, self._kafka):
                return
        with closing(client.create_writer()) as writer:
            writer.send(self._kafka.metrics, [None], [encode_message(message)])
            writer.flush()
