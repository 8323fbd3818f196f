import subprocess
import sys

import numpy as np
import pytest

from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.error_drift import ErrorDriftDetector
from tests.support.monitors import MonitorFixture


class DetectorFixture:
    def __init__(self, seed, rate=1_000):
        self._rng, self._rate, self.time_ms = np.random.default_rng(seed), rate, 0
        self.alerts = AlertTracker("w", lambda: self.time_ms)
        self._detector = ErrorDriftDetector(self.alerts)

    def observe(self, error_rate, count, batch_size=100):
        """Returns the states that the alert has entered so far."""
        is_error = self._rng.random(count) < error_rate
        for start in range(0, count, batch_size):
            self.time_ms += 1000 * batch_size // self._rate
            self._detector.observe(is_error[start : start + batch_size])
        return [alert.state for alert in self.alerts.publish_transitions()]


def process_labels(harness, rng, accuracy, count, batch_size=10):
    for _ in range(count // batch_size):
        classes = rng.integers(2, size=batch_size)
        labels = classes ^ (rng.random(batch_size) > accuracy)
        harness.process({"x": 10 * classes + rng.normal(size=batch_size)}, labels)


@pytest.mark.parametrize("rate", [0.0005, 0.02, 0.2, 0.5, 0.9])
def test_a_stationary_error_rate_raises_no_alert_even_during_warm_up(rate):
    learning_curve = rate + (1 - rate) / (1 + np.arange(1_000_000) / 500) ** 0.7
    for seed in range(4):
        error_rate = learning_curve if seed % 2 else rate
        assert DetectorFixture(seed).observe(error_rate, 1_000_000, 10_000) == []


@pytest.mark.parametrize("rate", [0.003, 0.3])
def test_an_hour_of_10000_labels_a_second_raises_no_alert(rate):
    fixture = DetectorFixture(1, rate=10_000)
    assert [fixture.observe(rate, 600_000, 100_000) for _ in range(60)] == [[]] * 60


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.5), (0.2, 0.3), (0.001, 0.05), (0.4, 0.52)])
def test_a_rise_is_flagged_once_within_5000_labels_and_resolves_only_when_it_ends(before, after):
    for seed in range(5):
        fixture = DetectorFixture(seed)
        assert fixture.observe(before, 30_000 + 37 * seed) == []
        assert fixture.observe(after, 5_000) == ["open"]
        assert fixture.observe(after, 100_000) == ["open"]
        (alert,) = fixture.alerts.list_open()
        assert (alert.before, alert.after) == pytest.approx((before, after), abs=0.05)
        assert fixture.observe(before, 100_000) == ["open", "resolved"]


def test_a_fall_raises_no_alert():
    fixture = DetectorFixture(0)
    assert fixture.observe(0.3, 30_000) == fixture.observe(0, 30_000) == []


def test_a_rate_that_lasts_for_a_week_becomes_the_reference():
    fixture = DetectorFixture(0, rate=1)
    fixture.observe(0.02, 5_000)
    assert fixture.observe(0.4, 6 * 86_400, 10_000) == ["open"]
    assert fixture.observe(0.4, 2 * 86_400, 10_000) == ["open", "resolved"]
    assert fixture.observe(0.8, 1_000) == ["open", "resolved", "open"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("rate", [1, 10_000])
def test_a_collapse_of_accuracy_is_flagged_within_200_labels(rate, restarts):
    rng, harness = np.random.default_rng(0), MonitorFixture({"x": "gaussian"}, rate=rate)
    process_labels(harness, rng, 0.97, 1_850, 50)
    assert harness.list_alerts() == []
    if restarts:
        harness.monitor.mark_stopping()
        harness.commit()
        harness.restart()
    process_labels(harness, rng, 0.02, 200)
    assert "error_rate" in harness.open_kinds


def test_an_alert_stays_open_across_a_restart_and_its_resolution_is_not_a_warning(caplog):
    caplog.set_level("INFO")
    rng, harness = np.random.default_rng(0), MonitorFixture({"x": "gaussian"}, rate=10)
    process_labels(harness, rng, 0.98, 20_000, 1_000)
    process_labels(harness, rng, 0.6, 2_000, 100)
    harness.restart()
    process_labels(harness, rng, 0.6, 2_000, 100)
    assert "error_rate" in harness.open_kinds
    process_labels(harness, rng, 0.98, 6_000, 100)
    assert harness.open_kinds == []
    (opened,) = harness.list_alerts("error_rate")
    (resolved,) = harness.list_alerts("error_rate", state="resolved")
    assert (resolved.opened_at, resolved.measure) == (opened.time, "fall")
    records = [record for record in caplog.records if "error rate" in record.getMessage()]
    assert [(record.levelname, record.getMessage()[:9]) for record in records] == [
        ("WARNING", "The error"),
        ("WARNING", "Still ope"),
        ("INFO", "Resolved:"),
    ]


def test_a_worker_imports_no_river():
    program = (
        "import sys, stream_nb.cli, stream_nb.processor.worker\n"
        "from stream_nb.monitoring.monitor import precompile_monitoring\n"
        "precompile_monitoring()\n"
        "assert not {'river', 'scipy.stats'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
