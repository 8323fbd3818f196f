"""Requests that are in flight when the broker crashes."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.broker import create_unique_settings
from tests.support.clients import KafkaFixture, retry_until_success

pytestmark = pytest.mark.cluster


def test_an_interrupted_offset_query_is_not_taken_for_an_answer(own_broker, client_name):
    broker = own_broker()
    settings = create_unique_settings(broker.address, client_name)
    with ExitStack() as stack:
        # A client sends one query at a time, so each query has its own.
        first, second, third = (stack.enter_context(KafkaFixture(settings)) for _ in range(3))
        (partition,) = first.create_topic()
        first.write(partition, b"a", b"b", b"c")
        queries = [
            partial(first.admin.get_start_offsets, [partition]),
            partial(second.admin.get_end_offsets, [partition]),
            partial(third.admin.find_offsets_at, [partition], 0),
        ]
        expected = [{partition: 0}, {partition: 3}, {partition: 0}]
        assert [query() for query in queries] == expected

        executor = stack.enter_context(ThreadPoolExecutor())
        broker._process.send_signal(signal.SIGSTOP)
        futures = [executor.submit(retry_until_success, query) for query in queries]
        time.sleep(0.5)  # Until the requests have been sent.
        broker.kill()
        broker.start()
        assert [future.result() for future in futures] == expected
