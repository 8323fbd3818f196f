import subprocess
import sys
from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest
from pydantic import ValidationError

from stream_nb.errors import UsageError
from stream_nb.settings import Settings, load_settings, parse_duration

EVENTS = '[events]\nlabel = "play"\n'
KAFKA = '[kafka]\ngroup = "golf"\ninput = "golf.events"\noutput = "golf.posteriors"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "golf.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "golf.toml")

    return load


def test_a_label_is_enough(load):
    settings = load(EVENTS)
    assert settings.features == {}
    assert settings.events.label_wait == timedelta(days=7)
    assert (settings.monitoring.host, settings.monitoring.port) == ("127.0.0.1", None)
    with pytest.raises(UsageError, match=r"\[kafka\]"):
        settings.require_kafka()
    with pytest.raises(ValidationError, match="frozen"):
        settings.events.explain = 2
    with pytest.raises(FrozenInstanceError):
        settings.model.alpha = 2


def test_unquoted_dotted_keys_are_dotted_names(load):
    settings = load(EVENTS + '[features]\na.b.c = "binned"\n[model.edges]\na.b.c = [1, 2.5]')
    assert settings.features == {"a.b.c": "binned"}
    assert settings.model.edges == {"a.b.c": [1, 2.5]}


@pytest.mark.parametrize(("text", "value"), [('"007"', "007"), ("1", 1), ("true", True)])
def test_the_default_label_keeps_its_type(load, text, value):
    label = load(f"{EVENTS}default_label = {text}").events.default_label
    assert (label, type(label)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("15m", 900), ("1.5h", 5_400), ("7d", 604_800)]
)
def test_durations(load, text, seconds):
    assert parse_duration(text).total_seconds() == seconds
    assert load(f'{EVENTS}label_wait = "{text}"').events.label_wait.total_seconds() == seconds


@pytest.mark.parametrize(("key", "value"), [("EDGES", '{"x": [1, 2]}'), ("EDGES__X", "[1, 2]")])
def test_edges_are_json_in_the_environment(load, monkeypatch, key, value):
    monkeypatch.setenv(f"STREAM_NB_MODEL__{key}", value)
    assert load(EVENTS).model.edges == {"x": [1, 2]}


def test_the_environment_overrides_the_file(load, monkeypatch):
    monkeypatch.setenv("STREAM_NB_KAFKA__BOOTSTRAP_SERVERS", "kafka:9092")
    monkeypatch.setenv("STREAM_NB_MODEL__ALPHA", "0.5")
    monkeypatch.setenv("STREAM_NB_FEATURES__WIND", "binned")
    monkeypatch.setenv("STREAM_NB_TEST_BROKER", "127.0.0.1:1")
    settings = load(KAFKA + EVENTS + '[features]\nWind = "gaussian"\n[model]\nalpha = 2\nddof = 1')
    assert settings.require_kafka().bootstrap_servers == "kafka:9092"
    assert (settings.model.alpha, settings.model.ddof) == (0.5, 1)
    assert settings.features == {"Wind": "binned"}
    assert Settings(events={"label": "play"}).model.alpha == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "events.label is required"),
        ('[events]\nlable = "play"', "unknown key events.lable; did you mean events.label?"),
        (EVENTS + "[modle]\nalpha = 1", "unknown key modle; did you mean model?"),
        (EVENTS + "alpha = 1", "did you mean model.alpha?"),
        (EVENTS + KAFKA + 'clinet = "confluent"', "did you mean kafka.client?"),
        (EVENTS + '[features]\nx = "gausian"', 'features.x: unknown kind; did you mean "gaussian"'),
        (EVENTS + '[features]\nplay = "categorical"', "'play' is events.label"),
        (EVENTS + 'id = "n"\n[features]\nn = "gaussian"', "'n' is events.id"),
        (EVENTS + 'weight = "w"\n[features]\nw = "gaussian"', "'w' is events.weight"),
        (EVENTS + '[features]\na.b = "binned"\n"a.b" = "gaussian"', "'a.b' is listed twice"),
        (EVENTS + "label_wait = 7", "events.label_wait: '7' is not a duration"),
        (EVENTS + "default_label = [1]", "events.default_label: must be"),
        (EVENTS + "[model]\nalpha = -1", "model.alpha"),
        (EVENTS + "[model]\nalpha = nan", "model.alpha"),
        (EVENTS + "[model]\nhalf_life = inf", "model.half_life"),
        (EVENTS + "[model]\nalfa = 1", "unknown key model.alfa; did you mean model.alpha?"),
        (EVENTS + "[model]\ntrue_threshold = 1", "unknown key model.true_threshold"),
        (EVENTS + "[model.edges]\nx = [2, 1]", "rising numbers for 'x'"),
        ("model = 1\n" + EVENTS, "model must be a table"),
        (EVENTS + "id = n", "line 3"),
        (EVENTS + "[model]\nprior = {a = 0.5, b = 0.1}", "model.prior must be one positive"),
        (EVENTS + "[model]\nprior = [0.5, 0.5]", "model.prior must be"),
        (EVENTS + 'default_label = "c"\n[model]\nprior = {a = 1}', "no probability for"),
        (EVENTS + 'default_label = ""', "events.default_label is blank"),
        (EVENTS + '[features]\nx = "gaussian"\n[model.edges]\nx = [1]', 'declare it as "binned"'),
        (EVENTS + '[features]\nage = "binned"\n[model.edges]\nAge = [1]', "did you mean 'age'?"),
        (EVENTS + '[monitoring]\nhost = "0.0.0.0"', "without monitoring.port"),
        (EVENTS + KAFKA + 'options = {"ssl.cipher.suites" = "x"}', "security_protocol with SSL"),
        (EVENTS + KAFKA + 'options = {"sasl.kerberos.keytab" = "x"}', "protocol with SASL"),
    ],
)
def test_an_error_is_one_line_that_names_the_key(load, text, message):
    with pytest.raises(UsageError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("STREAM_NB_KAFAK__GROUP", "did you mean STREAM_NB_KAFKA__"),
        ("STREAM_NB_KAFKA__GRUOP", "STREAM_NB_KAFKA__GRUOP: .* did you mean kafka.group"),
        ("STREAM_NB_KAFKA__COMMIT_INTERVAL_MS", "kafka.commit_interval_ms"),
        ("STREAM_NB_MODEL__PRIOR", "STREAM_NB_MODEL__PRIOR: model.prior must be"),
        ("STREAM_NB_MODEL", "model"),
    ],
)
def test_a_bad_variable_is_named_and_its_value_is_not(load, monkeypatch, variable, message):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(UsageError, match=message) as raised:
        load(KAFKA + EVENTS)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("STREAM_NB_KAFKA_SECURITY_PROTOCOL", "STREAM_NB_KAFKA__SECURITY_PROTOCOL"),
        ("stream_nb_kafka_security_protocl", "STREAM_NB_KAFKA__SECURITY_PROTOCOL"),
        ("STREAM_NB_SECURITY_PROTOCOL", "STREAM_NB_KAFKA__SECURITY_PROTOCOL"),
        ("STREAM_NB__KAFKA__GROUP", "STREAM_NB_KAFKA__GROUP"),
        ("STREAMNB_KAFKA__GROUP", "STREAM_NB_KAFKA__GROUP"),
        ("STREAM_NB_KAFKA_OPTIONS_LINGER_MS", "STREAM_NB_KAFKA__OPTIONS__LINGER_MS"),
        ("STREAM_NB_FEATURES_WIND", "STREAM_NB_FEATURES__WIND"),
        ("STREAM_NB_MONITORING_PORT", "STREAM_NB_MONITORING__PORT"),
    ],
)
def test_a_variable_that_would_be_ignored_is_an_error(load, monkeypatch, variable, expected):
    monkeypatch.setenv(variable, "SSL")
    with pytest.raises(UsageError, match=rf"{variable} .* did you mean {expected}\?"):
        load(KAFKA + EVENTS)


