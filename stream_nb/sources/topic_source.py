"""An event source that reads a range of a topic. It joins no group and writes nothing."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.registry.client import retry_while_unavailable
from stream_nb.codecs.topics import RecordDecoder, get_required_detail
from stream_nb.definitions.values import to_key
from stream_nb.definitions.vectors import list_numeric_names
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka import topics
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.interface import OffsetOutOfRangeError, Reader
from stream_nb.kafka.memory import defer_garbage_collection
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.labels.join import JoinRules, LabelJoin
from stream_nb.labels.ordering import InputMerge, OrderedInput
from stream_nb.logs.entries import STALL_TIMEOUT
from stream_nb.model import FeatureSchema
from stream_nb.records import Detail, RecordBatch, TopicPartition
from stream_nb.records.offsets import OffsetRange, SourceOffsets
from stream_nb.records.progress import JoinProgress
from stream_nb.settings import Settings
from stream_nb.sources.base import EventSource, SourceBatch
from stream_nb.sources.bounds import Bound, RangeBound, TimeFilter
from stream_nb.sources.rejects import Origins
from stream_nb.sources.sampling import MAX_SAMPLED_BATCHES, EventSampler, expand_settings
from stream_nb.sources.seed import SeedModel

MAX_POLL_RECORDS, MAX_BATCH_RECORDS = 10_000, 50_000


class TopicSource(EventSource):
    """Resolves the end offsets when it is opened, and merges the partitions by timestamp."""

    origin_names = ("partition", "offset")

    def __init__(
        self,
        settings: Settings,
        start: Bound | None,
        end: Bound | None,
        prepare: Prepare | None = None,
        label_time: str | None = None,
        seed: SeedModel | None = None,
        learns: bool = True,
    ) -> None:
        super().__init__(label_time, seed, learns)
        # Label partitions that lack a part of the range.
        self._truncated: set[TopicPartition] = set()
        # What the saved model includes. A model that does not learn only gives the start offsets.
        self._seed_offsets = seed.source_offsets if seed and learns else SourceOffsets()
        self._seed_progress = self._seed_offsets.get_join_progress()
        self._deleted_until = self._seed_progress.deleted_until
        self._given_settings, self._kafka = settings, settings.require_kafka()
        self.name, self._now = self._kafka.input, datetime.now(UTC)
        if not settings.features:
            raise UsageError("the settings list no [features]; `stream-nb init` writes them")
        self._start_bound = self._select_start_bound(start)
        self._end_bound = RangeBound.parse(end, self._now)
        start_ms, end_ms = self._start_bound.timestamp_ms, self._end_bound.timestamp_ms
        if start_ms is not None and end_ms is not None and start_ms > end_ms:
            raise UsageError(f"--from is after --to: {start} is after {end}")
        if seed and learns and seed.learner.pending_events and not settings.has_join:
            self.notices.append(
                f"without kafka.labels, the waiting events in {seed.path} get no labels"
            )
        self.is_range = start is not None or end is not None
        self._sampler = EventSampler(prepare)
        self._client = create_client(self._kafka)
        try:
            self._admin = self._resources.enter_context(closing(self._client.create_admin()))
            self._topics = topics.describe_sources(self._admin, self._kafka)
            for model in filter(None, (self._start_bound.model, self._end_bound.model)):
                topics.require_same_topics(self._topics, model.source_offsets, str(model.path))
            self._resolve_range(topics.list_partitions(self._topics))
            self._reader = self._resources.enter_context(closing(self._client.create_reader()))
        except BaseException:
            self.close()
            raise
        self._resources.enter_context(defer_garbage_collection())
        self._time_filters = {
            tp: TimeFilter(self._start_bound, self._end_bound)
            for tp in self._end_offsets
            if start_ms is not None or end_ms is not None
        }
        self._batches = self._iter_merged(self._reader)

    @property
    def has_event_times(self) -> bool:
        return True

    @cached_property
    def settings(self) -> Settings:  # type: ignore[override]
        """The first use reads the first events, which give the lengths of vectors."""
        settings, sampled = self._given_settings, []
        batch_count = MAX_SAMPLED_BATCHES if list_numeric_names(settings.features) else 0
        for ordered_input in islice(self._batches, batch_count):
            sampled.append(ordered_input)
            self._call_with_registry(
                self._sampler.record_topic_events, ordered_input.records, settings
            )
            if self._sampler.events:
                break
        self._batches = chain(sampled, self._batches)
        return expand_settings(settings, self._sampler.find_vector_lengths(settings))

    def create_join(self, schema: FeatureSchema) -> LabelJoin | None:
        settings = self._given_settings
        if not settings.has_join:
            return None
        rules = JoinRules.from_settings(settings.events, self._topics[self.name].partitions)
        return LabelJoin(rules, schema, bool(settings.events.weight))

    def get_source_offsets(self, join: LabelJoin | None = None) -> SourceOffsets:
        offsets = dict(self._end_offsets)
        range_ends = dict(self._end_offsets)
        for tp, time_filter in self._time_filters.items():
            # Resuming any earlier than the last record in the range would learn it twice.
            offsets[tp] = max(self._first_late_offsets[tp], time_filter.included_end_offset)
            if time_filter.first_dropped_offset is not None:
                range_ends[tp] = time_filter.first_dropped_offset
        ranges = self._seed_offsets.ranges + [
            OffsetRange(partition, self._start_offsets[partition], end)
            for partition, end in range_ends.items()
            if partition.topic == self.name
        ]
        source = SourceOffsets(
            offsets, {name: topic.id for name, topic in self._topics.items()}, ranges
        )
        source.advance(SourceOffsets(self._seed_offsets.offsets, self._seed_offsets.topic_ids))
        if join:
            read_offsets = {
                tp: max(offsets[tp], self._seed_progress.read_offsets.get(tp, 0))
                for tp in self._end_offsets
                if tp.topic != self.name
            }
            resume_offsets = self._start_offsets if join.early_labels else read_offsets
            progress = JoinProgress(
                read_offsets,
                {partition: resume_offsets[partition] for partition in read_offsets},
                clock=join.clock,
                written_at=self._now.timestamp(),
                default_label=to_key(join.rules.default_label),
                deleted_until=self._deleted_until,
                evaluated_count=join.evaluated_count,
                excluded_times=join.excluded_times,
            )
            source.progress = dict.fromkeys(range(self._topics[self.name].partitions), progress)
        return source

    def get_progress(self) -> float:
        remaining = sum(max(end - self._positions[tp], 0) for tp, end in self._end_offsets.items())
        return 1 - remaining / max(
            sum(self._end_offsets.values()) - sum(self._start_offsets.values()), 1
        )

    def _select_start_bound(self, start: Bound | None) -> RangeBound:
        seed = self.seed
        if seed and seed.has_offsets(self.name):
            if start is None:
                return RangeBound(model=seed)
            if self.learns:
                raise UsageError(
                    f"{seed.path} continues from its own offsets of {self.name}, so that no event "
                    "is learned twice or skipped; omit --from, or give --no-learn"
                )
        elif seed and self.learns:
            self.notices.append(
                f"{seed.path} has no offsets of {self.name}: any event there that the model has "
                "learned is learned again"
            )
        return RangeBound.parse(start, self._now)

    def _resolve_range(self, topic_partitions: list[TopicPartition]) -> None:
        admin = self._admin
        log_start_offsets = admin.get_start_offsets(topic_partitions)
        stable_offsets = admin.get_end_offsets(topic_partitions, stable=True)
        requested_starts = self._start_bound.resolve(admin, self.name, stable_offsets)
        requested_ends = self._end_bound.resolve(admin, self.name, stable_offsets)
        if self._start_bound.model:  # Two groups at one input offset may differ in their labels.
            requested_ends |= {
                tp: max(end, requested_starts[tp])
                for tp, end in requested_ends.items()
                if tp.topic != self.name
            }
        bound_offsets = requested_ends
        if self._end_bound.timestamp_ms is not None:
            requested_ends = stable_offsets  # Any later record may have an earlier timestamp.
        high_watermarks = admin.get_end_offsets(topic_partitions, stable=False)
        self._start_offsets, self._end_offsets = {}, {}
        for tp in topic_partitions:
            first = requested_starts.get(tp, log_start_offsets[tp])
            last = requested_ends.get(tp, high_watermarks[tp])
            if tp in requested_starts and first > last and tp in requested_ends:
                name = self._start_bound.model.path if self._start_bound.model else "--from"
                raise UsageError(f"{name} is after --to: in {tp}, offset {first} is after {last}")
            self._end_offsets[tp] = end = min(last, stable_offsets[tp])
            self._start_offsets[tp] = min(max(first, log_start_offsets[tp]), end)
            self._record_deleted(tp, first, self._start_offsets[tp])
            if (
                tp.topic != self.name
                and 0 < log_start_offsets[tp] >= first
                and not self._start_bound.model
            ):
                self._truncated.add(tp)
            if tp.topic != self.name:  # The seed's early labels are read again.
                resume_offset = self._seed_progress.resume_offsets.get(tp, first)
                self._start_offsets[tp] = min(
                    max(resume_offset, log_start_offsets[tp]), self._start_offsets[tp]
                )
            if (
                last > end
                and admin.get_end_offsets([tp], stable=True)[tp] == end < high_watermarks[tp]
            ):
                self.notices.append(f"{tp} is read up to offset {end}, where a transaction is open")
        self._positions = dict(self._start_offsets)
        self._first_late_offsets = {
            tp: max(min(bound_offsets.get(tp, end), end), self._start_offsets[tp])
            for tp, end in self._end_offsets.items()
        }
        if (end_offset := self._end_bound.offsets.get(None, 0)) > max(high_watermarks.values()):
            self.notices.append(f"--to {end_offset} is an offset past the end of every partition")
        if (
            not (self.is_range or self._start_bound.model)
            and self._start_offsets == self._end_offsets
        ):
            self.notices.append(f"{self.name} has no records")

    def _read(self, schema: FeatureSchema) -> Iterator[SourceBatch]:
        decoder = RecordDecoder(self._get_decoding_settings(), schema, self._sampler.get_prepare())
        for ordered_input in self._batches:
            self.skipped_counts["tombstones"] += ordered_input.tombstone_count
            events, arrivals = self._call_with_registry(ordered_input.decode, decoder)
            origins = _get_origins(ordered_input.records)
            label_origins = _get_origins(ordered_input.label_records)
            yield SourceBatch(events, origins, [], arrivals, label_origins)
        filters = self._time_filters.values()
        if out_of_order_count := sum(time_filter.out_of_order_count for time_filter in filters):
            self.notices.append(
                f"records dated after --to precede records in the range: {out_of_order_count:,}; "
                "`run --from-model` resumes after them, and does not learn them"
            )

    def _call_with_registry[T](self, function: Callable[..., T], *arguments: object) -> T:
        return retry_while_unavailable(partial(function, *arguments), WaitMonitor(self._stop))

    def _iter_merged(self, reader: Reader) -> Iterator[OrderedInput]:
        decoder = RecordDecoder(self._given_settings, FeatureSchema({}))
        while topic_partitions := self._list_unfinished():
            reader.start_at({tp: self._positions[tp] for tp in topic_partitions})
            merge = InputMerge(
                reader, topic_partitions, self._given_settings, decoder, self._truncated
            )
            merge.read_offsets = self._seed_progress.read_offsets
            merge.deleted_until, wait_monitor = self._deleted_until, WaitMonitor(self._stop)
            try:
                while unfinished := self._list_unfinished():
                    wait_monitor.check_progress(f"records of {unfinished[0]}")
                    if self._poll(reader, merge):
                        wait_monitor = wait_monitor.restart()
                    elif wait_monitor.seconds > STALL_TIMEOUT:
                        raise StreamNBError(
                            f"cannot read {unfinished[0]}: no progress within {STALL_TIMEOUT:g} s"
                        )
                    while (
                        ordered_input := merge.release_input(self._is_finished, MAX_BATCH_RECORDS)
                    ).record_count:
                        self._deleted_until = merge.deleted_until
                        yield ordered_input
                        wait_monitor = wait_monitor.restart()
            except OffsetOutOfRangeError:
                self._skip_deleted(self._positions | merge.get_buffered_offsets())

    def _poll(self, reader: Reader, merge: InputMerge) -> bool:
        """Returns whether a position advanced. Offsets have gaps, so it can without a record."""
        detail = Detail.TIMESTAMPS | get_required_detail(self._given_settings)
        for records in reader.poll(MAX_POLL_RECORDS, 0.1, detail):
            if records_in_range := self._truncate_to_range(records):
                self._call_with_registry(merge.add_records, records_in_range)
        previous, self._positions = self._positions, self._positions | reader.get_positions()
        advanced = [tp for tp, offset in self._positions.items() if offset != previous[tp]]
        if finished := list(filter(self._is_finished, advanced)):
            reader.pause(finished)
        return bool(advanced)

    def _truncate_to_range(self, records: RecordBatch) -> RecordBatch:
        tp = records.topic_partition
        count = int(np.searchsorted(records.offsets, self._end_offsets[tp]))
        records = records if count == len(records) else records.take(slice(count))
        if time_filter := self._time_filters.get(tp):
            records = time_filter.filter_records(records)
        return records

    def _skip_deleted(self, positions: dict[TopicPartition, int]) -> None:
        log_start_offsets = self._admin.get_start_offsets(list(positions))
        resume_offsets = {
            tp: min(max(offset, log_start_offsets[tp]), self._end_offsets[tp])
            for tp, offset in positions.items()
        }
        if all(resume_offsets[tp] <= offset for tp, offset in positions.items()):
            raise StreamNBError(f"{self.name} was recreated or truncated while it was being read")
        for tp, offset in positions.items():
            self._record_deleted(tp, offset, resume_offsets[tp])
        self._positions = resume_offsets

    def _record_deleted(self, tp: TopicPartition, start: int, end: int) -> None:
        if start < end:
            self.skipped_counts["lost"] += end - start
            if tp.topic != self.name:
                self._truncated.add(tp)
            self.notices.append(
                f"{tp}: offsets {start} to {end - 1} were deleted before they were read"
            )

    def _is_finished(self, tp: TopicPartition) -> bool:
        return self._positions[tp] >= self._end_offsets[tp]

    def _list_unfinished(self) -> list[TopicPartition]:
        return [tp for tp in self._end_offsets if not self._is_finished(tp)]


def _get_origins(records: RecordBatch) -> Origins:
    return {"partition": records.partitions, "offset": records.offsets}
