"""Records' headers, to and from the bytes that they have in a record batch."""

from collections.abc import Sequence
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import copy_bytes
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records.column import LENGTH, NULL_LENGTH, START, BinaryColumn
from stream_nb.records.varints import MAX_VARINT_BYTES, read_varint, write_varint

type Headers = Sequence[tuple[str, bytes | None]]


class HeaderTable(NamedTuple):
    """The headers of a batch, in order. `names` and `values` have a row per header."""

    counts: Ints  # By record.
    names: BinaryColumn
    values: BinaryColumn

    @classmethod
    def from_encoded(cls, encoded: BinaryColumn) -> Self:
        """`encoded` has been validated."""
        counts = np.zeros(len(encoded), np.int64)
        _count_headers(encoded.data, encoded.spans, counts)
        names, values = np.empty((2, counts.sum(), 2), np.int64)
        _read_headers(encoded.data, encoded.spans, names, values)
        return cls(counts, BinaryColumn(encoded.data, names), BinaryColumn(encoded.data, values))

    @classmethod
    def from_lists(cls, lists: Sequence[Headers | None]) -> Self:
        counts = np.array([len(headers or ()) for headers in lists], np.int64)
        pairs = list(chain.from_iterable(filter(None, lists)))
        names = BinaryColumn.from_list(list(map(str.encode, map(itemgetter(0), pairs))))
        return cls(counts, names, BinaryColumn.from_list(list(map(itemgetter(1), pairs))))

    def encode(self) -> BinaryColumn:
        """A record with no headers gets a null."""
        counts, names, values = self
        size = sum(int(np.maximum(column.lengths, 0).sum()) for column in (names, values))
        data = np.empty(size + MAX_VARINT_BYTES * (len(counts) + 2 * len(names)), np.uint8)
        spans = np.empty((len(counts), 2), np.int64)
        size = _write_headers(
            counts, names.data, names.spans, values.data, values.spans, data, spans
        )
        return BinaryColumn(data[:size], spans)

    def to_lists(self) -> list[Headers]:
        """A name that is not UTF-8 gets replacement characters."""
        names = [(name or b"").decode(errors="replace") for name in self.names]
        pairs = zip(names, self.values, strict=True)
        return list(map(list, map(islice, repeat(pairs), self.counts.tolist())))

    def get_values(self, name: str) -> BinaryColumn:
        """Each record's last header of that name, or a null."""
        indices = np.flatnonzero(self.names.equals(name.encode()))
        spans = np.full((len(self.counts), 2), NULL_LENGTH)
        spans[self._get_record_rows()[indices]] = self.values.spans[indices]
        return BinaryColumn(self.values.data, spans)

    def drop_name(self, name: str) -> Self:
        indices = np.flatnonzero(~self.names.equals(name.encode()))
        counts = np.bincount(self._get_record_rows()[indices], minlength=len(self.counts))
        return type(self)(counts, self.names.take(indices), self.values.take(indices))

    def _get_record_rows(self) -> Ints:
        return np.repeat(np.arange(len(self.counts)), self.counts)


def encode_headers(headers: Headers | None) -> bytes | None:
    return HeaderTable.from_lists([headers]).encode()[0] if headers else None


def decode_headers(encoded: bytes | None) -> Headers:
    return HeaderTable.from_encoded(BinaryColumn.from_list([encoded])).to_lists()[0]


@compile_entry
def _count_headers(data: Bytes, spans: Ints2, counts: Ints) -> None:
    for row in range(len(spans)):
        start = spans[row, START]
        counts[row] = read_varint(data, start, start + spans[row, LENGTH])[0]


@compile_entry
def _read_headers(data: Bytes, spans: Ints2, names: Ints2, values: Ints2) -> None:
    index = 0
    for row in range(len(spans)):
        end = spans[row, START] + spans[row, LENGTH]
        count, position = read_varint(data, spans[row, START], end)
        for _ in range(count):
            for field_spans in (names, values):
                length, position = read_varint(data, position, end)
                field_spans[index, START], field_spans[index, LENGTH] = position, length
                position += max(length, 0)
            index += 1


@compile_entry
def _write_headers(
    counts: Ints,
    name_data: Bytes,
    names: Ints2,
    value_data: Bytes,
    values: Ints2,
    data: Bytes,
    spans: Ints2,
) -> int:
    position = index = 0
    for row in range(len(counts)):
        spans[row, START], spans[row, LENGTH] = position, NULL_LENGTH
        if counts[row]:
            position = write_varint(data, position, counts[row])
            for _ in range(counts[row]):
                position = _write_field(data, position, name_data, names, index)
                position, index = _write_field(data, position, value_data, values, index), index + 1
            spans[row, LENGTH] = position - spans[row, START]
    return position


@compile_inline
def _write_field(data: Bytes, position: int, source: Bytes, spans: Ints2, index: int) -> int:
    position = write_varint(data, position, spans[index, LENGTH])
    return copy_bytes(data, position, source, spans[index, START], spans[index, LENGTH])
