import socket
from contextlib import closing

import pytest

from stream_nb.errors import StreamNBError
from stream_nb.kafka.local_broker import find_free_ports
from stream_nb.monitoring import health
from stream_nb.monitoring.monitor import Monitor
from tests.support.monitors import MonitorFixture, build_events, fetch_path, scrape_metrics

SPECIAL_CLASS_NAMES = [
    'a"b',
    "<img src=x onerror=alert(1)>",
    'x"} 1\nstream_nb_lag 9\n#',
    "back\\slash",
    "é",
]


@pytest.fixture
def port():
    return find_free_ports(1)[0]


@pytest.fixture
def harness(port):
    with closing(MonitorFixture({"x": "gaussian"}, monitoring={"port": port})) as harness:
        yield harness


def test_counters_include_only_committed_windows(harness, port):
    harness.process({"x": [1, 1, None, 1e200]}, ["a"] * 4)
    harness.observe(build_events(harness.model, {"x": [1] * 50}))
    harness.close_window()
    harness.resume()
    harness.commit()
    values = {
        (sample.name, *sample.labels.values()): sample.value for sample in scrape_metrics(port)
    }
    assert values["stream_nb_events_total", "g"] == 3
    assert values["stream_nb_correct_total", "g"] == 2
    assert values["stream_nb_judged_posteriors_total", "g"] == 2
    assert values["stream_nb_rejects_total", "g", "out_of_range"] == 1
    assert values["stream_nb_missing_values_total", "x", "g"] == 1
    assert values["stream_nb_latency_seconds_bucket", "g", "2.5"] == 0
    assert values["stream_nb_latency_seconds_bucket", "g", "+Inf"] == 4
    assert values["stream_nb_lag", "g"] == 7


def test_the_gauge_of_an_alert_is_1_until_it_resolves(harness, port):
    def list_open_alerts():
        samples = [item for item in scrape_metrics(port) if item.name == "stream_nb_alert_open"]
        return [(item.labels["kind"], item.labels["feature"]) for item in samples if item.value]

    harness.process({"x": [None] * 300}, ["a"] * 300)
    assert list_open_alerts() == [("missing_feature", "x")]
    harness.process({"x": [1]}, ["a"])
    assert list_open_alerts() == []


def test_class_names_are_escaped_and_their_count_is_bounded(harness, port):
    for names in (SPECIAL_CLASS_NAMES, [f"c{index}" for index in range(300)]):
        values = [hash(name) % 10**9 for name in names]
        harness.process({"x": values * 3}, names * 3)
    samples = scrape_metrics(port)
    counts = {
        sample.labels["class"]: sample.value for sample in samples if "class" in sample.labels
    }
    assert set(SPECIAL_CLASS_NAMES) < counts.keys()
    assert (len(counts), sum(counts.values())) == (101, 914)
    assert [sample.value for sample in samples if sample.name == "stream_nb_lag"] == [7]


def test_a_waiting_worker_is_alive_but_not_ready_and_a_stuck_one_is_neither(
    harness, port, monkeypatch
):
    assert fetch_path(port, "/readyz") == fetch_path(port, "/healthz") == (200, "ok\n")
    harness.monitor.set_waiting("Kafka: no broker answers")
    assert fetch_path(port, "/readyz") == (503, "waiting for Kafka: no broker answers\n")
    assert fetch_path(port, "/healthz")[0] == 200
    harness.resume()
    assert fetch_path(port, "/readyz")[0] == 200
    monkeypatch.setattr(health, "LIVENESS_TIMEOUT_SECONDS", 0)
    assert fetch_path(port, "/healthz")[0] == fetch_path(port, "/readyz")[0] == 503
    assert fetch_path(port, "/other")[0] == 404


def test_a_starting_worker_is_not_ready_and_a_closed_one_frees_its_port(port):
    settings = MonitorFixture({"x": "gaussian"}).settings
    settings = settings.model_copy(update={"monitoring": type(settings.monitoring)(port=port)})
    for _ in range(2):
        with closing(Monitor(settings, "w")), socket.create_connection(("127.0.0.1", port)):
            assert fetch_path(port, "/readyz")[0] == 503
            assert fetch_path(port, "/metrics")[0] == 200


def test_a_port_in_use_is_one_line_that_names_the_setting(harness):
    with pytest.raises(StreamNBError, match=r"^cannot serve .* in use; .*monitoring\.port$"):
        Monitor(harness.settings, "w2")
