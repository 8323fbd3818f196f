"""Gaussians are scored in groups of classes and blocks of features, from cached precisions."""

import numpy as np
import pytest
from pytest import approx
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

from stream_nb import NaiveBayes
from stream_nb.errors import BadEvent
from stream_nb.sklearn import NaiveBayesClassifier


def make_degenerate_stream(features, classes, rows=160):
    """Some values are missing, and some features constant in one class, or unknown to it."""
    rng = np.random.default_rng(features * classes)
    y = np.append(np.arange(classes), rng.integers(classes, size=rows - classes))
    X = rng.normal(size=(rows, features)) + y[:, None] / features
    X[y == 0, 1::11] = 0.5
    X[y == classes - 1, 2::13] = np.nan
    X[:, 3::17] = 7.0
    X[rng.random(X.shape) < 0.05] = np.nan
    return X * 10.0 ** rng.integers(-30, 30, features), y


def compute_reference_posterior(X, y, x, ddof=0, half_life=np.inf):
    weights = 0.5 ** (np.arange(len(y))[::-1] / half_life)

    def fit_gaussian(values, weights):
        values, weights = values[values == values], weights[values == values]
        if not len(values):
            return None
        total, mean = weights.sum(), values[0] + np.average(values - values[0], weights=weights)
        return mean, weights @ (values - mean) ** 2 / (total - ddof if total > ddof else total)

    classes = list(dict.fromkeys(y))
    scores = np.log([weights[y == c].sum() for c in classes])
    for value, column in zip(x, X.T, strict=True):
        overall = fit_gaussian(column, weights)
        if value != value or not overall or not overall[1]:
            continue
        for index, c in enumerate(classes):
            mean, variance = fit_gaussian(column[y == c], weights[y == c]) or overall
            variance = np.clip(variance, overall[1] * 1e-7, overall[1] * 1e7)
            scores[index] -= ((value - mean) ** 2 / variance + np.log(variance)) / 2
    probabilities = np.exp(scores - scores.max())
    return probabilities / probabilities.sum()


def assert_same_odds(actual, expected):
    """On a log scale, since with many features all but the best class round to nothing."""
    assert np.log(actual + 1e-300) == approx(np.log(expected + 1e-300), abs=1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"ddof": 1}, {"half_life": 30}, {"ddof": 1, "half_life": 30}]
)
@pytest.mark.parametrize(
    ("features", "classes"), [(1, 2), (9, 4), (33, 5), (54, 7), (64, 8), (65, 9), (130, 13)]
)
def test_every_shape_follows_the_formula(features, classes, options):
    X, y = make_degenerate_stream(features, classes)
    posteriors = NaiveBayes(**options).test_then_train(X, y)
    for row in (100, 130, 159):
        assert_same_odds(
            posteriors[row], compute_reference_posterior(X[:row], y[:row], X[row], **options)
        )


@pytest.mark.parametrize("features", [32, 64, 1_000])
def test_features_all_at_the_floor_stay_in_range(features):
    model = NaiveBayes()
    for label, value in [("a", 0.0), ("b", 1.0), ("c", 0.0)] * 2 + [("c", 0.0)] * 4:
        model.learn_one(dict.fromkeys(range(features), value), label)
    actual = model.predict_proba_one(dict.fromkeys(range(features), 0.0))
    assert actual == approx({"a": 0.25, "b": 0, "c": 0.75})


@pytest.mark.parametrize("value", [1e8, 1e20, -1e200])
@pytest.mark.parametrize("times", [2, 3, 9, 99])
def test_equal_gaussians_give_the_prior_for_any_value(value, times):
    model = NaiveBayes()
    for x in (0.0, 2.0):
        model.learn_one({"x": x}, "rare")
        model.learn_one({"x": x}, "common", times)
    assert model.predict_proba_one({"x": value})["rare"] == approx(1 / (1 + times))


def test_every_learning_method_updates_the_precision_cache():
    X, y = make_degenerate_stream(9, 3)
    model, other, probe = NaiveBayes(), NaiveBayes(), X[-1:]
    other.learn_many(X[90:120], y[90:120])
    training_steps = {
        60: lambda: model.learn_many(X[:60], y[:60]),
        61: lambda: model.learn_one(dict(enumerate(X[60])), y[60]),
        90: lambda: model.learn_many(X[61:90], y[61:90]),
        120: lambda: model.merge(other),
    }
    for end, learn in training_steps.items():
        learn()
        expected = compute_reference_posterior(X[:end], y[:end], probe[0])
        assert_same_odds(model.predict_proba_many(probe)[0], expected)


def test_a_merged_class_without_values_uses_the_pooled_gaussian():
    model, other = NaiveBayes(), NaiveBayes()
    for value in (1.0, 2.0, 3.0):
        model.learn_one({"x": value}, "a")
        model.predict_proba_one({"x": value})
    other.learn_one({}, "b")
    model.merge(other)
    assert model.predict_proba_one({"x": 2.5}) == approx({"a": 0.75, "b": 0.25})


def test_a_fully_decayed_class_uses_the_pooled_gaussian():
    model = NaiveBayes(half_life=1, prior="uniform")
    for value in (10.0, 11.0):
        model.learn_one({"x": value}, "old")
    model.test_then_train([[n % 3] for n in range(1_300)], ["new"] * 1_300)
    assert model.predict_proba_one({"x": 1.0}) == approx({"old": 0.5, "new": 0.5})


@pytest.mark.parametrize("index", [(0, 0), (17, 2), (40, 4)])
def test_a_number_out_of_range_is_found_anywhere_in_a_batch(index):
    X, model = np.ones((41, 5)), NaiveBayes()
    X[index] = -1.1e100
    with pytest.raises(BadEvent, match=f"row {index[0]}: {index[1]} is -1.1e"):
        model.test_then_train(X, np.zeros(41, int))
    X[index] = -1e100
    model.test_then_train(X, np.zeros(41, int))
    assert model.learned == 41


def test_pixels_that_are_constant_in_a_class_do_not_decide_alone():
    X, y = load_digits(return_X_y=True)
    assert cross_val_score(NaiveBayesClassifier(), X, y, cv=10).mean() > 0.79
