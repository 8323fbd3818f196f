"""`stream-nb demo` and `demo-source`, which use synthetic card payments."""

from typing import Annotated

import typer

from stream_nb.cli.application import SettingsPath, command
from stream_nb.cli.dashboard import DEFAULT_PORT, LOOPBACK, PortOption

DEFAULT_RATE = 1_500


@command
def demo(
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open the page.")] = False,
    port: PortOption = DEFAULT_PORT,
    seconds: Annotated[
        float | None, typer.Option(min=0, metavar="N", help="End after N seconds of events.")
    ] = None,
) -> None:
    """Watch a model learn from a drifting stream, with no set-up."""
    from stream_nb.kafka.shutdown import stop_on_signals

    with stop_on_signals() as stop:
        from stream_nb.demo.runner import run_demo
        from stream_nb.http_server import create_listener

        with create_listener(LOOPBACK, port) as listener:
            run_demo(
                listener,
                stop,
                typer.echo,
                rate=DEFAULT_RATE,
                seconds=seconds,
                browser=not no_browser,
            )


@command
def demo_source(
    config: SettingsPath,
    rate: Annotated[
        int, typer.Option(min=1, metavar="N", help="Events per second.")
    ] = DEFAULT_RATE,
) -> None:
    """Send the demo's stream to the input and labels topics until stopped."""
    from stream_nb.kafka.shutdown import stop_on_signals
    from stream_nb.settings import load_settings

    with stop_on_signals() as stop:
        kafka = load_settings(config).require_kafka()
        from stream_nb.demo import source

        source.create_topics(kafka)
        source.send_history(kafka)
        typer.echo(f"Sending {rate:,} payments a second to {kafka.input}", err=True)
        source.send_until(stop, kafka, rate)
