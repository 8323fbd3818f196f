"""The HTTP API, on a model file."""

import json
import os
import signal
import subprocess
import sys
import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from stream_nb import NaiveBayes
from stream_nb.cli import app
from stream_nb.errors import UsageError
from stream_nb.serving.app import AGE_HEADER, MAX_BODY_BYTES, MAX_EVENTS
from stream_nb.serving.models import FileModel
from stream_nb.settings import Settings
from tests.support.workers import MIXED_FEATURES, generate_events

EVENTS = generate_events(200)


@pytest.fixture
def model():
    model = NaiveBayes(MIXED_FEATURES)
    for event in EVENTS:
        model.learn_one(event, event["y"])
    return model


@pytest.fixture
def model_path(model, tmp_path):
    model.save(path := tmp_path / "colours.nb")
    return path


@pytest.fixture
def client(start_server, model_path):
    return start_server(FileModel(model_path, None, None))


def test_an_event_and_a_list_get_the_models_posterior(client, model):
    expected = [
        {
            "prediction": model.predict_one(event),
            "posterior": pytest.approx(model.predict_proba_one(event)),
            "learned": 200,
            "model": "colours",
        }
        for event in EVENTS[:100]
    ]
    assert client.post("/predict", json=EVENTS[0]).json() == expected[0]
    assert client.post("/predict", content=json.dumps(EVENTS[:100], indent=2)).json() == expected
    assert client.post("/predict", json=[]).json() == []


def test_an_invalid_event_in_a_list_keeps_its_index(client, model):
    events = [{"a": "x"}, {"a": 11}, 5, {"a": float("nan"), "b": -4}]
    outputs = client.post("/predict", content=json.dumps(events)).json()
    assert [each.get("code") for each in outputs] == ["not_a_number", None, "not_an_object", None]
    assert outputs[3]["posterior"] == pytest.approx(model.predict_proba_one({"b": -4}))


def test_an_invalid_request_gets_its_status_and_cause(client):
    for body, status, code, cause in [
        (b"", 400, "bad_json", "empty"),
        (b'{"a":', 400, "bad_json", "not valid JSON"),
        (b'[{"a":1},', 400, "bad_json", "not valid JSON"),
        (b"[" * 1_000_000, 400, "bad_json", "not valid JSON"),
        (b'{"colour":"\xff"}', 400, "bad_encoding", "UTF-8"),
        (b"7", 422, "not_an_object", "JSON object"),
        (b'{"c":1}', 422, "no_features", "'colour'"),
        (b'{"a":"x"}', 422, "not_a_number", "'a'"),
        (json.dumps([{"a": 1}] * (MAX_EVENTS + 1)), 413, "too_large", "the limit is 1,000"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "too_large", "4,194,304 bytes"),
    ]:
        response = client.post("/predict", content=body)
        assert (response.status_code, response.json()["code"]) == (status, code)
        assert cause in response.json()["error"]
    assert (client.get("/predict").status_code, client.get("/").status_code) == (405, 404)
    assert "POST /predict" in client.get("/").json()["error"]
    assert client.get("/healthz", headers={"Host": "other.example"}).status_code == 400
    assert len(client.post("/predict", json=[{"a": 1}] * MAX_EVENTS).json()) == MAX_EVENTS


def test_health_and_metrics_report_the_requests_and_the_files_age(start_server, model_path):
    os.utime(model_path, (time.time() - 3_600,) * 2)
    client = start_server(FileModel(model_path, None, None))
    age = pytest.approx(3_600, abs=120)
    assert float(client.post("/predict", json=EVENTS[:3]).headers[AGE_HEADER]) == age
    client.post("/predict", json={"c": 1})
    expected = {"model": "colours", "ready": True, "learned": 200, "model_age_seconds": age}
    assert client.get("/readyz").json() == expected
    samples = {
        (sample.name.removeprefix("stream_nb_serve_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["requests_total", "colours", "200"] == 1
    assert samples["requests_total", "colours", "422"] == 1
    assert samples["events_total", "colours"] == 3
    assert samples["rejects_total", "colours", "no_features"] == 1
    assert samples["request_seconds_count", "colours"] == 2
    assert samples["model_age_seconds", "colours"] == age


def test_the_settings_decide_and_shape_the_response(start_server, model_path):
    settings = Settings(
        events={"label": "y", "id": "id", "explain": 1},
        decision={"positive_label": "c2", "threshold": 0, "min_confidence": 1},
        output={"top_k": 1, "copy_fields": ["id"]},
    )
    client = start_server(FileModel(model_path, settings, None))
    output = client.post("/predict", json={"id": 7, "a": 9}).json()
    assert (output["prediction"], list(output["posterior"])) == ("c2", ["c0"])
    assert (output["needs_review"], output["fields"]) == (True, {"id": 7})
    assert "explanation" in output


def test_with_a_default_label_one_class_gives_no_posterior(start_server, tmp_path):
    model, path = NaiveBayes({"a": "gaussian"}), tmp_path / "model.nb"
    model.learn_one({"a": 1}, "ok")
    model.save(path)
    settings = Settings(events={"label": "y", "default_label": "ok"})
    output = start_server(FileModel(path, settings, None)).post("/predict", json={"a": 1}).json()
    assert (output["prediction"], output["posterior"]) == (None, {})


def test_a_file_has_no_threshold_for_a_target_precision(model_path):
    decision = {"positive_label": "c1", "target_precision": 0.8}
    with pytest.raises(UsageError, match=r"set decision\.threshold"):
        FileModel(model_path, Settings(events={"label": "y"}, decision=decision), None)


def test_the_command_needs_a_model_or_settings():
    result = CliRunner().invoke(app, ["serve"])
    assert (result.exit_code, "give a MODEL file" in result.stderr) == (2, True)


def test_the_command_applies_prepare_and_stops_on_sigterm(model, model_path, tmp_path):
    (tmp_path / "features.py").write_text("def prepare(e): return {'a': e['raw']} if e else None")
    arguments = ["serve", model_path, "--port", "0", "--prepare", "features:prepare"]
    command = [sys.executable, "-P", "-m", "stream_nb", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            outputs = httpx.post(url, json=[{"raw": 11}, {}, {"a": 1}], trust_env=False).json()
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    assert outputs[0]["posterior"] == pytest.approx(model.predict_proba_one({"a": 11}))
    assert [output["code"] for output in outputs[1:]] == ["skipped", "feature_code"]
