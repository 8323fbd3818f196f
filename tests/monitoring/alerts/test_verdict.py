"""The verdict on a feed whose alerts are those that a worker would raise for its windows."""

from operator import attrgetter
from typing import get_args

import pytest

from stream_nb.dashboard.feed_view import summarize_feed
from stream_nb.monitoring.alerts.conditions import create_conditions
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.alerts.verdict import TITLES, compute_verdict
from stream_nb.monitoring.feed import Alert, AlertKind, Checkpoint, Heartbeat, Starting, Window
from stream_nb.monitoring.status.history import BUCKET_MS, RETENTION_MS, FeedHistory
from stream_nb.monitoring.status.offsets import GroupOffsets
from stream_nb.monitoring.status.recent import RecentMetrics
from stream_nb.monitoring.tally import Tally
from stream_nb.settings import Settings
from tests.support.monitors import START_TIME_MS

NO_OFFSETS = GroupOffsets(None, None, {})
ABOVE_BASELINE = Tally(100, 90, 30.0, majority_hits=60, prior_log_loss_sum=67.0)
BELOW_BASELINE = Tally(100, 55, 80.0, majority_hits=60, prior_log_loss_sum=67.0)
RARE_CLASS = Tally(100, 97, 5.0, majority_hits=99, prior_log_loss_sum=6.0)


def create_window(second, metrics=ABOVE_BASELINE, **changes):
    defaults = {"worker": "a", "partitions": [0], "seconds": 1, "events": 100, "learned": 1}
    return Window(
        time=START_TIME_MS + 1000 * second, tally=metrics.to_record(), **defaults | changes
    )


def create_minute_of_windows(**changes):
    return [create_window(second, **changes) for second in range(1, 61)]


def compute_recent_metrics(second, messages, offsets=NO_OFFSETS):
    history, now = FeedHistory(), START_TIME_MS + 1000 * second
    alerts = AlertTracker("a", lambda: message.time)
    conditions = create_conditions(Settings(events={"label": "y"}), alerts)
    for message in sorted(messages, key=attrgetter("time")):
        history.add(message)
        if isinstance(message, Window) and message.worker == "a":
            for condition in conditions:
                condition.evaluate(message)
            if alerts.publish_transitions():
                history.add(Checkpoint(worker="a", time=message.time, alerts=alerts.list_open()))
    history.set_offsets(offsets, now)
    return RecentMetrics.from_history(history, now)


def create_checkpoint(second, *features, worker="a"):
    fields = {"worker": worker, "time": START_TIME_MS + 1000 * second}
    alerts = [Alert(**fields, kind="feature", message="drifted", feature=name) for name in features]
    return Checkpoint(**fields, alerts=alerts)


def create_starting(second):
    return Starting(worker="b", time=START_TIME_MS + 1000 * second, reason="compilation")


def create_stop_heartbeat(second, worker="a", partitions=(0,)):
    time = START_TIME_MS + 1000 * second
    return Heartbeat(worker=worker, time=time, partitions=list(partitions), stopped=True)


KILLED_WORKER_WINDOW = create_window(30, worker="b", partitions=[1])


