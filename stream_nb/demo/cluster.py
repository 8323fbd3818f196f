"""librdkafka's mock cluster: Kafka's protocol on loopback, with a few MB retained in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from stream_nb.demo.payments import create_demo_settings
from stream_nb.kafka.clients.interface import CALL_TIMEOUT
from stream_nb.settings import Settings


@contextmanager
def start_mock_cluster() -> Iterator[Settings]:
    """Yields the demo's settings, for a new cluster on which their topics exist."""
    with Producer({"test.mock.num.brokers": 1, "log_level": 3}) as producer:
        (broker,) = producer.list_topics(timeout=CALL_TIMEOUT).brokers.values()
        settings = create_demo_settings(f"{broker.host}:{broker.port}")
        kafka = settings.require_kafka()
        own_topics = (kafka.rejects, kafka.metrics, kafka.model_log, kafka.pending_log)
        for topic in (kafka.input, kafka.labels, kafka.output, *own_topics):
            producer.list_topics(topic, CALL_TIMEOUT)  # A metadata request creates the topic.
        yield settings
