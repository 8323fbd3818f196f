"""The interface that a feature kind implements."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stream_nb.definitions.options import ModelOptions
from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import Floats, Ints
from stream_nb.kernel.compiler import compile_callback, compile_inline
from stream_nb.kernel.structs import NativeStruct, make_address_cast
from stream_nb.model.inputs.cells import Feature
from stream_nb.model.inputs.event import CurrentEvent
from stream_nb.model.summaries import Counts, Moments

Arrays = dict[str, NDArray[Any]]
Callback = Callable[[Any, CurrentEvent], int]

# Forward decay: new events get exponentially larger weights, and stored statistics are not touched.
# After this many doublings a new epoch begins, and stored statistics are scaled down.
EPOCH_DOUBLINGS = 32
# Replaces alpha = 0 to find the limit. It is negligible beside any count that is not zero.
PROBE_ALPHA = 1e-100
# A subtraction that leaves less than this share of a weight has left only rounding error.
RESIDUE_SHARE = 1e-9
STALE = -1  # In place of the epoch or the size for which a cached value was computed.
DROPPED = -1  # In a mapping of class indices.


class FeatureStatistics(NativeStruct):
    """The statistics of all features of one kind, at one half-life.

    A kind implements up to four callbacks, which are compiled. `score` adds each feature's log
    likelihood to `event.terms[self.terms[f] * event.separates_terms]`, which is the total in row 0
    unless the terms are needed apart, and changes no statistic. `has_capacity` returns whether the
    event can be learned without `reserve_capacity`. `learn` updates the statistics. `unlearn` gets
    a negative `event.weight`, and defaults to `learn`. Stored weights are true weights times
    `weight_scale`.

    `add_features`, `resize` and `reserve_capacity` must replace an array that holds statistics
    rather than write to it, so that a failure can be rolled back.
    """

    signed_arrays: ClassVar[tuple[str, ...]] = ()  # The exported arrays that may be negative.
    class_axes: ClassVar[dict[str, int]] = {}  # Of each exported array that adds over classes.
    score: ClassVar[Callback]
    learn: ClassVar[Callback]
    unlearn: ClassVar[Callback | None] = None
    has_capacity: ClassVar[Callback | None] = None

    score_address: int
    learn_address: int
    unlearn_address: int
    has_capacity_address: int

    columns: Ints  # Per feature: its index in the event's numbers, or in its cells.
    features: Ints  # Per feature: its index in the model's features.
    terms: Ints  # Per feature: its row of `event.terms`.
    alpha: float
    tracks_unseen: int  # Whether this instance updates `event.unseen`. Only horizon 0 does.
    # Whether this instance bounds outliers in the event, for itself and for the instances after it.
    bounds_outliers: int
    is_delta: int  # A delta's statistics are exported, and never score.

    doublings_per_event: float
    tick: int  # The number of decay steps so far.
    epoch: int
    weight_scale: float
    decayed_weights: Floats  # The weights that the loop scales down at each new epoch.

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__()
        self.options = options
        self.names: list[Any] = []
        self.columns, self.features, self.terms = np.zeros((3, 0), np.int64)
        self.alpha = options.alpha
        self.doublings_per_event = 1 / half_life if half_life else 0.0
        self.weight_scale = 1.0
        cls = type(self)
        self.score_address, self.learn_address, self.has_capacity_address = map(
            self._compile, (cls.score, cls.learn, cls.has_capacity)
        )

    def compile_unlearn(self) -> None:
        """Most models never unlearn, so this callback is compiled on demand."""
        self.unlearn_address = self._compile(type(self).unlearn) or self.learn_address

    def _compile(self, callback: Callback | None) -> int:
        types = (self._numba_type_, CurrentEvent._numba_type_)
        return compile_callback(callback, *types) if callback else 0

    def add_features(
        self, features: Sequence[Feature], indices: Sequence[tuple[int, int, int]]
    ) -> None:
        """Adds features. `indices` has the column, the feature index and the term of each."""
        self.names += [feature.name for feature in features]
        existing = np.stack([self.columns, self.features, self.terms])
        self.columns, self.features, self.terms = np.hstack(
            [existing, np.transpose(indices)]
        ).copy()

    def resize(self, class_count: int) -> None:
        """Allocates for `class_count` classes, and for the features in `names`."""
        raise NotImplementedError

    def reserve_capacity(self, event: CurrentEvent) -> None:
        """Makes `has_capacity` true for `event`. Its text and numbers must not be read."""

    def export_arrays(self, class_count: int) -> Arrays:
        """Returns the statistics as plain arrays, with stored weights."""
        raise NotImplementedError

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        """Raises `BadModel` unless `merge_arrays` accepts `arrays`. A new feature's index is -1."""
        raise NotImplementedError

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        """Adds exported arrays times `scale`. `features` and `classes` map to local indices."""
        raise NotImplementedError

    def merge_difference(
        self, added: Arrays, removed: Arrays, features: Ints, classes: Ints, scale: float
    ) -> None:
        """Adds `added` and subtracts `removed`. By default `merge_arrays` gets a negative scale."""
        self.merge_arrays(added, features, classes, scale)
        self.merge_arrays(removed, features, classes, -scale)

    @classmethod
    def remap_classes(cls, arrays: Arrays, targets: Ints, class_count: int) -> Arrays:
        """Returns exported arrays in which class c is added to `targets[c]`, or is DROPPED."""
        remapped, is_retained = dict(arrays), targets != DROPPED
        for name, axis in cls.class_axes.items():
            source = np.moveaxis(arrays[name], axis, 0)
            sums = np.zeros((class_count, *source.shape[1:]))
            np.add.at(sums, targets[is_retained], source[is_retained])
            remapped[name] = np.moveaxis(sums, 0, axis)
        return remapped

    @classmethod
    def upgrade_arrays(cls, arrays: Arrays, weight_scale: float) -> Arrays:
        """Returns the arrays of format 1 in the current format."""
        return arrays

    def refresh_cache(self) -> None:
        """Recomputes what depends on `weight_scale`, after decay advanced without an event."""

    def get_overflow(self) -> dict[Hashable, float]:
        """Returns, by feature, the weight that was evicted or not learned because of a limit."""
        return {}

    def describe(self, feature: int, class_count: int, max_values: int | None) -> Moments | Counts:
        """Summarizes one feature's statistics, in true weights."""
        raise NotImplementedError


cast_statistics = make_address_cast(FeatureStatistics)


@compile_inline
def subtract_weight(weight: float, amount: float) -> float:
    """Returns `weight - amount`, or exactly 0 if that is negative or only rounding error."""
    return weight - amount if weight - amount > RESIDUE_SHARE * weight else 0.0


def add_weights(weights: NDArray[Any], amounts: NDArray[Any]) -> NDArray[Any]:
    """Adds amounts of either sign, with the rule of `subtract_weight`."""
    sums = weights + amounts
    return np.where(sums > RESIDUE_SHARE * weights, sums, 0.0)


def require_shapes(arrays: Arrays, dtype: type, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if name not in arrays or (arrays[name].dtype, arrays[name].shape) != (dtype, shape):
            raise BadModel(f"the stored statistics are damaged: {name} must have shape {shape}")


def require_indices(indices: NDArray[Any], size: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        raise BadModel(f"the stored statistics are damaged: an index is not in [0, {size})")
