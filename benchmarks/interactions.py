"""Adaptive mode beside Vowpal Wabbit with `-q ::`: python -m benchmarks.interactions WORKLOAD ROWS

Prints the events per second of each of CONTENDERS. All score each event and then learn it, in
interleaved rounds. Vowpal Wabbit's examples are formatted beforehand.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from benchmarks.peers.accuracy import create_vowpal_wabbit, format_examples
from benchmarks.processes import build_module_command, run_process
from benchmarks.reporting import format_number, print_header, print_row
from benchmarks.workloads import WORKLOADS
from stream_nb import NaiveBayes

WORKLOAD_NAMES = ("8 numbers", "20 numbers, 5 classes")
CONTENDERS = ("stream-nb", "`predict` and `learn`", "Its own file loop")
ROW_COUNT, ROUND_COUNT = 50_000, 3


def report_interactions(options):
    print_header("Adaptive mode beside Vowpal Wabbit with `-q ::`", "Workload", *CONTENDERS)
    for name in WORKLOAD_NAMES:
        command = build_module_command("interactions", name, options.scale_count(ROW_COUNT))
        rate, *peer_rates = map(float, run_process(*command).read_stdout().split())
        cells = [
            f"{format_number(peer)} (**{format_number(rate / peer)}x**)" for peer in peer_rates
        ]
        print_row(name, format_number(rate), *cells)


def measure_rates(workload, row_count, directory):
    table, class_count = workload.generate_table(row_count), workload.class_count
    X, labels = table.drop("id", "y"), table["y"].rank("dense").to_numpy()
    examples = format_examples(X, workload.features)
    labelled = [f"{label} {example}" for label, example in zip(labels, examples, strict=True)]
    (path := directory / "examples.vw").write_text("\n".join(labelled))

    def run_stream_nb():
        NaiveBayes(workload.features, adaptive=True).test_then_train(X, labels)

    def run_calls():
        model = create_vowpal_wabbit(class_count)
        for example, labelled_example in zip(examples, labelled, strict=True):
            model.predict(example)
            model.learn(labelled_example)

    def run_file_loop():
        create_vowpal_wabbit(class_count, "-d", path, "-p", directory / "posteriors").finish()

    run_stream_nb()  # Compiles.
    runs = (run_stream_nb, run_calls, run_file_loop)
    seconds = [[timeit.timeit(run, number=1) for run in runs] for _ in range(ROUND_COUNT)]
    return row_count / np.median(seconds, axis=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(*measure_rates(WORKLOADS[sys.argv[1]], int(sys.argv[2]), Path(directory)))
