"""Two Kafka clients behind the one interface in `interface.py`."""

from stream_nb.kafka.clients.factory import Client
from stream_nb.settings import KafkaSettings


def create_client(settings: KafkaSettings) -> Client:
    """Imports only the library that `settings.client` names. Sends no request to a broker."""
    if settings.client == "kafka-python":
        from stream_nb.kafka.clients.kafka_python import ADAPTER
    else:
        from stream_nb.kafka.clients.confluent import ADAPTER
    return Client(settings, ADAPTER)
