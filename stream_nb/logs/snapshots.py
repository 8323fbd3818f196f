"""Snapshots and trims the model log, so that start-up time does not grow with its history."""

import logging
import threading
import time
from contextlib import closing

from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients.factory import Client
from stream_nb.kafka.shutdown import ShutdownRequested, WaitMonitor
from stream_nb.logs.model_log import ModelLog

logger = logging.getLogger(__name__)

MAX_ENTRIES = 300
MAX_BYTES = 4 * 2**20
ENTRY_COST_BYTES = 20_000  # Merging a delta takes about as long as loading this many bytes.
TRIM_DELAY_SECONDS = 2.0  # Lets peers read past the trim offset, which saves them a restore.
RETRY_SECONDS = 10.0


class SnapshotScheduler:
    """Writes snapshots in a thread, from its own replica of the model, so processing continues."""

    def __init__(self, client: Client, can_trim: bool) -> None:
        self._client, self._can_trim = client, can_trim
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._retry_at = 0.0

    def schedule_if_due(self, model_log: ModelLog) -> None:
        """Starts a snapshot once the deltas cost more to read than a snapshot would."""
        snapshot_bytes = model_log.snapshot_bytes
        has_many_entries = (
            model_log.entries_since_snapshot > MAX_ENTRIES + snapshot_bytes // ENTRY_COST_BYTES
        )
        is_idle = not (self._thread and self._thread.is_alive())
        is_due = has_many_entries or model_log.bytes_since_snapshot > MAX_BYTES + snapshot_bytes
        if is_due and is_idle and time.monotonic() >= self._retry_at:
            self._thread = threading.Thread(
                target=self._write_snapshot,
                args=(model_log.topic_partition.topic,),
                name="stream-nb-snapshot",
                daemon=True,
            )
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(5)

    def _write_snapshot(self, topic: str) -> None:
        try:
            with self._client.open_admin_and_reader() as (admin, reader):
                replica = ModelLog(topic, admin, reader)
                replica.restore(wait := WaitMonitor(self._stop))
                while (end_offset := replica.position) is None:
                    wait.check_progress(f"the rest of an entry in {topic}")
                    replica.follow(0.1, max_records=1)
                model = replica.get_committed_model()
                assert model is not None
                with closing(self._client.create_writer()) as writer:
                    replica.append_snapshot(writer, model, replica.identity, end_offset)
                    writer.flush()
                self._stop.wait(TRIM_DELAY_SECONDS)
                if self._can_trim:
                    admin.trim(replica.topic_partition, end_offset)
                logger.debug("Wrote a snapshot of %s up to offset %d", topic, end_offset)
        except ShutdownRequested:
            pass
        except StreamNBError as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            logger.warning("The snapshot failed and will be retried: %s", error)
