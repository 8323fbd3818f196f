"""Detects word counts that are passed as features, as in `BagOfWords() | NaiveBayes()`.

Each word would be a gaussian feature that is missing, not 0, in the other documents. The model
would then predict by chance.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from statistics import median
from typing import Any

from stream_nb.definitions.kinds import NUMBER_KIND
from stream_nb.errors import UsageError

MIN_ABSENT_WORDS = 3
SAMPLE_SIZE = 50
_MESSAGE = (
    "the events look like word counts, and NaiveBayes() would make each word a gaussian feature: "
    "use MultinomialNB, or pass the text as one feature. If they are measurements, use GaussianNB "
    "or list them in features"
)


def reject_word_counts(
    x: Mapping[Any, Any], kinds: Mapping[Hashable, str], describe: Callable[[Hashable], Any]
) -> None:
    """Raises if `x`, which has a new feature, lacks half of the known features, and both its values
    and the learned ones look like the output of `BagOfWords` or `TFIDF`."""
    values = list(x.values())
    if len(values) < 2 or not all(type(value) in (int, float) and value > 0 for value in values):
        return
    if all(type(value) is int for value in values) and median(values) < 2:
        min_mean, max_mean = 1, 2
    elif all(value < 1 for value in values) and math.isclose(math.hypot(*values), 1):
        min_mean, max_mean = 0, 1
    else:
        return
    absent_count = len(kinds) - sum(name in kinds for name in x)
    if absent_count < max(MIN_ABSENT_WORDS, len(kinds) / 2):
        return
    sample = dict(islice(kinds.items(), SAMPLE_SIZE))
    if set(sample.values()) != {NUMBER_KIND}:
        return
    if min_mean <= median(describe(name).overall_mean for name in sample) < max_mean:
        raise UsageError(_MESSAGE)


def reject_sparse_table(X: Any) -> None:
    """Raises for a sparse pandas table, which is what `BagOfWords.transform_many` returns."""
    if hasattr(X, "sparse") and X.size:
        raise UsageError(_MESSAGE)
