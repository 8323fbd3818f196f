"""A new feature kind needs one module and one entry in `KINDS`."""

import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from stream_nb import NaiveBayes
from stream_nb.definitions.kinds import KINDS
from stream_nb.inspection import iter_sections
from stream_nb.model import LEARN, LabelColumn, build_batch, kinds
from stream_nb.settings import Settings
from stream_nb.terminal import print_sections

FEATURES = {"calls": "poisson"}
CALLS, LABELS = [1, 3, 7, 9], ["low", "low", "high", "high"]


@pytest.fixture(autouse=True)
def add_poisson_kind(monkeypatch):
    directory = Path(__file__).parents[2] / "fixtures/kinds"
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(directory)])
    monkeypatch.setitem(KINDS, "poisson", "number")


def train_poisson_model(**options):
    model = NaiveBayes(FEATURES, **options)
    model.learn_many(np.array(CALLS)[:, None], LABELS)
    return model


def test_a_new_kind_scores_by_its_formula():
    posterior = train_poisson_model().predict_proba_one({"calls": 4})
    assert posterior["high"] / posterior["low"] == approx((8 / 2) ** 4 * math.exp(2 - 8))


@pytest.mark.parametrize("options", [{}, {"half_life": 2}, {"adaptive": True}])
def test_a_new_kind_is_stored_and_merged_from_deltas(options):
    model = train_poisson_model(**options)
    replica = NaiveBayes.from_bytes(model.to_bytes())
    labels = LabelColumn.from_values(LABELS)
    batch = build_batch(model.learner.schema, {"calls": [2, 4, 8, 12]}, 4, {}, labels=labels)
    model.learner.start_delta()
    model.learner.process_batch(batch, LEARN)
    replica.learner.merge_delta(model.learner.take_delta(), weight_share=1)
    assert replica.predict_proba_one({"calls": 5}) == approx(model.predict_proba_one({"calls": 5}))
    assert replica.predict_one({"calls": 10}) == "high"
    assert replica.learner.get_overflow() == {}


def test_the_settings_accept_a_new_kind():
    assert Settings(events={"label": "y"}, features=FEATURES).features == FEATURES


def test_a_new_kind_is_inspected(capsys):
    print_sections(iter_sections(train_poisson_model(), 5))
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"calls (poisson)", "Mean 2 8 5"} <= lines
