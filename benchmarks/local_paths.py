"""Single events, batches and files, beside the peers."""

from benchmarks.processes import STREAM_NB_COMMAND, build_module_command, run_process
from benchmarks.reporting import (
    COMPARISON_COLUMNS,
    Measurement,
    format_number,
    get_fastest,
    measure_medians,
    print_comparison,
    print_header,
)
from benchmarks.workloads import LABEL_DELAY

STREAM_NB = "stream-nb"
SMALL_FILE_ROW_COUNT = 2_000
FILE_SIZE_FACTOR = 15


def get_api_workloads(options):
    return [w for w in options.workloads if not (w.has_late_labels or w.is_topic_only)]


def measure_api_calls(workload, batch_size, seconds, contenders):
    def run_contenders(seconds, *names):
        arguments = (workload.name, batch_size, seconds, *names)
        return run_process(*build_module_command("api_calls", *arguments))

    rates = map(float, run_contenders(seconds, *contenders).read_stdout().split())
    # Memory is per process, so each contender also runs alone.
    return {
        name: Measurement(rate, run_contenders(0, name).megabytes)
        for name, rate in zip(contenders, rates, strict=True)
    }


def report_single_events(options):
    print_header("One event at a time", *COMPARISON_COLUMNS)
    contenders = [STREAM_NB, *options.select_contenders(["river"])]
    for workload in get_api_workloads(options):
        results = measure_api_calls(workload, 1, options.seconds / 3, contenders)
        print_comparison(workload.name, workload, results.pop(STREAM_NB), results)


def report_batches(options):
    print_header("`test_then_train`", *COMPARISON_COLUMNS)
    peers = options.select_contenders(["sklearn", "river"])
    for workload in get_api_workloads(options):
        seconds = options.seconds / len(workload.batch_sizes) / 2
        for size in workload.batch_sizes:
            results = measure_api_calls(workload, size, seconds, [STREAM_NB, *peers])
            title = f"{workload.name}, {format_number(size)} rows a call"
            print_comparison(title, workload, results.pop(STREAM_NB), results)


def report_files(options):
    print_header("`replay` of a file, whole process", *COMPARISON_COLUMNS)
    workloads = [workload for workload in options.workloads if not workload.is_topic_only]
    for workload in workloads:
        row_count = options.scale_count(FILE_SIZE_FACTOR * workload.row_count)
        for file_format in ("csv", "parquet"):
            report_file(options, workload, row_count, file_format)
    for workload in workloads[:1]:
        report_file(options, workload, SMALL_FILE_ROW_COUNT, "csv")


def report_file(options, workload, row_count, file_format):
    directory = options.temporary_directory
    path, sample_path = directory / f"events.{file_format}", directory / f"sample.{file_format}"
    for output_path, count in ((path, row_count), (sample_path, SMALL_FILE_ROW_COUNT)):
        getattr(workload.generate_table(count), f"write_{file_format}")(output_path)
    executables = {STREAM_NB: STREAM_NB_COMMAND}
    executables |= {"baseline": [options.baseline]} if options.baseline else {}
    replay = ["replay", "-c", workload.write_settings(directory)]
    replay += ["--label-delay", LABEL_DELAY] if workload.has_late_labels else []

    def measure_peer(name, batch_size, time_limit):
        arguments = (name, workload.name, path, batch_size, time_limit)
        process = run_process(*build_module_command("peers.files", *arguments))
        processed_count, rate = map(float, process.read_stdout().split())
        seconds = process.seconds + (row_count - processed_count) / rate
        configuration = f"{format_number(batch_size)} rows"
        return Measurement(row_count / seconds, process.megabytes, configuration)

    def measure_contender(name):
        if name not in executables:
            sizes = workload.batch_sizes
            time_limit = options.seconds / len(sizes)
            return get_fastest(measure_peer(name, size, time_limit) for size in sizes)
        run_process(*executables[name], *replay, sample_path)  # Compiles.
        process = run_process(*executables[name], *replay, path)
        return Measurement(row_count / process.seconds, process.megabytes)

    names = [*executables, *options.select_contenders(["sklearn", "river"])]
    results = measure_medians(measure_contender, names, options.round_count)
    title = f"{workload.name} ({format_number(row_count)} rows of {file_format})"
    print_comparison(title, workload, results.pop(STREAM_NB), results)
