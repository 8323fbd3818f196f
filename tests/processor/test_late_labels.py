"""Late labels through Kafka."""

import time
from collections import Counter
from contextlib import closing, suppress
from types import SimpleNamespace

import msgspec
import pytest

from stream_nb import NaiveBayes
from stream_nb.definitions.timestamps import DAY_MS, get_time_ms
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.labels import ordering
from stream_nb.labels.table import ENTRY
from stream_nb.logs import pending_log
from stream_nb.processor import input_reader
from stream_nb.records import TopicPartition
from stream_nb.replay import replay
from tests.support.clients import wait_until
from tests.support.workers import MIXED_FEATURES, generate_events


def split_labels(events):
    labels = [{"id": event["id"], "y": event["y"]} for event in events]
    return [
        {name: value for name, value in event.items() if name != "y"} for event in events
    ], labels


def count_learned(worker_group):
    with suppress(StreamNBError):
        return worker_group.load_model().learned
    return 0


def count_pending(worker_group):
    with suppress(StreamNBError):
        blocks = worker_group.load_model().learner.pending_events
        return sum(len(block["entries"]) for block in blocks) // ENTRY.itemsize


def assert_equals_one_pass(model, events, features=MIXED_FEATURES):
    expected = NaiveBayes(features)
    for event in events:
        expected.learn_one(event, event["y"])
    assert model.learned == expected.learned
    assert model.class_counts == pytest.approx(expected.class_counts)
    for event in generate_events(20, 99):
        assert model.predict_proba_one(event) == pytest.approx(
            expected.predict_proba_one(event), abs=1e-9
        )


def test_pending_events_and_early_labels_survive_restarts(create_worker_group, late_settings):
    worker_group = create_worker_group(late_settings, partitions=2, model={"adaptive": True})
    events = generate_events(300)
    unlabelled, labels = split_labels(events)
    worker_group.send(unlabelled[:200])
    worker_group.send([*labels[:50], *labels[250:], {"id": "e1"}], worker_group.kafka.labels)
    worker_group.run_worker()
    assert worker_group.load_model().learned == 50
    worker_group.send(unlabelled[200:])
    worker_group.send(labels[:250], worker_group.kafka.labels)  # The first 50 again.
    worker_group.run_worker()
    model = worker_group.load_model()
    assert (model.learned, len(worker_group.read_outputs())) == (300, 300)
    expected = sum(event["a"] for event in events) / 300
    assert model.describe("a").overall_mean == pytest.approx(expected)
    assert [
        (headers["code"], headers["topic"]) for _, _, headers in worker_group.read_rejects()
    ] == [("bad_label", worker_group.kafka.labels)]


def test_an_expired_event_gets_the_default_label_on_an_idle_partition(
    create_worker_group, late_settings
):
    worker_group = create_worker_group(
        late_settings, events={"default_label": "good", "label_wait": "2s"}
    )
    worker_group.send([{"id": 1, "y": "fraud"}], worker_group.kafka.labels)
    worker_group.send([{"id": 1, "a": 1}, {"id": 2, "a": 2}])
    with worker_group.run_worker_in_thread():
        wait_until(
            lambda: count_pending(worker_group) == 0 < count_learned(worker_group), timeout=90
        )
    worker_group.run_worker()
    assert worker_group.load_model().class_counts == {"fraud": 1, "good": 1}


def test_label_wait_includes_downtime(create_worker_group, late_settings, monkeypatch):
    worker_group = create_worker_group(
        late_settings, events={"default_label": "good", "label_wait": "1h"}
    )
    worker_group.send([{"id": 1, "a": 1}])
    worker_group.run_worker()
    tomorrow = SimpleNamespace(time=lambda: time.time() + 86_400, monotonic=time.monotonic)
    for module in (input_reader, pending_log):
        monkeypatch.setattr(module, "time", tomorrow)
    monkeypatch.setattr(ordering, "get_time_ms", lambda: get_time_ms() + DAY_MS)
    assert count_pending(worker_group) == 1
    with worker_group.run_worker_in_thread():
        wait_until(lambda: count_pending(worker_group) == 0, timeout=30)
    assert worker_group.load_model().class_counts == {"good": 1}


