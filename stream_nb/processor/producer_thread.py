"""Runs a transactional writer in its own thread, so that encoding, sending and committing overlap
with the decoding and scoring of the next records."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Unpack

from stream_nb.kafka.clients.interface import (
    Column,
    RecoverableKafkaError,
    SendOptions,
    TransactionalWriter,
)

MAX_QUEUED_BYTES = 32 * 2**20

type Operation = Callable[[TransactionalWriter], None]


class ProducerThread:
    """Operations run in the order of their submission. None runs after one has failed, so a
    transaction that lacks a record is never committed."""

    def __init__(self, writer: TransactionalWriter) -> None:
        self._writer, self._executor = writer, ThreadPoolExecutor(1, "stream-nb-producer")
        self._queue: deque[tuple[Future[None], int]] = deque()
        self._queued_bytes = 0
        self._is_usable = True

    def submit(self, operation: Operation, byte_count: int = 0) -> Future[None]:
        """`byte_count` is the memory that `operation` holds. Blocks while the queue is full, and
        raises the error of an earlier operation."""
        while self._queue and (self._queue[0][0].done() or self._queued_bytes > MAX_QUEUED_BYTES):
            self._wait_for_oldest()
        future = self._executor.submit(self._run_operation, operation)
        self._queue.append((future, byte_count))
        self._queued_bytes += byte_count
        return future

    def send(
        self, topic: str, keys: Column, values: Column, **options: Unpack[SendOptions]
    ) -> None:
        self.submit(lambda writer: writer.send(topic, keys, values, **options))

    def wait_for(self, future: Future[None]) -> None:
        """Raises the error of that operation, or of an earlier one."""
        while any(queued is future for queued, _ in self._queue):
            self._wait_for_oldest()
        future.result()

    def close(self) -> None:
        """Discards the queued operations, and aborts the open transaction."""
        self._is_usable = False
        self._executor.shutdown(cancel_futures=True)
        self._writer.close()

    def _wait_for_oldest(self) -> None:
        future, byte_count = self._queue.popleft()
        self._queued_bytes -= byte_count
        future.result()

    def _run_operation(self, operation: Operation) -> None:
        if not self._is_usable:
            raise RecoverableKafkaError("an earlier write of this transaction failed")
        try:
            operation(self._writer)
        except BaseException:
            self._is_usable = False
            raise
