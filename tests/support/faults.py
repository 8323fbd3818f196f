"""The fault run: workers and the broker fail at seeded times while events flow.

The tests run a short one. For a long one, see `python -m tests.support.faults --help`.
"""

import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import typer
from confluent_kafka import Producer

from stream_nb.kafka.clients.interface import RecoverableKafkaError
from stream_nb.kafka.local_broker import LocalBroker
from stream_nb.records.offsets import SourceOffsets
from tests.support.broker import create_unique_settings
from tests.support.clients import retry_until_success, wait_until
from tests.support.managed import ManagedCluster
from tests.support.workers import WorkerGroupFixture, generate_events

FAULTS = ("kill", "pause", "add", "remove", "broker")
WORKERS, PARTITIONS, EVENTS_PER_STEP = 3, 6, 500
INVALID_EVENT_INTERVAL, DEFAULT_LABEL = 100, "c0"


def create_worker_group(broker, directory, client, late=False, adaptive=False):
    kafka = create_unique_settings(broker.address, client)
    if late:
        kafka = kafka.model_copy(update={"labels": f"{kafka.group}.labels"})
    events = {"default_label": DEFAULT_LABEL, "label_wait": "90s"} if late else {}
    return WorkerGroupFixture(
        kafka, directory, partitions=PARTITIONS, events=events, model={"adaptive": adaptive}
    )


def produce_events(worker_group, events, seconds, seed):
    """With a labels topic, half of the labels follow their events and half precede them. Some
    correct an earlier one, some labels and events come twice, and the default is never reported."""
    producer = Producer(
        {
            "bootstrap.servers": worker_group.kafka.bootstrap_servers,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "queue.buffering.max.messages": 0,
            "log_level": 0,
        }
    )
    started_at, encode, steps = time.monotonic(), msgspec.json.encode, events // EVENTS_PER_STEP

    def generate_step(step):
        return (
            generate_events(EVENTS_PER_STEP, seed=(seed, step), first=step * EVENTS_PER_STEP)
            if 0 <= step < steps
            else []
        )

    for step in range(-3, steps + 40):
        time.sleep(max(started_at + seconds * step / steps - time.monotonic(), 0))
        for number, event in enumerate(generate_step(step)):
            if worker_group.kafka.labels:
                del event["y"]
            value = encode(event) if number % INVALID_EVENT_INTERVAL else b'{"id": "cut off'
            producer.produce(worker_group.kafka.input, value, event["id"])
        if topic := worker_group.kafka.labels:
            for event in generate_step(step - 5)[1::50]:
                producer.produce(worker_group.kafka.input, encode(event | {"y": None}), event["id"])
            late, early = generate_step(step - 40), generate_step(step + 3)
            labels = [event | {"y": "c1"} for event in generate_step(step - 20)[::10]]
            labels += [event for event in late[::2] + early[1::2] if event["y"] != DEFAULT_LABEL]
            labels += late[::10]
            for event in labels:
                producer.produce(
                    topic, encode({"id": event["id"], "y": event["y"]}), event["colour"]
                )
        producer.poll(0)
    assert producer.flush(120) == 0


def run_with_faults(worker_group, broker, events, faults, seconds, seed=0):
    rng = random.Random(seed)
    plan = [FAULTS[n % len(FAULTS)] for n in range(faults)]
    rng.shuffle(plan)
    workers, terminated = [worker_group.start_worker() for _ in range(WORKERS)], []
    wait_until_started(workers)
    with ThreadPoolExecutor(1) as pool:
        producer_future = pool.submit(produce_events, worker_group, events, seconds, seed)
        started_at = time.monotonic()
        for number, fault in enumerate(plan):
            time.sleep(
                max(started_at + seconds * (number + rng.random()) / faults - time.monotonic(), 0)
            )
            print(f"{time.monotonic() - started_at:5.1f} s: {fault}")
            inject_fault(fault, worker_group, broker, workers, terminated, rng)
        producer_future.result()
    for worker in workers:
        assert worker.poll() is None, worker.log.read_text()
    wait_until_committed(worker_group)
    for worker in workers:
        worker.terminate()
    for worker in workers + terminated:
        assert worker.wait(30) in (0, -signal.SIGTERM), worker.log.read_text()


def inject_fault(fault, worker_group, broker, workers, terminated, rng):
    """Only a killed worker is replaced. The others must recover without a restart."""
    target = rng.choice(workers)
    assert target.poll() is None, target.log.read_text()
    if fault == "kill":
        target.kill()
        workers[workers.index(target)] = worker_group.start_worker()
    elif fault == "pause":
        target.send_signal(signal.SIGSTOP)
        time.sleep(worker_group.kafka.session_timeout_ms / 1000 + rng.uniform(1, 3))
        target.send_signal(signal.SIGCONT)
    elif fault == "add" or (fault == "remove" and len(workers) == 1):
        workers.append(worker_group.start_worker())
    elif fault == "remove":
        target.terminate()
        workers.remove(target)
        terminated.append(target)
    else:
        # A worker exits if no broker is reachable at start-up.
        wait_until_started(workers + terminated)
        broker.kill()
        broker.start()


