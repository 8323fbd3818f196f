"""The compiled conversions of numbers agree with Python's, bit for bit."""

import json
import math
from decimal import Decimal

import numba
import numpy as np
import pytest

from stream_nb.codecs.json.numbers import (
    INVALID,
    MAX_NUMBER_BYTES,
    parse_number,
    write_float,
    write_integer,
)
from stream_nb.records import BinaryColumn


@numba.njit
def parse_column(data, spans):
    return [parse_number(data, start, start + length) for start, length in spans]


@numba.njit
def write_lines(floats, integers):
    text, position = (
        np.full((MAX_NUMBER_BYTES + 1) * (len(floats) + len(integers)), 10, np.uint8),
        0,
    )
    for value in floats:
        position = write_float(text, position, value) + 1
    for integer in integers:
        position = write_integer(text, position, integer) + 1
    return text[:position]


def parse_texts(texts):
    """The value of each text that is one whole number, and None for the others."""
    column = BinaryColumn.from_list([text.encode() for text in texts])
    parsed = zip(parse_column(column.data, column.spans), column.spans.sum(axis=1), strict=True)
    return [
        value if end == expected_end != INVALID else None for (value, end), expected_end in parsed
    ]


def generate_floats(count):
    generator = np.random.default_rng(0)
    any_bits = generator.integers(2**63 - 2**52, size=count).view(np.float64)
    short = generator.integers(10**6, size=count) / 10.0 ** generator.integers(9, size=count)
    powers = [2.0**power for power in range(-1074, 1024)] + [
        float(f"1e{n}") for n in range(-323, 309)
    ]
    neighbours = [*np.nextafter(powers, 0), *np.nextafter(powers, np.inf)]
    return np.concatenate(
        [any_bits, generator.normal(size=count), short, powers, neighbours, [0.0]]
    )


@pytest.mark.parametrize("style", ["{!r}", "{:.17e}", "{:.25g}", "{:.3f}", "{:.9E}"])
def test_a_parsed_number_is_exact_or_left_to_the_general_parser(style):
    texts = [style.format(value) for value in generate_floats(20_000).tolist()]
    parsed = dict(zip(texts, parse_texts(texts), strict=True))
    converted = {
        text: value for text, value in parsed.items() if value is not None and not math.isnan(value)
    }
    assert converted == {text: float(text) for text in converted}
    assert len(converted) > 0.9 * len(parsed)


def test_numbers_next_to_a_rounding_boundary_are_never_misrounded():
    values = np.random.default_rng(1).lognormal(0, 30, 5_000).tolist() + [
        2.0**53 + 2 * n for n in range(9)
    ]
    midpoints = [
        (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2 for value in values
    ]
    texts = [f"{midpoint:.{digits}e}" for midpoint in midpoints for digits in (16, 17, 18, 19, 24)]
    for text, value in zip(texts, parse_texts(texts), strict=True):
        assert value == float(text) or math.isnan(value)


def test_text_outside_the_json_grammar_is_no_number():
    texts = [
        "",
        "-",
        "+1",
        "01",
        "-01",
        "1.",
        ".5",
        "1e",
        "1e+",
        "0x1",
        "1_0",
        "1.2.3",
        "1 ",
        "\u0661",
    ]
    assert parse_texts(texts) == [None] * len(texts)


def test_written_numbers_parse_back_exactly_and_are_short():
    floats = generate_floats(20_000)
    integers = np.array([0, -1, 2**63 - 1, *(10**n + step for n in range(19) for step in (-1, 0))])
    texts = write_lines(floats, integers).tobytes().decode().split()
    assert list(map(json.loads, texts)) == [*floats.tolist(), *integers.tolist()]
    simple = write_lines(np.array([0.0, 1.0, 0.5, 0.1, -0.37, 0.0003, 1e-7, 12.5]), integers[:0])
    assert simple.tobytes() == b"0.0\n1.0\n0.5\n0.1\n-0.37\n0.0003\n1.0e-7\n1.25e1\n"
