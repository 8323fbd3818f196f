"""The join, compared with a reference loop over single events."""

import random
from statistics import median

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.labels import join as join_module
from stream_nb.labels import table
from tests.support.joins import JoinFixture, assert_posteriors_equal, split_at_random
from tests.support.workers import MIXED_FEATURES, generate_events


class ReferenceJoin:
    """Relearns nothing: it moves an event between classes with the public API."""

    def __init__(self, wait, limit, default):
        self.wait, self.limit, self.default = wait, limit, default
        self.model, self.events, self.early = NaiveBayes(MIXED_FEATURES), {}, {}
        self.emitted, self.evaluated, self.times, self.final_labels = [], [], [], []

    def add_message(self, time, message):
        key = message["id"]
        if "a" not in message:
            if key in self.events and time <= self.events[key]["time"] + self.wait:
                self.report(self.events[key], message["y"])
            else:
                self.early[key] = (time, message["y"])
            return
        self.times = [*(self.times or [time, time])[-2:], time]
        self.expire(clock := median(self.times))
        is_hidden = self.default and len(self.model.classes) < 2
        self.emitted.append({} if is_hidden else self.model.predict_proba_one(message))
        event = {"x": message, "time": time, "y": None, "is_reported": False}
        self.events[key] = event | {"posterior": self.emitted[-1]}
        label_time, early_label = self.early.pop(key, (0, None))
        if label := message.get("y") or (label_time + self.wait >= clock and early_label):
            self.report(self.events[key], label)
        else:
            self.move(self.events[key], self.default)
        waiting_keys = [key for key, event in self.events.items() if not event["is_reported"]]
        for key in waiting_keys[: -self.limit]:
            self.final_labels.append(self.events.pop(key))

    def report(self, event, label):
        if not (self.default or event["is_reported"]):
            self.evaluated.append(event["posterior"])
        event["is_reported"] = True
        self.move(event, label)

    def move(self, event, label):
        if event["y"] != label:
            if event["y"]:
                self.model.unlearn_one(event["x"], event["y"])
            self.model.learn_one(event["x"], label)
            event["y"] = label

    def expire(self, clock):
        for key, event in list(self.events.items()):
            if event["time"] + self.wait < clock:
                self.evaluated += [event["posterior"]] if self.default else []
                self.final_labels.append(self.events.pop(key))


def generate_arrivals(seed):
    """The first events carry their labels, so that no class is ever emptied."""
    rng, arrivals = random.Random(seed), []
    for n, event in enumerate(generate_events(300, seed)):
        label = None if n < 20 or rng.random() < 0.1 else event.pop("y")
        arrivals.append((1_000 + 10 * n, event))
        for _ in range(rng.choice([0, 1, 1, 2, 3]) if label else 0):
            time = 1_001 + 10 * (n + rng.randrange(-10, 70))
            arrivals.append(
                (time, {"id": event["id"], "y": rng.choice([label, arrivals[0][1]["y"]])})
            )
    return sorted(arrivals, key=lambda arrival: arrival[0])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("wait", "limit", "default"), [(10**6, 999, None), (400, 999, "d"), (900, 25, "d")]
)
def test_the_join_equals_the_reference_for_any_batch_boundaries(
    seed, wait, limit, default, monkeypatch
):
    monkeypatch.setattr(join_module, "RELOCATION_GAIN", 10**6 if limit < 999 else 4)
    arrivals, reference = generate_arrivals(seed), ReferenceJoin(wait, limit, default)
    fixture = JoinFixture(label_wait=f"{wait}ms", max_pending=limit, default_label=default)
    for batch in split_at_random(arrivals, 12 * seed, seed):
        fixture.process_arrivals(batch)
    for arrival in arrivals:
        reference.add_message(*arrival)
    assert_posteriors_equal(fixture.emitted, reference.emitted, 1e-7)
    assert_posteriors_equal(fixture.evaluated, reference.evaluated, 1e-7)

    one_pass = NaiveBayes(MIXED_FEATURES)
    for event in [*reference.final_labels, *reference.events.values()]:
        if event["y"]:
            one_pass.learn_one(event["x"], event["y"])
    assert fixture.model.learned == one_pass.learned
    assert fixture.model.class_counts == pytest.approx(one_pass.class_counts)
    for event in generate_events(20, 99):
        assert fixture.model.predict_proba_one(event) == pytest.approx(
            one_pass.predict_proba_one(event), abs=1e-9
        )


