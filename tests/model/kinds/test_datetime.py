import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_nb import BadEvent, NaiveBayes
from stream_nb.codecs.json.decoder import JsonDecoder
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings

pytestmark = pytest.mark.bounds

TIME = datetime(2026, 10, 3, 23, 30, tzinfo=UTC)  # A Saturday.
TEXTS = ["2026-10-03T23:30:00Z", "2026-10-03 23:30:00", "2026-10-04T05:00+05:30", "1791070200"]
JSON_VALUES = [*TEXTS, 1_791_070_200, 1_791_070_200_000.0]
OBJECTS = [TIME, TIME.astimezone(timezone(timedelta(hours=9))), np.datetime64("2026-10-03T23:30")]


def list_counted_values(model):
    summary = model.describe("ts")
    return {
        value: count
        for value, count in zip(summary.values, summary.counts.sum(axis=1), strict=True)
        if count
    }


@pytest.mark.parametrize("value", [*JSON_VALUES, *OBJECTS, pd.Timestamp(TIME)], ids=repr)
def test_every_form_of_a_time_gives_its_hour_and_weekday(value):
    model = NaiveBayes({"ts": "datetime"})
    model.learn_one({"ts": value}, "a")
    model.learn_many(pd.DataFrame({"ts": [value, None]}), ["a", "a"])
    assert list_counted_values(model) == {"23:00": 2, "Saturday": 2}


@pytest.mark.parametrize("values", [[*TEXTS, "", None], [TIME] * 4 + [None] * 2])
def test_a_polars_column_is_read(values):
    model = NaiveBayes({"ts": "datetime"})
    model.learn_many(pl.DataFrame({"ts": values}), ["a"] * 6)
    assert list_counted_values(model) == {"23:00": 4, "Saturday": 4}


@pytest.mark.parametrize("prepare", [None, dict])
@pytest.mark.parametrize("timestamp", [None, "ts"])
def test_json_messages_are_read(prepare, timestamp):
    schema = NaiveBayes({"x": "gaussian", "ts": "datetime"}).learner.schema
    messages = [
        json.dumps({"ts": value, "x": 1}).encode() for value in (*JSON_VALUES, None, "soon")
    ]
    decoder = JsonDecoder(EventSettings(label="y", timestamp=timestamp), schema, prepare)
    events = decoder.decode(BinaryColumn.from_list(messages))
    np.testing.assert_equal(events.numbers[:-1, 1], [1000 * TIME.timestamp()] * 6 + [np.nan])
    assert {row: error.reason for row, error in events.errors.items()} == {7: "bad_timestamp"}
    assert events.copied_fields == ()


def test_the_likelihood_is_that_of_the_hour_times_that_of_the_weekday():
    model = NaiveBayes()
    for hours, label in ((0, "a"), (24, "a"), (-5, "b")):
        model.learn_one({"ts": TIME + timedelta(hours=hours)}, label)
    assert model.kinds == {"ts": "datetime"}
    scores = {
        label: terms["features"]["ts"] for label, terms in model.explain_one({"ts": TIME}).items()
    }
    assert scores == pytest.approx({"a": np.log(3 / 26 * 2 / 9), "b": np.log(1 / 25 * 2 / 8)})


def test_counts_are_merged_stored_and_unlearned():
    model, other = NaiveBayes({"ts": "datetime"}), NaiveBayes({"ts": "datetime"})
    model.learn_one({"ts": "1969-12-31T01:00:00"}, "a")
    other.learn_one({"ts": TIME}, "a")
    model.merge(other)
    model = NaiveBayes.from_bytes(model.to_bytes())
    model.unlearn_one({"ts": TIME}, "a")
    assert list_counted_values(model) == {"01:00": 1, "Wednesday": 1}


def test_an_invalid_time_is_rejected():
    with pytest.raises(BadEvent, match="'ts' must be an ISO 8601 time"):
        NaiveBayes({"ts": "datetime"}).learn_one({"ts": "soon"}, "a")


def test_a_time_interacts_with_other_features():
    rng = np.random.default_rng(0)
    hours, is_abroad = rng.integers(24 * 70, size=4000), rng.random(4000) < 0.5
    X = pl.DataFrame({"ts": 1_790_985_600 + 3600 * hours, "abroad": is_abroad})
    y = (hours % 24 < 12) ^ is_abroad
    model = NaiveBayes({"ts": "datetime", "abroad": "categorical"}, adaptive=True)
    model.learn_many(X[:3000], y[:3000])
    assert (model.predict_many(X[3000:]).to_numpy() == y[3000:]).mean() > 0.98
