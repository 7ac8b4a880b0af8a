"""What solving a summary gives, before components are chosen and aligned."""

from typing import NamedTuple

import numpy as np

from streampca.core.mean import Mean
from streampca.core.rows import EPSILON, Array


class Spectrum(NamedTuple):
    mean: Mean
    var: Array  # (d,) in the rows' units; 0 for a constant column
    scale: Array  # (d,) what centred rows are divided by
    variances: Array  # (m,) falling; 0 for a null direction
    axes: Array  # (m, d) orthonormal
    total: float  # the variance over all d directions
    covariance: Array | None  # (d, d) in the rows' units, where the summary is exact
    error_bound: float  # the most that any direction's variance is understated


def column_scales(mean: Mean, var: Array, standardize: bool) -> tuple[Array, Array]:
    """Variances and divisors. A column that moves by less than its own rounding is constant."""
    deviation = np.sqrt(var)
    # The absolute floor keeps a variance that forgetting has worn away clear of underflow.
    moves = deviation > np.maximum(np.abs(mean.origin) * (EPSILON / 2), 1e-140)
    return var * moves, np.where(moves, deviation, 1.0) if standardize else np.ones(len(var))
