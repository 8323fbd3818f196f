"""Failures that a user can act on. The command line prints them as one line."""

import difflib
from collections.abc import Iterable
from typing import Self


class StreamNBError(Exception):
    """The base class. The message gives the cause and the remedy."""

    exit_status = 1
    advice = ""  # What to check, if the message gives only the symptom.


class UsageError(StreamNBError, ValueError):
    """The arguments or settings are wrong."""

    exit_status = 2


class BadEvent(StreamNBError, ValueError):
    """An event was rejected as a whole. `reason` is a fixed code by which to count such events.

    The message may quote the event's values. `summary` never does, so it is safe for logs.
    """

    def __init__(self, message: str, reason: str = "bad_value", summary: str = "") -> None:
        super().__init__(message)
        self.reason, self.summary = reason, summary or reason.replace("_", " ")

    @classmethod
    def from_summary(cls, summary: str, reason: str, detail: object = None) -> Self:
        """The message is `summary`, then any `detail`, which may quote the event's values."""
        return cls(summary if detail is None else f"{summary}: {detail}", reason, summary)

    def drop_frames(self) -> BadEvent:
        """A stored error's tracebacks would keep its whole batch alive, in a reference cycle."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self


SKIPPED = "skipped"  # The `reason` of an event that `prepare` filtered out. It is not a reject.
CLASS_LIMIT = "class_limit"  # The `BadEvent.reason` of a label beyond max_classes.


class BadModel(StreamNBError, ValueError):
    """Stored data is not a model that can be opened, or two models cannot be merged."""


def find_nearest_name(name: str, known: Iterable[str]) -> str:
    """Returns the closest match to `name` in `known`, or "" if `known` is empty."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
    return by_folded[matches[0]] if matches else ""
