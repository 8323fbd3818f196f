"""Text that is read a word at a time gives the results of a loop over its bytes."""

import numpy as np
import pytest

from stream_nb.kernel import words
from stream_nb.kernel.compiler import compile_entry

pytestmark = pytest.mark.bounds


@compile_entry
def scan_text(text, start):
    word = words.load_padded_word(text, start)
    return words.find_nul(text, start), words.to_lowercase(word), words.mask_range(word, 48, 57)


@compile_entry
def compare_ranges(text, first_start, second_start, length):
    return words.are_bytes_equal(text, first_start, second_start, length)


@pytest.mark.parametrize("length", range(20))
def test_every_byte_is_classified_at_every_position(length):
    for byte in range(1, 256):
        text = bytes([byte] * length) + b"\0"
        for start in range(len(text)):
            end, lowercase, digit_mask = scan_text(np.frombuffer(text, np.uint8), start)
            expected = text[start : start + 8].ljust(8, b"\0")
            assert end == length
            assert lowercase.to_bytes(8, "little", signed=True) == expected.lower()
            expected_mask = bytes(0x80 * (48 <= value <= 57) for value in expected)
            assert digit_mask.to_bytes(8, "little", signed=True) == expected_mask


@pytest.mark.parametrize("length", range(1, 20))
def test_ranges_differ_only_within_their_length(length):
    for index in range(20):
        text = np.zeros(40, np.uint8)
        text[20 + index] = 0x80
        assert compare_ranges(text, 0, 20, length) == (index >= length)
