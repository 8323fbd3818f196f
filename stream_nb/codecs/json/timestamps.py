"""A column of JSON values to timestamps. Compiled code reads the common forms."""

import math

import numpy as np

from stream_nb.codecs.json.numbers import parse_number
from stream_nb.codecs.json.strings import QUOTE
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.definitions.timestamps import (
    MAX_EPOCH_MS,
    MAX_EPOCH_SECONDS,
    NO_TIMESTAMP,
    to_timestamp,
)
from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import peek_byte
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.model import RowErrors
from stream_nb.records import LENGTH, START, BinaryColumn

_UNSUPPORTED = -(2**62)
_ISO_PATTERN = np.frombuffer(b'"0000-00-00T00:00:00', np.uint8)
_ZERO, _TIME_SEPARATOR, _SPACE, _POINT, _UTC, _PLUS, _MINUS, _COLON = b"0T .Z+-:"
# Days since the epoch, by months since January 1970.
_MONTH_STARTS = np.arange("1970-01", "2200-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)


def decode_timestamps(values: BinaryColumn, name: str, errors: RowErrors) -> Ints:
    """Converts as `to_timestamp` does. An invalid value's row is added to `errors`."""
    timestamps = np.empty(len(values), np.int64)
    _parse_timestamps(values.data, values.spans, timestamps)
    rows = np.flatnonzero(timestamps == _UNSUPPORTED)
    for row, value in zip(rows.tolist(), decode_json_column(values.take(rows)), strict=True):
        try:
            timestamps[row] = to_timestamp(value, name)
        except BadEvent as error:
            timestamps[row] = NO_TIMESTAMP
            errors.setdefault(row, error.drop_frames())
    return timestamps


@compile_entry
def _parse_timestamps(data: Bytes, spans: Ints2, timestamps: Ints) -> None:
    for row in range(len(spans)):
        start, end = spans[row, START], spans[row, START] + spans[row, LENGTH]
        if end <= start:
            timestamps[row] = NO_TIMESTAMP
        elif peek_byte(data, start, end) == QUOTE:
            timestamps[row] = _parse_iso_time(data, start, end)
        else:
            timestamps[row] = _scale_epoch_time(parse_number(data, start, end)[0])


@compile_inline
def _scale_epoch_time(number: float) -> int:
    if abs(number) < MAX_EPOCH_SECONDS:
        return math.floor(number * 1000 + 0.5)
    return math.floor(number) if abs(number) < MAX_EPOCH_MS else _UNSUPPORTED


@compile_inline
def _parse_iso_time(data: Bytes, start: int, end: int) -> int:
    for index in range(len(_ISO_PATTERN)):
        byte, expected = peek_byte(data, start + index, end), _ISO_PATTERN[index]
        is_digit = expected == _ZERO and 0 <= byte - _ZERO <= 9
        if not (byte == expected or is_digit or (expected == _TIME_SEPARATOR and byte == _SPACE)):
            return _UNSUPPORTED
    year = 100 * _read_pair(data, start + 1, end, 99) + _read_pair(data, start + 3, end, 99)
    month, day = _read_pair(data, start + 6, end, 12), _read_pair(data, start + 9, end, 31)
    month_index = 12 * (year - 1970) + month - 1
    if month < 1 or day < 1 or not 0 <= month_index < len(_MONTH_STARTS) - 1:
        return _UNSUPPORTED
    days = _MONTH_STARTS[month_index] + day - 1
    minutes, second = _read_minutes(data, start + 12, end), _read_pair(data, start + 18, end, 59)

    position, millisecond, unit = start + len(_ISO_PATTERN), 0, 100
    if peek_byte(data, position, end) == _POINT:
        position += 1
        while 0 <= peek_byte(data, position, end) - _ZERO <= 9:
            millisecond += (peek_byte(data, position, end) - _ZERO) * unit
            unit, position = unit // 10, position + 1
    sign, offset = peek_byte(data, position, end), 0
    if sign in (_PLUS, _MINUS):
        offset, position = _read_minutes(data, position + 1, end), position + 6
    position += sign == _UTC
    is_valid = min(minutes, second, offset) >= 0 and days < _MONTH_STARTS[month_index + 1]
    if not is_valid or position != end - 1 or peek_byte(data, position - 1, end) == _POINT:
        return _UNSUPPORTED
    minutes += 1440 * days + (offset if sign == _MINUS else -offset)
    return (60 * minutes + second) * 1000 + millisecond


@compile_inline
def _read_minutes(data: Bytes, position: int, end: int) -> int:
    """Reads HH:MM. Returns -1 if it is invalid."""
    hour, minute = _read_pair(data, position, end, 23), _read_pair(data, position + 3, end, 59)
    is_valid = min(hour, minute) >= 0 and peek_byte(data, position + 2, end) == _COLON
    return 60 * hour + minute if is_valid else -1


@compile_inline
def _read_pair(data: Bytes, position: int, end: int, maximum: int) -> int:
    """Reads two digits. Returns -1 if they are invalid or exceed `maximum`."""
    tens, ones = peek_byte(data, position, end) - _ZERO, peek_byte(data, position + 1, end) - _ZERO
    is_valid = 0 <= tens <= 9 and 0 <= ones <= 9 and 10 * tens + ones <= maximum
    return 10 * tens + ones if is_valid else -1
