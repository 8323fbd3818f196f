from contextlib import ExitStack

import pytest

from stream_nb.kafka.local_broker import LocalBroker
from tests.support.broker import (
    CLIENTS,
    create_unique_settings,
    provide_broker,
    require_local_broker,
)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of a real Kafka that all tests share."""
    with provide_broker(tmp_path_factory.mktemp("broker")) as address:
        yield address


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    """Starts private brokers from LocalBroker's keywords. They last until the test file ends."""
    require_local_broker()
    with ExitStack() as stack:

        def start_broker(properties=None, **keywords):
            local = LocalBroker(
                tmp_path_factory.mktemp("broker"), properties=properties, **keywords
            )
            stack.callback(local.kill)
            return local.start()

        yield start_broker


@pytest.fixture(params=CLIENTS)
def client_name(request):
    return request.param


@pytest.fixture
def kafka_settings(broker, client_name):
    return create_unique_settings(broker, client_name)
