from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from stream_nb import NaiveBayes
from stream_nb.cli import app
from tests.support.models import create_mixed_model, generate_mixed_events, train_model


@pytest.fixture
def inspect_model(tmp_path):
    def run_inspect(model, *options):
        model.save(tmp_path / "model")
        result = CliRunner().invoke(app, ["inspect", str(tmp_path / "model"), *options])
        assert result.exit_code == 0, result.output
        return [" ".join(line.split()) for line in result.stdout.split("\n")]

    return run_inspect


@pytest.mark.parametrize(
    ("alpha", "likelihood"),
    [(0, "Overcast 0/5 = 0.000 4/9 = 0.444"), (1, "Overcast 1/8 = 0.125 5/12 = 0.417")],
)
def test_golf_tables(inspect_model, alpha, likelihood):
    golf, model = (
        pl.read_csv(Path(__file__).parents[1] / "configs/golf.csv"),
        NaiveBayes(None, alpha),
    )
    model.learn_many(golf.drop("Play"), golf["Play"])
    expected = {"Yes 9 9/14 = 0.643", "Frequency No Yes All", "Sunny 2 3 5", "Total 5 9 14"}
    assert {*expected, likelihood} <= set(inspect_model(model))


def test_numbers_bins_tokens_and_overflow(inspect_model):
    kinds = {"n": "gaussian", "b": "binned", "t": "bernoulli", "c": "complement"}
    model = NaiveBayes(kinds, edges={"b": [5]}, max_vocabulary=3)
    model.learn_one({"n": 1, "b": 1, "t": "rare often", "c": "aa aa bb"}, "a")
    model.learn_one({"n": 5, "b": 9, "t": "often other lost gone"}, "a")
    model.learn_one({"c": "bb"}, "b")
    lines = inspect_model(model, "--top", "1")
    assert {
        "Mean 3 - 3",
        "Deviation 2 - 2",
        "(-inf, 5] 1 0 1",
        "t (bernoulli, the commonest 1 of 3)",
        "often 3/4 = 0.750 1/2 = 0.500",
        "Likelihood not a not b",
        "aa 1/3 = 0.333 3/5 = 0.600",
        "Overflow: max_vocabulary = 3 is reached; 2 occurrences of other values were left out.",
    } <= set(lines)
    assert "rare" not in "".join(lines)


def test_markup_and_control_characters_are_escaped(inspect_model):
    model = train_model(NaiveBayes(), [({"[red]f[/red]": "\x1b[2J:smile:"}, "[/x]\n\u202e")])
    output = "\n".join(inspect_model(model))
    assert all(text in output for text in ("[red]f[/red]", r"\x1b[2J:smile:", r"[/x]\n\u202e"))
    assert "\x1b" not in output


@pytest.mark.parametrize("count", [0, 1, 200])
@pytest.mark.parametrize("options", [{}, {"half_life": 9, "prior": "uniform", "alpha": 0}])
def test_any_model_can_be_shown(inspect_model, count, options):
    model = train_model(create_mixed_model(**options), generate_mixed_events(count, weighted=True))
    lines = inspect_model(model)
    assert lines[0].startswith(f"{model.learned} events learned")
    assert "nan" not in " ".join(lines).split()


def test_a_file_that_is_no_model():
    result = CliRunner().invoke(app, ["inspect", __file__])
    assert result.exit_code == 1
    assert "it was not written by stream-nb" in result.stderr


def test_the_tokens_that_point_to_each_class_are_listed(inspect_model):
    model = NaiveBayes({"text": "multinomial"})
    for index in range(60):
        model.learn_one({"text": f"the the prize once{index}" + " claim" * (index % 2)}, "spam")
        model.learn_one({"text": "the the lunch tomorrow"}, "ham")
    assert {"Points to spam: prize, claim", "Points to ham: lunch, tomorrow"} <= set(
        inspect_model(model)
    )
