"""Groups that the released 0.1.0 has run, which is built from this repository's history."""

import os
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from stream_nb import NaiveBayes
from tests.support.clients import wait_until
from tests.support.models import assert_alike
from tests.support.workers import MIXED_FEATURES, generate_events

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

RELEASE_COMMIT = "f718e1b"
JOIN_SETTINGS = {"default_label": "c0", "label_wait": "1h"}
EVENTS = generate_events(500)
PROBES = [(event, None, None) for event in generate_events(10, seed=9)]


@pytest.fixture(scope="module")
def release_command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        reason = f"the checkout lacks commit {RELEASE_COMMIT}: {archive.stderr.decode()}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(directory / ".venv")}
    command = ["uv", "sync", "--quiet", "--frozen", "--no-dev"]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return [directory / ".venv/bin/stream-nb"]


def send_at(group, minutes_ago, events=(), labels=()):
    """Only the classes other than the default are reported."""
    timestamp = round((time.time() - 60 * minutes_ago) * 1000)
    for topic, messages in [
        (group.kafka.input, [event | {"y": None} for event in events]),
        (group.kafka.labels, [{"id": e["id"], "y": e["y"]} for e in labels if e["y"] != "c0"]),
    ]:
        if messages:
            group.send(messages, topic, timestamps=[timestamp] * len(messages))


def count_reported(events):
    return sum(event["y"] != "c0" for event in events)


def assert_one_pass(group):
    expected = NaiveBayes(MIXED_FEATURES)
    for event in EVENTS:
        expected.learn_one(event, event["y"])
    assert_alike(group.load_model(), expected, PROBES)
    outputs = Counter(output["id"] for output in group.read_outputs())
    assert outputs == Counter(event["id"] for event in EVENTS)
    assert group.read_rejects() == []


def assert_refused(worker):
    assert worker.wait(120) != 0
    assert "format 2" in worker.log.read_text()


@pytest.mark.parametrize("client_name", ["kafka-python"])
def test_a_stopped_group_is_continued(create_worker_group, late_settings, release_command):
    group = create_worker_group(late_settings, partitions=2, events=JOIN_SETTINGS)
    send_at(group, 300, EVENTS[:100], labels=EVENTS[:100])  # These waits end in 0.1.0.
    send_at(group, 200, EVENTS[100:200], labels=EVENTS[100:130])
    send_at(group, 190, labels=EVENTS[200:230] + EVENTS[300:330])  # Early labels.
    old_worker = group.start_worker(command=release_command)
    group.wait_until_learned(100 + count_reported(EVENTS[100:130]), timeout=240)
    old_worker.send_signal(signal.SIGTERM)
    assert old_worker.wait(60) == 0
    assert sum(len(block["entries"]) for block in group.load_model().learner.pending_events) > 0

    # The first labels repeat those that 0.1.0 has learned.
    send_at(group, 180, EVENTS[200:300], labels=EVENTS[110:160] + EVENTS[230:260])
    group.run_worker()
    send_at(group, 170, EVENTS[300:400], labels=EVENTS[160:200] + EVENTS[260:300] + EVENTS[330:400])
    group.run_worker()  # It restores a pending log of both formats.
    send_at(group, 5, EVENTS[400:], labels=EVENTS[400:])  # All earlier waits end.
    assert_refused(group.start_worker(command=release_command))
    group.run_worker()
    assert_one_pass(group)


def test_an_old_worker_leaves_a_mixed_group(create_worker_group, late_settings, release_command):
    group = create_worker_group(late_settings, partitions=4, events=JOIN_SETTINGS)
    send_at(group, 200, EVENTS[:100], labels=EVENTS[:30] + EVENTS[380:400])
    old_worker = group.start_worker(command=release_command)
    group.wait_until_learned(count_reported(EVENTS[:30]), timeout=240)

    starts = iter(range(100, 400, 2))

    def send_next_events():
        if (start := next(starts, None)) is not None:
            send_at(group, 190, EVENTS[start : start + 2], labels=EVENTS[start - 70 : start - 68])
        time.sleep(0.05)

    with group.run_worker_in_thread():
        wait_until(lambda: old_worker.poll() is not None, send_next_events, timeout=240)
        assert_refused(old_worker)
        remaining_start = next(starts, 400)
        send_at(group, 180, EVENTS[remaining_start:400], labels=EVENTS[remaining_start - 70 : 380])
        wait_until(lambda: len(group.read_outputs()) == 400)
    group.run_worker()  # It reads the labels to their end, before their waits are ended.
    send_at(group, 5, EVENTS[400:], labels=EVENTS[400:])
    group.run_worker()
    assert_one_pass(group)
