"""The verdict without a web server, on a real broker."""

import json
import threading
from contextlib import closing

from stream_nb.definitions.timestamps import get_time_ms
from stream_nb.monitoring import feed
from stream_nb.monitoring.health import WorkerHealth
from stream_nb.monitoring.status import connection
from stream_nb.monitoring.status.query import fetch_status
from tests.support.broker import create_unique_settings
from tests.support.clients import wait_until
from tests.support.workers import WorkerGroupFixture, generate_events


def get_titles(status):
    return [diagnostic["title"] for diagnostic in status["diagnostics"]]


def test_an_alert_survives_a_restart_and_resolves(kafka_settings, tmp_path):
    def wait_for_title(title):
        wait_until(lambda: get_titles(fetch_status(group.settings)) == [title], timeout=90)
        return json.loads(json.dumps(fetch_status(group.settings)))

    with WorkerGroupFixture(kafka_settings, tmp_path, partitions=2) as group:
        assert get_titles(fetch_status(group.settings)) == ["No data yet"]
        group.send([event | {"a": None} for event in generate_events(300)])
        group.run_worker()
        group.send([event | {"a": None} for event in generate_events(50)])
        stopped = fetch_status(group.settings)
        assert get_titles(stopped) == ["No worker is running", "A feature has no values"]
        assert (stopped["worker_count"], stopped["lag"], stopped["learned"]) == (0, 50, 300)

        with group.run_worker_in_thread():
            (alert,) = wait_for_title("A feature has no values")["alerts"]
            assert (alert["feature"], alert["opened_at"]) == (
                "a",
                stopped["alerts"][0]["opened_at"],
            )
            group.send(generate_events(50))
            status = wait_for_title("Healthy")
            assert (status["healthy"], status["worker_count"], status["alerts"]) == (True, 1, [])
        messages = feed.follow(group.settings, "start", until_end=True)
        states = [message.state for message in messages if isinstance(message, feed.Alert)]
    assert states == ["open", "resolved"]


def test_a_worker_that_is_not_ready_announces_it_unless_the_feed_is_empty(
    broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(connection, "FIRST_ANNOUNCEMENT_SECONDS", 0)
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.1)
    with (
        WorkerGroupFixture(create_unique_settings(broker), tmp_path) as group,
        closing(connection.FeedConnection(group.settings)) as feed_connection,
    ):
        topic = group.kafka.metrics
        group.admin.create(topic, 1, {})
        feed_connection.start_sending_status("w", WorkerHealth())
        threading.Event().wait(0.5)
        assert group.read_values(topic) == []
        last = feed.Heartbeat(worker="old", time=get_time_ms(), stopped=True)
        group.send([(None, feed.encode_message(last))], topic)
        wait_until(lambda: get_titles(fetch_status(group.settings)) == ["A worker is starting"])


def test_each_partitions_latest_checkpoint_is_found_behind_other_records(broker, tmp_path):
    checkpoints = [
        feed.Checkpoint(worker="w", time=time, partitions=partitions)
        for time, partitions in enumerate(([0, 1], [0], [2]))
    ]
    messages = [checkpoints[0], *[feed.Heartbeat(worker="w", time=0)] * 500, *checkpoints[1:]]
    with WorkerGroupFixture(create_unique_settings(broker), tmp_path) as group:
        group.admin.create(group.kafka.metrics, 1, {})
        group.send([(None, feed.encode_message(item)) for item in messages], group.kafka.metrics)
        restored = connection.FeedConnection(group.settings).read_checkpoints({0, 1, 3})
    assert sorted(checkpoint.time for checkpoint in restored) == [0, 1]
