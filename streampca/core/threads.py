"""Keeps scipy's BLAS threads from fighting numpy's.

Their wheels each ship an OpenBLAS whose idle threads spin. Alternating between the two pools is
many times slower than using either, so the arithmetic is done by numpy, and the few LAPACK routines
that only scipy offers run on the calling thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_lock = threading.RLock()  # the limit is global to the process, so limits must nest


@cache
def _scipy_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads its BLAS)
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info()]
    own = [path for path in paths if {"scipy", "scipy.libs"} & set(Path(path).parts[-3:-1])]
    return pools.select(filepath=own)


@contextmanager
def quiet_scipy() -> Iterator[None]:
    with _lock, _scipy_pools().limit(limits=1):
        yield
