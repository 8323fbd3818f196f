import doctest
import inspect
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from stream_nb.decisions import DecisionPolicy
from stream_nb.definitions.options import ModelOptions
from stream_nb.labels.delays import CountDelayJoin
from stream_nb.model import LabelColumn, Learner, build_batch
from stream_nb.monitoring.evaluator import MAJORITY, REPEAT, PrequentialEvaluator
from stream_nb.monitoring.tally import Tally
from stream_nb.pipeline import Pipeline
from stream_nb.settings import DecisionSettings


def deliver_remaining_labels(pipeline):
    pipeline.join.drain_count = 10**9
    return pipeline.advance_clock(None)


def generate_stream(classes, rows=3_000, seed=0):
    random = np.random.default_rng(seed)
    codes = np.repeat(random.integers(classes, size=rows // 3), 3)
    return codes + random.normal(size=rows), [f"c{code}" for code in codes]


def evaluate_stream(numbers, labels, delay=None, batch_rows=700, **decision):
    """Returns the summed `Tally`, the hits, and the posteriors by class name."""
    learner = Learner(ModelOptions(), {"x": "gaussian"})
    pipeline = Pipeline(
        learner,
        CountDelayJoin(delay, learner.schema, False) if delay else None,
        policy=DecisionPolicy(DecisionSettings(**decision)),
    )
    evaluator, results = PrequentialEvaluator(None, decision.get("positive_label"), 8_192), []
    for start in range(0, len(labels), batch_rows):
        part = slice(start, start + batch_rows)
        batch = build_batch(learner.schema, {"x": numbers[part]}, len(numbers[part]), {})
        results.append(pipeline.process(batch.with_labels(LabelColumn.from_values(labels[part]))))
    posteriors = [
        dict(zip(result.predictions.classes, row)) if known else None  # noqa: B905
        for result in results
        for row, known in zip(result.predictions.posteriors, result.predictions.known, strict=True)
    ]
    evaluations = list(
        map(evaluator.evaluate, results + ([deliver_remaining_labels(pipeline)] if delay else []))
    )
    hits = np.hstack([evaluation.hits for evaluation in evaluations])
    return sum((evaluation.tally for evaluation in evaluations), Tally()), hits, posteriors


@pytest.mark.parametrize("classes", [2, 5, 150])
def test_metrics_equal_scikit_learns(classes):
    numbers, labels = generate_stream(classes)
    metrics, hits, posteriors = evaluate_stream(numbers, labels)
    names = sorted(set(labels))
    predictions = [
        max(posterior, key=posterior.get) if posterior else "none" for posterior in posteriors
    ]
    table = np.array([[posterior.get(name, 0) for name in names] for posterior in posteriors[1:]])
    true_probabilities = table[np.arange(len(table)), np.searchsorted(names, labels[1:])]

    assert (metrics.labelled, metrics.unpredicted) == (len(labels), 1)
    all_support, labels, predictions = Counter(labels), labels[1:], predictions[1:]
    assert hits[0].tolist() == [a == b for a, b in zip(labels, predictions, strict=True)]
    assert metrics.accuracy == pytest.approx(sklearn.metrics.accuracy_score(labels, predictions))
    assert metrics.log_loss == pytest.approx(-np.log(true_probabilities.clip(1e-15)).mean())
    assert metrics.brier == pytest.approx(
        sklearn.metrics.brier_score_loss(labels, table, pos_label=None)
    )
    precision, recall, _, _ = sklearn.metrics.precision_recall_fscore_support(
        labels, predictions, labels=names, average=None, zero_division=0
    )
    by_class = metrics.compute_class_metrics()
    assert [by_class[name].precision or 0 for name in names] == pytest.approx(precision)
    assert [by_class[name].recall for name in names] == pytest.approx(recall)
    assert [by_class[name].support for name in names] == [all_support[name] for name in names]
    assert metrics.balanced_accuracy == pytest.approx(recall.mean())
    matrix = [[metrics.confusion[label][prediction] for prediction in names] for label in names]
    assert matrix == sklearn.metrics.confusion_matrix(labels, predictions, labels=names).tolist()
    if classes == 2:
        expected = sklearn.metrics.roc_auc_score(labels, table[:, 1])
        assert metrics.roc_auc == pytest.approx(expected, abs=1e-4)
    else:
        assert metrics.roc_auc is None

    bins = np.minimum(table.max(axis=1) * 10, 9).astype(int)
    for bin_index, actual in zip(np.unique(bins), metrics.calibration(), strict=True):
        in_bin = bins == bin_index
        expected = (in_bin.sum(), table.max(axis=1)[in_bin].mean(), hits[0][in_bin].mean())
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("delay", [None, 1, 40, 1_000])
def test_baselines_use_only_the_labels_learned_before_scoring(delay):
    numbers, labels = generate_stream(3)
    metrics, hits, _ = evaluate_stream(numbers, labels, delay)
    counts, majority, majorities = Counter(), None, []
    for label in labels:
        counts[label] += 1
        majority = label if counts[label] > counts[majority] else majority
        majorities.append(majority)
    predicted_labels = labels[1 + (delay or 0) :]
    assert metrics.predicted == len(predicted_labels)
    for row, predictions in ((MAJORITY, majorities), (REPEAT, labels)):
        assert hits[row].tolist() == [
            a == b for a, b in zip(predicted_labels, predictions, strict=False)
        ]
    assert (metrics.majority_hits, metrics.repeat_hits) == (
        hits[MAJORITY].sum(),
        hits[REPEAT].sum(),
    )


@pytest.mark.parametrize(("classes", "delay"), [(4, None), (2, 1), (2, 1_000)])
def test_the_prior_scores_as_a_model_without_evidence(classes, delay):
    numbers, labels = generate_stream(classes)
    metrics, _, _ = evaluate_stream(numbers * np.nan, labels, delay)
    assert metrics.prior_log_loss == pytest.approx(metrics.log_loss)


def test_records_add_up_whatever_the_order_of_classes():
    first, second = (evaluate_stream(*generate_stream(4, seed=seed))[0] for seed in (1, 2))
    assert list(first.confusion) != list(second.confusion)
    total = Tally()
    for metrics in (first, second):
        total += Tally.from_record(json.loads(json.dumps(metrics.to_record(), allow_nan=False)))
    assert total.to_record() == (first + second).to_record()
    assert total.confusion["c1"]["c2"] == first.confusion["c1"]["c2"] + second.confusion["c1"]["c2"]
    assert total.accuracy == pytest.approx((first.accuracy + second.accuracy) / 2)


def test_the_docstring_example_runs():
    failed_count, attempted_count = doctest.testmod(inspect.getmodule(Tally))
    assert (failed_count, attempted_count) == (0, 4)


def test_unlabelled_events_are_not_evaluated():
    metrics, hits, _ = evaluate_stream(np.arange(4.0), [None] * 4)
    assert hits.shape == (3, 0)
    assert (metrics.accuracy, metrics.log_loss, metrics.balanced_accuracy, metrics.roc_auc) == (
        None,
    ) * 4


def generate_rare_stream(rows=20_000, seed=0):
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < 0.03
    is_fraud[:4] = [True, False, True, False]
    return 2.5 * is_fraud + random.normal(size=rows), np.where(is_fraud, "fraud", "ok").tolist()


@pytest.mark.parametrize("decision", [{}, {"positive_label": "fraud", "threshold": 0.1}])
def test_the_positive_classs_metrics_equal_scikit_learns(decision):
    numbers, labels = generate_rare_stream()
    if decision:  # A third class counts as negative.
        labels[100:20_000:50] = ["other"] * len(labels[100:20_000:50])
    metrics, _, posteriors = evaluate_stream(numbers, labels, **decision)
    scores = np.array([posterior["fraud"] for posterior in posteriors[1:]])
    is_fraud, is_predicted = (
        np.array(labels[1:]) == "fraud",
        scores >= decision.get("threshold", 0.5),
    )
    expected = sklearn.metrics.average_precision_score(is_fraud, scores)

    assert (metrics.positive_class, metrics.has_rare_class) == ("fraud", True)
    assert metrics.precision == pytest.approx(is_fraud[is_predicted].mean())
    assert metrics.recall == pytest.approx(is_predicted[is_fraud].mean())
    assert metrics.false_positives == (is_predicted & ~is_fraud).sum()
    assert metrics.average_precision == pytest.approx(expected, abs=1e-3)
    for threshold, *counts in list(zip(*metrics.compute_precision_recall_curve(), strict=True))[
        5::97
    ]:
        assert counts == [(scores[mask] >= threshold).sum() for mask in (is_fraud, ~is_fraud)]

    record = json.dumps(metrics.to_record(), separators=(",", ":"))
    restored = Tally.from_record(json.loads(record))
    assert len(record) < 4_000
    assert restored.average_precision == pytest.approx(expected, abs=0.01)
    assert (metrics + restored).average_precision == pytest.approx(restored.average_precision)


def test_balanced_or_many_classes_have_no_rare_class():
    two, three = (evaluate_stream(*generate_stream(classes))[0] for classes in (2, 3))
    assert not (two.has_rare_class or three.has_rare_class)
    assert (three.positive_class, three.precision, three.average_precision) == (None, None, None)


def test_after_a_restart_the_baseline_knows_only_the_models_classes():
    """1,000 events are scored with no model and 200 with one class, before a restart."""
    learner = Learner(ModelOptions(), {"x": "gaussian"})
    pipeline = Pipeline(learner, CountDelayJoin(999, learner.schema, False))
    batch = build_batch(learner.schema, {"x": np.zeros(1_200)}, 1_200, {})
    labels = LabelColumn.from_values(["a"] * 200 + ["b"] * 1_000)
    pipeline.process(batch.with_labels(labels))
    evaluator = PrequentialEvaluator({"a": 200, "b": 300})
    metrics = evaluator.evaluate(deliver_remaining_labels(pipeline)).tally
    assert (metrics.labelled, metrics.unpredicted) == (999, 799)
    assert metrics.accuracy == metrics.majority_accuracy == 0


def test_the_audit_sample_estimates_the_accuracy_over_unlabelled_events():
    numbers, labels = generate_stream(3, rows=30_000)
    learner = Learner(ModelOptions(), {"x": "gaussian"})
    policy = DecisionPolicy(DecisionSettings(min_confidence=0.55, audit_fraction=0.03))
    batch = build_batch(learner.schema, {"x": numbers}, len(numbers), {})
    batch = batch.with_labels(LabelColumn.from_values(labels))
    result = Pipeline(learner, policy=policy).process(batch)
    true_accuracy = PrequentialEvaluator().evaluate(result).tally.accuracy
    codes = np.where(result.predictions.needs_review, batch.labels.codes, -1)
    reviewed = batch.with_labels(LabelColumn(codes, batch.labels.values))
    metrics = PrequentialEvaluator().evaluate(replace(result, training_batch=reviewed)).tally

    doubled = Tally.from_record(metrics.to_record()) + metrics
    estimate = metrics.estimate_metrics()["accuracy"]
    assert metrics.accuracy < estimate.low < true_accuracy < estimate.high
    interval = scipy.stats.binomtest(metrics.audit.correct, estimate.events).proportion_ci(
        method="wilson"
    )
    assert (estimate.low, estimate.high) == pytest.approx(interval)
    assert doubled.estimate_metrics()["accuracy"].events == 2 * estimate.events
    assert metrics.compute_labelled_share(30_000) == result.predictions.needs_review.mean()
