"""Bytes and bits in compiled code. Every word is an int64, whose sign bit is just its top bit."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from stream_nb.kernel.arrays import Bytes
from stream_nb.kernel.compiler import compile_inline, intrinsic

_WORD, _DOUBLE_WORD = ir.IntType(64), ir.IntType(128)
_FNV_PRIME = 0x100000001B3
HASH_BASIS = 0x4BF29CE484222325


@compile_inline
def load_byte(data: Bytes, position: int) -> int:
    """An unsigned index needs no check for wrap-around."""
    return np.int64(data[np.uint64(position)])  # type: ignore[return-value]


@compile_inline
def peek_byte(data: Bytes, position: int, end: int) -> int:
    """Returns 0 at and after `end`."""
    return load_byte(data, position) if position < end else 0


@compile_inline
def store_byte(data: Bytes, position: int, value: int) -> int:
    """Returns the next position."""
    data[np.uint64(position)] = value
    return position + 1


@compile_inline
def load_word(data: Bytes, position: int) -> int:
    """Eight bytes, little-endian."""
    load_byte(data, position + 7)  # Optimized away unless bounds are checked.
    return _load_unaligned(data, position)


@compile_inline
def store_word(data: Bytes, position: int, word: int) -> None:
    load_byte(data, position + 7)  # Optimized away unless bounds are checked.
    _store_unaligned(data, position, word)


@compile_inline
def copy_bytes(target: Bytes, position: int, source: Bytes, start: int, length: int) -> int:
    """Returns the position in `target` after the copy. A negative `length` copies nothing."""
    if length <= 0:
        return position
    load_byte(source, start + length - 1)  # Optimized away unless bounds are checked.
    load_byte(target, position + length - 1)
    _copy_memory(target, position, source, start, length)
    return position + length


@compile_inline
def hash_bytes(state: int, data: Bytes, start: int, end: int) -> int:
    """FNV-1a, which can be continued: hashing two ranges in turn hashes their concatenation."""
    for position in range(start, end):
        state = hash_byte(state, load_byte(data, position))
    return state


@compile_inline
def hash_byte(state: int, byte: int) -> int:
    return multiply_wrapping(state ^ byte, _FNV_PRIME)


@compile_inline
def is_below_unsigned(first: int, second: int) -> bool:
    return bool(np.uint64(first) < np.uint64(second))


def _make_word_operation(opcode: str) -> Any:
    @intrinsic
    def apply_operation(_: Any, first: Any, second: Any) -> Any:
        signature = types.int64(types.int64, types.int64)
        return signature, lambda _, builder, __, given: getattr(builder, opcode)(*given)

    return apply_operation


# With numba's own operators, LLVM assumes that no signed overflow occurs, and miscompiles one.
add_wrapping, subtract_wrapping = _make_word_operation("add"), _make_word_operation("sub")
multiply_wrapping = _make_word_operation("mul")
shift_right = _make_word_operation("lshr")  # A logical shift, by 0 to 63 bits.


@intrinsic
def count_leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def reverse_bytes(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, given: builder.bswap(*given)


@intrinsic
def multiply_wide(_: Any, first: Any, second: Any) -> Any:
    """The high and the low word of the unsigned 128-bit product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(word, _DOUBLE_WORD) for word in arguments))
        high = builder.lshr(product, _DOUBLE_WORD(64))
        words = [builder.trunc(half, _WORD) for half in (high, product)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), generate


@intrinsic
def _load_unaligned(_: Any, data: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, data, *arguments)
        return builder.load(builder.bitcast(address, _WORD.as_pointer()), align=1)

    return types.int64(data, types.int64), generate


@intrinsic
def _store_unaligned(_: Any, data: Any, position: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, data, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, _WORD.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.int64), generate


@intrinsic
def _copy_memory(_: Any, target: Any, position: Any, source: Any, start: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target_address = _get_address(context, builder, target, *arguments[:2])
        source_address = _get_address(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, target_address, source_address, arguments[4], 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64, types.int64), generate


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])
