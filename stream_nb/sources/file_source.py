"""An event source that reads files or stdin."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from stream_nb.codecs.json.timestamps import decode_timestamps
from stream_nb.codecs.json.values import encode_json_column
from stream_nb.codecs.messages import MessageDecoder
from stream_nb.codecs.objects import Prepare
from stream_nb.definitions.vectors import list_element_names
from stream_nb.errors import UsageError
from stream_nb.labels.join import JoinRules, LabelJoin
from stream_nb.model import EventBatch, FeatureSchema, RowErrors, build_batch, to_label_column
from stream_nb.records import BinaryColumn
from stream_nb.settings import Settings
from stream_nb.sources.base import EventSource, SourceBatch
from stream_nb.sources.files import Chunk, FileSet, JsonLinesReader, TableReader, infer_features
from stream_nb.sources.files.fields import FieldMapping, measure_vectors, replace_key_field
from stream_nb.sources.files.json_lines import EventSample
from stream_nb.sources.files.table import SAMPLE_ROWS
from stream_nb.sources.label_variants import LabelVariants
from stream_nb.sources.messages import MessageBatch, iter_messages
from stream_nb.sources.rejects import add_part_origin, build_origins
from stream_nb.sources.sampling import MAX_SAMPLED_BATCHES, EventSampler, expand_settings
from stream_nb.sources.seed import SeedModel


class FileSource(EventSource):
    """Infers the features if the settings list none. It closes `files`."""

    def __init__(
        self,
        files: FileSet,
        settings: Settings,
        prepare: Prepare | None = None,
        label_time: str | None = None,
        seed: SeedModel | None = None,
        learns: bool = True,
    ) -> None:
        super().__init__(label_time, seed, learns)
        self._files = self._resources.enter_context(files)
        self.name, self.origin_names = files.name, files.origin_names
        self._sampler, settings = EventSampler(prepare), replace_key_field(settings)
        # An envelope, like `prepare`, gives the events other fields than the file has.
        self._is_prepared = bool(prepare or settings.events.envelope)
        try:
            table = (
                self._sample_prepared_events(settings) if self._is_prepared else files.first_table
            )
            if settings.events.envelope:
                table.resolve(str(settings.events.id))  # Without it, every change would be learned.
            if not settings.features:
                settings = self._infer_settings(table, settings)
            self.settings = expand_settings(settings, measure_vectors(table, settings))
            fields = FieldMapping(
                files.first_table, self._get_decoding_settings(), learns, self._is_prepared
            )
        except BaseException:
            self.close()
            raise
        self._add_notices(files.notices + fields.notices)
        self._label_variants = LabelVariants.from_table(table, settings.events.label)

    def create_join(self, schema: FeatureSchema) -> LabelJoin | None:
        """The changes of a row are one example."""
        events = self.settings.events
        if not events.envelope:
            return None
        return LabelJoin(JoinRules.from_settings(events), schema, bool(events.weight))

    def get_progress(self) -> float | None:
        return self._files.get_progress()

    def _add_notices(self, notices: list[str]) -> None:
        self.notices += [notice for notice in dict.fromkeys(notices) if notice not in self.notices]

    def _sample_prepared_events(self, settings: Settings) -> TableReader:
        """Starts to read the messages, and keeps the sampled ones for `_read`."""
        decoder = MessageDecoder(settings.events, FeatureSchema({}), self._sampler.record_event)
        batches, sampled = self._iter_messages(settings), []
        for part, messages in batches:
            sampled.append((part, messages))
            for start in range(0, len(messages.values), SAMPLE_ROWS):
                if len(self._sampler.events) < SAMPLE_ROWS:
                    decoder.decode(messages.values.take(slice(start, start + SAMPLE_ROWS)))
            if len(self._sampler.events) >= SAMPLE_ROWS or len(sampled) == MAX_SAMPLED_BATCHES:
                break
        self._prepared_messages = chain(sampled, batches)
        if not (self._sampler.events or settings.features):
            raise UsageError(
                f"no features can be inferred: {self._sampler.describe_empty_sample()}"
            )
        return EventSample.from_table(self._files.first_table, self._sampler.events)

    def _infer_settings(self, table: TableReader, settings: Settings) -> Settings:
        event_settings = settings.events
        self.inference = inference = infer_features(table, event_settings.label)
        self._add_notices(inference.notices)
        roles = {"label": inference.label, "id": inference.id}
        for role in ("id", "weight"):
            if name := getattr(event_settings, role):
                roles[role] = table.resolve(name)
        other_roles = {*roles.values(), self.label_time and table.resolve(self.label_time)}
        features = {
            name: kind for name, kind in inference.features.items() if name not in other_roles
        }
        if not features:
            raise UsageError(f"{self.name} has no column to learn from")
        events = event_settings.model_copy(update=roles)
        return settings.model_copy(update={"events": events, "features": features})

    def _read(self, schema: FeatureSchema) -> Iterator[SourceBatch]:
        for part, events, rows in self._iter_events(schema):
            origins = build_origins(part, rows.lines)
            events = events.with_labels(self._label_variants.merge_labels(events.labels)[0])
            yield SourceBatch(events, origins, add_part_origin(part, rows.rejects))
        self._add_notices(self._files.notices + self._label_variants.list_notices())

    def _iter_events(
        self, schema: FeatureSchema
    ) -> Iterator[tuple[dict[str, int], EventBatch, Chunk | MessageBatch]]:
        settings = self._get_decoding_settings()
        if self._is_prepared or isinstance(self._files.first_table, JsonLinesReader):
            decoder = MessageDecoder(
                self.settings.events,
                schema,
                self._sampler.get_prepare(),
                settings.output.copy_fields,
            )
            batches = (
                self._prepared_messages if self._is_prepared else self._iter_messages(self.settings)
            )
            for part, messages in batches:
                yield part, decoder.decode(messages.values), messages
            return
        for part, table in self._files.iter_tables():
            assert not isinstance(table, JsonLinesReader)
            fields, id_name = FieldMapping(table, settings, self.learns), self.settings.events.id
            other_names = [name for name in fields.other_names if self.needs_ids or name != id_name]
            for chunk in table.iter_chunks(
                fields.numeric_names, other_names, fields.vector_lengths
            ):
                yield part, self._build_events(chunk, fields, schema), chunk

    def _iter_messages(self, settings: Settings) -> Iterator[tuple[dict[str, int], MessageBatch]]:
        for part, table in self._files.iter_tables():
            fields = FieldMapping(table, settings, self.learns, self._is_prepared)
            for messages in iter_messages(table, fields, self._files.first_table):
                yield part, messages

    def _build_events(
        self, chunk: Chunk, fields: FieldMapping, schema: FeatureSchema
    ) -> EventBatch:
        roles = self.settings.events
        columns: dict[Any, Any] = chunk.frame.to_dict()
        for name, length in fields.vector_lengths.items():
            matrix = columns.pop(name).to_numpy().reshape(-1, length)
            columns |= zip(list_element_names(name, length), matrix.T, strict=True)
        labels = to_label_column(columns[roles.label]) if roles.label in columns else None
        row_count = len(chunk.lines)
        weights = columns[roles.weight].fill_null(1).to_numpy() if roles.weight else None
        events = build_batch(schema, columns, row_count, RowErrors(), None, labels, weights)
        ids = encode_json_column(columns[roles.id].to_list()) if roles.id in columns else None
        copy_fields = self._get_decoding_settings().output.copy_fields
        copied = tuple(_encode_cells(columns[name]) for name in copy_fields)
        errors, timestamps = dict(events.errors), None
        if roles.timestamp:
            timestamps = decode_timestamps(
                _encode_cells(columns[roles.timestamp]), roles.timestamp, errors
            )
        return replace(events, ids=ids, timestamps=timestamps, copied_fields=copied, errors=errors)


def _encode_cells(cells: pl.Series) -> BinaryColumn:
    return encode_json_column(cells.to_list())
