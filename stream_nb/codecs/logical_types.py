"""Decimals and times, as Avro, Protobuf, Kafka Connect and Debezium encode them."""

from typing import NamedTuple

from stream_nb.definitions.timestamps import DAY_MS

MAX_DECIMAL_SCALE = 1_000


class TimeUnit(NamedTuple):
    multiplier: int = 1
    divisor: int = 1

    def to_milliseconds(self, value: int) -> int:
        return value * self.multiplier // self.divisor


_DAYS, _MICROSECONDS, _NANOSECONDS = TimeUnit(DAY_MS), TimeUnit(1, 1_000), TimeUnit(1, 1_000_000)
# By Avro's logical type or Connect's schema name. Each is a time since the epoch.
TIME_UNITS = {
    "date": _DAYS,
    "timestamp-millis": TimeUnit(),
    "timestamp-micros": _MICROSECONDS,
    "timestamp-nanos": _NANOSECONDS,
    "local-timestamp-millis": TimeUnit(),
    "local-timestamp-micros": _MICROSECONDS,
    "local-timestamp-nanos": _NANOSECONDS,
    "org.apache.kafka.connect.data.Date": _DAYS,
    "org.apache.kafka.connect.data.Timestamp": TimeUnit(),
    "io.debezium.time.Date": _DAYS,
    "io.debezium.time.Timestamp": TimeUnit(),
    "io.debezium.time.MicroTimestamp": _MICROSECONDS,
    "io.debezium.time.NanoTimestamp": _NANOSECONDS,
}
CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def decode_decimal(unscaled: bytes, scale: int) -> int | float:
    """`unscaled` is big-endian two's complement. A scale of 0 gives an exact integer, as for ids.

    >>> decode_decimal(b"\\x7f\\x1c", 2)
    325.4
    """
    if abs(scale) > MAX_DECIMAL_SCALE:
        raise ValueError(f"a decimal's scale must be within {MAX_DECIMAL_SCALE}, got {scale}")
    value = int.from_bytes(unscaled, signed=True)
    return value / 10**scale if scale > 0 else value * 10**-scale
