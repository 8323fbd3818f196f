"""Our framing of records agrees with kafka-python's in both directions, and survives corruption."""

import random
import struct
from contextlib import suppress

import numpy as np
import pytest
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner import murmur2
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from stream_nb.kafka.clients.kafka_python.hooks import create_batch_builder, decompress_payload
from stream_nb.records import (
    BinaryColumn,
    RecordBatch,
    TopicPartition,
    decode_headers,
    encode_headers,
)
from stream_nb.records.framing import frame_records, partition_rows
from stream_nb.records.unframing import CorruptRecordsError, index_batches, unframe_records

PARTITION = TopicPartition("events", 3)
CODECS = range(5)
fields = (
    st.none() | st.binary(max_size=20) | st.integers(60, 20_000).map(lambda size: b"ab\n" * size)
)
headers = st.lists(st.tuples(st.text(max_size=4), st.none() | st.binary(max_size=70)), max_size=3)
record_lists = st.lists(
    st.tuples(st.integers(0, 2**45), fields, fields, headers), min_size=1, max_size=5
)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def build_with_kafka_python(records, codec=0, base_offset=0):
    builder = MemoryRecordsBuilder(2, codec, 2**30)
    for record in records:
        builder.append(*record)
    builder.close()
    return struct.pack(">q", base_offset) + bytes(builder.buffer())[8:]


def unframe_all(data):
    return unframe_records(PARTITION, data, index_batches(data), decompress_payload)


def list_records(batch):
    return list(
        zip(
            batch.timestamps.tolist(),
            batch.keys,
            batch.values,
            map(decode_headers, batch.headers),
            strict=True,
        )
    )


@seeded
@given(
    st.lists(st.tuples(record_lists, st.sampled_from(CODECS)), min_size=1, max_size=3),
    st.integers(0, 70),
)
def test_we_read_what_kafka_python_writes(batches, partial_size):
    data, expected = b"", []
    for records, codec in batches:
        data += build_with_kafka_python(records, codec, base_offset=10 + len(expected))
        expected += records
    batch = unframe_all(data + data[: min(partial_size, 60)])
    assert list_records(batch) == expected
    assert batch.offsets.tolist() == list(range(10, 10 + len(expected)))
    halves = [batch.take(slice(1, None)), batch.take(slice(1))]
    assert list_records(RecordBatch.concat(halves)) == expected[1:] + expected[:1]


@seeded
@given(record_lists, st.sampled_from(CODECS), st.sampled_from([1, 200, 2**20]))
def test_kafka_python_reads_what_we_write(records, codec, max_bytes):
    timestamps, keys, values, header_lists = zip(*records, strict=True)
    columns = tuple(
        map(BinaryColumn.from_list, (keys, values, [*map(encode_headers, header_lists)]))
    )
    actual = []
    for body in frame_records(columns, np.array(timestamps), np.arange(len(records)), max_bytes):
        assert len(body.data) <= max_bytes or body.record_count == 1
        builder = create_batch_builder(body, codec)
        builder.close()
        (batch,) = MemoryRecords(bytes(builder.buffer()))
        assert batch.validate_crc()
        actual += [(record.timestamp, record.key, record.value, record.headers) for record in batch]
    assert actual == records


@seeded
@given(
    st.lists(st.none() | st.binary(max_size=40), min_size=1), st.sampled_from([2, 7, 200, 40_000])
)
def test_keys_are_partitioned_as_the_java_producer_does(keys, partition_count):
    actual = [
        (partition, row)
        for partition, rows in partition_rows(BinaryColumn.from_list(keys), partition_count, 1)
        for row in rows
    ]
    expected = [1 if key is None else (murmur2(key) & 0x7FFFFFFF) % partition_count for key in keys]
    assert actual == sorted((partition, row) for row, partition in enumerate(expected))


def test_a_changed_byte_fails_the_crc_check():
    data = bytearray(build_with_kafka_python([(1, b"key", b"value", [])], base_offset=7))
    data[-3] ^= 1
    with pytest.raises(CorruptRecordsError, match="offset 7 fails its CRC"):
        index_batches(bytes(data))


@pytest.mark.bounds
@pytest.mark.parametrize("codec", CODECS)
def test_corrupt_batches_with_a_valid_crc_are_refused_or_read_within_bounds(codec):
    generator = random.Random(codec)
    records = [(n, b"k" * n, b"v" * 40 * n or None, [("h", b"x")] * (n % 3)) for n in range(5)]
    original, parsed_count = build_with_kafka_python(records, codec), 0
    for _ in range(3_000):
        data = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            position, replaced_count = (
                generator.randrange(len(data)),
                generator.choice([1, 1, 1, 0, 9]),
            )
            data[position : position + replaced_count] = generator.choice(
                [b"\xff" * 9, b"\x01", generator.randbytes(1)]
            )
        if generator.random() < 0.9:
            data[8:12] = struct.pack(">i", len(data) - 12)
        data[17:21] = struct.pack(">I", crc32c(data[21:]))
        with suppress(CorruptRecordsError):
            if index_batches(bytes(data)) is not None:
                batch = unframe_all(bytes(data))
                assert batch.spans.sum(axis=2).max(initial=0) <= len(batch.data)
                parsed_count += bool(list_records(batch))
    assert 0 < parsed_count < 2_900
