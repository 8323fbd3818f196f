"""Checks of the image and the compose file that need no Docker engine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stream_nb.kafka.jars import KAFKA_VERSION
from stream_nb.settings import load_settings
from tests.support.broker import create_unique_settings

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
COMPOSE_TEXT = (ROOT / "docker/compose.yaml").read_text()
SERVICES = yaml.safe_load(COMPOSE_TEXT)["services"]
DEMO_SETTINGS = ROOT / "configs/demo.toml"


def test_the_images_have_the_tested_versions_of_python_and_kafka():
    assert f"PYTHON=python:{(ROOT / '.python-version').read_text().strip()}-slim" in DOCKERFILE
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_copied_files_are_in_the_build_context_and_readable_by_the_non_root_user():
    allowlist = (ROOT / ".dockerignore").read_text().splitlines()
    final_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    copies = list(re.finditer(r"^COPY (?!--from)(--\S+ )?(\S+) (\S+)/[^/\s]+$", final_stage, re.M))
    assert len(copies) == 2
    for copy in copies:
        flag, source, directory = copy.groups()
        assert (ROOT / source).is_file()
        assert f"!{source}" in allowlist
        assert flag == "--chmod=644 "
        # If COPY had to create the directory, it would get mode 644 too.
        assert f" {directory}\n" in final_stage[: copy.start()]


def test_every_long_running_service_restarts():
    policies = {name: service.get("restart") for name, service in SERVICES.items()}
    assert policies.pop("topics") is None
    assert set(policies.values()) == {"unless-stopped"}


def test_compose_publishes_on_loopback_only_and_matches_the_settings(monkeypatch):
    published_ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert len(published_ports) == 5
    assert all(re.fullmatch(r"127\.0\.0\.1:\d+:\d+", port) for port in published_ports)
    for name, value in SERVICES["worker"]["environment"].items():
        monkeypatch.setenv(name, str(value))
    settings = load_settings(DEMO_SETTINGS)
    assert f"for topic in {settings.kafka.input} {settings.kafka.labels};" in COMPOSE_TEXT
    assert f"INSIDE://{settings.kafka.bootstrap_servers}," in COMPOSE_TEXT
    prometheus_config = (ROOT / "docker/prometheus/prometheus.yml").read_text()
    assert f"port: {settings.monitoring.port}," in prometheus_config


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_worker_compiles_nothing_after_warm(broker, tmp_path):
    kafka, cache_directory = create_unique_settings(broker), tmp_path / "cache"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}

    def run_python(*arguments):
        subprocess.run([sys.executable, *arguments], env=environment, cwd=tmp_path, check=True)

    run_python(ROOT / "docker/warm.py")
    compiled_files = set(cache_directory.rglob("*.nbc"))
    assert compiled_files

    rows = [
        f"{index},{index % 97}.5,{index % 31},0.{index},web,c{index % 7},item {index},{index % 2}"
        for index in range(5_000)
    ]
    header = "id,amount,account_age_days,device_trust,channel,country,description,outcome"
    (tmp_path / "events.csv").write_text("\n".join([header, *rows]))
    for name in ("bootstrap_servers", "group", "input", "output"):
        environment[f"STREAM_NB_KAFKA__{name.upper()}"] = getattr(kafka, name)
    settings = tmp_path / "settings.toml"  # These rows carry their own labels.
    late_label_keys = r"(?m)^(labels|default_label|label_wait|positive_label) = .*"
    settings.write_text(re.sub(late_label_keys, "", DEMO_SETTINGS.read_text()))
    for command in (["produce", "events.csv"], ["run", "--until-end"], ["export", "model.nb"]):
        run_python("-m", "stream_nb", *command, "-c", settings)
    run_python("-m", "stream_nb", "inspect", "model.nb")
    assert set(cache_directory.rglob("*.nbc")) - compiled_files == set()
