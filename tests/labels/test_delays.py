"""Simulated label delays."""

from functools import partial

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.definitions.timestamps import NO_TIMESTAMP
from stream_nb.labels.delays import CountDelayJoin, TimeDelayJoin
from stream_nb.labels.join import JoinRules
from tests.support.joins import JoinFixture, assert_posteriors_equal
from tests.support.workers import MIXED_FEATURES, generate_events


def run_count_delay(events, delay, batch_size, **options):
    fixture = JoinFixture(partial(CountDelayJoin, delay, has_weights=False), **options)
    for start in range(0, len(events), batch_size):
        fixture.process_messages(*events[start : start + batch_size])
    return fixture


@pytest.mark.parametrize("delay", [1, 40, 500])
@pytest.mark.parametrize("size", [7, 200])
def test_a_delay_learns_each_label_that_many_events_later(delay, size):
    events = generate_events(200)
    fixture = run_count_delay(events, delay, size)
    fixture.join.drain_count = 64
    while fixture.join.has_undelivered_labels:
        fixture.advance_clock(None)
    model, emitted = NaiveBayes(MIXED_FEATURES), []
    for n, event in enumerate(events):
        emitted.append(model.predict_proba_one(event))
        if n >= delay:
            model.learn_one(events[n - delay], events[n - delay]["y"])
    assert_posteriors_equal(fixture.emitted, emitted)
    assert_posteriors_equal(fixture.evaluated, emitted)
    assert fixture.model.learned == 200


def test_delayed_adaptive_learning_is_independent_of_batch_size():
    small, large = (
        run_count_delay(generate_events(400), 30, size, adaptive=True) for size in (11, 400)
    )
    assert_posteriors_equal(small.emitted, large.emitted)


def test_memory_per_waiting_event_does_not_grow_with_the_classes():
    def measure_bytes(class_count):
        events = [{"id": n, "a": n % 7, "y": n % class_count} for n in range(3_000)]
        table = run_count_delay(events, 1_000, 500).join.events
        return table.byte_count / len(table)

    assert measure_bytes(500) == pytest.approx(measure_bytes(50), rel=0.05)


@pytest.mark.parametrize("batch_size", [1, 13, 300])
def test_label_times_give_the_posteriors_of_a_labels_topic(batch_size):
    events, rules = generate_events(300), JoinRules(500, "d")
    delays = np.random.default_rng(0).choice([-1, 25, 135, 455, 2_005], len(events))
    times = 10 * np.arange(len(events))
    label_times = np.where(delays < 0, NO_TIMESTAMP, times + delays)
    simulated = JoinFixture(lambda schema: TimeDelayJoin(0, rules, schema, False))
    for start in range(0, len(events), batch_size):
        rows = slice(start, start + batch_size)
        arrivals = list(zip(times[rows], events[rows], strict=True))
        simulated.process_arrivals(arrivals, label_times=label_times[rows])

    arrivals = []
    for event, time, delay in zip(events, times, delays, strict=True):
        arrivals.append((time, event | {"y": None}))
        arrivals += [(time + delay, {"id": event["id"], "y": event["y"]})] * int(delay > 0)
    actual = JoinFixture(label_wait="500ms", default_label="d")
    actual.process_arrivals(sorted(arrivals, key=lambda arrival: arrival[0]))
    assert_posteriors_equal(simulated.emitted, actual.emitted)
    assert simulated.join.too_late_count == np.count_nonzero(delays > 500)
