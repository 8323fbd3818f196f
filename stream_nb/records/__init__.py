"""Kafka records as columns, and their framing on the wire."""

from stream_nb.records.batch import Detail, RecordBatch
from stream_nb.records.column import LENGTH, NULL_LENGTH, START, BinaryColumn
from stream_nb.records.headers import Headers, HeaderTable, decode_headers, encode_headers
from stream_nb.records.partition import TopicPartition, get_partition_numbers

__all__ = [
    "LENGTH",
    "NULL_LENGTH",
    "START",
    "BinaryColumn",
    "Detail",
    "HeaderTable",
    "Headers",
    "RecordBatch",
    "TopicPartition",
    "decode_headers",
    "encode_headers",
    "get_partition_numbers",
]
