"""`stream-nb delete` and `status`, on a real broker."""

import json
from contextlib import closing

from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from stream_nb.cli import app
from stream_nb.kafka.clients import create_client
from tests.support.clients import wait_until
from tests.support.workers import generate_events


def invoke_command(group, *arguments):
    return CliRunner().invoke(app, [*arguments, "-c", str(group.path)], catch_exceptions=False)


def has_consumer_group(kafka):
    admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
    return kafka.group in [each.group_id for each in admin.list_consumer_groups().result().valid]


def test_a_group_is_deleted_only_when_stopped_and_confirmed(create_worker_group, late_settings):
    group, kafka = create_worker_group(late_settings), late_settings
    own_topics = [kafka.rejects, kafka.pending_log, kafka.metrics, kafka.model_log]
    group.send([*generate_events(50), {"id": "waiting", "a": 1}, (b"key", b"invalid")])
    group.run_worker()  # Any compilation happens here, outside the timeout below.
    with group.run_worker_in_thread():
        wait_until(lambda: invoke_command(group, "status").exit_code == 0, timeout=120)
        status = json.loads(invoke_command(group, "status", "--json").stdout)
        assert (status["healthy"], status["worker_count"], status["alerts"]) == (True, 1, [])
        refused = invoke_command(group, "delete", "--yes")
        assert (refused.exit_code, "stop its workers" in refused.stderr) == (1, True)
    stopped = invoke_command(group, "status")
    assert (stopped.exit_code, stopped.stdout.split(".")[0]) == (1, "No worker is running")
    assert ["Events", "learned", "50"] in [line.split() for line in stopped.stdout.splitlines()]

    listed = invoke_command(group, "delete").stdout
    assert all(f"Would delete topic {topic}\n" in listed for topic in own_topics)
    assert all(map(group.admin.describe, own_topics)) and has_consumer_group(kafka)

    assert invoke_command(group, "delete", "--yes").exit_code == 0
    assert not any(map(group.admin.describe, own_topics)) and not has_consumer_group(kafka)
    assert all(map(group.admin.describe, [kafka.input, kafka.labels]))
    assert len(group.read_outputs()) == 51
    assert "nothing to delete" in invoke_command(group, "delete", "--yes").stdout
    with closing(create_client(kafka).create_admin()) as admin:  # Each ignores what is absent.
        admin.delete_group(kafka.group)
        admin.delete_topic(kafka.model_log)
        assert admin.count_group_members(kafka.group) == 0


def test_another_applications_topics_are_kept(worker_group):
    group, kafka = worker_group, worker_group.kafka
    topics = [kafka.rejects, kafka.pending_log, kafka.metrics, kafka.model_log]
    for topic in topics:
        group.admin.create(topic, 1, {})
        group.send([{"id": 1}], topic)
    result = invoke_command(group, "delete", "--yes")
    assert all(f"{topic} is kept" in result.stderr for topic in topics)
    assert "nothing to delete" in result.stdout
    assert all(map(group.admin.describe, topics))
