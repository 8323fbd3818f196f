"""Fetched bytes that kafka-python itself retries for ever."""

import gc
import struct
from contextlib import closing
from types import SimpleNamespace

import pytest
from crc32c import crc32c
from kafka import IsolationLevel, codec
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import FatalKafkaError
from stream_nb.kafka.clients.kafka_python.hooks import _ColumnarPartitionRecords
from stream_nb.kafka.memory import defer_garbage_collection
from stream_nb.records import TopicPartition, decode_headers
from tests.support.broker import create_unique_settings
from tests.support.clients import read_values

TRANSACTIONAL, CONTROL = 0x10, 0x30


def build_batch(offset, records, attributes=0, replacements=()):
    builder = MemoryRecordsBuilder(2, 0, 2**20, producer_id=5, producer_epoch=0, base_sequence=0)
    for record in records:
        builder.append(1, *record)
    builder.close()
    data = bytearray(builder.buffer())
    for old, new in replacements:
        data = data.replace(old, new)
    struct.pack_into(">q", data, 0, offset)
    struct.pack_into(">h", data, 21, attributes)
    struct.pack_into(">I", data, 17, crc32c(data[21:]))
    return bytes(data)


def read_fetch(data, offset=0, aborted_offsets=()):
    aborted = [SimpleNamespace(producer_id=5, first_offset=first) for first in aborted_offsets]
    fetch = _ColumnarPartitionRecords(
        offset,
        TopicPartition("t", 0),
        MemoryRecords(data),
        isolation_level=IsolationLevel.READ_COMMITTED,
        aborted_transactions=aborted,
    )
    (records,) = fetch.take(10)
    return records, fetch.next_fetch_offset


def test_empty_control_batches_and_aborted_records_are_skipped():
    batches = [
        build_batch(0, [], CONTROL),
        build_batch(1, [(None, b"aborted")], TRANSACTIONAL),
        build_batch(2, [(struct.pack(">hh", 0, 0), b"")], CONTROL),
        build_batch(3, [(None, b"committed")], TRANSACTIONAL),
        build_batch(4, [], CONTROL),
    ]
    records, position = read_fetch(b"".join(batches), aborted_offsets=[1])
    assert (records.values.to_list(), position) == ([b"committed"], 5)


def test_a_header_name_need_not_be_utf8():
    data = build_batch(
        0, [(None, b"value", [("name", b"x")])], replacements=[(b"name", b"\xffame")]
    )
    assert decode_headers(read_fetch(data)[0].headers[0]) == [("\ufffdame", b"x")]


def test_records_in_the_format_before_kafka_0_11_are_read():
    builder = MemoryRecordsBuilder(1, 0, 2**20)
    for value in (b"first", b"second"):
        builder.append(7, None, value)
    builder.close()
    records, position = read_fetch(bytes(builder.buffer()), offset=1)
    assert (records.values.to_list(), records.timestamps.tolist(), position) == (
        [b"second"],
        [7],
        2,
    )


@pytest.mark.parametrize("name", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_read_or_named_as_missing(broker, name, monkeypatch):
    kafka = create_unique_settings(broker, "kafka-python")
    client, values = create_client(kafka), [b"value %d" % number for number in range(500)]
    with closing(client.create_admin()) as admin:
        admin.create(kafka.input, 1, {"compression.type": name})  # The broker compresses.
    with closing(client.create_writer()) as writer, closing(client.create_reader()) as reader:
        writer.send(kafka.input, values, values)
        writer.flush()
        reader.start_at({TopicPartition(kafka.input, 0): 3})
        assert read_values(reader, 497) == values[3:]
        monkeypatch.setattr(codec, f"has_{name}", lambda: False)
        reader.start_at({TopicPartition(kafka.input, 0): 0})
        with pytest.raises(FatalKafkaError, match=f"codec {name} is not installed"):
            read_values(reader, 1)


def test_a_poll_that_timed_out_keeps_no_fetched_records_alive(broker):
    kafka = create_unique_settings(broker, "kafka-python")
    client, value = create_client(kafka), bytes(100_000)
    with closing(client.create_admin()) as admin:
        admin.create(kafka.input, 1, {})
    with (
        closing(client.create_writer()) as writer,
        closing(client.create_reader()) as reader,
        defer_garbage_collection(),
    ):
        reader.start_at({TopicPartition(kafka.input, 0): 0})
        gc.collect()
        for _ in range(10):
            assert reader.poll(1, 0.01) == []
            writer.send(kafka.input, [None], [value])
            assert read_values(reader, 1) == [value]
        partitions = [item for item in gc.get_objects() if type(item).__name__ == "PartitionData"]
        assert sum(len(getattr(item, "records", None) or b"") for item in partitions) < 3 * len(
            value
        )
