"""Multinomial Naive Bayes over the columns of a sparse matrix, for `stream_nb.sklearn`.

A column index is its own key. So this needs none of the engine's hashing, which would take longer
than scikit-learn's whole fit. As there, the vocabulary is all columns, seen or not.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import to_key
from stream_nb.errors import CLASS_LIMIT, BadEvent
from stream_nb.kernel.arrays import Floats, Floats2
from stream_nb.model.inputs.columns import to_label_column
from stream_nb.model.presets import MultinomialNB


class ColumnCounts:
    """Has the batch methods of `MultinomialNB`, for CSR matrices of non-negative counts."""

    def __init__(self, options: ModelOptions, column_count: int) -> None:
        self.options = options
        self.classes: list[Any] = []
        self.class_weights: Floats = np.zeros(0)
        self.counts: Floats2 = np.zeros((column_count, 0))  # By column and class.

    @staticmethod
    def supports_options(options: ModelOptions) -> bool:
        return options.alpha > 0 and options.half_life is None and not options.adaptive

    @property
    def class_counts(self) -> dict[Any, float]:
        return dict(zip(self.classes, self.class_weights.tolist(), strict=True))

    def learn_many(self, X: Any, y: Any, weights: Floats | None) -> None:
        labels = to_label_column(y)
        if not (is_learnable := labels.get_learnable_mask(weights)).all():
            X, labels = X[is_learnable], labels.take(is_learnable)
            weights = None if weights is None else weights[is_learnable]
        classes, indices = list(self.classes), np.zeros(len(labels.values), np.int32)
        for code in np.flatnonzero(np.bincount(labels.codes)):
            if labels.values[code] not in classes:
                self._validate_new_label(labels.values[code], len(classes))
                classes.append(labels.values[code])
            indices[code] = classes.index(labels.values[code])

        row_classes, row_sizes = indices[labels.codes], np.diff(X.indptr)
        amounts = X.data if weights is None else X.data * np.repeat(weights, row_sizes)
        cells = (X.indices, np.repeat(row_classes, row_sizes))
        # The conversion adds up the entries of each cell.
        counts = sparse.coo_array(
            (amounts, cells), (len(self.counts), len(classes)), float
        ).toarray()
        class_weights = np.bincount(row_classes, weights, len(classes)).astype(float)
        counts[:, : len(self.classes)] += self.counts
        class_weights[: len(self.classes)] += self.class_weights
        self.classes, self.counts, self.class_weights = classes, counts, class_weights
        vars(self).pop("_log_likelihoods", None)

    def joint_log_likelihood_many(self, X: Any) -> Floats2:
        prior = self.options.compute_prior(list(map(to_key, self.classes)), self.class_weights)
        return X @ self._log_likelihoods + np.log(prior)

    def predict_proba_many(self, X: Any) -> Floats2:
        # numpy reduces a short axis much faster if that axis is not the contiguous one.
        return special.softmax(np.asfortranarray(self.joint_log_likelihood_many(X)), axis=1)

    def to_model(self) -> MultinomialNB:
        """Returns a model with the same statistics, learned as one weighted event per class."""
        options = self.options.get_option_values()
        model = MultinomialNB(**options | {"max_vocabulary": len(self.counts)})
        columns = np.arange(len(self.counts))
        for label, weight, counts in zip(
            self.classes, self.class_weights, self.counts.T, strict=True
        ):
            # The stored zeros put every column in the vocabulary.
            row = sparse.csr_array((counts / weight, columns, [0, len(columns)]))
            model.learn_many(row, [label], weight)
        return model

    @cached_property
    def _log_likelihoods(self) -> Floats2:
        return compute_log_likelihoods(self.counts, self.options.alpha)

    def _validate_new_label(self, label: Any, class_count: int) -> None:
        if class_count >= (limit := self.options.max_classes):
            raise BadEvent(f"y has more classes than max_classes = {limit}", CLASS_LIMIT)
        if (prior := self.options.get_given_prior()) and to_key(label) not in prior:
            raise BadEvent(f"the label {label!r} has no probability in prior", "bad_label")


def compute_log_likelihoods(counts: Floats2, alpha: float) -> Floats2:
    """Returns log p(column | class), by column and class."""
    table = counts + alpha
    table /= np.einsum("ij->j", table)  # Several times faster than `sum` for few classes.
    return np.log(table, out=table)
