"""Outputs as Avro, in a registry's frame."""

import json
from io import BytesIO
from typing import Any

import fastavro

from stream_nb.codecs.json.values import ENCODER, decode_json_column
from stream_nb.codecs.registry.client import SchemaRegistry
from stream_nb.definitions.values import to_key
from stream_nb.records import BinaryColumn

_TEXT, _NUMBERS = ["null", "string"], {"type": "map", "values": "double"}
OUTPUT_SCHEMA = {
    "type": "record",
    "name": "Prediction",
    "namespace": "stream_nb",
    "fields": [
        {"name": "id", "type": _TEXT},
        {"name": "prediction", "type": _TEXT},
        {"name": "posterior", "type": _NUMBERS},
        {"name": "label", "type": _TEXT},
        {"name": "learned", "type": "long"},
        {"name": "partition", "type": "int"},
        {"name": "offset", "type": "long"},
        {"name": "model", "type": "string"},
        {"name": "needs_review", "type": "boolean", "default": False},
        {"name": "explanation", "type": _NUMBERS, "default": {}},
        {
            "name": "fields",
            "type": {"type": "map", "values": ["null", "boolean", "long", "double", "string"]},
            "default": {},
        },
    ],
}


class AvroOutputEncoder:
    """Registers the schema under the topic's subject."""

    def __init__(self, registry: SchemaRegistry, topic: str) -> None:
        schema_id = registry.register_schema(f"{topic}-value", json.dumps(OUTPUT_SCHEMA))
        self._frame = b"\0" + schema_id.to_bytes(4)
        self._schema = fastavro.parse_schema(OUTPUT_SCHEMA)

    def convert_outputs(self, json_outputs: BinaryColumn) -> BinaryColumn:
        return BinaryColumn.from_list(list(map(self._encode, decode_json_column(json_outputs))))

    def _encode(self, output: dict[str, Any]) -> bytes:
        if not isinstance(event_id := output["id"], str):
            output["id"] = to_key(_to_scalar(event_id))
        if fields := output.get("fields"):
            output["fields"] = {name: _to_scalar(value) for name, value in fields.items()}
        stream = BytesIO()
        fastavro.schemaless_writer(stream, self._schema, output)
        return self._frame + stream.getvalue()


def _to_scalar(value: Any) -> Any:
    """A value that Avro has no primitive type for becomes its JSON text."""
    is_large = type(value) is int and not -(2**63) <= value < 2**63
    return ENCODER.encode(value).decode() if is_large or isinstance(value, dict | list) else value
