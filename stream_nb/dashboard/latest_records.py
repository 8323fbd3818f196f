"""Samples a topic's latest records. The cost is bounded, whatever the topic's throughput."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from heapq import nlargest
from operator import itemgetter
from typing import Any

import msgspec

from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.interface import Admin, Reader
from stream_nb.kafka.follower import Follower
from stream_nb.records import Detail, Headers, TopicPartition, decode_headers
from stream_nb.settings import KafkaSettings

MAX_ROWS = 10
MAX_OFFSETS = 2 * MAX_ROWS  # Per partition. Every second offset may be a transaction marker.
MAX_PARTITIONS = 4
POLL_INTERVAL_SECONDS = 2.0
MAX_TEXT_LENGTH = 300
TOP_CLASS_COUNT = 3

type RecordSummary = dict[str, Any]


class LatestRecordsFollower(Follower):
    def __init__(
        self,
        kafka: KafkaSettings,
        topic: str,
        parse_record: Callable[[bytes, Headers], RecordSummary | None],
    ) -> None:
        super().__init__(f"topic {topic}")
        self._client, self._topic, self._parse_record = create_client(kafka), topic, parse_record
        self._positions: dict[TopicPartition, int] = {}
        self.rows: list[RecordSummary] = []  # The newest first.

    def iter_polls(self, stop: threading.Event) -> Iterator[float]:
        with self._client.open_admin_and_reader() as (admin, reader):
            while True:
                if topic := admin.describe(self._topic):
                    self._refresh_rows(admin, reader, topic.list_partitions(self._topic))
                yield POLL_INTERVAL_SECONDS

    def _refresh_rows(
        self, admin: Admin, reader: Reader, topic_partitions: list[TopicPartition]
    ) -> None:
        starts = admin.get_start_offsets(topic_partitions)
        ends = admin.get_end_offsets(topic_partitions, stable=True)
        start_offsets, lags = {}, Counter[TopicPartition]()
        for topic_partition, end in ends.items():
            position = self._positions.get(topic_partition, 0)
            start = max(
                starts[topic_partition], end - MAX_OFFSETS, position if position <= end else 0
            )
            if start < end:
                start_offsets[topic_partition], lags[topic_partition] = start, end - position
        # Selecting by lag ensures that every partition is eventually read.
        selected = {key: start_offsets[key] for key, _ in lags.most_common(MAX_PARTITIONS)}
        rows = [*self._read_rows(reader, selected, ends), *self.rows]
        self.rows = sorted(rows, key=itemgetter("time", "offset"), reverse=True)[:MAX_ROWS]

    def _read_rows(
        self,
        reader: Reader,
        start_offsets: dict[TopicPartition, int],
        ends: dict[TopicPartition, int],
    ) -> list[RecordSummary]:
        rows, remaining, deadline = [], set(start_offsets), Deadline(POLL_INTERVAL_SECONDS)
        reader.start_at(start_offsets)
        while remaining and deadline.remaining_seconds:
            for records in reader.poll(MAX_OFFSETS, 0.1, Detail.HEADERS | Detail.TIMESTAMPS):
                for value, headers, time, offset in zip(
                    records.values,
                    map(decode_headers, records.headers),
                    records.timestamps.tolist(),
                    records.offsets.tolist(),
                    strict=True,
                ):
                    if row := self._parse_record(value or b"", headers):
                        rows.append(row | {"time": time, "offset": offset})
            positions = reader.get_positions()
            finished = {
                topic_partition
                for topic_partition in remaining
                if positions[topic_partition] >= ends[topic_partition]
            }
            reader.pause(finished)
            remaining -= finished
        self._positions |= reader.get_positions()
        reader.start_at({})
        return rows


class _OutputRecord(msgspec.Struct):
    prediction: str | None
    posterior: dict[str, float]
    id: Any = None
    label: str | None = None


def parse_output_record(value: bytes, _: Headers) -> RecordSummary | None:
    """Returns None if `value` is not a worker's output record."""
    try:
        output = msgspec.json.decode(value, type=_OutputRecord)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None
    return {
        "id": None if output.id is None else str(output.id)[:MAX_TEXT_LENGTH],
        "prediction": output.prediction,
        "posterior": nlargest(TOP_CLASS_COUNT, output.posterior.items(), key=itemgetter(1)),
        "label": output.label,
    }


def parse_reject_record(value: bytes, headers: Headers) -> RecordSummary:
    header_texts = {name: _decode_text(text or b"") for name, text in headers}
    source = "{}[{}] at {}".format(
        *(header_texts.get(name, "?") for name in ("topic", "partition", "offset"))
    )
    return {
        "reason": header_texts.get("reason", ""),
        "source": source,
        "message": _decode_text(value),
    }


def _decode_text(data: bytes) -> str:
    return data[:MAX_TEXT_LENGTH].decode(errors="replace")
