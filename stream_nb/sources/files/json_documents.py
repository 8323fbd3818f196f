"""Converts other layouts of JSON to plain JSON Lines."""

import json
import re
from collections.abc import Iterator

from stream_nb.definitions.values import format_value
from stream_nb.errors import StreamNBError
from stream_nb.sources.files.blocks import MAX_LINE_BYTES, TextConverter

ARRAY_START = re.compile(rb"\s*\[\s*(?:\{|\]\s*$)")
# What pandas' to_json writes by default: {"column": {"0": value, ...}, ...} on one line.
COLUMNS_START = re.compile(rb'\{"(?:[^"\\]|\\.)*+":\{"-?\d+":[^\n]*+\s*\Z')
ITEM_SEPARATOR = re.compile(r"[\s,]*")
MONGODB_NUMBER = re.compile(
    rb'\{\s*"\$number(?:Int|Long|Double|Decimal)"\s*:\s*"(-?(?:[\d.eE+-]+|Infinity)|NaN)"\s*\}'
)
ROWS_PER_CHUNK = 10_000


def find_converter(head: bytes) -> TextConverter | None:
    """Returns the converter for a file that starts with `head`, if it is one JSON document."""
    if ARRAY_START.match(head):
        return _convert_array
    return _convert_columns if COLUMNS_START.match(head) else None


def unwrap_mongodb_numbers(block: bytes) -> bytes:
    """Replaces {"$numberLong": "5"} with 5. Inside a string, its quotes would be escaped."""
    return MONGODB_NUMBER.sub(rb"\1", block) if b"$" in block else block


def _convert_array(parts: Iterator[bytes], file_name: str) -> Iterator[bytes]:
    """Yields one line per item, and holds only one piece of the array in memory."""
    decoder, text, item_count = json.JSONDecoder(), "", 0
    for index, part in enumerate(parts):
        text += part.decode() if index else part.decode().lstrip().removeprefix("[")
        lines, end = [], 0
        while True:
            start = ITEM_SEPARATOR.match(text, end).end()  # type: ignore[union-attr]
            try:
                _, end = decoder.raw_decode(text, start)
            except ValueError, RecursionError:
                break  # The item continues in the next piece, or is invalid.
            lines.append(text[start:end].replace("\n", " ").replace("\r", " ") + "\n")
        text, item_count = text[start:], item_count + len(lines)
        yield "".join(lines).encode()
        if len(text) > MAX_LINE_BYTES:
            break
    if text.rstrip() != "]":
        raise StreamNBError(
            f"{file_name}: the JSON array is invalid or truncated after {item_count:,} items, "
            f"at {format_value(text)}"
        )


def _convert_columns(parts: Iterator[bytes], file_name: str) -> Iterator[bytes]:
    """Transposes the columns, which needs the whole document in memory."""
    document = b"".join(parts)
    try:
        columns = json.loads(document)
    except (ValueError, RecursionError) as error:
        raise StreamNBError(f"{file_name} is not valid JSON: {error}") from None
    if not all(isinstance(cells, dict) for cells in columns.values()):
        yield document  # A single event.
        return
    keys = list(dict.fromkeys(key for cells in columns.values() for key in cells))
    for start in range(0, len(keys), ROWS_PER_CHUNK):
        rows = (
            {name: cells.get(key) for name, cells in columns.items()}
            for key in keys[start : start + ROWS_PER_CHUNK]
        )
        yield "".join(json.dumps(row) + "\n" for row in rows).encode()
