"""Opens files and directories of parts, and detects each file's format from its content."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from stream_nb.definitions.values import format_value
from stream_nb.errors import UsageError
from stream_nb.sources.files.blocks import BlockReader
from stream_nb.sources.files.delimited.reader import DelimitedReader
from stream_nb.sources.files.json_documents import find_converter
from stream_nb.sources.files.json_lines import JsonLinesReader
from stream_nb.sources.files.parquet import ParquetReader
from stream_nb.sources.files.table import SAMPLE_ROWS, ColumnarReader

MAX_SAMPLED_PARTS = 50  # Each stays open until it is read.
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
UNSUPPORTED_FORMATS = {
    "ARFF": re.compile(rb"(?i)(?:\s*+%.*+)*+\s*+@relation\s"),
    "libsvm": re.compile(
        rb"(?:#.*+\n)*+[+-]?[\d.,]++(?: +(?:qid|\d++):[-+.\deE]++)+ *(?:[#\r\n]|$)"
    ),
}

type Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
type Reader = ColumnarReader | JsonLinesReader


class EmptyFileError(UsageError):
    pass


class FilePart(NamedTuple):
    path: str
    partition_values: dict[str, str | None]  # From directory names such as "year=2026".


class FileSet:
    """A context manager that reads files in the given order, and a directory's in name order.

    `first_table` describes the whole set: its sample continues into the next parts.
    """

    def __init__(self, paths: Paths, encoding: str | None = None, header: bool = True) -> None:
        names = [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
        if not names:
            raise UsageError("the list of files is empty")
        self.name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
        self.parts = [part for name in names for part in list_parts(name)]
        self.origin_names = ("line",) if len(self.parts) == 1 else ("file", "line")
        self.notices: list[str] = []  # Of all parts, without repeats. Reading adds more.
        self._unopened = self._open_parts(encoding, header)
        self._opened: deque[tuple[int, Reader]] = deque()
        try:
            self._open_sampled_parts()
        except BaseException:
            self.close()
            raise
        self._current = self._opened[0]
        self._collect_notices(self.first_table)
        if len(self.parts) == 1:
            self.name = self.first_table.name

    def iter_tables(self) -> Iterator[tuple[dict[str, int], Reader]]:
        """Yields each non-empty part, with the origin that all its rows share."""
        while self._opened or self._open_next_part():
            number, table = self._current = self._opened[0]
            yield {"file": number} if len(self.parts) > 1 else {}, table
            self._opened.popleft()
            self._collect_notices(table)
            table.close()

    def get_progress(self) -> float | None:
        number, table = self._current
        fraction = table.get_progress()
        return None if fraction is None else (number - 1 + fraction) / len(self.parts)

    def close(self) -> None:
        for _, table in self._opened:
            table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_sampled_parts(self) -> None:
        if not (numbered_table := next(self._unopened, None)):
            raise UsageError(f"{self.name} has only empty files")
        self._opened.append(numbered_table)
        self.first_table = first = numbered_table[1]
        while len(first.sample) < SAMPLE_ROWS and len(self._opened) < MAX_SAMPLED_PARTS:
            if not (table := self._open_next_part()):
                break
            first.extend_sample(table)

    def _open_next_part(self) -> Reader | None:
        if not (numbered_table := next(self._unopened, None)):
            return None
        self._opened.append(numbered_table)
        table, first = numbered_table[1], self.first_table
        if type(table) is not type(first):
            raise UsageError(f"{table.name} and {first.name} have different formats")
        return table

    def _collect_notices(self, table: Reader) -> None:
        prefix = "" if table is self.first_table else f"{table.name}: "
        notices = [prefix + notice for notice in table.notices if notice not in self.notices] + [
            f"{format_value(name)} is not used for inference: {self.first_table.name} lacks it"
            for name in table.columns
            if name not in self.first_table.sample
        ]
        self.notices += [notice for notice in notices if notice not in self.notices]

    def _open_parts(self, encoding: str | None, header: bool) -> Iterator[tuple[int, Reader]]:
        for number, part in enumerate(self.parts, 1):
            try:
                table = open_table(part.path, encoding, header)
            except EmptyFileError:
                if len(self.parts) == 1:
                    raise
                continue
            table.add_constant_columns(part.partition_values)
            yield number, table


def list_parts(path: str) -> list[FilePart]:
    """Returns the file itself, or a directory's files except metadata such as _SUCCESS."""
    root = Path(path)
    if path == "-" or not root.is_dir():
        return [FilePart(path, {})]
    if (root / "_delta_log").exists():
        raise UsageError(f"{path} is a Delta table, whose files include deleted rows; export it")
    parts = []
    for file in sorted(root.rglob("*", recurse_symlinks=True), key=_get_natural_sort_key):
        names = file.relative_to(root).parts
        if file.is_file() and not any(name[0] in "._" and "=" not in name for name in names):
            pairs = (map(unquote, name.split("=", 1)) for name in names[:-1] if "=" in name)
            values = {key: None if value == NULL_PARTITION else value for key, value in pairs}
            parts.append(FilePart(str(file), values))
    if not parts:
        raise UsageError(f"{path} is a directory without data files")
    return parts


def _get_natural_sort_key(path: Path) -> list[str | int]:
    """Sorts part-2 before part-10."""
    tokens = re.split(r"([0-9]+)", str(path))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def open_table(path: str, encoding: str | None = None, header: bool = True) -> Reader:
    """Opens one file, or stdin for "-"."""
    source = BlockReader(path, encoding)
    try:
        return _create_reader(source, header)
    except BaseException:
        source.close()
        raise


def _create_reader(source: BlockReader, header: bool) -> Reader:
    if source.is_parquet:
        return ParquetReader(source)
    head = source.peek_text()
    for name, pattern in UNSUPPORTED_FORMATS.items():
        if pattern.match(head):
            raise UsageError(
                f"{source.name} is in {name} format, which is not read; save it as CSV"
            )
    if converter := find_converter(head):
        source.convert_text(converter)
    head = next(source.peek_blocks(), b"")[:65_536]
    lines = [line.strip() for line in head.split(b"\n") if line.strip()]
    if not lines:
        raise EmptyFileError(f"{source.name} is empty")
    if lines[0].startswith(b"{") or 2 * sum(line.startswith(b"{") for line in lines) > len(lines):
        return JsonLinesReader(source)
    return DelimitedReader(source, header)
