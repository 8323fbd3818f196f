"""The statistics and terms that adaptive mode derives from a model's features."""

from collections.abc import Sequence

from stream_nb.definitions.options import ModelOptions
from stream_nb.model.adaptive.covariance import Covariance
from stream_nb.model.adaptive.derived import DerivedStatistics, Interaction
from stream_nb.model.adaptive.joint_counts import JointCounts
from stream_nb.model.adaptive.keywords import Keywords
from stream_nb.model.inputs.cells import Feature
from stream_nb.model.kinds import load_kind
from stream_nb.model.kinds.statistics import FeatureStatistics

# The keys are stored in place of a kind's name.
DERIVED_CLASSES: dict[str, type[DerivedStatistics]] = {
    "keywords": Keywords,
    "joint_counts": JointCounts,
    "covariance": Covariance,
}


def load_statistics_class(kind: str) -> type[FeatureStatistics]:
    return DERIVED_CLASSES.get(kind) or load_kind(kind)


def list_interaction_terms(
    options: ModelOptions, features: Sequence[Feature]
) -> dict[str, list[int]]:
    """Returns the interactions that apply to `features`, with their terms' feature indices."""
    value_types = {feature.value_type for feature in features if options.interactions}
    applies: dict[str, tuple[type[Interaction], bool]] = {
        "joint_counts": (JointCounts, bool(value_types - {"tokens"})),
        "covariance": (Covariance, "number" in value_types),
    }
    return {
        kind: [-component for component in cls.components]
        for kind, (cls, is_used) in applies.items()
        if is_used
    }
