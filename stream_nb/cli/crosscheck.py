"""`stream-nb crosscheck`: compares the model with river."""

import json
from typing import Annotated

import typer

from stream_nb.cli.application import (
    EncodingOption,
    JsonFlag,
    NoHeaderFlag,
    OptionalSettingsPath,
    command,
    print_notices,
)
from stream_nb.cli.replay import (
    EndOption,
    LabelOption,
    OptionalFileArgument,
    StartOption,
    open_selected_source,
)


@command
def crosscheck(
    files: OptionalFileArgument = None,
    label: LabelOption = None,
    config: OptionalSettingsPath = None,
    start: StartOption = None,
    end: EndOption = None,
    encoding: EncodingOption = None,
    no_header: NoHeaderFlag = False,
    limit: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Check only the first N events.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run river beside the model, event by event. Exit 1 if they disagree."""
    from stream_nb.crosscheck.runner import check_source
    from stream_nb.terminal import escape_text, print_sections

    with open_selected_source(files, label, config, start, end, encoding, no_header) as source:
        result = check_source(source, limit)
    print_notices(map(escape_text, source.notices))
    if as_json:
        typer.echo(json.dumps(result.to_json()))
    else:
        print_sections(result.iter_sections())
    raise typer.Exit(0 if result.passed else 1)
