"""The result of a cross-check, and its tolerances."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.console import RenderableType

from stream_nb.crosscheck.reference import CAUSES
from stream_nb.terminal import build_table, escape_text

STATISTICS_TOLERANCE = 1e-9  # Relative.
POSTERIOR_TOLERANCE = 1e-6


@dataclass
class KindComparison:
    """The largest differences for one kind, or for the whole model."""

    statistics_difference: float = 0.0  # From river's statistics.
    posterior_difference: float = 0.0  # From the reference formula over river's statistics.
    river_difference: float = 0.0  # From river's own posteriors.
    unexplained_river_difference: float = 0.0  # The same, at events where no cause applies.
    compared_count: int = 0
    no_cause_count: int = 0
    mismatch_count: int = 0  # Events where river's posterior is out of tolerance or missing.
    causes: Counter[str] = field(default_factory=Counter)  # The keys of CAUSES at those events.

    @property
    def passed(self) -> bool:
        return (
            self.statistics_difference <= STATISTICS_TOLERANCE
            and max(self.posterior_difference, self.unexplained_river_difference)
            <= POSTERIOR_TOLERANCE
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "statistics": self.statistics_difference,
            "posteriors": self.posterior_difference,
            "river": self.river_difference,
            "river_without_cause": self.unexplained_river_difference,
            "compared": self.compared_count,
            "without_cause": self.no_cause_count,
            "apart": self.mismatch_count,
            "causes": self.causes,
            "passed": self.passed,
        }


@dataclass
class CrosscheckResult:
    kinds: dict[str, KindComparison]
    not_checked: list[str]
    event_count: int = 0
    rejected_count: int = 0
    bounded_count: int = 0  # Values and documents that both sides learned in bounded form.

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.kinds.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "kinds": {kind: comparison.to_json() for kind, comparison in self.kinds.items()},
            "not_checked": self.not_checked,
            "events": self.event_count,
            "rejected": self.rejected_count,
            "bounded": self.bounded_count,
        }

    def iter_sections(self) -> Iterator[RenderableType]:
        yield escape_text(
            f"{self.event_count:,} events, {self.rejected_count:,} rejected. Largest differences:"
        )
        header = ["Kind", "Statistics", "Posteriors", "river", "river, no cause", "Result"]
        yield build_table(
            header, (_format_row(kind, comparison) for kind, comparison in self.kinds.items())
        )
        yield escape_text(
            f"Statistics must be within {STATISTICS_TOLERANCE:g} of river's, relatively, and "
            f"posteriors within {POSTERIOR_TOLERANCE:g} of the exact value from them. So must "
            "river's own posteriors be, unless a deliberate difference is the cause."
        )
        for kind, comparison in self.kinds.items():
            if comparison.mismatch_count:
                frequency = f"{comparison.mismatch_count:,} of {comparison.compared_count:,} events"
                yield escape_text(f"{kind}: river's own output differs at {frequency}.")
                for cause, events in comparison.causes.most_common():
                    yield escape_text(f"{events:>10,}  {CAUSES[cause]}")
        if self.bounded_count:
            yield escape_text(
                f"Outliers: {self.bounded_count:,}. Both sides learned such a number as missing, "
                "and such a document shortened."
            )
        for notice in self.not_checked:
            yield escape_text(f"Not checked: {notice}.")


def _format_row(kind: str, comparison: KindComparison) -> list[str]:
    differences = [
        comparison.statistics_difference,
        comparison.posterior_difference,
        comparison.river_difference,
    ]
    unexplained = (
        f"{comparison.unexplained_river_difference:.1e}" if comparison.no_cause_count else "-"
    )
    return [
        kind,
        *(f"{difference:.1e}" for difference in differences),
        unexplained,
        "pass" if comparison.passed else "FAIL",
    ]
