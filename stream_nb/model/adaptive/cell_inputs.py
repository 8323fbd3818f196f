"""The inputs of joint counts: the numbers, the categories, and each time's hour and weekday.

An input is identified by a hash of its feature's name, so all replicas agree on its codes.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.kernel.arrays import Floats, Ints, Ints2
from stream_nb.kernel.binary import multiply_wrapping
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.adaptive.derived import StatisticsByKey, hash_name
from stream_nb.model.adaptive.duplicates import DuplicateGroups, rebuild_groups
from stream_nb.model.inputs.event import CurrentEvent, hash_symbol
from stream_nb.model.kinds.binned import BINS, Binned
from stream_nb.model.kinds.counting import SymbolCounts
from stream_nb.model.kinds.datetime import get_hour, get_weekday

MAX_INPUTS = 64
MAX_CATEGORIES = 200  # A feature with more would leave every one of its cells nearly empty.
MIN_COPY_EVENTS = 30  # In fewer events, different features often give the same evidence.
NUMBER, CATEGORY, HOUR, WEEKDAY = range(4)
ABSENT = 0  # The code of an input that is not used for this event, and the key of no cell.


class Input(NamedTuple):
    salt: int
    input_type: int
    term: int
    column: int
    statistics_index: int  # In `Binned` or `SymbolCounts`.


SALT, INPUT_TYPE, TERM, COLUMN, STATISTICS_INDEX = range(len(Input._fields))


class CellInputs(NativeStruct):
    bins: Binned
    categories: SymbolCounts
    rows: Ints2  # A row per `Input`.

    # The current event, per input.
    is_usable: Ints  # 0 for a copy, and for a feature with no values or too many categories.
    codes: Ints  # A hash of its category or bin.
    values: Floats  # Its number, hour or weekday. It is 0 for a category, and if it is absent.

    def __init__(self, statistics: StatisticsByKey) -> None:
        super().__init__()
        for name, kind in (("bins", "binned"), ("categories", "categorical")):
            if (kind, 0) in statistics:
                setattr(self, name, statistics[kind, 0])
        self.rows = np.array(sorted(_list_inputs(statistics))[:MAX_INPUTS], np.int64)
        self.is_usable, self.codes = np.zeros((2, len(self.rows)), np.int64)
        self.values = np.zeros(len(self.rows))


def _list_inputs(statistics: StatisticsByKey) -> list[Input]:
    input_types = {"binned": [NUMBER], "categorical": [CATEGORY], "datetime": [HOUR, WEEKDAY]}
    return [
        Input(hash_name(name, input_type), input_type, stats.terms[f], stats.columns[f], f)
        for kind, types in input_types.items()
        if (stats := statistics.get((kind, 0)))
        for f, name in enumerate(stats.names)
        for input_type in types
    ]


def mix_hashes(values: Ints) -> Ints:
    """The finalizer of SplitMix64, without the sign bit."""
    mixed = np.ascontiguousarray(values).view(np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).view(np.int64)


@compile_inline
def read_inputs(
    inputs: CellInputs, event: CurrentEvent, duplicates: DuplicateGroups, tick: int
) -> bool:
    """Returns whether any input differs from the previous event's."""
    if duplicates.stale:
        rebuild_groups(duplicates)
    is_changed = False
    for i in range(len(inputs.rows)):
        salt, input_type, term, column, f = inputs.rows[i]
        code, value = ABSENT, 0.0
        is_usable = tick <= MIN_COPY_EVENTS or not 0 < duplicates.leaders[term] < term
        if input_type == CATEGORY:
            is_usable &= 0 < inputs.categories.distinct[f] <= MAX_CATEGORIES
            if is_usable and event.present[column]:
                start, end, is_lower = event.spans[event.firsts[column]]
                code = hash_symbol(salt, 0, event.text, start, end, is_lower) | 1
        else:
            is_usable &= input_type != NUMBER or inputs.bins.sample_counts[f] != 0
            if is_usable and not math.isnan(event.numbers[column]):
                value = event.numbers[column]
                if input_type == NUMBER:
                    level = _find_level(inputs.bins, f, value)
                elif input_type == HOUR:
                    value = get_hour(value)
                    level = int(value) // 3
                else:
                    value = get_weekday(value)
                    level = int(value) // 5
                code = multiply_wrapping(salt | 1, 2 * level + 1)
        is_changed |= (code != inputs.codes[i]) | (value != inputs.values[i])
        inputs.is_usable[i], inputs.codes[i], inputs.values[i] = is_usable, code, value
    return is_changed


@compile_inline
def _find_level(bins: Binned, f: int, value: float) -> int:
    """Returns the bin's rank out of BINS, which keeps its meaning while edges are provisional. The
    highest bin has a level for each doubling."""
    index, bin_count = bins.rows[f] - 1, bins.bins[f]
    level = index if bin_count == BINS else (2 * index + 1) * BINS // (2 * bin_count)
    if index and index == bin_count - 1:
        width = bins.edges[f, index - 1] - bins.edges[f, 0]
        excess = value - bins.edges[f, index - 1]
        level += (excess > width) + (excess > 3 * width) + (excess > 7 * width)
    return level
