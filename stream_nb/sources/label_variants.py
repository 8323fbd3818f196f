"""Merges the spellings of one class in a file."""

import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Any, Self

import numpy as np
import polars as pl

from stream_nb.definitions.values import format_value, to_key
from stream_nb.errors import UsageError
from stream_nb.model import NO_LABEL, LabelColumn
from stream_nb.sources.files.table import TableReader, fold_text

RARE_RATIO = 20  # A spelling is rare if the canonical one is at least this many times as frequent,
SINGLE_RATIO = 4  # or this many times, if it occurs once.
MAX_TRACKED_LABELS = 100_000
MAX_NOTICES = 10


class LabelVariants:
    """Labels that differ only in padding or Unicode composition are always one class. Those that
    differ in letter case, width or a final period are one class while the variant is rare."""

    def __init__(self, sample_counts: dict[str, int]) -> None:
        self._by_composed: dict[str, str] = {}
        self._by_folded: dict[str, str] = {}
        self._counts, self._merged_counts = Counter[str](), Counter[tuple[str, str]]()
        self._distinct_spellings: dict[str, str] = {}
        self._sample_counts = self._register_labels(Counter(sample_counts))

    @classmethod
    def from_table(cls, table: TableReader, label: str) -> Self:
        return cls(count_sampled_labels(table, label))

    def find_replacements(self, counts: dict[Any, int]) -> dict[str, str]:
        """Takes the label counts of the next rows, and returns the labels to replace in them."""
        if len(self._by_composed) > MAX_TRACKED_LABELS:
            return {}
        text_counts = Counter({label: count for label, count in counts.items() if _is_text(label)})
        self._counts.update(self._register_labels(text_counts))
        replacements = {}
        for label, count in text_counts.items():
            if count and (replacement := self._resolve_variant(label)) != label:
                replacements[label] = replacement
                self._merged_counts[label, replacement] += count
        return replacements

    def merge_labels(self, labels: LabelColumn) -> tuple[LabelColumn, dict[str, str]]:
        """Returns the next rows' labels in their canonical spelling, and the replacements made."""
        if not any(map(_is_text, labels.values)):
            return labels, {}
        counts = np.bincount(labels.codes - NO_LABEL, minlength=len(labels.values) + 1)[1:]
        replacements = self.find_replacements(
            dict(zip(labels.values, counts.tolist(), strict=True))
        )
        if not replacements:
            return labels, {}
        values = [replacements.get(value, value) for value in labels.values]
        return LabelColumn(labels.codes, values).deduplicate(), replacements

    def list_notices(self) -> list[str]:
        notices = [
            f"the label {format_value(label)} is read as {format_value(canonical)} in "
            f"{count:,} {'row' if count == 1 else 'rows'}"
            for (label, canonical), count in self._merged_counts.most_common()
        ] + [
            f"the labels {format_value(canonical)} and {format_value(label)} are both common, "
            "so they count as different classes"
            for label, canonical in self._distinct_spellings.items()
        ]
        if len(notices) > MAX_NOTICES:
            notices[MAX_NOTICES:] = [f"{len(notices) - MAX_NOTICES:,} more labels have variants"]
        return notices

    def _register_labels(self, counts: Counter[str]) -> Counter[str]:
        """A class keeps the spelling that was commonest when it first appeared."""
        totals = Counter[str]()
        for label, count in counts.most_common():
            totals[self._by_composed.setdefault(_normalize_label(label), label)] += count
        for label, _ in totals.most_common():
            self._by_folded.setdefault(fold_text(label), label)
        return totals

    def _resolve_variant(self, label: str) -> str:
        label = self._by_composed[_normalize_label(label)]
        canonical = self._by_folded[fold_text(label)]
        if to_key(label) == to_key(canonical) or label in self._distinct_spellings:
            return label
        count, canonical_count = (
            max(self._counts[name], self._sample_counts[name]) for name in (label, canonical)
        )
        if canonical_count >= count * (SINGLE_RATIO if count == 1 else RARE_RATIO):
            return canonical
        self._distinct_spellings[label] = canonical
        return label


def count_sampled_labels(table: TableReader, label: str) -> dict[str, int]:
    """Returns no counts if the label is absent or is not text."""
    with suppress(UsageError):
        cells = table.sample.get_column(table.resolve(label), default=None)
        if cells is not None and cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            return Counter(cells.drop_nulls().to_list())
    return {}


def _is_text(label: Any) -> bool:
    return isinstance(label, str)


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()
