import json
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from river.feature_extraction import BagOfWords

from stream_nb import NaiveBayes, serialization
from stream_nb.codecs.json.decoder import JsonDecoder
from stream_nb.crosscheck.checker import CrossChecker
from stream_nb.definitions.kinds import infer_kind
from stream_nb.model import NO_LABEL, FeatureSchema
from stream_nb.model.inputs.columns import MIN_SERIES_LENGTH
from stream_nb.model.inputs.text import NORMALIZERS, normalize_text
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings

FEATURES = {"text": "multinomial"}
TOKENS_BY_TEXT = {
    "很好吃": "很 很好 好 好吃 吃",
    "好。iPhone手机": "好 iphone 手 手机 机",
    "かぎ": "か かぎ ぎ",
    "ｶｷﾞ": "カ カギ ギ",
    "좋아요": "좋 좋아 아 아요 요",
    "ดีมาก": "ดี ดีม ีม ีมา มา มาก าก",
    "खाना बुरा था।": "खाना बुरा था",
    "தமிழ் மொழி": "தமிழ் மொழி",
    "Мой ΟΔΌΣ": "мой οδος",
    "كَتَبَ": "كتب",
    "late👎🏽👎 ❤️": "late 👎 👎 ❤",
    "🇫🇷🇩🇪好": "🇫🇷 🇩🇪 好",
    "\x81marker é": "marker",
}


def count_tokens(model):
    summary = model.describe("text")
    return Counter(dict(zip(summary.values, summary.counts.sum(axis=1), strict=True)))


def learn_text(text):
    model = NaiveBayes(FEATURES)
    model.learn_one({"text": text}, "y")
    return model


@pytest.mark.parametrize(("text", "tokens"), TOKENS_BY_TEXT.items())
def test_every_path_gives_the_same_tokens(text, tokens):
    for form in (text, unicodedata.normalize("NFD", text), normalize_text(text)):
        assert count_tokens(learn_text(form)) == Counter(tokens.split())
    for row_count in (2, MIN_SERIES_LENGTH):
        model = NaiveBayes(FEATURES)
        model.learn_many(pl.DataFrame({"text": [text] * row_count}), ["y"] * row_count)
        assert count_tokens(model) == Counter(tokens.split() * row_count)


def test_overlapping_ngrams_are_stored_although_they_are_longer_than_the_text():
    text = "".join(map(chr, range(0x4E00, 0x9000)))
    expected = {*text, *map("".join, pairwise(text))}
    assert count_tokens(learn_text(text)).keys() == expected


@pytest.mark.parametrize("version", NORMALIZERS)
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_json_messages_use_the_models_tokenizer(version, ensure_ascii):
    schema = FeatureSchema(FEATURES | {"rate": "categorical"}, version)
    events = [{"text": text, "rate": np.float32(0.1).item(), "y": ""} for text in TOKENS_BY_TEXT]
    events += [{"text": text, "y": ""} for text in TOKENS_BY_TEXT]
    messages = [json.dumps(event, ensure_ascii=ensure_ascii).encode() for event in events]
    decoder = JsonDecoder(EventSettings(label="y"), schema)
    batch = decoder.decode(BinaryColumn.from_list(messages))
    assert batch.text.tobytes() == b"".join(schema.read(event)[1][1] for event in events)
    assert set(batch.labels.codes) == {NO_LABEL}


def test_latin_text_is_split_as_river_splits_it():
    codes = [*range(0x370), *range(0x1E00, 0x1F00), *range(0x2000, 0x2200), *range(0xFB00, 0xFB07)]
    text = " ".join(f"a{chr(code)}b {chr(code)} {chr(code)}-" for code in codes)
    for start in range(0, len(text), 500):
        part = text[start : start + 500]
        assert count_tokens(learn_text(part)) == Counter(BagOfWords().transform_one(part))


def test_crosscheck_passes_in_every_script():
    checker = CrossChecker(FEATURES)
    for index, text in enumerate([*TOKENS_BY_TEXT] * 2):
        checker.check_event({"text": text}, index % 2)
    comparison = checker.finish().kinds["multinomial"]
    assert comparison.statistics_difference == 0
    assert comparison.posterior_difference < 1e-9


def test_a_model_without_a_tokenizer_version_keeps_the_first_tokenizer():
    content = serialization.deserialize_content(learn_text(["很好吃"]).to_bytes())
    del content["tokenizer"]
    stored = NaiveBayes.from_bytes(serialization.serialize_content(content))
    merged = NaiveBayes()
    merged.merge(stored)
    stored.alpha = 2
    for model in (stored, merged, NaiveBayes.from_bytes(stored.to_bytes())):
        model.learn_one({"text": "很好吃 👎", "new": 1}, "y")
        model.learn_many(pl.DataFrame({"text": ["很好吃 👎"]}), ["y"])
        assert count_tokens(model) == {"很好吃": 3}


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("今天点的包子特别失望", "multinomial"),
        ("อาหารอร่อยมากเลยค่ะ", "multinomial"),
        ("great 🎉🎉", "multinomial"),
        ("北京市", "categorical"),
        ("❤️", "categorical"),
    ],
)
def test_sentences_without_spaces_are_inferred_as_text(value, kind):
    assert infer_kind(value) == kind
