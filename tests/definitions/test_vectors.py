"""An array of numbers is one feature per index, with the same result on every path."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_nb import BadEvent, GaussianNB, NaiveBayes
from stream_nb.definitions.values import get_field
from stream_nb.replay import replay
from stream_nb.settings import Settings

LENGTH, ROW_COUNT = 768, 40
LABELS = ["a", "b"] * (ROW_COUNT // 2)
MATRIX = np.random.default_rng(0).normal(size=(ROW_COUNT, LENGTH)).round(3)
ELEMENTS = {f"embedding.{index}": "gaussian" for index in range(LENGTH)}
PROBE = {"embedding": (MATRIX[0] / 50).tolist()}


@pytest.fixture(scope="module")
def expected():
    model = NaiveBayes(ELEMENTS)
    model.learn_many(MATRIX, LABELS)
    return pytest.approx(model.joint_log_likelihood(PROBE))


@pytest.mark.parametrize(
    "create_model", [NaiveBayes, GaussianNB, lambda: NaiveBayes({"embedding": "gaussian"})]
)
@pytest.mark.parametrize("table_type", [None, pd.DataFrame, pl.DataFrame])
def test_the_first_value_gives_the_length(create_model, table_type, expected):
    model = create_model()
    if table_type:
        model.learn_many(table_type({"embedding": list(MATRIX)}), LABELS)
    else:
        assert model.predict_proba_one(PROBE) == {}
        for vector, label in zip(MATRIX, LABELS, strict=True):
            model.learn_one({"embedding": vector}, label)
    model = pickle.loads(pickle.dumps(model))
    assert model.kinds == ELEMENTS
    if not isinstance(model, GaussianNB):  # Its ddof differs.
        assert model.joint_log_likelihood(PROBE) == expected
    with pytest.raises(BadEvent, match="has 769 elements, but the model's vector has 768"):
        model.learn_one({"embedding": [0.5] * 769}, "a")
    with pytest.raises(BadEvent, match="row 1: 'embedding' has 2 elements"):
        model.predict_many(pl.DataFrame({"embedding": [PROBE["embedding"], [1.0, 2.0]]}))
    assert model.learned == ROW_COUNT


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("kind", ["gaussian", "binned"])
def test_a_vector_may_be_missing_from_the_first_events(kind, adaptive):
    late = NaiveBayes({"v": kind, "x": kind}, adaptive=adaptive)
    known = NaiveBayes({"v.0": kind, "v.1": kind, "x": kind}, adaptive=adaptive)
    for row, label in enumerate(LABELS):
        for model in (late, known):
            model.learn_one({"x": row, "v": MATRIX[row, :2] if row > 5 else None}, label)
    event = {"x": 3, "v": [0.5, None]}
    assert late.predict_proba_one(event) == pytest.approx(known.predict_proba_one(event))
    with pytest.raises(BadEvent, match="'x' must be a number"):
        late.learn_one({"x": [1, 2]}, "a")


def test_numbers_declared_as_tokens_stay_tokens():
    model = NaiveBayes({"ids": "multinomial"})
    for ids in ([3, 5], [5]):
        model.learn_one({"ids": ids}, "a")
    assert (model.kinds, model.describe("ids").values) == ({"ids": "multinomial"}, ["3", "5"])


@pytest.mark.parametrize("prepare", [None, dict])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_rejects_vectors_of_another_length(tmp_path, suffix, prepare, expected):
    vectors = [[0.5] * 769, *MATRIX.tolist(), [0.5] * 767]
    frame, path = pd.DataFrame({"embedding": vectors, "y": ["a", *LABELS, "a"]}), tmp_path / suffix
    if suffix == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    features = {"embedding": "gaussian"}
    settings = Settings.model_validate({"events": {"label": "y"}, "features": features})
    trial = replay(path, settings=settings, prepare=prepare)
    assert trial.rejects.reasons == {"bad_length": 2}
    assert trial.model.joint_log_likelihood(PROBE) == expected


def test_a_path_may_have_array_indices():
    event = {"items": [{"price": 2}, 7]}
    paths = ["items.0.price", "items.1", "items.2", "items.01", "items.-1"]
    assert [get_field(event, path) for path in paths] == [2, 7, None, None, None]
