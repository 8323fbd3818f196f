"""The reader for Parquet."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from stream_nb.definitions.values import format_value
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.sources.files.blocks import BlockReader
from stream_nb.sources.files.table import SAMPLE_ROWS, Chunk, ColumnarReader
from stream_nb.sources.files.vectors import find_column_length

CELLS_PER_CHUNK = 500_000
# Each slice scans its row groups from their start, so a slice is many chunks. A streaming query
# would avoid that, but it holds about eight decoded row groups.
SLICE_BYTES = 96 << 20
MIN_CELL_BYTES = 4  # Added to the size in the sample, which may be of empty cells.
OFFSET_ZONE = re.compile(r"Z|[+-][\d:]+")  # polars cannot format times in these zones.
MAX_DECIMAL_DIGITS = 38  # The limit of polars.


class ParquetReader(ColumnarReader):
    def __init__(self, source: BlockReader) -> None:
        super().__init__(source)
        self._fields: dict[str, tuple[pl.Expr, Any]] = {}
        self._rows_read = 0
        # Otherwise polars panics on a file that has a zone such as +05:30, which Arrow allows.
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
        with self._translate_errors():
            path = source.get_seekable_path()
            self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            for index, (name, dtype) in enumerate(self._scan.collect_schema().items()):
                if cause := _find_unreadable_type(dtype):
                    self.unreadable_columns[name] = cause
                    self.notices.append(f"{format_value(name)} is left out: {cause}")
                else:
                    self._add_field(name, pl.nth(index), dtype)
            self._set_columns([name for name in self._fields if name not in self._object_fields])
            pandas_metadata = json.loads(pl.read_parquet_metadata(path).get("pandas", "{}"))
            index_columns = pandas_metadata.get("index_columns", [])
            self.index_columns = [name for name in self.columns if name in index_columns]
            self._row_count = self._scan.select(pl.len()).collect().item()
            head = self._scan.head(min(SAMPLE_ROWS, _get_chunk_row_count(len(self.columns))))
            fields = [self._fields[name][0] for name in self.columns]
            sample = head.select(fields).collect()
            self._bytes_per_row = {
                cells.name: cells.estimated_size() / max(len(cells), 1) for cells in sample
            }
            self.sample = _convert_frame(sample)

    def get_progress(self) -> float:
        return self._rows_read / self._row_count if self._row_count else 1.0

    def _add_field(self, name: str, field: pl.Expr, dtype: Any, nested: bool = False) -> None:
        if isinstance(dtype, pl.Datetime) and OFFSET_ZONE.fullmatch(dtype.time_zone or ""):
            field = field.dt.convert_time_zone("UTC")
        if not (nested and name in self._fields):  # A literal dotted name overrides a path.
            self._fields[name] = (field.alias(name), dtype)
        if isinstance(dtype, pl.Struct):
            self._object_fields.append(name)
            for index, inner in enumerate(dtype.fields):
                self._add_field(f"{name}.{inner.name}", field.struct[index], inner.dtype, True)

    def _read(self, numeric: set[str], other: set[str]) -> Iterator[Chunk]:
        for name in numeric:
            dtype = self._fields[name][1]
            if dtype.is_nested() or dtype.is_temporal() or dtype == pl.Binary:
                raise UsageError(f"{self.name}: {format_value(name)} holds {dtype}, not numbers")
        names = sorted(numeric | other) or self.columns[:1]
        query = self._scan.select(_format_dates(*self._fields[name]) for name in names)
        chunk_rows = _get_chunk_row_count(sum(map(self._estimate_width, names)))
        row_bytes = sum(MIN_CELL_BYTES + self._bytes_per_row.get(name, 0) for name in names)
        slice_rows = chunk_rows * max(int(SLICE_BYTES / row_bytes / chunk_rows), 1)
        for start in range(0, self._row_count, slice_rows):
            with self._translate_errors():
                rows = query.slice(start, slice_rows).collect()
            for frame in rows.iter_slices(chunk_rows):
                lines = self._rows_read + 1 + np.arange(len(frame))
                self._rows_read += len(frame)
                yield Chunk(_convert_frame(frame), lines, [])

    def _estimate_width(self, name: str) -> int:
        """Returns the number of values per row of a column, which is over 1 for a vector."""
        is_array = isinstance(self._fields[name][1], pl.List | pl.Array)
        return (is_array and find_column_length(self.sample[name])) or 1

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            json.JSONDecodeError,
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
        ) as error:
            cause = str(error).partition("\n")[0]
            raise StreamNBError(f"{self.name} is corrupt or truncated: {cause}") from None


def _get_chunk_row_count(width: int) -> int:
    return max(1_000, CELLS_PER_CHUNK // max(8, width))


def _find_unreadable_type(dtype: Any) -> str | None:
    if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > MAX_DECIMAL_DIGITS:
        return f"its decimals have {dtype.precision} digits, and the limit is {MAX_DECIMAL_DIGITS}"
    if isinstance(dtype, pl.Struct):
        return next(
            filter(None, (_find_unreadable_type(field.dtype) for field in dtype.fields)), None
        )
    return _find_unreadable_type(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else None


def _format_dates(field: pl.Expr, dtype: Any) -> pl.Expr:
    """Converts dates and datetimes to ISO text, because Python's types end at the year 9999."""
    if isinstance(dtype, pl.Datetime):
        return field.dt.to_string("%F %T%.f%:z" if dtype.time_zone else "%F %T%.f")
    return field.cast(pl.String) if dtype == pl.Date else field


def _convert_frame(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({cells.name: _convert_to_dicts(cells) for cells in frame})


def _convert_to_dicts(cells: pl.Series) -> pl.Series:
    """Converts maps and structs to dicts, the model's input type for token counts."""
    if not isinstance(cells.dtype, pl.Struct | pl.Map):
        return cells
    dicts = [
        entries and {key: value for key, value in entries.items() if value is not None}
        for entries in cells.to_list()
    ]
    return pl.Series(cells.name, dicts, dtype=pl.Object)
