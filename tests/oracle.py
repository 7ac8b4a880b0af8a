"""PCA by the textbook, in plain numpy, and ways to compare a model with it."""

from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose


def correlated(rows, width, seed=0):
    random = np.random.default_rng(seed)
    mixing = np.linalg.qr(random.normal(size=(width, width)))[0] / np.arange(1, width + 1)[:, None]
    return random.normal(size=(rows, width)) @ mixing + random.normal(size=width)


def cuts(count, random, pieces=8):
    """Random spans that cover `count` rows; some hold one row and some none."""
    edges = random.integers(0, count, pieces)
    edges = np.sort([0, *edges, edges[0] + 1, edges[1], count])
    return [slice(start, stop) for start, stop in pairwise(edges)]


class Batch:
    """An SVD of the centred rows."""

    def __init__(self, rows, weights=None, standardize=False, ddof=1, half_life=None, window=None):
        rows = np.asarray(rows, dtype=np.longdouble)
        weights = np.ones(len(rows)) if weights is None else weights
        ages = np.arange(len(rows))[::-1]
        weights = weights * 0.5 ** (ages / (half_life or np.inf)) * (ages < (window or np.inf))
        self.origin = rows[-1]
        self.offset = np.average(rows - self.origin, axis=0, weights=weights)
        centred = (rows - self.origin - self.offset).astype(float)
        centred *= np.sqrt(weights / (weights.sum() - ddof))[:, None]
        self.mean = (self.origin + self.offset).astype(float)
        self.var = (centred**2).sum(axis=0)
        self.scale = np.sqrt(self.var) if standardize else np.ones(rows.shape[1])
        scaled = centred / self.scale
        _, singular, self.axes = np.linalg.svd(scaled, full_matrices=False)
        self.variances, self.matrix = singular**2, scaled.T @ scaled

    def scores(self, rows, k):
        return ((rows - self.origin - self.offset) / self.scale).astype(float) @ self.axes[:k].T


def assert_is_pca(model, batch, tolerance=1e-9):
    k, axes = model.n_components_, model.components_
    assert_allclose(model.mean_, batch.mean, rtol=1e-14, atol=tolerance)
    assert_allclose(model.var_, batch.var, rtol=tolerance)
    assert_allclose(model.explained_variance_, batch.variances[:k], rtol=tolerance)
    ratios = batch.variances[:k] / batch.variances.sum()
    assert_allclose(model.explained_variance_ratio_, ratios, rtol=tolerance)
    assert_allclose(axes.T @ axes, batch.axes[:k].T @ batch.axes[:k], atol=tolerance)


def assert_same(first, second, tolerance=1e-9):
    for name in ("mean_", "var_", "explained_variance_", "noise_variance_"):
        assert_allclose(getattr(first, name), getattr(second, name), rtol=tolerance, atol=1e-12)
    a, b = first.components_, second.components_
    assert_allclose(a.T @ a, b.T @ b, atol=tolerance)


def assert_close_up_to_sign(found, expected, tolerance=1e-9):
    """Columns agree, each up to its sign."""
    signs = np.sign((np.asarray(found) * expected).sum(axis=0))
    assert_allclose(found * signs, expected, atol=tolerance)
