import json
import logging
import re
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.codecs.json.values import encode_json_column
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.errors import BadEvent
from stream_nb.model import EventBatch, LabelColumn
from stream_nb.monitoring import feed
from stream_nb.monitoring.tally import Tally
from stream_nb.monitoring.windows import encode_window
from stream_nb.records import BinaryColumn, RecordBatch, TopicPartition
from tests.support.monitors import MonitorFixture, build_events

FEATURES = {"colour": "categorical", "size": "gaussian"}
COLUMNS = {"colour": ["red", "red", None, "blue", "red"], "size": [1, None, None, 9, 1e200]}
LABELS = ["a", "a", None, "b", "a"]


@pytest.fixture
def advance_time(monkeypatch):
    now = [1_000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def test_a_window_holds_the_sums_of_its_transaction():
    harness = MonitorFixture(FEATURES)
    harness.monitor.count("tombstones", 2)
    harness.monitor.count("lost", 5)
    window, alert = harness.process(COLUMNS, LABELS)
    assert (alert.kind, alert.after) == ("lost_input", 5)
    assert (window.worker, window.partitions, window.lag, window.learned) == ("w1", [0, 2], 7, 3)
    assert (window.events, window.labelled, window.tombstones, window.lost) == (4, 3, 2, 5)
    assert window.rejects == {"out_of_range": 1}
    assert window.examples == {"out_of_range": "'size' is beyond ±1e+100 (in[2] at 104)"}
    assert window.predicted == {"a": 3}
    assert window.missing == {"colour": 1, "size": 2}
    assert window.unseen["colour"] >= 1
    assert sum(window.latency_bins[feed.LATENCY_BOUNDS_MS.index(5_000) :]) == 5
    assert window.latency_ms >= 15_000
    assert Tally.from_record(window.tally).confusion == {"a": {"a": 1}, "b": {"a": 1}}

    (second,) = harness.process({"colour": ["red", "pink"], "size": [1, 1]})
    assert (second.events, second.labelled, second.tally, second.lost) == (2, 0, None, 0)
    assert (second.unseen, second.missing, second.rejects) == ({"colour": 1}, {}, {})


def test_events_scored_during_a_commit_count_in_the_next_window():
    harness = MonitorFixture(FEATURES)
    harness.observe(build_events(harness.model, COLUMNS, LABELS))
    harness.close_window()
    result = harness.pipeline.process(build_events(harness.model, {"colour": ["pink"]}, None))
    harness.monitor.on_commit()
    harness.observe_result(result)
    (window,) = harness.commit()
    assert (window.events, window.unseen) == (1, {"colour": 1})


def test_an_uncommitted_window_is_absent_from_the_feed_and_the_log(caplog):
    caplog.set_level(logging.INFO)
    harness = MonitorFixture(FEATURES)
    harness.observe(build_events(harness.model, COLUMNS, LABELS))
    harness.close_window()
    harness.resume()
    (window,) = harness.process({"colour": ["red"], "size": [1]}, ["a"])
    harness.close()
    assert (window.events, window.rejects, window.unseen) == (1, {}, {})
    assert "Rejected" not in caplog.text
    assert re.search(r"Total: 1 events \(.*/s\), accuracy 100.0%, 0 rejected, lag 7", caplog.text)


def test_an_alert_is_retained_after_a_failed_commit():
    harness = MonitorFixture({"x": "gaussian"})
    harness.observe(build_events(harness.model, {"x": np.arange(8_000.0) > 4_000}, ["a"] * 8_000))
    harness.close_window()
    harness.resume()
    assert harness.monitor.is_report_due()
    assert [type(message) for message in harness.commit()] == [feed.Heartbeat, feed.Alert]
    assert not harness.monitor.is_report_due()


def test_an_idle_worker_sends_heartbeats_and_the_last_has_stopped_set(advance_time):
    harness = MonitorFixture(FEATURES)
    for _ in range(100):
        if harness.monitor.is_report_due():
            harness.commit()
        advance_time(0.125)
    assert [(type(message), message.stopped) for message in harness.messages] == [
        (feed.Heartbeat, False)
    ] * 5
    harness.monitor.mark_stopping()
    assert harness.monitor.is_report_due()
    assert harness.commit()[-1].stopped


def test_progress_is_logged_every_ten_seconds_while_there_is_work(advance_time, caplog):
    caplog.set_level(logging.INFO)
    harness = MonitorFixture(FEATURES)
    for second in range(60):
        advance_time(1)
        if second < 25:
            harness.process({"colour": ["red"] * 50, "size": [1] * 50}, ["a"] * 50)
        elif harness.monitor.is_report_due():
            harness.commit()
    lines = [line.partition(",")[0] for line in caplog.messages if "events" in line]
    assert lines == ["500 events (50/s)", "500 events (50/s)", "250 events (50/s)"]


def test_warnings_locate_a_reject_and_name_a_full_feature_once_a_minute(advance_time, caplog):
    harness = MonitorFixture(FEATURES, model={"max_categories": 3})
    for second in range(70):
        window, *_ = harness.process({"colour": [f"c{second}"] * 3}, ["a", "b", "id" * 129])
        advance_time(1)
    rejects = [line for line in caplog.messages if "bad_label" in line]
    assert [line[:11] for line in rejects] == ["Rejected 1 ", "Rejected 60"]
    assert all(part in rejects[0] for part in ("in[2] at 102", "over 256 characters", "g.rejects"))
    assert caplog.text.count("'colour' has reached model.max_categories") == 2
    assert window.overflow == 2 * 67


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"size": "4111-1111 cvv"}, "'size' must be a number, not this str"),
        ({"size": 4111e200, "y": "a"}, "'size' is beyond"),
        ({"colour": ["4111"]}, "'colour' must be one category, not this list"),
        ({"size": 1, "y": ["4111"]}, "'y' must be one value, not a list"),
        ({"4111": 1}, "no feature"),
        ("4111", "not a str"),
    ],
)
def test_no_value_of_a_reject_reaches_the_feed_or_the_log(event, expected, caplog):
    harness = MonitorFixture(FEATURES)
    columns = [
        BinaryColumn.from_list([value]) for value in (None, json.dumps(event).encode(), None)
    ]
    records = RecordBatch.from_columns(TopicPartition("in", 2), columns, *np.full((2, 1), 100))
    decoder = RecordDecoder(harness.settings, harness.model.learner.schema, None)
    harness.observe(decoder.decode_events(records))
    (example,) = harness.commit()[0].examples.values()
    assert expected in example and example.endswith("(in[2] at 100)")
    assert example in caplog.text
    assert "4111" not in caplog.text and "4.111" not in caplog.text


