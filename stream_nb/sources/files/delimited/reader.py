"""The reader for CSV and TSV."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, takewhile

import polars as pl

from stream_nb.definitions.values import format_value
from stream_nb.sources.files.blocks import MAX_LINE_BYTES, BlockReader
from stream_nb.sources.files.delimited.header import NO_HEADER_ADVICE, detect_dialect
from stream_nb.sources.files.delimited.rows import (
    RegularBlock,
    clear_unquoted_na,
    repair_block,
    try_regular_block,
)
from stream_nb.sources.files.numbers import AMBIGUOUS_NUMBER, find_decimal_mark
from stream_nb.sources.files.table import NAMELESS_COLUMN, SAMPLE_ROWS, Chunk, ColumnarReader
from stream_nb.sources.rejects import Rejection

# Each column of a chunk has a fixed overhead, so a wide file is parsed several blocks at a time.
COLUMNS_PER_BLOCK, MAX_JOINED_BLOCKS = 100, 4


class DelimitedReader(ColumnarReader):
    def __init__(self, source: BlockReader, header: bool = True) -> None:
        super().__init__(source)
        self._dialect, self.notices = detect_dialect(
            next(source.peek_blocks()), source.name, header
        )
        self._names = self._dialect.names  # Unlike `columns`, without the constant columns.
        self._set_columns(list(self._names))
        self.index_columns = list(takewhile(NAMELESS_COLUMN.fullmatch, self._names))
        if header:
            self._header_location = f" in its header on line {self._dialect.header_lines}"
            self._numeric_name_advice = NO_HEADER_ADVICE
        # Header names never start with a space.
        self._padding_columns = [
            f" {index}" for index in range(len(self._names), self._dialect.width)
        ]
        self._has_header, self._empty_row_count = header, 0
        frames = []
        for chunk in self._iter_chunks(source.peek_blocks(), set()):
            frames.append(chunk.frame.select(chunk.frame[name] for name in self._names))
            if sum(map(len, frames)) >= SAMPLE_ROWS:
                break
        self.sample = pl.concat(frames).head(SAMPLE_ROWS)
        self._choose_decimal_mark(self.sample.head(1 + 200_000 // len(self._names)).get_columns())

    def _choose_decimal_mark(self, columns: list[pl.Series]) -> None:
        cells = pl.concat(columns)
        detected = find_decimal_mark(cells)
        ambiguous = cells.filter(cells.str.contains(AMBIGUOUS_NUMBER))
        is_comma_likely = self._dialect.separator == ";" and ambiguous.str.contains(",").any()
        self.decimal_mark = detected or ("," if is_comma_likely else ".")
        self._has_decimal_mark = bool(detected or len(ambiguous))
        if not detected and len(ambiguous):
            interpretation = "a decimal" if self.decimal_mark in ambiguous[0] else "thousands"
            self.notices.append(
                f"numbers such as {ambiguous[0]} are read as {interpretation}; "
                "if that is wrong, save the file with decimal points and no thousands separators"
            )

    def _read(self, numeric: set[str], other: set[str]) -> Iterator[Chunk]:
        self._empty_row_count = 0  # The sample is read again.
        block_count = min(1 + len(self._names) // COLUMNS_PER_BLOCK, MAX_JOINED_BLOCKS)
        groups = batched(self._source.iter_blocks(), block_count, strict=False)
        for chunk in self._iter_chunks(map(b"".join, groups), numeric):
            # If the sample held only integers, the decimal mark is still unknown.
            columns = chunk.frame.to_dict()
            cells = [columns[name] for name in numeric]
            if cells and cells[0].dtype == pl.String and not self._has_decimal_mark:
                self._choose_decimal_mark(cells)
            columns |= {name: self._strip_zero_decimals(columns[name]) for name in other}
            yield Chunk(pl.DataFrame(list(columns.values())), chunk.lines, chunk.rejects)
        if self._empty_row_count:
            self.notices.append(
                f"rows with only empty cells or dashes are skipped: {self._empty_row_count:,}"
            )

    def _strip_zero_decimals(self, cells: pl.Series) -> pl.Series:
        """Converts "1.0" to "1", so that both are the same class or category."""
        if not cells.str.contains(f"{self.decimal_mark}0", literal=True).any():
            return cells
        return cells.str.replace(rf"^(0|-?[1-9][0-9]*)[{self.decimal_mark}]0+$", "${1}")

    def _iter_chunks(self, blocks: Iterable[bytes], numeric: set[str]) -> Iterator[Chunk]:
        line, remainder = self._dialect.header_lines + 1, b""
        for index, block in enumerate(blocks):
            if index == 0:
                block = block.split(b"\n", self._dialect.header_lines)[-1]
            normalized, chunk = self._parse_block(remainder + block, line, numeric)
            line, remainder = line + normalized.line_count, normalized.remainder
            yield chunk
        if remainder:
            normalized = repair_block(remainder, line, self._dialect, more_follows=False)
            yield self._parse(normalized, numeric)

    def _parse_block(
        self, block: bytes, line: int, numeric: set[str]
    ) -> tuple[RegularBlock, Chunk]:
        if self._dialect.quotes_strings:
            block = clear_unquoted_na(block, self._dialect.separator)
        normalized = try_regular_block(block, line, self._dialect)
        if normalized and len(normalized.remainder) <= MAX_LINE_BYTES:
            with suppress(pl.exceptions.PolarsError):
                return normalized, self._parse(normalized, numeric)
        normalized = repair_block(block, line, self._dialect, more_follows=True)
        return normalized, self._parse(normalized, numeric)

    def _parse(self, normalized: RegularBlock, numeric: set[str]) -> Chunk:
        # With decimal commas a point may group thousands, which polars would misread.
        if numeric and not (self.decimal_mark == "," and b"." in normalized.data):
            with suppress(pl.exceptions.PolarsError):
                return self._parse_as(normalized, numeric)
        return self._parse_as(normalized, set())

    def _parse_as(self, normalized: RegularBlock, numeric: set[str]) -> Chunk:
        names = self._names + self._padding_columns
        frame = pl.read_csv(
            # A dummy first line stops polars from detecting compression or a BOM in the data.
            self._dialect.separator.join("_" * len(names)).encode() + b"\n" + normalized.data,
            has_header=False,
            skip_lines=1,
            separator=self._dialect.separator,
            schema={name: pl.Float64 if name in numeric else pl.String for name in names},
            decimal_comma=self.decimal_mark == ",",
        )
        if len(frame) != len(normalized.lines):
            raise pl.exceptions.ComputeError("the row count differs from the count of line numbers")
        is_ascii = normalized.data.isascii()
        if not is_ascii or any(padding in normalized.data for padding in b' \t\0"'):
            text = pl.col(pl.String).str.strip_chars(" \t\n\0\u00a0\u200b\u3000\ufeff")
            text = text if is_ascii else text.str.normalize("NFC")
            frame = frame.with_columns(pl.when(text != "").then(text))
        return self._filter_data_rows(Chunk(frame, normalized.lines, normalized.rejects))

    def _filter_data_rows(self, chunk: Chunk) -> Chunk:
        """Drops blank rows and rows of dashes. Rejects repeated headers and overlong rows."""
        row_count = len(chunk.lines)
        if all(cells.has_nulls() for cells in chunk.frame):
            is_blank = chunk.frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
            chunk = chunk.drop_rows(is_blank, [])
        first = chunk.frame.to_series()
        if first.dtype == pl.String and len(self._names) > 1 and first.str.starts_with("-").any():
            dashes = [
                chunk.frame[name].cast(pl.String).str.contains("^-+$") for name in self._names
            ]
            is_dash_row = pl.select(pl.all_horizontal(dashes).fill_null(False)).to_series()
            chunk = chunk.drop_rows(is_dash_row, [])
        self._empty_row_count += row_count - len(chunk.lines)
        for name in self._padding_columns:
            has_value = chunk.frame[name].is_not_null()
            chunk = _reject_rows(
                chunk, name, has_value, "ragged_row", "a cell past the last column"
            )
        first = chunk.frame.to_series()
        if self._has_header and first.dtype == pl.String and (first == first.name).any():
            matches = [chunk.frame[name].cast(pl.String).eq_missing(name) for name in self._names]
            is_header = pl.select(pl.all_horizontal(matches)).to_series()
            chunk = _reject_rows(
                chunk, first.name, is_header, "repeated_header", "the row repeats the header"
            )
        return chunk


def _reject_rows(chunk: Chunk, column: str, rows: pl.Series, reason: str, cause: str) -> Chunk:
    if not rows.any():
        return chunk
    cells = zip(chunk.lines[rows.to_numpy()], chunk.frame[column].filter(rows), strict=True)
    rejects = [
        Rejection.from_line(line, reason, f"{cause}: {format_value(cell)}") for line, cell in cells
    ]
    return chunk.drop_rows(rows, rejects)
