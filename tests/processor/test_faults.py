"""The short fault run, and a test that its assertions can fail."""

import pytest

from tests.support import faults
from tests.support.broker import require_local_broker
from tests.support.managed import ManagedCluster

pytestmark = pytest.mark.cluster

# It crashes between its first outputs and the delta that has their offsets.
WITHOUT_TRANSACTIONS = """
import os
from stream_nb.cli import app
from stream_nb.kafka.clients.factory import Client
from stream_nb.logs.model_log import ModelLog

def create_plain_writer(client, *_):
    writer = client.create_writer()
    writer.commit = lambda *offsets: writer.flush()
    return writer

def crash_after_outputs(_, producer, delta, offsets):
    producer.wait_for(producer.submit(lambda writer: writer.flush()))
    if delta:
        os._exit(9)

Client.create_transactional_writer = create_plain_writer
ModelLog.append_delta = crash_after_outputs
app()
"""


@pytest.fixture(scope="module")
def restartable_broker(own_broker):
    return own_broker()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("client", "late"), [("confluent", True), ("kafka-python", False)])
def test_processing_is_exactly_once_under_each_fault(restartable_broker, tmp_path, client, late):
    with faults.create_worker_group(
        restartable_broker, tmp_path, client, late, adaptive=late
    ) as worker_group:
        faults.run_with_faults(
            worker_group, restartable_broker, events=40_000, faults=5, seconds=30
        )
        redelivered_count = 800 if late else 0
        assert faults.assert_exactly_once(worker_group) == 40_000 + redelivered_count


def test_the_check_fails_without_transactions(restartable_broker, tmp_path):
    with faults.create_worker_group(restartable_broker, tmp_path, "confluent") as worker_group:
        faults.produce_events(worker_group, events=5_000, seconds=0, seed=0)
        worker = worker_group.start_worker(program=("-c", WITHOUT_TRANSACTIONS))
        assert worker.wait(120) == 9, worker.log.read_text()
        worker_group.run_worker()
        with pytest.raises(AssertionError, match=r"[1-9]\d* duplicate"):
            faults.assert_exactly_once(worker_group)


@pytest.mark.timeout(600)
def test_processing_is_exactly_once_on_a_managed_cluster(tmp_path):
    require_local_broker()
    with (
        ManagedCluster(tmp_path) as cluster,
        faults.create_worker_group(cluster, tmp_path, "kafka-python") as worker_group,
    ):
        cluster.restrict_workers(worker_group)
        faults.run_with_faults(worker_group, cluster, events=10_000, faults=5, seconds=20)
        assert faults.assert_exactly_once(worker_group) == 10_000
        faults.assert_replicated(worker_group)
