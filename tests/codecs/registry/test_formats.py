"""Avro and Protobuf decode to the events that their JSON gives, in compiled code and without."""

import base64
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from types import SimpleNamespace
from uuid import UUID

import fastavro
import numpy as np
import pytest

from stream_nb.codecs.json.values import decode_json_column
from stream_nb.codecs.registry.avro import AvroType
from stream_nb.codecs.registry.client import RegistryUnavailableError
from stream_nb.codecs.registry.protobuf import ProtobufType
from stream_nb.errors import SKIPPED, StreamNBError
from stream_nb.kafka.local_broker import HOST, find_free_ports
from tests.support.http import serve_json
from tests.support.records import create_record_decoder, create_records
from tests.support.registry import compile_message_class

pytestmark = pytest.mark.bounds

GUID = UUID(int=7)
NOON = datetime(2027, 1, 7, 12, tzinfo=UTC)
NOON_MS = 1_799_323_200_000
FEATURES = {"amount": "gaussian", "count": "gaussian", "price": "gaussian", "v.0": "gaussian"}
FEATURES |= {"v.1": "gaussian", "shop.size": "gaussian", "shop.name": "categorical"}
FEATURES |= {"colour": "categorical", "open": "categorical", "tags": "multinomial"}
FEATURES |= {"$headers.channel": "categorical", "$timestamp": "gaussian", "at": "datetime"}
ROLES = {"id": "id", "timestamp": "at", "output": {"copy_fields": ["amount", "tags"]}}


