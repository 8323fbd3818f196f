"""A record's key, timestamp and headers as the fields $key, $timestamp and $headers.NAME."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stream_nb.codecs.json.numbers import MAX_NUMBER_BYTES, write_integer
from stream_nb.codecs.json.parsing import parse_message
from stream_nb.codecs.json.scanner import CLOSE_OBJECT, OPEN_OBJECT
from stream_nb.codecs.json.strings import QUOTE
from stream_nb.codecs.json.values import ENCODER, encode_json_column, join_members
from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import load_byte
from stream_nb.kernel.compiler import compile_entry
from stream_nb.records import LENGTH, NULL_LENGTH, START, BinaryColumn, HeaderTable, RecordBatch

KEY_FIELD, TIMESTAMP_FIELD, HEADER_PREFIX = "$key", "$timestamp", "$headers."
_BACKSLASH = ord("\\")


def is_metadata_field(name: str) -> bool:
    return name in (KEY_FIELD, TIMESTAMP_FIELD) or name.startswith(HEADER_PREFIX)


def decode_text(value: bytes) -> str:
    """Binary data becomes hexadecimal, so that distinct values stay distinct."""
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return value.hex()
    return value.hex() if "\0" in text else text


def parse_json_key(key: bytes) -> Any:
    """A key that is a JSON object or a quoted string is parsed. Any other is its text."""
    if key[:1] in (b"{", b'"'):
        try:
            value = parse_message(b'{"key":%b}' % key)["key"]
        except BadEvent:
            return decode_text(key)
        is_wrapped = isinstance(value, dict) and value.keys() == {"schema", "payload"}
        return value["payload"] if is_wrapped else value
    return decode_text(key)


class MetadataEncoder:
    """Writes those of `names` that are metadata fields as members of a JSON object."""

    def __init__(
        self, names: Iterable[str], parse_key: Callable[[bytes], Any] = parse_json_key
    ) -> None:
        self.names = list(dict.fromkeys(filter(is_metadata_field, names)))
        self._parse_key = parse_key

    def encode(self, records: RecordBatch, keys: BinaryColumn) -> BinaryColumn | None:
        """`keys` are those of `records`, with any frames that their headers hold."""
        if not self.names:
            return None
        return join_members({name: self._encode_field(name, records, keys) for name in self.names})

    def _encode_field(self, name: str, records: RecordBatch, keys: BinaryColumn) -> BinaryColumn:
        if name == KEY_FIELD:
            return _encode_strings(keys, self._convert_key)
        if name == TIMESTAMP_FIELD:
            text = np.empty(len(records) * MAX_NUMBER_BYTES, np.uint8)
            spans = np.empty((len(records), 2), np.int64)
            _write_timestamps(records.timestamps, text, spans)
            return BinaryColumn(text, spans)
        headers = HeaderTable.from_encoded(records.headers)
        return _encode_strings(headers.get_values(name.removeprefix(HEADER_PREFIX)), decode_text)

    def _convert_key(self, key: bytes) -> Any:
        """A record with one field, such as a primary key, stands for that field's value."""
        value = self._parse_key(key)
        if isinstance(value, dict) and len(value) == 1:
            (value,) = value.values()
        return ENCODER.encode(value).decode() if isinstance(value, dict | list) else value


def append_members(messages: BinaryColumn, members: BinaryColumn | None) -> BinaryColumn:
    """Adds `members` to each message that ends like a JSON object. They come last, so they take
    precedence over the message's own. Any other message is unchanged."""
    if members is None:
        return messages
    heads, comma_lengths = messages.spans.copy(), np.empty(len(messages), np.int64)
    _trim_closing_braces(messages.data, heads, comma_lengths)
    is_object = heads[:, LENGTH] != messages.lengths
    return BinaryColumn.concat_by_row(
        [
            BinaryColumn(messages.data, heads),
            BinaryColumn.repeat(b",", len(messages)).mask(comma_lengths > 0),
            members.mask(is_object),
            BinaryColumn.repeat(b"}", len(messages)).mask(is_object),
        ]
    )


def _encode_strings(column: BinaryColumn, convert: Callable[[bytes], Any]) -> BinaryColumn:
    """Plain ASCII is only quoted. `convert` gives the value of any other row."""
    is_special = np.zeros(len(column), np.int64)
    _mark_special_rows(column.data, column.spans, is_special)
    quotes = BinaryColumn.repeat(b'"', len(column))
    quoted = BinaryColumn.concat_by_row([quotes, column, quotes]).mask(column.lengths >= 0)
    rows = np.flatnonzero(is_special)
    values = [convert(value or b"") for value in column.take(rows)]
    return quoted.replace_rows(rows, encode_json_column(values))


@compile_entry
def _mark_special_rows(data: Bytes, spans: Ints2, is_special: Ints) -> None:
    for row in range(len(spans)):
        for position in range(spans[row, START], spans[row, START] + spans[row, LENGTH]):
            byte = load_byte(data, position)
            is_special[row] |= not 0x20 <= byte < 0x7F or byte in (QUOTE, _BACKSLASH)


@compile_entry
def _write_timestamps(timestamps: Ints, text: Bytes, spans: Ints2) -> None:
    position = 0
    for row in range(len(spans)):
        spans[row, START], spans[row, LENGTH] = position, NULL_LENGTH
        if timestamps[row] >= 0:
            position = write_integer(text, position, timestamps[row])
            spans[row, LENGTH] = position - spans[row, START]


@compile_entry
def _trim_closing_braces(data: Bytes, spans: Ints2, comma_lengths: Ints) -> None:
    for row in range(len(spans)):
        start, last = spans[row, START], spans[row, START] + spans[row, LENGTH] - 1
        while last > start and load_byte(data, last) <= 0x20:
            last -= 1
        comma_lengths[row] = 0
        if last > start and load_byte(data, last) == CLOSE_OBJECT:
            spans[row, LENGTH], last = last - start, last - 1
            while last > start and load_byte(data, last) <= 0x20:
                last -= 1
            comma_lengths[row] = load_byte(data, last) != OPEN_OBJECT
