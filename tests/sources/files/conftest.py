from contextlib import ExitStack

import pytest

from stream_nb.sources.files import open_table


@pytest.fixture
def table_of(tmp_path):
    """Opens text or bytes as a file, whose name has no suffix and contains glob characters."""
    with ExitStack() as resources:

        def open_content(content):
            path = tmp_path / f"data [{len(list(tmp_path.iterdir()))}]"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            return resources.enter_context(open_table(str(path)))

        yield open_content


@pytest.fixture
def read_rows(table_of):
    """Returns a file's rows, their line numbers and its rejects."""

    def read_rows(content, numeric=(), other=None):
        table = table_of(content)
        chunks = list(table.iter_chunks(numeric, table.columns if other is None else other))
        return (
            [row for chunk in chunks for row in chunk.frame.rows()],
            [int(line) for chunk in chunks for line in chunk.lines],
            [reject for chunk in chunks for reject in chunk.rejects],
        )

    return read_rows
