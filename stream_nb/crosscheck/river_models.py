"""Adapters around river's models."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from river import naive_bayes
from river.feature_extraction import BagOfWords

from stream_nb.crosscheck.reference import FORMULAS, ClassScores, ReferenceLikelihood
from stream_nb.definitions.values import get_field, is_missing, to_key, to_number
from stream_nb.model import (
    BIGRAM_MARKER,
    MAX_SYMBOL_BYTES,
    UNIGRAM_MARKER,
    Counts,
    FeatureSchema,
    Moments,
)
from stream_nb.model.naive_bayes import Event, NaiveBayes

TOKEN_MODELS = {
    "multinomial": naive_bayes.MultinomialNB,
    "bernoulli": naive_bayes.BernoulliNB,
    "complement": naive_bayes.ComplementNB,
}
_BAG_OF_WORDS = BagOfWords()
_NORMALIZE_TEXT = FeatureSchema({}).normalize_text
_LATIN_TEXT = re.compile(r"[\x00-\x7f\xa0-\u02ff]*")
_WORD = re.compile(r"[\w\x80-\U0010ffff][-\w\x80-\U0010ffff]*[\w\x80-\U0010ffff]")
_NGRAM_LENGTHS = {UNIGRAM_MARKER: (1, 2), BIGRAM_MARKER: (2, 3)}


class RiverModel:
    """A river model, and the names of the features that it covers."""

    def __init__(self, kind: str, names: Sequence[Hashable], river: Any) -> None:
        self.kind, self.names, self.river = kind, names, river

    def convert_event(self, x: Event) -> dict[Any, Any] | None:
        """Returns the event in river's input format, or None if this model must skip it."""
        values = {name: value for name in self.names if not is_missing(value := get_field(x, name))}
        if self.kind == "gaussian":
            numbers = {name: to_number(value, name) for name, value in values.items()}
            return {name: number for name, number in numbers.items() if not math.isnan(number)}
        if self.kind == "categorical":
            return {name: _truncate_symbol(to_key(value)) for name, value in values.items()}
        if not values:  # river's BernoulliNB treats an empty event as all tokens absent.
            return None if self.kind == "bernoulli" else {}
        return _sum_tokens(_count_tokens(*values.values()).items())

    def learn_bounded(
        self,
        x: Event,
        features: dict[Any, Any],
        label: str,
        bounded_names: set[Hashable],
        model: NaiveBayes,
    ) -> None:
        """Makes river learn `features` as `model` has just learned them from `x`."""
        names = bounded_names.intersection(self.names)
        if self.kind == "gaussian":
            for name in names:
                weights = dict(
                    zip(model.learner.class_keys, model.describe(name).totals, strict=True)
                )
                self._remove_reset_gaussians(name, weights)
                gaussian = self.river.gaussians.get(label, {}).get(name)
                if weights[label] == (gaussian.n_samples if gaussian else 0):
                    del features[name]  # The model has not learned this value.
        elif names:
            features = _sum_tokens(model.learner.list_counted_tokens(self.names[0], x))
        self.river.learn_one(features, label)

    def _remove_reset_gaussians(self, name: Hashable, class_weights: Mapping[str, float]) -> None:
        for c, gaussians in self.river.gaussians.items():
            if class_weights[c] == 0:
                gaussians.pop(name, None)

    def compute_exact_likelihood(
        self, x: Mapping[Any, Any], classes: Sequence[str]
    ) -> ReferenceLikelihood:
        return FORMULAS[self.kind](self.river, x, classes)

    def compute_river_scores(
        self, x: Mapping[Any, Any], classes: Sequence[str]
    ) -> ClassScores | None:
        """Returns river's log likelihoods without its prior, or None if river fails on `x`."""
        try:
            scores = self.river.joint_log_likelihood(x)
        except ValueError, ArithmeticError:
            return None
        if self.kind != "complement":
            scores = {c: score - math.log(self.river.p_class(c)) for c, score in scores.items()}
        return scores if len(scores) == len(classes) else None

    def iter_differences(self, model: NaiveBayes) -> Iterator[float]:
        """Yields the relative difference between `model` and river in each statistic."""
        for name in self.names:
            summary = model.describe(name)
            if isinstance(summary, Moments):
                yield from self._compare_moments(name, summary, model.classes)
            else:
                yield from self._compare_counts(name, summary, model.classes)

    def _compare_moments(
        self, name: Hashable, actual: Moments, classes: list[str]
    ) -> Iterator[float]:
        for index, c in enumerate(classes):
            gaussian = self.river.gaussians.get(c, {}).get(name)
            yield compute_relative_difference(
                actual.weight[index], gaussian.n_samples if gaussian else 0
            )
            if gaussian:
                # Relative to sigma: the rounding error of a mean near 0 scales with the values.
                yield compute_relative_difference(actual.mean[index], gaussian.mu, gaussian.sigma)
                yield compute_relative_difference(actual.variance[index], gaussian.sigma**2)

    def _compare_counts(
        self, name: Hashable, actual: Counts, classes: list[str]
    ) -> Iterator[float]:
        table = self.river.feature_counts
        table = table.get(name, {}) if self.kind == "categorical" else table
        yield compute_relative_difference(actual.distinct, len(table))
        for value, counts in zip(actual.values, actual.counts.tolist(), strict=True):
            expected = table.get(value, {})
            yield from map(
                compute_relative_difference,
                counts,
                (expected.get(c, 0) for c in classes),
                strict=False,
            )
        for total, c in zip(actual.totals, classes, strict=True):
            if self.kind == "bernoulli":
                yield compute_relative_difference(total, self.river.class_counts[c])
            else:
                yield compute_relative_difference(
                    total, sum(counts[c] for counts in table.values())
                )


