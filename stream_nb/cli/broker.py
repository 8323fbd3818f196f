"""`stream-nb broker`."""

import shutil
import signal
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.application import command
from stream_nb.errors import StreamNBError


@command
def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 9092,
    data: Annotated[
        Path | None,
        typer.Option(
            help="Store the topics in this directory. By default they are deleted on exit."
        ),
    ] = None,
) -> None:
    """Run a one-node Apache Kafka for trials. Needs Java 25, and Maven 3.10 the first time."""
    from stream_nb.kafka.local_broker import LocalBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    data_directory = data or Path(tempfile.gettempdir(), f"stream-nb-broker-{uuid.uuid4().hex}")
    with suppress(KeyboardInterrupt), LocalBroker(data_directory, port) as kafka:
        typer.echo(f"Kafka is ready at {kafka.address}. Ctrl-C stops it.", err=True)
        while kafka.is_running:
            time.sleep(0.5)
        raise StreamNBError(f"the broker stopped: see {kafka.log_file}")
    if data is None:  # Not reached after a failure, so that the log file remains.
        shutil.rmtree(data_directory, ignore_errors=True)
