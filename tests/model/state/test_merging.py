"""Edge cases of merging: bins, limits and incompatible models."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from stream_nb import BadEvent, BadModel, NaiveBayes
from stream_nb.model import WARM_UP
from stream_nb.model.kinds.binned import BINS
from tests.support.models import FEATURES, assert_alike, generate_mixed_events, train_model

PRICES = np.random.default_rng(0).lognormal(size=(4 * WARM_UP, 1))
LABELS = (PRICES[:, 0] > 1.3) ^ (np.arange(len(PRICES)) % 7 == 0)
PROBES = [({"x": value}, None, 1) for value in PRICES[:30, 0]]


def train_binned_model(start, end, **options):
    model = NaiveBayes({"x": "binned"}, **options)
    model.learn_many(PRICES[start:end], LABELS[start:end])
    return model


def test_edges_are_quantiles_of_the_first_values_and_then_stay():
    table = train_binned_model(0, WARM_UP).describe("x")
    assert table.counts.sum(axis=1).tolist() == [WARM_UP / BINS] * BINS
    assert train_binned_model(0, None).describe("x").edges.tolist() == table.edges.tolist()


def test_a_very_common_value_gets_a_bin_to_itself():
    model = NaiveBayes({"x": "binned"})
    model.learn_many(np.where(PRICES < 2, 0, PRICES), LABELS)
    table = model.describe("x")
    assert (table.edges[0], table.distinct) == (0, BINS)


@pytest.mark.parametrize("half_life", [None, 20])
@pytest.mark.parametrize(("cut", "end"), [(0, 2000), (100, 300), (700, 1400), (2000, 2500)])
def test_bins_merge_as_one_pass_while_a_side_is_warming_up(cut, end, half_life):
    model = train_binned_model(0, cut, half_life=half_life)
    model.merge(train_binned_model(cut, end, half_life=half_life))
    assert_alike(model, train_binned_model(0, end, half_life=half_life), PROBES)


def test_a_model_still_warming_up_takes_the_fixed_edges_of_the_other():
    model, other = train_binned_model(0, 100), train_binned_model(100, 2000)
    model.merge(other)
    assert_alike(model, train_binned_model(0, 2000, edges={"x": other.describe("x").edges}), PROBES)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: train_binned_model(2000, None), "different bin edges for 'x'"),
        (lambda: train_binned_model(0, 5, edges={"x": [1]}), "different bin edges for 'x'"),
        (lambda: train_binned_model(0, 5, half_life=9), "differ in half_life"),
        (lambda: NaiveBayes({"x": "gaussian"}), "binned in one model and gaussian"),
        (lambda: NaiveBayes({"z": "gaussian"}), "only the other model has the feature 'z'"),
        (lambda: train_model(NaiveBayes(), [({}, "third")]), "max_classes = 2"),
    ],
)
def test_a_rejected_merge_changes_nothing(make, message):
    model = train_binned_model(0, 2000, max_classes=2)
    before = model.to_bytes()
    with pytest.raises(BadModel, match=message):
        model.merge(make())
    assert model.to_bytes() == before


def test_a_rejected_merge_adds_no_feature():
    model = NaiveBayes()
    model.merge(train_binned_model(0, 2000))
    with pytest.raises(BadModel):
        model.merge(NaiveBayes({"z": "gaussian", "x": "binned"}, edges={"x": [1]}))
    assert model.kinds == {"x": "binned"}


def test_features_match_by_name():
    first, second = generate_mixed_events(40, seed=1), generate_mixed_events(40, seed=2)
    fewer = {name: FEATURES[name] for name in ("title", "colour", "size")}
    model = train_model(NaiveBayes(FEATURES, half_life=9), first)
    model.merge(train_model(NaiveBayes(fewer, half_life=9), second))
    seen = [({name: x.get(name) for name in fewer}, y, w) for x, y, w in second]
    assert_alike(model, train_model(NaiveBayes(FEATURES, half_life=9), first + seen))


def test_a_model_can_merge_itself():
    events = generate_mixed_events(40)
    model = train_model(NaiveBayes(FEATURES), events)
    model.merge(model)
    assert_alike(model, train_model(NaiveBayes(FEATURES), events * 2))


def test_the_class_limit():
    model = train_model(NaiveBayes(max_classes=2), [({"x": 1}, "a")])
    with pytest.raises(BadEvent, match=r"row 1: .*max_classes = 2.*not an id"):
        model.learn_many(pd.DataFrame({"x": [1, 2]}), ["b", "c"])
    model.learn_one({"x": 1}, "b")
    with pytest.raises(BadEvent) as raised:
        model.learn_one({"x": 1, "new": 2}, "c")
    assert raised.value.reason == "class_limit"
    assert (model.class_counts, list(model.kinds)) == ({"a": 1, "b": 1}, ["x"])


@pytest.mark.parametrize("kind", ["categorical", "multinomial", "bernoulli", "complement"])
def test_symbols_stop_at_the_limit_and_the_overflow_is_counted(kind):
    def train_limited_model(events):
        limit = "max_categories" if kind == "categorical" else "max_vocabulary"
        return train_model(NaiveBayes({"x": kind, "z": kind}, **{limit: 10}), events)

    events = [({"x": f"id{n % 30}", "z": "same"}, "ab"[n % 2], 2) for n in range(60)]
    single_pass, merged = train_limited_model(events), train_limited_model(events[:5])
    merged.merge(train_limited_model(events[5:10]))
    merged.merge(train_limited_model(events[10:30]))
    merged.merge(train_limited_model(events[30:]))
    for model in (single_pass, merged, NaiveBayes.from_bytes(merged.to_bytes())):
        table = model.describe("x")
        assert 7 <= table.distinct <= 10
        assert table.counts.sum() + table.overflow == 120
        assert model.describe("z").overflow == 0
        assert "id29" in table.values
        expected = train_model(
            NaiveBayes({"x": kind}),
            [
                ({"x": value}, label, count)
                for value, counts in zip(table.values, table.counts, strict=True)
                for label, count in zip(model.classes, counts, strict=True)
            ]
            # Bernoulli's totals are events, which eviction does not reduce.
            + [
                ({"x": ""}, label, count)
                for label, count in zip(
                    model.classes, table.totals - table.counts.sum(axis=0), strict=True
                )
            ],
        )
        for value in ("id29", "id0"):
            actual_terms, expected_terms = (
                {
                    label: terms["features"]["x"]
                    for label, terms in item.explain_one({"x": value}).items()
                }
                for item in (model, expected)
            )
            assert actual_terms == approx(expected_terms)


def test_memory_stops_growing_at_the_limit():
    model, sizes = NaiveBayes({"x": "categorical"}, max_categories=100), set()
    for batch_index in range(3):
        model.learn_many(np.arange(5000).reshape(-1, 1) + 5000 * batch_index, ["a"] * 5000)
        arrays = vars(model._engine.get_statistics("x")).values()
        sizes.add(sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)))
    assert len(sizes) == 1
    assert model.describe("x").overflow == 14_900
