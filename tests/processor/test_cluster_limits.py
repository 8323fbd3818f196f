"""Round trips, quotas, message limits and partition counts that a loopback broker does not have."""

import json
import logging
import threading
from contextlib import closing

import pytest
from typer.testing import CliRunner

from stream_nb import processor
from stream_nb.cli import app
from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import common, create_client
from tests.support.broker import create_unique_settings, require_local_broker
from tests.support.limits import run_distant_broker, set_produce_quota
from tests.support.workers import generate_events

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def distant_broker(tmp_path_factory):
    require_local_broker()
    with run_distant_broker(tmp_path_factory.mktemp("broker"), 0.2) as (broker, far_address):
        yield broker.address, far_address


@pytest.fixture
def limited_settings(distant_broker, client_name, monkeypatch):
    """Returns settings whose client id has a produce quota."""
    monkeypatch.setattr(common.THROTTLE_STATE, "_next_warning_at", 0.0)

    def create_settings(bytes_per_second, **overrides):
        kafka = create_unique_settings(
            distant_broker[0], client_name, transaction_timeout_ms=10_000, **overrides
        )
        set_produce_quota(distant_broker[0], kafka.group, bytes_per_second)
        return kafka, type(kafka)(**kafka.model_dump() | {"options": {"client.id": kafka.group}})

    return create_settings


def run_to_end(worker_group, kafka):
    settings = worker_group.settings.model_copy(update={"kafka": kafka})
    processor.run(settings, until_end=True, stop=threading.Event())


@pytest.mark.parametrize(("partition_count", "event_count"), [(1, 30_000), (200, 2_000)])
def test_round_trips_do_not_shrink_transactions(
    distant_broker, client_name, create_worker_group, caplog, partition_count, event_count
):
    kafka = create_unique_settings(
        distant_broker[0], client_name, session_timeout_ms=10_000, transaction_timeout_ms=10_000
    )
    worker_group = create_worker_group(kafka, partitions=partition_count)
    worker_group.send(generate_events(event_count))
    run_to_end(worker_group, kafka.model_copy(update={"bootstrap_servers": distant_broker[1]}))
    assert len(worker_group.read_values(kafka.output)) == event_count
    assert len(worker_group.read_values(kafka.model_log)) < 25
    assert "Restoring" not in caplog.text


@pytest.mark.parametrize(
    ("quota", "commit_interval_ms", "event_count"), [(250_000, 100, 30_000), (2**20, 3_000, 90_000)]
)
def test_a_quota_slows_a_worker_and_aborts_at_most_its_first_burst(
    limited_settings, create_worker_group, caplog, quota, commit_interval_ms, event_count
):
    kafka, limited = limited_settings(quota, commit_interval_ms=commit_interval_ms)
    worker_group = create_worker_group(kafka)
    worker_group.send(generate_events(event_count))
    with caplog.at_level(logging.WARNING):
        run_to_end(worker_group, limited)
    assert len(worker_group.read_values(kafka.output)) == event_count
    assert "Throttled by the broker" in caplog.text
    assert caplog.text.count("Restoring") <= 1


def test_produce_outlasts_a_quota(limited_settings, create_worker_group, tmp_path, monkeypatch):
    monkeypatch.setattr(common, "CALL_TIMEOUT", 2.0)
    kafka, _ = limited_settings(400_000)
    worker_group, path = create_worker_group(kafka), tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, generate_events(50_000))))
    environment = {"STREAM_NB_KAFKA__OPTIONS__CLIENT_ID": kafka.group}
    result = CliRunner().invoke(
        app, ["produce", str(path), "-c", str(worker_group.path)], env=environment
    )
    assert result.exit_code == 0, result.output
    assert len(worker_group.read_values(kafka.input)) == 50_000


def test_a_producer_creates_no_topic(distant_broker, client_name, create_worker_group):
    worker_group = create_worker_group(create_unique_settings(distant_broker[0], client_name))
    with (
        closing(create_client(worker_group.kafka).create_writer()) as writer,
        pytest.raises(StreamNBError),
    ):
        writer.send(worker_group.kafka.model_log, [None], [b"delta"])
        writer.flush()
    assert worker_group.admin.describe(worker_group.kafka.model_log) is None
