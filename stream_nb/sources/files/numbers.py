"""Parses formatted numbers: decimal commas, thousands separators, currencies and percentages."""

import math

import polars as pl

from stream_nb.definitions.values import MISSING_MARKERS

# Either a decimal or a whole number in thousands, such as 1,234 and 1.234.
AMBIGUOUS_NUMBER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
# NFKC would also turn a superscript into a digit.
FULL_WIDTH_TO_ASCII = {chr(ord(character) + 0xFEE0): character for character in "0123456789+-.,%$"}


def read_numbers(cells: pl.Series, decimal_mark: str) -> tuple[pl.Series, list[int]]:
    """Returns the cells as floats, null where missing, and the indices of the non-numeric rows."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        numbers = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)
        # A sum detects NaN much faster than `is_nan`, which matters in a wide file.
        return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers, []
    cells = cells.cast(pl.String)
    normalized = cells
    if decimal_mark == ",":
        # A point may be a thousands separator here, so such cells must fail this first cast.
        normalized = cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    numbers = normalized.cast(pl.Float64, strict=False)
    rows = (numbers.is_null() & cells.is_not_null()).arg_true()
    unparsed = cells.gather(rows).str.strip_chars()
    present = ~unparsed.str.to_lowercase().is_in(list(MISSING_MARKERS))
    rows, unparsed = rows.filter(present), unparsed.filter(present)
    if rows.is_empty():
        return numbers.fill_nan(None), []
    values = _read_formatted(unparsed, decimal_mark)
    return numbers.scatter(rows, values).fill_nan(None), rows.filter(values.is_null()).to_list()


def _read_formatted(cells: pl.Series, decimal_mark: str) -> pl.Series:
    """Reads thousands separators, currency signs, percentages and accountants' negatives."""
    cells = cells.str.replace_many(FULL_WIDTH_TO_ASCII | {"\u2212": "-"})
    grouping = r"[\s'\u2019" + ("," if decimal_mark == "." else ".") + "]"
    text = pl.first().str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    text = text.str.replace(r"^([+-]?)\p{Sc}\s*|\s*[\p{Sc}%]$", "${1}")
    groups = rf"^[+-]?[1-9][0-9]{{0,2}}({grouping}[0-9]{{2,3}})*{grouping}[0-9]{{3}}"
    grouped = text.str.contains(rf"{groups}([{decimal_mark}][0-9]*)?$")
    digits = pl.when(grouped).then(text.str.replace_all(grouping, "")).otherwise(text)
    number = digits.str.replace(decimal_mark, ".", literal=True).cast(pl.Float64, strict=False)
    scale = pl.when(pl.first().str.contains("%")).then(100).otherwise(1)
    return cells.to_frame().select(number / scale).to_series()


def find_decimal_mark(cells: pl.Series) -> str | None:
    """Returns the decimal mark of most unambiguous cells, or None if no cell has one."""
    cells = cells.str.strip_chars("$€£¥%()- \u00a0\u2212")
    unambiguous = cells.filter(~cells.str.contains(AMBIGUOUS_NUMBER))
    points, commas = (
        unambiguous.str.contains(
            rf"^[+-]?([0-9]+([\s'{group}][0-9]{{3}})*)?[{mark}][0-9]+([eE][+-]?[0-9]+)?$"
        ).sum()
        for mark, group in (".,", ",.")
    )
    if not points and not commas:
        return None
    return "," if commas > points else "."
