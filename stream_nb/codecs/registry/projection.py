"""The fields that a model needs of a binary message, and the compiled code that stores them.

Each field has a slot. A slot's values go to a numeric column, into a small JSON object, or both.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.codecs.json.numbers import (
    EXACT_POWERS,
    INVALID,
    MAX_NUMBER_BYTES,
    parse_number,
    write_float,
    write_integer,
)
from stream_nb.codecs.json.values import ENCODER
from stream_nb.codecs.metadata import is_metadata_field
from stream_nb.definitions.values import MAX_EXACT_INTEGER
from stream_nb.definitions.vectors import list_element_names
from stream_nb.kernel.arrays import Bytes, Floats, Floats2, Ints, Ints2
from stream_nb.kernel.binary import copy_bytes, load_byte, load_word, store_byte
from stream_nb.kernel.compiler import compile_inline
from stream_nb.model import FeatureSchema
from stream_nb.records import LENGTH, START, BinaryColumn

NO_SLOT = -1
# The kinds of value. A CONSTANT is an index into `SlotTable.constant_spans`.
INTEGER, FLOAT, TEXT, CONSTANT = range(4)
NULL, FALSE, TRUE, EMPTY_LIST = range(4)  # The first constants.
_COLUMN, _VECTOR_LENGTH, _KEY = range(3)  # The columns of `SlotTable.slots`. Each may be -1.
_VALUE_COUNT, _DEFAULT = range(2)  # The columns of `ProjectedRows.slot_states`.
_POSITION, _LAST_SLOT = range(2)  # The items of `ProjectedRows.cursor`.
_NOT_A_NUMBER = math.inf  # Marks a constant that a numeric feature cannot have.
_HEX_DIGITS, _ESCAPE = (np.frombuffer(text, np.uint8) for text in (b"0123456789abcdef", b"\\u00"))
_QUOTE, _BACKSLASH, _COMMA, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,[]{}'


class UnsupportedSchemaError(Exception):
    """Compiled code cannot project this schema."""


class SlotTable(NamedTuple):
    slots: Ints2
    constant_data: Bytes  # JSON texts, including each slot's key with its colon.
    constant_spans: Ints2
    constant_numbers: Floats


class ProjectedRows(NamedTuple):
    """A row that was not projected has a valid JSON object, and arbitrary numbers."""

    numbers: Floats2
    text: Bytes
    spans: Ints2
    slot_states: Ints2
    cursor: Ints

    def get_messages(self) -> BinaryColumn:
        return BinaryColumn(self.text[: self.cursor[_POSITION]], self.spans)


# Projects the given rows of a column of bodies, and marks those for which it succeeded.
type Scan = Callable[[BinaryColumn, Ints, ProjectedRows, NDArray[np.bool_]], None]


class Projection:
    """With `is_debezium`, the names are those of the columns of a change event's row."""

    def __init__(self, schema: FeatureSchema, json_names: Sequence[str], is_debezium: bool) -> None:
        self.is_debezium, self._column_count = is_debezium, len(schema.numeric)
        columns = {str(name): (index, -1) for index, name in enumerate(schema.numeric_names)}
        for name, length in schema.vector_lengths.items():
            indices = [columns[element][0] for element in list_element_names(name, length)]
            if indices == list(range(indices[0], indices[0] + length)):
                columns = {
                    key: column for key, column in columns.items() if column[0] not in indices
                }
                columns[name] = (indices[0], length)
        self.columns = {
            name: columns[name]
            for name in columns
            if not (is_metadata_field(name) or name in schema.time_columns)
        }
        self.json_names = [
            name for name in dict.fromkeys(json_names) if not is_metadata_field(name)
        ]
        self.feature_names = {*map(str, schema.kinds), *schema.vector_lengths}
        self.slots = {name: slot for slot, name in enumerate({*self.columns, *self.json_names})}
        self._blank_message = ENCODER.encode(dict.fromkeys(self.json_names))

    def allocate_rows(self, messages: BinaryColumn) -> ProjectedRows:
        """The text has room for ordinary messages. Those that exceed it are not projected."""
        row_bytes = len(self._blank_message) + MAX_NUMBER_BYTES * len(self.json_names)
        capacity = (len(messages) + 1) * row_bytes + 8 * int(np.maximum(messages.lengths, 0).sum())
        text, blank_size = np.empty(capacity + 2**12, np.uint8), len(self._blank_message)
        text[:blank_size] = np.frombuffer(self._blank_message, np.uint8)
        return ProjectedRows(
            np.full((len(messages), self._column_count), np.nan),
            text,
            BinaryColumn.repeat(self._blank_message, len(messages)).spans,
            np.empty((len(self.slots), 2), np.int64),
            np.array([blank_size, NO_SLOT]),
        )


