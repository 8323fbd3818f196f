"""The public `NaiveBayes` class."""

from collections.abc import Callable, Hashable, Mapping, Sized
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from river import base

from stream_nb import serialization
from stream_nb.definitions.kinds import KINDS, NUMBER_KIND, TOKENS_KIND, infer_kind
from stream_nb.definitions.options import OPTION_NAMES, EstimatorArguments, ModelOptions
from stream_nb.definitions.values import format_value, is_missing, to_key, to_label_key, to_number
from stream_nb.definitions.vectors import VectorLengths, expand_vectors, find_vector_lengths
from stream_nb.errors import CLASS_LIMIT, BadEvent, BadModel, UsageError
from stream_nb.kernel.arrays import Floats2
from stream_nb.kernel.locks import create_fork_safe_lock
from stream_nb.model.engine import Engine
from stream_nb.model.inputs.batch import EventBatch, LabelColumn
from stream_nb.model.inputs.cells import Cells
from stream_nb.model.inputs.columns import RowErrors, build_batch, to_label_column, to_numbers
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.inputs.tables import InputTable, to_column
from stream_nb.model.inputs.word_counts import reject_sparse_table, reject_word_counts
from stream_nb.model.learner import Learner
from stream_nb.model.loop import LEARN, SCORE, UNLEARN
from stream_nb.model.predictions import Predictions
from stream_nb.model.state import storage
from stream_nb.model.state.merging import count_new_classes
from stream_nb.model.summaries import Counts, Moments
from stream_nb.records.offsets import SourceOffsets
from stream_nb.serialization import translate_load_errors, write_atomically

Event = Mapping[Any, Any]


