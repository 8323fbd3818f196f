import json
import os
import pty
import select
import subprocess
import sys
from csv import reader

import numpy as np
import polars as pl
import pytest

from stream_nb import NaiveBayes, UsageError
from stream_nb.replay import compare, replay, trial
from stream_nb.replay.curve import MAX_POINTS, LearningCurve
from stream_nb.sources.files import blocks

FEATURES = {"x": "gaussian", "colour": "categorical"}
SETTINGS = {"events": {"label": "y", "id": "id"}, "features": FEATURES}
WRITERS = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8_000)
    monkeypatch.setattr(trial, "MAX_POSTERIOR_BYTES", 4_000)


@pytest.fixture
def csv(frame, write_file):
    return write_file("events.csv", frame.write_csv())


@pytest.mark.parametrize("output_format", WRITERS)
@pytest.mark.parametrize("input_format", WRITERS)
def test_outputs_and_model_equal_test_then_train(
    replay_json, frame, tmp_path, input_format, output_format
):
    path, output, saved = (
        tmp_path / name for name in (f"in.{input_format}", f"out.{output_format}", "model")
    )
    getattr(frame, WRITERS[input_format])(path)
    result = replay_json(path, "--label", "y", "--output", output, "--save", saved)
    model = NaiveBayes(FEATURES)
    expected = model.test_then_train(frame, frame["y"])

    if output_format == "jsonl":
        table = pl.read_ndjson(output, infer_schema_length=None)
        posteriors = table["posterior"].struct.unnest().fill_null(0)
    else:
        table = pl.read_csv(output) if output_format == "csv" else pl.read_parquet(output)
        posteriors = table.select(pl.col(f"posterior.{name}").alias(name) for name in model.classes)
        assert posteriors.row(0) == (None,) * 3
    np.testing.assert_allclose(posteriors[model.classes][1:], expected[1:], atol=1e-12)
    assert table["id"].to_list() == frame["id"].to_list()
    assert table["label"].to_list() == frame["y"].to_list()
    assert table["line"][0] == (2 if input_format == "csv" else 1)
    assert (result["events"], result["labelled"], result["rejected"]) == (600, 598, 0)
    assert result["accuracy"] == (table["label"] == table["prediction"]).sum() / 597
    assert NaiveBayes.load(saved).predict_proba_one({"x": 1}) == model.predict_proba_one({"x": 1})
    assert sorted(tmp_path.iterdir()) == sorted([path, output, saved])


def test_letter_case_changes_nothing(replay_json, frame, write_file):
    order_ids = pl.Series("OrderId", np.random.default_rng(0).permutation(10**5)[:600])
    text = frame.with_columns(order_ids, AmountPaid=order_ids).write_csv()
    expected = replay_json(write_file("events.csv", text), "--label", "y")
    assert list(expected["features"]) == ["x", "colour", "AmountPaid"]
    for changed in (text.upper(), text.lower()):
        result = replay_json(write_file("events.csv", changed), "--label", "y")
        assert (result["accuracy"], result["log_loss"]) == (
            expected["accuracy"],
            expected["log_loss"],
        )


@pytest.mark.parametrize("delay", [1, 150, 10_000])
def test_a_delayed_label_is_learned_that_many_events_later(frame, csv, delay):
    model, rows, correct_count = NaiveBayes(FEATURES), frame.to_dicts(), 0
    for index, row in enumerate(rows):
        correct_count += row["y"] is not None and model.predict_one(row) == row["y"]
        if index >= delay:
            model.learn_one(rows[index - delay], rows[index - delay]["y"])
    result = replay(csv, label="y", label_delay=delay)
    assert (result.tally.correct, result.tally.labelled, result.model.learned) == (
        correct_count,
        598,
        598,
    )


