"""State is never lost, doubled or mixed in silence, and no single input stops a worker."""

import gc
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from stream_nb import BadModel, processor
from stream_nb.cli import app
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka.clients.interface import RecoverableKafkaError
from stream_nb.logs import entries
from stream_nb.processor.task import StreamTask
from stream_nb.records import TopicPartition
from stream_nb.replay import replay
from tests.support.broker import create_unique_settings
from tests.support.clients import wait_until
from tests.support.workers import generate_events


@pytest.fixture
def single_group(create_worker_group, broker):
    """For behaviour that does not depend on the client."""
    return create_worker_group(create_unique_settings(broker, "kafka-python"))


def delete_topic(worker_group, topic):
    admin = AdminClient({"bootstrap.servers": worker_group.kafka.bootstrap_servers})
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: worker_group.admin.describe(topic) is None)


def test_a_deleted_model_is_refused_until_an_export_restores_it(single_group, tmp_path):
    single_group.send(generate_events(30))
    single_group.run_worker()
    single_group.load_model().save(tmp_path / "backup.nb")
    delete_topic(single_group, single_group.kafka.model_log)
    single_group.send(generate_events(5, first=30))
    for _ in range(2):
        with pytest.raises(
            StreamNBError, match="was deleted; restore an export with `run --from-model`"
        ):
            single_group.run_worker()
    single_group.run_worker(from_model=tmp_path / "backup.nb")
    assert single_group.load_model().learned == len(single_group.read_outputs()) == 35


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_merged_replays_are_not_learned_again(single_group, tmp_path, order):
    single_group.send(generate_events(60))
    ranges = [{"end": "0:20"}, {"start": "0:20", "end": "0:50"}]
    first, second = (
        replay(settings=single_group.settings, **ranges[index]).model for index in order
    )
    first.merge(second)
    with pytest.raises(BadModel, match="both models learned offsets"):
        first.merge(second)
    first.save(tmp_path / "merged.nb")
    single_group.run_worker(from_model=tmp_path / "merged.nb")
    assert (single_group.load_model().learned, len(single_group.read_outputs())) == (60, 10)


def test_a_model_from_a_file_says_where_it_starts_and_must_have_the_same_label(
    single_group, tmp_path, caplog
):
    path, events = tmp_path / "events.jsonl", generate_events(20)
    path.write_text("\n".join(json.dumps(event | {"other": "x"}) for event in events))
    replay(path, settings=single_group.settings, label="other").model.save(tmp_path / "other.nb")
    with pytest.raises(UsageError, match="predicts the field 'other', not 'y'"):
        single_group.run_worker(from_model=tmp_path / "other.nb")
    replay(path, settings=single_group.settings).model.save(tmp_path / "file.nb")
    single_group.run_worker(from_model=tmp_path / "file.nb")
    assert f"has no offsets of {single_group.kafka.input}, so the group starts at" in caplog.text


def test_another_groups_model_topic_is_no_output_and_survives_foreign_records(
    single_group, create_worker_group, broker
):
    single_group.send(generate_events(10))
    single_group.run_worker()
    intruder = create_worker_group(
        create_unique_settings(broker, output=single_group.kafka.model_log)
    )
    with pytest.raises(UsageError, match=f"internal topic of group {single_group.kafka.group}"):
        intruder.run_worker()
    single_group.send(
        [(None, b"{}"), (b"a b c d", b"{}"), (b"\xff", None)], single_group.kafka.model_log
    )
    single_group.send(generate_events(5, first=10))
    single_group.run_worker()
    assert single_group.load_model().learned == 15


def test_a_snapshot_needs_no_transaction_and_a_partial_one_is_ignored(single_group, monkeypatch):
    monkeypatch.setattr(entries, "LOG_CHUNK_BYTES", 100)
    log_partition = TopicPartition(single_group.kafka.model_log, 0)
    single_group.admin.create(log_partition.topic, 1, {"retention.ms": "-1"})
    single_group.send([(b"snapshot@0 0123456789abcdef 0 9", b"cut short")], log_partition.topic)
    single_group.send(generate_events(10))
    single_group.run_worker()
    keys = [
        (offset, key)
        for records in single_group.read_batches(log_partition.topic)
        for offset, key in zip(records.offsets, records.keys, strict=True)
    ]
    first_delta = next(
        index for index, (_, key) in enumerate(keys) if not key.startswith(b"snapshot")
    )
    assert keys[first_delta][0] == first_delta > 3  # No transaction marker precedes it.
    assert single_group.load_model().learned == 10


def test_a_compacted_output_is_refused_at_start(single_group):
    single_group.admin.create(single_group.kafka.output, 1, {"cleanup.policy": "compact"})
    with pytest.raises(UsageError, match="compacted topic refuses records without a key"):
        single_group.run_worker()


def test_topics_with_a_small_message_limit_work(create_worker_group, kafka_settings, tmp_path):
    worker_group = create_worker_group(kafka_settings)
    delete_topic(worker_group, kafka_settings.input)
    for topic in (kafka_settings.input, kafka_settings.output):
        worker_group.admin.create(topic, 1, {"max.message.bytes": str(2**15)})
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, generate_events(3_000))))
    assert (
        CliRunner().invoke(app, ["produce", str(path), "-c", str(worker_group.path)]).exit_code == 0
    )
    worker_group.run_worker()
    assert len(worker_group.read_outputs()) == 3_000


def test_rejecting_every_message_is_a_failure(single_group):
    single_group.send([{"id": "a", "amuont": 1}] * 3)
    with pytest.raises(StreamNBError, match="all 3 events were rejected"):
        single_group.run_worker()
    assert len(single_group.read_rejects()) == 3


def test_skipped_events_are_counted_and_copied_nowhere(single_group):
    single_group.send(generate_events(10))
    single_group.run_worker(prepare=lambda event: event if event["id"] < "e4" else None)
    windows = map(json.loads, single_group.read_values(single_group.kafka.metrics))
    assert sum(window.get("tombstones", 0) for window in windows) == 6
    assert (len(single_group.read_outputs()), single_group.read_rejects()) == (4, [])


def test_a_worker_runs_in_a_thread_without_a_stop_event(single_group):
    single_group.send(generate_events(5))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(processor.run, single_group.settings, until_end=True).result()
    assert len(single_group.read_outputs()) == 5


def test_a_failed_task_is_freed_before_the_next_is_restored(single_group, monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "stream_nb")  # A captured warning would keep its exception.
    task_counts, commit = [], StreamTask.commit

    def fail_twice(task, **options):
        task_counts.append(sum(type(instance) is StreamTask for instance in gc.get_objects()))
        if len(task_counts) <= 2:
            task.cycle = task
            raise RecoverableKafkaError("injected")
        commit(task, **options)

    monkeypatch.setattr(StreamTask, "commit", fail_twice)
    single_group.send(generate_events(5))
    single_group.run_worker()
    assert len(task_counts) > 2
    assert len(set(task_counts)) == 1


@pytest.mark.parametrize("option", [{"message.max.bytes": 10_000_000}, {"log_level": 3}])
def test_librdkafka_options_that_interact_with_ours_work(create_worker_group, broker, option):
    worker_group = create_worker_group(create_unique_settings(broker))
    kafka = type(worker_group.kafka)(**worker_group.kafka.model_dump() | {"options": option})
    worker_group.settings = worker_group.settings.model_copy(update={"kafka": kafka})
    worker_group.send(generate_events(5))
    worker_group.run_worker()
    assert len(worker_group.read_outputs()) == 5
