"""Detects the separator and the header of delimited text."""

import re
import unicodedata
from collections import Counter
from itertools import dropwhile, islice, pairwise
from operator import not_
from statistics import mode

from stream_nb.definitions.values import format_value, is_missing_text
from stream_nb.errors import UsageError
from stream_nb.sources.files.delimited.rows import CsvDialect, decode_lines, is_blank, split_rows

SEPARATORS = "\t;|,"  # The first wins a tie. Commas are the likeliest to occur inside cells.
MAX_SNIFFED_ROWS = 200
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?")
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
SPACED_NAMES = re.compile(r'"[^"]*"(?: "[^"]*")+')  # The header of R's write.table.
NO_HEADER_ADVICE = "if the file has no header, give --no-header, which names the columns 1, 2, ..."

type Cells = list[str]
type NumberedRows = list[tuple[int, Cells]]  # Each row with the number of its last line.


def detect_dialect(block: bytes, file_name: str, header: bool) -> tuple[CsvDialect, list[str]]:
    """Returns the dialect of a file's first block, and notices about anything unusual in it."""
    lines = decode_lines(block)
    separators = " " if SPACED_NAMES.fullmatch(lines[0]) else SEPARATORS
    if declared := re.fullmatch(r'"?sep=([\t;|,:~])"?[\t;|, ]*', lines[0], re.IGNORECASE):
        separators, lines[0] = declared[1], ""
    separator, rows = max(
        ((candidate, _split_first_rows(lines, candidate)) for candidate in separators),
        key=lambda candidate: _score_width_consistency(candidate[1]),
    )
    if not rows:
        raise UsageError(f"{file_name} has no header row")
    if not header:
        width = mode(len(cells) for _, cells in rows)
        names = [str(number) for number in range(1, width + 1)]
        return CsvDialect(separator, names, width, int(bool(declared))), []

    quotes_strings = _are_strings_quoted(lines[: rows[-1][0]], separator)
    if _has_row_names(rows, quotes_strings):
        rows[0][1].insert(0, "")
    header_index = _find_header_index([cells for _, cells in rows])
    line, names = rows[header_index]
    body = [cells for _, cells in rows[header_index + 1 :]] or [names]
    column_count = max(_get_used_width(names), min(len(names), mode(map(len, body))))
    width = max(
        column_count,
        mode(len(cells) if is_blank(cells[column_count:]) else column_count for cells in body),
    )
    notices = []
    if evidence := _count_data_cells(names, body):
        excerpt = format_value(lines[line - 1])
        message = f"line {line} looks like data, not like column names: {excerpt}"
        if evidence > 1:
            raise UsageError(f"{file_name}, {message}; {NO_HEADER_ADVICE}")
        notices.append(f"{message}; {NO_HEADER_ADVICE}")
    if header_index:
        notices.append(f"line {line} is taken as the header, and the text above it is skipped")
    if column_count == 1:
        notices.append(f"line {line} has no comma, semicolon, tab or | between column names")
    names = _deduplicate_names(names[:column_count])
    return CsvDialect(separator, names, width, line, quotes_strings), notices


def _are_strings_quoted(lines: list[str], separator: str) -> bool:
    """Returns whether the only unquoted words are those that R writes for non-string values."""
    unquoted = QUOTED_CELL.sub("", "\n".join(lines).replace('\\"', "")).replace(separator, " ")
    words = set(re.findall(r"(?<!\S)[^\W\d]\S*", unquoted))
    return lines[0].startswith('"') and words <= {"NA", "NaN", "Inf", "TRUE", "FALSE"}


def _has_row_names(rows: NumberedRows, quotes_strings: bool) -> bool:
    """Returns whether the header omits the first column, as that of R's write.table does."""
    (line, names), *body = rows
    if len(names) < 2 or not body or not all(names):
        return False
    return (
        mode(_get_used_width(cells) for _, cells in body) == len(names) + 1
        and body[0][0] == line + 1
        and len({cells[0] for _, cells in body}) == len(body)
        and (_is_data(body[0][1]) or (quotes_strings and len(names) > 2))
    )


def _count_data_cells(names: Cells, body: list[Cells]) -> int:
    """Returns how many of `names` resemble their column's values, or 0 if they are a header."""
    body = [cells for cells in body if len(cells) == len(names)]
    if 10 * body.count(names) < len(body) or len(body) < 10:  # Joined files repeat their header.
        body = [cells for cells in body if cells != names]
    numbers, are_categories = [], []
    for name, cells in zip(names, zip(*body, strict=True), strict=False):
        values = [cell for cell in cells if not is_missing_text(cell)]
        if not values or is_missing_text(name):
            continue
        if sum(bool(NUMBER.fullmatch(value)) for value in values) > 0.9 * len(values):
            if not NUMBER.fullmatch(name):
                return 0
            numbers.append(name)
        elif name in values or 2 * len(set(values)) <= len(values):
            are_categories.append(name in values)
    if are_categories:
        is_data = 2 * sum(are_categories) > len(are_categories)
        return len(numbers) + sum(are_categories) if is_data else 0
    # Consecutive integers are years, or pandas' default names.
    is_sequence = all(map(str.isdecimal, numbers)) and all(
        float(left) + 1 == float(right) for left, right in pairwise(numbers)
    )
    return 0 if is_sequence and len(numbers) > 1 else len(numbers)


def _split_first_rows(lines: list[str], separator: str) -> NumberedRows:
    """Returns the first non-blank rows."""
    rows = (
        (row.end, [cell.strip() for cell in row.cells])
        for row in split_rows(lines[: 50 * MAX_SNIFFED_ROWS], separator)
        if row.cells and not is_blank(row.cells)
    )
    return list(islice(rows, MAX_SNIFFED_ROWS))


def _score_width_consistency(rows: NumberedRows) -> float:
    """Returns the fraction of rows that have the most frequent width above 1."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    if not widths:
        return 0
    # The width of the first row breaks near ties between separators.
    return max(widths.values()) / len(rows) + 0.25 * (len(rows[0][1]) >= mode(widths.elements()))


def _get_used_width(cells: Cells) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell)


def _find_header_index(rows: list[Cells]) -> int:
    """Returns the index of the first full-width row, skipping titles, notes and group headings."""
    widths = [width for width in map(_get_used_width, rows) if width > 1]
    table_width = max(Counter(widths).items(), key=lambda item: item[::-1])[0] if widths else 1
    for index, (cells, next_cells) in enumerate(pairwise(rows)):
        if cells[0].endswith(":") or (cells[0].startswith("# ") and _get_used_width(cells) <= 2):
            continue
        # Column 0 may be an index.
        is_fully_named = len(cells) >= table_width and all(cells[1:table_width])
        is_mostly_named = len(cells) >= table_width and 2 * sum(map(bool, cells)) > table_width
        has_only_index_gaps = len(cells) >= table_width and all(dropwhile(not_, cells))
        if is_fully_named or (
            (is_mostly_named or has_only_index_gaps)
            and _get_used_width(next_cells) >= table_width
            and _is_data(next_cells)
        ):
            return index
    return len(rows) - 1 if _get_used_width(rows[0]) < table_width else 0


def _is_data(cells: Cells) -> bool:
    return any(NUMBER.fullmatch(cell) for cell in cells)


def _deduplicate_names(header: Cells) -> list[str]:
    names = [unicodedata.normalize("NFC", name) for name in header]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} (column {number})".lstrip()
        for number, name in enumerate(names, 1)
    ]
