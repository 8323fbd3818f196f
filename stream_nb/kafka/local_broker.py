"""One Apache Kafka node on loopback, run from Maven Central's jars. For trials and tests."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self

from stream_nb.errors import StreamNBError
from stream_nb.kafka.jars import build_java_command, fetch_jars, find_missing_program, run_tool

HOST = "127.0.0.1"
START_TIMEOUT = 120
STOP_TIMEOUT = 20
READY_LOG_MESSAGE = "Kafka Server started"
CONTROLLER_PROPERTIES = {
    "node.id": 1,
    "process.roles": "controller",
    "controller.listener.names": "CONTROLLER",
}
SINGLE_NODE_PROPERTIES = CONTROLLER_PROPERTIES | {
    "process.roles": "broker,controller",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,  # The broker is unfenced only after a few heartbeats.
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class LocalBroker:
    """Starting again on the same `data_dir` keeps the topics.

    `properties` override the broker's own, and `listeners` adds ports by protocol, such as
    `{"SASL_SSL": 9094}`. Without a `port`, a free one is chosen. `plugin_directory` has
    the Java classes that `properties` name.
    """

    def __init__(
        self,
        data_dir: Path,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
        plugin_directory: Path | None = None,
    ) -> None:
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._build_command = partial(build_java_command, plugin_directory=plugin_directory)
        self.data_dir = Path(data_dir).resolve()
        self.log_file = self.data_dir / "broker.log"
        self._properties = dict(properties or {})
        self._listeners = {"PLAINTEXT": port or find_free_ports(1)[0], **(listeners or {})}
        self.port = self._listeners["PLAINTEXT"]
        self.address = f"{HOST}:{self.port}"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> Self:
        """Returns once the broker serves requests."""
        if self.is_running:
            return self
        if reason := find_missing_program():
            raise StreamNBError(reason)
        self._check_ports()
        fetch_jars()
        (controller_port,) = find_free_ports(1)
        log_directory = self.data_dir / "topics"
        if not (log_directory / "meta.properties").exists():
            config = self._write_config(self._build_broker_properties(controller_port))
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}"]
            command = self._build_command(*tool, "-c", config)
            run_tool(f"prepare {self.data_dir}", command, START_TIMEOUT)
        elif not (log_directory / ".kafka_cleanshutdown").exists():
            self._fence_crashed_broker(controller_port)
        self._launch(self._build_broker_properties(controller_port))
        return self

    def _fence_crashed_broker(self, controller_port: int) -> None:
        """Runs the controller alone, until it has fenced the crashed broker. Otherwise the new
        broker briefly leads its partitions while it is unreachable, and may complete interrupted
        transactions without writing their markers, which blocks read_committed consumers."""
        short_timeouts = {"broker.session.timeout.ms": 100, "broker.heartbeat.interval.ms": 50}
        self._launch(self._build_controller_properties(controller_port) | short_timeouts)
        time.sleep(0.5)
        self.stop()

    def _launch(self, properties: Mapping[str, object]) -> None:
        command = self._build_command("kafka.Kafka", self._write_config(properties))
        with self.log_file.open("wb") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def _check_ports(self) -> None:
        for port in self._listeners.values():
            try:
                socket.create_server((HOST, port)).close()
            except OSError as error:
                raise StreamNBError(f"cannot listen on port {port}: {error.strerror}") from None

    def _build_controller_properties(self, port: int) -> dict[str, object]:
        return {
            **CONTROLLER_PROPERTIES,
            "log.dirs": (self.data_dir / "topics").as_posix(),
            "listeners": f"CONTROLLER://{HOST}:{port}",
            "controller.quorum.voters": f"1@{HOST}:{port}",
        }

    def _build_broker_properties(self, controller_port: int) -> dict[str, object]:
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._listeners.items())
        protocols = "".join(f"{name}:{name}," for name in self._listeners)
        return {
            **self._build_controller_properties(controller_port),
            **SINGLE_NODE_PROPERTIES,
            "listeners": f"{listeners},CONTROLLER://{HOST}:{controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": f"{protocols}CONTROLLER:PLAINTEXT",
            **self._properties,
        }

    def _write_config(self, properties: Mapping[str, object]) -> str:
        self.data_dir.mkdir(parents=True, exist_ok=True)
        path = self.data_dir / "server.properties"
        path.touch(mode=0o600)
        lines = [f"{name}={value}" for name, value in properties.items()]
        # Java reads this file as Latin-1, with \u escapes for the rest.
        path.write_bytes("\n".join(lines).encode("raw_unicode_escape"))
        return str(path)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while READY_LOG_MESSAGE not in self.log_file.read_text(errors="replace"):
            if not self.is_running or time.monotonic() > deadline:
                raise StreamNBError(f"the broker did not start: see {self.log_file}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Sends SIGTERM, and SIGKILL after STOP_TIMEOUT seconds."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_TIMEOUT)
        self.kill()

    def kill(self) -> None:
        """Sends SIGKILL, which simulates a crash."""
        if self._process:
            self._process.kill()
            self._process.wait()