def test_compare_equals_separate_replays(cli, replay_json, csv):
    both = replay_json(csv, "--label", "y", "--compare", "--adaptive")
    plain, adaptive = both.pop("compare").values()
    assert plain == replay_json(csv, "--label", "y") != adaptive
    assert both == adaptive == replay_json(csv, "--label", "y", "--adaptive")
    lines = cli("replay", csv, "--label", "y", "--compare").stdout.splitlines()
    displayed = next(line for line in lines if line.startswith("Accuracy")).split()[1:]
    baselines = list(plain["baselines"].values())[:2]
    assert displayed == [
        f"{value:.2%}" for value in (plain["accuracy"], adaptive["accuracy"], *baselines)
    ]


def test_a_program_can_compare_options(csv):
    trials = compare({"usual": {}, "smooth": {"alpha": 500}}, csv, label="y")
    assert trials["smooth"].tally.log_loss == replay(csv, label="y", alpha=500).tally.log_loss
    assert trials["usual"].tally.log_loss < trials["smooth"].tally.log_loss
    with pytest.raises(UsageError, match="did you mean 'alpha'"):
        replay(csv, label="y", alfa=2)


def test_rejects_are_counted_and_the_first_are_shown(cli, replay_json, write_file):
    rows = ["1,red,a", "oops,red,a", "inf,red,b", "2,red"] * 3
    path = write_file("bad.csv", "\n".join(["x,colour,y", *rows]))
    arguments = (path, "-c", write_file("settings.toml", SETTINGS))
    result = replay_json(*arguments)
    assert (result["events"], result["labelled"], result["rejected"]) == (12, 3, 9)
    assert result["reject_reasons"] == {"not_a_number": 3, "out_of_range": 3, "ragged_row": 3}
    assert [reject["line"] for reject in result["first_rejects"]] == [3, 4, 5, 7, 8]
    assert "line 3: 'x' is 'oops', not a number" in cli("replay", *arguments).stdout


def test_weights_count_as_repeats(replay_json, write_file, tmp_path):
    settings = write_file("settings.toml", {"events": {"label": "y", "weight": "w"}})
    path = write_file("weighted.csv", "x,W,y\n1.5,3,a\n2.5,,b\n3.5,0,c\n4.5,-1,a\n")
    result = replay_json(path, "-c", settings, "--save", tmp_path / "model")
    assert NaiveBayes.load(tmp_path / "model").class_counts == {"a": 3, "b": 1}
    assert (result["labelled"], result["reject_reasons"]) == (2, {"bad_weight": 1})


def test_overflow_is_shown(cli, replay_json, csv, write_file):
    settings = write_file("settings.toml", SETTINGS | {"model": {"max_categories": 2}})
    overflow = replay_json(csv, "-c", settings)["overflow"]["colour"]
    assert f"max_categories = 2; {overflow:.0f} occ" in cli("replay", csv, "-c", settings).stdout


def test_an_inferred_categorical_with_many_values_is_reported(cli, write_file, monkeypatch):
    monkeypatch.setattr(blocks, "SAMPLE_BLOCKS", 1)
    rows = [f"{max(row - 2_000, 0)},{row % 3},a\n" for row in range(2_100)]
    stdout = cli(
        "replay", write_file("days.csv", "days,few,y\n" + "".join(rows)), "--label", "y"
    ).stdout
    assert "'days' looked categorical in the first rows, but has 100 values" in stdout
    assert "'few'" not in stdout


def test_the_class_limit_fails_and_keeps_the_old_output(cli, write_file, tmp_path):
    path = write_file("ids.csv", "x,y\n" + "".join(f"{row}.5,id{row}\n" for row in range(1_200)))
    output = write_file("out.jsonl", "before")
    result = cli("replay", path, "--label", "y", "--output", output, status=1)
    assert "line 1002: the label 'id1000' would be one class more" in result.stderr
    assert output.read_text() == "before"
    assert sorted(tmp_path.iterdir()) == [path, output]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("x,colour,y\n", 1, "has no rows"),
        ("x,colour,y\nhigh,red,a\n", 1, "all 1 events were rejected, the first at line 2"),
        ('{"other": 1}\n', 1, "no feature is there"),
        ("x,color,y\n1,red,a\n", 2, "did you mean 'color'"),
        ('{"x": 1, "Y": "a"}\n', 2, "JSON keys must match exactly"),
    ],
)
def test_an_unreadable_file_fails_with_the_cause(cli, write_file, text, status, message):
    arguments = (write_file("events", text), "-c", write_file("settings.toml", SETTINGS))
    assert message in cli("replay", *arguments, status=status).stderr


