"""The model log: sharing between workers, snapshots, and learning each event once."""

import logging
import threading
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import AdminClient

from stream_nb import NaiveBayes
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka.clients.interface import OffsetOutOfRangeError
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs import entries, snapshots
from stream_nb.logs.model_log import ModelLog
from stream_nb.processor.group import GroupContext
from stream_nb.processor.transaction import TransactionManager
from stream_nb.records import TopicPartition
from stream_nb.sources.seed import create_initial_model
from tests.support.broker import create_unique_settings
from tests.support.clients import wait_until
from tests.support.workers import MIXED_FEATURES, generate_events


def create_confluent_admin(worker_group):
    return AdminClient({"bootstrap.servers": worker_group.kafka.bootstrap_servers})


def test_workers_join_and_leave_and_agree_on_one_model(create_worker_group, kafka_settings):
    features = MIXED_FEATURES | {"b": "binned"}
    worker_group = create_worker_group(kafka_settings, features=features, partitions=2)
    events = generate_events(9_000)
    with worker_group.run_worker_in_thread(), worker_group.run_worker_in_thread():
        worker_group.send(events[:3_000])
        worker_group.wait_until_learned(3_000)
        with worker_group.run_worker_in_thread():  # One more than there are partitions.
            worker_group.send(events[3_000:6_000])
            worker_group.wait_until_learned(6_000)
        worker_group.admin.add_partitions(worker_group.kafka.input, 3)
        worker_group.send(events[6_000:])
        worker_group.wait_until_learned(9_000)

        def are_workers_synchronized():
            worker_group.send([{"id": f"probe{n}", "a": 0} for n in range(12)])
            last = {
                output["partition"]: output["learned"] for output in worker_group.read_outputs()
            }
            return last == dict.fromkeys(range(3), 9_000)

        wait_until(are_workers_synchronized)
    ids = [output["id"] for output in worker_group.read_outputs() if output["label"]]
    assert sorted(ids) == sorted(event["id"] for event in events)
    actual = worker_group.load_model()
    expected = NaiveBayes(features, edges={"b": actual.describe("b").edges.tolist()})
    for event in events:
        expected.learn_one(event, event["y"])
    for event in events[:9]:
        assert actual.predict_proba_one(event) == pytest.approx(expected.predict_proba_one(event))


