"""Database changes in Debezium's envelope, with no labels topic."""

import json

from stream_nb.replay import replay
from tests.support.broker import create_unique_settings


def create_change(row_id, operation, row):
    return b'{"id": %d}' % row_id, json.dumps(
        {"op": operation, "before": {}, "after": row}
    ).encode()


def test_a_row_is_one_example_across_a_restart(create_worker_group, broker):
    worker_group = create_worker_group(
        create_unique_settings(broker, "kafka-python"),
        features={"a": "gaussian"},
        events={"id": "$key", "envelope": "debezium"},
    )
    worker_group.send([create_change(n, "c", {"a": n, "y": "ok"}) for n in (1, 2, 3)])
    worker_group.run_worker()
    worker_group.send(
        [
            create_change(1, "u", {"a": 10, "y": "fraud"}),
            create_change(2, "u", {"a": 5, "y": "ok"}),
            create_change(3, "d", None),
            (b'{"id": 3}', None),
        ]
    )
    worker_group.run_worker()

    assert [output["id"] for output in worker_group.read_outputs()] == [1, 2, 3, 1, 2]
    assert worker_group.read_rejects() == []
    for model in (worker_group.load_model(), replay(settings=worker_group.settings).model):
        assert model.class_counts == {"ok": 2, "fraud": 1}
        assert model.describe("a").mean.tolist() == [4, 10]
