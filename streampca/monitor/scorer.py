"""The statistics of a row against one basis. A scorer never changes.

Hotelling's T2 measures a row within the components, and SPE is its squared distance from them. The
alarm follows a third figure, the index, which is one of:

- "mahalanobis": the distance over all directions, since faults often show in the faintest ones;
- "combined": T2 and SPE, each over its limit, summed (Yue and Qin), where those are not all known;
- "theory": the larger of T2 and SPE, each over its textbook limit.

Constant columns take no part: any scale given to them would depend on their units.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streampca.core.basis import Basis
from streampca.core.errors import ModelFileError
from streampca.core.holes import RIDGE, FullModel
from streampca.core.mean import Mean
from streampca.core.rows import Array, ones, rows_with_holes, spans
from streampca.core.solve import correlation
from streampca.core.storage import State
from streampca.core.threads import quiet_scipy
from streampca.monitor import theory

if TYPE_CHECKING:
    from streampca.monitor import stored

LARGEST = 1e300
BAND = 96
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
    moved: Array | None  # (n, constant columns): how far each is from its value

    def head(self, count: int) -> "Measured":
        parts: list[Any] = [None if part is None else part[:count] for part in self]
        return Measured(*parts)


def _squares(matrix: Array) -> Array:
    """Row sums of squares, which stay finite for any row that is accepted."""
    sums: Array = np.fmin(np.vecdot(matrix, matrix), LARGEST)
    return sums


def _square(row: Array) -> float:
    """The same for one row, with less overhead."""
    return min(math.hypot(*row.tolist()), math.sqrt(LARGEST)) ** 2


class Scorer:
    """Measures rows against one basis, by one kind of index."""

    def __init__(
        self, basis: Basis, kind: str, rate: float, estimate: Gaussian | None = None
    ) -> None:
        """`estimate` replaces the basis's own mean and covariance where those are pairwise."""
        self.basis, self.kind, self.rate, self.estimate = basis, kind, rate, estimate
        self.mean, self.covariance = estimate or (basis.mean, basis.covariance)
        self.constant = np.flatnonzero(basis.var == 0)
        self.moving = len(basis.var) - len(self.constant)
        self.k = int(np.count_nonzero(basis.variances))
        self.axes = np.ascontiguousarray(basis.live_axes.T)
        self._scaled_axes = self.axes / basis.scale[:, None]
        self.variances = np.where(basis.variances, basis.variances, np.inf)

    def state(self, basis: bool) -> State:
        """Without the `basis`, where that is saved already."""
        estimate = self.estimate and {"mean": self.mean.state(), "covariance": self.covariance}
        return {
            "basis": self.basis.state() if basis else None,
            "kind": self.kind,
            "rate": self.rate,
            "estimate": estimate,
        }

    @classmethod
    def restore(cls, state: "stored.Scorer", basis: Basis | None) -> "Scorer":
        basis = Basis.restore(state.basis) if state.basis else basis
        if not basis:
            raise ModelFileError("damaged: it has a scorer and no basis")
        saved = state.estimate
        estimate = Gaussian(Mean.restore(saved.mean), saved.covariance) if saved else None
        return cls(basis, state.kind, state.rate, estimate)

    def measure(self, rows: Array) -> Measured:
        """O(d^2) a row for the Mahalanobis index, O(dk) for the others."""
        basis = self.basis
        centred = basis.centred(rows)
        holed = rows_with_holes(centred)
        holes, moved = np.isnan(centred) if holed.any() else None, None
        if len(self.constant):
            moved = np.nan_to_num(centred[:, self.constant])
            centred[:, self.constant] = 0
        filled = centred if holes is None else basis.fill(centred.copy())
        with np.errstate(over="ignore", invalid="ignore"):
            along = filled @ self._scaled_axes
            squares = along * along
            t2 = np.fmin(squares @ (1 / self.variances), LARGEST)
            # By difference, which errs by 1e-16 of the row's length: far below any limit.
            spe = np.square(filled) @ basis.scale**-2.0 - squares @ ones(len(self.variances))
            spe = np.fmin(spe, LARGEST).clip(0)
            if self.kind != "mahalanobis":
                index = self._from_both(t2, spe, holes)
            else:
                if self.estimate or holes is not None:
                    filled = self._about_estimate(centred, holed)
                index = self._mahalanobis(filled, holes)
        return Measured(
            basis.outputs(along), t2, spe, np.fmin(index, LARGEST), filled, holes, moved
        )

    def distance_of_whole(self, row: Array) -> float:
        """The index alone, of one row that has no hole."""
        if self.kind != "mahalanobis":
            return float(self.measure(row[None]).distance[0])
        whitening, bias = self._whitening_of_whole
        return _square((row - self.mean.origin).dot(whitening) - bias)

    def distance_of_holed(self, row: Array) -> float:
        """The same, of one row that may have holes."""
        if self.kind != "mahalanobis":
            return float(self.measure(row[None]).distance[0])
        centred = row - self.mean.origin - self.mean.offset
        centred[self.constant] = 0
        present = self.moving - int(np.count_nonzero(np.isnan(centred)))
        whitening, rank = self._whitening
        distance = _square(self._model.fill_one(centred).dot(whitening))
        return min(float(self._as_if_whole(distance, min(max(present, 1), rank))), LARGEST)

    # The Mahalanobis index

    @cached_property
    def _whitening_of_whole(self) -> tuple[Array, Array]:
        whitening, rank = self._whitening
        whitening = whitening / np.sqrt(theory.mean_t2(rank, max(self.mean.weight, 1.0)))
        return whitening, self.mean.offset @ whitening

    @cached_property
    def _model(self) -> FullModel:
        return FullModel(self._live_covariance)

    @property
    def _live_covariance(self) -> Array:
        assert self.covariance is not None
        live = self.basis.var > 0
        return self.covariance if live.all() else self.covariance * np.outer(live, live)

    @cached_property
    def _whitening(self) -> tuple[Array, float]:
        """Upper triangular W with W @ W.T the inverse covariance, and the covariance's rank."""
        matrix, deviation = correlation(self._live_covariance)
        matrix.flat[:: len(matrix) + 1] += RIDGE
        try:
            lower = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:  # a pairwise matrix, from a model that no monitor taught
            lower = np.linalg.cholesky(self._model.matrix)
        whitening = _inverse_triangle(lower).T
        whitening[self.constant] = 0
        rank = self.moving - RIDGE * float(np.vdot(whitening, whitening))
        return np.divide(whitening, deviation[:, None], order="C"), max(rank, 1.0)

    def _about_estimate(self, centred: Array, holed: Array) -> Array:
        own = self.basis.mean
        shifted: Array = centred + (
            (own.origin - self.mean.origin) + (own.offset - self.mean.offset)
        )
        shifted[:, self.constant] = 0
        if holed.any():
            shifted[holed] = self._model.fill(shifted[holed])
        return shifted

    def _mahalanobis(self, centred: Array, holes: Array | None) -> Array:
        """Over its mean for a new row, so that it compares across sample sizes."""
        whitening, rank = self._whitening
        distance, n = np.zeros(len(centred)), max(self.mean.weight, 1.0)
        for band in spans(len(whitening), BAND):  # it is triangular, so the zeros are passed over
            distance += _squares(centred[:, : band.stop] @ whitening[: band.stop, band])
        if holes is None:
            index: Array = distance / theory.mean_t2(rank, n)
            return index
        return self._as_if_whole(distance, np.clip(self._present(holes), 1, rank))

    def _as_if_whole(self, distance: Array | float, present: Array | float) -> Array:
        """With holes at their conditional mean, the distance is that over the values present. It
        is mapped to the index of a whole row that is just as unlikely."""
        mean = theory.mean_t2(present, max(self.mean.weight, 1.0))
        z = theory.chi2_to_normal(distance / mean, present)
        return theory.chi2_from_normal(z, self._whitening[1])

    def _present(self, holes: Array) -> Array:
        count: Array = self.moving - holes.sum(axis=1) + holes[:, self.constant].sum(axis=1)
        return count

    # The indices made of T2 and SPE

    @cached_property
    def _limits(self) -> tuple[float, float]:
        basis = self.basis
        # With nothing left out, any residual at all is a broken exact relation.
        floor = RIDGE * basis.total_variance or 1.0
        if self.kind != "theory":
            left_out = max(basis.total_variance - basis.variances.sum(), floor)
            t2 = max(self.k, 1) * theory.chi2_limit(self.k, self.rate)
            return t2, left_out * theory.chi2_limit(self.moving - self.k, self.rate)
        variances = np.linalg.eigvalsh(self._live_covariance / np.outer(basis.scale, basis.scale))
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
        return self._whitening[1] if self.kind == "mahalanobis" else self.k

    @property
    def nominal_limit(self) -> float:
        """The index's limit for Gaussian rows, until there are scores to calibrate on."""
        if self.kind == "mahalanobis":
            return theory.chi2_limit(self.freedom, self.rate)
        return 1.0 if self.kind == "theory" else 1.6

    # Explanations, and learning

    def contributions(self, measured: Measured, rows: Array) -> Array:
        """(len(rows), d): how much of the index would go if one feature alone were put right.

        These are Alcala and Qin's reconstruction-based contributions: (M z)_j^2 / M_jj for the
        index z' M z. Unlike plain residuals, they do not smear a fault over its correlates.
        """
        centred = measured.centred[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            if self.kind == "mahalanobis":
                whitening = self._whitening[0]
                pull = centred @ whitening @ whitening.T
            else:
                scaled = centred / self.basis.scale
                pull = scaled / self._limits[1] + (scaled @ self.axes * self._gains) @ self.axes.T
            shares: Array = np.fmin(
                (pull * self._inverse_root_diagonal) ** 2, LARGEST / len(self.axes)
            )
        if measured.holes is not None:
            shares[measured.holes[rows]] = 0
        return shares

    @property
    def _gains(self) -> Array:
        t2_limit, spe_limit = self._limits
        return 1 / (self.variances * t2_limit) - 1 / spe_limit

    @cached_property
    def _inverse_root_diagonal(self) -> Array:
        if self.kind == "mahalanobis":
            diagonal = _squares(self._whitening[0])
        else:
            diagonal = 1 / self._limits[1] + self.axes**2 @ self._gains
        live = (self.basis.var > 0) & (diagonal > 0)
        return np.where(live, 1 / np.sqrt(np.where(live, diagonal, 1)), 0)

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
        return expectation(self._model, self.mean, self.basis.var > 0, rows, weights)


def expectation(
    model: FullModel, mean: Mean, live: Array, rows: Array, weights: Array
) -> tuple[Array, Array]:
    holes = np.isnan(rows)
    guesses = model.fill(np.where(live, rows - mean.origin - mean.offset, 0)) * live
    filled = np.where(holes, guesses + mean.offset + mean.origin, rows)
    return filled, model.uncertainty(holes & live, weights)


def _inverse_triangle(lower: Array) -> Array:
    if len(lower) < 96:  # too small to be worth loading scipy
        return np.linalg.inv(lower)
    from scipy.linalg import lapack

    with quiet_scipy():
        inverse: Array = lapack.dtrtri(lower.T)[0].T
    return inverse
