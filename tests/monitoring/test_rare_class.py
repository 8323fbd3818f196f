"""The figures and alerts for a rare class, and for events of which only some have a label."""

import logging
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from stream_nb.kafka.local_broker import find_free_ports
from stream_nb.model import NO_LABEL, LabelColumn
from stream_nb.monitoring.status.history import FeedHistory
from stream_nb.monitoring.status.recent import RecentMetrics
from tests.support.monitors import MonitorFixture, build_events, scrape_metrics


def generate_events(harness, rng, share, distance, count=2_000):
    codes = (rng.random(count) < share).astype(np.int64)
    events = build_events(harness.model, {"x": distance * codes + rng.normal(size=count)})
    return events.with_labels(LabelColumn(codes, ["ok", "fraud"]))


def run_stream(harness, share, distance, batch_count=20, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(batch_count):
        harness.observe(generate_events(harness, rng, share, distance))
        report, *_ = harness.commit()
    return report


def compute_recent_metrics(harness):
    history = FeedHistory()
    for message in harness.messages:
        history.add(message)
    return RecentMetrics.from_history(history, round(harness.time_ms))


@pytest.mark.parametrize(
    ("share", "decision", "expected"),
    [(0.03, {}, "fraud"), (0.3, {}, None), (0.3, {"positive_label": "fraud"}, "fraud")],
)
def test_a_class_is_rare_below_a_tenth_or_by_the_settings(share, decision, expected):
    harness = MonitorFixture({"x": "gaussian"}, decision=decision)
    report = run_stream(harness, share, 3, batch_count=3)
    assert (report.rare_class and report.rare_class.label) == expected
    assert compute_recent_metrics(harness).summarize()["quality"].get("positive_label") == expected


def test_the_feed_prometheus_the_log_and_the_summary_agree_on_a_rare_class(caplog):
    caplog.set_level(logging.INFO)
    (port,) = find_free_ports(1)
    with closing(MonitorFixture({"x": "gaussian"}, monitoring={"port": port})) as harness:
        figures = run_stream(harness, 0.03, 3, batch_count=10).rare_class
        values = {
            sample.name.removeprefix("stream_nb_"): sample.value for sample in scrape_metrics(port)
        }
    quality = compute_recent_metrics(harness).summarize()["quality"]
    # The optimal threshold is at x = 1.5 + ln(97 / 3) / 3.
    for name, expected in (("precision", 0.84), ("recall", 0.63), ("average_precision", 0.81)):
        assert getattr(figures, name) == values[name] == pytest.approx(quality[name])
        assert values[name] == pytest.approx(expected, abs=0.05)
    hit_count = values["true_positives_total"]
    assert hit_count / (hit_count + values["false_positives_total"]) == figures.precision
    assert hit_count / (hit_count + values["false_negatives_total"]) == figures.recall
    assert f"precision {figures.precision:.1%}, recall {figures.recall:.1%}" in caplog.text


def test_missing_a_rare_class_opens_an_alert_on_it_even_after_a_restart():
    harness = MonitorFixture({"x": "gaussian"})
    run_stream(harness, 0.005, 5, batch_count=100)
    assert harness.list_alerts() == []
    harness.restart()
    run_stream(harness, 0.005, 0, batch_count=11, seed=1)
    (alert,) = harness.list_alerts("error_rate")
    assert (alert.kind, alert.label) == ("error_rate", "fraud")


def test_an_unreachable_target_precision_opens_an_alert_and_the_threshold_survives_a_restart():
    decision = {"positive_label": "fraud", "target_precision": 0.8}
    harness = MonitorFixture({"x": "gaussian"}, decision=decision, rate=500)
    run_stream(harness, 0.03, 0.5, batch_count=30)
    assert "target_precision" in harness.open_kinds
    run_stream(harness, 0.03, 4, batch_count=60)
    assert "target_precision" not in harness.open_kinds
    harness.monitor.mark_stopping()
    harness.commit()
    threshold = harness.pipeline.policy.get_threshold_status().threshold
    harness.restart()
    assert harness.pipeline.policy.get_threshold_status().threshold == threshold != 0.5


@pytest.mark.parametrize("audit_fraction", [0, 0.1])
def test_with_labels_for_unsure_events_the_figures_say_so_or_use_the_audit(audit_fraction, caplog):
    caplog.set_level(logging.INFO)
    decision = {"min_confidence": 0.6, "audit_fraction": audit_fraction}
    rng, harness = np.random.default_rng(0), MonitorFixture({"x": "gaussian"}, decision=decision)
    result = harness.pipeline.process(generate_events(harness, rng, 0.5, 2, 20_000))
    codes = np.where(result.predictions.needs_review, result.events.labels.codes, NO_LABEL)
    reviewed = result.events.with_labels(LabelColumn(codes, result.events.labels.values))
    harness.observe_result(replace(result, training_batch=reviewed))
    harness.commit()
    harness.close()
    recent = compute_recent_metrics(harness)
    accuracy = recent.summarize()["quality"]["accuracy"]
    assert accuracy == pytest.approx(0.84 if audit_fraction else 0.55, abs=0.03)
    share_text = f"{recent.labelled_share:.1%}"
    assert (
        "audit sample" if audit_fraction else f"only the {share_text}"
    ) in recent.describe_quality()
    log_text = "" if audit_fraction else f"the {share_text} labelled"
    assert f"accuracy {accuracy:.1%} of {log_text}" in caplog.text
