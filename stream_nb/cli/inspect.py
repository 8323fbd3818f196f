"""`stream-nb inspect`: what a saved model has learned."""

from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.application import command


@command
def inspect(
    model: Annotated[
        Path, typer.Argument(exists=True, help="A file from export, replay --save or save().")
    ],
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="List this many values of a feature.")
    ] = 20,
) -> None:
    """Print a model's priors, frequencies, likelihoods, means and deviations."""
    from stream_nb import NaiveBayes
    from stream_nb.inspection import iter_sections
    from stream_nb.terminal import print_sections

    print_sections(iter_sections(NaiveBayes.load(model), top))
