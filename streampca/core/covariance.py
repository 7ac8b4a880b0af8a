"""The exact summary: a running mean and scatter matrix. O(d^2) memory, and O(d^2) time per row."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from streampca.core import solve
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
from streampca.core.storage import State, array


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
    def restore(cls, state: State, options: Options, width: int) -> Self:
        pairwise = state["pairwise"] and Pairwise.restore(state["pairwise"], width)
        scatter = array(state, "scatter", width, width)
        return cls(Mean.restore(state["mean"], width), scatter, pairwise)

    def state(self) -> State:
        pairwise = self.pairwise and self.pairwise._asdict()
        return {"mean": self.mean._asdict(), "scatter": self.scatter, "pairwise": pairwise}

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

    def reordered(self, order: Array) -> Self:
        pairwise = self.pairwise and self.pairwise.reordered(order)
        return type(self)(self.mean.reordered(order), self.scatter[np.ix_(order, order)], pairwise)

    def moments(self, ddof: int) -> tuple[Mean, Array]:
        """The mean and a new covariance matrix; with holes, as `pandas.DataFrame.cov` gives it."""
        if not self.pairwise:
            return self.mean, self.scatter / degrees_of_freedom(self.mean.weight, ddof)
        pairs = self.pairwise.pooled(Pairwise.of_complete(self.mean, self.scatter))
        mean = Mean(float(pairs.weight.max()), pairs.origin, pairs.offset.diagonal().copy())
        covariance = pairs.scatter / degrees_of_freedom(pairs.weight, ddof)
        np.fill_diagonal(covariance, covariance.diagonal().clip(0))
        return mean, (covariance + covariance.T) / 2

    def solve(self, options: Options, wanted: int | float | None) -> Spectrum:
        mean, covariance = self.moments(options.ddof)
        var, scale = column_scales(mean, covariance.diagonal(), options.standardize)
        if np.count_nonzero(var) < len(var):
            covariance[var == 0] = covariance[:, var == 0] = 0
        matrix = covariance / np.outer(scale, scale) if options.standardize else covariance
        count = wanted if isinstance(wanted, int) else len(var)
        if self.pairwise and solve.is_indefinite(covariance):
            variances, axes = solve.by_eigh(matrix, len(var))
        else:
            variances, axes = solve.decompose(matrix, count, options.solver)
        total = variances.sum() if len(variances) == len(var) else matrix.trace()
        return Spectrum(mean, var, scale, variances, axes, float(total), covariance, 0.0)
