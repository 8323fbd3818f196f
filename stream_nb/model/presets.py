"""river's five Naive Bayes classes, as presets of `NaiveBayes`."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from inspect import signature
from operator import attrgetter
from typing import Any, ClassVar, cast

import numpy as np
from river import proba
from river.base import tags
from river.naive_bayes.base import from_dict

from stream_nb.definitions.options import BernoulliOptions, OptionFields
from stream_nb.definitions.values import to_key
from stream_nb.errors import UsageError
from stream_nb.kernel.arrays import Floats2
from stream_nb.model.inputs.batch import EventBatch, LabelColumn
from stream_nb.model.inputs.columns import RowErrors
from stream_nb.model.inputs.count_tables import CountTable
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.inputs.tables import InputTable
from stream_nb.model.kinds.counting import SymbolCounts
from stream_nb.model.naive_bayes import Event, NaiveBayes
from stream_nb.model.summaries import Counts, Moments

TOKENS = "tokens"


class _CountsByValue(dict[str, Counter[Any]]):
    """Counts per class, by the key of a category or token. An unseen value has empty counts."""

    def __missing__(self, value: Any) -> Counter[Any]:
        return self.get(str(to_key(value)), Counter())


class _Preset(NaiveBayes):
    """river's attributes are copies of the statistics, made on each access."""

    _default_options: ClassVar[dict[str, Any]] = OptionFields().get_option_values()

    @property
    def options(self) -> dict[str, Any]:
        """The `**options` that are not defaults. river reads them to clone a model."""
        named = signature(type(self)).parameters
        return {
            name: value
            for name, value in self.get_option_values().items()
            if name not in named and value != self._default_options[name]
        }

    @property
    def class_counts(self) -> dict[Any, float]:
        return Counter(super().class_counts)  # type: ignore[return-value]

    def p_class_many(self) -> Any:
        """Returns a pandas table with one row, and a column per class."""
        return from_dict({label: self.p_class(label) for label in self.classes}).T

    def predict_many(self, X: Any) -> Any:
        """Before any label, returns a table with no columns, as river does."""
        return super().predict_many(X) if self.classes else self.predict_proba_many(X)

    def _count_by_class(self, counts: Iterable[float]) -> Counter[Any]:
        pairs = zip(self.classes, counts, strict=True)
        return Counter({label: count for label, count in pairs if count})

    def _count_by_value(self, feature: Hashable) -> _CountsByValue:
        with self._lock:
            summary = cast(Counts, self.describe(feature))
            rows = map(self._count_by_class, summary.counts.tolist())
            return _CountsByValue(zip(summary.values, rows, strict=True))


class GaussianNB(_Preset):
    """Every feature is a number, with a Gaussian distribution per class.

        p(x | c) = exp(-(x - mean)² / (2 variance)) / √(2π variance)

    The mean and the population variance are those of the feature's values in class c.

    >>> model = GaussianNB()
    >>> for height, label in [(1, "short"), (3, "short"), (5, "tall"), (7, "tall")]:
    ...     model.learn_one({"height": height}, label)
    >>> round(model.predict_proba_one({"height": 4.5})["tall"], 3)
    0.881
    """

    _stored_class, _default_kind = "GaussianNB", "gaussian"

    def __init__(self, **options: Any) -> None:
        super().__init__(None, **options)

    @property
    def gaussians(self) -> dict[Any, dict[Hashable, proba.Gaussian]]:
        """By class and feature."""
        gaussians: dict[Any, dict[Hashable, Any]] = defaultdict(lambda: defaultdict(proba.Gaussian))
        with self._lock:
            for name in self.kinds:
                moments = cast(Moments, self.describe(name))
                for index in np.flatnonzero(moments.weight):
                    gaussians[self.classes[index]][name] = proba.Gaussian._from_state(
                        moments.weight[index],
                        moments.mean[index],
                        moments.variance[index],
                        self.ddof,
                    )
        return gaussians


class CategoricalNB(_Preset):
    """Every feature is a category.

        p(v | c) = (n + alpha) / (N + alpha V)

    n is the count of the value v in class c, N the class's total for the feature, and V the
    number of distinct values of the feature.

    >>> model = CategoricalNB()
    >>> for outlook, play in [("Sunny", "No"), ("Sunny", "No"), ("Rainy", "Yes")]:
    ...     model.learn_one({"outlook": outlook}, play)
    >>> model.p_feature_given_class("outlook", "Sunny", "No")
    0.75
    >>> model.predict_one({"outlook": "Sunny"})
    'No'
    """

    _stored_class, _default_kind = "CategoricalNB", "categorical"

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(None, alpha, **options)

    @property
    def feature_counts(self) -> dict[Hashable, _CountsByValue]:
        """By feature, category and class."""
        return defaultdict(
            _CountsByValue, {name: self._count_by_value(name) for name in self.kinds}
        )

    def p_feature_given_class(self, f: Hashable, v: Any, c: Any) -> float:
        return _get_likelihood(self, f, str(to_key(v)), c)


