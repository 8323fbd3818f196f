"""Writes output messages as JSON, in compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.codecs.json.numbers import write_float, write_integer
from stream_nb.kernel.arrays import Bytes, Floats2, Ints, Ints2
from stream_nb.kernel.binary import copy_bytes, store_byte
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records import LENGTH, START

# The first rows of `OutputColumns.fragment_spans`. Each origin's key follows, then the names.
FIXED_FRAGMENTS = [
    b'{"id":',
    b',"prediction":',
    b',"posterior":{',
    b'},"label":',
    b',"explanation":{',
    b',"needs_review":true',
    b"null",
]
_ID, _PREDICTION, _POSTERIOR, _LABEL, _EXPLANATION, _NEEDS_REVIEW, NULL_FRAGMENT = range(7)
_FIRST_INTEGER_KEY = len(FIXED_FRAGMENTS)
# They replace `FIXED_FRAGMENTS` for outputs without an id and a label.
RESPONSE_FRAGMENTS = [
    b"{",
    b'"prediction":',
    b',"posterior":{',
    b"}",
    *FIXED_FRAGMENTS[_EXPLANATION:],
]


class OutputColumns(NamedTuple):
    """Every name is an index into the fragments, which are JSON text."""

    fragment_data: Bytes
    fragment_spans: Ints2
    has_id_and_label: bool  # If False, the ids must be null.
    id_data: Bytes
    id_spans: Ints2
    first_class_name: int  # The names of the other classes follow it.
    posteriors: Floats2
    top_k: int  # If it is below the number of classes, only the likeliest are written.
    class_counts: Ints  # How many classes each row's posterior has.
    predicted: Ints  # A class index, or -1.
    needs_review: NDArray[np.bool_]
    label_names: Ints
    integers: Ints2  # By field and row.
    explanation_names: Ints2  # No columns unless outputs are explained.
    explanation_values: Floats2  # A zero is left out.
    trailer_data: Bytes  # By row: the last members, each with a leading comma.
    trailer_spans: Ints2


@compile_entry
def write_outputs(columns: OutputColumns, text: Bytes, spans: Ints2) -> int:
    """Writes one line per row, and the span of each. Returns the number of bytes written."""
    position, posteriors = 0, columns.posteriors
    for row in range(len(spans)):
        spans[row, START] = position
        position = _write_fragment(columns, text, position, _ID)
        id_start, id_length = columns.id_spans[row, START], columns.id_spans[row, LENGTH]
        if id_length > 0:
            position = copy_bytes(text, position, columns.id_data, id_start, id_length)
        elif columns.has_id_and_label:
            position = _write_fragment(columns, text, position, NULL_FRAGMENT)

        predicted = columns.predicted[row]
        prediction = columns.first_class_name + predicted if predicted >= 0 else NULL_FRAGMENT
        position = _write_fragment(columns, text, position, _PREDICTION)
        position = _write_fragment(columns, text, position, prediction)
        position = _write_fragment(columns, text, position, _POSTERIOR)
        index, class_count = -1, columns.class_counts[row]
        for _ in range(min(class_count, columns.top_k)):
            is_ranked = columns.top_k < posteriors.shape[1]
            index = (
                _find_next_likeliest(posteriors, row, class_count, index)
                if is_ranked
                else index + 1
            )
            name = columns.first_class_name + index
            position = _write_member(columns, text, position, name, posteriors[row, index])

        position = _write_fragment(columns, text, position, _LABEL)
        if columns.has_id_and_label:
            position = _write_fragment(columns, text, position, columns.label_names[row])
        for field in range(len(columns.integers)):
            position = _write_fragment(columns, text, position, _FIRST_INTEGER_KEY + field)
            position = write_integer(text, position, columns.integers[field, row])
        if columns.needs_review[row]:
            position = _write_fragment(columns, text, position, _NEEDS_REVIEW)
        if columns.explanation_names.shape[1]:
            position = _write_fragment(columns, text, position, _EXPLANATION)
            for index in range(columns.explanation_names.shape[1]):
                name = columns.explanation_names[row, index]
                value = columns.explanation_values[row, index]
                if value:
                    position = _write_member(columns, text, position, name, value)
            position = store_byte(text, position, ord("}"))
        start, length = columns.trailer_spans[row, START], columns.trailer_spans[row, LENGTH]
        position = copy_bytes(text, position, columns.trailer_data, start, length)
        position = store_byte(text, position, ord("}"))
        spans[row, LENGTH] = position - spans[row, START]
        position = store_byte(text, position, ord("\n"))
    return position


@compile_inline
def _find_next_likeliest(posteriors: Floats2, row: int, class_count: int, previous: int) -> int:
    """The class that ranks after `previous`, or first if that is -1. Ties rank by index."""
    limit, best = posteriors[row, previous] if previous >= 0 else np.inf, -1
    for index in range(class_count):
        value = posteriors[row, index]
        is_after = value < limit or (value == limit and index > previous)
        if is_after and (best < 0 or value > posteriors[row, best]):
            best = index
    return max(best, 0)


@compile_inline
def _write_fragment(columns: OutputColumns, text: Bytes, position: int, fragment: int) -> int:
    spans, row = columns.fragment_spans, np.uint64(fragment)
    return copy_bytes(text, position, columns.fragment_data, spans[row, START], spans[row, LENGTH])


@compile_inline
def _write_member(
    columns: OutputColumns, text: Bytes, position: int, name: int, value: float
) -> int:
    if text[np.uint64(position - 1)] != ord("{"):
        position = store_byte(text, position, ord(","))
    position = store_byte(text, _write_fragment(columns, text, position, name), ord(":"))
    return write_float(text, position, value)
