"""Drives a `Monitor` through the same calls as a worker, with no broker."""

from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from stream_nb import NaiveBayes
from stream_nb.decisions import DecisionPolicy
from stream_nb.labels.join import Arrivals, JoinRules, LabelJoin
from stream_nb.model import LabelColumn, build_batch
from stream_nb.monitoring import feed
from stream_nb.monitoring.monitor import Monitor
from stream_nb.pipeline import Pipeline
from stream_nb.records import RecordBatch, TopicPartition
from stream_nb.settings import Settings

START_TIME_MS = 1_700_000_000_000


def build_events(model, columns, labels=None):
    row_count = len(next(iter(columns.values())))
    batch = build_batch(model.learner.schema, columns, row_count, {})
    if isinstance(labels, np.ndarray):
        batch = batch.with_labels(LabelColumn(labels, list(range(labels.max() + 1))))
    elif labels:
        batch = batch.with_labels(LabelColumn.from_values(labels))
    return batch


def build_records(topic, count, timestamp=0):
    """The records of partition 2 from offset 100, with no content."""
    return replace(
        RecordBatch.create_empty(),
        topic=topic,
        partitions=np.full(count, 2),
        offsets=100 + np.arange(count),
        timestamps=np.full(count, timestamp),
    )


class FeedStub:
    """Stands in for a `FeedConnection`, with the checkpoint of one earlier worker."""

    def __init__(self, checkpoint):
        self._checkpoint = checkpoint

    def read_checkpoints(self, partitions):
        return [self._checkpoint] if self._checkpoint else []

    def start_sending_status(self, worker_id, health):
        pass

    def close(self):
        pass


class MonitorFixture:
    """Its clock is simulated: it advances with the events, at `rate` per second."""

    def __init__(self, features, initial_model=None, kafka=(), events=(), rate=1_000, **sections):
        self.settings = Settings(
            kafka={"group": "g", "input": "in", "output": "out", **dict(kafka)},
            events={"label": "y", **dict(events)},
            features=features,
            **sections,
        )
        self.model = initial_model or NaiveBayes(
            features, **self.settings.model.get_option_values()
        )
        self.pipeline = Pipeline(self.model.learner)
        if self.settings.has_join:
            rules = JoinRules.from_settings(self.settings.events)
            self.pipeline.join = LabelJoin(rules, self.model.learner.schema, False)
        self.rate, self.time_ms = rate, START_TIME_MS
        self.messages, self.checkpoint = [], None
        self.restart()

    def restart(self):
        """Replaces the monitor, as a new worker process does."""
        feed_stub = FeedStub(self.checkpoint)
        self.monitor = Monitor(self.settings, "w1", feed_stub, lambda: round(self.time_ms))
        self.resume()

    def resume(self, partitions=(0, 2)):
        self.pipeline.policy = policy = DecisionPolicy(self.settings.decision)
        topic_partitions = [TopicPartition("in", partition) for partition in partitions]
        self.monitor.resume(self.model.learner, topic_partitions, policy)

    def observe(self, events, late_labels=None):
        """The labels come after the events."""
        label_count = len(late_labels or ())
        arrivals = Arrivals(late_labels, np.full(label_count, len(events)))
        self.observe_result(self.pipeline.process(events, arrivals), label_count)
        self.monitor.count("late_labels", label_count)

    def observe_result(self, result, label_count=0):
        event_count = len(result.rows) + len(result.rejects)
        self.time_ms += 1000 * event_count / self.rate
        records = build_records("in", event_count, round(self.time_ms) - 3_000)
        self.monitor.observe(result, records, build_records("late", label_count))

    def close_window(self):
        return self.monitor.close_window(7, 0, {})

    def commit(self):
        """Returns the committed messages, except the checkpoint."""
        messages = list(map(feed.decode_message, self.close_window()))
        self.monitor.on_commit()
        for message in messages:
            if isinstance(message, feed.Checkpoint):
                self.checkpoint = message
        messages = [message for message in messages if message is not self.checkpoint]
        self.messages += messages
        return messages

    def process(self, columns, labels=None):
        self.observe(build_events(self.model, columns, labels))
        return self.commit()

    def list_alerts(self, *kinds, state="open"):
        """The alerts of `kinds`, or of any kind, that have entered `state`."""
        alerts = [message for message in self.messages if isinstance(message, feed.Alert)]
        return [
            alert for alert in alerts if alert.state == state and (not kinds or alert.kind in kinds)
        ]

    @property
    def drift_alerts(self):
        return self.list_alerts("feature", "error_rate")

    @property
    def open_kinds(self):
        return [alert.kind for alert in self.checkpoint.alerts]

    def close(self):
        self.monitor.close()


def fetch_path(port, path):
    """Returns the response's status code and body."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape_metrics(port):
    families = text_string_to_metric_families(fetch_path(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]
