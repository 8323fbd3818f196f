"""Stable hashes of event ids and of class keys. They are stored, so they must never change."""

import zlib

import numpy as np

from stream_nb.codecs.json.values import decode_json_column
from stream_nb.definitions.values import to_key
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records import LENGTH, START, BinaryColumn

NO_KEY = 0  # The id is missing or empty.
NO_CLASS = 0
_NEEDS_PARSING = 2  # Every hash is odd.
_QUOTE, _BACKSLASH, _ZERO, _NINE, _F, _T, _N = b'"\\09ftn'
_LOWER_CASE_BIT = 0x20
_MULTIPLIER = 0x9E3779B97F4A7C15


def hash_ids(ids: BinaryColumn) -> Ints:
    """Hashes the `to_key` of each JSON id to 63 bits, so that 7, 7.0 and "7" are one id."""
    keys = np.empty(len(ids), np.int64)
    _hash_json_ids(ids.data, np.ascontiguousarray(ids.spans), keys)
    if len(rows := np.flatnonzero(keys == _NEEDS_PARSING)):
        keys[rows] = hash_id_keys(list(map(to_key, decode_json_column(ids.take(rows)))))
    return keys


def hash_id_keys(id_keys: list[str | None]) -> Ints:
    column = BinaryColumn.from_list([(key or "").encode(errors="replace") for key in id_keys])
    keys = np.empty(len(column), np.int64)
    _hash_spans(column.data, column.spans, keys)
    return keys


def hash_class_key(key: str) -> int:
    """A positive int32. A class has the same code in every worker, whatever its index there."""
    return zlib.crc32(key.encode(errors="replace")) >> 1 or 1


@compile_entry
def _hash_json_ids(data: Bytes, spans: Ints2, keys: Ints) -> None:
    for row in range(len(spans)):
        start, end = spans[row, START], spans[row, START] + spans[row, LENGTH]
        if end <= start or data[start] == _N:
            keys[row] = NO_KEY
            continue
        if data[start] == _QUOTE:
            start, end = start + 1, end - 1
            first = data[start] | _LOWER_CASE_BIT
            is_own_key = end - start > len("false") or (first != _T and first != _F)
            for index in range(start, end):
                is_own_key &= data[index] != _BACKSLASH
        else:
            is_own_key = True
            for index in range(start, end):
                is_own_key &= _ZERO <= data[index] <= _NINE
        keys[row] = _hash_bytes(data, start, end) if is_own_key else _NEEDS_PARSING


@compile_entry
def _hash_spans(data: Bytes, spans: Ints2, keys: Ints) -> None:
    for row in range(len(spans)):
        keys[row] = _hash_bytes(data, spans[row, START], spans[row, START] + spans[row, LENGTH])


@compile_inline
def _hash_bytes(data: Bytes, start: int, end: int) -> int:
    state = np.uint64(end - start)
    for index in range(start, end):
        state = (state ^ data[index]) * np.uint64(_MULTIPLIER)
        state ^= state >> np.uint64(32)
    return np.int64(state * np.uint64(_MULTIPLIER)) | 1 if end > start else NO_KEY  # type: ignore[return-value]
