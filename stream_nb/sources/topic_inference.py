"""Infers the features of a topic from its latest events or, if it has none, from its schema."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from stream_nb.codecs.envelopes import ROW_FIELD
from stream_nb.codecs.metadata import KEY_FIELD
from stream_nb.codecs.registry.client import RegisteredSchema, get_registry
from stream_nb.codecs.registry.transcoder import parse_schema
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.definitions.kinds import CATEGORY_KIND, NUMBER_KIND, TIME_KIND, TOKENS_KIND
from stream_nb.definitions.values import format_value
from stream_nb.errors import SKIPPED, BadEvent, UsageError, find_nearest_name
from stream_nb.kafka import topics
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs.entries import read_to_offsets
from stream_nb.model import FeatureSchema
from stream_nb.records import Detail, RecordBatch
from stream_nb.settings import EventSettings, Settings
from stream_nb.sources.files import Inference, infer_features
from stream_nb.sources.files.inference import ID_NAME
from stream_nb.sources.files.json_lines import EventSample
from stream_nb.sources.files.table import SAMPLE_ROWS

_JSON_SCHEMA_EXAMPLES = {"number": 0.5, "integer": 0.5, "string": "", "boolean": ""}


def infer_from_topic(settings: Settings) -> tuple[Inference, bool]:
    """Also returns whether the events are in Debezium's envelope."""
    if not (batches := _read_latest_records(settings)):
        return _infer_from_schema(settings)
    is_debezium = any(map(_is_change, _decode_events(batches, settings, None)))
    events = _decode_events(batches, settings, "debezium" if is_debezium else None)
    keys = [event.pop(KEY_FIELD) for event in events]
    has_row_keys = is_debezium and None not in keys
    if has_row_keys:  # A row counts once, however often it changed.
        events = list(dict(zip(keys, events, strict=True)).values())
    table = EventSample(SimpleNamespace(name=settings.require_kafka().input), events)  # type: ignore[arg-type]
    inference = infer_features(table, settings.events.label)
    return replace(inference, id=KEY_FIELD) if has_row_keys else inference, is_debezium


def _read_latest_records(settings: Settings) -> list[RecordBatch]:
    kafka = settings.require_kafka()
    with create_client(kafka).open_admin_and_reader() as (admin, reader):
        partitions = topics.describe_sources(admin, kafka)[kafka.input].list_partitions(kafka.input)
        starts = admin.get_start_offsets(partitions)
        ends = admin.get_end_offsets(partitions, stable=True)
        count = SAMPLE_ROWS // len(partitions) + 2  # An offset may be a transaction's marker.
        reader.start_at({tp: max(starts[tp], ends[tp] - count) for tp in partitions})
        batches = read_to_offsets(reader, ends, WaitMonitor(), SAMPLE_ROWS, Detail.HEADERS)
        return list(filter(None, map(RecordBatch.drop_tombstones, batches)))


def _decode_events(
    batches: list[RecordBatch], settings: Settings, envelope: Any
) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = []
    fields = EventSettings(label=settings.events.label, id=KEY_FIELD, envelope=envelope)
    settings = Settings(events=fields, schema_registry=settings.schema_registry)
    decoder = RecordDecoder(settings, FeatureSchema({}), events.append)
    errors = [
        error for records in batches for error in decoder.decode_events(records).errors.values()
    ]
    if not events:
        cause = next((error for error in errors if error.reason != SKIPPED), "they are deletions")
        raise UsageError(f"none of the latest records of {batches[0].topic} is an event: {cause}")
    return events


def _is_change(event: dict[str, Any]) -> bool:
    payload = event.get("payload", event)
    return isinstance(payload, dict) and {"op", ROW_FIELD} <= payload.keys()


def _infer_from_schema(settings: Settings) -> tuple[Inference, bool]:
    topic, label = settings.require_kafka().input, settings.events.label
    registry = get_registry(settings.schema_registry) if settings.schema_registry else None
    if not (schema := registry and registry.fetch_latest_schema(f"{topic}-value")):
        cause = f"the registry has no subject {topic}-value" if registry else "no registry is set"
        raise UsageError(f"{topic} has no events to sample, and {cause}")
    example = _create_example(schema)
    if not isinstance(example, dict):
        raise UsageError(f"the schema of {topic} is not that of a record")
    is_debezium = {"op", ROW_FIELD} <= example.keys() and isinstance(example[ROW_FIELD], dict)
    kinds = dict(_list_kinds(example[ROW_FIELD] if is_debezium else example, ""))
    if kinds.pop(label, False) is False:
        nearest = find_nearest_name(label, kinds)
        raise UsageError(f"the schema of {topic} has no field {label!r}; did you mean {nearest!r}?")
    ids = sorted((name for name in kinds if kinds[name] and ID_NAME.search(name)), key=len)
    features = {name: kind for name, kind in kinds.items() if kind and name not in ids}
    if not features:
        raise UsageError(f"the schema of {topic} has no field to learn from")
    notices = [f"{topic} is empty, so the kinds follow its schema; free text should be multinomial"]
    notices += [f"{format_value(name)} is left out" for name in kinds if name not in features]
    event_id = KEY_FIELD if is_debezium else next((n for n in ids if n.lower() == "id"), None)
    return Inference(label, features, event_id, notices, []), is_debezium


def _create_example(schema: RegisteredSchema) -> Any:
    try:
        if binary_schema := parse_schema(schema):
            return binary_schema.select_type(b"\0")[0].create_example()
        return _create_json_example(json.loads(schema.text))
    except (BadEvent, ValueError) as error:
        raise UsageError(f"the topic's schema cannot be read: {error}") from None


def _create_json_example(schema: Any) -> Any:
    """As `MessageType.create_example`, for JSON Schema. It does not follow "$ref"."""
    if not isinstance(schema, dict) or schema.get("format") == "date":
        return None
    if schema.get("format") == "date-time":
        return datetime.min
    if "properties" in schema:
        return {name: _create_json_example(child) for name, child in schema["properties"].items()}
    if "items" in schema:
        return [""] if _create_json_example(schema["items"]) == "" else None
    if "enum" in schema:
        return ""
    types = schema.get("type", [])
    examples = [*map(_JSON_SCHEMA_EXAMPLES.get, [types] if isinstance(types, str) else types)]
    examples += map(_create_json_example, schema.get("oneOf") or schema.get("anyOf") or ())
    return next((example for example in examples if example is not None), None)


def _list_kinds(example: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    kinds = {float: NUMBER_KIND, str: CATEGORY_KIND, list: TOKENS_KIND, datetime: TIME_KIND}
    for name, value in example.items():
        if isinstance(value, dict):
            yield from _list_kinds(value, f"{prefix}{name}.")
        else:
            yield prefix + name, kinds.get(type(value))
