"""The Typer application, with the logging, options and error reporting of all commands."""

import atexit
import functools
import gc
import inspect
import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_nb.errors import StreamNBError, UsageError

if TYPE_CHECKING:
    from stream_nb.codecs.objects import Prepare

app = typer.Typer(
    help="Naive Bayes that learns from a Kafka stream.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

SETTINGS_OPTION = typer.Option("-c", "--config", metavar="SETTINGS", help="The settings file.")
SettingsPath = Annotated[Path, SETTINGS_OPTION]
OptionalSettingsPath = Annotated[Path | None, SETTINGS_OPTION]
FILE_HELP = "CSV, TSV, JSON or Parquet files, or a directory of parts; - is stdin."
FileArgument = Annotated[list[str], typer.Argument(metavar="FILE...", help=FILE_HELP)]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text's encoding, if it is not UTF-8.")
]
NoHeaderFlag = Annotated[
    bool, typer.Option("--no-header", help="The first row is data; the columns are 1, 2, ...")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
PrepareOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:FUNCTION", help="Pass each event through this function first."),
]


@app.callback()
def configure_process(
    verbose: Annotated[bool, typer.Option("-v", "--verbose", help="Log in detail.")] = False,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("stream_nb").setLevel(logging.DEBUG if verbose else logging.INFO)
    # Each saves about a fifth of a short run: cyclic garbage collection of numba's objects during
    # import, the same at exit, and OpenBLAS threads that busy-wait although nothing uses them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers a command. An expected error becomes one line on stderr and an exit status."""

    @functools.wraps(function)
    def run_command(*args: Any, **kwargs: Any) -> None:
        try:
            function(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (StreamNBError, OSError) as error:
            typer.echo(f"error: {_format_error(error)}", err=True)
            raise typer.Exit(getattr(error, "exit_status", 1)) from None

    return app.command()(run_command)


def import_prepare(name: str | None) -> Prepare | None:
    """Imports the function that --prepare names, from the current directory or an installed
    package, as `python -m` would."""
    if name is None:
        return None
    module_name, _, function_name = name.partition(":")
    parts = f"{module_name}.{function_name}".split(".")
    if module_name.endswith(".py") or not all(map(str.isidentifier, parts)):
        raise UsageError(
            f"--prepare must be MODULE:FUNCTION, such as features:prepare for the function "
            f"prepare in ./features.py, got {name!r}"
        )
    sys.path.insert(0, directory := str(Path.cwd()))
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f" at {frame.filename}:{frame.lineno}" if frame.name == "<module>" else ""
        raise UsageError(
            f"cannot import --prepare {name} from {directory} or the installed packages: "
            f"{type(error).__name__}{location}: {error}"
        ) from None
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise UsageError(f"--prepare {name} must be a function of one event: {error}") from None
    except ValueError:  # A compiled function may have no signature.
        pass
    return function


def print_to_stderr(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(line, err=True)


def print_notices(notices: Iterable[object]) -> None:
    print_to_stderr(f"note: {notice}" for notice in notices)


def _format_error(error: StreamNBError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"{error}; {error.advice}" if error.advice else str(error)
