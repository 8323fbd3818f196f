"""JSON strings and white space in compiled code."""

import numpy as np

from stream_nb.codecs.json.numbers import INVALID
from stream_nb.kernel.arrays import Bytes
from stream_nb.kernel.binary import (
    load_byte,
    load_word,
    peek_byte,
    store_byte,
    subtract_wrapping,
)
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.words import ONES, find_first_byte

QUOTE, _BACKSLASH, _UNICODE_ESCAPE = b'"\\u'
HAS_ESCAPE, HAS_NON_ASCII = 1, 2  # Flags of a string.
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r"))
_ESCAPED = np.full(256, INVALID)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(256, INVALID)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@compile_inline
def skip_spaces(data: Bytes, position: int, end: int) -> int:
    while position < end and load_byte(data, position) <= 0x20 and _IS_SPACE[data[position]]:
        position += 1
    return position


@compile_inline
def skip_string(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """From an opening quote, returns the position after the closing one, or INVALID, and the
    string's flags. Bytes beyond ASCII are flagged, not validated."""
    position, flags = position + 1, 0
    while True:
        while position + 8 <= end:
            word = load_word(data, position)
            # Sets the top bit of a quote, a backslash, a control byte or a byte beyond ASCII.
            special = subtract_wrapping(word ^ QUOTE * ONES, ONES)
            special |= subtract_wrapping(word ^ _BACKSLASH * ONES, ONES)
            special = (special | subtract_wrapping(word, 0x20 * ONES) | word) & (ONES << 7)
            position += find_first_byte(special)
            if special:
                break
        byte = peek_byte(data, position, end)
        if byte == QUOTE:
            return position + 1, flags
        if byte == _BACKSLASH:
            code_point, position = _read_escape(data, position, end)
            flags |= HAS_ESCAPE
            if code_point < 0:
                return INVALID, flags
        elif byte < 0x20:
            return INVALID, flags
        else:
            position, flags = position + 1, flags | (HAS_NON_ASCII if byte > 0x7F else 0)


@compile_inline
def unescape_string(
    data: Bytes, start: int, end: int, text: Bytes, position: int
) -> tuple[int, int]:
    """Copies the content of the valid string at `start` to `text` as UTF-8. Returns the next
    position in `text`, which is INVALID if the string has a NUL, and the flag HAS_NON_ASCII."""
    cursor, all_bits = start + 1, 0
    while True:
        value = load_byte(data, cursor)
        if value == QUOTE:
            return position, HAS_NON_ASCII if all_bits > 0x7F else 0
        if value != _BACKSLASH:
            position, cursor = store_byte(text, position, value), cursor + 1
        else:
            value, cursor = _read_escape(data, cursor, end)
            if value == 0:
                return INVALID, 0
            position = _write_utf8(text, position, value)
        all_bits |= value


@compile_inline
def _read_escape(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Returns the code point, which is negative if the escape is invalid, and the next position."""
    if peek_byte(data, position + 1, end) != _UNICODE_ESCAPE:
        return _ESCAPED[np.uint64(peek_byte(data, position + 1, end))], position + 2
    first = _read_code_unit(data, position, end)
    if not 0xD800 <= first < 0xE000:
        return first, position + 6
    second = _read_code_unit(data, position + 6, end)
    if not (first < 0xDC00 <= second < 0xE000):
        return INVALID, position
    return 0x10000 + (first - 0xD800 << 10) + second - 0xDC00, position + 12


@compile_inline
def _read_code_unit(data: Bytes, position: int, end: int) -> int:
    has_prefix = (
        peek_byte(data, position, end) == _BACKSLASH
        and peek_byte(data, position + 1, end) == _UNICODE_ESCAPE
    )
    unit = 0 if has_prefix else INVALID
    for digit in range(position + 2, position + 6):
        unit = unit << 4 | _HEX_DIGITS[np.uint64(peek_byte(data, digit, end))]
    return unit


@compile_inline
def _write_utf8(text: Bytes, position: int, code_point: int) -> int:
    if code_point < 0x80:
        return store_byte(text, position, code_point)
    extra_count = 1 + (code_point >= 0x800) + (code_point >= 0x10000)
    position = store_byte(
        text, position, 0xFF80 >> extra_count & 0xFF | code_point >> 6 * extra_count
    )
    for shift in range(6 * extra_count - 6, -1, -6):
        position = store_byte(text, position, 0x80 | code_point >> shift & 0x3F)
    return position
