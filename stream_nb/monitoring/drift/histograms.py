"""Builds a histogram per feature from a block's sample, and describes a change in one.

The buckets come from the data: quantiles for a numeric feature, otherwise the most frequent values.
One test therefore applies to every distribution, at a cost independent of the vocabulary size.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2, Ints, Ints2
from stream_nb.kernel.compiler import compile_entry
from stream_nb.model import FeatureSchema, Learner
from stream_nb.monitoring.drift.sampling import ABSENT, SAMPLE_SIZE, BlockSampler, hash_values

QUANTILES = np.array([0.02, 0.06, 0.15, 0.25, 0.37, 0.5, 0.63, 0.75, 0.85, 0.94, 0.98])
LOW, MEDIAN, HIGH = 2, 5, 8  # Indices into QUANTILES.
BUCKET_COUNT = 2 * len(QUANTILES) + 2  # Below, at and above each edge, for numbers that repeat.
MISSING_BUCKET, OTHER_BUCKET = BUCKET_COUNT - 1, BUCKET_COUNT - 2
# Values with a bucket each. Two more buckets hold the other sampled values: repeated, and unique.
TOP_VALUE_COUNT = OTHER_BUCKET - 2
# The first half of a sample chooses the buckets. It has no unseen value, so it is not counted.
HALF_SAMPLE_SIZE = SAMPLE_SIZE // 2
MAX_NAMED_VALUES, MAX_NAME_LENGTH = 500, 60


class FeatureChange(NamedTuple):
    measure: str
    before: float
    after: float
    description: str


class FeatureHistograms:
    """Features are indexed with the numeric ones first."""

    def __init__(self, schema: FeatureSchema, sampler: BlockSampler) -> None:
        self._symbolic_names = [feature.name for feature in schema.symbolic]
        self._sampler, self._numeric_count = sampler, len(sampler.numbers)
        symbolic_count = len(sampler.draw_counts)
        self._edges = np.zeros((self._numeric_count, len(QUANTILES)))
        slots = 2**14 if symbolic_count <= 256 else 2**10
        self._buckets = np.zeros((symbolic_count, slots), np.uint8)  # By a hash's low bits.

    def choose_buckets(self, feature: int) -> None:
        if feature < self._numeric_count:
            values = self._sampler.numbers[feature, :HALF_SAMPLE_SIZE]
            edges = _compute_quantiles(values)
            is_repeated = (values == edges[:, None]).sum(axis=1) > 1
            # Only an edge whose value repeats gets a bucket of its own.
            self._edges[feature] = np.where(is_repeated, edges, np.nextafter(edges, np.inf))
            return
        buckets = self._buckets[feature - self._numeric_count]
        hashes = self._sampler.get_draws(feature - self._numeric_count)[:, :HALF_SAMPLE_SIZE]
        slots, counts = np.unique(hashes[hashes != ABSENT] % len(buckets), return_counts=True)
        top_slots = slots[np.argsort(-counts, kind="stable")[:TOP_VALUE_COUNT]]
        buckets[:] = OTHER_BUCKET
        buckets[slots] = TOP_VALUE_COUNT + (counts == 1)
        buckets[top_slots] = np.arange(len(top_slots))

    def count_buckets(self, first_event: int = 0) -> tuple[Floats2, Floats2]:
        """Returns the sums, over events, of each event's share in a bucket and of its square.
        Categories and tokens are counted from `first_event`."""
        sampler = self._sampler
        sums, squares = np.zeros((2, self._numeric_count + len(self._buckets), BUCKET_COUNT))
        _count_numbers(sampler.numbers, self._edges, sums)
        symbolic_outputs = sums[self._numeric_count :], squares[self._numeric_count :]
        _count_hashes(
            sampler.hashes, first_event, sampler.draw_starts, self._buckets, *symbolic_outputs
        )
        return sums, squares

    def describe_change(
        self, feature: int, before: Floats, after: Floats, model: Learner
    ) -> FeatureChange:
        """`before` and `after` are the buckets' shares in the reference and in this block."""
        shifts = np.abs(after - before)
        if shifts[MISSING_BUCKET] >= 0.9 * shifts.max():
            return describe_share_change(
                "missing", "missing values", before[MISSING_BUCKET], after[MISSING_BUCKET]
            )
        if feature < self._numeric_count:
            return _describe_numeric_change(self._edges[feature], self._sampler.numbers[feature])
        cell = feature - self._numeric_count
        if after[OTHER_BUCKET] - before[OTHER_BUCKET] > shifts.sum() / 4:
            name = self._find_value_name(cell, OTHER_BUCKET, model)
            subject = f"new and rare values, such as {name}," if name else "new and rare values"
            return describe_share_change(
                "new_values", subject, before[OTHER_BUCKET], after[OTHER_BUCKET]
            )
        index, subject = int(shifts[:MISSING_BUCKET].argmax()), "its rarer values"
        if index < TOP_VALUE_COUNT:
            subject = self._find_value_name(cell, index, model) or "one of its common values"
        return describe_share_change("frequencies", subject, before[index], after[index])

    def _find_value_name(self, cell: int, bucket: int, model: Learner) -> str | None:
        """The bucket's most frequent value in the sample. The sample has only hashes, so a value
        has a name only if the model has learned it."""
        values = model.describe(self._symbolic_names[cell], MAX_NAMED_VALUES).values
        hashes, buckets = hash_values(values, cell), self._buckets[cell]
        candidates = np.flatnonzero(buckets[hashes % len(buckets)] == bucket)
        if not len(candidates):
            return None
        counts = (self._sampler.get_draws(cell).ravel() == hashes[candidates, None]).sum(axis=1)
        if bucket == OTHER_BUCKET and counts.max() < 2:
            return None
        return repr(values[candidates[counts.argmax()]][:MAX_NAME_LENGTH])


