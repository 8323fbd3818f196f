"""Conversion of Python values to class keys, category keys and numbers."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from stream_nb.errors import BadEvent

# What databases, spreadsheets and statistics packages write for a missing number, in lower case.
MISSING_MARKERS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "\\n"}
    | {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
MAX_EXACT_INTEGER = 2**53  # For a float.
_BOOLS, _FLOATS, _REALS = (bool, np.bool_), (float, np.floating), (float, Decimal)
_FLOAT32_FRACTION_LIMIT = 2**23  # Every larger float32 is an integer.
_NUMBERS = (*_REALS, int, np.floating, np.integer)


def to_key(value: Any) -> str | None:
    """Returns the string by which classes and categories match, or None for a missing value."""
    if isinstance(value, str):
        folded = value.lower() if len(value) <= 5 else value
        return folded if folded in ("true", "false") else str.__str__(value)
    if type(value) is int:
        return str(value)
    if type(value) is float:
        return str(int(value)) if value.is_integer() else _format_fraction(value)
    if isinstance(value, np.floating):
        return to_key(float(value))
    if isinstance(value, _BOOLS):
        return "true" if value else "false"
    if is_missing(value):
        return None
    if isinstance(value, _REALS) and float(value).is_integer():
        return str(int(value))
    return str(value)


def to_label_key(label: Any) -> str | None:
    """Returns the label's key, or None for no label. Blank text is no label, as in a CSV file."""
    return None if isinstance(label, str) and not label.strip() else to_key(label)


def get_sort_key(label: Any) -> tuple[bool, Any]:
    """Orders labels as `numpy.unique` does. If their types are mixed, numbers come first."""
    return (False, label) if isinstance(label, Real) else (True, str(label))


def _format_fraction(value: float) -> str | None:
    """Tables widen a float32 such as 0.1 to 0.10000000149011612. Both get the shorter form."""
    text = str(value)
    if len(text) > 12 and abs(value) < _FLOAT32_FRACTION_LIMIT:
        narrowed = np.float32(value)
        if float(narrowed) == value and len(narrowed_text := str(narrowed)) < len(text) - 2:
            return str(float(narrowed_text))
    return text if value == value else None


def is_missing(value: Any) -> bool:
    if isinstance(value, _FLOATS):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, bool)


def is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def is_missing_text(text: str) -> bool:
    return text.strip().lower() in MISSING_MARKERS


def is_missing_cell(value: Any) -> bool:
    """As `is_missing`, but text such as "n/a" is missing too."""
    return is_missing_text(value) if isinstance(value, str) else is_missing(value)


def to_number(value: Any, name: Hashable) -> float:
    """Returns NaN for a missing value. `name` identifies the field in the error."""
    if is_missing(value) or (isinstance(value, str) and is_missing_text(value)):
        return math.nan
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        raise build_value_error(name, "a number", value, "not_a_number") from None


def build_value_error(name: Hashable, expected: str, value: Any, reason: str) -> BadEvent:
    """The message quotes `value`, and the summary names only its type."""
    prefix = f"{name!r} must be {expected}, not"
    return BadEvent(
        f"{prefix} {format_value(value)}", reason, f"{prefix} this {type(value).__name__}"
    )


def format_value(value: Any) -> str:
    """Returns a one-line repr of at most 60 characters, for error messages."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def format_list(
    items: Sequence[str], max_count: int, format_item: Callable[[str], str] = str
) -> str:
    """Joins the first `max_count` items, and counts the others.

    >>> format_list(["a", "b", "c", "d"], 2)
    'a, b and 2 more'
    """
    listed, omitted_count = ", ".join(map(format_item, items[:max_count])), len(items) - max_count
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def get_field(event: Mapping[Any, Any], name: Hashable) -> Any:
    """A dotted name is a literal key if there is one, else a path."""
    if name in event or not isinstance(name, str):
        return event.get(name)
    dot = name.find(".")
    while dot >= 0:
        inner = event.get(name[:dot])
        if is_array(inner):
            inner = _select_element(inner, name[dot + 1 :].partition(".")[0])
        if isinstance(inner, dict) and (value := get_field(inner, name[dot + 1 :])) is not None:
            return value
        dot = name.find(".", dot + 1)
    return None


def _select_element(array: Any, key: str) -> dict[str, Any]:
    """Returns {key: element} if `key` is an index of the array, else {}."""
    is_index = key.isdecimal() and len(key) < 10 and str(int(key)) == key and int(key) < len(array)
    return {key: array[int(key)]} if is_index else {}
