"""Columns to the bodies of Kafka's record batches (format 2), partitioned by key."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import copy_bytes, load_byte, store_byte
from stream_nb.kernel.compiler import compile_entry
from stream_nb.records.column import LENGTH, NULL_LENGTH, START, BinaryColumn
from stream_nb.records.varints import MAX_VARINT_BYTES, measure_varint, write_varint

MAX_RECORD_OVERHEAD = 2 + 5 * MAX_VARINT_BYTES
_MURMUR_SEED, _MURMUR_FACTOR, _LOW_32_BITS = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


class BatchBody(NamedTuple):
    """The framed records of one batch, and what its header says about them."""

    data: Bytes
    record_count: int
    base_timestamp: int
    max_timestamp: int


def partition_rows(
    keys: BinaryColumn, partition_count: int, unkeyed_partition: int
) -> Iterator[tuple[int, Ints]]:
    """Yields each partition that gets records, with its rows in order. Keys are hashed with
    murmur2, as the Java producer does."""
    if partition_count == 1:
        yield 0, np.arange(len(keys))
        return
    partitions = np.full(
        len(keys), unkeyed_partition, np.min_scalar_type(-(2**14) - partition_count)
    )
    hashes = np.empty(len(keys), np.int64)
    _hash_keys(keys.data, keys.spans, hashes)
    np.copyto(partitions, hashes % partition_count, "unsafe", keys.lengths != NULL_LENGTH)
    order, ends = np.argsort(partitions, kind="stable"), np.cumsum(np.bincount(partitions))
    for partition, rows in enumerate(np.split(order, ends[:-1])):
        if len(rows):
            yield partition, rows


def frame_records(
    columns: tuple[BinaryColumn, BinaryColumn, BinaryColumn],
    timestamps: Ints,
    rows: Ints,
    max_bytes: int,
) -> Iterator[BatchBody]:
    """`columns` are the keys, values and encoded headers. A body exceeds `max_bytes` only if it
    has a single record."""
    arrays = [array for column in columns for array in (column.data, column.spans)]
    size = sum(int(column.lengths[rows].sum()) + len(rows) for column in columns)
    buffer = np.empty(size + MAX_RECORD_OVERHEAD * len(rows), np.uint8)
    while len(rows):
        count, size = _write_records(*arrays, timestamps, rows, max_bytes, buffer)  # type: ignore[call-arg, arg-type]
        own_timestamps = timestamps[rows[:count]]
        yield BatchBody(buffer[:size], count, int(own_timestamps[0]), int(own_timestamps.max()))
        rows, buffer = rows[count:], buffer[size:]


@compile_entry
def _write_records(
    key_data: Bytes,
    key_spans: Ints2,
    value_data: Bytes,
    value_spans: Ints2,
    header_data: Bytes,
    header_spans: Ints2,
    timestamps: Ints,
    rows: Ints,
    max_bytes: int,
    body: Bytes,
) -> tuple[int, int]:
    """Returns the numbers of records and of bytes written."""
    position = 0
    for offset_delta in range(len(rows)):
        row = rows[offset_delta]
        key_length, value_length = key_spans[row, LENGTH], value_spans[row, LENGTH]
        header_length = header_spans[row, LENGTH]
        timestamp_delta = timestamps[row] - timestamps[rows[0]]
        length = 1 + measure_varint(timestamp_delta) + measure_varint(offset_delta)
        length += measure_varint(key_length) + max(key_length, 0)
        length += measure_varint(value_length) + max(value_length, 0) + max(header_length, 1)
        if offset_delta and position + measure_varint(length) + length > max_bytes:
            return offset_delta, position
        position = store_byte(body, write_varint(body, position, length), 0)
        position = write_varint(body, write_varint(body, position, timestamp_delta), offset_delta)
        position = write_varint(body, position, key_length)
        position = copy_bytes(body, position, key_data, key_spans[row, START], key_length)
        position = write_varint(body, position, value_length)
        position = copy_bytes(body, position, value_data, value_spans[row, START], value_length)
        if header_length > 0:
            position = copy_bytes(
                body, position, header_data, header_spans[row, START], header_length
            )
        else:
            position = store_byte(body, position, 0)
    return len(rows), position


@compile_entry
def _hash_keys(data: Bytes, spans: Ints2, hashes: Ints) -> None:
    for row in range(len(spans)):
        start, length = spans[row, START], max(spans[row, LENGTH], 0)
        state, word = _MURMUR_SEED ^ length, 0
        for index in range(length):
            word |= load_byte(data, start + index) << 8 * (index & 3)
            if index & 3 == 3:
                word = word * _MURMUR_FACTOR & _LOW_32_BITS
                word = (word ^ word >> 24) * _MURMUR_FACTOR
                state, word = (state * _MURMUR_FACTOR ^ word) & _LOW_32_BITS, 0
        if length & 3:
            state = (state ^ word) * _MURMUR_FACTOR & _LOW_32_BITS
        state = (state ^ state >> 13) * _MURMUR_FACTOR & _LOW_32_BITS
        hashes[row] = (state ^ state >> 15) & 0x7FFFFFFF
