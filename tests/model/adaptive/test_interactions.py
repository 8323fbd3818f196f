import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from benchmarks.accuracy import evaluate_model
from stream_nb import BadModel, NaiveBayes
from stream_nb.model.adaptive import cell_inputs, cell_layout, covariance, joint_counts
from stream_nb.model.adaptive.cell_table import COUNT
from stream_nb.model.state.merging import export_state, merge_state
from stream_nb.serialization import deserialize_content, serialize_content

pytestmark = pytest.mark.bounds

FIXTURES = Path(__file__).parents[2] / "fixtures/models"
KINDS = {"a": "binned", "b": "binned", "left": "categorical", "right": "categorical"}


def generate_xor(row_count, seed=0):
    """No feature tells anything alone."""
    left, right, noise = np.random.default_rng(seed).integers(2, size=(3, row_count))
    X = pl.DataFrame({"left": left, "right": right, "noise": noise}).cast(pl.String)
    return X, pl.Series(left ^ right), dict.fromkeys(X.columns, "categorical")


def generate_parity(row_count):
    """No pair of features tells anything."""
    numbers = np.random.default_rng(0).normal(size=(row_count, 4))
    X = pl.DataFrame(numbers)
    return X, pl.Series(numbers[:, :3].prod(axis=1) > 0), dict.fromkeys(X.columns, "gaussian")


def generate_correlations(row_count, seed=0):
    """The classes differ only in the sign of a correlation, and some values are missing."""
    rng = np.random.default_rng(seed)
    y, numbers = rng.integers(2, size=row_count), rng.normal(size=(row_count, 6))
    numbers[:, 1] = (2 * y - 1) * numbers[:, 0] + 0.1 * numbers[:, 1]
    numbers[:, 2:][rng.random((row_count, 4)) < 0.3] = np.nan
    X = pl.DataFrame(numbers + 1e6)
    return X, pl.Series(y), dict.fromkeys(X.columns, "gaussian")


