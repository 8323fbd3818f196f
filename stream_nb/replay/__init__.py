"""Test-then-train (prequential) evaluation over a file or a range of a topic."""

from stream_nb.replay.runner import compare, replay
from stream_nb.replay.trial import Trial

__all__ = ["Trial", "compare", "replay"]
