"""Reference formulas: each kind's log likelihood, computed directly from river's statistics.

They share no code with the model. Each also records the causes for which river's output may differ.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

VARIANCE_FLOOR = 1e-7
RIVER_EPSILON = 1e-9

CAUSES = {
    "epsilon": "river adds 1e-9 to every density and every Bernoulli probability",
    "zero_variance": "river gives density 0 to a class whose values do not vary",
    "unseen": "river counts a category or token that no class has seen as evidence",
    "never_had": "river has no estimate for a class that has never had the feature",
    "zero_probability": "river has no exact zero for alpha = 0: it raises, or adds 1e-9",
}

type ClassScores = dict[str, float]


@dataclass
class ReferenceLikelihood:
    terms: list[ClassScores] = field(default_factory=list)  # One per feature.
    causes: set[str] = field(default_factory=set)
    # Per class: what RIVER_EPSILON adds to the log likelihood.
    epsilon_offsets: ClassScores = field(default_factory=lambda: defaultdict(float))
    # Per class: the number of zero counts, each of which is a factor of alpha near alpha = 0.
    zero_orders: ClassScores = field(default_factory=lambda: defaultdict(float))

    def add(self, other: ReferenceLikelihood) -> None:
        self.terms += other.terms
        self.causes |= other.causes
        for c, epsilon_offset in other.epsilon_offsets.items():
            self.epsilon_offsets[c] += epsilon_offset
        for c, order in other.zero_orders.items():
            self.zero_orders[c] += order

    def add_token_terms(
        self,
        x: Mapping[str, float],
        vocabulary: Container[str],
        classes: Sequence[str],
        score_token: Callable[[str, str], float],
    ) -> None:
        """Adds count * score_token(token, class) for each token of `x` in `vocabulary`."""
        for token, count in x.items():
            if token not in vocabulary:
                self.causes.add("unseen")
            elif count:
                self.terms.append({c: count * score_token(token, c) for c in classes})

    def compute_log_ratio(self, numerator: float, denominator: float, outcome_count: int) -> float:
        if numerator == 0:
            self.causes.add("zero_probability")
        probability = numerator / denominator if denominator else 1 / outcome_count
        return math.log(probability) if probability else -math.inf

    def compute_limit_term(
        self, c: str, numerator: float, denominator: float, outcome_count: int, count: float = 1
    ) -> float:
        """Like `compute_log_ratio`, but a zero is recorded in `zero_orders` and factored out."""
        log_probability = self.compute_log_ratio(numerator, denominator, outcome_count)
        if log_probability > -math.inf:
            return log_probability
        self.zero_orders[c] += count
        return -math.log(denominator)

    def get_limit_terms(self, classes: Collection[str]) -> list[ClassScores]:
        """Returns the terms as alpha goes to 0: only the classes with the fewest zeros remain."""
        max_order = min(self.zero_orders[c] for c in classes) + 1e-9
        return [
            *self.terms,
            {c: -math.inf if self.zero_orders[c] > max_order else 0 for c in classes},
        ]

    def record_epsilon(self, c: str, log_probability: float) -> None:
        excess = math.log(RIVER_EPSILON) - log_probability
        self.epsilon_offsets[c] += excess if excess > 40 else math.log1p(math.exp(excess))


def compute_posterior(prior: ClassScores, terms: Sequence[ClassScores]) -> ClassScores:
    """Returns the prior if every class has probability 0."""
    # Subtract each term's maximum, so that a huge term does not absorb the others in rounding.
    maxima = [max(term.values()) for term in terms]
    if -math.inf in maxima:
        return prior
    scores = {
        c: math.log(probability)
        + math.fsum(t[c] - maximum for t, maximum in zip(terms, maxima, strict=True))
        for c, probability in prior.items()
    }
    if (maximum := max(scores.values())) == -math.inf:
        return prior
    weights = {c: math.exp(score - maximum) for c, score in scores.items()}
    return {c: weight / sum(weights.values()) for c, weight in weights.items()}


def score_gaussian(
    river: Any, x: Mapping[Any, float], classes: Sequence[str]
) -> ReferenceLikelihood:
    likelihood = ReferenceLikelihood()
    for name, value in x.items():
        gaussians = {c: by_name[name] for c, by_name in river.gaussians.items() if name in by_name}
        moments = {
            c: (gaussian.n_samples, gaussian.mu, gaussian.sigma**2)
            for c, gaussian in gaussians.items()
        }
        if len(moments) < len(classes):
            likelihood.causes.add("never_had")
        if not moments:
            continue
        overall_mean, overall_variance = _merge_moments(list(moments.values()))
        if (
            min(variance for _, _, variance in moments.values())
            <= VARIANCE_FLOOR * overall_variance
        ):
            likelihood.causes.add("zero_variance")
        if overall_variance == 0:
            continue
        likelihood.terms.append(term := {})
        for c in classes:
            _, mean, variance = moments.get(c, (0, overall_mean, overall_variance))
            variance = max(variance, VARIANCE_FLOOR * overall_variance)
            distance = min((value - mean) * (value - mean) / variance, 1e300)
            term[c] = -(distance + math.log(2 * math.pi * variance)) / 2
            likelihood.record_epsilon(c, term[c])
    return likelihood


def _merge_moments(moments: list[tuple[float, float, float]]) -> tuple[float, float]:
    count, origin = sum(n for n, _, _ in moments), moments[0][1]
    mean = origin + sum(n * (class_mean - origin) for n, class_mean, _ in moments) / count
    return mean, sum(
        n * (variance + (class_mean - mean) ** 2) for n, class_mean, variance in moments
    ) / count


def score_categorical(
    river: Any, x: Mapping[Any, str], classes: Sequence[str]
) -> ReferenceLikelihood:
    likelihood, alpha = ReferenceLikelihood(), river.alpha
    for name, value in x.items():
        table = river.feature_counts.get(name, {})
        if value not in table:
            likelihood.causes.add("unseen")
            continue
        likelihood.terms.append(term := {})
        for c in classes:
            denominator = sum(counts[c] for counts in table.values()) + alpha * len(table)
            term[c] = likelihood.compute_limit_term(
                c, table[value][c] + alpha, denominator, len(table)
            )
    return likelihood


def score_multinomial(
    river: Any, x: Mapping[str, float], classes: Sequence[str]
) -> ReferenceLikelihood:
    likelihood, alpha, table = ReferenceLikelihood(), river.alpha, river.feature_counts

    def score_token(token: str, c: str) -> float:
        denominator = river.class_totals[c] + alpha * len(table)
        return likelihood.compute_limit_term(
            c, table[token][c] + alpha, denominator, len(table), x[token]
        )

    likelihood.add_token_terms(x, table, classes, score_token)
    return likelihood


def score_complement(
    river: Any, x: Mapping[str, float], classes: Sequence[str]
) -> ReferenceLikelihood:
    likelihood, alpha, table = ReferenceLikelihood(), river.alpha, river.feature_counts

    def score_token(token: str, c: str) -> float:
        numerator = sum(n for other, n in table[token].items() if other != c) + alpha
        denominator = sum(n for other, n in river.class_totals.items() if other != c)
        log_probability = likelihood.compute_log_ratio(
            numerator, denominator + alpha * len(table), len(table)
        )
        return -max(log_probability, math.log(1e-300))

    likelihood.add_token_terms(x, table, classes, score_token)
    return likelihood


def score_bernoulli(
    river: Any, x: Mapping[str, float], classes: Sequence[str]
) -> ReferenceLikelihood:
    likelihood, alpha = ReferenceLikelihood(), river.alpha
    if len(river.class_counts) < len(classes):
        likelihood.causes.add("never_had")
    likelihood.terms.append(term := dict.fromkeys(classes, 0.0))
    for c in classes:
        events = river.class_counts[c]
        for token, counts in river.feature_counts.items():
            count = counts.get(c, 0) if x.get(token, 0) > 0 else events - counts.get(c, 0)
            ratio = (count + alpha, events + 2 * alpha, 2)
            likelihood.record_epsilon(c, likelihood.compute_log_ratio(*ratio))
            term[c] += likelihood.compute_limit_term(c, *ratio)
    return likelihood


FORMULAS: dict[str, Callable[..., ReferenceLikelihood]] = {
    "gaussian": score_gaussian,
    "categorical": score_categorical,
    "multinomial": score_multinomial,
    "bernoulli": score_bernoulli,
    "complement": score_complement,
}
