"""Converts the fields of JSON messages to a model's columns, in compiled code.

It accepts only what it can convert exactly as the general parser would. Any other message is
marked UNSUPPORTED, and leaves a row of missing values.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.codecs.json.numbers import INVALID, parse_number
from stream_nb.codecs.json.parsing import (
    MAX_DEPTH,
    MAX_ID_BYTES,
    MAX_MESSAGE_BYTES,
    REGISTRY_FRAME_BYTES,
)
from stream_nb.codecs.json.scanner import (
    ABSENT,
    CACHED_KEY_COUNT,
    COMMA,
    OPEN_ARRAY,
    OPEN_OBJECT,
    VALUE_END,
    VALUE_START,
    find_slot,
    scan_message,
)
from stream_nb.codecs.json.strings import QUOTE, skip_spaces, skip_string, unescape_string
from stream_nb.kernel.arrays import Bytes, Floats, Floats2, Ints, Ints2, SmallInts2
from stream_nb.kernel.binary import (
    HASH_BASIS,
    copy_bytes,
    hash_bytes,
    load_byte,
    peek_byte,
    store_byte,
)
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.model import MISSING, NO_LABEL, SINGLE
from stream_nb.records import LENGTH, NULL_LENGTH, START

UNSUPPORTED = -1
_NULL, _POINT, _ZERO, _MINUS, _EXPONENT = b"n.0-e"
_MAX_EXACT_DECIMAL_BYTES = 15
_FRAME_BYTES = np.array([REGISTRY_FRAME_BYTES.get(byte, 0) for byte in range(256)])


class FieldLayout(NamedTuple):
    """The fields are the numeric features, the other features, the weight, the label, the id and
    the copied fields that are none of those."""

    table: Ints2
    field_count: int
    is_text: Ints  # Per feature that is not numeric: whether it has tokens.
    name_count: int  # The rest of `field_count` are the objects that contain the fields.
    copied_fields: Ints  # Their values are located, whatever other role they have.
    number_fields: Ints  # The numeric features that are not times, which are only located.


class ScannedColumns(NamedTuple):
    statuses: Ints  # Per message: its strings' flags, or UNSUPPORTED.
    numbers: Floats2
    sizes: SmallInts2
    text: Bytes
    text_starts: Ints
    counts: Floats
    count_starts: Ints
    weights: Floats
    label_codes: Ints
    label_spans: Ints2  # By label code.
    id_spans: Ints2
    copied_spans: Ints2  # By copied field, then by row.
    non_ascii_spans: Ints2  # In `text`: the texts that must be normalized before tokenizing.


@compile_entry
def scan_messages(
    data: Bytes, spans: Ints2, layout: FieldLayout, columns: ScannedColumns, scratch: Bytes
) -> tuple[int, int]:
    """Fills `columns`. Returns the numbers of distinct labels and of non-ASCII texts."""
    numeric_count, cell_count = columns.numbers.shape[1], len(layout.is_text)
    weight_field = numeric_count + cell_count
    label_field, id_field = weight_field + 1, weight_field + 2
    locations = np.empty((layout.field_count, 2), np.int64)
    stack = np.empty((MAX_DEPTH, 3), np.int64)
    numbers, key_cache = np.empty(layout.field_count), np.zeros((CACHED_KEY_COUNT, 5), np.int64)
    label_table = np.full((_round_up_to_power_of_two(2 * len(spans)), 2), NO_LABEL)
    label_count = non_ascii_count = 0
    for row in range(len(spans)):
        start, end = spans[row, START], spans[row, START] + spans[row, LENGTH]
        start += _FRAME_BYTES[peek_byte(data, start, end)]
        status = UNSUPPORTED
        if spans[row, LENGTH] <= MAX_MESSAGE_BYTES:
            status = scan_message(
                data,
                start,
                end,
                layout.table,
                layout.name_count,
                locations,
                numbers,
                stack,
                key_cache,
                scratch,
            )
        is_supported = status != INVALID and _has_valid_roles(data, locations, weight_field)
        text_end, count_end = columns.text_starts[row], columns.count_starts[row]
        non_ascii_end = non_ascii_count
        if is_supported:
            for field in layout.number_fields:
                is_converted, columns.numbers[row, field] = _convert_number(
                    data, locations, numbers, field, math.nan
                )
                is_supported &= is_converted
            is_converted, columns.weights[row] = _convert_number(
                data, locations, numbers, weight_field, 1.0
            )
            is_supported &= is_converted
        for index in range(len(layout.copied_fields)):
            field, span_row = layout.copied_fields[index], index * len(spans) + row
            columns.copied_spans[span_row, START] = 0
            columns.copied_spans[span_row, LENGTH] = NULL_LENGTH
            if is_supported and _is_present(data, locations, field):
                _store_span(columns.copied_spans, span_row, locations, field)
                # The scanner does not find the end of an array or an object.
                is_supported = load_byte(data, locations[field, VALUE_START]) | 0x20 != OPEN_OBJECT
        for cell in range(cell_count):
            if not is_supported:
                break
            text_start = text_end
            size, text_end, needs_normalizing = _convert_cell(
                data,
                locations[numeric_count + cell],
                end,
                layout.is_text[cell],
                columns,
                text_end,
                count_end,
            )
            columns.sizes[row, cell], count_end = size, count_end + max(size, 0)
            is_supported = text_end != INVALID
            if needs_normalizing:
                columns.non_ascii_spans[non_ascii_end, START] = text_start
                columns.non_ascii_spans[non_ascii_end, LENGTH] = text_end - 1 - text_start
                non_ascii_end += 1

        columns.label_codes[row] = NO_LABEL
        columns.id_spans[row, START], columns.id_spans[row, LENGTH] = 0, NULL_LENGTH
        if is_supported:
            non_ascii_count = non_ascii_end
            if _is_present(data, locations, id_field):
                _store_span(columns.id_spans, row, locations, id_field)
            if _is_present(data, locations, label_field):
                label_hash = hash_bytes(
                    HASH_BASIS,
                    data,
                    locations[label_field, VALUE_START],
                    locations[label_field, VALUE_END],
                )
                slot = find_slot(label_table, label_hash)
                if label_table[slot, 1] == NO_LABEL:
                    label_table[slot, 0], label_table[slot, 1] = label_hash, label_count
                    _store_span(columns.label_spans, label_count, locations, label_field)
                    label_count += 1
                columns.label_codes[row] = label_table[slot, 1]
        else:
            status = UNSUPPORTED
            text_end = columns.text_starts[row]
            count_end = columns.count_starts[row]
            _clear_row(columns, row)
        columns.statuses[row] = status
        columns.text_starts[row + 1], columns.count_starts[row + 1] = text_end, count_end
    return label_count, non_ascii_count


@compile_inline
def _round_up_to_power_of_two(value: int) -> int:
    power = 2
    while power < value:
        power *= 2
    return power


@compile_inline
def _clear_row(columns: ScannedColumns, row: int) -> None:
    for span_row in range(row, len(columns.copied_spans), len(columns.weights)):
        columns.copied_spans[span_row, LENGTH] = NULL_LENGTH
    columns.weights[row] = 1.0
    for field in range(columns.numbers.shape[1]):
        columns.numbers[row, field] = math.nan
    for cell in range(columns.sizes.shape[1]):
        columns.sizes[row, cell] = MISSING


@compile_inline
def _store_span(spans: Ints2, row: int, locations: Ints2, field: int) -> None:
    start = locations[field, VALUE_START]
    spans[row, START], spans[row, LENGTH] = start, locations[field, VALUE_END] - start


@compile_inline
def _is_present(data: Bytes, locations: Ints2, field: int) -> bool:
    start = locations[np.uint64(field), VALUE_START]
    return start != ABSENT and load_byte(data, start) != _NULL


@compile_inline
def _has_valid_roles(data: Bytes, locations: Ints2, feature_count: int) -> bool:
    """Whether it has a feature, even a null one, and its label and id are short scalars."""
    for field in (feature_count + 1, feature_count + 2):
        start = locations[field, VALUE_START]
        if start != ABSENT and (
            load_byte(data, start) | 0x20 == OPEN_OBJECT
            or locations[field, VALUE_END] - start > MAX_ID_BYTES
        ):
            return False
    for field in range(feature_count):
        if locations[field, VALUE_START] != ABSENT:
            return True
    return feature_count == 0


@compile_inline
def _convert_number(
    data: Bytes, locations: Ints2, numbers: Floats, field: int, default: float
) -> tuple[bool, float]:
    if not _is_present(data, locations, field):
        return True, default
    start, end = locations[field, VALUE_START], locations[field, VALUE_END]
    if load_byte(data, start) == QUOTE:
        number, position = parse_number(data, start + 1, end)
        return position == end - 1 and not math.isnan(number), number
    return load_byte(data, start) <= ord("9") and not math.isnan(numbers[field]), numbers[field]


@compile_inline
def _convert_cell(
    data: Bytes,
    location: Ints,
    end: int,
    is_text: int,
    columns: ScannedColumns,
    text_end: int,
    count_end: int,
) -> tuple[int, int, bool]:
    """Returns the cell's size, the new end of the text or INVALID, and whether the cell is text
    beyond ASCII."""
    start, text = location[VALUE_START], columns.text
    first = _NULL if start == ABSENT else load_byte(data, start)
    if first == _NULL:
        return MISSING, text_end, False
    if first | 0x20 == OPEN_OBJECT:
        if not is_text:
            return MISSING, INVALID, False
        size, text_end = _convert_tokens(data, start, end, columns, text_end, count_end)
        return size, text_end, False
    flags = 0
    if first == QUOTE:
        text_end, flags = unescape_string(data, start, end, text, text_end)
    else:
        length = _measure_key(data, start, location[VALUE_END])
        text_end = copy_bytes(text, text_end, data, start, length) if length else INVALID
    if text_end == INVALID:
        return MISSING, INVALID, False
    return SINGLE, store_byte(text, text_end, 0), bool(is_text and flags)


@compile_inline
def _measure_key(data: Bytes, start: int, end: int) -> int:
    """The length of the prefix of a boolean or a number that is its key, or 0 if there is none."""
    if load_byte(data, start) > ord("9"):
        return end - start
    point = end
    for position in range(start, end):
        if load_byte(data, position) | 0x20 == _EXPONENT:
            return 0
        point = position if load_byte(data, position) == _POINT else point
    if point < end:
        if (
            end - start > _MAX_EXACT_DECIMAL_BYTES
            or 0 < abs(parse_number(data, start, end)[0]) < 1e-4
        ):
            return 0
        while load_byte(data, end - 1) == _ZERO:
            end -= 1
        end -= end - 1 == point
    is_negative_zero = (
        end - start == 2
        and load_byte(data, start) == _MINUS
        and load_byte(data, start + 1) == _ZERO
    )
    return 0 if is_negative_zero else end - start


@compile_inline
def _convert_tokens(
    data: Bytes, start: int, end: int, columns: ScannedColumns, text_end: int, count_end: int
) -> tuple[int, int]:
    """Reads a valid array of strings or object of counts. Returns the number of tokens, and the
    new end of the text or INVALID."""
    size, position = 0, skip_spaces(data, start + 1, end)
    while load_byte(data, position) != load_byte(data, start) + 2:
        if load_byte(data, position) != QUOTE:
            return 0, INVALID
        text_end = unescape_string(data, position, end, columns.text, text_end)[0]
        count, position = 1.0, skip_spaces(data, skip_string(data, position, end)[0], end)
        if load_byte(data, start) != OPEN_ARRAY:
            count, position = parse_number(data, skip_spaces(data, position + 1, end), end)
        if text_end == INVALID or math.isnan(count):
            return 0, INVALID
        text_end, position = store_byte(columns.text, text_end, 0), skip_spaces(data, position, end)
        columns.counts[count_end + size], size = count, size + 1
        if load_byte(data, position) == COMMA:
            position = skip_spaces(data, position + 1, end)
    return size, text_end
