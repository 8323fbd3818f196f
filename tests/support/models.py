"""Streams of mixed events, and a reference implementation of Naive Bayes."""

import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from stream_nb import NaiveBayes
from stream_nb.model import LabelColumn, build_batch

FEATURES = {
    "size": "gaussian",
    "colour": "categorical",
    "price": "binned",
    "title": "multinomial",
    "tags": "bernoulli",
    "body": "complement",
}
EDGES = {"price": [0.5, 1.0, 3.0]}
WORDS = ["red", "oak", "tea", "café", "zip-code", "naïve", "ox", "雨天", "sea", "fig"]


def generate_mixed_events(count, seed=0, *, classes="abc", weighted=False, gaps=0.15):
    """Returns (x, y, w) triples with every kind and every form of tokens."""
    rng = random.Random(seed)

    def draw_tokens(shift):
        words = rng.choices(WORDS[shift : shift + 7], k=rng.randrange(5))
        return rng.choice([" ".join(words), words, Counter(words)])

    events = []
    for _ in range(count):
        class_index = rng.randrange(len(classes))
        x = {
            "size": rng.gauss(class_index, 1 + class_index / 2),
            "colour": rng.choice(WORDS[class_index % 3 : class_index % 3 + 4]),
            "price": rng.lognormvariate(class_index / 2, 1),
            **{name: draw_tokens(class_index % 3) for name in ("title", "tags", "body")},
        }
        x = {name: value for name, value in x.items() if rng.random() >= gaps}
        y = classes[class_index] if rng.random() >= gaps else None
        events.append((x, y, rng.choice([0.0, 0.25, 1.0, 3.0]) if weighted else 1.0))
    return events


def create_mixed_model(**options):
    return NaiveBayes(FEATURES, **{"edges": EDGES, **options})


def train_model(model, events):
    for event in events:
        model.learn_one(*event)
    return model


def as_table(events, names=FEATURES):
    """X, y and w for the batch calls."""
    columns = {name: pd.Series([x.get(name) for x, _, _ in events], dtype=object) for name in names}
    return pd.DataFrame(columns), [y for _, y, _ in events], [w for _, _, w in events]


def as_batch(model, events):
    """An `EventBatch` for the model's learner."""
    schema = model.learner.schema
    columns = {name: [x.get(name) for x, _, _ in events] for name in schema.kinds}
    labels = LabelColumn.from_values([y for _, y, _ in events])
    weights = np.array([w for _, _, w in events], float)
    return build_batch(schema, columns, len(events), {}, labels=labels, weights=weights)


def process_singly(model, events):
    """Returns the expected result of `test_then_train`, from single-event calls."""
    rows = []
    for x, y, w in events:
        rows.append(model.predict_proba_one(x))
        model.learn_one(x, y, w)
    nan_row = [math.nan] * len(model.classes)
    table = [[row.get(c, 0.0) for c in model.classes] if row else nan_row for row in rows]
    return np.array(table).reshape(len(events), len(nan_row))


def assert_alike(model, other, probes=None, tolerance=1e-7):
    assert model.learned == other.learned
    assert model.class_counts == pytest.approx(other.class_counts, rel=1e-9)
    for x, _, _ in probes or generate_mixed_events(15, seed=999):
        expected = other.predict_proba_one(x)
        assert model.predict_proba_one(x) == pytest.approx(expected, abs=tolerance)


def compute_softmax(scores):
    best = max(scores.values())
    total = sum(math.exp(score - best) for score in scores.values())
    return {label: math.exp(score - best) / total for label, score in scores.items()}


def apply_decay(events, half_life):
    """Returns the learned events, each with its decayed weight."""
    learned = [(x, y, w) for x, y, w in events if y is not None and w]
    decay = 0.5 ** (1 / half_life) if half_life else 1.0
    return [(x, y, w * decay**age) for age, (x, y, w) in enumerate(reversed(learned))]


def compute_reference_terms(kind, history, value, classes, alpha=1.0):
    """Each class's log likelihood of `value`, from a history of (value, class, weight)."""
    if kind == "gaussian":
        return {c: _compute_log_density(history, value, c) for c in classes}
    vocabulary = {token for seen, _, _ in history for token in _count_tokens(kind, seen)}
    counts, events, query = {c: Counter() for c in classes}, Counter(), _count_tokens(kind, value)
    for seen, c, w in history:
        events[c] += w
        for token, amount in _count_tokens(kind, seen).items():
            counts[c][token] += w * (amount > 0 if kind == "bernoulli" else amount)
    if kind == "complement":
        counts = {c: sum((counts[o] for o in classes if o != c), Counter()) for c in classes}
    outcomes = len(EDGES["price"]) + 1 if kind == "binned" else len(vocabulary)
    terms = dict.fromkeys(classes, 0.0)
    for c in classes:
        for token in vocabulary:
            if kind == "bernoulli":
                count = counts[c][token] if query[token] > 0 else events[c] - counts[c][token]
                terms[c] += _compute_log_share(count + alpha, events[c] + 2 * alpha, 2)
            elif query[token]:
                denominator = counts[c].total() + alpha * outcomes
                term = query[token] * _compute_log_share(
                    counts[c][token] + alpha, denominator, outcomes
                )
                terms[c] += -term if kind == "complement" else term
    return terms


def _compute_log_share(numerator, denominator, outcomes):
    share = numerator / denominator if denominator else 1 / outcomes
    return math.log(share) if share > 0 else -math.inf


def _count_tokens(kind, value):
    if kind == "binned":
        return Counter([sum(edge < value for edge in EDGES["price"])])
    if kind == "categorical":
        return Counter([value])
    if isinstance(value, str):
        without_accents = value.replace("é", "e").replace("ï", "i")
        return Counter(without_accents.replace("雨天", "雨 雨天 天").split())
    return Counter(value)


def _compute_log_density(history, value, c):
    def compute_moments(rows):
        values, _, weights = zip(*rows, strict=True)
        mean = np.average(values, weights=weights)
        return mean, np.average((np.array(values) - mean) ** 2, weights=weights)

    mean, variance = compute_moments([row for row in history if row[1] == c] or history)
    variance = max(variance, 1e-7 * compute_moments(history)[1])
    return -((value - mean) ** 2 / variance + math.log(2 * math.pi * variance)) / 2
