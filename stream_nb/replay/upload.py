"""Produces the rows of a file to the input topic, as the JSON messages that `run` reads."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np

from stream_nb.codecs.json.parsing import parse_message
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.codecs.messages import MessageDecoder
from stream_nb.definitions.values import to_key
from stream_nb.errors import SKIPPED, BadEvent, StreamNBError
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import MAX_BATCH_BYTES
from stream_nb.kafka.clients.interface import MAX_RECORD_BYTES, RecoverableKafkaError, Writer
from stream_nb.kafka.topics import get_readable_config
from stream_nb.model import EventBatch, FeatureSchema
from stream_nb.settings import Settings
from stream_nb.sources.files import FileSet
from stream_nb.sources.files.fields import FieldMapping, measure_vectors, replace_key_field
from stream_nb.sources.label_variants import LabelVariants
from stream_nb.sources.messages import iter_messages
from stream_nb.sources.rejects import (
    Origins,
    RejectionSummary,
    add_part_origin,
    build_origins,
    iter_rejections,
)
from stream_nb.sources.sampling import expand_settings

RECORD_OVERHEAD = 200
FALLBACK_BATCH_BYTES = 2**16  # For a topic whose max.message.bytes cannot be read.
BURSTS_PER_SECOND = 50


type KeysAndValues = tuple[list[bytes | None], list[bytes]]


class FileUploader:
    """Sends a set of files.

    `unsent` counts the rows that cannot be encoded or are too large. `sent_invalid` counts the
    messages that are sent although the processor will reject them.
    """

    def __init__(self, files: FileSet, settings: Settings) -> None:
        table, settings = files.first_table, replace_key_field(settings)
        self._files, self._kafka = files, settings.require_kafka()
        self._settings = expand_settings(settings, measure_vectors(table, settings))
        self._field_notices = FieldMapping(table, self._settings, needs_label=False).notices
        self._label_variants = LabelVariants.from_table(table, settings.events.label)
        self.sent_count, self.unsent, self.sent_invalid = 0, RejectionSummary(), RejectionSummary()
        self._next_send_time = 0.0

    @property
    def notices(self) -> list[str]:
        """Sending adds more."""
        return self._files.notices + self._field_notices + self._label_variants.list_notices()

    def send(
        self, partitions: int, rate: float | None, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Returns once the broker has acknowledged everything."""
        client, topic = create_client(self._kafka), self._kafka.input
        with closing(client.create_admin()) as admin:
            if not admin.describe(topic):
                admin.create(topic, partitions, {})
            limit = int(get_readable_config(admin, topic).get("max.message.bytes", 0))
        batches = self._iter_records(
            min(limit or MAX_RECORD_BYTES, MAX_RECORD_BYTES) - RECORD_OVERHEAD
        )
        with closing(
            client.create_writer(min(limit or FALLBACK_BATCH_BYTES, MAX_BATCH_BYTES))
        ) as writer:
            try:
                for keys, values in batches:
                    self._send_throttled(writer, keys, values, rate, on_progress)
                writer.flush()
            except StreamNBError as error:
                if not isinstance(error, RecoverableKafkaError):  # The broker still answers.
                    with suppress(StreamNBError):
                        writer.flush()
                written_count = writer.acknowledged_count
                queued = f", and up to {self.sent_count:,} may be" * (
                    self.sent_count > written_count
                )
                raise StreamNBError(
                    f"{error} ({written_count:,} events were written{queued})"
                ) from None

    def _iter_records(self, max_bytes: int) -> Iterator[KeysAndValues]:
        settings, first_table = self._settings, self._files.first_table
        decoder = MessageDecoder(settings.events, FeatureSchema(settings.features))  # type: ignore[arg-type]
        for part, table in self._files.iter_tables():
            fields = FieldMapping(table, settings, needs_label=False)
            for values, lines, rejects in iter_messages(table, fields, first_table):
                events, origins = decoder.decode(values), build_origins(part, lines)
                self.unsent.add(add_part_origin(part, rejects))
                errors = {
                    row: error for row, error in events.errors.items() if error.reason != SKIPPED
                }
                self.sent_invalid.add(iter_rejections(errors, origins))
                messages = [value or b"" for value in values]
                self._merge_spellings(messages, events)
                ids = None if events.ids is None else decode_json_column(events.ids)
                yield self._build_records(messages, ids, origins, max_bytes)

    def _merge_spellings(self, messages: list[bytes], events: EventBatch) -> None:
        """Rewrites the messages whose label `replay` would read in another spelling."""
        codes, labels = events.labels
        _, replacements = self._label_variants.merge_labels(events.labels)
        for label, replacement in replacements.items():
            for row in np.flatnonzero(codes == labels.index(label)).tolist():
                event = parse_message(messages[row])
                _set_field(event, self._settings.events.label, replacement)
                messages[row] = json.dumps(event, ensure_ascii=False).encode()

    def _build_records(
        self,
        values: list[bytes],
        ids: list[Any] | None,
        origins: Origins,
        max_bytes: int,
    ) -> KeysAndValues:
        """Keys each value by its id. Drops the rows above `max_bytes`."""
        id_keys = map(to_key, ids or [None] * len(values))
        keys = [None if key is None else key.encode() for key in id_keys]
        sizes = np.array([len(key or b"") for key in keys], int) + np.array(
            [*map(len, values)], int
        )
        too_large = BadEvent(f"the message exceeds the limit of {max_bytes:,} bytes", "too_large")
        errors = dict.fromkeys(np.flatnonzero(sizes > max_bytes).tolist(), too_large)
        if not errors:
            return keys, values
        self.unsent.add(iter_rejections(errors, origins))
        valid_rows = [row for row in range(len(values)) if row not in errors]
        return [keys[row] for row in valid_rows], [values[row] for row in valid_rows]

    def _send_throttled(
        self,
        writer: Writer,
        keys: list[bytes | None],
        values: list[bytes],
        rate: float | None,
        on_progress: Callable[[], None],
    ) -> None:
        burst_size = max(
            int(min(rate / BURSTS_PER_SECOND, len(values)) if rate else len(values)), 1
        )
        for start in range(0, len(values), burst_size):
            rows = slice(start, start + burst_size)
            if rate:  # After a stall, send at most one second of backlog at once.
                now = time.monotonic()
                send_time = max(self._next_send_time, now - 1) if self.sent_count else now
                time.sleep(max(send_time - now, 0))
                self._next_send_time = send_time + len(values[rows]) / rate
            self.sent_count += len(values[rows])
            writer.send(self._kafka.input, keys[rows], values[rows])
            on_progress()


def _set_field(event: dict[str, Any], name: str, value: Any) -> None:
    """Sets the field that `get_field` would read."""
    for key, inner in event.items():
        if name not in event and isinstance(inner, dict) and name.startswith(f"{key}."):
            return _set_field(inner, name.removeprefix(f"{key}."), value)
    event[name] = value
