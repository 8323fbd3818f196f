"""The producer's thread never commits a transaction after one of its writes has failed."""

import threading
from unittest.mock import Mock

import pytest

from stream_nb.kafka.clients.interface import FatalKafkaError
from stream_nb.processor.producer_thread import ProducerThread


def test_no_operation_runs_after_a_failure_and_the_first_error_is_raised():
    released = threading.Event()
    writer = Mock(**{"send.side_effect": FatalKafkaError("too large")})
    producer = ProducerThread(writer)
    producer.submit(lambda _: released.wait())
    producer.send("output", [None], [b"posterior"])
    commit = producer.submit(lambda writer: writer.commit())
    released.set()
    with pytest.raises(FatalKafkaError, match="too large"):
        producer.wait_for(commit)
    producer.close()
    writer.commit.assert_not_called()
