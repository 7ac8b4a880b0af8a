"""Data frames in, and the same kind out.

Any frame goes through narwhals. pandas also has a direct way, because wrapping one of its frames
takes longer than learning a thousand narrow rows.
"""

import sys
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from streampca.core import vectors
from streampca.core.errors import DataError
from streampca.core.packages import named_if_missing
from streampca.core.rows import Array


def _is_pandas(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _is_arrow_batch(data: Any) -> bool:
    return "pyarrow" in sys.modules and isinstance(data, sys.modules["pyarrow"].RecordBatch)


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


@cache
def _narwhals() -> Any:
    with named_if_missing("reading a frame"):
        import narwhals

    return narwhals


def _wrapped(frame: Any) -> Any:
    narwhals = _narwhals()
    if _is_arrow_batch(frame):
        frame = sys.modules["pyarrow"].Table.from_batches([frame])
    try:
        return narwhals.from_native(frame, eager_only=True)
    except (TypeError, narwhals.exceptions.DuplicateError) as error:
        cause = " ".join(str(error).split())
        if hasattr(frame, "collect_batches"):
            cause = "it is lazy, so pass its collect() or its collect_batches()"
        raise DataError(f"the frame cannot be read: {cause}") from None


def is_null(value: object) -> bool:
    return "pandas" in sys.modules and value is sys.modules["pandas"].NA


def names(data: Any) -> list[Hashable] | None:
    """A frame's column names; None for anything else."""
    if not is_frame(data):
        return None
    found: list[Hashable] = data.columns.tolist() if _is_pandas(data) else _wrapped(data).columns
    return found


def vector_lengths(frame: Any) -> dict[Hashable, int]:
    """The columns that hold a vector in each row, and how long those are."""
    if _is_pandas(frame):
        others = [j for j, kind in enumerate(frame.dtypes) if kind.kind not in "biuf"]
        columns = ((frame.columns[j], frame.iloc[:, j]) for j in others)
    else:
        table = _wrapped(frame)
        nested = (name for name, kind in table.schema.items() if kind.is_nested())
        columns = ((name, table[name].to_native()) for name in nested)
    found = ((name, vectors.matrix_of(column)) for name, column in columns)
    return {name: matrix.shape[1] for name, matrix in found if matrix is not None}


def spelled_out(columns: Sequence[Hashable], lengths: Mapping[Hashable, int]) -> list[Hashable]:
    """The features of these columns: one for a number, and one for each value of a vector."""
    groups = (vectors.names_of(c, lengths[c]) if c in lengths else [c] for c in columns)
    return [name for group in groups for name in group]


def with_vectors(frame: Any, columns: list[int], lengths: list[int | None]) -> Array:
    """As `values`, where each column that has a length holds vectors."""
    parts = []
    for is_vector, group in groupby(zip(columns, lengths, strict=True), lambda c: bool(c[1])):
        if not is_vector:
            parts.append(values(frame, [place for place, _ in group]))
            continue
        for place, length in group:
            column = frame.iloc[:, place] if _is_pandas(frame) else _native_column(frame, place)
            if (matrix := vectors.matrix_of(column, length)) is None:
                name = (names(frame) or [])[place]
                raise DataError(f"the column {name!r} must hold vectors of {length} numbers")
            parts.append(matrix)
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _native_column(frame: Any, place: int) -> Any:
    return _wrapped(frame)[:, place].to_native()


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
            single = all(kind.kind == "f" and getattr(kind, "itemsize", 8) <= 4 for kind in kinds)
            matrix: Array = frame.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
            return matrix if columns is None else matrix.T.take(columns, axis=0).T
    narwhals = _narwhals()
    table = _wrapped(frame) if columns is None else _wrapped(frame)[:, columns]
    types = set(table.schema.dtypes())
    floats = all(kind.is_float() for kind in types)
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
    if not is_frame(data):
        return matrix
    labels = labels or [f"pca{index}" for index in range(matrix.shape[1])]
    if _is_pandas(data):
        columns = _pandas_index(tuple(labels)).view()
        return sys.modules["pandas"].DataFrame(matrix, data.index, columns, copy=False)
    texts = list(map(str, labels))
    if _is_arrow_batch(data):
        return type(data).from_arrays(list(matrix.T), texts)
    backend = _wrapped(data).implementation
    return _narwhals().from_numpy(matrix, texts, backend=backend).to_native()
