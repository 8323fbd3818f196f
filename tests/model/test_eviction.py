"""No table stays full, and memory follows what was counted."""

import numpy as np
import pytest

from stream_nb import BadEvent, NaiveBayes
from tests.support.models import assert_alike, train_model


def count_array_bytes(model, feature):
    arrays = vars(model._engine.get_statistics(feature)).values()
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


@pytest.mark.parametrize("half_life", [None, 300])
@pytest.mark.parametrize("kind", ["categorical", "multinomial", "bernoulli", "complement"])
def test_a_new_frequent_value_is_learned_after_ids_fill_the_table(kind, half_life):
    model = NaiveBayes({"x": kind}, half_life=half_life, max_categories=200, max_vocabulary=200)
    ids = [({"x": f"order{index}"}, ["ham", "spam"][index % 2]) for index in range(3000)]
    train_model(model, ids[:1000])
    for index, event in enumerate(ids[1000:]):
        train_model(
            model, [event, ({"x": "crypto"}, "spam") if index % 2 else ({"x": "lunch"}, "ham")]
        )
    assert model.predict_proba_one({"x": "crypto"})["spam"] > 0.99
    assert model.describe("x").distinct <= 200


def test_values_that_were_frequent_are_evicted_once_they_have_decayed():
    model = NaiveBayes({"x": "categorical"}, half_life=5, max_categories=8)
    train_model(model, [({"x": "old"}, "a")] * 100 + [({"x": f"new{n}"}, "a") for n in range(100)])
    assert "old" not in model.describe("x").values


def test_unlearned_values_free_their_memory():
    model, sizes = train_model(NaiveBayes({"x": "bernoulli"}), [({"x": "kept"}, "a")]), []
    for start in range(0, 20_000, 1000):
        X = np.array([[f"id{index}"] for index in range(start, start + 1000)], object)
        model.learn_many(X, ["a"] * 1000)
        model.unlearn_many(X, ["a"] * 1000)
        sizes.append(count_array_bytes(model, "x"))
    assert sizes[-1] <= 2 * sizes[0]
    assert model.describe("x").values == ["kept"]


@pytest.mark.parametrize("kind", ["categorical", "multinomial"])
def test_a_long_value_is_cut_at_a_character(kind):
    model = train_model(
        NaiveBayes({"x": kind}), [({"x": "x" + "ж" * 5000}, "a"), ({"x": "no"}, "b")]
    )
    assert model.describe("x").values == ["x" + "ж" * 127, "no"]
    assert NaiveBayes.from_bytes(model.to_bytes()).predict_one({"x": "x" + "ж" * 5000}) == "a"


def create_text_model(event_count):
    model = NaiveBayes({"x": "multinomial"})
    X = np.array([[f"word{n // 2} common kind{n % 2}"] for n in range(event_count)], object)
    model.learn_many(X, ["ham", "spam"] * (event_count // 2))
    return model


def test_stray_labels_do_not_multiply_memory_and_give_way_to_a_real_class():
    model = create_text_model(40_000)
    size = count_array_bytes(model, "x")
    replica = NaiveBayes.from_bytes(model.to_bytes())
    model.learner.start_delta()
    model.learn_many(np.array([["common word7"]] * 998, object), [f"id{n}" for n in range(998)])
    assert count_array_bytes(model, "x") < 3 * size
    train_model(model, [({"x": "invoice"}, "real")] * 2)
    assert model.classes == ["ham", "spam", "real"]
    replica.learner.merge_delta(model.learner.take_delta())
    assert_alike(replica, model, [({"x": "invoice common"}, None, 1)])


def test_where_all_labels_are_ids_only_a_recurring_label_evicts_them():
    model = train_model(NaiveBayes(max_classes=50), [({"x": 1.0}, f"id{n}") for n in range(50)])
    for label in ("id50", "id51", "real", "real"):
        with pytest.raises(BadEvent, match="max_classes = 50"):
            model.learn_one({"x": 1.0}, label)
    model.learn_many(np.ones((1, 1)), ["real"])
    assert model.classes == ["real"]
