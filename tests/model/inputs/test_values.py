"""A value has one meaning, whichever path it takes into the model."""

import copy
import pickle
from datetime import date
from decimal import Decimal
from enum import IntEnum
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from river.feature_extraction import TFIDF, BagOfWords

from stream_nb import NaiveBayes
from stream_nb.definitions.values import to_key
from stream_nb.errors import BadEvent, UsageError
from stream_nb.model import NO_LABEL, to_label_column


class Priority(IntEnum):
    LOW = 5
    HIGH = 6


@pytest.mark.parametrize("row_count", [10, 5_000])
@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame])
def test_a_float32_category_has_one_key(create_table, row_count):
    column = np.tile(np.float32([0.1, 0.7]), row_count // 2)
    model = NaiveBayes({"rate": "categorical"}, alpha=0)
    model.learn_many(create_table({"rate": column}), ["low", "high"] * (row_count // 2))
    assert model.describe("rate").values == ["0.1", "0.7"]
    for value in (column[1], column[1].item(), 0.7, "0.7"):
        assert model.predict_proba_one({"rate": value})["high"] == 1


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.30000000000000004, 1234567.125, 1e-300])
def test_a_float64_category_keeps_its_digits(value):
    assert to_key(value) == repr(value)


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA])
@pytest.mark.parametrize(
    "create_cell",
    [list, tuple, lambda tokens: np.array(tokens, object), lambda t: dict.fromkeys(t, 1)],
)
def test_missing_tokens_are_skipped(create_cell, missing):
    x = {"tags": create_cell(["a", missing, 7]), "shop": "b", "more": ["c"]}
    kinds = {"tags": "multinomial", "shop": "categorical", "more": "multinomial"}
    model = NaiveBayes(kinds)
    model.learn_one(x, "y")
    model.learn_many(pd.DataFrame([x, x]), ["y", "y"])
    assert [model.describe(name).values for name in kinds] == [["a", "7"], ["b"], ["c"]]
    assert model.describe("tags").totals.tolist() == [6]


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_label_is_no_label(blank):
    model = NaiveBayes()
    model.learn_one({"unused": 1}, blank)
    model.learn_many(pd.DataFrame({"x": [1, 2]}), [blank, "a"])
    assert (model.class_counts, list(model.kinds)) == ({"a": 1}, ["x"])
    labels = to_label_column(pl.Series([blank, "a"] * 3_000))
    assert (labels.values, labels.codes[:2].tolist()) == (["a"], [NO_LABEL, 0])


@pytest.mark.parametrize(
    "value", [Priority.HIGH, UUID(int=1), date(2024, 2, 29), Decimal("1.5"), b"raw", (1, b"a")]
)
def test_copies_keep_the_types_of_labels_and_feature_names(value):
    model = NaiveBayes({value: "binned"}, edges={value: [0]})
    model.learn_one({value: 1}, value)
    model.learn_one({value: -1}, "other")
    for duplicate in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        model.clone(include_attributes=True),
    ):
        assert repr(duplicate.classes) == repr([value, "other"])
        assert duplicate.predict_proba_one({value: 1})[value] == approx(2 / 3)
        assert duplicate.to_bytes() == model.to_bytes()


@pytest.mark.parametrize("vectorizer", [BagOfWords, TFIDF])
def test_word_counts_are_not_learned_as_gaussian_features(vectorizer):
    model = vectorizer() | NaiveBayes()
    model.learn_one("Cheap pills, cheap watches", "spam")
    with pytest.raises(UsageError, match="use MultinomialNB"):
        model.learn_one("Lunch at noon? Bring the notes", "ham")


def test_measurements_with_different_fields_are_not_taken_for_word_counts():
    model = NaiveBayes()
    model.learn_one({"a": 20, "b": 31, "c": 18}, "y")
    model.learn_one({"d": 1, "e": 1}, "y")
    model.learn_one({"f": 0.5, "g": 0.25}, "y")
    assert len(model.kinds) == 7


def test_a_table_of_word_counts_is_not_learned_as_gaussian_features():
    with pytest.raises(UsageError, match="use MultinomialNB"):
        (BagOfWords() | NaiveBayes()).learn_many(pd.Series(["cheap pills"]), pd.Series(["spam"]))


@pytest.mark.parametrize(
    ("x", "summary"),
    [
        ({"amount": "4111 cvv"}, "'amount' must be a number, not this str"),
        ({"amount": 4111e200}, "'amount' is beyond ±1e+100"),
        ({"shop": ["4111"]}, "'shop' must be one category, not this list"),
        ({"words": {"4111": "x"}}, "the counts in 'words' must be numbers"),
    ],
)
def test_a_summary_names_the_field_and_not_the_value(x, summary):
    model = NaiveBayes({"amount": "gaussian", "shop": "categorical", "words": "multinomial"})
    for learn, arguments in ((model.learn_one, x), (model.learn_many, pd.DataFrame([x]))):
        with pytest.raises(BadEvent) as raised:
            learn(arguments, "y")
        assert raised.value.summary == summary
