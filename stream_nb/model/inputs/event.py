"""The compiled loop's current event, and the tokenization of its cells into entries."""

import math
import secrets

import numpy as np

from stream_nb.kernel.arrays import Bytes, Floats, Floats2, Ints, Ints2
from stream_nb.kernel.binary import add_wrapping, multiply_wrapping, reverse_bytes, shift_right
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    Vector,
    broadcast_scalar,
    load_vector,
    select_lanes,
    split_exponent,
    store_vector,
)
from stream_nb.kernel.structs import NativeStruct
from stream_nb.kernel.vector_math import compute_log
from stream_nb.kernel.words import (
    ONES,
    WORD_BYTES,
    find_first_byte,
    find_nul,
    load_padded_word,
    mask_range,
    to_lowercase,
)
from stream_nb.model.inputs.cells import MISSING, SINGLE
from stream_nb.model.inputs.text import BIGRAM_MARKER

# Symbols match by a 64-bit hash. It is never stored, so a random seed prevents crafted collisions.
SEED = secrets.randbits(63)
MAX_SYMBOL_BYTES = 256
_IS_WORD_BYTE = np.array(
    [byte >= 128 or chr(byte).isalnum() or chr(byte) == "_" for byte in range(256)]
)
_HYPHEN = ord("-")
_MARKER_LEAD, _LAST_MARKER = BIGRAM_MARKER.encode()
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))


class CurrentEvent(NativeStruct):
    """An entry is one category or token. Cell `i` has entries `firsts[i]` to `firsts[i + 1]`."""

    numbers: Floats
    inliers: Floats  # While the event is counted: `numbers`, with NaN for each outlier.
    inlier_buffer: Floats
    reset_source_address: int  # The `Gaussian` that this event made reset some moments, or 0.
    text: Bytes
    is_tokenized: Ints  # Per cell: whether a SINGLE symbol is text to tokenize.
    present: Ints
    firsts: Ints
    hashes: Ints
    amounts: Floats  # NaN for an entry that is not to be counted.
    spans: Ints2  # Start and end in `text`, and whether the entry is read in lower case.
    rows: Ints  # Scratch space for the kinds: one integer per entry.
    seed: int
    # An upper bound on the bytes needed to store every entry. N-grams overlap, so it can exceed the
    # length of `text`.
    entry_bytes: int

    class_count: int  # The number of classes learned so far.
    label: int
    weight: float
    is_counted: int  # For `has_capacity`: 0 if the event is only unlearned.
    # 1: each term goes to its own row of `terms`. 0: all are added into row 0.
    separates_terms: int
    terms: Floats2  # By term and class, padded.
    # By class, padded. A class's probability is proportional to exp(term 0) * factor * 2 **
    # exponent.
    factors: Floats
    exponents: Floats
    probe_scores: Floats  # Scratch space for the limit as alpha goes to 0.
    unseen: Ints  # Per feature: scored events that had a value no class has seen.
    outliers: Ints  # Per feature: learned events whose value was bounded.

    def __init__(self) -> None:
        super().__init__()
        self.seed = SEED
        self.reserve_text_capacity(256)

    def list_entries(self, cell: int, text: bytes) -> list[tuple[str, float]]:
        """Returns a cell's counted symbols and amounts. `text` must be that of the last event."""
        entries = slice(*self.firsts[cell : cell + 2])
        spans, amounts = self.spans[entries].tolist(), self.amounts[entries].tolist()
        return [
            (
                (text[start:end].lower() if lower else text[start:end]).decode(errors="replace"),
                amount,
            )
            for (start, end, lower), amount in zip(spans, amounts, strict=True)
            if not math.isnan(amount)
        ]

    def reserve_text_capacity(self, length: int) -> None:
        """Reserves capacity for an event with `length` bytes of text. An entry takes at least
        one."""
        if self.hashes is None or length > len(self.hashes):
            self.amounts = np.zeros(2 * length)
            self.spans = np.zeros((2 * length, 3), np.int64)
            self.rows = np.zeros(8 * length, np.int64)
            self.hashes = np.zeros(2 * length, np.int64)


@compile_inline
def add_to_term(event: CurrentEvent, term: int, first_class: int, values: Vector) -> None:
    index = (term * event.separates_terms, first_class)
    store_vector(event.terms, index, load_vector(event.terms, index) + values)


@compile_inline
def add_log_to_term(event: CurrentEvent, term: int, first_class: int, values: Vector) -> None:
    """Adds log(values). Unless terms are separate, it multiplies instead, which is faster."""
    if event.separates_terms:
        add_to_term(event, term, first_class, compute_log(values))
    else:
        multiply_probabilities(event, first_class, values, 0.0)
        add_to_term(
            event, 0, first_class, select_lanes(values > 0, broadcast_scalar(0.0), -math.inf)
        )


@compile_inline
def multiply_probabilities(
    event: CurrentEvent, first_class: int, factors: Vector, exponents: Vector
) -> None:
    mantissas, carried = split_exponent(load_vector(event.factors, (first_class,)) * factors)
    store_vector(event.factors, (first_class,), mantissas)
    store_vector(
        event.exponents,
        (first_class,),
        load_vector(event.exponents, (first_class,)) + exponents + carried,
    )


