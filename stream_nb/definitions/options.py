"""The model's options. The settings and the estimators' constructors derive from these."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from stream_nb.definitions.values import format_value, to_label_key
from stream_nb.errors import UsageError, find_nearest_name

MAX_EDGES = 255


@dataclass(frozen=True, eq=False, repr=False)
class OptionFields:
    """The one declaration of each option. The order is the constructors' positional order."""

    alpha: float = 1.0
    ddof: int = 0
    prior: str | Mapping[Any, float] = "learned"
    half_life: float | None = None
    adaptive: bool = False
    edges: Mapping[Hashable, Sequence[float]] | None = None
    max_classes: int = 1_000
    max_categories: int = 1_000_000
    max_vocabulary: int = 2_000_000
    interactions: bool = True  # Only adaptive mode has them.

    def get_option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTION_NAMES}


OPTION_NAMES = tuple(field.name for field in fields(OptionFields))
LIMIT_NAMES = tuple(name for name in OPTION_NAMES if name.startswith("max_"))


class InvalidOptionError(UsageError):
    """The message starts with `option`. `summary` omits the value, which `str` includes."""

    option: str
    summary: str


@dataclass(frozen=True)
class ModelOptions(OptionFields):
    """Validated options. This is also the [model] section of the settings."""

    def __post_init__(self) -> None:
        self._require(0 <= self.alpha <= 1e15, "alpha", "from 0 to 1e15")
        self._require(self.ddof in (0, 1), "ddof", "0 or 1")
        self._validate_prior()
        self._require(
            self.half_life is None or self.half_life >= 1, "half_life", "at least 1 event"
        )
        for name in LIMIT_NAMES:
            limit = getattr(self, name)
            is_valid = isinstance(limit, Integral) and 1 <= int(limit) < 2**63
            self._require(is_valid, name, "a positive integer")
        for feature, edges in (self.edges or {}).items():
            is_rising = all(low < high for low, high in pairwise([-math.inf, *edges, math.inf]))
            expected = f"1 to {MAX_EDGES} finite, rising numbers for {feature!r}"
            self._require(is_rising and 0 < len(edges) <= MAX_EDGES, "edges", expected)

    def get_true_threshold(self) -> float | None:
        return None

    def require_binned_features(self, kinds: Mapping[Any, str]) -> None:
        for name in self.edges or ():
            if kinds.get(name) != "binned":
                binned = [str(other) for other, kind in kinds.items() if kind == "binned"]
                nearest = "" if name in kinds else find_nearest_name(str(name), binned)
                advice = f"did you mean {nearest!r}?" if nearest else 'declare it as "binned"'
                raise UsageError(
                    f"edges are given for {name!r}, which is not a binned feature; {advice}"
                )

    def get_given_prior(self) -> Mapping[str, float]:
        """Returns the probabilities by class key. It is empty for a learned or uniform prior."""
        return {} if isinstance(self.prior, str) else self.prior

    def compute_prior(
        self, class_keys: Sequence[Any], class_weights: Iterable[float]
    ) -> list[float]:
        """Returns each class's prior probability, given the learned weights."""
        weights = [1.0] * len(class_keys) if self.prior == "uniform" else list(class_weights)
        given, total = self.get_given_prior(), sum(weights)
        return [
            given.get(key, weight / total) for key, weight in zip(class_keys, weights, strict=True)
        ]

    def _validate_prior(self) -> None:
        if not isinstance(self.prior, Mapping):
            is_valid = isinstance(self.prior, str) and self.prior in ("learned", "uniform")
            return self._require(
                is_valid, "prior", "learned or uniform, or a probability per class"
            )
        prior = {to_label_key(label): share for label, share in self.prior.items()}
        is_valid = len(prior.keys() - {None}) == len(self.prior)
        is_valid &= all(isinstance(share, Real) and share > 0 for share in prior.values())
        is_valid = is_valid and math.isclose(sum(prior.values()), 1, abs_tol=1e-6)
        self._require(is_valid, "prior", "one positive probability per class, with a sum of 1")
        object.__setattr__(self, "prior", {key: float(share) for key, share in prior.items()})

    def _require(self, is_valid: bool, option: str, expected: str) -> None:
        if not is_valid:
            summary = f"{option} must be {expected}"
            error = InvalidOptionError(f"{summary}, not {format_value(getattr(self, option))}")
            error.option, error.summary = option, summary
            raise error


@dataclass(frozen=True)
class BernoulliOptions(ModelOptions):
    """The options of `BernoulliNB`. Counts may be negative, and up to the threshold mean absent."""

    true_threshold: float = 0.0

    def get_true_threshold(self) -> float | None:
        return self.true_threshold


@dataclass(frozen=True, eq=False, repr=False)
class _FeaturesField:
    features: Mapping[Any, str] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorArguments(OptionFields, _FeaturesField):
    """Provides `__init__(features, alpha, ...)`, whose signature river and scikit-learn inspect."""

    def __post_init__(self) -> None:
        """A hook for subclasses. The generated `__init__` calls it only if it is declared here."""
