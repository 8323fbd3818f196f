"""The slow path: parses any message to a dict, or raises BadEvent with the reason."""

import json
import re
from itertools import accumulate
from typing import Any

import msgspec

from stream_nb.definitions.values import format_value
from stream_nb.errors import BadEvent

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_DEPTH = 100
MAX_ID_BYTES = 4_096
# The size of a schema registry's frame, by its first byte. A schema id or a GUID follows that.
REGISTRY_FRAME_BYTES = {0: 5, 1: 17}
_NOT_A_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[^][{}"]++', re.DOTALL)


def strip_frame(message: bytes) -> bytes:
    body = message[REGISTRY_FRAME_BYTES.get(message[0], 0) :] if message else message
    return body if body.lstrip()[:1] == b"{" else message


def parse_message(message: bytes) -> dict[str, Any]:
    if len(message) > MAX_MESSAGE_BYTES:
        limit = f"{MAX_MESSAGE_BYTES:,}"
        summary = f"the message has {len(message):,} bytes; the limit is {limit}"
        raise BadEvent.from_summary(summary, "too_large")
    body = strip_frame(message)
    if exceeds_max_depth(body):
        raise BadEvent(f"the JSON is nested over {MAX_DEPTH} deep", "bad_json")
    try:
        value = _parse_json(body)
    except ValueError as error:
        raise _create_parse_error(message, error) from None
    if not isinstance(value, dict):
        summary = f"expected a JSON object, not a {type(value).__name__}"
        raise BadEvent(
            f"expected a JSON object, not {format_value(value)}", "not_an_object", summary
        )
    return value


def _parse_json(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError:
        # Python's parser also reads the NaN and Infinity that Python writes.
        value = json.loads(body.decode("utf-8-sig"))
        msgspec.json.encode(value)  # Rejects an unpaired surrogate, which no output could encode.
        return value


def exceeds_max_depth(body: bytes) -> bool:
    """Checked before parsing, because a parser's own limit depends on the interpreter's stack."""
    if body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_A_BRACKET.sub(b"", body))
    return any(depth > MAX_DEPTH for depth in accumulate(steps))


def _create_parse_error(message: bytes, error: ValueError) -> BadEvent:
    if not message.strip():
        return BadEvent("the message is empty", "bad_json")
    if 0 < (frame_size := REGISTRY_FRAME_BYTES.get(message[0], 0)) <= len(message):
        schema = int.from_bytes(message[1:frame_size])
        return BadEvent(
            f"this looks like Avro or Protobuf in a schema-registry frame (schema {schema}); "
            "to read it from a topic, set schema_registry.url",
            "not_json",
        )
    if isinstance(error, UnicodeError):
        summary = "the message is not valid UTF-8"
        return BadEvent.from_summary(summary, "bad_encoding", error)
    summary = "the message is not valid JSON"
    return BadEvent.from_summary(summary, "bad_json", error)
