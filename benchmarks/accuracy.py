"""Test-then-train accuracy and log loss, as the Markdown tables of docs/adaptive.md.

uv run python -m benchmarks.accuracy DIRECTORY [TABLE ...]

docs/adaptive.md lists the files that DIRECTORY must contain. The peers take several minutes.
"""

import argparse
from copy import deepcopy
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peers.accuracy import score_lightgbm, score_vowpal_wabbit
from benchmarks.reporting import print_header, print_row
from stream_nb import NaiveBayes
from stream_nb.model import LEARN, SCORE, WARM_UP, Steps, build_batch, to_label_column
from stream_nb.serialization import deserialize_content, serialize_content
from stream_nb.sources.files import infer_features, open_table

LABEL_COLUMNS = {
    "electricity": "class",
    "covertype_prefix": "Cover_Type",
    "adult": "income",
    "mushroom": "class",
    "spambase": "class",
    "letter": "target",
    "weather": "rain",
    "bank_marketing": "y",
    "nursery": "target",
}
HELD_OUT_NAMES = ("weather", "bank_marketing", "nursery")  # Never tune on these.
LABEL_DELAY = 100
MIN_PROBABILITY = 1e-6


def read_dataset(path, label):
    """Returns the features, the labels, and the kinds that `replay` would infer."""
    with open_table(str(path)) as table:
        kinds = infer_features(table, label).features
        numeric = [name for name, kind in kinds.items() if kind == "gaussian"]
        frame = pl.concat(chunk.frame for chunk in table.iter_chunks(numeric, [*kinds, label]))
    return frame.select(list(kinds)), frame[label], kinds


def shuffle_dataset(X, y, kinds):
    order = np.random.RandomState(0).permutation(len(y))
    return X[order], y[order], kinds


def build_labelled_batch(model, X, y):
    batch = build_batch(model.learner.schema, X.to_dict(), len(y), {})
    return batch.with_labels(to_label_column(y))


def score_stream(model, X, y, delay=0):
    """Returns, per event, whether the prediction was correct, and the label's probability (NaN
    without a posterior). A label is learned after `delay` more events have been scored."""
    rows, batch = np.arange(len(y)), build_labelled_batch(model, X, y)
    if delay:
        order = np.argsort(np.concatenate([rows, rows + delay]), kind="stable")
        steps = Steps(np.tile(rows, 2)[order], np.repeat([SCORE, LEARN], len(y))[order])
        no_evidence = np.empty((0, 0, 0), np.uint8)
        predictions = model.learner.process_batch(batch, steps, evidence=no_evidence)
    else:
        predictions = model.learner.process_batch(batch, SCORE | LEARN)
    expected = np.array([*map(model.classes.index, batch.labels.values)])[batch.labels.codes]
    return predictions.get_predicted_indices() == expected, predictions.posteriors[rows, expected]


def compute_metrics(is_correct, label_probabilities):
    """Returns the accuracy in percent and the log loss, of the events that have a posterior."""
    is_scored = ~np.isnan(label_probabilities)
    losses = -np.log(np.maximum(label_probabilities[is_scored], MIN_PROBABILITY))
    return 100 * is_correct[is_scored].mean(), losses.mean()


def evaluate_model(X, y, kinds, delay=0, **options):
    model = NaiveBayes(kinds, **{"adaptive": True} | options)
    return compute_metrics(*score_stream(model, X, y, delay))


def evaluate_peer(score, X, y, kinds, delay):
    labels = to_label_column(y).codes
    posteriors, labels = score(X, labels, kinds, delay)[delay + 1 :], labels[delay + 1 :]
    label_probabilities = posteriors[np.arange(len(labels)), labels]
    return compute_metrics(posteriors.argmax(axis=1) == labels, label_probabilities)


