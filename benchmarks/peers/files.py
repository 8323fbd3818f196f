"""Test-then-train on a file: python -m benchmarks.peers.files PEER WORKLOAD PATH SIZE SECONDS

Stops after SECONDS. Prints the number of rows processed, and the rows per second.
"""

import sys
import time

import polars as pl

from benchmarks.peers.learners import BATCH_LEARNERS
from benchmarks.peers.readers import PolarsReader
from benchmarks.workloads import WORKLOADS


def main(peer, workload, path, batch_size, time_limit):
    learner, reader = BATCH_LEARNERS[peer](workload), PolarsReader(workload)
    started_at, row_count, correct_count = time.perf_counter(), 0, 0
    is_csv = path.endswith(".csv")
    query = pl.scan_csv(path, schema=reader.schema) if is_csv else pl.scan_parquet(path)
    for frame in query.collect_batches(chunk_size=batch_size):
        columns = reader.to_columns(frame)
        correct_count += (learner.test_then_train(columns).argmax(axis=1) == columns.labels).sum()
        row_count += len(frame)
        if time.perf_counter() - started_at > time_limit:
            break
    print(row_count, row_count / (time.perf_counter() - started_at))
    print(f"accuracy {correct_count / row_count:.3f}", file=sys.stderr)


if __name__ == "__main__":
    peer, name, path, batch_size, time_limit = sys.argv[1:]
    main(peer, WORKLOADS[name], path, int(batch_size), float(time_limit))
