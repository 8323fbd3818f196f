"""The messages on `<group>.metrics`, and how to read them. docs/monitoring.md has every field."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from typing import Any, Literal, Self

import msgspec

from stream_nb.definitions.timestamps import get_time_ms, to_record_timestamp
from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.interface import CALL_TIMEOUT, Admin, Reader, RecoverableKafkaError
from stream_nb.records import TopicPartition
from stream_nb.settings import Settings

logger = logging.getLogger(__name__)

VERSION = 1
HEARTBEAT_SECONDS = 3.0
# The upper bounds of the latency bins, in milliseconds. One more bin holds the rest.
LATENCY_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 60_000, 600_000)
JOIN_COUNTS = (
    "duplicate_labels",
    "unmatched_labels",
    "refused_labels",
    "expired_events",
    "expired_by_size",
    "repeated_ids",
    "events_without_id",
    "corrected_labels",
    "matched_labels",
    "labels_deleted",
)
POLL_TIMEOUT_SECONDS = 0.25

Since = datetime | timedelta | Literal["start"] | None
AlertKind = Literal[
    "error_rate",
    "feature",
    "one_class",
    "baseline",
    "target_precision",
    "missing_feature",
    "no_labels",
    "unmatched_labels",
    "refused_labels",
    "expired_by_size",
    "labels_deleted",
    "rejects",
    "label_rejects",
    "lost_input",
    "lag",
]
type AlertKey = tuple[AlertKind, str | None, str | None]


class BaseMessage(msgspec.Struct, kw_only=True, tag_field="type"):
    version: int = VERSION
    worker: str
    time: int  # Milliseconds since 1970, by the worker's clock.


class RareClassMetrics(msgspec.Struct):
    """Over a worker's recent labels. A metric is None until it has an event."""

    label: str
    precision: float | None
    recall: float | None
    average_precision: float | None


class WorkerStatus(BaseMessage, kw_only=True):
    """A worker's gauges. Use the latest message of each worker."""

    rare_class: RareClassMetrics | None = None
    partitions: list[int] = []
    lag: int = 0
    offset_sum: int | None = None  # Of the next input offsets of `partitions`.
    waiting: int = 0  # Events whose late label has not arrived.
    learned: int = 0  # By the group's model, as far as this worker has followed it.
    overflow: float = 0.0  # The weight dropped at max_categories or max_vocabulary.


class Heartbeat(WorkerStatus, kw_only=True, tag="heartbeat"):
    """Sent by an idle worker. With `stopped`, it is the last message before a clean shutdown."""

    stopped: bool = False


class Window(WorkerStatus, kw_only=True, tag="window"):
    """One transaction's sums. They are additive across time and across workers."""

    seconds: float = 0.0
    events: int = 0  # Those with an output. Rejects are not among them.
    labelled: int = 0  # Events that were evaluated against a label, on time or late.
    late_labels: int = 0  # Messages read from kafka.labels, rejected or not.
    tombstones: int = 0
    lost: int = 0
    rejects: dict[str, int] = {}  # By reason.
    label_rejects: dict[str, int] = {}
    examples: dict[str, str] = {}  # By reason: the first reject's fault and offset.
    join: dict[str, int] = {}
    predicted: dict[str, int] = {}  # By class, labelled or not.
    missing: dict[str, int] = {}  # By feature.
    unseen: dict[str, int] = {}
    latency_bins: list[int] = []
    latency_ms: float = 0.0  # Summed over the events in `latency_bins`.
    tally: dict[str, Any] | None = None  # The record of a `tally.Tally`.


class Alert(BaseMessage, kw_only=True, tag="alert"):
    """A condition that has opened or resolved. `message` quotes `before` and `after`."""

    kind: AlertKind
    message: str
    state: Literal["open", "resolved"] = "open"
    opened_at: int = 0
    summary: str = ""  # As `message`, but it never quotes a feature's values.
    feature: str | None = None
    label: str | None = None  # Set if the alert is about one class.
    measure: str | None = None
    before: float | None = None
    after: float | None = None

    @property
    def key(self) -> AlertKey:
        """Equal for an alert's opening and its resolution."""
        return self.kind, self.feature, self.label


class Starting(BaseMessage, kw_only=True, tag="starting"):
    """Sent outside any transaction by a worker that cannot process records yet."""

    reason: str  # What it is waiting for.


class ErrorReference(msgspec.Struct):
    label: str | None
    rate: float
    bound: float  # An upper confidence bound of `rate`.


class LabelHistory(msgspec.Struct):
    """The `gap_` fields describe the time since a label last matched an event."""

    event_count: int = 0
    label_count: int = 0
    longest_gap: float = 0.0  # In events. It decays.
    gap_started_at: int = 0
    gap_events: int = 0
    gap_expired: int = 0
    gap_unmatched: int = 0


class Checkpoint(BaseMessage, kw_only=True, tag="checkpoint"):
    """A worker's open alerts, and the state that the next owner of `partitions` continues from."""

    partitions: list[int] = []
    alerts: list[Alert] = []
    error_references: list[ErrorReference] = []
    label_history: LabelHistory = msgspec.field(default_factory=LabelHistory)
    threshold: dict[str, Any] | None = None  # The record of a `DecisionPolicy`.


Message = Window | Heartbeat | Alert | Starting | Checkpoint

encode_message = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder(Message).decode


def decode_message(data: bytes | None) -> Message | None:
    """Returns None unless `data` is a message of this version of the feed."""
    try:
        message: Message = _decode_json(data or b"")
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None
    return message if message.version == VERSION else None