def evaluate_three_workers(X, y, kinds, merge_interval):
    """Once the bin edges are final, each worker processes a third of the events, and merges the
    others' deltas after every `merge_interval` of its own events."""
    initial_model = NaiveBayes(kinds, adaptive=True)
    results = [score_stream(initial_model, X[:WARM_UP], y[:WARM_UP])]
    workers = [deepcopy(initial_model) for _ in range(3)]
    for worker in workers:
        worker.learner.start_delta()
    for start in range(WARM_UP, len(y) - 2, 3 * merge_interval):
        deltas = []
        for index, worker in enumerate(workers):
            rows = slice(start + index, start + 3 * merge_interval, 3)
            results.append(score_stream(worker, X[rows], y[rows]))
            deltas.append(serialize_content(worker.learner.take_delta()))
        for receiver, sender in permutations(range(3), 2):
            workers[receiver].learner.merge_delta(deserialize_content(deltas[sender]), 0.5)
    return compute_metrics(*np.hstack(results))


def add_copies(X, y, kinds, name, copies=10):
    copy_names = [f"{name} {index}" for index in range(copies)]
    extended = X.with_columns(pl.col(name).alias(copy_name) for copy_name in copy_names)
    return extended, y, kinds | dict.fromkeys(copy_names, kinds[name])


def print_metrics(title, datasets, evaluators):
    """Prints a column per evaluator, and the means of the tuning, held-out and all data sets."""
    print_header(title, "Data", *evaluators)
    results = {}
    for name, dataset in datasets.items():
        results[name] = [evaluate(*dataset) for evaluate in evaluators.values()]
        print_row(name, *format_metrics(results[name]))
    tuning_names = [name for name in results if name not in HELD_OUT_NAMES]
    for group, names in (("tuning", tuning_names), ("held out", HELD_OUT_NAMES), ("all", results)):
        print_row(f"mean, {group}", *format_metrics(np.mean([results[n] for n in names], axis=0)))


def format_metrics(row):
    return [f"{accuracy:.1f} / {loss:.3f}" for accuracy, loss in row]


def report_late_labels(datasets):
    evaluators = {
        "Plain": lambda *dataset: evaluate_model(*dataset, LABEL_DELAY, adaptive=False),
        "No interactions": lambda *dataset: evaluate_model(
            *dataset, LABEL_DELAY, interactions=False
        ),
        "Adaptive": lambda *dataset: evaluate_model(*dataset, LABEL_DELAY),
    }
    print_metrics(f"Labels {LABEL_DELAY} events late", datasets, evaluators)


def report_peers(datasets):
    evaluators = {
        "LightGBM": lambda *dataset: evaluate_peer(score_lightgbm, *dataset, LABEL_DELAY),
        "Vowpal Wabbit": lambda *dataset: evaluate_peer(score_vowpal_wabbit, *dataset, LABEL_DELAY),
    }
    print_metrics(f"Peers, with labels {LABEL_DELAY} events late", datasets, evaluators)


def report_workers(datasets):
    evaluators = {
        "In order, one": evaluate_model,
        "In order, three": lambda *dataset: evaluate_three_workers(*dataset, 1000),
        "Shuffled, one": lambda *dataset: evaluate_model(*shuffle_dataset(*dataset)),
        "Shuffled, three": lambda *dataset: evaluate_three_workers(
            *shuffle_dataset(*dataset), 1000
        ),
    }
    print_metrics("One worker and three, with labels known at once", datasets, evaluators)


def report_permuted_labels(datasets):
    print_header("Labels permuted at random", "Data", "Accuracy", "Majority class")
    for name, (X, y, kinds) in datasets.items():
        accuracy, _ = evaluate_model(X, y.shuffle(seed=1), kinds)
        print_row(name, f"{accuracy:.2f}", f"{100 * y.unique_counts().max() / len(y):.2f}")


TABLES = {
    "late": report_late_labels,
    "peers": report_peers,
    "workers": report_workers,
    "permuted": report_permuted_labels,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    arguments = parser.parse_args()
    datasets = {
        name: read_dataset(arguments.directory / f"{name}.csv.gz", label)
        for name, label in LABEL_COLUMNS.items()
    }
    datasets["spambase"] = shuffle_dataset(*datasets["spambase"])  # The file is sorted by label.
    for name in arguments.tables or TABLES:
        TABLES[name](datasets)


if __name__ == "__main__":
    main()
