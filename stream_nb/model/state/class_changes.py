"""Renames, merges and drops classes, by rebuilding a model from its remapped state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stream_nb.definitions.values import to_key
from stream_nb.model.adaptive.terms import load_statistics_class
from stream_nb.model.adaptive.weights import AdaptiveWeights
from stream_nb.model.engine import Engine
from stream_nb.model.kinds.statistics import DROPPED
from stream_nb.model.state.merging import ModelState, export_state, merge_state

type ClassMapping = Mapping[str, Any]  # A class's key to its new label, or to None to drop it.


def remap_state(state: ModelState, mapping: ClassMapping) -> ModelState:
    """Classes that get the same key are added together, at the index of the first."""
    keys = [str(to_key(label)) for label in state.labels]
    if mapping.keys().isdisjoint(keys):
        return state
    new_labels = [mapping.get(key, label) for key, label in zip(keys, state.labels, strict=True)]
    new_keys = list(map(to_key, new_labels))
    # By new key: the class whose label and adaptive weights are kept. Its own comes first.
    survivors: dict[str | None, int] = {}
    for index, key in enumerate(new_keys):
        if key is not None and (key not in survivors or key == keys[index]):
            survivors[key] = index
    indices = {key: index for index, key in enumerate(survivors)}
    targets = np.array([indices.get(key, DROPPED) for key in new_keys], np.int64)
    sources = np.array([*survivors.values()], np.int64)
    return replace(
        state,
        labels=[new_labels[index] for index in sources],
        statistics=[
            replace(
                stats,
                arrays=load_statistics_class(stats.kind).remap_classes(
                    stats.arrays, targets, len(sources)
                ),
            )
            for stats in state.statistics
        ],
        adaptive_weights=state.adaptive_weights
        and AdaptiveWeights.take_classes(state.adaptive_weights, sources),
    )


def remap_engine(engine: Engine, mapping: ClassMapping) -> None:
    """Takes time in proportion to the model. The engine changes in one step, at the end."""
    if mapping.keys().isdisjoint(engine.classes.keys):
        return
    rebuilt = Engine(engine.options, engine.schema.kinds)
    rebuilt.schema = engine.schema
    rebuilt.event.unseen, rebuilt.event.outliers = engine.event.unseen, engine.event.outliers
    merge_state(rebuilt, remap_state(export_state(engine), mapping), weight_share=1.0)
    if engine.recorder:
        rebuilt.recorder = engine.recorder.copy_for_engine(engine, rebuilt)
    vars(engine).update(vars(rebuilt))
