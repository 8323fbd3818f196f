"""A file's rows as JSON messages: what `produce` sends, and what `prepare` receives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_nb.definitions.values import MAX_EXACT_INTEGER, MISSING_MARKERS, format_value, to_key
from stream_nb.kernel.arrays import Ints
from stream_nb.records import BinaryColumn
from stream_nb.sources.files import Chunk, JsonLinesReader, Reader, TableReader
from stream_nb.sources.files.fields import FieldMapping
from stream_nb.sources.files.numbers import read_numbers
from stream_nb.sources.files.vectors import find_column_length, parse_array_cell
from stream_nb.sources.rejects import Rejection

# It excludes codes such as 007 and long ids, which would change as numbers.
PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][+-]?[0-9]{1,2})?$"

_ENCODER = msgspec.json.Encoder(enc_hook=str)


class MessageBatch(NamedTuple):
    values: BinaryColumn
    lines: Ints
    rejects: list[Rejection]  # Rows that have no message.


def iter_messages(
    table: Reader, fields: FieldMapping, first_table: TableReader
) -> Iterator[MessageBatch]:
    """The sample of `first_table` decides which of the other columns are numbers in all parts."""
    if isinstance(table, JsonLinesReader):
        yield from (MessageBatch(values, lines, []) for values, lines in table.iter_lines())
        return
    unmapped_names = [name for name in table.columns if name not in fields.columns]
    lenient_names = {
        name
        for name in unmapped_names
        if name in first_table.sample and _has_plain_numbers(first_table.sample[name])
    }.union(fields.lenient_numeric_names)
    other_names = fields.other_names + fields.lenient_numeric_names + unmapped_names
    for chunk in table.iter_chunks(fields.numeric_names, other_names, fields.vector_lengths):
        chunk = _reject_infinities(chunk, [*fields.numeric_names, *fields.vector_lengths])
        columns = [
            _convert_numbers(cells, table.decimal_mark)
            if cells.name in lenient_names
            else _list_values(cells)
            for cells in chunk.frame
        ]
        names = chunk.frame.columns
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        values = BinaryColumn.from_lines(_ENCODER.encode_lines(rows))
        yield MessageBatch(values, chunk.lines, chunk.rejects)


def _has_plain_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return False
    if find_column_length(cells):
        return True
    cells = cells.filter(~cells.str.to_lowercase().is_in(list(MISSING_MARKERS)))
    return not cells.is_empty() and cells.str.contains(PLAIN_NUMBER).all()


def _convert_numbers(cells: pl.Series, decimal_mark: str) -> list[Any]:
    """Converts the text cells that are finite numbers or arrays of numbers. Keeps the others."""
    if cells.dtype != pl.String:
        return _list_values(cells)
    numbers, invalid_rows = read_numbers(cells, decimal_mark)
    are_integers = ((numbers == numbers.floor()) & (numbers.abs() < MAX_EXACT_INTEGER)).all()
    values = (numbers.cast(pl.Int64) if are_integers else numbers).to_list()
    for row in [*invalid_rows, *numbers.is_infinite().arg_true()]:
        values[row] = parse_array_cell(cells[row])
    return values


def _list_values(cells: pl.Series) -> list[Any]:
    """Converts types that JSON lacks to their keys, so that `run` and `replay` agree."""
    if cells.dtype.is_temporal() or cells.dtype in (pl.Decimal, pl.Binary):
        return list(map(to_key, cells))
    return cells.to_list()


def _reject_infinities(chunk: Chunk, names: list[str]) -> Chunk:
    """JSON would write an infinity as null, and the row would be learned without it."""
    for name in names if len(chunk.lines) else ():
        numbers = chunk.frame[name].to_numpy().reshape(len(chunk.lines), -1)
        if (is_infinite := np.isinf(numbers).any(axis=1)).any():
            message = f"{format_value(name)} is infinite"
            lines = chunk.lines[is_infinite]
            rejects = [Rejection.from_line(line, "out_of_range", message) for line in lines]
            chunk = chunk.drop_rows(pl.Series(is_infinite), rejects)
            if not len(chunk.lines):
                break
    return chunk
