"""The base of the symbolic kinds: counts per symbol and class, and their totals."""

import math
from collections.abc import Hashable, Sequence
from typing import ClassVar

import numpy as np

from stream_nb.definitions.kinds import get_limit_option
from stream_nb.errors import BadModel
from stream_nb.kernel import ragged
from stream_nb.kernel.arrays import Floats, Floats2, Ints, grow_array, select_smallest
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.kernel.simd import VECTOR_WIDTH, Vector, load_masked, select_lanes, store_masked
from stream_nb.kernel.structs import make_address_cast
from stream_nb.model.inputs.cells import Feature, join_symbols
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.kinds.outliers import (
    DOCUMENT_GROWTH,
    MIN_BOUNDED_LENGTH,
    get_document_limit,
    measure_document,
    shorten_document,
)
from stream_nb.model.kinds.statistics import (
    DROPPED,
    Arrays,
    add_weights,
    require_indices,
    require_shapes,
    subtract_weight,
)
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    SymbolTable,
    find_head_row,
    get_or_insert_block,
    get_or_insert_entry,
    release_if_empty,
)
from stream_nb.model.summaries import Counts

EVICTED_SHARE = 1 / 4  # Of a full feature's symbols. Evicting many at once amortizes the cost.
NO_FEATURE = -1
type SmoothingInputs = tuple[Floats2, Floats, int]  # Counts, totals and the number of outcomes.


