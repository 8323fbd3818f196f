"""The guides' commands do what their pages say, on generated data."""

import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_nb import NaiveBayes
from tests.support.clients import wait_until
from tests.support.manual import ManualPage

pytestmark = pytest.mark.cluster

TEAM_WORDS = {
    "billing": ["invoice", "charged", "refund", "card"],
    "technical": ["crash", "error", "login", "slow"],
    "sales": ["quote", "upgrade", "seats", "discount"],
}
COMMON_WORDS = ["please", "help", "my", "account", "today", "thanks"]


def generate_payments(count):
    """One every ten minutes until now. Chargebacks come within ten days."""
    rng, now = np.random.default_rng(0), datetime.now(UTC)
    payments = []
    for index, is_fraud in enumerate((rng.random(count) < 0.03).tolist()):
        time = now - timedelta(minutes=10 * (count - index))
        reported_at = time + timedelta(days=rng.uniform(1, 10))
        payments.append(
            {
                "id": f"p{index}",
                "ts": time.isoformat(),
                "amount": rng.lognormal(5.5 if is_fraud else 3.5, 0.8),
                "country": str(rng.choice(["FR", "DE", "US", "BR"][2 * is_fraud :])),
                "card_age_days": int(rng.exponential(30 if is_fraud else 700)),
                "outcome": "fraud" if is_fraud else None,
                "reported_at": reported_at.isoformat() if is_fraud else None,
            }
        )
    return payments


def generate_tickets(count):
    rng = np.random.default_rng(0)
    all_words = COMMON_WORDS * 4 + [word for words in TEAM_WORDS.values() for word in words]
    return [
        {
            "id": f"t{index}",
            "text": " ".join(rng.choice(TEAM_WORDS[team] * 8 + all_words, 6)),
            "plan": str(rng.choice(["free", "pro"])),
            "team": team,
        }
        for index, team in enumerate(rng.choice(list(TEAM_WORDS), count).tolist())
    ]


def write_csv(page, name, rows):
    frame = pl.DataFrame(rows, infer_schema_length=None)
    assert page.blocks["text"].startswith(",".join(frame.columns) + "\n")
    frame.write_csv(name)


def wait_for_outputs(group, count):
    group.wait_for_uncommitted_output()
    wait_until(lambda: len(group.read_outputs()) == count)
    return {output["id"]: output for output in group.read_outputs()}


def read_figure(summary, name):
    return float(re.search(rf"^{name} +([\d.]+)", summary, re.MULTILINE)[1])


def test_the_fraud_guide(broker, tmp_path):
    payments = generate_payments(10_000)
    history, live = payments[:9_000], payments[9_000:]
    with ManualPage("guides/fraud.md", "payments", broker, tmp_path) as page:
        group = page.group
        write_csv(page, "history.csv", history)
        summary = page.run_next_block()
        assert read_figure(summary, "Average precision") > 0.6
        assert "false alarms" in (tmp_path / "report.html").read_text().lower()
        stricter = page.run_next_block()
        assert read_figure(stricter, "Precision") > read_figure(summary, "Precision")
        assert read_figure(stricter, "Recall") < read_figure(summary, "Recall")

        page.run_next_block()
        group.send([payment | {"outcome": None, "reported_at": None} for payment in live])
        outputs = wait_for_outputs(group, len(live))
        frauds = [payment["id"] for payment in live if payment["outcome"]]
        assert np.mean([outputs[key]["prediction"] == "fraud" for key in frauds]) > 0.3
        fraud_count = NaiveBayes.load("history.model").class_counts["fraud"]
        chargeback = json.loads(page.blocks["json"])
        group.send([chargeback], group.kafka.labels)
        wait_until(lambda: group.load_model().class_counts["fraud"] == fraud_count + 1)
        assert "10,000" in page.run_next_block(waits_for_success=True)


def test_the_tickets_guide(broker, tmp_path):
    tickets = generate_tickets(10_000)
    live = tickets[9_000:]
    with ManualPage("guides/tickets.md", "tickets", broker, tmp_path) as page:
        group = page.group
        write_csv(page, "history.csv", tickets[:8_000])
        write_csv(page, "holdout.csv", tickets[8_000:9_000])
        page.run_next_block()
        routes = pl.read_csv("routes.csv").with_columns(
            correct=pl.col("label") == pl.col("prediction")
        )
        assert 0.05 < routes["needs_review"].mean() < 0.5
        assert (
            routes.filter(~pl.col("needs_review"))["correct"].mean()
            > 0.97
            > routes["correct"].mean()
        )

        page.run_next_block()
        group.send([ticket | {"team": None} for ticket in live])
        outputs = wait_for_outputs(group, len(live))
        reviews = [
            {"id": ticket["id"], "team": ticket["team"]}
            for ticket in live
            if outputs[ticket["id"]].get("needs_review")
        ]
        reviews.append(json.loads(page.blocks["json"]))
        group.send(reviews, group.kafka.labels)
        learned_count = 9_000 + len({review["id"] for review in reviews})
        group.wait_until_learned(learned_count)
        assert group.load_model().learned == learned_count
        assert "ccuracy" in page.run_next_block(waits_for_success=True)
