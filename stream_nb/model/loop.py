"""The compiled loop: score an event, then learn it. One event and a batch both go through it."""

import math

import numpy as np

from stream_nb.kernel.arrays import Bytes, Bytes3, Floats, Floats2, Floats3, Ints, Ints2, SmallInts2
from stream_nb.kernel.compiler import compile_entry, compile_inline, invoke_callback, prefetch_row
from stream_nb.kernel.simd import VECTOR_WIDTH, broadcast_scalar, store_vector
from stream_nb.kernel.structs import NativeStruct, make_address_cast
from stream_nb.kernel.vector_math import compute_log, sum_padded
from stream_nb.model.adaptive.weights import AdaptiveWeights, restore_evidence, save_evidence
from stream_nb.model.classes import NOT_A_CLASS
from stream_nb.model.inputs.batch import UNKNOWN_TICK
from stream_nb.model.inputs.event import CurrentEvent, tokenize_cells
from stream_nb.model.inputs.validation import find_error_code
from stream_nb.model.kinds.prior import Prior, compute_prior
from stream_nb.model.kinds.statistics import EPOCH_DOUBLINGS, PROBE_ALPHA, cast_statistics
from stream_nb.model.softmax import (
    SoftmaxBuffer,
    are_all_impossible,
    enqueue_scores,
    flush_posteriors,
)
from stream_nb.model.token_margins import cast_token_explainer

SCORE, COUNT, TRAIN, UNLEARN = 1, 2, 4, 8  # The action flags of a step: see `Steps`.
LEARN = COUNT | TRAIN
NEEDS_CAPACITY = -100
PREFETCH_ROWS = 4  # The prefetch distance within a batch.


class NativeModel(NativeStruct):
    event: CurrentEvent
    statistics_addresses: Ints  # One per `FeatureStatistics`.
    prior: Prior
    is_adaptive: int
    adaptive_weights: AdaptiveWeights
    signed_counts: int
    learned: int  # Events counted, minus events unlearned.
    tick: int  # Events counted: the clock of decay.
    # The models that accumulate the counted and the unlearned events of a delta, or 0.
    added_address: int
    removed_address: int
    is_updated: int
    softmax_buffer: SoftmaxBuffer
    posterior: Floats2  # One row, for a single event.
    term_features: Ints  # Per row of `event.terms`: its feature, or -1.


_cast_model = make_address_cast(NativeModel)


class NativeBatch(NativeStruct):
    """An `EventBatch`, its steps and its output arrays, as compiled code reads them.

    Outputs are indexed by row. An empty output array is not written.
    """

    numbers: Floats2
    sizes: SmallInts2
    text: Bytes
    text_starts: Ints
    counts: Floats
    count_starts: Ints
    weights: Floats
    labels: Ints  # Per step, as indexes into `classes`.
    classes: Ints
    learned_at: Ints  # COUNT writes it, and UNLEARN reads it.

    step_count: int
    action: int  # The union of all steps' actions.
    rows: Ints  # If empty, every row is processed in order, with `action`.
    actions: Ints

    posteriors: Floats2
    progress: Ints2  # The class count and the learned count.
    scores: Floats2  # Written only if terms are separate.
    margins: Floats2
    token_margins: Floats3
    token_explainer_address: int
    evidence: Bytes3


@compile_entry
def run_one(
    address: int,
    numbers: bytes,
    sizes: bytes,
    text: bytes,
    counts: bytes,
    action: int,
    label: int,
    weight: float,
) -> int:
    """Returns 0, or without changing the model, a validation error code or NEEDS_CAPACITY."""
    native = _cast_model(address)
    event, amounts = native.event, np.frombuffer(counts, np.float64)
    event.numbers = np.frombuffer(numbers, np.float64)
    error_code = find_error_code(
        event.numbers, amounts, weight, action & ~SCORE, native.signed_counts
    )
    if error_code:
        return error_code
    if len(text) > len(event.hashes):
        return NEEDS_CAPACITY
    event.text = np.frombuffer(text, np.uint8)
    event.label, event.weight = label, weight
    tokenize_cells(event, np.frombuffer(sizes, np.int32), amounts)
    if action & (COUNT | UNLEARN) and not _has_capacity(native, action):
        return NEEDS_CAPACITY
    if action & SCORE or (action & TRAIN and native.is_adaptive):
        _score_event(native)
    if action & SCORE:
        enqueue_scores(native.softmax_buffer, event, 0, native.posterior)
        flush_posteriors(native.softmax_buffer, native.posterior)
    if action & ~SCORE:
        _update_model(native, action, UNKNOWN_TICK)
    return 0


