import json
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

from stream_nb import BadEvent, NaiveBayes, StreamNBError, UsageError
from stream_nb.cli import app
from stream_nb.crosscheck.checker import WHOLE_MODEL, CrossChecker
from stream_nb.crosscheck.runner import iter_events
from stream_nb.kafka.clients import create_client
from stream_nb.model import build_batch, to_label_column
from tests.support.broker import create_unique_settings
from tests.support.models import FEATURES, create_mixed_model, generate_mixed_events, train_model

GOLF = str(Path(__file__).parents[2] / "configs/golf.csv")
EVENTS = [(x, y) for x, y, _ in generate_mixed_events(300)]
RIVER_KINDS = {"gaussian", "categorical", "multinomial", "bernoulli", "complement"}


def run_checker(features=FEATURES, events=EVENTS, **arguments):
    checker = CrossChecker(features, **arguments)
    for x, y in events:
        checker.check_event(x, y)
    return checker.finish()


@pytest.mark.parametrize("alpha", [1, 0.05, 0])
def test_every_kind_and_their_mix_pass(alpha):
    result = run_checker(options={"alpha": alpha})
    assert result.passed
    assert result.kinds.keys() == {*RIVER_KINDS, WHOLE_MODEL}
    assert all(
        kind.compared_count > 290 and kind.no_cause_count > 0 for kind in result.kinds.values()
    )


def find_failing_kinds(create_model):
    result = run_checker(create_model=create_model)
    assert not result.passed
    return {kind for kind, comparison in result.kinds.items() if not comparison.passed}


def test_wrong_smoothing_fails():
    failed_kinds = find_failing_kinds(
        lambda kinds, alpha, **kwargs: NaiveBayes(kinds, alpha + 1e-3, **kwargs)
    )
    assert failed_kinds == {*RIVER_KINDS, WHOLE_MODEL} - {"gaussian"}


def test_a_wrong_variance_fails():
    assert find_failing_kinds(lambda *args, **kwargs: NaiveBayes(*args, ddof=1, **kwargs)) == {
        "gaussian",
        WHOLE_MODEL,
    }


def test_slightly_wrong_statistics_fail_although_the_posteriors_pass():
    class Perturbed(NaiveBayes):
        def learn_one(self, x, y):
            super().learn_one(x | {"size": x.get("size", float("nan")) * (1 + 1e-8)}, y)

    result = run_checker(create_model=Perturbed)
    assert (
        result.kinds["gaussian"].posterior_difference < 1e-6 and result.kinds["categorical"].passed
    )
    assert not result.kinds["gaussian"].passed


def test_splitting_text_wrongly_fails():
    class SplitsAtHyphens(NaiveBayes):
        def learn_one(self, x, y):
            text = x.get("tags")
            super().learn_one(x | {"tags": text.replace("-", " ")} if type(text) is str else x, y)

    assert find_failing_kinds(SplitsAtHyphens) == {"bernoulli", WHOLE_MODEL}


@pytest.mark.parametrize(
    "corrupt", [lambda posterior: dict.fromkeys(posterior, float("nan")), lambda _: {}]
)
def test_posteriors_that_are_nan_or_empty_fail(corrupt):
    class Corrupted(NaiveBayes):
        def predict_proba_one(self, x):
            return corrupt(super().predict_proba_one(x))

    assert find_failing_kinds(Corrupted) == {*RIVER_KINDS, WHOLE_MODEL}


def test_a_difference_from_river_with_no_cause_fails(monkeypatch):
    monkeypatch.setattr("river.naive_bayes.CategoricalNB.p_feature_given_class", lambda *_: 0.5)
    assert find_failing_kinds(NaiveBayes) == {"categorical", WHOLE_MODEL}


def build_events(**values):
    return [
        ({"x": value}, label) for label, class_values in values.items() for value in class_values
    ]


@pytest.mark.parametrize(
    ("kind", "alpha", "events", "query", "cause"),
    [
        ("gaussian", 1, build_events(a=[1, 2, 3] * 2, b=[11, 12, 13]), 18, "epsilon"),
        ("gaussian", 1, build_events(a=[1, 2, 3] * 2, b=[11, 12, 13]), 1e4, "epsilon"),
        ("gaussian", 1, build_events(a=[0, 0, 0], b=[4, 5, 6]), 0, "zero_variance"),
        ("gaussian", 1, build_events(a=[1, 2], b=[None]), 1.5, "never_had"),
        ("multinomial", 1, build_events(a=["hi hi"] * 9, b=["buy"]), "new words", "unseen"),
        ("categorical", 0, build_events(a=["p"], b=["q"]), "p", "zero_probability"),
    ],
)
def test_a_deliberate_difference_passes_and_is_named(kind, alpha, events, query, cause):
    before, after = (
        run_checker({"x": kind}, events + extra, options={"alpha": alpha}).kinds[kind]
        for extra in ([], [({"x": query}, None)])
    )
    assert after.passed
    assert cause in after.causes - before.causes


def test_features_and_options_that_river_lacks_are_listed():
    result = run_checker(options={"half_life": 9, "ddof": 1, "adaptive": True, "max_vocabulary": 2})
    assert result.passed
    expected = ["'price'", "ddof = 1", "half_life = 9", "adaptive = True", "max_vocabulary = 2"]
    assert all(name in notice for name, notice in zip(expected, result.not_checked, strict=True))
    with pytest.raises(UsageError, match="nothing to check"):
        CrossChecker({"price": "binned"})


