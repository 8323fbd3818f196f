"""`stream-nb serve`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.application import (
    OptionalSettingsPath,
    PrepareOption,
    command,
    import_prepare,
)
from stream_nb.cli.dashboard import LOOPBACK
from stream_nb.errors import UsageError

DEFAULT_PORT = 8060


@command
def serve(
    model_path: Annotated[
        Path | None,
        typer.Argument(
            exists=True, metavar="[MODEL]", help="A model file. Default: the group's live model."
        ),
    ] = None,
    config: OptionalSettingsPath = None,
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 selects a free port.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. The API has no login.")
    ] = LOOPBACK,
    prepare: PrepareOption = None,
) -> None:
    """Answer POST /predict from the group's live model, or from a file."""
    from stream_nb.kafka.shutdown import stop_on_signals
    from stream_nb.settings import load_settings

    with stop_on_signals() as stop:
        settings, function = load_settings(config) if config else None, import_prepare(prepare)
        from stream_nb.http_server import create_listener, get_url
        from stream_nb.serving.app import serve_model
        from stream_nb.serving.models import FileModel, LiveModel, ServedModel

        model: ServedModel
        if model_path:
            model = FileModel(model_path, settings, function)
        elif settings:
            model = LiveModel(settings, function)
        else:
            raise UsageError("give a MODEL file, or -c SETTINGS to serve a group's live model")
        gc.freeze()  # A full collection of the imported objects would delay requests.
        with create_listener(host, port) as listener, serve_model(model, listener):
            typer.echo(f"Serving {model.name} at {get_url(listener)}/predict")
            stop.wait()
