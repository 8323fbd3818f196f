"""Small inputs whose right answers are known."""

import csv
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from stream_nb import BadEvent, BernoulliNB, MultinomialNB, NaiveBayes, UsageError

pytestmark = pytest.mark.filterwarnings("error")

BASE = {"a": [1, 2, 3], "b": [11, 12, 13]}
DAY = {"Outlook": "Sunny", "Temp": "Cool", "Humidity": "High", "Windy": True}


def train_golf_model(alpha):
    model = NaiveBayes(alpha=alpha)
    for row in csv.DictReader((Path(__file__).parents[2] / "configs/golf.csv").read_text().split()):
        model.learn_one(row, row.pop("Play"))
    return model


def train_numeric_model(values, scale=1, **options):
    model = NaiveBayes(**options)
    for label, class_values in values.items():
        for value in class_values:
            model.learn_one({"x": value * scale}, label)
    return model


def test_golf_without_smoothing():
    model = train_golf_model(0)
    scores = {label: math.exp(value) for label, value in model.joint_log_likelihood(DAY).items()}
    assert scores == approx({"Yes": 0.0079365, "No": 0.0137143}, abs=1e-7)
    assert model.predict_proba_one(DAY)["No"] == approx(0.6334311)
    assert model.predict_proba_one(DAY | {"Outlook": "Overcast"}) == {"No": 0, "Yes": 1}


def test_golf_with_smoothing():
    model, overcast = train_golf_model(1), DAY | {"Outlook": "Overcast"}
    assert model.predict_proba_one(DAY)["No"] == approx(0.5913208)
    assert math.exp(model.explain_one(overcast)["No"]["features"]["Outlook"]) == approx(1 / 8)
    assert model.predict_proba_one(overcast)["No"] == approx(0.2784169)


def test_textbook_densities():
    humidity = {"Yes": [86, 96, 80, 65, 70, 80, 70, 90, 75], "No": [85, 90, 70, 95, 91]}
    model = train_numeric_model(humidity, ddof=1)
    assert model.describe("x").mean == approx([79.11, 86.2], abs=5e-3)
    assert model.describe("x").variance ** 0.5 == approx([10.216, 9.731], abs=5e-4)
    densities = [
        math.exp(value["features"]["x"]) for value in model.explain_one({"x": 80}).values()
    ]
    assert densities == approx([0.038904, 0.033465], abs=5e-7)


def test_a_token_absent_from_a_whole_class():
    model = BernoulliNB()
    model.learn_one({"buy": 1}, "spam")
    for _ in range(12):
        model.learn_one({"hi": 1}, "ham")
    assert model.p_feature_given_class("buy", "ham") == approx(1 / 14)


@pytest.mark.parametrize(
    ("values", "query", "expected_label"),
    [
        ({"a": [1], "b": [9]}, 9, "b"),
        ({"a": [0, 0, 0], "b": [4, 5, 6]}, 0, "a"),
        ({"a": [1, 2, 3] * 2, "b": [11, 12, 13]}, 18, "b"),
    ],
)
def test_zero_variance_and_outliers(values, query, expected_label):
    assert train_numeric_model(values).predict_proba_one({"x": query})[expected_label] > 0.999


@pytest.mark.parametrize("scale", [1e9, 1e-9, 1e90, 1e-90])
@pytest.mark.parametrize("query", [12, 7])
def test_units_do_not_matter(scale, query):
    values = {"a": [1, 2, 3] * 2, "b": [11, 12, 13]}
    expected = train_numeric_model(values).predict_proba_one({"x": query})
    assert train_numeric_model(values, scale).predict_proba_one({"x": query * scale}) == approx(
        expected
    )


def test_a_timestamp_does_not_dominate_other_features():
    model = NaiveBayes()
    for label, values in BASE.items():
        for day, value in enumerate(values):
            model.learn_one({"x": value, "at": 1.7e12 + day * 86_400_000}, label)
    assert model.predict_proba_one({"x": 12, "at": 1.7e12})["b"] > 0.999


def test_a_large_offset_keeps_the_variance():
    model = train_numeric_model({"a": [1.7e12 + 1, 1.7e12 + 2, 1.7e12 + 3]})
    assert model.describe("x").variance == approx([2 / 3], rel=1e-12)


@pytest.mark.parametrize("query", [1e20, 1e200, -1e308])
def test_huge_values_are_scored(query):
    assert sum(train_numeric_model(BASE).predict_proba_one({"x": query}).values()) == approx(1)


