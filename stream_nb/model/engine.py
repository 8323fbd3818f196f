"""Owns a model's arrays and drives the compiled loop, for `NaiveBayes` and `Learner`."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol, Self

import numpy as np

from stream_nb.definitions.kinds import KINDS
from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import get_sort_key, to_label_key
from stream_nb.errors import CLASS_LIMIT, BadEvent, UsageError
from stream_nb.kernel.arrays import Bytes3, Floats2, Ints, allocate_aligned, grow_array
from stream_nb.kernel.compiler import compile_specialized
from stream_nb.kernel.simd import pad_length
from stream_nb.model.adaptive.derived import DerivedStatistics, Interaction
from stream_nb.model.adaptive.terms import list_interaction_terms, load_statistics_class
from stream_nb.model.adaptive.weights import (
    ABSENT_EVIDENCE,
    HALF_LIVES,
    SHORT_SMOOTHING,
    AdaptiveWeights,
)
from stream_nb.model.classes import NOT_A_CLASS, ClassRegistry
from stream_nb.model.inputs import validation
from stream_nb.model.inputs.batch import EventBatch, LabelColumn
from stream_nb.model.inputs.cells import Cells, Feature
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.kinds.prior import Prior
from stream_nb.model.kinds.statistics import FeatureStatistics
from stream_nb.model.loop import (
    COUNT,
    LEARN,
    NEEDS_CAPACITY,
    SCORE,
    UNLEARN,
    NativeBatch,
    NativeModel,
    run_batch,
    run_one,
)
from stream_nb.model.predictions import Predictions, Steps
from stream_nb.model.softmax import SoftmaxBuffer
from stream_nb.model.state.rollback import Restorable, run_atomically
from stream_nb.model.token_margins import TokenExplainer, allocate_token_margins

# Adaptive mode models each numeric feature with both kinds, at these horizons. Ten events can fit a
# Gaussian, but bins need hundreds.
NUMERIC_HORIZONS = {"gaussian": (0, 2), "binned": (0, 1)}
_CELL_COLUMNS = ("sizes", "text", "text_starts", "counts", "count_starts")
_EMPTY = np.zeros(0, np.int64)
# A class is rare if it has less than the weight of this many average events.
RARE_CLASS_EVENTS = 1.5


class Recorder(Protocol):
    """What an engine needs from `DeltaRecorder`."""

    def prepare_unlearning(self, engine: Engine) -> None: ...
    def sync_layout(self, engine: Engine) -> None: ...
    def copy_for_engine(self, engine: Engine, rebuilt: Engine) -> Self: ...


class Engine(Restorable):
    """Compiled code changes the statistics one whole event at a time. Python only adds classes,
    features and capacity between events, and undoes such a change if it is cut short."""

    def __init__(
        self, options: ModelOptions, kinds: Mapping[Hashable, str], is_delta: bool = False
    ) -> None:
        self.options, self.is_delta = options, is_delta
        self.recorder: Recorder | None = None
        self.added: Engine | None = None
        self.removed: Engine | None = None
        self.half_lives = (options.half_life, *(HALF_LIVES if options.adaptive else ()))
        self.schema = FeatureSchema({})
        self.classes = ClassRegistry(options.max_classes, options.get_given_prior())
        # By kind and horizon. A horizon is an index into `half_lives`.
        self.statistics: dict[tuple[str, int], FeatureStatistics] = {}
        # Per term: feature index, kind and horizon. The prior's index is -1, and an interaction's
        # is lower.
        self.terms: list[tuple[int, str, int]] = [(-1, "total", 0)]
        self.interactions: list[Interaction] = []
        self.class_capacity = 2

        self.native = native = NativeModel()
        self.event = native.event = CurrentEvent()
        native.is_adaptive = int(options.adaptive and not is_delta)
        native.adaptive_weights = AdaptiveWeights(bool(native.is_adaptive))
        native.signed_counts = int(options.get_true_threshold() is not None)
        self._set_explaining(False)
        for horizon, half_life in enumerate(self.half_lives):
            self.statistics["prior", horizon] = prior = Prior(options, half_life)
            prior.add_features([Feature(None, "prior", "")], [(0, -1, len(self.terms))])
            self.terms.append((-1, "prior", horizon))
            self.classes.prior_listeners.append(prior.assign_class)
            if horizon == 0:
                native.prior = prior
        self._add_features(kinds)

    @property
    def learned(self) -> int:
        return self.native.learned

    @property
    def tick(self) -> int:
        return self.native.tick

    def add_features(self, kinds: Mapping[Hashable, str]) -> None:
        run_atomically(self, partial(self._add_features, kinds))

    def attach_deltas(self, added: Engine | None, removed: Engine | None) -> None:
        """The loop will also count learned events in `added`, and unlearned ones in `removed`."""
        self.native.added_address = self.native.removed_address = 0
        self.added, self.removed = added, removed
        for delta in filter(None, (added, removed)):
            for key, stats in delta.statistics.items():
                if isinstance(stats, DerivedStatistics):
                    stats.set_source(self.statistics[key])
        self.native.added_address = added.native.address if added else 0
        self.native.removed_address = removed.native.address if removed else 0

    def _add_features(self, kinds: Mapping[Hashable, str]) -> None:
        old_count = len(self.schema.features)
        self.schema = schema = self.schema.with_features(kinds)
        columns = {
            feature: column
            for group in (schema.numeric, schema.symbolic)
            for column, feature in enumerate(group)
        }
        additions: dict[tuple[str, int], dict[Feature, tuple[int, int, int]]] = {}
        for index, feature in enumerate(schema.features[old_count:], old_count):
            for kind, horizon in self._list_statistics_keys(feature):
                indices = (columns[feature], index, len(self.terms))
                additions.setdefault((kind, horizon), {})[feature] = indices
                self.terms.append((index, kind, horizon))
        if self.options.adaptive:
            additions |= self._add_derived_terms(old_count, columns)
        for (kind, horizon), features in additions.items():
            if (kind, horizon) not in self.statistics:
                stats = self.statistics[kind, horizon] = load_statistics_class(kind)(
                    self.options, self.half_lives[horizon]
                )
                stats.tracks_unseen = int(horizon == 0)
                stats.bounds_outliers = int(horizon == 0 and not self.is_delta)
                stats.is_delta = int(self.is_delta)
                stats.alpha *= SHORT_SMOOTHING if horizon else 1.0
            self.statistics[kind, horizon].add_features(list(features), list(features.values()))
        # Derived statistics run last, since they read what the kinds have done with the event.
        ordered = sorted(
            self.statistics.values(), key=lambda stats: isinstance(stats, DerivedStatistics)
        )
        for stats in ordered:
            if isinstance(stats, DerivedStatistics):
                stats.bind_sources(schema, self.statistics)

        event = self.event
        event.is_tokenized = np.array(
            [feature.value_type == "tokens" for feature in schema.symbolic], np.int64
        )
        event.inlier_buffer = np.zeros(len(schema.numeric))
        event.present = np.zeros(len(schema.symbolic), np.int64)
        event.firsts = np.zeros(len(schema.symbolic) + 1, np.int64)
        event.outliers = grow_array(event.outliers, (len(schema.features),), np.int64)
        event.unseen = grow_array(event.unseen, (len(schema.features),), np.int64)
        self.native.statistics_addresses = np.array([stats.address for stats in ordered])
        self.native.term_features = np.array([max(feature, -1) for feature, _, _ in self.terms])
        self.interactions = [stats for stats in ordered if isinstance(stats, Interaction)]
        self.native.adaptive_weights.interaction_addresses = np.array(
            [stats.address for stats in self.interactions], np.int64
        )
        self._resize()

    def _add_derived_terms(
        self, old_count: int, columns: Mapping[Feature, int]
    ) -> dict[tuple[str, int], dict[Feature, tuple[int, int, int]]]:
        """They follow the features' terms, whose indices in saved evidence are thus unchanged."""
        additions: dict[tuple[str, int], dict[Feature, tuple[int, int, int]]] = {}
        features = self.schema.features
        new_terms = [
            ("keywords", feature, columns[feature], index)
            for index, feature in enumerate(features[old_count:], old_count)
            if feature.value_type == "tokens"
        ] + [
            (kind, Feature((kind, index), kind, ""), 0, index)
            for kind, indices in list_interaction_terms(self.options, features).items()
            if (kind, 0) not in self.statistics
            for index in indices
        ]
        for kind, feature, column, index in new_terms:
            additions.setdefault((kind, 0), {})[feature] = (column, index, len(self.terms))
            self.terms.append((index, kind, 0))
        return additions

    def reserve_classes(self, class_count: int) -> None:
        if class_count > self.class_capacity:
            capacity = max(class_count, self.class_capacity * 9 // 8)
            run_atomically(self, partial(self._set_class_capacity, capacity))

    def score_one(self, numbers: bytes, cells: Cells) -> list[float]:
        """Returns the posterior, padded to the class capacity."""
        sizes, text, counts = cells
        if status := _compile_run_one()(
            self.native.address, numbers, sizes, text, counts, SCORE, 0, 1.0
        ):
            self._grow_and_retry(status, numbers, cells, SCORE, 0, 1.0)
        return self._posterior.tolist()

    def explain_one(self, numbers: bytes, cells: Cells) -> Floats2:
        """Returns the event's log terms, by term and class."""
        try:
            self._set_explaining(True)
            self.score_one(numbers, cells)
        finally:
            self._set_explaining(False)
        terms = self.event.terms[:, : len(self.classes)].copy()
        # In the limit of alpha = 0, a class is ruled out by the lowest of its counted terms.
        counted = [
            index for index, term in enumerate(self.terms) if index and term[1] != "gaussian"
        ]
        for c in np.flatnonzero(np.isneginf(terms[0]) & np.isfinite(terms[1:].sum(axis=0))):
            terms[counted[terms[counted, c].argmin()], c] = -np.inf
        return terms

    def get_interaction_terms(self) -> Floats2:
        """Returns the part of the last explanation that interactions gave, by feature and class."""
        sums = np.zeros((len(self.schema.features), len(self.classes)))
        for stats in self.interactions:
            parts = stats.contributions[:, :, : len(self.classes)].sum(axis=0)
            np.add.at(sums, self.native.term_features[stats.input_terms], parts)
        return sums

    def learn_one(self, numbers: bytes, cells: Cells, label: Any, weight: float) -> None:
        indices = self.classes.indices
        key = label if type(label) is str and label and label in indices else to_label_key(label)
        class_index, action = indices.get(key), LEARN
        if key is None or weight == 0:
            class_index, action = 0, 0
        elif class_index is None:
            return self._learn_new_class(numbers, cells, label, weight)
        (sizes, text, counts), address = cells, self.native.address
        if status := _compile_run_one()(
            address, numbers, sizes, text, counts, action, class_index, weight
        ):
            self._grow_and_retry(status, numbers, cells, action, class_index, weight)

    def unlearn_one(self, numbers: bytes, cells: Cells, label: Any, weight: float) -> None:
        class_index = self.classes.indices.get(to_label_key(label))
        self._prepare_unlearning()
        action = 0 if class_index is None or weight == 0 else UNLEARN
        arguments = (action, class_index or 0, weight)
        if status := _compile_run_one()(self.native.address, numbers, *cells, *arguments):
            self._grow_and_retry(status, numbers, cells, *arguments)

    def validate_batch(
        self,
        batch: EventBatch,
        *,
        learn_later: bool = False,
        schema: FeatureSchema | None = None,
        adds_classes: bool = True,
    ) -> dict[int, BadEvent]:
        """Returns the rows to reject before `run`, including those in `batch.errors`."""
        numeric, signed = (schema or self.schema).numeric, self.native.signed_counts
        errors = {**validation.validate_batch(batch, numeric, signed, learn_later), **batch.errors}
        if not adds_classes or NOT_A_CLASS not in self.classes.get_indices(batch.labels.values):
            return errors
        learnable = batch.labels.get_learnable_mask(batch.weights)
        learnable[list(errors)] = False
        return errors | self.validate_labels(batch.labels.values, batch.labels.codes, learnable)

    def validate_labels(
        self, values: list[Any], codes: Ints, learnable: Any
    ) -> dict[int, BadEvent]:
        """A label beyond max_classes is accepted if rare classes can be evicted for it."""
        new_codes = self._find_new_classes(values, codes, learnable)
        rare_count, rare_share, event_counts = 0, 0.0, _EMPTY
        if len(self.classes) + len(new_codes) > self.classes.limit:
            rare_classes, weights = self.find_rare_classes(values), self.native.prior.counts
            rare_count = len(rare_classes)
            rare_share = weights[rare_classes].sum() / (weights.sum() or 1)
            event_counts = np.bincount(codes[learnable])
        admitted, label_errors = 0, {}
        for code in new_codes:
            error = self.classes.validate_new_label(values[code], admitted)
            # If most events have a class of their own, the label is an id, and eviction hides that.
            if (
                error
                and error.reason == CLASS_LIMIT
                and (
                    rare_share < 0.5 or self.classes.is_recurring(values[code], event_counts[code])
                )
            ):
                error = self.classes.validate_new_label(values[code], admitted - rare_count)
            if error:
                label_errors[code] = error
            else:
                admitted += 1
        if not label_errors:
            return {}
        rows = np.flatnonzero(np.isin(codes, list(label_errors)) & learnable)
        return {int(row): label_errors[codes[row]] for row in rows}

    def find_rare_classes(self, protected_labels: list[Any]) -> Ints:
        """Returns the classes that were seen once or have decayed, except `protected_labels`."""
        prior, event_count = self.native.prior, float(self.learned)
        if rate := prior.doublings_per_event * math.log(2):
            event_count = math.expm1(-rate * event_count) / math.expm1(-rate)
        weights = prior.counts[: len(self.classes)]
        rare_classes = np.flatnonzero(weights * event_count < RARE_CLASS_EVENTS * weights.sum())
        return np.setdiff1d(rare_classes, self.classes.get_indices(protected_labels))

    def list_new_labels(self, batch: EventBatch, steps: Steps | int) -> list[Any]:
        """Returns the labels that `steps` would add as classes, in that order."""
        values = batch.labels.values
        if NOT_A_CLASS not in self.classes.get_indices(values):
            return []
        rows, actions = (slice(None), steps) if isinstance(steps, int) else steps[:2]
        labels = _get_step_labels(batch, steps)
        learnable = (actions & COUNT != 0) & labels.get_learnable_mask(batch.weights[rows])
        return [values[code] for code in self._find_new_classes(values, labels.codes, learnable)]

    def run(
        self,
        batch: EventBatch,
        steps: Steps | int,
        *,
        progress: bool = True,
        margins: bool = False,
        scores: bool = False,
        sorts_new_classes: bool = False,
        evidence: Bytes3 | None = None,
    ) -> Predictions:
        """Applies `steps`, or one action to every row, to validated events.

        `evidence` is the adaptive evidence saved when the first rows were scored. If it is given,
        the result has the evidence of all rows.
        """
        labels, old_count = self.list_new_labels(batch, steps), len(self.classes)
        try:
            for label in sorted(labels, key=get_sort_key) if sorts_new_classes else labels:
                self.classes.get_or_add(label)
            self.reserve_classes(len(self.classes))
            return self._run_steps(batch, steps, progress, margins, scores, evidence)
        except BaseException:
            self._set_explaining(False)
            self._discard_unlearned_classes(old_count)
            raise

    def _run_steps(
        self,
        batch: EventBatch,
        steps: Steps | int,
        progress: bool,
        margins: bool,
        scores: bool,
        evidence: Bytes3 | None,
    ) -> Predictions:
        native_batch = self._build_native_batch(batch, steps)
        if native_batch.action & UNLEARN:
            self._prepare_unlearning()
        if progress:
            native_batch.learned_at = batch.get_learned_at().astype(np.int64)
        rows, class_count = len(batch), len(self.classes)
        scoring = rows if native_batch.action & SCORE else 0
        native_batch.posteriors = np.zeros((scoring, class_count))
        known = learned = _EMPTY
        if progress:
            known, learned = native_batch.progress = np.zeros((2, scoring), np.int64)
        if scores:
            native_batch.scores = np.full((scoring, class_count), -np.inf)
        if margins:
            native_batch.margins = np.zeros((rows, len(self.schema.features)))
            if token_statistics := self._list_token_statistics():
                explainer = TokenExplainer(token_statistics)  # Referenced until the loop ends.
                native_batch.token_explainer_address = explainer.address
                native_batch.token_margins = allocate_token_margins(rows)
        if evidence is not None and self.options.adaptive:
            native_batch.evidence = np.full(
                (rows, class_count, len(self.terms)), ABSENT_EVIDENCE, np.uint8
            )
            native_batch.evidence[tuple(map(slice, evidence.shape))] = evidence
        self._set_explaining(margins or scores)
        if len(batch.text):
            self.event.reserve_text_capacity(int(np.diff(batch.text_starts).max()))
        completed_count = 0
        while (
            completed_count := run_batch(self.native, native_batch, completed_count)
        ) < native_batch.step_count:
            self._reserve_capacity()
        self._set_explaining(False)
        keys = list(self.classes.keys)
        return Predictions(
            keys,
            native_batch.posteriors,
            known,
            learned,
            native_batch.margins,
            native_batch.evidence,
            native_batch.scores,
            native_batch.learned_at,
            native_batch.token_margins,
        )

    def _list_token_statistics(self) -> list[Any]:
        return [
            stats
            for (kind, horizon), stats in self.statistics.items()
            if horizon == 0 and KINDS.get(kind) == "tokens"
        ]

    def describe(self, name: Hashable, max_values: int | None = None) -> Any:
        stats = self.get_statistics(name)
        return stats.describe(stats.names.index(name), len(self.classes), max_values)

    def get_statistics(self, name: Hashable) -> FeatureStatistics:
        if name not in self.schema.kinds:
            raise UsageError(f"the model has no feature {name!r}")
        return self.statistics[self.schema.kinds[name], 0]

    def _list_statistics_keys(self, feature: Feature) -> list[tuple[str, int]]:
        """Returns the (kind, horizon) of each of a feature's terms, the plain model's first."""
        horizons: dict[str, Sequence[int]] = {feature.kind: range(len(self.half_lives))}
        if self.options.adaptive and feature.value_type == "number":
            horizons |= NUMERIC_HORIZONS
        return [(kind, horizon) for kind in horizons for horizon in horizons[kind]]

    def _set_explaining(self, is_explaining: bool) -> None:
        self.event.separates_terms = int(is_explaining or self.options.adaptive)
        self.native.adaptive_weights.explains = int(is_explaining)
        for stats in self.interactions:
            stats.explains = int(is_explaining)

    def _build_native_batch(self, batch: EventBatch, steps: Steps | int) -> NativeBatch:
        native_batch, (codes, values) = NativeBatch(), _get_step_labels(batch, steps)
        if isinstance(steps, int):
            native_batch.step_count, native_batch.action = len(batch), steps
        else:
            native_batch.step_count = len(steps.rows)
            native_batch.action = int(np.bitwise_or.reduce(steps.actions))
            native_batch.rows, native_batch.actions = steps.rows, steps.actions
        native_batch.labels = np.ascontiguousarray(codes, np.int64)
        native_batch.classes = np.array([*self.classes.get_indices(values), NOT_A_CLASS])
        for name in ("numbers", "weights", *(_CELL_COLUMNS if self.schema.symbolic else ())):
            setattr(native_batch, name, getattr(batch, name))
        return native_batch

    def _find_new_classes(self, values: list[Any], codes: Ints, learnable: Any) -> list[int]:
        """Returns the codes of the labels that are not classes yet, in learning order."""
        is_new = np.array([*self.classes.get_indices(values), 0]) == NOT_A_CLASS
        return list(dict.fromkeys(codes[is_new[codes] & learnable].tolist()))

    def _grow_and_retry(
        self,
        status: int,
        numbers: bytes,
        cells: Cells,
        action: int,
        class_index: int,
        weight: float,
    ) -> None:
        text_bytes = len(cells[1])
        while status == NEEDS_CAPACITY:
            if text_bytes > len(self.event.hashes):
                self.event.reserve_text_capacity(text_bytes)
            else:
                self._reserve_capacity()
            status = _compile_run_one()(
                self.native.address, numbers, *cells, action, class_index, weight
            )
        if status:
            raise validation.build_error(
                status, self.schema.numeric, np.frombuffer(numbers), weight
            )

    def _learn_new_class(self, numbers: bytes, cells: Cells, label: Any, weight: float) -> None:
        if error := self.classes.validate_new_label(label):
            raise error
        old_count = len(self.classes)
        try:
            self.classes.get_or_add(label)
            self.reserve_classes(len(self.classes))
            self.learn_one(numbers, cells, label, weight)
        except BaseException:
            self._discard_unlearned_classes(old_count)
            raise

    def _discard_unlearned_classes(self, old_count: int) -> None:
        """Undoes the registration of classes whose first event was not reached."""
        self.classes.truncate(self.event.class_count)
        # Classes that were registered in sorted order can have gaps, which the learner then drops.
        prior, new_classes = self.native.prior, slice(old_count, len(self.classes))
        prior.is_emptied[new_classes] = prior.counts[new_classes] == 0
        prior.has_emptied = int(prior.is_emptied.any())

    def _prepare_unlearning(self) -> None:
        for stats in self.statistics.values():
            if not stats.unlearn_address:
                stats.compile_unlearn()
        if self.recorder:
            self.recorder.prepare_unlearning(self)

    def _reserve_capacity(self) -> None:
        def reserve_all() -> None:
            for engine in filter(None, (self, self.added, self.removed)):
                for stats in engine.statistics.values():
                    stats.reserve_capacity(self.event)
            if self.recorder:
                self.recorder.sync_layout(self)

        run_atomically(self, reserve_all)

    def _set_class_capacity(self, capacity: int) -> None:
        for engine in filter(None, (self, self.added, self.removed)):
            engine.class_capacity = capacity
            engine._resize()

    def _resize(self) -> None:
        for stats in self.statistics.values():
            stats.resize(self.class_capacity)
        self.event.terms = allocate_aligned((len(self.terms), pad_length(self.class_capacity)))
        self.event.factors, self.event.exponents, self.event.probe_scores = allocate_aligned(
            (3, pad_length(self.class_capacity))
        )
        self.native.softmax_buffer = SoftmaxBuffer(pad_length(self.class_capacity))
        self.native.posterior = np.zeros((1, self.class_capacity))
        self._posterior = self.native.posterior[0]
        if self.native.is_adaptive:
            self.native.adaptive_weights.resize(self.terms, self.class_capacity)
            for stats in self.interactions:
                stats.duplicates = self.native.adaptive_weights.duplicates


def _get_step_labels(batch: EventBatch, steps: Steps | int) -> LabelColumn:
    if isinstance(steps, int):
        return batch.labels
    if steps.labels is None:
        return batch.labels.take(steps.rows)
    return LabelColumn(steps.labels, batch.labels.values)


@cache
def _compile_run_one() -> Any:
    """Returns `run_one` without numba's type dispatch, which costs more than one event."""
    example = (0, b"", b"", b"", b"", 0, 0, 1.0)
    return compile_specialized(run_one, example)
