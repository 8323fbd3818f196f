import json

import numpy as np
import pytest
from pydantic import ValidationError

from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.decisions import DecisionPolicy
from stream_nb.definitions.options import ModelOptions
from stream_nb.labels.delays import CountDelayJoin
from stream_nb.model import LabelColumn, Learner, Predictions, build_batch
from stream_nb.pipeline import Pipeline
from stream_nb.records import BinaryColumn
from stream_nb.settings import DecisionSettings

TARGET = {"positive_label": "fraud", "target_precision": 0.8}


def create_policy(**settings):
    return DecisionPolicy(DecisionSettings(**settings))


def create_predictions(classes, posteriors):
    posteriors = np.array(posteriors, float)
    known = np.where(np.isnan(posteriors[:, 0]), 0, len(classes))
    return Predictions(classes, posteriors, known, np.arange(len(known)))


def generate_payments(row_count, share=0.03, separation=2.5, seed=0):
    random = np.random.default_rng(seed)
    is_fraud = random.random(row_count) < share
    return is_fraud * separation + random.normal(size=row_count), is_fraud


def create_pipeline(policy, delay=0):
    learner = Learner(ModelOptions(), {"x": "gaussian"})
    return Pipeline(
        learner, CountDelayJoin(delay, learner.schema, False) if delay else None, policy=policy
    )


def process_payments(pipeline, numbers, is_fraud, batch_rows=10_000):
    """Returns whether each event was predicted as fraud, in its output and when it was learned."""
    results = []
    for start in range(0, len(numbers), batch_rows):
        rows = slice(start, start + batch_rows)
        batch = build_batch(pipeline.learner.schema, {"x": numbers[rows]}, len(numbers[rows]), {})
        labels = LabelColumn(is_fraud[rows].astype(np.int64), ["ok", "fraud"])
        results.append(pipeline.process(batch.with_labels(labels)))
    return [
        np.concatenate([np.array([*part.classes, ""])[part.predicted] == "fraud" for part in parts])
        for parts in (
            [result.predictions for result in results],
            [result.training_predictions for result in results],
        )
    ]


def test_a_threshold_selects_the_positive_class_or_the_most_probable_other():
    rows = [[0.7, 0.2, 0.1], [0.1, 0.19, 0.71], [0.0, 0.95, 0.05], [np.nan] * 3]
    predictions = create_predictions(["a", "true", "c"], rows)
    for threshold, expected in (0.2, [1, 2, 1, -1]), (0.96, [0, 2, 2, -1]):
        policy = create_policy(positive_label=True, threshold=threshold)
        assert policy.decide(predictions).predicted.tolist() == expected
    assert DecisionPolicy().decide(predictions).predicted.tolist() == [0, 2, 1, -1]


def test_outputs_have_the_decision_and_mark_low_confidence():
    predictions = create_predictions(["ok", "fraud"], [[0.75, 0.25], [0.4, 0.6], [np.nan] * 2])
    policy = create_policy(positive_label="fraud", threshold=0.2, min_confidence=0.7)
    events = build_batch(Learner(ModelOptions(), {}).schema, {}, 3, {})
    outputs = list(
        map(json.loads, OutputEncoder((), ()).encode(events, policy.decide(predictions)))
    )
    assert [output["prediction"] for output in outputs] == ["fraud", "fraud", None]
    assert [output.get("needs_review") for output in outputs] == [None, True, True]


def test_an_unknown_positive_label_is_logged_once(caplog):
    policy = create_policy(positive_label="Fraud")
    for classes in ["ok"], ["ok", "Fraud"]:
        policy.warn_of_unknown_label(classes)
    assert caplog.messages == []
    for _ in range(2):
        policy.warn_of_unknown_label(["ok", "fraud"])
    assert caplog.text.count("positive_label = 'Fraud' is not among") == 1


def test_a_model_with_one_class_asks_for_review():
    decided = create_policy(min_confidence=0.7).decide(create_predictions(["a"], [[1.0]]))
    assert decided.needs_review.tolist() == [True]


def test_the_audit_sample_depends_only_on_the_id():
    predictions = create_predictions(["a", "b"], [[1.0, 0.0]] * 50_000)
    policy = create_policy(audit_fraction=0.02)
    numbers, strings = (
        policy.decide(predictions, BinaryColumn.from_list([template % row for row in rows]))
        for template, rows in ((b"%d", range(50_000)), (b'"%d"', range(49_999, -1, -1)))
    )
    assert numbers.audited.tolist() == strings.audited[::-1].tolist()
    first, second = policy.decide(predictions), policy.decide(predictions)
    assert (first.audited != second.audited).any()
    for decided in numbers, first:
        assert decided.audited.reshape(5, -1).mean(axis=1) == pytest.approx([0.02] * 5, abs=0.005)
        assert (decided.needs_review == decided.audited).all()


@pytest.mark.parametrize("delay", [0, 2_000])
@pytest.mark.parametrize(("share", "separation"), [(0.003, 3.5), (0.03, 2.2), (0.4, 1.0)])
def test_the_target_precision_is_met(share, separation, delay):
    numbers, is_fraud = generate_payments(int(1_500 / share) + 40_000, share, separation)
    policy = create_policy(**TARGET)
    is_predicted, _ = process_payments(create_pipeline(policy, delay), numbers, is_fraud)
    assert 0.75 < is_fraud[is_predicted].mean() < 0.85
    assert policy.get_threshold_status().is_reachable


@pytest.mark.parametrize("separations", [(2.2, 4), (4, 2.2)])
def test_the_target_precision_is_met_while_the_model_changes(separations):
    numbers, is_fraud = generate_payments(100_000, 0.01, np.linspace(*separations, 100_000))
    is_predicted, _ = process_payments(create_pipeline(create_policy(**TARGET)), numbers, is_fraud)
    assert 0.77 < is_fraud[is_predicted].mean() < 0.83


@pytest.mark.parametrize("delay", [0, 300])
def test_decisions_do_not_depend_on_batch_boundaries(delay):
    stream = generate_payments(8_000, share=0.1)
    (whole, emitted), (parts, _) = (
        process_payments(create_pipeline(create_policy(**TARGET), delay), *stream, batch_rows)
        for batch_rows in (8_000, 211)
    )
    assert whole.tolist() == parts.tolist()
    assert emitted.tolist() == whole[: len(whole) - delay].tolist()


def test_an_unreachable_target_is_reported_until_it_is_reachable():
    policy = create_policy(**TARGET)
    pipeline = create_pipeline(policy)
    process_payments(pipeline, *generate_payments(40_000, separation=0.7))
    status = policy.get_threshold_status()
    assert not status.is_reachable
    assert 0.05 < status.precision < 0.5
    process_payments(pipeline, *generate_payments(40_000, separation=3))
    assert policy.get_threshold_status().is_reachable


def test_a_restored_policy_continues_from_the_same_threshold():
    policy, restored = create_policy(**TARGET), create_policy(**TARGET)
    process_payments(create_pipeline(policy), *generate_payments(30_000))
    record = json.loads(json.dumps(policy.to_record()))
    restored.restore(record)
    assert restored.get_threshold_status() == pytest.approx(policy.get_threshold_status(), rel=1e-3)
    other = create_policy(**TARGET | {"positive_label": "ok"})
    other.restore(record)
    assert other.get_threshold_status().threshold == 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0.2}, "threshold needs positive_label"),
        ({"target_precision": 0.8}, "target_precision needs positive_label"),
        (TARGET | {"threshold": 0.2}, "not both"),
        ({"min_confidence": 70}, "less than or equal to 1"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        DecisionSettings(**settings)
