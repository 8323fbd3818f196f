"""Gaussian discriminant analysis: one term for the numeric features, with a covariance per class.

The statistics are sums over the events that have both features of a pair, so they add, and allow
missing values. Each class's covariance is shrunk toward the pooled one and factorized periodically.
Events are scored with Student's t distribution, so that one extreme value does not decide the term.
"""

import math
from typing import Any, ClassVar

import numpy as np

from stream_nb.definitions.options import ModelOptions
from stream_nb.kernel.arrays import Floats, Floats2, Floats3, Ints, allocate_aligned, grow_array
from stream_nb.kernel.compiler import compile_inline, invoke_callback
from stream_nb.kernel.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    load_vector,
    pad_length,
    select_lanes,
    store_vector,
)
from stream_nb.kernel.vector_math import compute_log
from stream_nb.model.adaptive.blend import COVARIANCE
from stream_nb.model.adaptive.derived import Interaction, StatisticsByKey, find_keys, hash_name
from stream_nb.model.inputs.event import CurrentEvent, add_to_term
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.kinds.statistics import (
    RESIDUE_SHARE,
    STALE,
    Arrays,
    require_shapes,
)

MAX_INPUTS = 24
MAX_FIT_INTERVAL = 512  # In events. A young model is refitted after every 1/16 of its events.
TERM_SCALE = 0.35  # Keeps typical evidence clear of its limit.
DEGREES = 10.0  # Of freedom.
MAX_RESIDUAL = 1e6  # In standard deviations, so that no square overflows.
CLASS_SHRINKAGE = 0.3  # Toward the pooled covariance, in events per input.
POOLED_SHRINKAGE = 5.0  # Toward independent inputs, in events.
RIDGE = 1e-3  # Of each input's overall variance.
# For inputs i and j, with d = value - origin: Σ weight, Σ weight * dᵢ and Σ weight * dᵢ * dⱼ.
WEIGHTS, SUMS, PRODUCTS = range(3)
# The rows of `fit` that follow the Cholesky factor's columns.
MEAN, INVERSE_DIAGONAL, LOG_DIAGONAL = range(-3, 0)


