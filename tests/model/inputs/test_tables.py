"""Every kind of table gives what its rows give one at a time."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from stream_nb import BernoulliNB, ComplementNB, MultinomialNB, NaiveBayes, UsageError
from tests.support.models import process_singly, train_model

COLUMNS = {
    "real": [0.5, None, 2.25, 8.0, 7.5, 1.0, 9.0, 0.0],
    "whole": [1, 2, None, 9, 8, 1, 7, 2],
    "word": ["x", "y", None, "TRUE", "true", "é", "y", "é"],
    "code": [1, 2, None, 2, 1, 1, 2, 2],
    "share": [0.5, 1.0, None, 0.5, 1.0, 0.5, 1.0, 0.5],
    "flag": [True, None, False, False, True, True, False, True],
    "text": ["Aa bb", "", None, "Café—au lait", "cafe aa", "bb\0aa", "lait", "aa"],
    "void": [None] * 8,
}
KINDS = dict.fromkeys(COLUMNS, "categorical") | {
    "real": "gaussian",
    "whole": "binned",
    "text": "multinomial",
}
LABELS = [None, "a", "b", "b", None, "a", "c", "a"]
NAMED = {"word": "category", "code": "category", "text": "category"}


def make_masked_array(values):
    """The masked entries store a sentinel that is neither a label nor a measurement."""
    filled = [999_999 if item is None else item for item in values]
    plain = len(set(map(type, filled))) == 1
    return np.ma.array(filled, None if plain else object, mask=[item is None for item in values])


TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas-object": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas-nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas-arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-categorical": lambda: pd.DataFrame(COLUMNS).astype(NAMED),
    "pandas-python-str": lambda: pd.DataFrame(COLUMNS).astype({"word": "string[python]"}),
    "pandas-sparse": lambda: pd.DataFrame(COLUMNS).astype({"real": "Sparse", "code": "Sparse"}),
    "pandas-reordered": lambda: pd.DataFrame(COLUMNS).iloc[:, ::-1].assign(other=1),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars-cast": lambda: pl.DataFrame(COLUMNS).cast(
        {"word": pl.Categorical, "real": pl.Float32, "whole": pl.UInt8, "code": pl.Float64}
    ),
    "polars-text-and-decimal": lambda: pl.DataFrame(COLUMNS).cast(
        {"whole": pl.String, "real": pl.Decimal(9, 2), "code": pl.Decimal(9, 2)}
    ),
    "pyarrow": lambda: pa.table(COLUMNS),
    "pyarrow-dictionary": lambda: pa.table(
        COLUMNS | {"word": pa.array(COLUMNS["word"]).dictionary_encode()}
    ),
    "numpy": lambda: np.array([*COLUMNS.values()], object).T,
}
SERIES = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "pandas-nullable": lambda item: pd.Series(item).convert_dtypes(),
    "pandas-categorical": lambda item: pd.Series(item, dtype="category"),
    "polars": pl.Series,
    "narwhals": lambda item: nw.from_native(pl.Series(item), series_only=True),
    "numpy-masked": make_masked_array,
    "pyarrow": pa.array,
    "pyarrow-chunked": lambda item: pa.chunked_array([item]),
}


@pytest.fixture(autouse=True, params=["as short columns", "as long columns"])
def column_length(request, monkeypatch):
    if request.param == "as long columns":
        monkeypatch.setattr("stream_nb.model.inputs.columns.MIN_SERIES_LENGTH", 0)


def as_array(table):
    return np.asarray(table.to_pandas() if isinstance(table, pa.Table) else table)


@pytest.mark.parametrize("name", TABLES)
def test_tables_agree(name):
    X, model, single = TABLES[name](), NaiveBayes(KINDS), NaiveBayes(KINDS)
    rows = pl.DataFrame(COLUMNS).to_dicts()
    expected = process_singly(single, [(x, y, 1) for x, y in zip(rows, LABELS, strict=True)])
    posteriors = model.test_then_train(X, LABELS)
    assert type(posteriors) is type(X)
    np.testing.assert_allclose(as_array(posteriors), expected)
    assert model.to_bytes() == single.to_bytes()
    assert np.asarray(model.predict_many(X)).tolist() == [single.predict_one(x) for x in rows]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_of_only_floats_agree(make):
    columns = {name: COLUMNS[name] for name in ("real", "share")}
    expected = NaiveBayes().test_then_train(np.array([*columns.values()], float).T, LABELS)
    posteriors = NaiveBayes().test_then_train(make(columns), LABELS)
    np.testing.assert_array_equal(as_array(posteriors), expected)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("features", [KINDS, None])
def test_empty_tables(name, features):
    X, model = TABLES[name](), NaiveBayes(features)
    assert len(model.test_then_train(X[:0], [])) == 0
    assert len(model.predict_many(X)) == len(LABELS)
    model.learn_many(X, LABELS)
    assert model.test_then_train(X[:0], []).shape == (0, 3)
    assert len(model.predict_many(X[:0])) == 0


@pytest.mark.parametrize("dtype", [int, float])
def test_masked_values_are_missing(dtype):
    values, labels = [1, 2, None, 9, 8, 3, 7], [0, 0, 1, 1, 1, None, 1]
    model, plain = NaiveBayes(), NaiveBayes()
    for _ in range(2):
        actual = model.test_then_train(
            make_masked_array(values).astype(dtype)[:, None], make_masked_array(labels)
        )
        np.testing.assert_array_equal(
            actual, plain.test_then_train([[item] for item in values], labels)
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize(
    "labels",
    [LABELS, [*range(11), None, 3], [*"abcdefghijk", None, "c"], [True, None, False], [None] * 3],
)
def test_series_of_labels_and_weights_agree(name, labels):
    weights = [1 + row / 2 for row in range(len(labels))]
    model = NaiveBayes()
    model.learn_many(np.zeros((len(labels), 1)), SERIES[name](labels), SERIES[name](weights))
    single = train_model(NaiveBayes(), [({}, y, w) for y, w in zip(labels, weights, strict=True)])
    assert [*model.class_counts.items()] == [*single.class_counts.items()]


def test_pandas_keeps_its_index_and_the_labels_types():
    X, model = pd.DataFrame({"x": [1, 2, 9]}, index=["r", "q", "q"]), NaiveBayes()
    posteriors = model.test_then_train(X, pd.Series([0, 0, 1], index=[9, 8, 7]))
    assert (list(posteriors.index), list(posteriors.columns)) == (["r", "q", "q"], [0, 1])
    assert model.predict_many(X).index.equals(X.index)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_columns_of_lists_and_structs(make):
    rows = [{"tags": ["a", None, "b"], "at": {"x": 1.0}}, {"tags": None, "at": {"x": 3.0}}]
    kinds = {"tags": "bernoulli", "at.x": "gaussian"}
    model = NaiveBayes(kinds)
    model.learn_many(make(rows), ["y", "y"])
    assert (model.describe("tags").values, model.describe("at.x").mean) == (["a", "b"], [2])
    assert model.to_bytes() == train_model(NaiveBayes(kinds), [(x, "y") for x in rows]).to_bytes()


def test_an_array_column_that_starts_empty_keeps_its_index():
    model = NaiveBayes()
    model.learn_many(np.array([[np.nan, 1.0]]), ["a"])
    model.learn_many(np.array([[5.0, 3.0]]), ["a"])
    assert (model.describe(0).mean, model.describe(1).mean) == ([5], [2])


def test_tables_of_the_wrong_shape_are_rejected():
    model = NaiveBayes({"x": "gaussian"})
    with pytest.raises(ValueError, match="2 columns, but the model has 1"):
        model.learn_many(np.zeros((1, 2)), ["a"])
    with pytest.raises(ValueError, match="2 rows, but there are 1 labels"):
        model.learn_many(np.zeros((2, 1)), ["a"])
    with pytest.raises(TypeError, match="2-D array"):
        model.learn_many(np.zeros(2), ["a", "b"])
    with pytest.raises(UsageError, match="none of the features"):
        model.learn_many(pd.DataFrame({"X": [1]}), ["a"])


COUNTS = np.random.default_rng(0).poisson(0.7, (30, 6))


@pytest.mark.parametrize("preset", [MultinomialNB, BernoulliNB, ComplementNB])
@pytest.mark.parametrize(
    ("make", "keeps_zeros"),
    [
        (np.array, True),
        (pd.DataFrame, True),
        (lambda item: pl.DataFrame(item, schema=list("012345")), True),
        (lambda item: pd.DataFrame(np.where(item, item, np.nan)), False),
        (lambda item: pd.DataFrame(item).astype(pd.SparseDtype(int, 0)), False),
        (lambda item: pd.DataFrame.sparse.from_spmatrix(sparse.csr_matrix(item * 1.0)), False),
        (sparse.csc_matrix, False),
    ],
)
def test_tables_of_counts(preset, make, keeps_zeros):
    labels = (COUNTS[:, 0] > COUNTS[:, 1]).tolist()
    rows = [{t: n for t, n in enumerate(row) if n or keeps_zeros} for row in COUNTS.tolist()]
    expected = process_singly(preset(), [(x, y, 1) for x, y in zip(rows, labels, strict=True)])
    model = preset()
    np.testing.assert_allclose(model.test_then_train(make(COUNTS), labels), expected)
    assert model.predict_proba_many(make(COUNTS)[:0]).shape == (0, 2)
