"""Locks that a forked process can use.

A fork copies every lock as it stands, and only the forking thread. A lock that another thread held
would stay held for ever in the child, over a half-updated model. So a fork waits until it holds
every lock made here, and both processes then release them.
"""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

FIRST_WAIT_SECONDS = 0.05

_registry_lock = threading.RLock()
_registry: "weakref.WeakValueDictionary[int, threading.RLock]" = weakref.WeakValueDictionary()
_serials = itertools.count()
_held_for_fork: list["threading.RLock"] = []


def fork_safe_lock() -> "threading.RLock":
    """A re-entrant lock that no other thread holds at the moment of a fork."""
    lock = threading.RLock()
    with _registry_lock:
        _registry[next(_serials)] = lock
    return lock


def _acquire_all() -> None:
    # A thread may hold one lock and want another, so a long wait gives them all back for a while.
    wait = FIRST_WAIT_SECONDS
    while not _try_to_acquire_all(wait):
        _release_all()
        time.sleep(FIRST_WAIT_SECONDS)
        wait *= 2


def _try_to_acquire_all(wait: float) -> bool:
    _registry_lock.acquire()
    _held_for_fork.append(_registry_lock)
    # The oldest locks belong to modules, and are taken while a model's lock is held.
    for lock in reversed(list(_registry.values())):
        if not lock.acquire(timeout=wait):
            return False
        _held_for_fork.append(lock)
    return True


def _release_all() -> None:
    held = _held_for_fork.copy()
    _held_for_fork.clear()
    for lock in reversed(held):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )


class cached_property(Generic[T]):
    """As in functools, without the lock that Python 3.11 shares among all of a class's objects."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