class SlotTableBuilder:
    """Collects the constants of one schema, and checks the paths of its fields."""

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._constants: list[Any] = [None, False, True, []]
        self._has_feature = not projection.feature_names or any(
            map(is_metadata_field, projection.feature_names)
        )
        self._parents = {
            name[:index]
            for name in projection.slots
            for index, character in enumerate(name)
            if character == "."
        }

    def is_needed(self, path: str | None) -> bool:
        return path in self._projection.slots or path in self._parents

    def resolve_scalar_slot(self, path: str | None) -> int:
        """For a field that has scalars. A name that selects a part of it is not supported."""
        if path in self._parents:
            raise UnsupportedSchemaError
        self._has_feature |= path in self._projection.feature_names
        return self._projection.slots.get(path or "", NO_SLOT)

    def require_no_slot(self, path: str | None) -> None:
        if path in self._projection.slots:
            raise UnsupportedSchemaError

    def add_constants(self, values: Sequence[Any]) -> int:
        """Returns the index of the first."""
        self._constants += values
        return len(self._constants) - len(values)

    def build(self) -> SlotTable:
        if not self._has_feature:  # The JSON decoder rejects such messages, with the reason.
            raise UnsupportedSchemaError
        projection, texts = self._projection, list(map(ENCODER.encode, self._constants))
        slots = np.full((len(projection.slots), 3), -1)
        for name, (column, length) in projection.columns.items():
            slots[projection.slots[name], [_COLUMN, _VECTOR_LENGTH]] = column, length
        for name in projection.json_names:
            slots[projection.slots[name], _KEY] = len(texts)
            texts.append(ENCODER.encode(name) + b":")
        numbers = [
            value if isinstance(value, int | float | None) else _NOT_A_NUMBER
            for value in self._constants
        ]
        constants = BinaryColumn.from_list(texts)
        return SlotTable(slots, constants.data, constants.spans, np.array(numbers, np.float64))


def join_path(parent: str | None, name: str) -> str | None:
    """None is the path of a field that is skipped, and "" that of the root."""
    return None if parent is None else f"{parent}.{name}" if parent else name


@compile_inline
def start_row(output: ProjectedRows) -> int:
    """Returns the row's start in the text."""
    for slot in range(len(output.slot_states)):
        output.slot_states[slot, _VALUE_COUNT], output.slot_states[slot, _DEFAULT] = 0, NULL
    start = output.cursor[_POSITION]
    if start + 2 <= len(output.text):
        output.cursor[_POSITION] = store_byte(output.text, start, _OPEN_OBJECT)
    return start


@compile_inline
def set_default(output: ProjectedRows, slot: int, constant: int) -> None:
    """The slot's value in this row, unless another is stored."""
    if slot != NO_SLOT:
        output.slot_states[slot, _DEFAULT] = constant


@compile_inline
def finish_row(
    table: SlotTable, output: ProjectedRows, row: int, start: int, is_valid: bool
) -> bool:
    """Returns whether the row is projected. Otherwise its text is discarded."""
    is_valid &= output.cursor[_POSITION] > start
    for slot in range(len(table.slots)):
        count, default = output.slot_states[slot, _VALUE_COUNT], output.slot_states[slot, _DEFAULT]
        if is_valid and count == 0:
            is_valid = store_value(
                table, output, row, slot, False, CONSTANT, default, 0.0, table.constant_data, 0
            )
        elif count < table.slots[slot, _VECTOR_LENGTH]:
            is_valid = False
    if not is_valid:
        output.cursor[_POSITION] = start
        return False
    end = output.cursor[_POSITION]
    end = store_byte(output.text, end - (end > start + 1), _CLOSE_OBJECT)  # Over the last comma.
    output.spans[row, START], output.spans[row, LENGTH] = start, end - start
    output.cursor[_POSITION] = end
    return True


@compile_inline
def store_value(
    table: SlotTable,
    output: ProjectedRows,
    row: int,
    slot: int,
    is_element: bool,
    kind: int,
    integer: int,
    number: float,
    data: Bytes,
    end: int,
) -> bool:
    """TEXT is `data[integer:end]`. Returns whether the value is supported."""
    count, column = output.slot_states[slot, _VALUE_COUNT], table.slots[slot, _COLUMN]
    output.slot_states[slot, _VALUE_COUNT] = count + 1
    if count and not is_element:
        return False
    if column >= 0:
        length, value = table.slots[slot, _VECTOR_LENGTH], number
        if kind == INTEGER:
            value = float(integer)
        elif kind == CONSTANT:
            value = table.constant_numbers[integer]
        elif kind == TEXT:
            value, number_end = parse_number(data, integer, end)
            if number_end != end or math.isnan(value):
                return False
        is_null = kind == CONSTANT and integer == NULL
        if math.isinf(value) or (count >= length if is_element else length >= 0 and not is_null):
            return False
        output.numbers[row, column + count] = value
        if length >= 0 and not is_element:
            output.slot_states[slot, _VALUE_COUNT] = length
    if table.slots[slot, _KEY] < 0:
        return True
    if count and output.cursor[_LAST_SLOT] != slot:
        return False
    if kind == FLOAT and math.isnan(number):
        kind, integer = CONSTANT, NULL
    return _write_member(table, output, slot, is_element, count, kind, integer, number, data, end)


