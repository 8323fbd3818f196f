"""A model as the pipeline, the logs and monitoring see it."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import format_value, to_key, to_label_key
from stream_nb.definitions.vectors import VectorLengths, expand_vectors, list_numeric_names
from stream_nb.errors import CLASS_LIMIT, BadEvent, BadModel, UsageError
from stream_nb.kernel.arrays import Bytes3, Ints
from stream_nb.model.adaptive.terms import DERIVED_CLASSES
from stream_nb.model.aliases import ClassAliases
from stream_nb.model.engine import Engine
from stream_nb.model.inputs.batch import EventBatch, LabelColumn
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.predictions import Predictions, Steps
from stream_nb.model.state import storage
from stream_nb.model.state.class_changes import ClassMapping, remap_engine
from stream_nb.model.state.deltas import (
    DeltaRecorder,
    count_provisional_edges,
    deserialize_delta,
)
from stream_nb.model.state.merging import ModelState, export_state, merge_state
from stream_nb.model.state.rollback import run_atomically
from stream_nb.serialization import (
    deserialize_content,
    serialize_content,
    translate_load_errors,
)

MAX_INDICATIVE_CELLS = 2_000_000  # Tokens times classes, which bounds the memory of a search.


class BatchErrors(NamedTuple):
    """By row."""

    rejects: dict[int, BadEvent]
    refused_labels: dict[int, BadEvent]  # Valid events, whose label would exceed max_classes.


class Learner:
    """Scores and learns `EventBatch`es, and exchanges statistics with other copies of the model.

    It is the only access to the engine from outside this package. It is not thread-safe.
    """

    def __init__(self, options: ModelOptions, kinds: Mapping[Any, str]) -> None:
        self._engine = Engine(options, kinds)
        # The serialized input offsets that the model includes, if it was learned from a topic.
        self.source: dict[str, Any] | None = None
        self.label_field: str | None = None  # The field that it predicts, if a command made it.
        self.class_aliases = ClassAliases()
        # The serialized events whose waits for a label had not ended when it was saved.
        self.pending_events: list[dict[str, Any]] = []

    @property
    def options(self) -> ModelOptions:
        return self._engine.options

    @property
    def schema(self) -> FeatureSchema:
        return self._engine.schema

    @property
    def learned(self) -> int:
        """The number of events learned, minus those unlearned."""
        return self._engine.learned

    @property
    def tick(self) -> int:
        """The number of events ever learned, which is the clock of decay."""
        return self._engine.tick

    @property
    def class_keys(self) -> list[str]:
        """In learning order. A class that is emptied, evicted or dropped leaves the list."""
        return list(self._engine.classes.keys)

    @property
    def class_counts(self) -> dict[Any, float]:
        prior = self._engine.native.prior
        counts = (prior.counts / prior.weight_scale).tolist()
        return dict(zip(self._engine.classes.labels, counts, strict=False))

    @property
    def term_count(self) -> int:
        """The number of log-likelihood terms per class."""
        return len(self._engine.terms)

    @property
    def unseen_counts(self) -> Ints:
        """Per feature, the number of scored events with a value that no class had seen."""
        return self._engine.event.unseen.copy()

    @property
    def outlier_counts(self) -> Ints:
        """Per feature, the number of values or documents that this copy has bounded as outliers."""
        return self._engine.event.outliers.copy()

    def list_counted_tokens(
        self, feature: Hashable, x: Mapping[Any, Any]
    ) -> list[tuple[str, float]]:
        """Returns a feature's tokens and amounts as they were counted, right after learning `x`."""
        cell = [symbolic.name for symbolic in self.schema.symbolic].index(feature)
        _, (_, text, _) = self.schema.read(x)
        return self._engine.event.list_entries(cell, text)

    @property
    def provisional_edges_count(self) -> int:
        """The number of binned features whose edges are not final yet."""
        return count_provisional_edges(self._engine)

    def get_overflow(self) -> dict[Hashable, float]:
        """By feature, the weight that was evicted or not learned because of its limit."""
        return {
            name: weight
            for (_, horizon), stats in self._engine.statistics.items()
            if horizon == 0
            for name, weight in stats.get_overflow().items()
        }

    def describe(self, feature: Hashable, max_values: int | None = None) -> Any:
        """Returns the feature's `Moments` or `Counts`, depending on its kind."""
        return self._engine.describe(feature, max_values)

    def find_indicative_tokens(
        self, max_count: int
    ) -> dict[Hashable, list[list[tuple[str, float]]]]:
        """By token feature, `Counts.find_indicative_values` of its most frequent tokens."""
        max_values = MAX_INDICATIVE_CELLS // max(len(self.class_keys), 20)
        return {
            feature.name: self.describe(feature.name, max_values).find_indicative_values(max_count)
            for feature in self.schema.features
            if feature.value_type == "tokens"
        }

    def validate_batch(self, events: EventBatch, learn_later: bool = False) -> BatchErrors:
        """With `learn_later`, unlabelled rows must be learnable too."""
        errors = BatchErrors({}, {})
        for row, error in self._engine.validate_batch(events, learn_later=learn_later).items():
            (errors.refused_labels if error.reason == CLASS_LIMIT else errors.rejects)[row] = error
        return errors

    def validate_labels(self, labels: LabelColumn, mask: Any) -> dict[int, BadEvent]:
        """Returns the rows within `mask` whose label cannot become a class."""
        return self._engine.validate_labels(labels.values, labels.codes, mask)

    def process_batch(
        self,
        events: EventBatch,
        steps: Steps | int,
        *,
        explain: bool = False,
        evidence: Bytes3 | None = None,
        **options: bool,
    ) -> Predictions:
        """Applies `steps`, or one action to every row, to validated events.

        The class axis of `evidence` follows `class_keys` before the call. Those of the result
        follow its `classes`. `options` are those of `Engine.run`.
        """
        engine = self._engine
        if len(engine.classes) + len(events.labels.values) > engine.classes.limit:
            new_count = len(engine.list_new_labels(events, steps))
            evicted = self._evict_classes(new_count, events.labels.values)
            if evidence is not None:
                evidence = np.delete(evidence, evicted[evicted < evidence.shape[1]], axis=1)
        try:
            predictions = engine.run(events, steps, margins=explain, evidence=evidence, **options)
            self.drop_emptied_classes()
        except BaseException:
            self.drop_emptied_classes()
            raise
        return predictions

    def reserve_label(self, label: Any) -> None:
        """Frees capacity for a new label by evicting rare classes, or raises `BadEvent`."""
        for error in self._engine.validate_labels(
            [label], np.zeros(1, int), np.ones(1, bool)
        ).values():
            raise error
        self._evict_classes(1, [])

    def rename_classes(self, mapping: Mapping[Any, Any]) -> None:
        """Gives each class in `mapping` its new label, and adds up classes that then share one.

        A key that is not a class is ignored. The open delta is renamed too.
        """
        classes = self._engine.classes
        for label in mapping.values():
            if to_label_key(label) is None:
                raise UsageError(f"a class cannot be renamed to {format_value(label)}")
            if error := classes.validate_new_label(label, -len(classes)):
                raise UsageError(f"cannot rename a class: {error}")
        self._remap_classes({str(to_key(old)): new for old, new in mapping.items()})

    def drop_classes(self, keys: Iterable[Any]) -> None:
        """Removes classes and their statistics, from the open delta too. `learned` stays."""
        self._remap_classes({str(to_key(key)): None for key in keys})

    def change_classes(self, changes: Mapping[str, Any]) -> None:
        """Renames classes, or drops those that map to None, in later labels and deltas too."""
        self.rename_classes({key: label for key, label in changes.items() if label is not None})
        self.drop_classes(key for key, label in changes.items() if label is None)
        self.class_aliases.add_changes(changes)

    def drop_emptied_classes(self) -> None:
        """Removes the classes whose count unlearning has brought to zero."""
        if (prior := self._engine.native.prior).has_emptied:
            self._drop_indices(np.flatnonzero(prior.is_emptied))

    def start_delta(self) -> None:
        """Starts to record what this learner learns and unlearns, and discards any open delta.

        Call it when the model is the sum of a log, since the bin edges that are final now must be
        those of every replica.
        """
        self._engine.recorder = DeltaRecorder(self._engine)

    def take_delta(self) -> dict[str, Any] | None:
        """Returns the updates since `start_delta` or the last call, serialized, or None if there
        were none. Merged deltas are not included. The result shares no memory with the model."""
        recorder = self._engine.recorder
        assert isinstance(recorder, DeltaRecorder), "start_delta was not called"
        return recorder.take_delta(self._engine)

    def merge_delta(self, serialized: dict[str, Any], weight_share: float | None = None) -> None:
        """Applies a replica's delta. Adaptive weights move toward the delta's by `weight_share`.

        It is not atomic, which would cost a copy of the model: after an exception, restore.
        """
        engine = self._engine
        for original in deserialize_delta(serialized):
            segment = original.remap_classes(self.class_aliases)
            # A segment lists all of its author's classes, and must not revive a removed one.
            unused_keys = set(segment.list_unused_keys())
            keys = [str(to_key(label)) for label in segment.added.labels]
            used_keys = [key for key in keys if key not in unused_keys]
            self._evict_classes(len(set(used_keys) - engine.classes.indices.keys()), used_keys)
            absent_keys = unused_keys.difference(engine.classes.keys)
            added, removed = segment.remap_classes(dict.fromkeys(absent_keys))
            merge_state(engine, added, weight_share, removed)
            self.drop_emptied_classes()

    def require_label_field(self, expected: str | None) -> None:
        if expected and self.label_field and expected != self.label_field:
            raise BadModel(f"it predicts the field {self.label_field!r}, not {expected!r}")

    def merge(self, other: Learner) -> None:
        self.merge_state(export_state(other._engine), other.schema.tokenizer_version)

    def merge_state(self, state: ModelState, tokenizer_version: int) -> None:
        """Adds a whole model atomically."""

        def merge_with_tokenizer() -> None:
            self.set_tokenizer_version(tokenizer_version)
            merge_state(self._engine, state)

        run_atomically(self._engine, merge_with_tokenizer, writes_arrays=True)

    def set_tokenizer_version(self, version: int) -> None:
        """Has no effect once an event is learned, since the vocabulary depends on the tokenizer."""
        if not self.learned:
            self._engine.schema = FeatureSchema(self.schema.kinds, version)

    def with_options(self, options: ModelOptions) -> Self:
        """Returns a copy with other options. They must not change what the statistics mean."""
        learner = copy(self)
        learner._engine = Engine(options, self.schema.kinds)
        learner.set_tokenizer_version(self.schema.tokenizer_version)
        if self.learned:
            merge_state(learner._engine, replace(export_state(self._engine), options=options))
        return learner

    def with_vectors(self, lengths: VectorLengths) -> Self:
        """Returns a copy in which these numeric features are vectors. A feature that has learned a
        number is unchanged, and if all are, the result is this learner."""
        names = [name for name in list_numeric_names(self.schema.kinds) if name in lengths]
        lengths = {name: lengths[name] for name in names if not self._has_learned(name)}
        if not lengths:
            return self
        edges = self.options.edges and expand_vectors(self.options.edges, lengths)
        options, learner = replace(self.options, edges=edges), copy(self)
        learner._engine = Engine(options, expand_vectors(self.schema.kinds, lengths))
        learner.set_tokenizer_version(self.schema.tokenizer_version)
        # The feature's empty statistics become those of its first element.
        kinds = expand_vectors(self.schema.kinds, dict.fromkeys(lengths, 1))
        state = replace(export_state(self._engine), options=options, kinds=kinds)
        merge_state(learner._engine, state)
        return learner

    def _has_learned(self, feature: Hashable) -> bool:
        summary = self.describe(feature)
        return bool(summary.totals.any())

    def to_bytes(self, class_name: str = "NaiveBayes", infers_features: bool = False) -> bytes:
        content = storage.serialize_state(export_state(self._engine))
        extras = {
            "class": class_name,
            "infers": infers_features,
            "source": self.source,
            "label_field": self.label_field,
            "class_aliases": dict(self.class_aliases),
            "pending_events": self.pending_events,
            "tokenizer": self.schema.tokenizer_version,
        }
        return serialize_content(content | extras)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        with translate_load_errors(name):
            return cls.from_content(deserialize_content(data))

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        state = storage.deserialize_state(content)
        learner = cls(state.options, state.kinds)
        learner.set_tokenizer_version(content.get("tokenizer", 1))
        merge_state(learner._engine, state)
        stored = [(stats.kind, stats.horizon, stats.features) for stats in state.statistics]
        statistics = learner._engine.statistics.items()
        expected = [(*key, stats.features.tolist()) for key, stats in statistics]
        if _sort_without_derived(stored) != _sort_without_derived(expected):
            raise BadModel("the stored statistics do not match the stored features")
        learner.source, learner.label_field = content["source"], content.get("label_field")
        learner.class_aliases.update(content.get("class_aliases", {}))
        learner.pending_events = content.get("pending_events", [])
        return learner

    def _evict_classes(self, new_count: int, protected_labels: list[Any]) -> Ints:
        """Evicts all rare classes if `new_count` more would not fit, and returns their indices."""
        engine = self._engine
        if not new_count or len(engine.classes) + new_count <= engine.classes.limit:
            return np.zeros(0, np.int64)
        self._drop_indices(evicted := engine.find_rare_classes(protected_labels))
        return evicted

    def _drop_indices(self, indices: Ints) -> None:
        keys = self._engine.classes.keys
        remap_engine(self._engine, {keys[index]: None for index in indices})

    def _remap_classes(self, mapping: ClassMapping) -> None:
        remap_engine(self._engine, mapping)
        if isinstance(recorder := self._engine.recorder, DeltaRecorder):
            recorder.remap_classes(mapping)


def _sort_without_derived(statistics: list[tuple[str, int, list[int]]]) -> list[Any]:
    """A model of format 1 has no derived statistics, and starts them empty."""
    return sorted(item for item in statistics if item[0] not in DERIVED_CLASSES)
