import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from stream_nb import NaiveBayes
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.records import TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.replay import replay, trial, upload
from stream_nb.settings import load_settings
from stream_nb.sources.base import open_source
from tests.support.clients import KafkaFixture, wait_until

FEATURES = {"x": "gaussian", "colour": "categorical"}
START_MS = round(time.time() - 3_600) * 1000


@pytest.fixture
def kafka(kafka_settings):
    with KafkaFixture(kafka_settings) as connections:
        yield connections


@pytest.fixture
def config(kafka, write_file):
    def write_config(events=None, **changes):
        sections = {
            "kafka": kafka.settings.model_dump(exclude_defaults=True) | changes,
            "events": {"label": "y", "id": "id"} | (events or {}),
        }
        return write_file("settings.toml", sections | {"features": FEATURES})

    return write_config


def send_rows(writer, topic_partition, rows, seconds):
    for row, second in zip(rows, seconds, strict=False):
        value, timestamp = row and json.dumps(row).encode(), START_MS + 1000 * int(second)
        writer.send(
            topic_partition.topic,
            [b"%d" % second],
            [value],
            partition=topic_partition.partition,
            timestamps=[timestamp],
        )
    writer.flush()


def produce_round_robin(kafka, frame, partitions=3):
    """Row n has a timestamp n seconds after START_MS."""
    topic_partitions, writer = kafka.create_topic(partitions), kafka.create_writer()
    for index, topic_partition in enumerate(topic_partitions):
        send_rows(
            writer,
            topic_partition,
            frame.to_dicts()[index::partitions],
            range(index, 600, partitions),
        )
    return topic_partitions


def read_ids(source):
    with source:
        return [
            int(event_id[6:])
            for batch in source.iter_batches()
            for event_id in decode_json_column(batch.events.ids)
        ]


def test_partitions_are_merged_by_time(kafka, config, replay_json, frame, write_file):
    produce_round_robin(kafka, frame)
    file_result = replay_json(write_file("events.csv", frame.write_csv()), "-c", config())
    topic_result = replay_json("-c", config())
    for name in ("events", "labelled", "accuracy", "log_loss", "roc_auc", "baselines"):
        assert topic_result[name] == file_result[name]
    settings = kafka.settings
    assert not any(map(kafka.admin.describe, (settings.output, settings.model_log)))


def test_from_and_to(kafka, config, cli, frame):
    produce_round_robin(kafka, frame)
    settings = load_settings(config())

    def to_datetime(second):
        return datetime.fromtimestamp(START_MS / 1000 + second, UTC)

    for start, end, expected in [
        (
            to_datetime(100).isoformat(),
            to_datetime(200).replace(tzinfo=None).isoformat(),
            range(100, 200),
        ),
        (to_datetime(100), to_datetime(103).replace(tzinfo=None), range(100, 103)),
        (timedelta(days=7), 2, range(6)),
        ("7d", "2", range(6)),
        ("0:199,2:200", "1:1", [1, 597]),
        ("1s", None, []),
        (None, (to_datetime(0) - timedelta(days=2)).date().isoformat(), []),
    ]:
        assert read_ids(open_source(settings=settings, start=start, end=end)) == list(expected)
    for bounds, message in [
        (["--from", "yesterday"], "is not a time"),
        (["--from", "20261204"], "write 2026-12-04 for the date"),
        (["--from", "1d", "--to", "2d"], "--from is after --to"),
        (["--from", "7:1"], "has no partition 7"),
        (["--from", "9", "--to", "3"], "--from is after --to"),
    ]:
        assert message in cli("replay", "-c", config(), *bounds, status=2).stderr


