"""The operations that stream-nb needs from a Kafka client library.

No call blocks for longer than `CALL_TIMEOUT` or its own timeout, including `close`. No call raises
a library's exception, only the three below, which are classified by their remedy.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypedDict, Unpack

from stream_nb.errors import StreamNBError
from stream_nb.records import BinaryColumn, Detail, Headers, RecordBatch, TopicPartition

CALL_TIMEOUT = 10.0
MAX_RECORD_BYTES = 16 * 2**20

type Column = BinaryColumn | Sequence[bytes | None]


class RecoverableKafkaError(StreamNBError):
    """The call failed or its outcome is unknown. Discard uncommitted state and restore it."""

    advice = "check kafka.bootstrap_servers, the security settings, and that the broker is up"


class OffsetOutOfRangeError(RecoverableKafkaError):
    """The partition no longer contains the fetch offset. Call `start_at` with a valid one."""


class FatalKafkaError(StreamNBError):
    """A retry cannot succeed: invalid credentials, a missing ACL or an oversized record."""


@dataclass(frozen=True)
class TopicMetadata:
    partitions: int
    id: str  # Changes when the topic is re-created. Empty if the broker has no topic ids.
    # The ACL operations that this client may perform, such as "READ". Empty if they are unknown.
    operations: frozenset[str] = field(default=frozenset(), compare=False)

    def list_partitions(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(topic, index) for index in range(self.partitions)]


class Reader(Protocol):
    """Reads committed records. It never commits offsets and never resets one by itself."""

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Assigns exactly these partitions, unpaused, and seeks to `offsets`."""

    def poll(
        self, max_records: int, timeout: float, detail: Detail = Detail.VALUES
    ) -> list[RecordBatch]:
        """Up to `max_records`, in one non-empty batch per partition. May return early."""

    def get_positions(self) -> dict[TopicPartition, int]:
        """The next offset of each partition: after the polled records, and after any transaction
        markers and aborted records that follow them. Sends no request."""

    def is_caught_up(self, topic_partition: TopicPartition) -> bool:
        """Whether `poll` has returned all that was readable at the last fetch. Sends no request."""

    def get_lag(self) -> int:
        """The sum of end offset minus position, as of the last fetch. Sends no request."""

    def pause(self, topic_partitions: Iterable[TopicPartition]) -> None: ...

    def resume(self, topic_partitions: Iterable[TopicPartition]) -> None: ...

    def close(self) -> None: ...


class RebalanceListener(Protocol):
    """Called from inside `Member.poll`, which then returns no records. Never from `close`."""

    def on_partitions_assigned(self, topic_partitions: list[TopicPartition]) -> None:
        """The whole new assignment, possibly empty. None of it is read until `start_at`."""

    def on_partitions_revoked(self) -> None:
        """All partitions are about to be revoked. A commit can still succeed."""

    def on_partitions_lost(self) -> None:
        """The partitions may already have another owner. Nothing may be committed."""


class Member(Reader, Protocol):
    """A reader in the consumer group.

    It uses the classic eager protocol and the range assignor, so equal partition numbers of the
    subscribed topics have one owner. It detects added partitions within seconds. `start_at` may be
    called again at any time with the assigned partitions.
    """

    @property
    def generation(self) -> object:
        """The group metadata of the current assignment. The next `poll` can replace it."""

    def fetch_committed_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """The group's committed offsets, for the partitions that have one.

        Waits for open transactions that contain offsets of these partitions, and raises
        RecoverableKafkaError if one is still open after `CALL_TIMEOUT`.
        """


class SendOptions(TypedDict, total=False):
    partition: int | None  # Default: chosen by each record's key.
    headers: Sequence[Headers] | BinaryColumn | None  # By record. A column is encoded.
    timestamps: Sequence[int] | None  # By record, in milliseconds. Default: the current time.


class Writer(Protocol):
    """Partitions keys by murmur2, as the Java client does. Blocks while the send queue is full.

    Its timeouts apply only while no record is acknowledged and the broker is not throttling.
    """

    @property
    def acknowledged_count(self) -> int:
        """The number of records that the broker has acknowledged."""

    def send(
        self, topic: str, keys: Column, values: Column, **options: Unpack[SendOptions]
    ) -> None:
        """Queues a record for each row."""

    def flush(self) -> None:
        """Blocks until every record is acknowledged, and raises if a delivery failed."""

    def close(self) -> None: ...


class TransactionalWriter(Writer, Protocol):
    """A writer whose first send after a commit begins a transaction.

    It is unusable after a RecoverableKafkaError: a new writer with the same transactional id
    completes or aborts its open transaction. `close` attempts to abort an open transaction, so that
    readers need not wait for its timeout.
    """

    def commit(
        self, generation: object = None, offsets: Mapping[TopicPartition, int] | None = None
    ) -> None:
        """Commits the sent records and `offsets`. The broker rejects a stale `generation`."""


class Admin(Protocol):
    def describe(self, topic: str) -> TopicMetadata | None:
        """None if there is no such topic."""

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Creates the topic unless it exists, and waits until its partitions have leaders."""

    def add_partitions(self, topic: str, partition_count: int) -> None:
        """Increases the number of partitions, unless it is already at least `partition_count`."""

    def get_config(self, topic: str) -> dict[str, str]: ...

    def get_start_offsets(
        self, topic_partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]: ...

    def get_end_offsets(
        self, topic_partitions: Sequence[TopicPartition], *, stable: bool = False
    ) -> dict[TopicPartition, int]:
        """The log end offsets or, with `stable`, the last stable offsets."""

    def find_offsets_at(
        self, topic_partitions: Sequence[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        """The first offset at or after `timestamp` (ms), for the partitions that have one."""

    def trim(self, topic_partition: TopicPartition, end_offset: int) -> None:
        """Deletes the records before `end_offset`."""

    def delete_topic(self, topic: str) -> None:
        """Deletes the topic if it exists. Brokers may still describe it for a moment."""

    def count_group_members(self, group: str) -> int:
        """0 if there is no such consumer group."""

    def delete_group(self, group: str) -> None:
        """Deletes the consumer group and its offsets, if it exists. Fails if it has members."""

    def close(self) -> None: ...
