"""Encodes categories and tokens (symbols) for compiled code, as NUL-terminated UTF-8.

A cell is one event's value of one symbolic feature.
"""

import struct
from array import array
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from stream_nb.definitions.values import build_value_error, format_value, is_missing, to_key
from stream_nb.errors import BadEvent
from stream_nb.model.inputs.text import NORMALIZERS, TOKENIZER_VERSION

# A cell's size is a number of tokens, each with a count, or one of these codes.
MISSING = -1
SINGLE = -2  # One symbol: a category, or text to tokenize.
_pack_size = struct.Struct("i").pack
_STR_KEY_TYPES = {str, int, bool}  # `str` gives their keys, since the loop lowercases "True".
_COLLECTION_TYPES = (dict, list, set, np.ndarray)
_SEQUENCE_TYPES = (list, tuple, set, frozenset, np.ndarray)


class Feature(NamedTuple):
    name: Hashable
    kind: str
    value_type: str  # A `ValueType`.
    tokenizer_version: int = TOKENIZER_VERSION


# The cells of one event or of one column: int32 sizes, the symbols, and float64 counts.
Cells = tuple[bytes, bytes, bytes]


def encode_cells(
    values: Sequence[Any],
    features: Iterable[Feature],
    has_tokens: bool,
    errors: dict[int, BadEvent] | None = None,
) -> Cells:
    """An invalid value raises `BadEvent`. With `errors`, it is recorded there and encoded as
    MISSING."""
    try:
        first = values[0]
        if type(first) is dict and has_tokens and len(values) == 1:
            size = len(first)
            return _pack_size(size), join_symbols(first), struct.pack(f"{size}d", *first.values())
        if type(first) is str or not has_tokens:
            needs_str = type(first) is not str and set(map(type, values)) <= _STR_KEY_TYPES
            text = join_symbols([*map(str, values)] if needs_str else values)
            if not has_tokens or text.isascii():
                return _pack_size(SINGLE) * len(values), text, b""
    except TypeError, struct.error:
        pass
    return _encode_mixed_cells(values, features, errors)


def _encode_mixed_cells(
    values: Sequence[Any], features: Iterable[Feature], errors: dict[int, BadEvent] | None
) -> Cells:
    sizes, counts = array("i"), array("d")
    symbols: list[Any] = []
    for value, feature in zip(values, features, strict=False):
        try:
            sizes.append(_add_cell(value, feature, symbols, counts))
        except BadEvent as error:
            if errors is None:
                raise
            errors.setdefault(len(sizes), error)
            sizes.append(MISSING)
    try:
        return sizes.tobytes(), join_symbols(symbols), counts.tobytes()
    except TypeError:
        return _encode_non_text_tokens(sizes, features, symbols, counts)


def _encode_non_text_tokens(
    sizes: array[int], features: Iterable[Feature], symbols: list[Any], counts: array[float]
) -> Cells:
    """Converts each token to its key, and drops the missing ones with their counts."""
    remaining_symbols, remaining_counts = iter(symbols), iter(counts)
    keys, retained_counts = [], array("d")
    for index, (size, feature) in enumerate(zip(sizes, features, strict=False)):
        if size == SINGLE:
            keys.append(next(remaining_symbols))
        for token in islice(remaining_symbols, max(size, 0)):
            count = next(remaining_counts)
            if (key := token if type(token) is str else _to_symbol(token, feature)) is None:
                sizes[index] -= 1
            else:
                keys.append(key)
                retained_counts.append(count)
    return sizes.tobytes(), join_symbols(keys), retained_counts.tobytes()


def _to_symbol(value: Any, feature: Feature) -> str | None:
    if feature.tokenizer_version == 1 and isinstance(value, float | np.floating):
        # Such a model's keys have every digit of a widened float32.
        return None if is_missing(value) else to_key(value) if value.is_integer() else str(value)
    return to_key(value)


def encode_column(values: Sequence[Any], feature: Feature, errors: dict[int, BadEvent]) -> Cells:
    return encode_cells(values, repeat(feature), feature.value_type == "tokens", errors)


def join_symbols(symbols: Collection[str]) -> bytes:
    if not symbols:
        return b""
    text = "\0".join(symbols) + "\0"
    if text.count("\0") > len(symbols):
        text = "".join(symbol.replace("\0", "\N{SYMBOL FOR NULL}") + "\0" for symbol in symbols)
    return text.encode("utf-8", "surrogatepass")


def _add_cell(value: Any, feature: Feature, symbols: list[Any], counts: array[float]) -> int:
    if feature.value_type == "category":
        if type(value) is not str:
            if isinstance(value, _COLLECTION_TYPES):
                raise build_value_error(feature.name, "one category", value, "bad_value")
            if (value := _to_symbol(value, feature)) is None:
                return MISSING
        symbols.append(value)
        return SINGLE
    if isinstance(value, (dict, Mapping)):
        try:
            counts.fromlist([*value.values()])
        except TypeError, OverflowError:
            summary = f"the counts in {feature.name!r} must be numbers"
            raise BadEvent.from_summary(summary, "bad_count", format_value(value)) from None
    elif isinstance(value, _SEQUENCE_TYPES):
        counts.fromlist([1.0] * len(value))
    elif is_missing(value):
        return MISSING
    else:
        text = value if isinstance(value, str) else str(_to_symbol(value, feature))
        symbols.append(NORMALIZERS[feature.tokenizer_version](text))
        return SINGLE
    symbols.extend(value)
    return len(value)
