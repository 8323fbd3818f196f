"""A learning curve of bounded size."""

from typing import Any

import numpy as np

MAX_POINTS = 200


class LearningCurve:
    """Cumulative hit counts at evenly spaced points. The spacing doubles to stay in MAX_POINTS."""

    def __init__(self) -> None:
        self._step, self._event_count = 1, 0
        self._totals: Any = np.zeros(3, np.int64)
        self._points: dict[int, Any] = {}

    def add(self, hits: Any) -> None:
        """`hits` is `Evaluation.hits`: a row per predictor and a column per labelled event."""
        batch_start, self._event_count = self._event_count, self._event_count + hits.shape[1]
        while self._event_count > self._step * MAX_POINTS:
            self._step *= 2
            self._points = {
                position: totals
                for position, totals in self._points.items()
                if position % self._step == 0
            }
        start = batch_start
        first_point = batch_start - batch_start % self._step + self._step
        for end in [*range(first_point, self._event_count, self._step), self._event_count]:
            segment = hits[:, start - batch_start : end - batch_start]
            self._totals, start = self._totals + [np.count_nonzero(row) for row in segment], end
            if end and end % self._step == 0:
                self._points[end] = self._totals

    def get_points(self) -> tuple[Any, Any]:
        """Returns each point's labelled event count, and its hit counts: a column per predictor."""
        totals = self._points | ({self._event_count: self._totals} if self._event_count else {})
        return np.array(list(totals), np.int64), np.array(list(totals.values())).reshape(-1, 3)
