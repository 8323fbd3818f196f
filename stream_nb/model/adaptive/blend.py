"""The upper level of adaptive weights: a coefficient per component, trained by Newton's method.

A component is a sum of terms. There are VECTOR_WIDTH of them, so one SIMD vector holds them all.
"""

import numpy as np

from stream_nb.errors import BadModel
from stream_nb.kernel.arrays import Floats, Floats2, allocate_aligned
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_sum,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.structs import NativeStruct
from stream_nb.model.kinds.statistics import Arrays, require_shapes

PLAIN, LEARNED, KEYWORDS, COVARIANCE, CELL_SCORES, PAIRS, SHALLOW_CELLS, DEEP_CELLS = range(8)
UNBLENDED = VECTOR_WIDTH  # A derived term with this index or a higher one is in no component.
INITIAL_COEFFICIENTS = (0.15, 0.3, 1.0, 0.25, 0.0, 0.1, 0.1, 0.25)
MIN_LEARNED = 0.1  # A positive coefficient keeps the per-term weights' effect on the loss.
MIN_COEFFICIENT = -10.0  # Of a derived component.
DECAY = 1 - 1 / 2000  # Of the curvature, per event.
MIN_CURVATURE = 30.0
# `scalars` has the decayed count and weight of recent events, and the share of the log prior that
# is added to the score as it is, instead of being a part of PLAIN.
EVENT_COUNT, TOTAL_WEIGHT, PRIOR_SHARE = range(3)


class Blend(NativeStruct):
    coefficients: Floats
    curvature: Floats2
    scalars: Floats
    components: Floats2  # Of the current event, by class.
    matrix: Floats2  # Scratch.
    steps: Floats  # Scratch.

    def __init__(self) -> None:
        super().__init__()
        self.coefficients, self.scalars = np.array(INITIAL_COEFFICIENTS), np.array([0.0, 0.0, 1.0])
        self.curvature, self.matrix = allocate_aligned((2, VECTOR_WIDTH, VECTOR_WIDTH))
        self.steps = allocate_aligned((VECTOR_WIDTH,))

    def export_arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in ("coefficients", "curvature", "scalars")}

    def merge_arrays(self, arrays: Arrays, share: float) -> None:
        own = self.export_arrays()
        require_shapes(arrays, np.float64, **{name: array.shape for name, array in own.items()})
        if min(arrays["scalars"].min(), arrays["curvature"].diagonal().min()) < 0:
            raise BadModel("the stored statistics are damaged: a sum of squares is negative")
        for name, array in own.items():
            array[:] = (1 - share) * array + share * arrays[name]

    @staticmethod
    def upgrade_arrays(blend: Floats) -> Arrays:
        """Format 1 has the components PLAIN and LEARNED only, and its prior is a part of PLAIN."""
        plain, learned, plain_curvature, cross_curvature, learned_curvature, *scalars = blend
        coefficients, curvature = np.zeros(VECTOR_WIDTH), np.zeros((VECTOR_WIDTH, VECTOR_WIDTH))
        coefficients[:2] = plain, learned
        curvature[:2, :2] = [plain_curvature, cross_curvature], [cross_curvature, learned_curvature]
        return {
            "coefficients": coefficients,
            "curvature": curvature,
            "scalars": np.array([*scalars, 0.0]),
        }


@compile_inline
def normalize_weight(blend: Blend, weight: float) -> float:
    """Divides by the mean recent weight, so that the unit of weight does not matter."""
    scalars = blend.scalars
    scalars[EVENT_COUNT] = DECAY * scalars[EVENT_COUNT] + 1
    scalars[TOTAL_WEIGHT] = DECAY * scalars[TOTAL_WEIGHT] + weight
    return weight / scalars[TOTAL_WEIGHT] * scalars[EVENT_COUNT]


@compile_inline
def train_blend(blend: Blend, probabilities: Floats, label: int, weight: float) -> None:
    """The curvature is the mean of the Hessian and the squared gradient, which limits the step
    after a confident error. `components` is left centered."""
    components, curvature, mean = blend.components, blend.curvature, broadcast_scalar(0.0)
    for c in range(len(probabilities)):
        mean += probabilities[c] * load_vector(components, (c, 0))
    for c in range(len(probabilities)):
        store_vector(components, (c, 0), load_vector(components, (c, 0)) - mean)
    for k in range(VECTOR_WIDTH):
        row = load_vector(curvature, (k, 0))
        row = select_lanes(row * row > 1e-200, DECAY * row, 0.0)  # Subnormal numbers are slow.
        for c in range(len(probabilities)):
            class_weight = weight * (probabilities[c] + (c == label)) / 2
            row += class_weight * components[c, k] * load_vector(components, (c, 0))
        store_vector(curvature, (k, 0), row)
        ridge = select_lanes(get_lane_indices() == k, MIN_CURVATURE, 0.0)
        store_vector(blend.matrix, (k, 0), row + ridge)
    store_vector(blend.steps, (0,), weight * load_vector(components, (label, 0)))
    _solve_system(blend.matrix, blend.steps)
    coefficients = load_vector(blend.coefficients, (0,)) + load_vector(blend.steps, (0,))
    lanes = get_lane_indices()
    bounds = select_lanes(
        lanes == PLAIN, 0.0, select_lanes(lanes == LEARNED, MIN_LEARNED, MIN_COEFFICIENT)
    )
    store_vector(
        blend.coefficients, (0,), select_lanes(coefficients > bounds, coefficients, bounds)
    )


@compile_inline
def _solve_system(matrix: Floats2, values: Floats) -> None:
    """Gauss-Jordan elimination of a positive definite matrix, which needs no pivoting. Row j of
    `matrix` is treated as column j, so each update is one vector operation."""
    solution = load_vector(values, (0,))
    for k in range(VECTOR_WIDTH):
        is_pivot = get_lane_indices() == k
        column = load_vector(matrix, (k, 0)) - select_lanes(is_pivot, 1.0, 0.0)
        column = column * (1 / matrix[k, k])
        for j in range(k + 1, VECTOR_WIDTH):
            store_vector(matrix, (j, 0), load_vector(matrix, (j, 0)) - matrix[j, k] * column)
        solution -= reduce_sum(select_lanes(is_pivot, solution, 0.0)) * column
    store_vector(values, (0,), solution)
