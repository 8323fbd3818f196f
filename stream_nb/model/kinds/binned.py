"""Numbers of any distribution, counted in bins.

Without given edges, a feature stores its first values as samples. Each time their number doubles,
the edges are set to their quantiles and the samples are recounted. At WARM_UP samples the edges
become final. After that only `rebinning` changes them.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np

from stream_nb.definitions.options import MAX_EDGES
from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints, grow_array
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    count_lanes,
    load_masked,
    load_vector,
    pad_length,
)
from stream_nb.kernel.vector_math import has_positive
from stream_nb.model.inputs.event import CurrentEvent, add_log_to_term
from stream_nb.model.kinds.counting import apply_smoothing, compute_likelihoods
from stream_nb.model.kinds.rebinning import (
    WINDOW_SIZE,
    choose_edges,
    is_overfull,
    is_sampled,
    rebin_counts,
)
from stream_nb.model.kinds.statistics import (
    DROPPED,
    Arrays,
    FeatureStatistics,
    add_weights,
    require_indices,
    require_shapes,
    subtract_weight,
)
from stream_nb.model.summaries import Counts

BINS = 16
WARM_UP = 1024
FINAL = -1
GIVEN = -1  # The generation of edges that are never replaced.
VALUE, CLASS, WEIGHT, TICK = range(4)
TOTAL = 0  # Bin b is in row b + 1.


class Binned(FeatureStatistics):
    signed_arrays = ("samples", "edges", "windows")
    class_axes: ClassVar = {"counts": 1}

    edges: Floats2  # By feature; a bin includes its upper edge.
    bins: Ints
    counts: Floats3  # By feature, row and class.
    sample_counts: Ints  # By feature: the number of samples, or FINAL.
    samples: Floats3
    sorted_values: Floats2  # The samples' values, sorted.
    generations: Ints  # By feature: how often its final edges were replaced, or GIVEN.
    windows: Floats2  # By feature: recent values, to test the final edges.
    window_sizes: Ints
    bin_sizes: Ints  # Scratch.
    rows: Ints  # By feature: the row of the current event's value, or TOTAL if it is missing.
    has_overfull_bin: int  # Whether some full window awaits `reserve_capacity`.

    def resize(self, class_count: int) -> None:
        old_count, features = 0 if self.bins is None else len(self.bins), len(self.names)
        self.edges = grow_array(self.edges, (features, pad_length(BINS - 1)))
        self.bins = np.maximum(grow_array(self.bins, (features,), np.int64), 1)
        self.sample_counts = grow_array(self.sample_counts, (features,), np.int64)
        self.samples = grow_array(self.samples, (features, WARM_UP, 4))
        self.sorted_values = grow_array(self.sorted_values, (features, WARM_UP))
        self.generations = grow_array(self.generations, (features,), np.int64)
        self.windows = grow_array(self.windows, (features, WINDOW_SIZE))
        self.window_sizes = grow_array(self.window_sizes, (features,), np.int64)
        self.rows = np.zeros(features, np.int64)
        self.bin_sizes = np.zeros(MAX_EDGES + 2, np.int64)
        self.counts = grow_array(self.counts, (features, BINS + 1, class_count))
        self.decayed_weights = self.counts.reshape(-1)
        for f in range(old_count, features):
            if self.names[f] in (given_edges := self.options.edges or {}):
                self.set_final_edges(f, given_edges[self.names[f]])
                self.generations[f] = GIVEN

    def get_final_edges(self, f: int) -> Floats | None:
        return self.edges[f, : self.bins[f] - 1] if self.sample_counts[f] == FINAL else None

    def set_final_edges(self, f: int, edges: Sequence[float] | Floats) -> None:
        self.edges = grow_array(self.edges, (0, pad_length(len(edges))))
        self.counts = grow_array(self.counts, (0, len(edges) + 2, 0))
        self.decayed_weights = self.counts.reshape(-1)
        self.edges[f, : len(edges)], self.bins[f] = edges, len(edges) + 1
        if self.sample_counts[f] > 0:
            _rebuild_counts_entry(self, f)
        self.sample_counts[f] = FINAL

    def reserve_capacity(self, event: CurrentEvent) -> None:
        if self.sample_counts.max() == self.samples.shape[1]:
            self.samples = grow_array(self.samples, (0, 2 * self.samples.shape[1], 0))
        if self.has_overfull_bin:
            for name in ("edges", "bins", "counts", "generations", "window_sizes"):
                setattr(self, name, getattr(self, name).copy())
            for f in np.flatnonzero(self.window_sizes == WINDOW_SIZE).tolist():
                bins = self.bins[f]
                weights = self.counts[f, 1 : bins + 1].sum(axis=1)
                edges = choose_edges(self.edges[f, : bins - 1], weights, self.windows[f], BINS)
                self._replace_edges(f, edges, self.generations[f] + 1)
            self.has_overfull_bin = 0

    def has_capacity(self, event: CurrentEvent) -> int:
        if self.is_delta:  # It keeps every sample, and the model that merges it computes the edges.
            for sample_count in self.sample_counts:
                if sample_count == self.samples.shape[1]:
                    return False
        return not self.has_overfull_bin

    def score(self, event: CurrentEvent) -> int:
        alpha = self.alpha * self.weight_scale
        _find_rows(self, event)
        for f in range(len(self.columns)):
            counts, totals = self.counts[f, np.uint64(self.rows[f])], self.counts[f, TOTAL]
            if self.rows[f] != TOTAL and has_positive(counts):
                for c in range(0, event.class_count, VECTOR_WIDTH):
                    class_counts = load_masked(counts, c, 0.0)
                    class_totals = load_masked(totals, c, 0.0)
                    probabilities = apply_smoothing(class_counts, class_totals, alpha, self.bins[f])
                    add_log_to_term(event, self.terms[f], c, probabilities)
        return 0

    def learn(self, event: CurrentEvent) -> int:
        _find_rows(self, event)
        weight = event.weight * self.weight_scale
        for f in range(len(self.columns)):
            if self.rows[f] == TOTAL:
                continue
            if self.sample_counts[f] == FINAL:
                _add_weight(self, f, self.rows[f], event.label, weight)
            else:
                value = event.numbers[self.columns[f]]
                _learn_value(self, f, value, event.label, event.weight, self.tick)
                self.rows[f] = _find_bin_row(self, f, value)  # The edges may have changed.
        if not self.is_delta and is_sampled(self.tick, 0):
            _sample_window(self, event)
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        for f in range(len(self.columns)):
            value = event.numbers[self.columns[f]]
            if not math.isnan(value):
                _unlearn_value(self, f, value, event.label, -event.weight, self.tick)
        _find_rows(self, event)
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        is_final = self.sample_counts == FINAL
        samples = [
            self.samples[f, : max(sample_count, 0)]
            for f, sample_count in enumerate(self.sample_counts)
        ]
        in_use = np.arange(self.edges.shape[1]) < np.where(is_final, self.bins - 1, 0)[:, None]
        return {
            "held": self.sample_counts,
            "samples": np.concatenate(samples) - [0, 0, 0, self.tick],
            "bins": np.where(is_final, self.bins, 0),
            "edges": self.edges[in_use],
            "generations": np.maximum(self.generations, 0),
            "window_sizes": self.window_sizes,
            "windows": self.windows[np.arange(WINDOW_SIZE) < self.window_sizes[:, None]],
            "counts": np.concatenate(
                [
                    self.counts[f, : (bins + 1) * is_final[f], :class_count]
                    for f, bins in enumerate(self.bins)
                ]
            ),
        }

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        require_shapes(arrays, np.int64, held=features.shape, bins=features.shape)
        bins, sample_counts = arrays["bins"], arrays["held"]
        require_indices(bins, MAX_EDGES + 2)
        require_shapes(arrays, np.int64, generations=features.shape, window_sizes=features.shape)
        require_indices(arrays["generations"], 2**62)
        require_indices(arrays["window_sizes"], WINDOW_SIZE + 1)
        require_shapes(
            arrays,
            np.float64,
            samples=(np.maximum(sample_counts, 0).sum(), 4),
            edges=((bins[bins > 0] - 1).sum(),),
            windows=(arrays["window_sizes"].sum(),),
            counts=((bins[bins > 0] + 1).sum(), class_count),
        )
        require_indices(arrays["samples"][:, CLASS], class_count)
        require_indices(-arrays["samples"][:, TICK], 2**63)
        all_edges = _split_by_lengths(arrays["edges"], bins - 1)
        for f, edges, generation in zip(features, all_edges, arrays["generations"], strict=True):
            own_edges = self.get_final_edges(f) if f >= 0 and len(edges) else None
            if own_edges is None or np.array_equal(own_edges, edges):
                continue
            if self.generations[f] == GIVEN or self.generations[f] == generation == 0:
                raise BadModel(
                    f"the models have different bin edges for {self.names[f]!r}; "
                    "give both the same `edges`"
                )

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        self._merge_counts(arrays, features, classes, scale)
        for f, samples in zip(features, _split_samples(arrays), strict=True):
            self._merge_samples(f, samples, classes)

    def merge_difference(
        self, added: Arrays, removed: Arrays, features: Ints, classes: Ints, scale: float
    ) -> None:
        """Samples are replayed in their original order, on which provisional edges depend."""
        self._merge_counts(added, features, classes, scale)
        self._merge_counts(removed, features, classes, -scale)
        for f, learned, unlearned in zip(
            features, _split_samples(added), _split_samples(removed), strict=True
        ):
            samples = np.concatenate([learned, unlearned * [1, 1, -1, 1]])
            self._merge_samples(f, samples[np.argsort(samples[:, TICK], kind="stable")], classes)

    @classmethod
    def remap_classes(cls, arrays: Arrays, targets: Ints, class_count: int) -> Arrays:
        samples, sample_counts = arrays["samples"].copy(), arrays["held"]
        samples[:, CLASS] = targets[samples[:, CLASS].astype(np.int64)]
        is_retained = samples[:, CLASS] != DROPPED
        retained_counts = [part.sum() for part in _split_by_lengths(is_retained, sample_counts)]
        return super().remap_classes(arrays, targets, class_count) | {
            "samples": samples[is_retained],
            "held": np.where(sample_counts == FINAL, FINAL, retained_counts),
        }

    @classmethod
    def upgrade_arrays(cls, arrays: Arrays, weight_scale: float) -> Arrays:
        zeros = np.zeros_like(arrays["held"])
        return arrays | {"generations": zeros, "window_sizes": zeros, "windows": np.zeros(0)}

    def describe(self, feature: int, class_count: int, max_values: int | None) -> Counts:
        bins = int(self.bins[feature])
        edges = self.edges[feature, : bins - 1].copy()
        table = self.counts[feature, : bins + 1, :class_count] / self.weight_scale
        names = [f"({low:g}, {high:g}]" for low, high in pairwise([-math.inf, *edges, math.inf])]
        likelihoods = compute_likelihoods(table[1:], table[TOTAL], bins, self.alpha)
        return Counts(names, table[1:], table[TOTAL], bins, *likelihoods, edges=edges)

    def _merge_counts(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        bins = arrays["bins"]
        for f, generation, edges, counts, window in zip(
            features,
            arrays["generations"],
            _split_by_lengths(arrays["edges"], bins - 1),
            _split_by_lengths(arrays["counts"], np.where(bins > 0, bins + 1, 0)),
            _split_by_lengths(arrays["windows"], arrays["window_sizes"]),
            strict=True,
        ):
            if not len(counts):
                continue
            if (own_edges := self.get_final_edges(f)) is None:
                self.set_final_edges(f, edges)
                self.windows[f, : len(window)], self.window_sizes[f] = window, len(window)
                self.has_overfull_bin |= len(window) == WINDOW_SIZE
                self.generations[f] = generation
            # Every replica must choose the same edges, in whatever order it sees them.
            elif self.generations[f] == GIVEN:
                pass
            elif (generation, edges.tolist()) > (self.generations[f], own_edges.tolist()):
                self._replace_edges(f, edges, generation)
            elif not np.array_equal(edges, own_edges):
                counts = np.vstack([counts[:1], rebin_counts(counts[1:], edges, own_edges)])
            target = self.counts[f, : len(counts)]
            target[:, classes] = add_weights(target[:, classes], counts * scale)

    def _merge_samples(self, f: int, samples: Floats2, classes: Ints) -> None:
        if len(samples):
            remapped = samples + np.array([0, 0, 0, self.tick])
            remapped[:, CLASS] = classes[samples[:, CLASS].astype(np.int64)]
            _replay_samples(self, f, remapped)

    def _replace_edges(self, f: int, edges: Floats, generation: int) -> None:
        bins = self.bins[f]
        counts = rebin_counts(self.counts[f, 1 : bins + 1], self.edges[f, : bins - 1], edges)
        self.set_final_edges(f, edges)
        self.counts[f, 1:] = 0
        self.counts[f, 1 : len(counts) + 1] = counts
        self.generations[f], self.window_sizes[f] = generation, 0


def _split_samples(arrays: Arrays) -> list[Floats2]:
    return _split_by_lengths(arrays["samples"], arrays["held"])


def _split_by_lengths(array: np.ndarray, lengths: Ints) -> list[Floats]:
    return np.split(array, np.cumsum(np.maximum(lengths, 0))[:-1])


@compile_inline
def _find_bin_row(stats: Binned, f: int, value: float) -> int:
    row, edge_count = 1, stats.bins[np.uint64(f)] - 1
    for first in range(0, edge_count, VECTOR_WIDTH):
        row += count_lanes(load_vector(stats.edges, (f, first)) < value, edge_count - first)
    return row


@compile_inline
def _find_rows(stats: Binned, event: CurrentEvent) -> None:
    """In a loop of their own, the searches do not wait for each other."""
    for f in range(len(stats.columns)):
        value = event.numbers[np.uint64(stats.columns[f])]
        stats.rows[f] = TOTAL if math.isnan(value) else _find_bin_row(stats, f, value)


@compile_inline
def _add_weight(stats: Binned, f: int, row: int, c: int, weight: float) -> None:
    stats.counts[f, np.uint64(row), np.uint64(c)] += weight
    stats.counts[f, TOTAL, np.uint64(c)] += weight


@compile_inline
def _count_value(stats: Binned, f: int, value: float, c: int, weight: float, tick: float) -> None:
    weight *= stats.weight_scale
    if tick != stats.tick:
        weight *= np.exp2((tick - stats.tick) * stats.doublings_per_event)
    _add_weight(stats, f, _find_bin_row(stats, f, value), c, weight)


@compile_inline
def _learn_value(stats: Binned, f: int, value: float, c: int, weight: float, tick: float) -> None:
    _count_value(stats, f, value, c, weight, tick)
    sample_count = stats.sample_counts[f]
    if sample_count == FINAL:
        return
    sample = stats.samples[f, sample_count]
    sample[VALUE] = value
    sample[CLASS] = c
    sample[WEIGHT] = weight
    sample[TICK] = tick
    stats.sample_counts[f] = sample_count + 1
    if not stats.is_delta:
        sorted_values = stats.sorted_values[f]
        _insert_sorted(sorted_values[: sample_count + 1], value)
        if sample_count & (sample_count + 1) == 0:
            _compute_edges(stats, f, sorted_values[: sample_count + 1])
            _rebuild_counts(stats, f)
        if sample_count + 1 == WARM_UP:
            stats.sample_counts[f] = FINAL


@compile_inline
def _unlearn_value(stats: Binned, f: int, value: float, c: int, weight: float, tick: float) -> None:
    if stats.sample_counts[f] != FINAL:
        _remove_samples(stats, f, value, c, weight, tick)
        return
    row, counts = _find_bin_row(stats, f, value), stats.counts
    old = counts[f, row, c]
    weight *= stats.weight_scale * np.exp2((tick - stats.tick) * stats.doublings_per_event)
    counts[f, row, c] = subtract_weight(old, weight)
    counts[f, TOTAL, c] = subtract_weight(counts[f, TOTAL, c], old - counts[f, row, c])


@compile_inline
def _remove_samples(
    stats: Binned, f: int, value: float, c: int, weight: float, tick: float
) -> None:
    """Takes `weight` from the matching samples, and derives the edges from those that remain."""
    samples, sample_count = stats.samples[f], stats.sample_counts[f]
    for needs_equal_weight in (True, False):
        for index in range(sample_count - 1, -1, -1):
            sample = samples[index]
            if weight > 0 and sample[VALUE] == value and sample[CLASS] == c:
                decay = np.exp2((sample[TICK] - tick) * stats.doublings_per_event)
                stored = sample[WEIGHT] * decay
                remainder, excess = subtract_weight(stored, weight), subtract_weight(weight, stored)
                if not needs_equal_weight or remainder == excess == 0:
                    sample[WEIGHT], weight = remainder / decay if remainder else 0.0, excess
    retained_count, stats.bins[f] = 0, 1
    for index in range(sample_count):
        if samples[index, WEIGHT] > 0:
            for field in range(samples.shape[1]):
                samples[retained_count, field] = samples[index, field]
            retained_count += 1
            _insert_sorted(stats.sorted_values[f, :retained_count], samples[index, VALUE])
            if retained_count & (retained_count - 1) == 0:
                _compute_edges(stats, f, stats.sorted_values[f, :retained_count])
    stats.sample_counts[f] = retained_count
    _rebuild_counts(stats, f)


@compile_inline
def _sample_window(stats: Binned, event: CurrentEvent) -> None:
    """Adds the values to the windows. A full window is emptied, unless it has an overfull bin."""
    for f in range(len(stats.columns)):
        value, generation = event.numbers[stats.columns[f]], stats.generations[f]
        if stats.sample_counts[f] != FINAL or generation == GIVEN or math.isnan(value):
            continue
        if is_sampled(stats.tick, generation) and stats.window_sizes[f] < WINDOW_SIZE:
            stats.windows[f, stats.window_sizes[f]] = value
            stats.window_sizes[f] += 1
            if stats.window_sizes[f] == WINDOW_SIZE:
                _test_window(stats, f)


@compile_inline
def _test_window(stats: Binned, f: int) -> None:
    sizes, untied_count = stats.bin_sizes[: stats.bins[f]], 0
    for index in range(len(sizes)):
        sizes[index] = 0
    for value in stats.windows[f]:
        index = _find_bin_row(stats, f, value) - 1
        if index == len(sizes) - 1 or value != stats.edges[f, index]:
            sizes[index] += 1
            untied_count += 1
    for size in sizes:
        if is_overfull(size, untied_count):
            stats.has_overfull_bin = 1
            return
    stats.window_sizes[f] = 0


@compile_inline
def _insert_sorted(sorted_values: Floats, value: float) -> None:
    """Inserts `value`, using the spare last element. It has no early exit, so that it
    vectorizes."""
    sorted_values[-1] = math.inf
    for back in range(1, len(sorted_values)):
        index = np.uint64(len(sorted_values) - back)
        lower, current = sorted_values[index - np.uint64(1)], sorted_values[index]
        sorted_values[index] = lower if lower > value else value if current > value else current
    sorted_values[0] = min(sorted_values[0], value)


@compile_inline
def _compute_edges(stats: Binned, f: int, sorted_values: Floats) -> None:
    """Computes equal-frequency bins. A value that is too frequent for that gets its own bin."""
    edges, edge_count, first = stats.edges[f], 0, 0
    while first < len(sorted_values) and edge_count < BINS - 1:
        bin_size = max((len(sorted_values) - first) // (BINS - edge_count), 1)
        low = high = first + bin_size - 1
        while low > first and sorted_values[low - 1] == sorted_values[high]:
            low -= 1
        while high + 1 < len(sorted_values) and sorted_values[high + 1] == sorted_values[low]:
            high += 1
        last = low - 1 if low > first and high - low >= bin_size else high
        edges[edge_count], edge_count, first = sorted_values[last], edge_count + 1, last + 1
    stats.bins[f] = edge_count + 1


@compile_inline
def _rebuild_counts(stats: Binned, f: int) -> None:
    for row in range(stats.counts.shape[1]):
        for c in range(stats.counts.shape[2]):
            stats.counts[f, row, c] = 0
    for sample_count in range(stats.sample_counts[f]):
        sample = stats.samples[f, sample_count]
        _count_value(stats, f, sample[VALUE], int(sample[CLASS]), sample[WEIGHT], sample[TICK])


@compile_entry
def _rebuild_counts_entry(stats: Binned, f: int) -> None:
    _rebuild_counts(stats, f)


@compile_entry
def _replay_samples(stats: Binned, f: int, samples: Floats2) -> None:
    """A sample with a negative weight is unlearned."""
    for sample in samples:
        value, c, weight, tick = sample[VALUE], int(sample[CLASS]), sample[WEIGHT], sample[TICK]
        if weight > 0:
            _learn_value(stats, f, value, c, weight, tick)
        else:
            _unlearn_value(stats, f, value, c, -weight, tick)