def describe_share_change(measure: str, subject: str, before: float, after: float) -> FeatureChange:
    description = f"the share of {subject} went from {before:.0%} to {after:.0%}"
    return FeatureChange(measure, before, after, description)


def _describe_numeric_change(old: Floats, values: Floats) -> FeatureChange:
    """`old` are the reference's quantiles. `values` may straddle the change, so the LOW or the
    HIGH quantile may shift alone."""
    new = _compute_quantiles(values[HALF_SAMPLE_SIZE:])
    shifts, width = new - old, old[HIGH] - old[LOW]
    min_shift, max_shift = sorted(np.abs(shifts[[LOW, HIGH]]))
    if max_shift <= width / 10:
        measure, index = "shape", int(np.abs(shifts).argmax())
    elif (shifts[LOW] < 0) != (shifts[HIGH] < 0) and min_shift > max_shift / 4:
        new_width = new[HIGH] - new[LOW]
        description = f"the width of its middle 70% went from {width:.5g} to {new_width:.5g}"
        return FeatureChange("spread", width, new_width, description)
    else:
        measure, index = "level", max(MEDIAN, LOW, HIGH, key=lambda quantile: abs(shifts[quantile]))
        index = MEDIAN if abs(shifts[MEDIAN]) > max_shift / 4 else index
    subject = "median" if index == MEDIAN else f"{QUANTILES[index]:.0%} quantile"
    description = f"its {subject} went from {old[index]:.5g} to {new[index]:.5g}"
    return FeatureChange(measure, old[index], new[index], description)


def _compute_quantiles(values: Floats) -> Floats:
    present = np.sort(values[~np.isnan(values)])
    if not len(present):
        return np.zeros(len(QUANTILES))
    return present[(QUANTILES * len(present)).astype(np.int64)]


@compile_entry
def _count_numbers(numbers: Floats2, edges: Floats2, sums: Floats2) -> None:
    for feature in range(len(numbers)):
        values, cumulative_count = numbers[feature], 0
        for edge_index in range(edges.shape[1]):
            edge, below_count, inclusive_count = edges[feature, edge_index], 0, 0
            for event in range(len(values)):
                below_count += values[event] < edge
                inclusive_count += values[event] <= edge
            below_count = max(below_count, cumulative_count)  # An edge may repeat.
            sums[feature, 2 * edge_index] = below_count - cumulative_count
            sums[feature, 2 * edge_index + 1] = inclusive_count - below_count
            cumulative_count = inclusive_count
        missing_count = 0
        for event in range(len(values)):
            missing_count += math.isnan(values[event])
        sums[feature, OTHER_BUCKET] = len(values) - missing_count - cumulative_count
        sums[feature, MISSING_BUCKET] = missing_count


@compile_entry
def _count_hashes(
    hashes: Ints2,
    first_event: int,
    draw_starts: Ints,
    buckets: np.ndarray,
    sums: Floats2,
    squares: Floats2,
) -> None:
    mask = buckets.shape[1] - 1
    last_event = np.zeros(BUCKET_COUNT)
    event_shares = np.zeros(BUCKET_COUNT)
    for cell in range(len(buckets)):
        share = 1 / (draw_starts[cell + 1] - draw_starts[cell])
        last_event[:] = -1
        for event in range(first_event, hashes.shape[1]):
            for draw in range(draw_starts[cell], draw_starts[cell + 1]):
                value_hash = hashes[draw, event]
                bucket = (
                    MISSING_BUCKET if value_hash == ABSENT else buckets[cell, value_hash & mask]
                )
                previous_share = event_shares[bucket] if last_event[bucket] == event else 0.0
                last_event[bucket], event_shares[bucket] = event, previous_share + share
                sums[cell, bucket] += share
                squares[cell, bucket] += share * (2 * previous_share + share)
