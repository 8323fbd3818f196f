"""`run` and topic `replay`, beside the peers, the bare copy and another installation."""

import subprocess
from functools import partial
from pathlib import Path

from benchmarks.cluster import run_cluster
from benchmarks.processes import STREAM_NB_COMMAND, build_module_command, run_process
from benchmarks.reporting import (
    COMPARISON_COLUMNS,
    PEER_TITLES,
    Measurement,
    measure_medians,
    print_comparison,
    print_header,
)
from stream_nb.kafka.jars import copy_dependencies

CLIENTS = ("kafka-python", "confluent")
ROW_TITLES = {client: f"`run` on {client}" for client in CLIENTS}
ROW_TITLES |= {"replay": "`replay`, whole process"}
BASELINES = [f"baseline-{client}" for client in CLIENTS]
CONTENDERS = [*ROW_TITLES, *BASELINES, *PEER_TITLES, "copy"]
TOPIC_SIZE_FACTOR = 7
WARM_UP_ROUNDS = 5
STREAMS_SOURCE_DIRECTORY = Path(__file__).parent / "peers" / "streams"


def select_contenders(options, workload):
    if workload.has_registry:
        return options.select_contenders([*ROW_TITLES, "sklearn"])
    default_names = [*ROW_TITLES, *(BASELINES if options.baseline else []), "sklearn", "river"]
    # MOA's NaiveBayes has no tokenizer, and this peer has no join.
    default_names += [] if workload.word_count or workload.has_late_labels else ["streams"]
    if workload.is_headline:
        return options.select_contenders([*default_names, "copy", "quix"])
    return options.select_contenders([*default_names, "copy"], ["quix"])


def report_topics(options):
    print_header("Kafka", *COMPARISON_COLUMNS)
    with run_cluster(options) as cluster:
        for workload in options.workloads:
            row_count = options.scale_count(TOPIC_SIZE_FACTOR * workload.row_count)
            topic = cluster.prepare_input(workload, row_count)
            measure = partial(measure_contender, options, cluster, workload, topic, row_count)
            names = select_contenders(options, workload)
            if workload is options.workloads[0]:
                # Otherwise the first contender would pay for the broker's JIT compilation.
                for name in [*CLIENTS] * WARM_UP_ROUNDS:
                    measure(name)
            results = measure_medians(measure, names, options.round_count)
            references = {name: results[name] for name in names if name not in ROW_TITLES}
            for name in filter(ROW_TITLES.__contains__, names):
                title = f"{workload.name}: {ROW_TITLES[name]}"
                print_comparison(title, workload, results[name], references)


def measure_contender(options, cluster, workload, topic, row_count, name):
    if name == "replay":
        replay = (*STREAM_NB_COMMAND, "replay", "-c", cluster.write_settings(workload, topic, "_"))
        run_process(*replay, "--to", 2_000)  # Compiles.
        process = run_process(*replay)
        return Measurement(row_count / process.seconds, process.megabytes)

    def build_command(output):
        if (client := name.removeprefix("baseline-")) in CLIENTS:
            executable = [options.baseline] if name in BASELINES else STREAM_NB_COMMAND
            settings_path = cluster.write_settings(workload, topic, output, client=client)
            return (*executable, "run", "-c", settings_path)
        connection = (cluster.address, topic, output)
        connection += (cluster.registry_url,) if workload.has_registry else ()
        if name == "streams":
            return build_streams_command(options, workload, *connection)
        python = {"python": install_quix(options.data_directory)} if name == "quix" else {}
        return build_module_command("peers.topics", name, workload.name, *connection, **python)

    time_limit = options.seconds * (2 if name == "streams" else 1)  # For the JIT's warm-up.
    return cluster.measure_throughput(name, build_command, workload, row_count, time_limit)


def build_streams_command(options, workload, *connection):
    build_directory = options.data_directory / "streams"
    class_path = f"{build_directory}/*:{build_directory}"
    if not (build_directory / "StreamsMoa.class").exists():
        copy_dependencies(STREAMS_SOURCE_DIRECTORY / "pom.xml", build_directory)
    javac = ["javac", "--release", "25", "-cp", class_path, "-d", build_directory]
    subprocess.run([*javac, STREAMS_SOURCE_DIRECTORY / "StreamsMoa.java"], check=True)
    shape = (workload.number_count, workload.category_count, workload.cardinality)
    arguments = (*connection, options.temporary_directory, *shape, workload.class_count)
    return ("java", "-XX:+UseParallelGC", "-cp", class_path, "StreamsMoa", *arguments)


def install_quix(directory):
    """Returns the Python of a separate environment: Quix Streams pins an older confluent-kafka."""
    python = directory / "quix" / "bin" / "python"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", python.parents[1]], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python]
    subprocess.run([*install, "quixstreams", "river", "polars", "msgspec"], check=True)
    return python
