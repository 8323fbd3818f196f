"""A summary of each input's distribution, from which the ferns choose their tests.

A test's bits are -log2 of the probability that two events have the same outcome. A revision moves
events to other cells, so after the first few a profile is revised only if its input has drifted.
"""

import math

import numpy as np

from stream_nb.definitions.options import MAX_EDGES
from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.structs import NativeStruct
from stream_nb.kernel.vector_math import sum_values
from stream_nb.model.adaptive.cell_inputs import (
    CATEGORY,
    HOUR,
    INPUT_TYPE,
    MAX_CATEGORIES,
    NUMBER,
    SALT,
    STATISTICS_INDEX,
    CellInputs,
)
from stream_nb.model.adaptive.derived import find_keys
from stream_nb.model.inputs.event import hash_symbol
from stream_nb.model.kinds.binned import TOTAL
from stream_nb.model.kinds.counting import SymbolCounts
from stream_nb.model.kinds.datetime import HOURS, WEEKDAYS
from stream_nb.model.kinds.statistics import Arrays, require_shapes
from stream_nb.model.kinds.symbol_table import sum_counts

QUANTILE_COUNT = 15
# A number has a threshold and its bits per quantile. A category has the same at every quantile:
# in place of a threshold, the code of its dominant value, or 0.
THRESHOLD, BITS = range(2)
DOMINANT_SHARE = 0.6
CODE_SHIFT = 20  # Shortens a hash, so that a sum of codes is exact as a float.
MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL = 8, 1024  # In events. The interval doubles.
INITIAL_REVISIONS = 6
# Drift: the share of values between a threshold and its quantile, or a category's change in bits.
MAX_SHARE_ERROR, MAX_BITS_ERROR = 0.25, 1.0
WEIGHT, SQUARES, MAX_WEIGHT, MAX_ROW = range(4)  # The columns of `category_sums`.


class InputProfiles(NativeStruct):
    inputs: CellInputs
    revisions: Ints  # Per input. Without any, it has no profile.
    tests: Floats3  # By input, THRESHOLD or BITS, and quantile.
    fresh_tests: Floats2  # Scratch: of one input, from its current counts.
    edges: Floats  # Scratch: of one input.
    shares: Floats  # Scratch: of its values up to each edge.
    category_sums: Floats2  # Scratch, by categorical feature: over its categories' weights.

    def __init__(self, inputs: CellInputs) -> None:
        super().__init__()
        self.inputs, self.revisions = inputs, np.zeros(len(inputs.rows), np.int64)
        self.tests = np.zeros((len(inputs.rows), 2, QUANTILE_COUNT))
        self.fresh_tests = np.zeros((2, QUANTILE_COUNT))
        self.edges, self.shares = np.zeros((2, MAX_EDGES))
        self.category_sums = np.zeros((len(inputs.categories.names) if inputs.categories else 0, 4))

    def export_arrays(self) -> Arrays:
        """Returns copies, since a closed delta segment outlives later revisions."""
        return {
            "inputs": self.inputs.rows[:, SALT].copy(),
            "revisions": self.revisions.copy(),
            "tests": self.tests.copy(),
        }

    @staticmethod
    def validate_arrays(arrays: Arrays) -> None:
        size = np.size(arrays.get("inputs", 0))
        require_shapes(arrays, np.int64, inputs=(size,), revisions=(size,))
        require_shapes(arrays, np.float64, tests=(size, 2, QUANTILE_COUNT))
        if arrays["tests"][:, BITS].min(initial=0) < 0:
            raise BadModel("the stored statistics are damaged: a test's bits are negative")

    def merge_arrays(self, arrays: Arrays) -> None:
        """Each input keeps the greater revision, so replicas agree in any order of merges."""
        indices = find_keys(self.inputs.rows[:, SALT], arrays["inputs"])
        for i, revision, tests in zip(indices, arrays["revisions"], arrays["tests"], strict=True):
            if i >= 0 and (revision, tests.tobytes()) > (
                self.revisions[i],
                self.tests[i].tobytes(),
            ):
                self.revisions[i], self.tests[i] = revision, tests


@compile_inline
def is_check_due(tick: int) -> bool:
    return tick % MIN_CHECK_INTERVAL == 0 and (
        tick & (tick - 1) == 0 or tick % MAX_CHECK_INTERVAL == 0
    )


