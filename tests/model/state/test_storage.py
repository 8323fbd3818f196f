import copy
import json
import random
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from stream_nb import BadModel, BernoulliNB, GaussianNB, NaiveBayes, serialization
from tests.support.models import FEATURES, create_mixed_model, generate_mixed_events, train_model

FIXTURES = Path(__file__).parents[2] / "fixtures/models"


@pytest.fixture(scope="module")
def data():
    model = NaiveBayes(FEATURES | {"size": "gaussian", "rank": "binned"}, edges={"rank": [1, 2]})
    return train_model(model, generate_mixed_events(20)).to_bytes()


@pytest.mark.parametrize("name", ["v1-plain", "v1-forgetting", "v2-plain", "v2-forgetting"])
def test_files_of_every_format_keep_their_posteriors(name):
    model = NaiveBayes.load(FIXTURES / f"{name}.model")
    assert set(model.kinds.values()) == set(FEATURES.values())
    known = json.loads((FIXTURES / "posteriors.json").read_bytes())
    for x, posterior in zip(known["events"], known[name], strict=True):
        assert model.predict_proba_one(x) == pytest.approx(posterior, rel=1e-9)


def test_a_stored_delta_keeps_its_effect():
    model = NaiveBayes.load(FIXTURES / "v2-plain.model")
    delta = serialization.deserialize_content((FIXTURES / "v2-plain.delta").read_bytes())
    model.learner.merge_delta(delta)
    known = json.loads((FIXTURES / "posteriors.json").read_bytes())
    for x, posterior in zip(known["events"], known["v2-plain.delta"], strict=True):
        assert model.predict_proba_one(x) == pytest.approx(posterior, rel=1e-9)


def test_a_model_of_format_1_rejects_outliers_and_unlearns():
    model = NaiveBayes.load(FIXTURES / "v1-plain.model")
    before = model.describe("size")
    model.learn_one({"size": -999999999}, model.classes[0])
    model.learn_one({"size": 0.5}, model.classes[0])
    model.unlearn_one({"size": 0.5}, model.classes[0])
    assert model.describe("size").variance == pytest.approx(before.variance)


def test_labels_and_names_keep_their_types(tmp_path):
    labels = ["a", 2, 0.5, False, ("x", 1), np.int64(7)]
    model = train_model(NaiveBayes(), [({0: 1.0, ("a", 1): "v"}, label) for label in labels])
    model.save(tmp_path / "model")
    loaded = NaiveBayes.load(tmp_path / "model")
    assert list(map(type, loaded.classes)) == [str, int, float, bool, tuple, int]
    assert (loaded.classes, loaded.kinds, loaded.features) == (labels, model.kinds, None)


def test_a_preset_loads_as_its_own_class():
    data = BernoulliNB(0.5, true_threshold=2).to_bytes()
    loaded = NaiveBayes.from_bytes(data)
    assert (type(loaded), loaded.alpha, loaded.true_threshold) == (BernoulliNB, 0.5, 2)
    with pytest.raises(BadModel, match="a BernoulliNB, not a GaussianNB"):
        GaussianNB.from_bytes(data)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model"):
        create_mixed_model().save(path)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], b"old")


def add_header(body):
    return b"stream-nb\n" + struct.pack("<HI", 1, zlib.crc32(body)) + body


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "not written by stream-nb"),
        (lambda data: b"\x80\x04N." * 9, "not written by stream-nb"),
        (lambda data: data[:-1], "cut short or damaged"),
        (lambda data: data[:10] + b"\x03\x00" + data[12:], "format 3.*upgrade"),
        (lambda data: serialization.serialize_content({"something": "else"}), "not valid"),
        (lambda data: add_header(b"\x81\xa1a" + b"\x91" * 100_000), "damaged"),
    ],
)
def test_a_bad_file_is_named_with_the_reason(tmp_path, data, corrupt, message):
    (tmp_path / "bad.model").write_bytes(corrupt(data))
    with pytest.raises(BadModel, match=f"bad.model: .*{message}"):
        NaiveBayes.load(tmp_path / "bad.model")


def test_any_truncation_or_bit_flip_is_detected(data):
    for index in range(len(data)):
        for corrupted in (
            data[:index],
            data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :],
        ):
            with pytest.raises(BadModel):
                NaiveBayes.from_bytes(corrupted)


def try_load_and_predict(data):
    try:
        model = NaiveBayes.from_bytes(data)
    except BadModel:
        return False
    with suppress(ValueError):
        for x, y, w in generate_mixed_events(3):
            model.learn_one(x, y, w)
            assert model.predict_proba_one(x).keys() == set(model.classes)
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wrong_bytes_under_a_right_checksum_never_crash(data):
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        body = bytearray(data[16:])
        body[rng.randrange(len(body))] = rng.randrange(256)
        outcomes.add(try_load_and_predict(add_header(bytes(body))))
    assert outcomes == {True, False}


def walk_content(value, path=()):
    inner = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value) if isinstance(value, list) else inner:
        yield (*path, key), item
        yield from walk_content(item, (*path, key))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wrong_content_never_crashes(data):
    record = serialization.deserialize_content(data)
    for (*parents, key), value in walk_content(record):
        wrong = [None, -1, 2**63, "x", [], float("nan")]
        if isinstance(value, np.ndarray):
            wrong = [None, value[:-1], value[None], value * 0, value * 0 + 99, ~value.view("u1")]
        for replacement in wrong:
            corrupted = container = copy.deepcopy(record)
            for parent in parents:
                container = container[parent]
            container[key] = replacement
            opened = try_load_and_predict(serialization.serialize_content(corrupted))
            assert not (opened and replacement is None and "parts" in (*parents, key))


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_impossible_counts_are_rejected(data, value):
    record = serialization.deserialize_content(data)
    record["parts"][0]["arrays"]["counts"][0] = value
    with pytest.raises(BadModel, match="impossible"):
        NaiveBayes.from_bytes(serialization.serialize_content(record))


def test_an_unknown_kind_is_rejected(data):
    record = serialization.deserialize_content(data)
    record["parts"][-1]["kind"] = "counting"
    with pytest.raises(BadModel, match="unknown feature kind 'counting'"):
        NaiveBayes.from_bytes(serialization.serialize_content(record))


def test_missing_statistics_are_rejected(data):
    record = serialization.deserialize_content(data)
    del record["parts"][-1]
    with pytest.raises(BadModel, match="do not match"):
        NaiveBayes.from_bytes(serialization.serialize_content(record))
