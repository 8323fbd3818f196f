"""Topic to topic: python -m benchmarks.peers.topics PEER WORKLOAD BROKER INPUT OUTPUT [REGISTRY]

Each peer is exactly-once, and runs until it is killed. None stores its model.
"""

import gc
import io
import sys
import time
from collections import defaultdict
from functools import partial
from statistics import median

import polars as pl
from confluent_kafka import Consumer, Producer

from benchmarks.peers.learners import BATCH_LEARNERS, create_river_model
from benchmarks.peers.readers import MsgspecReader, PolarsReader, RegistryReader
from benchmarks.workloads import WORKLOADS

COMMIT_INTERVAL_SECONDS = 0.1
TUNING_ROUND_COUNT = 3
MAX_BATCH_SIZE = 16_000  # A larger batch outlasts the commit interval.


class TransactionalLoop:
    """Consumes, transforms and produces on confluent-kafka, tuned for throughput."""

    def __init__(self, broker, topics, output):
        gc.set_threshold(500_000)
        common = {"bootstrap.servers": broker}
        group = {"group.id": output, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        self._consumer = Consumer(common | group | {"fetch.queue.backoff.ms": 5})
        producing = {"transactional.id": output, "delivery.report.only.error": True}
        buffering = {"linger.ms": 20, "queue.buffering.max.messages": 0}
        self._producer, self._output = Producer(common | producing | buffering), output
        self._producer.init_transactions()
        self._consumer.subscribe(topics)

    def run_transaction(self, transform, batch_size):
        """`transform` maps messages to (message, output) pairs. Returns the messages per second."""
        consumer, producer, output = self._consumer, self._producer, self._output
        produce, started_at, message_count = producer.produce, time.monotonic(), 0
        producer.begin_transaction()
        while not message_count or time.monotonic() - started_at < COMMIT_INTERVAL_SECONDS:
            if messages := consumer.consume(batch_size, 0.02):
                message_count += len(messages)
                for message, value in transform(messages):
                    produce(output, value, message.key())
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()
        return message_count / (time.monotonic() - started_at)

    def run_fastest(self, transforms, batch_sizes):
        """Times each transform, by name, at each batch size; then runs and prints the fastest."""
        candidates = [
            (n, size) for size in batch_sizes if size <= MAX_BATCH_SIZE for n in transforms
        ]
        rates = defaultdict(list)
        for name, size in candidates * TUNING_ROUND_COUNT:
            rates[name, size].append(self.run_transaction(transforms[name], size))
        name, size = max(rates, key=lambda candidate: median(rates[candidate]))
        print(f"{name}, {size:,} rows", flush=True)
        while True:
            self.run_transaction(transforms[name], size)


def encode_outputs(class_names, ids, posteriors, labels):
    columns = {
        "id": ids,
        "prediction": class_names.gather(posteriors.argmax(axis=1)),
        "posterior": pl.DataFrame(posteriors, class_names.to_list(), orient="row").to_struct(),
        "label": labels,
    }
    pl.DataFrame(columns).write_ndjson(buffer := io.BytesIO())
    return buffer.getvalue().splitlines()


def score_and_learn(learner, reader, class_names, messages):
    messages, columns = reader.decode_messages(messages)
    if not messages:
        return []
    posteriors, labels = learner.test_then_train(columns), class_names.gather(columns.labels)
    return zip(messages, encode_outputs(class_names, columns.ids, posteriors, labels), strict=True)


class LabelJoin:
    """Scores events at once, and learns them when their labels come. It has no limit or expiry."""

    def __init__(self, learner, reader, class_names, event_topic):
        self._learner, self._reader, self._class_names = learner, reader, class_names
        self._event_topic = event_topic
        empty_frame = pl.DataFrame(schema=reader.schema)
        self._events, self._labels = empty_frame.drop("y"), empty_frame.select("id", "y")

    def process_messages(self, messages):
        learner, reader, outputs = self._learner, self._reader, []
        frame = reader.read_frame([message.value() for message in messages])
        events = frame.filter(pl.col("y").is_null())
        if len(events):
            posteriors = learner.predict_proba(learner.transform_columns(reader.to_columns(events)))
            outputs = encode_outputs(self._class_names, events["id"], posteriors, None)
        pending_events = pl.concat([self._events, events.drop("y")])
        pending_labels = pl.concat([self._labels, frame.select("id", "y").drop_nulls()])
        if len(joined := pending_events.join(pending_labels, on="id")):
            columns = reader.to_columns(joined)
            learner.learn_batch(learner.transform_columns(columns), columns.labels)
        self._events = pending_events.join(joined, on="id", how="anti")
        self._labels = pending_labels.join(joined, on="id", how="anti")
        return zip([m for m in messages if m.topic() == self._event_topic], outputs, strict=True)


def run_batch_learner(peer, workload, broker, topic, output, registry_url=None):
    learner, class_names = BATCH_LEARNERS[peer](workload), pl.Series(workload.class_names)
    if workload.has_late_labels:
        join = LabelJoin(learner, PolarsReader(workload), class_names, topic)
        topics, transforms = [topic, f"{topic}.labels"], {"polars": join.process_messages}
    else:
        readers = [MsgspecReader(workload)]
        readers += [] if workload.invalid_interval else [PolarsReader(workload)]
        readers = [RegistryReader(workload, registry_url, topic)] if registry_url else readers
        topics = [topic]
        transforms = {r.name: partial(score_and_learn, learner, r, class_names) for r in readers}
    loop = TransactionalLoop(broker, topics, output)
    loop.run_fastest(transforms, workload.batch_sizes)


def run_copy(workload, broker, topic, output):
    transforms = {"no parsing": lambda messages: [(m, m.value()) for m in messages]}
    TransactionalLoop(broker, [topic], output).run_fastest(transforms, workload.batch_sizes)


def run_quix(workload, broker, topic, output):
    """Quix Streams calls a function per event, so river cannot use `learn_many` here."""
    from quixstreams import Application

    model = create_river_model(workload)

    def process_event(event):
        event_id, label = event.pop("id"), event.pop("y")
        posterior = model.predict_proba_one(event)
        model.learn_one(event, label)
        prediction = max(posterior, key=posterior.get, default=None)
        return {"id": event_id, "prediction": prediction, "posterior": posterior, "label": label}

    options = {"auto_offset_reset": "earliest", "processing_guarantee": "exactly-once"}
    app = Application(
        broker, consumer_group=output, commit_interval=COMMIT_INTERVAL_SECONDS, **options
    )
    app.dataframe(app.topic(topic)).apply(process_event).to_topic(app.topic(output))
    app.run()


if __name__ == "__main__":
    peer, name, *connection = sys.argv[1:]
    run_peer = {"copy": run_copy, "quix": run_quix}.get(peer, partial(run_batch_learner, peer))
    run_peer(WORKLOADS[name], *connection)
