import numba
import numpy as np
import pytest

from stream_nb.kernel import vector_math
from stream_nb.kernel.simd import VECTOR_WIDTH, load_masked, store_masked


def apply_vectorized(function, values):
    @numba.njit
    def apply_to_array(values, out):
        for first in range(0, len(values), VECTOR_WIDTH):
            store_masked(out, first, function(load_masked(values, first, 1.0)))

    out = np.full(len(values) + 1, 7.0)
    apply_to_array(values, out[:-1])
    assert out[-1] == 7, "store_masked wrote out of bounds"
    return out[:-1]


def test_the_logarithm():
    values = np.concatenate([np.geomspace(1e-307, 1e306, 5_001), np.linspace(0.5, 2, 3_000)])
    assert apply_vectorized(vector_math.compute_log, values) == pytest.approx(
        np.log(values), rel=1e-15, abs=0
    )
    assert apply_vectorized(vector_math.compute_log, np.array([0.0, 1.0])).tolist() == [-np.inf, 0]


def test_the_exponential():
    values = -np.geomspace(1e-20, 707, 9_001)
    assert apply_vectorized(vector_math.compute_exp, values) == pytest.approx(
        np.exp(values), rel=1e-15, abs=0
    )
    assert apply_vectorized(vector_math.compute_exp, np.array([-np.inf, -1e300, 0.0])).tolist() == [
        0,
        0,
        1,
    ]
