"""TLS, SASL, ACLs, secrets and broker restarts, on a private broker."""

import base64
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka import admin as admin_api
from cryptography.hazmat.primitives import serialization
from pydantic import ValidationError

from stream_nb.errors import UsageError
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError
from stream_nb.kafka.local_broker import HOST, find_free_ports
from stream_nb.records import TopicPartition
from stream_nb.settings import KafkaSettings
from tests.support.broker import CLIENTS, create_unique_settings
from tests.support.clients import (
    KafkaFixture,
    read_values,
    retry_until_success,
    wait_for_assignment,
    wait_until,
)

PASSWORD, KEY_PASSWORD, OPTION = "hush-login-7", "hush-key-8", "hush-option-9"
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
NAMES = {"group": "golf", "input": "in", "output": "out"}


def write_key(path, certificate, encryption):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())
    return path


@pytest.fixture(scope="module")
def cluster(own_broker, tmp_path_factory):
    """Only the plain listener may do everything. The user `worker` has no ACL until granted."""
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    ca, wrong_ca = directory / "ca.pem", directory / "wrong-ca.pem"
    authority.cert_pem.write_to_path(ca)
    trustme.CA().cert_pem.write_to_path(wrong_ca)
    server = write_key(
        directory / "server.pem", authority.issue_cert(HOST), serialization.NoEncryption()
    )
    key = write_key(
        directory / "client.pem",
        authority.issue_cert("worker.test", common_name="worker"),
        serialization.BestAvailableEncryption(KEY_PASSWORD.encode()),
    )
    login = "org.apache.kafka.common.security"
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{login}.plain.PlainLoginModule required user_worker="{PASSWORD}";'
        ),
    }
    for mechanism in SCRAM:
        name = f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config"
        properties[name] = f"{login}.scram.ScramLoginModule required;"
    port, sasl_port, tls_port = find_free_ports(3)
    broker = own_broker(properties, port=port, listeners={"SASL_SSL": sasl_port, "SSL": tls_port})

    root = admin_api.AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
    for mechanism in SCRAM:
        kind = admin_api.ScramMechanism[mechanism.replace("-", "_")]
        credential = admin_api.ScramCredentialInfo(kind, 4096)
        user = admin_api.UserScramCredentialUpsertion("worker", credential, PASSWORD.encode())
        root.alter_user_scram_credentials([user])["worker"].result(30)

    def create_settings(client, mechanism="PLAIN", **changes):
        if mechanism == "certificate":
            address = f"{HOST}:{tls_port}"
            identity = {"security_protocol": "SSL", "tls_key_password": KEY_PASSWORD}
            identity |= {"tls_certificate_file": key, "tls_key_file": key}
        else:
            address = f"{HOST}:{sasl_port}"
            identity = {"security_protocol": "SASL_SSL", "sasl_mechanism": mechanism}
            identity |= {"sasl_username": "worker", "sasl_password": PASSWORD}
        return create_unique_settings(address, client, **{"tls_ca_file": ca} | identity | changes)

    return SimpleNamespace(
        broker=broker, root=root, create_settings=create_settings, wrong_ca=wrong_ca
    )


def grant_acls(cluster, kind, name, *operations):
    acls = [
        admin_api.AclBinding(kind, name, "PREFIXED", "User:worker", "*", operation, "ALLOW")
        for operation in operations
    ]
    for future in cluster.root.create_acls(acls).values():
        future.result(30)
    last = admin_api.AclBindingFilter(kind, name, "PREFIXED", None, None, operations[-1], "ANY")
    wait_until(lambda: cluster.root.describe_acls(last).result(30))


def grant_documented_acls(cluster, settings):
    """Grants the ACLs in docs/security.md. Returns the input's only partition."""
    with KafkaFixture(create_unique_settings(cluster.broker.address)) as operator:
        (topic_partition,) = operator.create_topic(1, settings.input)
    grant_acls(cluster, "GROUP", settings.group, "READ")
    grant_acls(cluster, "TRANSACTIONAL_ID", f"{settings.group}-", "WRITE")
    grant_acls(cluster, "TOPIC", settings.input, "READ")
    writes = ["CREATE", "WRITE", "DESCRIBE_CONFIGS"]
    grant_acls(cluster, "TOPIC", settings.output, *writes)
    grant_acls(cluster, "TOPIC", settings.pending_log, *writes, "READ", "DELETE", "ALTER")
    return topic_partition


