"""One worker, on a real broker and on both clients."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from stream_nb import NaiveBayes
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.records import TopicPartition
from tests.support.clients import KafkaFixture
from tests.support.models import FEATURES, as_table, assert_alike, generate_mixed_events
from tests.support.workers import MIXED_FEATURES, generate_events


def train_reference_model(events, features=MIXED_FEATURES, **options):
    table, model = pd.DataFrame(events), NaiveBayes(features, **options)
    return model, model.test_then_train(table, table["y"])


def assert_posteriors(outputs, expected):
    actual = pd.DataFrame([output["posterior"] for output in outputs], columns=expected.columns)
    np.testing.assert_allclose(actual.fillna(0), expected.fillna(0), atol=1e-9)


def test_outputs_equal_test_then_train_across_restarts(worker_group):
    events = generate_events(3_000)
    for first in (0, 1_500):
        worker_group.send(events[first : first + 1_500])
        worker_group.run_worker()
    outputs = worker_group.read_outputs()
    model, expected = train_reference_model(events)
    assert outputs[0].pop("model") == worker_group.kafka.group
    assert outputs[0] == {
        "id": "e0",
        "prediction": None,
        "posterior": {},
        "label": events[0]["y"],
        "learned": 0,
        "partition": 0,
        "offset": 0,
    }
    assert [(output["id"], output["offset"], output["learned"]) for output in outputs] == [
        (f"e{n}", n, n) for n in range(3_000)
    ]
    assert_posteriors(outputs, expected)
    assert_alike(worker_group.load_model(), model, [(event, None, 1) for event in events[:9]])


@pytest.mark.parametrize("options", [{"half_life": 200.0}, {"adaptive": True}], ids=str)
def test_every_kind_survives_restarts_before_and_after_edges_are_final(
    create_worker_group, kafka_settings, options
):
    worker_group = create_worker_group(
        kafka_settings, features=FEATURES, model=options, events={"weight": "w"}
    )
    events = generate_mixed_events(4_000, weighted=True, gaps=0.1)
    for first, end in ((0, 500), (500, 4_000)):
        worker_group.send([{"size": None, **x, "y": y, "w": w} for x, y, w in events[first:end]])
        worker_group.run_worker()
    model = NaiveBayes(FEATURES, **options)
    expected = model.test_then_train(*as_table(events))
    actual = pd.DataFrame(
        [output["posterior"] for output in worker_group.read_outputs()], columns=expected.columns
    )
    np.testing.assert_allclose(actual.fillna(0), expected.fillna(0), atol=1e-6)
    assert_alike(worker_group.load_model(), model, tolerance=1e-6)


def test_bad_messages_go_to_rejects_unchanged_and_stop_nothing(create_worker_group, kafka_settings):
    worker_group = create_worker_group(
        kafka_settings, model={"max_classes": 2}, events={"explain": 1}
    )
    valid = b'{"id": 7, "a": 1, "y": "p"}'
    worker_group.send(
        [
            (b"\xff\xfe", valid),
            (b"gone", None),
            (b"k2", b'{"a": "high", "y": "p"}'),
            (None, b'{"a": 5, "y": "q"}'),
            (b"k4", b'{"a": 5, "y": "r"}'),
            (b"k5", b""),
            (None, b'{"a": 5, "b": NaN}'),
        ]
    )
    worker_group.run_worker()
    (records,) = worker_group.read_batches(worker_group.kafka.output)
    outputs = list(map(json.loads, records.values))
    assert records.keys.to_list() == [b"\xff\xfe", None, b"k4", None]
    assert [(output["id"], output["offset"], output["prediction"]) for output in outputs] == [
        (7, 0, None),
        (None, 3, "p"),
        (None, 4, "q"),  # Its label is over max_classes, so it is scored and not learned.
        (None, 6, "q"),
    ]
    assert list(outputs[3]["explanation"]) == ["a"]
    rejects = worker_group.read_rejects()
    assert [(key, headers["code"], headers["offset"]) for key, _, headers in rejects] == [
        (b"k2", "not_a_number", "2"),
        (b"k5", "bad_json", "5"),
    ]
    assert rejects[0][1] == b'{"a": "high", "y": "p"}'
    assert rejects[0][2] | {"code": ""} == {
        "reason": "'a' must be a number, not 'high'",
        "code": "",
        "topic": worker_group.kafka.input,
        "partition": "0",
        "offset": "2",
    }


def test_a_reject_too_large_for_its_topic_is_truncated(worker_group):
    worker_group.admin.create(worker_group.kafka.rejects, 1, {"max.message.bytes": "50000"})
    worker_group.send([(b"big", b"x" * 200_000), *generate_events(1)])
    worker_group.run_worker()
    ((_, value, headers),) = worker_group.read_rejects()
    assert (set(value), headers["truncated"], len(worker_group.read_outputs())) == (
        {ord("x")},
        "true",
        1,
    )


def test_until_end_finishes_on_transactional_input_with_no_lag(worker_group):
    with KafkaFixture(worker_group.kafka) as kafka:
        for name, commits in (("kept", True), ("aborted", False)):
            writer = kafka.create_transactional_writer(name)
            writer.send(
                worker_group.kafka.input, [None], [json.dumps({"id": name, "a": 1}).encode()]
            )
            writer.flush()
            writer.commit() if commits else writer.close()
        worker_group.run_worker()
        topic_partition = TopicPartition(worker_group.kafka.input, 0)
        assert kafka.create_member().member.fetch_committed_offsets(
            [topic_partition]
        ) == worker_group.admin.get_end_offsets([topic_partition])
    assert [output["id"] for output in worker_group.read_outputs()] == ["kept"]


def test_feature_code_runs_before_the_model_and_can_reject(worker_group):
    worker_group.send([{"raw": "4", "y": "p"}, {"y": "p"}, {"raw": "6", "y": "p"}])
    worker_group.run_worker(prepare=lambda event: {"a": int(event["raw"]), "y": event["y"]})
    assert worker_group.load_model().describe("a").mean.tolist() == [5]
    assert [headers["code"] for _, _, headers in worker_group.read_rejects()] == ["feature_code"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_commits_and_exits_cleanly(create_worker_group, kafka_settings, signal_number):
    worker_group = create_worker_group(
        kafka_settings.model_copy(update={"commit_interval_ms": 1_500})
    )
    worker_group.send(generate_events(100))
    worker = worker_group.start_worker()
    worker_group.wait_for_uncommitted_output()
    worker.send_signal(signal_number)
    assert worker.wait(30) == 0, worker.log.read_text()
    assert worker_group.load_model().learned == len(worker_group.read_outputs()) == 100


def test_a_process_blocked_in_c_exits_after_the_shutdown_timeout():
    program = """
