"""Helpers for tests that use the Kafka adapters."""

import time
from contextlib import ExitStack, closing, suppress

from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import RecoverableKafkaError
from stream_nb.records import TopicPartition


def wait_until(condition, step=lambda: time.sleep(0.02), timeout=40):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        step()


def retry_until_success(call):
    """Retries `call` while it raises RecoverableKafkaError, and returns its result."""
    results = []

    def try_call():
        with suppress(RecoverableKafkaError):
            results.append(call())

    wait_until(lambda: results, try_call)
    return results[0]


def read_values(reader, count):
    """Polls until it has `count` records, and returns their values."""
    values = []

    def poll():
        for records in reader.poll(count - len(values), 0.1):
            values.extend(records.values)

    wait_until(lambda: len(values) >= count, poll)
    return values


def assert_no_records_until(reader, condition):
    def poll():
        assert reader.poll(100, 0.05) == []

    wait_until(condition, poll)


class RecordingMember:
    """A member that records its rebalance callbacks and reads its partitions from offset 0."""

    def __init__(self, client, topics):
        self.calls = []
        self.topic_partitions = None
        self.on_revoked = lambda: None
        self.member = client.create_member(topics, self)

    def on_partitions_assigned(self, topic_partitions):
        self.calls.append("assigned")
        self.topic_partitions = topic_partitions
        self.member.start_at(dict.fromkeys(topic_partitions, 0))

    def on_partitions_revoked(self):
        self.calls.append("revoked")
        self.topic_partitions = None
        self.on_revoked()

    def on_partitions_lost(self):
        self.calls.append("lost")
        self.topic_partitions = None

    def close(self):
        self.member.close()


def wait_for_assignment(*workers, partition_count):
    """Polls the members until each has a partition and together they have `partition_count`."""
    wait_until(
        lambda: (
            all(worker.topic_partitions for worker in workers)
            and sum(len(worker.topic_partitions) for worker in workers) == partition_count
        ),
        lambda: [worker.member.poll(100, 0.02) for worker in workers],
    )


class KafkaFixture(ExitStack):
    """Opens connections from one set of settings, and closes them all at the end."""

    def __init__(self, settings):
        super().__init__()
        self.settings = settings
        self.client = create_client(settings)
        self.admin = self._close_on_exit(self.client.create_admin())

    def _close_on_exit(self, connection):
        return self.enter_context(closing(connection))

    def create_topic(self, partitions=1, name=None, config=None):
        name = name or self.settings.input
        self.admin.create(name, partitions, config or {})
        return [TopicPartition(name, partition) for partition in range(partitions)]

    def create_reader(self, *topic_partitions):
        reader = self._close_on_exit(self.client.create_reader())
        reader.start_at(dict.fromkeys(topic_partitions, 0))
        return reader

    def create_writer(self):
        return self._close_on_exit(self.client.create_writer())

    def create_transactional_writer(self, name="a"):
        return self._close_on_exit(
            self.client.create_transactional_writer(f"{self.settings.group}-{name}")
        )

    def create_member(self, *topics):
        return self._close_on_exit(RecordingMember(self.client, topics or [self.settings.input]))

    def write(self, topic_partition, *values):
        writer = self.create_writer()
        for value in values:
            writer.send(topic_partition.topic, [None], [value], partition=topic_partition.partition)
        writer.flush()
