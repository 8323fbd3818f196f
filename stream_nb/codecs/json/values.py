"""Python values to and from a column of JSON texts."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from stream_nb.definitions.values import to_key
from stream_nb.records import BinaryColumn


def _to_builtin(value: Any) -> Any:
    return (
        value.item()
        if isinstance(value, np.number | np.bool_) and value.itemsize <= 8
        else to_key(value)
    )


ENCODER = msgspec.json.Encoder(enc_hook=_to_builtin)


def encode_json_column(values: Sequence[Any]) -> BinaryColumn:
    return BinaryColumn.from_lines(ENCODER.encode_lines(values))


def decode_json_column(column: BinaryColumn) -> list[Any]:
    """A null row becomes None."""
    is_present = column.lengths > 0
    if is_present.all():
        return msgspec.json.decode(b"[%b]" % column.join_rows(b",")[:-1])
    values = iter(decode_json_column(column.take(np.flatnonzero(is_present))))
    return [next(values) if present else None for present in is_present.tolist()]


def join_members(columns: Mapping[str, BinaryColumn]) -> BinaryColumn:
    """Returns `"name":value` for each column of JSON texts, joined by commas."""
    parts: list[BinaryColumn] = []
    for name, column in columns.items():
        key = b"%b%b:" % (b"," if parts else b"", ENCODER.encode(name))
        nulls = BinaryColumn.repeat(b"null", len(column)).mask(column.lengths <= 0)
        parts += (BinaryColumn.repeat(key, len(column)), column, nulls)
    return BinaryColumn.concat_by_row(parts)
