"""The cost of single calls, of a large vocabulary, and of start-up."""

import os
import time
import timeit
from functools import partial

import numpy as np
import polars as pl

import stream_nb
from benchmarks.processes import STREAM_NB_COMMAND, run_process
from benchmarks.reporting import format_number, print_header, print_row
from benchmarks.workloads import WORKLOADS

GOLF_COMMAND = (*STREAM_NB_COMMAND, "replay", "configs/golf.csv", "--label", "Play")


def report_costs(options):
    report_presets()
    report_vocabulary_costs(options)
    report_startup(options)


def measure_microseconds(function, argument_tuples):
    def call_for_each():
        for arguments in argument_tuples:
            function(*arguments)

    return min(timeit.repeat(call_for_each, number=1, repeat=3)) / len(argument_tuples) * 1e6


def report_presets():
    from river import feature_extraction, naive_bayes

    columns = ("Class", "Score and learn", "river", "Ratio", "`learn_one`", "river")
    print_header("Presets, in µs per event", *columns)
    count_words = feature_extraction.BagOfWords("text").transform_one
    for name, workload_name, transform in (
        ("GaussianNB", "8 numbers", dict),
        ("CategoricalNB", "10 categories, 3 classes", dict),
        *(
            (f"{kind}NB", "15 words, multinomial", count_words)
            for kind in ("Multinomial", "Bernoulli", "Complement")
        ),
    ):
        table = WORKLOADS[workload_name].generate_table(200)
        features = list(map(transform, table.drop("id", "y").to_dicts()))
        events = list(zip(features, table["y"], strict=True))
        learn_costs, total_costs = [], []
        for model in (getattr(library, name)() for library in (stream_nb, naive_bayes)):
            learn_costs.append(measure_microseconds(model.learn_one, events))
            score_cost = measure_microseconds(model.predict_proba_one, [(x,) for x in features])
            total_costs.append(learn_costs[-1] + score_cost)
        total_cost, river_cost = total_costs
        totals = (f"{total_cost:.1f}", f"{river_cost:.0f}", f"**{river_cost / total_cost:.0f}x**")
        print_row(name, *totals, *(f"{cost:.1f}" for cost in learn_costs))


def report_vocabulary_costs(options):
    """Values are drawn uniformly, which causes far more cache misses than real text does."""
    sizes, event_count = (1_000, options.scale_count(1_000_000)), options.scale_count(50_000)
    columns = ("Kind", "In a batch, µs", "One at a time, µs")
    print_header(f"Cost per event at {sizes[0]:,} and at {sizes[1]:,} values", *columns)
    for kind in ("categorical", "multinomial", "bernoulli", "complement"):
        costs = [measure_event_costs(kind, size, event_count) for size in sizes]
        pairs = zip(*costs, strict=True)
        print_row(kind, *(f"{a:.2f} to {b:.2f} (**{b / a:.1f}x**)" for a, b in pairs))


def measure_event_costs(kind, vocabulary_size, event_count):
    """Returns the µs per event in a batch, and one at a time."""
    rng, word_count = np.random.default_rng(0), 1 if kind == "categorical" else 10

    def build_events(codes):
        words = ("w" + pl.Series(codes + 10**6).cast(pl.String)).reshape((-1, word_count))
        return pl.DataFrame({"x": words.arr.join(" ")}), rng.integers(2, size=len(words))

    model = stream_nb.NaiveBayes({"x": kind})
    model.learn_many(*build_events(np.arange(vocabulary_size // word_count * word_count)))
    (X, labels), *batches = (
        build_events(rng.integers(vocabulary_size, size=event_count * word_count)) for _ in range(6)
    )
    batch_seconds = min(
        timeit.timeit(partial(model.test_then_train, *batch), number=1) for batch in batches
    )
    model.learn_one({"x": "w"}, 0)
    started_at = time.perf_counter()
    for x, y in zip(X.iter_rows(named=True), labels.tolist(), strict=True):
        model.predict_proba_one(x)
        model.learn_one(x, y)
    single_seconds = time.perf_counter() - started_at
    return batch_seconds / event_count * 1e6, single_seconds / event_count * 1e6


def report_startup(options):
    print_header("Start-up and memory", "What", "Measured")
    directory = options.temporary_directory

    def measure_seconds(*command):
        return min(run_process(*command).seconds for _ in range(3))

    print_row("`stream-nb --help`", f"{measure_seconds(*STREAM_NB_COMMAND, '--help'):.2f} s")
    print_row("The golf file, once compiled", f"{measure_seconds(*GOLF_COMMAND):.2f} s")
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(directory / "empty-cache")}
    cold_start = run_process(*GOLF_COMMAND, env=empty_cache)
    print_row("The golf file, compiling first", f"{cold_start.seconds:.1f} s")

    table = WORKLOADS["8 numbers"].generate_table(options.scale_count(5_000_000)).drop("id")
    table.write_csv(path := directory / "long.csv")
    replay = (*STREAM_NB_COMMAND, "replay", path, "--label", "y")
    short_run = run_process(*replay)
    with path.open("ab") as file:
        for _ in range(9):
            table.write_csv(file, include_header=False)
    long_run = run_process(*replay)
    path.unlink()
    sizes = f"{format_number(len(table))} and {format_number(10 * len(table))}"
    print_row(
        f"Peak memory of `replay` at {sizes} rows",
        f"{short_run.megabytes:.0f} and {long_run.megabytes:.0f} MB",
    )
