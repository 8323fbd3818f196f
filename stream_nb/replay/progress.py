"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def open_progress_bar(
    get_state: Callable[[], tuple[float | None, int]],
) -> Iterator[Callable[[], None]]:
    """Yields a function that updates the bar. `get_state` returns (fraction done, event count)."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[events]:,} events"),
        progress.TimeRemainingColumn(),
    )
    stderr = console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None, events=0)

        def update() -> None:
            fraction, events = get_state()
            bar.update(
                task, total=None if fraction is None else 1, completed=fraction, events=events
            )

        yield update
