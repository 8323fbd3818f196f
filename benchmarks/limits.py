"""A worker at its limits: a distant broker, a quota, many waiting events and ever-new words."""

import dataclasses
import resource
import time
from functools import partial

import numpy as np
import polars as pl

from benchmarks.cluster import BenchmarkCluster, run_cluster
from benchmarks.processes import MeasuredProcess, run_process
from benchmarks.reporting import format_number, print_header, print_row
from benchmarks.service import WORKLOAD, build_run_command
from benchmarks.topic_to_topic import CLIENTS
from stream_nb import NaiveBayes
from tests.support.limits import run_distant_broker, set_produce_quota

ROUND_TRIP_SECONDS, QUOTA_BYTES_PER_SECOND = 0.2, 250_000
QUOTA_WINDOW_SECONDS = 12  # Kafka averages over this long, so a client starts with a burst.
LONG_RUN_EVENTS, TABLE_ROWS = 20_000_000, 1_000_000
TEXT_BATCH_ROWS, COMMON_WORDS = 50_000, 4


def report_network(options):
    print_header("A slow network, 8 numbers", "What", "Measured")
    directory, row_count = options.temporary_directory, options.scale_count(2 * TABLE_ROWS)
    with run_distant_broker(directory / "distant", ROUND_TRIP_SECONDS) as (broker, far_address):
        cluster = BenchmarkCluster(broker.address, directory, None)
        topic = cluster.prepare_input(WORKLOAD, row_count)
        for client in options.select_contenders(CLIENTS):
            build_command = partial(build_run_command, cluster, WORKLOAD, topic, client=client)
            build_distant_command = partial(build_command, bootstrap_servers=far_address)
            result = cluster.measure_throughput(
                client, build_distant_command, WORKLOAD, row_count, 2 * options.seconds
            )
            print_row(f"A round trip of 200 ms, {client}", f"{format_number(result.rate)} events/s")
            share = measure_quota_share(cluster, broker, build_command)
            print_row(f"A quota of 250 kB/s, {client}", f"{share:.0%} of it is used")


def measure_quota_share(cluster, broker, build_command):
    output = cluster.create_topic()
    set_produce_quota(broker.address, output, QUOTA_BYTES_PER_SECOND)

    def count_written_bytes():
        return sum(path.stat().st_size for path in broker.data_dir.glob(f"topics/{output}*/*.log"))

    with MeasuredProcess(*build_command(output, options={"client.id": output})) as worker:
        while worker.is_running() and not cluster.count_committed(output, 1):
            time.sleep(0.1)
        time.sleep(QUOTA_WINDOW_SECONDS)
        seconds, initial_bytes = 2 * QUOTA_WINDOW_SECONDS, count_written_bytes()
        time.sleep(seconds)
        return (count_written_bytes() - initial_bytes) / seconds / QUOTA_BYTES_PER_SECOND


def report_waiting_events(options):
    print_header("Events that wait for labels, 8 numbers", "What", "Measured")
    workload = dataclasses.replace(WORKLOAD, has_late_labels=True)
    table = WORKLOAD.generate_table(options.scale_count(TABLE_ROWS))
    with run_cluster(options) as cluster:
        topic = cluster.create_topic()
        cluster.create_topic(f"{topic}.labels")
        command = (
            *build_run_command(cluster, workload, topic, cluster.create_topic(), client=CLIENTS[0]),
            "--until-end",
        )
        cluster.produce_table(WORKLOAD, table, topic)  # Labelled, so that posteriors are stored.
        first_run, table_count = run_process(*command), LONG_RUN_EVENTS // TABLE_ROWS
        for index in range(1, table_count):
            ids = pl.col("id") + index * len(table)
            cluster.produce_table(WORKLOAD, table.with_columns(ids).drop("y"), topic)
        long_run, restart = (run_process(*command) for _ in range(2))
        cluster.delete_topics("temporary-")
    added_bytes = (long_run.megabytes - first_run.megabytes) * 2**20
    print_row(f"{table_count * len(table):,} events", f"{long_run.megabytes:.0f} MB")
    print_row("Each further event", f"{added_bytes / len(table) / (table_count - 1):.0f} bytes")
    print_row("A restart", f"{restart.seconds:.0f} s, {restart.megabytes:.0f} MB")


def report_vocabulary(options):
    """Run it as the only section, since it reports this process's peak memory."""
    print_header("Text with a new word in every event", "Events", "Accuracy", "MB")
    model, rng = NaiveBayes({"text": "multinomial"}), np.random.default_rng(0)
    batch_count = options.scale_count(LONG_RUN_EVENTS) // TEXT_BATCH_ROWS
    for index in range(1, batch_count + 1):
        labels = rng.integers(2, size=TEXT_BATCH_ROWS)
        words = [*(rng.integers(1_000, size=(COMMON_WORDS, len(labels))) + 400 * labels)]
        words.append(10**9 + index * len(labels) + np.arange(len(labels)))
        text = pl.DataFrame(words).select(text=pl.concat_str(pl.all(), separator=" "))
        if index in (batch_count // 20, batch_count // 2, batch_count):
            accuracy = np.mean(np.asarray(model.predict_many(text)) == labels)
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print_row(f"{index * len(labels):,}", f"{accuracy:.1%}", f"{megabytes:.0f}")
        model.learn_many(text, labels)
    data, started_at = model.to_bytes(), time.perf_counter()
    NaiveBayes.from_bytes(data)
    print(f"\nThe final model loads in {time.perf_counter() - started_at:.1f} s.")
