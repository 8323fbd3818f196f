"""Terminal tables that escape markup and control characters in user data."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text


def escape_text(value: object) -> Text:
    """No markup is read, and control characters are shown as escapes."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)))


def print_sections(sections: Iterable[RenderableType]) -> None:
    """Prints lines and tables, with a blank line around each table."""
    console, after_table = Console(), False
    for section in sections:
        is_table = isinstance(section, Table)
        if is_table or after_table:
            console.line()
        console.print(section, soft_wrap=not is_table)
        after_table = is_table


def build_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Table:
    """The first column is left-aligned and the others are right-aligned."""
    columns = (
        Column(escape_text(title), justify="right" if index else "left", overflow="fold")
        for index, title in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(escape_text, row))
    return table
