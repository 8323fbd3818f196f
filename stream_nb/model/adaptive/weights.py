"""Adaptive mode: a learned weight for each term of evidence. See docs/adaptive.md.

evidence[c, t] = -gap / (1 + gap / CLIP), where gap = max(term t over the classes) - term t of c
score[c] = log prior + Σ coefficient[k] * component[c, k]

The component PLAIN sums the evidence of the plain model's features, LEARNED is
Σ (shared[t] + own[c, t]) * evidence[c, t], and each of the others sums one type of derived term.
Both levels minimize the log loss: the per-term weights by AdaGrad, and the coefficients in `blend`.
"""

import math
from collections.abc import Sequence

import numpy as np

from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import (
    Bytes,
    Bytes3,
    Floats,
    Floats2,
    Ints,
    Ints2,
    allocate_aligned,
    grow_array,
)
from stream_nb.kernel.compiler import compile_callback, compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    compute_sqrt,
    get_lane_indices,
    load_masked,
    load_vector,
    pad_length,
    reduce_sum,
    select_lanes,
    store_masked,
    store_vector,
)
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.adaptive.blend import (
    EVENT_COUNT,
    KEYWORDS,
    LEARNED,
    PLAIN,
    PRIOR_SHARE,
    UNBLENDED,
    Blend,
    normalize_weight,
    train_blend,
)
from stream_nb.model.adaptive.derived import cast_interaction, distribute_terms
from stream_nb.model.adaptive.duplicates import DuplicateGroups, has_split, rebuild_groups
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.kinds.statistics import Arrays, require_shapes
from stream_nb.model.softmax import to_probabilities

HALF_LIVES = (300.0, 10.0)  # Horizons 1 and 2. Horizon 0 is the model's own half-life.
SHORT_SMOOTHING = 0.1  # Scales alpha at the short horizons, whose counts are small.
CLIP = 6.0

SHARED_RATE, OWN_RATE = 0.1, 0.01
PLAIN_TERM, LONG_TERM, SHORT_TERM = range(3)
ROLE_RATES = np.array([1.0, 1.0, 0.35])  # Short horizons are noisier.
SQUARES_DECAY = 1 - 1e-5  # Per event. Without decay, AdaGrad's step size would tend to 0.
MIN_ERROR = 1e-3  # A class's own weights skip a step for a smaller error, which saves time.

# A run is a sequence of consecutive labels of one class. A class's first runs train no weights: in
# a sorted file they would teach that the last label always repeats.
MIN_RUN_COUNT = 3
# The columns of `class_state`.
RUN_COUNT, IS_CURRENT_RUN, INTERCEPT, INTERCEPT_SQUARES = range(4)
INTERCEPT_RATE, INTERCEPT_DECAY = 0.5, 1 - 1 / 1000

PRIOR_TERM = 1
SHARED = 0  # Class c's own weights are in row c + 1.
LEVELS = 254  # Evidence is quantized to one byte for late labels.
ABSENT_EVIDENCE = 255  # The class or term was unknown when the event was scored.


