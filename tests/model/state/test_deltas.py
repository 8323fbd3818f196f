"""A replica that merges a learner's deltas arrives at the same model."""

import random
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from stream_nb import NaiveBayes, UsageError
from stream_nb.model import LEARN, SCORE, TRAIN, UNLEARN, WARM_UP, Steps
from stream_nb.serialization import deserialize_content, serialize_content
from tests.support.models import (
    EDGES,
    as_batch,
    assert_alike,
    create_mixed_model,
    generate_mixed_events,
    train_model,
)


def create_pair(model):
    model.learner.start_delta()
    return model, NaiveBayes.from_bytes(model.to_bytes())


def send_delta(author, replica):
    if delta := author.learner.take_delta():
        replica.learner.merge_delta(deserialize_content(serialize_content(delta)), weight_share=1)


@pytest.mark.parametrize("options", [{}, {"half_life": 30}, {"adaptive": True}])
@pytest.mark.parametrize("edges", [EDGES, None])
@pytest.mark.parametrize("classes", ["ab", "abcdefghijklmnopqrs"])
def test_deltas_carry_learning_and_unlearning(classes, edges, options):
    rng = random.Random(0)
    author, replica = create_pair(create_mixed_model(edges=edges, **options))
    batch = as_batch(author, generate_mixed_events(240, classes=classes, weighted=True))
    learned_rows = []
    for start in range(0, len(batch), 30):
        steps = []
        for row in range(start, start + 30):
            steps.append((row, LEARN))
            learned_rows.append(row)
            if rng.random() < 0.4:
                steps.append((learned_rows.pop(rng.randrange(len(learned_rows))), UNLEARN))
        predictions = author.learner.process_batch(batch, Steps(*np.array(steps).T.copy()))
        batch = replace(batch, learned_at=predictions.learned_at)
        if rng.random() < 0.7:
            send_delta(author, replica)
    send_delta(author, replica)
    assert replica.learner.tick == author.learner.tick
    assert_alike(replica, author)


def test_a_delta_has_only_local_updates():
    (first, replica), (second, _) = (
        create_pair(create_mixed_model()),
        create_pair(create_mixed_model()),
    )
    events = generate_mixed_events(50)
    send_delta(train_model(second, generate_mixed_events(30, seed=1)), first)
    first.learner.process_batch(as_batch(first, events), SCORE)
    assert first.learner.take_delta() is None
    send_delta(train_model(first, events), replica)
    assert_alike(replica, train_model(create_mixed_model(), events))
    assert first.learner.take_delta() is None


def test_a_delta_carries_training_without_counting():
    events = generate_mixed_events(80)
    author, replica = create_pair(train_model(create_mixed_model(adaptive=True), events))
    author.learner.process_batch(as_batch(author, events), TRAIN)
    send_delta(author, replica)
    assert_alike(replica, author)


def test_unlearning_delays_final_edges_in_the_replica_too():
    events = [({"x": float(value)}, "ab"[value % 2], 1) for value in range(WARM_UP + 5)]
    author, replica = create_pair(train_model(NaiveBayes({"x": "binned"}), events[:-10]))
    for event in events[:20]:
        author.unlearn_one(*event)
    send_delta(train_model(author, events[-10:]), replica)
    assert replica.learner.provisional_edges_count == 1
    assert replica.describe("x").edges.tolist() == author.describe("x").edges.tolist()


@pytest.mark.parametrize("options", [{}, {"half_life": 30}, {"edges": None}])
@pytest.mark.parametrize(
    "mapping", [{"a": "z"}, {"a": "b"}, {"a": "b", "b": "a"}, {"c": "j", "k": "j"}]
)
def test_renaming_equals_learning_the_new_labels(mapping, options):
    events = generate_mixed_events(200, classes="abcdefghijk")
    author, replica = create_pair(train_model(create_mixed_model(**options), events[:100]))
    train_model(author, events[100:]).learner.rename_classes(mapping | {"absent": "a"})
    replica.learner.rename_classes(mapping)
    send_delta(author, replica)
    expected = train_model(
        create_mixed_model(**options), [(x, mapping.get(y, y), w) for x, y, w in events]
    )
    assert_alike(author, expected)
    assert_alike(replica, expected)


@pytest.mark.parametrize("edges", [EDGES, None])
def test_dropping_equals_never_learning_the_class(edges):
    events = [*generate_mixed_events(100), ({"colour": "only", "tags": "only"}, "b", 1)]
    model = train_model(create_mixed_model(edges=edges), events)
    model.learner.drop_classes(["b", "absent"])
    expected = train_model(
        create_mixed_model(edges=edges), [event for event in events if event[1] != "b"]
    )
    for x, _, _ in events[-20:]:
        assert model.predict_proba_one(x) == approx(expected.predict_proba_one(x))


def test_renaming_keeps_the_adaptive_weights():
    events = generate_mixed_events(200)
    model = train_model(create_mixed_model(adaptive=True), events)
    before = model.predict_proba_one(events[0][0])
    model.learner.rename_classes({"a": "z"})
    assert model.predict_proba_one(events[0][0])["z"] == approx(before["a"])


def test_a_peer_delta_does_not_revive_a_dropped_class():
    author, replica = create_pair(train_model(create_mixed_model(), generate_mixed_events(50)))
    replica.learner.drop_classes(["c"])
    send_delta(train_model(author, generate_mixed_events(10, classes="ab")), replica)
    assert sorted(replica.classes) == ["a", "b"]


@pytest.mark.parametrize("label", [None, "", "n" * 257])
def test_a_class_cannot_be_renamed_to_an_invalid_label(label):
    with pytest.raises(UsageError, match="rename"):
        train_model(create_mixed_model(), generate_mixed_events(9)).learner.rename_classes(
            {"a": label}
        )
