"""Runs an ASGI application on a socket, from a thread."""

import errno
import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from stream_nb.errors import StreamNBError, UsageError

# Longer than a load balancer's usual 60 s, so that it never reuses a connection as it closes.
KEEP_ALIVE_SECONDS = 75


def create_listener(host: str, port: int) -> socket.socket:
    """A `port` of 0 selects a free port."""
    if not host:  # An empty host would bind every interface.
        raise UsageError("--host is empty; give 0.0.0.0 to serve other machines")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise StreamNBError(
            f"cannot listen on {host} port {port}: {cause}; choose another with {option}"
        ) from None


def get_url(listener: socket.socket) -> str:
    return f"http://{_format_host(listener)}:{listener.getsockname()[1]}"


@contextmanager
def serve_app(
    app: ASGIApp, listener: socket.socket, headers: Sequence[tuple[str, str]] = ()
) -> Iterator[None]:
    """Adds `headers` to every response."""
    # Checking the Host header prevents DNS rebinding, by which another site could read responses.
    if ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        app = TrustedHostMiddleware(app, ["localhost", _format_host(listener)])
    config = uvicorn.Config(
        app,
        headers=[("X-Content-Type-Options", "nosniff"), *headers],
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(3)


def _format_host(listener: socket.socket) -> str:
    host = listener.getsockname()[0]
    return f"[{host}]" if listener.family == socket.AF_INET6 else host


def create_json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
