"""Workers on a broker with a topic policy, ACLs, and listeners for OAuth and MSK IAM."""

import base64
import json
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from stream_nb.errors import StreamNBError
from stream_nb.kafka import topics
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError
from stream_nb.kafka.local_broker import HOST, find_free_ports
from stream_nb.settings import KafkaSettings
from tests.support import managed
from tests.support.broker import create_unique_settings, require_local_broker
from tests.support.clients import wait_until
from tests.support.http import serve_json
from tests.support.workers import WorkerGroupFixture, generate_events

TOKEN_LIFETIME_SECONDS = 8
CLIENT_SECRET = "hush-client-3"
OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"


@pytest.fixture(scope="module")
def cluster(own_broker, tmp_path_factory):
    require_local_broker()
    port, oauth_port, iam_port = find_free_ports(3)
    login = f'{OAUTH_MODULE} required unsecuredLoginStringClaim_sub="broker";'
    properties = managed.MANAGED_PROPERTIES | {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OAUTH:SASL_PLAINTEXT,IAM:SASL_PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "connections.max.reauth.ms": 3_600_000,  # So a session ends when its token expires.
        "listener.name.oauth.oauthbearer.sasl.jaas.config": login,
        "listener.name.iam.oauthbearer.sasl.jaas.config": login,
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "MskTokenValidator",
    }
    broker = own_broker(
        properties,
        port=port,
        listeners={"OAUTH": oauth_port, "IAM": iam_port},
        plugin_directory=managed.compile_plugins(tmp_path_factory.mktemp("plugins")),
    )
    return SimpleNamespace(
        address=broker.address, oauth=f"{HOST}:{oauth_port}", iam=f"{HOST}:{iam_port}"
    )


@pytest.fixture
def token_server():
    """Issues the unsigned tokens that a broker's default validator accepts."""
    state = SimpleNamespace(expiry_times=[], is_down=False, lifetime=TOKEN_LIFETIME_SECONDS)

    def issue_token(request, body):
        if state.is_down:
            return 503, {}
        expected = "Basic " + base64.b64encode(f"worker:{CLIENT_SECRET}".encode()).decode()
        if (request.headers["Authorization"], body) != (
            expected,
            b"grant_type=client_credentials&scope=kafka",
        ):
            return 401, {"error": "invalid_client"}
        state.expiry_times.append(time.time() + state.lifetime)
        claims = {"sub": "worker", "iat": time.time() - 1, "exp": state.expiry_times[-1]}
        parts = [
            base64.urlsafe_b64encode(json.dumps(p).encode()) for p in ({"alg": "none"}, claims)
        ]
        token = b".".join([*parts, b""]).replace(b"=", b"").decode()
        return 200, {"access_token": token, "expires_in": state.lifetime}

    with serve_json(issue_token) as state.url:
        yield state


