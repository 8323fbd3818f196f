"""Every use of kafka-python's internals, which is why pyproject.toml bounds its version.

The hooks let whole record batches out of its consumer and into its producer. The group, fetching,
aborted transactions, sequence numbers, retries and commits remain its own.
"""

import ssl
from collections.abc import Iterator
from typing import Any

import numpy as np
from kafka import codec, errors
from kafka.consumer.fetcher import Fetcher
from kafka.net import transport
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.frame import KafkaBytes
from kafka.record import MemoryRecordsBuilder
from kafka.record.default_records import DefaultRecordBatch

from stream_nb.kernel.arrays import Ints2
from stream_nb.records import BinaryColumn, RecordBatch, TopicPartition, encode_headers
from stream_nb.records.framing import BatchBody
from stream_nb.records.unframing import (
    ATTRIBUTES,
    BASE_OFFSET,
    BATCH_HEADER_BYTES,
    BODY_END,
    BODY_START,
    CONTROL,
    LAST_OFFSET_DELTA,
    LEADER_EPOCH,
    RECORD_COUNT,
    TRANSACTIONAL,
    CorruptRecordsError,
    index_batches,
    unframe_records,
)

RECEIVE_BYTES = 2**20
_CODECS = {1: "gzip", 2: "snappy", 3: "lz4", 4: "zstd"}


def decompress_payload(codec_id: int, payload: bytes) -> bytes:
    name = _CODECS.get(codec_id)
    if name is None or not getattr(codec, f"has_{name}")():
        raise CorruptRecordsError(f"the compression codec {name or codec_id} is not installed")
    try:
        return getattr(codec, f"{name}_decode")(payload)
    except Exception as error:  # Each codec's library has its own exceptions.
        raise CorruptRecordsError(f"a record batch is not valid {name}: {error}") from None


class _ColumnarPartitionRecords(Fetcher.PartitionRecords):
    """Makes `poll` return one `RecordBatch` for all that was fetched from a partition."""

    def _maybe_skip_record(self, record: RecordBatch) -> bool:
        return False

    def _unpack_records(
        self, client_partition: Any, fetched: Any, *_: Any
    ) -> Iterator[RecordBatch]:
        partition, data = TopicPartition(*client_partition), fetched._buffer
        if (index := index_batches(data)) is None:
            records = self._convert_legacy_records(partition, fetched)
        else:
            records = unframe_records(
                partition, data, self._select_committed(data, index), decompress_payload
            )
            if len(index):
                self.next_fetch_offset = (
                    int(index[-1, BASE_OFFSET] + index[-1, LAST_OFFSET_DELTA]) + 1
                )
                self.leader_epoch, self.bytes_read = int(index[-1, LEADER_EPOCH]), len(data)
        # A fetch starts at the beginning of the batch that has the requested offset.
        if first_row := int(np.searchsorted(records.offsets, self.fetch_offset)):
            records = records.take(slice(first_row, None))
        self.drain()
        if len(records):
            yield records

    def _select_committed(self, data: bytes, index: Ints2) -> Ints2:
        """The rows of `index` that are neither control batches nor aborted."""
        is_selected = index[:, ATTRIBUTES] & CONTROL == 0
        # The log cleaner leaves empty control batches, on which kafka-python's check raises.
        may_matter = (index[:, ATTRIBUTES] & TRANSACTIONAL > 0) & (index[:, RECORD_COUNT] > 0)
        for row in np.flatnonzero(may_matter) if self.aborted_transactions else ():
            start = index[row, BODY_START] - BATCH_HEADER_BYTES
            batch = DefaultRecordBatch(memoryview(data)[start : index[row, BODY_END]])
            self._consume_aborted_transactions_up_to(batch.last_offset)
            if self._contains_abort_marker(batch):
                self.aborted_producer_ids.discard(batch.producer_id)
            elif self._is_batch_aborted(batch):
                is_selected[row] = False
        return index[is_selected]

    def _convert_legacy_records(self, partition: TopicPartition, fetched: Any) -> RecordBatch:
        """Segments that were written before Kafka 0.11 are read one record at a time."""
        records = list(super()._unpack_records(partition, fetched, None, None))
        fields = [(record.key, record.value, encode_headers(record.headers)) for record in records]
        columns = [BinaryColumn.from_list([row[field] for row in fields]) for field in range(3)]
        offsets = np.array([record.offset for record in records], np.int64)
        timestamps = np.array([record.timestamp or -1 for record in records], np.int64)
        return RecordBatch.from_columns(partition, columns, offsets, timestamps)