def test_snapshots_trim_the_log_under_a_stalled_reader(worker_group, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_ENTRIES", 2)
    monkeypatch.setattr(snapshots, "TRIM_DELAY_SECONDS", 0)
    monkeypatch.setattr(entries, "LOG_CHUNK_BYTES", 700)
    topic_partition, sent = TopicPartition(worker_group.kafka.model_log, 0), []

    def send_batch():
        sent.extend(events := generate_events(200, seed=len(sent), first=len(sent)))
        worker_group.send(events)
        worker_group.wait_until_learned(len(sent))

    with (
        worker_group.run_worker_in_thread(),
        closing(worker_group.client.create_reader()) as reader,
    ):
        send_batch()
        stalled = ModelLog(topic_partition.topic, worker_group.admin, reader)
        stalled.restore(WaitMonitor())
        reader.pause([topic_partition])
        wait_until(
            lambda: (
                worker_group.admin.get_start_offsets([topic_partition])[topic_partition]
                > stalled.position
            ),
            send_batch,
            90,
        )
        send_batch()
        reader.resume([topic_partition])
        with pytest.raises(OffsetOutOfRangeError):
            stalled.read_to_end(WaitMonitor())
        stalled.restore(WaitMonitor())
    assert stalled.learner.learned == len(sent)
    expected = np.mean([event["a"] for event in sent])
    assert stalled.learner.describe("a").overall_mean == pytest.approx(expected, rel=1e-12)
    worker_group.run_worker()
    assert len(worker_group.read_outputs()) == len(sent)


@pytest.mark.parametrize("scenario", ["expired", "reset"])
def test_lost_group_offsets_cause_no_double_learning(worker_group, scenario):
    worker_group.send(generate_events(50))
    worker_group.run_worker()
    admin, group = create_confluent_admin(worker_group), worker_group.kafka.group
    if scenario == "expired":
        admin.delete_consumer_groups([group])[group].result()
    else:
        start = ConsumerGroupTopicPartitions(
            group, [ClientPartition(worker_group.kafka.input, 0, 0)]
        )
        admin.alter_consumer_group_offsets([start])[group].result()
    worker_group.send(generate_events(10, first=50))
    worker_group.run_worker()
    assert worker_group.load_model().learned == len(worker_group.read_outputs()) == 60


def test_input_lost_to_retention_is_reported(worker_group, caplog):
    worker_group.send(generate_events(10))
    worker_group.run_worker()
    worker_group.send(generate_events(20, first=10))
    worker_group.admin.trim(TopicPartition(worker_group.kafka.input, 0), 25)
    with caplog.at_level(logging.ERROR):
        worker_group.run_worker()
    assert "offsets 10 to 24 were deleted before they were read" in caplog.text
    assert worker_group.load_model().learned == 15


def test_a_recreated_input_topic_is_rejected(worker_group):
    worker_group.send(generate_events(10))
    worker_group.run_worker()
    admin = create_confluent_admin(worker_group)
    admin.delete_topics([worker_group.kafka.input])[worker_group.kafka.input].result()
    wait_until(lambda: worker_group.admin.describe(worker_group.kafka.input) is None)
    worker_group.admin.create(worker_group.kafka.input, 1, {})
    worker_group.send(generate_events(30))
    with pytest.raises(StreamNBError, match="re-created"):
        worker_group.run_worker()


def test_incompatible_settings_are_rejected_by_name(worker_group, create_worker_group):
    worker_group.run_worker()
    changed = create_worker_group(
        worker_group.kafka, features=MIXED_FEATURES | {"a": "binned"}, model={"alpha": 2.0}
    )
    with pytest.raises(UsageError, match="--from-model") as raised:
        changed.run_worker()
    assert "features.a is 'binned' in the settings but 'gaussian' in the model" in str(raised.value)
    assert "model.alpha is 2.0 in the settings but 1.0 in the model" in str(raised.value)


def test_from_model_seeds_a_group_once_and_resumes_after_it(
    worker_group, create_worker_group, tmp_path
):
    worker_group.send(generate_events(100))
    worker_group.run_worker()
    worker_group.load_model().save(seed := tmp_path / "seed.nb")
    worker_group.send(generate_events(30, first=100))
    kafka = create_unique_settings(
        worker_group.kafka.bootstrap_servers,
        worker_group.kafka.client,
        input=worker_group.kafka.input,
    )
    seeded_group = create_worker_group(
        kafka, features=MIXED_FEATURES | {"new": "gaussian"}, model={"alpha": 0.5}
    )
    with (
        seeded_group.run_worker_in_thread(from_model=seed),
        seeded_group.run_worker_in_thread(from_model=seed),
    ):
        seeded_group.wait_until_learned(130)
    seeded_group.run_worker(from_model=seed)
    assert [output["learned"] for output in seeded_group.read_outputs()] == list(range(100, 130))
    assert (seeded_group.load_model().learned, seeded_group.load_model().alpha) == (130, 0.5)


def test_a_commit_is_fenced_by_the_generation_that_did_its_work(worker_group):
    """The commit runs concurrently with the next poll, which may start a new generation."""
    member, generations, released = (
        SimpleNamespace(generation="old", get_lag=lambda: 0, get_positions=dict),
        [],
        threading.Event(),
    )
    with closing(GroupContext(worker_group.settings, None, True)) as group:
        group.producer._writer.commit = lambda *arguments: (
            released.wait(),
            generations.append(arguments[0]),
        )
        monitor, learner = (
            Mock(**{"close_window.return_value": []}),
            create_initial_model(worker_group.settings),
        )
        group.prepare_topics()
        transaction = TransactionManager(group, member, monitor, learner, None, [], {})
        transaction.commit({})
        member.generation = "new"
        released.set()
        transaction.wait_for_commit()
    assert generations == ["old"]