def test_a_backlog_is_joined_in_timestamp_order(create_worker_group, late_settings):
    worker_group = create_worker_group(
        late_settings, events={"default_label": "missed", "max_pending": 20}
    )
    start_timestamp = get_time_ms() - 10**6
    with closing(worker_group.client.create_writer()) as writer:
        topics = (worker_group.kafka.input, worker_group.kafka.labels)
        for delay, topic, messages in zip(
            (0, 50), topics, split_labels(generate_events(15_000)), strict=True
        ):
            for n, message in enumerate(messages):
                clock_skew = 3 * 10**6 if n == 7_001 else 0
                timestamp = start_timestamp + 10 * n + delay + clock_skew
                writer.send(topic, [None], [msgspec.json.encode(message)], timestamps=[timestamp])
        writer.flush()
    worker_group.run_worker()
    model = worker_group.load_model()
    assert (model.learned, "missed" in model.classes) == (15_000, False)


@pytest.mark.cluster
def test_a_backlog_is_joined_by_event_time(create_worker_group, late_settings):
    events = {"default_label": "missed", "label_wait": "1m", "timestamp": "ts"}
    worker_group = create_worker_group(late_settings, partitions=2, events=events)
    for topic, delay, messages in zip(
        (worker_group.kafka.input, worker_group.kafka.labels),
        (0, 30),
        split_labels(generate_events(3_000)),
        strict=True,
    ):
        worker_group.send(
            [message | {"ts": 1_700_000_000 + n + delay} for n, message in enumerate(messages)],
            topic,
        )
    worker_group.run_worker()
    for model in worker_group.load_model(), replay(settings=worker_group.settings).model:
        assert_equals_one_pass(model, generate_events(3_000))
    assert 55 < count_pending(worker_group) < 65


def test_an_ended_wait_is_trimmed_on_a_quiet_topic(create_worker_group, late_settings, monkeypatch):
    monkeypatch.setattr(pending_log, "TRIM_INTERVAL_SECONDS", 0.2)
    worker_group = create_worker_group(late_settings, events={"label_wait": "2s"})
    worker_group.send([{"id": 1, "note": "confidential"}])
    worker_group.run_worker()

    def has_text():
        with suppress(StreamNBError):  # The trim overtook the read.
            return any(
                b"confidential" in value
                for value in worker_group.read_values(worker_group.kafka.pending_log)
            )
        return True

    assert has_text()
    with worker_group.run_worker_in_thread():
        wait_until(lambda: not has_text(), timeout=30)


@pytest.mark.cluster
def test_labels_find_their_events_in_any_partition(create_worker_group, late_settings):
    worker_group = create_worker_group(late_settings, partitions=3, events={"default_label": "c0"})
    worker_group.admin.add_partitions(worker_group.kafka.labels, 4)
    events = generate_events(900)
    unlabelled, labels = split_labels(events)
    labels = [label for label in labels if label["y"] != "c0"]
    workers = [worker_group.start_worker() for _ in range(2)]
    wait_until(lambda: all("Assigned" in worker.log.read_text() for worker in workers), timeout=120)
    worker_group.send(labels[:100], worker_group.kafka.labels, partition=3)
    worker_group.send(
        [(event["colour"].encode(), msgspec.json.encode(event)) for event in unlabelled]
    )
    worker_group.send(
        [label | {"y": "mistake"} for label in labels[100:200]], worker_group.kafka.labels
    )
    worker_group.send([*labels[100:], {"id": "e1"}], worker_group.kafka.labels, partition=3)
    expected_counts = Counter(event["y"] for event in events)
    worker_group.wait_until_learned(900)
    wait_until(
        lambda: worker_group.load_model().class_counts == pytest.approx(expected_counts), timeout=60
    )
    for worker in workers:
        worker.terminate()
    assert [worker.wait(60) for worker in workers] == [0, 0]
    worker_group.run_worker()
    assert_equals_one_pass(worker_group.load_model(), events)
    assert len(worker_group.read_rejects()) == 1