class Covariance(Interaction):
    components = (COVARIANCE,)
    signed_arrays = ("sums", "origins", "fit")
    class_axes: ClassVar = {"sums": 0}

    fit_address: int
    keys: Ints  # Per input: the hash of its name. Ascending, so the features' order has no effect.
    input_columns: Ints
    origins: Floats  # Per input: its first value, or NaN.
    sums: Floats3  # By class, then 3 * i + statistic, then j.
    fit: Floats3  # By row, input and class.
    fitted_class_count: int  # Or STALE.
    deviations: Floats2  # Scratch: of the event being learned, and whether each is present.
    residuals: Floats2  # Scratch, by input and class.
    matrices: Floats3  # Scratch: the pooled covariance, and one class's.
    overall: Floats2  # Scratch: each input's mean and variance over all classes.

    def __init__(self, options: ModelOptions, half_life: float | None) -> None:
        super().__init__(options, half_life)
        self.keys, self.origins, self.sums = np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 0, 0))
        self.fit, self.fitted_class_count = np.zeros((0, 0, 0)), STALE
        self.fit_address = self._compile(_fit_classes)

    def bind_sources(self, schema: FeatureSchema, statistics: StatisticsByKey) -> None:
        numbers = statistics["gaussian", 0]
        keys = np.array([hash_name(name) for name in numbers.names])
        chosen, previous = np.argsort(keys)[:MAX_INPUTS], self._export_sums(len(self.sums))
        self.keys, self.origins = keys[chosen], np.full(len(chosen), np.nan)
        self.input_columns, self.input_terms = numbers.columns[chosen], numbers.terms[chosen]
        self.sums = allocate_aligned((len(self.sums), 3 * len(chosen), pad_length(len(chosen))))
        self._add_sums(previous, np.arange(len(self.sums)), 1.0)
        # A new input has no part in the fit until the next one.
        inputs, old_fit = find_keys(self.keys, previous["keys"]), self.fit
        self.fit = allocate_aligned((len(chosen) + 3, len(chosen), old_fit.shape[2]))
        if len(inputs) and inputs.min() >= 0:
            self.fit[np.ix_(np.append(inputs, range(MEAN, 0)), inputs)] = old_fit
        else:
            self.fitted_class_count = STALE

    def resize(self, class_count: int) -> None:
        super().resize(class_count)
        size = len(self.keys)
        self.sums = grow_array(self.sums, (class_count, 0, 0))
        self.decayed_weights = self.sums.reshape(-1)
        self.fit = grow_array(self.fit, (0, 0, pad_length(class_count)))
        self.residuals = allocate_aligned((size, VECTOR_WIDTH))
        self.deviations, self.overall = allocate_aligned((2, 2, pad_length(size)))
        self.matrices = np.zeros((2, size, size))

    def score(self, event: CurrentEvent) -> int:
        if self.fitted_class_count != event.class_count:
            invoke_callback(self.fit_address, self, event)
        fit, residuals, size = self.fit, self.residuals, len(self.keys)
        for c in range(0, event.class_count, VECTOR_WIDTH):
            log_scales = distances = dimensions = broadcast_scalar(0.0)
            for i in range(size):
                # A missing value takes its mean given the inputs before it, and adds nothing.
                value = event.numbers[self.input_columns[i]]
                residual = value - load_vector(fit, (size + 3 + MEAN, i, c))
                for j in range(i):
                    residual -= load_vector(fit, (j, i, c)) * load_vector(residuals, (j, 0))
                inverse_scale = load_vector(fit, (size + 3 + INVERSE_DIAGONAL, i, c))
                residual *= inverse_scale
                is_present = residual == residual
                residual = select_lanes(is_present, _clip_residual(residual), 0.0)
                store_vector(residuals, (i, 0), residual)
                log_scale = load_vector(fit, (size + 3 + LOG_DIAGONAL, i, c))
                log_scale = select_lanes(is_present, log_scale, 0.0)
                if self.explains:
                    store_vector(self.contributions, (0, i, c), log_scale)
                log_scales += log_scale
                distances += residual * residual
                dimensions += select_lanes(is_present & (inverse_scale > 0), 1.0, 0.0)
            penalties = (DEGREES + dimensions) / 2 * compute_log(1 + distances / DEGREES)
            add_to_term(event, self.terms[0], c, -TERM_SCALE * (log_scales + penalties))
            if self.explains:
                _write_contributions(
                    self, c, select_lanes(distances > 0, penalties / distances, 0.0)
                )
        return 0

    def learn(self, event: CurrentEvent) -> int:
        deviations, sums = self.deviations, self.sums[event.label]
        for i in range(len(self.keys)):
            value = event.inliers[self.input_columns[i]]
            if math.isnan(self.origins[i]):
                self.origins[i] = value
            is_present = not math.isnan(value)
            deviations[0, i] = value - self.origins[i] if is_present else 0.0
            deviations[1, i] = is_present
        for i in range(len(self.keys)):
            weight = event.weight * self.weight_scale * deviations[1, i]
            for j in range(0, len(self.keys), VECTOR_WIDTH):
                weights = weight * load_vector(deviations, (1, j))
                products = weight * deviations[0, i] * load_vector(deviations, (0, j))
                old = load_vector(sums, (3 * i + WEIGHTS, j))
                has_weight = old + weights > RESIDUE_SHARE * old
                for statistic, amounts in enumerate(
                    (weights, weights * deviations[0, i], products)
                ):
                    total = load_vector(sums, (3 * i + statistic, j)) + amounts
                    store_vector(sums, (3 * i + statistic, j), select_lanes(has_weight, total, 0.0))
        interval = 1
        while interval < MAX_FIT_INTERVAL and 32 * interval <= self.tick:
            interval *= 2
        if event.weight < 0 or self.is_delta:
            self.fitted_class_count = STALE
        elif self.tick & (interval - 1) == 0 or self.fitted_class_count != event.class_count:
            invoke_callback(self.fit_address, self, event)
        return 0

    def export_arrays(self, class_count: int) -> Arrays:
        """The fit lags the sums, so it is exported too: a restored model must score the same."""
        model = self._source or self
        is_fitted = model.fitted_class_count == class_count and len(model.keys) == len(self.keys)
        return self._export_sums(class_count) | {
            "fit": model.fit[:, :, : class_count * is_fitted].copy(),
            "fit_tick": np.array([model.tick]),
        }

    def validate_arrays(self, arrays: Arrays, features: Ints, class_count: int) -> None:
        size = len(arrays["keys"])
        require_shapes(arrays, np.int64, keys=(size,), fit_tick=(1,))
        require_shapes(arrays, np.float64, origins=(size,), sums=(class_count, size, 3, size))
        require_shapes(arrays, np.float64, fit=(size + 3, size, arrays["fit"].size and class_count))

    def merge_arrays(self, arrays: Arrays, features: Ints, classes: Ints, scale: float) -> None:
        self._add_sums(arrays, classes, scale)
        self.fitted_class_count = STALE
        has_same_history = arrays["fit_tick"][0] == self.tick
        if has_same_history and arrays["fit"].size and np.array_equal(arrays["keys"], self.keys):
            self.fit[:, :, classes], self.fitted_class_count = arrays["fit"], len(classes)

    @classmethod
    def remap_classes(cls, arrays: Arrays, targets: Ints, class_count: int) -> Arrays:
        """The fit stays valid if classes are only renamed."""
        is_renamed = np.array_equal(targets, np.arange(class_count))
        fit = arrays["fit"] if is_renamed else arrays["fit"][..., :0]
        return super().remap_classes(arrays, targets, class_count) | {"fit": fit}

    def _get_sums_view(self) -> Any:
        """Returns a view by class, input i, statistic and input j."""
        class_count, _, width = self.sums.shape
        return self.sums.reshape(class_count, len(self.keys), 3, width)[..., : len(self.keys)]

    def _export_sums(self, class_count: int) -> Arrays:
        sums = self._get_sums_view()[:class_count]
        return {"keys": self.keys, "origins": np.nan_to_num(self.origins), "sums": sums}

    def _add_sums(self, arrays: Arrays, classes: Ints, scale: float) -> None:
        """Adds the sums of the inputs that both sides have, moved to this side's origins."""
        inputs = find_keys(self.keys, arrays["keys"])
        has_values = arrays["sums"][:, :, WEIGHTS].any(axis=(0, 2))
        sources = np.flatnonzero((inputs >= 0) & has_values)
        inputs, origins = inputs[sources], arrays["origins"][sources]
        self.origins[inputs] = np.where(np.isnan(own := self.origins[inputs]), origins, own)
        shifts = origins - self.origins[inputs]
        weights, sums, products = np.moveaxis(arrays["sums"][:, sources][..., sources], 2, 0)
        moved_sums = sums + shifts[:, None] * weights
        products = products + moved_sums * shifts + shifts[:, None] * sums.transpose(0, 2, 1)
        target, indices = self._get_sums_view(), np.ix_(classes, inputs, np.arange(3), inputs)
        old = target[indices]
        total = old + scale * np.stack([weights, moved_sums, products], axis=2)
        has_weight = total[:, :, [WEIGHTS]] > RESIDUE_SHARE * old[:, :, [WEIGHTS]]
        target[indices] = np.where(has_weight, total, 0.0)