def test_a_bad_event_is_learned_by_neither_side():
    result = run_checker(
        events=[*EVENTS[:9], ({"size": 1e200, "colour": "new"}, "z"), *EVENTS[9:40]]
    )
    assert (result.passed, result.event_count, result.rejected_count) == (True, 41, 1)


def test_nothing_to_compare_is_not_a_pass():
    with pytest.raises(StreamNBError, match="nothing to compare"):
        run_checker(events=[(x, None) for x, _ in EVENTS])


def test_the_class_limit_stops_the_check():
    with pytest.raises(BadEvent, match="max_classes = 2"):
        run_checker(options={"max_classes": 2})


def test_river_learns_outliers_and_long_values_in_bounded_form():
    document = "Zz " * 12_000 + "end"
    outliers = {"size": -999999999, "title": document, "body": {"zz": 1e9}, "colour": "é" * 200}
    tags = [f"tag{index}" for index in range(10_001)]
    events = [*EVENTS[:100], (outliers | {"tags": tags}, "a"), *EVENTS[100:130]]
    result = run_checker(events=events)
    assert (result.passed, result.to_json()["bounded"]) == (True, 4)


def test_a_batch_converts_back_to_its_events():
    schema = create_mixed_model().learner.schema
    columns = {name: [x.get(name) for x, _ in EVENTS] for name in FEATURES}
    batch = build_batch(schema, columns, len(EVENTS), {}).with_labels(
        to_label_column([y for _, y in EVENTS])
    )
    rebuilt = train_model(create_mixed_model(), iter_events(batch, schema))
    assert rebuilt.to_bytes() == train_model(create_mixed_model(), EVENTS).to_bytes()


def run_crosscheck(*arguments):
    return CliRunner().invoke(app, ["crosscheck", *map(str, arguments)])


def write_settings(directory, extra=""):
    features = "\n".join(f'{name} = "{kind}"' for name, kind in FEATURES.items())
    path = directory / "settings.toml"
    path.write_text(f'[features]\n{features}\n[events]\nlabel = "y"\nid = "id"\n{extra}')
    return path


def test_the_command_on_golf():
    result = run_crosscheck(GOLF, "--label", "Play")
    assert result.exit_code == 0, result.output
    assert "14 events, 0 rejected" in result.stdout
    assert "no class has seen" in result.stdout


def test_the_command_fails_a_broken_model(monkeypatch):
    learn = NaiveBayes.learn_one
    monkeypatch.setattr(NaiveBayes, "learn_one", lambda model, x, y: learn(model, x, y, 1.001))
    result = run_crosscheck(GOLF, "--label", "Play")
    assert (result.exit_code, "FAIL" in result.stdout) == (1, True)


def test_a_prefix_of_a_file_with_settings(tmp_path):
    lines = [json.dumps(x | {"y": y, "w": 2}) for x, y in EVENTS]
    lines[3] = lines[70] = '{"size": "large"}'
    settings = write_settings(tmp_path, 'weight = "w"\n[model]\nhalf_life = 5')
    (tmp_path / "events").write_text("\n".join(lines))
    result = run_crosscheck(tmp_path / "events", "-c", settings, "--limit", 50, "--json")
    output = json.loads(result.stdout)
    assert (result.exit_code, output["events"], output["rejected"]) == (0, 50, 1)
    assert output["kinds"].keys() == {*RIVER_KINDS, WHOLE_MODEL}
    assert all(word in str(output["not_checked"]) for word in ("binned", "half_life", "weights"))


@pytest.mark.parametrize("late", [False, True])
def test_a_topic(tmp_path, broker, late):
    kafka = create_unique_settings(broker, "confluent")
    labels = f"{kafka.input}.labels"
    with closing(create_client(kafka).create_admin()) as admin:
        for topic in (kafka.input, labels):
            admin.create(topic, 1, {})
    producer = Producer({"bootstrap.servers": broker})
    for n, (x, y) in enumerate(EVENTS[:60]):
        event, label, timestamp = x | {"id": n}, {"id": n, "y": y or "a"}, 1_700_000_000_000 + n
        producer.produce(
            kafka.input, json.dumps(event if late else event | label), timestamp=timestamp
        )
        producer.produce(labels, json.dumps(label), timestamp=timestamp + 5)
    assert producer.flush(30) == 0
    names = {"bootstrap_servers": broker, "group": kafka.group, "input": kafka.input}
    names |= {"output": kafka.output} | ({"labels": labels} if late else {})
    section = "[kafka]\n" + "".join(f'{name} = "{value}"\n' for name, value in names.items())
    bounds = [] if late else ["--from", 10, "--to", 50]
    result = run_crosscheck("-c", write_settings(tmp_path, section), "--json", *bounds)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["kinds"][WHOLE_MODEL]["compared"] == (59 if late else 39)


def test_river_follows_the_removal_of_a_first_value():
    (first_event, label), *later_events = EVENTS[:100]
    result = run_checker(events=[(first_event | {"size": -999999999}, label), *later_events])
    assert (result.passed, result.to_json()["bounded"]) == (True, 1)
