"""The `stream-nb` command. Commands import their work when called, so `--help` is instant."""

from stream_nb.cli import (
    broker,
    crosscheck,
    dashboard,
    demo,
    init,
    inspect,
    operations,
    processor,
    produce,
    replay,
    serve,
)
from stream_nb.cli.application import app

__all__ = [
    "app",
    "broker",
    "crosscheck",
    "dashboard",
    "demo",
    "init",
    "inspect",
    "operations",
    "processor",
    "produce",
    "replay",
    "serve",
]
