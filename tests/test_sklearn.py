import importlib
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from stream_nb.sklearn import NaiveBayesClassifier
from tests.support.models import FEATURES, as_table, generate_mixed_events


@parametrize_with_checks([NaiveBayesClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_weighted_partial_fits_give_scikit_learns_posteriors():
    X, y = load_iris(return_X_y=True)
    X, y, weights = X[::-1], y[::-1], np.linspace(0.5, 3, len(y))
    model = NaiveBayesClassifier().partial_fit(X[:40], y[:40], [0, 1, 2], weights[:40])
    assert model.predict_proba(X[:1]).tolist() == [[0, 0, 1]]
    model.partial_fit(X[40:], y[40:], sample_weight=weights[40:])
    expected = GaussianNB(var_smoothing=0).fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)


def test_calibration_lowers_the_log_loss():
    X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    raw, calibrated = (
        log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        for model in (NaiveBayesClassifier(), CalibratedClassifierCV(NaiveBayesClassifier()))
    )
    assert calibrated < raw


def test_a_table_of_mixed_kinds():
    X, y, _ = as_table(generate_mixed_events(300, gaps=0))
    model = CalibratedClassifierCV(NaiveBayesClassifier(FEATURES), cv=2)
    assert cross_val_score(model, X, y, cv=2).min() > 0.55


def test_without_scikit_learn_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "stream_nb.sklearn")
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        importlib.import_module("stream_nb.sklearn")


def create_counts(row_count=90, column_count=40):
    random = np.random.default_rng(0)
    X = sparse.csr_array(
        random.poisson(0.2, (row_count, column_count)) * (np.arange(column_count) > 0)
    )
    return X, random.choice(["c", "b", "a"], row_count), random.uniform(0, 2, row_count)


@pytest.mark.parametrize("prior", [None, [0.7, 0.2, 0.1]])
def test_a_sparse_matrix_gives_scikit_learns_multinomial_model(prior):
    X, y, weights = create_counts()
    expected = MultinomialNB(alpha=0.5, class_prior=prior).fit(X, y, weights)
    model = NaiveBayesClassifier(alpha=0.5, prior=prior or "learned")
    model.partial_fit(X[:1], y[:1], ["a", "b", "c"], weights[:1])
    assert model.predict(X[:1]) == y[:1]
    model.partial_fit(X[1:].tocsc(), y[1:], sample_weight=weights[1:])
    for name in ("class_count_", "class_log_prior_", "feature_count_", "feature_log_prob_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name))
    query = sparse.csr_array(X.toarray()[:9, ::-1])  # It has the column that no class has seen.
    for name in ("predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        for rows in (query, query.toarray()):
            np.testing.assert_allclose(getattr(model, name)(rows), getattr(expected, name)(query))
    posteriors = model.model_.predict_proba_many(query)[:, np.argsort(model.model_.classes)]
    np.testing.assert_allclose(posteriors, expected.predict_proba(query))


def test_a_sparse_matrix_can_be_learned_with_a_half_life():
    X, y, _ = create_counts()
    model = NaiveBayesClassifier(half_life=10).fit(X, y)
    expected = MultinomialNB().fit(X[:, 1:], y, 0.5 ** (np.arange(len(y))[::-1] / 10))
    np.testing.assert_allclose(model.feature_count_[:, 1:], expected.feature_count_)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X[:, 1:]))


def test_a_million_columns_are_not_made_dense():
    rows = np.arange(10_000)
    X = sparse.csr_array((np.ones(len(rows)), (rows, rows * 100)), (len(rows), 1_000_000))
    tracemalloc.start()
    try:
        assert NaiveBayesClassifier().fit(X, rows % 2).score(X, rows % 2) == 1
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6


def test_a_text_pipeline_can_be_searched_and_calibrated():
    texts = ["cheap pills now", "lunch notes today", "cheap watches", "notes at noon"] * 5
    labels = ["spam", "ham"] * 10
    pipeline = make_pipeline(CountVectorizer(), NaiveBayesClassifier())
    search = GridSearchCV(pipeline, {"naivebayesclassifier__alpha": [0, 1]}, cv=2)
    for model in (search, CalibratedClassifierCV(pipeline, cv=2)):
        assert model.fit(texts, labels).predict(["cheap", "noon notes"]).tolist() == ["spam", "ham"]


def test_sparse_input_that_is_not_counts_is_an_error():
    X, y, _ = create_counts()
    with pytest.raises(ValueError, match="holds counts, but it has -"):
        NaiveBayesClassifier().fit(-X, y)
    with pytest.raises(ValueError, match="first fit on a sparse X"):
        NaiveBayesClassifier().fit(X.toarray(), y).predict(X)


def test_gaussian_attributes_priors_and_log_probabilities_are_scikit_learns():
    X, y = (array[::-1] for array in load_iris(return_X_y=True))
    expected = GaussianNB(priors=[0.1, 0.2, 0.7], var_smoothing=0).fit(X, y, np.full(len(y), 2))
    model = NaiveBayesClassifier(prior={0: 0.1, 1: 0.2, 2: 0.7}).fit(X, y, sample_weight=2)
    for name in ("class_count_", "class_prior_", "theta_", "var_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name))
    assert model.predict_proba(10 * X).min() == 0
    for name in ("predict_log_proba", "predict_joint_log_proba"):
        np.testing.assert_allclose(getattr(model, name)(10 * X), getattr(expected, name)(10 * X))
    assert not hasattr(model, "feature_count_")


def test_labels_with_one_key_are_an_error_and_a_blank_label_is_no_class():
    with pytest.raises(ValueError, match="'TRUE' and 'true' are one class"):
        NaiveBayesClassifier().fit([[0], [1], [2]], ["true", "TRUE", "no"])
    for X in (np.eye(3), sparse.eye_array(3)):
        model = NaiveBayesClassifier().fit(X, ["a", "", "b"])
        assert (model.classes_.tolist(), model.class_count_.tolist()) == (["a", "b"], [1, 1])