def create_river_models(features: Mapping[Any, str], alpha: float) -> list[RiverModel]:
    """Creates a model per tabular kind, and per token feature, which has its own vocabulary."""
    tabular = {
        "gaussian": naive_bayes.GaussianNB(),
        "categorical": naive_bayes.CategoricalNB(alpha),
    }
    river_models = [
        RiverModel(kind, names, river)
        for kind, river in tabular.items()
        if (names := [name for name in features if features[name] == kind])
    ]
    tokens = {name: kind for name, kind in features.items() if kind in TOKEN_MODELS}
    return river_models + [
        RiverModel(kind, [name], TOKEN_MODELS[kind](alpha)) for name, kind in tokens.items()
    ]


def compute_relative_difference(actual: float, expected: float, scale: float = 0.0) -> float:
    if actual == expected:
        return 0.0
    if not math.isfinite(actual - expected):
        return 1.0
    return float(abs(actual - expected) / max(abs(actual), abs(expected), scale))


def _truncate_symbol(symbol: Any) -> Any:
    if isinstance(symbol, str) and len(data := symbol.encode(errors="replace")) > MAX_SYMBOL_BYTES:
        return data[:MAX_SYMBOL_BYTES].decode(errors="ignore")
    return symbol


def _sum_tokens(entries: Iterable[tuple[Any, float]]) -> dict[Any, float]:
    counts: dict[Any, float] = defaultdict(int)
    for token, count in entries:
        counts[_truncate_symbol(token)] += count
    return dict(counts)


def _count_tokens(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set):
        return Counter(token for token in value if not is_missing(token))
    text = str(to_key(value))
    normalized = _NORMALIZE_TEXT(text)
    if _LATIN_TEXT.fullmatch(normalized):
        return dict(_BAG_OF_WORDS.transform_one(text))
    # river has no n-grams or emoji and splits words at marks, so other scripts are split here.
    return Counter(token for word in _WORD.findall(normalized) for token in _split_ngrams(word))


def _split_ngrams(word: str) -> list[str]:
    if (lengths := _NGRAM_LENGTHS.get(word[0])) is None:
        return [word]
    return [word[start : start + n] for n in lengths for start in range(1, len(word) - n + 1)]
