"""`stream-nb dashboard`."""

from typing import Annotated

import typer

from stream_nb.cli.application import SettingsPath, command

DEFAULT_PORT = 8050
LOOPBACK = "127.0.0.1"
PortOption = Annotated[
    int,
    typer.Option(min=0, max=65_535, metavar="N", help="The page's port; 0 selects a free port."),
]


@command
def dashboard(
    config: SettingsPath,
    port: PortOption = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. The page has no login.")
    ] = LOOPBACK,
) -> None:
    """Serve a live page about a group."""
    from stream_nb.kafka.shutdown import stop_on_signals
    from stream_nb.settings import load_settings

    with stop_on_signals() as stop:
        settings = load_settings(config)
        from stream_nb.dashboard.observer import GroupObserver
        from stream_nb.dashboard.server import serve_dashboard
        from stream_nb.http_server import create_listener, get_url

        with (
            create_listener(host, port) as listener,
            GroupObserver(settings) as observer,
            serve_dashboard(observer, listener),
        ):
            typer.echo(f"The dashboard is at {get_url(listener)}")
            stop.wait()
