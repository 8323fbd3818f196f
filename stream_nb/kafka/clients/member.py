"""A group member is two consumers: one maintains the membership, and the other fetches records.

A rebalance therefore never starts, moves or resets a fetch. Only `start_at` does.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from stream_nb.kafka.clients.common import get_heartbeat_interval_ms
from stream_nb.kafka.clients.interface import Reader, RebalanceListener, RecoverableKafkaError
from stream_nb.records import Detail, RecordBatch, TopicPartition
from stream_nb.settings import KafkaSettings

MAX_POLL_TIMEOUT = 0.1  # Bounds the time until a rebalance is detected, in seconds.


class GroupMembership(Protocol):
    """The consumer that joins the group. It fetches no records."""

    def poll_rebalance(self) -> None:
        """Reports any pending rebalance to the member's `on_` methods."""

    def fetch_committed_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]: ...

    def close(self) -> None: ...


class GroupMember:
    def __init__(
        self,
        settings: KafkaSettings,
        reader: Reader,
        create_membership: Callable[[GroupMember], GroupMembership],
        listener: RebalanceListener,
    ) -> None:
        self._reader = reader
        self._listener = listener
        self._generation: Any = None
        self._has_rebalanced = False
        self._is_closed = False
        self._listener_error: BaseException | None = None
        self._polled_at = time.monotonic()
        self._max_revocation_delay = (
            settings.session_timeout_ms - get_heartbeat_interval_ms(settings)
        ) / 1000
        self._membership = create_membership(self)

    @property
    def generation(self) -> Any:
        """The client's group metadata as of the assignment. A later one would not fence."""
        if self._generation is None:
            raise RecoverableKafkaError(
                "could not commit: this worker's partitions were revoked or lost"
            )
        return self._generation

    def on_assigned(self, topic_partitions: list[TopicPartition], generation: Any) -> None:
        self._generation = generation
        self._invoke_callback(
            lambda: self._listener.on_partitions_assigned(sorted(topic_partitions))
        )

    def on_revoked(self) -> None:
        # Both libraries report a revocation even if the session has expired since.
        if time.monotonic() - self._polled_at > self._max_revocation_delay:
            self.on_lost()
        else:
            self._release_partitions(self._listener.on_partitions_revoked)

    def on_lost(self) -> None:
        self._generation = None
        self._release_partitions(self._listener.on_partitions_lost)

    def _release_partitions(self, callback: Callable[[], None]) -> None:
        self._invoke_callback(callback)
        self._generation = None
        self._invoke_callback(lambda: self._reader.start_at({}))

    def _invoke_callback(self, callback: Callable[[], None]) -> None:
        # The library must complete its rebalance, so `poll` raises the exception afterwards.
        if self._is_closed:
            return
        self._has_rebalanced = True
        try:
            callback()
        except BaseException as error:
            self._listener_error = self._listener_error or error

    def poll(
        self, max_records: int, timeout: float, detail: Detail = Detail.VALUES
    ) -> list[RecordBatch]:
        self._has_rebalanced = False
        try:
            self._membership.poll_rebalance()
        finally:
            self._polled_at = time.monotonic()
            listener_error, self._listener_error = self._listener_error, None
            if listener_error:
                raise listener_error
        return (
            []
            if self._has_rebalanced
            else self._reader.poll(max_records, min(timeout, MAX_POLL_TIMEOUT), detail)
        )

    def fetch_committed_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        return (
            self._membership.fetch_committed_offsets(topic_partitions) if topic_partitions else {}
        )

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._reader.start_at(offsets)

    def get_positions(self) -> dict[TopicPartition, int]:
        return self._reader.get_positions()

    def is_caught_up(self, topic_partition: TopicPartition) -> bool:
        return self._reader.is_caught_up(topic_partition)

    def get_lag(self) -> int:
        return self._reader.get_lag()

    def pause(self, topic_partitions: Iterable[TopicPartition]) -> None:
        self._reader.pause(topic_partitions)

    def resume(self, topic_partitions: Iterable[TopicPartition]) -> None:
        self._reader.resume(topic_partitions)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._membership.close()
            self._reader.close()
