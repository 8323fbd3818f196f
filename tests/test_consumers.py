"""The programs in consumers/, and the example settings."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

from consumers import alert_on_feed, custom_features
from stream_nb.monitoring.feed import follow
from stream_nb.settings import load_settings
from stream_nb.sources.seed import create_initial_model
from tests.support.broker import create_unique_settings
from tests.support.workers import WorkerGroupFixture

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("con*/*.toml")), ids=lambda path: path.name)
def test_example_settings_make_a_model(path):
    settings = load_settings(path)
    assert create_initial_model(settings).schema.kinds == settings.features != {}


def test_custom_features_are_learned_and_their_rejects_raise_an_alert(broker, tmp_path):
    example = load_settings(ROOT / "consumers/custom_features.toml")
    fields = {"label": example.events.label}
    with WorkerGroupFixture(
        create_unique_settings(broker), tmp_path, example.features, events=fields
    ) as worker_group:
        payment = {"id": 1, "amount": 9, "country": "FR", "card_country": "DE", "outcome": "good"}
        worker_group.send([payment | {"time": "2027-01-04T23:10:00"}] * 900 + [payment] * 100)
        worker_group.run_worker(prepare=custom_features.extract_features)
        model = worker_group.load_model()
        alerts = list(
            alert_on_feed.iter_alerts(follow(worker_group.settings, "start", until_end=True))
        )
    assert model.describe("log_amount").mean.tolist() == pytest.approx([math.log(10)])
    assert (model.describe("hour").values, model.describe("abroad").values) == (["23"], ["true"])
    assert "100 of the last 1,000 inputs were rejected" in alerts
    assert sum("events were rejected. For example" in text for text in alerts) == 1


def test_comparing_settings_puts_the_best_first(tmp_path):
    flips = (f"{'ab'[n % 2]},{'pq'[(n + n // 3_000) % 2]}" for n in range(6_000))
    (path := tmp_path / "drifting.csv").write_text("\n".join(["x,y", *flips]))
    program = [sys.executable, ROOT / "consumers/compare_settings.py", path, "y"]
    lines = subprocess.run(program, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines[:2]] == ["adaptive", "forgetting"]
