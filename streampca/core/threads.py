"""Keeps BLAS threads from doing harm.

The wheels of numpy and scipy each ship an OpenBLAS whose idle threads spin. Alternating between the
two pools is many times slower than using either, so the arithmetic is done by numpy, and the few
LAPACK routines that only scipy offers run on the calling thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

THREADED_WIDTH = 512

_lock = threading.RLock()  # the limit is global to the process, so limits must nest


@cache
def _scipy_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads its BLAS)
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info()]
    own = [path for path in paths if {"scipy", "scipy.libs"} & set(Path(path).parts[-3:-1])]
    return pools.select(filepath=own)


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
