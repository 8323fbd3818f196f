"""Each condition opens, names its cause and resolves, and a steady stream opens none."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from stream_nb.codecs.json.values import encode_json_column
from stream_nb.model import NO_LABEL, EventBatch, LabelColumn
from tests.support.monitors import MonitorFixture, build_events

FEATURES = {"amount": "gaussian", "sparse": "gaussian"}
RATES = pytest.mark.parametrize("rate", [1, 10_000])


def generate_events(harness, rng, count, labelled_share=1.0, has_amount=True, bad_share=0.0):
    classes = rng.integers(2, size=count)
    amounts = 2 * classes + rng.normal(size=count) if has_amount else np.full(count, np.nan)
    columns = {
        "amount": np.where(rng.random(count) < bad_share, 1e200, amounts),
        "sparse": np.where(rng.random(count) < 0.05, rng.normal(size=count), np.nan),
    }
    codes = np.where(rng.random(count) < labelled_share, classes, NO_LABEL)
    return build_events(harness.model, columns).with_labels(LabelColumn(codes, ["a", "b"]))


def run_stream(harness, minutes=1, seed=0, **options):
    """At 1 event a second, a "minute" is 1,200 events."""
    rng = np.random.default_rng(seed)
    for _ in range(12 * minutes):
        harness.observe(generate_events(harness, rng, max(5 * harness.rate, 100), **options))
        harness.commit()


@pytest.mark.parametrize("labelled_share", [1.0, 0.1])
def test_a_steady_hour_of_one_event_a_second_raises_no_alert(labelled_share):
    rng, harness = np.random.default_rng(1), MonitorFixture(FEATURES, rate=1)
    events = generate_events(harness, rng, 3_600, labelled_share, bad_share=0.003)
    for row in range(len(events)):
        harness.observe(events.take(np.array([row])))
        harness.commit()
    assert harness.list_alerts() == []


@pytest.mark.cluster
def test_a_steady_hour_of_10000_events_a_second_raises_no_alert():
    rng, harness = np.random.default_rng(2), MonitorFixture(FEATURES, rate=10_000)
    pool = generate_events(harness, rng, 1_000_000)
    for start in rng.integers(len(pool) - 50_000, size=720):
        harness.observe(pool.take(np.arange(start, start + 50_000)))
        harness.commit()
    assert sum(window.events for window in harness.messages) == 36_000_000
    assert harness.list_alerts() == []


@RATES
@pytest.mark.parametrize("is_healthy_first", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        ({"labelled_share": 0}, "no_labels", "'y' (events.label)"),
        ({"has_amount": False}, "missing_feature", "'amount'"),
        ({"bad_share": 0.05}, "rejects", "'amount' is beyond"),
    ],
)
def test_a_fault_is_open_until_it_ends_and_survives_a_restart(
    fault, kind, cause, is_healthy_first, rate
):
    harness = MonitorFixture(FEATURES, rate=min(rate, 1_000) if "bad_share" in fault else rate)
    run_stream(harness, minutes=int(is_healthy_first))
    run_stream(harness, seed=1, **fault)
    harness.restart()
    run_stream(harness, seed=2, **fault)
    assert kind in harness.open_kinds
    run_stream(harness, seed=3)
    assert kind not in harness.open_kinds
    (opened,), (resolved,) = (harness.list_alerts(kind, state=s) for s in ("open", "resolved"))
    assert cause in opened.message
    assert resolved.message.startswith("Resolved: ")


def test_labels_that_arrive_in_batches_raise_an_alert_only_before_the_pattern_is_known():
    harness = MonitorFixture(FEATURES, rate=1)
    for labelled_share in [1, 0] * 5:
        run_stream(harness, labelled_share=labelled_share)
    assert len(harness.list_alerts("no_labels")) == 1


def test_a_model_with_no_information_is_no_better_than_the_baseline():
    rng, harness = np.random.default_rng(0), MonitorFixture(FEATURES, rate=50)
    for _ in range(3):
        events = generate_events(harness, rng, 1_000)
        codes = (rng.random(1_000) < 0.3).astype(np.int64)
        harness.observe(events.with_labels(LabelColumn(codes, ["a", "b"])))
        harness.commit()
    assert harness.open_kinds == ["baseline"]
    run_stream(harness, minutes=3)
    assert "baseline" not in harness.open_kinds


def create_late_label_harness():
    events = {"id": "id", "label_wait": "30s", "default_label": "a"}
    harness = MonitorFixture(FEATURES, kafka={"labels": "late"}, events=events, rate=100)
    return harness


def run_late_labels(harness, id_prefix, seconds=60):
    """A tenth of the events is reported 5 s later, with `id_prefix`, or never if that is None."""
    for _ in range(seconds // 5):
        now = round(harness.time_ms)
        events = replace(
            generate_events(harness, np.random.default_rng(now), 500, labelled_share=0),
            ids=encode_json_column([f"e{now}-{row}" for row in range(500)]),
            timestamps=np.full(500, now),
        )
        labels = replace(
            EventBatch.from_columns(np.zeros((50, 0)), []),
            ids=encode_json_column([f"{id_prefix}{now - 5_000}-{row}" for row in range(50)]),
            timestamps=np.full(50, now),
            labels=LabelColumn.from_values(["b"] * 50),
        )
        harness.observe(events, labels if id_prefix else None)
        harness.commit()


@pytest.mark.parametrize("is_healthy_first", [False, True])
@pytest.mark.parametrize(
    ("id_prefix", "kind", "cause"),
    [(None, "no_labels", "late (kafka.labels)"), ("other", "unmatched_labels", "'id' (events.id)")],
)
def test_late_labels_that_stop_or_stop_matching_raise_an_alert(
    id_prefix, kind, cause, is_healthy_first
):
    harness = create_late_label_harness()
    run_late_labels(harness, "e", 60 * is_healthy_first)
    assert harness.list_alerts("no_labels", "unmatched_labels") == []
    run_late_labels(harness, id_prefix)
    (alert,) = harness.list_alerts("no_labels", "unmatched_labels")
    assert (alert.kind, cause in alert.message) == (kind, True)
    run_late_labels(harness, "e", 5)
    assert kind not in harness.open_kinds


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("refused_labels", "model.max_classes = 1,000"),
        ("expired_by_size", "4 GiB per worker"),
        ("labels_deleted", "retention"),
    ],
)
def test_a_loss_in_the_join_is_open_until_15_minutes_pass_without_one(kind, cause):
    harness = MonitorFixture(FEATURES)
    for _ in range(2):
        result = harness.pipeline.process(generate_events(harness, np.random.default_rng(0), 1))
        harness.observe_result(replace(result, join_counts=Counter({kind: 3})))
        harness.commit()
        harness.time_ms += 14 * 60_000
    harness.commit()
    harness.restart()
    harness.commit()
    (alert,) = harness.checkpoint.alerts
    assert (alert.kind, alert.message[:2], cause in alert.message) == (kind, "6 ", True)
    harness.time_ms += 60_000
    harness.commit()
    assert harness.open_kinds == []
    assert len(harness.list_alerts()) == len(harness.list_alerts(state="resolved")) == 1


def test_an_alert_that_opens_during_a_commit_is_in_the_next():
    harness = MonitorFixture({"x": "gaussian"})
    harness.close_window()
    harness.observe(build_events(harness.model, {"x": np.arange(8_000.0) > 4_000}))
    harness.monitor.on_commit()
    harness.commit()
    assert len(harness.drift_alerts) == 1


def test_a_worker_that_loses_all_its_partitions_leaves_its_alerts_to_their_new_owner():
    harness = MonitorFixture(FEATURES, rate=1)
    run_stream(harness, labelled_share=0)
    harness.resume(partitions=[])
    harness.commit()
    assert harness.open_kinds == harness.list_alerts(state="resolved") == []
