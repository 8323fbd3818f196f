"""Undoes a change to a model that an interrupt or a failed allocation cuts short."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_nb.kernel.structs import NativeStruct


class Restorable:
    """A plain object whose attributes `run_atomically` saves, as it does a `NativeStruct`'s."""


def run_atomically(
    root: NativeStruct | Restorable, action: Callable[[], object], *, writes_arrays: bool = False
) -> None:
    """If `action` raises, restores `root` and the objects that it owns.

    Only references to arrays are saved. With `writes_arrays`, their contents are saved too.
    """
    attributes: dict[int, tuple[Any, dict[str, Any]]] = {}
    contents: list[tuple[Any, Any]] = []
    pending: list[Any] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, NativeStruct | Restorable) and id(item) not in attributes:
            attributes[id(item)] = item, vars(item).copy()
            pending += vars(item).values()
            if isinstance(item, NativeStruct):
                contents.append((header := item.get_header(), header.copy()))
        elif type(item) is dict:
            contents.append((item, item.copy()))
            pending += item.values()
        elif type(item) is list or (writes_arrays and isinstance(item, np.ndarray)):
            contents.append((item, item.copy()))
    # Not a context manager, whose own exit could be interrupted.
    try:
        action()
    except BaseException:
        for item, saved in attributes.values():
            item.__dict__ = saved
        for container, saved in contents:
            if isinstance(container, dict):
                container.clear()
                container.update(saved)
            else:
                container[:] = saved
        raise