def test_many_constant_features_do_not_underflow():
    model = NaiveBayes()
    model.learn_many(np.array([[0.0] * 500, [1.0] * 500]), ["a", "b"])
    assert model.predict_proba_many(np.ones((1, 500))).tolist() == [[0, 1]]


@pytest.mark.parametrize("missing", [{}, {"x": None}, {"x": math.nan}, {"x": pd.NA}])
@pytest.mark.parametrize("kind", ["gaussian", "binned", "categorical", "bernoulli", "multinomial"])
def test_a_missing_value_is_skipped(kind, missing):
    model = train_numeric_model(BASE, features={"x": kind})
    before = repr(model.describe("x"))
    model.learn_one(missing, "a")
    assert repr(model.describe("x")) == before
    assert model.predict_proba_one(missing) == approx({"a": 4 / 7, "b": 3 / 7})


def test_a_class_without_a_feature_uses_the_estimate_of_all():
    model = train_numeric_model(BASE)
    model.learn_one({}, "c")
    density = math.exp(model.explain_one({"x": 7})["c"]["features"]["x"])
    assert density == approx(1 / math.sqrt(2 * math.pi * np.var([1, 2, 3, 11, 12, 13])))


def test_a_number_may_be_text():
    model = train_numeric_model({"a": ["12.5"]}, features={"x": "gaussian"})
    assert model.describe("x").mean == [12.5]


def test_unseen_values_are_no_evidence():
    model = MultinomialNB()
    for x, y in [({"hi": 10}, "a")] * 9 + [({"buy": 1}, "b")]:
        model.learn_one(x, y)
    unknown = {"p": 1, "q": 1, "r": 1}
    assert model.predict_proba_one({"hi": 1} | unknown) == model.predict_proba_one({"hi": 1})
    assert train_golf_model(1).predict_proba_one({"Outlook": "Foggy"})["No"] == approx(5 / 14)


def test_an_empty_text_is_not_missing():
    model = NaiveBayes({"text": "bernoulli"})
    model.learn_one({"text": "buy"}, "spam")
    model.learn_one({"text": ""}, "ham")
    assert model.predict_proba_one({"text": None})["ham"] == approx(1 / 2)
    assert model.predict_proba_one({"text": ""})["ham"] == approx(2 / 3)


def test_zero_likelihood_in_every_class_gives_the_limit_as_alpha_goes_to_zero():
    model = NaiveBayes(alpha=0)
    model.learn_one({"p": "a", "q": "a"}, "a", 3)
    model.learn_one({"p": "b", "q": "b"}, "b")
    # 3/4 * alpha/3 against 1/4 * alpha/1.
    assert model.predict_proba_one({"p": "a", "q": "b"}) == approx({"a": 0.5, "b": 0.5})


def test_a_uniform_prior():
    model = train_numeric_model({"a": [1, 2, 3], "b": [9]}, prior="uniform")
    assert model.predict_proba_one({}) == {"a": 0.5, "b": 0.5}


def test_before_any_label():
    model = NaiveBayes({"x": "gaussian"})
    assert (model.predict_proba_one({"x": 1}), model.explain_one({"x": 1})) == ({}, {})
    assert model.predict_one({"x": 1}) is None


def test_a_new_class_in_mid_stream():
    posteriors = NaiveBayes().test_then_train(np.array([[1], [2], [9], [9]]), list("aabb"))
    assert np.isnan(posteriors[0]).all()
    assert posteriors[1:3].tolist() == [[1, 0], [1, 0]]
    assert posteriors[3, 1] > 0.99


@pytest.mark.parametrize("null", [None, math.nan, pd.NA, pd.NaT])
def test_a_null_label_is_scored_and_not_learned(null):
    model = train_numeric_model(BASE)
    before = model.to_bytes()
    model.learn_one({"x": 5, "new": 1}, null)
    assert model.test_then_train(pd.DataFrame({"x": [12]}), [null])["b"][0] > 0.99
    assert model.to_bytes() == before


def test_weights_are_repeats():
    weighted, repeated = train_numeric_model(BASE, ddof=1), train_numeric_model(BASE, ddof=1)
    weighted.learn_one({"x": 5}, "a", 3)
    for _ in range(3):
        repeated.learn_one({"x": 5}, "a")
    assert weighted.class_counts == repeated.class_counts
    assert weighted.predict_proba_one({"x": 8}) == approx(repeated.predict_proba_one({"x": 8}))


def test_weight_zero_is_not_learned():
    model = train_numeric_model(BASE)
    before = model.to_bytes()
    model.learn_one({"x": 5, "new": "v"}, "c", 0)
    model.learn_many(pd.DataFrame({"x": [5], "new": ["v"]}), ["c"], 0)
    assert model.to_bytes() == before


