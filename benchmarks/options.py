"""The command line's options, as the sections receive them."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import Workload


@dataclass(frozen=True)
class RunOptions:
    workloads: list[Workload]
    contenders: list[str]  # Empty for each section's defaults.
    baseline: Path | None
    seconds: float
    round_count: int
    scale: float
    temporary_directory: Path
    data_directory: Path

    def select_contenders(self, default_names, optional_names=()):
        if not self.contenders:
            return list(default_names)
        return [name for name in (*default_names, *optional_names) if name in self.contenders]

    def scale_count(self, count):
        return max(round(count * self.scale), 1_000)
