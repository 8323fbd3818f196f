"""A second term for each token feature, in which the tokens that tell classes apart count most.

posterior(c | token) = (count + SMOOTHING * share(c)) / (count in all classes + SMOOTHING)
lift(c) = posterior(c | token) / share(c), where share(c) is the class's share of all tokens
score(c) = Σ amount * √KL(posterior ‖ share) * log((1 + lift(c)) / 2)

Unlike Laplace smoothing, this favours neither large nor small classes.
"""

import math

import numpy as np

from stream_nb.kernel.arrays import Floats2, Ints, allocate_aligned
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_masked,
    load_vector,
    pad_length,
    reduce_sum,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.vector_math import compute_log, sum_values
from stream_nb.model.adaptive.derived import DerivedStatistics, StatisticsByKey
from stream_nb.model.inputs.event import CurrentEvent, add_to_term
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.kinds.counting import cast_symbol_counts
from stream_nb.model.kinds.statistics import Arrays
from stream_nb.model.kinds.symbol_table import (
    UNKNOWN_ROW,
    find_head_row,
    load_entry_counts,
    sum_counts,
)

SMOOTHING = 5.0
TERM_SCALE = 0.5  # Keeps typical evidence clear of its limit.


class Keywords(DerivedStatistics):
    """It stores nothing: the counts are those of the feature's own kind."""

    count_addresses: Ints  # Per feature: its `SymbolCounts`.
    count_indices: Ints  # Per feature: its index there.
    log_lifts: Floats2  # Scratch.

    def bind_sources(self, schema: FeatureSchema, statistics: StatisticsByKey) -> None:
        sources = [statistics[schema.kinds[name], 0] for name in self.names]
        self.count_addresses = np.array([source.address for source in sources])
        self.count_indices = np.array(
            [source.names.index(name) for source, name in zip(sources, self.names, strict=True)]
        )

    def resize(self, class_count: int) -> None:
        self.log_lifts = allocate_aligned((1, pad_length(class_count)))

    def score(self, event: CurrentEvent) -> int:
        for f in range(len(self.columns)):
            stats, cell = cast_symbol_counts(self.count_addresses[f]), self.columns[f]
            totals, smoothing = stats.totals[self.count_indices[f]], SMOOTHING * stats.weight_scale
            total = sum_values(totals)
            for e in range(event.firsts[cell], event.firsts[cell + 1]):
                row = event.rows[e] = find_head_row(stats, event.hashes[e])
                if row == UNKNOWN_ROW or not (event.amounts[e] > 0 and total > 0):
                    continue
                scale, divergence = 1 / (sum_counts(stats, row) + smoothing), broadcast_scalar(0.0)
                for c in range(0, event.class_count, VECTOR_WIDTH):
                    shares = load_masked(totals, c, 0.0) * (1 / total)
                    posterior = (load_entry_counts(stats, event, e, c) + smoothing * shares) * scale
                    lifts = select_lanes(shares > 1e-100, posterior / shares, 1.0)
                    log_lifts = compute_log(0.5 + 0.5 * lifts)
                    divergence += posterior * compute_log(lifts + 1e-100)
                    store_vector(self.log_lifts, (0, c), log_lifts)
                weight = TERM_SCALE * event.amounts[e] * math.sqrt(max(reduce_sum(divergence), 0.0))
                for c in range(0, event.class_count, VECTOR_WIDTH):
                    add_to_term(
                        event, self.terms[f], c, weight * load_vector(self.log_lifts, (0, c))
                    )
        return 0

    def learn(self, event: CurrentEvent) -> int:
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        return {}

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        pass

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        pass
