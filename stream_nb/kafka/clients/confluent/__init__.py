"""The default adapter, on confluent-kafka (librdkafka)."""

from stream_nb.kafka.clients.confluent.admin import ConfluentAdmin
from stream_nb.kafka.clients.confluent.membership import ConfluentMembership
from stream_nb.kafka.clients.confluent.reader import ConfluentReader
from stream_nb.kafka.clients.confluent.writer import ConfluentTransactionalWriter, ConfluentWriter
from stream_nb.kafka.clients.factory import Adapter

ADAPTER = Adapter(
    ConfluentAdmin,
    ConfluentReader,
    ConfluentMembership,
    ConfluentWriter,
    ConfluentTransactionalWriter,
)
