"""Rows as Kafka Connect and Debezium wrap them in JSON."""

import json
from pathlib import Path

from typer.testing import CliRunner

from stream_nb import NaiveBayes
from stream_nb.cli import app
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.errors import SKIPPED
from tests.support.records import create_record_decoder, create_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"
CONNECT = "org.apache.kafka.connect.data"
ROW_SCHEMA = {
    "type": "struct",
    "fields": [
        {"field": "x", "name": f"{CONNECT}.Decimal", "parameters": {"scale": "2"}},
        {"field": "day", "name": f"{CONNECT}.Date"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
    ],
}


def test_connect_decimals_and_dates_are_numbers_and_times():
    features = {"payload.x": "gaussian", "payload.day": "gaussian"}
    _, decoder = create_record_decoder(features, timestamp="payload.at")
    rows = [{"x": x, "day": 2, "at": 1_799_323_200_000_123} for x in ("fxw=", "/w==", 1.5, "?")]
    events = decoder.decode_events(
        create_records([{"schema": ROW_SCHEMA, "payload": row} for row in rows])
    )
    assert events.numbers[:3].tolist() == [[x, 2 * 86_400_000] for x in (325.4, -0.01, 1.5)]
    assert events.timestamps[0] == 1_799_323_200_000
    assert {row: error.reason for row, error in events.errors.items()} == {3: "bad_value"}


def test_a_row_may_be_json_inside_a_string():
    _, decoder = create_record_decoder({"x": "gaussian"})
    assert decoder.decode_events(create_records([b'"{\\"x\\": 1}"'])).numbers.tolist() == [[1]]
    _, decoder = create_record_decoder({"payload.x": "gaussian"})
    wrapped = {"schema": {"type": "string"}, "payload": '{"x": 2}'}
    assert decoder.decode_events(create_records([wrapped])).numbers.tolist() == [[2]]


def test_a_change_is_its_row_and_a_deletion_is_skipped():
    _, decoder = create_record_decoder({"x": "gaussian"}, envelope="debezium")
    schema = {"type": "struct", "fields": [ROW_SCHEMA | {"field": "after"}]}
    messages = [
        {"op": "u", "before": {"x": 0}, "after": {"x": 1, "y": "a"}},
        {"schema": schema, "payload": {"op": "c", "after": {"x": "fxw="}}},
        {"op": "r", "after": '{"x": 3}'},
        {"x": 4},
        {"op": "d", "before": {"x": 1}, "after": None},
        {"op": "t", "source": {}},
        b'{"op": "c", "after": {"x"',
    ]
    events = decoder.decode_events(create_records(messages, [b'{"id": 7}'] * len(messages)))
    assert (events.numbers[:4, 0].tolist(), events.labels.values) == ([1, 325.4, 3, 4], ["a"])
    assert decode_json_column(events.ids)[:4] == [7] * 4
    reasons = {row: error.reason for row, error in events.errors.items()}
    assert reasons == {4: SKIPPED, 5: SKIPPED, 6: "bad_json"}


def test_replay_learns_from_connect_decimals():
    arguments = ["replay", str(FILES / "connect_decimals.jsonl"), "--label", "payload.fraud"]
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)["accuracy"] > 0.95


def test_a_replayed_row_is_one_example_with_its_latest_label(tmp_path):
    settings, model = tmp_path / "changes.toml", tmp_path / "changes.model"
    events = 'label = "fraud"\nenvelope = "debezium"'
    settings.write_text(f'[events]\n{events}\n[features]\namount = "gaussian"')
    arguments = ["replay", FILES / "debezium_changes.jsonl", "-c", settings, "--save", model]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, "Rejected" in result.output) == (0, False)
    counts = NaiveBayes.load(model).class_counts
    assert {label: count for label, count in counts.items() if count} == {"yes": 1}
