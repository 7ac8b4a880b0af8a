"""Keeps BLAS threads from doing harm.

The wheels of numpy and scipy each ship an OpenBLAS whose idle threads spin. Alternating between the
two pools is many times slower than using either, so the arithmetic is done by numpy, and the few
LAPACK routines that only scipy offers run on the calling thread.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

THREADED_WIDTH = 512
HARMED_WIDTHS = range(20, 160)

_lock = threading.RLock()  # the limit is global to the process, so limits must nest


def _is_scipys(path: str) -> bool:
    return bool({"scipy", "scipy.libs"} & set(Path(path).parts[-3:-1]))


@cache
def _scipy_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads its BLAS)
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    return pools.select(
        filepath=[p.filepath for p in pools.lib_controllers if _is_scipys(p.filepath)]
    )


class _Unthreaded:
    """One BLAS thread for as long as any caller is inside."""

    def __init__(self) -> None:
        self.lock, self.inside, self.counts = threading.Lock(), 0, list[int]()

    def __enter__(self) -> None:
        with self.lock:
            self.inside += 1
            if self.inside == 1:
                self.counts = [pool.get_num_threads() for pool in _numpy_pools()]
                for pool in _numpy_pools():
                    pool.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                for pool, count in zip(_numpy_pools(), self.counts, strict=True):
                    pool.set_num_threads(count)


_unthreaded, _as_is = _Unthreaded(), nullcontext()


@cache
def _numpy_pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    return [pool for pool in pools if not _is_scipys(pool.filepath)]


def for_width(width: int) -> AbstractContextManager[None]:
    """At these widths OpenBLAS shares out a block's product, and takes longer for it."""
    return _unthreaded if width in HARMED_WIDTHS else _as_is


def suit_width(width: int) -> None:
    """For a process of our own. Narrow rows gain nothing from BLAS threads, which would spin on
    the cores that a file's reader or a Kafka client needs."""
    if width < THREADED_WIDTH:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, "blas")


@contextmanager
def quiet_scipy() -> Iterator[None]:
    with _lock, _scipy_pools().limit(limits=1):
        yield