def test_a_time_range_has_every_record_whatever_their_order(kafka, config, cli, frame, tmp_path):
    (topic_partition,) = kafka.create_topic()
    seconds = [900, 12, 3, 10, 20, 19, 25, 30]
    send_rows(kafka.create_writer(), topic_partition, frame.to_dicts(), seconds)
    start, end = (datetime.fromtimestamp(START_MS / 1000 + second, UTC) for second in (10, 20))
    source = open_source(settings=load_settings(config()), start=start, end=end)
    assert read_ids(source) == [1, 3, 5]
    assert source.get_source_offsets().offsets == {topic_partition: 6}
    assert "precede records in the range: 2" in source.notices[0]

    bounds = ("--from", start.isoformat(), "--to", start.isoformat())
    result = cli("replay", "-c", config(), *bounds, "--save", tmp_path / "model", status=1)
    assert "no events between --from and --to" in result.stderr
    assert not (tmp_path / "model").exists()


def test_prepare_sees_each_record_once_and_may_skip_it(kafka, config, frame):
    produce_round_robin(kafka, frame)
    seen_ids = []

    def prepare(event):
        seen_ids.append(event["id"])
        return None if event["colour"] == "red" else event | {"y": "other"}

    result = replay(settings=load_settings(config()), prepare=prepare)
    red_count = (frame["colour"] == "red").sum()
    assert seen_ids == frame["id"].to_list()
    assert (result.events, result.source.skipped_counts["skipped"]) == (600 - red_count, red_count)
    assert result.model.class_counts == {"other": 600 - red_count}


def test_replay_finishes_on_gaps_open_transactions_and_empty_partitions(
    kafka, config, replay_json, frame
):
    topic_partitions, rows = (
        kafka.create_topic(3, config={"cleanup.policy": "compact,delete"}),
        frame.to_dicts(),
    )
    assert replay_json("-c", config())["events"] == 0
    with closing(
        kafka.client.create_transactional_writer(f"{kafka.settings.group}-aborts")
    ) as writer:
        send_rows(writer, topic_partitions[0], [*rows[:10], None], range(11))
        send_rows(writer, topic_partitions[1], rows[20:30], range(20, 30))
        writer.commit()
        send_rows(writer, topic_partitions[0], rows[40:50], range(40, 50))
    wait_until(
        lambda: (
            kafka.admin.get_end_offsets(topic_partitions, stable=True)[topic_partitions[0]] == 23
        )
    )
    kafka.admin.trim(topic_partitions[1], 4)
    send_rows(kafka.create_transactional_writer(), topic_partitions[1], rows[60:70], range(60, 70))

    source = open_source(settings=load_settings(config()), start="0")
    assert read_ids(source) == [*range(10), *range(24, 30)]
    assert source.skipped_counts == {"tombstones": 1, "lost": 4}
    assert source.get_source_offsets().offsets == dict(
        zip(topic_partitions, [23, 11, 0], strict=True)
    )
    assert "up to offset 11, where a transaction is open" in source.notices[-1]


def test_the_end_is_fixed_first_and_deleted_history_is_reported(kafka, config, frame):
    topic_partitions = produce_round_robin(kafka, frame[:100], 2)
    source = open_source(settings=load_settings(config()))
    send_rows(kafka.create_writer(), topic_partitions[1], frame.to_dicts()[100:], range(100, 200))
    kafka.admin.trim(topic_partitions[0], 45)
    assert read_ids(source) == [*range(1, 90, 2), *range(90, 100)]
    assert source.notices == [
        f"{topic_partitions[0]}: offsets 0 to 44 were deleted before they were read"
    ]


def test_run_resumes_from_a_saved_replay(kafka, config, cli, frame, tmp_path):
    topic_partitions, saved = produce_round_robin(kafka, frame), tmp_path / "model"
    cli("replay", "-c", config(), "--to", 150, "--save", saved)
    assert SourceOffsets.from_record(
        NaiveBayes.load(saved).learner.source
    ).offsets == dict.fromkeys(topic_partitions, 150)
    cli("run", "-c", config(), "--from-model", saved, "--until-end")
    cli("export", "-c", config(), saved)
    assert NaiveBayes.load(saved).class_counts == dict(
        frame["y"].drop_nulls().value_counts().rows()
    )