def fetch_whole_batches(consumer: Any, max_partition_bytes: int) -> None:
    consumer._fetcher.config["max_partition_fetch_bytes"] = max_partition_bytes
    consumer._fetcher.PartitionRecords = _ColumnarPartitionRecords


def get_fetch_state(consumer: Any, client_partition: Any) -> tuple[int, int | None]:
    """The position and the high watermark. The public calls scan every assigned partition."""
    state = consumer._subscription.assignment[client_partition]
    return state.position.offset, state.highwater


def fetch_committed_offsets(
    consumer: Any, client_partitions: list[Any], timeout: float
) -> dict[Any, int]:
    """In one request. The public call takes one partition."""
    committed = consumer._coordinator.fetch_committed_offsets(client_partitions, timeout * 1000)
    return {partition: metadata.offset for partition, metadata in committed.items()}


def create_batch_builder(body: BatchBody, codec_id: int) -> MemoryRecordsBuilder:
    """A full builder. Closing it compresses the body, and writes the header and the CRC."""
    builder = MemoryRecordsBuilder(magic=2, compression_type=codec_id, batch_size=0)
    builder.skip(body.record_count)
    batch = builder._builder
    batch._buffer += body.data.data
    batch._num_records, batch._last_offset = body.record_count, body.record_count - 1
    batch._first_timestamp, batch._max_timestamp = body.base_timestamp, body.max_timestamp
    return builder


def enqueue_batch(producer: Any, client_partition: Any, body: BatchBody) -> Any:
    """What `send` does once it has chosen a partition. Returns the batch's future."""
    accumulator, transactions = producer._accumulator, producer._transaction_manager
    if transactions.is_transactional():
        transactions.maybe_add_partition_to_transaction(client_partition)
    batch = ProducerBatch(
        client_partition, create_batch_builder(body, accumulator.config["compression_attrs"])
    )
    with accumulator._tp_lock(client_partition):
        accumulator._incomplete.add(batch)
        accumulator._batches[client_partition].append(batch)
    return batch.produce_future


def wake_sender(producer: Any) -> None:
    producer._sender.wakeup()


def disable_batch_splitting(producer: Any) -> None:
    """A split batch never completes its future. Batches are framed within the topic's limit."""
    producer._sender._can_split = lambda *_: False


def disable_topic_creation(producer: Any) -> None:
    """`allow_auto_create_topics` does not reach the object that sends metadata requests."""
    producer._metadata.config["allow_auto_create_topics"] = False


def get_delivery_error(future: Any) -> Exception | None:
    """A failed batch's future succeeds too, with a function that returns the error."""
    get_error = future.value[2]
    return get_error and get_error(0)


def _receive_in_large_chunks(self: Any) -> tuple[bytes, Exception | None]:
    """kafka-python reads 4 kB at a time, and each read has to reacquire the GIL."""
    chunks = []
    try:
        while chunk := self._sock.recv(RECEIVE_BYTES):
            chunks.append(chunk)
    except BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
        return b"".join(chunks), None
    except OSError as error:
        return b"", errors.KafkaConnectionError(error)
    return b"".join(chunks), errors.KafkaConnectionError("socket disconnected")


def _read_with_one_copy(self: Any, nbytes: int | None = None) -> bytes:
    """kafka-python copies each field of a response twice, and a fetch is mostly one field."""
    start = self._idx
    self._idx = len(self) if nbytes is None else min(start + nbytes, len(self))
    return bytes(memoryview(self)[start : self._idx])


def _handle_and_clear_response(self: Any, *arguments: Any) -> None:
    """A poll that times out leaves a reference cycle with the fetch's future, which would keep the
    response's records in memory until the next garbage collection."""
    _handle_fetch_response(self, *arguments)
    arguments[-1].responses = []


_handle_fetch_response = Fetcher._handle_fetch_response
Fetcher._handle_fetch_response = _handle_and_clear_response
KafkaBytes.read = _read_with_one_copy
transport.KafkaTCPTransport._sock_recv = _receive_in_large_chunks
transport.KafkaSSLTransport._sock_recv = _receive_in_large_chunks