@pytest.fixture
def find_leaks(caplog, capfd):
    """Finds secrets in all that was logged or printed, and in the given texts."""
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "stream_nb")

    def find_secrets(*texts):
        output = "".join([caplog.text, *capfd.readouterr(), *texts])
        secrets = [PASSWORD, KEY_PASSWORD, OPTION]
        secrets += [base64.b64encode(secret.encode()).decode() for secret in secrets]
        return [secret for secret in secrets if secret in output]

    return find_secrets


def format_traceback(raised):
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("mechanism", ["PLAIN", *SCRAM, "certificate"])
def test_a_login_works_and_shows_no_secret(cluster, client_name, mechanism, find_leaks):
    debug = {"debug": "all"} if client_name == "confluent" else {}
    settings = cluster.create_settings(client_name, mechanism, options=debug)
    grant_acls(cluster, "TOPIC", settings.input, "CREATE", "WRITE")
    with KafkaFixture(settings) as kafka:
        (topic_partition,) = kafka.create_topic()
        kafka.write(topic_partition, b"x")
        assert kafka.admin.get_end_offsets([topic_partition]) == {topic_partition: 1}
        assert find_leaks(repr(settings), repr(kafka.client), settings.model_dump_json()) == []


def test_the_documented_acls_are_enough(cluster, client_name, find_leaks):
    settings = cluster.create_settings(client_name)
    topic_partition = grant_documented_acls(cluster, settings)
    with KafkaFixture(settings) as kafka:
        kafka.create_topic(1, settings.output)
        (pending,) = kafka.create_topic(1, settings.pending_log)
        kafka.admin.add_partitions(pending.topic, 2)
        assert "retention.ms" in kafka.admin.get_config(settings.output)
        worker, producer = kafka.create_member(), kafka.create_transactional_writer()
        wait_for_assignment(worker, partition_count=1)
        producer.send(settings.output, [None], [b"posterior"])
        producer.send(pending.topic, [None], [b"event"], partition=0)
        producer.commit(worker.member.generation, {topic_partition: 0})
        assert worker.member.fetch_committed_offsets([topic_partition]) == {topic_partition: 0}
        assert read_values(kafka.create_reader(pending), 1) == [b"event"]
        kafka.admin.trim(pending, 1)
    assert find_leaks() == []


def test_a_missing_acl_is_fatal(cluster, client_name):
    settings = cluster.create_settings(client_name)
    with KafkaFixture(create_unique_settings(cluster.broker.address)) as operator:
        (topic_partition,), (hidden,) = (
            operator.create_topic(1, settings.input),
            operator.create_topic(1, settings.output),
        )
    grant_acls(cluster, "TOPIC", settings.input, "DESCRIBE")
    with KafkaFixture(settings) as kafka:
        for forbidden in [
            lambda: kafka.admin.describe(hidden.topic),
            lambda: kafka.admin.get_end_offsets([hidden]),
            lambda: kafka.admin.get_config(topic_partition.topic),
            lambda: kafka.admin.trim(topic_partition, 0),
            lambda: kafka.write(hidden, b"x"),
            lambda: kafka.write(topic_partition, b"x"),
            lambda: read_values(kafka.create_reader(topic_partition), 1),
            lambda: wait_for_assignment(kafka.create_member(), partition_count=1),
            kafka.create_transactional_writer,
        ]:
            with pytest.raises(FatalKafkaError, match=r"(?i)authoriz"):
                forbidden()


def test_a_wrong_password_is_fatal(cluster, client_name, find_leaks):
    topic_partition = TopicPartition("events", 0)
    with KafkaFixture(
        cluster.create_settings(client_name, SCRAM[1], sasl_password=OPTION)
    ) as kafka:
        for operation in [
            lambda: kafka.admin.get_end_offsets([topic_partition]),
            lambda: read_values(kafka.create_reader(topic_partition), 1),
            kafka.create_transactional_writer,
        ]:
            with pytest.raises(FatalKafkaError, match=r"(?i)authentication") as raised:
                operation()
            assert find_leaks(format_traceback(raised)) == []


def test_a_wrong_key_password_is_a_usage_error(cluster, client_name, find_leaks):
    with pytest.raises(UsageError, match="key") as raised:
        KafkaFixture(cluster.create_settings(client_name, "certificate", tls_key_password=OPTION))
    assert find_leaks(format_traceback(raised)) == []


