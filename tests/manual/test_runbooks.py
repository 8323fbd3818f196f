"""Each runbook's commands leave the model of one pass, and one output per event."""

import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.errors import StreamNBError
from tests.support.clients import wait_until
from tests.support.manual import ManualPage
from tests.support.models import assert_alike

pytestmark = pytest.mark.cluster

FEATURES = {"amount": "gaussian", "country": "categorical"}
DAY_SIZE = 100


def generate_payments(day):
    rng = np.random.default_rng(day)
    return [
        {
            "id": f"p{day}-{index}",
            "ts": f"2026-03-{day:02}T10:00:00Z",
            "customer": f"c-{1040 + index % 7}",
            "amount": rng.normal(80 if is_fraud else 50, 20),
            "country": "XK" if index % 7 == 2 else str(rng.choice(["FR", "US", "DE"][is_fraud:])),
            "device": "web" if is_fraud or index % 3 else "phone",
            "outcome": "fraud" if is_fraud else "good",
        }
        for index, is_fraud in enumerate((rng.random(DAY_SIZE) < 0.2).tolist())
    ]


DAYS = {day: generate_payments(day) for day in range(1, 6)}
PROBES = [(payment, None, None) for payment in generate_payments(9)[:20]]


def send_payments(group, *days):
    group.send([payment | {"outcome": None} for day in days for payment in DAYS[day]])


def send_chargebacks(group, payments, day):
    time = f"2026-03-{day:02}T12:00:00Z"
    labels = [{"id": each["id"], "outcome": "fraud", "ts": time} for each in payments]
    group.send(labels, group.kafka.labels)


def list_payments(*days, outcome=None):
    return [each for day in days for each in DAYS[day] if outcome in (None, each["outcome"])]


def send_frauds(group, *days, reported_on):
    send_chargebacks(group, list_payments(*days, outcome="fraud"), reported_on)


def train_model(payments, features=FEATURES):
    model = NaiveBayes(features)
    for payment in payments:
        model.learn_one(payment, payment["outcome"])
    return model


def wait_for_model(group, expected, tolerance=1e-9):
    def has_counts():
        with suppress(StreamNBError):
            counts = group.load_model().class_counts
            return counts == pytest.approx(expected.class_counts, rel=tolerance)

    wait_until(has_counts, timeout=90)
    return group.load_model()


def count_outputs(group):
    return Counter(output["id"] for output in group.read_outputs())


def assert_one_output_each(group, *days):
    assert count_outputs(group) == Counter(payment["id"] for payment in list_payments(*days))


@pytest.fixture
def open_runbook(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # --prepare adds the directory.
    with ExitStack() as stack:
        yield lambda heading: stack.enter_context(
            ManualPage("runbooks.md", "payments", broker, tmp_path, heading)
        )


def test_recover_from_bad_labels(open_runbook):
    page = open_runbook("Recover from bad labels")
    group = page.group
    send_payments(group, 1)
    group.run_worker()
    group.load_model().save("backup.model")
    send_payments(group, 2, 3)
    send_chargebacks(group, list_payments(1, 2, outcome="good")[::2], day=2)
    send_frauds(group, 1, 2, 4, reported_on=3)  # Those of day 4 precede their payments.
    group.run_worker()
    send_payments(group, 4)  # The stopped group has not read these.
    send_frauds(group, 3, reported_on=4)

    page.run_next_block()
    from_history = NaiveBayes.load("repaired.model")
    page.run_next_block()
    assert_alike(NaiveBayes.load("repaired.model"), from_history, PROBES)
    page.run_next_block()
    expected = train_model(list_payments(1, 3, 4))
    assert_alike(wait_for_model(page.open_group(f"{page.name}-2"), expected), expected, PROBES)
    assert_one_output_each(group, 1, 2, 3, 4)


def test_add_a_feature(open_runbook):
    page = open_runbook("Add a feature")
    send_payments(page.group, 1, 2)
    send_frauds(page.group, 1, reported_on=2)
    page.group.run_worker()
    send_payments(page.group, 3)
    send_frauds(page.group, 2, 3, reported_on=4)

    page.run_next_block()
    payments = [payment | {"device": None} for payment in list_payments(1, 2)] + DAYS[3]
    expected = train_model(payments, FEATURES | {"device": "categorical"})
    assert_alike(wait_for_model(page.open_group(f"{page.name}-2"), expected), expected, PROBES)
    assert_one_output_each(page.group, 1, 2, 3)


def test_run_a_challenger_and_promote_it(open_runbook):
    page = open_runbook("Run a challenger and promote it")
    live = page.group
    send_payments(live, 1)
    send_frauds(live, 1, reported_on=1)
    page.run_command(f"stream-nb run -c {page.name}.toml")
    page.run_next_block()
    challenger = page.open_group("challenger")
    send_payments(live, 2)
    live.wait_until_learned(2 * DAY_SIZE)
    challenger.wait_until_learned(2 * DAY_SIZE)
    assert page.run_next_block(waits_for_success=True).count(str(2 * DAY_SIZE)) >= 2

    page.stop_worker("challenger")
    send_payments(live, 3)
    live.wait_until_learned(3 * DAY_SIZE)
    page.stop_worker(page.name)
    send_payments(live, 4)
    send_frauds(live, 2, 3, 4, reported_on=5)
    page.run_next_block()
    expected = train_model(list_payments(1, 2, 3, 4))
    # The half-life is so long that it changes a count by less than this tolerance.
    model = wait_for_model(page.open_group(f"{page.name}-2"), expected, tolerance=0.003)
    assert (model.learned, model.half_life) == (4 * DAY_SIZE, 100_000)
    assert_one_output_each(live, 1, 2, 3, 4)
    assert_one_output_each(challenger, 2)


def test_back_up_and_restore(open_runbook):
    page = open_runbook("Back up and restore")
    group = page.group
    send_payments(group, 1)
    page.run_command(f"stream-nb run -c {page.name}.toml")
    group.wait_until_learned(DAY_SIZE)
    page.run_next_block()
    send_payments(group, 2)
    send_frauds(group, 1, reported_on=2)
    group.wait_until_learned(2 * DAY_SIZE)
    page.stop_worker(page.name)
    page.run_command(f"stream-nb delete -c {page.name}.toml --yes")
    send_payments(group, 3)
    send_frauds(group, 2, 3, reported_on=4)

    page.run_next_block()
    expected = train_model(list_payments(1, 2, 3))
    assert_alike(wait_for_model(page.open_group(f"{page.name}-2"), expected), expected, PROBES)
    assert_one_output_each(group, 1, 2, 2, 3)


def test_remove_one_customers_data(open_runbook):
    page = open_runbook("Remove one customer's data")
    group = page.group
    send_payments(group, 1, 2)
    send_frauds(group, 1, reported_on=2)
    group.run_worker()
    assert b"XK" in group.load_model().to_bytes()  # Only this customer is in that country.
    send_frauds(group, 2, reported_on=3)

    page.run_next_block()
    expected = train_model(each for each in list_payments(1, 2) if each["customer"] != "c-1042")
    model = wait_for_model(page.open_group(f"{page.name}-2"), expected)
    assert_alike(model, expected, PROBES)
    assert model.learner.describe("country").distinct == 3
    assert not (group.admin.describe(group.kafka.model_log) or Path("stopped.model").exists())
    assert not group.admin.describe(group.kafka.pending_log)
    assert_one_output_each(group, 1, 2)