class AdaptiveWeights(NativeStruct):
    score_address: int
    train_address: int
    calibrate_address: int
    explains: int  # Whether to write the weighted terms as well as their total.

    weights: Floats2  # By row and term.
    squares: Floats2  # The decayed sum of each weight's squared gradients.
    class_state: Floats2
    blend: Blend
    interaction_addresses: Ints
    derived_terms: Ints2  # A row per derived term: its index, and its component in `blend`.
    rates: Floats  # Per term.
    plain: Floats  # Per term: 1 if it is a feature's term in the plain model.
    duplicates: DuplicateGroups

    # The current event.
    evidence: Floats2  # By class and term.
    class_mask: Floats  # Per class: 0, or -infinity if it was unknown when the event was scored.
    is_restored: int  # The evidence was restored, and is not summed yet.
    scores: Floats
    shared_gradients: Floats  # Scratch.

    def __init__(self, adaptive: bool) -> None:
        super().__init__()
        if adaptive:
            self.score_address, self.train_address, self.calibrate_address = (
                compile_callback(callback, self._numba_type_, CurrentEvent._numba_type_)
                for callback in (_score_event, _train_event, _calibrate_event)
            )
            self.blend = Blend()

    def resize(self, terms: Sequence[tuple[int, str, int]], class_count: int) -> None:
        """Term 0 is the total. Each feature's first term after it is the plain model's."""
        roles = np.array([SHORT_TERM if horizon else LONG_TERM for _, _, horizon in terms])
        features, firsts = np.unique([feature for feature, _, _ in terms[1:]], return_index=True)
        roles[firsts[features >= -1] + 1] = PLAIN_TERM
        self.rates, self.plain = ROLE_RATES[roles], 1.0 * (roles == PLAIN_TERM)
        self.plain[PRIOR_TERM] = 0
        derived_terms = [
            (t, KEYWORDS if kind == "keywords" else -feature)
            for t, (feature, kind, _) in enumerate(terms)
            if kind == "keywords" or -UNBLENDED < feature < -1
        ]
        self.derived_terms = np.array(derived_terms, np.int64).reshape(-1, 2)
        width = pad_length(len(terms))
        self.weights = grow_array(self.weights, (class_count + 1, width))
        self.squares = grow_array(self.squares, (class_count + 1, width))
        self.duplicates = DuplicateGroups(roles, self.squares[SHARED])
        self.evidence = allocate_aligned((class_count, width))
        self.shared_gradients = allocate_aligned((width,))
        self.class_state = grow_array(self.class_state, (class_count, 4))
        self.blend.components = allocate_aligned((class_count, VECTOR_WIDTH))
        self.scores = allocate_aligned((pad_length(class_count),))
        self.class_mask = np.zeros(class_count)

    def export_arrays(self, class_count: int) -> Arrays:
        rows = np.s_[: class_count + 1, : len(self.rates)]
        arrays = {"weights": self.weights[rows], "squares": self.squares[rows]}
        return arrays | {"class_state": self.class_state[:class_count]} | self.blend.export_arrays()

    @staticmethod
    def take_classes(arrays: Arrays, classes: Ints) -> Arrays:
        """Returns exported arrays with only these classes, in this order."""
        rows = np.append(SHARED, classes + 1)
        taken = {name: arrays[name][rows] for name in ("weights", "squares")}
        return arrays | taken | {"class_state": arrays["class_state"][classes]}

    @staticmethod
    def upgrade_arrays(arrays: Arrays) -> Arrays:
        """Returns the arrays of format 1 in the current format."""
        runs = np.tile([MIN_RUN_COUNT, 0.0, 0.0, 0.0], (len(arrays["weights"]) - 1, 1))
        retained = {name: arrays[name] for name in ("weights", "squares")}
        return retained | {"class_state": runs} | Blend.upgrade_arrays(arrays["blend"])

    def merge_arrays(self, arrays: Arrays, terms: Ints, classes: Ints, share: float) -> None:
        """`terms` maps to local indices, or to -1 for a term that this model lacks."""
        shape = (len(classes) + 1, len(terms))
        require_shapes(
            arrays, np.float64, weights=shape, squares=shape, class_state=(len(classes), 4)
        )
        if (arrays["squares"] < 0).any() or (arrays["class_state"][:, INTERCEPT_SQUARES] < 0).any():
            raise BadModel("the stored statistics are damaged: a sum of squares is negative")
        self.blend.merge_arrays(arrays, share)
        indices = np.ix_(np.append(SHARED, classes + 1), terms[terms >= 0])
        for name, target in (("weights", self.weights), ("squares", self.squares)):
            target[indices] = (1 - share) * target[indices] + share * arrays[name][:, terms >= 0]
        self.class_state[classes] = (1 - share) * self.class_state[classes] + share * arrays[
            "class_state"
        ]
        self.duplicates.stale = 1


def _score_event(adaptive: AdaptiveWeights, event: CurrentEvent) -> int:
    """Writes the scores to term 0."""
    for c in range(len(adaptive.class_mask)):
        adaptive.class_mask[c] = 0.0 if c < event.class_count else -math.inf
    _read_evidence(adaptive, event)
    _sum_evidence(adaptive, event.class_count)
    if adaptive.explains:
        _write_terms(adaptive, event.terms, event.class_count)
        for address in adaptive.interaction_addresses:
            distribute_terms(cast_interaction(address), event.terms, event.class_count)
    for c in range(event.class_count):
        event.terms[0, c] = adaptive.scores[c]
    return 0


def _train_event(adaptive: AdaptiveWeights, event: CurrentEvent) -> int:
    if (
        _count_runs(adaptive.class_state, event.label) < MIN_RUN_COUNT
        or adaptive.class_mask[event.label] < 0
    ):
        return 0
    if adaptive.is_restored:
        _sum_evidence(adaptive, event.class_count)
    probabilities = adaptive.scores[: event.class_count]
    to_probabilities(adaptive.scores, event.class_count)
    weight = normalize_weight(adaptive.blend, event.weight)
    train_blend(adaptive.blend, probabilities, event.label, weight)
    probabilities[event.label] -= 1
    _train_weights(adaptive, probabilities, weight)
    for c in range(event.class_count):
        intercept = adaptive.class_state[c, INTERCEPT]
        adaptive.class_state[c, INTERCEPT] = INTERCEPT_DECAY * intercept * (abs(intercept) > 1e-9)
    return 0


