"""Tokens scored against all other classes, which suits imbalanced classes.

score(c) = -Σ amount * log((count outside c + alpha) / (total outside c + alpha * vocabulary))
"""

from stream_nb.kernel.arrays import Floats, Floats2
from stream_nb.kernel.simd import VECTOR_WIDTH, load_masked, select_lanes
from stream_nb.kernel.vector_math import compute_log, sum_values
from stream_nb.model.inputs.event import CurrentEvent, add_to_term
from stream_nb.model.kinds.counting import SmoothingInputs, SymbolCounts, apply_smoothing
from stream_nb.model.kinds.statistics import PROBE_ALPHA
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    find_entry_rows,
    load_entry_counts,
    sum_counts,
)

# Without smoothing, a token that no other class has would make a score infinite.
MIN_PROBABILITY = 1e-300


class Complement(SymbolCounts):
    is_complement = True

    def score(self, event: CurrentEvent) -> int:
        find_entry_rows(self, event)
        # MIN_PROBABILITY defines the score at alpha = 0, so it takes no part in the limit.
        alpha = self.alpha * self.weight_scale if self.alpha > PROBE_ALPHA else 0.0
        for f in range(len(self.columns)):
            cell, totals, distinct = self.columns[f], self.totals[f], self.distinct[f]
            total = sum_values(totals)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                row = event.rows[e]
                if row != UNKNOWN_ROW:
                    count = sum_counts(self, row)
                    for c in range(0, event.class_count, VECTOR_WIDTH):
                        outside = count - load_entry_counts(self, event, e, c)
                        probabilities = apply_smoothing(
                            outside, total - load_masked(totals, c, 0.0), alpha, distinct
                        )
                        probabilities = select_lanes(
                            probabilities > MIN_PROBABILITY, probabilities, MIN_PROBABILITY
                        )
                        add_to_term(
                            event, self.terms[f], c, -event.amounts[e] * compute_log(probabilities)
                        )
        return 0

    def get_smoothing_inputs(
        self, counts: Floats2, totals: Floats, distinct: int
    ) -> SmoothingInputs:
        return counts.sum(axis=1, keepdims=True) - counts, totals.sum() - totals, distinct