@compile_inline
def _write_member(
    table: SlotTable,
    output: ProjectedRows,
    slot: int,
    is_element: bool,
    count: int,
    kind: int,
    integer: int,
    number: float,
    data: Bytes,
    end: int,
) -> bool:
    """Writes `"key":value,` or `"key":[value],`, or extends that array."""
    text, position, key = output.text, output.cursor[_POSITION], table.slots[slot, _KEY]
    size = MAX_NUMBER_BYTES + 8 + table.constant_spans[key, LENGTH]
    size += table.constant_spans[integer, LENGTH] if kind == CONSTANT else 0
    size += 6 * (end - integer) if kind == TEXT else 0
    is_writable = not math.isinf(number) if kind == FLOAT else integer >= -(2**63 - 1)
    if position + size > len(text) or not is_writable:
        return False
    if count:
        position = store_byte(text, position - 2, _COMMA)
    else:
        position = _write_constant(table, text, position, key)
        position = store_byte(text, position, _OPEN_ARRAY) if is_element else position
    if kind == INTEGER:
        position = write_integer(text, position, integer)
    elif kind == FLOAT:
        position = write_float(text, position, number)
    elif kind == CONSTANT:
        position = _write_constant(table, text, position, integer)
    else:
        position = _write_string(text, position, data, integer, end)
    position = store_byte(text, position, _CLOSE_ARRAY) if is_element else position
    output.cursor[_POSITION], output.cursor[_LAST_SLOT] = store_byte(text, position, _COMMA), slot
    return True


@compile_inline
def _write_constant(table: SlotTable, text: Bytes, position: int, constant: int) -> int:
    start, length = table.constant_spans[constant, START], table.constant_spans[constant, LENGTH]
    return copy_bytes(text, position, table.constant_data, start, length)


@compile_inline
def _write_string(text: Bytes, position: int, data: Bytes, start: int, end: int) -> int:
    """The JSON decoder checks that it is UTF-8."""
    position = store_byte(text, position, _QUOTE)
    for index in range(start, end):
        byte = load_byte(data, index)
        if byte < 0x20 or byte in (_QUOTE, _BACKSLASH):
            for escape_index in range(len(_ESCAPE)):
                position = store_byte(text, position, _ESCAPE[escape_index])
            position = store_byte(text, position, _HEX_DIGITS[byte >> 4])
            byte = np.int64(_HEX_DIGITS[byte & 0xF])  # type: ignore[assignment]
        position = store_byte(text, position, byte)
    return store_byte(text, position, _QUOTE)


@compile_inline
def read_decimal(data: Bytes, start: int, end: int, scale: int) -> tuple[int, int, float]:
    """Returns a kind, an integer and a float, as `decode_decimal` would. The kind is INVALID if
    that needs more precision."""
    value = -(load_byte(data, start) >> 7) if start < end else 0
    for position in range(start, end):
        if not -MAX_EXACT_INTEGER < value < MAX_EXACT_INTEGER:
            return INVALID, 0, 0.0
        value = value << 8 | load_byte(data, position)
    if scale == 0:
        return INTEGER, value, 0.0
    if abs(value) > MAX_EXACT_INTEGER or not 0 < scale < len(EXACT_POWERS):
        return INVALID, 0, 0.0
    return FLOAT, 0, value / EXACT_POWERS[scale]


@compile_inline
def read_float(data: Bytes, position: int, size: int) -> float:
    """A little-endian float of 4 or 8 bytes."""
    bits = read_fixed(data, position, size)
    if size == 4:
        return np.float64(np.int32(bits).view(np.float32))
    return np.int64(bits).view(np.float64)


@compile_inline
def read_fixed(data: Bytes, position: int, size: int) -> int:
    """A little-endian word of 4 or 8 bytes, without sign extension."""
    if size == 8:
        return load_word(data, position)
    bits = 0
    for index in range(4):
        bits |= load_byte(data, position + index) << 8 * index
    return bits
