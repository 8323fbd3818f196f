"""A local broker with workloads in its topics, and the rate at which a process writes output."""

import re
import secrets
import sys
import time
from contextlib import contextmanager, nullcontext, suppress

from confluent_kafka import IsolationLevel, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from benchmarks.formats import create_row_encoder
from benchmarks.processes import MeasuredProcess
from benchmarks.reporting import Measurement, format_number
from benchmarks.workloads import LABEL_DELAY, WORKLOADS
from stream_nb.kafka.local_broker import LocalBroker
from tests.support.registry import run_registry

BROKER_PROPERTIES = {"log.retention.ms": -1, "log.segment.delete.delay.ms": 0}
SAMPLE_INTERVAL_SECONDS = 0.05
REQUEST_TIMEOUT_SECONDS = 20
START_TIMEOUT_SECONDS = 120
WARM_UP_FRACTION = 1 / 3
ROWS_PER_FLUSH = 200_000


def encode_rows(table):
    return table.write_ndjson().encode().splitlines()


class BenchmarkCluster:
    def __init__(self, address, directory, registry_url):
        self.registry_url = registry_url
        # In a fixed order, so that the ids in an earlier run's topics stay valid.
        self._row_encoders = {
            name: create_row_encoder(workload, registry_url)
            for name, workload in WORKLOADS.items()
            if workload.has_registry and registry_url
        }
        self.address, self._directory = address, directory
        self._admin = AdminClient({"bootstrap.servers": address, "log_level": 2})

    def create_topic(self, name=None, partition_count=1):
        name = name or f"temporary-{secrets.token_hex(4)}"
        self._admin.create_topics([NewTopic(name, partition_count)])[name].result()
        self.wait_for_count(name, partition_count)
        return name

    def wait_for_count(self, topic, partition_count):
        """`count_committed` for a new topic or a restarted broker, whose leaders are not ready."""
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if topic in self.list_topics():  # This also refreshes the client's metadata.
                with suppress(KafkaException):
                    return self.count_committed(topic, partition_count)
            time.sleep(SAMPLE_INTERVAL_SECONDS)
        raise TimeoutError(f"{topic} has no leader after {REQUEST_TIMEOUT_SECONDS} s")

    def list_topics(self):
        return list(self._admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS).topics)

    def delete_topics(self, prefix):
        if names := [name for name in self.list_topics() if name.startswith(prefix)]:
            for future in self._admin.delete_topics(names).values():
                future.result()

    def count_committed(self, topic, partition_count):
        """Includes transaction markers, which are one per partition and commit."""
        latest = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partition_count)}
        futures = self._admin.list_offsets(latest, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(future.result().offset for future in futures.values())

    def prepare_input(self, workload, row_count):
        """Returns the input topic, which is reused if an earlier run filled it completely."""
        topic = f"input-{re.sub(r'\W+', '-', workload.name)}-{row_count}-events"
        partition_count = workload.partition_count
        if topic in self.list_topics() and self.wait_for_count(topic, partition_count) == row_count:
            return topic
        self.delete_topics(topic)
        self.create_topic(topic, partition_count)
        if workload.has_late_labels:
            self.create_topic(f"{topic}.labels")
        self.produce_table(workload, workload.generate_table(row_count), topic)
        return topic

    def produce_table(self, workload, table, topic):
        config = {"bootstrap.servers": self.address, "queue.buffering.max.messages": 0}
        config |= {"linger.ms": 20, "enable.idempotence": True, "log_level": 3}
        if workload.has_single_record_batches:
            config |= {"batch.num.messages": 1, "enable.idempotence": False, "acks": 1}
        producer = Producer(config)

        def produce_rows(destination, rows):
            values = self._row_encoders.get(workload.name, encode_rows)(rows)
            if interval := workload.invalid_interval:
                values[::interval] = [value[:-9] for value in values[::interval]]
            for key, value in zip(rows["id"].cast(str).to_list(), values, strict=True):
                producer.produce(destination, value, key)

        if workload.has_late_labels:
            delayed_labels = table.select("id", "y").clear()
            for rows in table.iter_slices(LABEL_DELAY):
                produce_rows(topic, rows.drop("y"))
                produce_rows(f"{topic}.labels", delayed_labels)
                delayed_labels = rows.select("id", "y")
                producer.poll(0)
            produce_rows(f"{topic}.labels", delayed_labels)
        else:
            for rows in table.iter_slices(ROWS_PER_FLUSH):
                produce_rows(topic, rows)
                producer.flush()
        producer.flush()

    def write_settings(self, workload, topic, output, **kafka):
        kafka = {"bootstrap_servers": self.address, "input": topic} | kafka
        kafka |= {"group": output, "output": output}
        kafka |= {"labels": f"{topic}.labels"} if workload.has_late_labels else {}
        return workload.write_settings(self._directory, self.registry_url, **kafka)

    def measure_throughput(self, name, build_command, workload, row_count, time_limit):
        """Runs `build_command(output_topic)` until the input ends, or for `time_limit` seconds
        after its first commit. The rate excludes start-up and the first third of that time."""
        output = self.create_topic(partition_count=workload.partition_count)
        # Bad messages have no output, and the transaction that drains the input is not full.
        final_count, samples = 0.98 * row_count, []
        with MeasuredProcess(*build_command(output)) as process:
            deadline, previous_count = time.monotonic() + START_TIMEOUT_SECONDS, 0
            while previous_count < final_count and time.monotonic() < deadline:
                time.sleep(SAMPLE_INTERVAL_SECONDS)
                if not process.is_running():
                    raise RuntimeError(f"{name} exited after {previous_count} outputs")
                count = self.count_committed(output, workload.partition_count)
                if count > previous_count:
                    samples.append((time.monotonic(), count))
                    previous_count = count
                if len(samples) > 1:
                    deadline = samples[0][0] + time_limit
        self.delete_topics(output)
        if len(samples) < 2:
            raise RuntimeError(f"{name} was seen to commit {len(samples)} times: increase --scale")
        rate, seconds = compute_steady_rate(samples, final_count)
        print(f"{name}: {format_number(rate)} events/s over {seconds:.1f} s", file=sys.stderr)
        return Measurement(rate, process.megabytes, process.read_stdout().strip())


def compute_steady_rate(samples, final_count):
    """Returns the events per second, and the seconds measured, from (time, count) samples."""
    if len(samples) > 2 and samples[-1][1] >= final_count:
        samples = samples[:-1]
    (first_time, _), (end_time, end_count) = samples[0], samples[-1]
    warm_up_end = first_time + WARM_UP_FRACTION * (end_time - first_time)
    start_time, start_count = max(sample for sample in samples if sample[0] <= warm_up_end)
    return (end_count - start_count) / (end_time - start_time), end_time - start_time


@contextmanager
def run_cluster(options):
    needs_registry = any(workload.has_registry for workload in options.workloads)
    with (
        LocalBroker(options.data_directory / "broker", properties=BROKER_PROPERTIES) as broker,
        run_registry() if needs_registry else nullcontext() as registry_url,
    ):
        cluster = BenchmarkCluster(broker.address, options.temporary_directory, registry_url)
        cluster.delete_topics("temporary-")
        yield cluster
