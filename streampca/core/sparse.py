"""Sparse rows for the low-rank summary: centred without being made dense."""

import numpy as np

from streampca.core.mean import Mean
from streampca.core.rows import Array, Rows

RANDOM_DIRECTIONS = 10


class Centred:
    """Stands for the matrix sqrt(weights) * (rows - mean)."""

    def __init__(self, rows: Rows, weights: Array) -> None:
        width, weight = rows.shape[1], float(weights.sum())
        stored = np.repeat(weights, np.diff(rows.indptr))

        def by_column(values: Array) -> Array:
            return np.bincount(rows.indices, stored * values, width)

        absent = (weight - by_column(np.ones(1))).clip(0)
        absent[np.bincount(rows.indices, minlength=width) == len(weights)] = 0
        origin = by_column(rows.data) / weight
        # A second pass removes the first one's rounding, so that a constant column comes out so.
        origin += (by_column(rows.data - origin[rows.indices]) - absent * origin) / weight
        self.mean = Mean(weight, origin, np.zeros(width))
        self.squares = by_column((rows.data - origin[rows.indices]) ** 2) + absent * origin**2
        self.rows, self.root = rows, np.sqrt(weights)[:, None]


def compress(known: Array, block: Centred, metric: Array, rank: int) -> Array:
    """Q.T @ A for A = [known; block] and an orthonormal Q near A's top left singular vectors.

    The sketch's directions are nearly right already, and get one power iteration. Random ones fill
    the spare rank and look for what is new, which takes two.
    """
    # The mean's part of each product is of rank one, so it rides along with the dense rows.
    dense_part = np.vstack([known, block.mean.origin])
    # By columns, the large d x r side of each product is read or written in order.
    rows = block.rows.tocsc()

    def forward(right: Array) -> Array:
        right = np.multiply(right, metric[:, None], order="C")
        upper = dense_part @ right
        return np.vstack([upper[:-1], block.root * (rows @ right - upper[-1])])

    def backward(left: Array) -> Array:
        lower = block.root * left[len(known) :]
        product: Array = rows.T @ lower
        product += dense_part.T @ np.vstack([left[: len(known)], -lower.sum(axis=0)])
        return product

    height = len(known) + len(block.root)
    energy = np.einsum("ij,ij,j->i", known, known, metric)
    # A sketch that has never been cut holds plain rows, which need not be independent.
    live = (energy > 1e-12 * energy.max()) & (len(known) > rank)
    old = np.linalg.qr(forward(known[live].T))[0]
    shape = height, min(rank + RANDOM_DIRECTIONS - old.shape[1], height)
    new = np.random.default_rng(0).standard_normal(shape)
    for _ in range(2):
        new = forward(backward(np.linalg.qr(new - old @ (old.T @ new))[0]))
    return backward(np.linalg.qr(np.hstack([old, new]))[0]).T
