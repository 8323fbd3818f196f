"""`stream-nb run` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.application import PrepareOption, SettingsPath, command, import_prepare


@command
def run(
    config: SettingsPath,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Exit at the input's current end offsets.")
    ] = False,
    from_model: Annotated[
        Path | None,
        typer.Option(exists=True, metavar="PATH", help="Start a new group from this model."),
    ] = None,
    prepare: PrepareOption = None,
) -> None:
    """Score and learn the input topic, exactly once."""
    from stream_nb.kafka.memory import reuse_freed_memory
    from stream_nb.kafka.shutdown import stop_on_signals
    from stream_nb.settings import load_settings

    reuse_freed_memory()
    with stop_on_signals() as stop:
        settings, function = load_settings(config), import_prepare(prepare)
        from stream_nb import processor

        processor.run(
            settings, prepare=function, until_end=until_end, from_model=from_model, stop=stop
        )


@command
def export(
    config: SettingsPath,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The model file to write.")],
    no_offsets: Annotated[
        bool, typer.Option("--no-offsets", help="Omit the model's input offsets.")
    ] = False,
) -> None:
    """Save the group's committed model to a file."""
    from stream_nb.processor import load_committed_model
    from stream_nb.replay.output import require_writable
    from stream_nb.settings import load_settings

    require_writable([path], [config])
    model = load_committed_model(load_settings(config))
    if no_offsets:
        model.learner.source = None
    model.save(path)
    typer.echo(f"Saved a model of {model.learned:,} events to {path}", err=True)
