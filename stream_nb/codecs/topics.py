"""Records of the input topic and of the labels topic to events."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_nb.codecs.frames import KEY_SCHEMA_ID_HEADER, SCHEMA_ID_HEADER, restore_frames
from stream_nb.codecs.messages import MessageDecoder
from stream_nb.codecs.metadata import (
    HEADER_PREFIX,
    TIMESTAMP_FIELD,
    MetadataEncoder,
    parse_json_key,
)
from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.registry.client import SchemaRegistry, get_registry
from stream_nb.codecs.registry.transcoder import parse_framed_key
from stream_nb.definitions.timestamps import NO_TIMESTAMP
from stream_nb.definitions.values import get_field
from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Ints
from stream_nb.model import EventBatch, FeatureSchema
from stream_nb.records import NULL_LENGTH, Detail, HeaderTable, RecordBatch
from stream_nb.settings import EventSettings, Settings

# An output must fit in a record together with its key and the copied fields.
MAX_KEY_BYTES, MAX_COPIED_BYTES = 64 * 2**10, 64 * 2**10


def get_required_detail(settings: Settings) -> Detail:
    """What a reader must extract, so that every field that `settings` name can be decoded."""
    names = settings.list_field_names()
    detail = Detail.VALUES
    if settings.schema_registry or any(name.startswith(HEADER_PREFIX) for name in names):
        detail |= Detail.HEADERS
    has_timestamps = settings.has_join or settings.events.timestamp or TIMESTAMP_FIELD in names
    return detail | Detail.TIMESTAMPS if has_timestamps else detail


class RecordDecoder:
    """The records must include no tombstones. An event's timestamp is its `events.timestamp` field,
    or else its record's, and so is a label's.

    While a schema cannot be fetched, decoding raises RegistryUnavailableError, and may be repeated.
    """

    def __init__(
        self, settings: Settings, schema: FeatureSchema, prepare: Prepare | None = None
    ) -> None:
        fields, label_fields = settings.events, settings.events.model_copy(update={"weight": None})
        registry = get_registry(settings.schema_registry) if settings.schema_registry else None
        names = label_fields.list_field_names()
        self._event_decoder = _TopicDecoder(
            registry,
            settings.list_field_names(),
            fields,
            schema,
            prepare,
            settings.output.copy_fields,
        )
        self._label_decoder = _TopicDecoder(
            registry,
            names,
            label_fields,
            FeatureSchema({}),
            prepare and partial(_prepare_label, prepare, fields),
        )
        self._timestamp_decoder = _TopicDecoder(registry, names, label_fields, FeatureSchema({}))

    def decode_events(self, records: RecordBatch) -> EventBatch:
        events = self._event_decoder.decode(records)
        errors = dict(events.errors)
        copied_bytes = sum(column.lengths for column in events.copied_fields)
        for subject, sizes, limit in (
            ("the key is", records.keys.lengths, MAX_KEY_BYTES),
            ("output.copy_fields are", copied_bytes, MAX_COPIED_BYTES),
        ):
            summary = f"{subject} over {limit:,} bytes"
            for row in np.flatnonzero(sizes > limit).tolist():
                errors[row] = BadEvent.from_summary(summary, "too_large")
        return replace(events, errors=errors)

    def decode_labels(self, records: RecordBatch) -> EventBatch | None:
        return self._label_decoder.decode(records) if records else None

    def decode_timestamps(self, records: RecordBatch) -> Ints:
        """Reads `events.timestamp` alone, as it is before `prepare`, or else gives NO_TIMESTAMP."""
        timestamps = np.full(len(records), NO_TIMESTAMP)
        rows = np.flatnonzero(records.values.lengths != NULL_LENGTH)
        timestamps[rows] = self._timestamp_decoder.decode_fields(records.take(rows)).timestamps
        return timestamps


def _prepare_label(prepare: Prepare, fields: EventSettings, message: dict[str, Any]) -> Any:
    """A function that needs an event's features fails on a label, which is then used as it is."""
    with suppress(Exception):
        prepared = prepare(message)
        if prepared and all(
            get_field(prepared, name) is not None for name in (fields.label, fields.id)
        ):
            return prepared
    return message


class _TopicDecoder:
    def __init__(
        self,
        registry: SchemaRegistry | None,
        names: Sequence[str],
        fields: EventSettings,
        schema: FeatureSchema,
        prepare: Prepare | None = None,
        copy_fields: Sequence[str] = (),
    ) -> None:
        self._has_registry = registry is not None
        parse_key = partial(parse_framed_key, registry) if registry else parse_json_key
        self._metadata_encoder = MetadataEncoder(names, parse_key)
        self._message_decoder = MessageDecoder(fields, schema, prepare, copy_fields, registry)

    def decode_fields(self, records: RecordBatch) -> EventBatch:
        keys, values = records.keys, records.values
        if self._has_registry and records.headers.lengths.max(initial=0) > 0:
            headers = HeaderTable.from_encoded(records.headers)
            keys = restore_frames(keys, headers, KEY_SCHEMA_ID_HEADER)
            values = restore_frames(values, headers, SCHEMA_ID_HEADER)
        return self._message_decoder.decode(values, self._metadata_encoder.encode(records, keys))

    def decode(self, records: RecordBatch) -> EventBatch:
        events, timestamps = self.decode_fields(records), records.timestamps
        if events.timestamps is not None:
            timestamps = np.where(events.timestamps == NO_TIMESTAMP, timestamps, events.timestamps)
        return replace(events, timestamps=timestamps)