def test_a_reject_stays_on_one_line_of_plain_text(caplog):
    harness = MonitorFixture(FEATURES)
    events = build_events(harness.model, COLUMNS)
    harness.observe(
        replace(events, errors={0: BadEvent("", summary="a\n\x1b[2J\ud800" + "b" * 9_999)})
    )
    (window,) = harness.commit()
    assert len(window.examples["bad_value"]) == 300
    assert caplog.messages and all(line.isprintable() for line in caplog.messages)


def test_a_window_of_1000_classes_and_10000_features_is_split_into_additive_records():
    classes = [f"{index:04}".ljust(256, "\x01") for index in range(1_000)]
    features = {f"feature {index}".ljust(100): index + 1 for index in range(10_000)}
    confusion = {label: Counter(classes[index : index + 3]) for index, label in enumerate(classes)}
    confusion[classes[0]] = Counter(classes)
    metrics = Tally(labelled=9, confusion=confusion, unpredicted_by_label=Counter(classes))
    tables = {"predicted": dict.fromkeys(classes, 2), "missing": features, "unseen": features}
    window = feed.Window(worker="w", time=1, lag=3, events=9, tally=metrics.to_record(), **tables)
    records = list(encode_window(window))
    parts = list(map(feed.decode_message, records))
    assert max(map(len, records)) < 500_000
    assert (sum(message.events for message in parts), {message.lag for message in parts}) == (
        9,
        {3},
    )
    assert (
        sum((Tally.from_record(message.tally) for message in parts), Tally()).to_record()
        == window.tally
    )
    for name, counts in tables.items():
        assert sum((Counter(getattr(message, name)) for message in parts), Counter()) == counts


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        b"[1]",
        b"\xff",
        b'{"type": "new"}',
        b'{"type": "window", "worker": 3}',
        b"[" * 9999,
        b'{"type": "heartbeat", "version": 2, "worker": "w", "time": 1}',
    ],
    ids=range(8),
)
def test_an_invalid_record_decodes_to_none(data):
    assert feed.decode_message(data) is None


def process_late_labels(labels, learned_labels=(), **events):
    model = NaiveBayes({"x": "gaussian"})
    for label in learned_labels:
        model.learn_one({"x": 0}, label)
    harness = MonitorFixture(model.features, model, {"labels": "late"}, {"id": "id", **events})
    for start in (0, 1_000):
        ids, times = list(range(start, start + 1_000)), np.full(1_000, start)
        late_labels = EventBatch.from_columns(np.zeros((len(labels), 0)), []).with_labels(
            LabelColumn.from_values(labels)
        )
        harness.observe(
            replace(
                build_events(model, {"x": np.zeros(1_000)}),
                ids=encode_json_column(ids),
                timestamps=times,
            ),
            replace(
                late_labels,
                ids=encode_json_column(ids[: len(labels) - 1] + ids[:1]),
                timestamps=times[: len(labels)] + 1,
            ),
        )
        harness.commit()
    return harness


def test_late_labels_of_one_class_raise_one_alert_that_names_the_setting():
    (alert,) = process_late_labels(["fraud"] * 150).list_alerts()
    assert alert.kind == "one_class"
    assert "events.default_label" in alert.message and "'fraud'" in alert.message
    assert process_late_labels(["fraud"] * 150, learned_labels=["good"] * 999).list_alerts()


def test_other_streams_of_late_labels_raise_no_such_alert():
    assert not process_late_labels(["fraud"] * 150, default_label="good").list_alerts()
    assert not process_late_labels(["good"] + ["fraud"] * 150).list_alerts()
    assert not process_late_labels(
        ["good"] * 150, learned_labels=["fraud"] + ["good"] * 99
    ).list_alerts()


def test_the_feed_has_the_join_counts():
    first, second, _ = process_late_labels(["a", "b", None, "a"], max_pending=1_500).messages
    assert (first.labelled, first.label_rejects) == (2, {"bad_label": 1})
    assert first.join == {"duplicate_labels": 1, "matched_labels": 2}
    assert second.join["expired_events"] == second.join["expired_by_size"] == 498
    assert second.join.keys() <= set(feed.JOIN_COUNTS)
