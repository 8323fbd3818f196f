"""Kafka's variable-length integers: zigzag-encoded, seven bits per byte."""

from stream_nb.kernel.arrays import Bytes
from stream_nb.kernel.binary import count_leading_zeros, load_byte, shift_right, store_byte
from stream_nb.kernel.compiler import compile_inline

MAX_VARINT_BYTES = 10


@compile_inline
def read_varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Returns the value and the next position, which is past `end` if the varint is malformed."""
    encoded, position = read_unsigned_varint(data, position, end)
    return decode_zigzag(encoded), position


@compile_inline
def decode_zigzag(encoded: int) -> int:
    return shift_right(encoded, 1) ^ -(encoded & 1)


@compile_inline
def read_unsigned_varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    encoded = shift = 0
    while position < end and shift < 64:
        byte = load_byte(data, position)
        encoded |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return encoded, position
    return 0, end + 1


@compile_inline
def write_varint(data: Bytes, position: int, value: int) -> int:
    """Returns the next position."""
    encoded = (value << 1) ^ (value >> 63)
    while shift_right(encoded, 7):
        position = store_byte(data, position, encoded & 0x7F | 0x80)
        encoded = shift_right(encoded, 7)
    return store_byte(data, position, encoded)


@compile_inline
def measure_varint(value: int) -> int:
    """Returns the number of bytes that `write_varint` writes."""
    return (70 - count_leading_zeros((value << 1) ^ (value >> 63) | 1)) // 7