@compile_entry
def run_batch(native: NativeModel, batch: NativeBatch, completed_count: int) -> int:
    """Returns the number of completed steps. It stops early at a step that needs more capacity."""
    event = native.event
    for step in range(completed_count, batch.step_count):
        row, action = (
            (batch.rows[step], batch.actions[step]) if len(batch.rows) else (step, batch.action)
        )
        _read_row(event, batch, row)
        event.label = batch.classes[batch.labels[step]]
        if event.label == NOT_A_CLASS or event.weight == 0:
            action &= SCORE
        if action & (COUNT | UNLEARN) and not _has_capacity(native, action):
            break
        if action & (SCORE | TRAIN) == TRAIN and len(batch.evidence):
            restore_evidence(native.adaptive_weights, batch.evidence[row])
        elif action & SCORE or (action & TRAIN and native.is_adaptive):
            _score_event(native)
        if action & SCORE:
            _write_outputs(native, batch, row)
        if action & ~SCORE:
            has_ticks = len(batch.learned_at) > 0
            _update_model(native, action, batch.learned_at[row] if has_ticks else UNKNOWN_TICK)
            if has_ticks and action & COUNT:
                batch.learned_at[row] = native.tick
        completed_count += 1
    flush_posteriors(native.softmax_buffer, batch.posteriors)
    return completed_count


@compile_entry
def advance_decay(native: NativeModel, events: int) -> None:
    _advance_decay(native, events)


@compile_inline
def _read_row(event: CurrentEvent, batch: NativeBatch, row: int) -> None:
    event.numbers = batch.numbers[row]
    event.weight = batch.weights[row]
    upcoming = batch.numbers[min(row + PREFETCH_ROWS, len(batch.numbers) - 1)]
    for column in range(0, len(upcoming), VECTOR_WIDTH):
        prefetch_row(upcoming, column)
    if batch.sizes.shape[1]:
        event.text = batch.text[batch.text_starts[row] : batch.text_starts[row + 1]]
        tokenize_cells(event, batch.sizes[row], batch.counts[batch.count_starts[row] :])


@compile_inline
def _has_capacity(native: NativeModel, action: int) -> bool:
    native.event.is_counted = action & COUNT
    if not _has_own_capacity(native, native.event):
        return False
    delta_address = native.added_address if action & COUNT else 0
    if delta_address and not _has_own_capacity(_cast_model(delta_address), native.event):
        return False
    delta_address = native.removed_address if action & UNLEARN else 0
    return not delta_address or _has_own_capacity(_cast_model(delta_address), native.event)


@compile_inline
def _has_own_capacity(native: NativeModel, event: CurrentEvent) -> bool:
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        if stats.has_capacity_address and not invoke_callback(
            stats.has_capacity_address, stats, event
        ):
            return False
    return True


@compile_inline
def _score_event(native: NativeModel) -> None:
    event = native.event
    terms = event.terms
    _sum_terms(native)
    if not are_all_impossible(terms[0], event.class_count):
        return
    if native.prior.alpha == 0 and not native.is_adaptive:
        _score_zero_alpha_limit(native)
    if are_all_impossible(terms[0], event.class_count):
        _clear_terms(event, 1)
        total = sum_padded(native.prior.counts, event.class_count)
        for c in range(0, event.class_count, VECTOR_WIDTH):
            store_vector(
                terms, (0, c), compute_log(compute_prior(native.prior, event.class_count, c, total))
            )


@compile_inline
def _score_zero_alpha_limit(native: NativeModel) -> None:
    """Near alpha = 0, a score is order * log(alpha) + constant, where the order is the number of
    zero counts. Scores at two tiny alphas give it, and only the lowest order survives the limit."""
    event, min_order = native.event, math.inf
    orders = event.probe_scores
    for probe in range(2):
        _set_alpha(native, PROBE_ALPHA ** (probe + 1))
        _sum_terms(native)
        for c in range(event.class_count):
            score = event.terms[0, c] + np.log(event.factors[c]) + event.exponents[c] * math.log(2)
            orders[c] = (score - orders[c]) / math.log(PROBE_ALPHA) if probe else score
            if probe and orders[c] < min_order:
                min_order = orders[c]
    _set_alpha(native, 0.0)
    for c in range(event.class_count):
        rounding_error = 1e-9 + 1e-14 * abs(event.terms[0, c])
        if orders[c] > min_order + rounding_error:
            event.terms[0, c] = -math.inf


@compile_inline
def _set_alpha(native: NativeModel, alpha: float) -> None:
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        # The pass with alpha = 0 has already counted the event's unseen values.
        stats.alpha, stats.tracks_unseen = alpha, int(alpha == 0)


@compile_inline
def _sum_terms(native: NativeModel) -> None:
    event = native.event
    terms = event.terms
    _clear_terms(event, len(terms) if event.separates_terms else 1)
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        invoke_callback(stats.score_address, stats, event)
    if native.is_adaptive:
        invoke_callback(native.adaptive_weights.score_address, native.adaptive_weights, event)
    elif event.separates_terms:
        for term in range(1, len(terms)):
            for c in range(event.class_count):
                terms[0, c] += terms[term, c]
    if native.prior.has_emptied:  # The engine drops such a class when the call ends.
        for c in range(event.class_count):
            if native.prior.is_emptied[c]:
                terms[0, c] = -math.inf


