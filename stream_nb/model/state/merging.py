"""Exports a model as plain data, and merges such data. Saving, merging and deltas all use it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import to_key
from stream_nb.errors import BadModel
from stream_nb.model.adaptive.terms import DERIVED_CLASSES, load_statistics_class
from stream_nb.model.engine import Engine
from stream_nb.model.kinds.statistics import Arrays
from stream_nb.model.loop import advance_decay


@dataclass(frozen=True)
class StatisticsState:
    kind: str
    horizon: int
    features: list[int]
    terms: list[int]
    weight_scale: float  # The stored weight of one new event.
    arrays: Arrays


@dataclass(frozen=True)
class ModelState:
    """Its arrays may be views of a live model: use it before that model changes."""

    options: ModelOptions
    kinds: dict[Hashable, str]
    labels: list[Any]
    learned: int
    tick: int
    statistics: list[StatisticsState]
    adaptive_weights: Arrays


def export_state(engine: Engine) -> ModelState:
    labels = list(engine.classes.labels)
    return ModelState(
        engine.options,
        engine.schema.kinds,
        labels,
        engine.learned,
        engine.tick,
        export_statistics(engine, len(labels)),
        export_adaptive_weights(engine),
    )


def export_statistics(engine: Engine, class_count: int) -> list[StatisticsState]:
    return [
        StatisticsState(
            *key,
            stats.features.tolist(),
            stats.terms.tolist(),
            stats.weight_scale,
            stats.export_arrays(class_count),
        )
        for key, stats in engine.statistics.items()
    ]


def export_adaptive_weights(engine: Engine) -> Arrays:
    """Returns copies of the arrays, or none unless the model is adaptive."""
    if not engine.native.is_adaptive:
        return {}
    arrays = engine.native.adaptive_weights.export_arrays(len(engine.classes))
    return {name: array.copy() for name, array in arrays.items()}


def merge_state(
    engine: Engine,
    state: ModelState,
    weight_share: float | None = None,
    removed: ModelState | None = None,
) -> None:
    """Adds the statistics, as if their events had followed the engine's own, then subtracts those
    of `removed`. It is not atomic: see `run_atomically`.

    Adaptive weights are interpolated toward those of `state` by `weight_share`, which defaults to
    its share of the events.
    """
    _check_compatible(engine, state)
    for source in state.statistics:
        _validate_statistics(engine, state, source)
    if removed:
        for source, subtracted in zip(state.statistics, removed.statistics, strict=True):
            _validate_statistics(engine, state, replace(source, arrays=subtracted.arrays))
    if new := {name: kind for name, kind in state.kinds.items() if name not in engine.schema.kinds}:
        engine.add_features(new)
    feature_indices = {name: index for index, name in enumerate(engine.schema.kinds)}
    features = dict(enumerate(map(feature_indices.__getitem__, state.kinds)))
    targets = {}
    for index, source in enumerate(state.statistics):
        if source.kind in DERIVED_CLASSES and (source.kind, 0) not in engine.statistics:
            continue  # This model has interactions = false.
        stats = engine.statistics[source.kind, source.horizon]
        own = {feature: index for index, feature in enumerate(stats.features.tolist())}
        local_indices = np.array([own[features.get(f, f)] for f in source.features])
        targets[index] = stats, source, local_indices

    classes = np.array([engine.classes.get_or_add(label) for label in state.labels], np.int64)
    engine.reserve_classes(len(engine.classes))
    engine.event.class_count = len(engine.classes)
    engine.native.learned = max(
        engine.learned + state.learned - (removed.learned if removed else 0), 0
    )
    advance_decay(engine.native, state.tick)
    for index, (stats, source, local_indices) in targets.items():
        arguments = (local_indices, classes, stats.weight_scale / source.weight_scale)
        if removed:
            stats.merge_difference(source.arrays, removed.statistics[index].arrays, *arguments)
        else:
            stats.merge_arrays(source.arrays, *arguments)
    for key in engine.statistics.keys() - {
        (source.kind, source.horizon) for source in state.statistics
    }:
        engine.statistics[key].refresh_cache()
    if state.adaptive_weights and (state.learned or weight_share is not None):
        terms = np.full(1 + sum(len(source.terms) for source in state.statistics), -1)
        terms[0] = 0
        for stats, source, local_indices in targets.values():
            terms[source.terms] = stats.terms[local_indices]
        share = state.learned / engine.learned if weight_share is None else weight_share
        engine.native.adaptive_weights.merge_arrays(state.adaptive_weights, terms, classes, share)
    if engine.recorder:
        engine.recorder.sync_layout(engine)


def count_new_classes(engine: Engine, state: ModelState) -> int:
    return sum(to_key(label) not in engine.classes.indices for label in state.labels)


def _check_compatible(engine: Engine, state: ModelState) -> None:
    for name in ("half_life", "adaptive", "true_threshold"):
        own, other = getattr(engine.options, name, None), getattr(state.options, name, None)
        if own != other:
            raise BadModel(f"the models differ in {name}: {own!r} and {other!r}")
    for feature, kind in state.kinds.items():
        if (own_kind := engine.schema.kinds.get(feature, kind)) != kind:
            raise BadModel(f"{feature!r} is {own_kind} in one model and {kind} in the other")


def _validate_statistics(engine: Engine, state: ModelState, source: StatisticsState) -> None:
    """Runs before any feature is added, so that a rejected merge changes nothing."""
    stats = engine.statistics.get((source.kind, source.horizon)) or load_statistics_class(
        source.kind
    )(state.options, None)
    own, names = {name: index for index, name in enumerate(stats.names)}, [*state.kinds]
    local_indices = np.array([own.get(names[f], -1) if f >= 0 else -1 for f in source.features])
    stats.validate_arrays(source.arrays, local_indices, len(state.labels))
