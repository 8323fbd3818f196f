"""Text in compiled code, eight bytes at a time. A loop over bytes would mispredict its length.

A mask has the top bit of each selected byte set.
"""

from stream_nb.kernel.arrays import Bytes
from stream_nb.kernel.binary import (
    add_wrapping,
    count_trailing_zeros,
    load_byte,
    load_word,
    multiply_wrapping,
    shift_right,
)
from stream_nb.kernel.compiler import compile_inline

WORD_BYTES = 8
ONES = 0x0101010101010101


@compile_inline
def load_padded_word(text: Bytes, position: int) -> int:
    """As `load_word`, with zeros after the end of `text`. `position` must be within it."""
    if len(text) >= WORD_BYTES:
        start = min(position, len(text) - WORD_BYTES)
        return shift_right(load_word(text, start), 8 * (position - start))
    word = 0
    for index in range(position, len(text)):
        word |= load_byte(text, index) << 8 * (index - position)
    return word


@compile_inline
def mask_range(word: int, low: int, high: int) -> int:
    """Selects the ASCII bytes from `low` to `high`, inclusive."""
    ascii_bits = word & 0x7F * ONES
    is_at_least_low = add_wrapping(ascii_bits, multiply_wrapping(0x80 - low, ONES))
    is_above_high = add_wrapping(ascii_bits, (0x7F - high) * ONES)
    return is_at_least_low & ~is_above_high & ~word & ONES << 7


@compile_inline
def find_first_byte(mask: int) -> int:
    """Returns WORD_BYTES if no byte is selected."""
    return count_trailing_zeros(mask) >> 3


@compile_inline
def to_lowercase(word: int) -> int:
    return word | shift_right(mask_range(word, ord("A"), ord("Z")), 2)


@compile_inline
def find_nul(text: Bytes, position: int) -> int:
    while True:
        index = find_first_byte(mask_range(load_padded_word(text, position), 0, 0))
        position += index
        if index < WORD_BYTES:
            return position


@compile_inline
def are_bytes_equal(text: Bytes, first_start: int, second_start: int, length: int) -> bool:
    for index in range(0, length, WORD_BYTES):
        first = load_padded_word(text, first_start + index)
        difference = first ^ load_padded_word(text, second_start + index)
        if difference << 8 * max(WORD_BYTES - (length - index), 0):
            return False
    return True