def _calibrate_event(adaptive: AdaptiveWeights, event: CurrentEvent) -> int:
    """For an event that is scored and counted, but trained on only later. Until training starts,
    an intercept per class keeps the mean posterior at the prior, which needs no labels."""
    if adaptive.blend.scalars[EVENT_COUNT] > 0:
        return 0
    to_probabilities(adaptive.scores, event.class_count)
    state, total = adaptive.class_state, 0.0
    for c in range(event.class_count):
        total += math.exp(_to_log_odds(adaptive.evidence[c, PRIOR_TERM]))
    for c in range(event.class_count):
        gradient = (
            math.exp(_to_log_odds(adaptive.evidence[c, PRIOR_TERM])) / total - adaptive.scores[c]
        )
        state[c, INTERCEPT_SQUARES] += gradient * gradient
        state[c, INTERCEPT] += (
            INTERCEPT_RATE * gradient / math.sqrt(1 + state[c, INTERCEPT_SQUARES])
        )
    return 0


@compile_inline
def _count_runs(runs: Floats2, label: int) -> float:
    if runs[label, RUN_COUNT] < MIN_RUN_COUNT:
        runs[label, RUN_COUNT] += runs[label, IS_CURRENT_RUN] == 0
    for c in range(len(runs)):
        runs[c, IS_CURRENT_RUN] = c == label
    return runs[label, RUN_COUNT]


@compile_inline
def _transpose_terms(terms: Floats2, evidence: Floats2, class_count: int) -> None:
    for c in range(class_count):
        for t in range(len(terms)):
            evidence[c, t] = terms[t, c]


@compile_inline
def _read_evidence(adaptive: AdaptiveWeights, event: CurrentEvent) -> None:
    terms, evidence, class_count = event.terms, adaptive.evidence, event.class_count
    _transpose_terms(terms, evidence, class_count)
    for t in range(0, len(terms), VECTOR_WIDTH):
        best = broadcast_scalar(-math.inf)
        for c in range(class_count):
            term = load_vector(evidence, (c, t))
            best = select_lanes(term > best, term, best)
        for c in range(class_count):
            gap = best - load_vector(evidence, (c, t))  # NaN if the term rules out every class.
            gap = select_lanes(gap < 1e9, gap, select_lanes(gap > 0, 1e9, 0.0))
            store_vector(evidence, (c, t), -CLIP * gap / (CLIP + gap))


@compile_inline
def _sum_evidence(adaptive: AdaptiveWeights, class_count: int) -> None:
    if adaptive.duplicates.stale:
        rebuild_groups(adaptive.duplicates)
    blend, derived_terms = adaptive.blend, adaptive.derived_terms
    prior_share = blend.scalars[PRIOR_SHARE]
    for c in range(class_count):
        plain_sums = learned_sums = broadcast_scalar(0.0)
        for t in range(0, len(adaptive.plain), VECTOR_WIDTH):
            evidence = load_vector(adaptive.evidence, (c, t))
            plain_sums += (
                load_masked(adaptive.plain, t, 0.0)
                * load_masked(adaptive.duplicates.shares, t, 0.0)
                * evidence
            )
            weights = load_vector(adaptive.weights, (SHARED, t)) + load_vector(
                adaptive.weights, (c + 1, t)
            )
            learned_sums += weights * evidence
        prior_evidence, lanes = adaptive.evidence[c, PRIOR_TERM], get_lane_indices()
        plain = reduce_sum(plain_sums) + (1 - prior_share) * prior_evidence
        components = select_lanes(lanes == LEARNED, reduce_sum(learned_sums), 0.0)
        components = select_lanes(lanes == PLAIN, plain, components)
        for index in range(len(derived_terms)):
            t, component = derived_terms[index, 0], derived_terms[index, 1]
            evidence = adaptive.duplicates.shares[t] * adaptive.evidence[c, t]
            components += select_lanes(lanes == component, evidence, 0.0)
        store_vector(blend.components, (c, 0), components)
        adaptive.scores[c] = (
            adaptive.class_mask[c]
            + adaptive.class_state[c, INTERCEPT]
            + prior_share * _to_log_odds(prior_evidence)
            + reduce_sum(components * load_vector(blend.coefficients, (0,)))
        )
    adaptive.is_restored = 0


