"""Decimal text to and from floats, exactly, in compiled code.

Both directions multiply a 64-bit significand by a power of ten that is known to 128 bits
(Lemire, "Number parsing at a gigabyte per second", 2021).
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Bytes
from stream_nb.kernel.binary import (
    add_wrapping,
    count_leading_zeros,
    is_below_unsigned,
    load_word,
    multiply_wide,
    multiply_wrapping,
    peek_byte,
    shift_right,
    store_byte,
    store_word,
    subtract_wrapping,
)
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.words import ONES, find_first_byte

INVALID = -1  # In place of a position.
MAX_NUMBER_BYTES = 26  # That `write_float` or `write_integer` writes.
_MAX_POWER = 345
_MAX_PARSED_BYTES = 300
_ZERO, _MINUS, _PLUS, _POINT, _EXPONENT = b"0-+.e"


def _normalize_power(power: int) -> tuple[int, int, int]:
    """10 ** power ≈ (high + low / 2 ** 64) * 2 ** exponent, with the top bit of `high` set."""
    scaled = (10 ** max(power, 0) << 1400) // 10 ** max(-power, 0)
    excess_bits = scaled.bit_length() - 128
    high, low = divmod(scaled >> excess_bits, 2**64)
    return high - 2**64, (low + 2**63) % 2**64 - 2**63, excess_bits + 64 - 1400


_POWERS = np.array([_normalize_power(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)])
_INTEGER_POWERS = 10 ** np.arange(19)
EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@compile_inline
def parse_number(data: Bytes, start: int, end: int) -> tuple[float, int]:
    """Returns a JSON number's value and its end. The end is INVALID if the text is no number. The
    value is NaN in the rare cases that need more precision or range than this function has."""
    is_negative = peek_byte(data, start, end) == _MINUS
    first = start + is_negative
    significand, position, dropped_count = peek_byte(data, first, end) - _ZERO, first + 1, 0
    if not (0 <= significand <= 9 and peek_byte(data, position, end) == _POINT):
        significand, position, dropped_count = _read_digits(data, first, end, 0)
    if position == first or (peek_byte(data, first, end) == _ZERO and position > first + 1):
        return math.nan, INVALID
    power, is_truncated = dropped_count, dropped_count > 0
    if peek_byte(data, position, end) == _POINT:
        first = position + 1
        significand, position, dropped_count = _read_digits(data, first, end, significand)
        if position == first:
            return math.nan, INVALID
        power, is_truncated = power - (position - first - dropped_count), dropped_count > 0
    if peek_byte(data, position, end) | 0x20 == _EXPONENT:
        sign = peek_byte(data, position + 1, end)
        first = position + 1 + ((sign == _MINUS) | (sign == _PLUS))
        exponent, position, _ = _read_digits(data, first, end, 0)
        if not first < position <= first + 4:
            return math.nan, INVALID
        power += -exponent if sign == _MINUS else exponent
    if position - start > _MAX_PARSED_BYTES:
        return math.nan, INVALID
    value = _round_to_float(significand, power, is_truncated)
    return -value if is_negative else value, position


@compile_inline
def _read_digits(data: Bytes, position: int, end: int, value: int) -> tuple[int, int, int]:
    """Appends digits to `value`, up to 19. Returns it, the next position, and the number of
    digits that did not fit."""
    while position + 8 <= end and is_below_unsigned(value, 10**11):
        word = subtract_wrapping(load_word(data, position), _ZERO * ONES)
        count = find_first_byte((word | add_wrapping(word, 0x76 * ONES)) & (ONES << 7))
        word = word << 32 - 4 * count << 32 - 4 * count  # One shift cannot drop all 64 bits.
        word = add_wrapping(multiply_wrapping(word, 10), word >> 8) & 0x00FF00FF00FF00FF
        word = add_wrapping(multiply_wrapping(word, 100), word >> 16) & 0x0000FFFF0000FFFF
        word = add_wrapping(multiply_wrapping(word, 10_000), word >> 32) & 0xFFFFFFFF
        value, position = (
            add_wrapping(multiply_wrapping(value, _INTEGER_POWERS[np.uint64(count)]), word),
            position + count,
        )
        if count < 8:
            return value, position, 0
    dropped_count = 0
    while True:
        digit = peek_byte(data, position, end) - _ZERO
        if not 0 <= digit <= 9:
            return value, position, dropped_count
        if is_below_unsigned(value, 10**18):
            value = add_wrapping(multiply_wrapping(value, 10), digit)
        else:
            dropped_count += 1
        position += 1


@compile_inline
def _scale_by_power(significand: int, power: int) -> tuple[int, int, int]:
    """significand * 10 ** power, in the form of `_normalize_power`. `low` errs by a few units."""
    shift, row = count_leading_zeros(significand), np.uint64(power + _MAX_POWER)
    high, low = multiply_wide(significand << shift, _POWERS[row, 0])
    carried = multiply_wide(significand << shift, _POWERS[row, 1])[0]
    low = add_wrapping(low, carried)
    high = add_wrapping(high, is_below_unsigned(low, carried))
    exponent = _POWERS[row, 2] + 64 - shift
    if high >= 0:
        return high << 1 | shift_right(low, 63), low << 1, exponent - 1
    return high, low, exponent


@compile_inline
def _round_to_float(significand: int, power: int, is_truncated: bool) -> float:
    if significand == 0:
        return 0.0
    if abs(power) > _MAX_POWER:
        return math.nan
    if is_below_unsigned(significand, 2**53) and -len(EXACT_POWERS) < power <= 0:
        return significand / EXACT_POWERS[np.uint64(-power)]
    high, low, exponent = _scale_by_power(significand, power)
    above_half = (high & 0x7FF) - 0x400  # In the 11 bits that a float has no room for.
    is_near_half = above_half + (low < 0) == 0 and -16 < low < 16
    biased_exponent = exponent + 63 + 1023
    if is_near_half or (is_truncated and abs(above_half) < 32) or not 0 < biased_exponent < 2046:
        return math.nan
    bits = (biased_exponent - 1 << 52) + shift_right(high, 11) + (above_half >= 0)
    return np.int64(bits).view(np.float64)


@compile_inline
def write_integer(text: Bytes, position: int, value: int) -> int:
    """Returns the next position."""
    if value < 0:
        position, value = store_byte(text, position, _MINUS), -value
    return _write_digits(text, position, value, _count_digits(value))


@compile_inline
def write_float(text: Bytes, position: int, value: float) -> int:
    """Writes a finite `value` so that it parses back exactly. Returns the next position."""
    if value < 0:
        position = store_byte(text, position, _MINUS)
    digits, power = _to_decimal(abs(value))
    digit_count = _count_digits(digits)
    magnitude = digit_count + power - 1
    is_scientific = not -5 < magnitude < 0 and magnitude != 0
    if magnitude < 0 and not is_scientific:
        position = store_byte(text, store_byte(text, position, _ZERO), _POINT)
        return _write_digits(text, position, digits, -power)
    # Written one position late, so that the first digit can move in front of the point.
    end = _write_digits(
        text, position + 1, digits * 10 if digit_count == 1 else digits, max(digit_count, 2)
    )
    text[position], text[position + 1] = text[position + 1], _POINT
    return (
        write_integer(text, store_byte(text, end, _EXPONENT), magnitude) if is_scientific else end
    )


@compile_inline
def _to_decimal(value: float) -> tuple[int, int]:
    """Returns digits and a power of ten, with no trailing zero: 17 or 18 digits, or fewer if those
    round to the same float."""
    if value == 0:
        return 0, 0
    bits = int(np.float64(value).view(np.int64))
    significand = bits & (2**52 - 1) | (2**52 if bits >> 52 else 0)
    binary_power = max(bits >> 52, 1) - 1075
    magnitude = (binary_power + 63 - count_leading_zeros(significand)) * 78_913 >> 18  # log10(2)
    high, low, exponent = _scale_by_power(significand, 16 - magnitude)
    shift = -(exponent + binary_power)
    whole = shift_right(high, shift)
    fraction = shift_right(high << 64 - shift | shift_right(low, shift), 11) * 2.0**-53
    # Half the gap to the nearest float. At a power of two, the gap below is the smaller.
    tolerance = whole / significand * (0.2499 if significand == 2**52 else 0.4999)
    digits, power = whole + (fraction >= 0.5), magnitude - 16
    for unit in (10, 100):
        rounded = (whole + unit // 2) // unit * unit
        if abs(rounded - whole - fraction) < tolerance:
            digits = rounded
    while np.uint64(digits) % np.uint64(10) == 0:
        digits, power = np.int64(np.uint64(digits) // np.uint64(10)), power + 1
    return digits, power


@compile_inline
def _count_digits(value: int) -> int:
    estimate = (64 - count_leading_zeros(value | 1)) * 1_233 >> 12  # log10(2)
    return max(estimate + (value >= _INTEGER_POWERS[np.uint64(estimate)]), 1)


@compile_inline
def _to_eight_digits(value: int) -> int:
    """Halves the digits three times, dividing all parts of the word by one multiplication."""
    high = value * 109_951_163 >> 40
    word = high | value - high * 10_000 << 32
    high = word * 10_486 >> 20 & 0x0000007F0000007F
    word = high | word - high * 100 << 16
    high = word * 103 >> 10 & 0x000F000F000F000F
    return (high | word - high * 10 << 8) + _ZERO * ONES


@compile_inline
def _write_digits(text: Bytes, position: int, value: int, digit_count: int) -> int:
    """Writes the last `digit_count` digits of `value`, eight or two per division."""
    remaining, cursor = np.uint64(value), position + digit_count
    while cursor - position >= 8:
        cursor -= 8
        store_word(text, cursor, _to_eight_digits(int(np.int64(remaining % np.uint64(10**8)))))
        remaining //= np.uint64(10**8)
    while cursor - position > 1:
        pair, remaining = int(np.int64(remaining % np.uint64(100))), remaining // np.uint64(100)
        tens, cursor = pair * 103 >> 10, cursor - 2
        store_byte(text, store_byte(text, cursor, _ZERO + tens), _ZERO + pair - 10 * tens)
    if cursor > position:
        store_byte(text, position, _ZERO + int(np.int64(remaining)))
    return position + digit_count
