"""`serve`: the latency of single requests, and the throughput of lists beside river."""

import itertools
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
from confluent_kafka import Producer

from benchmarks.cluster import START_TIMEOUT_SECONDS, encode_rows, run_cluster
from benchmarks.local_paths import STREAM_NB, get_api_workloads
from benchmarks.processes import (
    STREAM_NB_COMMAND,
    MeasuredProcess,
    build_module_command,
    run_process,
)
from benchmarks.reporting import format_number, measure_medians, print_header, print_row
from benchmarks.service import WORKLOAD, build_run_command, read_cpu_seconds

REQUESTS_PER_SECOND, LIST_LENGTH = 500, 100
TRAINING_ROW_COUNT, REQUEST_ROW_COUNT = 5_000, 1_000
LABELS_PER_SEND, SEND_INTERVAL_SECONDS = 50, 0.05
LABEL_PROBE_COUNT = 10


class HttpClient:
    """One persistent connection. An HTTP library would take more CPU time than the server."""

    def __init__(self, url):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def post(self, body, accepted_statuses=(200,)):
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        self._socket.sendall(head % len(body) + body)
        status, length = int(self._reader.readline().split()[1]), 0
        while line := self._reader.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        content = self._reader.read(length)
        if status not in accepted_statuses:
            raise RuntimeError(f"the server answered {status}: {content}")
        return content

    def close(self):
        self._reader.close()
        self._socket.close()


@contextmanager
def run_server(*command):
    """The command prints its URL when it listens."""
    with MeasuredProcess(*command) as server:
        while server.is_running() and not (match := re.search(r"http\S+\n", server.read_stdout())):
            time.sleep(0.1)
        with closing(HttpClient(match[0].strip())) as client:
            yield server, client


def generate_bodies(workload):
    table = workload.generate_table(TRAINING_ROW_COUNT + REQUEST_ROW_COUNT)
    return encode_rows(table.tail(REQUEST_ROW_COUNT).drop("id", "y"))


def measure_single_requests(server, client, bodies, seconds):
    """Returns the 99th percentile, the median and the CPU time, in milliseconds. A request that
    waits for the previous response is timed from when it was due."""
    client.post(bodies[0])
    latencies = np.zeros(round(REQUESTS_PER_SECOND * seconds))
    started_at, initial_cpu_seconds = time.perf_counter(), read_cpu_seconds(server)
    for index in range(len(latencies)):
        sent_at = started_at + index / REQUESTS_PER_SECOND
        if (delay := sent_at - time.perf_counter()) > 0:
            time.sleep(delay)
            sent_at = time.perf_counter()
        client.post(bodies[index % len(bodies)])
        latencies[index] = time.perf_counter() - sent_at
    cpu_seconds = (read_cpu_seconds(server) - initial_cpu_seconds) / len(latencies)
    return tuple(1000 * value for value in (*np.percentile(latencies, [99, 50]), cpu_seconds))


def measure_lists(server, client, bodies, seconds):
    """Returns the events per second, and the CPU milliseconds per request."""
    lists = [
        b"[%b]" % b",".join(batch) for batch in itertools.batched(bodies, LIST_LENGTH, strict=True)
    ]
    client.post(lists[0])
    started_at, initial_cpu_seconds, count = time.perf_counter(), read_cpu_seconds(server), 0
    while (elapsed := time.perf_counter() - started_at) < seconds:
        client.post(lists[count % len(lists)])
        count += 1
    cpu_seconds = read_cpu_seconds(server) - initial_cpu_seconds
    return count * LIST_LENGTH / elapsed, 1000 * cpu_seconds / count


def format_latencies(p99, median, cpu_time):
    return f"{median:.2f} ms; 99% within {p99:.2f} ms ({cpu_time:.2f} ms of CPU)"


def report_serving(options):
    print_header(
        "`serve` of a model file",
        "Workload",
        f"Single requests at {REQUESTS_PER_SECOND}/s",
        f"Events/s in lists of {LIST_LENGTH}",
        "river",
        "Ratio",
    )
    for workload in get_api_workloads(options):
        report_model_file(options, workload)
    if WORKLOAD in options.workloads and not options.contenders:
        report_live_model(options)


def report_model_file(options, workload):
    directory, bodies = options.temporary_directory, generate_bodies(workload)
    events_path, model_path = directory / "training.csv", directory / "served.nb"
    workload.generate_table(TRAINING_ROW_COUNT).write_csv(events_path)
    settings_path = workload.write_settings(directory)
    run_process(
        *STREAM_NB_COMMAND, "replay", events_path, "-c", settings_path, "--save", model_path
    )
    with (
        run_server(*STREAM_NB_COMMAND, "serve", model_path, "--port", 0) as ours,
        run_server(
            *build_module_command("peers.server", workload.name, TRAINING_ROW_COUNT)
        ) as peer,
    ):
        servers = {STREAM_NB: ours, "river": peer}
        results = measure_medians(
            lambda name: measure_lists(*servers[name], bodies, options.seconds / 3),
            list(servers),
            options.round_count,
        )
        latencies = measure_single_requests(*ours, bodies, options.seconds)
    rates = [
        f"{format_number(rate)} ({cpu:.2f} ms of CPU a list)" for rate, cpu in results.values()
    ]
    ratio = format_number(results[STREAM_NB][0] / results["river"][0])
    print_row(workload.name, format_latencies(*latencies), *rates, f"**{ratio}x**")


def report_live_model(options):
    print_header(f"`serve` of a live model, {WORKLOAD.name}", "What", "Measured")
    bodies = generate_bodies(WORKLOAD)
    labelled = encode_rows(WORKLOAD.generate_table(LABELS_PER_SEND))
    with run_cluster(options) as cluster:
        topic, output = cluster.create_topic(), cluster.create_topic()
        producer, sent_count = Producer({"bootstrap.servers": cluster.address}), 0

        def send_events(messages):
            nonlocal sent_count
            for message in messages:
                producer.produce(topic, message)
            producer.flush()
            sent_count += len(messages)

        def send_for(seconds):
            for _ in range(round(seconds / SEND_INTERVAL_SECONDS)):
                send_events(labelled)
                time.sleep(SEND_INTERVAL_SECONDS)

        def measure_label_delay():
            started_at = time.monotonic()
            send_events(labelled[:1])
            while b'"learned":%d,' % sent_count not in client.post(bodies[0], (200, 503)):
                if time.monotonic() - started_at > START_TIMEOUT_SECONDS:
                    raise TimeoutError(f"the served model lacks some of {sent_count} events")
                time.sleep(0.01)
            return time.monotonic() - started_at

        settings_path = cluster.write_settings(WORKLOAD, topic, output)
        with (
            MeasuredProcess(*build_run_command(cluster, WORKLOAD, topic, output)),
            run_server(*STREAM_NB_COMMAND, "serve", "-c", settings_path, "--port", 0) as served,
            ThreadPoolExecutor(1) as executor,
        ):
            server, client = served
            for _ in range(2):  # Until both processes have started, and then merged a delta.
                send_events(labelled)
                measure_label_delay()
            sending = executor.submit(send_for, options.seconds)
            latencies = measure_single_requests(server, client, bodies, options.seconds)
            sending.result()
            delays = [measure_label_delay() for _ in range(LABEL_PROBE_COUNT)]
        producer.close()
    title = f"Single requests at {REQUESTS_PER_SECOND}/s, while a worker learns 1,000 events/s"
    print_row(title, format_latencies(*latencies))
    print_row(
        "From a label to a response", f"{np.median(delays):.2f} s; at most {max(delays):.2f} s"
    )
