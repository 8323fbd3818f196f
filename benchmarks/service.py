"""One worker in operation: latency, idle CPU, overheads, and memory over a long run."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.cluster import encode_rows, run_cluster
from benchmarks.processes import STREAM_NB_COMMAND, MeasuredProcess, run_process
from benchmarks.reporting import format_number, measure_medians, print_header, print_row
from benchmarks.topic_to_topic import CLIENTS, TOPIC_SIZE_FACTOR, WARM_UP_ROUNDS
from benchmarks.workloads import WORKLOADS

WORKLOAD = WORKLOADS["8 numbers"]
EVENTS_PER_SECOND, EVENTS_PER_SEND = 10_000, 50
NO_MONITORING_SCRIPT = """
from unittest.mock import patch
from stream_nb.cli import app
from stream_nb.monitoring.monitor import Monitor

def skip_call(*_):
    return []

with patch.multiple(Monitor, observe=skip_call, close_window=skip_call, on_commit=skip_call):
    app()
"""


def report_service(options):
    """With --contender, reports only the latency and the idle CPU of those clients."""
    print_header("One worker, 8 numbers", "What", "Measured")
    with run_cluster(options) as cluster:
        for client in options.select_contenders(CLIENTS):
            report_latency_and_idle_cpu(options, cluster, client)
        if not options.contenders:
            report_overheads(options, cluster)
            report_long_run(options, cluster)


def build_run_command(cluster, workload, topic, output, executable=STREAM_NB_COMMAND, **kafka):
    return (*executable, "run", "-c", cluster.write_settings(workload, topic, output, **kafka))


def report_latency_and_idle_cpu(options, cluster, client):
    topic, output = cluster.create_topic(), cluster.create_topic()
    command = build_run_command(cluster, WORKLOAD, topic, output, client=client)
    with MeasuredProcess(*command) as worker:
        latencies = measure_latencies(cluster.address, topic, output, worker, options.seconds)
        median, p99 = np.percentile(latencies * 1000, [50, 99])
        print_row(
            f"Latency at 10,000 events/s, {client}", f"{median:.0f} ms; 99% within {p99:.0f} ms"
        )
        time.sleep(options.seconds / 3)
        initial_cpu_seconds = read_cpu_seconds(worker)
        time.sleep(options.seconds)
        utilization = (read_cpu_seconds(worker) - initial_cpu_seconds) / options.seconds
        print_row(f"Idle, {client}", f"{utilization:.1%} of a core")


def measure_latencies(address, topic, output, worker, seconds):
    """Returns each event's seconds from `produce` until its posterior is readable."""
    messages = encode_rows(WORKLOAD.generate_table(round(EVENTS_PER_SECOND * seconds)))
    send_times, receive_times = np.zeros((2, len(messages)))
    producer = Producer({"bootstrap.servers": address})

    def send_messages():
        started_at = time.monotonic()
        for start in range(0, len(messages), EVENTS_PER_SEND):
            time.sleep(max(started_at + start / EVENTS_PER_SECOND - time.monotonic(), 0))
            send_times[start : start + EVENTS_PER_SEND] = time.monotonic()
            for message in messages[start : start + EVENTS_PER_SEND]:
                producer.produce(topic, message)
            producer.poll(0)

    config = {"bootstrap.servers": address, "group.id": f"{output}-reader"}
    with closing(Consumer(config)) as consumer, ThreadPoolExecutor(1) as executor:
        consumer.assign([TopicPartition(output, 0, 0)])
        producer.produce(topic, messages[0])
        while worker.is_running() and consumer.poll(0.5) is None:
            pass
        sending = executor.submit(send_messages)
        while worker.is_running() and not receive_times[-1]:
            records, now = consumer.consume(10_000, 0.005), time.monotonic()
            receive_times[[msgspec.json.decode(record.value())["id"] for record in records]] = now
            if sending.done():
                sending.result()
    producer.flush()
    return receive_times - send_times


def read_cpu_seconds(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def report_overheads(options, cluster):
    variants = {
        "default": (WORKLOAD, STREAM_NB_COMMAND),
        "unmonitored": (WORKLOAD, (sys.executable, "-c", NO_MONITORING_SCRIPT)),
        "bad messages": (WORKLOADS["8 numbers, 1% bad"], STREAM_NB_COMMAND),
    }

    def measure_variant(name):
        workload, executable = variants[name]
        row_count = options.scale_count(TOPIC_SIZE_FACTOR * workload.row_count)
        topic = cluster.prepare_input(workload, row_count)
        build_command = partial(
            build_run_command, cluster, workload, topic, executable=executable, client=CLIENTS[0]
        )
        return cluster.measure_throughput(name, build_command, workload, row_count, options.seconds)

    for _ in range(2 * WARM_UP_ROUNDS):  # For the broker's JIT compilation.
        measure_variant("default")
    results = measure_medians(measure_variant, variants, options.round_count)
    default_rate, unmonitored_rate, bad_input_rate = (result.rate for result in results.values())
    print_row("Throughput with monitoring, against none", f"{default_rate / unmonitored_rate:.0%}")
    print_row(
        "Throughput with 1% bad messages, against none", f"{bad_input_rate / default_rate:.0%}"
    )


def report_long_run(options, cluster):
    topic, table = cluster.create_topic(), WORKLOAD.generate_table(options.scale_count(1_000_000))
    command = (
        *build_run_command(cluster, WORKLOAD, topic, cluster.create_topic(), client=CLIENTS[0]),
        "--until-end",
    )
    seconds, megabytes = [], []
    for tables in ([table[: len(table) // 10]], [table], [table] * 9):
        for rows in tables:
            cluster.produce_table(WORKLOAD, rows, topic)
        megabytes.append(run_process(*command).megabytes)
        seconds.append(min(run_process(*command).seconds for _ in range(3)))
    tenth, once, nine_times, total = (format_number(n * len(table)) for n in (0.1, 1, 9, 10))
    print_row(
        f"Peak memory over {once} and over {nine_times} more events",
        f"{megabytes[1]:.0f} and {megabytes[2]:.0f} MB",
    )
    print_row(
        f"Start to exit after {tenth} and {total} events",
        f"{seconds[0]:.2f} and {seconds[2]:.2f} s",
    )
