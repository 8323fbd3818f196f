"""Projects Avro messages in compiled code, by a program that is compiled from their schema."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.codecs.envelopes import ROW_FIELD
from stream_nb.codecs.json.numbers import INVALID
from stream_nb.codecs.logical_types import TimeUnit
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
    read_float,
    set_default,
    start_row,
    store_value,
)
from stream_nb.kernel.arrays import Bytes, Ints, Ints2
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.records import LENGTH, START
from stream_nb.records.varints import read_varint

MAX_INSTRUCTIONS = 100_000
_OPERATION, _SLOT, _IS_ELEMENT, _FIRST, _SECOND = range(5)  # The columns of a program.
# The operations, and what their two operands are.
(
    _FLOAT,  # The size.
    _LONG,  # A multiplier and a divisor.
    _STRING,  # The size, or _VARIABLE_SIZE.
    _DECIMAL,  # The size, or _VARIABLE_SIZE, and the scale.
    _SYMBOL,  # The first constant, and their number.
    _BOOLEAN,
    _NULL,
    _UNION,  # The number of branches. A _JUMP to each follows.
    _JUMP,  # The target.
    _START_BLOCKS,  # Of an array or a map.
    _NEXT_ITEM,  # The target after the last item.
    _FAIL,
    _END,
) = range(13)
_VARIABLE_SIZE = -1


def compile_avro_scan(root: Any, named_types: dict[str, Any], projection: Projection) -> Scan:
    builder = _ProgramBuilder(named_types, SlotTableBuilder(projection))
    if not (isinstance(root, dict) and root["type"] == "record"):
        raise UnsupportedSchemaError
    names = {field["name"] for field in root["fields"]}
    is_change = projection.is_debezium and {"op", ROW_FIELD} <= names
    for field in root["fields"]:
        row_path = "" if field["name"] == ROW_FIELD else None
        builder.add_type(field["type"], row_path if is_change else field["name"], (root["name"],))
    builder.add_instruction(_END)
    program, table = np.array(builder.program), builder.slots.build()
    return lambda bodies, *arguments: _scan_messages(
        program, table, bodies.data, bodies.spans, *arguments
    )


class _ProgramBuilder:
    def __init__(self, named_types: dict[str, Any], slots: SlotTableBuilder) -> None:
        self._named_types, self.slots = named_types, slots
        self.program: list[list[int]] = []

    def add_instruction(
        self, operation: int, first: int = 0, second: int = 0, slot: int = NO_SLOT
    ) -> list[int]:
        if len(self.program) == MAX_INSTRUCTIONS:
            raise UnsupportedSchemaError
        self.program.append([operation, slot, False, first, second])
        return self.program[-1]

    def add_type(
        self, schema: Any, path: str | None, enclosing: tuple[str, ...], is_element: bool = False
    ) -> None:
        """`enclosing` names the records around it. The path "" is the row of a change event."""
        path = path if path == "" or self.slots.is_needed(path) else None
        if isinstance(schema, list):
            self._add_union(schema, path, enclosing, is_element)
            return
        if isinstance(schema, str):
            schema = self._named_types.get(schema, {"type": schema})
        kind = schema["type"]
        if kind in self._named_types:
            self.add_type(kind, path, enclosing, is_element)
        elif kind in ("record", "error"):
            self.slots.require_no_slot(path)
            if schema["name"] in enclosing:
                self.add_instruction(_FAIL)
                return
            for field in schema["fields"]:
                field_path = join_path(path, field["name"])
                self.add_type(field["type"], field_path, (*enclosing, schema["name"]))
        elif path == "":  # The library reads a deletion, or a row that is JSON in a string.
            self.add_instruction(_FAIL)
        elif kind in ("array", "map"):
            if path is not None and (kind == "map" or is_element):
                raise UnsupportedSchemaError
            self._add_blocks(schema, path, enclosing)
        elif kind != "null" or is_element:
            slot = self.slots.resolve_scalar_slot(path)
            instruction = self.add_instruction(*self._select_operation(schema, slot))
            instruction[_SLOT], instruction[_IS_ELEMENT] = slot, is_element

    def _add_union(
        self, branches: list[Any], path: str | None, enclosing: tuple[str, ...], is_element: bool
    ) -> None:
        self.add_instruction(_UNION, len(branches))
        entries, exits = [self.add_instruction(_JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            entry[_FIRST] = len(self.program)
            self.add_type(branch, path, enclosing, is_element)
            exits.append(self.add_instruction(_JUMP))
        del self.program[len(self.program) - bool(exits) :]  # The last branch falls through.
        for instruction in exits:
            instruction[_FIRST] = len(self.program)

    def _add_blocks(self, schema: Any, path: str | None, enclosing: tuple[str, ...]) -> None:
        self.add_instruction(_START_BLOCKS, slot=self.slots.resolve_scalar_slot(path))
        loop_start, loop = len(self.program), self.add_instruction(_NEXT_ITEM)
        if schema["type"] == "map":
            self.add_instruction(_STRING, _VARIABLE_SIZE)
        self.add_type(
            schema["values" if schema["type"] == "map" else "items"], path, enclosing, True
        )
        self.add_instruction(_JUMP, loop_start)
        loop[_FIRST] = len(self.program)

    def _select_operation(self, schema: Any, slot: int) -> tuple[Any, ...]:
        size = schema["size"] if schema["type"] == "fixed" else _VARIABLE_SIZE
        match schema["type"]:
            case "null":
                return _NULL, 0, 0
            case "boolean":
                return _BOOLEAN, 0, 0
            case "int" | "long":
                return _LONG, *schema.get("time_unit", TimeUnit())
            case "float" | "double":
                return _FLOAT, 4 if schema["type"] == "float" else 8, 0
            case "enum":
                return _SYMBOL, self.slots.add_constants(schema["symbols"]), len(schema["symbols"])
            case kind if kind == "string" or slot == NO_SLOT:
                return _STRING, size, 0
            case _ if "decimal_scale" in schema:
                return _DECIMAL, size, schema["decimal_scale"]
        raise UnsupportedSchemaError


@compile_entry
def _scan_messages(
    program: Ints2,
    table: SlotTable,
    data: Bytes,
    spans: Ints2,
    rows: Ints,
    output: ProjectedRows,
    is_projected: NDArray[np.bool_],
) -> None:
    item_counts = np.zeros(len(program), np.int64)
    for row in rows:
        start, text_start = spans[row, START], start_row(output)
        end = start + spans[row, LENGTH]
        is_valid = _run_program(program, table, data, start, end, output, row, item_counts)
        is_projected[row] = finish_row(table, output, row, text_start, is_valid)


@compile_inline
def _run_program(
    program: Ints2,
    table: SlotTable,
    data: Bytes,
    position: int,
    end: int,
    output: ProjectedRows,
    row: int,
    item_counts: Ints,
) -> bool:
    """Returns whether the message is supported, and ends exactly at `end`."""
    counter = 0
    while position <= end:
        index = np.uint64(counter)
        operation, slot = program[index, _OPERATION], program[index, _SLOT]
        first, second = program[index, _FIRST], program[index, _SECOND]
        kind, integer, number, counter = CONSTANT, NULL, 0.0, counter + 1
        if operation == _FLOAT:
            if first > end - position:
                return False
            kind, number, position = FLOAT, read_float(data, position, first), position + first
        elif operation == _LONG:
            integer, position = read_varint(data, position, end)
            kind = INTEGER if first == 1 or -(2**31) <= integer < 2**31 else INVALID
            integer = integer * first if second == 1 else integer // second
        elif operation in (_STRING, _DECIMAL):
            if first == _VARIABLE_SIZE:
                first, position = read_varint(data, position, end)
            if not 0 <= first <= end - position:
                return False
            kind, integer, position = TEXT, position, position + first
            if operation == _DECIMAL:
                kind, integer, number = read_decimal(data, integer, position, second)
        elif operation == _SYMBOL:
            integer, position = read_varint(data, position, end)
            kind, integer = CONSTANT if 0 <= integer < second else INVALID, first + integer
        elif operation == _BOOLEAN:
            if position == end:
                return False
            integer, position = FALSE + (data[position] != 0), position + 1
        elif operation != _NULL:
            if operation >= _FAIL:
                return operation == _END and position == end
            set_default(output, slot, EMPTY_LIST)
            counter, position = _follow_branch(
                program, counter - 1, data, position, end, item_counts
            )
            continue
        if kind == INVALID or position > end:
            return False
        if slot != NO_SLOT:
            is_element = program[index, _IS_ELEMENT] != 0
            if not store_value(
                table, output, row, slot, is_element, kind, integer, number, data, position
            ):
                return False
    return False


@compile_inline
def _follow_branch(
    program: Ints2, counter: int, data: Bytes, position: int, end: int, item_counts: Ints
) -> tuple[int, int]:
    """Returns the next instruction and position, which is past `end` if the data is invalid."""
    operation, operand = program[counter, _OPERATION], program[counter, _FIRST]
    if operation == _JUMP:
        return operand, position
    if operation == _UNION:
        branch, position = read_varint(data, position, end)
        if not 0 <= branch < operand:
            return 0, end + 1
        return program[counter + 1 + branch, _FIRST], position
    if operation == _START_BLOCKS:
        item_counts[counter + 1] = 0
        return counter + 1, position
    if item_counts[counter] == 0:
        count, position = read_varint(data, position, end)
        if count < 0:  # The block's size in bytes follows.
            count, position = -count, read_varint(data, position, end)[1]
        if count == 0:
            return operand, position
        if not 0 < count <= end - position:
            return 0, end + 1
        item_counts[counter] = count
    item_counts[counter] -= 1
    return counter + 1, position
