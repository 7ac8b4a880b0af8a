"""A column that holds a vector in each row, as pandas, polars and Arrow keep embeddings."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array


def _is_a(data: object, module: str, *kinds: str) -> bool:
    found = sys.modules.get(module)
    return found is not None and isinstance(data, tuple(getattr(found, kind) for kind in kinds))


def names_of(column: Hashable, width: int) -> list[Hashable]:
    """A vector's values are named as the commands name them."""
    return [f"{column}[{index}]" for index in range(width)]


def lengths_in(names: Sequence[Hashable]) -> dict[Hashable, int]:
    """The vectors that `names` spell out, and how long each is."""
    lengths: dict[Hashable, int] = {}
    for name in names:
        column, bracket, index = str(name).rpartition("[")
        if bracket and index == f"{lengths.get(column, 0)}]":
            lengths[column] = lengths.get(column, 0) + 1
    return lengths


def matrix_of(column: Any, width: int | None = None) -> Array | None:
    """(n, d) values, with a row of NaN for a null vector. None if it is no column of vectors.

    `width` is the length that the vectors must have, where that is known.
    """
    if isinstance(column, np.ndarray):
        if column.ndim != 1 or column.dtype != object:
            return None
        return _of_objects(column, np.array([cell is None for cell in column], bool), width)
    if _is_a(column, "pandas", "Series"):
        if column.dtype == object:
            return _of_objects(column.to_numpy(), column.isna().to_numpy(), width)
        if hasattr(column.dtype, "pyarrow_dtype"):
            column = sys.modules["pyarrow"].array(column)
    elif _is_a(column, "polars", "Series") and column.dtype.is_nested():
        column = column.to_arrow()
    return _of_arrow(column, width) if _is_a(column, "pyarrow", "Array", "ChunkedArray") else None


def _of_objects(cells: Array, null: Array, width: int | None) -> Array | None:
    vectors = cells[~null].tolist()
    if not (isinstance(vectors[0], list | tuple | np.ndarray) if vectors else width):
        return None
    try:
        values = np.array(vectors)
    except ValueError:
        values = np.empty(0)
    if values.ndim == 2 and values.dtype.kind in "biuf":
        return _spread(values.ravel(), np.full(len(vectors), values.shape[1]), null, width)
    vectors = [v if isinstance(v, list | tuple) or np.ndim(v) else [v] for v in vectors]
    objects = np.fromiter((value for vector in vectors for value in vector), object)
    return _spread(objects, np.array([len(vector) for vector in vectors]), null, width)


def _of_arrow(column: Any, width: int | None) -> Array | None:
    from pyarrow import compute, types

    kinds = types.is_list, types.is_large_list, types.is_fixed_size_list
    if not any(is_kind(column.type) for is_kind in kinds):
        return None
    values = compute.list_flatten(column).to_numpy(zero_copy_only=False)
    lengths = compute.list_value_length(column).drop_null().to_numpy()
    null = column.is_null().to_numpy(zero_copy_only=False)
    return _spread(values, lengths, null, width or getattr(column.type, "list_size", None))


def _spread(values: Array, lengths: Array, null: Array, width: int | None) -> Array:
    """Rows from the vectors that are not null, whose `values` lie end to end."""
    if width is None:
        if not len(lengths):
            raise DataError("the column holds no vector, so their length is not known")
        width = int(lengths[0])
    if (odd := lengths != width).any():
        row = np.flatnonzero(~null)[odd.argmax()]
        raise DataError(f"row {row} has {lengths[odd.argmax()]} values, not {width}")
    vectors = values.reshape(len(lengths), width)
    if len(vectors) == len(null):
        return vectors
    kind = values.dtype if values.dtype.kind in "fO" else np.float64
    rows = np.full((len(null), width), np.nan, kind)
    rows[~null] = vectors
    return rows
