import logging

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.monitoring.alerts.tracker import AlertTracker
from stream_nb.monitoring.drift.feature_drift import FeatureDriftDetector
from tests.support.monitors import MonitorFixture, build_events

WORDS = np.array([f"w{rank}" for rank in range(50_000)], object)


def get_words(ranks):
    return WORDS[ranks % len(WORDS)].tolist()


def join_words(ranks):
    return list(map(" ".join, get_words(ranks)))


def create_category_generator(shares):
    return lambda rng, count: get_words(rng.choice(len(shares), count, p=shares))


def generate_zipf_texts(rng, count):
    return join_words(rng.zipf(1.2, (count, 8)))


def generate_topic_texts(rng, count):
    """The words of one text are correlated."""
    return join_words(rng.zipf(1.5, (count, 8)) + 10_000 * rng.integers(3, size=(count, 1)))


def generate_texts_with_new_words(rng, count):
    new = rng.integers(40_000, 45_000, (count, 8))
    return join_words(np.where(rng.random((count, 8)) < 0.25, new, rng.zipf(1.2, (count, 8))))


def generate_normal(rng, count):
    return rng.normal(size=count)


def generate_with_missing(rng, count):
    return np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count))


STATIONARY = {
    "skewed": ("gaussian", lambda rng, count: rng.lognormal(0, 2, count)),
    "heavy": ("gaussian", lambda rng, count: rng.standard_cauchy(count)),
    "spikes": ("gaussian", lambda rng, count: (rng.random(count) < 0.001) * 1e6),
    "constant": ("gaussian", lambda rng, count: np.full(count, 0.1)),
    "cycle": ("gaussian", lambda rng, count: np.arange(count) % 4.0),
    "missing": ("binned", generate_with_missing),
    "counts": ("binned", lambda rng, count: rng.poisson(0.7, count) * 1.0),
    "rare": ("categorical", create_category_generator([0.9889, 0.01, 0.001, 0.0001])),
    "many": ("categorical", lambda rng, count: get_words(rng.integers(50_000, size=count))),
    "zipf": ("multinomial", generate_zipf_texts),
    "topics": ("bernoulli", generate_topic_texts),
}
DRIFTS = {
    "level": ("gaussian", generate_normal, lambda rng, count: rng.normal(0.7, 1, count), "level"),
    "wider": ("gaussian", generate_normal, lambda rng, count: rng.normal(0, 2, count), "spread"),
    "narrower": ("binned", generate_normal, lambda rng, count: rng.normal(0, 0.5, count), "spread"),
    "heavy": (
        "gaussian",
        STATIONARY["heavy"][1],
        lambda rng, count: rng.standard_cauchy(count) + 2,
        "level",
    ),
    "constant": (
        "gaussian",
        STATIONARY["constant"][1],
        lambda _, count: np.full(count, 0.05),
        "level",
    ),
    "missing": ("gaussian", generate_normal, generate_with_missing, "missing"),
    "shares": (
        "categorical",
        create_category_generator([0.6, 0.3, 0.1]),
        create_category_generator([0.35, 0.3, 0.35]),
        "frequencies",
    ),
    "category": (
        "categorical",
        create_category_generator([0.5, 0.5]),
        create_category_generator([0.45, 0.45, 0.1]),
        "new_values",
    ),
    "vocabulary": (
        "multinomial",
        generate_zipf_texts,
        lambda rng, count: join_words(rng.zipf(1.2, (count, 8)) + 999),
        None,
    ),
    "some words": ("complement", generate_zipf_texts, generate_texts_with_new_words, "new_values"),
}


