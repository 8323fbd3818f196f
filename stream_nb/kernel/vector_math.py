"""Sums, and vector logarithms and exponentials with a relative error below 1e-15."""

import math

from stream_nb.kernel.arrays import Floats
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    compute_exp2,
    load_masked,
    load_vector,
    reduce_any,
    reduce_sum,
    select_lanes,
    split_exponent,
)

_LOG_2 = math.log(2)
_LOG_2_HEAD = round(_LOG_2 * 2**32) / 2**32  # Its integer multiples are exact.
_LOG_2_TAIL = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2**52

Product = tuple[Vector, Vector]  # Mantissas, and their exponents of 2.


@compile_inline
def compute_log(x: Vector) -> Vector:
    """For 0 ≤ x < 1e307. With x = m 2ᵉ and m near 1, log m = 2 artanh((m - 1) / (m + 1))."""
    m, exponent = split_exponent(x)
    ratio = (m - 1) / (m + 1)
    s = ratio * ratio
    s2 = s * s
    s4 = s2 * s2
    low = 2 + s * (2 / 3) + s2 * (2 / 5 + s * (2 / 7))
    high = 2 / 9 + s * (2 / 11) + s2 * (2 / 13 + s * (2 / 15)) + s4 * (2 / 17 + s * (2 / 19))
    return select_lanes(x > 0, exponent * _LOG_2 + ratio * (low + s4 * high), -math.inf)


@compile_inline
def compute_exp(x: Vector) -> Vector:
    """For x ≤ 0. With x = e log 2 + r and r near 0, Taylor's series gives exp r."""
    exponent = (x * (1 / _LOG_2) + _ROUNDER) - _ROUNDER
    r = x - exponent * _LOG_2_HEAD - exponent * _LOG_2_TAIL
    r2 = r * r
    r4 = r2 * r2
    low = 1 + r + r2 * (1 / 2 + r * (1 / 6))
    middle = 1 / 24 + r * (1 / 120) + r2 * (1 / 720 + r * (1 / 5_040))
    high = 1 / 40_320 + r * (1 / 362_880) + r2 * (1 / 3_628_800 + r * (1 / 39_916_800))
    series = low + r4 * (middle + r4 * (high + r4 * (1 / 479_001_600)))
    return select_lanes(x < -708, 0.0, series * compute_exp2(exponent))


@compile_inline
def start_product() -> Product:
    return broadcast_scalar(1.0), broadcast_scalar(0.0)


@compile_inline
def multiply_product(product: Product, factors: Vector) -> Product:
    """A product of probabilities needs one logarithm, where a sum of their logs needs one each."""
    mantissas, exponents = split_exponent(product[0] * factors)
    return mantissas, product[1] + select_lanes(factors > 0, exponents, -math.inf)


@compile_inline
def compute_product_log(product: Product) -> Vector:
    return compute_log(product[0]) + product[1] * _LOG_2


@compile_inline
def sum_values(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@compile_inline
def has_positive(values: Floats) -> bool:
    is_any_positive = False
    for first in range(0, len(values), VECTOR_WIDTH):
        is_any_positive |= reduce_any(load_masked(values, first, 0.0) > 0)
    return is_any_positive


@compile_inline
def sum_padded(values: Floats, length: int) -> float:
    """Sums the first `length` values of a padded array. The rest of the last vector must be 0."""
    sums = broadcast_scalar(0.0)
    for first in range(0, length, VECTOR_WIDTH):
        sums += load_vector(values, (first,))
    return reduce_sum(sums)