@pytest.fixture
def aws_credentials(monkeypatch, tmp_path):
    """Made-up static credentials, with every other source of credentials disabled."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPACCESSKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")


@pytest.fixture
def worker_group(cluster, client_name, tmp_path):
    with WorkerGroupFixture(
        create_unique_settings(cluster.address, client_name), tmp_path
    ) as group:
        yield group


def log_in(worker_group, address, **login):
    """Only the workers use the login. The fixture itself stays the operator."""
    values = worker_group.kafka.model_dump(exclude_defaults=True) | login
    kafka = KafkaSettings(
        **values | {"bootstrap_servers": address, "security_protocol": "SASL_PLAINTEXT"}
    )
    worker_group.settings = worker_group.settings.model_copy(update={"kafka": kafka})
    return kafka


def log_in_with_oauth(worker_group, cluster, token_server, secret=CLIENT_SECRET):
    return log_in(
        worker_group,
        cluster.oauth,
        sasl_mechanism="OAUTHBEARER",
        oauth_token_url=token_server.url,
        oauth_client_id="worker",
        oauth_client_secret=secret,
        oauth_scope="kafka",
        oauth_extensions={"logicalCluster": "lkc-1"},
    )


@pytest.mark.cluster
def test_a_worker_outlives_its_oauth_tokens(worker_group, cluster, token_server):
    kafka = log_in_with_oauth(worker_group, cluster, token_server)
    managed.grant_acls(cluster.address, managed.list_documented_acls(kafka))
    worker_group.send(generate_events(100))
    with worker_group.run_worker_in_thread() as worker:
        wait_until(lambda: worker.done() or worker_group.admin.describe(kafka.model_log))
        assert not worker.done(), worker.result()
        worker_group.wait_until_learned(100, timeout=200)
        expired_at = token_server.expiry_times[-1]
        wait_until(lambda: time.time() > expired_at + 1)
        worker_group.send(generate_events(100, first=100))
        wait_until(lambda: worker.done() or worker_group.load_model().learned == 200)
    assert len(worker_group.read_outputs()) == 200


def test_a_token_failure_names_its_cause(worker_group, cluster, token_server):
    def describe_input(secret):
        kafka = log_in_with_oauth(worker_group, cluster, token_server, secret)
        with closing(create_client(kafka).create_admin()) as admin:
            admin.describe(kafka.input)

    with pytest.raises(FatalKafkaError, match=r"HTTP 401.*oauth_client_secret") as raised:
        describe_input("hush-wrong")
    assert "hush" not in str(raised.value)
    token_server.is_down = True
    with pytest.raises(RecoverableKafkaError, match="HTTP 503"):
        describe_input(CLIENT_SECRET)


@pytest.mark.usefixtures("aws_credentials")
def test_a_worker_logs_in_with_msk_iam(worker_group, cluster):
    kafka = log_in(worker_group, cluster.iam, sasl_mechanism="AWS_MSK_IAM", aws_region="eu-west-1")
    managed.grant_acls(cluster.address, managed.list_documented_acls(kafka))
    worker_group.send(generate_events(100))
    worker_group.run_worker()
    assert worker_group.load_model().learned == 100

    log_in(worker_group, cluster.iam, sasl_mechanism="AWS_MSK_IAM", aws_region="us-east-1")
    with pytest.raises(FatalKafkaError, match=r"(?i)authentication"):
        worker_group.run_worker()


@pytest.mark.parametrize(
    ("topic", "operation"), [("model_log", "DELETE"), ("rejects", "WRITE"), ("input", "READ")]
)
def test_a_missing_right_shows_at_start(worker_group, cluster, token_server, topic, operation):
    token_server.lifetime = 600
    kafka = log_in_with_oauth(worker_group, cluster, token_server)
    acls, name = managed.list_documented_acls(kafka), getattr(kafka, topic)
    acls[acls.index(("TOPIC", name, "LITERAL", operation))] = ("TOPIC", name, "LITERAL", "DESCRIBE")
    managed.grant_acls(cluster.address, acls)
    with (
        closing(create_client(kafka).create_admin()) as admin,
        pytest.raises(StreamNBError, match=f"{operation.title()} on {name}"),
    ):
        topics.create_sinks(admin, worker_group.settings, 1)


def test_produce_needs_only_the_write_right(worker_group, cluster, token_server):
    from stream_nb.replay.upload import FileUploader
    from stream_nb.sources.files import FileSet

    token_server.lifetime = 600
    kafka = log_in_with_oauth(worker_group, cluster, token_server)
    managed.grant_acls(cluster.address, [("TOPIC", kafka.input, "LITERAL", "WRITE")])
    path = worker_group.directory / "events.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in generate_events(5)))
    with FileSet([str(path)]) as files:
        FileUploader(files, worker_group.settings).send(1, None)
    assert len(worker_group.read_values(kafka.input)) == 5


@pytest.mark.parametrize(
    ("login", "expected_message"),
    [
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs oauth_client_id, oauth_client_secret, oauth_t"),
        ({"sasl_mechanism": "AWS_MSK_IAM"}, "needs aws_region"),
        ({"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "x", "sasl_username": "u"}, "not used"),
    ],
)
def test_an_incomplete_login_is_rejected(login, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        create_unique_settings("localhost:9092", security_protocol="SASL_SSL", **login)
