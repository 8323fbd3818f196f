"""A worker's connections, and the restoration of its group's state through them."""

import logging
import secrets
from contextlib import closing
from copy import copy
from pathlib import Path

from stream_nb.definitions.vectors import VectorLengths
from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka import topics
from stream_nb.kafka.clients import create_client
from stream_nb.kafka.clients.common import MAX_BATCH_BYTES
from stream_nb.kafka.clients.interface import (
    MAX_RECORD_BYTES,
    RecoverableKafkaError,
)
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.logs.model_log import ModelLog
from stream_nb.logs.pending_log import PendingLog
from stream_nb.model import Learner
from stream_nb.processor.budget import TransactionBudget
from stream_nb.processor.compatibility import get_group_identity, require_compatible_model
from stream_nb.processor.pending_events import restore_pending_log, seed_pending_log
from stream_nb.processor.producer_thread import ProducerThread
from stream_nb.records import TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.settings import Settings
from stream_nb.sources.seed import SeedModel, create_initial_model, require_same_default_label

logger = logging.getLogger(__name__)

CLASS_CHANGE_BACKOFF_SECONDS, MAX_CLASS_CHANGE_BACKOFFS = 1.0, 3


class GroupContext:
    """`manages_topics` is False for a broker that creates topics on first use and cannot trim."""

    def __init__(self, settings: Settings, seed_path: Path | None, manages_topics: bool) -> None:
        self.settings, self.kafka = settings, settings.require_kafka()
        if not settings.features:
            raise UsageError("the settings need [features]; `stream-nb init` writes them")
        if self.kafka.labels and not settings.events.id:
            raise UsageError("kafka.labels needs events.id, the key that joins labels to events")
        settings.reject_ignored_join_settings()
        self.worker_id = secrets.token_hex(4)
        self.transactional_id = f"{self.kafka.group}-{self.worker_id}"
        self.manages_topics = manages_topics
        self.max_reject_bytes = MAX_RECORD_BYTES
        self._seed_path = seed_path
        seed = SeedModel(seed_path) if seed_path else None
        self._initial_model: Learner | None = create_initial_model(settings, seed)
        if seed and seed.learner.pending_events and not settings.has_join:
            logger.warning(
                "Without kafka.labels, the waiting events in %s get no labels", seed_path
            )
        self._producer: ProducerThread | None = None
        self._max_batch_bytes = MAX_BATCH_BYTES
        self._is_model_committed = False
        self._class_changes = settings.events.get_class_changes()  # Those not appended yet.
        self.budget = TransactionBudget(self.kafka.transaction_timeout_ms)
        self.accepted_count = self.rejected_count = 0  # Of the input records, committed or not.
        self.client = create_client(self.kafka)
        self.admin, self._log_reader = self.client.create_admin(), self.client.create_reader()
        self.model_log = ModelLog(self.kafka.model_log, self.admin, self._log_reader)

    @property
    def producer(self) -> ProducerThread:
        """Creating it completes or aborts any transaction that its predecessor left open."""
        if self._producer is None:
            writer = self.client.create_transactional_writer(
                self.transactional_id, self._max_batch_bytes
            )
            self._producer = ProducerThread(writer)
        return self._producer

    def prepare_topics(self) -> None:
        self.source_topics = topics.describe_sources(self.admin, self.kafka)
        if self.manages_topics:
            partition_count = self.source_topics[self.kafka.input].partitions
            limits = topics.create_sinks(self.admin, self.settings, partition_count)
            self.max_reject_bytes = min(limits[self.kafka.rejects], MAX_RECORD_BYTES)
            self._max_batch_bytes = min(MAX_BATCH_BYTES, *limits.values())

    def discard_uncommitted(self) -> None:
        """After a failure, the model in memory may be ahead of Kafka or behind it."""
        self._is_model_committed = False
        producer, self._producer = self._producer, None
        if producer:
            producer.close()

    def restore_model(self, wait: WaitMonitor) -> Learner:
        """Returns the sum of everything that the group has committed."""
        _, model_log = self.producer, self.model_log  # Ends the last producer's transaction.
        if not self.admin.describe(self.kafka.model_log):
            raise self._create_lost_model_error()
        if self._is_model_committed:
            model_log.read_to_end(wait)
            if model_log.learner and not model_log.has_diverged:
                return model_log.learner
        # Read before the log, since a worker writes to the feed only after the first snapshot.
        has_run = self._has_feed_records()
        model_log.restore(wait)
        if model_log.learner is None:
            self._write_initial_snapshot(has_run)
            model_log.restore(wait)
        if (learner := model_log.learner) is None:
            raise RecoverableKafkaError(f"{self.kafka.model_log} lacks the snapshot just written")
        require_compatible_model(self.settings, learner, model_log.identity)
        require_same_default_label(
            self.settings, model_log.source_offsets, f"the model of group {self.kafka.group}"
        )
        if (
            self._seed_path
            and self._initial_model
            and learner.learned != self._initial_model.learned
        ):
            logger.info("The group already has a model, so %s is ignored", self._seed_path)
        self._initial_model, self._is_model_committed = None, True
        return learner

    def declare_vectors(self, lengths: VectorLengths, wait: WaitMonitor) -> None:
        """Returns once the model has the log's first declaration, which may be a peer's."""
        with closing(self.client.create_writer()) as writer:
            self.model_log.append_vectors(writer, lengths)
            writer.flush()
        self.model_log.read_to_end(wait)

    def append_class_changes(self, first_partition: int, wait: WaitMonitor) -> None:
        """Appends `rename_classes` and `drop_classes` to the model log, unless it has them."""
        changes, self._class_changes = self._class_changes, {}
        learner = self.model_log.learner
        assert learner is not None
        # The backoff grows with `first_partition`, so that only one starting worker appends.
        for _ in range(min(first_partition, MAX_CLASS_CHANGE_BACKOFFS)):
            if not learner.class_aliases.includes(changes):
                wait.sleep(CLASS_CHANGE_BACKOFF_SECONDS)
                self.model_log.follow()
        if not learner.class_aliases.includes(changes):
            self._class_changes = changes
            learner.change_classes(changes)  # First, since it refuses an invalid name.
            with closing(self.client.create_writer()) as writer:
                self.model_log.append_class_changes(writer, changes)
                writer.flush()
            self._class_changes = {}

    def restore_pending_log(
        self, inputs: list[TopicPartition], wait: WaitMonitor
    ) -> PendingLog | None:
        """None unless the group has a join, and this worker some of its input."""
        if not (self.settings.has_join and inputs):
            return None
        if self.manages_topics:
            self.admin.add_partitions(self.kafka.pending_log, inputs[-1].partition + 1)
        partitions = [TopicPartition(self.kafka.pending_log, tp.partition) for tp in inputs]
        start_offsets = self.admin.get_start_offsets(partitions)
        pending_log = restore_pending_log(
            self.settings, self.client, self.admin, self.model_log, start_offsets, wait
        )
        pending_log.can_trim = self.manages_topics
        pending_log.join.counts_unmatched = (
            len(inputs) == self.source_topics[self.kafka.input].partitions
        )
        return pending_log

    def refresh_metadata(self) -> None:
        """Topics can gain partitions, or be re-created, while the group runs."""
        self.source_topics = topics.describe_sources(self.admin, self.kafka)
        source_offsets = self.model_log.source_offsets
        topics.require_same_topics(self.source_topics, source_offsets, "the group's model")

    def to_source_offsets(self, offsets: dict[TopicPartition, int]) -> SourceOffsets:
        return SourceOffsets(
            offsets, {name: topic.id for name, topic in self.source_topics.items()}
        )

    def close(self) -> None:
        self.discard_uncommitted()
        self._log_reader.close()
        self.admin.close()

    def _write_initial_snapshot(self, has_run: bool) -> None:
        """Any number of workers may do this concurrently. The first snapshot in the log counts."""
        if self._initial_model is None or (has_run and not self._seed_path):
            raise self._create_lost_model_error()
        seed_offsets = SourceOffsets.from_record(self._initial_model.source)
        topics.require_same_topics(self.source_topics, seed_offsets, str(self._seed_path))
        if self._seed_path and self.kafka.input not in {tp.topic for tp in seed_offsets.offsets}:
            logger.warning(
                "%s has no offsets of %s, so the group starts at its committed offsets or else at "
                "the beginning: any event there that the model has learned is learned again",
                self._seed_path,
                self.kafka.input,
            )
        identity = get_group_identity(self.settings)
        with closing(self.client.create_writer()) as writer:
            if self._seed_path and self.settings.has_join:
                partition_count = self.source_topics[self.kafka.input].partitions
                seed_offsets = seed_pending_log(
                    self.settings, writer, self._initial_model, partition_count
                )
                writer.flush()
            model = copy(self._initial_model)
            model.source, model.pending_events = seed_offsets.to_record(), []
            self.model_log.append_snapshot(writer, model, identity, end_offset=0)
            writer.flush()

    def _has_feed_records(self) -> bool:
        """A log end offset stays above 0 after retention has deleted the records."""
        return any(self.admin.get_end_offsets([TopicPartition(self.kafka.metrics, 0)]).values())

    def _create_lost_model_error(self) -> StreamNBError:
        return StreamNBError(
            f"group {self.kafka.group} has run before, but its model in {self.kafka.model_log} was "
            "deleted; restore an export with `run --from-model`, or choose a new kafka.group"
        )
