"""The contract of clients/interface.py, tested for both clients on a real broker."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka import TopicPartition as ClientPartition
from kafka.partitioner import murmur2

from stream_nb.kafka.clients.common import Deadline
from stream_nb.kafka.clients.confluent import writer as confluent_writer
from stream_nb.kafka.clients.interface import (
    MAX_RECORD_BYTES,
    FatalKafkaError,
    OffsetOutOfRangeError,
    RecoverableKafkaError,
)
from stream_nb.records import Detail, TopicPartition, decode_headers
from tests.support.broker import CLIENTS, create_unique_settings
from tests.support.clients import (
    KafkaFixture,
    assert_no_records_until,
    read_values,
    wait_for_assignment,
    wait_until,
)


@pytest.fixture
def kafka(kafka_settings):
    with KafkaFixture(kafka_settings) as kafka:
        yield kafka


def test_topics_are_created_once_and_can_gain_partitions(kafka):
    name = kafka.settings.input
    assert kafka.admin.describe(name) is None
    kafka.create_topic(2, config={"retention.ms": "-1"})
    kafka.create_topic(5)
    created = kafka.admin.describe(name)
    assert created.partitions == 2
    assert kafka.admin.get_config(name)["retention.ms"] == "-1"
    assert kafka.admin.get_config(name)["cleanup.policy"] == "delete"

    writer, reader = kafka.create_writer(), kafka.create_reader(TopicPartition(name, 0))
    writer.send(name, [None], [b"old"], partition=0)
    assert read_values(reader, 1) == [b"old"]
    kafka.admin.add_partitions(name, 3)
    kafka.admin.add_partitions(name, 2)
    writer.send(name, [None], [b"new"], partition=2)
    reader.start_at({TopicPartition(name, 2): 0})
    assert read_values(reader, 1) == [b"new"]

    for client in CLIENTS:
        with KafkaFixture(kafka.settings.model_copy(update={"client": client})) as other:
            resized = other.admin.describe(name)
        assert (resized.partitions, resized.id) == (3, created.id)
    assert len(created.id) == 22


def test_records_round_trip(kafka):
    (topic_partition,) = kafka.create_topic(config={"retention.ms": "-1"})
    keys, values = [b"\xff\x00", b"gone", None, b""], [b"\x80", None, None, b""]
    headers = [[("why", b"\xfe"), ("why", b"")], [], [], []]
    writer = kafka.create_writer()
    for i in range(4):
        writer.send(
            topic_partition.topic,
            [keys[i]],
            [values[i]],
            headers=[headers[i]],
            timestamps=[1000 * (i + 1)],
        )
    writer.flush()

    reader, batches = kafka.create_reader(topic_partition), []
    wait_until(
        lambda: reader.is_caught_up(topic_partition),
        lambda: batches.extend(reader.poll(3, 0.1, Detail.HEADERS | Detail.TIMESTAMPS)),
    )
    assert all(
        batch.topic_partition == topic_partition and 1 <= len(batch.values) <= 3
        for batch in batches
    )
    assert [key for batch in batches for key in batch.keys] == keys
    assert [value for batch in batches for value in batch.values] == values
    assert [decode_headers(encoded) for batch in batches for encoded in batch.headers] == headers
    assert [offset for batch in batches for offset in batch.offsets] == [0, 1, 2, 3]
    assert [time for batch in batches for time in batch.timestamps] == [1000, 2000, 3000, 4000]
    assert batches[0].timestamps[0] == 1000
    assert kafka.admin.find_offsets_at([topic_partition], 1500) == {topic_partition: 1}
    assert kafka.admin.find_offsets_at([topic_partition], 4001) == {}


def test_keys_are_partitioned_by_murmur2_and_batched_by_partition(kafka):
    topic_partitions = kafka.create_topic(5) + kafka.create_topic(2, kafka.settings.output)
    partition_counts = {kafka.settings.input: 5, kafka.settings.output: 2}
    keys = [b"", *(b"key-%d" % i for i in range(200))]
    writer = kafka.create_writer()
    for topic in partition_counts:
        writer.send(topic, keys, [topic.encode()] * len(keys))
    writer.flush()

    reader = kafka.create_reader(*topic_partitions)
    keys_by_partition = {tp: [] for tp in topic_partitions}

    def poll():
        for records in reader.poll(150, 0.1):
            assert set(records.values) == {records.topic_partition.topic.encode()}
            keys_by_partition[records.topic_partition] += records.keys

    wait_until(lambda: all(map(reader.is_caught_up, topic_partitions)), poll)
    for (topic, partition), actual in keys_by_partition.items():
        assert actual == [
            k for k in keys if (murmur2(k) & 0x7FFFFFFF) % partition_counts[topic] == partition
        ]


def test_compressed_input_is_read(kafka):
    (topic_partition,) = kafka.create_topic()
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        address = kafka.settings.bootstrap_servers
        with Producer({"bootstrap.servers": address, "compression.type": codec}) as producer:
            producer.list_topics(topic_partition.topic, 10)
            producer.produce(topic_partition.topic, codec.encode() * 1000)
    assert read_values(kafka.create_reader(topic_partition), 4) == [
        codec.encode() * 1000 for codec in codecs
    ]


def test_the_largest_record_is_accepted_and_an_oversized_one_is_fatal(kafka):
    (large_limit,) = kafka.create_topic(config={"max.message.bytes": str(2 * MAX_RECORD_BYTES)})
    (small_limit,) = kafka.create_topic(1, kafka.settings.output, {"max.message.bytes": "1000"})
    largest = b"x" * MAX_RECORD_BYTES
    kafka.write(large_limit, largest, b"next")
    assert read_values(kafka.create_reader(large_limit), 2) == [largest, b"next"]
    kafka.admin.trim(large_limit, 2)

    with pytest.raises(FatalKafkaError, match=r"(?i)too ?large"):
        kafka.write(large_limit, largest * 2)
    for finish in ("flush", "commit"):
        producer = kafka.create_transactional_writer(finish)
        with pytest.raises(FatalKafkaError, match=r"(?i)too ?large"):
            producer.send(small_limit.topic, [None], [b"x" * 2000])
            getattr(producer, finish)()
    with pytest.raises(FatalKafkaError, match=r"(?i)too ?large"):
        kafka.write(small_limit, b"x" * 2000)


def test_send_blocks_while_the_queue_is_full(kafka_settings):
    options = {"queue.buffering.max.messages": 10} if kafka_settings.client == "confluent" else {}
    settings = create_unique_settings(
        kafka_settings.bootstrap_servers, kafka_settings.client, options=options
    )
    values = [b"%d" % i for i in range(200 if options else 35_000)]
    with KafkaFixture(settings) as kafka:
        (topic_partition,) = kafka.create_topic()
        writer = kafka.create_writer()
        writer.send(topic_partition.topic, values, values)
        writer.flush()
        assert read_values(kafka.create_reader(topic_partition), len(values)) == values


def test_a_paused_partition_resumes_at_its_position(kafka):
    first, second = kafka.create_topic(2)
    kafka.write(first, b"a", b"b", b"c")
    reader = kafka.create_reader(first, second)
    assert read_values(reader, 1) == [b"a"]
    assert (reader.is_caught_up(first), reader.get_lag()) == (False, 2)
    reader.pause([first])
    kafka.write(second, b"x")
    assert read_values(reader, 1) == [b"x"]
    reader.resume([first])
    assert read_values(reader, 2) == [b"b", b"c"]

    for _ in range(3):  # A partition EOF must not advance the position.
        assert reader.poll(10, 0.05) == []
    reader.pause([first, second])
    kafka.write(first, b"d")
    assert reader.poll(10, 0.1) == []
    reader.resume([first])
    assert read_values(reader, 1) == [b"d"]

    reader.start_at({second: 0})
    assert not reader.is_caught_up(second)
    assert read_values(reader, 1) == [b"x"]
    assert reader.get_positions() == {second: 1}


def test_a_trimmed_offset_is_out_of_range(kafka):
    (topic_partition,) = kafka.create_topic()
    kafka.write(topic_partition, b"a", b"b", b"c")
    kafka.admin.trim(topic_partition, 2)
    assert kafka.admin.get_start_offsets([topic_partition]) == {topic_partition: 2}
    reader = kafka.create_reader(topic_partition)
    with pytest.raises(OffsetOutOfRangeError):
        read_values(reader, 1)
    reader.start_at({topic_partition: 2})
    assert read_values(reader, 1) == [b"c"]


def test_positions_pass_markers_and_aborted_records_but_stop_at_an_open_transaction(kafka):
    (topic_partition,) = kafka.create_topic()
    reader, producer = kafka.create_reader(topic_partition), kafka.create_transactional_writer()
    producer.commit()  # Nothing was sent, so there is nothing to do.
    producer.send(topic_partition.topic, [None], [b"kept"])
    producer.commit()
    assert read_values(reader, 1) == [b"kept"]
    producer.send(topic_partition.topic, [None, None], [b"aborted"] * 2)
    producer.flush()
    assert_no_records_until(
        reader,
        lambda: (
            reader.get_positions() == {topic_partition: 2} and reader.is_caught_up(topic_partition)
        ),
    )
    assert kafka.admin.get_end_offsets([topic_partition]) == {topic_partition: 4}
    assert kafka.admin.get_end_offsets([topic_partition], stable=True) == {topic_partition: 2}

    producer.close()
    assert_no_records_until(reader, lambda: reader.get_positions() == {topic_partition: 5})
    assert (reader.is_caught_up(topic_partition), reader.get_lag()) == (True, 0)

    kafka.write(topic_partition, b"later")
    reader.start_at({topic_partition: 0})
    batches = []
    wait_until(
        lambda: reader.is_caught_up(topic_partition), lambda: batches.extend(reader.poll(10, 0.1))
    )
    assert [offset for batch in batches for offset in batch.offsets] == [0, 5]


def test_a_new_producer_aborts_and_fences_its_predecessor(kafka):
    (topic_partition,) = kafka.create_topic()
    old = kafka.create_transactional_writer("same")
    old.send(topic_partition.topic, [None], [b"old"])
    old.flush()
    new = kafka.create_transactional_writer("same")
    new.send(topic_partition.topic, [None], [b"new"])
    new.commit()
    with pytest.raises(RecoverableKafkaError):
        old.commit()
    assert read_values(kafka.create_reader(topic_partition), 1) == [b"new"]


def test_members_share_equal_partition_numbers_and_can_commit_when_revoked(kafka):
    topics = [kafka.settings.input, kafka.settings.output]
    topic_partitions = kafka.create_topic(2) + kafka.create_topic(2, topics[1])
    kafka.write(topic_partitions[0], b"a", b"b")
    first, producer = kafka.create_member(*topics), kafka.create_transactional_writer()
    assert read_values(first.member, 2) == [b"a", b"b"]
    assert (first.calls, first.topic_partitions) == (["assigned"], topic_partitions)
    assert first.member.fetch_committed_offsets(topic_partitions) == {}

    first.on_revoked = lambda: producer.commit(
        first.member.generation, first.member.get_positions()
    )
    second = kafka.create_member(*topics)
    wait_for_assignment(first, second, partition_count=4)
    first.on_revoked = lambda: None
    assert first.calls[:3] == ["assigned", "revoked", "assigned"]
    assert second.member.fetch_committed_offsets(topic_partitions) == dict.fromkeys(
        topic_partitions, 0
    ) | {topic_partitions[0]: 2}
    assert sorted([first.topic_partitions, second.topic_partitions]) == [
        topic_partitions[0::2],
        topic_partitions[1::2],
    ]

    calls = list(second.calls)
    second.close()
    assert second.calls == calls
    kafka.admin.add_partitions(topics[0], 3)
    wait_for_assignment(first, partition_count=5)


def test_poll_raises_an_exception_from_a_callback(kafka):
    kafka.create_topic()
    worker = kafka.create_member()
    worker.on_partitions_assigned = lambda topic_partitions: 1 / 0
    with pytest.raises(ZeroDivisionError):
        wait_for_assignment(worker, partition_count=1)


def test_a_member_that_lost_its_generation_cannot_commit(kafka_settings):
    (address, client) = kafka_settings.bootstrap_servers, kafka_settings.client
    options = {"max.poll.interval.ms": 1500}
    with KafkaFixture(
        create_unique_settings(address, client, session_timeout_ms=1500, options=options)
    ) as kafka:
        (topic_partition,), (output,) = (
            kafka.create_topic(),
            kafka.create_topic(1, kafka.settings.output),
        )
        zombie, producer = kafka.create_member(), kafka.create_transactional_writer()
        wait_for_assignment(zombie, partition_count=1)
        successor = kafka.create_member()
        wait_for_assignment(successor, partition_count=1)

        producer.send(output.topic, [None], [b"twice"])
        with pytest.raises(RecoverableKafkaError, match=r"(?i)member|generation"):
            producer.commit(zombie.member.generation, {topic_partition: 1})
        producer.close()
        assert successor.member.fetch_committed_offsets([topic_partition]) == {}
        wait_until(lambda: len(zombie.calls) > 1, lambda: zombie.member.poll(1, 0.05))
        assert zombie.calls[1] == "lost"


def test_committed_waits_for_a_transaction_that_holds_offsets(kafka):
    (topic_partition,) = kafka.create_topic()
    config = {"bootstrap.servers": kafka.settings.bootstrap_servers}
    with (
        Producer(config | {"transactional.id": kafka.settings.group}) as other,
        Consumer(config | {"group.id": kafka.settings.group}) as consumer,
        ThreadPoolExecutor() as pool,
    ):
        other.init_transactions(10)
        other.begin_transaction()
        group = consumer.consumer_group_metadata()
        other.send_offsets_to_transaction([ClientPartition(*topic_partition, 7)], group, 10)
        worker = kafka.create_member()
        wait_for_assignment(worker, partition_count=1)
        future = pool.submit(worker.member.fetch_committed_offsets, [topic_partition])
        with pytest.raises(TimeoutError):
            future.result(0.7)
        other.commit_transaction(10)
        assert future.result() == {topic_partition: 7}


def test_an_unreachable_broker_is_a_one_line_error_with_the_cause(capfd):
    operations = [
        lambda kafka: kafka.admin.describe("events"),
        lambda kafka: kafka.admin.get_end_offsets([TopicPartition("events", 0)]),
        lambda kafka: read_values(kafka.create_reader(TopicPartition("events", 0)), 1),
        lambda kafka: kafka.write(TopicPartition("events", 0), b"x"),
        lambda kafka: kafka.create_transactional_writer(),
        lambda kafka: wait_for_assignment(kafka.create_member(), partition_count=1),
    ]

    def get_error_message(client, operation):
        with (
            KafkaFixture(create_unique_settings(address, client)) as kafka,
            pytest.raises(RecoverableKafkaError) as raised,
        ):
            operation(kafka)
        return str(raised.value)

    # Each operation runs until its timeout, so they run concurrently.
    with socket.socket() as unlistened_socket, ThreadPoolExecutor(2 * len(operations)) as pool:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        messages = [
            pool.submit(get_error_message, client, operation)
            for client in CLIENTS
            for operation in operations
        ]
        for text in (future.result() for future in messages):
            assert address in text and "refused" in text.lower() and "\n" not in text
    assert capfd.readouterr().err == ""


def test_the_default_client_works_on_the_built_in_cluster():
    with Producer({"test.mock.num.brokers": 1}) as cluster:
        (node,) = cluster.list_topics(timeout=10).brokers.values()
        with KafkaFixture(create_unique_settings(f"{node.host}:{node.port}")) as kafka:
            topic_partition = TopicPartition(kafka.settings.input, 0)
            for topic in (kafka.settings.input, kafka.settings.output):
                cluster.list_topics(topic, timeout=10)  # Creates it.
            kafka.write(topic_partition, b"in")
            assert kafka.admin.describe(topic_partition.topic).id == ""
            assert (
                kafka.admin.get_start_offsets([topic_partition]),
                kafka.admin.get_end_offsets([topic_partition]),
            ) == ({topic_partition: 0}, {topic_partition: 1})
            worker, producer = kafka.create_member(), kafka.create_transactional_writer()
            assert read_values(worker.member, 1) == [b"in"]
            producer.send(kafka.settings.output, [None], [b"out"], partition=0)
            producer.commit(worker.member.generation, worker.member.get_positions())
            assert read_values(
                kafka.create_reader(TopicPartition(kafka.settings.output, 0)), 1
            ) == [b"out"]


def test_a_commit_times_out_even_if_librdkafka_blocks(broker, monkeypatch):
    class BlockingProducer(confluent_writer.Producer):
        def send_offsets_to_transaction(self, *_):
            release.wait()

    release = threading.Event()
    monkeypatch.setattr(confluent_writer, "Producer", BlockingProducer)
    monkeypatch.setattr(confluent_writer, "ProgressDeadline", lambda _: Deadline(1))
    with KafkaFixture(create_unique_settings(broker)) as kafka:
        kafka.callback(release.set)
        (topic_partition,), worker = kafka.create_topic(), kafka.create_member()
        wait_for_assignment(worker, partition_count=1)
        with pytest.raises(RecoverableKafkaError, match="commit offsets"):
            kafka.create_transactional_writer().commit(
                worker.member.generation, {topic_partition: 0}
            )
