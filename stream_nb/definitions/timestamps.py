"""Conversion of a field's value to milliseconds since the epoch."""

import math
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from stream_nb.definitions.values import format_value, is_missing, is_missing_cell
from stream_nb.errors import BadEvent

NO_TIMESTAMP = -1  # As in a Kafka record.
# An epoch time below this is in seconds. Each further factor of 1,000 is the next finer unit.
MAX_EPOCH_SECONDS = 1e11
MAX_EPOCH_MS = 1000 * MAX_EPOCH_SECONDS
DAY_MS = 86_400_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def get_time_ms() -> int:
    return round(time.time() * 1000)


def to_record_timestamp(epoch_seconds: float) -> int:
    """Clamps to 0, because negative timestamps are sentinels in Kafka."""
    return max(round(epoch_seconds * 1000), 0)


def to_epoch_ms(value: datetime) -> int:
    """A time with no zone is UTC."""
    return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def to_timestamp(value: Any, name: str) -> int:
    """Reads ISO 8601 text or an epoch time. `name` identifies the field in the error.

    >>> to_timestamp("2027-01-07T12:00:00+01:00", "ts") == to_timestamp(1_799_319_600, "ts")
    True
    """
    if is_missing_cell(value):
        return NO_TIMESTAMP
    try:
        return _parse_text(value.strip()) if isinstance(value, str) else _scale_epoch_time(value)
    except TypeError, ValueError, OverflowError:
        summary = f"{name!r} must be an ISO 8601 time or an epoch time"
        raise BadEvent(f"{summary}, not {format_value(value)}", "bad_timestamp", summary) from None


def to_time_number(value: Any, name: Any) -> float:
    """Returns a `datetime` feature's value in milliseconds, or NaN if it is missing."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[ms]").item()
    if isinstance(value, date) and not is_missing(value):
        value = value.isoformat()
    timestamp = to_timestamp(value, name)
    return math.nan if timestamp == NO_TIMESTAMP else float(timestamp)


def _parse_text(text: str) -> int:
    try:
        # Python would read ten digits as a date, a separator and a part of an hour.
        if len(text) == 8 or not text.replace(".", "").isdigit():
            return to_epoch_ms(datetime.fromisoformat(text))
    except ValueError:
        pass
    return _scale_epoch_time(float(text))


def _scale_epoch_time(value: float) -> int:
    if not isinstance(value, bool):
        if abs(value) < MAX_EPOCH_SECONDS:
            return math.floor(value * 1000 + 0.5)
        for divisor in (1, 1000, 1000_000):
            if abs(value) < MAX_EPOCH_MS * divisor:
                return int(value // divisor)
    raise ValueError(value)
