"""The classes of a model, in the order in which they were first learned."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from stream_nb.definitions.values import format_value, to_key
from stream_nb.errors import CLASS_LIMIT, BadEvent
from stream_nb.model.state.rollback import Restorable

MAX_LABEL_LENGTH = 256
NOT_A_CLASS = -1
RECURRING_COUNT = 3  # A label that comes this often at max_classes is not an id.
MAX_REFUSED_LABELS = 10_000


class ClassRegistry(Restorable):
    def __init__(self, limit: int, given_prior: Mapping[str, float]) -> None:
        self.limit, self.given_prior = limit, given_prior
        # Each is called with a new class's index and its given prior probability.
        self.prior_listeners: list[Callable[[int, float], None]] = []
        self.labels: list[Any] = []  # As first learned.
        self.keys: list[str] = []
        self.indices: dict[str | None, int] = {}
        self._rejected_counts: Counter[str | None] = Counter()

    def __len__(self) -> int:
        return len(self.keys)

    def validate_new_label(self, label: Any, pending_count: int = 0) -> BadEvent | None:
        """Why this label, which is not a class yet, cannot become one."""
        if not isinstance(label, Hashable):
            message = f"a label must be one value, not {format_value(label)}"
            return BadEvent(
                message,
                "bad_label",
                f"a label must be one value, not of type {type(label).__name__}",
            )
        key, reason = str(to_key(label)), "bad_label"
        if key.encode(errors="replace").decode() != key:
            problem = "is not valid Unicode"
        elif len(key) > MAX_LABEL_LENGTH:
            problem = f"is over {MAX_LABEL_LENGTH} characters"
        elif self.given_prior and key not in self.given_prior:
            problem = "has no probability in prior"
        elif len(self) + pending_count >= self.limit:
            reason = CLASS_LIMIT
            problem = (
                f"would be one class more than max_classes = {self.limit}; "
                "check that the label is not an id or a measurement"
            )
        else:
            return None
        message = f"the label {format_value(label)} {problem}"
        return BadEvent(message, reason, f"the label, of type {type(label).__name__}, {problem}")

    def is_recurring(self, label: Any, event_count: int) -> bool:
        """Records events whose label was refused, and returns whether it recurs."""
        if len(self._rejected_counts) >= MAX_REFUSED_LABELS:
            self._rejected_counts.clear()
        self._rejected_counts[key := to_key(label)] += event_count
        return self._rejected_counts[key] >= RECURRING_COUNT

    def truncate(self, class_count: int) -> None:
        del self.labels[class_count:], self.keys[class_count:]
        self.indices = {key: index for index, key in enumerate(self.keys)}

    def get_indices(self, labels: list[Any]) -> list[int]:
        return [self.indices.get(key, NOT_A_CLASS) for key in map(to_key, labels)]

    def get_or_add(self, label: Any) -> int:
        """Adds the class if it is new."""
        key = str(to_key(label))
        if key not in self.indices:
            for listener in self.prior_listeners:
                listener(len(self.keys), self.given_prior.get(key, 0.0))
            self.indices[key] = len(self.keys)
            self.keys.append(key)
            # True == 1, and a dict of posteriors needs a key for each.
            self.labels.append(key if label in (0, 1) and label in self.labels else label)
        return self.indices[key]
