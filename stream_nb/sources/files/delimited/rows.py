"""Splits delimited text into rows.

polars pads a short row, and misaligns the rows after an unbalanced quote. So it parses only
regular blocks: strictly quoted, with the expected number of separators. Any other block is
rewritten row by row, which also gives each rejected row its line number and reason.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_nb.definitions.values import format_value
from stream_nb.sources.files.blocks import MAX_LINE_BYTES
from stream_nb.sources.rejects import Rejection

QUOTE, NEWLINE, BACKSLASH = b'"\n\\'

csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    names: list[str]
    width: int  # Cells per row, including the empty ones after trailing separators.
    header_lines: int  # The line count of the header and everything above it.
    quotes_strings: bool = False  # If so, an unquoted NA is a missing value, as R writes it.


class SplitRow(NamedTuple):
    start: int  # The row spans lines[start:end].
    end: int
    cells: list[str] | None  # None if a quote is never closed.


class RegularBlock(NamedTuple):
    """Regular rows for polars to parse, and the line on which each starts."""

    data: bytes
    lines: np.ndarray
    rejects: list[Rejection]
    remainder: bytes  # A row whose quoted cell continues in the next block.
    line_count: int  # Lines consumed, excluding the incomplete row.


def decode_lines(block: bytes) -> list[str]:
    return block.decode().split("\n")[:-1]


def split_rows(lines: list[str], separator: str, more_follows: bool = False) -> Iterator[SplitRow]:
    """Splits as a spreadsheet does, except that an unclosed quote invalidates only its own line."""
    cell = rf'(?: *"(?:[^"]|"")*+" *|(?! *")[^{separator}\n]*)'
    valid_row = re.compile(rf"{cell}(?:[{separator}]{cell})*")
    start = 0
    while start < len(lines):
        if '"' not in lines[start]:
            row = SplitRow(start, start + 1, lines[start].split(separator))
        elif '\\"' in lines[start] and (
            cells := _split_escaped(lines[start], valid_row, separator)
        ):
            row = SplitRow(start, start + 1, cells)
        else:
            # csv.reader consumes the extra empty line only if a quote is still open at the end.
            remaining_lines = chain(
                (lines[index] + "\n" for index in range(start, len(lines))), [""]
            )
            reader = csv.reader(remaining_lines, delimiter=separator, skipinitialspace=True)
            cells = next(reader)
            row = SplitRow(start, start + reader.line_num, cells)
            if reader.line_num > 1:
                text = "\n".join(lines[start : row.end])
                if row.end > len(lines) and more_follows and len(text) <= MAX_LINE_BYTES:
                    return
                if not valid_row.fullmatch(text):
                    row = SplitRow(start, start + 1, None)
        yield row
        start = row.end


def _split_escaped(line: str, valid_row: re.Pattern[str], separator: str) -> list[str] | None:
    """Splits a line that is valid only if a backslash escapes a quote, as in Spark and R."""
    doubled = re.sub(r'\\(["\\])', lambda match: match[1].replace('"', '""'), line)
    if valid_row.fullmatch(line) or not valid_row.fullmatch(doubled):
        return None
    return next(csv.reader([doubled], delimiter=separator, skipinitialspace=True))


def clear_unquoted_na(block: bytes, separator: str) -> bytes:
    """Replaces each cell that is an unquoted NA with an empty quoted cell."""
    if b"NA" not in block:
        return block
    data = np.frombuffer(block, dtype=np.uint8).copy()
    boundaries = [ord(separator), NEWLINE]
    # The block ends with a newline, so index -1 is a boundary and no other index overflows.
    starts = np.flatnonzero((data[:-1] == ord("N")) & (data[1:] == ord("A")))
    starts = starts[np.isin(data[starts - 1], boundaries) & np.isin(data[starts + 2], boundaries)]
    quotes = np.flatnonzero(data == QUOTE)
    if b"\\" in block:
        quotes = quotes[(data[quotes - 1] != BACKSLASH) | np.isin(data[quotes + 1], boundaries)]
    starts = starts[np.searchsorted(quotes, starts) % 2 == 0]
    data[starts] = data[starts + 1] = QUOTE
    return data.tobytes()


def try_regular_block(block: bytes, first_line: int, dialect: CsvDialect) -> RegularBlock | None:
    """Returns the block unchanged if it appears regular, else None.

    Only the total separator count is checked. A long row can offset a short one,
    but polars then raises on the long row.
    """
    data = np.frombuffer(block, dtype=np.uint8)
    separator = ord(dialect.separator)
    if QUOTE in block:
        quotes = data == QUOTE
        positions = np.flatnonzero(quotes)
        neighbours = np.concatenate([data[positions[::2] - 1], data[positions[1::2] + 1]])
        if not ((neighbours == separator) | (neighbours == NEWLINE) | (neighbours == QUOTE)).all():
            return None
        is_unquoted = ~np.logical_xor.accumulate(quotes)
        newlines = np.flatnonzero(data == NEWLINE)
        last_lines = np.flatnonzero(is_unquoted[newlines])
        if not last_lines.size:
            return None
        end, line_count = newlines[last_lines[-1]] + 1, int(last_lines[-1]) + 1
        starts = np.concatenate([[0], last_lines[:-1] + 1])
        separator_count = np.count_nonzero(((data == separator) & is_unquoted)[:end])
    else:
        end, line_count = len(block), int(np.count_nonzero(data == NEWLINE))
        starts = np.arange(line_count)
        separator_count = np.count_nonzero(data == separator)
    if separator_count != len(starts) * (dialect.width - 1):
        return None
    return RegularBlock(block[:end], first_line + starts, [], block[end:], line_count)


def repair_block(
    block: bytes, first_line: int, dialect: CsvDialect, more_follows: bool
) -> RegularBlock:
    """Rewrites the valid rows in regular form, and rejects the others."""
    lines = decode_lines(block)
    column_count = len(dialect.names)
    padding = [""] * (dialect.width - column_count)
    output = io.StringIO()
    writer = csv.writer(output, delimiter=dialect.separator, lineterminator="\n")
    starts, rejects, end = [], [], 0
    for start, end, cells in split_rows(lines, dialect.separator, more_follows):  # noqa: B007
        if cells is None:
            reason, cause = "bad_quote", "a quote is opened and never closed"
        elif len(cells) == column_count or (
            len(cells) > column_count and is_blank(cells[column_count:])
        ):
            writer.writerow(cells[:column_count] + padding)
            starts.append(start)
            continue
        elif is_blank(cells):
            continue
        else:
            reason, cause = "ragged_row", f"expected {column_count} cells, found {len(cells)}"
        rejects.append(
            Rejection.from_line(
                first_line + start, reason, f"{cause}: {format_value(lines[start])}"
            )
        )
    remainder = "".join(line + "\n" for line in lines[end:]).encode()
    line_numbers = first_line + np.array(starts, dtype=np.int64)
    return RegularBlock(output.getvalue().encode(), line_numbers, rejects, remainder, end)


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()
