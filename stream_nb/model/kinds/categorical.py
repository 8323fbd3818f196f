"""One value out of a set that grows with the stream.

p(value | c) = (count + alpha) / (total + alpha * categories)
"""

import numpy as np

from stream_nb.kernel.simd import VECTOR_WIDTH, load_masked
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
    find_entry_rows,
    load_entry_counts,
)


class Categorical(SymbolCounts):
    def score(self, event: CurrentEvent) -> int:
        find_entry_rows(self, event)
        alpha = self.alpha * self.weight_scale
        for c in range(0, event.class_count, VECTOR_WIDTH):
            product = start_product()
            for f in range(len(self.columns)):
                cell = np.uint64(self.columns[f])
                e = event.firsts[cell]
                if not event.present[cell] or event.rows[e] == UNKNOWN_ROW:
                    continue
                counts, totals = (
                    load_entry_counts(self, event, e, c),
                    load_masked(self.totals[f], c, 0.0),
                )
                probabilities = apply_smoothing(counts, totals, alpha, self.distinct[f])
                if event.separates_terms:
                    add_to_term(event, self.terms[f], c, compute_log(probabilities))
                else:
                    product = multiply_product(product, probabilities)
            if not event.separates_terms:
                add_to_term(event, 0, c, compute_product_log(product))
        return 0
