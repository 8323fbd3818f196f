"""With alpha = 0 and a zero count in every class, the posterior is the limit as alpha goes to 0."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from stream_nb import NaiveBayes
from stream_nb.crosscheck.checker import CrossChecker


def create_events(count):
    random = np.random.default_rng(0)
    return [
        ({"words": [f"w{word}" for word in random.choice(12, 4)], "n": random.normal()}, index % 3)
        for index in range(count)
    ]


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
def test_the_posterior_is_that_of_a_tiny_alpha(kind):
    features = {"words": kind, "n": "gaussian"}
    model, expected = NaiveBayes(features, alpha=0), NaiveBayes(features, alpha=1e-80)
    events = create_events(60)
    for x, y in events[:9]:
        model.learn_one(x, y)
        expected.learn_one(x, y)
    rows = model.predict_proba_many(pd.DataFrame([x for x, _ in events])).to_dict("records")
    for (x, _), row in zip(events, rows, strict=True):
        assert model.predict_proba_one(x) == approx(row)
        assert row == approx(expected.predict_proba_one(x), abs=1e-9)


def test_the_smallest_sum_of_fractional_counts_wins():
    model = NaiveBayes({"words": "multinomial"}, alpha=0)
    model.learn_one({"words": {"a": 1}}, "a")
    model.learn_one({"words": {"b": 1}}, "b", 1_000)
    assert model.predict_proba_one({"words": {"a": 0.501, "b": 0.5}}) == {"a": 1, "b": 0}


def test_an_unseen_value_is_counted_once():
    model = NaiveBayes(alpha=0)
    model.learn_many(pd.DataFrame({"p": ["a", "b"], "q": ["a", "b"], "r": ["a", "b"]}), ["a", "b"])
    for _ in range(2):
        model.predict_proba_one({"p": "a", "q": "b", "r": "new"})
    assert model.learner.unseen_counts.tolist() == [0, 0, 2]


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
def test_the_reference_formulas_agree(kind):
    checker = CrossChecker({"words": kind, "n": "gaussian"}, {"alpha": 0})
    for x, y in create_events(40):
        checker.check_event(x, y)
    assert max(kind.posterior_difference for kind in checker.finish().kinds.values()) < 1e-6
