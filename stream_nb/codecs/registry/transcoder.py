"""Finds each framed message's schema, and converts the message for the JSON decoder."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Protocol
from uuid import UUID

import numpy as np

from stream_nb.codecs.json.parsing import MAX_MESSAGE_BYTES, REGISTRY_FRAME_BYTES
from stream_nb.codecs.metadata import parse_json_key
from stream_nb.codecs.registry.client import RegisteredSchema, SchemaRegistry
from stream_nb.codecs.registry.projection import (
    ProjectedRows,
    Projection,
    Scan,
    UnsupportedSchemaError,
)
from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Ints
from stream_nb.model import FeatureSchema, RowErrors
from stream_nb.records import LENGTH, START, BinaryColumn

MAX_CACHED_SCHEMAS = 1_000


class MessageType(Protocol):
    """An Avro schema, or one message of a Protobuf schema."""

    def read_message(self, body: bytes) -> Any:
        """Returns JSON values. Raises an exception unless `body` is exactly one message."""

    def compile_scan(self, projection: Projection) -> Scan:
        """Raises UnsupportedSchemaError if only the library can convert the projected fields."""

    def create_example(self) -> Any:
        """A value for each field: 0.5 for a number, "" for a category, [""] for tokens, and a
        `datetime` for a timestamp. It is None for a field that cannot be a feature."""


class BinarySchema(Protocol):
    def select_type(self, body: bytes) -> tuple[MessageType, int]:
        """Returns the type of a message, and how many bytes of `body` belong to its frame."""


class Transcoded(NamedTuple):
    projected: ProjectedRows | None  # For all rows, or None if no row was projected.
    json_rows: Ints  # The rows that were not.
    json_messages: BinaryColumn  # One for each of those.
    errors: RowErrors  # By row of `json_messages`, which is then empty.


class _Group(NamedTuple):
    rows: Ints
    frame_size: int
    message_type: MessageType | BadEvent


class Transcoder:
    def __init__(self, registry: SchemaRegistry, projection: Projection | None) -> None:
        self._registry, self._projection = registry, projection
        self._scans: dict[MessageType, Scan | None] = {}

    def transcode_messages(self, messages: BinaryColumn) -> Transcoded:
        groups = list(self._group_by_type(messages))
        is_projected, projected = np.zeros(len(messages), np.bool_), None
        for rows, frame_size, message_type in groups:
            if self._projection and (scan := self._get_scan(message_type, self._projection)):
                projected = projected or self._projection.allocate_rows(messages)
                scan(_strip_frames(messages, frame_size), rows, projected, is_projected)
        json_rows = np.flatnonzero(~is_projected)
        json_messages, errors = messages.take(json_rows), RowErrors()
        indices: list[int] = []
        converted: list[bytes] = []
        for rows, frame_size, message_type in groups:
            rows = rows[~is_projected[rows]]
            bodies = _strip_frames(messages.take(rows), frame_size)
            for index, body in zip(np.searchsorted(json_rows, rows).tolist(), bodies, strict=True):
                result = _convert_to_json(message_type, body or b"")
                if isinstance(result, BadEvent):
                    errors[index], result = result, b""
                indices.append(index)
                converted.append(result)
        replacements = BinaryColumn.from_list(converted)
        json_messages = json_messages.replace_rows(np.array(indices, np.int64), replacements)
        return Transcoded(
            projected if is_projected.any() else None, json_rows, json_messages, errors
        )

    def _group_by_type(self, messages: BinaryColumn) -> Iterator[_Group]:
        """Omits the rows that are for the JSON decoder as they are, including oversized ones."""
        is_framed = np.zeros(len(messages), np.bool_)
        for first_byte, frame_size in REGISTRY_FRAME_BYTES.items():
            is_framed |= messages.starts_with(bytes([first_byte])) & (
                messages.lengths >= frame_size
            )
        remaining = np.flatnonzero(is_framed & (messages.lengths <= MAX_MESSAGE_BYTES))
        while len(remaining):
            message = messages[int(remaining[0])] or b""
            frame_size, message_type = _parse_frame(self._registry, message)
            is_same = messages.take(remaining).starts_with(message[:frame_size])
            if frame_size == len(message) and isinstance(message_type, BadEvent):
                is_same &= messages.lengths[remaining] == frame_size  # It may be a prefix.
            rows, remaining = remaining[is_same], remaining[~is_same]
            if isinstance(message_type, BadEvent):  # JSON can be read without its schema.
                bodies = _strip_frames(messages.take(rows), frame_size)
                rows = rows[~bodies.starts_with(b'{"')]
            if message_type is not None:
                yield _Group(rows, frame_size, message_type)

    def _get_scan(
        self, message_type: MessageType | BadEvent, projection: Projection
    ) -> Scan | None:
        if isinstance(message_type, BadEvent):
            return None
        if message_type not in self._scans:
            try:
                self._scans[message_type] = message_type.compile_scan(projection)
            except UnsupportedSchemaError:
                self._scans[message_type] = None
        return self._scans[message_type]


def parse_framed_key(registry: SchemaRegistry, key: bytes) -> Any:
    """A key that only resembles a frame, such as a small 64-bit integer, is read as plain."""
    if 0 < REGISTRY_FRAME_BYTES.get(key[0] if key else -1, 0) < len(key) and any(key[1:5]):
        frame_size, message_type = _parse_frame(registry, key)
        if message_type is None:
            return parse_json_key(key[frame_size:])
        if isinstance(text := _convert_to_json(message_type, key[frame_size:]), bytes):
            return json.loads(text)
    return parse_json_key(key)


def parse_schema(schema: RegisteredSchema) -> BinarySchema | None:
    """Returns None for JSON Schema, whose messages are read without it."""
    if schema.format == "AVRO":
        from stream_nb.codecs.registry.avro import AvroType

        return AvroType(schema)
    if schema.format == "PROTOBUF":
        from stream_nb.codecs.registry.protobuf import ProtobufSchema

        return ProtobufSchema(schema)
    return None


def _parse_frame(
    registry: SchemaRegistry, message: bytes
) -> tuple[int, MessageType | BadEvent | None]:
    """Returns the frame's size, and the message's type, which is None for JSON."""
    size = REGISTRY_FRAME_BYTES[message[0]]
    schema_id = UUID(bytes=message[1:size]) if message[0] else int.from_bytes(message[1:size])
    try:
        schema = _load_schema(registry, schema_id)
    except BadEvent as error:
        return size, error.drop_frames()
    if schema is None or isinstance(schema, BadEvent):
        return size, schema
    try:
        message_type, extra_size = schema.select_type(message[size:])
    except BadEvent as error:
        return len(message), error.drop_frames()
    return size + extra_size, message_type


@lru_cache(MAX_CACHED_SCHEMAS)
def _load_schema(registry: SchemaRegistry, schema_id: int | UUID) -> BinarySchema | BadEvent | None:
    """An unknown id raises BadEvent, which is not cached, since it may yet be registered."""
    if (schema := registry.fetch_schema(schema_id)) is None:
        raise BadEvent.from_summary(
            f"the schema registry has no schema {schema_id}", "unknown_schema"
        )
    try:
        return parse_schema(schema)
    except BadEvent as error:
        return BadEvent(f"schema {schema_id}: {error}", error.reason, error.summary)


def _convert_to_json(message_type: MessageType | BadEvent, body: bytes) -> bytes | BadEvent:
    if isinstance(message_type, BadEvent):
        return message_type
    try:
        return json.dumps(message_type.read_message(body)).encode()
    except Exception as error:  # The libraries raise many types for invalid bytes.
        return BadEvent.from_summary(
            "the message does not match its schema",
            "bad_message",
            str(error) or type(error).__name__,
        )


def _strip_frames(messages: BinaryColumn, frame_size: int) -> BinaryColumn:
    spans = messages.spans.copy()
    spans[:, START] += frame_size
    spans[:, LENGTH] -= frame_size
    return BinaryColumn(messages.data, spans)


def precompile_scanners() -> None:
    """The formats are not known until the first messages come."""
    projection = Projection(FeatureSchema({}), [], is_debezium=False)
    messages, no_rows = BinaryColumn.from_list([]), np.zeros(0, np.int64)
    for name, text in (
        ("AVRO", '{"type": "record", "name": "Empty", "fields": []}'),
        ("PROTOBUF", 'syntax = "proto3"; message Empty {}'),
    ):
        schema = parse_schema(RegisteredSchema(name, text, {}))
        assert schema is not None
        scan = schema.select_type(b"\0")[0].compile_scan(projection)
        scan(messages, no_rows, projection.allocate_rows(messages), no_rows.astype(np.bool_))
