"""The exact summary: a running mean and scatter matrix. O(d^2) memory, and O(d^2) time per row."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from streampca.core import solve
from streampca.core.columns import ColumnChange
from streampca.core.mean import Mean, degrees_of_freedom
from streampca.core.options import Options
from streampca.core.pairwise import Pairwise
from streampca.core.rows import (
    Array,
    Rows,
    block_rows,
    dense,
    is_ordinary,
    rows_with_holes,
    spans,
    take,
)
from streampca.core.spectrum import Spectrum, column_scales
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored


@dataclass
class Covariance:
    """`mean` and `scatter` cover the complete rows. Rows with a hole are summed apart."""

    mean: Mean
    scatter: Array
    pairwise: Pairwise | None = None

    @classmethod
    def empty(cls, options: Options, width: int) -> Self:
        return cls(Mean.empty(width), np.zeros((width, width)))

    @classmethod
    def restore(cls, state: "stored.Covariance", options: Options) -> Self:
        pairwise = Pairwise.restore(state.pairwise) if state.pairwise else None
        return cls(Mean.restore(state.mean), state.scatter, pairwise)

    @classmethod
    def of_pairwise(cls, pairs: Pairwise) -> Self:
        """The summary of the rows that `pairs` covers. If none has a hole, they are complete."""
        width = len(pairs.origin)
        if pairs.has_holes:
            return cls(Mean.empty(width), np.zeros((width, width)), pairs)
        mean = Mean(pairs.total, pairs.origin, pairs.offset.diagonal())
        return cls(Mean.empty(width).pooled(mean)[0], (pairs.scatter + pairs.scatter.T) / 2)

    def __setstate__(self, state: State) -> None:
        # The scatter is updated in place, and joblib may have mapped it from a file.
        vars(self).update(state, scatter=np.require(np.asarray(state["scatter"]), None, ["W", "O"]))

    def state(self) -> State:
        pairwise = self.pairwise and self.pairwise.state()
        return {"mean": self.mean.state(), "scatter": self.scatter, "pairwise": pairwise}

    def add(self, rows: Rows, weights: Array | None) -> None:
        count, width = rows.shape
        for span in spans(count, block_rows(width, least=1024)):
            block, shares = dense(rows[span]), take(weights, span)
            # Where holes are common, the first rows show one and save a wasted pass.
            suspect = self.pairwise and not is_ordinary(block[:32])
            if suspect or not self._add_whole(block, shares):
                self._add_holed(block, shares)

    def _add_holed(self, rows: Array, weights: Array | None) -> None:
        holed = rows_with_holes(rows)
        if not holed.all():
            self._add_whole(rows[~holed], take(weights, ~holed))
            rows, weights = rows[holed], take(weights, holed)
        if len(rows):
            self._pool(Pairwise.of_rows(rows, weights))

    def _add_whole(self, rows: Array, weights: Array | None) -> bool:
        by_column = rows.strides[0] < rows.strides[1]
        update = np.empty((len(rows) + 1, rows.shape[1]), order="F" if by_column else "C")
        mean = self.mean.absorb(rows, weights, update)
        if math.isnan(mean.offset.dot(mean.offset)):
            return False
        self.scatter += update.T @ update  # numpy calls syrk for this
        self.mean = mean
        return True

    def _pool(self, pairwise: Pairwise) -> None:
        self.pairwise = self.pairwise.pooled(pairwise) if self.pairwise else pairwise

    def decay(self, factor: float) -> None:
        self.mean = self.mean.decayed(factor)
        self.scatter *= factor
        self.pairwise = self.pairwise and self.pairwise.decayed(factor)

    def merge(self, other: Self) -> None:
        self.mean, bridge = self.mean.pooled(other.mean)
        self.scatter += other.scatter
        self.scatter += np.outer(bridge, bridge)
        if other.pairwise:
            self._pool(other.pairwise)

    def with_columns(self, change: ColumnChange) -> Self:
        if change.adds_holes:
            return self.of_pairwise(self.all_pairs().with_columns(change))
        changed = type(self)(self.mean.with_columns(change), change.take_square(self.scatter))
        if self.pairwise:
            pairs = self.pairwise.with_columns(change)
            if pairs.has_holes:
                changed.pairwise = pairs
            else:
                changed.merge(self.of_pairwise(pairs))
        return changed

    def all_pairs(self) -> Pairwise:
        """The complete rows and those with holes, together."""
        complete = Pairwise.of_complete(self.mean, self.scatter)
        return self.pairwise.pooled(complete) if self.pairwise else complete

    def moments(self, ddof: int) -> tuple[Mean, Array]:
        """The mean and a new covariance matrix; with holes, as `pandas.DataFrame.cov` gives it."""
        if not self.pairwise:
            return self.mean, self.scatter / degrees_of_freedom(self.mean.weight, ddof)
        pairs = self.all_pairs()
        mean = Mean(float(pairs.weight.max()), pairs.origin, pairs.offset.diagonal().copy())
        covariance = pairs.scatter / degrees_of_freedom(pairs.weight, ddof)
        np.fill_diagonal(covariance, covariance.diagonal().clip(0))
        return mean, (covariance + covariance.T) / 2

    def solve(self, options: Options, wanted: int | float | None) -> Spectrum:
        mean, covariance = self.moments(options.ddof)
        var, scale = column_scales(mean, covariance.diagonal(), options.standardize)
        if np.count_nonzero(var) < len(var):
            covariance[var == 0] = covariance[:, var == 0] = 0
        if not options.center:
            mean, bridge = mean.moved_to_zero()
            covariance += np.outer(bridge, bridge) / degrees_of_freedom(mean.weight, options.ddof)
            var = covariance.diagonal().copy()
        matrix = covariance / np.outer(scale, scale) if options.standardize else covariance
        count = wanted if isinstance(wanted, int) else len(var)
        if self.pairwise and solve.is_indefinite(covariance):
            variances, axes = solve.by_eigh(matrix, len(var))
        else:
            variances, axes = solve.decompose(matrix, count, options.solver)
        total = variances.sum() if len(variances) == len(var) else matrix.trace()
        return Spectrum(mean, var, scale, variances, axes, float(total), covariance, 0.0)
