import math

import numpy as np
import polars as pl
import pytest

from stream_nb import CategoricalNB, NaiveBayes
from stream_nb.definitions.kinds import infer_kind
from stream_nb.definitions.values import MISSING_MARKERS, to_number
from stream_nb.sources.files.numbers import read_numbers


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (None, [None, math.nan, "", "?", " NA ", "#N/A"]),
        ("gaussian", [1, np.float32(2), "12.5", "0", "0.5", " -1e3"]),
        ("categorical", [True, np.True_, "red", "New Zealand", "007", "1_2", "Infinity"]),
        ("multinomial", ["win a prize", ["a"], {"a": 1}]),
    ],
)
def test_the_kind_of_a_value(kind, values):
    assert [infer_kind(value) for value in values] == [kind] * len(values)


def test_files_and_events_share_the_missing_markers():
    markers = [marker.upper() for marker in MISSING_MARKERS]
    assert all(math.isnan(to_number(marker, "x")) for marker in markers)
    numbers, invalid_rows = read_numbers(pl.Series(markers), ".")
    assert (numbers.null_count(), invalid_rows) == (len(markers), [])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *(([first, 1.5, 9.0], "gaussian") for first in ("?", "", "NA", "12.5")),
        (["-"] * 20 + [1.5], "gaussian"),
        (["NA", "EU", "NA"], "categorical"),
        (["", "Win a free prize", "Lunch?"], "multinomial"),
    ],
)
def test_the_first_value_that_is_not_missing_decides(values, kind):
    single, batched = NaiveBayes(), NaiveBayes()
    for value in values:
        single.learn_one({0: value}, "y")
    batched.learn_many([[value] for value in values], ["y"] * len(values))
    assert single.kinds == {0: kind}
    assert batched.to_bytes() == single.to_bytes()


def test_a_missing_marker_is_a_category_in_the_categorical_preset():
    model = CategoricalNB()
    model.learn_one({"region": "NA"}, "y")
    assert model.describe("region").values == ["NA"]
