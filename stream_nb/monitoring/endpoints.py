"""Serves /metrics, /healthz and /readyz from a thread of the worker."""

import logging
import socket
import threading
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from stream_nb.errors import StreamNBError
from stream_nb.monitoring.exporter import PrometheusExporter
from stream_nb.monitoring.health import WorkerHealth

logger = logging.getLogger(__name__)

TEXT_HEADERS = [
    ("Content-Type", "text/plain; charset=utf-8"),
    ("X-Content-Type-Options", "nosniff"),
]


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 10  # A client that never finishes its request must not hold a thread.

    def log_message(self, *_: Any) -> None:
        pass


class _EndpointServer(ThreadingWSGIServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _SilentRequestHandler)

    def handle_error(self, *_: Any) -> None:
        logger.debug("A monitoring request failed", exc_info=True)


class MonitoringEndpoints:
    def __init__(
        self, host: str, port: int, exporter: PrometheusExporter, health: WorkerHealth
    ) -> None:
        registry = CollectorRegistry()
        registry.register(exporter)
        ProcessCollector(registry=registry)
        self._metrics_app = make_wsgi_app(registry)
        self._probes = {"/healthz": health.check_liveness, "/readyz": health.check_readiness}
        try:
            self._server = server = _EndpointServer(host, port)
        except OSError as error:
            raise StreamNBError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}; "
                "check monitoring.host, and give each worker its own monitoring.port"
            ) from None
        server.set_app(self._handle_request)
        threading.Thread(target=server.serve_forever, name="stream-nb-http", daemon=True).start()
        logger.info("Serving /metrics, /healthz and /readyz on %s:%d", host, server.server_port)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _handle_request(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return self._metrics_app(environ, start_response)
        status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        if path in self._probes:
            is_ok, text = self._probes[path]()
            status = "200 OK" if is_ok else "503 Service Unavailable"
        start_response(status, list(TEXT_HEADERS))
        return [f"{text}\n".encode(errors="replace")]
