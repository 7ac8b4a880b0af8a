"""The Mahalanobis distance of deviations from a mean, for rows that may have holes."""

import numpy as np

from streampca.core.holes import RIDGE, FullModel
from streampca.core.locks import cached_property
from streampca.core.rows import Array, spans
from streampca.core.solve import correlation
from streampca.core.threads import quiet_scipy
from streampca.monitor import theory

LARGEST = 1e300
BAND = 96


def squares(matrix: Array) -> Array:
    """Row sums of squares, which stay finite for any row that is accepted."""
    sums: Array = np.fmin(np.vecdot(matrix, matrix), LARGEST)
    return sums


class Mahalanobis:
    """The distance under one covariance, which was estimated from rows of a total `weight`.

    Only the `live` columns take part. `floor` is noise that is added to each column's variance.
    """

    def __init__(self, covariance: Array, weight: float, live: Array, floor: Array | None) -> None:
        self.covariance = covariance
        self.weight = max(weight, 1.0)
        self.live = live
        self.floor = np.zeros(len(live)) if floor is None else floor * live
        self.moving = int(np.count_nonzero(live))

    def matrix(self) -> Array:
        """The covariance of the live columns, with the floor."""
        live = self.live
        whole = self.moving == len(live)
        matrix = self.covariance if whole else self.covariance * np.outer(live, live)
        return matrix + np.diag(self.floor) if np.count_nonzero(self.floor) else matrix

    @cached_property
    def model(self) -> FullModel:
        """What fills holes."""
        return FullModel(self.matrix())

    @cached_property
    def whitening(self) -> Array:
        """Upper triangular W, for which W @ W.T is the inverse covariance."""
        matrix, deviation = correlation(self.matrix())
        matrix.flat[:: len(matrix) + 1] += RIDGE
        try:
            lower = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:  # a pairwise matrix, from a model that no monitor taught
            lower = np.linalg.cholesky(self.model.matrix)
        whitening: Array = np.divide(_inverse_triangle(lower).T, deviation[:, None], order="C")
        whitening[~self.live] = 0
        return whitening

    @cached_property
    def diagonal(self) -> Array:
        """The inverse covariance's diagonal: one over each column's variance given the others."""
        return squares(self.whitening)

    @property
    def variances(self) -> Array:
        return np.where(self.live, self.covariance.diagonal() + self.floor, np.inf)

    @cached_property
    def rank(self) -> float:
        """How many directions vary by more than the noise that was added to them."""
        added = self.floor + RIDGE * (self.covariance.diagonal() + self.floor)
        return max(self.moving - float(added @ self.diagonal), 1.0)

    @cached_property
    def usual(self) -> float:
        """The mean squared distance of a new row."""
        return float(theory.mean_t2(self.rank, self.weight))

    def index(self, filled: Array, holes: Array | None) -> Array:
        """The squared distance over its mean, so that it compares across sample sizes."""
        whitening = self.whitening
        if len(whitening) <= BAND:
            distance = squares(filled @ whitening)
        else:  # it is triangular, so the zeros are passed over
            bands = spans(len(whitening), BAND)
            parts = [squares(filled[:, : b.stop] @ whitening[: b.stop, b]) for b in bands]
            distance = np.sum(parts, axis=0)
        index: Array = distance / self.usual
        if holes is not None:
            present = self.moving - holes @ self.live.astype(float)
            holed = np.flatnonzero((present < self.moving) & (present > 0))
            if len(holed):
                index[holed] = self.as_if_whole(distance[holed], present[holed].clip(max=self.rank))
        return index

    def as_if_whole(self, distance: Array | float, present: Array | float) -> Array:
        """The index of a whole row that is just as unlikely as one with `present` values.

        With holes at their conditional mean, the distance is that over the values present.
        """
        z = theory.chi2_to_normal(distance / theory.mean_t2(present, self.weight), present)
        return theory.chi2_from_normal(z, self.rank)

    def pull(self, deviations: Array) -> Array:
        """The deviations times the inverse covariance."""
        product: Array = deviations @ self.whitening @ self.whitening.T
        return product

    def residuals(self, filled: Array) -> Array:
        """How far each value is from its mean given the others, in deviations of that."""
        scaled: Array = self.pull(filled) / np.sqrt(np.where(self.live, self.diagonal, 1))
        return scaled


def _inverse_triangle(lower: Array) -> Array:
    if len(lower) < 96:  # too small to be worth loading scipy
        return np.linalg.inv(lower)
    from scipy.linalg import lapack

    with quiet_scipy():
        inverse: Array = lapack.dtrtri(lower.T)[0].T
    return inverse
