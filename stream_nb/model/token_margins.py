"""Finds the tokens of a scored event that most separate its two most probable classes."""

from collections.abc import Sequence

import numpy as np

from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints
from stream_nb.kernel.compiler import compile_callback, compile_inline
from stream_nb.kernel.simd import VECTOR_WIDTH
from stream_nb.kernel.structs import NativeStruct, make_address_cast
from stream_nb.kernel.vector_math import sum_values
from stream_nb.model.inputs.batch import EventBatch
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.kinds.counting import SymbolCounts, cast_symbol_counts
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    find_head_row,
    get_epoch_factor,
    sum_counts,
)

MAX_TOKENS = 5  # Per event.
# The last axis of `Predictions.token_margins`. The span is within the event's own text.
_MARGIN, _FEATURE, _START, _END, _IS_LOWERED = range(5)
_MULTINOMIAL, _BERNOULLI, _COMPLEMENT = range(3)


class TokenExplainer(NativeStruct):
    explain_address: int
    statistics_addresses: Ints
    formulas: Ints  # Per statistics.
    min_amounts: Floats  # Per statistics: a token with no more than this amount is absent.
    best: int
    second: int
    strongest: Floats2  # The current event's output, in descending order of absolute margin.
    hashes: Ints  # Of the rows of `strongest`.

    def __init__(self, statistics: Sequence[SymbolCounts]) -> None:
        super().__init__()
        self.explain_address = compile_callback(
            _explain_tokens, self._numba_type_, CurrentEvent._numba_type_
        )
        self.statistics_addresses = np.array([stats.address for stats in statistics])
        self.formulas = np.array(
            [_COMPLEMENT * stats.is_complement + stats.totals_are_events for stats in statistics]
        )
        self.min_amounts = np.array([getattr(stats, "threshold", 0.0) for stats in statistics])
        self.hashes = np.zeros(MAX_TOKENS, np.int64)


cast_token_explainer = make_address_cast(TokenExplainer)


def allocate_token_margins(row_count: int) -> Floats3:
    return np.zeros((row_count, MAX_TOKENS, _IS_LOWERED + 1))


def decode_token_margins(
    events: EventBatch, token_margins: Floats3
) -> tuple[Floats2, list[tuple[int, str]]]:
    """Returns the margins, and the feature index and token of each non-zero one in row order."""
    margins, text = token_margins[:, :, _MARGIN], events.text.tobytes()
    rows, ranks = np.nonzero(margins)
    entries = token_margins[rows, ranks, _FEATURE:].astype(np.int64)
    entries[:, 1:3] += events.text_starts[rows, None]
    return margins, [
        (feature, (text[start:end].lower() if lower else text[start:end]).decode(errors="replace"))
        for feature, start, end, lower in entries.tolist()
    ]


def _explain_tokens(explainer: TokenExplainer, event: CurrentEvent) -> int:
    for index in range(len(explainer.statistics_addresses)):
        stats = cast_symbol_counts(explainer.statistics_addresses[index])
        formula = explainer.formulas[index]
        for f in range(len(stats.columns)):
            for e in range(event.firsts[stats.columns[f]], event.firsts[stats.columns[f] + 1]):
                row, amount = find_head_row(stats, event.hashes[e]), event.amounts[e]
                if row != UNKNOWN_ROW and amount > explainer.min_amounts[index]:
                    margin = _compute_token_term(stats, formula, f, row, explainer.best)
                    margin -= _compute_token_term(stats, formula, f, row, explainer.second)
                    margin *= 1.0 if formula == _BERNOULLI else amount
                    _insert_token(explainer, event, e, stats.features[f], margin)
    return 0


@compile_inline
def _compute_token_term(stats: SymbolCounts, formula: int, f: int, head_row: int, c: int) -> float:
    """Returns what one occurrence of the token adds to the score of class `c`."""
    row, count = head_row, 0.0
    while row != UNKNOWN_ROW:
        if stats.first_classes[row] == c - c % VECTOR_WIDTH:
            count = stats.counts[row, c % VECTOR_WIDTH] * get_epoch_factor(stats, row)
        row = stats.next_rows[row]
    total, alpha = stats.totals[f, c], stats.alpha * stats.weight_scale
    if formula == _BERNOULLI:
        return np.log((count + alpha) / (total + alpha - count))
    if formula == _COMPLEMENT:
        count, total = sum_counts(stats, head_row) - count, sum_values(stats.totals[f]) - total
    term = np.log((count + alpha) / (total + alpha * stats.distinct[f]))
    return -term if formula == _COMPLEMENT else term


@compile_inline
def _insert_token(
    explainer: TokenExplainer, event: CurrentEvent, e: int, feature: int, margin: float
) -> None:
    """A repeated token is listed once, and a margin of 0 or NaN never."""
    strongest, hashes, rank = explainer.strongest, explainer.hashes, MAX_TOKENS - 1
    if not abs(margin) > abs(strongest[rank, _MARGIN]):
        return
    for other in range(MAX_TOKENS):
        if strongest[other, _MARGIN] and hashes[other] == event.hashes[e]:
            return
    while rank and abs(margin) > abs(strongest[rank - 1, _MARGIN]):
        for column in range(strongest.shape[1]):
            strongest[rank, column] = strongest[rank - 1, column]
        hashes[rank] = hashes[rank - 1]
        rank -= 1
    strongest[rank, _MARGIN], strongest[rank, _FEATURE] = margin, feature
    for column in range(3):
        strongest[rank, _START + column] = event.spans[e, column]
    hashes[rank] = event.hashes[e]
