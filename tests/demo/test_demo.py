import json
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from stream_nb.cli.demo import DEFAULT_RATE
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.demo import source
from stream_nb.demo.payments import FIRST_DRIFT_SECONDS, PaymentGenerator, create_demo_settings
from stream_nb.kafka.clients import create_client
from stream_nb.monitoring.tally import Tally
from stream_nb.records import BinaryColumn, RecordBatch, TopicPartition
from stream_nb.settings import load_settings
from tests.support.broker import create_unique_settings
from tests.support.monitors import MonitorFixture

SETTINGS = Path(__file__).parents[2] / "configs/demo.toml"
COMMAND = [sys.executable, "-m", "stream_nb"]


@contextmanager
def start_command(*arguments, **keywords):
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, text=True, **keywords
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def fetch_state(first_line):
    address = re.search(r"http://127\.0\.0\.1:\d+", first_line)[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{address}/api/state") as response:
        return json.load(response)


def test_the_demo_needs_no_files_and_ends_by_itself(tmp_path):
    with start_command(
        "demo", "--no-browser", "--port", "0", "--seconds", "6", cwd=tmp_path
    ) as demo:
        output, _ = demo.communicate()
    assert demo.returncode == 0
    accuracies = re.findall(r"accuracy ([\d.]+)% +pay-\w+: \w+ [01]\.\d\d, ", output)
    assert 80 < float(accuracies[-1]) < 100


def test_the_demo_serves_its_page_and_ends_on_ctrl_c():
    with start_command("demo", "--no-browser", "--port", "0") as demo:
        first_line = demo.stdout.readline()
        assert any(line.startswith("Sending payments") for line in demo.stdout)
        assert fetch_state(first_line)["learned"]
        demo.send_signal(signal.SIGINT)
        assert demo.wait() == 0


def test_a_port_in_use_is_one_clear_line():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        run = subprocess.run([*COMMAND, "demo", "--port", port], capture_output=True, text=True)
    assert run.returncode == 1
    assert re.fullmatch(rf"error: .* port {port}: .*in use.*--port\n", run.stderr)


def test_the_source_and_the_dashboard_run_on_a_real_broker(broker, monkeypatch):
    kafka = create_unique_settings(broker)
    for key in ("bootstrap_servers", "group", "input", "output"):
        monkeypatch.setenv(f"STREAM_NB_KAFKA__{key.upper()}", getattr(kafka, key))
    monkeypatch.setenv("STREAM_NB_KAFKA__LABELS", f"{kafka.input}.labels")
    topic_partitions = [TopicPartition(kafka.input, partition) for partition in range(6)]
    with (
        start_command("demo-source", "-c", SETTINGS, "--rate", "300") as producer,
        start_command("dashboard", "-c", SETTINGS, "--port", "0") as dashboard,
        closing(create_client(kafka).create_admin()) as admin,
    ):
        assert fetch_state(dashboard.stdout.readline())["group"] == kafka.group
        while not (
            admin.describe(kafka.input) and all(admin.get_end_offsets(topic_partitions).values())
        ):
            assert producer.poll() is None
            time.sleep(0.1)
        assert admin.describe(kafka.input).partitions == 6
        for process in (producer, dashboard):
            process.terminate()
            assert process.wait() == 0


def test_the_built_in_settings_are_those_of_the_example_file():
    assert create_demo_settings("localhost:9092") == load_settings(SETTINGS)


def build_record_batch(records, time_ms):
    columns = [*zip(*records, strict=True)] or [(), ()]
    return RecordBatch.from_columns(
        TopicPartition("in", 0),
        [*map(BinaryColumn.from_list, columns), BinaryColumn.create_nulls(len(records))],
        np.arange(len(records)),
        np.full(len(records), round(time_ms)),
    )


def test_two_minutes_show_a_rare_class_a_drift_its_alerts_and_their_resolution():
    settings, payments = create_demo_settings(""), PaymentGenerator(seed=1)
    harness = MonitorFixture(
        settings.features,
        kafka={"labels": "late"},
        events=settings.events.model_dump(),
        rate=DEFAULT_RATE,
        model=settings.model,
        decision=settings.decision,
    )
    decoder = RecordDecoder(settings, harness.model.learner.schema, None)

    def process_records(events, labels):
        events, labels = (build_record_batch(items, harness.time_ms) for items in (events, labels))
        harness.observe(decoder.decode_events(events), decoder.decode_labels(labels))
        return harness.commit()[0]

    process_records(payments.generate_history(source.HISTORY_EVENTS), [])
    windows, open_kinds = [], []
    for second in range(120):
        events = payments.generate_payments(DEFAULT_RATE, second)
        windows.append(process_records(events, payments.take_reports(second)))
        open_kinds.append(set(harness.open_kinds))

    def compute_metrics(first, end):
        return sum((Tally.from_record(window.tally) for window in windows[first:end]), Tally())

    drift = int(FIRST_DRIFT_SECONDS)
    assert not any(open_kinds[:drift])
    assert open_kinds[drift + 6] == {"error_rate", "feature"}
    assert open_kinds[-1] == set()
    evaluated_drift = drift + settings.events.label_wait.seconds
    assert compute_metrics(evaluated_drift, evaluated_drift + 2).recall < 0.5
    for metrics in (compute_metrics(20, drift), compute_metrics(100, 120)):
        assert metrics.positive_share < 0.05
        assert min(metrics.precision, metrics.recall) > 0.75
    assert 200 < sum(sum(window.rejects.values()) for window in windows) < 500
