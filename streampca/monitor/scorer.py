"""The statistics of a row against one basis. A scorer never changes.

Hotelling's T2 measures a row within the components, and SPE is its squared distance from them. The
alarm follows a third figure, the index, which is one of:

- "mahalanobis": the distance over all directions, since faults often show in the faintest ones;
- "combined": T2 and SPE, each over its limit, summed (Yue and Qin), where those are not all known;
- "theory": the larger of T2 and SPE, each over its textbook limit.

A constant column has no scale to judge a move by, and any given to it would depend on its units.
So a move counts as a surprise: as much as one row in all those seen would, once it was learned.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.basis import Basis
from streampca.core.errors import ModelFileError
from streampca.core.holes import RIDGE, FullModel
from streampca.core.locks import cached_property
from streampca.core.mean import Mean
from streampca.core.rows import Array, ones, rows_with_holes
from streampca.core.spectrum import column_scales
from streampca.core.storage import State
from streampca.monitor import theory
from streampca.monitor.blame import Metric
from streampca.monitor.distance import LARGEST, Mahalanobis

if TYPE_CHECKING:
    from streampca.monitor import stored

# A jump this many times the other columns' deviation, or the column's own value, is no reading.
ABSURD = 1e6


class Gaussian(NamedTuple):
    mean: Mean
    covariance: Array


class Measured(NamedTuple):
    scores: Array
    t2: Array
    spe: Array
    distance: Array  # the index
    centred: Array  # (n, d), holes filled and constant columns zeroed
    holes: Array | None  # (n, d) mask
    moved: Array | None  # (n, constant columns): how far each is from its value, if any is


class Noise(NamedTuple):
    """What is known of each column beyond the covariance."""

    floor: Array  # (d,) the variance that rounding adds
    weights: Array  # (d,) of the rows in which it had a value


class _Combined(NamedTuple):
    """The matrix of the combined index, which is never formed."""

    axes: Array  # (d, k)
    gains: Array  # (k,)
    rest: float
    scale: Array  # (d,), infinite for a constant column
    variances: Array  # (d,), and the same

    @property
    def diagonal(self) -> Array:
        values: Array = (self.rest + self.axes**2 @ self.gains) / self.scale**2
        return values

    def pull(self, deviations: Array) -> Array:
        scaled = deviations / self.scale
        product: Array = scaled * self.rest + (scaled @ self.axes * self.gains) @ self.axes.T
        return product / self.scale


def _square(row: Array) -> float:
    """One row's sum of squares, which stays finite."""
    return min(math.hypot(*row.tolist()), math.sqrt(LARGEST)) ** 2


