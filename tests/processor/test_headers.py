"""What an output keeps of its input record."""

import json
from contextlib import closing

from stream_nb.kafka.clients import create_client
from stream_nb.records import BinaryColumn, HeaderTable, encode_headers


def test_outputs_keep_the_headers_and_name_the_model(create_worker_group, kafka_settings):
    worker_group = create_worker_group(
        kafka_settings,
        features={"a": "gaussian"},
        events={"id": "$key", "label": "$headers.y"},
        output={"copy_fields": ["$timestamp"]},
    )
    trace = [("traceparent", b"00-4bf9"), ("y", b"good"), ("empty", None)]
    headers = [
        encode_headers([*trace, ("__value_schema_id", b"\1")]),
        None,
        encode_headers([("large", bytes(70_000))]),
        encode_headers([("?ame", b"x")]).replace(b"?", b"\xff"),
    ]
    client = create_client(kafka_settings.model_copy(update={"client": "kafka-python"}))
    with closing(client.create_writer()) as writer:
        writer.send(
            kafka_settings.input,
            [b"k0", b"k1", b"k2", b"k3"],
            [b'{"a": 1}'] * 4,
            headers=BinaryColumn.from_list(headers),
            timestamps=[1_800_000_000_000 - 10**9 + index for index in range(4)],
        )
        writer.flush()
    worker_group.run_worker()

    (records,) = worker_group.read_batches(kafka_settings.output)
    assert HeaderTable.from_encoded(records.headers).to_lists()[:3] == [trace, [], []]
    outputs = list(map(json.loads, records.values))
    assert [output["id"] for output in outputs] == ["k0", "k1", "k2", "k3"]
    assert [output["fields"]["$timestamp"] % 10 for output in outputs] == [0, 1, 2, 3]
    assert (outputs[0]["label"], outputs[0]["model"]) == ("good", kafka_settings.group)
