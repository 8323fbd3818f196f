"""Naive Bayes that learns from a Kafka stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_nb.errors import BadEvent, BadModel, StreamNBError, UsageError
    from stream_nb.model.naive_bayes import NaiveBayes
    from stream_nb.model.presets import (
        BernoulliNB,
        CategoricalNB,
        ComplementNB,
        GaussianNB,
        MultinomialNB,
    )

__all__ = [
    "BadEvent",
    "BadModel",
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianNB",
    "MultinomialNB",
    "NaiveBayes",
    "StreamNBError",
    "UsageError",
]

_EXPORTING_MODULES = ("errors", "model.presets")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts without numba."""
    for module in _EXPORTING_MODULES if name in __all__ else ():
        if value := getattr(import_module(f"stream_nb.{module}"), name, None):
            return value
    raise AttributeError(f"module 'stream_nb' has no attribute {name!r}")
