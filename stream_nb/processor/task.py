"""The processing of one assignment of partitions."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.topics import RecordDecoder, get_required_detail
from stream_nb.decisions import DecisionPolicy
from stream_nb.errors import BadEvent
from stream_nb.kafka import topics
from stream_nb.kafka.clients.interface import Member
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.labels.ordering import OrderedInput
from stream_nb.model import WARM_UP
from stream_nb.monitoring.monitor import Monitor
from stream_nb.pipeline import Pipeline, PipelineResult
from stream_nb.processor.group import GroupContext
from stream_nb.processor.input_reader import InputReader, JoiningInputReader
from stream_nb.processor.output_writer import OutputWriter
from stream_nb.processor.transaction import TransactionManager
from stream_nb.records import Detail, RecordBatch, TopicPartition, get_partition_numbers
from stream_nb.sources.sampling import EventSampler, expand_settings

INITIAL_POLL_RECORDS, MAX_POLL_RECORDS = 100, 25_000
TARGET_POLL_SECONDS = 0.5
MAX_POLL_VALUES = 400_000  # Fewer records of a wide model, so that a transaction stays short.


class StreamTask:
    """After any exception, discard the task and restore a new one from the committed offsets."""

    def __init__(
        self,
        group: GroupContext,
        consumer: Member,
        assignment: list[TopicPartition],
        monitor: Monitor,
        prepare: Prepare | None,
        wait: WaitMonitor,
    ) -> None:
        self._group, self._consumer, self._monitor = group, consumer, monitor
        # This order matters. Once no open transaction holds the group's offsets, no earlier owner
        # of these partitions can still commit, so the logs that are read next are complete.
        committed = consumer.fetch_committed_offsets(assignment)
        self._learner = learner = group.restore_model(wait)
        group.refresh_metadata()
        inputs = [partition for partition in assignment if partition.topic == group.kafka.input]
        self._partitions = get_partition_numbers(inputs)
        if inputs:
            group.append_class_changes(inputs[0].partition, wait)
        pending_log = group.restore_pending_log(inputs, wait)
        offsets, lost_count = topics.resolve_start_offsets(
            group.admin, inputs, group.model_log.source_offsets, committed
        )
        policy = DecisionPolicy(group.settings.decision)
        monitor.resume(learner, assignment, policy)
        monitor.count("lost", lost_count)
        group.model_log.start_learning()

        self._sampler = EventSampler(prepare)
        settings = expand_settings(group.settings, learner.schema.vector_lengths)
        self._decoder = RecordDecoder(settings, learner.schema, self._sampler.get_prepare())
        # The outputs keep the input's headers.
        self._detail = get_required_detail(settings) | Detail.HEADERS
        self._input = (
            JoiningInputReader(group, consumer, offsets, pending_log, self._decoder)
            if pending_log
            else InputReader(consumer, offsets)
        )
        self._pipeline = Pipeline(
            learner,
            pending_log.join if pending_log else None,
            settings.events.explain > 0,
            policy,
        )
        self._output = OutputWriter(settings, learner.schema, group.max_reject_bytes)
        # The first commit corrects any of the group's offsets that are wrong or missing.
        correct_offsets = dict(self._input.get_positions().items() & committed.items())
        self.transaction = TransactionManager(
            group, consumer, monitor, learner, pending_log, assignment, correct_offsets
        )
        self._max_poll_records, self._bytes_per_record = INITIAL_POLL_RECORDS, 1
        # The task restarts when a binned feature's edges become final.
        self._has_provisional_edges = learner.provisional_edges_count > 0

    @property
    def seconds_to_commit(self) -> float:
        if self._group.model_log.has_diverged:  # Until then, the delta keeps every binned value.
            return 0
        return self.transaction.seconds_to_commit

    @property
    def _max_records(self) -> int:
        width = self._learner.term_count + len(self._learner.class_keys)
        limit = WARM_UP if self._has_provisional_edges else max(MAX_POLL_VALUES // width, 100)
        max_budget_count = self.transaction.remaining_bytes // self._bytes_per_record + 1
        return max(min(limit, max_budget_count, self._max_poll_records), 1)

    def poll(self) -> list[RecordBatch]:
        timeout = 0 if self._input.has_backlog else self.seconds_to_commit
        return self._consumer.poll(self._max_records, timeout, self._detail)

    def declare_vectors(self, polled: list[RecordBatch], wait: WaitMonitor) -> bool:
        """Measures the vectors in a group's first events. Returns whether that changed the model's
        features, in which case this task must be discarded."""
        group, sampler = self._group, self._sampler
        if not group.model_log.awaits_vectors:
            return False
        for records in polled:
            if records.topic == group.kafka.input:
                sampler.record_topic_events(records, group.settings)
        if sampler.events:
            group.declare_vectors(sampler.find_vector_lengths(group.settings), wait)
        return group.model_log.learner is not self._learner

    def process(self, polled: list[RecordBatch]) -> None:
        if ordered_input := self._input.order_records(polled, self._max_records):
            self._process_input(ordered_input)
        self.transaction.poll_commit()

    def _process_input(self, ordered_input: OrderedInput) -> None:
        """From bytes to posteriors, which the producer's thread writes into the transaction."""
        started_at = time.monotonic()
        events, arrivals = ordered_input.decode(self._decoder)
        result = self._pipeline.process(events, arrivals)
        result = replace(result, label_rejects=self._select_label_rejects(ordered_input, result))
        self._observe_result(ordered_input, result)
        byte_count = self._output.estimate_bytes(ordered_input, result)
        self._update_poll_size(
            ordered_input.record_count, byte_count, time.monotonic() - started_at
        )
        self.transaction.add_write(
            partial(self._output.write_results, ordered_input, result), byte_count
        )

    def _select_label_rejects(
        self, ordered_input: OrderedInput, result: PipelineResult
    ) -> dict[int, BadEvent]:
        """Every worker reads every label. The first partition's worker reports the invalid ones."""
        return {
            row: error
            for row, error in result.label_rejects.items()
            if self._partitions[0] == 0 and not ordered_input.arrivals.is_reread[row]
        }

    def _observe_result(self, ordered_input: OrderedInput, result: PipelineResult) -> None:
        group, monitor = self._group, self._monitor
        monitor.observe(result, ordered_input.records, ordered_input.label_records)
        skipped_count = len(ordered_input.records) - len(result.rows) - len(result.rejects)
        monitor.count("tombstones", ordered_input.tombstone_count + skipped_count)
        if ordered_input.label_records:  # Each is counted by one worker.
            owners = (
                ordered_input.label_records.offsets
                % group.source_topics[group.kafka.input].partitions
            )
            is_counted = np.isin(owners, self._partitions) & ~ordered_input.arrivals.is_reread
            monitor.count("late_labels", int(is_counted.sum()))
        self._pipeline.policy.warn_of_unknown_label(result.predictions.classes)
        group.accepted_count += len(result.rows)
        group.rejected_count += len(result.rejects)

    def _update_poll_size(self, record_count: int, byte_count: int, seconds: float) -> None:
        """Slow feature code or large messages must not make a transaction time out."""
        if record_count:
            self._bytes_per_record = byte_count // record_count + 1
            rate = record_count / max(seconds, 1e-6)
            self._max_poll_records = min(int(rate * TARGET_POLL_SECONDS), MAX_POLL_RECORDS)

    def commit(self, *, wait: bool = False) -> None:
        self.transaction.commit(self._input.get_positions())
        if wait:
            self.transaction.wait_for_commit()

    def has_reached(self, end_offsets: dict[TopicPartition, int]) -> bool:
        return not self._input.has_backlog and all(
            offset >= end_offsets.get(partition, 0)
            for partition, offset in self._input.get_positions().items()
        )
