"""A consumer group on a real broker, with workers as processes or threads."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import msgspec
import numpy as np

from stream_nb import processor
from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs.entries import read_to_offsets
from stream_nb.records import Detail, TopicPartition, decode_headers
from stream_nb.settings import Settings
from tests.support.clients import retry_until_success, wait_until

NUMERIC_FEATURES = {"a": "gaussian", "b": "gaussian"}
MIXED_FEATURES = NUMERIC_FEATURES | {"colour": "categorical", "note": "multinomial"}
COLOURS = ["red", "green", "blue", "grey", "pink"]


def generate_events(count, seed=0, first=0):
    """Events for MIXED_FEATURES, with the label "y" and the id "id"."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    numbers = (rng.normal(size=(count, 2)) + labels[:, None] + [10, -5]).tolist()
    colour_indices = (labels + rng.integers(3, size=count)).tolist()
    return [
        {
            "id": f"e{n}",
            "a": a,
            "b": b,
            "colour": COLOURS[colour_index],
            "note": f"w{y} w{n % 97}",
            "y": f"c{y}",
        }
        for n, ((a, b), colour_index, y) in enumerate(
            zip(numbers, colour_indices, labels.tolist(), strict=True), first
        )
    ]


class WorkerGroupFixture(ExitStack):
    """Creates the input topic and any labels topic, and kills its worker processes on exit."""

    def __init__(
        self, kafka, directory, features=MIXED_FEATURES, partitions=1, events=(), **sections
    ):
        super().__init__()
        self.kafka, self.directory = kafka, directory
        self.sections = {"events": {"label": "y", "id": "id", **dict(events)}, **sections}
        self.settings = Settings(kafka=kafka, features=features, **self.sections)
        self.client = create_client(kafka.model_copy(update={"client": "confluent"}))
        self.admin = self.enter_context(closing(self.client.create_admin()))
        for topic in filter(None, (kafka.input, kafka.labels)):
            self.admin.create(topic, partitions, {})
        self.path = directory / f"{kafka.group}.toml"
        config = {"kafka": kafka.model_dump(exclude_defaults=True), "features": features}
        self.path.write_bytes(msgspec.toml.encode(config | self.sections))
        self._worker_count = 0

    def send(self, messages, topic=None, **options):
        """A dict is written as JSON and keyed by its id. Anything else is a (key, value)."""
        pairs = [
            (str(message.get("id")).encode(), json.dumps(message).encode())
            if isinstance(message, dict)
            else message
            for message in messages
        ]
        with closing(self.client.create_writer()) as writer:
            writer.send(topic or self.kafka.input, *zip(*pairs, strict=True), **options)
            writer.flush()

    def change_settings(self, kafka=(), features=None, **events):
        """Applies to workers in this process."""
        self.kafka = self.kafka.model_copy(update=dict(kafka))
        self.client = create_client(self.kafka.model_copy(update={"client": "confluent"}))
        self.sections["events"] |= events
        features = features or self.settings.features
        self.settings = Settings(kafka=self.kafka, features=features, **self.sections)

    def run_worker(self, **options):
        """Runs one worker in this thread, until the end of the input."""
        processor.run(self.settings, until_end=True, stop=threading.Event(), **options)

    @contextmanager
    def run_worker_in_thread(self, **options):
        """Runs one worker in another thread, until the block ends."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            worker = pool.submit(processor.run, self.settings, stop=stop, **options)
            try:
                yield worker
            finally:
                stop.set()
                worker.result()

    def start_worker(self, *arguments, program=("-m", "stream_nb"), command=None):
        """Starts `stream-nb run` as a process. Its `log` attribute is the path of its output."""
        self._worker_count += 1
        log = self.directory / f"{self.kafka.group}-{self._worker_count}.log"
        with log.open("w") as file:
            command = [*(command or [sys.executable, *program]), "run", "-c", self.path, *arguments]
            worker = subprocess.Popen(command, stdout=file, stderr=file)
        worker.log = log
        self.callback(worker.wait)
        self.callback(worker.send_signal, signal.SIGKILL)
        return worker

    def list_partitions(self, topic):
        return [
            TopicPartition(topic, partition)
            for partition in range(self.admin.describe(topic).partitions)
        ]

    def read_batches(self, topic):
        """Yields every committed record, after open transactions have ended."""
        topic_partitions = retry_until_success(lambda: self.list_partitions(topic))
        with closing(self.client.create_reader()) as reader:
            reader.start_at(self.admin.get_start_offsets(topic_partitions))
            yield from read_to_offsets(
                reader,
                self.admin.get_end_offsets(topic_partitions),
                WaitMonitor(),
                10_000,
                Detail.HEADERS,
            )

    def read_values(self, topic):
        return [value for records in self.read_batches(topic) for value in records.values]

    def read_outputs(self):
        return list(map(msgspec.json.decode, self.read_values(self.kafka.output)))

    def read_rejects(self):
        """Returns (key, value, headers) for each reject."""
        return [
            (key, value, {name: text.decode() for name, text in headers})
            for records in self.read_batches(self.kafka.rejects)
            for key, value, headers in zip(
                records.keys, records.values, map(decode_headers, records.headers), strict=True
            )
        ]

    def load_model(self):
        return processor.load_committed_model(
            self.settings.model_copy(update={"kafka": self.client.settings})
        )

    def wait_for_uncommitted_output(self):
        """Waits until the output topic has a record, even one in an open transaction."""
        wait_until(lambda: self.admin.describe(self.kafka.output), timeout=90)
        partitions = self.list_partitions(self.kafka.output)
        wait_until(lambda: any(self.admin.get_end_offsets(partitions).values()), timeout=90)

    def wait_until_learned(self, count, timeout=90):
        def has_learned():
            with suppress(StreamNBError):
                return self.load_model().learned >= count

        wait_until(has_learned, timeout=timeout)
