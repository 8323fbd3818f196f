"""Provides the tests with a real Apache Kafka broker."""

import os
import uuid
from contextlib import contextmanager

import pytest

from stream_nb.kafka.jars import KAFKA_VERSION, find_missing_program
from stream_nb.kafka.local_broker import (
    HOST,
    READY_LOG_MESSAGE,
    SINGLE_NODE_PROPERTIES,
    LocalBroker,
    find_free_ports,
)
from stream_nb.settings import KafkaSettings

CLIENTS = ["confluent", "kafka-python"]


def create_unique_settings(address, client="confluent", **overrides):
    """Settings whose group and topics no other test uses. The topics are not created."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    defaults = {
        "group": name,
        "input": f"{name}.events",
        "output": f"{name}.posteriors",
        "session_timeout_ms": 4_000,
        "transaction_timeout_ms": 6_000,
    }
    return KafkaSettings(bootstrap_servers=address, client=client, **defaults | overrides)


def require_local_broker(message_suffix=""):
    if reason := find_missing_program():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason + message_suffix)


def is_docker_available():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


@contextmanager
def run_container_broker():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (port,) = find_free_ports(1)
    properties = SINGLE_NODE_PROPERTIES | {
        "listeners": "PLAINTEXT://:9092,OUTSIDE://:9094,CONTROLLER://:9093",
        "advertised.listeners": f"PLAINTEXT://localhost:9092,OUTSIDE://{HOST}:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT,"
        "CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": "1@localhost:9093",
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
    # with_bind_ports accepts no host address, so it would publish on every interface.
    container.ports["9094/tcp"] = (HOST, port)
    for name, value in properties.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    with container.waiting_for(LogMessageWaitStrategy(READY_LOG_MESSAGE)):
        yield f"{HOST}:{port}"


@contextmanager
def provide_broker(data_dir):
    if address := os.environ.get("STREAM_NB_TEST_BROKER"):
        yield address
    elif is_docker_available():
        with run_container_broker() as address:
            yield address
    else:
        require_local_broker(
            "; no Docker engine is reachable, and STREAM_NB_TEST_BROKER is not set"
        )
        with LocalBroker(data_dir) as local:
            yield local.address
