"""What holds for any stream, over a model with every kind of feature."""

import copy
import math
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from river.feature_extraction import BagOfWords

from stream_nb import NaiveBayes
from stream_nb.model import SCORE, build_batch
from tests.support.models import (
    EDGES,
    FEATURES,
    apply_decay,
    as_table,
    assert_alike,
    compute_reference_terms,
    compute_softmax,
    create_mixed_model,
    generate_mixed_events,
    process_singly,
    train_model,
)

property_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)
streams = st.builds(
    generate_mixed_events,
    st.integers(0, 150),
    st.integers(0, 10**6),
    classes=st.sampled_from(["ab", "abc", "abcdefghijk"]),
    weighted=st.booleans(),
    gaps=st.sampled_from([0, 0.15, 0.6]),
)
options = st.fixed_dictionaries(
    {
        "alpha": st.sampled_from([1.0, 0.01, 0.0]),
        "ddof": st.sampled_from([0, 1]),
        "prior": st.sampled_from(["learned", "uniform"]),
        "half_life": st.sampled_from([None, 2.3, 40]),
        "edges": st.sampled_from([EDGES, None]),
    }
)
cuts = st.lists(st.integers(0, 150), max_size=4)


def split_events(events, cuts):
    return [events[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@property_settings
@given(streams, options, cuts)
def test_any_batching_gives_the_same_posteriors(events, options, cuts):
    single, batched = create_mixed_model(**options), create_mixed_model(**options)
    for chunk in split_events(events, cuts):
        posteriors = batched.test_then_train(*as_table(chunk))
        np.testing.assert_allclose(posteriors, process_singly(single, chunk), atol=1e-12)
        assert list(posteriors.columns) == single.classes
    assert batched.to_bytes() == single.to_bytes()


@property_settings
@given(streams, options, cuts)
def test_any_split_merged_equals_one_pass(events, options, cuts):
    merged = create_mixed_model(**options)
    for chunk in split_events(events, cuts):
        merged.merge(train_model(create_mixed_model(**options), chunk))
    single_pass = train_model(create_mixed_model(**options), events)
    assert_alike(merged, single_pass)
    more = generate_mixed_events(20, seed=5)
    assert_alike(train_model(merged, more), train_model(single_pass, more))


@property_settings
@given(streams, options)
def test_saving_and_loading_changes_nothing(events, options):
    model = train_model(create_mixed_model(**options), events)
    loaded = NaiveBayes.from_bytes(model.to_bytes())
    assert loaded.to_bytes() == model.to_bytes()
    assert repr(loaded) == repr(model)
    assert_alike(loaded, model, tolerance=1e-10)
    more = generate_mixed_events(20, seed=5)
    assert_alike(train_model(loaded, more), train_model(model, more), tolerance=1e-10)


@property_settings
@given(streams, options)
def test_scoring_changes_nothing(events, options):
    model, probes = (
        train_model(create_mixed_model(**options), events),
        generate_mixed_events(10, seed=7),
    )
    probes.append(({"colour": "unheard", "tags": "never before " * 200}, None, 1))
    before = model.to_bytes()
    many = model.predict_proba_many(as_table(probes)[0])
    for (x, _, _), row in zip(probes, many.to_numpy(), strict=True):
        model.explain_one(x)
        assert [*model.predict_proba_one(x).values()] == approx(row)
    assert model.to_bytes() == before


@property_settings
@given(streams, options)
def test_explanations_add_up_to_the_posterior(events, options):
    model = train_model(create_mixed_model(**options), [*events, ({}, "a")])
    for x, _, _ in generate_mixed_events(10, seed=7):
        terms = model.explain_one(x)
        scores = {c: item["prior"] + sum(item["features"].values()) for c, item in terms.items()}
        assert scores == model.joint_log_likelihood(x)
        if max(scores.values()) == -math.inf:
            scores = {c: item["prior"] for c, item in terms.items()}
        assert compute_softmax(scores) == approx(model.predict_proba_one(x), abs=1e-6)


def test_margins_are_log_odds_against_the_second_best_class():
    model = train_model(create_mixed_model(), generate_mixed_events(200, classes="abcde"))
    probes = [x for x, _, _ in generate_mixed_events(40, seed=7, classes="abcde")]
    columns = {name: [x.get(name) for x in probes] for name in FEATURES}
    batch = build_batch(model._engine.schema, columns, len(probes), {})
    scored = model._engine.run(batch, SCORE, margins=True)
    for x, margins in zip(probes, scored.margins, strict=True):
        scores, terms = model.joint_log_likelihood(x), model.explain_one(x)
        second, best = (terms[c]["features"] for c in sorted(scores, key=scores.get)[-2:])
        assert margins == approx([best[name] - second[name] for name in FEATURES])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("half_life", "count"), [(None, 300), (1, 900), (3.7, 2500), (50, 5000), (1e9, 300)]
)
def test_every_kind_follows_its_plain_formula(half_life, count, weighted):
    events = generate_mixed_events(count, seed=count, weighted=weighted)
    model, history = (
        train_model(create_mixed_model(half_life=half_life), events),
        apply_decay(events, half_life),
    )
    weights = {c: sum(w for _, y, w in history if y == c) for c in model.classes}
    assert model.class_counts == approx(weights, rel=1e-9)
    for x, _, _ in generate_mixed_events(4, seed=1, gaps=0):
        explained = model.explain_one(x)
        for name, kind in FEATURES.items():
            feature_history = [(seen[name], y, w) for seen, y, w in history if name in seen]
            terms = {c: item["features"][name] for c, item in explained.items()}
            assert terms == approx(
                compute_reference_terms(kind, feature_history, x[name], model.classes), rel=1e-8
            )


def test_a_fully_decayed_class_can_be_learned_again():
    early, late = (
        generate_mixed_events(50, gaps=0),
        generate_mixed_events(3000, classes="ab", gaps=0),
    )
    model = train_model(create_mixed_model(half_life=1), early + late)
    assert model.class_counts["c"] == 0
    assert all(sum(model.predict_proba_one(x).values()) == approx(1) for x, _, _ in early)
    loaded = NaiveBayes.from_bytes(model.to_bytes())
    assert_alike(train_model(loaded, early), train_model(model, early))
    assert model.class_counts["c"] > 0


@property_settings
@given(st.integers(0, 10**6), st.sampled_from([0, 1e-6, 1]), st.sampled_from([None, 5, 60]))
def test_bernoulli_equals_the_sum_over_the_vocabulary(seed, alpha, half_life):
    rng = random.Random(seed)
    probabilities = {"always": 1.0} | {f"t{rank}": 1 / rank for rank in range(2, 120)}
    events = []
    for step in range(rng.randrange(1, 300)):
        # The common tokens change halfway, so tokens cross between rare and common both ways.
        suffix = "x" if step > 150 else ""
        tokens = [t + suffix * (t < "t5") for t, p in probabilities.items() if rng.random() <= p]
        events.append(({"x": tokens + tokens[:2]}, rng.choice("ab"), rng.choice([0.5, 1, 4])))
    model = train_model(NaiveBayes({"x": "bernoulli"}, alpha, half_life=half_life), events)
    history = [(x["x"], y, w) for x, y, w in apply_decay(events, half_life)]
    for tokens in ([], ["unknown"], *(x["x"] for x, _, _ in events[-3:])):
        terms = {c: item["features"]["x"] for c, item in model.explain_one({"x": tokens}).items()}
        expected = compute_reference_terms("bernoulli", history, tokens, model.classes, alpha)
        if max(expected.values()) == -math.inf:  # The best terms are those of a tiny alpha.
            assert -math.inf < max(terms.values()) < -400
        else:
            assert terms == approx(expected, rel=1e-7, abs=1e-9)


def count_tokens(text):
    """Uses tokenizer version 1, which follows river in every script."""
    one, many = NaiveBayes({0: "multinomial"}), NaiveBayes({0: "multinomial"})
    for model in (one, many):
        model.learner.set_tokenizer_version(1)
    one.learn_one({0: text}, "y")
    many.learn_many(np.array([[text]], object), ["y"])
    assert one.to_bytes() == many.to_bytes()
    table = one.describe(0)
    return Counter(dict(zip(table.values, table.counts[:, 0], strict=True)))


@settings(property_settings, max_examples=500)
@given(st.text(st.one_of(st.sampled_from("aB-_ 1\0Σİßé\u0301ǅﬁ²\ud800"), st.characters())))
def test_text_is_split_as_river_splits_it(text):
    assert count_tokens(text) == Counter(BagOfWords().transform_one(text))


def test_every_character_is_split_as_river_splits_it():
    codes = [*range(0x20100), *range(0x2F800, 0x2FA20), *range(0xE0000, 0xE0200)]
    text = " ".join(f"a{chr(code)}b {chr(code)}" for code in codes)
    assert count_tokens(text) == Counter(BagOfWords().transform_one(text))


def test_threads_can_share_a_model():
    model, event_lists = (
        create_mixed_model(),
        [generate_mixed_events(400, seed, classes="abcdefg") for seed in range(4)],
    )

    def process_events(events):
        for start in range(0, len(events), 40):
            model.test_then_train(*as_table(events[start : start + 20]))
            for x, y, w in events[start + 20 : start + 40]:
                model.learn_one(x, y, w)
                assert sum(model.predict_proba_one(x).values()) == approx(1)
            NaiveBayes.from_bytes(model.to_bytes())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(process_events, event_lists))
    assert_alike(
        model,
        train_model(create_mixed_model(), [event for events in event_lists for event in events]),
    )


@pytest.mark.parametrize(
    "copy_model", [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))]
)
def test_a_copy_is_independent(copy_model):
    model = train_model(create_mixed_model(), generate_mixed_events(30))
    before, other = model.to_bytes(), copy_model(model)
    assert other.to_bytes() == before
    train_model(other, generate_mixed_events(30))
    assert model.to_bytes() == before
