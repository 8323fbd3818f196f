"""The base classes of the file readers."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from stream_nb.definitions.values import format_value
from stream_nb.errors import BadEvent, UsageError, find_nearest_name
from stream_nb.sources.files.blocks import BlockReader
from stream_nb.sources.files.numbers import read_numbers
from stream_nb.sources.files.vectors import read_vectors
from stream_nb.sources.rejects import Rejection

MAX_COLUMNS = 10_000
SAMPLE_ROWS = 10_000
NAMELESS_COLUMN = re.compile(r"\(column \d+\)")


@dataclass(frozen=True)
class Chunk:
    """Rows in file order. `lines` has the first line number of each, or its Parquet row number."""

    frame: pl.DataFrame
    lines: np.ndarray
    rejects: list[Rejection]

    def drop_rows(self, mask: pl.Series, rejects: list[Rejection]) -> Chunk:
        """Returns a chunk without the rows where `mask` is true, and with `rejects` added."""
        rejects = sorted(self.rejects + rejects, key=Rejection.get_sort_key)
        return Chunk(self.frame.filter(~mask), self.lines[~mask.to_numpy()], rejects)


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def fold_text(text: str) -> str:
    """Returns a key that ignores letter case, width, padding and a final period."""
    return normalize_name(text).removesuffix(".")


class TableReader(ABC):
    """A context manager that reads a file once. `sample` holds up to SAMPLE_ROWS first rows."""

    columns: list[str]
    sample: pl.DataFrame
    decimal_mark = "."

    def __init__(self, source: BlockReader) -> None:
        self.name = source.name
        self.notices: list[str] = []  # Non-obvious decisions about how the file is parsed.
        self.index_columns: list[str] = []  # The row index, which is never a feature.
        self.unreadable_columns: dict[str, str] = {}  # The cause, by name. Not in `columns`.
        self._source = source
        self._constants: dict[str, str | None] = {}
        self._numeric_name_advice = ""  # For the error about a missing column such as "3".
        self._header_location = ""  # For the error about a missing column.
        self._object_fields: list[str] = []  # Fields that hold nested columns or token counts.

    def get_progress(self) -> float | None:
        """Returns the fraction read so far, or None for a pipe."""
        return self._source.get_progress()

    def add_constant_columns(self, values: dict[str, str | None]) -> None:
        """Adds columns that have one value in all rows, unless the file has them."""
        self._constants = {name: values[name] for name in values if name not in self.columns}
        self.columns += self._constants
        self.sample = self._append_constants(self.sample, len(self.sample))

    def extend_sample(self, other: TableReader) -> None:
        """Appends the sample of the next part, in the columns that this one has."""
        samples = [self.sample, other.sample]
        self.sample = pl.DataFrame({name: _concat_columns(samples, name) for name in self.columns})

    def resolve(self, name: str) -> str:
        """Returns the column that matches `name`, ignoring case and surrounding whitespace."""
        known = self.columns + self._object_fields
        if name in known:
            return name
        if cause := self.unreadable_columns.get(name):
            raise UsageError(f"{self.name}: {format_value(name)} cannot be read: {cause}")
        matches = [column for column in known if normalize_name(column) == normalize_name(name)]
        if len(matches) == 1:
            return matches[0]
        matches += [
            column
            for column in known
            if normalize_name(column).startswith(f"{normalize_name(name)} (col")
        ]
        if len(matches) > 1:
            choices = " or ".join(map(format_value, matches))
            raise UsageError(
                f"{self.name} has several columns named {format_value(name)}; use {choices}"
            )
        missing = f"{self.name} has no column {format_value(name)}{self._header_location}"
        suggestion = f"did you mean {format_value(find_nearest_name(name, known))}?"
        if name.isdecimal() and self._numeric_name_advice:
            suggestion = self._numeric_name_advice
        raise UsageError("; ".join([missing, *self.notices, suggestion]))

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append_constants(self, frame: pl.DataFrame, row_count: int) -> pl.DataFrame:
        if not self._constants:
            return frame
        constants = {
            name: pl.repeat(value, row_count, dtype=pl.String, eager=True)
            for name, value in self._constants.items()
        }
        return pl.DataFrame(frame.to_dict() | constants)

    def _set_columns(self, columns: list[str]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise UsageError(
                f"{self.name} has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}"
            )
        self.columns = columns


def _concat_columns(samples: list[pl.DataFrame], name: str) -> pl.Series:
    columns = [
        sample[name] if name in sample else pl.Series([None] * len(sample)) for sample in samples
    ]
    if len({cells.dtype for cells in columns}) > 1 or columns[0].dtype == pl.Object:
        if any(cells.dtype.is_nested() or cells.dtype == pl.Object for cells in columns):
            values = [value for cells in columns for value in cells.to_list()]
            return pl.Series(values[:SAMPLE_ROWS], dtype=pl.Object)
        columns = [cells.cast(pl.String) for cells in columns]
    return pl.concat(columns).head(SAMPLE_ROWS)


class ColumnarReader(TableReader):
    """A reader that yields data frames instead of JSON messages."""

    def iter_chunks(
        self,
        numeric: Collection[str],
        other: Collection[str],
        vector_lengths: Mapping[str, int] | None = None,
    ) -> Iterator[Chunk]:
        """Yields each row in a frame or as a reject.
        The names in `vector_lengths`, which must be in `other`, become array columns."""
        numeric_columns = {name: self.resolve(name) for name in numeric}
        other_columns = {name: self.resolve(name) for name in other if name not in numeric_columns}
        stored_other = set(other_columns.values()) - self._constants.keys()
        stored_numeric = set(numeric_columns.values()) - self._constants.keys() - stored_other
        chunks = self._read(stored_numeric, stored_other)
        return (
            self._select(chunk, numeric_columns, other_columns, vector_lengths or {})
            for chunk in chunks
        )

    @abstractmethod
    def _read(self, numeric: set[str], other: set[str]) -> Iterator[Chunk]:
        """Yields chunks with at least these columns. Numeric ones may still be text."""

    def _select(
        self,
        chunk: Chunk,
        numeric_columns: dict[str, str],
        other_columns: dict[str, str],
        vector_lengths: Mapping[str, int],
    ) -> Chunk:
        frame = self._append_constants(chunk.frame, len(chunk.lines))
        columns: dict[str, pl.Series] = {}
        errors: dict[int, BadEvent] = {}
        for name, column in numeric_columns.items():
            cells = frame.get_column(column)
            columns[name], invalid_rows = read_numbers(cells, self.decimal_mark)
            for row in invalid_rows:
                message = f"{format_value(column)} is {format_value(cells[row])}, not a number"
                errors.setdefault(row, BadEvent(message, "not_a_number"))
        columns |= {name: frame[column] for name, column in other_columns.items()}
        for name, length in vector_lengths.items():
            columns[name], vector_errors = read_vectors(columns[name], length)
            errors = vector_errors | errors
        selected = Chunk(pl.DataFrame(columns), chunk.lines, chunk.rejects)
        if not errors:
            return selected
        is_invalid = np.zeros(len(chunk.lines), dtype=bool)
        is_invalid[list(errors)] = True
        rejects = [
            Rejection.from_line(chunk.lines[row], error.reason, str(error))
            for row, error in errors.items()
        ]
        return selected.drop_rows(pl.Series(is_invalid), rejects)
