"""The interface of a bounded event source: a file, stdin or a range of a topic."""

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Self

import numpy as np

from stream_nb.codecs.json.timestamps import decode_timestamps
from stream_nb.codecs.objects import Prepare
from stream_nb.errors import SKIPPED, UsageError
from stream_nb.kernel.arrays import Ints
from stream_nb.labels.join import NO_ARRIVALS, Arrivals, LabelJoin
from stream_nb.model import EventBatch, FeatureSchema
from stream_nb.records.offsets import SourceOffsets
from stream_nb.settings import Settings
from stream_nb.sources.bounds import Bound
from stream_nb.sources.files import FileSet, Inference, Paths
from stream_nb.sources.rejects import Origins, Rejection
from stream_nb.sources.seed import SeedModel

PREFETCH_BATCHES = 2
DEFAULT_LABEL_FIELD = "label"  # For scoring with a model that was learned in Python.


@dataclass(frozen=True)
class SourceBatch:
    """Consecutive events of a source. `events` and `arrivals` go to `Pipeline.process`."""

    events: EventBatch
    origins: Origins
    parse_rejects: list[Rejection] = field(default_factory=list)  # Rows that are not in `events`.
    arrivals: Arrivals = NO_ARRIVALS
    label_origins: Origins = field(default_factory=dict)

    def split(self, max_events: int) -> Iterator[SourceBatch]:
        """Yields batches of at most `max_events` events, each with the labels among them."""
        if len(self.events) <= max_events:
            yield self
            return
        positions = self.arrivals.label_positions.clip(max=len(self.events) - 1)
        for start in range(0, len(self.events), max_events):
            end = min(start + max_events, len(self.events))
            first_label, end_label = np.searchsorted(positions, [start, end]).tolist()
            arrivals = self.arrivals.take(np.arange(start, end), np.arange(first_label, end_label))
            if labels := self.arrivals.labels:  # With their errors.
                arrivals = replace(arrivals, labels=labels.slice(first_label, end_label))
            yield SourceBatch(
                self.events.slice(start, end),
                _take_origins(self.origins, slice(start, end)),
                [] if start else self.parse_rejects,
                arrivals,
                _take_origins(self.label_origins, slice(first_label, end_label)),
            )


