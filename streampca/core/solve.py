"""Eigenvalues and eigenvectors of a covariance matrix.

Each solver returns falling variances, at least `count` of them, and their axes as rows. A variance
that rounding cannot tell from zero is returned as zero.
"""

import numpy as np

from streampca.core import lapack
from streampca.core.packages import named_if_missing
from streampca.core.rows import EPSILON, Array
from streampca.core.threads import quiet_scipy

# Below these widths the plainer method is faster.
SUBSET_WIDTH = 96
LANCZOS_WIDTH = 400
# eigh errs by about 1e-16 of the largest variance, so it is trusted down to this share of it.
EIGH_RANGE = 1e-6


def null_level(width: int) -> float:
    """The share of the largest variance that rounding alone can produce."""
    return max(width, 100) * EPSILON


def correlation(covariance: Array) -> tuple[Array, Array]:
    """The correlation matrix, with zeros for a constant column, and the divisors used."""
    deviation = np.sqrt(covariance.diagonal())
    deviation[deviation == 0] = 1.0
    return covariance / deviation / deviation[:, None], deviation


def is_indefinite(covariance: Array) -> bool:
    matrix, _ = correlation(covariance)
    matrix.flat[:: len(matrix) + 1] += len(matrix) * null_level(len(matrix))
    return not _is_positive(matrix)


def _is_positive(matrix: Array) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def decompose(matrix: Array, count: int, solver: str) -> tuple[Array, Array]:
    if solver == "svd":
        return by_svd(matrix)
    variances, axes = by_eigh(matrix, count)
    if solver == "auto" and variances[count - 1] < EIGH_RANGE * variances[0]:
        columns = matrix.diagonal()[matrix.diagonal() > 0]
        if columns.max() > 100 * columns.min():
            return by_svd(matrix)
    return variances, axes


def by_eigh(matrix: Array, count: int) -> tuple[Array, Array]:
    width = len(matrix)
    found = _lanczos(matrix, count) if width >= max(LANCZOS_WIDTH, 16 * count) else None
    if found is None and width >= max(SUBSET_WIDTH, 8 * count):
        found = _subset(matrix, count)
    values, vectors = found or np.linalg.eigh(matrix)
    if values[0] <= (null := null_level(width) * values[-1]):
        values[values <= null] = 0
    return values[::-1], vectors.T[::-1]


def _subset(matrix: Array, count: int) -> tuple[Array, Array] | None:
    with quiet_scipy():
        values, vectors = lapack.top_eigenpairs(matrix, count)
    # LAPACK may return too few when the subset's edge falls among tied eigenvalues.
    return (values, vectors) if len(values) == count else None


@named_if_missing("solving")
def _lanczos(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """The top pairs by ARPACK, or None if they cannot be proved to be the top."""
    from scipy.sparse import linalg

    width, unit = len(matrix), matrix.diagonal().max() or 1.0
    # ARPACK's tolerance turns absolute for tiny eigenvalues, hence the unit.
    operator = linalg.LinearOperator(matrix.shape, lambda v: matrix @ v / unit, dtype=np.float64)
    size = 2 * count + 20
    try:
        with quiet_scipy():
            values, vectors = linalg.eigsh(
                operator, count, which="LA", ncv=size, maxiter=width // size, tol=1e-14, rng=0
            )
    except linalg.ArpackError:
        return None
    order = values.argsort()
    values, vectors = values[order] * unit, vectors[:, order]
    # Lanczos can miss a copy of a tied eigenvalue. If so, what is left has one above the smallest
    # found. Its Frobenius norm usually rules that out; otherwise a Cholesky factor does.
    rest = (vectors * values) @ vectors.T
    rest -= matrix
    level = values[0] + null_level(width) * values[-1]
    if np.linalg.norm(rest) > level:
        rest.flat[:: width + 1] += level
        if not _is_positive(rest):
            return None
    return values, vectors


@named_if_missing("solving")
def by_svd(matrix: Array) -> tuple[Array, Array]:
    """SVD of a Cholesky factor: small variances keep their digits, whatever the columns' scales."""
    from scipy import linalg

    width = len(matrix)
    unit, deviation = correlation(matrix)
    variances = np.zeros(width)
    with quiet_scipy():
        # Rank is judged on the correlation matrix, where no column outweighs another.
        factor = lapack.pivoted_cholesky(unit, 10 * null_level(width)) * deviation
        rank = len(factor)
        if not rank:
            return variances, np.eye(width)
        # Pivoting grades the factor from large to small, the order in which the SVD is accurate.
        graded, order = linalg.qr(factor, mode="r", pivoting=True, check_finite=False)
    vectors, singular, _ = np.linalg.svd(graded.T)
    variances[:rank] = singular**2
    return variances, vectors.T[:, order.argsort()]
