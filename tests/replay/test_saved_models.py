"""--from-model, --no-learn and --exclude-range."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from stream_nb import NaiveBayes
from stream_nb.errors import UsageError
from stream_nb.replay import replay
from stream_nb.settings import Settings
from tests.support.broker import create_unique_settings
from tests.support.models import assert_alike
from tests.support.workers import MIXED_FEATURES, WorkerGroupFixture, generate_events

START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
EVENTS = generate_events(300)
PROBES = [(event, None, None) for event in generate_events(10, seed=9)]


def get_time(second):
    return START + timedelta(seconds=second)


def train_model(events, **options):
    model = NaiveBayes(MIXED_FEATURES, **options)
    for event in events:
        model.learn_one(event, event["y"])
    return model


def create_settings(model=(), **events):
    sections = {"events": {"label": "y", **events}, "model": dict(model)}
    return Settings(features=MIXED_FEATURES, **sections)


@pytest.fixture
def write_events(write_file):
    def write_rows(name, events):
        frame = pl.DataFrame(events)
        frame = frame.with_columns(ts=pl.Series([str(get_time(n)) for n in range(len(events))]))
        return write_file(name, frame.write_csv() if "csv" in name else frame.write_ndjson())

    return write_rows


@pytest.fixture
def seed_path(write_events, tmp_path):
    trial = replay(write_events("first.csv", EVENTS[:200]), settings=create_settings(), alpha=0.5)
    trial.model.save(tmp_path / "seed.model")
    return tmp_path / "seed.model"


def test_a_saved_model_is_continued_with_its_own_settings(cli, write_events, seed_path, tmp_path):
    path = write_events("second.csv", EVENTS[200:])
    cli("replay", path, "--from-model", seed_path, "--save", tmp_path / "both")
    assert_alike(NaiveBayes.load(tmp_path / "both"), train_model(EVENTS, alpha=0.5), PROBES)


@pytest.mark.parametrize("label_delay", [0, 7])
def test_a_holdout_is_scored_by_the_saved_model(write_events, seed_path, label_delay):
    events, model = [*EVENTS[200:], EVENTS[0] | {"y": "new"}], NaiveBayes.load(seed_path)
    path = write_events("holdout.csv", events)
    trial = replay(path, from_model=seed_path, learn=False, label_delay=label_delay)
    assert trial.tally.labelled == 101
    assert trial.tally.accuracy == approx(np.mean([model.predict_one(e) == e["y"] for e in events]))
    assert trial.model.to_bytes() == model.to_bytes()


@pytest.mark.parametrize("name", ["new.csv", "new.jsonl"])
def test_a_file_without_labels_is_scored(cli, write_events, seed_path, tmp_path, name):
    events = [{name: event[name] for name in MIXED_FEATURES} for event in EVENTS[200:]]
    output, model = tmp_path / "scores.jsonl", NaiveBayes.load(seed_path)
    path = write_events(name, events)
    cli("replay", path, "--from-model", seed_path, "--no-learn", "--output", output)
    posteriors = [json.loads(line)["posterior"] for line in output.read_text().splitlines()]
    assert posteriors == [approx(model.predict_proba_one(event), abs=1e-6) for event in events]


def test_excluded_lines_are_scored_but_not_learned(replay_json, write_events, write_file, tmp_path):
    config = write_file("settings.toml", {"events": {"label": "y"}, "features": MIXED_FEATURES})
    saved, output = tmp_path / "model", tmp_path / "scores.csv"
    result = replay_json(
        *(write_events("events.csv", EVENTS), "-c", config, "--save", saved, "--output", output),
        *("--exclude-range", "12..52", "--exclude-range", "282.."),
    )
    assert (result["labelled"], result["excluded"]["events"]) == (240, 60)
    assert pl.read_csv(output)["prediction"][1:].null_count() == 0
    assert_alike(NaiveBayes.load(saved), train_model(EVENTS[:10] + EVENTS[50:280]), PROBES)


@pytest.mark.parametrize("events", [{}, {"default_label": "c0"}])
def test_excluded_times_get_no_delayed_or_default_label(write_events, events):
    trial = replay(
        write_events("events.csv", EVENTS),
        settings=create_settings(timestamp="ts", **events),
        label_delay="20s",
        exclude_ranges=[(get_time(100), get_time(150))],
    )
    assert trial.tally.labelled == 250
    assert_alike(trial.model, train_model(EVENTS[:100] + EVENTS[150:]), PROBES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learn": False}, "--no-learn needs --from-model"),
        ({"exclude_ranges": "15"}, "must be A..B"),
        ({"exclude_ranges": ".."}, "must be A..B"),
        ({"exclude_ranges": "9..3"}, "starts after its end"),
        ({"exclude_ranges": "9..2026-03-01"}, "mixes a time and an offset"),
        ({"exclude_ranges": "0:1..1:5"}, "the same partitions"),
        ({"exclude_ranges": "0:1..0:5"}, "a file has none"),
        ({"exclude_ranges": "2d..1d"}, "needs each event's time"),
        ({"exclude_ranges": ["2..9", "900..990"]}, "900..990 has none of the records"),
    ],
)
def test_invalid_arguments_are_refused(write_events, arguments, message):
    with pytest.raises(UsageError, match=message):
        replay(write_events("events.csv", EVENTS), settings=create_settings(), **arguments)


def test_a_model_that_does_not_fit_is_refused(cli, write_events, seed_path, tmp_path):
    command = ("replay", write_events("events.csv", EVENTS), "--from-model", seed_path)
    for arguments, message in [
        (("--label", "id"), "it predicts the field 'y'"),
        (("--adaptive",), "does not fit the settings"),
        (("--no-learn", "--save", tmp_path / "copy"), "nothing to save"),
        (("--report", seed_path), "would be overwritten"),
    ]:
        assert message in cli(*command, *arguments, status=2).stderr


@pytest.fixture
def late_group(broker, tmp_path):
    kafka = create_unique_settings(broker, "kafka-python")
    kafka = kafka.model_copy(update={"labels": f"{kafka.group}.labels"})
    with WorkerGroupFixture(kafka, tmp_path, partitions=2) as group:
        yield group


def send_at(group, second, events=(), labels=()):
    for topic, messages in [
        (group.kafka.input, [event | {"y": None} for event in events]),
        (group.kafka.labels, [{"id": event["id"], "y": event["y"]} for event in labels]),
    ]:
        if messages:
            timestamps = [round(get_time(second).timestamp() * 1000)] * len(messages)
            group.send(messages, topic, timestamps=timestamps)


def test_a_topic_replay_continues_offsets_waits_and_excluded_times(late_group, tmp_path):
    group, first, second = late_group, tmp_path / "first", tmp_path / "second"
    send_at(group, 0, EVENTS[:100], labels=EVENTS[200:220])  # These labels are early.
    send_at(group, 10, EVENTS[100:120], labels=[e | {"y": "bad"} for e in EVENTS[:30]])
    send_at(group, 20, labels=EVENTS[20:60] + EVENTS[100:110])
    trial = replay(settings=group.settings, exclude_ranges=[(get_time(5), get_time(15))])
    assert (trial.exclusion.event_count, trial.exclusion.label_count) == (20, 30)
    assert_alike(trial.model, train_model(EVENTS[20:60]), PROBES)
    trial.model.save(first)

    send_at(group, 30, EVENTS[200:240], labels=EVENTS[60:120])
    expected = train_model(EVENTS[20:100] + EVENTS[200:220])
    trial = replay(settings=group.settings, from_model=first)
    assert (trial.events, trial.join_counts["duplicate_labels"]) == (40, 10)  # No reread one.
    assert_alike(trial.model, expected, PROBES)
    trial.model.save(second)
    group.run_worker(from_model=first)
    assert_alike(group.load_model(), expected, PROBES)

    send_at(group, 40, EVENTS[240:], labels=EVENTS[220:])
    bounded = replay(settings=group.settings, from_model=first, end=second)
    assert_alike(bounded.model, expected, PROBES)
    holdout = replay(settings=group.settings, from_model=second, learn=False)
    assert (holdout.events, holdout.tally.labelled) == (60, 60)
    assert_alike(holdout.model, expected, PROBES)
    with pytest.raises(UsageError, match="continues from its own offsets"):
        replay(settings=group.settings, from_model=first, start=0)
    with pytest.raises(UsageError, match="second is after --to"):
        replay(settings=group.settings, from_model=second, end=first)


def test_offsets_are_excluded_by_partition(late_group):
    group = late_group
    group.change_settings(kafka={"labels": None})
    group.send(EVENTS[:100], partition=0)
    group.send(EVENTS[100:], partition=1)
    trial = replay(settings=group.settings, exclude_ranges=["1:50..1:150", "..10"])
    expected = train_model(EVENTS[10:100] + EVENTS[110:150] + EVENTS[250:])
    assert_alike(trial.model, expected, PROBES)
