"""Textbook limits, which hold for independent Gaussian rows."""

from statistics import NormalDist

import numpy as np

from streampca.core.rows import Array


def _normal(rate: float) -> float:
    return -NormalDist().inv_cdf(rate)


def chi2_from_normal(z: Array | float, freedom: Array | float) -> Array:
    """Wilson and Hilferty's cube-root approximation of chi-squared over its degrees of freedom."""
    spread = 2 / (9 * freedom)
    value: Array = np.maximum(1 - spread + z * spread**0.5, 0) ** 3
    return value


def chi2_to_normal(value: Array, freedom: Array | float) -> Array:
    spread = 2 / (9 * freedom)
    z: Array = (np.cbrt(value) - 1 + spread) / spread**0.5
    return z


def chi2_limit(freedom: float, rate: float) -> float:
    """Of chi-squared over its degrees of freedom."""
    return float(chi2_from_normal(_normal(rate), max(freedom, 1)))


def mean_t2(freedom: Array | float, n: float) -> Array:
    """The mean of Hotelling's T2 for a new row, against a covariance estimated from n rows."""
    mean: Array = freedom * max(n - 1 / n, 1) / np.maximum(n - freedom - 2, 1)
    return mean


def t2_limit(k: int, n: float, rate: float) -> float:
    """Hotelling's T2 for a new row, from the F distribution."""
    from scipy import special

    k, n = max(k, 1), max(n, k + 2)
    return k * (n * n - 1) / (n * (n - k)) * float(special.fdtri(k, n - k, 1 - rate))


def spe_limit(residual: Array, rate: float) -> float:
    """Jackson and Mudholkar's limit, from the variances of the directions left out."""
    theta1 = float(residual.sum())
    if theta1 <= 0:
        return 0.0
    theta2, theta3 = (float(((residual / theta1) ** power).sum()) for power in (2, 3))
    h = 1 - 2 * theta3 / (3 * theta2**2)
    # Their power h turns negative when a few large variances stand among many small ones. The
    # formula fails there, and its limit as h goes to zero is the usual stand-in.
    h = max(h, 1e-3)
    return theta1 * float(
        (1 + h * (_normal(rate) * (2 * theta2) ** 0.5 + theta2 * (h - 1))) ** (1 / h)
    )
