"""How ferns choose their tests from the inputs' distributions."""

from copy import deepcopy

import numpy as np
import polars as pl
import pytest

from benchmarks.accuracy import evaluate_model
from stream_nb import NaiveBayes
from stream_nb.model.adaptive.input_profiles import BITS, INITIAL_REVISIONS, THRESHOLD
from stream_nb.serialization import deserialize_content, serialize_content

pytestmark = pytest.mark.bounds

KINDS = {"amount": "gaussian", "color": "categorical"}


def generate_events(row_count, seed=0, mean=0.0, color_count=4):
    rng = np.random.default_rng(seed)
    colors = pl.Series(rng.integers(color_count, size=row_count)).cast(pl.String)
    X = pl.DataFrame({"amount": rng.normal(mean, size=row_count), "color": colors})
    return X, rng.integers(2, size=row_count)


def train_model(*datasets):
    model = NaiveBayes(KINDS, adaptive=True)
    for X, y in datasets:
        model.learn_many(X, y)
    return model


def get_profile(model, name):
    """Returns the feature's number of revisions, and its tests."""
    stats = model._engine.statistics["joint_counts", 0]
    features = [model._engine.terms[term][0] for term in stats.input_terms]
    index, profiles = features.index(list(KINDS).index(name)), stats.layout.ferns.profiles
    return profiles.revisions[index], profiles.tests[index].copy()


def test_a_profile_has_the_quantiles_and_bits_of_its_input():
    model = train_model(generate_events(256))
    (_, amount), (_, color) = get_profile(model, "amount"), get_profile(model, "color")
    assert amount[THRESHOLD, [3, 7, 11]] == pytest.approx([-0.67, 0, 0.67], abs=0.2)
    assert amount[BITS, [3, 7, 11]] == pytest.approx([0.678, 1, 0.678], abs=0.001)
    assert color[BITS, 0] == pytest.approx(2, abs=0.05)


def test_a_steady_stream_keeps_its_profiles():
    model = train_model(generate_events(20_000))
    assert [get_profile(model, name)[0] for name in KINDS] == [INITIAL_REVISIONS] * 2


def test_a_profile_follows_an_input_that_drifts():
    model = train_model(generate_events(1000, color_count=1))
    model.learn_many(*generate_events(20_000, mean=50, color_count=16))
    assert get_profile(model, "amount")[1][THRESHOLD, 7] == pytest.approx(50, abs=1)
    assert get_profile(model, "color")[1][BITS, 0] > 2.5


def test_workers_agree_on_profiles_whatever_the_order_of_deltas():
    workers, deltas = [train_model(), train_model()], []
    for seed, worker in enumerate(workers):
        worker.learner.start_delta()
        worker.learn_many(*generate_events(100, seed))
        deltas.append(serialize_content(worker.learner.take_delta()))
    assert not np.array_equal(*(get_profile(worker, "amount")[1] for worker in workers))
    for worker, delta in zip(workers, reversed(deltas), strict=True):
        worker.learner.merge_delta(deserialize_content(delta), 0.5)
    for name in KINDS:
        np.testing.assert_equal(*(get_profile(worker, name) for worker in workers))


@pytest.mark.parametrize("row_count", [5, 64, 100, 1024])
def test_a_restored_model_goes_on_as_the_original_does(row_count):
    model = train_model(generate_events(row_count))
    restored, later = NaiveBayes.from_bytes(model.to_bytes()), generate_events(1500, seed=1, mean=3)
    np.testing.assert_allclose(restored.test_then_train(*later), model.test_then_train(*later))


def test_a_new_feature_leaves_the_other_profiles_unchanged():
    model = NaiveBayes(adaptive=True)
    model.learn_many(*generate_events(500))
    extended = deepcopy(model)
    extended.learn_one({"amount": 0.0, "color": "1", "size": 2.0}, 1)
    np.testing.assert_equal(get_profile(extended, "amount"), get_profile(model, "amount"))


def test_rare_flags_do_not_crowd_out_the_features_that_interact():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(4000, 3))
    X = pl.DataFrame(np.hstack([bits, rng.random((4000, 50)) < 0.01])).cast(pl.String)
    y, kinds = pl.Series(bits.sum(axis=1) % 2), dict.fromkeys(X.columns, "categorical")
    assert evaluate_model(X, y, kinds)[0] > 90
