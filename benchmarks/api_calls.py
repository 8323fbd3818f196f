"""Times the Python API: python -m benchmarks.api_calls WORKLOAD BATCH_SIZE SECONDS CONTENDER...

A BATCH_SIZE of 1 means `predict_proba_one` and `learn_one`. The contenders run in interleaved
rounds on one core, for SECONDS each. Prints the median events per second of each.
"""

import os
import sys
import time
from itertools import batched, cycle

import numpy as np
import polars as pl

from benchmarks.peers.learners import BATCH_LEARNERS, create_river_model
from benchmarks.peers.readers import PolarsReader
from benchmarks.workloads import WORKLOADS

ROUND_SECONDS = 0.05
EVENTS_PER_STEP = 10


def create_model(workload):
    from stream_nb import NaiveBayes

    return NaiveBayes(workload.features, **workload.options)


def iter_event_steps(contender, workload):
    """Each step yields the number of events that it processed."""
    model = create_river_model(workload) if contender == "river" else create_model(workload)
    table = workload.generate_table(20_000 if workload.number_count < 100 else 2_000)
    events = list(zip(table.drop("id", "y").to_dicts(), table["y"], strict=True))
    for x, y in events[:200]:
        model.learn_one(x, y)
    for step_events in cycle(batched(events, EVENTS_PER_STEP, strict=True)):
        for x, y in step_events:
            model.predict_proba_one(x)
            model.learn_one(x, y)
        yield EVENTS_PER_STEP


def iter_batch_steps(contender, workload, batch_size):
    """Every contender gets integer labels, and numpy arrays or, with strings, a polars table."""
    table = workload.generate_table(max(workload.row_count // 4 // batch_size, 1) * batch_size)
    frames, reader = list(table.iter_slices(batch_size)), PolarsReader(workload)
    is_numeric = len(workload.features) == workload.number_count
    if contender in BATCH_LEARNERS:
        learner = BATCH_LEARNERS[contender](workload)
        for batch in cycle(map(reader.to_columns, frames) if is_numeric else frames):
            learner.test_then_train(batch if is_numeric else reader.to_columns(batch))
            yield batch_size
    else:
        model = create_model(workload)
        features = [frame.select(pl.exclude("id", "y")) for frame in frames]
        inputs = [frame.to_numpy(order="c") for frame in features] if is_numeric else features
        labels = [reader.to_columns(frame).labels for frame in frames]
        for X, y in cycle(zip(inputs, labels, strict=True)):
            model.test_then_train(X, y)
            yield batch_size


def measure_rate(steps):
    started_at, event_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started_at) < ROUND_SECONDS:
        event_count += next(steps)
    return event_count / elapsed


def main(workload, batch_size, seconds, contenders):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    generators = [
        iter_event_steps(name, workload)
        if batch_size == 1
        else iter_batch_steps(name, workload, batch_size)
        for name in contenders
    ]
    for steps in generators * 2:  # Imports and compiles.
        next(steps)
    rounds, deadline = [], time.perf_counter() + seconds * len(generators)
    while not rounds or time.perf_counter() < deadline:
        rounds.append([measure_rate(steps) for steps in generators])
    print(*np.median(rounds, axis=0))


if __name__ == "__main__":
    main(WORKLOADS[sys.argv[1]], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