def test_late_labels_are_joined(kafka, config, frame, write_file, monkeypatch):
    monkeypatch.setattr(trial, "MAX_POSTERIOR_BYTES", 2_000)
    frame, name = frame.drop_nulls("y"), f"{kafka.settings.group}.labels"
    produce_round_robin(kafka, frame.drop("y"), 2)
    for index, topic_partition in enumerate(kafka.create_topic(2, name)):
        send_rows(
            kafka.create_writer(),
            topic_partition,
            frame["id", "y"].to_dicts()[index::2],
            range(30 + index, 999, 2),
        )
    delayed = replay(write_file("events.csv", frame.write_csv()), label="y", label_delay=30)
    joined = replay(settings=load_settings(config(labels=name)))
    assert joined.tally.confusion == delayed.tally.confusion
    assert joined.tally.repeat_hits == delayed.tally.repeat_hits
    assert joined.tally.log_loss == pytest.approx(delayed.tally.log_loss)

    short_wait_config = config({"label_wait": "10s", "default_label": "none"}, labels=name)
    assert replay(settings=load_settings(short_wait_config)).model.class_counts == {"none": 598}


@pytest.mark.parametrize("client_name", ["confluent"])
@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
def test_run_learns_from_produce_what_replay_learns(kafka, config, cli, frame, tmp_path, suffix):
    path, saved = tmp_path / f"events.{suffix}", tmp_path / "model"
    if suffix == "parquet":
        frame = frame.with_columns(colour=pl.datetime(2026, 1, pl.col("colour").str.len_chars()))
    getattr(frame.with_columns(frame["x"].scatter(3, np.inf)), f"write_{suffix}")(path)
    cli("produce", path, "-c", config())
    cli("run", "-c", config(), "--until-end")
    cli("export", "-c", config(), saved)
    from_run, from_replay = (
        NaiveBayes.load(saved),
        replay(path, settings=load_settings(config())).model,
    )
    assert from_run.class_counts == from_replay.class_counts
    np.testing.assert_allclose(
        from_run.predict_proba_many(frame), from_replay.predict_proba_many(frame)
    )


def test_produce_keys_by_id_and_reports_bad_rows(kafka, config, cli, write_file):
    rows = ["7,1,red,hi", "8,oops,red,", "9,-inf,red,", "10,2,red," + "long" * 300_000]
    path = write_file("events.csv", "\n".join(["id,X,colour,note", *rows]))
    stderr = cli("produce", path, "-c", config(), "--rate", 1_000).stderr
    assert "Not sent: 1 not_a_number, 1 out_of_range, 1 too_large" in stderr
    assert "line 3: 'X' is 'oops'" in stderr and "Sent 1 events" in stderr
    lines = ['{ "id": 11.0,  "x": 1, "y": "a" }', '{"id": 12, "x":']
    stderr = cli("produce", write_file("events.jsonl", "\n".join(lines)), "-c", config()).stderr
    assert "Sent, but `run` will reject: 1 bad_json\n  line 2" in stderr

    reader, batches = kafka.create_reader(TopicPartition(kafka.settings.input, 0)), []
    wait_until(
        lambda: sum(len(records.keys) for records in batches) == 3,
        lambda: batches.extend(reader.poll(9, 0.1)),
    )
    first, *others = (value for records in batches for value in records.values)
    assert json.loads(first) == {"id": "7", "x": 1.0, "colour": "red", "note": "hi"}
    assert others == [line.encode() for line in lines]
    assert [key for records in batches for key in records.keys] == [b"7", b"11", None]


def test_produce_creates_the_topic_and_limits_its_rate(
    kafka, config, cli, frame, write_file, monkeypatch
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(upload, "time", clock)
    path = write_file("events.csv", frame.write_csv())
    cli("produce", path, "-c", config(), "--partitions", 3, "--rate", 100)
    assert clock.now == pytest.approx(6, abs=0.05)
    ends = kafka.admin.get_end_offsets(
        [TopicPartition(kafka.settings.input, index) for index in range(3)]
    ).values()
    assert sum(ends) == 600 and all(ends)
