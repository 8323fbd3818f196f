"""Each token of the vocabulary is present or absent.

p(present | c) = (count + alpha) / (events + 2 alpha)

An event is scored as the empty event, corrected for the tokens it has. The empty event needs Σ
log(1 - count / (events + alpha)) over the whole vocabulary, which is maintained incrementally: a
class's few frequent tokens are in a linked list, and its rare tokens in power sums, since log(1 -
r) = -Σ rᵏ / k.
"""

import math

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints, Ints2, SmallInts2, grow_array
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.kernel.simd import VECTOR_WIDTH
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.kinds.counting import SmoothingInputs, SymbolCounts, bound_document
from stream_nb.model.kinds.statistics import subtract_weight
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    advance_entry_row,
    find_entry_rows,
    find_head_row,
    get_epoch_factor,
    get_or_insert_block,
    get_or_insert_entry,
    release_if_empty,
)

FREQUENT_SHARE = 1 / 8  # A token is frequent if it is in more than this share of a class's events.
SERIES_LENGTH = 14  # The truncation error is below 2e-15 per token.
UNLISTED, END = 0, 1  # Any other link is a row + 2.
# Unlearning raises the share of a class's rare tokens. Past this factor they are classified again.
MAX_SHARE_GROWTH = 1.1
EVERY_CLASS = NO_ENTRY = -1


class Bernoulli(SymbolCounts):
    totals_are_events = True

    threshold: float
    power_sums: Floats3  # By feature, class and k - 1: Σ (count / events)ᵏ over rare tokens.
    heads: Ints2  # By feature and class: a link to the first frequent token.
    links: SmallInts2  # As `counts`: a link to the next.
    share_growths: Floats2  # By feature and class: how far a rare share may exceed FREQUENT_SHARE.
    absent_sums: Floats2  # By feature and class: the finite terms of the empty event's sum.
    certain_counts: Ints2  # The number of tokens with p(present) = 1, which that sum omits.

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.threshold = options.get_true_threshold() or 0.0

    def resize(self, class_count: int) -> None:
        super().resize(class_count)
        shape = self.totals.shape
        self.power_sums = grow_array(self.power_sums, (*shape, SERIES_LENGTH))
        self.heads = np.maximum(grow_array(self.heads, shape, np.int64), END)
        self.links = grow_array(self.links, self.counts.shape, np.int32)
        self.share_growths = grow_array(self.share_growths, shape)
        self.absent_sums = grow_array(self.absent_sums, shape)
        self.certain_counts = grow_array(self.certain_counts, shape, np.int64)

    def reserve_rows(self, row_count: int, text_bytes: int) -> None:
        super().reserve_rows(row_count, text_bytes)
        self.links = grow_array(self.links, self.counts.shape)

    def compact(self, evicted_rows: Ints | None = None) -> None:
        super().compact(evicted_rows)
        self.links = np.zeros(self.counts.shape, np.int32)
        for name in ("power_sums", "heads", "share_growths", "absent_sums", "certain_counts"):
            setattr(self, name, getattr(self, name).copy())
        _classify_all_tokens(self)
        self.refresh_cache()

    def score(self, event: CurrentEvent) -> int:
        for cell in self.columns:
            _merge_repeats(event, cell)
        find_entry_rows(self, event)
        for f in range(len(self.columns)):
            if event.present[self.columns[f]]:
                scores = event.terms[self.terms[f] * event.separates_terms]
                for c in range(event.class_count):
                    scores[c] += _compute_log_likelihood(self, event, f, c)
        return 0

    def learn(self, event: CurrentEvent) -> int:
        c, weight = event.label, event.weight * self.weight_scale
        for f in range(len(self.columns)):
            cell = self.columns[f]
            if event.present[cell]:
                _merge_repeats(event, cell)
                bound_document(self, event, f, False)
                _add_events(self, f, c, weight)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                if math.isnan(event.amounts[e]):
                    continue
                row = get_or_insert_entry(self, event, f, e)
                if event.amounts[e] > self.threshold:
                    if row == UNKNOWN_ROW:
                        self.overflow[f] += event.weight
                    else:
                        _add_count(self, get_or_insert_block(self, row, c), c, weight)
            # Decay changes the ratio of counts to alpha in every class.
            for other in range(0 if self.is_delta else event.class_count):
                if other == c or self.doublings_per_event > 0:
                    _sum_absences(self, f, other)
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        c, weight = event.label, -event.weight * self.weight_scale
        for f in range(len(self.columns)):
            cell = self.columns[f]
            if not event.present[cell]:
                continue
            _merge_repeats(event, cell)
            bound_document(self, event, f, False)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                head_row = find_head_row(self, event.hashes[e])
                if head_row != UNKNOWN_ROW and not math.isnan(event.amounts[e]):
                    if event.amounts[e] > self.threshold:
                        row = get_or_insert_block(self, head_row, c)
                        old = self.counts[row, c % VECTOR_WIDTH]
                        _add_count(self, row, c, subtract_weight(old, weight) - old)
                    release_if_empty(self, head_row)
            _subtract_events(self, f, c, weight)
            _sum_absences(self, f, c)
        return 0

    def add_counts(self, rows: Ints, classes: Ints, amounts: Floats, totals: Floats2) -> None:
        _add_counts(self, rows, classes, amounts, totals)

    def refresh_cache(self) -> None:
        empty = np.zeros(0, np.int64)
        _add_counts(self, empty, empty, np.zeros(0), np.zeros_like(self.totals))

    def get_smoothing_inputs(
        self, counts: Floats2, totals: Floats, distinct: int
    ) -> SmoothingInputs:
        return counts, totals, 2


