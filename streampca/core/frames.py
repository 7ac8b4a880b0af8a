"""Data frames in, and the same kind out.

Any frame goes through narwhals. pandas also has a direct way, because wrapping one of its frames
takes longer than learning a thousand narrow rows.
"""

import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array


def _is_pandas(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _wrapped(frame: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(frame, eager_only=True)
    except (TypeError, narwhals.exceptions.DuplicateError) as error:
        raise DataError(f"the frame cannot be read: {' '.join(str(error).split())}") from None


def is_null(value: object) -> bool:
    return "pandas" in sys.modules and value is sys.modules["pandas"].NA


def names(data: Any) -> list[Hashable] | None:
    """A frame's column names; None for anything else."""
    if not hasattr(type(data), "columns"):
        return None
    found: list[Hashable] = data.columns.tolist() if _is_pandas(data) else _wrapped(data).columns
    return found


def values(frame: Any, columns: list[int] | None = None) -> Array:
    """The values, with NaN for a null. If a column is not numeric, an array of objects."""
    if columns == []:
        return np.empty((len(frame), 0))
    # Picking from an array is quicker than from a frame, unless it means converting unwanted text.
    if _is_pandas(frame):
        if columns is not None and len(columns) < frame.shape[1]:
            frame, columns = frame.iloc[:, columns], None
        kinds = set(frame.dtypes.tolist())
        if all(kind.kind in "biuf" for kind in kinds):
            single = all(kind.kind == "f" and getattr(kind, "itemsize", 8) == 4 for kind in kinds)
            matrix: Array = frame.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
            return matrix if columns is None else matrix.T.take(columns, axis=0).T
    import narwhals

    table = _wrapped(frame) if columns is None else _wrapped(frame)[:, columns]
    types = set(table.schema.dtypes())
    floats = types <= {narwhals.Float64(), narwhals.Float32()}
    if floats and (matrix := table.to_numpy()).dtype.kind == "f":
        return matrix
    if all(kind.is_numeric() or kind == narwhals.Boolean for kind in types):
        return np.array([c.cast(narwhals.Float64).to_numpy() for c in table.iter_columns()]).T
    return np.array([np.fromiter(column.to_list(), object) for column in table.iter_columns()]).T


@lru_cache(maxsize=16)
def _pandas_index(labels: tuple[Hashable, ...]) -> Any:
    return sys.modules["pandas"].Index(labels)


def like(data: Any, matrix: Array, labels: Sequence[Hashable] | None = None) -> Any:
    """`matrix` as the kind of table that `data` is. The default labels are pca0, pca1..."""
    if not hasattr(type(data), "columns"):
        return matrix
    labels = labels or [f"pca{index}" for index in range(matrix.shape[1])]
    if _is_pandas(data):
        columns = _pandas_index(tuple(labels)).view()
        return sys.modules["pandas"].DataFrame(matrix, data.index, columns, copy=False)
    import narwhals

    backend = _wrapped(data).implementation
    return narwhals.from_numpy(matrix, list(map(str, labels)), backend=backend).to_native()
