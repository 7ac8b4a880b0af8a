"""Fills holes with their mean given the row's other values, under a Gaussian model."""

from collections.abc import Iterator

import numpy as np

from streampca.core.rows import Array, block_rows, spans
from streampca.core.solve import correlation

# Makes an exact relation between columns invertible, and biases a filled value by as much.
RIDGE = 1e-10


def _by_count(mask: Array) -> Iterator[tuple[Array, Array]]:
    """Groups rows to solve together: (n, 1) row numbers and their (n, m) marked columns."""
    counts = mask.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        group = np.flatnonzero(counts == count)
        for span in spans(len(group), block_rows(count**2, least=1)):
            yield group[span, None], np.nonzero(mask[group[span]])[1].reshape(-1, count)


def _submatrices(matrix: Array, columns: Array) -> Array:
    blocks: Array = matrix[columns[:, :, None], columns[:, None, :]]
    return blocks


def _solve_marked(matrix: Array, mask: Array, right: Array) -> Array:
    """Row by row, solves the marked part of `matrix` against the marked part of `right`."""
    solution = np.zeros_like(right)
    for rows, columns in _by_count(mask):
        solved = np.linalg.solve(_submatrices(matrix, columns), right[rows, columns, None])
        solution[rows, columns] = solved[..., 0]
    return solution


class FullModel:
    """From a whole covariance matrix. A row costs O(d^2 + m^3), m the fewer of holes and values."""

    def __init__(self, covariance: Array) -> None:
        matrix, self.deviation = correlation(covariance)
        values, vectors = np.linalg.eigh(matrix)
        # A pairwise matrix is as uncertain as its most negative eigenvalue. Clipping to zero
        # would present that noise as exact relations.
        values = values.clip(max(RIDGE, -values[0]))
        self.matrix = (vectors * values) @ vectors.T
        self.precision = (vectors / values) @ vectors.T

    def fill(self, centred: Array) -> Array:
        holes = np.isnan(centred)
        known = np.where(holes, 0.0, centred / self.deviation)
        filled = np.empty_like(known)
        few = 2 * holes.sum(axis=1) < holes.shape[1]
        filled[~few] = _solve_marked(self.matrix, ~holes[~few], known[~few]) @ self.matrix
        filled[few] = -_solve_marked(self.precision, holes[few], known[few] @ self.precision)
        return np.where(holes, filled * self.deviation, centred)

    def fill_one(self, centred: Array) -> Array:
        """The same for one row, in place, without the cost of grouping."""
        holes = np.isnan(centred)
        (absent,) = holes.nonzero()
        centred[absent] = 0
        known = centred / self.deviation
        if len(absent) == 1:
            column = absent.item()
            pulls = self.precision[column]
            centred[column] = -pulls.dot(known) / pulls.item(column) * self.deviation.item(column)
            return centred
        if 2 * len(absent) < len(centred):
            part = self.precision.take(absent, 0)
            guess = -np.linalg.solve(part.take(absent, 1), part.dot(known))
        else:
            (present,) = (~holes).nonzero()
            part = self.matrix.take(present, 0)
            guess = np.linalg.solve(part.take(present, 1), known[present]).dot(part.take(absent, 1))
        centred[absent] = guess * self.deviation[absent]
        return centred

    def uncertainty(self, holes: Array, weights: Array) -> Array:
        """(d, d): the weighted sum over rows of their holes' covariance given their values."""
        width = len(self.matrix)
        total = np.zeros(width * width)
        for rows, columns in _by_count(holes):
            blocks = np.linalg.inv(_submatrices(self.precision, columns)) * weights[rows, None]
            places = columns[:, :, None] * width + columns[:, None, :]
            np.add.at(total, places.ravel(), blocks.ravel())
        summed: Array = total.reshape(width, width) * np.outer(self.deviation, self.deviation)
        summed += summed.T
        return summed / 2


class FactorModel:
    """From k components and even noise (probabilistic PCA). A row costs O(dk + mk^2 + k^3)."""

    def __init__(self, axes: Array, variances: Array, noise: float, scale: Array) -> None:
        self.loadings = np.ascontiguousarray(axes.T * np.sqrt(variances))
        self.gram = np.diag(variances + (max(noise, RIDGE * variances.max(initial=0)) or 1.0))
        self.scale = scale

    def fill(self, centred: Array) -> Array:
        holes = np.isnan(centred)
        filled = np.where(holes, 0.0, centred)
        evidence = filled / self.scale @ self.loadings
        for row in np.flatnonzero(holes.any(axis=1)):
            absent = self.loadings[holes[row]]
            factors = np.linalg.solve(self.gram - absent.T @ absent, evidence[row])
            filled[row, holes[row]] = absent @ factors * self.scale[holes[row]]
        return filled

    def fill_one(self, centred: Array) -> Array:
        filled: Array = self.fill(centred[None])[0]
        return filled