@compile_inline
def _merge_repeats(event: CurrentEvent, cell: int) -> None:
    """Adds a repeated token's amount to its first entry, and sets the other amounts to NaN."""
    first, end = event.firsts[cell], event.firsts[cell + 1]
    seen, hashes, amounts = event.rows, event.hashes, event.amounts
    size = 2
    while size < 2 * (end - first):
        size *= 2
    for slot in range(size):
        seen[slot] = NO_ENTRY
    for e in range(first, end):
        slot = hashes[e] & (size - 1)
        while seen[slot] != NO_ENTRY and hashes[seen[slot]] != hashes[e]:
            slot = (slot + 1) & (size - 1)
        if seen[slot] == NO_ENTRY:
            seen[slot] = e
        elif not math.isnan(amounts[e]):
            amounts[seen[slot]] += amounts[e]
            amounts[e] = math.nan


@compile_inline
def _compute_log_likelihood(stats: Bernoulli, event: CurrentEvent, f: int, c: int) -> float:
    cell, events, alpha = stats.columns[f], stats.totals[f, c], stats.alpha * stats.weight_scale
    lane = c % VECTOR_WIDTH
    if events + alpha == 0:
        for e in range(event.firsts[cell], event.firsts[cell + 1]):
            advance_entry_row(stats, event, e, c - lane)
        return stats.distinct[f] * math.log(0.5)
    score = stats.absent_sums[f, c] - stats.distinct[f] * math.log1p(alpha / (events + alpha))
    certain_absent, odds = stats.certain_counts[f, c], 1.0
    for e in range(event.firsts[cell], event.firsts[cell + 1]):
        if event.rows[e] != UNKNOWN_ROW and event.amounts[e] > stats.threshold:
            row = advance_entry_row(stats, event, e, c - lane)
            count = stats.counts[np.uint64(row), np.uint64(lane)] * get_epoch_factor(stats, row)
            if events + alpha > count:
                score, odds = _multiply_scaled(
                    score, odds, (count + alpha) / (events + alpha - count)
                )
            else:
                certain_absent -= 1
    if certain_absent > 0:
        score += certain_absent * np.log(alpha / events)
    return score + math.log(odds)


@compile_inline
def _multiply_scaled(log_sum: float, product: float, factor: float) -> tuple[float, float]:
    """Multiplies, and takes a logarithm only when the product nears the end of its range."""
    if 1e-100 < product * factor < 1e100:
        return log_sum, product * factor
    return log_sum + math.log(product) + math.log(factor), 1.0


@compile_inline
def _add_events(stats: Bernoulli, f: int, c: int, weight: float) -> None:
    _set_events(stats, f, c, stats.totals[f, c] + weight)


@compile_inline
def _subtract_events(stats: Bernoulli, f: int, c: int, weight: float) -> None:
    _set_events(stats, f, c, subtract_weight(stats.totals[f, c], weight))
    if not stats.share_growths[f, c] <= MAX_SHARE_GROWTH:
        _classify_tokens(stats, f, c)


@compile_inline
def _set_events(stats: Bernoulli, f: int, c: int, events: float) -> None:
    growth, factor = stats.totals[f, c] / events, 1.0
    stats.totals[f, c] = events
    stats.share_growths[f, c] = max(stats.share_growths[f, c], 1.0) * growth
    for k in range(SERIES_LENGTH):
        factor *= growth
        stats.power_sums[f, c, k] *= factor


