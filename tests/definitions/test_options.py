from inspect import signature

import pandas as pd
import pytest
from pytest import approx

from stream_nb import NaiveBayes
from stream_nb.errors import BadEvent, UsageError
from stream_nb.sklearn import NaiveBayesClassifier

POSITIONAL_ORDER = [
    *("features", "alpha", "ddof", "prior", "half_life", "adaptive", "edges"),
    *("max_classes", "max_categories", "max_vocabulary", "interactions"),
]
EVENTS = [({"n": n, "c": c}, y) for n, c, y in zip([1, 2, 4, 3, 7], "uuvvv", "aaabb", strict=True)]
QUERY = {"n": 3.5, "c": "u"}


@pytest.mark.parametrize("estimator", [NaiveBayes, NaiveBayesClassifier])
def test_the_positional_order_is_stable(estimator):
    assert list(signature(estimator).parameters) == POSITIONAL_ORDER


@pytest.mark.parametrize(
    ("name", "value"), [("alpha", 100), ("ddof", 1), ("prior", {"a": 0.9, "b": 0.1})]
)
def test_an_assigned_option_applies_to_what_is_learned(name, value):
    model, expected = NaiveBayes(), NaiveBayes(**{name: value})
    for x, y in EVENTS:
        model.learn_one(x, y)
        expected.learn_one(x, y)
    setattr(model, name, value)
    assert model._get_params() == expected._get_params()
    assert model.predict_proba_one(QUERY) == approx(expected.predict_proba_one(QUERY))


def test_options_that_shape_the_statistics_are_assignable_only_before_learning():
    model = NaiveBayes()
    model.half_life = 1
    for label in ["old", "old", "new"]:
        model.learn_one({}, label)
    assert model.class_counts == {"old": 0.75, "new": 1.0}
    for name in ("half_life", "adaptive", "max_classes", "features", "true_threshold"):
        with pytest.raises(AttributeError, match=name):
            setattr(model, name, 2)
    with pytest.raises(UsageError, match="alpha must be"):
        model.alpha = -1
    assert (model.alpha, model.learned) == (1, 3)


def test_a_given_prior_replaces_the_learned_one_on_every_path():
    prior = {"b": 0.99, "a": 0.01}
    one, many, merged = (NaiveBayes(prior=prior) for _ in range(3))
    for x, y in EVENTS:
        one.learn_one(x, y)
    many.learn_many(pd.DataFrame([x for x, _ in EVENTS]), [y for _, y in EVENTS])
    merged.merge(one)
    for model in (one, many, merged, NaiveBayes.from_bytes(one.to_bytes())):
        assert model.predict_proba_one({}) == approx(prior)
    with pytest.raises(BadEvent, match="'c' has no probability in prior"):
        one.learn_one({}, "c")


@pytest.mark.parametrize(
    "prior", [{}, {"a": 0.5}, {"a": 2, "b": -1}, {"a": "1"}, {1: 0.5, "1": 0.5}, [0.5, 0.5]]
)
def test_an_invalid_prior_is_rejected(prior):
    with pytest.raises(UsageError, match="prior must be"):
        NaiveBayes(prior=prior)
