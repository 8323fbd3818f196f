"""The steps that control a batch's processing, and its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes3, Floats2, Floats3, Ints

DECISION_COLUMNS = ("predicted", "needs_review", "audited")


class Steps(NamedTuple):
    """Row indices in processing order, each with a union of actions, applied in this order:

    SCORE writes the row's posterior. TRAIN updates the adaptive weights, from the row's saved
    evidence if there is any. COUNT adds the row to the statistics, and LEARN is TRAIN | COUNT.
    UNLEARN subtracts what COUNT added. A row may be in several steps. All actions but SCORE skip
    an unlabelled row, and only COUNT adds a class.
    """

    rows: Ints
    actions: Ints
    labels: Ints | None = None  # Per step, in place of its row's code in `EventBatch.labels`.


@dataclass(frozen=True)
class Predictions:
    """One row per event. `known` and `learned` are empty unless progress was requested."""

    classes: list[str]
    posteriors: Floats2  # A column per class: 0 if not yet seen, and all NaN before any label.
    known: Ints  # The number of classes when the row was scored.
    learned: Ints  # The number of learned events when the row was scored.
    # Per feature: its log odds of the best class against the second best.
    margins: Floats2 | None = None
    # Quantized evidence, for learning the row later in adaptive mode.
    evidence: Bytes3 | None = None
    scores: Floats2 | None = None  # Per class: the joint log likelihood. `take` drops it.
    # The `Learner.tick` at which each row was last counted, or else its `EventBatch.learned_at`.
    learned_at: Ints | None = None
    # With `margins`: those of the strongest tokens. `decode_token_margins` reads them.
    token_margins: Floats3 | None = None
    # `DecisionPolicy` adds these, so every result of the pipeline has them.
    predicted: NDArray[np.int32] | None = None  # An index into `classes`, or -1 before any label.
    needs_review: NDArray[np.bool_] | None = None
    audited: NDArray[np.bool_] | None = None  # In the audit sample, which implies `needs_review`.

    def __len__(self) -> int:
        return len(self.posteriors)

    def take(self, rows: Ints | slice) -> Self:
        names = (
            "posteriors",
            "known",
            "learned",
            "margins",
            "evidence",
            "learned_at",
            "token_margins",
            *DECISION_COLUMNS,
        )
        columns = {name: getattr(self, name) for name in names}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        return type(self)(self.classes, **taken)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Keeps what metrics need. The parts must have the same classes, and be decided."""
        names = ("posteriors", "known", "learned", *DECISION_COLUMNS)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(parts[0].classes, **columns)

    def hide_single_class(self) -> Self:
        """Empties the posteriors of the rows that were scored before a second class was known."""
        if (is_hidden := self.known == 1).any():
            self.posteriors[is_hidden], self.known[is_hidden] = np.nan, 0
        return self

    def get_predicted_indices(self) -> Ints:
        """Returns `predicted`, or else the most probable class's index; -1 before any label."""
        if self.predicted is not None:
            return self.predicted.astype(np.int64)
        if not self.classes:
            return np.full(len(self), -1)
        return np.where(np.isnan(self.posteriors[:, 0]), -1, self.posteriors.argmax(axis=1))
