import json
import math

import pytest

from stream_nb import NaiveBayes
from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.decisions import DecisionPolicy
from stream_nb.model import LabelColumn, build_batch
from stream_nb.pipeline import Pipeline
from stream_nb.settings import DecisionSettings

DOCUMENTS = [("claim your prize now", "spam"), ("lunch now or tomorrow", "ham"), ("café", "ham")]


def encode_outputs(model, texts, labels, **decision):
    events = build_batch(
        model.learner.schema, {"x": [None] * len(texts), "text": texts}, len(texts), {}
    )
    pipeline = Pipeline(model.learner, None, True, DecisionPolicy(DecisionSettings(**decision)))
    result = pipeline.process(events.with_labels(LabelColumn.from_values(labels)))
    encoded = OutputEncoder((), list(model.kinds), 1).encode(result.events, result.predictions)
    return list(map(json.loads, encoded))


def train_model(kind):
    model = NaiveBayes({"x": "gaussian", "text": kind})
    for text, label in DOCUMENTS * 3:
        model.learn_one({"text": text}, label)
    return model


@pytest.mark.bounds
@pytest.mark.parametrize("kind", ["multinomial", "bernoulli", "complement"])
def test_a_tokens_margin_is_its_effect_on_the_log_odds_as_of_scoring(kind):
    model = train_model(kind)

    def compute_log_odds(text):
        posterior = model.predict_proba_one({"text": text})
        return math.log(posterior["spam"] / posterior["ham"])

    expected = {
        f"text: {token}": compute_log_odds(token) - compute_log_odds("unseen")
        for token in ("prize", "claim", "your", "cafe")
    }
    texts = [
        "PRIZE claim your prize Café unseen",
        "claim your prize now lunch or tomorrow café",
        None,
    ]
    first, second, third = encode_outputs(model, texts, ["ham"] * 3)
    assert first["prediction"] == "spam"
    assert first["explanation"].pop("text") > 0
    assert first["explanation"] == pytest.approx(expected)
    strengths = [abs(margin) for margin in second["explanation"].values()][1:]
    assert len(strengths) == 5
    assert strengths == sorted(strengths, reverse=True)
    assert third["explanation"] == {}


def test_margins_favour_the_class_that_a_threshold_selects():
    model = train_model("multinomial")
    (output,) = encode_outputs(
        model, ["prize lunch tomorrow"], [None], positive_label="spam", threshold=0.01
    )
    assert output["posterior"]["spam"] < 0.5
    assert output["prediction"] == "spam"
    assert output["explanation"]["text: prize"] > 0 > output["explanation"]["text: lunch"]