@pytest.mark.parametrize(
    ("second", "messages", "title"),
    [
        (60, create_minute_of_windows(), "Healthy"),
        (60, [], "No data yet"),
        (1, [Heartbeat(worker="a", time=START_TIME_MS)], "No data yet"),
        (75, create_minute_of_windows(), "The feed is stale"),
        (60, [create_window(index, lag=50 * index) for index in range(61)], "Lag is growing"),
        (60, [create_window(index, lag=9_000 * (index % 5)) for index in range(61)], "Healthy"),
        (60, create_minute_of_windows(lag=50_000), "Far behind the input"),
        (60, create_minute_of_windows(rejects={"not_json": 2}), "Messages are being rejected"),
        (60, [*create_minute_of_windows(), create_window(9, rejects={"not_json": 2})], "Healthy"),
        (60, [*create_minute_of_windows(), create_checkpoint(-500, "x")], "Drift"),
        (
            60,
            [*create_minute_of_windows(), create_checkpoint(5, "x"), create_checkpoint(50)],
            "Healthy",
        ),
        (
            60,
            [*create_minute_of_windows(), create_checkpoint(5, "x", worker="replaced")],
            "Healthy",
        ),
        (5, [create_window(4, learned=0)], "No label yet"),
        (1, [create_window(1, lag=50_000)], "Catching up"),
        (
            60,
            [create_window(index, lag=90_000 - 100 * index) for index in range(61)],
            "Catching up",
        ),
        (
            90,
            [create_window(1), create_stop_heartbeat(1), create_starting(88)],
            "A worker is starting",
        ),
        (90, [create_window(1), create_starting(88)], "A worker is starting"),
        (90, [create_window(1), create_starting(70)], "The feed is stale"),
        (60, create_minute_of_windows(metrics=BELOW_BASELINE), "No better than the baseline"),
        (60, create_minute_of_windows(metrics=RARE_CLASS), "Healthy"),
        (60, [*create_minute_of_windows(), create_window(9, lost=5)], "Input was lost"),
        (60, [*create_minute_of_windows(), KILLED_WORKER_WINDOW], "A worker is silent"),
        (
            60,
            [
                *create_minute_of_windows(),
                KILLED_WORKER_WINDOW,
                create_window(60, partitions=[0, 1]),
            ],
            "Healthy",
        ),
        (61, [*create_minute_of_windows(), create_stop_heartbeat(60)], "No worker is running"),
        (300, [*create_minute_of_windows(), create_stop_heartbeat(60)], "No worker is running"),
        (
            61,
            [*create_minute_of_windows(), KILLED_WORKER_WINDOW, create_stop_heartbeat(60)],
            "No worker is running",
        ),
        (
            60,
            [
                *create_minute_of_windows(),
                KILLED_WORKER_WINDOW,
                create_stop_heartbeat(30, "b", [1]),
            ],
            "Healthy",
        ),
        (
            62,
            [*create_minute_of_windows(), create_stop_heartbeat(60), create_window(62, worker="b")],
            "Healthy",
        ),
        (
            80,
            [*create_minute_of_windows(), create_stop_heartbeat(60), create_window(62, worker="b")],
            "The feed is stale",
        ),
    ],
)
def test_verdict(second, messages, title):
    verdict = compute_verdict(compute_recent_metrics(second, messages))
    assert [diagnostic.title for diagnostic in verdict.diagnostics] == [title]
    assert verdict.healthy == (title == "Healthy")


def test_every_kind_of_alert_has_a_title():
    assert TITLES.keys() == set(get_args(AlertKind))


@pytest.mark.parametrize(
    ("messages", "feed_ends", "title"),
    [
        ([], (0, 0), "A worker is starting"),
        ([], (50, 50), "The feed is stale"),
        ([create_window(1), KILLED_WORKER_WINDOW], (51, 50), "The feed is stale"),
        ([create_window(1), KILLED_WORKER_WINDOW], (60, 50), "A worker is silent"),
    ],
)
def test_the_end_offsets_explain_a_feed_with_no_readable_report(messages, feed_ends, title):
    verdict = compute_verdict(compute_recent_metrics(60, messages, GroupOffsets(*feed_ends, {})))
    assert (verdict.diagnostics[0].title, verdict.is_live) == (title, False)


def test_an_outage_is_a_gap_in_the_charts_and_the_lag_includes_what_arrived_during_it():
    windows = [create_window(second, offset_sum=100) for second in (*range(20), *range(60, 80))]
    recent = compute_recent_metrics(120, windows, GroupOffsets(9, 9, {0: 4_100, 1: 77}))
    assert compute_verdict(recent).lag == 4_000
    points = {
        point["time"] - START_TIME_MS: point for point in summarize_feed(recent, False)["series"]
    }
    assert [points[1000 * second]["rate"] for second in (10, 40, 70, 100)] == [100, None, 100, None]
    assert points[40_000]["lag"] is None


def test_rejected_messages_are_not_events():
    windows = create_minute_of_windows(events=0, rejects={"bad_json": 1_461})
    assert compute_recent_metrics(60, windows).rate == 0


def test_metrics_are_summed_across_workers():
    join_fields = {"waiting": 7, "join": {"expired_events": 1}}
    other = create_minute_of_windows(
        worker="b", partitions=[1], lag=30, metrics=BELOW_BASELINE, **join_fields
    )
    summary = summarize_feed(
        compute_recent_metrics(60, [*create_minute_of_windows(lag=12), *other]),
        has_late_labels=True,
    )
    assert (summary["rate"], summary["lag"]) == (200, 42)
    assert summary["quality"]["accuracy"] == pytest.approx(0.725)
    assert summary["late_labels"].items() >= {("waiting_now", 7), ("expired_events", 60)}


def test_history_does_not_grow_with_time_or_with_replaced_workers():
    history = compute_recent_metrics(
        0, [create_window(index, worker=f"w{index // 9}") for index in range(2_000)]
    ).history
    assert len(history.buckets) <= RETENTION_MS // BUCKET_MS + 2
    assert len(history.workers) == 1