class Scorer:
    """Measures rows against one basis, by one kind of index."""

    def __init__(
        self,
        basis: Basis,
        kind: str,
        rate: float,
        estimate: Gaussian | None = None,
        noise: Noise | None = None,
    ) -> None:
        """`estimate` replaces the basis's own mean and covariance where those are pairwise."""
        self.basis, self.kind, self.rate, self.estimate = basis, kind, rate, estimate
        self.noise = noise
        self.mean, self.covariance = estimate or (basis.mean, basis.covariance)
        self._flat = (basis.var == 0).nonzero()[0]  # in the basis
        self.moving = len(basis.var) - len(self._flat)
        # A column that has joined is in the estimate before it is in the basis.
        self._live = basis.var > 0
        self.constant = self._flat
        if estimate:
            self._live = column_scales(self.mean, estimate.covariance.diagonal(), False)[0] > 0
            self.constant = np.flatnonzero(~self._live)
        self.scored = len(self._live) - len(self.constant)  # how many columns are
        self.k = int(np.count_nonzero(basis.variances))
        self.axes = np.ascontiguousarray(basis.live_axes.T)
        self._scaled_axes = self.axes / basis.scale[:, None]
        self._inverse_variances = 1 / np.where(basis.variances, basis.variances, np.inf)
        self._inverse_squares = basis.scale**-2.0

    def state(self, basis: bool) -> State:
        """Without the `basis`, where that is saved already."""
        estimate = self.estimate and {"mean": self.mean.state(), "covariance": self.covariance}
        return {
            "basis": self.basis.state() if basis else None,
            "kind": self.kind,
            "rate": self.rate,
            "estimate": estimate,
            "noise": self.noise and np.array(self.noise),
        }

    @classmethod
    def restore(cls, state: "stored.Scorer", basis: Basis | None) -> "Scorer":
        basis = Basis.restore(state.basis) if state.basis else basis
        if not basis:
            raise ModelFileError("damaged: it has a scorer and no basis")
        saved = state.estimate
        estimate = Gaussian(Mean.restore(saved.mean), saved.covariance) if saved else None
        noise = None if state.noise is None else Noise(*state.noise)
        return cls(basis, state.kind, state.rate, estimate, noise)

    def measure(self, rows: Array) -> Measured:
        """O(d^2) a row for the Mahalanobis index, O(dk) for the others."""
        basis = self.basis
        centred = basis.centred(rows)
        holed = rows_with_holes(centred)
        holes, moved = np.isnan(centred) if np.count_nonzero(holed) else None, None
        if len(self.constant):
            moved = self.moves(rows)
        if len(self._flat):
            centred[:, self._flat] = 0
        filled = centred if holes is None else basis.fill(centred.copy())
        with np.errstate(over="ignore", invalid="ignore"):
            along = filled @ self._scaled_axes
            squares = along * along
            t2 = np.fmin(squares @ self._inverse_variances, LARGEST)
            # By difference, which errs by 1e-16 of the row's length: far below any limit.
            spe = np.square(filled) @ self._inverse_squares - squares @ ones(along.shape[1])
            spe = np.maximum(np.fmin(spe, LARGEST), 0)
            if self.kind != "mahalanobis":
                index = self._from_both(t2, spe, holes)
            else:
                if self.estimate or holes is not None:
                    filled = self._about_estimate(rows, holed)
                index = self.distance.index(filled, holes)
        return Measured(
            basis.outputs(along), t2, spe, np.fmin(index, LARGEST), filled, holes, moved
        )

    def index_of_one(self, row: Array, has_holes: bool) -> float:
        """The index alone, with its surprise, of one row. It is many times quicker."""
        if self.kind != "mahalanobis":
            return float(self.measure(row[None]).distance[0])
        if has_holes:
            centred = row - self.mean.origin - self.mean.offset
            centred[self.constant] = 0
            distance = self.distance
            present = distance.moving - int(np.count_nonzero(np.isnan(centred)))
            square = _square(distance.model.fill_one(centred).dot(distance.whitening))
            index = float(distance.as_if_whole(square, min(max(present, 1), distance.rank)))
        else:
            whitening, bias = self._whitening_of_whole
            index = _square((row - self.mean.origin).dot(whitening) - bias)
        if len(self.constant) and row[self.constant].tobytes() != self._values.tobytes():
            surprise = self.surprise(self.moves(row[None]))
            index += 0.0 if surprise is None else float(surprise[0])
        return min(index, LARGEST)

    # The Mahalanobis index

    @cached_property
    def distance(self) -> Mahalanobis:
        assert self.covariance is not None
        floor = self.noise.floor if self.noise else None
        return Mahalanobis(self.covariance, self.mean.weight, self._live, floor)

    @cached_property
    def unseen(self) -> Array:
        """The columns that have had too few values to be scored."""
        return (self.noise.weights == 0).nonzero()[0] if self.noise else np.zeros(0, int)

    @cached_property
    def _whitening_of_whole(self) -> tuple[Array, Array]:
        whitening = self.distance.whitening / math.sqrt(self.distance.usual)
        return whitening, self.mean.offset @ whitening

    def _about_estimate(self, rows: Array, holed: Array) -> Array:
        shifted: Array = rows - self.mean.origin - self.mean.offset
        shifted[:, self.constant] = 0
        if holed.any():
            shifted[holed] = self.distance.model.fill(shifted[holed])
        return shifted

    # Constant columns

    @cached_property
    def _values(self) -> Array:
        values: Array = (self.mean.origin + self.mean.offset)[self.constant]
        return values

    def moves(self, rows: Array) -> Array | None:
        """How far each constant column is from its value, beyond rounding; None if none is."""
        moves = rows[:, self.constant] - self._values
        moved = np.abs(moves) > self._rounding
        return np.where(moved, moves, 0.0) if np.count_nonzero(moved) else None

    @cached_property
    def _rounding(self) -> Array:
        rounding: Array = 4 * np.spacing(np.abs(self._values))
        rounding[np.isin(self.constant, self.unseen)] = np.inf
        return rounding

    def surprises(self, moved: Array) -> Array:
        """What each constant column's move adds to the squared distance."""
        weights = self.noise.weights[self.constant] if self.noise else 0.0
        added: Array = (moved != 0) * weights
        return added

    def surprise(self, moved: Array | None) -> Array | None:
        """What they add to each row's index."""
        if moved is None or not self.noise:
            return None
        added: Array = self.surprises(moved).sum(axis=1) / self.distance.usual
        return added

    # The indices made of T2 and SPE

    def _present(self, holes: Array) -> Array:
        count: Array = self.moving - holes.sum(axis=1) + holes[:, self._flat].sum(axis=1)
        return count

    @cached_property
    def _limits(self) -> tuple[float, float]:
        basis = self.basis
        # With nothing left out, any residual at all is a broken exact relation.
        floor = RIDGE * basis.total_variance or 1.0
        if self.kind != "theory":
            left_out = max(basis.total_variance - basis.variances.sum(), floor)
            t2 = max(self.k, 1) * theory.chi2_limit(self.k, self.rate)
            return t2, left_out * theory.chi2_limit(self.moving - self.k, self.rate)
        variances = np.linalg.eigvalsh(self.distance.matrix() / np.outer(basis.scale, basis.scale))
        spe = theory.spe_limit(variances[::-1][self.k :].clip(0), self.rate)
        return theory.t2_limit(self.k, basis.mean.weight, self.rate), max(spe, floor)

    def _from_both(self, t2: Array, spe: Array, holes: Array | None) -> Array:
        t2_limit, spe_limit = self._limits
        if holes is not None:  # a filled hole leaves next to no residual
            spe = spe * (self.moving / np.maximum(self._present(holes), 1))
        index: Array = (np.maximum if self.kind == "theory" else np.add)(
            t2 / t2_limit, spe / spe_limit
        )
        return index

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a chi-squared whose tail is like the index's."""
        return self.distance.rank if self.kind == "mahalanobis" else self.k

    @property
    def nominal_limit(self) -> float:
        """The index's limit for Gaussian rows, until there are scores to calibrate on."""
        if self.kind == "mahalanobis":
            return theory.chi2_limit(self.freedom, self.rate)
        return 1.0 if self.kind == "theory" else 1.6

    # Explanations, and learning

    @cached_property
    def metric(self) -> Metric:
        """The index's matrix, to lay blame by."""
        if self.kind == "mahalanobis":
            return self.distance
        t2_limit, spe_limit = self._limits
        gains = self._inverse_variances / t2_limit - 1 / spe_limit
        scale = np.where(self.basis.var > 0, self.basis.scale, np.inf)
        variances = np.where(self.basis.var > 0, self.basis.var, np.inf)
        return _Combined(self.axes, gains, 1 / spe_limit, scale, variances)

    def expected(self, row: Array, columns: list[int]) -> Array:
        """The mean of some of a row's columns, given its other values."""
        holed = row[None].astype(np.float64)
        holed[:, columns] = np.nan
        filled: Array = self.measure(holed).centred[0] + self.mean.offset + self.mean.origin
        return filled[columns]

    def absurd_moves(self, moved: Array) -> Array:
        """Which jumps of constant columns are too large to be readings."""
        deviations = np.sqrt(self.basis.var[self.basis.var > 0])
        usual = np.median(deviations) if len(deviations) else 1.0
        mask: Array = np.abs(moved) > ABSURD * np.maximum(
            np.abs(self.mean.origin[self.constant]), usual
        )
        return mask

    def completed(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """EM's expectation step: the rows filled, and the scatter that filling leaves out."""
        return expectation(self.distance.model, self.mean, self.distance.live, rows, weights)


def expectation(
    model: FullModel, mean: Mean, live: Array, rows: Array, weights: Array
) -> tuple[Array, Array]:
    holes = np.isnan(rows)
    guesses = model.fill(np.where(live, rows - mean.origin - mean.offset, 0)) * live
    filled = np.where(holes, guesses + mean.offset + mean.origin, rows)
    return filled, model.uncertainty(holes & live, weights)
