"""Turns posteriors into decisions: the predicted class, and whether an event needs review."""

from stream_nb.decisions.policy import DecisionPolicy
from stream_nb.decisions.target import ThresholdStatus

__all__ = ["DecisionPolicy", "ThresholdStatus"]
