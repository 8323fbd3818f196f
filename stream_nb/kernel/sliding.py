"""A contiguous array that grows at its end and shrinks at its start."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# The spare capacity equals the size up to MAX_DOUBLING_BYTES, and is a small share of it beyond.
MAX_DOUBLING_BYTES, SPARE_SHARE = 16 * 2**20, 1 / 48


class SlidingArray:
    """A window from `start` to `end` of an endless sequence.

    It is resized in place, so that growth never holds two copies. `append` therefore invalidates
    every earlier result of `values`.

    >>> window = SlidingArray(np.int64)
    >>> window.append(np.arange(5))
    >>> window.drop_before(3)
    >>> window.start, window.values.tolist()
    (3, [3, 4])
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self.start = self.end = 0
        self._dtype = np.dtype(dtype)
        self._buffer = np.empty(0, np.uint8)
        self._base = 0  # The position of the buffer's first element.

    @property
    def values(self) -> NDArray[Any]:
        return self._get_bytes(self.start, self.end).view(self._dtype)

    def append(self, values: NDArray[Any]) -> None:
        end = self.end + len(values)
        if (end - self._base) * self._dtype.itemsize > len(self._buffer):
            window = self._get_bytes(self.start, self.end)
            self._buffer[: len(window)], self._base = window, self.start
            size = (end - self.start) * self._dtype.itemsize
            spare = max(min(size, MAX_DOUBLING_BYTES), int(size * SPARE_SHARE))
            self._buffer.resize(size + spare, refcheck=False)
        self._get_bytes(self.end, end)[:] = np.ascontiguousarray(values, self._dtype).view(np.uint8)
        self.end = end

    def truncate(self, end: int) -> None:
        self.end = end

    def drop_before(self, start: int) -> None:
        self.start = start

    def _get_bytes(self, start: int, end: int) -> NDArray[np.uint8]:
        size = self._dtype.itemsize
        return self._buffer[(start - self._base) * size : (end - self._base) * size]
