"""The reader for JSON Lines. Each line is decoded like a record's value from a topic."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
import polars as pl

from stream_nb.codecs.envelopes import unwrap_message
from stream_nb.codecs.json.parsing import exceeds_max_depth
from stream_nb.errors import UsageError
from stream_nb.records import START, BinaryColumn
from stream_nb.sources.files.blocks import BlockReader
from stream_nb.sources.files.json_documents import unwrap_mongodb_numbers
from stream_nb.sources.files.table import SAMPLE_ROWS, TableReader

MAX_DEPTH = 16
MAX_FIXED_KEYS = 20
OBJECT_START = re.compile(rb'^\{(?= *")', re.MULTILINE)


class EventSample(TableReader):
    """Events as a table, in which nested fields have dotted names."""

    def __init__(self, source: BlockReader, events: list[dict]) -> None:
        super().__init__(source)
        fields = self._flatten_fields(dict(enumerate(events)), "", MAX_DEPTH)
        self._set_columns(list(fields))
        self.sample = pl.DataFrame(
            {name: _build_column(values, len(events)) for name, values in fields.items()}
        )

    @classmethod
    def from_table(cls, table: TableReader, events: list[dict]) -> Self:
        """`events` were derived from the rows of `table`."""
        sample = cls(table._source, events[:SAMPLE_ROWS])
        sample.index_columns = table.index_columns
        return sample

    def _flatten_fields(self, objects: dict[int, dict], prefix: str, depth: int) -> dict[str, dict]:
        """Returns each field's values by row. Nested fields get dotted names."""
        by_key: dict[str, dict[int, Any]] = {}
        for row, entries in objects.items():
            for key, value in entries.items():
                by_key.setdefault(prefix + _to_valid_text(key), {})[row] = value
        fields: dict[str, dict] = {}
        for name, values in by_key.items():
            nested = {row: value for row, value in values.items() if isinstance(value, dict)}
            are_objects = 2 * len(nested) >= sum(value is not None for value in values.values())
            if nested and are_objects and depth and not _are_token_counts(list(nested.values())):
                self._object_fields.append(name)
                for path, inner in self._flatten_fields(nested, f"{name}.", depth - 1).items():
                    fields[path] = inner | fields.get(path, {})
            else:
                fields[name] = fields.get(name, {}) | values
        return fields


class JsonLinesReader(EventSample):
    def __init__(self, source: BlockReader) -> None:
        blocks = map(unwrap_mongodb_numbers, source.peek_blocks())
        lines = (line for block in blocks for line in block.split(b"\n") if line.strip())
        events = [event for line in islice(lines, SAMPLE_ROWS) if (event := _parse_object(line))]
        if not events:
            raise UsageError(
                f"{source.name}: no line is a whole JSON object; write one object per line: jq -c ."
            )
        super().__init__(source, events)

    def extend_sample(self, other: TableReader) -> None:
        self._set_columns(list(dict.fromkeys(self.columns + other.columns)))
        super().extend_sample(other)

    def iter_lines(self) -> Iterator[tuple[BinaryColumn, np.ndarray]]:
        """For each block, yields its non-blank lines, without terminators, and their numbers."""
        first_line = 1
        for block in self._source.iter_blocks():
            values = BinaryColumn.from_lines(self._insert_constants(unwrap_mongodb_numbers(block)))
            lines = np.arange(first_line, first_line + len(values))
            first_line += len(values)
            may_be_blank = np.flatnonzero(values.data[values.spans[:, START]] <= ord(" "))
            blank_rows = [row for row in may_be_blank.tolist() if not (values[row] or b"").strip()]
            rows = np.delete(np.arange(len(values)), blank_rows)
            yield values.take(rows), lines[rows]

    def _insert_constants(self, block: bytes) -> bytes:
        if not self._constants:
            return block
        members = json.dumps(self._constants)[:-1].encode() + b", "
        return OBJECT_START.sub(lambda _: members, block)


def _parse_object(line: bytes) -> dict | None:
    try:
        value = None if exceeds_max_depth(line) else json.loads(unwrap_message(line, False))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _are_token_counts(objects: list[dict]) -> bool:
    """Token counts are non-negative numbers whose keys vary between rows, unlike a record's."""
    keys = set().union(*objects)
    density = sum(map(len, objects)) / max(1, len(keys) * len(objects))
    values = [value for entries in objects for value in entries.values()]
    if not values or not all(type(value) in (int, float) and value >= 0 for value in values):
        return False
    are_integers = all(type(value) is int for value in values)
    return density < (0.75 if are_integers else 0.25 if len(keys) > MAX_FIXED_KEYS else 0)


def _build_column(by_row: dict[int, Any], row_count: int) -> pl.Series:
    values = [_to_json_value(by_row.get(row)) for row in range(row_count)]
    present = [value for value in values if value is not None]
    if 2 * sum(isinstance(value, list | dict) for value in present) > len(present):
        return pl.Series(values, dtype=pl.Object)
    return pl.Series(
        [None if value is None else _to_valid_text(value) for value in values], dtype=pl.String
    )


def _to_json_value(value: Any) -> Any:
    """Converts the other collections that `prepare` may return to lists."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple | set | frozenset) else value


def _to_valid_text(value: Any) -> str:
    """Replaces lone surrogates, which JSON can encode but polars cannot store."""
    return str(value).encode(errors="replace").decode()
