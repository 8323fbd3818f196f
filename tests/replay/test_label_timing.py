"""`--label-delay` with a duration, and `--label-time`."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from stream_nb.cli import app
from stream_nb.errors import UsageError
from stream_nb.replay import replay
from stream_nb.settings import Settings

START = datetime(2026, 10, 1, tzinfo=UTC)
SETTINGS = """
[events]
label = "outcome"
timestamp = "ts"
default_label = "ok"
label_wait = "14d"
"""


def create_payments():
    """One a day. Day 3's fraud is reported after 36 hours, day 10's too late, day 20's never."""
    delays = {3: timedelta(hours=36), 10: timedelta(days=15)}
    times = [START + timedelta(days=day) for day in range(30)]
    return pl.DataFrame(
        {
            "ts": times,
            "amount": [day * 1.5 for day in range(30)],
            "outcome": ["fraud" if day in (3, 10, 20) else "ok" for day in range(30)],
            "reported_at": [
                time + delays[day] if day in delays else None for day, time in enumerate(times)
            ],
        }
    )


@pytest.mark.parametrize(
    ("suffix", "writer"), [("csv", "csv"), ("jsonl", "ndjson"), ("parquet", "parquet")]
)
def test_labels_arrive_at_the_time_in_a_column(tmp_path, suffix, writer):
    path, config, output = (tmp_path / name for name in (f"in.{suffix}", "c.toml", "out.jsonl"))
    getattr(create_payments(), f"write_{writer}")(path)
    config.write_text(SETTINGS)
    arguments = [path, "-c", config, "--label-time", "reported_at", "--output", output, "--json"]
    result = CliRunner().invoke(app, ["replay", *map(str, arguments)])
    record = json.loads(result.stdout)
    assert "reported_at" not in record["features"]
    assert record["late_labels"]["unmatched_labels"] == 1
    assert record["late_labels"]["expired_events"] == 29
    posteriors = [json.loads(line)["posterior"] for line in output.read_text().splitlines()]
    assert list(map(len, posteriors)) == [0] * 5 + [2] * 25


def test_a_delay_in_time_outlasts_the_default_wait(tmp_path):
    create_payments().write_csv(path := tmp_path / "in.csv")
    settings = Settings(
        events={"label": "outcome", "timestamp": "ts"}, features={"amount": "gaussian"}
    )
    trial = replay(path, settings=settings, label_delay="14d")
    assert (trial.tally.labelled, trial.tally.unpredicted) == (30, 15)
    assert trial.model.class_counts == {"ok": 27, "fraud": 3}


def test_a_delay_in_time_needs_the_events_time(tmp_path):
    create_payments().write_csv(path := tmp_path / "in.csv")
    with pytest.raises(UsageError, match=r"events\.timestamp"):
        replay(path, label="outcome", label_delay=timedelta(days=1))
