"""Record batches and their decoders, without a broker."""

import json

import numpy as np

from stream_nb import NaiveBayes
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.records import BinaryColumn, HeaderTable, RecordBatch, TopicPartition
from stream_nb.settings import Settings

RECORD_TIMESTAMP = 1_700_000_000_000


def create_records(values, keys=None, headers=None):
    """A value that is a dict is written as JSON."""
    values = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
    nulls = [None] * len(values)
    columns = (
        BinaryColumn.from_list(keys or nulls),
        BinaryColumn.from_list(values),
        HeaderTable.from_lists(headers or nulls).encode(),
    )
    offsets, timestamps = np.arange(len(values)), np.full(len(values), RECORD_TIMESTAMP)
    return RecordBatch.from_columns(TopicPartition("events", 0), columns, offsets, timestamps)


def create_record_decoder(features, prepare=None, output=(), schema_registry=None, **events):
    """Returns a model, and a decoder for it that has the attribute `settings`."""
    sections = {"schema_registry": schema_registry} if schema_registry else {}
    settings = Settings(
        features=features, events={"label": "y", **events}, output=dict(output), **sections
    )
    model = NaiveBayes(features)
    decoder = RecordDecoder(settings, model.learner.schema, prepare)
    decoder.settings = settings
    return model, decoder
