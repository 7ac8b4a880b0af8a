"""Each column's resolution, which is a floor under its noise.

Readings that are rounded can keep a relation exactly for hours, and break it when one rounding
flips. A floor of about one step under each column's noise keeps that from alarming.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.monitor.distance import Mahalanobis

# A step under this share of a column's deviation is even noise, which the covariance has learned.
COARSE = 0.02
FLOOR = 2.0  # in squared steps


class Resolution(NamedTuple):
    """The sizes of the differences that were seen between two readings of each column."""

    least: Array  # (d,) the smallest above zero; NaN until there is one
    most: Array  # (d,)
    ties: Array  # (d,) how many were zero

    @classmethod
    def of(cls, differences: Array) -> "Resolution":
        """Takes (n, d) differences."""
        sizes = np.abs(differences)
        tied = sizes == 0
        sizes[tied] = np.nan
        return cls(
            np.fmin.reduce(sizes, initial=np.nan),
            np.fmax.reduce(sizes, initial=np.nan),
            tied.sum(axis=0, dtype=float),
        )

    def merged(self, other: "Resolution | None") -> "Resolution":
        if other is None:
            return self
        least = np.fmin(self.least, other.least)
        return Resolution(least, np.fmax(self.most, other.most), self.ties + other.ties)

    def floor(self, covariance: Array, live: Array) -> Array:
        """The variance to add to each column, so that its noise given the others reaches the floor.

        The floor is at most the column's own variance. A column with only two values is a switch,
        and is not rounded.
        """
        variances = covariance.diagonal()
        steps = self.least**2
        rounded = (self.ties > 0) & (self.most > 1.5 * self.least) & live
        rounded &= steps > COARSE**2 * variances
        floor = np.zeros(len(live))
        if rounded.any():
            noise = 1 / Mahalanobis(covariance, 1, live, None).diagonal[rounded]
            floor[rounded] = (np.fmin(FLOOR * steps, variances)[rounded] - noise).clip(0)
        return floor

    def with_columns(self, change: ColumnChange) -> "Resolution":
        return Resolution(
            change.take(self.least, np.nan), change.take(self.most, np.nan), change.take(self.ties)
        )
