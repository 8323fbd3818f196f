"""Protobuf schemas. protoc compiles them, and protobuf is the reference for reading a message."""

import base64
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import date, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from stream_nb.codecs.logical_types import decode_decimal
from stream_nb.codecs.registry.client import RegisteredSchema
from stream_nb.codecs.registry.projection import Projection, Scan
from stream_nb.codecs.registry.protobuf_scanner import (
    DATE_TYPE,
    DECIMAL_TYPE,
    JSON_TYPES,
    TIMESTAMP_TYPE,
    compile_protobuf_scan,
    get_enum_name,
    is_wrapper_type,
)
from stream_nb.definitions.timestamps import DAY_MS
from stream_nb.errors import BadEvent

ROOT_FILE = "stream-nb-root.proto"
# A schema may import these without a reference.
BUILT_IN_MODULES = {
    "google.protobuf": "any api descriptor duration empty field_mask struct timestamp type "
    "wrappers",
    "google.type": "calendar_period color date datetime dayofweek decimal expr fraction interval "
    "latlng money month phone_number postal_address quaternion timeofday",
    "confluent_kafka.schema_registry.confluent": "meta type.decimal",
}


class ProtobufSchema:
    def __init__(self, schema: RegisteredSchema) -> None:
        files: dict[str, Any] = {}
        for package, modules in BUILT_IN_MODULES.items():
            for module in modules.split():
                _add_built_in_file(import_module(f"{package}.{module}_pb2").DESCRIPTOR, files)
        pool = descriptor_pool.DescriptorPool()
        try:
            for name, text in (schema.references | {ROOT_FILE: schema.text}).items():
                if name not in files:
                    files[name] = _parse_file(name, text, files)
            for file in files.values():
                pool.Add(file)
        except TypeError as error:
            raise _create_schema_error(str(error)) from None
        self._pool, self._root_file = pool, files[ROOT_FILE]
        self._types: dict[str, ProtobufType] = {}

    def select_type(self, body: bytes) -> tuple[ProtobufType, int]:
        """The frame ends with the message's path in the file: a count, then that many indexes."""
        try:
            count, size = _read_index(body, 0)
            names, messages = [self._root_file.package], self._root_file.message_type
            for _ in range(count or 1):
                index, size = _read_index(body, size) if count else (0, size)
                names.append(messages[index].name)
                messages = messages[index].nested_type
        except IndexError:
            raise BadEvent.from_summary(
                "the frame names no message of its Protobuf schema", "bad_message"
            ) from None
        if (name := ".".join(filter(None, names))) not in self._types:
            self._types[name] = ProtobufType(self._pool.FindMessageTypeByName(name))
        return self._types[name], size


class ProtobufType:
    def __init__(self, descriptor: Any) -> None:
        self._descriptor, self._class = descriptor, message_factory.GetMessageClass(descriptor)

    def read_message(self, body: bytes) -> Any:
        return _convert_message(self._class.FromString(body))

    def compile_scan(self, projection: Projection) -> Scan:
        return compile_protobuf_scan(self._descriptor, projection)

    def create_example(self) -> Any:
        return _create_example(self._descriptor, ())


def _read_index(body: bytes, position: int) -> tuple[int, int]:
    """A zigzag varint of one or two bytes. Raises IndexError unless it is a valid index."""
    size = 1 + (body[position] > 0x7F)
    encoded = body[position] & 0x7F | (body[position + 1] << 7 if size > 1 else 0)
    if encoded & 1 or encoded >= 2**14:
        raise IndexError(encoded)
    return encoded >> 1, position + size


def _add_built_in_file(descriptor: Any, files: dict[str, Any]) -> None:
    for dependency in descriptor.dependencies:
        _add_built_in_file(dependency, files)
    files[descriptor.name] = descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)


def _parse_file(name: str, text: str, imports: dict[str, Any]) -> Any:
    """A registry has the source, or the descriptor in base64 if a client registered it so."""
    file = None
    with suppress(ValueError, DecodeError):
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    file = file or _run_protoc(text, imports)
    file.name = name
    return file


def _run_protoc(source: str, imports: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        known_files = descriptor_pb2.FileDescriptorSet(file=imports.values())
        Path(directory, "imports").write_bytes(known_files.SerializeToString())
        Path(directory, ROOT_FILE).write_bytes(source.encode(errors="replace"))
        options = ["-I.", "--descriptor_set_in=imports", "--descriptor_set_out=output", ROOT_FILE]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options]
        result = subprocess.run(command, cwd=directory, capture_output=True, check=False)
        if result.returncode:
            raise _create_schema_error(result.stderr.decode(errors="replace").strip())
        output = Path(directory, "output").read_bytes()
    return descriptor_pb2.FileDescriptorSet.FromString(output).file[0]


def _create_schema_error(cause: str) -> BadEvent:
    return BadEvent.from_summary("the Protobuf schema cannot be compiled", "bad_schema", cause)


def _convert_message(message: Any) -> Any:
    """A field that is not set has its default value, unless it tracks presence."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == TIMESTAMP_TYPE:
        return message.seconds * 1_000 + message.nanos // 1_000_000
    if descriptor.full_name == DECIMAL_TYPE:
        return decode_decimal(message.value, message.scale)
    if descriptor.full_name == DATE_TYPE and message.year and message.month and message.day:
        return (date(message.year, message.month, message.day) - date(1970, 1, 1)).days * DAY_MS
    if descriptor.full_name in JSON_TYPES:
        return json_format.MessageToDict(message)
    values: dict[str, Any] = {}
    for field in descriptor.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            value_field = field.message_type.fields_by_name["value"]
            values[field.name] = {key: _convert_value(value_field, value[key]) for key in value}
        elif field.is_repeated:
            values[field.name] = [_convert_value(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            values[field.name] = None
        else:
            values[field.name] = _convert_value(field, value)
    if descriptor.full_name == DATE_TYPE:
        return None
    return values["value"] if is_wrapper_type(descriptor) else values


def _convert_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _convert_message(value)
    if field.enum_type:
        return get_enum_name(field.enum_type, value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _create_example(descriptor: Any, enclosing: tuple[str, ...]) -> Any:
    if (name := descriptor.full_name) == DECIMAL_TYPE:
        return 0.5
    if name == TIMESTAMP_TYPE:
        return datetime.min
    if name in (*enclosing, *JSON_TYPES, DATE_TYPE):
        return None
    values: dict[str, Any] = {}
    for field in descriptor.fields:
        if field.message_type:
            value = _create_example(field.message_type, (*enclosing, name))
        elif field.type in (field.TYPE_STRING, field.TYPE_ENUM, field.TYPE_BOOL):
            value = ""
        else:
            value = None if field.type == field.TYPE_BYTES else 0.5
        values[field.name] = ([""] if value == "" else None) if field.is_repeated else value
    return values["value"] if is_wrapper_type(descriptor) else values
