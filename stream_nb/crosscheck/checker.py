"""Scores each event with the stream-nb and river models, compares them, then trains both."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, NamedTuple

from stream_nb.crosscheck.reference import (
    FORMULAS,
    ClassScores,
    ReferenceLikelihood,
    compute_posterior,
)
from stream_nb.crosscheck.results import POSTERIOR_TOLERANCE, CrosscheckResult, KindComparison
from stream_nb.crosscheck.river_models import (
    RiverModel,
    compute_relative_difference,
    create_river_models,
)
from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import to_label_key
from stream_nb.errors import CLASS_LIMIT, BadEvent, StreamNBError, UsageError
from stream_nb.model.naive_bayes import Event, NaiveBayes

WHOLE_MODEL = "whole model"
NO_LIMITS = {"max_categories": 2**62, "max_vocabulary": 2**62}
NOT_IN_RIVER = ("ddof", "prior", "half_life", "adaptive", *NO_LIMITS)


class ModelPair(NamedTuple):
    """A stream-nb model, and the river models whose log likelihoods sum to its own."""

    model: NaiveBayes
    river_models: list[RiverModel]
    has_prior: bool
    comparison: KindComparison


class CrossChecker:
    """`options` are the arguments of `NaiveBayes`. `create_model` builds the models under test."""

    def __init__(
        self,
        features: Mapping[Any, str],
        options: Mapping[str, Any] | None = None,
        create_model: Callable[..., NaiveBayes] = NaiveBayes,
    ) -> None:
        model_options = ModelOptions(**options or {})
        supported = {name: kind for name, kind in features.items() if kind in FORMULAS}
        if not supported:
            raise UsageError(f"there is nothing to check: river has only {', '.join(FORMULAS)}")
        self._river_models = create_river_models(supported, model_options.alpha)
        self._class_counts: Counter[str] = Counter()
        self._max_classes = model_options.max_classes
        limits = {"max_classes": model_options.max_classes, **NO_LIMITS}

        def create_pair(river_models: list[RiverModel], has_prior: bool) -> ModelPair:
            kinds = {
                name: river_model.kind for river_model in river_models for name in river_model.names
            }
            model = create_model(
                kinds, model_options.alpha, prior="learned" if has_prior else "uniform", **limits
            )
            return ModelPair(model, river_models, has_prior, KindComparison())

        self._pairs = {
            kind: create_pair(
                [river_model for river_model in self._river_models if river_model.kind == kind],
                kind != "complement",
            )
            for kind in dict.fromkeys(river_model.kind for river_model in self._river_models)
        }
        # river's ComplementNB has no prior, while a model with a complement feature has one.
        if len(self._pairs) > 1 or "complement" in self._pairs:
            self._pairs[WHOLE_MODEL] = create_pair(self._river_models, True)
        comparisons = {kind: pair.comparison for kind, pair in self._pairs.items()}
        self.result = CrosscheckResult(comparisons, _list_unchecked(features, model_options))

    def check_event(self, x: Event, y: Any) -> None:
        label, pairs = to_label_key(y), self._pairs.values()
        self.result.event_count += 1
        whole_model = [*pairs][-1].model
        outlier_counts = whole_model.learner.outlier_counts
        try:
            self._require_class_capacity(label)
            predictions = [pair.model.predict_proba_one(x) for pair in pairs]
            # The last model has every feature, so it rejects an event before any other learns it.
            for pair in reversed(pairs):
                pair.model.learn_one(x, label)
        except BadEvent as error:
            return self._handle_rejection(error)
        inputs = {
            river_model: features
            for river_model in self._river_models
            if (features := river_model.convert_event(x)) is not None
        }
        if classes := list(self._class_counts):
            exact = {
                river_model: river_model.compute_exact_likelihood(features, classes)
                for river_model, features in inputs.items()
            }
            river_scores = {
                river_model: river_model.compute_river_scores(features, classes)
                for river_model, features in inputs.items()
            }
            for pair, posteriors in zip(pairs, predictions, strict=True):
                present = [
                    river_model for river_model in pair.river_models if river_model in inputs
                ]
                references = (
                    [exact[river_model] for river_model in present],
                    [river_scores[river_model] for river_model in present],
                )
                self._compare(pair, posteriors, *references)
        if label is not None:
            self._class_counts[label] += 1
            is_bounded = whole_model.learner.outlier_counts > outlier_counts
            bounded_names = set(compress(whole_model.kinds, is_bounded))
            self.result.bounded_count += len(bounded_names)
            for river_model, features in inputs.items():
                river_model.learn_bounded(x, features, label, bounded_names, whole_model)
            # Reading all statistics takes time in proportion to the vocabulary.
            if self._class_counts.total().bit_count() == 1:
                self._compare_statistics()

    def record_rejection(self, error: BadEvent) -> None:
        """Counts an event that was rejected before it reached the checker."""
        self.result.event_count += 1
        self._handle_rejection(error)

    def finish(self) -> CrosscheckResult:
        if not any(comparison.compared_count for comparison in self.result.kinds.values()):
            raise StreamNBError(
                f"there is nothing to compare: of {self.result.event_count:,} events "
                f"({self.result.rejected_count:,} rejected), none came after a labelled one"
            )
        self._compare_statistics()
        return self.result

    def _require_class_capacity(self, label: str | None) -> None:
        """river cannot follow the eviction of a class, so the check stops at max_classes."""
        if (
            label not in (None, *self._class_counts)
            and len(self._class_counts) >= self._max_classes
        ):
            raise BadEvent.from_summary(
                f"the labels have more classes than max_classes = {self._max_classes}",
                CLASS_LIMIT,
            )

    def _handle_rejection(self, error: BadEvent) -> None:
        if error.reason == CLASS_LIMIT:
            raise error
        self.result.rejected_count += 1

    def _compare(
        self,
        pair: ModelPair,
        actual: ClassScores,
        exact: list[ReferenceLikelihood],
        river_scores: list[ClassScores | None],
    ) -> None:
        counts, comparison, likelihood = self._class_counts, pair.comparison, ReferenceLikelihood()
        prior = {
            c: counts[c] / counts.total() if pair.has_prior else 1 / len(counts) for c in counts
        }
        for part in exact:
            likelihood.add(part)
        comparison.compared_count += 1
        comparison.posterior_difference = max(
            comparison.posterior_difference,
            _compute_max_difference(
                actual, compute_posterior(prior, likelihood.get_limit_terms(prior))
            ),
        )

        offsets = [likelihood.epsilon_offsets[c] for c in prior]
        if max(offsets) - min(offsets) > POSTERIOR_TOLERANCE:
            likelihood.causes.add("epsilon")
        terms = [term for term in river_scores if term is not None]
        has_river_scores = len(terms) == len(river_scores)
        difference = (
            _compute_max_difference(actual, compute_posterior(prior, terms))
            if has_river_scores
            else 0.0
        )
        comparison.river_difference = max(comparison.river_difference, difference)
        if has_river_scores and not likelihood.causes:
            comparison.no_cause_count += 1
            comparison.unexplained_river_difference = max(
                comparison.unexplained_river_difference, difference
            )
        if difference > POSTERIOR_TOLERANCE or not has_river_scores:
            comparison.mismatch_count += 1
            comparison.causes.update(likelihood.causes)

    def _compare_statistics(self) -> None:
        for model, river_models, _, comparison in self._pairs.values():
            actual, expected = model.class_counts, self._class_counts
            differences = [
                compute_relative_difference(actual.get(c, 0), expected[c])
                for c in actual.keys() | expected.keys()
            ]
            for river_model in river_models:
                differences += river_model.iter_differences(model)
            comparison.statistics_difference = max(comparison.statistics_difference, *differences)


def _compute_max_difference(actual: ClassScores, expected: ClassScores) -> float:
    differences = [
        abs(actual.get(c, 0) - expected.get(c, 0)) for c in actual.keys() | expected.keys()
    ]
    return 1.0 if any(map(math.isnan, differences)) else max(differences)


def _list_unchecked(features: Mapping[Any, str], model_options: ModelOptions) -> list[str]:
    notices = [
        f"the feature {name!r}, because river has no {kind} kind"
        for name, kind in features.items()
        if kind not in FORMULAS
    ]
    return notices + [
        f"{name} = {getattr(model_options, name)}, which river lacks; both sides ran without it"
        for name in NOT_IN_RIVER
        if getattr(model_options, name) != getattr(ModelOptions, name)
    ]
