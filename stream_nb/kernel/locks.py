"""Locks that `os.fork` waits for, so that a child inherits no half-finished update."""

import os
import threading
from typing import Any
from weakref import WeakSet

from numba.core.compiler_lock import global_compiler_lock

_locks: WeakSet[threading.RLock] = WeakSet()
_registry_lock = threading.RLock()
_fork_state = threading.local()


def create_fork_safe_lock() -> threading.RLock:
    """Returns a reentrant lock. Its holder must not wait for another such lock."""
    lock = threading.RLock()
    with _registry_lock:
        _locks.add(lock)
    return lock


def _acquire_locks() -> None:
    with _registry_lock:
        locks: list[Any] = list(_locks)
    # A lock's holder may compile or create a lock, so those two come last.
    _fork_state.acquired_locks = []
    for lock in (*locks, global_compiler_lock, _registry_lock):
        lock.acquire()
        _fork_state.acquired_locks.append(lock)


def _release_locks() -> None:
    while _fork_state.acquired_locks:
        _fork_state.acquired_locks.pop().release()


os.register_at_fork(
    before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
)
