"""Rejected rows, and where in the source each came from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import nsmallest
from typing import NamedTuple, Self

import numpy as np

from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Ints

MAX_EXAMPLES = 5

type Origins = dict[str, Ints]  # One column per coordinate: such as "line" or "offset".


class Rejection(NamedTuple):
    origin: dict[str, int]  # One row of `Origins`.
    reason: str
    message: str

    @classmethod
    def from_line(cls, line: int, reason: str, message: str) -> Self:
        return cls({"line": int(line)}, reason, message)

    def get_sort_key(self) -> tuple[int, ...]:
        return tuple(self.origin.values())

    def __str__(self) -> str:
        origin = ", ".join(f"{name} {value}" for name, value in self.origin.items())
        return f"{origin}: {self.message}"


def iter_rejections(errors: Mapping[int, BadEvent], origins: Origins) -> Iterator[Rejection]:
    """`errors` is keyed by row index in `origins`."""
    for row in sorted(errors):
        origin = {name: int(column[row]) for name, column in origins.items()}
        yield Rejection(origin, errors[row].reason, str(errors[row]))


def build_origins(part: dict[str, int], lines: Ints) -> Origins:
    """Returns the origins of rows from one file. `part` has its number if there are several."""
    return {name: np.full(len(lines), value) for name, value in part.items()} | {"line": lines}


def add_part_origin(part: dict[str, int], rejections: list[Rejection]) -> list[Rejection]:
    return [rejection._replace(origin=part | rejection.origin) for rejection in rejections]


class RejectionSummary:
    """Counts rejections by reason, and retains the first MAX_EXAMPLES in source order."""

    def __init__(self) -> None:
        self.reasons: Counter[str] = Counter()
        self.first: list[Rejection] = []

    def __len__(self) -> int:
        return self.reasons.total()

    def add(self, rejections: Iterable[Rejection]) -> None:
        rejections = list(rejections)
        self.reasons.update(rejection.reason for rejection in rejections)
        self.first = nsmallest(MAX_EXAMPLES, self.first + rejections, Rejection.get_sort_key)

    def format_lines(self, title: str) -> list[str]:
        """Returns no lines if nothing was rejected."""
        if not self:
            return []
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        lines = [f"{title}: {reasons}", *(f"  {rejection}" for rejection in self.first)]
        if len(self) > MAX_EXAMPLES:
            lines.append(f"  and {len(self) - MAX_EXAMPLES:,} more")
        return lines
