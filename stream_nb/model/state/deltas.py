"""Deltas: what one replica has learned and unlearned, in a form that other replicas can merge."""

import sys
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from stream_nb.definitions.options import LIMIT_NAMES
from stream_nb.definitions.values import to_key
from stream_nb.model.engine import Engine
from stream_nb.model.kinds.binned import FINAL, Binned
from stream_nb.model.loop import advance_decay
from stream_nb.model.state.class_changes import ClassMapping, remap_state
from stream_nb.model.state.merging import (
    ModelState,
    export_adaptive_weights,
    export_statistics,
)
from stream_nb.model.state.rollback import Restorable
from stream_nb.model.state.storage import deserialize_state, serialize_state


class DeltaSegment(NamedTuple):
    """The updates of a span in which no class was removed and no bin edges were replaced."""

    added: ModelState
    removed: ModelState | None  # It has the classes, features and tick of `added`.

    def remap_classes(self, mapping: ClassMapping) -> Self:
        removed = self.removed and remap_state(self.removed, mapping)
        return type(self)(remap_state(self.added, mapping), removed)

    def list_unused_keys(self) -> list[str]:
        """Returns the keys of the classes for which the segment adds no weight."""
        counts = self.added.statistics[0].arrays["counts"]
        return [str(to_key(self.added.labels[index])) for index in np.flatnonzero(counts == 0)]


class DeltaRecorder(Restorable):
    """Owns the engines to which the compiled loop also adds each event that it counts or unlearns.

    They share the model's class indices. For a binned feature whose edges were provisional at the
    start, they store raw samples, so that the merging model can compute the edges.
    """

    def __init__(self, engine: Engine) -> None:
        self._shared_edges = {
            key: set(np.flatnonzero(stats.sample_counts == FINAL).tolist())
            for key, stats in _iter_binned(engine)
        }
        self._segments: list[DeltaSegment] = []
        self._open_segment(engine)

    def prepare_unlearning(self, engine: Engine) -> None:
        if engine.removed is None:
            engine.attach_deltas(engine.added, self._create_engine(engine))

    def sync_layout(self, engine: Engine) -> None:
        """Starts a new segment if features were added or bin edges were replaced."""
        if self._layout != _describe_layout(engine):
            unlearns = engine.removed is not None
            self._close_segment(engine)
            self._open_segment(engine)
            if unlearns:
                self.prepare_unlearning(engine)

    def copy_for_engine(self, engine: Engine, rebuilt: Engine) -> Self:
        """Returns a recorder with this one's updates, for an engine with other class indices."""
        recorder = copy(self)
        recorder._close_segment(engine)
        recorder._open_segment(rebuilt)
        return recorder

    def remap_classes(self, mapping: ClassMapping) -> None:
        """Applies a mapping to the closed segments."""
        self._segments = [segment.remap_classes(mapping) for segment in self._segments]

    def take_delta(self, engine: Engine) -> dict[str, Any] | None:
        if not (self._segments or engine.native.is_updated):
            return None
        *segments, last = [*self._segments, _export_segment(engine)]
        weighted = replace(last.added, adaptive_weights=export_adaptive_weights(engine))
        delta = serialize_delta([*segments, last._replace(added=weighted)])
        self._segments = []
        self._open_segment(engine)
        return delta

    def _open_segment(self, engine: Engine) -> None:
        self._layout = _describe_layout(engine)
        engine.attach_deltas(self._create_engine(engine), None)
        engine.native.is_updated = 0

    def _close_segment(self, engine: Engine) -> None:
        if engine.native.is_updated:
            self._segments = [*self._segments, _export_segment(engine)]

    def _create_engine(self, engine: Engine) -> Engine:
        # Limits apply at the merge: only the full model can tell which values are new.
        unlimited: dict[str, Any] = dict.fromkeys(LIMIT_NAMES, sys.maxsize)
        delta = Engine(replace(engine.options, **unlimited), engine.schema.kinds, is_delta=True)
        delta.reserve_classes(engine.class_capacity)
        for key, stats in _iter_binned(engine):
            target: Any = delta.statistics[key]
            target.generations = stats.generations.copy()
            replaced = np.flatnonzero(stats.generations > 0).tolist()
            for f in self._shared_edges.get(key, set()).union(replaced):
                target.set_final_edges(f, stats.get_final_edges(f))
        return delta


def serialize_delta(segments: Iterable[DeltaSegment]) -> dict[str, Any]:
    return {
        "segments": [
            {"added": serialize_state(added), "removed": removed and serialize_state(removed)}
            for added, removed in segments
        ]
    }


def deserialize_delta(content: dict[str, Any]) -> list[DeltaSegment]:
    """A delta of format 1 is one added state."""
    return [
        DeltaSegment(
            deserialize_state(stored["added"]),
            stored["removed"] and deserialize_state(stored["removed"]),
        )
        for stored in content.get("segments", [{"added": content, "removed": None}])
    ]


def _export_segment(engine: Engine) -> DeltaSegment:
    def export_delta(delta: Engine) -> ModelState:
        statistics = export_statistics(delta, len(labels))
        return ModelState(
            engine.options, delta.schema.kinds, labels, delta.learned, delta.tick, statistics, {}
        )

    added, removed, labels = engine.added, engine.removed, list(engine.classes.labels)
    assert added is not None
    if not (removed and removed.learned):
        return DeltaSegment(export_delta(added), None)
    advance_decay(removed.native, added.tick - removed.tick)
    return DeltaSegment(export_delta(added), export_delta(removed))


def _describe_layout(engine: Engine) -> list[int]:
    return [len(engine.terms), *(int(stats.generations.sum()) for _, stats in _iter_binned(engine))]


def _iter_binned(engine: Engine) -> Iterable[tuple[tuple[str, int], Binned]]:
    return ((key, stats) for key, stats in engine.statistics.items() if isinstance(stats, Binned))


def count_provisional_edges(engine: Engine) -> int:
    """Returns the number of binned features whose edges are not final."""
    return sum(int((stats.sample_counts != FINAL).sum()) for _, stats in _iter_binned(engine))