@compile_inline
def _classify_tokens(stats: Bernoulli, f: int, only_class: int) -> None:
    """Rebuilds the lists and power sums of one class or of EVERY_CLASS, from the whole table."""
    for c in range(stats.totals.shape[1]):
        if only_class in (c, EVERY_CLASS):
            stats.heads[f, c], stats.share_growths[f, c] = END, 1.0
            for k in range(SERIES_LENGTH):
                stats.power_sums[f, c, k] = 0.0
    for row in range(1, stats.size):
        for lane in range(stats.counts.shape[1] if stats.owners[row] == f else 0):
            c = max(stats.first_classes[row], 0) + lane
            if only_class in (c, EVERY_CLASS):
                stats.links[row, lane] = UNLISTED
                if stats.counts[row, lane] > 0:
                    count = stats.counts[row, lane] * get_epoch_factor(stats, row)
                    _classify_token(stats, row, c, 0.0, count)


@compile_entry
def _classify_all_tokens(stats: Bernoulli) -> None:
    for f in range(len(stats.columns)):
        _classify_tokens(stats, f, EVERY_CLASS)


@compile_inline
def _update_power_sums(stats: Bernoulli, f: int, c: int, old: float, new: float) -> None:
    sums, old_power, new_power = stats.power_sums[f, c], 1.0, 1.0
    for k in range(SERIES_LENGTH):
        old_power *= old
        new_power *= new
        sums[k] += new_power - old_power


@compile_inline
def _add_count(stats: Bernoulli, row: int, c: int, weight: float) -> None:
    lane = np.uint64(c % VECTOR_WIDTH)
    old = stats.counts[row, lane]
    stats.counts[row, lane] = old + weight
    if not stats.is_delta and stats.links[row, lane] == UNLISTED:
        _classify_token(stats, row, c, old, old + weight)


@compile_inline
def _classify_token(stats: Bernoulli, row: int, c: int, old: float, new: float) -> None:
    """Updates the cache for an unlisted token whose count changed from `old` to `new`."""
    f = stats.owners[row]
    events = stats.totals[f, c]
    is_frequent = new > FREQUENT_SHARE * events
    if events > 0:
        _update_power_sums(stats, f, c, old / events, 0.0 if is_frequent else new / events)
    if is_frequent:
        stats.links[row, c % VECTOR_WIDTH], stats.heads[f, c] = stats.heads[f, c], row + 2


@compile_inline
def _sum_absences(stats: Bernoulli, f: int, c: int) -> None:
    events = stats.totals[f, c]
    denominator = events + stats.alpha * stats.weight_scale
    total, product, certain_count = 0.0, 1.0, 0
    previous, link, lane = UNKNOWN_ROW, stats.heads[f, c], c % VECTOR_WIDTH
    while link != END:
        row = link - 2
        link, count = stats.links[row, lane], stats.counts[row, lane] * get_epoch_factor(stats, row)
        if count > FREQUENT_SHARE * events:
            previous = row
            if denominator > count:
                total, product = _multiply_scaled(
                    total, product, (denominator - count) / denominator
                )
            else:
                certain_count += 1
            continue
        _update_power_sums(stats, f, c, 0.0, count / events if count > 0 else 0.0)
        stats.links[row, lane] = UNLISTED
        if previous == UNKNOWN_ROW:
            stats.heads[f, c] = link
        else:
            stats.links[previous, lane] = link
    ratio, power = events / denominator if events > 0 else 0.0, 1.0
    for k in range(SERIES_LENGTH):
        power *= ratio
        total -= stats.power_sums[f, c, k] * power / (k + 1)
    stats.absent_sums[f, c], stats.certain_counts[f, c] = total + math.log(product), certain_count


@compile_entry
def _add_counts(
    stats: Bernoulli, rows: Ints, classes: Ints, amounts: Floats, events: Floats2
) -> None:
    for f in range(events.shape[0]):
        for c in range(events.shape[1]):
            if events[f, c] > 0:
                _add_events(stats, f, c, events[f, c])
    for cell in range(len(rows)):
        _add_count(stats, rows[cell], classes[cell], amounts[cell])
    for f in range(events.shape[0]):
        for c in range(events.shape[1]):
            if events[f, c] < 0:
                _subtract_events(stats, f, c, -events[f, c])
            _sum_absences(stats, f, c)