@pytest.mark.parametrize("origin", ["export", "replay"])
@pytest.mark.cluster
def test_waiting_events_carry_over_to_a_group_with_another_feature(
    create_worker_group, late_settings, origin, tmp_path
):
    old_features = {"note": "multinomial", "b": "gaussian"}
    worker_group = create_worker_group(
        late_settings, features=old_features, partitions=2, events={"default_label": "c0"}
    )
    events = generate_events(400)
    unlabelled, labels = split_labels(events)
    worker_group.send(unlabelled[:300])
    worker_group.send([*labels[:100], *labels[350:]], worker_group.kafka.labels)
    if origin == "export":
        worker_group.run_worker()
    model = (
        worker_group.load_model()
        if origin == "export"
        else replay(settings=worker_group.settings).model
    )
    model.save(tmp_path / "seed.model")

    worker_group.change_settings({"group": f"{late_settings.group}-next"}, MIXED_FEATURES)
    worker_group.send(unlabelled[300:])
    worker_group.send(labels[100:350], worker_group.kafka.labels)
    worker_group.run_worker(from_model=tmp_path / "seed.model")
    old_events = [event | {"a": None, "colour": None} for event in events[:300]]
    assert_equals_one_pass(worker_group.load_model(), old_events + events[300:])
    assert count_pending(worker_group) == 400


def test_an_event_whose_label_may_be_deleted_gets_no_default(create_worker_group, late_settings):
    worker_group = create_worker_group(late_settings, events={"default_label": "good"})
    labels_topic, start = worker_group.kafka.labels, get_time_ms() - 10**6
    worker_group.send([{"id": n, "a": n} for n in range(10)], timestamps=[start] * 10)
    worker_group.send(
        [{"id": n, "y": "fraud"} for n in range(10)], labels_topic, timestamps=[start + 10] * 10
    )
    worker_group.send([{"id": "later", "a": 0}])
    worker_group.admin.trim(TopicPartition(labels_topic, 0), 8)
    worker_group.run_worker()
    trial = replay(settings=worker_group.settings)
    for model in worker_group.load_model(), trial.model:
        assert model.class_counts == {"fraud": 2, "good": 1}
    assert trial.join_counts["labels_deleted"] == 10


def test_prepare_normalizes_late_labels_too(create_worker_group, late_settings):
    def prepare(event):
        event["y"] = event.get("y", "").strip().lower()
        return event | {"b": 2 * event["a"]}

    worker_group = create_worker_group(late_settings)
    worker_group.send([{"id": 1, "a": 1, "y": "Refund "}, {"id": 2, "a": 2}])
    worker_group.send([{"id": 2, "y": "Refund "}], worker_group.kafka.labels)
    worker_group.run_worker(prepare=prepare)
    assert worker_group.load_model().class_counts == {"refund": 2}


def test_events_keep_their_wait_and_the_group_its_default_label(create_worker_group, late_settings):
    worker_group = create_worker_group(
        late_settings, events={"default_label": "good", "label_wait": "14d"}
    )
    start = get_time_ms() - 10**6
    worker_group.send([{"id": n, "a": n} for n in range(2)], timestamps=[start] * 2)
    worker_group.run_worker()
    worker_group.change_settings(label_wait="14s", default_label="Good")
    with pytest.raises(UsageError, match="default_label is 'Good' in the settings but 'good'"):
        worker_group.run_worker()
    worker_group.change_settings(default_label="good")
    worker_group.send([{"id": n, "a": n} for n in range(2, 6)])
    worker_group.send([{"id": 0, "y": "fraud"}], worker_group.kafka.labels)
    worker_group.run_worker()
    assert worker_group.load_model().class_counts == {"good": 5, "fraud": 1}


@pytest.mark.cluster
def test_a_running_worker_follows_class_changes_that_are_appended_once(
    create_worker_group, kafka_settings
):
    worker_group = create_worker_group(kafka_settings, partitions=3)
    events = generate_events(600)
    worker_group.send(events[:300])
    old_worker = worker_group.start_worker()
    worker_group.wait_until_learned(300)
    worker_group.change_settings(rename_classes={"c0": "c1"}, drop_classes=["c2"])
    with worker_group.run_worker_in_thread(), worker_group.run_worker_in_thread():
        wait_until(lambda: worker_group.load_model().classes == ["c1"], timeout=60)
    worker_group.send(events[300:])
    expected = {"c1": sum(event["y"] != "c2" for event in events)}
    wait_until(
        lambda: worker_group.load_model().class_counts == pytest.approx(expected), timeout=60
    )
    keys = [
        key
        for records in worker_group.read_batches(worker_group.kafka.model_log)
        for key in records.keys
    ]
    assert (sum(key.startswith(b"classes ") for key in keys), old_worker.poll()) == (1, None)