import ctypes, os, signal
from stream_nb.kafka import shutdown
shutdown.SHUTDOWN_TIMEOUT = 0.2
with shutdown.stop_on_signals():
    os.kill(os.getpid(), signal.SIGTERM)
    while True:
        ctypes.CDLL(None).sleep(60)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=50)
    assert (process.returncode, b"shutdown timed out" in process.stderr) == (1, True)


def test_a_missing_input_topic_is_a_one_line_error(create_worker_group, kafka_settings):
    worker_group = create_worker_group(kafka_settings)
    worker_group.path.write_text(worker_group.path.read_text().replace(".events", ".evnts"))
    worker = worker_group.start_worker()
    assert worker.wait(90) == 1
    last_line = worker.log.read_text().splitlines()[-1]
    assert last_line.startswith("error: there is no topic") and "check kafka.input" in last_line


def test_a_compacted_model_topic_is_rejected(worker_group):
    worker_group.admin.create(worker_group.kafka.model_log, 1, {"cleanup.policy": "compact"})
    with pytest.raises(UsageError, match=r"cleanup\.policy=compact.*set cleanup\.policy=delete"):
        worker_group.run_worker()


def test_export_before_the_first_run_raises(worker_group):
    with pytest.raises(StreamNBError, match="no model yet"):
        worker_group.load_model()
