"""Groups of terms whose evidence has always been identical, which share one unit of weight.

A term's fingerprint depends on all its past evidence, so equal fingerprints identify duplicates
without pairwise comparison. Groups can only split, which is rare and is detected in one pass.
"""

import numpy as np

from stream_nb.kernel.arrays import Floats, Ints
from stream_nb.kernel.compiler import compile_inline
from stream_nb.kernel.structs import NativeStruct


class DuplicateGroups(NativeStruct):
    roles: Ints  # Only terms with the same role can be duplicates.
    fingerprints: Floats
    leaders: Ints  # Per term: the first term of its group.
    shares: Floats  # 1 / the size of its group, or 1 while it has had no evidence.
    slots: Ints  # Scratch: a hash table of terms.
    stale: int

    def __init__(self, roles: Ints, fingerprints: Floats) -> None:
        super().__init__()
        self.fingerprints = fingerprints
        self.roles, self.leaders, self.shares = roles, np.zeros_like(roles), np.ones(len(roles))
        self.slots = np.zeros(2 * len(roles) + 1, np.int64)
        self.stale = 1


@compile_inline
def has_split(duplicates: DuplicateGroups) -> bool:
    leaders, fingerprints, split = duplicates.leaders, duplicates.fingerprints, False
    for t in range(len(leaders)):
        split |= fingerprints[t] != fingerprints[np.uint64(leaders[t])]
    return split


@compile_inline
def rebuild_groups(duplicates: DuplicateGroups) -> None:
    """Term 0 never has evidence, so it leads the terms without any, and marks an empty slot."""
    roles, fingerprints = duplicates.roles, duplicates.fingerprints
    leaders = duplicates.leaders
    shares = duplicates.shares
    slots = duplicates.slots
    bits = fingerprints.view(np.int64)
    for slot in range(len(slots)):
        slots[slot] = 0
    for t in range(len(leaders)):
        leaders[t], shares[t] = 0, 0.0
        if fingerprints[t] > 0:
            slot = bits[t] % len(slots)
            while slots[slot] and (bits[slots[slot]] != bits[t] or roles[slots[slot]] != roles[t]):
                slot = (slot + 1) % len(slots)
            slots[slot] = leaders[t] = slots[slot] or t
            shares[leaders[t]] += 1
    for t in range(len(leaders) - 1, -1, -1):  # Backward, so a group's size is replaced last.
        shares[t] = 1 / shares[leaders[t]] if leaders[t] else 1.0
    duplicates.stale = 0