class _TokenPreset(_Preset):
    """The whole event is one token feature: a dict of counts, or a row of a table of them."""

    _sorts_new_classes = True

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        NaiveBayes.learn_one(self, {TOKENS: x}, y, w)

    def unlearn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        NaiveBayes.unlearn_one(self, {TOKENS: x}, y, w)

    def predict_proba_one(self, x: Event, **_: Any) -> dict[Any, float]:
        return NaiveBayes.predict_proba_one(self, {TOKENS: x})

    def explain_one(self, x: Event) -> dict[Any, dict[str, Any]]:
        return super().explain_one({TOKENS: x})

    def p_feature_given_class(self, f: Hashable, c: Any) -> float:
        return _get_likelihood(self, TOKENS, f if isinstance(f, str) else str(to_key(f)), c)

    @property
    def classes_(self) -> list[Any]:
        return self.classes

    @property
    def feature_counts(self) -> _CountsByValue:
        """By token and class."""
        return self._count_by_value(TOKENS)

    @property
    def feature_totals(self) -> Counter[str]:
        return Counter({token: counts.total() for token, counts in self.feature_counts.items()})

    @property
    def class_totals(self) -> Counter[Any]:
        with self._lock:
            return self._count_by_class(cast(Counts, self.describe(TOKENS, 0)).totals.tolist())

    @property
    def n_terms(self) -> int:
        return int(cast(SymbolCounts, self._engine.get_statistics(TOKENS)).distinct[0])

    def _to_table(self, X: Any) -> InputTable:
        return CountTable(X)

    def _build_batch(
        self,
        table: Any,
        schema: FeatureSchema,
        labels: LabelColumn,
        weights: Any,
        errors: RowErrors,
    ) -> EventBatch:
        return table.to_batch(
            labels, weights, self._engine.options.get_true_threshold() or 0.0, errors
        )


class MultinomialNB(_TokenPreset):
    """An event is a dict of token counts, drawn from one multinomial distribution per class.

        score(c) = log p(c) + Σₜ xₜ log((nₜ + alpha) / (N + alpha V))

    xₜ is the count of token t in the event, nₜ its count in class c, N the class's total count,
    and V the size of the vocabulary.

    >>> model = MultinomialNB()
    >>> model.learn_one({"cheap": 2, "pills": 1}, "spam")
    >>> model.learn_one({"lunch": 1}, "ham")
    >>> round(model.predict_proba_one({"cheap": 1})["spam"], 3)
    0.667
    """

    _stored_class = "MultinomialNB"

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__({TOKENS: "multinomial"}, alpha, **options)

    def _more_tags(self) -> set[str]:
        return {tags.POSITIVE_INPUT}


class ComplementNB(_TokenPreset):
    """An event is a dict of token counts, scored against all other classes, with no prior.

        score(c) = -Σₜ xₜ log((nₜ + alpha) / (N + alpha V))

    xₜ is the count of token t in the event, nₜ its count outside class c, N the total count
    outside c, and V the size of the vocabulary. This suits imbalanced classes.

    >>> model = ComplementNB()
    >>> model.learn_one({"cheap": 2, "pills": 1}, "spam")
    >>> model.learn_one({"lunch": 1}, "ham")
    >>> round(model.predict_proba_one({"cheap": 1})["spam"], 3)
    0.667
    """

    _stored_class = "ComplementNB"
    _default_options = _Preset._default_options | {"prior": "uniform"}

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__({TOKENS: "complement"}, alpha, **{"prior": "uniform", **options})

    def explain_one(self, x: Event) -> dict[Any, dict[str, Any]]:
        omitted = {"prior": 0.0} if self._omits_prior else {}
        return {label: terms | omitted for label, terms in super().explain_one(x).items()}

    def _compute_scores(self, table: InputTable) -> Floats2:
        scores = super()._compute_scores(table)
        return scores + math.log(len(self.classes) or 1) if self._omits_prior else scores

    @property
    def _omits_prior(self) -> bool:
        return self.prior == "uniform" and not self.adaptive

    def _more_tags(self) -> set[str]:
        return {tags.POSITIVE_INPUT}


class BernoulliNB(_TokenPreset):
    """An event is a dict of tokens. A token is present if its value exceeds `true_threshold`.

        score(c) = log p(c) + Σ log pₜ over present tokens + Σ log(1 - pₜ) over absent tokens
        pₜ = (nₜ + alpha) / (N + 2 alpha)

    N is the number of events in class c, and nₜ the number of those that have token t.

    >>> model = BernoulliNB()
    >>> model.learn_one({"cheap": 2, "pills": 1}, "spam")
    >>> model.learn_one({"lunch": 1}, "ham")
    >>> round(model.predict_proba_one({"cheap": 1})["spam"], 3)
    0.667
    """

    _stored_class = "BernoulliNB"
    true_threshold = property(attrgetter("_engine.options.true_threshold"))

    def __init__(self, alpha: float = 1.0, true_threshold: float = 0.0, **options: Any) -> None:
        validated = BernoulliOptions(alpha, true_threshold=true_threshold, **options)
        self._start(validated, {TOKENS: "bernoulli"})


def _get_likelihood(model: NaiveBayes, feature: Hashable, symbol: str, label: Any) -> float:
    with model._lock:
        classes = model._engine.classes
        stats = cast(SymbolCounts, model._engine.get_statistics(feature))
        if (index := classes.indices.get(to_key(label))) is None:
            raise UsageError(f"the model has no class {label!r}")
        return float(
            stats.get_symbol_likelihoods(stats.names.index(feature), symbol, len(classes))[index]
        )


PRESETS: dict[str, type[NaiveBayes]] = {
    preset.__name__: preset
    for preset in (GaussianNB, CategoricalNB, MultinomialNB, ComplementNB, BernoulliNB)
}
