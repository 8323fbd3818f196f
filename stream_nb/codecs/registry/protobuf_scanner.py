"""Projects Protobuf messages in compiled code, by a table of the fields that are needed."""

from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from numpy.typing import NDArray

from stream_nb.codecs.envelopes import ROW_FIELD
from stream_nb.codecs.json.numbers import INVALID
from stream_nb.codecs.registry.projection import (
    CONSTANT,
    EMPTY_LIST,
    FALSE,
    FLOAT,
    INTEGER,
    NO_SLOT,
    NULL,
    TEXT,
    ProjectedRows,
    Projection,
    Scan,
    SlotTable,
    SlotTableBuilder,
    UnsupportedSchemaError,
    finish_row,
    join_path,
    read_decimal,
    read_fixed,
    read_float,
    set_default,
    start_row,
    store_value,
)
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.binary import shift_right
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records import LENGTH, START
from stream_nb.records.varints import decode_zigzag, read_unsigned_varint

TIMESTAMP_TYPE, DATE_TYPE = "google.protobuf.Timestamp", "google.type.Date"
DECIMAL_TYPE = "confluent.type.Decimal"
JSON_TYPES = ("google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue")
MAX_TABLE_NUMBER = 2**16  # Of a field or an enum's value that is looked up in a table.

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # The wire types.
(
    _FLOAT,
    _INT_64,
    _UINT_64,
    _INT_32,
    _UINT_32,
    _ZIGZAG,
    _BOOLEAN,
    _ENUM,  # The operands are the first constant, and their number.
    _STRING,
    _TIMESTAMP,
    _DECIMAL,
    _MESSAGE,  # The operand is the message's index.
) = range(12)
_ENCODINGS = {
    Field.TYPE_DOUBLE: (_FLOAT, _FIXED_64),
    Field.TYPE_FLOAT: (_FLOAT, _FIXED_32),
    Field.TYPE_INT64: (_INT_64, _VARINT),
    Field.TYPE_SFIXED64: (_INT_64, _FIXED_64),
    Field.TYPE_UINT64: (_UINT_64, _VARINT),
    Field.TYPE_FIXED64: (_UINT_64, _FIXED_64),
    Field.TYPE_INT32: (_INT_32, _VARINT),
    Field.TYPE_SFIXED32: (_INT_32, _FIXED_32),
    Field.TYPE_UINT32: (_UINT_32, _VARINT),
    Field.TYPE_FIXED32: (_UINT_32, _FIXED_32),
    Field.TYPE_SINT32: (_ZIGZAG, _VARINT),
    Field.TYPE_SINT64: (_ZIGZAG, _VARINT),
    Field.TYPE_BOOL: (_BOOLEAN, _VARINT),
    Field.TYPE_ENUM: (_ENUM, _VARINT),
    Field.TYPE_STRING: (_STRING, _DELIMITED),
}
_MESSAGE_OPERATIONS = {TIMESTAMP_TYPE: _TIMESTAMP, DECIMAL_TYPE: _DECIMAL}
# The columns of `_FieldTable.fields`, and of `_FieldTable.messages`.
_OPERATION, _WIRE_TYPE, _SLOT, _IS_ELEMENT, _DEFAULT, _FIRST, _SECOND = range(7)
_FIRST_FIELD, _END_FIELD, _LOOKUP_START, _LOOKUP_SIZE = range(4)
_NO_FIELD = -1


class _FieldTable(NamedTuple):
    fields: Ints2
    messages: Ints2  # One for each path that has a message. The last is the root.
    lookup: Ints  # For each message, by field number: a row of `fields`, or _NO_FIELD.
    required_message: int  # A row that lacks it is not projected.


def is_wrapper_type(descriptor: Any) -> bool:
    """Such a message stands for its field "value"."""
    return descriptor.file.name in ("google/protobuf/wrappers.proto", "google/type/decimal.proto")


def get_enum_name(enum_type: Any, number: int) -> str | int:
    value = enum_type.values_by_number.get(number)
    return value.name if value else number


