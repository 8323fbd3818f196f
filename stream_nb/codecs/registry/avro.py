"""Avro schemas. fastavro validates them, and is the reference for reading a message."""

import base64
import json
from datetime import datetime
from io import BytesIO
from typing import Any, Self

import fastavro
from fastavro.read import LOGICAL_READERS

from stream_nb.codecs.logical_types import (
    CONNECT_DECIMAL,
    TIME_UNITS,
    VARIABLE_SCALE_DECIMAL,
    decode_decimal,
)
from stream_nb.codecs.registry.avro_scanner import compile_avro_scan
from stream_nb.codecs.registry.client import RegisteredSchema
from stream_nb.codecs.registry.projection import Projection, Scan
from stream_nb.errors import BadEvent

# Replaces every logical type, since fastavro's own cannot represent all times and decimals.
_LOGICAL_TYPE = "stream-nb"
_EXAMPLES = {"boolean": "", "string": "", "enum": "", "float": 0.5, "double": 0.5}
_EXAMPLES |= {"int": 0.5, "long": 0.5}


class AvroType:
    def __init__(self, schema: RegisteredSchema) -> None:
        self._named_types: dict[str, Any] = {}
        try:
            for text in (*schema.references.values(), schema.text):
                definition = _annotate_types(json.loads(text))
                self._root = fastavro.parse_schema(definition, self._named_types)
        except Exception as error:  # fastavro raises many types for an invalid schema.
            raise BadEvent.from_summary(
                "the Avro schema cannot be parsed", "bad_schema", repr(error)
            ) from None

    def select_type(self, body: bytes) -> tuple[Self, int]:
        return self, 0

    def read_message(self, body: bytes) -> Any:
        stream = BytesIO(body)
        value = fastavro.schemaless_reader(stream, self._root)
        if extra_count := len(body) - stream.tell():
            raise ValueError(f"{extra_count:,} bytes follow its end")
        return value

    def compile_scan(self, projection: Projection) -> Scan:
        return compile_avro_scan(self._root, self._named_types, projection)

    def create_example(self) -> Any:
        return self._create_example(self._root, ())

    def _create_example(self, schema: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(schema, list):
            branches = [branch for branch in schema if branch != "null"]
            return self._create_example(branches[0], enclosing) if branches else None
        if isinstance(schema, str):
            schema = self._named_types.get(schema, {"type": schema})
        if "decimal_scale" in schema:
            return 0.5
        if schema["type"] == "array":
            return [""] if self._create_example(schema["items"], enclosing) == "" else None
        if schema["type"] == "record" and schema["name"] not in enclosing:
            enclosing = (*enclosing, schema["name"])
            return {
                field["name"]: self._create_example(field["type"], enclosing)
                for field in schema["fields"]
            }
        if "time_unit" in schema:  # A date is an int, and a timestamp a long.
            return datetime.min if schema["type"] == "long" else None
        return _EXAMPLES.get(schema["type"])


def _annotate_types(schema: Any) -> Any:
    """Marks each type that is not JSON as it is. A time gets "time_unit", and a decimal gets
    "decimal_scale", which is None if each value has its own."""
    if isinstance(schema, list):
        return list(map(_annotate_types, schema))
    if not isinstance(schema, dict):
        return _annotate_types({"type": schema}) if schema == "bytes" else schema
    if not isinstance(schema["type"], str):
        return _annotate_types(schema["type"])
    schema = dict(schema)
    logical_type, connect_name = schema.pop("logicalType", None), schema.get("connect.name")
    for key in {"items", "values"} & schema.keys():
        schema[key] = _annotate_types(schema[key])
    if "fields" in schema:  # A default matters only to a reader with another schema.
        schema["fields"] = [
            {"name": field["name"], "type": _annotate_types(field["type"])}
            for field in schema["fields"]
        ]
    is_binary = schema["type"] in ("bytes", "fixed")
    unit = TIME_UNITS.get(str(logical_type)) or TIME_UNITS.get(str(connect_name))
    if unit and schema["type"] in ("int", "long"):
        schema["time_unit"] = unit
    elif is_binary and (logical_type == "decimal" or connect_name == CONNECT_DECIMAL):
        schema["decimal_scale"] = int(schema.get("connect.parameters", schema).get("scale", 0))
    elif connect_name == VARIABLE_SCALE_DECIMAL and schema["type"] == "record":
        schema["decimal_scale"] = None
    elif not is_binary:
        return schema
    return schema | {"logicalType": _LOGICAL_TYPE}


def _convert_logical_value(value: Any, schema: Any, *_: Any) -> Any:
    if "time_unit" in schema:
        return schema["time_unit"].to_milliseconds(value)
    if "decimal_scale" not in schema:
        return base64.b64encode(value).decode()
    if schema["decimal_scale"] is None:
        return decode_decimal(base64.b64decode(value["value"]), value["scale"])
    return decode_decimal(value, schema["decimal_scale"])


for _type in ("int", "long", "bytes", "fixed", "record"):
    LOGICAL_READERS[f"{_type}-{_LOGICAL_TYPE}"] = _convert_logical_value
