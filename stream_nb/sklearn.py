"""`NaiveBayes` as a scikit-learn estimator."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
except ImportError as error:
    raise ImportError(
        "stream_nb.sklearn needs scikit-learn 1.6 or later: pip install scikit-learn"
    ) from error

from stream_nb.definitions.options import OPTION_NAMES, EstimatorArguments, ModelOptions
from stream_nb.definitions.values import to_key, to_label_key
from stream_nb.model.column_counts import ColumnCounts, compute_log_likelihoods
from stream_nb.model.naive_bayes import NaiveBayes
from stream_nb.model.presets import TOKENS, MultinomialNB


class NaiveBayesClassifier(EstimatorArguments, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier with the arguments of `NaiveBayes`, which is fitted as `model_`.

        p(c | x) ∝ p(c) Πᵢ p(xᵢ | c)

    Without `features`, every column of a dense X is a gaussian number, and a sparse X holds
    multinomial counts. With `features`, X is a table that has those columns, or an array of them in
    that order. `prior` may also be a sequence, in the order of `classes_`.

    >>> classifier = NaiveBayesClassifier().fit([[1], [3], [5], [7]], ["a", "a", "b", "b"])
    >>> classifier.predict_proba([[4.5]]).round(3).tolist()
    [[0.119, 0.881]]
    """

    # `set_params` assigns to the arguments, which the frozen base class would refuse.
    __setattr__ = object.__setattr__
    _column_counts: ColumnCounts | None = None  # If set, it learns and scores instead of `model_`.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, None, sample_weight, reset=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """`classes` is optional: a new label adds a column to `predict_proba`."""
        return self._learn(X, y, classes, sample_weight, reset=not hasattr(self, "classes_"))

    def predict_proba(self, X: Any) -> Any:
        X = self._validate_input(X, reset=False)
        return self._align_classes(self._get_backend().predict_proba_many(X))

    def predict_joint_log_proba(self, X: Any) -> Any:
        X = self._validate_input(X, reset=False)
        return self._align_classes(self._get_backend().joint_log_likelihood_many(X), -np.inf)

    def predict_log_proba(self, X: Any) -> Any:
        """Stays finite where `predict_proba` underflows to 0."""
        return special.log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(self, X: Any) -> Any:
        best_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best_indices]

    @cached_property
    def model_(self) -> NaiveBayes:
        """Fitting assigns this, except for column counts, which are converted on first use."""
        check_is_fitted(self, "classes_")
        assert self._column_counts is not None
        return self._column_counts.to_model()

    @property
    def class_count_(self) -> Any:
        return self._align_classes([*self._get_backend().class_counts.values()])

    @property
    def class_prior_(self) -> Any:
        backend = self._get_backend()
        options = backend.options if isinstance(backend, ColumnCounts) else backend.learner.options
        keys = list(map(to_key, backend.classes))
        return self._align_classes(options.compute_prior(keys, backend.class_counts.values()))

    @property
    def class_log_prior_(self) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    @property
    def theta_(self) -> Any:
        """The means, by class and gaussian feature."""
        return self._stack_moments("mean")

    @property
    def var_(self) -> Any:
        """The variances without any floor, by class and gaussian feature."""
        return self._stack_moments("variance")

    @property
    def feature_count_(self) -> Any:
        """The counts of a sparse X, by class and column."""
        backend = self._get_backend()
        if isinstance(backend, ColumnCounts):
            return self._align_classes(backend.counts).T
        if not isinstance(backend, MultinomialNB):
            raise AttributeError("feature_count_ exists only after fitting a sparse X")
        summary: Any = backend.describe(TOKENS)
        counts = np.zeros((self.n_features_in_, len(backend.classes)))
        counts[np.array(summary.values, int)] = summary.counts
        return self._align_classes(counts).T

    @property
    def feature_log_prob_(self) -> Any:
        return compute_log_likelihoods(self.feature_count_.T, self.alpha).T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.features is None
        tags.input_tags.string = tags.input_tags.categorical = self.features is not None
        return tags

    def _get_backend(self) -> NaiveBayes | ColumnCounts:
        return self._column_counts or self.model_

    def _learn(self, X: Any, y: Any, classes: Any, weights: Any, reset: bool) -> Self:
        X, y = self._validate_input(X, reset=reset), column_or_1d(y, warn=True)
        check_classification_targets(y)
        if weights is not None:
            weights = np.full(len(y), weights) if np.isscalar(weights) else weights
            weights = check_array(weights, dtype=float, ensure_2d=False, input_name="sample_weight")
            check_non_negative(column_or_1d(weights), "sample_weight")
            if reset and not weights.any():
                raise ValueError("sample_weight must have a weight that is not zero")
        check_consistent_length(X, y, weights)
        classes = _collect_classes(y, classes, None if reset else self.classes_)
        backend = self._create_backend(X, classes) if reset else self._get_backend()
        backend.learn_many(X, y, weights)
        if isinstance(backend, ColumnCounts):
            self._column_counts = backend
            self.__dict__.pop("model_", None)
        else:
            self._column_counts, self.model_ = None, backend
        self.classes_: Any = classes
        return self

    def _create_backend(self, X: Any, classes: Any) -> NaiveBayes | ColumnCounts:
        values = {name: getattr(self, name) for name in OPTION_NAMES}
        if not isinstance(self.prior, str | Mapping) and np.ndim(self.prior) == 1:
            if len(self.prior) != len(classes):
                raise ValueError(
                    f"prior has {len(self.prior)} values, but there are {len(classes)} classes"
                )
            values["prior"] = dict(zip(classes.tolist(), self.prior, strict=True))
        if not sparse.issparse(X):
            return NaiveBayes(self.features, **values)
        options = ModelOptions(**values)
        options.require_binned_features({})
        if ColumnCounts.supports_options(options):
            return ColumnCounts(options, X.shape[1])
        return MultinomialNB(**values)

    def _validate_input(self, X: Any, reset: bool) -> Any:
        if not reset:
            check_is_fitted(self, "classes_")
        holds_counts = sparse.issparse(X)
        if not reset:
            holds_counts = isinstance(self._get_backend(), ColumnCounts | MultinomialNB)
        if sparse.issparse(X) and not (holds_counts and self.features is None):
            raise ValueError(
                "a sparse X holds counts, which need features=None and a first fit on a sparse X; "
                "to use its columns as features, pass X.toarray()"
            )
        if self.features is not None:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        return _to_count_matrix(X) if holds_counts else X

    def _align_classes(self, values: Any, fill_value: float = 0.0) -> Any:
        """Reorders the last axis from learning order to that of `classes_`."""
        values = np.asarray(values)
        aligned = np.full((*values.shape[:-1], len(self.classes_)), fill_value)
        aligned[..., np.searchsorted(self.classes_, self._get_backend().classes)] = values
        return aligned

    def _stack_moments(self, statistic: str) -> Any:
        kinds = {} if self._column_counts else self.model_.kinds
        names = [name for name, kind in kinds.items() if kind == "gaussian"]
        if not names:
            raise AttributeError("theta_ and var_ exist only for gaussian features")
        moments = [getattr(self.model_.describe(name), statistic) for name in names]
        return self._align_classes(moments).T


def _collect_classes(*label_arrays: Any) -> Any:
    """Returns the sorted, distinct labels. A blank label is no class."""
    labels = np.unique(np.concatenate([array for array in label_arrays if array is not None]))
    labels_by_key: dict[str | None, Any] = {}
    for label in labels.tolist():
        key = to_label_key(label)
        if key is not None and labels_by_key.setdefault(key, label) != label:
            raise ValueError(
                f"the labels {labels_by_key[key]!r} and {label!r} are one class, {key!r}: "
                "spell them alike, or rename one"
            )
    if not labels_by_key:
        raise ValueError("y must have a label that is not blank")
    return labels[np.isin(labels, list(labels_by_key.values()))]


def _to_count_matrix(X: Any) -> Any:
    X = sparse.csr_array(X)
    if np.isnan(min_count := X.data.min(initial=0)):  # A missing count adds nothing.
        return _to_count_matrix(
            sparse.csr_array((np.nan_to_num(X.data), X.indices, X.indptr), X.shape)
        )
    if min_count < 0:
        raise ValueError(
            f"Negative values in data: a sparse X holds counts, but it has {min_count:g}; "
            "to use its columns as gaussian features, pass X.toarray()"
        )
    return X