class SymbolCounts(SymbolTable):
    class_axes: ClassVar = {"totals": 1}
    totals_are_events: ClassVar[bool] = False
    is_complement: ClassVar[bool] = False

    totals: Floats2  # By feature and class.
    overflow: Floats
    has_documents: int
    max_lengths: Floats  # Per feature: the length of its longest document.
    full_feature: int  # The feature for which `has_capacity` last required an eviction.

    def add_features(
        self, features: Sequence[Feature], indices: Sequence[tuple[int, int, int]]
    ) -> None:
        super().add_features(features, indices)
        self.limit = getattr(self.options, get_limit_option(features[0].kind))
        self.has_documents, self.full_feature = int(features[0].value_type == "tokens"), NO_FEATURE

    def resize(self, class_count: int) -> None:
        super().resize(class_count)
        features = len(self.names)
        self.totals = grow_array(self.totals, (features, class_count))
        self.decayed_weights = self.totals.reshape(-1)
        self.overflow = grow_array(self.overflow, (features,))
        self.max_lengths = grow_array(self.max_lengths, (features,))

    def reserve_capacity(self, event: CurrentEvent) -> None:
        if (feature := self.full_feature) != NO_FEATURE and self.distinct[feature] >= self.limit:
            self._evict_symbols(feature)
        self.full_feature = NO_FEATURE
        self.reserve_rows(2 * event.firsts[-1], event.entry_bytes)

    def has_capacity(self, event: CurrentEvent) -> int:
        for f in range(len(self.columns) if self.size > self.limit and event.is_counted else 0):
            cell = self.columns[f]
            if self.distinct[f] >= self.limit:
                for e in range(event.firsts[cell], event.firsts[cell + 1]):
                    if find_head_row(self, event.hashes[e]) == UNKNOWN_ROW:
                        self.full_feature = f
                        return False
        text_bytes = self.symbol_starts[self.size] + event.entry_bytes
        # An entry takes at most a head row and a row for its class's block.
        has_rows = self.size + 2 * event.firsts[-1] <= len(self.counts)
        return has_rows and text_bytes <= len(self.symbol_bytes)

    def learn(self, event: CurrentEvent) -> int:
        c, weight = event.label, event.weight * self.weight_scale
        for f in range(len(self.columns)):
            cell, total = self.columns[f], 0.0
            if self.has_documents:
                bound_document(self, event, f, True)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                amount = event.amounts[np.uint64(e)]
                if math.isnan(amount):
                    continue
                row = get_or_insert_entry(self, event, f, e)
                if row == UNKNOWN_ROW:
                    self.overflow[f] += amount * event.weight
                else:
                    row = get_or_insert_block(self, row, c)
                    self.counts[np.uint64(row), np.uint64(c % VECTOR_WIDTH)] += amount * weight
                    total += amount * weight
            self.totals[f, c] += total
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        c, lane, weight = event.label, event.label % VECTOR_WIDTH, -event.weight * self.weight_scale
        for f in range(len(self.columns)):
            cell, total = self.columns[f], 0.0
            if self.has_documents:
                bound_document(self, event, f, True)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                head_row = find_head_row(self, event.hashes[e])
                if head_row != UNKNOWN_ROW and not math.isnan(event.amounts[e]):
                    row = get_or_insert_block(self, head_row, c)
                    old = self.counts[row, lane]
                    self.counts[row, lane] = subtract_weight(old, event.amounts[e] * weight)
                    total += old - self.counts[row, lane]
                    release_if_empty(self, head_row)
            self.totals[f, c] = subtract_weight(self.totals[f, c], total)
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        counts = self.get_current_counts(slice(self.size))
        rows, lanes = np.nonzero(counts)
        is_head = self.first_classes[: self.size] == 0
        symbol_bytes = self.symbol_bytes[: self.symbol_starts[self.size]]
        if self.released_count:
            symbol_bytes, _ = ragged.take_rows(
                symbol_bytes, self.symbol_starts, np.flatnonzero(is_head)
            )
        cells: Arrays = {
            "rows": (np.cumsum(is_head, dtype=np.int32) - 1)[self.head_rows[rows]],
            "classes": self.first_classes[rows] + lanes.astype(np.int32),
            "counts": counts[rows, lanes],
        }
        if class_count > VECTOR_WIDTH:  # The order in which blocks were added must not show.
            order = np.lexsort((cells["classes"], cells["rows"]))
            cells = {name: array[order] for name, array in cells.items()}
        return cells | {
            "spelling": symbol_bytes,
            "owners": self.owners[: self.size][is_head],
            "totals": self.totals[:, :class_count],
            "overflow": self.overflow,
            "max_lengths": self.max_lengths,
        }

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        symbols, cells, width = len(arrays["owners"]), len(arrays["counts"]), len(features)
        require_shapes(arrays, np.int32, owners=(symbols,), rows=(cells,), classes=(cells,))
        require_shapes(arrays, np.float64, counts=(cells,), totals=(width, class_count))
        require_shapes(arrays, np.float64, overflow=(width,), max_lengths=(width,))
        require_shapes(arrays, np.uint8, spelling=(arrays["spelling"].size,))
        for name, size in (("owners", width), ("rows", symbols), ("classes", class_count)):
            require_indices(arrays[name], size)
        if np.count_nonzero(arrays["spelling"] == 0) != symbols:
            raise BadModel(
                "the stored statistics are damaged: spelling and owners differ in length"
            )

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        self._merge_cells(arrays, features, classes, scale)
        self._enforce_limit()

    def merge_difference(
        self, added: Arrays, removed: Arrays, features: Ints, classes: Ints, scale: float
    ) -> None:
        self._merge_cells(added, features, classes, scale)
        self._merge_cells(removed, features, classes, -scale)
        self._enforce_limit()

    def add_counts(self, rows: Ints, classes: Ints, amounts: Floats, totals: Floats2) -> None:
        """Adds amounts of one sign. No result is negative. `totals` are the source's."""
        np.add.at(self.counts, (rows, classes % VECTOR_WIDTH), amounts)
        if totals.min(initial=0) < 0:  # Only what was found has been subtracted.
            totals = np.zeros_like(totals)
            np.add.at(totals, (self.owners[rows], classes), amounts)
        self.totals[:] = add_weights(self.totals, totals)

    @classmethod
    def remap_classes(cls, arrays: Arrays, targets: Ints, class_count: int) -> Arrays:
        classes, rows = targets[arrays["classes"]], arrays["rows"]
        is_retained = classes != DROPPED
        has_symbol = np.ones(len(arrays["owners"]), bool)
        has_symbol[rows[~is_retained]] = False
        has_symbol[rows[is_retained]] = True
        keys = (np.cumsum(has_symbol) - 1)[rows[is_retained]] * class_count + classes[is_retained]
        keys, cells = np.unique(keys, return_inverse=True)
        starts = np.append(0, np.flatnonzero(arrays["spelling"] == 0) + 1)
        return super().remap_classes(arrays, targets, class_count) | {
            "spelling": ragged.take_rows(arrays["spelling"], starts, np.flatnonzero(has_symbol))[0],
            "owners": arrays["owners"][has_symbol],
            "rows": (keys // max(class_count, 1)).astype(np.int32),
            "classes": (keys % max(class_count, 1)).astype(np.int32),
            "counts": np.bincount(cells, arrays["counts"][is_retained]).astype(np.float64),
        }

    @classmethod
    def upgrade_arrays(cls, arrays: Arrays, weight_scale: float) -> Arrays:
        return arrays | {"max_lengths": np.zeros_like(arrays["overflow"])}

    def get_overflow(self) -> dict[Hashable, float]:
        return {self.names[f]: float(self.overflow[f]) for f in np.flatnonzero(self.overflow)}

    def describe(self, feature: int, class_count: int, max_values: int | None) -> Counts:
        rows = self.list_head_rows(feature)
        if max_values is not None and len(rows) > max_values:
            rows = rows[np.argsort(-self.sum_symbol_counts(rows), kind="stable")[:max_values]]
        counts = self.get_dense_counts(rows, class_count) / self.weight_scale
        symbol_bytes, _ = ragged.take_rows(self.symbol_bytes, self.symbol_starts, rows)
        values = symbol_bytes.tobytes().decode(errors="replace").split("\0")[:-1]
        totals = self.totals[feature, :class_count] / self.weight_scale
        distinct = int(self.distinct[feature])
        return Counts(
            values,
            counts,
            totals,
            distinct,
            *compute_likelihoods(*self.get_smoothing_inputs(counts, totals, distinct), self.alpha),
            overflow=float(self.overflow[feature]),
            totals_are_events=self.totals_are_events,
            is_complement=self.is_complement,
        )

    def get_symbol_likelihoods(self, feature: int, symbol: str, class_count: int) -> Floats:
        """Returns one symbol's smoothed probability in each class, even if it is unseen."""
        text = np.frombuffer(join_symbols([symbol]), np.uint8)
        rows = self.find_symbols(text, np.array([feature]))
        counts = self.get_dense_counts(rows, class_count) / self.weight_scale
        totals = self.totals[feature, :class_count] / self.weight_scale
        inputs = self.get_smoothing_inputs(counts, totals, max(int(self.distinct[feature]), 1))
        likelihoods, _, _ = compute_likelihoods(*inputs, self.alpha)
        return likelihoods[0]

    def get_smoothing_inputs(
        self, counts: Floats2, totals: Floats, distinct: int
    ) -> SmoothingInputs:
        return counts, totals, distinct

    def _merge_cells(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        owners, class_indices = features[arrays["owners"]], classes[arrays["classes"]]
        starts_block = np.diff(class_indices // VECTOR_WIDTH, prepend=-1) != 0
        starts_block |= np.diff(arrays["rows"], prepend=-1) != 0
        block_count = np.count_nonzero(starts_block & (class_indices >= VECTOR_WIDTH))
        self.reserve_rows(len(owners) + int(block_count), len(arrays["spelling"]))
        symbol_rows = self.find_symbols(arrays["spelling"], owners, inserts=scale > 0)
        rows, amounts = symbol_rows[arrays["rows"]], arrays["counts"] * scale
        totals = np.zeros_like(self.totals)
        totals[np.ix_(features, classes)] = arrays["totals"] * scale
        if scale > 0:
            self.add_counts(self.find_blocks(rows, class_indices), class_indices, amounts, totals)
            self.overflow[features] += arrays["overflow"]
            np.maximum.at(self.max_lengths, features, arrays["max_lengths"])
            return
        is_known = rows != UNKNOWN_ROW
        class_indices = class_indices[is_known]
        rows = self.find_blocks(rows[is_known], class_indices)
        old = self.counts[rows, class_indices % VECTOR_WIDTH]
        self.add_counts(rows, class_indices, add_weights(old, amounts[is_known]) - old, totals)
        self.release_empty_symbols(symbol_rows)

    def _enforce_limit(self) -> None:
        for feature in np.flatnonzero(self.distinct > self.limit).tolist():
            self._evict_symbols(feature)

    def _evict_symbols(self, feature: int) -> None:
        """Evicts the symbols with the least weight, and among equals the oldest."""
        rows = self.list_head_rows(feature)
        count = len(rows) - self.limit + math.ceil(EVICTED_SHARE * self.limit)
        rows = rows[select_smallest(self.sum_symbol_counts(rows), count)]

        is_evicted = np.zeros(self.size, bool)
        is_evicted[rows] = True
        blocks = np.flatnonzero(is_evicted[self.head_rows[: self.size]])
        counts = self.get_current_counts(blocks)
        self.overflow = self.overflow.copy()
        self.overflow[feature] += counts.sum() / self.weight_scale
        if not self.totals_are_events:
            classes = self.first_classes[blocks, None] + np.arange(counts.shape[1])
            width, self.totals = self.totals.shape[1], self.totals.copy()
            evicted = np.bincount(classes.ravel(), counts.ravel(), width)[:width]
            self.totals[feature] = add_weights(self.totals[feature], -evicted)
            self.decayed_weights = self.totals.reshape(-1)
        self.compact(rows)


cast_symbol_counts = make_address_cast(SymbolCounts)


@compile_inline
def bound_document(stats: SymbolCounts, event: CurrentEvent, f: int, sums_amounts: bool) -> None:
    """Shortens an outlier to about the length of the longest document so far."""
    length = measure_document(event, stats.columns[f], sums_amounts)
    max_length = stats.max_lengths[f]
    if length <= max_length:
        return
    if stats.bounds_outliers and length > get_document_limit(max_length):
        length = max(max_length * (DOCUMENT_GROWTH if event.weight > 0 else 1), MIN_BOUNDED_LENGTH)
        shorten_document(event, stats.columns[f], length, sums_amounts)
        event.outliers[stats.features[f]] += event.weight > 0
    if event.weight > 0:
        stats.max_lengths[f] = length


@compile_inline
def apply_smoothing(counts: Vector, totals: Vector, alpha: float, outcomes: int) -> Vector:
    """Laplace smoothing. With no data and alpha = 0, all outcomes are equally likely."""
    denominator = totals + alpha * outcomes
    return select_lanes(denominator > 0, (counts + alpha) / denominator, 1 / outcomes)


def compute_likelihoods(
    counts: Floats2, totals: Floats, outcomes: int, alpha: float
) -> tuple[Floats2, Floats2, Floats]:
    """Returns the smoothed likelihoods, their numerators and their denominators."""
    table = np.array(counts, order="C")
    _apply_smoothing_to_rows(table, np.array(totals), float(alpha), outcomes)
    return table, counts + alpha, totals + alpha * outcomes


@compile_entry
def _apply_smoothing_to_rows(table: Floats2, totals: Floats, alpha: float, outcomes: int) -> None:
    for row in range(len(table)):
        counts = table[row]
        for c in range(0, len(totals), VECTOR_WIDTH):
            store_masked(
                counts,
                c,
                apply_smoothing(
                    load_masked(counts, c, 0.0), load_masked(totals, c, 0.0), alpha, outcomes
                ),
            )
