"""A group learns the lengths of its vectors from its first events."""

import numpy as np
import pandas as pd
import pytest

from stream_nb import NaiveBayes
from stream_nb.replay import replay
from tests.support.broker import CLIENTS, create_unique_settings

FEATURES = {"embedding": "gaussian", "x": "gaussian"}
EVENTS = [
    {"id": row, "embedding": vector, "x": row % 7, "y": "ab"[row % 2]}
    for row, vector in enumerate(np.random.default_rng(0).normal(size=(40, 768)).round(3).tolist())
]


def assert_learned_all(model):
    expected, table = NaiveBayes(FEATURES), pd.DataFrame(EVENTS)
    expected.learn_many(table, table["y"])
    scores = expected.joint_log_likelihood(EVENTS[0])
    assert model.joint_log_likelihood(EVENTS[0]) == pytest.approx(scores)


def test_workers_may_start_before_the_first_vector(create_worker_group, broker):
    kafka = create_unique_settings(broker, CLIENTS[0])
    group = create_worker_group(kafka, features=FEATURES, partitions=2, events={"explain": 1})
    group.run_worker()
    with group.run_worker_in_thread(), group.run_worker_in_thread():
        group.send(EVENTS[:30])
        group.wait_until_learned(30)
    group.send([EVENTS[0] | {"embedding": [0.5] * 769}, *EVENTS[30:]])
    group.run_worker()
    assert_learned_all(group.load_model())
    assert sorted(output["id"] for output in group.read_outputs()) == list(range(40))
    ((_, _, headers),) = group.read_rejects()
    assert "bad_length" in headers.values()


def test_a_replayed_model_gives_its_lengths(create_worker_group, broker, tmp_path):
    group = create_worker_group(create_unique_settings(broker, CLIENTS[0]), features=FEATURES)
    group.send(EVENTS)
    replay(settings=group.settings, end=25).model.save(tmp_path / "model")
    group.run_worker(from_model=tmp_path / "model")
    assert_learned_all(group.load_model())