@compile_inline
def tokenize_cells(event: CurrentEvent, sizes: Ints, counts: Floats) -> None:
    text = event.text
    event.entry_bytes = len(text)
    start = entry = counted = 0
    for cell in range(len(sizes)):
        size = sizes[cell]
        event.present[cell] = size != MISSING
        for _ in range(1 if size == SINGLE else size):
            end = find_nul(text, start)
            if size != SINGLE:
                entry = _add_entry(event, entry, cell, start, end, 0, counts[counted])
                counted += 1
            elif event.is_tokenized[cell]:
                entry = _add_words(event, entry, cell, start, end)
            else:
                entry = _add_entry(event, entry, cell, start, end, _is_bool(text, start), 1.0)
            start = end + 1
        event.firsts[cell + 1] = entry


@compile_inline
def truncate_symbol(text: Bytes, start: int, end: int) -> int:
    """Returns the end of the symbol's whole characters within MAX_SYMBOL_BYTES."""
    if end - start > MAX_SYMBOL_BYTES:
        end = start + MAX_SYMBOL_BYTES
        while end > start and text[end] & 0xC0 == 0x80:
            end -= 1
    return end


@compile_inline
def exclude_number(event: CurrentEvent, column: int) -> None:
    """`numbers` is the caller's memory, so the inliers become a copy."""
    for index in range(len(event.numbers)):
        event.inlier_buffer[index] = math.nan if index == column else event.inliers[index]
    event.inliers = event.inlier_buffer


@compile_inline
def get_byte(text: Bytes, index: int, lower: int) -> int:
    return to_lowercase(text[index]) if lower else text[index]


@compile_inline
def hash_symbol(seed: int, cell: int, text: Bytes, start: int, end: int, lower: int) -> int:
    state = _hash_word(add_wrapping(seed, cell))
    while end - start >= WORD_BYTES:
        state = _hash_word(state ^ _load_big_endian(text, start, lower))
        start += WORD_BYTES
    if end > start:
        state ^= shift_right(_load_big_endian(text, start, lower), 64 - 8 * (end - start))
    return _hash_word(state)


@compile_inline
def _load_big_endian(text: Bytes, position: int, lower: int) -> int:
    word = load_padded_word(text, position)
    return reverse_bytes(to_lowercase(word) if lower else word)


@compile_inline
def _hash_word(value: int) -> int:
    value = multiply_wrapping(value ^ shift_right(value, 32), 0x2545F4914F6CDD1D)
    value = multiply_wrapping(value ^ shift_right(value, 29), 0x5851F42D4C957F2D)
    return value ^ shift_right(value, 32)


@compile_inline
def _add_entry(
    event: CurrentEvent, entry: int, cell: int, start: int, end: int, lower: int, amount: float
) -> int:
    end = truncate_symbol(event.text, start, end)
    event.hashes[entry] = hash_symbol(event.seed, cell, event.text, start, end, lower)
    event.amounts[entry] = amount
    spans = event.spans
    spans[entry, 0], spans[entry, 1], spans[entry, 2] = start, end, lower
    return entry + 1


@compile_inline
def _add_words(event: CurrentEvent, entry: int, cell: int, start: int, end: int) -> int:
    """A word is two or more characters, with hyphens allowed inside it."""
    text = event.text
    while start < end:
        if not _IS_WORD_BYTE[text[start]]:
            start += 1
            continue
        stop = _find_separator(text, start + 1)
        while text[stop - 1] == _HYPHEN:
            stop -= 1
        if text[start] == _MARKER_LEAD and text[start + 1] <= _LAST_MARKER:
            entry = _add_ngrams(event, entry, cell, start + 2, stop, text[start + 1] - 0x80)
        elif stop > _skip_character(text, start):
            entry = _add_entry(event, entry, cell, start, stop, 1, 1.0)
        start = stop
    return entry


@compile_inline
def _find_separator(text: Bytes, position: int) -> int:
    """Returns the position of the first byte that is neither a word byte nor a hyphen."""
    while True:
        word = load_padded_word(text, position)
        mask = mask_range(word | 0x20 * ONES, ord("a"), ord("z"))
        mask |= mask_range(word, ord("0"), ord("9")) | mask_range(word, ord("_"), ord("_"))
        mask |= mask_range(word, _HYPHEN, _HYPHEN) | word
        index = find_first_byte(~mask & ONES << 7)
        position += index
        if index < WORD_BYTES:
            return position


@compile_inline
def _add_ngrams(
    event: CurrentEvent, entry: int, cell: int, start: int, end: int, min_length: int
) -> int:
    """Adds each sequence of `min_length` characters, and each of one character more."""
    text = event.text
    while start < end:
        stop, length = start, 0
        while stop < end and length <= min_length:
            stop, length = _skip_character(text, stop), length + 1
            if length >= min_length:
                entry = _add_entry(event, entry, cell, start, stop, 0, 1.0)
                event.entry_bytes += stop - start + 1
        start = _skip_character(text, start)
    return entry


@compile_inline
def _skip_character(text: Bytes, index: int) -> int:
    lead = text[index]
    return index + 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


@compile_inline
def _is_bool(text: Bytes, start: int) -> int:
    word = to_lowercase(load_padded_word(text, start))
    return int((word & 2**40 - 1 == _TRUE) | (word & 2**48 - 1 == _FALSE))  # With the NUL.
