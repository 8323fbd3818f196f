"""Vectors: a numeric feature whose value is an array becomes one feature per index.

The vector "embedding" of length 2 is the features "embedding.0" and "embedding.1". A model stores
only these names, from which `get_vector_lengths` recovers the vector.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from stream_nb.definitions.kinds import KINDS
from stream_nb.definitions.values import (
    format_value,
    get_field,
    is_array,
    is_missing,
    is_missing_cell,
    is_number,
    to_number,
)
from stream_nb.errors import BadEvent

type VectorLengths = dict[str, int]


def measure_vector(value: Any) -> int | None:
    """Returns the length of an array of numbers, some of which may be missing, or else None."""
    if is_array(value) and any(map(is_number, value)):
        return len(value) if all(item is None or is_number(item) for item in value) else None
    return None


def find_common_length(values: Iterable[Any], min_share: float = 0.0) -> int | None:
    """Returns the commonest vector length, if the values that are not missing are mostly vectors
    and at least `min_share` of them have it."""
    counts = Counter(measure_vector(value) for value in values if not is_missing(value))
    total = counts.total()
    if 2 * counts.pop(None, 0) > total or not counts:
        return None
    length, count = counts.most_common(1)[0]
    return length if count >= min_share * total else None


def find_vector_lengths(
    kinds: Mapping[Any, str], events: Sequence[Mapping[Any, Any]]
) -> VectorLengths:
    """Returns the length of each numeric feature whose values in `events` are vectors."""
    return {
        name: length
        for name in list_numeric_names(kinds)
        if (length := find_common_length(get_field(event, name) for event in events))
    }


def get_vector_lengths(kinds: Mapping[Any, str]) -> VectorLengths:
    """Returns the vectors that `expand_vectors` would have turned into these features."""
    names, lengths = dict.fromkeys(list_numeric_names(kinds)), {}
    for root in (name.removesuffix(".0") for name in names if name.endswith(".0")):
        length = 1
        while f"{root}.{length}" in names:
            length += 1
        if root not in kinds:
            lengths[root] = length
    return lengths


def expand_vectors[T](by_feature: Mapping[Any, T], lengths: VectorLengths) -> dict[Any, T]:
    """Repeats each vector's entry, such as its kind, for each of its elements."""
    return {
        element: entry
        for name, entry in by_feature.items()
        for element in (list_element_names(name, lengths[name]) if name in lengths else [name])
    }


def list_element_names(name: str, length: int) -> list[str]:
    return [f"{name}.{index}" for index in range(length)]


def list_numeric_names(kinds: Mapping[Any, str]) -> list[str]:
    """Only a feature with a string as its name can be a vector."""
    return [name for name in kinds if isinstance(name, str) and KINDS.get(kinds[name]) == "number"]


def read_vector(value: Any, name: str, length: int) -> list[float]:
    """Returns NaN for each missing element. Raises BadEvent unless the length matches."""
    if is_array(value):
        if len(value) != length:
            raise BadEvent(
                f"{name!r} has {len(value):,} elements, but the model's vector has {length:,}; "
                "if they are tokens, declare the feature as multinomial",
                "bad_length",
                f"{name!r} has {len(value):,} elements, not {length:,}",
            )
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return [item if type(item) is float else to_number(item, name) for item in items]
    if is_missing_cell(value):
        return [math.nan] * length
    expected = f"{name!r} must be an array of {length:,} numbers"
    raise BadEvent(f"{expected}, not {format_value(value)}", "not_a_number", expected)


def stack_vectors(
    values: Sequence[Any], name: str, length: int, errors: dict[int, BadEvent]
) -> np.ndarray:
    """Returns a matrix with one row per value. An invalid value is NaN, and added to `errors`."""
    matrix = np.full((len(values), length), np.nan)
    for row, value in enumerate(values):
        try:
            matrix[row] = read_vector(value, name, length)
        except BadEvent as error:
            errors.setdefault(row, error.drop_frames())
    return matrix
