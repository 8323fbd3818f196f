"""A model's state as stored data."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from stream_nb.definitions.kinds import KINDS
from stream_nb.definitions.options import BernoulliOptions, ModelOptions
from stream_nb.definitions.values import format_value, to_key
from stream_nb.errors import BadModel
from stream_nb.model.adaptive.terms import DERIVED_CLASSES, load_statistics_class
from stream_nb.model.adaptive.weights import AdaptiveWeights
from stream_nb.model.kinds.statistics import EPOCH_DOUBLINGS
from stream_nb.model.state.merging import ModelState, StatisticsState


def serialize_state(state: ModelState) -> dict[str, Any]:
    edges = state.options.edges
    pairs = edges and [
        [_to_storable(name), [*map(float, values)]] for name, values in edges.items()
    ]
    return {
        "options": state.options.get_option_values()
        | {"edges": pairs or None, "true_threshold": state.options.get_true_threshold()},
        "features": [[_to_storable(name), kind] for name, kind in state.kinds.items()],
        "labels": [_to_storable(label) for label in state.labels],
        "learned": state.learned,
        "tick": state.tick,
        "parts": [_serialize_statistics(stats) for stats in state.statistics],
        "trust": state.adaptive_weights,
    }


def deserialize_state(content: dict[str, Any]) -> ModelState:
    options = dict(content["options"])
    options["edges"] = {
        _to_hashable(name): values for name, values in options["edges"] or ()
    } or None
    threshold = options.pop("true_threshold")
    state = ModelState(
        options=ModelOptions(**options)
        if threshold is None
        else BernoulliOptions(**options, true_threshold=threshold),
        kinds={_to_hashable(name): kind for name, kind in content["features"]},
        labels=[_to_hashable(label) for label in content["labels"]],
        learned=content["learned"],
        tick=content.get("tick", content["learned"]),
        statistics=[_deserialize_statistics(stats) for stats in content["parts"]],
        adaptive_weights=content["trust"],
    )
    _check_values(state)
    return state if "tick" in content else _upgrade_format_1(state)


def _upgrade_format_1(state: ModelState) -> ModelState:
    statistics = [
        replace(
            stats,
            arrays=load_statistics_class(stats.kind).upgrade_arrays(
                stats.arrays, stats.weight_scale
            ),
        )
        for stats in state.statistics
    ]
    weights = state.adaptive_weights and AdaptiveWeights.upgrade_arrays(state.adaptive_weights)
    return replace(state, statistics=statistics, adaptive_weights=weights)


def _serialize_statistics(stats: StatisticsState) -> dict[str, Any]:
    return {
        "kind": stats.kind,
        "memory": stats.horizon,
        "features": stats.features,
        "terms": stats.terms,
        "unit": stats.weight_scale,
        "arrays": stats.arrays,
    }


def _deserialize_statistics(stored: dict[str, Any]) -> StatisticsState:
    keys = ("kind", "memory", "features", "terms", "unit", "arrays")
    return StatisticsState(*(stored[key] for key in keys))


def _check_values(state: ModelState) -> None:
    """Rejects values that pass the checksum but that no model could have written."""
    keys = set(map(to_key, state.labels)) - {None}
    is_valid = all(
        type(count) is int and 0 <= count < 2**62 for count in (state.learned, state.tick)
    )
    is_valid &= len(keys) == len(state.labels)
    for stats in state.statistics:
        is_valid &= 1 <= stats.weight_scale <= 2.0**EPOCH_DOUBLINGS
        is_valid &= [*map(type, stats.terms)] == [int] * len(stats.features)
        is_prior = stats.kind == "prior"
        # Stored data must not select a module to import.
        if not (is_prior or stats.kind in KINDS or stats.kind in DERIVED_CLASSES):
            raise BadModel(f"unknown feature kind {format_value(stats.kind)}")
        signed_arrays = () if is_prior else load_statistics_class(stats.kind).signed_arrays
        for name, array in stats.arrays.items():
            if array.dtype.kind == "f" and array.size:
                lower_bound = -math.inf if name in signed_arrays else -math.ulp(0)
                is_valid &= bool(lower_bound < array.min() and array.max() < math.inf)
    if not (
        is_valid and all(np.isfinite(array).all() for array in state.adaptive_weights.values())
    ):
        raise BadModel(
            "the stored statistics are damaged: they have an impossible count, label or value"
        )


def _to_storable(value: Any) -> Any:
    """A label or name of a type that cannot be stored is stored as its key."""
    if isinstance(value, np.bool_ | np.integer | np.float64):
        value = value.item()
    if isinstance(value, tuple):
        return [_to_storable(item) for item in value]
    storable = type(value) in (str, bool, float) or (type(value) is int and abs(value) < 2**63)
    return value if storable else to_key(value)


def _to_hashable(value: Any) -> Any:
    return tuple(map(_to_hashable, value)) if isinstance(value, list) else value
