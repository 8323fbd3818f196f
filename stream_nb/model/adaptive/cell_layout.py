"""Chooses the groups of inputs whose joint values are counted, and finds an event's cells.

A cell is one joint value of a group, identified by a 64-bit key. A group is one or two whole
inputs, or a level of a fern. Keys are stored, so a change to them needs a new format.
"""

from itertools import combinations_with_replacement

import numpy as np

from stream_nb.kernel.arrays import Ints, Ints2
from stream_nb.kernel.binary import add_wrapping, multiply_wrapping
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.adaptive.cell_inputs import ABSENT, SALT, CellInputs, mix_hashes
from stream_nb.model.adaptive.derived import StatisticsByKey
from stream_nb.model.adaptive.ferns import (
    FERN_COUNT,
    Ferns,
    find_fern_keys,
    get_input,
    get_new_positions,
    is_tested,
)

# An event has this many cells in each of three groups: pairs, shallow cells and deep cells.
GROUP_SIZE = FERN_COUNT
CELL_COUNT = 3 * GROUP_SIZE
MAX_PAIRS = 8 * GROUP_SIZE  # An unusable input's pairs are skipped, so there are more candidates.


class CellLayout(NativeStruct):
    inputs: CellInputs
    ferns: Ferns
    pairs: Ints2

    # The current event.
    keys: Ints  # Per cell.
    pair_indices: Ints  # Per cell of a pair: its row in `pairs`.

    def __init__(self, statistics: StatisticsByKey) -> None:
        super().__init__()
        self.inputs = CellInputs(statistics)
        self.ferns, salts = Ferns(self.inputs), self.inputs.rows[:, SALT]
        self.keys, self.pair_indices = (
            np.zeros(CELL_COUNT, np.int64),
            np.zeros(GROUP_SIZE, np.int64),
        )
        # Single inputs come last. The rest is sorted by a hash, so a new feature displaces few.
        pairs = np.array([*combinations_with_replacement(range(len(salts)), 2)])
        order = np.lexsort((mix_hashes(salts[pairs].sum(axis=1)), pairs[:, 0] == pairs[:, 1]))
        self.pairs = pairs[order[:MAX_PAIRS]]


@compile_inline
def find_cells(layout: CellLayout) -> None:
    """Computes `keys` and `pair_indices` from the inputs that `read_inputs` read."""
    codes, is_usable, keys = layout.inputs.codes, layout.inputs.is_usable, layout.keys
    for cell in range(GROUP_SIZE):
        keys[cell] = ABSENT
    cell = 0
    for pair in range(len(layout.pairs)):
        first, second = np.uint64(layout.pairs[pair, 0]), np.uint64(layout.pairs[pair, 1])
        # A pair with a missing value keeps its cell, since each cell has a term with a weight.
        if is_usable[first] and is_usable[second]:
            if codes[first] != ABSENT and codes[second] != ABSENT:
                keys[cell] = add_wrapping(multiply_wrapping(3, codes[first]), codes[second])
            layout.pair_indices[cell] = pair
            cell += 1
            if cell == GROUP_SIZE:
                break
    find_fern_keys(layout.ferns, keys[GROUP_SIZE:])


@compile_inline
def has_parent(cell: int) -> bool:
    """A deep cell's parent is the same fern's shallow cell."""
    return cell >= 2 * GROUP_SIZE


@compile_inline
def list_new_inputs(layout: CellLayout, cell: int, inputs: Ints) -> int:
    """Writes the inputs that a cell adds to its parent to `inputs`, and returns their number."""
    if cell < GROUP_SIZE:
        inputs[0], inputs[1] = layout.pairs[layout.pair_indices[cell]]
        return 2
    count = 0
    for position in get_new_positions(layout.ferns, cell - GROUP_SIZE):
        inputs[count] = get_input(layout.ferns, cell - GROUP_SIZE, position)
        count += is_tested(layout.ferns, inputs[count])
    return count
