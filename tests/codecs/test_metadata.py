"""Keys, headers and timestamps as fields, and the fields that an output copies."""

import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.json.timestamps import decode_timestamps
from stream_nb.codecs.json.values import decode_json_column, encode_json_column
from stream_nb.definitions.timestamps import to_timestamp
from stream_nb.errors import BadEvent
from stream_nb.model import SCORE
from tests.support.records import RECORD_TIMESTAMP, create_record_decoder, create_records

NOON_MS = 1_799_323_200_000  # 2027-01-07T12:00:00Z
with_each_path = pytest.mark.parametrize("prepare", [None, dict], ids=["compiled", "objects"])


@with_each_path
def test_the_key_is_a_field(prepare):
    expected = {
        b"k1": "k1",
        b"": "",
        None: None,
        'say "é"'.encode(): 'say "é"',
        b'"quoted"': "quoted",
        b'{"id": 7}': 7,
        b'{"schema": {}, "payload": {"id": 7}}': 7,
        b'{"shop": 1, "id": 7}': '{"shop":1,"id":7}',
        (5).to_bytes(8): "0000000000000005",
        b"\xff\xfe": "fffe",
    }
    _, decoder = create_record_decoder({"x": "gaussian"}, prepare, id="$key")
    values = [b'{"x": 1, "$key": "forged"} \n'] * len(expected)
    events = decoder.decode_events(create_records(values, list(expected)))
    assert (decode_json_column(events.ids), events.errors) == (list(expected.values()), {})


@with_each_path
def test_headers_and_the_timestamp_are_fields(prepare):
    features = {"$timestamp": "gaussian", "$headers.retry.count": "gaussian"}
    _, decoder = create_record_decoder(features, prepare, label="$headers.y")
    headers = [[("y", b"old"), ("retry.count", b"3"), ("y", b"a")], None, [("y", None)], None]
    events = decoder.decode_events(create_records([b"{}", b"{ }", b"{}", b"[]"], headers=headers))
    expected = [[RECORD_TIMESTAMP, 3], [RECORD_TIMESTAMP, np.nan], [RECORD_TIMESTAMP, np.nan]]
    np.testing.assert_array_equal(events.numbers[:3], expected)
    assert (events.labels.codes[:3].tolist(), events.labels.values) == ([0, -1, -1], ["a"])
    assert {row: error.reason for row, error in events.errors.items()} == {3: "not_an_object"}


def test_prepare_need_not_return_the_key_or_the_timestamp():
    _, decoder = create_record_decoder(
        {"x": "gaussian"}, lambda _: {"x": 2}, id="$key", timestamp="ts"
    )
    events = decoder.decode_events(create_records([{"ts": NOON_MS}], [b"k"]))
    assert (events.ids.to_list(), events.timestamps.tolist()) == ([b'"k"'], [NOON_MS])


@with_each_path
def test_the_timestamp_field_takes_precedence_over_the_record(prepare):
    _, decoder = create_record_decoder({"x": "gaussian"}, prepare, timestamp="at.ts")
    times = ["2027-01-07T13:30:00+01:30", "2027-01-07 12:00", NOON_MS // 1000, NOON_MS]
    times += [NOON_MS * 1000, str(NOON_MS // 1000), None, "noon", [1]]
    records = create_records([{"x": 1, "at": {"ts": time}} for time in times])
    events = decoder.decode_events(records)
    assert events.timestamps[:7].tolist() == [NOON_MS] * 6 + [RECORD_TIMESTAMP]
    assert [error.reason for error in events.errors.values()] == ["bad_timestamp"] * 2
    assert decoder.decode_labels(records).timestamps[5:7].tolist() == [NOON_MS, RECORD_TIMESTAMP]


zones = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
times = st.datetimes(datetime(1960, 1, 1), datetime(2250, 1, 1), timezones=zones | st.just(UTC))
iso_texts = times.map(datetime.isoformat)
damaged_texts = st.builds(
    lambda text, index, other: text[:index] + other + text[index + 1 :],
    iso_texts,
    st.integers(0, 32),
    st.sampled_from(["", *"0369.Z:-T "]),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(iso_texts | damaged_texts | st.floats(-1e15, 1e15) | st.integers(0, 2**63 - 1)))
def test_compiled_timestamps_equal_the_reference(values):
    errors = {}
    timestamps = decode_timestamps(encode_json_column(values), "ts", errors)
    for row, value in enumerate(values):
        try:
            assert (to_timestamp(value, "ts"), False) == (timestamps[row], row in errors)
        except BadEvent:
            assert row in errors


@with_each_path
def test_an_output_has_the_copied_fields_and_the_likeliest_classes(prepare):
    output = {"copy_fields": ["x", "customer.id", "tags", "$key"], "top_k": 2}
    model, decoder = create_record_decoder({"x": "categorical"}, prepare, output=output)
    for label in "abbbccd":
        model.learn_one({"x": 1}, label)
    values = [{"x": 1, "customer": {"id": "c"}}, b"?", {"x": 1, "tags": [{"a": 1}]}]
    values.append({"x": 1, "tags": "t" * 70_000})
    events = decoder.decode_events(create_records(values, [b"k"] * 4))
    assert events.errors[3].reason == "too_large"
    events, _ = events.drop_rows(events.errors)
    encoder = OutputEncoder([], [], 0, decoder.settings.output, "golf")
    outputs = [*map(json.loads, encoder.encode(events, model.learner.process_batch(events, SCORE)))]
    assert [output["fields"] for output in outputs] == [
        {"x": 1, "customer.id": "c", "tags": None, "$key": "k"},
        {"x": 1, "customer.id": None, "tags": [{"a": 1}], "$key": "k"},
    ]
    assert (outputs[0]["model"], list(outputs[0]["posterior"])) == ("golf", ["b", "c"])
    assert outputs[0]["posterior"] == pytest.approx({"b": 3 / 7, "c": 2 / 7}, abs=0.05)
