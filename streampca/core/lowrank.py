"""The rank-k incremental SVD: a sketch B of r rows with B.T @ B close to the scatter matrix.

Each block of centred rows is stacked under the sketch, and the stack is cut back to its top r
singular directions. Plain truncation can starve a direction that arrives late and slowly, so the
last fifth of what is kept is also shrunk by the largest value that was cut (Frequent Directions,
on that fifth alone, which leaves the leading variances unbiased).

Each cut removes a positive semidefinite matrix of known norm. Their sum bounds the error:

    0 <= scatter - B.T @ B <= diag(lost)

When standardizing, the sketch stays in the rows' units, and only the choice of what to cut is made
in the scales known at the time. Means, column variances and the total variance are exact.

A hole is learned as its conditional mean, but a column that has had no value yet has none. Those
rows are left out of that column's weight, so its mean and variance are those of its own rows. Its
correlation with an older column is low by the square root of the share of the weight that it has,
which keeps the matrix positive semidefinite, and mends as rows arrive.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from streampca.core import sparse
from streampca.core.columns import ColumnChange
from streampca.core.holes import FactorModel
from streampca.core.mean import Mean, degrees_of_freedom
from streampca.core.options import Options
from streampca.core.rows import Array, Rows, dense, is_ordinary, rows_with_holes, stack, take
from streampca.core.solve import null_level
from streampca.core.spectrum import Spectrum, column_scales
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored

MIN_BLOCK_ROWS = 64
SPARSE_BLOCK_ROWS = 20_000
# A Gram matrix squares the spread of singular values. Past this it would lose the small ones.
GRAM_RANGE = 1e-8


@dataclass
class LowRank:
    """O(rd) memory, and O(rd) time per dense row."""

    rank: int
    standardize: bool
    mean: Mean
    sketch: Array  # (at most r, d)
    squares: Array  # (d,) the scatter's diagonal
    lost: Array  # (d,)
    absent: Array  # (d,) the weight of the rows from before each column's first value
    # Rows wait for a full block, so the result does not depend on how the input was cut.
    waiting: list[tuple[Rows, Array]] = field(default_factory=list)

    @classmethod
    def empty(cls, options: Options, width: int) -> Self:
        arrays = np.zeros((0, width)), np.zeros(width), np.zeros(width), np.zeros(width)
        return cls(options.sketch_rank(width), options.standardize, Mean.empty(width), *arrays)

    @classmethod
    def restore(cls, state: "stored.LowRank", options: Options) -> Self:
        width = len(state.squares)
        absent = np.zeros(width) if state.absent is None else state.absent
        arrays = state.sketch, state.squares, state.lost, absent
        rank = options.sketch_rank(width)
        return cls(rank, options.standardize, Mean.restore(state.mean), *arrays)

    def state(self) -> State:
        self._flush()
        return {
            "mean": self.mean.state(),
            "sketch": self.sketch,
            "squares": self.squares,
            "lost": self.lost,
            "absent": self.absent if self.absent.any() else None,
        }

    @property
    def column_weights(self) -> Array:
        """(d,): the weight of the rows since each column's first value."""
        weights: Array = (self.mean.weight - self.absent).clip(0)
        return weights

    def add(self, rows: Rows, weights: Array | None) -> None:
        if not isinstance(rows, np.ndarray) and np.isnan(rows.data).any():
            holed = rows_with_holes(rows)
            self._queue(rows[~holed], take(weights, ~holed))
            for row in np.flatnonzero(holed):
                self._queue(dense(rows[row : row + 1]), take(weights, slice(row, row + 1)))
        else:
            self._queue(rows, weights)

    def _queue(self, rows: Rows, weights: Array | None) -> None:
        is_dense = isinstance(rows, np.ndarray)
        if self.waiting and isinstance(self.waiting[0][0], np.ndarray) != is_dense:
            self._flush()
        size = max(MIN_BLOCK_ROWS, self.rank) if is_dense else SPARSE_BLOCK_ROWS
        weights = np.ones(rows.shape[0]) if weights is None else weights
        start = 0
        while start < len(weights):
            stop = start + size - sum(len(shares) for _, shares in self.waiting)
            full = stop <= len(weights)
            part = rows[start:stop]
            self.waiting.append((part if full else part.copy(), weights[start:stop].copy()))
            if full:
                self._flush()
            start = stop

    def _flush(self) -> None:
        if not self.waiting:
            return
        parts, shares = zip(*self.waiting, strict=True)
        rows, weights = parts[0] if len(parts) == 1 else stack(parts), np.concatenate(shares)
        if weights.any():
            add = self._add_dense if isinstance(rows, np.ndarray) else self._add_sparse
            add(rows, weights)
        self.waiting = []

    def _add_dense(self, rows: Array, weights: Array) -> None:
        absent: Array | float = 0.0
        if not is_ordinary(rows):
            absent = weights.sum() * (np.isnan(rows).all(axis=0) & (self.column_weights == 0))
            rows = self._filled(rows, weights)
        kept = len(self.sketch)
        stacked = np.empty((kept + len(rows) + 1, rows.shape[1]))
        stacked[:kept], update = self.sketch, stacked[kept:]
        block = Mean.centre(rows, None if (weights == 1).all() else weights, update[:-1])
        mean, update[-1] = self._pooled(block, absent)
        self._cut(stacked, mean, self.squares + np.einsum("ij,ij->j", update, update))
        self.absent = self.absent + absent

    def _add_sparse(self, rows: Rows, weights: Array) -> None:
        block = sparse.Centred(rows, weights)
        mean, bridge = self._pooled(block.mean, 0.0)
        squares = self.squares + block.squares + bridge**2
        metric = self._metric(squares)
        known = np.vstack([self.sketch, bridge])
        before = (np.einsum("ij,ij->j", known, known) + block.squares) @ metric
        stacked = sparse.compress(known, block, metric, self.rank)
        # All that is cheaply known of what the compression missed is its trace.
        missed = before - np.einsum("ij,ij->j", stacked, stacked) @ metric
        self._cut(stacked, mean, squares, max(missed, 0.0))

    def _pooled(self, other: Mean, absent: Array | float) -> tuple[Mean, Array]:
        """`Mean.pooled`, in which a column that started late has its own weights."""
        mean, bridge = self.mean.pooled(other)
        if len(late := (self.absent + absent).nonzero()[0]):
            mine = self.column_weights[late]
            theirs = np.broadcast_to(other.weight - absent, len(bridge))[late].clip(0)
            share = np.divide(theirs, mine + theirs, out=np.zeros(len(late)), where=theirs > 0)
            start = (self.mean.origin + self.mean.offset)[late]
            gap = (other.origin + other.offset)[late] - start
            mean.origin[late] = start + share * gap
            mean.offset[late] = 0.0
            bridge[late] = gap * np.sqrt(share * mine)
        return mean, bridge

    def _filled(self, rows: Array, weights: Array) -> Array:
        """Holes take their conditional mean under the sketch so far, or else the block's mean."""
        holes = np.isnan(rows)
        unseen = self.column_weights == 0
        if unseen.any():
            present = weights @ ~holes
            centre = weights @ np.where(holes, 0.0, rows) / np.where(present, present, 1.0)
            rows = np.where(holes & unseen, centre, rows)
            holes &= ~unseen
            if not holes.any():
                return rows
        found = self._spectrum(ddof=0, count=0)
        noise = max(found.total - found.variances.sum(), 0) / max(rows.shape[1] - self.rank, 1)
        model = FactorModel(found.axes, found.variances, noise, found.scale)
        return np.where(holes, model.fill(rows - self.mean.origin) + self.mean.origin, rows)

    def _metric(self, squares: Array) -> Array:
        """(d,): what a column's squares count for when choosing what to cut."""
        if not self.standardize:
            return np.ones(len(squares))
        moves = squares > 1e-280
        return np.divide(1.0, squares, out=np.zeros(len(squares)), where=moves)

    def _cut(self, stacked: Array, mean: Mean, squares: Array, missed: float = 0.0) -> None:
        """Makes `stacked` the sketch, cut to size. If that fails it stays whole, for next time."""
        cut = 0.0
        if len(stacked) > self.rank:
            seen = stacked * np.sqrt(self._metric(squares)) if self.standardize else stacked
            with suppress(np.linalg.LinAlgError):
                directions, cut = _kept(seen, self.rank)
                stacked = directions.T @ stacked
        self.lost = self.lost + (cut + missed) * (squares if self.standardize else 1.0)
        self.sketch, self.mean, self.squares = stacked, mean, squares

    def decay(self, factor: float) -> None:
        self.mean = self.mean.decayed(factor)
        self.sketch = self.sketch * factor**0.5
        self.squares, self.lost = self.squares * factor, self.lost * factor
        self.absent = self.absent * factor
        self.waiting = [(rows, weights * factor) for rows, weights in self.waiting]

    def merge(self, other: Self) -> None:
        self._flush()
        other._flush()
        mean, bridge = self._pooled(other.mean, other.absent)
        squares = self.squares + other.squares + bridge**2
        self._cut(np.vstack([self.sketch, other.sketch, bridge]), mean, squares)
        self.lost = self.lost + other.lost
        self.absent = self.absent + other.absent

    def with_columns(self, change: ColumnChange) -> Self:
        self._flush()
        return replace(
            self,
            mean=self.mean.with_columns(change),
            sketch=change.take(self.sketch),
            squares=change.take(self.squares),
            lost=change.take(self.lost),
            absent=change.take(self.absent, self.mean.weight if change.past == "hole" else 0.0),
            waiting=[],
        )

    def set_rank(self, rank: int) -> None:
        """Cuts the sketch to `rank` rows, or lets it grow to as many."""
        self.rank = rank
        self._cut(self.sketch, self.mean, self.squares)

    def solve(self, options: Options, wanted: int | float | None) -> Spectrum:
        self._flush()
        return self._spectrum(
            options.ddof, wanted if isinstance(wanted, int) else 1, options.center
        )

    def _spectrum(self, ddof: int, count: int, center: bool = True) -> Spectrum:
        """The sketch's directions, then null ones to make up `count`."""
        freedom = degrees_of_freedom(self.column_weights, ddof)
        var, scale = column_scales(self.mean, self.squares / freedom, self.standardize)
        gain = (var > 0) / scale / np.sqrt(freedom)
        sketch = self.sketch * gain
        mean = self.mean
        if not center:
            mean, bridge = mean.moved_to_zero()
            bridge /= np.sqrt(degrees_of_freedom(mean.weight, ddof))
            sketch = np.vstack([sketch, bridge / scale])
            var = var + bridge**2
        values, vectors = _left_singular(sketch, len(sketch))
        live = values > null_level(len(sketch)) * values.max(initial=0)
        values = values[live]
        axes = (vectors[:, live] / np.sqrt(values)).T @ sketch
        if len(axes) < count:
            extra = np.eye(count - len(axes), len(var))
            axes = np.linalg.qr(np.vstack([axes, extra]).T)[0].T
            values = np.append(values, np.zeros(len(extra)))
        total = float((var / scale**2).sum())
        bound = min((self.lost * gain**2).max(), max(total - values.sum(), 0.0))
        return Spectrum(mean, var, scale, values, axes, total, None, float(bound))


def _kept(matrix: Array, rank: int) -> tuple[Array, float]:
    """The top left singular vectors, the last fifth shrunk; and the largest squared value cut."""
    values, vectors = _left_singular(matrix, rank)
    cut, tail = values[rank] if len(values) > rank else 0.0, slice(rank - rank // 5, rank)
    if cut:
        vectors[:, tail] *= np.sqrt(1 - cut / values[tail])
    return vectors[:, :rank], cut


def _left_singular(matrix: Array, count: int) -> tuple[Array, Array]:
    """Falling squared singular values, accurate through the first `count`, and left vectors."""
    if 0 < len(matrix) <= matrix.shape[1]:
        values, vectors = np.linalg.eigh(matrix @ matrix.T)
        if values[-count] > GRAM_RANGE * values[-1]:
            return values[::-1].clip(0), vectors[:, ::-1].copy()
        matrix = np.asarray(np.linalg.qr(matrix.T, mode="r")).T
    vectors, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return singular**2, vectors