def process_batches(harness, rng, generate, count, labelled=True, batch_size=1_000):
    for _ in range(count // batch_size):
        columns = {"x": generate(rng, batch_size), "stationary": generate_normal(rng, batch_size)}
        harness.process(columns, rng.integers(2, size=batch_size) if labelled else None)


def detect_feature_drift(model, batches):
    alerts = AlertTracker("w", lambda: 0)
    detector = FeatureDriftDetector(model.learner.schema, alerts)
    for batch in batches:
        detector.observe(batch, model.learner)
    return alerts.publish_transitions()


@pytest.fixture(scope="module")
def event_pool():
    """Rows to sample from, which is faster than generating a million texts."""
    rng = np.random.default_rng(0)
    model = NaiveBayes({name: kind for name, (kind, _) in STATIONARY.items()})
    labels = rng.integers(3, size=100_000)
    columns = {name: generate(rng, len(labels)) for name, (_, generate) in STATIONARY.items()}
    columns["missing"] += labels
    return build_events(model, columns, labels)


@pytest.mark.parametrize(("seed", "batch"), [(1, 10_000), (2, 777)])
def test_a_million_stationary_events_of_any_distribution_raise_at_most_one_alert(
    event_pool, seed, batch
):
    rng = np.random.default_rng(seed)
    harness = MonitorFixture({name: kind for name, (kind, _) in STATIONARY.items()})
    for _ in range(1_000_000 // batch + 1):
        harness.observe(event_pool.take(rng.integers(len(event_pool), size=batch)))
    harness.commit()
    assert harness.messages[0].events >= 1_000_000
    assert len(harness.drift_alerts) <= 1


def test_a_hundred_stationary_features_raise_at_most_one_alert():
    rng, model = (
        np.random.default_rng(4),
        NaiveBayes({f"x{index}": "gaussian" for index in range(100)}),
    )
    batch = build_events(model, {name: rng.gamma(2, size=50_000) for name in model.kinds})
    batches = (batch.take(rng.integers(len(batch), size=5_000)) for _ in range(200))
    assert len(detect_feature_drift(model, batches)) <= 1


def test_a_repeated_batch_raises_no_alert():
    rng, harness = (
        np.random.default_rng(12),
        MonitorFixture({f"x{index}": "gaussian" for index in range(8)}),
    )
    events = build_events(
        harness.model, {name: generate_normal(rng, 200_000) for name in harness.model.kinds}
    )
    for _ in range(2):
        harness.observe(events)
    harness.commit()
    assert harness.drift_alerts == []


def test_a_growing_vocabulary_raises_no_alert():
    rng, harness = np.random.default_rng(5), MonitorFixture({"x": "multinomial"})
    for _ in range(20):
        ranks = rng.zipf(1.1, (10_000, 3)).tolist()
        labels = np.array([row[0] % 2 for row in ranks])
        harness.process({"x": [f"a{a} b{b} b{c}" for a, b, c in ranks]}, labels)
    assert harness.messages[-1].unseen["x"] > 3_000
    assert harness.drift_alerts == []


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("name", DRIFTS)
def test_an_abrupt_drift_is_flagged_once_within_5000_events(name, labelled):
    kind, before, after, measure = DRIFTS[name]
    rng, harness = np.random.default_rng(6), MonitorFixture({"stationary": "gaussian", "x": kind})
    process_batches(harness, rng, before, 11_000)
    assert harness.drift_alerts == []
    process_batches(harness, rng, after, 5_000, labelled)
    (alert,) = harness.drift_alerts
    assert (alert.kind, alert.feature, alert.measure) == ("feature", "x", measure or alert.measure)
    assert "'x'" in alert.message
    process_batches(harness, rng, after, 20_000, labelled, batch_size=5_000)
    assert harness.drift_alerts == [alert]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        DRIFTS["level"][:3],
        ("gaussian", generate_normal, lambda rng, count: rng.normal(0, 4, count)),
        ("binned", generate_normal, lambda rng, count: rng.normal(1, 1, count)),
        (
            "categorical",
            create_category_generator([0.7, 0.3]),
            create_category_generator([0.2, 0.8]),
        ),
        (
            "categorical",
            create_category_generator([0.5, 0.5]),
            create_category_generator([0.3, 0.3, 0.4]),
        ),
        DRIFTS["vocabulary"][:3],
        ("bernoulli", *DRIFTS["vocabulary"][1:3]),
    ],
)
def test_a_drift_before_the_worker_started_is_flagged(kind, before, after):
    rng, features = np.random.default_rng(7), {"stationary": "gaussian", "x": kind}
    first = MonitorFixture(features)
    process_batches(first, rng, before, 10_000)
    for generate, expected in ((before, []), (after, ["x"])):
        restarted = MonitorFixture(features, first.model)
        process_batches(restarted, rng, generate, 4_000, labelled=False)
        assert [alert.feature for alert in restarted.drift_alerts] == expected


