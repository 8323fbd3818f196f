"""Compatibility with river."""

import pandas as pd
import pytest
from pytest import approx
from river import checks, compose, datasets, evaluate, metrics, naive_bayes, preprocessing
from river.feature_extraction import BagOfWords

import stream_nb

PRESETS = ["GaussianNB", "CategoricalNB", "MultinomialNB", "BernoulliNB", "ComplementNB"]
DOCUMENTS = [
    ("Cheap pills, cheap watches", "spam"),
    ("Lunch at noon? Bring the notes", "ham"),
    ("The notes from lunch", "ham"),
    ("Win cheap lunch vouchers", "spam"),
    ("Noon is fine", "ham"),
]
PHISHING = [({name: v + 1 for name, v in x.items()}, y) for x, y in datasets.Phishing().take(300)]


@pytest.mark.parametrize("name", ["NaiveBayes", *PRESETS])
def test_rivers_estimator_checks(name):
    model = getattr(stream_nb, name)()
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in PRESETS),
        *((name, {"alpha": 0.3}) for name in PRESETS[1:]),
        ("BernoulliNB", {"true_threshold": 1.5}),
    ],
)
def test_a_preset_gives_what_river_gives(name, arguments):
    model, reference = (getattr(package, name)(**arguments) for package in (stream_nb, naive_bayes))
    assert model._get_params() == reference._get_params()
    for x, y in PHISHING:
        model.learn_one(x, y)
        reference.learn_one(x, y)
    assert model.class_counts == reference.class_counts
    assert model.p_class(True) == approx(reference.p_class(True))
    for x, _ in PHISHING[:50]:
        assert model.predict_proba_one(x) == approx(reference.predict_proba_one(x), abs=1e-6)
        assert model.joint_log_likelihood(x) == approx(reference.joint_log_likelihood(x), abs=1e-2)
    if hasattr(reference, "p_feature_given_class"):
        known, unknown = [("https", 2.0), ("https", 9)], ["https", "unheard"]
        for query in known if name == "CategoricalNB" else zip(unknown):
            expected = reference.p_feature_given_class(*query, True)
            assert model.p_feature_given_class(*query, True) == approx(expected)


@pytest.mark.parametrize("threshold", [0, -1])
def test_bernoulli_takes_negative_values(threshold):
    rows = [{"a": -2, "b": 0}, {"a": 1, "b": -0.5}, {"a": 0, "b": -3}]
    model, reference = stream_nb.BernoulliNB(1, threshold), naive_bayes.BernoulliNB(1, threshold)
    model.learn_many(pd.DataFrame(rows), list("xyx"))
    for x, y in zip(rows, "xyx", strict=True):
        reference.learn_one(x, y)
    for x in rows:
        assert model.predict_proba_one(x) == approx(reference.predict_proba_one(x))


@pytest.mark.parametrize("name", PRESETS[2:])
def test_text_pipelines_one_at_a_time_and_in_batches(name):
    single, batched = (BagOfWords() | getattr(stream_nb, name)() for _ in range(2))
    reference = BagOfWords() | getattr(naive_bayes, name)()
    for text, label in DOCUMENTS:
        single.learn_one(text, label)
        reference.learn_one(text, label)
    texts, labels = map(pd.Series, zip(*DOCUMENTS, strict=True))
    batched.learn_many(texts[:2], labels[:2])
    batched.learn_many(texts[2:], labels[2:])
    for text, row in zip(texts, batched.predict_proba_many(texts).to_dict("records"), strict=True):
        assert row == approx(reference.predict_proba_one(text))
        assert row == approx(single.predict_proba_one(text))
    assert batched.predict_many(texts).tolist() == labels.tolist()


def test_progressive_validation():
    def measure_accuracy(model):
        pipeline = compose.Pipeline(preprocessing.StandardScaler(), model)
        return evaluate.progressive_val_score(datasets.Phishing(), pipeline, metrics.Accuracy())

    assert (
        measure_accuracy(stream_nb.GaussianNB()).get()
        > measure_accuracy(naive_bayes.GaussianNB()).get() - 0.01
    )


def test_a_clone_is_untrained_without_include_attributes():
    model = stream_nb.MultinomialNB(alpha=0.5)
    model.learn_one({"a": 1, "b": 2}, "y")
    assert (model.n_terms, model.classes_) == (2, ["y"])
    assert (model.clone().alpha, model.clone().classes) == (0.5, [])
    assert model.clone(include_attributes=True).to_bytes() == model.to_bytes()


@pytest.mark.parametrize("name", PRESETS)
def test_columns_attributes_and_batch_scores_are_rivers(name):
    model, reference = (getattr(package, name)() for package in (stream_nb, naive_bayes))
    X = pd.DataFrame([x for x, _ in PHISHING[:60]]).astype(pd.SparseDtype(float, 0))
    for estimator in (model, reference):
        estimator.learn_many(X[:30], pd.Series(["spam", "ham"] * 15))
        estimator.learn_many(X[30:], pd.Series(["work", "ham", "bills"] * 10))
    assert model.class_counts.most_common() == reference.class_counts.most_common()
    for method in ("predict_proba_many", "joint_log_likelihood_many"):
        actual, expected = (getattr(estimator, method)(X) for estimator in (model, reference))
        assert list(actual.columns) == list(expected.columns)
        if name != "GaussianNB":  # Some of these variances are 0.
            assert actual.to_numpy() == approx(expected.to_numpy(), abs=1e-4)
    if name == "GaussianNB":
        actual, expected = (item.gaussians["ham"]["https"] for item in (model, reference))
        assert (actual.n_samples, actual(1.5)) == approx((expected.n_samples, expected(1.5)))
        return
    expected_priors = {label: reference.p_class(label) for label in reference.class_counts}
    assert model.p_class_many().iloc[0].to_dict() == approx(expected_priors)
    if name == "CategoricalNB":
        assert model.feature_counts["https"][2.0] == reference.feature_counts["https"][2.0]
        return
    for attribute in vars(reference).keys() & {"feature_counts", "feature_totals", "class_totals"}:
        assert getattr(model, attribute) == getattr(reference, attribute)
    assert model.feature_counts["unheard"]["ham"] == 0


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_takes_the_options_of_naive_bayes(name):
    options = {"half_life": 1, "adaptive": True}
    model = getattr(stream_nb, name)(**options)
    for label in ["old", "old", "new"]:
        model.learn_one({"a": 1}, label)
    assert model.class_counts == {"old": 0.75, "new": 1.0}
    for duplicate in (model.clone(), stream_nb.NaiveBayes.from_bytes(model.to_bytes())):
        assert duplicate._get_params().items() >= options.items()


def test_assigned_arguments_give_what_river_gives():
    model, reference = stream_nb.BernoulliNB(), naive_bayes.BernoulliNB()
    for estimator in (model, reference):
        for x, y in PHISHING:
            estimator.learn_one({name: value - 1 for name, value in x.items()}, y)
        estimator.alpha, estimator.true_threshold = 100, 1.5
    x, _ = PHISHING[0]
    assert model.predict_proba_one(x) == approx(reference.predict_proba_one(x))