def compile_protobuf_scan(descriptor: Any, projection: Projection) -> Scan:
    builder = _TableBuilder(SlotTableBuilder(projection))
    names = descriptor.fields_by_name
    if descriptor.file.name.startswith(("google/", "confluent/")):
        raise UnsupportedSchemaError
    if projection.is_debezium and "op" in names and ROW_FIELD in names:
        if not names[ROW_FIELD].message_type:
            raise UnsupportedSchemaError
        required_message = builder.add_message([(names[ROW_FIELD], "")]) - 1
    else:
        required_message = builder.add_message([(child, child.name) for child in descriptor.fields])
    fields = _FieldTable(
        np.array(builder.fields, np.int64).reshape(-1, _SECOND + 1),
        np.array(builder.messages),
        np.array(builder.lookup, np.int64),
        required_message,
    )
    table = builder.slots.build()
    return lambda bodies, *arguments: _scan_messages(
        fields, table, bodies.data, bodies.spans, *arguments
    )


class _TableBuilder:
    def __init__(self, slots: SlotTableBuilder) -> None:
        self.slots = slots
        self.fields: list[tuple[int, ...]] = []
        self.messages: list[tuple[int, int, int, int]] = []
        self.lookup: list[int] = []

    def add_message(self, paths: list[tuple[Any, Any]]) -> int:
        """`paths` has each field with its path. The path "" is the row of a change event."""
        rows = {
            field.number: self._describe_field(field, path)
            for field, path in paths
            if path == "" or self.slots.is_needed(path)
        }
        if (size := max(rows, default=0) + 1) > MAX_TABLE_NUMBER:
            raise UnsupportedSchemaError
        indices = {number: index for index, number in enumerate(rows, len(self.fields))}
        self.messages.append(
            (len(self.fields), len(self.fields) + len(rows), len(self.lookup), size)
        )
        self.lookup += [indices.get(number, _NO_FIELD) for number in range(size)]
        self.fields += rows.values()
        return len(self.messages) - 1

    def _describe_field(self, field: Any, path: str) -> tuple[int, ...]:
        message, first, second = field.message_type, 0, 0
        if message and message.full_name not in _MESSAGE_OPERATIONS:
            if field.is_repeated or message.full_name in (*JSON_TYPES, DATE_TYPE):
                raise UnsupportedSchemaError
            if is_wrapper_type(message):
                index = self.add_message([(message.fields[0], path)])
            else:
                self.slots.require_no_slot(path)
                paths = [(child, join_path(path, child.name)) for child in message.fields]
                index = self.add_message(paths)
            return _MESSAGE, _DELIMITED, NO_SLOT, False, NULL, index, 0
        if message:
            encoding = _MESSAGE_OPERATIONS[message.full_name], _DELIMITED
        elif field.type in _ENCODINGS:
            encoding = _ENCODINGS[field.type]
        else:
            raise UnsupportedSchemaError
        default = EMPTY_LIST if field.is_repeated else NULL
        if enum_type := field.enum_type:
            if enum_type.is_closed and len(enum_type.values_by_number) <= max(
                enum_type.values_by_number
            ):
                raise UnsupportedSchemaError  # A number in a gap would leave the field unset.
            second = min(max(enum_type.values_by_number) + 1, MAX_TABLE_NUMBER)
            first = self.slots.add_constants([get_enum_name(enum_type, n) for n in range(second)])
        if not (field.is_repeated or field.has_presence):
            default = first if enum_type else self.slots.add_constants([field.default_value])
        slot = self.slots.resolve_scalar_slot(path)
        return *encoding, slot, field.is_repeated, default, first, second


@compile_entry
def _scan_messages(
    fields: _FieldTable,
    table: SlotTable,
    data: Bytes,
    spans: Ints2,
    rows: Ints,
    output: ProjectedRows,
    is_projected: NDArray[np.bool_],
) -> None:
    stack = np.empty((len(fields.messages), 2), np.int64)
    for row in rows:
        start, text_start = spans[row, START], start_row(output)
        end = start + spans[row, LENGTH]
        is_valid = _scan_message(fields, table, data, start, end, output, row, stack)
        is_projected[row] = finish_row(table, output, row, text_start, is_valid)


