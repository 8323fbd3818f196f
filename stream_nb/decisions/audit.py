"""Selects the audit sample: a uniform sample of all events, whatever their posteriors."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernel.arrays import Bytes, Ints2
from stream_nb.kernel.compiler import compile_entry
from stream_nb.records import LENGTH, START

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX_FIRST, _MIX_SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@compile_entry
def select_audit_sample(
    id_data: Bytes, id_spans: Ints2, first_serial: int, fraction: float, audited: NDArray[np.bool_]
) -> None:
    """Hashes each JSON id with FNV-1a and SplitMix64's finalizer. Quotes are skipped, so that 7 and
    "7" are one id. An event with no id is hashed by its serial number."""
    for row in range(len(audited)):
        start, length = id_spans[row, START], id_spans[row, LENGTH]
        digest = _FNV_OFFSET if length > 0 else np.uint64(first_serial + row + 1) * _FNV_OFFSET
        for offset in range(start, start + length):
            if id_data[offset] != ord('"'):
                digest = (digest ^ np.uint64(id_data[offset])) * _FNV_PRIME
        digest = (digest ^ (digest >> np.uint64(30))) * _MIX_FIRST
        digest = (digest ^ (digest >> np.uint64(27))) * _MIX_SECOND
        audited[row] = (digest >> np.uint64(11)) < fraction * 2.0**53
