"""Local brokers that behave like a managed cluster: a topic policy, logins and ACLs."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import msgspec
from confluent_kafka import admin as admin_api

from stream_nb.kafka import jars
from stream_nb.kafka.local_broker import HOST, LocalBroker, find_free_ports
from tests.support.clients import wait_until

SECURITY_PAGE = Path(__file__).parents[2] / "docs" / "security.md"
PASSWORD = "worker-password"
MANAGED_PROPERTIES = {
    "create.topic.policy.class.name": "ManagedTopicPolicy",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # Only the PLAINTEXT listener has that user.
}


def compile_plugins(output_directory):
    jars.fetch_jars()
    sources = Path(__file__).with_name("plugins").glob("*.java")
    command = ["javac", "-cp", jars.get_jar_directory() / "*", "-d", output_directory, *sources]
    jars.run_tool("compile the broker's plugins", command, timeout=120)
    return output_directory


def list_documented_acls(kafka):
    """Reads (resource type, name, pattern type, operation) from the manual's table."""
    section = SECURITY_PAGE.read_text(encoding="utf-8").partition("## ACLs")[2]
    roles = {"the input": kafka.input, "the labels": kafka.labels, "the output": kafka.output}
    rows = re.findall(r"^\| (Group|Transactional id|Topic) \| (.*) \| (.*) \|$", section, re.M)
    return [
        (
            resource.upper().replace(" ", "_"),
            name,
            "PREFIXED" if "prefix" in names else "LITERAL",
            re.sub("(?<=[a-z])(?=[A-Z])", "_", operation).upper(),
        )
        for resource, names, operations in rows
        for name in [
            *(topic for role, topic in roles.items() if role in names and topic),
            *(kafka.group + suffix for suffix in re.findall("`golf(.*?)`", names)),
        ]
        for operation in operations.split(", ")
    ]


def grant_acls(address, acls):
    """Grants them to the user `worker`."""
    root = admin_api.AdminClient({"bootstrap.servers": address, "log_level": 0})
    arguments = [
        (*resource, "User:worker", "*", operation, "ALLOW") for *resource, operation in acls
    ]
    for future in root.create_acls([admin_api.AclBinding(*each) for each in arguments]).values():
        future.result(30)
    wait_until(lambda: root.describe_acls(admin_api.AclBindingFilter(*arguments[-1])).result(30))


class _ClusterNode(LocalBroker):
    def _fence_crashed_broker(self, controller_port):
        """The other nodes' controllers do that."""


class ManagedCluster:
    """Three nodes, whose default replication factor is 1. `kill` crashes each in turn."""

    def __init__(self, directory):
        plugins, ports = compile_plugins(directory / "plugins"), find_free_ports(9)
        plain_ports, login_ports, controller_ports = ports[:3], ports[3:6], ports[6:]
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        properties = MANAGED_PROPERTIES | {
            "managed.allow.segment.bytes": "true",
            "controller.quorum.voters": ",".join(
                f"{node}@{HOST}:{port}" for node, port in enumerate(controller_ports)
            ),
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "min.insync.replicas": 2,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                f'{login} required user_worker="{PASSWORD}";'
            ),
        }
        self._nodes = []
        for node, (plain_port, login_port, controller_port) in enumerate(
            zip(plain_ports, login_ports, controller_ports, strict=True)
        ):
            listeners = f"PLAINTEXT://{HOST}:{plain_port},SASL_PLAINTEXT://{HOST}:{login_port}"
            own_properties = {
                "node.id": node,
                "listeners": f"{listeners},CONTROLLER://{HOST}:{controller_port}",
            }
            broker = _ClusterNode(
                directory / f"broker-{node}",
                plain_port,
                properties | own_properties,
                {"SASL_PLAINTEXT": login_port},
                plugins,
            )
            broker.cluster_id = (self._nodes or [broker])[0].cluster_id
            self._nodes.append(broker)
        self._next_victims = cycle(self._nodes)
        self.address = ",".join(node.address for node in self._nodes)
        self._login_address = ",".join(f"{HOST}:{port}" for port in login_ports)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            node.kill()

    def start(self):
        with ThreadPoolExecutor(len(self._nodes)) as pool:  # None is ready without a quorum.
            list(pool.map(LocalBroker.start, self._nodes))

    def kill(self):
        next(self._next_victims).kill()

    def restrict_workers(self, worker_group):
        """Makes the group's worker processes log in as a user with only the documented ACLs."""
        grant_acls(self.address, list_documented_acls(worker_group.kafka))
        config = msgspec.toml.decode(worker_group.path.read_bytes())
        config["kafka"] |= {
            "bootstrap_servers": self._login_address,
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "PLAIN",
            "sasl_username": "worker",
            "sasl_password": PASSWORD,
        }
        worker_group.path.write_bytes(msgspec.toml.encode(config))
