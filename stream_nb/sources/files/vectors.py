"""Reads vectors from a column of arrays, or of text such as "[0.5, 1.5]"."""

from typing import Any

import polars as pl

from stream_nb.definitions.vectors import find_common_length, stack_vectors
from stream_nb.errors import BadEvent

MAX_MEASURED_ROWS = 200


def find_column_length(cells: pl.Series, min_share: float = 0.0) -> int | None:
    """Returns the length of the vectors in a column's first cells, or None if it has none."""
    if not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.String)):
        return None
    cells = cells.drop_nulls().head(MAX_MEASURED_ROWS)
    if cells.dtype == pl.String and not cells.str.starts_with("[").any():
        return None
    return find_common_length(map(parse_array_cell, cells.to_list()), min_share)


def read_vectors(cells: pl.Series, length: int) -> tuple[pl.Series, dict[int, BadEvent]]:
    """Returns an array column with NaN for missing numbers, and the errors by row."""
    dtype, errors = pl.Array(pl.Float64, length), dict[int, BadEvent]()
    if isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric():
        lists = cells.cast(pl.List(pl.Float64))
        if not lists.has_nulls() and (lists.list.len() == length).all():
            return lists.cast(dtype), errors
    matrix = stack_vectors(list(map(parse_array_cell, cells.to_list())), cells.name, length, errors)
    return pl.Series(cells.name, matrix, dtype), errors


def parse_array_cell(cell: Any) -> Any:
    """Parses a list or a numpy array as pandas writes it to CSV. Returns other cells unchanged."""
    if not (isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")):
        return cell
    items = cell[1:-1].replace(",", " ").split()
    try:
        return [None if item in ("None", "null") else float(item) for item in items]
    except ValueError:
        return cell
