"""Fits and scores a large sparse matrix: python -m benchmarks.sparse CONTENDER CLASS_COUNT

Prints rows per second. `python -m benchmarks sparse` runs both contenders and prints the table.
"""

import sys
import timeit

import numpy as np
from scipy import sparse

from benchmarks.processes import build_module_command, run_process
from benchmarks.reporting import format_number, print_header, print_row

ROW_COUNT, COLUMN_COUNT, ENTRIES_PER_ROW = 100_000, 1_000_000, 50


def report_sparse(options):
    title = f"Fitting and scoring a sparse matrix of {ROW_COUNT:,} by {COLUMN_COUNT:,}, in rows/s"
    print_header(title, "Classes", "stream-nb", "MB", "scikit-learn", "MB")
    for class_count in (2, 20):
        cells = []
        for contender in ("stream-nb", "sklearn"):
            process = run_process(*build_module_command("sparse", contender, class_count))
            cells += [format_number(float(process.read_stdout())), round(process.megabytes)]
        print_row(class_count, *cells)


def measure_rate(contender, class_count):
    if contender == "sklearn":
        from sklearn.naive_bayes import MultinomialNB as Classifier
    else:
        from stream_nb.sklearn import NaiveBayesClassifier as Classifier

    random = np.random.default_rng(0)
    columns = random.integers(COLUMN_COUNT, size=ROW_COUNT * ENTRIES_PER_ROW, dtype=np.int32)
    starts = np.arange(ROW_COUNT + 1, dtype=np.int32) * ENTRIES_PER_ROW
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), (ROW_COUNT, COLUMN_COUNT))
    X.sum_duplicates()
    y = random.integers(class_count, size=ROW_COUNT)
    seconds = timeit.repeat(lambda: Classifier().fit(X, y).predict_proba(X), number=1, repeat=5)
    return ROW_COUNT / min(seconds)


if __name__ == "__main__":
    print(measure_rate(sys.argv[1], int(sys.argv[2])))
