"""The former names of renamed and dropped classes."""

from collections.abc import Mapping
from typing import Any

from stream_nb.definitions.values import to_key
from stream_nb.model.inputs.batch import LabelColumn


class ClassAliases(dict[str, Any]):
    """Maps a class key to the label that replaces it, or to None if the class is dropped.

    >>> aliases = ClassAliases()
    >>> aliases.add_changes({"billing": "bills"})
    >>> aliases.add_changes({"bills": "invoices", "fax": None})
    >>> aliases
    {'billing': 'invoices', 'bills': 'invoices', 'fax': None}
    """

    def add_changes(self, changes: Mapping[str, Any]) -> None:
        """A new label is a class again, so a rename to the same name removes an alias."""
        for old_key, new_label in changes.items():
            self.update({key: new_label for key, label in self.items() if to_key(label) == old_key})
            self[old_key] = new_label
            if (new_key := to_key(new_label)) is not None:
                self.pop(new_key, None)

    def includes(self, changes: Mapping[str, Any]) -> bool:
        return all(
            (old_key in self) == (old_key != to_key(new_label))
            and to_key(self.resolve_label(old_key)) == to_key(self.resolve_label(new_label))
            for old_key, new_label in changes.items()
        )

    def resolve_label(self, label: Any) -> Any:
        key = to_key(label)
        return label if key is None else self.get(key, label)

    def resolve_labels(self, labels: LabelColumn) -> LabelColumn:
        if not self:
            return labels
        return LabelColumn(labels.codes, list(map(self.resolve_label, labels.values))).deduplicate()
