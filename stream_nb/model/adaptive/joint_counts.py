"""Class counts for joint values of features, and a logistic regression on the same cells.

lift(c) = (count(c) + SMOOTHING) / (the count that the cell's parent predicts + SMOOTHING)
cell score(c) = rate * Σ gradient / √(INITIAL_SQUARES + Σ gradient²)

A cell's parent is its fern's shallow cell, or else the prior. The cell scores are AdaGrad
in its dual averaging form, whose state is two sums, so it merges and decays as counts do.
"""

import math
from typing import Any, ClassVar, cast

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import (
    Floats,
    Floats2,
    Floats3,
    Ints,
    allocate_aligned,
    select_smallest,
)
from stream_nb.kernel.compiler import compile_inline, invoke_callback, prefetch_row
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    compute_sqrt,
    load_vector,
    pad_length,
    reduce_sum,
    store_vector,
)
from stream_nb.kernel.structs import make_address_cast
from stream_nb.kernel.vector_math import compute_log, sum_values
from stream_nb.model.adaptive.blend import CELL_SCORES, DEEP_CELLS, PAIRS, SHALLOW_CELLS, UNBLENDED
from stream_nb.model.adaptive.cell_inputs import ABSENT, TERM, read_inputs
from stream_nb.model.adaptive.cell_layout import (
    CELL_COUNT,
    GROUP_SIZE,
    CellLayout,
    find_cells,
    has_parent,
    list_new_inputs,
)
from stream_nb.model.adaptive.cell_table import (
    COUNT,
    GRADIENT,
    NO_ROW,
    SQUARES,
    CellTable,
    find_row,
    get_first_slot,
    prefetch_cell,
)
from stream_nb.model.adaptive.derived import Interaction, StatisticsByKey
from stream_nb.model.adaptive.ferns import assign_tests
from stream_nb.model.adaptive.input_profiles import InputProfiles, is_check_due, revise_profiles
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.kinds.prior import Prior
from stream_nb.model.kinds.statistics import (
    STALE,
    Arrays,
    FeatureStatistics,
    add_weights,
    require_shapes,
    subtract_weight,
)
from stream_nb.model.softmax import to_probabilities

SMOOTHING = 0.2
# Many events share a pair's cell, so at a higher rate the steps of several workers would overshoot.
PAIR_RATE, FERN_RATE = 0.07, 0.18
INITIAL_SQUARES = 0.1
LIFT_SCALE, SCORE_SCALE = 1 / 8, 1 / 2  # They keep typical evidence clear of its limit.
MAX_CELLS, MAX_VALUES = 2**17, 2**22  # A table has at most MAX_VALUES cells times classes.
MIN_CAPACITY = 1024
MAX_GRADIENT_WEIGHT = 4.0  # A heavier event would saturate the cell scores.
# The terms: one per group of cells, the cell scores, and one per pair. A rare class may show in a
# single pair, which the sum of all pairs would dilute.
SCORE_TERM, FIRST_PAIR_TERM = 3, 4