def test_small_batches_raise_the_same_alerts_as_one_large_batch():
    model = NaiveBayes({"x": "gaussian"})
    values = np.random.default_rng(8).normal(size=12_000) + (np.arange(12_000) > 7_000)
    batch = build_events(model, {"x": values})
    expected = detect_feature_drift(model, [batch])
    row_groups = np.array_split(np.arange(len(batch)), 3_500)
    assert detect_feature_drift(model, map(batch.take, row_groups)) == expected
    assert len(expected) == 1


def test_the_alert_of_a_continually_drifting_feature_stays_open():
    harness = MonitorFixture({"clock": "gaussian"})
    for start in range(0, 1_000_000, 10_000):
        harness.process({"clock": start + np.arange(10_000.0)})
    assert len(harness.drift_alerts) == 1
    assert "feature" in harness.open_kinds


@pytest.mark.parametrize(("rate", "batch_size", "batch_count"), [(1, 50, 60), (500_000, 50_000, 8)])
def test_a_drift_is_flagged_at_a_low_and_at_a_high_rate(rate, batch_size, batch_count):
    rng, harness = np.random.default_rng(9), MonitorFixture({"x": "gaussian"}, rate=rate)
    for shift, count in ((0, 2 * batch_count), (1, batch_count // 3)):
        assert harness.drift_alerts == []
        for _ in range(count):
            harness.process({"x": rng.normal(shift, size=batch_size)})
    assert len(harness.drift_alerts) == 1


def test_a_drift_resolves_when_the_feature_is_stable_and_a_second_is_flagged_too():
    rng, harness = np.random.default_rng(9), MonitorFixture({"x": "gaussian"}, rate=200)
    for step in range(80):
        harness.process({"x": rng.normal(3 * (step // 20 % 2), size=1_000)})
    assert len(harness.drift_alerts) == len(harness.list_alerts("feature", state="resolved")) == 3


@pytest.mark.parametrize(
    ("kind", "before", "after", "expected"),
    [
        ("categorical", ["pin-4111", "b", "c"], ["pin-4111"] * 9 + ["b", "c"], "'pin-4111'"),
        ("categorical", ["a", "b"], ["a", "b", "pin-4111"], "such as 'pin-4111'"),
        ("gaussian", [1.0], [4111.0], "4111"),
    ],
)
def test_the_feed_names_the_drifted_value_and_the_log_does_not(
    kind, before, after, expected, caplog
):
    caplog.set_level(logging.INFO)
    rng, harness = np.random.default_rng(3), MonitorFixture({"x": kind})
    for values in (before, after):
        harness.process({"x": rng.choice(values, 6_000).tolist()}, ["a"] * 6_000)
    harness.restart()
    (alert,) = harness.drift_alerts
    assert expected in alert.message
    assert caplog.text.count("'x' has drifted") == 2
    assert "4111" not in caplog.text


def test_features_that_a_restored_model_has_gained_are_monitored():
    harness = MonitorFixture({"x": "gaussian"})
    harness.model = NaiveBayes({"x[0]": "gaussian", "x[1]": "gaussian"})
    harness.pipeline.learner = harness.model.learner
    harness.resume()
    harness.process({"x[0]": np.zeros(8_000), "x[1]": np.arange(8_000.0) > 4_000})
    assert [alert.feature for alert in harness.drift_alerts] == ["x[1]"]


def test_at_most_ten_simultaneous_drifts_raise_alerts():
    rng, names = np.random.default_rng(10), [f"x{index}" for index in range(30)]
    harness = MonitorFixture(dict.fromkeys(names, "gaussian"))
    step = 5 * (np.arange(12_000) >= 6_000)
    harness.process({name: rng.normal(size=12_000) + step for name in names})
    assert len(harness.drift_alerts) == 10
    assert "20 features" in harness.drift_alerts[0].message


def test_swapped_labels_raise_an_alert_on_the_error_rate_and_none_on_features():
    rng, harness = np.random.default_rng(11), MonitorFixture({"x": "gaussian"})
    for swapped in [0] * 10 + [1] * 5:
        labels = rng.integers(2, size=1_000)
        harness.process({"x": rng.normal(size=1_000) + 3 * labels}, labels ^ swapped)
    assert [(alert.kind, alert.measure) for alert in harness.drift_alerts] == [
        ("error_rate", "rise")
    ]