@compile_inline
def _clip_residual(residual: Vector) -> Vector:
    return select_lanes(residual * residual < MAX_RESIDUAL**2, residual, MAX_RESIDUAL)


@compile_inline
def _write_contributions(stats: Covariance, c: int, penalty_rates: Vector) -> None:
    """Adds each input's share of the penalty to its log scale, which `contributions` holds."""
    for i in range(len(stats.keys)):
        residual = load_vector(stats.residuals, (i, 0))
        part = load_vector(stats.contributions, (0, i, c)) + penalty_rates * residual * residual
        store_vector(stats.contributions, (0, i, c), -TERM_SCALE * part)


@compile_inline
def _get_comoment(sums: Floats2, i: int, j: int) -> float:
    weight = sums[3 * i + WEIGHTS, j]
    if weight <= 0:
        return 0.0
    return sums[3 * i + PRODUCTS, j] - sums[3 * i + SUMS, j] / weight * sums[3 * j + SUMS, i]


def _fit_classes(stats: Covariance, event: CurrentEvent) -> int:
    class_count = event.class_count
    _pool_classes(stats, class_count)
    pooled, matrix, size = stats.matrices[0], stats.matrices[1], len(stats.keys)
    varying_count = 0
    for i in range(size):
        varying_count += stats.overall[1, i] > 0
    shrinkage = CLASS_SHRINKAGE * max(varying_count, 1) * stats.weight_scale
    for c in range(class_count):
        sums = stats.sums[c]
        for i in range(size):
            weight = sums[3 * i + WEIGHTS, i]
            mean = sums[3 * i + SUMS, i] / weight if weight > 0 else stats.overall[0, i]
            stats.fit[MEAN, i, c] = stats.origins[i] + mean if stats.overall[1, i] > 0 else 0.0
            for j in range(i + 1):
                comoment = _get_comoment(sums, i, j) + shrinkage * pooled[i, j]
                matrix[i, j] = comoment / (sums[3 * i + WEIGHTS, j] + shrinkage)
        _compute_cholesky(stats, matrix, c)
    stats.fitted_class_count = class_count
    return 0


