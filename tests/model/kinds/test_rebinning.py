"""Bin edges that no longer separate the data are replaced."""

import numpy as np
import pytest
from pytest import approx

from stream_nb import NaiveBayes


def make_stream(count, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    return (rng.normal(size=count) + 3.8 * y + offset)[:, None], y


def measure_accuracy(model, offset):
    X, y = make_stream(2000, offset, seed=9)
    return np.mean(model.predict_many(X) == y)


@pytest.mark.parametrize("half_life", [None, 500])
@pytest.mark.parametrize("starts_constant", [False, True])
def test_edges_follow_a_shift(starts_constant, half_life):
    X, y = make_stream(1100 if starts_constant else 5000)
    model, offset = NaiveBayes({"x": "binned"}, half_life=half_life), 0 if starts_constant else 20
    model.learn_many(X * 0 if starts_constant else X, y)
    model.learn_many(*make_stream(30_000, offset, seed=1))
    assert measure_accuracy(model, offset) > 0.95
    assert model.describe("x").counts.sum(axis=0) == approx([*model.class_counts.values()])


def test_without_decay_the_earlier_values_stay_separated():
    model = NaiveBayes({"x": "binned"})
    for offset in (0, 20):
        model.learn_many(*make_stream(10_000, offset))
    assert min(measure_accuracy(model, 0), measure_accuracy(model, 20)) > 0.9


def test_given_edges_are_never_replaced():
    model = NaiveBayes({"x": "binned"}, edges={"x": [1.0]})
    model.learn_many(*make_stream(10_000, 20))
    assert model.describe("x").edges.tolist() == [1.0]


def test_replicas_agree_on_replaced_edges():
    initial = NaiveBayes({"x": "binned"})
    initial.learn_many(*make_stream(2000))
    first, second, follower, restored = (
        NaiveBayes.from_bytes(initial.to_bytes()) for _ in range(4)
    )
    for worker in (first, second):
        worker.learner.start_delta()
    for seed in range(0, 8, 2):
        deltas = []
        for index, worker in enumerate((first, second)):
            worker.learn_many(*make_stream(3000, 20, seed + index))
            deltas.append(worker.learner.take_delta())
        if seed == 0:
            follower.learner.merge_delta(deltas[0])
            assert repr(follower.describe("x")) == repr(first.describe("x"))
        first.learner.merge_delta(deltas[1])
        second.learner.merge_delta(deltas[0])
        for delta in deltas:
            restored.learner.merge_delta(delta)
    for model in (first, second, restored):
        assert model.describe("x").edges.tolist() == restored.describe("x").edges.tolist()
        assert model.describe("x").counts.sum() == approx(26_000)
        assert measure_accuracy(model, 20) > 0.9
