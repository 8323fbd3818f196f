"""The Kafka transaction that makes a task's work visible, all of it or none."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from stream_nb.kafka.clients.interface import Member
from stream_nb.logs.pending_log import PendingLog
from stream_nb.model import Learner
from stream_nb.monitoring.monitor import Monitor
from stream_nb.processor.group import GroupContext
from stream_nb.processor.producer_thread import Operation
from stream_nb.records import TopicPartition

COMMIT_CHECK_SECONDS = 0.005


class _CommitInFlight(NamedTuple):
    future: Future[None]
    byte_count: int


class TransactionManager:
    """Collects the writes and the state changes of the open transaction, and commits them.

    A commit completes in the producer's thread, while the next transaction is being filled.
    """

    def __init__(
        self,
        group: GroupContext,
        consumer: Member,
        monitor: Monitor,
        learner: Learner,
        pending_log: PendingLog | None,
        assignment: Sequence[TopicPartition],
        committed_offsets: dict[TopicPartition, int],
    ) -> None:
        self._group, self._consumer, self._monitor = group, consumer, monitor
        self._learner, self._pending_log, self._assignment = learner, pending_log, assignment
        learner.start_delta()
        self._in_flight: _CommitInFlight | None = None
        self._byte_count, self._started_at = 0, time.monotonic()
        self.committed_offsets = committed_offsets
        self.commit_count = 0

    @property
    def remaining_bytes(self) -> int:
        return self._group.budget.max_bytes - self._byte_count

    @property
    def seconds_to_commit(self) -> float:
        """Past the commit interval, it stays open for as long as the last commit is in flight."""
        if self.remaining_bytes <= 0:
            return 0
        seconds = self._started_at + self._group.kafka.commit_interval_ms / 1000 - time.monotonic()
        return max(seconds, COMMIT_CHECK_SECONDS if self._in_flight else 0)

    def add_write(self, operation: Operation, byte_count: int) -> None:
        self._byte_count += byte_count
        self._group.producer.submit(operation, byte_count)

    def commit(self, positions: dict[TopicPartition, int]) -> None:
        """Commits the outputs, rejects, pending events, delta, metrics and input offsets."""
        self.wait_for_commit()
        group, producer = self._group, self._group.producer
        self._started_at = time.monotonic()
        if pending_log := self._pending_log:
            pending_log.trim_if_due()
        has_changes = positions != self.committed_offsets or bool(
            pending_log and pending_log.has_changes
        )
        if not (has_changes or self._monitor.is_report_due()):
            return
        # Computed first, so that the writes below join the transaction in one request.
        pending_count = pending_log.join.waiting_count if pending_log else 0
        # The join buffers records that the consumer has already returned.
        buffered_count = sum(self._consumer.get_positions().values()) - sum(positions.values())
        lag = self._consumer.get_lag() + max(buffered_count, 0)
        feed_messages = self._monitor.close_window(lag, pending_count, positions)
        if has_changes:
            inputs = {
                tp: offset for tp, offset in positions.items() if tp.topic == group.kafka.input
            }
            source = group.to_source_offsets(dict(inputs.items() - self.committed_offsets.items()))
            if pending_log:
                source.progress = pending_log.append(
                    producer, dict(positions.items() - inputs.items())
                )
            group.model_log.append_delta(producer, self._learner.take_delta(), source)
        producer.send(group.kafka.metrics, [None] * len(feed_messages), feed_messages)
        offsets = {tp: positions[tp] for tp in self._assignment if has_changes and tp in positions}
        generation = self._consumer.generation
        future = producer.submit(lambda writer: writer.commit(generation, offsets))
        self._in_flight = _CommitInFlight(future, self._byte_count)
        self.committed_offsets, self._byte_count = positions, 0

    def poll_commit(self) -> None:
        """As `wait_for_commit`, if that would not block."""
        if self._in_flight and self._in_flight.future.done():
            self.wait_for_commit()

    def wait_for_commit(self) -> None:
        """Raises if the commit in flight fails."""
        commit, self._in_flight = self._in_flight, None
        if commit:
            self._group.producer.wait_for(commit.future)
            self._group.budget.record_commit(commit.byte_count, time.monotonic() - self._started_at)
            self.commit_count += 1
            self._monitor.on_commit()
            if self._pending_log:
                self._pending_log.on_commit()
