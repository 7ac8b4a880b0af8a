"""The out-of-sample indices of the rows that a model was fitted on, where it has few for its width.

Such a model gives an outlier a component of its own, and then finds it the most normal row of all.
"""

import zlib

import numpy as np

from streampca.core.rows import Array


def _checksums(rows: Array) -> list[int]:
    return [zlib.crc32(row.data) for row in np.ascontiguousarray(rows, np.float64)]


class Fitted:
    """Knows a fitted row again by its checksum."""

    def __init__(self, table: Array) -> None:
        self.table = table  # (2, n): the checksums, and the indices on held-out folds
        self._indices = dict(table.T.tolist())

    @classmethod
    def of(cls, rows: Array, indices: Array) -> "Fitted":
        return cls(np.array([_checksums(rows), indices]))

    def indices(self, rows: Array, measured: Array) -> Array:
        """The `measured` indices, with those of fitted rows replaced."""
        return np.array(list(map(self._indices.get, _checksums(rows), measured.tolist())))