def test_unjoined_records_are_counted_and_nothing_is_learned_twice():
    fixture = JoinFixture(label_wait="1s", max_pending=2)
    fixture.process_messages(
        {"id": 1, "a": 0},
        {"id": 1.0, "a": 0},
        {"a": 0},
        {"id": "1", "y": "p"},
        {"id": 1, "y": "p"},
        {"id": "stray", "y": "p"},
        *({"id": n, "a": 0} for n in (2, 3, 4)),
    )
    fixture.advance_clock(5_000)
    assert fixture.model.class_counts == {"p": 1}
    assert fixture.counts == {
        "repeated_ids": 1,
        "events_without_id": 1,
        "duplicate_labels": 1,
        "unmatched_labels": 1,
        "expired_events": 3,
        "expired_by_size": 1,
    }


@pytest.mark.parametrize(
    ("event_id", "label_id"),
    [("7", 7.0), (-7, "-7"), ("TRUE", True), ('a"é', 'a"é'), (2**70, str(2**70))],
)
def test_spellings_of_one_id_match(event_id, label_id):
    fixture = JoinFixture()
    fixture.process_messages({"id": event_id, "a": 0}, {"id": label_id, "y": "p"})
    assert fixture.model.class_counts == {"p": 1}


EVENT = {"id": 1, "a": 0}


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([EVENT, {"id": 1, "y": "p"}, {"id": 1, "y": "q"}], "q"),
        ([EVENT, {"id": 1, "y": "p"}, EVENT], "p"),
        ([EVENT, EVENT | {"y": "p"}], "p"),
        ([EVENT | {"y": "p"}, EVENT | {"y": "p"}, EVENT], "p"),
        ([EVENT | {"y": "p"}, {"id": 1, "y": "q"}, EVENT | {"y": "p"}], "q"),
        ([EVENT, {"id": 1, "y": "q"}, EVENT | {"y": "p"}], "p"),
        ([{"id": 1, "y": "p"}, {"id": 1, "y": "q"}, EVENT], "q"),
        ([EVENT, EVENT], "ok"),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 10])
def test_an_id_is_one_example_with_its_latest_label(messages, expected, batch_size):
    fixture = JoinFixture(default_label="ok", label_wait="1s")
    for start in range(0, len(messages), batch_size):
        fixture.process_messages(*messages[start : start + batch_size])
    fixture.advance_clock(5_000)
    assert (fixture.model.class_counts, fixture.model.learned) == ({expected: 1}, 1)
    assert len(fixture.evaluated) == 1


def test_a_redelivered_label_does_not_undo_its_correction():
    fixture = JoinFixture()
    fixture.process_arrivals([(0, EVENT), (5, {"id": 1, "y": "p"}), (6, {"id": 1, "y": "q"})])
    fixture.process_arrivals([(5, {"id": 1, "y": "p"})])
    assert fixture.model.class_counts == {"q": 1}
    assert fixture.counts == {"corrected_labels": 1, "duplicate_labels": 1}


def test_a_new_version_of_a_row_replaces_its_features():
    fixture = JoinFixture(rule_overrides={"replaces_events": True})
    fixture.process_messages({"id": 0, "a": 3, "y": "q"}, {"id": 1, "a": 1, "y": "p"})
    fixture.process_messages({"id": 1, "a": 9, "y": "q"}, {"id": 1, "a": 5, "y": "q"})
    assert fixture.model.class_counts == {"q": 2}
    assert fixture.model.describe("a").overall_mean == pytest.approx(4)
    assert len(fixture.evaluated) == 2