class JointCounts(Interaction):
    components = (
        PAIRS,
        SHALLOW_CELLS,
        DEEP_CELLS,
        CELL_SCORES,
        *range(UNBLENDED, UNBLENDED + GROUP_SIZE),
    )
    signed_arrays = ("values", "tests")
    class_axes: ClassVar = {"values": 2}

    revise_address: int
    layout: CellLayout
    table: CellTable
    prior: Prior
    source_address: int  # Whose cells and gradients it adds: its own, or in a delta the model's.

    # The current event.
    rows: Ints  # Per cell.
    gathered: Floats3  # By statistic, class and cell: a copy of the cells' rows.
    has_subtracted: int  # 1 after `unlearn`, which leaves in `gathered` what it subtracted.
    gathered_epoch: int  # STALE once the table has changed.
    gradients: Floats  # Of the regression's log likelihood, by class.
    lifts: Floats2  # By class and cell.
    parents: Floats2  # Scratch, by class and fern: the posterior in the parent cell.
    cell_values: Floats  # Scratch.
    new_inputs: Ints  # Scratch.

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.source_address = self.address
        self.rows = np.zeros(CELL_COUNT, np.int64)
        self.revise_address = self._compile(_revise_ferns)
        self.table = CellTable(0, 0)

    def bind_sources(self, schema: FeatureSchema, statistics: StatisticsByKey) -> None:
        old_layout, self.layout = self.layout, CellLayout(statistics)
        if old_layout:
            self.layout.ferns.profiles.merge_arrays(old_layout.ferns.profiles.export_arrays())
        self.new_inputs = np.zeros(len(self.layout.ferns.test_inputs) + 2, np.int64)
        self.prior = cast(Prior, statistics["prior", 0])
        self.input_terms = self.layout.inputs.rows[:, TERM].copy()

    def set_source(self, source: FeatureStatistics) -> None:
        super().set_source(source)
        self.source_address = source.address

    def resize(self, class_count: int) -> None:
        super().resize(class_count)
        self.gathered = allocate_aligned((3, class_count, CELL_COUNT))
        self.lifts, self.gathered_epoch = allocate_aligned((class_count, CELL_COUNT)), STALE
        self.gradients = allocate_aligned((pad_length(class_count),))
        self.parents = allocate_aligned((class_count, GROUP_SIZE))
        self.cell_values = allocate_aligned((GROUP_SIZE,))
        if class_count != self.table.values.shape[2]:
            self._rebuild_table(0, class_count)

    def reserve_capacity(self, event: CurrentEvent) -> None:
        if self.table.size + CELL_COUNT > len(self.table.keys):
            self._rebuild_table(0, self.table.values.shape[2])

    def has_capacity(self, event: CurrentEvent) -> int:
        return self.table.size + CELL_COUNT <= len(self.table.keys)

    def score(self, event: CurrentEvent) -> int:
        _gather_cells(self, event)
        _compute_lifts(self, event.class_count)
        for c in range(event.class_count):
            for term in range(SCORE_TERM):
                log_lift = _sum_log_lifts(self, c, term * GROUP_SIZE, (term + 1) * GROUP_SIZE)
                event.terms[self.terms[term], c] = LIFT_SCALE * log_lift
            event.terms[self.terms[SCORE_TERM], c] = SCORE_SCALE * _sum_cell_scores(self, c)
            _write_pair_terms(self, event, c)
        if self.explains:
            _write_contributions(self, event.class_count)
        return 0

    def learn(self, event: CurrentEvent) -> int:
        source = _cast_joint_counts(self.source_address)
        table = self.table
        class_count = event.class_count
        if not self.is_delta:
            _compute_gradients(self, event)
        keys = source.layout.keys
        rows = self.rows
        values = table.values
        gradients = source.gradients
        weight, label = event.weight * self.weight_scale, np.uint64(event.label)
        if source.has_subtracted:
            _record_subtraction(self, source, class_count)
            return 0
        for cell in range(CELL_COUNT if self.is_delta else 0):
            prefetch_row(table.slots, get_first_slot(table, keys[cell]))
        for cell in range(CELL_COUNT):
            if keys[cell] == ABSENT:
                continue
            row = np.uint64(rows[cell])
            if row == NO_ROW:  # In a delta, every row is.
                row = np.uint64(find_row(table, keys[cell], True))
            values[row, COUNT, label] += weight
            for c in range(class_count):
                gradient = gradients[c]
                values[row, GRADIENT, c] += weight * gradient
                values[row, SQUARES, c] += weight * gradient * gradient
        if not self.is_delta and is_check_due(self.tick):
            invoke_callback(self.revise_address, self, event)
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        """It subtracts the gradient of the current scores. If the event is then learned with
        another label, the predicted probabilities nearly cancel and only the label moves."""
        _compute_gradients(self, event)
        weight, gradients, label = -event.weight * self.weight_scale, self.gradients, event.label
        gathered, self.has_subtracted = self.gathered, 1
        for cell in range(CELL_COUNT):
            values = self.table.values[self.rows[cell]]
            values[COUNT, label] = subtract_weight(values[COUNT, label], weight)
            has_weight = sum_values(values[COUNT]) > 0
            for c in range(event.class_count):
                squares = subtract_weight(values[SQUARES, c], weight * gradients[c] ** 2)
                values[GRADIENT, c] = (values[GRADIENT, c] - weight * gradients[c]) * has_weight
                values[SQUARES, c] = squares * has_weight
                for statistic in range(3):
                    gathered[statistic, c, cell] -= values[statistic, c]
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        keys, values = self.table.get_cells()
        profiles = (self._source or self).layout.ferns.profiles
        return {"keys": keys, "values": values[:, :, :class_count]} | profiles.export_arrays()

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        cell_count = len(arrays["keys"])
        require_shapes(arrays, np.int64, keys=(cell_count,))
        require_shapes(arrays, np.float64, values=(cell_count, 3, class_count))
        if arrays["values"][:, COUNT::SQUARES].min(initial=0) < 0:
            raise BadModel("the stored statistics are damaged: a joint count is negative")
        InputProfiles.validate_arrays(arrays)

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        self.layout.ferns.profiles.merge_arrays(arrays)
        self.layout.ferns.is_stale = 1
        keys, class_count = arrays["keys"], self.table.values.shape[2]
        if scale > 0:
            new_count = np.count_nonzero(self.table.find_rows(keys, inserts=False) == NO_ROW)
            if self.table.size + new_count > len(self.table.keys):
                self._rebuild_table(int(new_count), class_count)
        rows = self.table.find_rows(keys, inserts=scale > 0)
        amounts = np.zeros((len(keys), 3, class_count))
        amounts[:, :, classes] = arrays["values"] * scale
        old = self.table.values[rows]
        values = old + amounts
        if scale < 0:
            values[:, COUNT::SQUARES] = add_weights(old, amounts)[:, COUNT::SQUARES]
            values[~values[:, COUNT].any(axis=1)] = 0
        self.table.values[rows], self.gathered_epoch = values, STALE

    def _rebuild_table(self, new_count: int, class_count: int) -> None:
        """Reserves capacity for `new_count` more cells, by doubling. At the limit it evicts
        the half of the cells that have the least weight instead."""
        old_table, weights = self.table, self.table.sum_counts()
        # In a delta of subtractions, a cell without weight can still have gradients.
        rows = np.arange(1, old_table.size) if self.is_delta else np.flatnonzero(weights)
        limit = max(min(MAX_CELLS, MAX_VALUES // class_count), MIN_CAPACITY)
        if not self.is_delta and len(rows) > 0.75 * limit:
            rows = np.flatnonzero(~select_smallest(weights, len(weights) - limit // 2))
        required = len(rows) + new_count + CELL_COUNT
        capacity = max(2 * required, MIN_CAPACITY)
        capacity = capacity if self.is_delta else max(min(capacity, limit), required)
        self.table = CellTable(capacity, class_count)
        self.table.copy_rows(old_table, rows)
        self.decayed_weights, self.gathered_epoch = self.table.values.reshape(-1), STALE


_cast_joint_counts: Any = make_address_cast(JointCounts)


def _revise_ferns(stats: JointCounts, event: CurrentEvent) -> int:
    revise_profiles(stats.layout.ferns.profiles)
    stats.layout.ferns.is_stale = 1
    return 0


@compile_inline
def _gather_cells(stats: JointCounts, event: CurrentEvent) -> None:
    """An event that is learned right after it is scored is gathered only once."""
    layout, table = stats.layout, stats.table
    if (
        not read_inputs(layout.inputs, event, stats.duplicates, stats.tick)
        and stats.gathered_epoch == stats.epoch
    ):
        return
    if layout.ferns.is_stale:
        assign_tests(layout.ferns)
    find_cells(layout)
    keys, rows = layout.keys, stats.rows
    for cell in range(CELL_COUNT):
        prefetch_row(table.slots, get_first_slot(table, keys[cell]))
    for cell in range(CELL_COUNT):
        rows[cell] = row = find_row(table, keys[cell], False)
        prefetch_cell(table, row)
    _copy_cells(table.values, rows, stats.gathered)
    stats.gathered_epoch = stats.epoch


@compile_inline
def _copy_cells(values: Floats3, rows: Ints, gathered: Floats3) -> None:
    for c in range(values.shape[2]):
        for cell in range(CELL_COUNT):
            source = np.uint64(rows[cell])
            gathered[COUNT, c, cell] = values[source, COUNT, c]
            gathered[GRADIENT, c, cell] = values[source, GRADIENT, c]
            gathered[SQUARES, c, cell] = values[source, SQUARES, c]


@compile_inline
def _compute_cell_scores(stats: JointCounts, c: int, cell: int) -> Vector:
    scale, squares = stats.weight_scale, load_vector(stats.gathered, (SQUARES, c, cell))
    gradients = load_vector(stats.gathered, (GRADIENT, c, cell))
    rate = PAIR_RATE if cell < GROUP_SIZE else FERN_RATE
    return rate * gradients / compute_sqrt(scale * (INITIAL_SQUARES * scale + squares))


@compile_inline
def _sum_cell_scores(stats: JointCounts, c: int) -> float:
    sums = broadcast_scalar(0.0)
    for cell in range(0, CELL_COUNT, VECTOR_WIDTH):
        sums += _compute_cell_scores(stats, c, cell)
    return reduce_sum(sums)


@compile_inline
def _compute_gradients(stats: JointCounts, event: CurrentEvent) -> None:
    """The regression corrects the ferns' mean log posterior. Starting from the counts leaves less
    error for several workers to correct at the same time. The caller then changes the table."""
    _gather_cells(stats, event)
    _compute_lifts(stats, event.class_count)
    gradients, stats.gathered_epoch, stats.has_subtracted = stats.gradients, STALE, 0
    for c in range(event.class_count):
        log_prior = math.log(stats.prior.counts[c] + stats.weight_scale)
        log_lift = _sum_log_lifts(stats, c, GROUP_SIZE, CELL_COUNT) / GROUP_SIZE
        gradients[c] = log_prior + log_lift + _sum_cell_scores(stats, c)
    to_probabilities(gradients, event.class_count)
    scale = min(1.0, MAX_GRADIENT_WEIGHT / abs(event.weight))
    for c in range(event.class_count):
        gradients[c] = scale * ((c == event.label) - gradients[c])


@compile_inline
def _record_subtraction(delta: JointCounts, source: JointCounts, class_count: int) -> None:
    scale = delta.weight_scale / source.weight_scale
    for cell in range(CELL_COUNT):
        if source.rows[cell] != NO_ROW:
            row = find_row(delta.table, source.layout.keys[cell], True)
            for statistic in range(3):
                for c in range(class_count):
                    delta.table.values[row, statistic, c] += (
                        scale * source.gathered[statistic, c, cell]
                    )


@compile_inline
def _compute_lifts(stats: JointCounts, class_count: int) -> None:
    gathered, parents = stats.gathered, stats.parents
    smoothing = SMOOTHING * stats.weight_scale
    for cell in range(0, CELL_COUNT, VECTOR_WIDTH):
        fern = cell % GROUP_SIZE
        weights, parent_sums = broadcast_scalar(0.0), broadcast_scalar(1e-300)
        for c in range(class_count):
            if not has_parent(cell):
                store_vector(parents, (c, fern), broadcast_scalar(stats.prior.counts[c]))
            weights += load_vector(gathered, (COUNT, c, cell))
            parent_sums += load_vector(parents, (c, fern))
        inverse_sums = 1 / parent_sums
        for c in range(class_count):
            shares = load_vector(parents, (c, fern)) * inverse_sums
            counts = load_vector(gathered, (COUNT, c, cell))
            lifts = (counts + smoothing) / (weights * shares + smoothing)
            store_vector(parents, (c, fern), shares * lifts)
            store_vector(stats.lifts, (c, cell), lifts)


@compile_inline
def _sum_log_lifts(stats: JointCounts, c: int, start: int, end: int) -> float:
    products = broadcast_scalar(1.0)
    for cell in range(start, end, VECTOR_WIDTH):
        products *= load_vector(stats.lifts, (c, cell))
    return reduce_sum(compute_log(products))


@compile_inline
def _write_pair_terms(stats: JointCounts, event: CurrentEvent, c: int) -> None:
    for cell in range(0, GROUP_SIZE, VECTOR_WIDTH):
        store_vector(stats.cell_values, (cell,), compute_log(load_vector(stats.lifts, (c, cell))))
    for cell in range(GROUP_SIZE):
        event.terms[np.uint64(stats.terms[FIRST_PAIR_TERM + cell]), c] = stats.cell_values[cell]


@compile_inline
def _write_contributions(stats: JointCounts, class_count: int) -> None:
    """Divides each cell's evidence equally among the inputs that it adds to its parent."""
    contributions, inputs, scores = stats.contributions, stats.new_inputs, stats.cell_values
    for term in range(len(contributions)):
        for index in range(contributions.shape[1]):
            for c in range(class_count):
                contributions[term, index, c] = 0.0
    for cell in range(CELL_COUNT):
        if stats.rows[cell] == NO_ROW:
            continue
        term, lane = cell // GROUP_SIZE, cell % VECTOR_WIDTH
        input_count = list_new_inputs(stats.layout, cell, inputs)
        for c in range(class_count):
            store_vector(scores, (0,), _compute_cell_scores(stats, c, cell - lane))
            log_lift = math.log(stats.lifts[c, cell])
            for index in inputs[:input_count]:
                contributions[term, index, c] += LIFT_SCALE * log_lift / input_count
                if cell < GROUP_SIZE:
                    contributions[FIRST_PAIR_TERM + cell, index, c] += log_lift / input_count
                contributions[SCORE_TERM, index, c] += SCORE_SCALE * scores[lane] / input_count