@compile_inline
def _to_log_odds(evidence: float) -> float:
    """Returns minus the gap. A quantized value can be at the limit, where the gap is infinite."""
    return CLIP * evidence / max(CLIP + evidence, 1e-6)


@compile_inline
def _write_terms(adaptive: AdaptiveWeights, terms: Floats2, class_count: int) -> None:
    plain, shares, shared = adaptive.plain, adaptive.duplicates.shares, adaptive.weights[SHARED]
    coefficients, prior_share = adaptive.blend.coefficients, adaptive.blend.scalars[PRIOR_SHARE]
    for c in range(class_count):
        evidence, own = adaptive.evidence[c], adaptive.weights[c + 1]
        for t in range(len(terms)):
            weight = coefficients[PLAIN] * plain[t] * shares[t]
            terms[t, c] = (weight + coefficients[LEARNED] * (shared[t] + own[t])) * evidence[t]
        for t, component in adaptive.derived_terms:
            terms[t, c] += coefficients[component] * shares[t] * evidence[t]
        terms[PRIOR_TERM, c] += adaptive.class_state[c, INTERCEPT]
        terms[PRIOR_TERM, c] += prior_share * _to_log_odds(evidence[PRIOR_TERM])
        terms[PRIOR_TERM, c] += (1 - prior_share) * coefficients[PLAIN] * evidence[PRIOR_TERM]


@compile_inline
def _add_squares(squares: Floats, t: int, gradients: Vector) -> None:
    """Flushes a decayed sum to 0, since subnormal numbers are slow."""
    before = load_masked(squares, t, 0.0)
    store_masked(
        squares,
        t,
        select_lanes(before > 1e-200, SQUARES_DECAY * before, 0.0) + gradients * gradients,
    )


@compile_inline
def _apply_gradient(
    adaptive: AdaptiveWeights, row: int, t: int, rate: float, gradients: Vector
) -> None:
    rates = (
        rate * load_masked(adaptive.rates, t, 0.0) * load_masked(adaptive.duplicates.shares, t, 0.0)
    )
    steps = rates * gradients / compute_sqrt(1 + load_vector(adaptive.squares, (row, t)))
    store_vector(adaptive.weights, (row, t), load_vector(adaptive.weights, (row, t)) - steps)


@compile_inline
def _train_weights(adaptive: AdaptiveWeights, errors: Floats, weight: float) -> None:
    for t in range(0, len(adaptive.rates), VECTOR_WIDTH):
        shared = broadcast_scalar(0.0)
        for c in range(len(errors)):
            shared += weight * errors[c] * load_vector(adaptive.evidence, (c, t))
        store_masked(adaptive.shared_gradients, t, shared)
        _add_squares(adaptive.squares[SHARED], t, shared)
    if has_split(adaptive.duplicates):
        rebuild_groups(adaptive.duplicates)
    for t in range(0, len(adaptive.rates), VECTOR_WIDTH):
        _apply_gradient(
            adaptive, SHARED, t, SHARED_RATE, load_masked(adaptive.shared_gradients, t, 0.0)
        )
    for c in range(len(errors)):
        if abs(weight * errors[c]) < MIN_ERROR:
            continue
        for t in range(0, len(adaptive.rates), VECTOR_WIDTH):
            class_values = weight * errors[c] * load_vector(adaptive.evidence, (c, t))
            _add_squares(adaptive.squares[c + 1], t, class_values)
            _apply_gradient(adaptive, c + 1, t, OWN_RATE, class_values)


@compile_inline
def save_evidence(adaptive: AdaptiveWeights, quantized: Bytes3) -> None:
    for c in range(len(quantized)):
        if adaptive.class_mask[c] == 0:
            _to_levels(adaptive.evidence[c], quantized[c])


@compile_inline
def restore_evidence(adaptive: AdaptiveWeights, quantized: Bytes3) -> None:
    for c in range(len(quantized)):
        adaptive.class_mask[c] = -math.inf if quantized[c, 0] == ABSENT_EVIDENCE else 0.0
        _from_levels(quantized[c], adaptive.evidence[c])
    adaptive.is_restored = 1


@compile_inline
def _to_levels(evidence: Floats, levels: Bytes) -> None:
    """The square root gives the finest resolution to weak evidence, which is the most frequent."""
    for t in range(len(levels)):
        levels[t] = np.int32(math.sqrt(evidence[t] * (-(LEVELS**2) / CLIP)) + 0.5)


@compile_inline
def _from_levels(levels: Bytes, evidence: Floats) -> None:
    for t in range(len(levels)):
        level = 0.0 if levels[t] == ABSENT_EVIDENCE else np.float64(levels[t])
        evidence[t] = level * level * (-CLIP / LEVELS**2)
