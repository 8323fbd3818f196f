import math
import sys

import polars as pl
import pytest

from stream_nb import NaiveBayes
from stream_nb.errors import StreamNBError
from stream_nb.replay import compare, replay
from stream_nb.settings import Settings

WRITERS = ["write_csv", "write_ndjson", "write_parquet"]
FEATURES = {"x": "gaussian", "size": "gaussian"}


@pytest.mark.parametrize("features", [{}, FEATURES])
@pytest.mark.parametrize("writer", WRITERS)
def test_prepare_sees_each_row_once_and_may_skip_or_reject_it(frame, tmp_path, writer, features):
    frame, seen_ids = frame.drop_nulls(), []
    getattr(frame, writer)(path := tmp_path / "events")

    def prepare(event):
        seen_ids.append(event["id"])
        if event["colour"] == "red":
            return None
        if event["id"] == failing_id:
            raise KeyError("price")
        return {"x": event["x"], "size": math.exp(event["x"]), "y": event["y"]}

    kept = frame.filter(pl.col("colour") != "red")
    failing_id = kept["id"][20]
    settings = Settings.model_validate({"events": {"label": "y"}, "features": features})
    trials = compare({"a": {}, "b": {"ddof": 1}}, path, settings=settings, prepare=prepare)
    trial, learned = trials["a"], kept.filter(pl.col("id") != failing_id)
    assert seen_ids == frame["id"].to_list()
    assert trial.source.skipped_counts == {"skipped": len(frame) - len(kept)}
    assert (trial.events, trial.rejects.reasons) == (len(kept), {"feature_code": 1})
    line = frame["id"].index_of(failing_id) + (2 if writer == "write_csv" else 1)
    assert trial.rejects.first[0].origin == {"line": line}
    model = NaiveBayes(FEATURES)
    model.learn_many(learned.with_columns(size=pl.col("x").exp()), learned["y"])
    event = {"x": 1, "size": 2}
    assert trial.model.predict_proba_one(event) == pytest.approx(model.predict_proba_one(event))


def test_prepare_may_repair_a_numeric_feature(write_file):
    def prepare(event):
        return event | {"x": 0} if event["x"] == "free" else event

    path = write_file("events.csv", "x,y\n4,a\nfree,a\n")
    settings = Settings.model_validate({"events": {"label": "y"}, "features": {"x": "gaussian"}})
    assert replay(path, settings=settings, prepare=prepare).model.describe("x").mean == [2]
    with pytest.raises(StreamNBError, match="None for all 2 events"):
        replay(path, settings=settings, prepare=lambda _: None)
    with pytest.raises(StreamNBError, match="prepare raised KeyError"):
        replay(path, label="y", prepare=lambda event: event["z"])


@pytest.fixture
def feature_modules(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_file("events.csv", "x,y\n1,a\n2,b\n3,a\n")
    write_file(
        "own_features.py",
        "LIMIT = 2\n"
        "def prepare(event): return event if event['x'] != LIMIT else None\n"
        "def compare(event, other): pass\n",
    )
    write_file("broken_features.py", "\nimport absent_dependency\n")
    yield
    sys.modules.pop("own_features", None)


def test_the_option_imports_from_the_current_directory(feature_modules, replay_json):
    result = replay_json("events.csv", "--label", "y", "--prepare", "own_features:prepare")
    assert result["events"] == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("own_features", "must be MODULE:FUNCTION"),
        ("own_features.py:prepare", "must be MODULE:FUNCTION"),
        ("absent_features:prepare", "No module named 'absent_features'"),
        ("own_features:absent", "has no attribute 'absent'"),
        ("own_features:LIMIT", "2 is not a callable"),
        ("own_features:compare", "missing a required argument: 'other'"),
        ("broken_features:prepare", "broken_features.py:2: No module named 'absent_dependency'"),
    ],
)
def test_an_invalid_option_names_the_cause(feature_modules, cli, write_file, name, cause):
    config = write_file("settings.toml", {"events": {"label": "y"}})
    for arguments in (["replay", "events.csv"], ["run"]):
        assert cause in cli(*arguments, "-c", config, "--prepare", name, status=2).stderr
