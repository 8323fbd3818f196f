"""How the peers convert JSON messages and tables to the arrays that their models take."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl


class Columns(NamedTuple):
    ids: Sequence[int]
    numbers: np.ndarray | None
    category_codes: np.ndarray | None
    texts: list[str] | None
    labels: np.ndarray  # Class indices.


def list_categories(workload):
    return [f"v{index}" for index in range(workload.cardinality)]


class PolarsReader:
    """Parses a whole batch at once, so one bad message fails the batch."""

    name = "polars"

    def __init__(self, workload):
        self._workload = workload
        self._category_type = pl.Enum(list_categories(workload))
        self._label_type = pl.Enum(workload.class_names)
        self.schema = {"id": pl.Int64} | dict.fromkeys(workload.number_names, pl.Float64)
        self.schema |= dict.fromkeys(workload.category_names, pl.String)
        self.schema |= ({"text": pl.String} if workload.word_count else {}) | {"y": pl.String}

    def read_frame(self, values):
        return pl.read_ndjson(b"\n".join(values), schema=self.schema)

    def decode_messages(self, messages):
        """Returns the valid messages, and their columns."""
        return messages, self.to_columns(self.read_frame([m.value() for m in messages]))

    def to_columns(self, frame):
        workload, numbers, codes = self._workload, None, None
        if workload.number_count:
            numbers = frame[workload.number_names].to_numpy(order="c")
        if workload.category_count:
            to_codes = pl.col(workload.category_names).cast(self._category_type).to_physical()
            codes = frame.select(to_codes).to_numpy()
        texts = frame["text"].to_list() if workload.word_count else None
        labels = frame["y"].cast(self._label_type).to_physical().to_numpy()
        return Columns(frame["id"], numbers, codes, texts, labels)


class MsgspecReader:
    """Parses each message into a struct, and drops the bad ones."""

    name = "msgspec"

    def __init__(self, workload):
        self._workload = workload
        fields = [("id", int), ("y", str), *((name, float) for name in workload.number_names)]
        fields += [(name, str) for name in workload.features if name not in workload.number_names]
        self._decode = msgspec.json.Decoder(msgspec.defstruct("Event", fields, gc=False)).decode
        self._category_codes = {name: code for code, name in enumerate(list_categories(workload))}
        self._class_indices = {name: index for index, name in enumerate(workload.class_names)}

    def decode_messages(self, messages):
        workload, decode, valid_messages, events = self._workload, self._decode, [], []
        for message in messages:
            try:
                events.append(decode(message.value()))
            except msgspec.DecodeError:
                continue
            valid_messages.append(message)

        def iter_values(names):
            return chain.from_iterable(map(attrgetter(*names), events))

        numbers, codes = None, None
        if workload.number_count:
            numbers = np.fromiter(iter_values(workload.number_names), float)
            numbers = numbers.reshape(-1, workload.number_count)
        if workload.category_count:
            values = map(self._category_codes.get, iter_values(workload.category_names))
            codes = np.fromiter(values, np.intp).reshape(-1, workload.category_count)
        texts = [event.text for event in events] if workload.word_count else None
        labels = np.array([self._class_indices[event.y] for event in events])
        ids = [event.id for event in events]
        return valid_messages, Columns(ids, numbers, codes, texts, labels)


class RegistryReader(MsgspecReader):
    """Parses each message with confluent-kafka's deserializer for the workload's format."""

    def __init__(self, workload, registry_url, topic):
        from confluent_kafka.schema_registry import SchemaRegistryClient, avro, protobuf
        from confluent_kafka.serialization import MessageField, SerializationContext

        from benchmarks.formats import create_message_class

        super().__init__(workload)
        if workload.format == "avro":
            deserializer = avro.AvroDeserializer(
                SchemaRegistryClient({"url": registry_url}),
                from_dict=lambda event, _: SimpleNamespace(**event),
            )
        else:
            deserializer = protobuf.ProtobufDeserializer(create_message_class(workload))
        context = SerializationContext(topic, MessageField.VALUE)
        self.name = type(deserializer).__name__
        self._decode = lambda value: deserializer(value, context)
