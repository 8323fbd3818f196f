"""Infers each column's feature kind from a file's first rows.

These column-level rules (ids, levels, dates) refine the per-value rule in `definitions.kinds`.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from stream_nb.definitions.kinds import (
    CATEGORY_KIND,
    CODE_PATTERN,
    MIN_SENTENCE_WORDS,
    NUMBER_KIND,
    TIME_KIND,
    TOKENS_KIND,
    infer_text_kind,
)
from stream_nb.definitions.timestamps import DAY_MS
from stream_nb.definitions.values import (
    MAX_EXACT_INTEGER,
    format_value,
    is_missing_text,
    to_label_key,
)
from stream_nb.definitions.writing_systems import WORD_PATTERN
from stream_nb.errors import UsageError
from stream_nb.sources.files.numbers import read_numbers
from stream_nb.sources.files.table import NAMELESS_COLUMN, TableReader, fold_text
from stream_nb.sources.files.vectors import find_column_length

MAX_LEVELS = 10  # Up to this many distinct integers are categories.
MAX_INVALID_SHARE = 0.1  # Of non-numeric cells in a numeric column.
# The match is case-insensitive, so words that end in "id", such as PAID, are listed.
WORD_IN_ID = r"(paid|valid|acid|grid|humid|quid|fluid|solid|lipid|rapid|[mnr]oid|brid|covid)"
ID_NAME = re.compile(
    rf"(?is)^(?!.*({WORD_IN_ID}|(^|[\W_])(aid|bid|kid|lid|mid|void))$).*id$"
    r"|^(row_?)?(key|index)$|^level_\d$"
)
# What pandas, Arrow and readr call an index without a name.
INDEX_NAME = re.compile(r"(?i)unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")
DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|day)$")
DATE_SERIALS = (30_000, 60_000)  # A spreadsheet's day numbers, from 1982 to 2064.
# From 1989 to 2096. A schema's dates and timestamps are decoded to such numbers too.
PLAUSIBLE_EPOCH_MS = (6e11, 4e12)
MIN_VECTOR_SHARE = 0.9  # Of arrays with the same length.
NUMBER_WITH_UNIT = r"^[+-]?\d[\d.,]*\s?([^\d\s.,]{1,6})$"
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z.]*"
DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?,? \d{{4}}"
)
ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?$"
MIN_SKEWNESS, MIN_SKEWED_COUNT = 2.0, 100
# A time leaks the label if it is present in at least this many rows, nearly all of one class.
MIN_LEAK_COUNT, MIN_LEAK_SHARE = 3, 0.95
DATE = rf"(?i)^({DAY})([T ,]+\d\d?:\d\d.{{0,20}})?$"


@dataclass(frozen=True)
class Inference:
    label: str  # The column's name in the file.
    features: dict[str, str]
    id: str | None
    notices: list[str]
    # Columns that are categorical only because the sample has few distinct integers.
    levels: list[str]
    skewed: list[str] = field(default_factory=list)  # Numeric columns that are far from Gaussian.


class ColumnDecision(NamedTuple):
    kind: str | None  # None excludes the column.
    notice: str = ""


ID = ColumnDecision(None, "is left out: it looks like an id")
INDEX = ColumnDecision(None, "is left out: it is the row index")
LEVELS = ColumnDecision(CATEGORY_KIND)
DATES = ColumnDecision(
    None, "is left out: it holds dates or times, which later events will not repeat"
)
TIMES = ColumnDecision(TIME_KIND)
SKEWED = ColumnDecision(NUMBER_KIND)
NESTED = ColumnDecision(None, "is left out: its values are not numbers, categories or tokens")


def infer_features(table: TableReader, label: str) -> Inference:
    label = table.resolve(label)
    if label not in table.columns:
        raise UsageError(
            f"{format_value(label)} holds nested fields; name one of them as the label"
        )
    if table.sample.is_empty():
        raise UsageError(f"{table.name} has no rows that match its header")
    decisions = {name: _infer_table_column(table, name) for name in table.columns if name != label}
    for name in [name for name, decision in decisions.items() if decision is TIMES]:
        decisions[name] = _check_leak(table.sample[name], table.sample[label])
    features = {name: decision.kind for name, decision in decisions.items() if decision.kind}
    notices = table.notices + [
        f"{format_value(name)} {decision.notice}"
        for name, decision in decisions.items()
        if decision.notice
    ]
    for name in (name for name, kind in features.items() if kind == CATEGORY_KIND):
        if duplicates := _find_near_duplicates(table.sample[name]):
            notices.append(
                f"{format_value(name)} has both {duplicates}, which count as different values"
            )
    if not features:
        raise UsageError("; ".join([f"{table.name} has no column to learn from", *notices]))
    ids = [
        name
        for name, decision in decisions.items()
        if name
        and decision in (ID, INDEX)
        and table.sample[name].drop_nulls().n_unique() == len(table.sample)
    ]
    best_id = min(ids, key=lambda name: not ID_NAME.search(name), default=None)
    levels = [name for name, decision in decisions.items() if decision is LEVELS]
    skewed = [name for name, decision in decisions.items() if decision is SKEWED]
    return Inference(label, features, best_id, notices, levels, skewed)


def _check_leak(times: pl.Series, labels: pl.Series) -> ColumnDecision:
    """Excludes a time that only one class has, such as the time of a fraud report."""
    present, absent = Counter[str | None](), Counter[str | None]()
    for time, label in zip(times.to_list(), labels.to_list(), strict=True):
        is_absent = time is None or (isinstance(time, str) and is_missing_text(time))
        (absent if is_absent else present)[to_label_key(label)] += 1
    del present[None]
    for label, count in present.most_common(1):
        is_one_class = count >= max(MIN_LEAK_COUNT, MIN_LEAK_SHARE * present.total())
        if is_one_class and 2 * absent[label] < absent.total():
            cause = f"it is filled in only for {format_value(label)}, which gives the label away"
            return ColumnDecision(None, f"is left out: {cause}")
    return TIMES


def _find_near_duplicates(cells: pl.Series) -> str:
    """Formats two values that differ only in case, width or a final period. Returns "" if none
    do."""
    if cells.dtype != pl.String:
        return ""
    seen: dict[str, str] = {}
    for value in cells.drop_nulls().unique(maintain_order=True):
        key = fold_text(value)
        if seen.setdefault(key, value) != value and key not in ("true", "false"):
            return f"{format_value(seen[key])} and {format_value(value)}"
    return ""


def _infer_table_column(table: TableReader, name: str) -> ColumnDecision:
    cells = table.sample[name].drop_nulls()
    if name in table.index_columns or INDEX_NAME.fullmatch(name):
        return INDEX
    if NAMELESS_COLUMN.fullmatch(name) and 2 * len(cells) < len(table.sample):
        return ColumnDecision(None, "is left out: it has no name, and is mostly empty")
    if name.endswith(".$date"):  # MongoDB's extended JSON.
        return DATES
    if length := find_column_length(cells, MIN_VECTOR_SHARE):
        return ColumnDecision(
            NUMBER_KIND, f"is a vector: one feature for each of {length:,} numbers"
        )
    return _infer_column(cells, table.decimal_mark)


def _infer_column(cells: pl.Series, decimal_mark: str) -> ColumnDecision:
    if cells.is_empty():
        return ColumnDecision(None, "is left out: it is empty in the first rows")
    if cells.dtype.is_temporal():
        return TIMES if cells.dtype == pl.Datetime else DATES
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return ColumnDecision(TOKENS_KIND) if _are_tokens(cells.head(200).to_list()) else NESTED
    text = cells.cast(pl.String)
    is_time = text.str.contains(ISO_TIME)
    if is_time.any() and all(map(is_missing_text, text.filter(~is_time))):
        return TIMES
    numbers, invalid_rows = read_numbers(text, decimal_mark)
    numbers = numbers.drop_nulls()
    are_codes = text.str.contains(CODE_PATTERN).any()
    if numbers.is_empty() or are_codes or len(invalid_rows) > len(numbers):
        return _infer_text_column(text)
    if (numbers.abs() >= MAX_EXACT_INTEGER).all() and text.str.contains(r"^\d+$").all():
        return _infer_text_column(text)  # As floats, different ids would be equal.
    decision = _infer_numeric_column(numbers)
    if not invalid_rows or decision.kind != NUMBER_KIND:
        return decision
    first_invalid = format_value(text[invalid_rows[0]])
    example = f"{len(invalid_rows):,} of its first values, such as {first_invalid}, are not"
    if len(invalid_rows) <= max(1, MAX_INVALID_SHARE * len(text)):
        return ColumnDecision(
            NUMBER_KIND, f"is read as numbers; {example}, and such rows are rejected"
        )
    decision = _infer_text_column(text)
    return (
        decision
        if decision.notice
        else ColumnDecision(decision.kind, f"is mostly numbers, but {example}")
    )


def _are_tokens(values: list[object]) -> bool:
    entries = [value for value in values if isinstance(value, list | dict)]
    return bool(entries) and all(
        all(isinstance(count, int | float) for count in entry.values())
        if isinstance(entry, dict)
        else all(isinstance(token, str | int | None) for token in entry)
        for entry in entries
    )


def _infer_numeric_column(numbers: pl.Series) -> ColumnDecision:
    is_skewed = len(numbers) >= MIN_SKEWED_COUNT and abs(numbers.skew() or 0) > MIN_SKEWNESS
    measurements = SKEWED if is_skewed else ColumnDecision(NUMBER_KIND)
    if not (numbers == numbers.floor()).all():
        return measurements
    count, distinct = len(numbers), numbers.n_unique()
    if ID_NAME.search(numbers.name):
        return ID if distinct > 0.9 * count else ColumnDecision(CATEGORY_KIND)
    if DATE_NAME.search(numbers.name) and numbers.is_between(*DATE_SERIALS).all():
        return DATES
    if numbers.is_between(*PLAUSIBLE_EPOCH_MS).all():
        return TIMES if (numbers % DAY_MS > 0).any() else DATES
    # Prices and timestamps are distinct too. A row number has no gaps, and in a short file it must
    # also ascend from 0 or 1.
    counts_from_start = count >= 10 and numbers[0] in (0, 1) and numbers.is_sorted()
    if (counts_from_start or count >= 100) and (numbers.sort().diff().drop_nulls() == 1).all():
        return ID
    # As categories, levels such as 2, 3 and 4 still allow a later "5 or more".
    has_few_levels = distinct <= MAX_LEVELS and count >= 3 * distinct
    return LEVELS if has_few_levels else measurements


def _infer_text_column(text: pl.Series) -> ColumnDecision:
    count, distinct = len(text), text.n_unique()
    if text.str.contains(DATE).sum() > 0.9 * count:
        return DATES
    words = float(text.str.count_matches(WORD_PATTERN).sum()) / count
    if distinct > 0.9 * count and words < MIN_SENTENCE_WORDS and ID_NAME.search(text.name):
        return ID
    units = text.str.extract(NUMBER_WITH_UNIT)
    if distinct > max(MAX_LEVELS, count / 2) and not units.has_nulls() and units.n_unique() == 1:
        unit = format_value(units[0])
        return ColumnDecision(None, f"is left out: remove the unit {unit} to make it numbers")
    # Phrases are text if they rarely repeat, and sentences are categories if there are few.
    are_varied_phrases = words >= 2 and distinct > count / 2
    if are_varied_phrases or (infer_text_kind(words) == TOKENS_KIND and distinct > 50):
        return ColumnDecision(TOKENS_KIND)
    if distinct > 0.9 * count and count >= 10:
        return ID
    return ColumnDecision(CATEGORY_KIND)
