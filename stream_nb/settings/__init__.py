"""The settings file, with overrides from the environment."""

from stream_nb.settings.kafka import KafkaSettings
from stream_nb.settings.sections import (
    DecisionSettings,
    EventSettings,
    OutputSettings,
    RegistrySettings,
    Settings,
    load_settings,
    parse_duration,
)

__all__ = [
    "DecisionSettings",
    "EventSettings",
    "KafkaSettings",
    "OutputSettings",
    "RegistrySettings",
    "Settings",
    "load_settings",
    "parse_duration",
]