class EventSource(ABC):
    """A context manager whose events can be iterated once."""

    name: str
    settings: Settings  # The given settings, completed by inference.
    origin_names: tuple[str, ...]
    inference: Inference | None = None
    is_range = False  # Whether a start or an end was given.
    needs_ids = True  # Set to False before iterating to skip reading the id column.

    def __init__(self, label_time: str | None, seed: SeedModel | None, learns: bool) -> None:
        self.seed, self.learns = seed, learns  # The model to continue, and whether it may change.
        self.label_time = label_time  # The field that tells when each label was reported.
        self.notices: list[str] = []  # More may be appended during iteration.
        self.skipped_counts: Counter[str] = Counter()  # Keys: "tombstones", "lost", "skipped".
        self._resources = ExitStack()
        self._stop = threading.Event()

    @property
    def has_event_times(self) -> bool:
        return bool(self.settings.events.timestamp)

    def iter_batches(self, schema: FeatureSchema | None = None) -> Iterator[SourceBatch]:
        """Yields all events in order. A thread prefetches while the model has released the GIL."""
        batches = self._read(schema or FeatureSchema(self.settings.features))  # type: ignore[arg-type]
        batches = map(self._drop_skipped, map(self._extract_label_times, batches))
        executor = ThreadPoolExecutor(1, "stream-nb-reader")
        self._resources.callback(executor.shutdown, cancel_futures=True)
        futures = deque(executor.submit(next, batches, None) for _ in range(PREFETCH_BATCHES))
        while batch := futures.popleft().result():
            futures.append(executor.submit(next, batches, None))
            yield batch

    def create_join(self, schema: FeatureSchema) -> LabelJoin | None:
        """Returns a new join if the labels have their own topic, or rows can change, else None."""
        return None

    def get_source_offsets(self, join: LabelJoin | None = None) -> SourceOffsets | None:
        """Returns the offsets at which to resume after the last batch, or None for a file."""
        return None

    @abstractmethod
    def get_progress(self) -> float | None:
        """Returns the fraction read so far, or None if the size is unknown."""

    @abstractmethod
    def _read(self, schema: FeatureSchema) -> Iterator[SourceBatch]: ...

    def _get_decoding_settings(self) -> Settings:
        """The label time is decoded as the last of the copied fields."""
        output = self.settings.output
        copy_fields = [*output.copy_fields, *filter(None, [self.label_time])]
        return self.settings.model_copy(
            update={"output": output.model_copy(update={"copy_fields": copy_fields})}
        )

    def _extract_label_times(self, batch: SourceBatch) -> SourceBatch:
        if not self.label_time:
            return batch
        (*copied_fields, values), errors = batch.events.copied_fields, dict(batch.events.errors)
        label_times = decode_timestamps(values, self.label_time, errors)
        events = replace(batch.events, copied_fields=(*copied_fields,), errors=errors)
        return replace(
            batch, events=events, arrivals=replace(batch.arrivals, label_times=label_times)
        )

    def _drop_skipped(self, batch: SourceBatch) -> SourceBatch:
        """Drops and counts the events for which `prepare` returned None."""
        events = batch.events
        skipped_rows = [row for row, error in events.errors.items() if error.reason == SKIPPED]
        if not skipped_rows:
            return batch
        self.skipped_counts[SKIPPED] += len(skipped_rows)
        rows = np.delete(np.arange(len(events)), skipped_rows)
        errors = {
            int(np.searchsorted(rows, row)): error
            for row, error in events.errors.items()
            if error.reason != SKIPPED
        }
        return replace(
            batch,
            events=replace(events.take(rows), errors=errors),
            origins=_take_origins(batch.origins, rows),
            arrivals=batch.arrivals.take(rows, np.arange(len(batch.arrivals.label_positions))),
        )

    def close(self) -> None:
        self._stop.set()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def open_source(
    file: Paths | None = None,
    *,
    label: str | None = None,
    settings: Settings | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    prepare: Prepare | None = None,
    encoding: str | None = None,
    header: bool = True,
    label_time: str | None = None,
    from_model: str | PathLike[str] | None = None,
    learn: bool = True,
) -> EventSource:
    """Opens `file` ("-" is stdin) or, if it is None, `kafka.input` from `start` to `end`."""
    if not (learn or from_model):
        raise UsageError("--no-learn needs --from-model, the model that scores the events")
    seed = SeedModel(from_model) if from_model else None
    if settings and label:
        settings = _replace_label(settings, label)
    if file is None:
        if settings is None:
            raise UsageError("give a FILE with --label COLUMN, or -c SETTINGS to read a topic")
        if encoding or not header:
            raise UsageError("--encoding and --no-header apply only to a FILE, not to a topic")
        from stream_nb.sources.topic_source import TopicSource

        settings = seed.fill_settings(settings) if seed else settings
        return TopicSource(settings, start, end, prepare, label_time, seed, learn)
    if start is not None or end is not None:
        raise UsageError("--from and --to apply only to a topic, not to a FILE")
    if settings is None:
        label = (
            label or (seed and seed.learner.label_field) or (None if learn else DEFAULT_LABEL_FIELD)
        )
        if not label:
            raise UsageError("no label column is set: give --label COLUMN, or -c SETTINGS")
        settings = Settings.model_validate({"events": {"label": label}})
    from stream_nb.sources.file_source import FileSource

    settings = seed.fill_settings(settings) if seed else settings
    return FileSource(FileSet(file, encoding, header), settings, prepare, label_time, seed, learn)


def _replace_label(settings: Settings, label: str) -> Settings:
    if label in (settings.events.id, settings.events.weight):
        raise UsageError(f"{label!r} is the id or the weight, so it cannot be the label")
    features = {name: kind for name, kind in settings.features.items() if name != label}
    events = settings.events.model_copy(update={"label": label})
    return settings.model_copy(update={"events": events, "features": features})


def _take_origins(origins: Origins, rows: Ints | slice) -> Origins:
    return {name: column[rows] for name, column in origins.items()}
