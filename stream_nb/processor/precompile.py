"""Compiles a worker's kernels before it joins, since a compilation would outlast a transaction."""

from dataclasses import replace

import numpy as np

from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.registry.transcoder import precompile_scanners
from stream_nb.codecs.topics import RecordDecoder
from stream_nb.decisions import DecisionPolicy
from stream_nb.labels.join import JoinRules, LabelJoin
from stream_nb.logs.pending_records import NO_ENTRIES
from stream_nb.model import LEARN, SCORE, UNLEARN, LabelColumn, Learner, build_batch
from stream_nb.monitoring.monitor import precompile_monitoring
from stream_nb.pipeline import Pipeline
from stream_nb.records import BinaryColumn, HeaderTable, RecordBatch, TopicPartition
from stream_nb.records.framing import frame_records, partition_rows
from stream_nb.records.unframing import index_batches, unframe_records
from stream_nb.serialization import deserialize_content, serialize_content
from stream_nb.settings import Settings
from stream_nb.sources.seed import create_initial_model


def precompile_kernels(settings: Settings) -> None:
    precompile_monitoring()
    _precompile_codecs(settings, create_initial_model(settings))
    precompile_model_kernels(settings)


def precompile_model_kernels(settings: Settings) -> None:
    learner = create_initial_model(settings)
    _precompile_model(learner)
    _precompile_pipeline(settings, learner)


def _precompile_pipeline(settings: Settings, learner: Learner) -> None:
    """With a join, the second batch ends the first one's waits."""
    join = LabelJoin(JoinRules(0, "a"), learner.schema, True) if settings.has_join else None
    pipeline = Pipeline(
        learner, join, settings.events.explain > 0, DecisionPolicy(settings.decision)
    )
    label = settings.decision.positive_label or next(iter(learner.options.get_given_prior()), "a")
    events = build_batch(learner.schema, {name: ["10"] * 2 for name in learner.schema.kinds}, 2, {})
    events = events.with_labels(LabelColumn.from_values([label] * 2))
    for time in range(2):
        ids = BinaryColumn.from_list([b"%d" % time, b"0.5"])
        pipeline.process(replace(events, ids=ids, timestamps=np.full(2, time)))
    if join:
        join.events.apply_changes(len(join.events.entries), NO_ENTRIES, np.zeros(0, np.int64))


def _precompile_model(initial: Learner) -> None:
    """The limits of 1 cause an eviction, and unlearning "b" removes a class."""
    options = replace(initial.options, max_categories=1, max_vocabulary=1, prior="learned")
    learner, replica = (Learner(options, initial.schema.kinds) for _ in range(2))
    columns = {name: ["10", "20"] for name in learner.schema.kinds}
    events = build_batch(learner.schema, columns, 2, {}).with_labels(
        LabelColumn.from_values(["a", "b"])
    )
    learner.validate_batch(events)
    learner.start_delta()
    learner.process_batch(events.take(np.arange(2)), SCORE | LEARN)
    learner.process_batch(events.take(np.arange(1, 2)), UNLEARN)
    replica.merge_delta(deserialize_content(serialize_content(learner.take_delta() or {})))


def _precompile_codecs(settings: Settings, learner: Learner) -> None:
    """Takes an empty batch from bytes to bytes."""
    records = RecordBatch.create_empty()
    if settings.schema_registry:
        precompile_scanners()
    if settings.require_kafka().client == "kafka-python":
        keys = BinaryColumn.from_list([b"key"])
        for _, rows in partition_rows(keys, 2, 0):
            list(frame_records((keys, keys, keys), np.zeros(1, np.int64), rows, 1))
        unframe_records(TopicPartition("", 0), b"", index_batches(b""), lambda _, payload: payload)  # type: ignore[arg-type]
    events = RecordDecoder(settings, learner.schema).decode_events(records)
    predictions = learner.process_batch(events, SCORE)
    OutputEncoder((), (), 0, settings.output).encode(events, predictions).to_list()
    encoded_headers = HeaderTable.from_lists([[("name", b"value")]]).encode()
    HeaderTable.from_encoded(encoded_headers).drop_name("").encode()
