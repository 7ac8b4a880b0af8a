"""Moments of rows with holes: each pair of columns over the rows that have both."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.mean import Mean
from streampca.core.rows import Array
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored

TINY = np.finfo(np.float64).tiny
# Two sums of the same weights differ by less than this share of either.
WEIGHT_ROUNDING = 1e-12


class Pairwise(NamedTuple):
    """Entry [i, j] of each (d, d) matrix covers the rows in which both i and j are present."""

    weight: Array
    origin: Array  # (d,)
    offset: Array  # the mean of column i in those rows, less origin[i]
    scatter: Array
    total: float  # the weight of all the rows, whatever they lack

    @classmethod
    def of_rows(cls, rows: Array, weights: Array | None) -> "Pairwise":
        holes = np.isnan(rows)
        present = (~holes).astype(np.float64)
        shares = np.ones(len(rows)) if weights is None else weights
        heaviest = holes.argmin(0) if weights is None else (present * shares[:, None]).argmax(0)
        origin = np.nan_to_num(rows[heaviest, np.arange(rows.shape[1])].astype(np.float64))
        centred = rows - origin
        np.putmask(centred, holes, 0.0)
        shift = shares @ centred / np.maximum(shares @ present, TINY)
        centred -= shift
        centred *= present
        if weights is None:
            counts: Array = present.astype(np.float32)  # exact, and twice as fast
        else:
            root = np.sqrt(weights)[:, None]
            centred *= root
            counts = present = present * root
        weight = (counts.T @ counts).astype(np.float64)
        sums = centred.T @ present
        offset = sums / np.maximum(weight, TINY)
        scatter = centred.T @ centred
        sums *= offset.T
        scatter -= sums
        offset += shift[:, None]
        return cls(weight, origin, offset, scatter, float(shares.sum()))

    @classmethod
    def of_complete(cls, mean: Mean, scatter: Array) -> "Pairwise":
        weight = np.broadcast_to(mean.weight, scatter.shape)
        offset = np.broadcast_to(mean.offset[:, None], scatter.shape)
        return cls(weight, mean.origin, offset, scatter, mean.weight)

    @classmethod
    def restore(cls, state: "stored.Pairwise") -> "Pairwise":
        # A file without the total has its best lower bound in the fullest column's weight.
        total = float(state.weight.max()) if state.total is None else state.total
        return cls(state.weight, state.origin, state.offset, state.scatter, total)

    def state(self) -> State:
        return {
            "weight": self.weight,
            "origin": self.origin,
            "offset": self.offset,
            "scatter": self.scatter,
            "total": self.total,
        }

    @property
    def has_holes(self) -> bool:
        return bool(self.weight.diagonal().min() < self.total * (1 - WEIGHT_ROUNDING))

    def decayed(self, factor: float) -> "Pairwise":
        return self._replace(
            weight=self.weight * factor, scatter=self.scatter * factor, total=self.total * factor
        )

    def with_columns(self, change: ColumnChange) -> "Pairwise":
        weight, offset, scatter = map(change.take_square, (self.weight, self.offset, self.scatter))
        if change.past == "zero":
            # A column of zeros is present in every row, so its pairs cover the other's own rows.
            own_weight = change.take(self.weight.diagonal(), self.total)
            weight[change.new] = own_weight
            weight[:, change.new] = own_weight[:, None]
            offset[:, change.new] = change.take(self.offset.diagonal())[:, None]
        return Pairwise(weight, change.take(self.origin), offset, scatter, self.total)

    def pooled(self, other: "Pairwise") -> "Pairwise":
        """Chan's rule, entry by entry."""
        heavier = self.weight.diagonal() >= other.weight.diagonal()
        origin = np.where(
            heavier, self.origin + self.offset.diagonal(), other.origin + other.offset.diagonal()
        )
        mine = self.offset + (self.origin - origin)[:, None]
        theirs = other.offset + (other.origin - origin)[:, None]
        weight = self.weight + other.weight
        divisor = np.maximum(weight, TINY)
        share = other.weight / divisor
        gap = theirs - mine
        scatter = gap * gap.T
        scatter *= share
        scatter *= self.weight
        scatter += self.scatter
        scatter += other.scatter
        mine *= np.divide(self.weight, divisor, out=divisor)
        theirs *= share
        mine += theirs
        return Pairwise(weight, origin, mine, scatter, self.total + other.total)
