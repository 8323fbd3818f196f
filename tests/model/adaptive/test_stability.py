"""New classes, sorted input and untrained weights."""

from copy import deepcopy

import numpy as np
import polars as pl
import pytest

from benchmarks.accuracy import build_labelled_batch
from stream_nb import NaiveBayes
from stream_nb.model import COUNT, SCORE

CLASS_COUNT = 60


def generate_intents(row_count, seed=0):
    """Short texts of frequent shared words and a few keywords, in classes of unequal size."""
    rng = np.random.default_rng(0)
    keywords, sizes = rng.integers(400, size=(CLASS_COUNT, 12)), rng.uniform(1, 3, CLASS_COUNT)
    rng, frequencies = np.random.default_rng(seed + 1), 1 / np.arange(1, 1501)
    y = rng.choice(CLASS_COUNT, row_count, p=sizes / sizes.sum())
    shared = rng.choice(1500, (row_count, 9), p=frequencies / frequencies.sum())
    own = keywords[y[:, None], rng.integers(12, size=(row_count, 2))] + 100
    texts = [" ".join(f"w{word}" for word in row) for row in np.hstack([shared, own])]
    return pl.DataFrame({"text": texts}), y


def generate_clusters(row_count, seed=0):
    centres = 1.2 * np.random.default_rng(0).normal(size=(CLASS_COUNT, 10))
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(CLASS_COUNT, size=row_count)
    return pl.DataFrame(centres[y] + rng.normal(size=(row_count, 10))), y


def train_model(X, y, **options):
    model = NaiveBayes(**{"adaptive": True} | options)
    model.learn_many(X, y)
    return model


def compute_accuracy(model, X, y):
    return (model.predict_many(X).to_numpy() == y).mean()


each_generator = pytest.mark.parametrize("generate", [generate_intents, generate_clusters])


@each_generator
def test_a_few_events_of_a_new_class_do_not_take_over(generate):
    X, y = generate(4005)
    model, held_out = train_model(X[:4000], y[:4000]), generate(2000, seed=1)
    expected = compute_accuracy(model, *held_out)
    for count in (1, 5):
        changed = deepcopy(model)
        changed.learn_many(X[-count:], [CLASS_COUNT] * count)
        assert compute_accuracy(changed, *held_out) > expected - 0.01


@each_generator
@pytest.mark.parametrize("mistyped_rows", [[], [1000, 2000]])
def test_a_model_of_sorted_rows_generalizes_like_the_plain_one(generate, mistyped_rows):
    X, y = generate(4000)
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    y[mistyped_rows] = 0
    held_out = generate(1000, seed=1)
    plain_accuracy = compute_accuracy(train_model(X, y, adaptive=False), *held_out)
    assert compute_accuracy(train_model(X, y), *held_out) > plain_accuracy - 0.05


def test_a_new_class_is_recognized_from_twenty_texts():
    X, y = generate_intents(8000)
    old_rows, new_rows = np.flatnonzero(y[:5000] != 0), np.flatnonzero(y == 0)
    rows = np.append(old_rows, new_rows[:20])
    assert compute_accuracy(train_model(X[rows], y[rows]), X[new_rows[20:]], 0) >= 0.47


@each_generator
def test_a_class_that_joins_the_stream_has_at_least_the_plain_models_recall(generate):
    X, y = generate(8000)
    old_rows, new_rows = np.flatnonzero(y[:5000] != 0), np.flatnonzero(y == 0)
    rows = np.insert(old_rows, np.arange(-1000, 0, 50), new_rows[:20])
    recall, plain_recall = (
        compute_accuracy(train_model(X[rows], y[rows], adaptive=adaptive), X[new_rows[20:]], 0)
        for adaptive in (True, False)
    )
    assert recall >= max(plain_recall, 0.4)


def test_untrained_weights_keep_the_rate_of_a_rare_class():
    """With `default_label`, events are counted long before any of them trains the weights."""
    rng, row_count = np.random.default_rng(0), 40_000
    y = (rng.random(row_count) < 0.003).astype(int)
    X = pl.DataFrame(
        {
            "amount": rng.lognormal(3 + 1.5 * y),
            "merchant": rng.zipf(1.3, row_count).astype(str),
            "channel": np.where(rng.random(row_count) < 0.2 + 0.7 * y, "online", "shop"),
        }
    )
    model = NaiveBayes(
        {"amount": "binned", "merchant": "categorical", "channel": "categorical"}, adaptive=True
    )
    posteriors = model.learner.process_batch(
        build_labelled_batch(model, X, y), SCORE | COUNT
    ).posteriors
    probabilities, y = posteriors[10_000:, 1], y[10_000:]
    assert 0.7 < probabilities.mean() / y.mean() < 1.4
    assert probabilities[y == 1].mean() > 2 * probabilities[y == 0].mean()
