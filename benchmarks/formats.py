"""A workload's events as Avro or Protobuf, in a registry's frame."""

import json
from io import BytesIO

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from tests.support.registry import compile_message_class


def list_field_types(workload):
    """Both formats have these names for their types, except that Avro's int64 is long."""
    types = {"id": "int64"} | dict.fromkeys(workload.features, "string")
    return types | dict.fromkeys(workload.number_names, "double") | {"y": "string"}


def build_schema(workload):
    types = list_field_types(workload).items()
    if workload.format == "avro":
        fields = [{"name": name, "type": kind.replace("int64", "long")} for name, kind in types]
        return json.dumps({"type": "record", "name": "Event", "fields": fields})
    fields = [f"{kind} {name} = {number};" for number, (name, kind) in enumerate(types, 1)]
    return f'syntax = "proto3"; package benchmark; message Event {{ {" ".join(fields)} }}'


def create_message_class(workload):
    return compile_message_class(build_schema(workload), "benchmark.Event")


def create_row_encoder(workload, registry_url):
    """Registers the schema. Returns a function from a table to its messages."""
    schema = Schema(build_schema(workload), workload.format.upper())
    subject = f"{workload.format}-{len(workload.features)}"
    schema_id = SchemaRegistryClient({"url": registry_url}).register_schema(subject, schema)
    frame = b"\0" + schema_id.to_bytes(4)
    if workload.format == "protobuf":
        message_class = create_message_class(workload)

        def encode_row(row):
            return b"\0" + message_class(**row).SerializeToString()
    else:
        parsed_schema = fastavro.parse_schema(json.loads(schema.schema_str))

        def encode_row(row):
            fastavro.schemaless_writer(stream := BytesIO(), parsed_schema, row)
            return stream.getvalue()

    return lambda table: [frame + encode_row(row) for row in table.iter_rows(named=True)]