@compile_inline
def revise_profiles(profiles: InputProfiles) -> None:
    inputs, fresh_tests = profiles.inputs, profiles.fresh_tests
    if len(profiles.category_sums):
        _sum_categories(inputs.categories, profiles.category_sums)
    for i in range(len(inputs.rows)):
        if inputs.rows[i, INPUT_TYPE] == CATEGORY:
            drift = _profile_category(profiles, i) / MAX_BITS_ERROR
        else:
            drift = _profile_number(profiles, i) / MAX_SHARE_ERROR
        # An input without values has NaN.
        if drift > 1 or (drift >= 0 and profiles.revisions[i] < INITIAL_REVISIONS):
            profiles.revisions[i] += 1
            for q in range(QUANTILE_COUNT):
                profiles.tests[i, THRESHOLD, q] = fresh_tests[THRESHOLD, q]
                profiles.tests[i, BITS, q] = fresh_tests[BITS, q] * inputs.is_usable[i]


@compile_inline
def _sum_categories(categories: SymbolCounts, sums: Floats2) -> None:
    for f in range(len(sums)):
        sums[f, WEIGHT] = sums[f, SQUARES] = sums[f, MAX_WEIGHT] = 0.0
    for row in range(categories.size):
        f = categories.owners[row]
        if categories.first_classes[row] == 0 and categories.distinct[f] <= MAX_CATEGORIES:
            weight = sum_counts(categories, row)
            sums[f, WEIGHT] += weight
            sums[f, SQUARES] += weight * weight
            if weight > sums[f, MAX_WEIGHT]:
                sums[f, MAX_WEIGHT], sums[f, MAX_ROW] = weight, row


@compile_inline
def _profile_category(profiles: InputProfiles, i: int) -> float:
    """Writes `fresh_tests`, and returns the change in bits."""
    inputs, categories, tests = profiles.inputs, profiles.inputs.categories, profiles.fresh_tests
    f = inputs.rows[i, STATISTICS_INDEX]
    sums, code, bits = profiles.category_sums[f], 0, 0.0
    if not categories.distinct[f]:
        return math.nan
    if inputs.is_usable[i] and sums[SQUARES] > 0:
        bits = max(math.log2(sums[WEIGHT] / sums[SQUARES] * sums[WEIGHT]), 0.0)
    if sums[MAX_WEIGHT] > DOMINANT_SHARE * sums[WEIGHT]:
        row = int(sums[MAX_ROW])
        start, end = categories.symbol_starts[row], categories.symbol_starts[row + 1] - 1
        code = hash_symbol(inputs.rows[i, SALT], 0, categories.symbol_bytes, start, end, 0)
    for q in range(QUANTILE_COUNT):
        tests[THRESHOLD, q], tests[BITS, q] = code >> CODE_SHIFT, bits
    return abs(bits - profiles.tests[i, BITS, 0])


@compile_inline
def _profile_number(profiles: InputProfiles, i: int) -> float:
    """Writes `fresh_tests`, with the edge nearest to each quantile. Returns the largest share of
    the values that is between an old threshold and its new one."""
    edge_count = _accumulate_shares(profiles, i)
    edges, shares, tests = profiles.edges, profiles.shares, profiles.fresh_tests
    nearest, max_error = 0, 0.0
    if not edge_count:
        return math.nan
    for q in range(QUANTILE_COUNT):
        quantile, old_share = (q + 1) / (QUANTILE_COUNT + 1), 0.0
        for edge in range(edge_count):
            if abs(shares[edge] - quantile) < abs(shares[nearest] - quantile):
                nearest = edge
            if edges[edge] <= profiles.tests[i, THRESHOLD, q]:
                old_share = shares[edge]
        share = shares[nearest]
        tests[THRESHOLD, q] = edges[nearest]
        tests[BITS, q] = max(-math.log2(share * share + (1 - share) * (1 - share)), 0.0)
        max_error = max(max_error, abs(share - old_share))
    return max_error


@compile_inline
def _accumulate_shares(profiles: InputProfiles, i: int) -> int:
    """Writes `edges` and `shares`, and returns their length. Times are assumed uniform."""
    bins, (_, input_type, _, _, f) = profiles.inputs.bins, profiles.inputs.rows[i]
    if input_type != NUMBER:
        value_count = HOURS if input_type == HOUR else WEEKDAYS
        for edge in range(value_count):
            profiles.edges[edge], profiles.shares[edge] = edge, (edge + 1) / value_count
        return value_count - 1
    total, cumulative = sum_values(bins.counts[f, TOTAL]), 0.0
    for edge in range(bins.bins[f] - 1):
        cumulative += sum_values(bins.counts[f, edge + 1])
        profiles.edges[edge], profiles.shares[edge] = bins.edges[f, edge], cumulative / total
    return bins.bins[f] - 1 if total > 0 else 0
