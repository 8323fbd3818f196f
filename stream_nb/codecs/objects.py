"""Decodes messages one at a time through Python objects. It takes any input, slowly."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_nb.codecs.json.parsing import MAX_ID_BYTES
from stream_nb.codecs.json.values import ENCODER
from stream_nb.definitions.values import format_list, format_value, get_field, to_key, to_number
from stream_nb.errors import SKIPPED, BadEvent
from stream_nb.model import EventBatch, FeatureSchema, LabelColumn, RowErrors, build_batch
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings

MAX_LISTED_NAMES = 8

type Prepare = Callable[[dict[str, Any]], Mapping[str, Any] | None]


class ObjectDecoder:
    """`parse` turns a message into a dict, and `prepare` that into the event for the model."""

    def __init__(
        self,
        fields: EventSettings,
        schema: FeatureSchema,
        parse: Callable[[bytes], dict[str, Any]],
        prepare: Prepare | None,
        copied_names: Sequence[str] = (),
    ) -> None:
        self._copied_names = copied_names
        self._retained_names = set(copied_names) - {*schema.kinds, fields.label, fields.weight}
        self._fields, self._schema, self._parse, self._prepare = fields, schema, parse, prepare
        self._numeric_names = [str(feature.name) for feature in schema.numeric]
        self._symbolic_names = [str(feature.name) for feature in schema.symbolic]
        no_numbers, no_cells = [math.nan] * len(schema.numeric), [None] * len(schema.symbolic)
        self._blank_row = (no_numbers, no_cells, 1.0, None, None, *[None] * len(copied_names))

    def decode(self, messages: BinaryColumn) -> EventBatch:
        errors: RowErrors = {}
        rows: list[Any] = []
        for message in messages.to_list():
            try:
                rows.append(self._read_row(self._parse(message or b"")))
            except BadEvent as error:
                errors[len(rows)] = error.drop_frames()
                rows.append(self._blank_row)
        columns = zip(*rows, strict=True) if rows else [()] * len(self._blank_row)
        numbers, cells, weights, labels, ids, *copied = columns
        events = build_batch(
            self._schema,
            dict(zip(self._symbolic_names, zip(*cells, strict=True), strict=False)),
            len(rows),
            errors,
            np.array(numbers, np.float64).reshape(len(rows), len(self._numeric_names)),
            LabelColumn.from_values(labels),
            np.array(weights, np.float64),
        )
        return replace(
            events,
            ids=BinaryColumn.from_list(ids) if self._fields.id else None,
            copied_fields=tuple(map(BinaryColumn.from_list, copied)),
        )

    def _read_row(self, event: Any) -> tuple[Any, ...]:
        if self._prepare is None:
            return self._extract_fields(event)
        # The function need not pass on the record's metadata or the fields that are only copied.
        retained = {name: get_field(event, name) for name in self._retained_names}
        retained |= {name: value for name, value in event.items() if name.startswith("$")}
        try:
            event = self._prepare(event)
            if isinstance(event, Mapping):
                for name, value in retained.items():
                    if value is not None and get_field(event, name) is None:
                        event = {**event, name: value}
                numbers, cells, weight, label, *encoded_fields = self._extract_fields(event)
                return (
                    numbers,
                    list(map(_to_builtin_cell, cells)),
                    weight,
                    _to_builtin_label(label),
                    *encoded_fields,
                )
        except BadEvent:
            raise
        except Exception as error:
            message = f"the feature code raised {format_value(error)}"
            raise BadEvent(
                message, "feature_code", f"the feature code raised {type(error).__name__}"
            ) from None
        if event is None:
            raise BadEvent("the feature code returned None", SKIPPED)
        raise BadEvent.from_summary(
            f"the feature code returned a {type(event).__name__}, not a dict or None",
            "feature_code",
        )

    def _extract_fields(self, event: Mapping[str, Any]) -> tuple[Any, ...]:
        fields = self._fields
        label, event_id = get_field(event, fields.label), None
        if isinstance(label, list | dict):
            summary = f"the label {fields.label!r} must be one value, not a {type(label).__name__}"
            raise BadEvent(
                f"a label must be one value, not {format_value(label)}", "bad_label", summary
            )
        if fields.id and (value := get_field(event, fields.id)) is not None:
            event_id = ENCODER.encode(value)
        if len(event_id or b"") > MAX_ID_BYTES:
            raise BadEvent.from_summary(f"the id is over {MAX_ID_BYTES:,} bytes", "too_large")
        if self._schema.vector_lengths:
            event = self._schema.flatten_vectors(event)
        values = [get_field(event, name) for name in self._numeric_names]
        cells = [get_field(event, name) for name in self._symbolic_names]
        if all(value is None for value in values) and all(cell is None for cell in cells):
            self._require_feature(event)
        numbers = self._schema.convert_numbers(values)
        weight = get_field(event, fields.weight) if fields.weight else None
        return (
            numbers,
            cells,
            1.0 if weight is None else to_number(weight, fields.weight),
            label,
            event_id,
            *(ENCODER.encode(get_field(event, name)) for name in self._copied_names),
        )

    def _require_feature(self, event: Mapping[str, Any]) -> None:
        """A message with no feature at all, not even a null one, is from the wrong topic."""
        names = [*self._schema.vector_lengths, *map(str, self._schema.kinds)]
        if names and all(get_field(_mark_nulls(event, name), name) is None for name in names):
            summary = f"no feature is there: expected {_format_names(names)}"
            raise BadEvent(f"{summary}, found {_format_names(list(event))}", "no_features", summary)


def _to_builtin_label(label: Any) -> Any:
    """Any method of an object from `prepare` may raise, so it is converted while that is caught."""
    return label if type(label) in (str, int, float, bool) and to_key(label) else to_key(label)


def _to_builtin_cell(cell: Any) -> Any:
    if isinstance(cell, Mapping):
        return {_to_builtin_label(token): count for token, count in cell.items()}
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return [token if type(token) is str else to_key(token) for token in cell]
    return cell if type(cell) is str else to_key(cell)


def _mark_nulls(event: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The part of the event that `name` could refer to, with True for each value, even a null."""
    return {
        key: _mark_nulls(value, name[len(key) + 1 :]) if isinstance(value, dict) else True
        for key, value in event.items()
        if name == key or name.startswith(f"{key}.")
    }


def _format_names(names: list[str]) -> str:
    return format_list(names, MAX_LISTED_NAMES, format_value) or "none"
