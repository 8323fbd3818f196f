import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from river import datasets

from benchmarks.accuracy import (
    add_copies,
    build_labelled_batch,
    compute_metrics,
    evaluate_model,
    evaluate_three_workers,
    score_stream,
)
from stream_nb import NaiveBayes
from stream_nb.errors import BadModel
from stream_nb.model import LEARN, SCORE, Steps
from stream_nb.model.adaptive.weights import ABSENT_EVIDENCE
from stream_nb.model.state.merging import export_state, merge_state
from tests.support.models import (
    as_table,
    assert_alike,
    compute_softmax,
    create_mixed_model,
    generate_mixed_events,
    process_singly,
    train_model,
)


def make_numeric_stream(numbers, y):
    X = pl.DataFrame(numbers)
    return X, pl.Series(y), dict.fromkeys(X.columns, "gaussian")


def make_correlated_stream(rows=6000, seed=0):
    """Eight noisy readings of one weak signal, and one reading of a stronger one."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    weak = (0.8 * y + rng.normal(size=rows))[:, None] + 0.3 * rng.normal(size=(rows, 8))
    return make_numeric_stream(np.column_stack([weak, 1.5 * y + rng.normal(size=rows)]), y)


def make_drifting_stream(rows=6000, interval=1500):
    """The three class means rotate every `interval` rows."""
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=rows)
    centres = 2 * np.eye(3)[(y + np.arange(rows) // interval) % 3]
    return make_numeric_stream(centres + rng.normal(size=(rows, 3)), y)


def make_independent_stream(rows=5000):
    """Naive Bayes is exactly right here."""
    rng = np.random.default_rng(2)
    y = rng.integers(4, size=rows)
    return make_numeric_stream(0.4 * rng.normal(size=(4, 20))[y] + rng.normal(size=(rows, 20)), y)


def make_text_stream(rows=3000):
    """Every word occurs three times, which makes the plain model overconfident."""
    rng = np.random.default_rng(3)
    y, odds = rng.integers(3, size=rows), rng.dirichlet(np.full(200, 2.0), 3)
    bodies = [" ".join(3 * [f"w{item}" for item in rng.choice(200, 8, p=odds[c])]) for c in y]
    return pl.DataFrame({"body": bodies}), pl.Series(y), {"body": "multinomial"}


def make_incomplete_stream():
    X, y, _ = make_correlated_stream()
    numbers = X.to_numpy().copy()
    numbers[np.random.default_rng(4).random(numbers.shape) < 0.3] = np.nan
    return make_numeric_stream(numbers, y)


def load_river_dataset(dataset, kind):
    xs, y = zip(*dataset, strict=True)
    return pl.DataFrame(xs), pl.Series(y), dict.fromkeys(xs[0], kind)


def load_phishing(kind="gaussian"):
    return load_river_dataset(datasets.Phishing(), kind)


def load_categorical_phishing():
    return load_phishing("categorical")


def load_segments():
    return load_river_dataset(datasets.ImageSegments(), "gaussian")


def get_weights(model):
    return {
        name: array.tolist() for name, array in export_state(model._engine).adaptive_weights.items()
    }


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize(
    "stream",
    [
        make_correlated_stream,
        make_drifting_stream,
        make_text_stream,
        make_incomplete_stream,
        load_phishing,
        load_segments,
    ],
)
def test_adaptive_log_loss_is_below_the_plain_models(stream, delay):
    data = stream()
    (accuracy, loss), plain = (
        evaluate_model(*data, delay),
        evaluate_model(*data, delay, adaptive=False),
    )
    assert loss < 0.9 * plain[1]
    assert accuracy > plain[0] - 1


@pytest.mark.parametrize("stream", [make_independent_stream, load_categorical_phishing])
def test_adaptive_mode_matches_a_well_specified_plain_model(stream):
    data = stream()
    (accuracy, loss), plain = evaluate_model(*data), evaluate_model(*data, adaptive=False)
    assert accuracy > plain[0] - 1
    assert loss < plain[1]


def test_adaptation_continues_after_a_million_events():
    X, y, kinds = make_drifting_stream(rows=1_002_000, interval=1_000_000)
    is_correct, _ = score_stream(NaiveBayes(kinds, adaptive=True), X, y)
    assert is_correct[-1000:].mean() > is_correct[900_000:1_000_000].mean() - 0.04


@pytest.mark.parametrize(
    "stream", [make_correlated_stream, make_text_stream, load_categorical_phishing]
)
def test_copies_of_any_feature_change_almost_nothing(stream):
    data = stream()
    loss = evaluate_model(*data)[1]
    for name in data[2]:
        assert evaluate_model(*add_copies(*data, name))[1] == pytest.approx(loss, rel=0.02)


def test_duplicate_features_share_weight_until_they_differ():
    X, y, _ = make_correlated_stream()
    X = X.select(first="column_8", second="column_8")
    model = NaiveBayes(adaptive=True)
    model.learn_many(X[:3000], y[:3000])
    terms = model.explain_one({"first": 2.0, "second": 2.0})[0]["features"]
    assert terms["first"] == pytest.approx(terms["second"])
    model.learn_many(X[3000:].with_columns(pl.col("second").shuffle(seed=0)), y[3000:])
    terms = model.explain_one({"first": 2.0, "second": 2.0})[0]["features"]
    assert terms["first"] < -3 * abs(terms["second"])


@pytest.mark.parametrize("delay", [0, 100])
def test_random_labels_give_the_prior(delay):
    X, _, kinds = make_correlated_stream(20_000)
    y = np.random.default_rng(5).random(len(X)) < 0.3
    accuracy, loss = evaluate_model(X, pl.Series(y), kinds, delay)
    entropy = -sum(share * math.log(share) for share in (y.mean(), 1 - y.mean()))
    assert 100 * (1 - y.mean()) - 1 < accuracy < 100 * (1 - y.mean()) + 0.05
    assert entropy < loss < 1.02 * entropy


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"half_life": 50, "prior": "uniform"}])
def test_a_batch_gives_what_single_events_give(options):
    events = generate_mixed_events(600, weighted=True)
    expected = process_singly(create_mixed_model(adaptive=True, **options), events)
    model = create_mixed_model(adaptive=True, **options)
    actual = model.test_then_train(*as_table(events))
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    np.testing.assert_allclose(expected[20:].sum(axis=1), 1)


def test_features_and_classes_may_first_appear_in_mid_stream():
    events = generate_mixed_events(200, classes="ab", gaps=0) + generate_mixed_events(
        400, seed=1, gaps=0
    )
    names = {"size": 0, "price": 150, "colour": 300}
    events = [
        ({name: x[name] for name, first in names.items() if row >= first}, y, w)
        for row, (x, y, w) in enumerate(events)
    ]
    expected = process_singly(NaiveBayes(adaptive=True), events)
    actual = NaiveBayes(adaptive=True).test_then_train(*as_table(events, names))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_scoring_changes_nothing():
    events = generate_mixed_events(300)
    scored = create_mixed_model(adaptive=True)
    process_singly(scored, events)
    assert get_weights(scored) == get_weights(
        train_model(create_mixed_model(adaptive=True), events)
    )


def test_a_loaded_model_continues_like_the_original(tmp_path):
    X, y, kinds = add_copies(*make_drifting_stream(), "column_0", copies=2)
    model = NaiveBayes(kinds, adaptive=True)
    model.learn_many(X[:2000], y[:2000])
    model.save(tmp_path / "model")
    loaded = NaiveBayes.load(tmp_path / "model")
    assert get_weights(loaded) == get_weights(model)
    actual, expected = (item.test_then_train(X[2000:], y[2000:]) for item in (loaded, model))
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_merging_matches_weights_by_class_and_feature():
    events = generate_mixed_events(500)
    source = train_model(create_mixed_model(adaptive=True), events)
    target = NaiveBayes(dict(reversed(source.kinds.items())), adaptive=True, edges=source.edges)
    for label in reversed(source.classes):
        target._engine.classes.get_or_add(label)
    target.merge(source)
    assert_alike(target, source)


def test_merged_halves_score_as_well_as_one_model():
    X, y, kinds = make_correlated_stream(12_000)
    edges = {name: [-1, 0, 0.5, 1, 2] for name in kinds}
    single_pass, first, second = (
        NaiveBayes(dict.fromkeys(kinds, "binned"), adaptive=True, edges=edges) for _ in range(3)
    )
    for model, rows in (
        (single_pass, slice(8000)),
        (first, slice(4000)),
        (second, slice(4000, 8000)),
    ):
        model.learn_many(X[rows], y[rows])
    first.merge(second)
    merged, single = (
        compute_metrics(*score_stream(item, X[8000:], y[8000:], 4000))[1]
        for item in (first, single_pass)
    )
    assert merged < 1.02 * single


def test_damaged_weights_are_rejected():
    state = export_state(
        train_model(create_mixed_model(adaptive=True), generate_mixed_events(50))._engine
    )
    for squares in (-1 - state.adaptive_weights["squares"], state.adaptive_weights["squares"][1:]):
        damaged = replace(state, adaptive_weights=state.adaptive_weights | {"squares": squares})
        with pytest.raises(BadModel, match="damaged"):
            merge_state(create_mixed_model(adaptive=True)._engine, damaged)


def test_the_terms_of_an_explanation_add_up_to_the_posterior():
    model = train_model(create_mixed_model(adaptive=True), generate_mixed_events(500))
    for x, _, _ in generate_mixed_events(30, seed=1, gaps=0.4):
        assert compute_softmax(model.joint_log_likelihood(x)) == pytest.approx(
            model.predict_proba_one(x)
        )
        for terms in model.explain_one(x).values():
            assert not any(term for name, term in terms["features"].items() if name not in x)


def test_event_weights_determine_the_adaptive_weights():
    """Two equal groups, each with its own informative feature. Only the event weights differ."""
    rng = np.random.default_rng(6)
    y, group = rng.integers(2, size=(2, 6000))
    X, _, kinds = make_numeric_stream(
        rng.normal(size=(6000, 2)) + 2 * np.eye(2)[group] * y[:, None], y
    )
    for heavy in (0, 1):
        model = NaiveBayes(kinds, adaptive=True)
        model.learn_many(X, y, np.where(group == heavy, 1.0, 0.01))
        is_correct = model.predict_many(X).to_numpy() == y
        assert is_correct[group == heavy].mean() > 0.81 > 0.6 > is_correct[group != heavy].mean()


def test_extreme_weights_and_values_give_valid_posteriors():
    X, y, kinds = make_correlated_stream()
    weights = np.ones(len(y))
    weights[[50, 900]], weights[[60, 1000]] = 1e15, 1e-300
    X[70, 0], X[80, 1] = 1e100, -1e100
    posteriors = NaiveBayes(kinds, adaptive=True).test_then_train(X, y, weights).to_numpy()
    np.testing.assert_allclose(posteriors[1:].sum(axis=1), 1)


def test_a_late_label_trains_on_the_saved_evidence():
    """Saved evidence that is learned immediately must train as the live evidence does."""
    X, y, kinds = make_drifting_stream()
    model = NaiveBayes(kinds, adaptive=True)
    steps = Steps(np.repeat(np.arange(len(y)), 2), np.tile([SCORE, LEARN], len(y)))
    late = model._engine.run(
        build_labelled_batch(model, X, y), steps, evidence=np.empty((0, 0, 0), np.uint8)
    )
    immediate = NaiveBayes(kinds, adaptive=True).test_then_train(X, y).to_numpy()
    assert 0 < np.abs(late.posteriors - immediate)[1:].mean() < 0.002


def test_a_label_for_a_class_unknown_at_scoring_trains_no_weights():
    X, y, kinds = make_correlated_stream(200)
    model = NaiveBayes(kinds, adaptive=True)
    model.learn_many(X, y)
    before, batch = get_weights(model), build_labelled_batch(model, X[:1], pl.Series([2]))
    no_evidence = np.empty((0, 0, 0), np.uint8)
    saved = model._engine.run(batch, SCORE, evidence=no_evidence).evidence
    evidence = model._engine.run(batch, LEARN, evidence=saved).evidence
    assert (evidence[0, 2] == ABSENT_EVIDENCE).all()
    assert model.class_counts[2] == 1
    assert get_weights(model)["weights"][:3] == before["weights"]


@pytest.mark.parametrize("events_between", [1000, 10_000])
def test_three_workers_score_within_a_point_of_one(events_between):
    data = make_correlated_stream(60_000)
    assert evaluate_three_workers(*data, events_between)[0] > evaluate_model(*data)[0] - 1


def test_a_restart_from_deltas_restores_the_weights_exactly():
    X, y, kinds = make_drifting_stream()
    worker, restarted = (NaiveBayes(kinds, adaptive=True) for _ in range(2))
    for first in range(0, len(y), 750):
        batch = build_labelled_batch(worker, X[first : first + 750], y[first : first + 750])
        worker.learner.start_delta()
        worker.learner.process_batch(batch, SCORE | LEARN)
        restarted.learner.merge_delta(worker.learner.take_delta(), weight_share=1)
    assert get_weights(restarted) == get_weights(worker)
    actual, expected = (item.predict_proba_many(X[:100]) for item in (restarted, worker))
    np.testing.assert_allclose(actual, expected, atol=1e-7)
