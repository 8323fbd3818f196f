"""Tokens drawn independently from a distribution per class.

log p(tokens | c) = Σ amount * log((count + alpha) / (total + alpha * vocabulary))
"""

from stream_nb.kernel.simd import VECTOR_WIDTH, broadcast_scalar, load_masked
from stream_nb.kernel.vector_math import (
    compute_log,
    compute_product_log,
    multiply_product,
    start_product,
)
from stream_nb.model.inputs.event import CurrentEvent, add_to_term
from stream_nb.model.kinds.counting import SymbolCounts, apply_smoothing
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    advance_entry_row,
    find_entry_rows,
    get_epoch_factor,
)


class Multinomial(SymbolCounts):
    def score(self, event: CurrentEvent) -> int:
        find_entry_rows(self, event)
        alpha = self.alpha * self.weight_scale
        for f in range(len(self.columns)):
            cell = self.columns[f]
            for c in range(0, event.class_count, VECTOR_WIDTH):
                totals, scores = load_masked(self.totals[f], c, 0.0), broadcast_scalar(0.0)
                distinct, absent_amount, product = self.distinct[f], 0.0, start_product()
                for e in range(event.firsts[cell], event.firsts[cell + 1]):
                    amount = event.amounts[e]
                    if event.rows[e] == UNKNOWN_ROW or not amount > 0:
                        continue
                    row = advance_entry_row(self, event, e, c)
                    if row == UNKNOWN_ROW:
                        absent_amount += amount
                    else:
                        counts = load_masked(self.counts[row], 0, 0.0) * get_epoch_factor(self, row)
                        probabilities = apply_smoothing(counts, totals, alpha, distinct)
                        if amount == 1:
                            product = multiply_product(product, probabilities)
                        else:
                            scores += amount * compute_log(probabilities)
                if absent_amount > 0:  # Tokens that no class of this block has share one logarithm.
                    zeros = broadcast_scalar(0.0)
                    scores += absent_amount * compute_log(
                        apply_smoothing(zeros, totals, alpha, distinct)
                    )
                add_to_term(event, self.terms[f], c, scores + compute_product_log(product))
        return 0
