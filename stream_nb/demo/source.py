"""Sends the payments at a steady rate, and the reports of fraud to the labels topic."""

import logging
import threading
import time
from contextlib import closing

from stream_nb.demo.payments import PaymentGenerator, Record
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import RecoverableKafkaError, Writer
from stream_nb.settings import KafkaSettings

logger = logging.getLogger(__name__)

PARTITION_COUNT = 6
TICK_SECONDS = 0.05
MAX_EVENTS_PER_TICK = 10_000
HISTORY_EVENTS = 6_000


def create_topics(kafka: KafkaSettings) -> None:
    with closing(create_client(kafka).create_admin()) as admin:
        for topic in filter(None, (kafka.input, kafka.labels)):
            admin.create(topic, PARTITION_COUNT, {})


def send_history(kafka: KafkaSettings) -> None:
    """Gives the model both classes before the first late label arrives."""
    with closing(create_client(kafka).create_writer()) as writer:
        _send_records(writer, kafka.input, PaymentGenerator().generate_history(HISTORY_EVENTS))
        writer.flush()


def _send_records(writer: Writer, topic: str | None, records: list[Record]) -> None:
    if topic and records:
        writer.send(topic, [key for key, _ in records], [value for _, value in records])


def send_until(stop: threading.Event, kafka: KafkaSettings, rate: float) -> None:
    """Retries while the broker is unavailable, and skips the events that were due meanwhile."""
    client, payments, start_time = create_client(kafka), PaymentGenerator(), time.monotonic()
    while not stop.is_set():
        try:
            with closing(client.create_writer()) as writer:
                due_count, last_tick = 0.0, time.monotonic()
                while not stop.wait(TICK_SECONDS):
                    now = time.monotonic()
                    due_count = min(due_count + (now - last_tick) * rate, MAX_EVENTS_PER_TICK)
                    last_tick = now
                    seconds = now - start_time
                    events = payments.generate_payments(int(due_count), seconds)
                    _send_records(writer, kafka.input, events)
                    _send_records(writer, kafka.labels, payments.take_reports(seconds))
                    writer.flush()
                    due_count %= 1
        except RecoverableKafkaError as error:
            logger.warning("Cannot send to %s; retrying: %s", kafka.input, error)
            stop.wait(1)