def wait_until_started(workers):
    def has_started(worker):
        return worker.poll() is not None or "Joining group" in worker.log.read_text()

    wait_until(lambda: all(map(has_started, workers)), timeout=150)


def wait_until_committed(worker_group):
    topics = filter(None, (worker_group.kafka.input, worker_group.kafka.labels))
    topic_partitions = [
        tp
        for topic in topics
        for tp in retry_until_success(lambda t=topic: worker_group.list_partitions(t))
    ]
    end_offsets = retry_until_success(lambda: worker_group.admin.get_end_offsets(topic_partitions))
    # The member never polls, so it never joins the group.
    with closing(worker_group.client.create_member([worker_group.kafka.input], None)) as observer:

        def is_committed():
            # While workers are busy, an open transaction nearly always blocks the request.
            with suppress(RecoverableKafkaError):
                return observer.fetch_committed_offsets(topic_partitions) == end_offsets

        wait_until(is_committed, timeout=900)

    def has_read_all_labels():
        """Every worker reads every label, but commits group offsets only for its own partitions."""
        source = retry_until_success(worker_group.load_model).learner.source
        read_offsets = SourceOffsets.from_record(source).progress[0].read_offsets
        return all(offset >= end_offsets[tp] for tp, offset in read_offsets.items())

    if worker_group.kafka.labels:
        wait_until(has_read_all_labels, timeout=900)


def assert_exactly_once(worker_group):
    """Asserts that each input has one output or reject, and was learned once."""
    inputs, valid_values = Counter(), []
    for records in worker_group.read_batches(worker_group.kafka.input):
        inputs.update(
            (records.topic_partition.partition, offset) for offset in records.offsets.tolist()
        )
        valid_values += [value for value in records.values if value.endswith(b"}")]
    origins = pl.read_ndjson(
        b"\n".join(worker_group.read_values(worker_group.kafka.output)),
        schema={"partition": pl.Int64, "offset": pl.Int64},
    )
    results = Counter(origins.iter_rows())
    rejected = [
        (int(headers["partition"]), int(headers["offset"]))
        for _, _, headers in worker_group.read_rejects()
    ]
    results.update(rejected)
    duplicate_count, missing_count = (results - inputs).total(), (inputs - results).total()
    assert (duplicate_count, missing_count) == (0, 0), (
        f"{duplicate_count} duplicate and {missing_count} missing results"
    )
    assert len(rejected) == inputs.total() - len(valid_values)

    events, model = pl.read_ndjson(b"\n".join(valid_values)), worker_group.load_model()
    if worker_group.kafka.labels:
        labels = pl.read_ndjson(b"\n".join(worker_group.read_values(worker_group.kafka.labels)))
        latest_labels = labels.unique("id", keep="last", maintain_order=True)
        events = (
            events.drop("y", strict=False).unique("id").join(latest_labels, on="id", how="left")
        )
        events = events.with_columns(pl.col("y").fill_null(DEFAULT_LABEL))
    assert model.class_counts == dict(events["y"].value_counts().iter_rows())
    for index, label in enumerate(model.classes):
        class_events = events.filter(pl.col("y") == label)
        for name in ("a", "b"):
            statistics, values = model.describe(name), class_events[name].to_numpy()
            np.testing.assert_allclose(
                [statistics.mean[index], statistics.variance[index]],
                [values.mean(), values.var()],
                rtol=1e-9,
            )
        colours = model.describe("colour")
        counts = {
            value: n for value, n in zip(colours.values, colours.counts[:, index], strict=True) if n
        }
        assert counts == dict(class_events["colour"].value_counts().iter_rows())
    return inputs.total()


def assert_replicated(worker_group):
    kafka = worker_group.kafka
    cluster = Producer({"bootstrap.servers": kafka.bootstrap_servers}).list_topics(timeout=30)
    for topic in (kafka.model_log, kafka.output):
        partitions = cluster.topics[topic].partitions.values()
        assert {len(partition.replicas) for partition in partitions} == {3}


def main(
    client: str = "confluent",
    events: int = 1_000_000,
    faults: int = 20,
    seconds: int = 150,
    late: bool = False,
    adaptive: bool = False,
    seed: int = 0,
    managed: bool = False,
):
    """With --managed: three brokers, a topic policy, and workers with only the documented ACLs."""
    directory = Path(tempfile.mkdtemp(prefix="stream-nb-faults-"))
    print(f"The workers' logs are in {directory}")
    with (
        ManagedCluster(directory) if managed else LocalBroker(directory / "broker") as broker,
        create_worker_group(broker, directory, client, late, adaptive) as worker_group,
    ):
        if managed:
            broker.restrict_workers(worker_group)
        run_with_faults(worker_group, broker, events, faults, seconds, seed)
        count = assert_exactly_once(worker_group)
        if managed:
            assert_replicated(worker_group)
        print(f"Passed: {count:,} inputs each had one result and were learned once.")


if __name__ == "__main__":
    typer.run(main)
