"""A batch of records, with one column per field."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Ints
from stream_nb.records.column import LENGTH, NULL_LENGTH, START, BinaryColumn
from stream_nb.records.partition import TopicPartition

KEY, VALUE, HEADERS = range(3)
type Spans = NDArray[np.int64]  # By KEY, VALUE or HEADERS, by row, and by START or LENGTH.


class Detail(IntFlag):
    """The least that a reader must extract, besides the keys and values."""

    VALUES = 0  # Every record may get the timestamp of the first in its batch.
    TIMESTAMPS = 1
    HEADERS = 2


@dataclass(frozen=True, slots=True)
class RecordBatch:
    """Records of one topic, from any of its partitions. Keys, values and headers are spans of
    `data`, which is usually the fetched bytes themselves."""

    topic: str
    data: Bytes
    spans: Spans
    partitions: Ints
    offsets: Ints
    timestamps: Ints

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def keys(self) -> BinaryColumn:
        return BinaryColumn(self.data, self.spans[KEY])

    @property
    def values(self) -> BinaryColumn:
        return BinaryColumn(self.data, self.spans[VALUE])

    @property
    def headers(self) -> BinaryColumn:
        """Encoded: see `decode_headers`."""
        return BinaryColumn(self.data, self.spans[HEADERS])

    @property
    def byte_count(self) -> int:
        """The size of the keys, values and headers, to within a few bytes per record."""
        return int(self.spans[:, :, LENGTH].sum()) + 3 * len(self)

    @property
    def topic_partition(self) -> TopicPartition:
        """That of the first record."""
        return TopicPartition(self.topic, int(self.partitions[0]))

    @classmethod
    def create_empty(cls) -> Self:
        no_spans = np.zeros((3, 0, 2), np.int64)
        return cls("", np.zeros(0, np.uint8), no_spans, *np.zeros((3, 0), np.int64))

    @classmethod
    def from_columns(
        cls,
        source: TopicPartition,
        columns: Sequence[BinaryColumn],
        offsets: Ints,
        timestamps: Ints,
    ) -> Self:
        """`columns` are the keys, values and encoded headers."""
        data, spans = _concat_buffers([(column.data, column.spans[None]) for column in columns], 0)
        partitions = np.full(len(offsets), source.partition)
        return cls(source.topic, data, spans, partitions, offsets, timestamps)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) <= 1:
            return batches[0] if batches else cls.create_empty()
        return cls(
            batches[0].topic,
            *_concat_buffers([batch._trim_buffer() for batch in batches], axis=1),
            np.concatenate([batch.partitions for batch in batches]),
            np.concatenate([batch.offsets for batch in batches]),
            np.concatenate([batch.timestamps for batch in batches]),
        )

    def take(self, rows: Ints | slice) -> Self:
        """Shares `data` with this batch."""
        spans = np.ascontiguousarray(self.spans[:, rows])
        numeric_columns = (self.partitions[rows], self.offsets[rows], self.timestamps[rows])
        return type(self)(self.topic, self.data, spans, *numeric_columns)

    def drop_tombstones(self) -> Self:
        has_value = self.spans[VALUE, :, LENGTH] != NULL_LENGTH
        return self if has_value.all() else self.take(np.flatnonzero(has_value))

    def _trim_buffer(self) -> tuple[Bytes, Spans]:
        """The range of `data` that the rows use, since they may be a small part of a fetch."""
        starts, lengths = self.spans[..., START], self.spans[..., LENGTH]
        first = starts.min(initial=len(self.data), where=lengths > 0)
        spans = self.spans.copy()
        spans[..., START] -= first
        return self.data[first : (starts + lengths).max(initial=first)], spans


def _concat_buffers(parts: Sequence[tuple[Bytes, Spans]], axis: int) -> tuple[Bytes, Spans]:
    spans = np.concatenate([spans for _, spans in parts], axis)
    starts = np.moveaxis(spans[..., START], axis, 0)
    row = position = 0
    for data, own_spans in parts:
        starts[row : row + own_spans.shape[axis]] += position
        row, position = row + own_spans.shape[axis], position + len(data)
    return np.concatenate([data for data, _ in parts]), spans
