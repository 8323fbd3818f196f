"""The base of the statistics that adaptive mode adds to those of the feature kinds."""

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from stream_nb.definitions.values import to_key
from stream_nb.kernel.arrays import Floats2, Floats3, Ints, allocate_aligned
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.simd import pad_length
from stream_nb.kernel.structs import make_address_cast
from stream_nb.model.adaptive.duplicates import DuplicateGroups
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.kinds.statistics import FeatureStatistics

type StatisticsByKey = Mapping[tuple[str, int], FeatureStatistics]  # By kind and horizon.


class DerivedStatistics(FeatureStatistics):
    """It runs after the kinds, and may read their statistics. A model can gain or lose it, since
    its terms start with no weight."""

    _source: Any = None

    def bind_sources(self, schema: FeatureSchema, statistics: StatisticsByKey) -> None:
        """Called after features are added. Like `resize`, it must replace the arrays it changes."""
        raise NotImplementedError

    def set_source(self, source: FeatureStatistics) -> None:
        """Tells a delta's instance which instance of the full model it records."""
        self._source = source


class Interaction(DerivedStatistics):
    """Each of its terms spans several features. In place of a feature index, a term has the
    negated index of its component in `Blend`, or an index of its own from UNBLENDED on."""

    components: ClassVar[tuple[int, ...]]

    input_terms: Ints  # Per input: a term of its feature.
    duplicates: DuplicateGroups
    explains: int
    # By term, input and class: parts that add up to the term. Written only if `explains` is set.
    contributions: Floats3

    def resize(self, class_count: int) -> None:
        shape = (len(self.components), len(self.input_terms), pad_length(class_count))
        self.contributions = allocate_aligned(shape)


cast_interaction = make_address_cast(Interaction)


@compile_inline
def distribute_terms(stats: Interaction, terms: Floats2, class_count: int) -> None:
    """Moves each weighted term to its inputs' features, in proportion to their contributions to
    each class's gap behind the best class. The amounts moved replace `contributions`."""
    for k in range(len(stats.terms)):
        parts, weighted = stats.contributions[k], terms[stats.terms[k]]
        best, best_total = 0, -np.inf
        for c in range(class_count):
            if _sum_column(parts, c) > best_total:
                best, best_total = c, _sum_column(parts, c)
        for offset in range(1, class_count + 1):  # The best class is overwritten last.
            c = (best + offset) % class_count
            gap = best_total - _sum_column(parts, c)
            scale = weighted[c] / gap if gap > 1e-9 else 0.0
            for i in range(len(parts)):
                parts[i, c] = scale * (parts[i, best] - parts[i, c])
            weighted[c] = 0.0
        _average_duplicates(stats, parts, class_count)
        for i in range(len(parts)):
            for c in range(class_count):
                terms[stats.input_terms[i], c] += parts[i, c]


@compile_inline
def _average_duplicates(stats: Interaction, parts: Floats2, class_count: int) -> None:
    leaders, input_terms = stats.duplicates.leaders, stats.input_terms
    for i in range(len(parts)):
        leader = leaders[input_terms[i]]
        for c in range(class_count if stats.duplicates.shares[input_terms[i]] < 1 else 0):
            total, count = 0.0, 0
            for j in range(len(parts)):
                if leaders[input_terms[j]] == leader:
                    total, count = total + parts[j, c], count + 1
            for j in range(len(parts)):
                if leaders[input_terms[j]] == leader:
                    parts[j, c] = total / count


@compile_inline
def _sum_column(table: Floats2, column: int) -> float:
    total = 0.0
    for row in range(len(table)):
        total += table[row, column]
    return total


def hash_name(name: Hashable, *salts: object) -> int:
    """Returns a positive hash that is the same in every process and every release."""
    text = "\0".join(map(str, (to_key(name), *salts))).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def find_keys(keys: Ints, queries: Ints) -> Ints:
    """Returns the index of each query in `keys`, or -1."""
    indices = {key: index for index, key in enumerate(keys.tolist())}
    return np.array([indices.get(query, -1) for query in queries.tolist()], np.int64)
