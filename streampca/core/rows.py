"""Checked rows: a float matrix, dense or CSR, in which NaN is a missing value."""

import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streampca.core.errors import DataError

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Any  # an Array or a scipy CSR array; scipy is loaded only by those who use it

EPSILON = float(np.finfo(np.float64).eps)
# Squares of values, times weights, summed over any real stream, stay far below 1e308.
MAX_MAGNITUDE = 1e100
MAX_WEIGHT = 1e50
BLOCK_VALUES = 2**17
NARROW = 256
NO_HOLES = "a kernel model cannot take missing values"


def is_sparse(rows: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(rows))


def dense(rows: Rows) -> Array:
    matrix: Array = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return matrix


def stack(parts: Sequence[Rows]) -> Rows:
    """A new float64 matrix, sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts, dtype=np.float64)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr", dtype=np.float64)


def padded(parts: list[Array]) -> Array:
    """Joins scores, padding those of a narrower provisional basis with zeros."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    return np.concatenate([widened(part, width) for part in parts])


def widened(scores: Array, width: int) -> Array:
    missing = width - scores.shape[1]
    if not missing:
        return scores
    return np.concatenate([scores, np.zeros((len(scores), missing), scores.dtype)], axis=1)


def spans(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def block_rows(width: int, least: int) -> int:
    """How many rows to work on at once, so that each pass finds them in the cache."""
    return max(BLOCK_VALUES // width, least)


@lru_cache(maxsize=8)
def ones(count: int) -> Array:
    """A product with these sums many times faster than `sum` does."""
    values = np.ones(count)
    values.setflags(write=False)
    return values


def subtract(rows: Array, row: Array, out: Array) -> None:
    """Fills `out` with (n, d) `rows` less one `row`.

    numpy pays for each row that it steps through, so narrow ones are taken several at a time.
    """
    count, width = rows.shape
    is_worth_it = width < NARROW and count > NARROW
    if is_worth_it and rows.flags.c_contiguous and out.flags.c_contiguous:
        together = math.gcd(count, 160)
        rows = rows.reshape(-1, together * width)
        out = out.reshape(rows.shape)
        row = row[None].repeat(together, axis=0).ravel()
    np.subtract(rows, row, out=out)


def take(weights: Array | None, index: slice | Array) -> Array | None:
    return None if weights is None else weights[index]


def of_weight(rows: Rows, weights: Array | None) -> tuple[Rows, Array | None]:
    """Without the rows whose weight is zero."""
    if weights is None or weights.all():
        return rows, weights
    return rows[weights > 0], weights[weights > 0]


def rows_with_holes(rows: Rows) -> Array:
    """A mask. Checked values are finite, so a row's sum is NaN only for a hole."""
    mask: Array = np.isnan(rows @ ones(rows.shape[1]))
    return mask


def empty_rows(rows: Array) -> Array:
    """A mask of those that are all holes."""
    return np.asarray(np.isnan(rows).all(axis=1))


def is_ordinary(values: Array) -> bool:
    """Whether there is no hole and nothing too large, in one pass. False means: look closer."""
    if not values.flags.forc:
        return float(values.min()) >= -MAX_MAGNITUDE and float(values.max()) <= MAX_MAGNITUDE
    flat = values.ravel(order="K")
    return float(np.vdot(flat, flat)) <= MAX_MAGNITUDE**2


def too_large(values: Array) -> Array:
    mask: Array = np.abs(values) > np.float64(MAX_MAGNITUDE)
    return mask


def refusal(value: object) -> str:
    """Why a value cannot be learned."""
    if isinstance(value, float):
        limit = f"is past the largest magnitude, {MAX_MAGNITUDE:g}"
        return f"{value} " + ("is not finite" if np.isinf(value) else limit)
    text = repr(value)
    return f"{text if len(text) <= 60 else text[:57] + '...'} is not a number"


def refuse(row: int, column: int, names: Sequence[Hashable] | None, value: object) -> DataError:
    return DataError(f"row {row}, feature {names[column] if names else column!r}: {refusal(value)}")


def check_values(rows: Rows, names: Sequence[Hashable] | None) -> None:
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if not values.size or is_ordinary(values):
        return
    extremes = np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])
    if too_large(extremes).any():
        place = np.argwhere(too_large(values))[0]
        value = float(values[tuple(place)])
        if values is not rows:
            place = [np.searchsorted(rows.indptr, place[0], "right") - 1, rows.indices[place[0]]]
        raise refuse(int(place[0]), int(place[1]), names, value)


def check_weights(sample_weight: object, count: int) -> Array | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight is not numeric: {error}") from None
    if weights.shape not in ((), (count,)):
        raise DataError(f"sample_weight has shape {weights.shape}, for {count} rows")
    weights = np.broadcast_to(weights, count)
    good = (weights >= 0) & (weights <= MAX_WEIGHT)
    if not good.all():
        row = int(good.argmin())
        raise DataError(f"row {row}: weight {weights[row]} is not between 0 and {MAX_WEIGHT:g}")
    return weights
