"""A change of a model's columns: some are kept, in any order, some are dropped and some are new."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streampca.core.rows import Array, Rows


@dataclass(frozen=True, eq=False)
class ColumnChange:
    """What `with_columns` takes, on a summary, a history, a window, a basis or a learner.

    Attributes:
        source: For each column after the change, the column that it was, or -1 if it is new.
        past: What a new column held in the rows that have already been learned.

    >>> ColumnChange(np.array([2, -1, 0]), "hole").rows(np.array([[1.0, 2.0, 3.0]]))
    array([[ 3., nan,  1.]])
    """

    source: Array
    past: Literal["zero", "hole"] = "zero"

    @classmethod
    def by_name(
        cls, old: Sequence[Hashable], new: Sequence[Hashable], renewed: Collection[Hashable] = ()
    ) -> "ColumnChange":
        """Finds `new` among `old`. A column that is not there, or is `renewed`, was all holes."""
        place = {name: column for column, name in enumerate(old) if name not in renewed}
        return cls(np.array([place.get(name, -1) for name in new], np.intp), "hole")

    @property
    def width(self) -> int:
        return len(self.source)

    @property
    def new(self) -> Array:
        """A mask of the new columns."""
        return self.source < 0

    @property
    def adds_holes(self) -> bool:
        return self.past == "hole" and bool(self.new.any())

    def drops_any(self, old_width: int) -> bool:
        return int(np.count_nonzero(~self.new)) < old_width

    def take(self, values: Array, fill: float = 0.0) -> Array:
        """A copy of `values` with the last axis changed, and `fill` in the new columns."""
        taken = values.take(self.source, axis=-1)
        taken[..., self.new] = fill
        return taken

    def take_square(self, matrix: Array) -> Array:
        """A copy of a (d, d) matrix with both axes changed, and zeros for the new columns."""
        taken = self.take(matrix.take(self.source, axis=0))
        taken[self.new] = 0.0
        return taken

    def rows(self, rows: Rows) -> Rows:
        """Past rows, dense or sparse, with the new columns."""
        fill = math.nan if self.past == "hole" else 0.0
        if isinstance(rows, np.ndarray):
            return self.take(rows, fill)
        from scipy import sparse

        # The index -1 then picks the appended column.
        filler = sparse.csr_array(np.full((rows.shape[0], 1), fill))
        return sparse.hstack([rows, filler], format="csr")[:, self.source].sorted_indices()
