"""The class prior: the learned weight of each class."""

from typing import ClassVar

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.kernel.arrays import Floats, Ints, grow_array
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    pad_length,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.vector_math import sum_padded
from stream_nb.model.inputs.event import CurrentEvent, add_log_to_term
from stream_nb.model.kinds.statistics import (
    Arrays,
    FeatureStatistics,
    add_weights,
    require_shapes,
    subtract_weight,
)

# In adaptive mode, keeps the prior positive for a class that a short horizon has forgotten.
ADAPTIVE_SMOOTHING = 0.5


class Prior(FeatureStatistics):
    class_axes: ClassVar = {"counts": 0}

    counts: Floats
    is_emptied: Ints  # Per class: whether unlearning has brought its count to zero.
    has_emptied: int  # 0 if no class has been emptied.
    given: Floats  # By class: its probability in `options.prior`, or 0 to use its learned share.
    uniform: int
    smoothing: float

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.uniform = int(options.prior == "uniform")
        self.smoothing = ADAPTIVE_SMOOTHING if options.adaptive else 0.0

    def resize(self, class_count: int) -> None:
        self.counts = self.decayed_weights = grow_array(self.counts, (pad_length(class_count),))
        self.is_emptied = grow_array(self.is_emptied, (class_count,), np.int64)
        self.given = grow_array(self.given, self.counts.shape)

    def assign_class(self, index: int, probability: float) -> None:
        self.given = grow_array(self.given, (pad_length(index + 1),))
        self.given[index] = probability

    def score(self, event: CurrentEvent) -> int:
        total = sum_padded(self.counts, event.class_count)
        for c in range(0, event.class_count, VECTOR_WIDTH):
            add_log_to_term(
                event, self.terms[0], c, compute_prior(self, event.class_count, c, total)
            )
        return 0

    def learn(self, event: CurrentEvent) -> int:
        # A vector store, since a vector load after a scalar store defeats store forwarding.
        first = event.label - event.label % VECTOR_WIDTH
        increment = select_lanes(
            get_lane_indices() == event.label - first, event.weight * self.weight_scale, 0.0
        )
        store_vector(self.counts, (first,), load_vector(self.counts, (first,)) + increment)
        if self.has_emptied:
            self.is_emptied[event.label] = 0
        return 0

    def unlearn(self, event: CurrentEvent) -> int:
        c = event.label
        self.counts[c] = subtract_weight(self.counts[c], -event.weight * self.weight_scale)
        if self.counts[c] == 0:
            self.is_emptied[c] = self.has_emptied = 1
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        return {"counts": self.counts[:class_count]}

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        require_shapes(arrays, np.float64, counts=(class_count,))

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        self.counts[classes] = add_weights(self.counts[classes], arrays["counts"] * scale)
        changed = classes[arrays["counts"] > 0]
        self.is_emptied[changed] = self.counts[changed] == 0
        self.has_emptied = int(self.is_emptied.any())


@compile_inline
def compute_prior(prior: Prior, class_count: int, first_class: int, total: float) -> Vector:
    if prior.uniform:
        return broadcast_scalar(1 / class_count)
    extra = prior.smoothing * prior.weight_scale
    shares = (load_vector(prior.counts, (first_class,)) + extra) / (total + class_count * extra)
    given = load_vector(prior.given, (first_class,))
    return select_lanes(given > 0, given, shares)
