"""Moves a group's pending events between its topic, a worker's join and a model file."""

import secrets
from contextlib import closing, suppress
from dataclasses import replace

from stream_nb.kafka.clients.factory import Client
from stream_nb.kafka.clients.interface import Admin, OffsetOutOfRangeError
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.labels.join import JoinRules, LabelJoin
from stream_nb.labels.payloads import PayloadLayout
from stream_nb.labels.transfer import export_events, import_events
from stream_nb.logs.entries import RecordSink
from stream_nb.logs.model_log import ModelLog
from stream_nb.logs.pending_log import PendingLog
from stream_nb.logs.pending_records import write_pending_records
from stream_nb.model import Learner
from stream_nb.records import TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.settings import Settings


def restore_pending_log(
    settings: Settings,
    client: Client,
    admin: Admin,
    model_log: ModelLog,
    start_offsets: dict[TopicPartition, int],
    wait: WaitMonitor,
) -> PendingLog:
    """Of the pending log's partitions in `start_offsets`, as of the model that is restored."""
    assert model_log.learner is not None
    rules = JoinRules.from_settings(settings.events, len(start_offsets))
    join = LabelJoin(rules, model_log.learner.schema, bool(settings.events.weight))
    pending_log = PendingLog(sorted(start_offsets), admin, join)
    with closing(client.create_reader()) as reader:
        pending_log.restore(reader, start_offsets, model_log.source_offsets, wait)
    return pending_log


def read_model_with_pending_events(
    settings: Settings, client: Client, admin: Admin, model_log: ModelLog
) -> Learner | None:
    """Returns the committed model with its pending events, which is safe while workers run."""
    topic, wait = settings.require_kafka().pending_log, WaitMonitor()
    metadata = admin.describe(topic)
    partitions = metadata.list_partitions(topic) if metadata else []
    while True:
        # Fetched first, so that a trim of events that the model still has is detected.
        start_offsets = admin.get_start_offsets(partitions) if partitions else {}
        model_log.restore(wait)
        if not (model_log.learner and partitions):
            return model_log.get_committed_model()
        with suppress(OffsetOutOfRangeError):
            pending_log = restore_pending_log(
                settings, client, admin, model_log, start_offsets, wait
            )
            progress = replace(pending_log.progress, read_offsets=pending_log.min_read_offsets)
            model_log.source_offsets.progress = {tp.partition: progress for tp in partitions}
            model_log.learner.pending_events = export_events(pending_log.join)
            return model_log.get_committed_model()


def seed_pending_log(
    settings: Settings, sink: RecordSink, seed: Learner, partition_count: int
) -> SourceOffsets:
    """Writes the seed's events, and returns the source offsets that a snapshot needs to own them.

    Several workers may do this at once. Each has its own generation, and the first snapshot wins.
    """
    generation = secrets.randbits(63) | 1
    layout = PayloadLayout.from_schema(seed.schema, bool(settings.events.weight))
    for entries, payloads in import_events(seed.pending_events, layout):
        entries["partition"] %= partition_count
        write_pending_records(
            sink, settings.require_kafka().pending_log, (generation, 0), entries, payloads
        )
    return replace(SourceOffsets.from_record(seed.source), generation=generation)
