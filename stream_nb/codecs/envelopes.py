"""Unwraps what Kafka Connect and Debezium put around a row, from JSON to JSON."""

import base64
import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from stream_nb.codecs.json.parsing import MAX_MESSAGE_BYTES, parse_message, strip_frame
from stream_nb.codecs.logical_types import (
    CONNECT_DECIMAL,
    TIME_UNITS,
    VARIABLE_SCALE_DECIMAL,
    decode_decimal,
)
from stream_nb.errors import SKIPPED, BadEvent
from stream_nb.model import RowErrors
from stream_nb.records import BinaryColumn

ROW_FIELD = "after"
CONNECT_PREFIX, STRING_PREFIX = b'{"schema"', b'"{'
JSON_TYPE = "io.debezium.data.Json"

type Convert = Callable[[Any], Any]


class _Wrapper(msgspec.Struct, gc=False):
    """The members of Connect's wrapper and of Debezium's envelope. An absent one is empty."""

    schema: msgspec.Raw = msgspec.Raw()
    payload: msgspec.Raw = msgspec.Raw()
    op: msgspec.Raw = msgspec.Raw()
    before: msgspec.Raw = msgspec.Raw()
    after: msgspec.Raw = msgspec.Raw()
    source: msgspec.Raw = msgspec.Raw()


_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode


def unwrap_messages(messages: BinaryColumn, is_debezium: bool, errors: RowErrors) -> BinaryColumn:
    """A message with no wrapper is unchanged. A failure or a deletion is added to `errors`."""
    rows = np.arange(len(messages))
    if not is_debezium:
        rows = rows[messages.starts_with(CONNECT_PREFIX) | messages.starts_with(STRING_PREFIX)]
    if not len(rows):
        return messages
    unwrapped = messages.take(rows).to_list()
    for index, message in enumerate(unwrapped):
        try:
            unwrapped[index] = unwrap_message(message or b"", is_debezium)
        except BadEvent as error:
            errors.setdefault(int(rows[index]), error.drop_frames())
            unwrapped[index] = b""
    return messages.replace_rows(rows, BinaryColumn.from_list(unwrapped))


def unwrap_message(message: bytes, is_debezium: bool) -> bytes:
    """Raises BadEvent with the reason SKIPPED for a change that leaves no row."""
    if len(message) > MAX_MESSAGE_BYTES:
        return message
    message = _unquote_object(message)
    if not (is_debezium or message.startswith(CONNECT_PREFIX)):
        return message
    wrapper = _parse_wrapper(strip_frame(message))
    if wrapper.schema and wrapper.payload:
        payload = _convert_payload(bytes(wrapper.schema), bytes(wrapper.payload))
        if wrapper.payload != msgspec.Raw(payload):
            message = b'{"payload":%b}' % payload
        wrapper = _parse_wrapper(payload) if is_debezium else wrapper
    if not (is_debezium and wrapper.op and (wrapper.after or wrapper.before or wrapper.source)):
        return message
    if (row := bytes(wrapper.after)) in (b"", b"null"):
        raise BadEvent("the change leaves no row", SKIPPED)
    return _unquote_object(row)


def _parse_wrapper(message: bytes) -> _Wrapper:
    try:
        return _decode_wrapper(message)
    except ValueError, RecursionError:
        return _Wrapper()  # The JSON decoder finds the cause.


def _unquote_object(text: bytes) -> bytes:
    try:
        return msgspec.json.decode(text).encode() if text.startswith(STRING_PREFIX) else text
    except ValueError:
        return text


def _convert_payload(schema: bytes, payload: bytes) -> bytes:
    try:
        if payload.startswith(STRING_PREFIX):
            value = _parse_embedded_json(msgspec.json.decode(payload))
        elif payload.startswith(b"{") and (convert := _compile_schema(schema)):
            value = convert(parse_message(payload))
        else:
            return payload
        return json.dumps(value).encode()
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadEvent.from_summary(
            "the payload does not match its Kafka Connect schema", "bad_value", error
        ) from None


@lru_cache(64)
def _compile_schema(schema: bytes) -> Convert | None:
    """Returns None if no value needs conversion."""
    return _compile_type(parse_message(schema)) if schema.startswith(b"{") else None


def _compile_type(schema: dict[str, Any]) -> Convert | None:
    name = schema.get("name")
    if name == CONNECT_DECIMAL:
        return partial(_decode_base64_decimal, scale=int(schema["parameters"]["scale"]))
    if name == VARIABLE_SCALE_DECIMAL:
        return lambda value: _decode_base64_decimal(value["value"], value["scale"])
    if name == JSON_TYPE:
        return _parse_embedded_json
    if name in TIME_UNITS:
        return lambda value: TIME_UNITS[name].to_milliseconds(int(value))
    if schema.get("type") == "array" and (convert := _compile_type(schema["items"])):
        return lambda items: [item if item is None else convert(item) for item in items]
    fields = schema.get("fields", ()) if schema.get("type") == "struct" else ()
    converters = {
        field["field"]: converter for field in fields if (converter := _compile_type(field))
    }
    return partial(_convert_struct, converters) if converters else None


def _convert_struct(converters: dict[str, Convert], struct: dict[str, Any]) -> dict[str, Any]:
    for name, convert in converters.items():
        if struct.get(name) is not None:
            struct[name] = convert(struct[name])
    return struct


def _decode_base64_decimal(value: Any, scale: int) -> Any:
    """With decimal.format=NUMERIC, Connect writes a number."""
    is_encoded = isinstance(value, str)
    return decode_decimal(base64.b64decode(value, validate=True), scale) if is_encoded else value


def _parse_embedded_json(text: str) -> Any:
    try:
        return parse_message(text.encode())
    except BadEvent:
        return text
