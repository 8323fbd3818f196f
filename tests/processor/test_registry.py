"""Workers, replays and `init` on topics that confluent-kafka's serializers wrote."""

import json
import tomllib

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from typer.testing import CliRunner

from stream_nb.cli import app
from tests.support import registry
from tests.support.broker import create_unique_settings, require_local_broker
from tests.support.clients import wait_until
from tests.support.workers import MIXED_FEATURES, generate_events

EVENT_COUNT = 100_000
TYPES = {"id": "string", "a": "double", "b": "double", "note": "string", "y": "string"}
NEW_TYPES = TYPES | {"colour": "string"}


@pytest.fixture(scope="module")
def registry_url():
    require_local_broker()
    with registry.run_registry() as url:
        yield url


def create_serializer(url, topic, name, types):
    if name == "avro":
        fields = [{"name": n, "type": ["null", kind], "default": None} for n, kind in types.items()]
        schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
        return registry.create_avro_serializer(url, topic, schema)
    if name == "protobuf":
        fields = [f"{kind} {n} = {i};" for i, (n, kind) in enumerate(types.items(), 1)]
        source = f'syntax = "proto3"; package test; message Event {{ {" ".join(fields)} }}'
        message_class = registry.compile_message_class(source, "test.Event")
        return registry.create_protobuf_serializer(url, topic, message_class)
    properties = {n: {"type": kind.replace("double", "number")} for n, kind in types.items()}
    schema = json.dumps({"title": "Event", "type": "object", "properties": properties})
    serializer = JSONSerializer(schema, SchemaRegistryClient({"url": url}))
    return lambda event: serializer(event, SerializationContext(topic, MessageField.VALUE))


def send_events(worker_group, url, name, types, events, topic=None):
    serialize = create_serializer(url, topic or worker_group.kafka.input, name, types)
    selected = [{field: event[field] for field in types} for event in events]
    worker_group.send([(event["id"].encode(), serialize(event)) for event in selected], topic)


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def stack_posteriors(outputs):
    return np.array([[each["posterior"].get(f"c{y}", 0) for y in range(3)] for each in outputs])


@pytest.mark.timeout(600)
@pytest.mark.cluster
def test_formats_give_the_posteriors_of_json_through_a_change_and_an_outage(
    create_worker_group, broker, registry_url, caplog
):
    events, half = generate_events(EVENT_COUNT), EVENT_COUNT // 2
    reference = create_worker_group(create_unique_settings(broker, "kafka-python"))
    reference.send([event | {"colour": None} for event in events[:half]] + events[half:])
    reference.run_worker()
    expected = stack_posteriors(reference.read_outputs())

    for name, client in (("avro", "kafka-python"), ("protobuf", "confluent")):
        caplog.clear()
        with registry.run_proxy(registry_url) as proxy:
            kafka = create_unique_settings(broker, client)
            worker_group = create_worker_group(kafka, schema_registry={"url": proxy.url})
            send_events(worker_group, registry_url, name, TYPES, events[:half])
            with worker_group.run_worker_in_thread():
                worker_group.wait_until_learned(half, timeout=200)
                proxy.is_down = True
                send_events(worker_group, registry_url, name, NEW_TYPES, events[half:])
                wait_until(lambda: proxy.refused_count > 1)
                assert "Waiting for the schema registry" in caplog.text
                assert worker_group.load_model().learned == half
                proxy.is_down = False
                worker_group.wait_until_learned(EVENT_COUNT)
        assert worker_group.read_rejects() == []
        actual = stack_posteriors(worker_group.read_outputs())
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_labels_and_outputs_may_be_avro(create_worker_group, broker, registry_url):
    kafka = create_unique_settings(broker, "kafka-python")
    kafka = kafka.model_copy(update={"labels": f"{kafka.group}.labels"})
    output = {"format": "avro", "copy_fields": ["a"]}
    worker_group = create_worker_group(kafka, schema_registry={"url": registry_url}, output=output)
    events, unlabelled_types = generate_events(50), {n: t for n, t in TYPES.items() if n != "y"}
    send_events(worker_group, registry_url, "protobuf", unlabelled_types, events)
    label_types = {"id": "string", "y": "string"}
    send_events(worker_group, registry_url, "avro", label_types, events, kafka.labels)
    worker_group.run_worker()
    assert worker_group.load_model().learned == 50

    deserializer = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
    context = SerializationContext(kafka.output, MessageField.VALUE)
    outputs = [deserializer(value, context) for value in worker_group.read_values(kafka.output)]
    assert [(output["id"], output["model"], output["fields"]) for output in outputs] == [
        (event["id"], kafka.group, {"a": event["a"]}) for event in events
    ]


@pytest.mark.parametrize("name", ["avro", "protobuf", "json"])
def test_init_writes_settings_that_run(create_worker_group, broker, registry_url, name, tmp_path):
    worker_group = create_worker_group(create_unique_settings(broker))
    topic, events = worker_group.kafka.input, generate_events(300)
    command = ["init", "--topic", topic, "--label", "y", "--bootstrap-servers", broker]
    command += ["--schema-registry", registry_url]
    create_serializer(registry_url, topic, name, NEW_TYPES)(events[0])
    from_schema = tomllib.loads(invoke_command(*command))
    assert from_schema["features"] == MIXED_FEATURES | {"note": "categorical"}

    send_events(worker_group, registry_url, name, NEW_TYPES, events)
    (path := tmp_path / "inferred.toml").write_text(invoke_command(*command))
    from_events = tomllib.loads(path.read_text())
    assert from_events["features"] == MIXED_FEATURES
    assert from_events["events"] == from_schema["events"] == {"label": "y", "id": "id"}
    assert from_events["kafka"]["client"] == "kafka-python"
    assert json.loads(invoke_command("replay", "-c", path, "--json"))["accuracy"] > 0.8
    invoke_command("crosscheck", "-c", path)


def test_init_finds_the_envelope_and_keeps_the_connection(create_worker_group, broker):
    worker_group = create_worker_group(create_unique_settings(broker))
    rows = [
        event | {"at": 1_799_323_200_000 + n * n} for n, event in enumerate(generate_events(300))
    ]
    changes = [json.dumps({"op": "u", "before": None, "after": row}).encode() for row in rows]
    worker_group.send([(b'{"pk": %d}' % n, change) for n, change in enumerate(changes)] * 2)
    settings = tomllib.loads(invoke_command("init", "-c", worker_group.path, "--label", "y"))
    assert settings["events"] == {"label": "y", "id": "$key", "envelope": "debezium"}
    assert settings["features"] == MIXED_FEATURES | {"at": "datetime"}
    assert settings["kafka"].items() >= worker_group.kafka.model_dump(exclude_defaults=True).items()
