"""The pure-Python adapter, on kafka-python."""

from stream_nb.kafka.clients.factory import Adapter
from stream_nb.kafka.clients.kafka_python.admin import KafkaPythonAdmin
from stream_nb.kafka.clients.kafka_python.membership import KafkaPythonMembership
from stream_nb.kafka.clients.kafka_python.reader import KafkaPythonReader
from stream_nb.kafka.clients.kafka_python.writer import (
    KafkaPythonTransactionalWriter,
    KafkaPythonWriter,
)

ADAPTER = Adapter(
    KafkaPythonAdmin,
    KafkaPythonReader,
    KafkaPythonMembership,
    KafkaPythonWriter,
    KafkaPythonTransactionalWriter,
)