def define_record(name, /, **fields):
    fields = [{"name": field, "type": schema} for field, schema in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


AVRO_SHOP = define_record("Shop", name="string", size="float")
AVRO_EVENT = define_record(
    "Event",
    id="long",
    unused_map={"type": "map", "values": {"type": "array", "items": ["null", "bytes"]}},
    amount=["null", "double", "string"],
    count="int",
    price={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
    v={"type": "array", "items": "double"},
    shop=["null", "Shop"],
    colour={"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    open="boolean",
    tags={"type": "array", "items": "string"},
    at={"type": "long", "logicalType": "timestamp-micros"},
    unused_parent=["null", "Event"],
    y=["null", "string"],
)
PROTOBUF_EVENT = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Other { int32 amount = 1; }
message Outer {
  message Event {
    message Shop { string name = 1; float size = 2; }
    enum Colour { RED = 0; GREEN = 2; }
    sint64 id = 1;
    map<string, bytes> unused_map = 2;
    optional double amount = 3;
    int32 count = 4;
    google.protobuf.DoubleValue price = 5;
    repeated double v = 6;
    Shop shop = 7;
    Colour colour = 8;
    bool open = 9;
    repeated string tags = 10;
    google.protobuf.Timestamp at = 11;
    string y = 300;
  }
}
"""


@pytest.fixture
def registry():
    """A stand-in, which has what the real registry of the tests lacks, such as GUIDs."""
    state = SimpleNamespace(responses={"/schemas/types": ["AVRO"]}, status=200)

    def respond(request, _):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"u:hush").decode():
            return 401, {"message": "Unauthorized"}
        body = state.responses.get(request.path)
        return (state.status, body) if body else (404, {"error_code": 40403})

    def add_schema(schema, schema_type="AVRO", **references):
        for name, text in references.items():
            state.responses[f"/subjects/{name}/versions/1"] = {"schema": text}
        schema_id = len(state.responses)
        state.responses[f"/schemas/ids/{schema_id}"] = {
            "schema": schema if isinstance(schema, str) else json.dumps(schema),
            "schemaType": schema_type,
            "references": [{"name": name, "subject": name, "version": 1} for name in references],
        }
        state.responses[f"/schemas/guids/{GUID}"] = state.responses[f"/schemas/ids/{schema_id}"]
        return b"\0" + schema_id.to_bytes(4)

    def create_decoder(features, prepare=None, password="hush", **options):
        section = {"url": url, "username": "u", "password": password}
        return create_record_decoder(features, prepare, schema_registry=section, **options)[1]

    with serve_json(respond) as url:
        url += f"/{random.getrandbits(64)}/.."  # Schemas are cached by URL, and ports are reused.
        state.add_schema, state.create_decoder = add_schema, create_decoder
        yield state


def encode_avro(schema, value):
    named_types = {}
    fastavro.parse_schema(AVRO_SHOP, named_types)
    fastavro.schemaless_writer(
        stream := BytesIO(), fastavro.parse_schema(schema, named_types), value
    )
    return stream.getvalue()


def generate_events(count):
    rng = random.Random(0)
    return [
        {
            "id": rng.choice([number, -number, 2**63 - 1 - number]),
            "amount": rng.choice([None, 0.0, 1e-300, 1000.0, rng.gauss()]),
            "count": rng.choice([0, -1, 2**31 - 1]),
            "price": rng.randint(-(10**6), 10**6) / 100,
            "v": [rng.gauss(), 0.0],
            "shop": rng.choice([None, {"name": "", "size": 0.0}, {"name": 'É "\n\\', "size": 1.5}]),
            "colour": rng.choice(["RED", "GREEN"]),
            "open": rng.random() < 0.5,
            "tags": rng.sample(["a", "b c", "ü"], rng.randrange(3)),
            "at": NOON_MS,
            "y": rng.choice(["yes", "no", ""]),
        }
        for number in range(count)
    ]


@pytest.fixture(params=["avro", "protobuf"])
def encode_event(request, registry):
    if request.param == "avro":
        frame = registry.add_schema(AVRO_EVENT, Shop=json.dumps(AVRO_SHOP))
        unused = {"unused_map": {"k": [None, b"\xff"]}, "unused_parent": None, "at": NOON}
        return lambda event: (
            frame
            + encode_avro(AVRO_EVENT, event | unused | {"price": Decimal(str(event["price"]))})
        )
    frame = registry.add_schema(PROTOBUF_EVENT, "PROTOBUF") + bytes([4, 2, 0])
    message_class = compile_message_class(PROTOBUF_EVENT, "shop.Outer.Event")
    unused = {"unused_map": {"k": b"\xff"}, "at": NOON}
    return lambda event: (
        frame
        + message_class(**event | unused | {"price": {"value": event["price"]}}).SerializeToString()
    )


def list_rows(events):
    """Each row's content, or the code of its error."""
    labels, ids = [*events.labels.values, None], decode_json_column(events.ids)
    copied = list(map(decode_json_column, events.copied_fields))
    return [
        events.errors[row].reason
        if row in events.errors
        else (
            str((events.numbers[row] + 0).tolist()),
            events.sizes[row].tolist(),
            events.text[events.text_starts[row] : events.text_starts[row + 1]].tobytes(),
            labels[events.labels.codes[row]],
            ids[row],
            events.timestamps[row],
            [column[row] for column in copied],
        )
        for row in range(len(events))
    ]


def forbid_libraries(monkeypatch):
    for message_type in (AvroType, ProtobufType):
        monkeypatch.delattr(message_type, "read_message")


@pytest.mark.parametrize("prepare", [None, dict], ids=["compiled", "library"])
def test_a_format_gives_the_events_of_its_json(registry, encode_event, prepare, monkeypatch):
    if prepare is None:
        forbid_libraries(monkeypatch)
    events, decoder = generate_events(200), registry.create_decoder(FEATURES, prepare, **ROLES)
    headers = [[("channel", b"web")]] * len(events)
    expected = list_rows(decoder.decode_events(create_records(events, headers=headers)))
    assert all(isinstance(row, tuple) for row in expected)
    binary = list(map(encode_event, events))
    mixed = [pair[row % 3 == 0] for row, pair in enumerate(zip(binary, events, strict=True))]
    for messages in (binary, mixed):
        actual = decoder.decode_events(create_records(messages, headers=headers))
        assert list_rows(actual) == expected


def test_a_damaged_message_affects_no_other(registry, encode_event):
    events, rng = generate_events(3), random.Random(1)
    valid = list(map(encode_event, events))
    damaged = [valid[0] + b"\x02", valid[0][:-2], encode_event(events[0] | {"v": [1.0]})]
    damaged += [valid[1][:size] for size in range(len(valid[1]))]
    for _ in range(2_000):
        message = bytearray(rng.choice(valid))
        message[rng.randrange(5, len(message))] = rng.randrange(256)
        damaged.append(bytes(message))
    records = create_records([each for message in damaged for each in (message, valid[2])])
    compiled, reference = (
        list_rows(registry.create_decoder(FEATURES, prepare, **ROLES).decode_events(records))
        for prepare in (None, dict)
    )
    assert compiled[:6:2] == ["bad_message", "bad_message", "bad_length"]
    assert compiled[1::2] == reference[1::2] == [reference[1]] * len(damaged)
    # Compiled code does not validate the fields that it skips.
    pairs = [pair for pair in zip(compiled, reference, strict=True) if pair[1] != "bad_message"]
    assert [pair for pair in pairs if pair[0] != pair[1] and pair[0] != "bad_encoding"] == []


def test_versions_and_formats_mix_in_one_batch(registry):
    old, new = define_record("E", x="int"), define_record("E", z="long", x="double", y="string")
    avro = [registry.add_schema(old), registry.add_schema(new)]
    imported = 'syntax = "proto3"; message Value { sint32 z = 1; }'
    source = 'syntax = "proto3"; import "value"; message E { uint32 x = 1; Value v = 2; }'
    messages = [
        avro[0] + encode_avro(old, {"x": 1}),
        avro[1] + encode_avro(new, {"z": 9, "x": 2.5, "y": "a"}),
        registry.add_schema(source, "PROTOBUF", value=imported) + b"\0\x08\x03",
        registry.add_schema("{}", "JSON") + b'{"x": 4}',
        b"\1" + UUID(int=8).bytes + b'{"x": 5}',
        b'{"x": 6}',
        b"\0\0\0\1\0\x02",
        registry.add_schema("message {", "PROTOBUF") + b"\0",
        registry.add_schema(define_record("Other", w="int")) + b"\x02",
        b"\1" + GUID.bytes + b"\x0e",
        b"\x10",
    ]
    registry.add_schema(old)
    headers = [None] * 10 + [[("__value_schema_id", b"\1" + GUID.bytes)]]
    decoder = registry.create_decoder({"x": "gaussian"})
    events = decoder.decode_events(create_records(messages, headers=headers))
    reasons = {row: error.reason for row, error in events.errors.items()}
    assert reasons == {6: "unknown_schema", 7: "bad_schema", 8: "no_features"}
    assert np.delete(events.numbers[:, 0], [6, 7, 8]).tolist() == [1, 2.5, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("prepare", [None, dict], ids=["compiled", "library"])
def test_decimals_and_dates_are_numbers(registry, prepare):
    fixed = {"type": "fixed", "name": "F", "size": 16, "logicalType": "decimal", "precision": 38}
    schema = define_record(
        "E",
        x=fixed | {"scale": 3},
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    )
    frame, row = registry.add_schema(schema), {"day": date(1969, 12, 31), "at": NOON_MS * 1000}
    values = ["-12.345", "123456789012345678901234.5"]
    messages = [frame + encode_avro(schema, row | {"x": Decimal(x)}) for x in values]
    source = """syntax = "proto3"; import "confluent/type/decimal.proto";
        message E { confluent.type.Decimal x = 1; }"""
    messages.append(registry.add_schema(source, "PROTOBUF") + b"\0\x0a\x06\x0a\x02\x7f\x1c\x18\x02")
    decoder = registry.create_decoder(dict.fromkeys(["x", "day", "at"], "gaussian"), prepare)
    expected = [[float(x), -86_400_000, NOON_MS] for x in values] + [[325.4, np.nan, np.nan]]
    np.testing.assert_array_equal(decoder.decode_events(create_records(messages)).numbers, expected)


@pytest.mark.parametrize("prepare", [None, dict], ids=["compiled", "library"])
def test_a_change_event_is_its_row(registry, prepare):
    row, key = define_record("Row", x="int", y="string"), define_record("Key", id="int")
    change = define_record("Change", before=["null", row], after=["null", "Row"], op="string")
    source = """syntax = "proto3"; message Change {
        message Row { int32 x = 1; } Row before = 1; Row after = 2; string op = 3; }"""
    frame, old = registry.add_schema(change), {"x": 1, "y": "no"}
    protobuf_frame = registry.add_schema(source, "PROTOBUF") + b"\0"
    messages = [
        frame + encode_avro(change, {"before": old, "after": {"x": 2, "y": "yes"}, "op": "u"}),
        protobuf_frame + b"\x0a\x02\x08\x01\x12\x02\x08\x03\x1a\x01u",
        frame + encode_avro(change, {"before": old, "after": None, "op": "d"}),
        protobuf_frame + b"\x0a\x02\x08\x01\x1a\x01d",
    ]
    keys = [registry.add_schema(key) + encode_avro(key, {"id": 7})] * 4
    decoder = registry.create_decoder({"x": "gaussian"}, prepare, envelope="debezium")
    events = decoder.decode_events(create_records(messages, keys))
    assert (events.numbers[:2, 0].tolist(), events.labels.values) == ([2, 3], ["yes"])
    assert decode_json_column(events.ids)[:2] == [7, 7]
    assert {row: error.reason for row, error in events.errors.items()} == {2: SKIPPED, 3: SKIPPED}


def test_a_registry_failure_rejects_no_event(registry):
    records = create_records([registry.add_schema(define_record("E", x="int")) + b"\x02"])
    with pytest.raises(StreamNBError, match=r"HTTP 401.*password") as raised:
        registry.create_decoder({"x": "gaussian"}, password="hush-wrong").decode_events(records)
    assert "hush" not in str(raised.value)

    closed = {"url": f"http://{HOST}:{find_free_ports(1)[0]}"}
    with pytest.raises(RegistryUnavailableError, match="refused"):
        create_record_decoder({"x": "gaussian"}, schema_registry=closed)[1].decode_events(records)

    decoder, registry.status = registry.create_decoder({"x": "gaussian"}), 500
    with pytest.raises(RegistryUnavailableError, match="HTTP 500"):
        decoder.decode_events(records)
    registry.status = 200
    assert decoder.decode_events(records).numbers.tolist() == [[1]]