def generate_mixed(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X, y, _ = generate_xor(row_count, seed)
    a, b = rng.normal(size=(2, row_count))
    a[rng.random(row_count) < 0.2] = np.nan
    return X.select("left", "right", a=a, b=b + y), y + 2 * (rng.random(row_count) < 0.2)


def train_model(*datasets, **options):
    model = NaiveBayes(KINDS, adaptive=True, edges={"a": [-1, 0, 1], "b": [0, 1]}, **options)
    for X, y in datasets:
        model.learn_many(X, y)
    return model


def get_statistics(model, kind):
    return model._engine.statistics[kind, 0]


def list_pair_keys(X):
    """Unlike a fern's, these cells do not depend on the events that a model has learned."""
    model, keys = train_model(generate_mixed(40)), set()
    for x in X.to_dicts():
        model.predict_proba_one(x)
        keys.update(get_statistics(model, "joint_counts").layout.keys[: cell_layout.GROUP_SIZE])
    return np.array(sorted(keys - {cell_inputs.ABSENT}))


def assert_same_sums(model, expected_model, keys=None):
    """Compares the counts of `keys` or of all cells, and the covariance's sums about one origin."""
    tables, sums = [], []
    for item in (model, expected_model):
        order, stats = np.argsort(item.classes), get_statistics(item, "joint_counts")
        cell_keys = np.sort(stats.table.get_cells()[0]) if keys is None else keys
        values = stats.table.values[stats.table.find_rows(cell_keys, inserts=False)]
        tables.append(values[:, COUNT, order] / stats.weight_scale)
        stats, target = (
            get_statistics(item, "covariance"),
            get_statistics(train_model(), "covariance"),
        )
        target.resize(len(order))
        target.origins[:] = 0
        arrays = stats.export_arrays(len(order))
        target.merge_arrays(arrays, None, np.argsort(order), 1 / stats.weight_scale)
        sums.append(target.sums)
    assert np.count_nonzero(tables[0]) > 50
    np.testing.assert_allclose(*tables, atol=1e-8)
    np.testing.assert_allclose(*sums, atol=1e-7)


@pytest.mark.parametrize("generate", [generate_xor, generate_correlations])
def test_interactions_learn_what_no_feature_tells_alone(generate):
    dataset = generate(4000)
    assert evaluate_model(*dataset, 100)[0] > 90
    assert evaluate_model(*dataset, 100, interactions=False)[1] > 0.68


@pytest.mark.parametrize("options", [{}, {"half_life": 7}])
def test_merged_statistics_equal_those_of_one_pass(options):
    first, second = generate_mixed(300), generate_mixed(200, seed=1)
    merged = train_model(first, **options)
    merged.merge(train_model(second, **options))
    assert_same_sums(merged, train_model(first, second, **options), list_pair_keys(first[0]))


def test_models_that_were_trained_apart_gain_from_each_others_ferns():
    X, y, kinds = generate_parity(2000)
    models = [NaiveBayes(kinds, adaptive=True) for _ in range(2)]
    for model, rows in zip(models, (slice(500), slice(500, 1000)), strict=True):
        model.learn_many(X[rows], y[rows])
    accuracies = [(model.predict_many(X[1000:]) == y[1000:]).mean() for model in models]
    models[0].merge(models[1])
    assert (models[0].predict_many(X[1000:]) == y[1000:]).mean() > max(accuracies) > 0.7


@pytest.mark.parametrize("unlearned_count", [0, 50])
def test_workers_that_exchange_deltas_have_the_statistics_of_one_pass(unlearned_count):
    initial, datasets = generate_mixed(1100, seed=2), [generate_mixed(200, seed) for seed in (0, 1)]
    workers, deltas = [train_model(initial), train_model(initial)], []
    for worker, (X, y) in zip(workers, datasets, strict=True):
        worker.learner.start_delta()
        worker.learn_many(X, y)
        worker.unlearn_many(X[:unlearned_count], y[:unlearned_count])
        deltas.append(serialize_content(worker.learner.take_delta()))
    retained = [(X[unlearned_count:], y[unlearned_count:]) for X, y in datasets]
    for worker, delta in zip(workers, reversed(deltas), strict=True):
        worker.learner.merge_delta(deserialize_content(delta), 0.5)
        assert_same_sums(worker, train_model(initial, *retained))


def test_merging_and_dropping_classes_relabels_the_statistics():
    X, y = generate_mixed(3000)
    model = train_model((X, y))
    model.learner.rename_classes({2: 0})
    model.learner.drop_classes([3])
    expected = train_model((X.filter(y != 3), y.filter(y != 3) % 2))
    assert_same_sums(model, expected, list_pair_keys(X[:300]))
    assert model.predict_one({"left": "1", "right": "0", "a": 0.5, "b": 0.5}) == 1


def test_one_pair_among_many_finds_a_rare_class():
    """An event of the rare class has the amount of another category."""
    rng = np.random.default_rng(0)
    y, (categories, others) = rng.random(60_000) < 0.005, rng.integers(8, size=(2, 60_000))
    amounts = np.exp(np.where(y, others, categories) + 0.25 * rng.normal(size=len(y)))
    X = pl.DataFrame(rng.integers(6, size=(len(y), 4))).cast(pl.String)
    X = X.with_columns(category=pl.Series(categories).cast(pl.String), amount=amounts)
    model = NaiveBayes(
        dict.fromkeys(X.columns, "categorical") | {"amount": "binned"}, adaptive=True
    )
    model.learn_many(X[:40_000], y[:40_000])
    probabilities = np.array([model.predict_proba_one(x)[True] for x in X[40_000:].to_dicts()])
    assert average_precision_score(y[40_000:], probabilities) > 0.6


def test_a_half_life_forgets_an_old_interaction():
    X, y, kinds = generate_xor(6000)
    model = NaiveBayes(kinds, adaptive=True, half_life=100)
    model.learn_many(X[:5000], y[:5000])
    model.learn_many(X[5000:], 1 - y[5000:])
    stats = get_statistics(model, "joint_counts")
    assert stats.table.get_cells()[1][:, COUNT].max() / stats.weight_scale < 100
    assert (model.predict_many(X[:100]) != y[:100]).all()


def test_an_explanation_names_the_features_that_interact():
    X, y, kinds = generate_xor(2000)
    model = NaiveBayes(kinds, adaptive=True)
    model.learn_many(X, y)
    terms = model.explain_one({"left": "1", "right": "0", "noise": "1"})[0]
    assert terms["interactions"] == pytest.approx(terms["features"], abs=0.3)
    features = terms["features"]
    assert max(features["left"], features["right"]) < min(-1, features["noise"])


def test_cost_is_capped_however_wide_the_data():
    model = NaiveBayes(dict.fromkeys(range(300), "gaussian"), adaptive=True)
    narrow_model = NaiveBayes(dict.fromkeys(range(100), "gaussian"), adaptive=True)
    assert len(get_statistics(model, "covariance").keys) == covariance.MAX_INPUTS
    layout, narrow = (get_statistics(item, "joint_counts").layout for item in (model, narrow_model))
    assert len(layout.inputs.rows) == cell_inputs.MAX_INPUTS
    assert (layout.ferns.thresholds.shape, layout.pairs.shape) == (
        narrow.ferns.thresholds.shape,
        narrow.pairs.shape,
    )


def test_a_full_table_evicts_rare_cells(monkeypatch):
    monkeypatch.setattr(joint_counts, "MAX_CELLS", 4096)
    X, y, kinds = generate_correlations(4000)
    model = NaiveBayes(kinds, adaptive=True)
    model.learn_many(X, y)
    stats = get_statistics(model, "joint_counts")
    assert stats.table.capacity <= 4096
    monkeypatch.undo()
    unlimited = NaiveBayes(kinds, adaptive=True)
    unlimited.learn_many(X, y)
    table = get_statistics(unlimited, "joint_counts").table
    assert table.size > 4096
    assert stats.table.sum_counts().max() == table.sum_counts().max()


def test_a_failed_merge_changes_nothing(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    model, other = train_model(generate_mixed(200)), train_model(generate_mixed(200, seed=1))
    before = model.to_bytes()
    monkeypatch.setattr(covariance.Covariance, "merge_arrays", raise_memory_error)
    with pytest.raises(MemoryError):
        model.merge(other)
    assert model.to_bytes() == before


@pytest.mark.parametrize("name", ["values", "tests"])
def test_a_negative_joint_count_or_profile_is_rejected(name):
    state = export_state(train_model(generate_mixed(20))._engine)
    statistics = [
        replace(stats, arrays=stats.arrays | {name: -stats.arrays[name]})
        if stats.kind == "joint_counts"
        else stats
        for stats in state.statistics
    ]
    with pytest.raises(BadModel, match="damaged"):
        merge_state(train_model()._engine, replace(state, statistics=statistics))


def test_models_with_and_without_interactions_merge():
    dataset = generate_mixed(300)
    with_interactions, without = train_model(dataset), train_model(dataset, interactions=False)
    for model, other in ((deepcopy(with_interactions), without), (without, with_interactions)):
        model.merge(other)
        assert model.learned == 600
        assert ("interactions" in model.explain_one({"a": 0.0})[0]) == model.interactions


def test_an_adaptive_model_of_format_1_keeps_its_posteriors_and_gains_interactions():
    model = NaiveBayes.load(FIXTURES / "v1-adaptive.model")
    for x, posterior in json.loads((FIXTURES / "v1-adaptive.json").read_bytes()):
        assert model.predict_proba_one(x) == pytest.approx(posterior, rel=1e-9)
    X, y, _ = generate_xor(3000)
    y = y.replace_strict({0: "no", 1: "yes"})
    model.learn_many(X, y)
    assert (model.predict_many(X) == y).all()
