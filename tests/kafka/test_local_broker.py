import subprocess
import sys
import time
from contextlib import closing
from unittest.mock import MagicMock

import pytest
from testcontainers.core.config import testcontainers_config

import docker
from stream_nb.errors import StreamNBError
from stream_nb.kafka import jars
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.local_broker import LocalBroker
from stream_nb.records import TopicPartition
from tests.support.broker import create_unique_settings, run_container_broker
from tests.support.clients import retry_until_success, wait_until

PRODUCER_COUNT = 12
COMMIT_LOOP_SCRIPT = f"""
import sys, threading
from confluent_kafka import Producer

def commit(name):
    config = {{"bootstrap.servers": sys.argv[1], "transactional.id": name, "linger.ms": 0}}
    producer = Producer(config)
    producer.init_transactions()
    producer.list_topics("busy")
    while True:
        producer.begin_transaction()
        producer.produce("busy", b"x")
        producer.commit_transaction()

for name in map(str, range({PRODUCER_COUNT})):
    threading.Thread(target=commit, args=[name]).start()
"""


@pytest.mark.cluster
def test_a_crash_in_mid_commit_leaves_no_transaction_hanging(own_broker):
    broker, topic_partitions = own_broker(), [TopicPartition("busy", 0)]
    client = create_client(create_unique_settings(broker.address, "confluent"))
    with closing(client.create_admin()) as admin:
        admin.create("busy", 1, {})

        def get_end_offset(stable=False):
            return retry_until_success(
                lambda: admin.get_end_offsets(topic_partitions, stable=stable)
            )[topic_partitions[0]]

        for _ in range(3):  # About half of the crashes interrupt a commit.
            target_offset = get_end_offset() + 500
            command = [sys.executable, "-c", COMMIT_LOOP_SCRIPT, broker.address]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as producers:
                try:
                    wait_until(lambda: get_end_offset() > target_offset)  # noqa: B023
                    time.sleep(1)
                    broker.kill()
                finally:
                    producers.kill()
            broker.start()
            for name in range(PRODUCER_COUNT):  # Each aborts its predecessor's open transaction.
                retry_until_success(lambda: client.create_transactional_writer(str(name))).close()  # noqa: B023
            wait_until(lambda: get_end_offset(stable=True) == get_end_offset(), timeout=20)


@pytest.mark.parametrize(
    ("java_output", "maven_output", "expected_error"),
    [
        (None, None, "Java 25 or newer, but `java` is not on the PATH"),
        ('java version "1.8.0_402"', None, r"Java 25 or newer, but .*java is version 1\.8\.0$"),
        ('openjdk version "17.0.9"', None, r"Java 25 or newer, but .*java is version 17\.0\.9$"),
        ("No runtime present", None, "Java 25 or newer, but .* printed 'No runtime present'"),
        ('openjdk version "25"', None, "Maven 3.10 or newer .* `mvn` is not on the PATH"),
        ('openjdk version "26-ea"', "Apache Maven 3.9.11", r"Maven 3.10 .* version 3\.9\.11$"),
    ],
)
def test_a_missing_or_old_program_is_named(
    java_output, maven_output, expected_error, tmp_path, monkeypatch
):
    for program, output in {"java": java_output, "mvn": maven_output}.items():
        if output:
            (tmp_path / program).write_text(f"#!/bin/sh\necho '{output}' >&2\n")
            (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jars, "get_jar_directory", lambda: tmp_path / "jars")
    with pytest.raises(StreamNBError, match=expected_error):
        LocalBroker(tmp_path / "data").start()


def test_the_container_broker_publishes_its_advertised_address_on_loopback(tmp_path, monkeypatch):
    """Runs testcontainers itself, against a mock of the Docker SDK's client."""
    client = MagicMock()
    container = client.containers.create.return_value
    container.logs.return_value = b"INFO [KafkaRaftServer nodeId=1] Kafka Server started"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/unused.sock")
    monkeypatch.setattr(docker, "from_env", lambda **_: client)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    with run_container_broker() as address:
        container.start.assert_called_once()
    container.remove.assert_called_once()
    arguments = client.containers.create.call_args.kwargs
    assert docker.utils.convert_port_bindings(arguments["ports"]) == {
        "9094/tcp": [{"HostIp": "127.0.0.1", "HostPort": address.removeprefix("127.0.0.1:")}]
    }
    assert "OUTSIDE://:9094" in arguments["environment"]["KAFKA_LISTENERS"]
    assert arguments["environment"]["KAFKA_ADVERTISED_LISTENERS"].endswith(f"OUTSIDE://{address}")
