"""Decodes a column of JSON messages. An invalid message never affects its neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stream_nb.codecs.json.columns import UNSUPPORTED, FieldLayout, ScannedColumns, scan_messages
from stream_nb.codecs.json.parsing import parse_message
from stream_nb.codecs.json.scanner import build_field_table
from stream_nb.codecs.json.strings import HAS_NON_ASCII
from stream_nb.codecs.json.timestamps import decode_timestamps
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.codecs.objects import ObjectDecoder, Prepare
from stream_nb.definitions.timestamps import NO_TIMESTAMP
from stream_nb.kernel.arrays import Ints, Ints2
from stream_nb.model import EventBatch, FeatureSchema, LabelColumn
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings


class JsonDecoder:
    """Converts ordinary messages in compiled code. The rest, and all messages if there is a
    `prepare` function, are parsed into Python objects, which also finds the cause of an error."""

    def __init__(
        self,
        fields: EventSettings,
        schema: FeatureSchema,
        prepare: Prepare | None = None,
        copy_fields: Sequence[str] = (),
    ) -> None:
        self._timestamp_name = fields.timestamp
        # The scanner only locates times, as it does copied fields.
        self._time_columns = {} if prepare else schema.time_columns
        self._copied_count = len(copy_fields)
        copied_names = [*copy_fields, *map(str, self._time_columns)]
        copied_names += filter(None, [fields.timestamp])
        self._object_decoder = ObjectDecoder(fields, schema, parse_message, prepare, copied_names)
        self._normalize_text = schema.normalize_text
        # To check a vector's length, the element past its end is scanned too, and must be absent.
        vectors = schema.vector_lengths.items()
        past_end_names = [f"{name}.{length}" for name, length in vectors]
        self._last_elements = [
            schema.numeric_names.index(f"{name}.{length - 1}") for name, length in vectors
        ]
        self._has_ids = bool(fields.id)
        self._numeric_count = len(schema.numeric) + len(past_end_names)
        names = [*map(str, schema.numeric_names), *past_end_names]
        names += [str(feature.name) for feature in schema.symbolic]
        paths = [*names, fields.weight, fields.label, fields.id]
        paths += [name for name in dict.fromkeys(copied_names) if name not in paths]
        table = None if prepare else build_field_table(paths)
        copied_fields = np.array([*map(paths.index, copied_names)], np.int64)
        is_text = np.array(
            [feature.value_type == "tokens" for feature in schema.symbolic], np.int64
        )
        numbers = np.delete(np.arange(self._numeric_count), [*self._time_columns.values()])
        self._layout = (
            FieldLayout(*table, is_text, len(paths), copied_fields, numbers) if table else None
        )

    def decode(self, messages: BinaryColumn) -> EventBatch:
        events = self._decode_fields(messages)
        if len(events.copied_fields) == self._copied_count:
            return events
        times, errors = events.copied_fields[self._copied_count :], dict(events.errors)
        for (name, column), values in zip(self._time_columns.items(), times, strict=False):
            timestamps = decode_timestamps(values, str(name), errors)
            events.numbers[:, column] = np.where(timestamps == NO_TIMESTAMP, np.nan, timestamps)
        if self._timestamp_name:
            timestamps = decode_timestamps(times[-1], self._timestamp_name, errors)
            events = replace(events, timestamps=timestamps)
        return replace(
            events, copied_fields=events.copied_fields[: self._copied_count], errors=errors
        )

    def _decode_fields(self, messages: BinaryColumn) -> EventBatch:
        if self._layout is None:
            return self._object_decoder.decode(messages)
        events, statuses = self._scan(messages, self._layout)
        is_unsupported = statuses == UNSUPPORTED
        if self._last_elements:
            numbers, past_end = np.hsplit(events.numbers, [-len(self._last_elements)])
            may_differ = np.isnan(numbers[:, self._last_elements]) | ~np.isnan(past_end)
            is_unsupported |= may_differ.any(axis=1)
            events = replace(events, numbers=np.ascontiguousarray(numbers))
        if not len(rows := np.flatnonzero(is_unsupported)):
            return events
        return events.replace_rows(rows, self._object_decoder.decode(messages.take(rows)))

    def _scan(self, messages: BinaryColumn, layout: FieldLayout) -> tuple[EventBatch, Ints]:
        row_count, cell_count = len(messages), len(layout.is_text)
        # No cell is longer than its JSON, and a token takes at least three bytes of that.
        text_capacity = int(np.maximum(messages.lengths, 0).sum()) if cell_count else 0
        columns = ScannedColumns(
            statuses=np.empty(row_count, np.int64),
            numbers=np.empty((row_count, self._numeric_count)),
            sizes=np.empty((row_count, cell_count), np.int32),
            text=np.empty(text_capacity, np.uint8),
            text_starts=np.zeros(row_count + 1, np.int64),
            counts=np.empty(text_capacity // 3 if layout.is_text.any() else 0),
            count_starts=np.zeros(row_count + 1, np.int64),
            weights=np.empty(row_count),
            label_codes=np.empty(row_count, np.int64),
            label_spans=np.empty((row_count, 2), np.int64),
            id_spans=np.empty((row_count, 2), np.int64),
            copied_spans=np.empty((len(layout.copied_fields) * row_count, 2), np.int64),
            non_ascii_spans=np.empty((row_count * int(layout.is_text.sum()), 2), np.int64),
        )
        scratch = np.empty(messages.lengths.max(initial=0), np.uint8)
        label_count, text_count = scan_messages(
            messages.data, messages.spans, layout, columns, scratch
        )
        statuses = columns.statuses
        if invalid_rows := _find_invalid_utf8(messages, statuses):
            spans = messages.spans.copy()
            spans[invalid_rows] = 0
            return self._scan(BinaryColumn(messages.data, spans), layout)

        labels = decode_json_column(BinaryColumn(messages.data, columns.label_spans[:label_count]))
        text = columns.text[: columns.text_starts[-1]].tobytes()
        text, text_starts = _normalize_texts(
            text, columns.text_starts, columns.non_ascii_spans[:text_count], self._normalize_text
        )
        events = EventBatch(
            numbers=columns.numbers,
            sizes=columns.sizes,
            text=np.frombuffer(bytearray(text), np.uint8),
            text_starts=text_starts,
            counts=columns.counts[: columns.count_starts[-1]].copy(),
            count_starts=columns.count_starts,
            labels=LabelColumn(columns.label_codes, labels).deduplicate(),
            weights=columns.weights,
            ids=BinaryColumn(messages.data, columns.id_spans) if self._has_ids else None,
            copied_fields=tuple(
                BinaryColumn(messages.data, spans)
                for spans in columns.copied_spans.reshape(len(layout.copied_fields), row_count, 2)
            ),
        )
        return events, statuses


def _find_invalid_utf8(messages: BinaryColumn, statuses: Ints) -> list[int]:
    rows = np.flatnonzero((statuses != UNSUPPORTED) & (statuses & HAS_NON_ASCII > 0))
    if not len(rows) or _is_utf8(messages.take(rows).join_rows()):
        return []
    return [row for row in rows.tolist() if not _is_utf8(messages[row] or b"")]


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _normalize_texts(
    text: bytes, row_starts: Ints, spans: Ints2, normalize_text: Callable[[str], str]
) -> tuple[bytes, Ints]:
    """Returns `text` with each span normalized, and the rows' new starts."""
    if not len(spans):
        return text, row_starts
    parts: list[bytes] = []
    growths, position = [0], 0
    for start, length in spans.tolist():
        normalized = normalize_text(text[start : start + length].decode()).encode()
        parts += (text[position:start], normalized)
        growths.append(growths[-1] + len(normalized) - length)
        position = start + length
    shifts = np.array(growths)[np.searchsorted(spans[:, 0], row_starts)]
    return b"".join([*parts, text[position:]]), row_starts + shifts
