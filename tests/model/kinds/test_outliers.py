"""One value or document has a bounded influence, and a lasting change is still learned."""

import numpy as np
import pytest
from pytest import approx

from stream_nb import NaiveBayes
from tests.support.models import assert_alike, train_model


def make_numbers(count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    return rng.normal(size=(count, 4)) + 1.5 * y[:, None], y


def measure_accuracy(model, X, y):
    return np.mean(model.predict_many(X) == y)


@pytest.mark.parametrize("sentinel", [-999999999, 999999, 999])
@pytest.mark.parametrize("rows", [[50], [1500], slice(100, None, 20)])
def test_a_sentinel_counts_as_a_missing_value(sentinel, rows):
    X, y = make_numbers(4000)
    model, expected = NaiveBayes(), NaiveBayes()
    X[rows, 0] = np.nan
    expected.learn_many(X, y)
    X[rows, 0] = sentinel
    model.learn_many(X, y)
    assert repr(model.describe(0)) == repr(expected.describe(0))
    assert measure_accuracy(model, *make_numbers(4000, seed=1)) > 0.92
    assert (X[rows, 0] == sentinel).all()


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("sentinel", [-999999999, 9999])
@pytest.mark.parametrize("rows", [[0], [1], slice(0, None, 10)])
def test_a_sentinel_among_the_first_values_is_removed_later(sentinel, rows, adaptive):
    X, y = make_numbers(2000)
    X[rows, 0] = sentinel
    model = NaiveBayes(adaptive=adaptive)
    model.learn_many(X, y)
    summary = model.describe(0)
    assert summary.mean == approx(1.5 * np.array(model.classes), abs=0.15)
    assert summary.variance == approx([1, 1], abs=0.15)
    assert summary.weight.sum() >= np.sum(X[:, 0] != sentinel) - 32
    assert measure_accuracy(model, *make_numbers(4000, seed=1)) > 0.92


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("delta_size", [1, 5, 500])
def test_replicas_follow_the_removal_of_a_first_value(delta_size, adaptive):
    X, y = make_numbers(100)
    y[60::3], X[0, 0], X[60, 1] = 2, -999999999, 999999
    model = NaiveBayes(dict.fromkeys(range(4), "gaussian"), adaptive=adaptive)
    replica = NaiveBayes.from_bytes(model.to_bytes())
    model.learner.start_delta()
    for start in range(0, len(y), delta_size):
        model.learn_many(X[start : start + delta_size], y[start : start + delta_size])
        replica.learner.merge_delta(model.learner.take_delta(), weight_share=1)
    for feature in (0, 1):
        assert model.describe(feature).variance.max() < 5
        assert replica.describe(feature).weight == approx(model.describe(feature).weight)
        assert replica.describe(feature).variance == approx(model.describe(feature).variance)
    replica.learn_one({0: -999999999}, 0)
    assert replica.describe(0).variance.max() < 5


def test_a_frequent_or_class_specific_extreme_is_kept():
    X, y = make_numbers(400)
    X[::2, 0], y[::10] = 0, 2
    X[1::2, 0] += 1e6
    X[::10, 1] = 1e6
    model = NaiveBayes()
    model.learn_many(X, y)
    assert [model.describe(feature).weight.sum() for feature in (0, 1)] == [400, 400]


def test_an_outlier_stays_out_of_deltas_and_short_memories_and_is_not_unlearned():
    X, y = make_numbers(300)
    model = NaiveBayes(dict.fromkeys(range(4), "gaussian"), adaptive=True)
    model.learn_many(X, y)
    replica, before = NaiveBayes.from_bytes(model.to_bytes()), model.describe(0).variance
    model.learner.start_delta()
    model.learn_one({0: 1e9, 1: 0.5}, 1)
    assert model._engine.statistics["gaussian", 2].describe(0, 2, None).overall_variance < 10
    model.unlearn_one({0: 1e9, 1: 0.5}, 1)
    replica.learner.merge_delta(model.learner.take_delta(), weight_share=1)
    assert replica.describe(0).variance == approx(before)
    assert_alike(replica, model, [({0: 0.7, 1: 0.2}, None, 1)])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("distribution", [("lognormal", 3, 1.5), ("pareto", 2), ("standard_t", 3)])
def test_heavy_tails_are_not_outliers(distribution, seed):
    name, *parameters = distribution
    values = getattr(np.random.default_rng(seed), name)(*parameters, size=100_000)
    model = NaiveBayes()
    model.learn_many(values[:, None], np.zeros(len(values), int))
    assert model.describe(0).variance == approx([values.var()])


@pytest.mark.parametrize("rounds_values", [False, True])
def test_a_lasting_change_of_units_is_learned(rounds_values):
    X, y = make_numbers(6000)
    X = 1.0 * (X > 0.75) if rounds_values else X
    X[2000:] *= 1e6
    model = NaiveBayes(half_life=500)
    model.learn_many(X[:5000], y[:5000])
    assert measure_accuracy(model, X[5000:], y[5000:]) > 0.85


def test_a_new_class_may_be_far_from_the_others():
    model = NaiveBayes()
    model.learn_many(*make_numbers(500))
    model.learn_many(make_numbers(20)[0] + 1e6, [2] * 20)
    assert model.describe(0).weight[2] == 20


def make_documents(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        ({"text": " ".join(f"w{word}" for word in rng.integers(100, size=8) + 20 * label)}, label)
        for label in rng.integers(2, size=count).tolist()
    ]


@pytest.mark.parametrize("kind", ["multinomial", "complement", "bernoulli"])
@pytest.mark.parametrize(
    "document",
    ["zz " * 1_300_000, {"zz": 1e9}, " ".join(f"z{index}" for index in range(100_000))],
    ids=["repeated", "counted", "distinct"],
)
def test_a_huge_document_changes_few_predictions(kind, document):
    model, probes = (
        train_model(NaiveBayes({"text": kind}), make_documents(1000)),
        make_documents(300, 1),
    )
    before = [model.predict_proba_one(x)[1] for x, _ in probes]
    model.learn_one({"text": document}, 1)
    assert [model.predict_proba_one(x)[1] for x, _ in probes] == approx(before, abs=0.03)


def test_long_documents_count_in_full_unless_they_are_far_beyond_all_others():
    model = train_model(NaiveBayes({"text": "multinomial"}), make_documents(100))
    for length in (10_000, 90_000):
        model.learn_one({"text": {"long": length}}, length)
        assert model.describe("text").totals[-1] == length
    for _ in range(100):
        total = model.describe("text").totals.sum()
        model.learn_one({"text": {"longer": 1e7}}, 0)
    assert model.describe("text").totals.sum() - total == approx(1e7)
