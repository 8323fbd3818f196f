"""Evaluates several model settings in one pass over a file, and prints them by log loss.

python consumers/compare_settings.py configs/golf.csv Play
"""

import math
import sys
from typing import Any

from stream_nb.replay import compare

CANDIDATES: dict[str, dict[str, Any]] = {
    "plain": {},
    "less smoothing": {"alpha": 0.1},
    "forgetting": {"half_life": 1_000},
    "adaptive": {"adaptive": True},
}

if __name__ == "__main__":
    file, label = sys.argv[1:]
    results = {name: trial.tally for name, trial in compare(CANDIDATES, file, label=label).items()}
    for name, metrics in sorted(results.items(), key=lambda item: item[1].log_loss or math.inf):
        print(
            f"{name:15} log loss {metrics.log_loss or 0:.3f}  accuracy {metrics.accuracy or 0:.1%}"
        )
