"""The Prometheus rules and the Grafana queries, against a worker's metrics."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args
from urllib.parse import urlencode

import numpy as np
import pytest

from stream_nb.errors import BadEvent
from stream_nb.kafka.local_broker import find_free_ports
from stream_nb.monitoring import feed
from tests.support.clients import wait_until
from tests.support.monitors import MonitorFixture, build_events, fetch_path, scrape_metrics

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
RULES = DOCKER / "prometheus/rules.yml"
GRAFANA = DOCKER / "grafana/dashboards/stream-nb.json"
LABEL_NEEDING_ESCAPES = '<b a="1">\n\\'


def require_program(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return name


def run_promtool(*arguments, text=None):
    command = [require_program("promtool"), *arguments]
    completed = subprocess.run(command, input=text, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr


@pytest.fixture(scope="module")
def port():
    """The metrics port of a worker that has a sample of every metric."""
    (port,) = find_free_ports(1)
    features = {"x": "gaussian", "kind": "categorical"}
    with closing(
        MonitorFixture(
            features, monitoring={"port": port}, decision={"positive_label": LABEL_NEEDING_ESCAPES}
        )
    ) as worker:
        columns = {"x": [*np.arange(7_998.0), None, 1e200], "kind": ["a"] * 7_000 + ["b"] * 1_000}
        result = worker.pipeline.process(
            build_events(worker.model, columns, [LABEL_NEEDING_ESCAPES] * 8_000)
        )
        result = replace(result, label_rejects={0: BadEvent("no id", "bad_label")})
        worker.observe_result(result, label_count=1)
        worker.commit()
        yield port


def test_every_metric_in_the_rules_the_dashboard_and_the_manual_exists(port):
    exported_names = {sample.name for sample in scrape_metrics(port)}
    for path in (RULES, GRAFANA, ROOT / "docs/monitoring.md"):
        referenced_names = set(re.findall(r"stream_nb_[a-z_]+", path.read_text()))
        assert len(referenced_names) > (2 if path == RULES else 10)
        assert referenced_names <= exported_names


def test_every_kind_of_alert_has_a_rule():
    selectors = re.findall(r'kind=~?"(.*?)"', RULES.read_text())
    assert set("|".join(selectors).split("|")) == set(get_args(feed.AlertKind))


def test_the_manual_has_every_field_of_the_feed():
    manual = "".join(
        (ROOT / f"docs/{page}.md").read_text() for page in ("monitoring", "late-labels")
    )
    fields = {name for kind in feed.Message.__args__ for name in kind.__struct_fields__}
    assert [
        name
        for name in fields | {*feed.JOIN_COUNTS, *get_args(feed.AlertKind)}
        if f"`{name}`" not in manual
    ] == []


def test_promtool_accepts_the_settings_and_each_rule_fires_only_when_it_should(port):
    run_promtool("check", "config", DOCKER / "prometheus/prometheus.yml")
    run_promtool("test", "rules", Path(__file__).with_name("rules_cases.yml"))
    run_promtool("check", "metrics", text=fetch_path(port, "/metrics")[1])


def test_prometheus_scrapes_a_worker_and_answers_every_query_of_the_dashboard(port, tmp_path):
    (prometheus_port,) = find_free_ports(1)
    job = {"job_name": "w", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]

    def query(expression):
        with suppress(ConnectionError):
            status, text = fetch_path(
                prometheus_port, "/api/v1/query?" + urlencode({"query": expression})
            )
            assert status in (200, 503), text
            return status == 200 and json.loads(text)["data"]["result"]

    command = [
        require_program("prometheus"),
        *options,
        f"--web.listen-address=127.0.0.1:{prometheus_port}",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as prometheus:
        try:
            wait_until(lambda: query("rate(stream_nb_events_total[1m])"))
            (predicted,) = query("stream_nb_predictions_total")
            assert (predicted["metric"]["class"], predicted["value"][1]) == (
                LABEL_NEEDING_ESCAPES,
                "7998",
            )
            for panel in json.loads(GRAFANA.read_text())["panels"]:
                for target in panel["targets"]:
                    text = target["expr"].replace("$group", "g").replace("$__rate_interval", "1m")
                    assert query(text.removesuffix(" > 0")), text
        finally:
            prometheus.kill()
