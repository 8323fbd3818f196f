"""Writes posteriors to the output topic, and invalid messages to the rejects topic."""

from collections.abc import Callable, Mapping

import numpy as np

from stream_nb.codecs.frames import SCHEMA_ID_HEADER
from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.registry.client import get_registry
from stream_nb.errors import BadEvent
from stream_nb.kafka.clients.interface import Writer
from stream_nb.labels.ordering import OrderedInput
from stream_nb.model import FeatureSchema
from stream_nb.pipeline import PipelineResult
from stream_nb.records import BinaryColumn, HeaderTable, RecordBatch
from stream_nb.settings import Settings

REJECT_HEADER_BYTES = 8_192
MAX_HEADER_BYTES = 64 * 2**10  # An output must fit in a record together with its headers.
MAX_REASON_LENGTH = 1_000
OUTPUT_BYTES, POSTERIOR_BYTES = 100, 30  # The usual size of an output, and of each class in it.


class OutputWriter:
    def __init__(self, settings: Settings, schema: FeatureSchema, max_reject_bytes: int) -> None:
        self._kafka = settings.require_kafka()
        feature_names, explain = list(map(str, schema.kinds)), settings.events.explain
        self._encoder = OutputEncoder(
            ("partition", "offset"), feature_names, explain, settings.output, self._kafka.group
        )
        self._convert_outputs: Callable[[BinaryColumn], BinaryColumn] = lambda outputs: outputs
        if settings.output.format == "avro" and settings.schema_registry:
            from stream_nb.codecs.registry.output import AvroOutputEncoder

            registry = get_registry(settings.schema_registry)
            self._convert_outputs = AvroOutputEncoder(registry, self._kafka.output).convert_outputs
        self._top_k = settings.output.top_k
        self._max_payload_bytes = max(max_reject_bytes - REJECT_HEADER_BYTES, 0)

    def estimate_bytes(self, ordered_input: OrderedInput, result: PipelineResult) -> int:
        """The bytes added to a transaction. The input's size estimates keys, rejects and state."""
        output_bytes = OUTPUT_BYTES + POSTERIOR_BYTES * len(
            result.predictions.classes[: self._top_k]
        )
        return (
            ordered_input.records.byte_count
            + ordered_input.label_records.byte_count
            + len(result.rows) * output_bytes
        )

    def write_results(
        self, ordered_input: OrderedInput, result: PipelineResult, writer: Writer
    ) -> None:
        """One output or reject per input record, with the same key."""
        accepted = (
            ordered_input.records
            if len(result.rows) == len(ordered_input.records)
            else ordered_input.records.take(result.rows)
        )
        if accepted:
            values = self._encoder.encode(
                result.events, result.predictions, accepted.partitions, accepted.offsets
            )
            writer.send(
                self._kafka.output,
                accepted.keys,
                self._convert_outputs(values),
                headers=_select_headers(accepted),
            )
        self._write_rejects(writer, ordered_input.records, result.rejects)
        self._write_rejects(writer, ordered_input.label_records, result.label_rejects)

    def _write_rejects(
        self, writer: Writer, records: RecordBatch, errors: Mapping[int, BadEvent]
    ) -> None:
        if not errors:
            return
        rows = sorted(errors)
        rejected = records.take(np.array(rows))
        keys, values, headers = rejected.keys.to_list(), rejected.values.to_list(), []
        for index, row in enumerate(rows):
            fields = {
                "reason": str(errors[row])[:MAX_REASON_LENGTH],
                "code": errors[row].reason,
                "topic": records.topic,
                "partition": records.partitions[row],
                "offset": records.offsets[row],
            }
            key, value = keys[index], values[index] or b""
            # An oversized record would fail every commit, and block the partition.
            if len(key or b"") + len(value) > self._max_payload_bytes:
                half = self._max_payload_bytes // 2
                keys[index] = key and key[:half]
                values[index] = value[:half]
                fields["truncated"] = "true"
            headers.append(
                [(name, str(text).encode(errors="replace")) for name, text in fields.items()]
            )
        writer.send(self._kafka.rejects, keys, values, headers=headers)


def _select_headers(records: RecordBatch) -> BinaryColumn | None:
    """The input's headers, except the one that names the schema of the input's value."""
    encoded = records.headers
    if encoded.lengths.max() <= 0:
        return None
    headers = HeaderTable.from_encoded(encoded.mask(encoded.lengths <= MAX_HEADER_BYTES))
    return headers.drop_name(SCHEMA_ID_HEADER).encode()
