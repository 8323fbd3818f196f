"""Log entries of any size, split into records and reassembled."""

import logging
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Unpack

from stream_nb import serialization
from stream_nb.kafka.clients.interface import (
    Column,
    Reader,
    RecoverableKafkaError,
    SendOptions,
)
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.kafka.topics import LOG_CHUNK_BYTES
from stream_nb.records import Detail, RecordBatch, TopicPartition

logger = logging.getLogger(__name__)

STALL_TIMEOUT = 120.0
CHUNK_KEY = re.compile(rb"([a-z0-9@]+) ([0-9a-f]{16}) ([0-9]{1,9}) ([0-9]{1,9})")


class LogEntry(NamedTuple):
    offset: int  # Of its last record.
    writer_id: str
    data: bytes
    byte_count: int


class RecordSink(Protocol):
    def send(
        self, topic: str, keys: Column, values: Column, **options: Unpack[SendOptions]
    ) -> None: ...


def append_entry(
    sink: RecordSink, topic_partition: TopicPartition, writer_id: str, content: dict[str, Any]
) -> None:
    data, entry_id = serialization.serialize_content(content), secrets.token_hex(8)
    starts = range(0, len(data), LOG_CHUNK_BYTES)
    for chunk_index, start in enumerate(starts):
        key = f"{writer_id} {entry_id} {chunk_index} {len(starts)}".encode()
        chunk = data[start : start + LOG_CHUNK_BYTES]
        sink.send(topic_partition.topic, [key], [chunk], partition=topic_partition.partition)


class _PartialEntry(NamedTuple):
    writer_id: str
    chunks: list[bytes]


class EntryAssembler:
    """Several writers' records can interleave. An entry that lacks a chunk is dropped.

    `needs_data` takes a writer's id. Where it is false, the entry has only its size.
    """

    def __init__(self, needs_data: Callable[[str], bool] = lambda _: True) -> None:
        self._needs_data = needs_data
        self._partial_entries: dict[str, _PartialEntry] = {}
        self._has_seen_foreign_record = False

    def list_unfinished_writers(self) -> list[str]:
        return [entry.writer_id for entry in self._partial_entries.values()]

    def add_records(self, records: RecordBatch) -> Iterator[LogEntry]:
        keys, values = records.keys, records.values
        for row, (offset, key) in enumerate(zip(records.offsets.tolist(), keys, strict=True)):
            if not (match := CHUNK_KEY.fullmatch(key or b"")):
                self._skip_foreign_record(records.topic_partition, offset)
                continue
            writer_id, entry_id = match[1].decode(), match[2].decode()
            chunk_index, chunk_count = int(match[3]), int(match[4])
            entry = self._partial_entries.pop(entry_id, _PartialEntry(writer_id, []))
            if chunk_index != len(entry.chunks):
                continue
            entry.chunks.append(values[row] or b"" if self._needs_data(writer_id) else b"")
            if len(entry.chunks) < chunk_count:
                self._partial_entries[entry_id] = entry
            else:
                byte_count = chunk_index * LOG_CHUNK_BYTES + int(values.lengths[row])
                yield LogEntry(offset, writer_id, b"".join(entry.chunks), byte_count)

    def _skip_foreign_record(self, topic_partition: TopicPartition, offset: int) -> None:
        if not self._has_seen_foreign_record:
            self._has_seen_foreign_record = True
            logger.warning(
                "%s: skipping records that stream-nb did not write, from offset %d",
                topic_partition,
                offset,
            )


def read_to_offsets(
    reader: Reader,
    end_offsets: Mapping[TopicPartition, int],
    wait: WaitMonitor,
    max_records: int = 256,
    detail: Detail = Detail.VALUES,
) -> Iterator[RecordBatch]:
    """Compares positions, because offsets have gaps. It may read past `end_offsets`."""
    stall = wait.restart()
    while lagging := [
        tp for tp, position in reader.get_positions().items() if position < end_offsets[tp]
    ]:
        if batches := reader.poll(max_records, 0.1, detail):
            stall = wait.restart()
            wait.check_progress(f"{lagging[0]} to be read")
        stall.check_progress(f"an open transaction on {lagging[0]} to commit or time out")
        if stall.seconds > STALL_TIMEOUT:
            raise RecoverableKafkaError(
                f"could not read {lagging[0]} to its end: no progress for {STALL_TIMEOUT:.0f} s, "
                "so a transaction is open past its timeout. Kafka's kafka-transactions.sh can find "
                "and abort a hanging transaction"
            )
        yield from batches