@compile_inline
def _scan_message(
    fields: _FieldTable,
    table: SlotTable,
    data: Bytes,
    position: int,
    end: int,
    output: ProjectedRows,
    row: int,
    stack: Ints2,
) -> bool:
    """Returns whether the message is supported, and each field ends within its parent."""
    message, depth, packed_end, field = len(fields.messages) - 1, 0, position, _NO_FIELD
    has_required = message == fields.required_message
    _set_defaults(fields, message, output)
    while position < end or depth:
        if position == end:
            depth -= 1
            message, end = stack[depth, 0], stack[depth, 1]
            continue
        if position < packed_end:
            wire_type, limit = fields.fields[field, _WIRE_TYPE], packed_end
        else:
            tag, position = read_unsigned_varint(data, position, end)
            if not 8 <= tag < 2**32:
                return False
            wire_type, limit, field = tag & 7, end, _NO_FIELD
            if tag >> 3 < fields.messages[message, _LOOKUP_SIZE]:
                field = fields.lookup[fields.messages[message, _LOOKUP_START] + (tag >> 3)]
        value, position = _read_value(data, position, limit, wire_type)
        if position > limit:
            return False
        if field == _NO_FIELD:
            continue
        slot, is_element = fields.fields[field, _SLOT], fields.fields[field, _IS_ELEMENT] != 0
        if wire_type != fields.fields[field, _WIRE_TYPE]:
            if not (is_element and wire_type == _DELIMITED):
                return False
            position, packed_end = value, position
        elif fields.fields[field, _OPERATION] == _MESSAGE:
            stack[depth, 0], stack[depth, 1], depth = message, end, depth + 1
            message, position, end = fields.fields[field, _FIRST], value, position
            has_required |= message == fields.required_message
            _set_defaults(fields, message, output)
        else:
            kind, integer, number = _convert_value(fields.fields, field, data, value, position)
            if kind == INVALID or not store_value(
                table, output, row, slot, is_element, kind, integer, number, data, position
            ):
                return False
    return has_required


@compile_inline
def _set_defaults(fields: _FieldTable, message: int, output: ProjectedRows) -> None:
    for field in range(
        fields.messages[message, _FIRST_FIELD], fields.messages[message, _END_FIELD]
    ):
        set_default(output, fields.fields[field, _SLOT], fields.fields[field, _DEFAULT])


@compile_inline
def _read_value(data: Bytes, position: int, end: int, wire_type: int) -> tuple[int, int]:
    """Returns a number's bits or the start of delimited bytes, and the next position, which is past
    `end` if the value is invalid."""
    if wire_type in (_FIXED_64, _FIXED_32):
        size = 8 if wire_type == _FIXED_64 else 4
        return read_fixed(data, position, size) if size <= end - position else 0, position + size
    value, position = read_unsigned_varint(data, position, end)
    if wire_type == _VARINT:
        return value, position
    if wire_type != _DELIMITED or not 0 <= value <= end - position:
        return 0, end + 1
    return position, position + value


@compile_inline
def _convert_value(
    fields: Ints2, field: int, data: Bytes, value: int, end: int
) -> tuple[int, int, float]:
    """Returns a kind, which may be INVALID, an integer and a float."""
    operation = fields[field, _OPERATION]
    if operation == _FLOAT:
        size = 8 if fields[field, _WIRE_TYPE] == _FIXED_64 else 4
        return FLOAT, 0, read_float(data, end - size, size)
    if operation == _STRING:
        return TEXT, value, 0.0
    if operation == _BOOLEAN:
        return CONSTANT, FALSE + (value != 0), 0.0
    if operation == _ENUM:
        is_known = 0 <= value < fields[field, _SECOND]
        return CONSTANT if is_known else INVALID, fields[field, _FIRST] + value, 0.0
    if operation in (_TIMESTAMP, _DECIMAL):
        return _read_well_known_type(data, value, end, operation)
    if operation == _ZIGZAG:
        value = decode_zigzag(value)
    elif operation == _INT_32:
        value = value << 32 >> 32
    elif operation == _UINT_32:
        value = shift_right(value << 32, 32)
    return INVALID if operation == _UINT_64 and value < 0 else INTEGER, value, 0.0


@compile_inline
def _read_well_known_type(
    data: Bytes, position: int, end: int, operation: int
) -> tuple[int, int, float]:
    """A timestamp has seconds and nanoseconds. A decimal has bytes, a precision and a scale."""
    first = first_end = second = third = 0
    first_tag = 1 << 3 | (_DELIMITED if operation == _DECIMAL else _VARINT)
    while position < end:
        tag, position = read_unsigned_varint(data, position, end)
        value, position = _read_value(data, position, end, tag & 7)
        if position > end or not (tag == first_tag or tag in (2 << 3, 3 << 3)):
            return INVALID, 0, 0.0
        if tag == first_tag:
            first, first_end = value, position
        second, third = value if tag == 2 << 3 else second, value if tag == 3 << 3 else third
    if operation == _DECIMAL:
        return read_decimal(data, first, first_end, third)
    is_in_range = -(2**40) < first < 2**40 and 0 <= second < 10**9
    return INTEGER if is_in_range else INVALID, first * 1_000 + second // 1_000_000, 0.0
