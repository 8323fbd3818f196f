"""Counts beyond the first block of classes are stored sparsely, and score by the same formula."""

import random

import pytest
from pytest import approx

from stream_nb import NaiveBayes
from tests.support.models import apply_decay, compute_reference_terms, train_model


@pytest.mark.parametrize("half_life", [None, 4])
@pytest.mark.parametrize("kind", ["categorical", "multinomial", "bernoulli", "complement"])
def test_sparse_counts_follow_the_plain_formula(kind, half_life):
    rng, events = random.Random(0), []
    for label in [*range(30), *rng.choices(range(30), k=170)]:
        tokens = [f"t{rng.choice([label, label // 2, 99, rng.randrange(60)])}" for _ in range(4)]
        events.append(({"x": tokens[0] if kind == "categorical" else tokens}, label, 1.0))
    model = train_model(NaiveBayes({"x": kind}, half_life=half_life), events)
    history = [(x["x"], y, w) for x, y, w in apply_decay(events, half_life)]
    for x, _, _ in events[::25]:
        terms = {c: item["features"]["x"] for c, item in model.explain_one(x).items()}
        assert terms == approx(compute_reference_terms(kind, history, x["x"], model.classes))