class NaiveBayes(EstimatorArguments, base.Classifier):
    """Naive Bayes that learns one event or one batch at a time, with any mix of feature kinds.

    For an event x with features x₁ … xₙ:

        score(c) = log p(c) + Σᵢ log p(xᵢ | c)
        p(c | x) = exp(score(c)) / Σₖ exp(score(k))

    `features` maps each name to its kind, such as "gaussian", "categorical" or "multinomial",
    which defines p(xᵢ | c). Without `features`, the kind is inferred from the feature's first
    value that is not missing. A missing or unseen value adds no term. docs/models.md lists the
    kinds and the other arguments.

    >>> model = NaiveBayes({"outlook": "categorical", "humidity": "gaussian"})
    >>> for outlook, humidity, play in [("Sunny", 85, "No"), ("Sunny", 90, "No"),
    ...                                 ("Rainy", 70, "Yes"), ("Sunny", 75, "Yes")]:
    ...     model.learn_one({"outlook": outlook, "humidity": humidity}, play)
    >>> model.predict_one({"outlook": "Rainy", "humidity": 78})
    'Yes'
    """

    _default_kind: ClassVar[str | None] = None  # For presets: the kind of every new feature.
    _stored_class: ClassVar[str] = "NaiveBayes"
    _sorts_new_classes: ClassVar[bool] = False  # Whether `learn_many` adds them in sorted order.

    def __post_init__(self) -> None:
        options = self.get_option_values()
        options["edges"] = self.edges and {name: list(edges) for name, edges in self.edges.items()}
        self._start(ModelOptions(**options), self.features)

    def _start(self, options: ModelOptions, features: Mapping[Any, str] | None) -> None:
        options.require_binned_features(features or {})
        self._attach(Learner(options, features or {}), infers_features=features is None)

    def _attach(self, learner: Learner, infers_features: bool) -> None:
        features = None if infers_features else dict(learner.schema.kinds)
        for name, value in (learner.options.get_option_values() | {"features": features}).items():
            object.__setattr__(self, name, value)
        self.learner, self._engine = learner, learner._engine
        self._lock = vars(self).get("_lock") or create_fork_safe_lock()

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning an option applies it to what is already learned, as in river."""
        if name == "features":
            raise AttributeError("features cannot be assigned: create a new model")
        if name not in (*OPTION_NAMES, "true_threshold"):
            return object.__setattr__(self, name, value)
        with self._lock:
            if name not in self._mutable_attributes:
                raise AttributeError(f"{name} cannot be assigned in this model: create a new one")
            learner = self.learner.with_options(replace(self.learner.options, **{name: value}))
            self._attach(learner, infers_features=self.features is None)

    @property
    def _mutable_attributes(self) -> set[str]:
        """Options that shape the statistics are mutable only until an event is learned."""
        options = vars(self.learner.options).keys() - {"edges"}
        return options & {"alpha", "ddof", "prior", "true_threshold"} if self.learned else options

    @classmethod
    def from_learner(cls, learner: Learner) -> Self:
        """The returned model shares the learner's statistics."""
        model = object.__new__(cls)
        model._attach(learner, infers_features=False)
        return model

    @property
    def classes(self) -> list[Any]:
        return list(self._engine.classes.labels)

    @property
    def class_counts(self) -> dict[Any, float]:
        with self._lock:
            return self.learner.class_counts

    def p_class(self, c: Any) -> float:
        """The class's share of the learned weight."""
        with self._lock:
            index = self._engine.classes.indices.get(to_key(c))
            counts = self._engine.native.prior.counts
            return 0.0 if index is None else float(counts[index] / counts.sum())

    @property
    def kinds(self) -> dict[Hashable, str]:
        """The kind of each feature, given or inferred."""
        return dict(self._engine.schema.kinds)

    @property
    def learned(self) -> int:
        """The number of events learned, minus those unlearned."""
        return self._engine.learned

    def describe(self, feature: Hashable, most: int | None = None) -> Moments | Counts:
        """Summarizes a feature's statistics, listing at most the `most` most frequent values."""
        with self._lock:
            return self._engine.describe(feature, most)

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        if type(w) is not float:
            w = to_number(w, "the weight")
        with self._lock:
            if self.features is None and not x.keys() <= self._engine.schema.kinds.keys():
                self._learn_new_features(x, y, w)
            try:
                numbers, cells = self._engine.schema.read(x)
            except BadEvent:
                numbers, cells = self._read_with_vectors(x)
            try:
                return self._engine.learn_one(numbers, cells, y, w)
            except BadEvent as error:
                if error.reason != CLASS_LIMIT:
                    raise
            self.learner.reserve_label(y)
            self._engine.learn_one(numbers, cells, y, w)

    def unlearn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Subtracts what `learn_one(x, y, w)` added. A label that is not a class is ignored."""
        with self._lock:
            try:
                self._engine.unlearn_one(
                    *self._engine.schema.read(x), y, to_number(w, "the weight")
                )
                self.learner.drop_emptied_classes()
            except BaseException:
                self.learner.drop_emptied_classes()
                raise

    def predict_proba_one(self, x: Event, **_: Any) -> dict[Any, float]:
        with self._lock:
            try:
                numbers, cells = self._engine.schema.read(x)
            except BadEvent:
                numbers, cells = self._read_with_vectors(x)
            engine = self._engine
            return dict(zip(engine.classes.labels, engine.score_one(numbers, cells)))  # noqa: B905

    def explain_one(self, x: Event) -> dict[Any, dict[str, Any]]:
        """Returns, per class, the log terms that sum to its score. A skipped feature has 0.

        With interactions, "interactions" has the part of each feature's term that is due to them.
        """
        with self._lock:
            numbers, cells = self._read_with_vectors(x)
            terms = self._engine.explain_one(numbers, cells)
            names, labels = list(self._engine.schema.kinds), self.classes
            sums = np.zeros((len(names) + 1, len(labels)))  # The prior's feature is -1.
            np.add.at(sums, self._engine.native.term_features[1:], terms[1:])
            parts = self._engine.get_interaction_terms().T if self._engine.interactions else ()
        explanations = {
            label: {"prior": prior, "features": dict(zip(names, features, strict=True))}
            for label, (*features, prior) in zip(labels, sums.T.tolist(), strict=True)
        }
        for label, class_parts in zip(labels, parts, strict=False):
            explanations[label]["interactions"] = dict(
                zip(names, class_parts.tolist(), strict=True)
            )
        return explanations

    def joint_log_likelihood(self, x: Event) -> dict[Any, float]:
        """Each class's score, which is the sum of its terms in `explain_one`."""
        explained = self.explain_one(x).items()
        return {
            label: terms["prior"] + sum(terms["features"].values()) for label, terms in explained
        }

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learns every row. If any row is invalid, raises `BadEvent` and learns none."""
        self._process_table(self._to_table(X), LEARN, y, w)

    def unlearn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Unlearns every row. If any row is invalid, raises `BadEvent` and unlearns none."""
        self._process_table(self._to_table(X), UNLEARN, y, w)

    def predict_proba_many(self, X: Any) -> Any:
        return self._predict_posteriors(X, SCORE)

    def joint_log_likelihood_many(self, X: Any) -> Any:
        """Returns `joint_log_likelihood` for each row, as a table with a column per class."""
        table = self._to_table(X)
        with self._lock:
            return table.wrap_table(self._compute_scores(table), self.classes)

    def test_then_train(self, X: Any, y: Any, w: Any = None) -> Any:
        """Scores each row by all the rows before it, then learns it."""
        return self._predict_posteriors(X, SCORE | LEARN, y, w)

    def predict_many(self, X: Any) -> Any:
        table = self._to_table(X)
        predictions = self._process_table(table, SCORE).get_predicted_indices()
        labels = [*self.classes, None]
        return table.wrap_series([labels[index] for index in predictions.tolist()])

    def merge(self, other: NaiveBayes) -> None:
        """Adds what `other` has learned, as if its events had followed this model's."""
        state = storage.deserialize_state(other.__getstate__())
        with self._lock:
            self._expand_vectors(other._engine.schema.vector_lengths)
            if self.features is not None and (extra := state.kinds.keys() - self.features.keys()):
                raise BadModel(f"only the other model has the feature {extra.pop()!r}")
            if len(self.classes) + count_new_classes(self._engine, state) > self.max_classes:
                raise BadModel(f"the merged classes would exceed max_classes = {self.max_classes}")
            learner, sources = self.learner, (self.learner.source, other.learner.source)
            other.learner.require_label_field(learner.label_field)
            offsets = SourceOffsets.combine(*map(SourceOffsets.from_record, sources))
            learner.merge_state(state, other.learner.schema.tokenizer_version)
            learner.source = offsets.to_record() if any(sources) else None
            learner.pending_events = learner.pending_events + other.learner.pending_events
            learner.label_field = learner.label_field or other.learner.label_field

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """A model saved from a preset is loaded as that preset."""
        return cls.from_bytes(Path(path).read_bytes(), f"the model {path}")

    def to_bytes(self) -> bytes:
        with self._lock:
            return self.learner.to_bytes(self._stored_class, self.features is None)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        from stream_nb.model.presets import PRESETS

        with translate_load_errors(name):
            content = serialization.deserialize_content(data)
            stored = PRESETS.get(content["class"], NaiveBayes)
            if not issubclass(stored, cls) and cls._stored_class != content["class"]:
                raise BadModel(f"it is a {stored.__name__}, not a {cls.__name__}")
            model = object.__new__(stored if issubclass(stored, cls) else cls)
            model._restore(content)
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Returns the stored content, with labels and names of the types that it cannot store."""
        with self._lock:
            content = serialization.deserialize_content(self.to_bytes())
            content["labels"], content["features"] = self.classes, list(self.kinds.items())
            content["options"]["edges"] = self.edges and list(self.edges.items())
        return content

    def __setstate__(self, state: dict[str, Any] | bytes) -> None:
        # A pickle of format 1 has the stored bytes.
        self._restore(
            serialization.deserialize_content(state) if isinstance(state, bytes) else state
        )

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        clone = super().clone(new_params)
        if include_attributes:
            clone.merge(self)
        return clone

    @property
    def _multiclass(self) -> bool:
        return True

    def _restore(self, content: dict[str, Any]) -> None:
        self._attach(Learner.from_content(content), content["infers"])

    def _read_with_vectors(self, x: Event) -> tuple[bytes, Cells]:
        """Reads `x` once each numeric feature whose first value is an array is a vector."""
        self._expand_vectors(find_vector_lengths(self.kinds, [x]))
        return self._engine.schema.read(x)

    def _expand_vectors(self, lengths: VectorLengths) -> bool:
        """Returns whether any numeric feature became a vector."""
        if is_changed := (learner := self.learner.with_vectors(lengths)) is not self.learner:
            self._attach(learner, infers_features=self.features is None)
        return is_changed

    def _expand_new_vectors(
        self, kinds: dict[Any, str], measure: Callable[[dict[Any, str]], VectorLengths]
    ) -> dict[Any, str]:
        """Replaces inferred features whose value is an array of numbers with their elements."""
        kind = self._default_kind or NUMBER_KIND
        if KINDS[kind] != "number":
            return kinds
        candidates = {
            name: kind for name in kinds if self._default_kind or kinds[name] == TOKENS_KIND
        }
        lengths = measure(candidates)
        return expand_vectors(kinds | dict.fromkeys(lengths, kind), lengths)

    def _infer_kind(self, value: Any) -> str | None:
        if self._default_kind is None:
            return infer_kind(value)
        return None if is_missing(value) else self._default_kind

    def _learn_new_features(self, x: Event, y: Any, w: float) -> None:
        known, vectors = self._engine.schema.kinds, self._engine.schema.vector_lengths
        if self._default_kind is None:
            reject_word_counts(x, known, self.describe)
        new = {
            name: self._infer_kind(x[name])
            for name in x
            if name not in known and name not in vectors
        }
        kinds = {name: kind for name, kind in new.items() if kind}
        kinds = kinds and self._expand_new_vectors(
            kinds, lambda candidates: find_vector_lengths(candidates, [x])
        )
        if kinds and to_label_key(y) is not None and w != 0:
            # A rejected event must add no feature, so it is first validated on an empty engine.
            empty_engine = Engine(self._engine.options, known | kinds)
            empty_engine.learn_one(*empty_engine.schema.read(x), y, w)
            if to_key(y) not in self._engine.classes.indices:
                self.learner.reserve_label(y)
            self._engine.add_features(kinds)

    def _to_table(self, X: Any) -> InputTable:
        return InputTable(X, list(self._engine.schema.kinds))

    def _build_batch(
        self,
        table: InputTable,
        schema: FeatureSchema,
        labels: LabelColumn,
        weights: Any,
        errors: RowErrors,
    ) -> EventBatch:
        numbers = None if schema.time_columns else table.to_matrix(schema.numeric_names)
        columns = {}
        if numbers is None:
            columns = table.get_element_columns(schema.vector_lengths, errors)
            columns |= table.get_columns([name for name in schema.kinds if name not in columns])
        if numbers is None and not columns and self.features and table.rows:
            raise UsageError(f"X has none of the features {format_value(list(schema.kinds))}")
        return build_batch(schema, columns, table.rows, errors, numbers, labels, weights)

    def _compute_scores(self, table: InputTable) -> Floats2:
        return cast(Floats2, self._process_table(table, SCORE, scores=True).scores)

    def _predict_posteriors(self, X: Any, action: int, y: Any = None, w: Any = None) -> Any:
        table = self._to_table(X)
        with self._lock:
            return table.wrap_table(
                self._process_table(table, action, y, w).posteriors, self.classes
            )

    def _process_table(
        self, table: InputTable, action: int, y: Any = None, w: Any = None, scores: bool = False
    ) -> Predictions:
        errors: RowErrors = {}
        labels = (
            to_label_column(to_column(y))
            if action != SCORE
            else LabelColumn.create_unlabelled(table.rows)
        )
        _require_one_per_row(table, "labels", labels.codes)
        weights = None
        if w is not None:
            weight_column = np.full(table.rows, w) if np.isscalar(w) else to_column(w)
            weights = to_numbers(weight_column, "the weight", errors)
            _require_one_per_row(table, "weights", weights)
        with self._lock:
            schema, new = self._engine.schema, {}
            if (
                action & LEARN
                and self.features is None
                and labels.get_learnable_mask(weights).any()
            ):
                if self._default_kind is None:
                    reject_sparse_table(table.native)
                inferred = {
                    name: table.infer_kind(name, self._infer_kind)
                    for name in table.names
                    if name not in schema.kinds and name not in schema.vector_lengths
                }
                new = {name: kind for name, kind in inferred.items() if kind}
                new = self._expand_new_vectors(new, table.measure_vectors)
                schema = schema.with_features(new) if new else schema
            batch = self._build_batch(table, schema, labels, weights, errors)
            if errors := self._engine.validate_batch(
                batch, schema=schema, adds_classes=action != UNLEARN
            ):
                if self._expand_vectors(table.measure_vectors(schema.numeric_names)):
                    return self._process_table(table, action, y, w, scores)
                row = min(errors)
                raise BadEvent(f"row {row}: {errors[row]}", errors[row].reason, errors[row].summary)
            if new:
                self._engine.add_features(new)
            # Scoring, which adaptive learning includes, needs the classes in learning order.
            sorts = self._sorts_new_classes and action == LEARN and not self.adaptive
            return self.learner.process_batch(
                batch, action, progress=False, scores=scores, sorts_new_classes=sorts
            )


def _require_one_per_row(table: InputTable, name: str, values: Sized) -> None:
    if len(values) != table.rows:
        raise ValueError(f"X has {table.rows} rows, but there are {len(values)} {name}")
