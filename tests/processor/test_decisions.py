import json

import pytest

from stream_nb.replay import Trial
from stream_nb.replay.runner import run_trials
from stream_nb.sources.base import open_source
from tests.support.broker import create_unique_settings
from tests.support.workers import generate_events

DECISION = {
    "positive_label": "c1",
    "target_precision": 0.8,
    "min_confidence": 0.6,
    "audit_fraction": 0.1,
}


@pytest.mark.parametrize("restart_count", [0, 3])
def test_run_makes_the_decisions_of_replay(create_worker_group, broker, tmp_path, restart_count):
    group = create_worker_group(
        create_unique_settings(broker, "confluent"),
        features={"a": "gaussian", "b": "gaussian"},
        decision=DECISION,
    )
    event_count = 4_000 // (restart_count + 1)
    for first in range(0, 4_000, event_count):
        group.send(generate_events(event_count, seed=first, first=first))
        group.run_worker()
    with open_source(settings=group.settings) as source:
        run_trials(source, [Trial(source, {})], tmp_path / "out.jsonl")

    replayed = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    outputs = group.read_outputs()
    for name in "prediction", "needs_review":
        assert [output.get(name) for output in outputs] == [row.get(name) for row in replayed]
    overruled = [
        output
        for output in outputs[1:]
        if output["prediction"] != max(output["posterior"], key=output["posterior"].get)
    ]
    assert len(overruled) > 100