def test_the_variables_of_a_kubernetes_service_are_allowed(load, monkeypatch):
    for service in ("STREAM_NB", "STREAM_NB_KAFKA"):
        for suffix in ("SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT", "PORT_9464_TCP_ADDR"):
            monkeypatch.setenv(f"{service}_{suffix}", "1")
    assert load(KAFKA + EVENTS).monitoring.port is None


def test_a_broker_address_alone_does_not_require_a_kafka_section(load, monkeypatch):
    monkeypatch.setenv("STREAM_NB_KAFKA__BOOTSTRAP_SERVERS", "kafka:9092")
    with pytest.raises(UsageError, match="group, input and output"):
        load(EVENTS).require_kafka()
    assert load(EVENTS).kafka is None
    with pytest.raises(UsageError, match=r"kafka\.input is required"):
        load(EVENTS + '[kafka]\ngroup = "golf"')
    monkeypatch.setenv("STREAM_NB_KAFKA__GRUOP", "golf")
    with pytest.raises(UsageError, match=r"did you mean kafka\.group"):
        load(EVENTS)


@pytest.mark.parametrize("line", ['label_wait = "1h"', 'default_label = "ok"', "max_pending = 9"])
def test_late_label_settings_need_a_labels_topic(load, line):
    text = f'{EVENTS}id = "n"\n{line}\n{KAFKA}'
    load(text + 'labels = "golf.labels"').reject_ignored_join_settings()
    with pytest.raises(UsageError, match=f"events.{line.split()[0]} .* set kafka.labels"):
        load(text).reject_ignored_join_settings()


def test_a_given_prior_is_a_table(load, monkeypatch):
    prior = load(EVENTS + "[model]\nprior = {fraud = 0.01, True = 0.99}").model.prior
    assert prior == {"fraud": 0.01, "true": 0.99}
    monkeypatch.setenv("STREAM_NB_MODEL__PRIOR", '{"a": 0.25, "B": 0.75}')
    assert load(EVENTS).model.prior == {"a": 0.25, "B": 0.75}


@pytest.mark.parametrize("line", ['pasword = "hunter2"', "password = hunter2"])
def test_a_secret_in_the_file_is_not_repeated(load, line):
    with pytest.raises(UsageError) as raised:
        load(EVENTS + KAFKA + line)
    assert "hunter2" not in str(raised.value)


def test_encodings_and_missing_files(load, tmp_path):
    assert load(EVENTS.replace("\n", "\r\n"), "utf-8-sig").events.label == "play"
    with pytest.raises(UsageError, match="save it as UTF-8"):
        load(EVENTS, "utf-16")
    with pytest.raises(UsageError, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml")


def test_settings_load_without_the_heavy_libraries():
    code = "import sys, stream_nb.settings.sections; print({'numba', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
