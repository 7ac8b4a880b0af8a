"""The two LAPACK routines that numpy lacks, and that scipy's wrappers run while holding the GIL.

scipy also exports its LAPACK as C functions, and ctypes lets other threads run while it calls one.
The routines, and so the results, are those of `scipy.linalg.eigh` and `scipy.linalg.lapack.dpstrf`.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from streampca.core.rows import Array

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


@cache
def _routine(name: str) -> Callable[..., None]:
    """A function of arrays. Fortran takes every argument by its address."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    signature = _capsule_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = _capsule_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (signature.count(b",") + 1))(address)
    return lambda *arrays: function(*[array.ctypes.data for array in arrays])


@cache
def _integer() -> type[np.integer]:
    """LAPACK's integer type, which shows in how much of a 64-bit slot its version number fills."""
    slots = np.full((3, 2), -1, np.int32)
    _routine("ilaver")(*slots)
    return np.int32 if slots[0, 1] == -1 else np.int64


def _call(name: str, *arguments: bytes | int | float | Array) -> int:
    """Calls a routine whose last argument is its status, and returns that."""
    status = np.zeros(1, _integer())
    arrays = [np.asarray(a, _integer() if isinstance(a, int) else None) for a in arguments]
    _routine(name)(*arrays, status)
    return int(status[0])


def top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The rising top eigenvalues of a symmetric matrix, and their vectors as columns.

    There may be fewer than `count`, when the last falls among tied eigenvalues.
    """
    width = len(matrix)
    scratch = np.array(matrix.T, np.float64, order="F")
    found = np.zeros(1, _integer())
    values = np.empty(width)
    vectors = np.empty((width, count), order="F")
    support = np.empty(2 * width, _integer())
    problem = b"V", b"I", b"L", width, scratch, width, 0.0, 1.0, width - count + 1, width, 0.0
    results = found, values, vectors, width, support
    reals = np.empty(1)
    integers = np.empty(1, _integer())
    _call("dsyevr", *problem, *results, reals, -1, integers, -1)  # asks how much workspace
    reals = np.empty(int(reals[0]))
    integers = np.empty(integers[0], _integer())
    if _call("dsyevr", *problem, *results, reals, len(reals), integers, len(integers)):
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return values[: found[0]], vectors[:, : found[0]]


def pivoted_cholesky(matrix: Array, tolerance: float) -> Array:
    """(rank, d) F with `F.T @ F` equal to `matrix`, but for pivots below `tolerance`."""
    width = len(matrix)
    upper = np.array(matrix, np.float64, order="F")
    pivots = np.empty(width, _integer())
    rank = np.zeros(1, _integer())
    _call("dpstrf", b"U", width, upper, width, pivots, rank, tolerance, np.empty(2 * width))
    return np.triu(upper[: rank[0]])[:, pivots.argsort()]
