"""A column of byte strings, with no Python object per row."""

from collections.abc import Iterator, Sequence
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Ints, Ints2, get_read_only_view
from stream_nb.kernel.binary import copy_bytes, load_byte, store_byte
from stream_nb.kernel.compiler import compile_entry, compile_inline

START, LENGTH = range(2)  # The columns of a span.
NULL_LENGTH = -1
_MSGPACK_NIL, _MSGPACK_BINARY, _MSGPACK_ARRAY, _MSGPACK_HEADER_BYTES = 0xC0, 0xC6, 0xDD, 5


class BinaryColumn:
    """Each row is a span of `data`. Spans may be in any order, with gaps between them."""

    __slots__ = ("data", "spans")

    def __init__(self, data: Bytes, spans: Ints2) -> None:
        self.data, self.spans = get_read_only_view(data), spans

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, row: int) -> bytes | None:
        start, length = self.spans[row].tolist()
        return None if length == NULL_LENGTH else self.data[start : start + length].tobytes()

    def __iter__(self) -> Iterator[bytes | None]:
        return iter(self.to_list())

    @property
    def lengths(self) -> Ints:
        return self.spans[:, LENGTH]

    @classmethod
    def create_nulls(cls, row_count: int) -> Self:
        return cls(np.empty(0, np.uint8), np.full((row_count, 2), NULL_LENGTH))

    @classmethod
    def from_lengths(cls, data: bytes, lengths: Ints) -> Self:
        """The rows are adjacent in `data`."""
        spans, sizes = np.empty((len(lengths), 2), np.int64), np.maximum(lengths, 0)
        spans[:, START], spans[:, LENGTH] = np.cumsum(sizes) - sizes, lengths
        return cls(np.frombuffer(data, np.uint8), spans)

    @classmethod
    def from_list(cls, items: Sequence[bytes | None]) -> Self:
        try:
            data = b"".join(items)  # type: ignore[arg-type]
        except TypeError:
            lengths = np.array([NULL_LENGTH if item is None else len(item) for item in items])
            return cls.from_lengths(b"".join(filter(None, items)), lengths)
        return cls.from_lengths(data, np.fromiter(map(len, items), np.int64, len(items)))  # type: ignore[arg-type]

    @classmethod
    def from_lines(cls, text: bytes) -> Self:
        """One row per line. Every line ends with a line feed, which is not part of its row."""
        data = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        lengths = np.diff(ends, prepend=-1) - 1
        return cls(data, np.stack([ends - lengths, lengths], axis=1))

    @classmethod
    def concat(cls, columns: Sequence[Self]) -> Self:
        data = b"".join(column.join_rows() for column in columns)
        return cls.from_lengths(data, np.concatenate([column.lengths for column in columns]))

    @classmethod
    def repeat(cls, value: bytes, row_count: int) -> Self:
        spans = np.zeros((row_count, 2), np.int64)
        spans[:, LENGTH] = len(value)
        return cls(np.frombuffer(value, np.uint8), spans)

    @classmethod
    def concat_by_row(cls, columns: Sequence[Self]) -> Self:
        """Each row is the concatenation of the columns' rows, in which a null is empty."""
        lengths = np.add.reduce([np.maximum(column.lengths, 0) for column in columns])
        positions = np.cumsum(lengths) - lengths
        data, spans = np.empty(lengths.sum(), np.uint8), np.stack([positions, lengths], axis=1)
        for column in columns:
            _scatter_spans(column.data, column.spans, data, positions)
        return cls(data, spans)

    def mask(self, is_valid: NDArray[np.bool_]) -> Self:
        """The rows where `is_valid` is False become null."""
        spans = self.spans.copy()
        spans[~is_valid, LENGTH] = NULL_LENGTH
        return type(self)(self.data, spans)

    def replace_rows(self, rows: Ints, replacements: Self) -> Self:
        if not len(rows):
            return self
        if len(rows) == len(self):
            return replacements.take(np.argsort(rows))
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        return self.concat([self, replacements]).take(order)

    def starts_with(self, prefix: bytes) -> NDArray[np.bool_]:
        matches = np.empty(len(self), np.bool_)
        _match_prefix(self.data, self.spans, np.frombuffer(prefix, np.uint8), matches)
        return matches

    def equals(self, value: bytes) -> NDArray[np.bool_]:
        return self.starts_with(value) & (self.lengths == len(value))

    def split_at(self, lengths: Ints | int) -> tuple[Self, Self]:
        """Returns the first `lengths` bytes of each row, and the rest."""
        heads, tails = self.spans.copy(), self.spans.copy()
        heads[:, LENGTH] = lengths
        tails[:, START] += lengths
        tails[:, LENGTH] -= lengths
        return type(self)(self.data, heads), type(self)(self.data, tails)

    def take(self, rows: Ints | slice) -> Self:
        """Shares `data` with this column."""
        return type(self)(self.data, self.spans[rows])

    def join_rows(self, terminator: bytes = b"") -> bytes:
        """The rows' bytes, each followed by `terminator`."""
        size = int(np.maximum(self.lengths, 0).sum()) + len(terminator) * len(self)
        joined = np.empty(size, np.uint8)
        _join_spans(self.data, self.spans, np.frombuffer(terminator, np.uint8), joined)
        return joined.tobytes()

    def to_list(self) -> list[bytes | None]:
        """Through MessagePack, whose decoder makes the objects several times faster than slices."""
        size = int(np.maximum(self.lengths, 0).sum()) + _MSGPACK_HEADER_BYTES * (len(self) + 1)
        packed = np.empty(size, np.uint8)
        return msgspec.msgpack.decode(packed.data[: _pack_spans(self.data, self.spans, packed)])


@compile_entry
def _pack_spans(data: Bytes, spans: Ints2, packed: Bytes) -> int:
    position = _write_msgpack_header(packed, 0, _MSGPACK_ARRAY, len(spans))
    for row in range(len(spans)):
        if spans[row, LENGTH] == NULL_LENGTH:
            position = store_byte(packed, position, _MSGPACK_NIL)
        else:
            position = _write_msgpack_header(packed, position, _MSGPACK_BINARY, spans[row, LENGTH])
            position = copy_bytes(packed, position, data, spans[row, START], spans[row, LENGTH])
    return position


@compile_inline
def _write_msgpack_header(packed: Bytes, position: int, tag: int, length: int) -> int:
    position = store_byte(packed, position, tag)
    for shift in (24, 16, 8, 0):
        position = store_byte(packed, position, length >> shift & 0xFF)
    return position


@compile_entry
def _join_spans(data: Bytes, spans: Ints2, terminator: Bytes, joined: Bytes) -> None:
    position = 0
    for row in range(len(spans)):
        position = copy_bytes(joined, position, data, spans[row, START], spans[row, LENGTH])
        position = copy_bytes(joined, position, terminator, 0, len(terminator))


@compile_entry
def _scatter_spans(data: Bytes, spans: Ints2, target: Bytes, positions: Ints) -> None:
    """Copies each row to its position, and advances that."""
    for row in range(len(spans)):
        start, length = spans[row, START], spans[row, LENGTH]
        positions[row] = copy_bytes(target, positions[row], data, start, length)


@compile_entry
def _match_prefix(data: Bytes, spans: Ints2, prefix: Bytes, matches: NDArray[np.bool_]) -> None:
    for row in range(len(spans)):
        index, length = 0, min(len(prefix), spans[row, LENGTH])
        while index < length and load_byte(data, spans[row, START] + index) == prefix[index]:
            index += 1
        matches[row] = index == len(prefix)
