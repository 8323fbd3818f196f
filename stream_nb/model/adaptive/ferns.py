"""Ferns: pseudo-random sequences of tests, each of which takes a category whole or compares a
number with a quantile. A fern has a cell per level, whose tests are the first few bits' worth.

A cell's key is the sum of its tests' codes. A low number and a dominant category add nothing, so
most events stay in their cells when a revised profile gives a cell a test more or less.
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2, Ints, Ints2, allocate_aligned
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import VECTOR_WIDTH, load_vector, select_lanes, store_vector
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.adaptive.cell_inputs import (
    ABSENT,
    CATEGORY,
    INPUT_TYPE,
    SALT,
    CellInputs,
    mix_hashes,
)
from stream_nb.model.adaptive.input_profiles import (
    BITS,
    CODE_SHIFT,
    QUANTILE_COUNT,
    THRESHOLD,
    InputProfiles,
)

FERN_COUNT = 2 * VECTOR_WIDTH
# Per cell: first every fern's shallow cell, then the deep ones. Their sizes vary, since the best
# one depends on the data and grows with the stream.
CELL_BITS = np.concatenate([np.linspace(4, 8, FERN_COUNT), np.linspace(9, 13, FERN_COUNT)])
# A fern has several tests of each number. With few inputs it needs more, to reach its bits.
MIN_TESTS, MIN_SPLITS, MAX_SPLITS = 24, 2, 8
EXCLUDED = math.inf  # The threshold of a test that a cell does not have.
MISSING = np.finfo(float).max  # It exceeds every other threshold.


class Ferns(NativeStruct):
    inputs: CellInputs
    profiles: InputProfiles
    test_inputs: Ints  # Per test. Tests are sorted by input.
    orders: Ints2  # Per fern: the tests in its order.
    quantiles: Ints2  # By fern and test.
    initial_keys: Floats  # Per cell.

    # Derived from the profiles.
    is_stale: int
    thresholds: Floats2  # By test and cell.
    test_counts: Ints  # Per cell: how many of its fern's tests it has.

    sums: Floats  # Scratch, per cell.

    def __init__(self, inputs: CellInputs) -> None:
        super().__init__()
        self.inputs, self.profiles, self.is_stale = inputs, InputProfiles(inputs), 1
        split_count = np.clip(math.ceil(MIN_TESTS / len(inputs.rows)), MIN_SPLITS, MAX_SPLITS)
        is_category = inputs.rows[:, [INPUT_TYPE]] == CATEGORY
        test_inputs, splits = np.nonzero(
            np.arange(split_count) < np.where(is_category, 1, split_count)
        )
        self.test_inputs = test_inputs.copy()
        # Tests are sorted by a hash, so a new feature leaves the others in order.
        hashes = mix_hashes(inputs.rows[test_inputs, SALT] + np.arange(FERN_COUNT)[:, None])
        self.orders = np.argsort(mix_hashes(hashes + splits), axis=1)
        offsets = splits * QUANTILE_COUNT // split_count
        self.quantiles = (hashes % QUANTILE_COUNT + offsets) % QUANTILE_COUNT
        cells = np.arange(len(CELL_BITS))
        self.initial_keys = (mix_hashes(cells + 1) >> CODE_SHIFT).astype(float)
        self.thresholds = allocate_aligned((len(test_inputs), len(cells)))
        self.test_counts, self.sums = np.zeros_like(cells), allocate_aligned((len(cells),))


@compile_inline
def assign_tests(ferns: Ferns) -> None:
    """Gives each cell the tests that come closest to its bits."""
    profiles = ferns.profiles
    for cell in range(len(CELL_BITS)):
        fern, total_bits, ferns.test_counts[cell] = cell % FERN_COUNT, 0.0, 0
        for test in ferns.orders[fern]:
            i, q = ferns.test_inputs[test], ferns.quantiles[fern, test]
            bits, threshold = profiles.tests[i, BITS, q], profiles.tests[i, THRESHOLD, q]
            is_included = total_bits + bits / 2 < CELL_BITS[cell]
            if ferns.inputs.rows[i, INPUT_TYPE] == CATEGORY:
                threshold = -math.inf
            ferns.thresholds[test, cell] = threshold if is_included else EXCLUDED
            ferns.test_counts[cell] += is_included
            total_bits += bits
    ferns.is_stale = 0


@compile_inline
def find_fern_keys(ferns: Ferns, keys: Ints) -> None:
    """Writes the keys for the inputs that `read_inputs` read. A cell is ABSENT if it adds no
    present input to its parent."""
    inputs, profiles, sums = ferns.inputs, ferns.profiles, ferns.sums
    for cell in range(0, len(CELL_BITS), VECTOR_WIDTH):
        store_vector(sums, (cell,), load_vector(ferns.initial_keys, (cell,)))
    are_all_tested = True
    for test in range(len(ferns.test_inputs)):
        i = ferns.test_inputs[test]
        are_all_tested &= is_tested(ferns, i)
        if not (inputs.is_usable[i] and profiles.revisions[i]):
            continue
        value, code = inputs.values[i], inputs.rows[i, SALT] >> CODE_SHIFT
        if inputs.codes[i] == ABSENT:
            value, code = MISSING, -code
        elif inputs.rows[i, INPUT_TYPE] == CATEGORY:
            code = inputs.codes[i] >> CODE_SHIFT
            code *= code != profiles.tests[i, THRESHOLD, 0]
        for cell in range(0, len(CELL_BITS), VECTOR_WIDTH):
            codes = select_lanes(load_vector(ferns.thresholds, (test, cell)) < value, code, 0.0)
            store_vector(sums, (cell,), load_vector(sums, (cell,)) + codes)
    for cell in range(len(CELL_BITS)):
        keys[cell] = ABSENT
        for position in get_new_positions(ferns, cell):
            if are_all_tested or is_tested(ferns, get_input(ferns, cell, position)):
                keys[cell] = int(sums[cell])
                break


@compile_inline
def get_new_positions(ferns: Ferns, cell: int) -> range:
    """Returns the positions in its fern of the tests that a cell adds to its parent."""
    start = ferns.test_counts[cell - FERN_COUNT] if cell >= FERN_COUNT else 0
    return range(start, ferns.test_counts[cell])


@compile_inline
def get_input(ferns: Ferns, cell: int, position: int) -> int:
    return ferns.test_inputs[np.uint64(ferns.orders[cell % FERN_COUNT, np.uint64(position)])]


@compile_inline
def is_tested(ferns: Ferns, i: int) -> bool:
    return ferns.inputs.codes[np.uint64(i)] != ABSENT and ferns.profiles.revisions[np.uint64(i)] > 0
