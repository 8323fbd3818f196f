"""The feature kinds. A new one is a module here and a line in `definitions.kinds.KINDS`."""

from importlib import import_module

from stream_nb.model.kinds.statistics import FeatureStatistics


def load_kind(kind: str) -> type[FeatureStatistics]:
    """Returns the class `SomeName` of the module `some_name`, for the kind "some_name"."""
    return getattr(import_module(f"{__name__}.{kind}"), kind.title().replace("_", ""))
