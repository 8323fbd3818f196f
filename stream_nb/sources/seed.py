"""The saved model that `--from-model` continues, for `run` and `replay`."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path

from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import to_key
from stream_nb.errors import BadModel, UsageError
from stream_nb.labels.join import LabelJoin
from stream_nb.labels.transfer import import_events
from stream_nb.model import Learner
from stream_nb.records import TopicPartition
from stream_nb.records.offsets import SourceOffsets
from stream_nb.settings import Settings


class SeedModel:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.learner = Learner.from_bytes(self.path.read_bytes(), f"the model {self.path}")

    @property
    def source_offsets(self) -> SourceOffsets:
        return SourceOffsets.from_record(self.learner.source)

    def has_offsets(self, topic: str) -> bool:
        return any(partition.topic == topic for partition in self.source_offsets.offsets)

    def resolve_offsets(
        self, topic: str, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """How far the model has read each partition of the input `topic` and of the labels."""
        if not self.has_offsets(topic):
            raise UsageError(f"{self.path} has no offsets of {topic}")
        source = self.source_offsets
        offsets = {**source.offsets, **source.get_join_progress().read_offsets}
        return {partition: offsets.get(partition, 0) for partition in partitions}

    def fill_settings(self, settings: Settings) -> Settings:
        """Settings without [features] get the model's, and its options unless they have [model]."""
        if settings.features:
            return settings
        kinds = self.learner.schema.kinds
        for name in kinds:
            if not isinstance(name, str):
                raise UsageError(f"{self.path} has the feature {name!r}, which is not a field name")
        options = settings.model if "model" in settings.model_fields_set else self.learner.options
        return settings.model_copy(update={"features": dict(kinds), "model": options})

    def create_learner(self, settings: Settings, options: ModelOptions) -> Learner:
        """A model of `options` and the settings' features, with all that the file has."""
        seed = self.learner
        expanded = Learner(options, settings.features).with_vectors(seed.schema.vector_lengths)
        kinds = expanded.schema.kinds
        # The seed's features come first, so that its waiting events keep their layout.
        ordered_kinds = {name: kinds[name] for name in seed.schema.kinds if name in kinds} | kinds
        learner = Learner(expanded.options, ordered_kinds)
        try:
            if extra := [name for name in seed.schema.kinds if name not in kinds]:
                raise BadModel(f"[features] lacks {extra[0]!r}")
            seed.require_label_field(settings.events.label)
            learner.merge(seed)
        except BadModel as error:
            raise UsageError(f"{self.path} does not fit the settings: {error}") from None
        learner.source, learner.pending_events = seed.source, seed.pending_events
        learner.class_aliases.update(seed.class_aliases)
        return learner

    def restore_join(self, join: LabelJoin, settings: Settings) -> None:
        """Makes a new join continue the waits that the file has."""
        require_same_default_label(settings, self.source_offsets, str(self.path))
        for entries, payloads in import_events(self.learner.pending_events, join.layout):
            join.events.index_rows(join.add_events(entries, payloads))
        join.finish_restore(self.source_offsets.get_join_progress())


def create_initial_model(
    settings: Settings, seed: SeedModel | None = None, options: ModelOptions | None = None
) -> Learner:
    """The model that the settings describe. `options` replace their [model]."""
    options = options or settings.model
    learner = (
        seed.create_learner(settings, options) if seed else Learner(options, settings.features)
    )
    learner.label_field = settings.events.label
    return learner


def require_same_default_label(settings: Settings, source: SourceOffsets, model_name: str) -> None:
    """A model without one may gain it, since its waiting events are not counted yet."""
    given = to_key(settings.events.default_label)
    for stored in {progress.default_label for progress in source.progress.values()} - {None, given}:
        raise UsageError(
            f"events.default_label is {'not set' if given is None else repr(given)} in the "
            f"settings but {stored!r} in {model_name}. Change it back; to give the class another "
            "name, use events.rename_classes"
        )
