"""The topics of every released format still open. Fixtures are never regenerated."""

from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from tests.support.broker import create_unique_settings
from tests.support.models import FEATURES

FIXTURES = Path(__file__).parents[1] / "fixtures" / "topics"
TOPICS = {"input": "format-fixture.events", "labels": "format-fixture.labels"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_group_resumes_from_stored_topics(create_worker_group, broker, version):
    """The fixture has a snapshot, deltas, 5 pending events and an early label, at offset 0. Format
    2 leaves that label in its topic, and also has corrections and a renamed class."""
    stored = msgspec.msgpack.decode((FIXTURES / f"v{version}.msgpack").read_bytes())
    kafka = create_unique_settings(broker, **TOPICS)
    worker_group = create_worker_group(
        kafka, features=FEATURES, model={"adaptive": True}, events={"label_wait": "9999w"}
    )
    for topic_partition, end in worker_group.admin.get_end_offsets(
        [*worker_group.list_partitions(kafka.input), *worker_group.list_partitions(kafka.labels)]
    ).items():
        worker_group.admin.trim(topic_partition, end)  # An earlier run may have used this broker.
    with closing(worker_group.client.create_writer()) as writer:
        for topic, name in ((kafka.model_log, "model"), (kafka.pending_log, "pending")):
            worker_group.admin.create(topic, 1, stored["config"])
            writer.send(topic, *zip(*stored[name], strict=True))
        writer.flush()
    model = worker_group.load_model()
    assert model.learned == 60
    assert model.predict_proba_one(stored["probe"]) == pytest.approx(stored["posterior"])
    if version > 1:
        worker_group.send([{"id": "early", "y": "late"}], kafka.labels)
    worker_group.send([{"id": "early", "size": 1}])
    worker_group.send([{"id": f"waiting{n}", "y": "late"} for n in range(5)], kafka.labels)
    worker_group.run_worker()
    model = worker_group.load_model()
    assert (model.learned, model.class_counts["late"]) == (66, 6)
