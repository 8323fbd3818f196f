"""Unlearning subtracts what learning added."""

import random
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from stream_nb import BadEvent, MultinomialNB, NaiveBayes
from stream_nb.model import COUNT, LEARN, SCORE, TRAIN, UNLEARN, Moments, Steps
from stream_nb.model.state.merging import export_adaptive_weights
from tests.support.models import (
    EDGES,
    as_batch,
    as_table,
    assert_alike,
    create_mixed_model,
    generate_mixed_events,
    train_model,
)


def assert_same_statistics(model, expected_model):
    assert model.class_counts == approx(expected_model.class_counts, rel=1e-9)
    order = [model.classes.index(label) for label in expected_model.classes]
    for name in model.kinds:
        actual, expected = model.describe(name), expected_model.describe(name)
        if isinstance(actual, Moments):
            assert not (actual.variance < 0).any()
            for field in ("weight", "mean", "variance"):
                values = getattr(actual, field)[order]
                np.testing.assert_allclose(values, getattr(expected, field), rtol=1e-9, atol=1e-9)
            continue
        assert (actual.counts >= 0).all()
        assert (sorted(actual.values), actual.distinct) == (
            sorted(expected.values),
            expected.distinct,
        )
        counts = actual.counts[[actual.values.index(value) for value in expected.values]]
        np.testing.assert_allclose(counts[:, order], expected.counts, rtol=1e-9)
        np.testing.assert_allclose(actual.totals[order], expected.totals, rtol=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_random_unlearning_matches_a_model_that_never_saw_the_events(seed):
    rng = random.Random(seed)
    options = {
        "edges": rng.choice([EDGES, None]),
        "alpha": rng.choice([1.0, 0.01]),
        "prior": rng.choice(["learned", "uniform"]),
    }
    classes = rng.choice(["ab", "abcdefghijklmnopqrs"])
    events = [
        (x | {"colour": f"rare{index}"} if index % 9 == 0 else x, y, w * rng.choice([1, 0.1]))
        for index, (x, y, w) in enumerate(
            generate_mixed_events(200, seed, classes=classes, weighted=True)
        )
    ]
    model, kept = create_mixed_model(**options), []
    for start in range(0, len(events), 25):
        kept += events[start : start + 25]
        train_model(model, events[start : start + 25])
        removed = [kept.pop(rng.randrange(len(kept))) for _ in range(rng.randrange(1, len(kept)))]
        if rng.random() < 0.5:
            model.unlearn_many(*as_table(removed))
        else:
            for event in removed:
                model.unlearn_one(*event)
        assert_same_statistics(model, train_model(create_mixed_model(**options), kept))
    assert_alike(model, train_model(create_mixed_model(**options), kept), tolerance=1e-9)


def test_a_model_that_unlearns_everything_is_new_again():
    events, later = generate_mixed_events(60), generate_mixed_events(40, seed=1, classes="xy")
    model = train_model(create_mixed_model(edges=None), events)
    model.unlearn_many(*as_table(events))
    assert (model.learned, model.classes, model.predict_proba_one(events[0][0])) == (0, [], {})
    assert_alike(
        train_model(model, later),
        train_model(create_mixed_model(edges=None), later),
        tolerance=1e-9,
    )


@pytest.mark.parametrize("options", [{}, {"half_life": 20}, {"adaptive": True}])
def test_events_that_were_never_learned_leave_a_valid_model(options):
    model = train_model(create_mixed_model(**options), generate_mixed_events(100))
    for event in generate_mixed_events(60, seed=1, classes="abz"):
        model.unlearn_one(*event)
        assert sum(model.predict_proba_one(event[0]).values()) == approx(1)
    loaded = NaiveBayes.from_bytes(model.to_bytes())  # Loading rejects a negative count.
    assert (loaded.describe("size").variance >= 0).all()


def test_an_invalid_row_unlearns_nothing():
    events = generate_mixed_events(20, gaps=0)
    model = train_model(create_mixed_model(), events)
    before = model.to_bytes()
    with pytest.raises(BadEvent, match="row 1"):
        model.unlearn_many(*as_table([events[0], ({"size": "large"}, "a", 1)]))
    assert model.to_bytes() == before


def test_a_token_preset_unlearns():
    model = train_model(MultinomialNB(), [({"hi": 1}, "ham"), ({"buy": 2}, "spam")])
    model.unlearn_one({"buy": 2}, "spam")
    assert (model.classes, model.n_terms) == (["ham"], 1)


@pytest.mark.parametrize("edges", [EDGES, None])
@pytest.mark.parametrize("half_life", [5, 60])
def test_the_decayed_weight_is_subtracted(half_life, edges):
    """An event whose features are all missing advances the decay, and counts only in the prior."""
    events = [event for event in generate_mixed_events(200, gaps=0.1) if event[1]]
    model = create_mixed_model(half_life=half_life, edges=edges)
    batch, rows = as_batch(model, events), np.arange(len(events) - 40, len(events), 3)
    ticks = model.learner.process_batch(batch, LEARN).learned_at
    model.learner.process_batch(replace(batch, learned_at=ticks).take(rows), UNLEARN)
    blanked = [({}, "blank", 1) if row in rows else event for row, event in enumerate(events)]
    expected = train_model(create_mixed_model(half_life=half_life, edges=edges), blanked)
    expected.learner.drop_classes(["blank"])
    assert model.learned == len(events) - len(rows)
    assert_same_statistics(model, expected)


def test_steps_move_a_row_to_another_class():
    events = generate_mixed_events(50, gaps=0)
    x = events[0][0]
    model = train_model(create_mixed_model(prior="uniform"), events)
    batch = as_batch(model, [(x, "wrong", 1), (x, "b", 1), (x, None, 1)])
    steps = Steps(np.array([0, 0, 1, 2]), np.array([LEARN, UNLEARN, LEARN, SCORE]))
    predictions = model.learner.process_batch(batch, steps)
    expected = train_model(create_mixed_model(prior="uniform"), [*events, (x, "b", 1)])
    assert_alike(model, expected, tolerance=1e-9)
    posterior = dict(zip(predictions.classes, predictions.posteriors[2], strict=True))
    assert posterior == approx(expected.predict_proba_one(x) | {"wrong": 0})


def test_counting_and_training_are_separate_actions():
    events = [event for event in generate_mixed_events(200) if event[1]]
    model, together = (
        train_model(create_mixed_model(adaptive=True), events[:100]) for _ in range(2)
    )
    batch, weights = as_batch(model, events[100:]), export_adaptive_weights(model._engine)
    no_evidence = np.empty((0, 0, 0), np.uint8)
    evidence = model.learner.process_batch(batch, SCORE | COUNT, evidence=no_evidence).evidence
    np.testing.assert_equal(export_adaptive_weights(model._engine), weights)
    model.learner.process_batch(batch, TRAIN, evidence=evidence)
    together.learner.process_batch(batch, LEARN, evidence=evidence)
    assert model.to_bytes() == together.to_bytes()
    assert model.learned == len(events)
