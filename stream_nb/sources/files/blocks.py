"""Reads a file or stdin, gzipped or not, as blocks of complete UTF-8 lines."""

import codecs
import gzip
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stream_nb.errors import StreamNBError, UsageError

BLOCK_BYTES = 2 << 20
MAX_LINE_BYTES = 2 << 20
SAMPLE_BLOCKS = 4
# The signatures of zip (which includes xlsx), xls, bzip2, xz and Zstandard.
ARCHIVE_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11", b"BZh91", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")

type TextConverter = Callable[[Iterator[bytes], str], Iterator[bytes]]  # Also gets the file name.


class BlockReader:
    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = "stdin" if path == "-" else path
        self._resources = ExitStack()
        try:
            self._raw = (
                sys.stdin.buffer
                if path == "-"
                else self._resources.enter_context(
                    Path(path).open("rb")  # noqa: SIM115
                )
            )
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        self._stream: Any = self._raw
        if self._peek().startswith(b"\x1f\x8b"):
            self._stream = self._resources.enter_context(gzip.GzipFile(fileobj=self._raw))
        self._is_plain_file = path != "-" and self._stream is self._raw and self._raw.seekable()
        self._parts = self._read_utf8(encoding)
        self._blocks = self._read_blocks()
        self._previewed: deque[bytes] = deque()
        self._started = False

    @property
    def is_parquet(self) -> bool:
        return self._peek().startswith(b"PAR1\x15")

    def get_seekable_path(self) -> Path:
        """Returns the path of the uncompressed bytes: a temporary copy for a pipe or gzip."""
        if self._is_plain_file:
            return Path(self.name).absolute()
        path = Path(self._resources.enter_context(tempfile.TemporaryDirectory())) / "table"
        with path.open("wb") as copy, self._translate_errors():
            shutil.copyfileobj(self._stream, copy)
        return path

    def peek_text(self) -> bytes:
        """Returns the start of the text as UTF-8. Must be called before any block is read."""
        head = next(self._parts, b"")
        self._parts = chain([head], self._parts)
        return head

    def convert_text(self, converter: TextConverter) -> None:
        """Makes the blocks come from the converter's output. Must precede any read of a block."""
        self._parts = converter(self._parts, self.name)

    def peek_blocks(self) -> Iterator[bytes]:
        """Yields the first SAMPLE_BLOCKS blocks without consuming them."""
        for index in range(SAMPLE_BLOCKS):
            if index == len(self._previewed):
                if (block := next(self._blocks, None)) is None:
                    return
                self._previewed.append(block)
            yield self._previewed[index]

    def iter_blocks(self) -> Iterator[bytes]:
        """Yields all blocks, with every line terminator normalized to a line feed."""
        if self._started:
            raise RuntimeError(f"{self.name} was read already; open it again")
        self._started = True
        while self._previewed:
            yield self._previewed.popleft()
        yield from self._blocks

    def get_progress(self) -> float | None:
        if self._raw.closed:
            return 1.0
        if not self._raw.seekable():
            return None
        return min(1.0, self._raw.tell() / max(1, os.fstat(self._raw.fileno()).st_size))

    def close(self) -> None:
        self._resources.close()

    def _peek(self) -> bytes:
        with self._translate_errors():
            return self._stream.peek(8)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise StreamNBError(f"{self.name} is corrupt or truncated: {error}") from None

    def _read_utf8(self, encoding: str | None) -> Iterator[bytes]:
        """Yields pieces of the text, transcoded to UTF-8, that end between characters."""
        if self._peek().startswith(ARCHIVE_SIGNATURES):
            raise UsageError(
                f"{self.name} is neither text nor Parquet; "
                "unpack an archive, or save a workbook as CSV"
            )
        encoding = encoding or json.detect_encoding(self._peek())  # UTF-8, unless there is a BOM.
        decoder, line = _create_decoder(encoding), 1
        is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
        while True:
            with self._translate_errors():
                data = self._stream.read(BLOCK_BYTES)
            try:
                is_unchanged = is_utf8 and data and data.isascii() and not decoder.getstate()[0]
                part = (
                    data
                    if is_unchanged
                    else decoder.decode(data, final=not data).removeprefix("\ufeff").encode()
                )
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                raise UsageError(
                    f"{self.name}, line {line}: not {encoding.upper().removesuffix('-SIG')} text "
                    f"(byte 0x{error.object[error.start]:02x}); "
                    "name the file's encoding with --encoding, such as --encoding windows-1252"
                ) from None
            if not data:
                return
            line += int(np.count_nonzero(np.frombuffer(part, np.uint8) == ord("\n")))
            yield part

    def _read_blocks(self) -> Iterator[bytes]:
        remainder, after_carriage_return = b"", False
        for data in filter(None, self._parts):
            if after_carriage_return:
                data = data.removeprefix(b"\n")
            after_carriage_return = data.endswith(b"\r")
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            if len(remainder) + (data.find(b"\n") if end else len(data)) > MAX_LINE_BYTES:
                raise StreamNBError(
                    f"{self.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB; "
                    f"it starts {(remainder or data)[:40].decode(errors='replace')!r}"
                )
            if end:
                yield remainder + memoryview(data)[:end]
                remainder = b""
            remainder += data[end:]
        if remainder:
            yield remainder + b"\n"


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # Unlike a lookup, this also refuses codecs such as base64.
    except LookupError:
        raise UsageError(f"--encoding {encoding!r} is not a known text encoding") from None
    return codecs.getincrementaldecoder(encoding)()