@compile_inline
def _pool_classes(stats: Covariance, class_count: int) -> None:
    """Computes `overall`, and the covariance within classes."""
    pooled = stats.matrices[0]
    overall = stats.overall
    prior_weight = POOLED_SHRINKAGE * stats.weight_scale
    for i in range(len(stats.keys)):
        weight = total = squares = 0.0
        for c in range(class_count):
            weight += stats.sums[c, 3 * i + WEIGHTS, i]
            total += stats.sums[c, 3 * i + SUMS, i]
            squares += stats.sums[c, 3 * i + PRODUCTS, i]
        mean = overall[0, i] = total / weight if weight > 0 else 0.0
        is_varying = squares - total * mean > 1e-12 * abs(squares) + 1e-280
        overall[1, i] = (squares - total * mean) / weight if is_varying else 0.0
        for j in range(i + 1):
            weight, comoment = prior_weight, prior_weight * overall[1, i] * (i == j)
            for c in range(class_count):
                weight += stats.sums[c, 3 * i + WEIGHTS, j]
                comoment += _get_comoment(stats.sums[c], i, j)
            pooled[i, j] = comoment / weight + RIDGE * overall[1, i] * (i == j)


@compile_inline
def _compute_cholesky(stats: Covariance, matrix: Floats2, c: int) -> None:
    """Cholesky factorization. An input that is constant, or that the inputs before it determine,
    gets no weight. Missing values can make `matrix` indefinite, which has the same effect."""
    fit = stats.fit
    for i in range(len(matrix)):
        variance = matrix[i, i]
        for j in range(i):
            covariance = matrix[i, j]
            for k in range(j):
                covariance -= fit[k, i, c] * fit[k, j, c]
            fit[j, i, c] = covariance * fit[INVERSE_DIAGONAL, j, c]
            variance -= fit[j, i, c] ** 2
        is_used = stats.overall[1, i] > 0
        if is_used and not variance > 1e-6 * matrix[i, i]:
            variance = stats.overall[1, i]
            for j in range(i):
                fit[j, i, c] = 0.0
        fit[INVERSE_DIAGONAL, i, c] = 1 / math.sqrt(variance) if is_used else 0.0
        fit[LOG_DIAGONAL, i, c] = math.log(variance) / 2 if is_used else 0.0
