import json

import numpy as np
import polars as pl
import pytest
import sklearn.metrics


@pytest.fixture
def payments():
    rng, row_count = np.random.default_rng(0), 60_000
    is_fraud = rng.random(row_count) < 0.02
    strong, weak = rng.normal(size=(2, row_count)) + np.outer([2.5, 0.5], is_fraud)
    labels = np.where(is_fraud, "fraud", "ok")
    return pl.DataFrame({"id": np.arange(row_count), "strong": strong, "weak": weak, "y": labels})


@pytest.fixture
def write_inputs(write_file):
    """Returns the arguments of `replay` for a table and a [decision] section."""

    def write(table, feature="strong", **decision):
        settings = {
            "events": {"label": "y", "id": "id"},
            "features": {feature: "gaussian"},
            "decision": decision,
        }
        return write_file("in.csv", table.write_csv()), "-c", write_file("settings.toml", settings)

    return write


def test_a_rare_class_leads_with_precision_and_recall(
    cli, replay_json, write_inputs, payments, tmp_path
):
    arguments = write_inputs(payments, positive_label="fraud", threshold=0.2)
    result = replay_json(*arguments, "--output", tmp_path / "out.csv")
    output = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None).drop_nulls("prediction")
    is_fraud, is_predicted = output["label"] == "fraud", output["prediction"] == "fraud"
    assert (is_predicted == (output["posterior.fraud"] >= 0.2)).all()
    assert result["precision"] == pytest.approx(is_fraud.filter(is_predicted).mean())
    expected = sklearn.metrics.average_precision_score(is_fraud, output["posterior.fraud"])
    assert result["average_precision"] == pytest.approx(expected, abs=1e-3)

    text = cli("replay", *write_inputs(payments)).stdout
    titles = [line.split("  ")[0] for line in text.splitlines()[3:7]]
    assert titles == ["Precision", "Recall", "Average precision", "Accuracy"]
    assert "false alarms" in text


def test_a_target_precision_is_met_or_said_to_be_unreachable(
    cli, replay_json, write_inputs, payments
):
    target = {"positive_label": "fraud", "target_precision": 0.8}
    result = replay_json(*write_inputs(payments, **target))
    assert 0.75 < result["precision"] < 0.85
    assert result["target"]["is_reachable"]
    text = cli("replay", *write_inputs(payments, "weak", **target)).stdout
    assert "target_precision = 0.8 cannot be reached" in text


def test_a_mistyped_positive_label_is_an_error(cli, write_inputs, payments):
    result = cli("replay", *write_inputs(payments.head(500), positive_label="Fraud"), status=2)
    assert "did you mean 'fraud'" in result.stderr


def test_partial_labels_give_their_share_and_an_estimate(
    cli, replay_json, write_inputs, payments, tmp_path
):
    """The audit sample depends only on the id, so a first replay tells which labels to keep."""
    path = tmp_path / "out.jsonl"
    replay_json(*write_inputs(payments, audit_fraction=0.05), "--output", path)
    is_audited = pl.Series(["needs_review" in json.loads(line) for line in path.open()])
    is_labelled = is_audited | (payments["strong"] > 1.5)
    arguments = write_inputs(
        payments.with_columns(y=pl.when(is_labelled).then("y")), audit_fraction=0.05
    )
    result = replay_json(*arguments, "--output", tmp_path / "out.csv")
    output = pl.read_csv(tmp_path / "out.csv")
    assert output["needs_review"].to_list() == is_audited.to_list()
    estimate, true_accuracy = (
        result["estimates"]["accuracy"],
        (output["prediction"] == payments["y"]).mean(),
    )
    assert result["accuracy"] < estimate["low"] < true_accuracy < estimate["high"]
    assert replay_json(*arguments) == result
    assert cli("replay", *arguments).stdout.startswith(
        f"{is_labelled.mean():.1%} of the events are labelled"
    )


def test_a_file_sorted_by_label_is_said_first_and_has_no_winner(
    cli, replay_json, write_inputs, payments
):
    text = cli("replay", *write_inputs(payments.head(3_000).sort("y")), "--compare").stdout
    assert text.startswith("The events are sorted by 'y'")
    assert "wins" not in text
    assert not replay_json(*write_inputs(payments.head(3_000)))["sorted_by_label"]