def test_unlabelled_events_give_no_metrics(cli, replay_json, write_file):
    arguments = (write_file("events", '{"x": 1}\n'), "-c", write_file("settings.toml", SETTINGS))
    assert replay_json(*arguments)["accuracy"] is None
    assert "No event had a label in 'y'" in cli("replay", *arguments).stdout


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--output", "out.xlsx", "unknown format"),
        ("--output", "events.csv", "would be overwritten"),
        ("--save", "nowhere/model", "directory is missing"),
        ("--report", ".", "not a file"),
        ("--from", "7d", "apply only to a topic"),
    ],
)
def test_bad_usage_fails_before_reading(cli, csv, monkeypatch, option, value, message):
    monkeypatch.chdir(csv.parent)
    assert message in cli("replay", csv, "--label", "y", option, value, status=2).stderr


def test_users_text_stays_text(cli, write_file, tmp_path):
    labels = ["=1+1", "-1", 'a"b', "\x1b[2J", "^.*$", "@x"]
    lines = [json.dumps({"id": f"+a{label}", "x": 1.5, "y": label}) for label in labels * 2]
    arguments = (
        write_file("events", "\n".join(lines)),
        "-c",
        write_file("settings.toml", SETTINGS),
    )
    result = cli("replay", *arguments, "--output", tmp_path / "out.csv")
    assert r"'\x1b[2J'" in result.stdout and "\x1b" not in result.stdout
    table = pl.read_csv(tmp_path / "out.csv")
    assert table["label"][:6].to_list() == ["'=1+1", "-1", 'a"b', "\x1b[2J", "^.*$", "'@x"]
    assert table["id"].str.starts_with("'+a").all()
    header = next(reader((tmp_path / "out.csv").read_text().splitlines()))
    assert header[4:] == [f"posterior.{label}" for label in labels]


def test_the_curve_is_exact_and_bounded():
    hits, curve = np.random.default_rng(0).random((3, 9_001)) < 0.6, LearningCurve()
    for batch in np.split(hits, [0, 1, 64, 64, 700, 8_192], axis=1):
        curve.add(batch)
    events, totals = curve.get_points()
    assert MAX_POINTS / 2 <= len(events) <= MAX_POINTS + 1 and events[-1] == 9_001
    assert set(np.diff(events[:-1])) == {events[0]}
    assert (totals == hits.cumsum(axis=1).T[events - 1]).all()


def test_a_pipe_gets_a_progress_bar_on_a_terminal_and_imports_no_slow_modules(csv):
    program = (
        "import sys; from stream_nb.cli import app; app(standalone_mode=False);"
        "print(sorted({'river', 'plotly', 'pandas', 'confluent_kafka'} & sys.modules.keys()))"
    )
    master_fd, slave_fd = pty.openpty()
    stdout = subprocess.check_output(
        [sys.executable, "-c", program, "replay", "-", "--label", "y", "--json"],
        input=csv.read_bytes(),
        stderr=slave_fd,
        env=os.environ | {"TERM": "xterm"},
    )
    displayed = b""
    while select.select([master_fd], [], [], 0.2)[0]:
        displayed += os.read(master_fd, 65_536)
    os.close(master_fd), os.close(slave_fd)
    assert b"600 events" in displayed and json.loads(stdout.splitlines()[0])["events"] == 600
    assert stdout.endswith(b"}\n[]\n")