def test_a_rare_reported_class_has_a_sane_probability_from_the_start():
    rng, arrivals = np.random.default_rng(0), []
    for n in range(20_000):
        arrivals.append((n, {"id": n, "a": rng.normal()}))
        if rng.random() < 0.003:
            arrivals.append((n + 200, {"id": n, "y": "fraud"}))
    fixture = JoinFixture(default_label="ok", label_wait="14s")
    fixture.process_arrivals(sorted(arrivals, key=lambda arrival: arrival[0]))
    assert fixture.emitted[:200] == [{}] * 200
    for start in (3_000, 10_000):
        mean = np.mean([posterior["fraud"] for posterior in fixture.emitted[start : start + 7_000]])
        assert 0.0015 < mean < 0.006
    assert len(fixture.evaluated) == 20_000 - 14_002  # Only events whose waits have ended.


@pytest.mark.parametrize("position", [0, 1, 5])
def test_one_record_cannot_move_the_clock(position):
    fixture = JoinFixture(default_label="ok", label_wait="1s")
    for n in range(10):
        fixture.process_arrivals([(10**9 if n == position else n, {"id": n, "a": 0})])
    fixture.process_arrivals([(10**9, {"id": "other", "y": "p"})])
    assert not fixture.counts
    fixture.process_arrivals([(2_000, {"id": n, "a": 0}) for n in (10, 11)])
    assert fixture.counts["expired_events"] >= 8


def test_waits_that_end_together_are_ended_in_steps(monkeypatch):
    monkeypatch.setattr("stream_nb.pipeline.MAX_EXPIRIES", table.BLOCK_ENTRIES)
    fixture = JoinFixture(default_label="ok", label_wait="1s")
    fixture.process_arrivals([(0, {"id": n, "a": 0}) for n in range(5_000)])
    fixture.advance_clock(5_000)
    assert (len(fixture.evaluated), fixture.join.has_overdue_events) == (1_024, True)
    while fixture.join.has_overdue_events:
        fixture.advance_clock(None)
    assert (len(fixture.evaluated), len(fixture.join.events.entries)) == (5_000, 0)


def test_one_long_wait_does_not_keep_the_memory_of_the_others():
    fixture = JoinFixture(label_wait="100ms")
    fixture.process_arrivals([(0, {"id": "first", "a": 0}), (10**9, {"id": "long", "a": 7})])
    for start in range(0, 5_000, 250):
        fixture.process_arrivals([(n, {"id": n, "a": 0}) for n in range(start, start + 250)])
    assert len(fixture.join.events.entries) < 500
    fixture.process_arrivals([(5_000, {"id": "long", "y": "p"})])
    assert fixture.model.describe("a").overall_mean == 7


def test_past_the_memory_limit_the_oldest_waits_end_and_are_counted(monkeypatch):
    monkeypatch.setattr(join_module, "MAX_EVENT_BYTES", 50_000)
    fixture = JoinFixture(default_label="ok")
    for start in range(0, 2_000, 50):
        fixture.process_arrivals([(n, {"id": n, "a": 0}) for n in range(start, start + 50)])
    assert fixture.join.events.byte_count < 60_000
    assert fixture.counts["expired_by_size"] == 2_000 - fixture.join.waiting_count > 1_000
    assert not fixture.evaluated


def test_an_event_of_eight_numbers_takes_under_150_bytes():
    features = dict.fromkeys("abcdefgh", "gaussian")
    fixture = JoinFixture(features=features, default_label="ok")
    fixture.process_messages(EVENT | {"y": "fraud"}, *({"id": n, "a": 0} for n in range(2, 10_000)))
    assert fixture.join.events.byte_count / len(fixture.join.events) < 146


def test_labels_follow_renamed_and_dropped_classes():
    fixture = JoinFixture(default_label="ok")
    fixture.process_messages(*({"id": n, "a": 0, "y": y} for n, y in enumerate("ppqx")))
    fixture.model.learner.change_classes({"p": "q", "x": None})
    fixture.process_messages({"id": 0, "y": "ok"}, {"id": 5, "a": 0}, {"id": 6, "a": 0})
    fixture.process_messages({"id": 5, "y": "p"}, {"id": 6, "y": "x"})
    assert fixture.model.class_counts == {"q": 3, "ok": 1}
