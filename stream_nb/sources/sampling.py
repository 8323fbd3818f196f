"""Samples a source's first events, to infer feature kinds and the lengths of vectors."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.definitions.values import format_value
from stream_nb.definitions.vectors import VectorLengths, expand_vectors, find_vector_lengths
from stream_nb.model import FeatureSchema
from stream_nb.records import RecordBatch
from stream_nb.settings import Settings

MAX_MEASURED_EVENTS = 100  # For the lengths of vectors.

MAX_SAMPLED_BATCHES = 50  # While there are only labels, tombstones or skipped events.


class EventSampler:
    """Pass `record_event` to a decoder as its `prepare`, then read `events`.

    When the same messages are decoded again with `get_prepare()`, the recorded results are
    reused, so a function with state sees each event once.
    """

    def __init__(self, prepare: Prepare | None) -> None:
        self.events: list[dict[str, Any]] = []
        self._prepare = prepare
        self._results: deque[tuple[str, Any]] = deque()  # The repr of the input, and the result.

    def record_event(self, event: dict[str, Any]) -> None:
        result: Any = event
        if self._prepare:
            key = repr(event)
            try:
                result = self._prepare(event)
                result = dict(result) if isinstance(result, Mapping) else result
            except Exception as error:  # The second decoder rejects the event.
                result = error
            self._results.append((key, result))
        if isinstance(result, dict):
            self.events.append(result)

    def record_topic_events(self, records: RecordBatch, settings: Settings) -> None:
        """Samples the first of `records`, until there are enough events to measure vectors."""
        decoder = RecordDecoder(settings, FeatureSchema({}), self.record_event)
        for start in range(0, len(records), MAX_MEASURED_EVENTS):
            if len(self.events) >= MAX_MEASURED_EVENTS:
                break
            head = records.take(slice(start, start + MAX_MEASURED_EVENTS))
            decoder.decode_events(head.drop_tombstones())

    def find_vector_lengths(self, settings: Settings) -> VectorLengths:
        return find_vector_lengths(settings.features, self.events[:MAX_MEASURED_EVENTS])

    def describe_empty_sample(self) -> str:
        results = [result for _, result in self._results if result is not None]
        if not results:
            return "prepare returned None for every sampled event"
        verb = "raised" if isinstance(results[0], Exception) else "returned"
        return f"prepare {verb} {format_value(results[0])}"

    def get_prepare(self) -> Prepare | None:
        return self._prepare_once if self._prepare else None

    def _prepare_once(self, event: dict[str, Any]) -> Any:
        if not (self._results and self._results[0][0] == repr(event)):
            self._results.clear()
            return self._prepare(event)  # type: ignore[misc]
        _, result = self._results.popleft()
        if isinstance(result, Exception):
            raise result
        return result


def expand_settings(settings: Settings, lengths: VectorLengths) -> Settings:
    """Returns the settings with one feature per element of each vector."""
    lengths = {name: length for name, length in lengths.items() if name in settings.features}
    if not lengths:
        return settings
    edges = settings.model.edges and expand_vectors(settings.model.edges, lengths)
    features = expand_vectors(settings.features, lengths)
    return settings.model_copy(
        update={"features": features, "model": replace(settings.model, edges=edges)}
    )