def test_an_untrusted_certificate_fails_verification(cluster):
    def describe_topic(client):
        settings = cluster.create_settings(client, tls_ca_file=cluster.wrong_ca)
        with (
            KafkaFixture(settings) as kafka,
            pytest.raises(RecoverableKafkaError, match="certificate verify failed"),
        ):
            kafka.admin.describe("events")

    with ThreadPoolExecutor() as pool:
        list(pool.map(describe_topic, CLIENTS))


@pytest.mark.parametrize("name", ["no.such.option", "linger.ms", "compression.type"])
def test_a_bad_option_is_named_without_its_value(cluster, client_name, name, find_leaks):
    settings = create_unique_settings(cluster.broker.address, client_name, options={name: OPTION})
    with pytest.raises(UsageError, match=name) as raised, KafkaFixture(settings) as kafka:
        kafka.write(TopicPartition("events", 0), b"x")
    assert find_leaks(format_traceback(raised), repr(settings)) == []


@pytest.mark.cluster
def test_connections_recover_after_a_broker_crash(cluster):
    def run_phases(client):
        settings = cluster.create_settings(client, SCRAM[0])
        topic_partition = grant_documented_acls(cluster, settings)
        kafka = stack.enter_context(KafkaFixture(settings))
        (log,) = kafka.create_topic(1, settings.pending_log)
        reader, writer, worker = (
            kafka.create_reader(log),
            kafka.create_writer(),
            kafka.create_member(),
        )
        wait_for_assignment(worker, partition_count=1)
        writer.send(log.topic, [None], [b"before"])
        assert read_values(reader, 1) == [b"before"]
        assert kafka.admin.get_end_offsets([log]) == {log: 1}
        yield
        with pytest.raises(RecoverableKafkaError, match=r"(?i)refused"):
            read_values(reader, 1)
        yield
        assert retry_until_success(lambda: kafka.admin.get_end_offsets([log])) == {log: 1}
        writer.send(log.topic, [None], [b"after"])
        retry_until_success(writer.flush)
        assert retry_until_success(lambda: read_values(reader, 1)) == [b"after"]

        def commit():
            worker.member.poll(1, 0.1)
            kafka.create_transactional_writer().commit(
                worker.member.generation, {topic_partition: 0}
            )

        retry_until_success(commit)
        assert retry_until_success(
            lambda: worker.member.fetch_committed_offsets([topic_partition])
        ) == {topic_partition: 0}
        yield

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        scenarios = [run_phases(client) for client in CLIENTS]
        list(pool.map(next, scenarios))
        cluster.broker.kill()
        list(pool.map(next, scenarios))
        cluster.broker.start()
        list(pool.map(next, scenarios))


@pytest.mark.parametrize(
    "name",
    [
        *["isolation.level", "isolation_level", "enable.auto.commit", "auto.commit.enable"],
        *["auto.offset.reset", "topic.auto.offset.reset", "ACKS", "request.required.acks"],
        *["enable_idempotence", "transactional.id", "partition.assignment.strategy"],
        *["group.protocol", "group.id", "partitioner", "value_deserializer", "sasl_plain_password"],
    ],
)
def test_options_that_would_break_a_guarantee_are_rejected(name):
    with pytest.raises(ValidationError, match="cannot be set") as raised:
        KafkaSettings(**NAMES, options={name: OPTION})
    assert OPTION not in str(raised.value)


def test_options_accept_toml_and_environment_syntax():
    options = {"linger": {"ms": 7}, "CLIENT_RACK": "a", "check.crcs": True}
    plaintext = KafkaSettings(**NAMES, options=options).get_plaintext_options()
    assert plaintext == {"linger.ms": "7", "client.rack": "a", "check.crcs": "true"}


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"output": "in"}, "input and output are both 'in'"),
        ({"labels": "out"}, "output and labels"),
        ({"input": "golf.model"}, "the model's topic and input"),
        ({"commit_interval_ms": 900, "transaction_timeout_ms": 1000}, "at most half"),
        ({"sasl_password": PASSWORD}, "needs security_protocol"),
        ({"tls_ca_file": __file__}, "needs security_protocol"),
        ({"security_protocol": "SASL_SSL", "sasl_password": PASSWORD}, "needs sasl_mechanism"),
        ({"security_protocol": "SSL", "tls_key_file": __file__}, "together"),
        ({"security_protocol": "SSL", "tls_ca_file": "no-such.pem"}, "tls_ca_file"),
    ],
)
def test_contradictory_settings_are_rejected(changes, expected_message):
    with pytest.raises(ValidationError, match=expected_message) as raised:
        KafkaSettings(**NAMES | changes)
    assert PASSWORD not in str(raised.value)
