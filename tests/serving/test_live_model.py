"""Serving a group's model, on a real broker."""

import pytest

from stream_nb.processor.deletion import delete_group, plan_deletion
from stream_nb.serving.app import AGE_HEADER
from stream_nb.serving.models import LiveModel
from tests.support.broker import CLIENTS, create_unique_settings
from tests.support.clients import wait_until
from tests.support.workers import NUMERIC_FEATURES, WorkerGroupFixture, generate_events


def wait_until_served(client, learned):
    wait_until(lambda: client.get("/readyz").json().get("learned") == learned, timeout=90)


def test_it_has_the_exported_posterior_and_follows_labels(kafka_settings, tmp_path, start_server):
    events = generate_events(20, seed=1)
    with WorkerGroupFixture(kafka_settings, tmp_path) as group:
        client = start_server(LiveModel(group.settings, None))
        wait_until(lambda: "has no model yet" in client.get("/healthz").json()["error"])
        assert client.get("/healthz").status_code == 200
        assert client.get("/readyz").status_code == 503
        assert client.post("/predict", json=events[0]).status_code == 503

        group.send(generate_events(300))
        with group.run_worker_in_thread():
            wait_until_served(client, 300)
            group.send([events[0] | {"y": "new"}])
            wait_until_served(client, 301)
        exported = group.load_model()
    assert "new" in exported.classes
    assert client.post("/predict", json=events).json() == [
        {
            "prediction": exported.predict_one(event),
            "posterior": pytest.approx(exported.predict_proba_one(event), rel=1e-9),
            "learned": 301,
            "model": kafka_settings.group,
        }
        for event in events
    ]


def test_it_makes_the_workers_decisions_for_a_target_precision(broker, tmp_path, start_server):
    decision = {"positive_label": "c1", "target_precision": 0.8, "audit_fraction": 0.1}
    events = [event | {"y": None} for event in generate_events(300, seed=1, first=3_000)]
    kafka = create_unique_settings(broker)
    with WorkerGroupFixture(kafka, tmp_path, NUMERIC_FEATURES, decision=decision) as group:
        group.send([*generate_events(3_000), *events])
        group.run_worker()
        expected = group.read_outputs()[3_000:]
        client = start_server(LiveModel(group.settings, None))
    wait_until_served(client, 3_000)
    outputs = client.post("/predict", json=events).json()
    for name in "prediction", "needs_review":
        assert [output.get(name) for output in outputs] == [row.get(name) for row in expected]
    assert any(
        output["prediction"] != max(output["posterior"], key=output["posterior"].get)
        for output in outputs
    )


@pytest.mark.cluster
def test_it_answers_while_kafka_is_down_and_then_catches_up(own_broker, tmp_path, start_server):
    def predict(client):
        response = client.post("/predict", json={"a": 11})
        return response.json(), float(response.headers[AGE_HEADER])

    local = own_broker()
    with WorkerGroupFixture(
        create_unique_settings(local.address), tmp_path, NUMERIC_FEATURES
    ) as group:
        group.send(generate_events(100))
        group.run_worker()
        clients = []
        for client_name in CLIENTS:
            group.change_settings({"client": client_name})
            clients.append(start_server(LiveModel(group.settings, None)))
            wait_until_served(clients[-1], 100)
        expected, _ = predict(clients[0])

        local.kill()
        # The age passes the timeout of a call, so the followers have failed and are reconnecting.
        wait_until(lambda: min(predict(client)[1] for client in clients) > 13, timeout=60)
        for client in clients:
            assert predict(client)[0] == expected
            assert client.get("/readyz").status_code == 200

        local.start()
        group.send(generate_events(10, first=100))
        group.run_worker()
        for client in clients:
            wait_until_served(client, 110)
        wait_until(lambda: max(predict(client)[1] for client in clients) < 5, timeout=60)


def test_it_follows_a_group_that_is_deleted_and_started_again(broker, tmp_path, start_server):
    kafka, features = create_unique_settings(broker), {"vector": "gaussian"}
    with WorkerGroupFixture(kafka, tmp_path, features) as group:
        client = start_server(LiveModel(group.settings, None))
        group.send([{"vector": [index, 1], "y": index % 2} for index in range(10)])
        group.run_worker()
        wait_until_served(client, 10)
        delete_group(kafka, plan_deletion(kafka))
        assert client.post("/predict", json={"vector": [1, 2]}).json()["learned"] == 10
        group.send([{"vector": [5, 5], "y": 2}])
        group.run_worker()
    wait_until_served(client, 11)
    assert client.post("/predict", json={"vector": [1, 2, 3]}).json()["code"] == "bad_length"
