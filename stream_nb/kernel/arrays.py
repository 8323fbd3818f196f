"""Array type aliases, which carry their numba types, and aligned allocation."""

import math
from typing import Annotated, Any

import numpy as np
from numba.core import types
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Floats2 = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Floats3 = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
Ints2 = Annotated[NDArray[np.int64], types.int64[:, ::1]]
SmallInts = Annotated[NDArray[np.int32], types.int32[::1]]
SmallInts2 = Annotated[NDArray[np.int32], types.int32[:, ::1]]
Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
Bytes3 = Annotated[NDArray[np.uint8], types.uint8[:, :, ::1]]

CACHE_LINE_BYTES = 64


def grow_array(array: Any, shape: tuple[int, ...], dtype: type = np.float64) -> Any:
    """Returns `array`, which may be None, zero-padded to at least `shape`."""
    if array is None:
        return allocate_aligned(shape, dtype)
    shape = tuple(map(max, shape, array.shape, strict=False))
    if shape == array.shape:
        return array
    larger = allocate_aligned(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Returns zeros aligned to a cache line, so that no SIMD load spans two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:byte_count].view(dtype).reshape(shape)


def select_smallest(values: Floats, count: int) -> NDArray[np.bool_]:
    """Returns a mask of the `count` smallest values, and among equals the first. `count` > 0."""
    threshold = np.partition(values, count - 1)[count - 1]
    is_selected = values < threshold
    tied = np.flatnonzero(values == threshold)
    is_selected[tied[: count - np.count_nonzero(is_selected)]] = True
    return is_selected


def get_read_only_view[Array: NDArray[Any]](array: Array) -> Array:
    """numba compiles separately for writable and read-only arrays. This view avoids that."""
    view = array.view()
    view.setflags(write=False)
    return view
