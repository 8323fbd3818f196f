"""`stream-nb produce`."""

from typing import Annotated

import typer

from stream_nb.cli.application import (
    EncodingOption,
    FileArgument,
    NoHeaderFlag,
    SettingsPath,
    command,
    print_notices,
    print_to_stderr,
)
from stream_nb.errors import StreamNBError, UsageError


@command
def produce(
    files: FileArgument,
    config: SettingsPath,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="Events per second. Otherwise at full speed.")
    ] = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="If the topic has to be created.")
    ] = 1,
    encoding: EncodingOption = None,
    no_header: NoHeaderFlag = False,
) -> None:
    """Send a file's rows to the input topic."""
    from stream_nb.replay.progress import open_progress_bar
    from stream_nb.replay.upload import FileUploader
    from stream_nb.settings import load_settings
    from stream_nb.sources.files import FileSet

    if rate is not None and not rate >= 0.001:
        raise UsageError("--rate must be at least 0.001")
    settings = load_settings(config)
    with FileSet(files, encoding, not no_header) as file_set:
        uploader = FileUploader(file_set, settings)
        print_notices(first_notices := uploader.notices)
        with open_progress_bar(
            lambda: (None if rate else file_set.get_progress(), uploader.sent_count)
        ) as update_progress:
            uploader.send(partitions, rate, update_progress)
    print_notices(notice for notice in uploader.notices if notice not in first_notices)
    print_to_stderr(uploader.unsent.format_lines("Not sent"))
    print_to_stderr(uploader.sent_invalid.format_lines("Sent, but `run` will reject"))
    if not uploader.sent_count:
        raise StreamNBError(f"{file_set.name} has no row that could be sent")
    typer.echo(f"Sent {uploader.sent_count:,} events to {settings.require_kafka().input}", err=True)