def test_classes_match_by_key_and_come_back_as_first_learned():
    model = NaiveBayes()
    model.learn_many(np.array([[1.0], [2.0]]), np.array([0, 1]))
    for label in (0, 1.0, "1", np.int8(0), "007", 7, "TRUE", True, np.True_):
        model.learn_one({0: 1.0}, label)
    assert model.class_counts == {0: 3, 1: 3, "007": 1, 7: 1, "TRUE": 3}


def test_true_and_one_are_both_reported():
    model = NaiveBayes()
    model.learn_many(np.zeros((2, 1)), [1, True])
    assert model.predict_proba_one({}) == {1: 0.5, "true": 0.5}


def test_categories_match_by_key():
    model = train_numeric_model(
        {"a": [1, 1.0, "1", "007", 7, "False", "FALSE"]}, features={"x": "categorical"}
    )
    model.learn_one({"x": False}, "a")
    table = model.describe("x")
    assert dict(zip(table.values, table.counts[:, 0], strict=True)) == {
        "1": 3,
        "007": 1,
        "7": 1,
        "false": 3,
    }


def test_a_dotted_name_is_a_key_or_else_a_path():
    model = NaiveBayes({"a.b": "gaussian"})
    model.learn_one({"a.b": 1, "a": {"b": 100}}, "y")
    model.learn_one({"a": {"b": 3}}, "y")
    assert model.describe("a.b").mean == [2]


def test_kinds_are_inferred_from_first_values():
    model = NaiveBayes()
    model.learn_one({"n": 1, "s": "x", "b": True, "l": ["x"], "d": {"x": 1}, "later": None}, "y")
    model.learn_one({"later": 0.5}, "y")
    kinds = ["gaussian", "categorical", "categorical", "multinomial", "multinomial", "gaussian"]
    assert [*model.kinds.values()] == kinds


VALID_EVENT = {"x": 1, "z": 2, "c": "u", "t": ["w"]}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    ("change", "y", "w", "reason"),
    [
        ({"z": "high"}, "new", 1, "not_a_number"),
        ({"z": 10**400}, "new", 1, "not_a_number"),
        ({"z": [1]}, "new", 1, "not_a_number"),
        ({"z": 1e200}, "new", 1, "out_of_range"),
        ({"z": -math.inf}, "a", 1, "out_of_range"),
        ({"c": ["u"]}, "new", 1, "bad_value"),
        ({"t": {"fresh": 1, "w": -1}}, "new", 1, "bad_count"),
        ({"t": {"w": math.nan}}, "new", 1, "bad_count"),
        ({"t": {"w": "many"}}, "new", 1, "bad_count"),
        ({}, "new", -1, "bad_weight"),
        ({}, "new", math.nan, "bad_weight"),
        ({}, "new", math.inf, "bad_weight"),
        ({}, ["new"], 1, "bad_label"),
        ({}, "n" * 257, 1, "bad_label"),
        ({}, "\ud800", 1, "bad_label"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_rejected_event_or_batch_changes_nothing(declared, change, y, w, reason):
    kinds = {"x": "gaussian", "z": "gaussian", "c": "categorical", "t": "multinomial"}
    model = NaiveBayes(kinds if declared else None)
    model.learn_one(VALID_EVENT, "a")
    before, valid_event = model.to_bytes(), VALID_EVENT | {"x": 100, "c": "v", "extra": 1}
    with pytest.raises(BadEvent) as single_error:
        model.learn_one(valid_event | change, y, w)
    with pytest.raises(BadEvent, match=r"^row 1: ") as batch_error:
        model.learn_many(
            pd.DataFrame([valid_event, valid_event | change], dtype=object), ["b", y], [1, w]
        )
    assert single_error.value.reason == batch_error.value.reason == reason
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": math.nan}, "alpha"),
        ({"ddof": 2}, "ddof"),
        ({"prior": "flat"}, "prior"),
        ({"half_life": 0}, "half_life"),
        ({"max_classes": 1e3}, "max_classes"),
        ({"features": {"x": "gausian"}}, "did you mean 'gaussian'"),
        ({"features": {"x": "binned"}, "edges": {"x": [2, 1]}}, "rising"),
        ({"features": {"x": "gaussian"}, "edges": {"x": [1]}}, "not a binned feature"),
        ({"features": dict.fromkeys(range(10_001), "gaussian")}, "10,000 features"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        NaiveBayes(**options)
