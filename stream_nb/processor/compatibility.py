"""Whether a worker's settings are compatible with its group's stored model."""

from dataclasses import asdict
from typing import Any

from stream_nb.errors import UsageError
from stream_nb.model import Learner
from stream_nb.settings import Settings
from stream_nb.sources.sampling import expand_settings

MAX_LISTED_DIFFERENCES = 5


def get_group_identity(settings: Settings) -> dict[str, Any]:
    """The settings, apart from the model's own, that a group cannot change."""
    kafka = settings.require_kafka()
    return {
        "events.label": settings.events.label,
        "events.weight": settings.events.weight,
        "events.id": settings.events.id if settings.has_join else None,
        "kafka.input": kafka.input,
        "kafka.labels": kafka.labels,
    }


def require_compatible_model(
    settings: Settings, learner: Learner, identity: dict[str, Any]
) -> None:
    settings = expand_settings(settings, learner.schema.vector_lengths)
    stored = _flatten_settings(identity, learner.schema.kinds, asdict(learner.options))
    given = _flatten_settings(
        get_group_identity(settings), settings.features, settings.model.get_option_values()
    )
    differences = [
        f"{name} is {_format_setting(given.get(name))} in the settings "
        f"but {_format_setting(stored.get(name))} in the model"
        for name in dict.fromkeys([*given, *stored])
        if (given.get(name) or None) != (stored.get(name) or None)
    ]
    if differences:
        raise UsageError(
            f"the settings do not fit the stored model of group {settings.require_kafka().group}: "
            f"{'; '.join(differences[:MAX_LISTED_DIFFERENCES])}. Change them back, or choose a new "
            "group; to keep what was learned, `export` with the old settings and start it with "
            "--from-model"
        )


def _flatten_settings(
    identity: dict[str, Any], kinds: dict[Any, Any], options: dict[str, Any]
) -> dict[str, Any]:
    features = {f"features.{name}": kind for name, kind in kinds.items()}
    return identity | features | {f"model.{name}": value for name, value in options.items()}


def _format_setting(value: Any) -> str:
    return "not set" if value is None else repr(value)
