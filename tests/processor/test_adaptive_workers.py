import re

import numpy as np
import pytest

from stream_nb import NaiveBayes
from tests.support.broker import create_unique_settings
from tests.support.clients import wait_until

pytestmark = pytest.mark.cluster

FEATURES = {"a": "gaussian", "b": "gaussian", "left": "categorical", "right": "categorical"}
CHUNK_SIZE, CHUNK_COUNT = 3_000, 10


def generate_events(count):
    """The class shows only in a correlation and in an exclusive or."""
    rng = np.random.default_rng(0)
    y, left = rng.integers(2, size=(2, count))
    a, right = rng.normal(size=count), left ^ y ^ (rng.random(count) < 0.2)
    b = (2 * y - 1) * a + rng.normal(size=count)
    rows = zip(range(count), *(column.tolist() for column in (a, b, left, right, y)), strict=True)
    return [dict(zip(["id", *FEATURES, "y"], row, strict=True)) for row in rows]


def has_one_partition(worker):
    assignments = re.findall(r"Assigned (.*)", worker.log.read_text())
    return bool(assignments and re.fullmatch(r"partitions \d", assignments[-1]))


def test_three_workers_are_within_a_point_of_one(create_worker_group, broker):
    events = generate_events(CHUNK_SIZE * CHUNK_COUNT)
    single_model, correct_count = NaiveBayes(FEATURES, adaptive=True), 0
    for event in events:
        correct_count += single_model.predict_one(event) == event["y"]
        single_model.learn_one(event, event["y"])

    group = create_worker_group(
        create_unique_settings(broker), features=FEATURES, partitions=3, model={"adaptive": True}
    )
    workers = [group.start_worker() for _ in range(3)]
    wait_until(lambda: all(map(has_one_partition, workers)), timeout=200)
    for end in range(CHUNK_SIZE, len(events) + 1, CHUNK_SIZE):
        group.send(events[end - CHUNK_SIZE : end])
        group.wait_until_learned(end)
    outputs = group.read_outputs()
    assert len(outputs) == len(events)
    group_count = sum(output["prediction"] == str(events[output["id"]]["y"]) for output in outputs)
    assert group_count / len(events) > correct_count / len(events) - 0.01 > 0.8
