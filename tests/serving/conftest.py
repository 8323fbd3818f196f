from contextlib import ExitStack

import httpx
import pytest

from stream_nb.http_server import create_listener, get_url
from stream_nb.serving.app import serve_model


@pytest.fixture
def start_server():
    """Serves a model on a free port, and returns a client of it."""
    with ExitStack() as stack:

        def start(model):
            listener = stack.enter_context(create_listener("127.0.0.1", 0))
            stack.enter_context(serve_model(model, listener))
            client = httpx.Client(base_url=get_url(listener), timeout=60, trust_env=False)
            return stack.enter_context(client)

        yield start