@compile_inline
def _clear_terms(event: CurrentEvent, rows: int) -> None:
    for c in range(0, len(event.factors), VECTOR_WIDTH):
        store_vector(event.factors, (c,), broadcast_scalar(1.0))
        store_vector(event.exponents, (c,), broadcast_scalar(0.0))
        for row in range(rows):
            store_vector(event.terms, (row, c), broadcast_scalar(0.0))


@compile_inline
def _update_model(native: NativeModel, action: int, learned_at: int) -> None:
    event = native.event
    native.is_updated, event.inliers, event.reset_source_address = 1, event.numbers, 0
    if action & TRAIN and native.is_adaptive:
        invoke_callback(native.adaptive_weights.train_address, native.adaptive_weights, event)
    elif action & SCORE and action & COUNT and native.is_adaptive:
        invoke_callback(native.adaptive_weights.calibrate_address, native.adaptive_weights, event)
    if action & COUNT:
        event.class_count = max(event.class_count, event.label + 1)
        _count_event(native, event)
        if native.added_address:
            _count_event(_cast_model(native.added_address), event)
    if action & UNLEARN and event.label < event.class_count:
        is_known = learned_at != UNKNOWN_TICK and not action & COUNT
        _unlearn_event(native, max(native.tick - learned_at, 0) if is_known else 0)


@compile_inline
def _count_event(native: NativeModel, event: CurrentEvent) -> None:
    native.learned += 1
    _advance_decay(native, 1)
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        invoke_callback(stats.learn_address, stats, event)


@compile_inline
def _unlearn_event(native: NativeModel, age: int) -> None:
    event, weight = native.event, native.event.weight
    event.reset_source_address = 0
    native.learned = max(native.learned - 1, 0)
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        event.weight = -weight * np.exp2(-age * stats.doublings_per_event)
        if event.weight:
            invoke_callback(stats.unlearn_address, stats, event)
    if native.removed_address:
        removed = _cast_model(native.removed_address)
        removed.learned += 1
        _advance_decay(removed, _cast_model(native.added_address).tick - removed.tick)
        for address in removed.statistics_addresses:
            stats = cast_statistics(address)
            event.weight = weight * np.exp2(-age * stats.doublings_per_event)
            if event.weight:
                invoke_callback(stats.learn_address, stats, event)


@compile_inline
def _advance_decay(native: NativeModel, events: int) -> None:
    native.tick += events
    for address in native.statistics_addresses:
        stats = cast_statistics(address)
        stats.tick = native.tick
        if stats.doublings_per_event > 0:
            doublings = stats.tick * stats.doublings_per_event
            epoch = int(doublings / EPOCH_DOUBLINGS)
            if epoch != stats.epoch:
                factor = np.exp2(EPOCH_DOUBLINGS * (stats.epoch - epoch))
                decayed_weights = stats.decayed_weights
                for index in range(len(decayed_weights)):
                    decayed_weights[index] *= factor
            stats.epoch, stats.weight_scale = epoch, np.exp2(doublings - EPOCH_DOUBLINGS * epoch)


@compile_inline
def _write_outputs(native: NativeModel, batch: NativeBatch, row: int) -> None:
    class_count = native.event.class_count
    if len(batch.progress):
        batch.progress[0, row], batch.progress[1, row] = class_count, native.learned
    enqueue_scores(native.softmax_buffer, native.event, row, batch.posteriors)
    if len(batch.evidence):
        save_evidence(native.adaptive_weights, batch.evidence[row])
    for c in range(class_count if len(batch.scores) else 0):
        batch.scores[row, c] = native.event.terms[0, c]
    if len(batch.margins) and class_count > 1:
        _add_margins(native, batch, row)


@compile_inline
def _add_margins(native: NativeModel, batch: NativeBatch, row: int) -> None:
    """Adds each feature's log odds of the best class against the second best."""
    terms, margins, best, second = native.event.terms, batch.margins[row], 0, -1
    for c in range(1, native.event.class_count):
        if terms[0, c] > terms[0, best]:
            best, second = c, best
        elif second < 0 or terms[0, c] > terms[0, second]:
            second = c
    for term in range(len(terms)):
        if native.term_features[term] >= 0 and terms[term, best] != terms[term, second]:
            margins[native.term_features[term]] += terms[term, best] - terms[term, second]
    if len(batch.token_margins):
        explainer = cast_token_explainer(batch.token_explainer_address)
        explainer.best, explainer.second = best, second
        explainer.strongest = batch.token_margins[row]
        invoke_callback(explainer.explain_address, explainer, native.event)
