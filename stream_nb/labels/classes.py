"""The labels that the join's class codes stand for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.definitions.values import to_key
from stream_nb.labels.hashing import NO_CLASS, hash_class_key
from stream_nb.labels.table import sort_distinct
from stream_nb.model import LabelColumn, Learner

MAX_UNUSED_CODES = 100_000


class ClassCodes:
    """The model's classes give a restored code its meaning, so no dictionary is stored."""

    def __init__(self) -> None:
        self._labels: dict[int, Any] = {}
        self._prune_size = MAX_UNUSED_CODES

    def encode_label(self, label: Any) -> int:
        """Returns NO_CLASS for None, and for a label whose code another label has."""
        if (key := to_key(label)) is None:
            return NO_CLASS
        code = hash_class_key(key)
        return code if to_key(self._labels.setdefault(code, label)) == key else NO_CLASS

    def encode_labels(self, labels: LabelColumn) -> NDArray[np.int32]:
        return np.array([*map(self.encode_label, labels.values), NO_CLASS], np.int32)[labels.codes]

    def decode_labels(self, codes: NDArray[Any], learner: Learner) -> LabelColumn:
        """Follows renamed classes. A dropped or forgotten class becomes no label."""
        distinct_codes = sort_distinct(codes)
        keys = {hash_class_key(key): key for key in [*learner.class_keys, *learner.class_aliases]}
        labels = [self._labels.get(code, keys.get(code)) for code in distinct_codes.tolist()]
        column = LabelColumn(np.searchsorted(distinct_codes, codes), labels)
        return learner.class_aliases.resolve_labels(column.deduplicate())

    def prune(self, used_codes: NDArray[np.int32]) -> None:
        """Forgets the labels that are not in `used_codes`, once there are many."""
        if len(self._labels) > self._prune_size:
            used = set(sort_distinct(used_codes).tolist())
            self._labels = {code: label for code, label in self._labels.items() if code in used}
            self._prune_size = 2 * len(self._labels) + MAX_UNUSED_CODES


def map_codes_to_indices(class_keys: list[str], aliases: dict[str, Any]) -> dict[int, int]:
    """Maps the code of each class, and of each of its former names, to the class's index."""
    indices: dict[str | None, int] = {key: index for index, key in enumerate(class_keys)}
    indices |= {old: indices.get(to_key(new), -1) for old, new in aliases.items()}
    return {hash_class_key(str(key)): index for key, index in indices.items()}
