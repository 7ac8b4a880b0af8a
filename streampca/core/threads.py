"""Keeps BLAS threads from doing harm.

The wheels of numpy and scipy each ship an OpenBLAS whose idle threads spin. Alternating between the
two pools is many times slower than using either, so the arithmetic is done by numpy, and the few
LAPACK routines that only scipy offers run on the calling thread.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from streampca.core.locks import fork_safe_lock
from streampca.core.packages import named_if_missing

THREADED_WIDTH = 512
HARMED_WIDTHS = range(20, 160)

_lock = fork_safe_lock()
_as_is = nullcontext()


def _is_scipys(path: str) -> bool:
    return bool({"scipy", "scipy.libs"} & set(Path(path).parts[-3:-1]))


@cache
@named_if_missing("solving")
def _scipy_pools() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads its BLAS)
    from threadpoolctl import ThreadpoolController

    return [pool for pool in ThreadpoolController().lib_controllers if _is_scipys(pool.filepath)]


@cache
@named_if_missing("learning")
def _numpy_pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    return [pool for pool in pools if not _is_scipys(pool.filepath)]


@cache
def _turn() -> Any:
    """threadpoolctl obeys only the thread that set a limit, until that thread leaves a limiter.

    This limiter has no pools, so leaving it only ends the turn. A real one would also describe each
    pool, which takes longer than learning a small batch.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=[]).limit()


class _OneThread:
    """Keeps some pools on one thread for as long as any caller is inside.

    The last caller to leave need not be the first that came, so each change is a turn of its own.
    """

    def __init__(self, pools: Callable[[], list[Any]]) -> None:
        self._pools = pools
        self._inside = 0
        self._limited: list[tuple[Any, int]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restore)  # the callers are not in the child

    def __enter__(self) -> None:
        with _lock:
            if not self._inside:
                counts = [(pool, pool.get_num_threads()) for pool in self._pools()]
                self._limited = [(pool, count) for pool, count in counts if count != 1]
                for pool, _ in self._limited:
                    with _turn():
                        pool.set_num_threads(1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._inside -= 1
            if not self._inside:
                self._restore()

    def _restore(self) -> None:
        for pool, count in self._limited:
            with _turn():
                pool.set_num_threads(count)
        self._inside = 0
        self._limited = []


_quiet_numpy = _OneThread(_numpy_pools)
_quiet_scipy = _OneThread(_scipy_pools)


def for_width(width: int) -> AbstractContextManager[None]:
    """At these widths OpenBLAS shares out a block's product, and takes longer for it."""
    return _quiet_numpy if width in HARMED_WIDTHS else _as_is


def suit_width(width: int) -> None:
    """For a process of our own. Narrow rows gain nothing from BLAS threads, which would spin on
    the cores that a file's reader or a Kafka client needs."""
    if width < THREADED_WIDTH:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, "blas")


def quiet_numpy() -> AbstractContextManager[None]:
    return _quiet_numpy


def quiet_scipy() -> AbstractContextManager[None]:
    return _quiet_scipy