class FeedReader:
    """Reads the committed feed, and joins no group. It can be polled again after a
    `RecoverableKafkaError`.

    `since` is a timestamp, a duration before now, "start" for all retained messages, or None for
    only those written after this call. `max_offsets` limits how far back it starts.
    """

    def __init__(
        self, settings: Settings, since: Since = None, max_offsets: int | None = None
    ) -> None:
        kafka = settings.require_kafka()
        self._client, self._topic = create_client(kafka), kafka.metrics
        self._since_ms, self._max_offsets = _to_timestamp_ms(since), max_offsets
        self._stable_offsets: dict[TopicPartition, int] = {}
        self.is_truncated = False  # Whether `max_offsets` excluded any record.
        self._offsets: dict[TopicPartition, int] = {}
        self._connections = ExitStack()
        self._reader: Reader | None = None
        self._end_offsets: dict[TopicPartition, int] | None = None
        self.skipped_count = 0  # Records that were not messages of this version.

    @property
    def exists(self) -> bool:
        """Whether the topic exists. The group's first worker creates it."""
        return self._end_offsets is not None

    @property
    def is_caught_up(self) -> bool:
        """Whether every message written before the first poll has been returned."""
        return self._end_offsets is not None and all(
            self._offsets[topic_partition] >= end
            for topic_partition, end in self._end_offsets.items()
        )

    @property
    def has_backlog(self) -> bool:
        """The opposite of `is_caught_up`, ignoring the records that an open transaction blocks."""
        return any(self._offsets[key] < end for key, end in self._stable_offsets.items())

    def iter_backlog(self) -> Iterator[Message]:
        """Yields the messages that are readable now. Yields none if there is no feed."""
        self._reader, deadline = self._reader or self._open_reader(), Deadline(CALL_TIMEOUT)
        while self.has_backlog:
            previous_offsets = dict(self._offsets)
            yield from self.poll(0.05)
            if self._offsets != previous_offsets:
                deadline = Deadline(CALL_TIMEOUT)
            elif not deadline.remaining_seconds:
                raise RecoverableKafkaError(f"timed out reading {self._topic}")

    def poll(self, timeout: float = POLL_TIMEOUT_SECONDS) -> list[Message]:
        try:
            self._reader = self._reader or self._open_reader()
            if self._reader is None:
                time.sleep(timeout)
                return []
            batches = self._reader.poll(1_000, timeout)
            self._offsets |= self._reader.get_positions()
        except RecoverableKafkaError:
            self.close()
            raise
        messages = [decode_message(value) for records in batches for value in records.values]
        if None in messages and not self.skipped_count:
            logger.warning("Skipping records in %s that are not version %d", self._topic, VERSION)
        self.skipped_count += messages.count(None)
        return [message for message in messages if message]

    def close(self) -> None:
        self._reader = None
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_reader(self) -> Reader | None:
        with closing(self._client.create_admin()) as admin:
            if not (topic := admin.describe(self._topic)):
                return None
            self._reset_offsets(admin, topic.list_partitions(self._topic))
        reader = self._connections.enter_context(closing(self._client.create_reader()))
        reader.start_at(self._offsets)
        return reader

    def _reset_offsets(self, admin: Admin, topic_partitions: list[TopicPartition]) -> None:
        """Seeks to `since` on the first call. An out-of-range offset resets to the log start."""
        starts = admin.get_start_offsets(topic_partitions)
        ends = admin.get_end_offsets(topic_partitions)
        if self._end_offsets is None:
            since_offsets = (
                admin.find_offsets_at(topic_partitions, self._since_ms)
                if self._since_ms
                else starts
            )
            self._stable_offsets = admin.get_end_offsets(topic_partitions, stable=True)
            self._offsets = self._stable_offsets | since_offsets
            for topic_partition, end in self._stable_offsets.items():
                if self._max_offsets and end - self._max_offsets > self._offsets[topic_partition]:
                    self._offsets[topic_partition] = end - self._max_offsets
                    self.is_truncated = True
            self._end_offsets = ends
        for topic_partition in topic_partitions:
            start = starts[topic_partition]
            offset = self._offsets.setdefault(topic_partition, start)
            if not start <= offset <= ends[topic_partition]:
                logger.warning(
                    "Offset %d of %s is out of range; resetting to %d",
                    offset,
                    topic_partition,
                    start,
                )
                self._offsets[topic_partition] = start


def follow(
    settings: Settings,
    since: Since = None,
    *,
    until_end: bool = False,
    stop: threading.Event | None = None,
) -> Iterator[Message]:
    """Yields the committed messages in order, from `since` (see `FeedReader`) until `stop` is set.

    It waits for the topic to be created, and retries while the broker is unavailable. With
    `until_end` it stops at the current end offsets, and raises instead of waiting.
    """
    return _iter_messages(FeedReader(settings, since), until_end, stop or threading.Event())


def _iter_messages(reader: FeedReader, until_end: bool, stop: threading.Event) -> Iterator[Message]:
    with reader:
        while not (stop.is_set() or (until_end and reader.is_caught_up)):
            try:
                yield from reader.poll()
            except RecoverableKafkaError as error:
                if until_end:
                    raise
                logger.warning("Cannot read the feed; retrying: %s", error)
                stop.wait(1)
            if until_end and not reader.exists:
                raise StreamNBError("the group has no feed yet; check kafka.group, or `run` it")


def _to_timestamp_ms(since: Since) -> int:
    if since == "start":
        return 0
    if isinstance(since, datetime):
        return to_record_timestamp(since.timestamp())
    return max(get_time_ms() - (since or timedelta()) // timedelta(milliseconds=1), 0)
