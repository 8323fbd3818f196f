"""Decodes a column of messages in any supported format to events."""

from collections.abc import Sequence
from dataclasses import replace

from stream_nb.codecs.envelopes import unwrap_messages
from stream_nb.codecs.json.decoder import JsonDecoder
from stream_nb.codecs.metadata import append_members, is_metadata_field
from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.registry.client import SchemaRegistry
from stream_nb.codecs.registry.projection import Projection
from stream_nb.codecs.registry.transcoder import Transcoder
from stream_nb.model import EventBatch, FeatureSchema, RowErrors
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings


class MessageDecoder:
    """Every format means what its JSON would. Compiled code takes the numeric features of Avro and
    Protobuf straight to their columns, and writes only the other fields as JSON. A message that it
    cannot convert is read by the format's library, and written as JSON in full."""

    def __init__(
        self,
        fields: EventSettings,
        schema: FeatureSchema,
        prepare: Prepare | None = None,
        copy_fields: Sequence[str] = (),
        registry: SchemaRegistry | None = None,
    ) -> None:
        self._is_debezium = fields.envelope == "debezium"
        self._json_decoder = JsonDecoder(fields, schema, prepare, copy_fields)
        self._transcoder: Transcoder | None = None
        if registry is None:
            return
        numeric_names = [name for name in schema.numeric_names if not is_metadata_field(str(name))]
        projected = set(numeric_names) - schema.time_columns.keys()
        kinds = {name: kind for name, kind in schema.kinds.items() if name not in projected}
        remainder = FeatureSchema(kinds, schema.tokenizer_version)
        self._remainder_decoder = JsonDecoder(fields, remainder, None, copy_fields)
        self._remainder_columns = list(map(schema.numeric_names.index, remainder.numeric_names))
        json_names = [*map(str, kinds), *fields.list_field_names(), *copy_fields]
        projection = None if prepare else Projection(schema, json_names, self._is_debezium)
        self._transcoder = Transcoder(registry, projection)

    def decode(self, messages: BinaryColumn, metadata: BinaryColumn | None = None) -> EventBatch:
        """`metadata` has members to add to each message. An invalid message keeps its row.

        Raises RegistryUnavailableError before it calls `prepare`.
        """
        if self._transcoder is None:
            return self._decode_json(messages, metadata, {})
        projected, rows, json_messages, errors = self._transcoder.transcode_messages(messages)
        if projected is None:
            return self._decode_json(json_messages, metadata, errors)
        events = self._remainder_decoder.decode(append_members(projected.get_messages(), metadata))
        projected.numbers[:, self._remainder_columns] = events.numbers
        events = replace(events, numbers=projected.numbers)
        if not len(rows):
            return events
        replaced_rows = set(rows.tolist())
        own_errors = {
            row: error for row, error in events.errors.items() if row not in replaced_rows
        }
        others = self._decode_json(json_messages, metadata and metadata.take(rows), errors)
        return replace(events, errors=own_errors).replace_rows(rows, others)

    def _decode_json(
        self, messages: BinaryColumn, metadata: BinaryColumn | None, errors: RowErrors
    ) -> EventBatch:
        """A row with an error must be empty."""
        messages = unwrap_messages(messages, self._is_debezium, errors)
        events = self._json_decoder.decode(append_members(messages, metadata))
        return replace(events, errors={**events.errors, **errors}) if errors else events
