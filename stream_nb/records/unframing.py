"""Parses Kafka's record batches (format 2) into columns. Every length and CRC is checked."""

from collections.abc import Callable

import numpy as np
from crc32c import crc32c

from stream_nb.errors import StreamNBError
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import load_byte
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records.batch import HEADERS, KEY, VALUE, RecordBatch, Spans
from stream_nb.records.column import LENGTH, NULL_LENGTH, START
from stream_nb.records.partition import TopicPartition
from stream_nb.records.varints import read_varint

LOG_OVERHEAD_BYTES, MAGIC_POSITION, CRC_END, BATCH_HEADER_BYTES = 12, 16, 21, 61
MIN_RECORD_BYTES = 7
# The columns of a batch index. The first two are the range of the batch's records.
BODY_START, BODY_END, BASE_OFFSET, LEADER_EPOCH, CRC, ATTRIBUTES = range(6)
LAST_OFFSET_DELTA, BASE_TIMESTAMP, MAX_TIMESTAMP, RECORD_COUNT = range(6, 10)
# The position and the width in the header of each column from BASE_OFFSET on.
_HEADER_FIELDS = np.array([(0, 8), (12, 4), (17, 4), (21, 2), (23, 4), (27, 8), (35, 8), (57, 4)])
CODEC_MASK, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20  # In ATTRIBUTES.
_LEGACY_FORMAT, _INVALID_LENGTH = -1, -2


class CorruptRecordsError(StreamNBError):
    """Fetched bytes are not valid record batches."""


def index_batches(data: bytes) -> Ints2 | None:
    """Returns a row per complete batch, or None if a batch has a format older than 2."""
    index = np.empty((len(data) // BATCH_HEADER_BYTES, RECORD_COUNT + 1), np.int64)
    count = _read_headers(np.frombuffer(data, np.uint8), index)
    if count == _LEGACY_FORMAT:
        return None
    if count == _INVALID_LENGTH:
        raise CorruptRecordsError("a record batch is shorter than its header")
    index, view = index[:count], memoryview(data)
    starts = index[:, BODY_START] - (BATCH_HEADER_BYTES - CRC_END)
    ranges = map(slice, starts.tolist(), index[:, BODY_END].tolist(), strict=True)
    checksums = np.fromiter(map(crc32c, map(view.__getitem__, ranges)), np.int64, count)
    if len(mismatches := np.flatnonzero(checksums != index[:, CRC] & 0xFFFFFFFF)):
        offset = index[mismatches[0], BASE_OFFSET]
        raise CorruptRecordsError(f"the record batch at offset {offset} fails its CRC check")
    return index


def unframe_records(
    partition: TopicPartition, data: bytes, index: Ints2, decompress: Callable[[int, bytes], bytes]
) -> RecordBatch:
    """The records of the batches in `index`. `decompress` takes a codec's id and a payload."""
    codecs = index[:, ATTRIBUTES] & CODEC_MASK
    if codecs.any():
        ranges = zip(codecs.tolist(), index[:, [BODY_START, BODY_END]].tolist(), strict=True)
        bodies = [
            decompress(codec, data[start:end]) if codec else data[start:end]
            for codec, (start, end) in ranges
        ]
        data, index, sizes = b"".join(bodies), index.copy(), np.array([*map(len, bodies)])
        index[:, BODY_END] = np.cumsum(sizes)
        index[:, BODY_START] = index[:, BODY_END] - sizes
    # A count that its batch has no bytes for must not size an allocation.
    max_counts = (index[:, BODY_END] - index[:, BODY_START]) // MIN_RECORD_BYTES
    count = int(index[:, RECORD_COUNT].clip(0, max_counts).sum())
    buffer, spans = np.frombuffer(data, np.uint8), np.empty((3, count, 2), np.int64)
    offsets, timestamps = np.empty(count, np.int64), np.empty(count, np.int64)
    if (parsed_count := _read_records(buffer, index, spans, offsets, timestamps)) < len(index):
        offset = index[parsed_count, BASE_OFFSET]
        raise CorruptRecordsError(f"the record batch at offset {offset} has an invalid length")
    partitions = np.full(count, partition.partition)
    return RecordBatch(partition.topic, buffer, spans, partitions, offsets, timestamps)


@compile_inline
def _read_big_endian(data: Bytes, position: int, width: int) -> int:
    value = -(load_byte(data, position) >> 7)
    for byte in range(width):
        value = value << 8 | load_byte(data, position + byte)
    return value


@compile_entry
def _read_headers(data: Bytes, index: Ints2) -> int:
    """A fetch may end in the middle of a batch, which is then ignored."""
    start = count = 0
    while start + MAGIC_POSITION < len(data):
        end = start + LOG_OVERHEAD_BYTES + _read_big_endian(data, start + 8, 4)
        if load_byte(data, start + MAGIC_POSITION) < 2:
            return _LEGACY_FORMAT
        if end < start + BATCH_HEADER_BYTES:
            return _INVALID_LENGTH
        if end > len(data):
            break
        index[count, BODY_START], index[count, BODY_END] = start + BATCH_HEADER_BYTES, end
        for field in range(len(_HEADER_FIELDS)):
            position, width = _HEADER_FIELDS[field, 0], _HEADER_FIELDS[field, 1]
            index[count, BASE_OFFSET + field] = _read_big_endian(data, start + position, width)
        start, count = end, count + 1
    return count


@compile_entry
def _read_records(data: Bytes, index: Ints2, spans: Spans, offsets: Ints, timestamps: Ints) -> int:
    """Returns the number of batches that were valid."""
    row = 0
    for batch in range(len(index)):
        position, end = index[batch, BODY_START], index[batch, BODY_END]
        if not 0 <= index[batch, RECORD_COUNT] <= (end - position) // MIN_RECORD_BYTES:
            return batch
        for _ in range(index[batch, RECORD_COUNT]):
            length, position = read_varint(data, position, end)
            if not 0 < length <= end - position:
                return batch
            record_end = position + length
            timestamp_delta, position = read_varint(data, position + 1, record_end)
            offset_delta, position = read_varint(data, position, record_end)
            for field in (KEY, VALUE):
                length, position = _skip_field(data, position, record_end)
                spans[field, row, START] = position - max(length, 0)
                spans[field, row, LENGTH] = length
            spans[HEADERS, row, START] = position
            spans[HEADERS, row, LENGTH] = (
                record_end - position if record_end - position > 1 else NULL_LENGTH
            )
            if _skip_headers(data, position, record_end) != record_end:
                return batch
            offsets[row] = index[batch, BASE_OFFSET] + offset_delta
            timestamps[row] = index[batch, BASE_TIMESTAMP] + timestamp_delta
            if index[batch, ATTRIBUTES] & LOG_APPEND_TIME:
                timestamps[row] = index[batch, MAX_TIMESTAMP]
            position, row = record_end, row + 1
        if position != end:
            return batch
    return len(index)


@compile_inline
def _skip_field(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Returns the field's length, and the position after it, which is past `end` if invalid."""
    length, position = read_varint(data, position, end)
    if not NULL_LENGTH <= length <= end - position:
        return 0, end + 1
    return length, position + max(length, 0)


@compile_inline
def _skip_headers(data: Bytes, position: int, end: int) -> int:
    count, position = read_varint(data, position, end)
    if not 0 <= count <= end - position:
        return end + 1
    for _ in range(2 * count):
        position = _skip_field(data, position, end)[1]
    return position
