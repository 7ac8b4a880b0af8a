"""The learned values under scikit-learn's names. All are read-only, and come from one basis."""

from abc import ABC, abstractmethod

from streampca.core.basis import Basis
from streampca.core.rows import Array


class Learned(ABC):
    @property
    @abstractmethod
    def basis(self) -> Basis: ...

    @property
    def components_(self) -> Array:
        """(k, d) principal axes, of the standardized columns if standardizing."""
        return self.basis.components

    @property
    def explained_variance_(self) -> Array:
        return self.basis.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        return self.basis.variance_ratios

    @property
    def singular_values_(self) -> Array:
        return self.basis.singular_values

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the directions left out."""
        return self.basis.noise_variance

    @property
    def mean_(self) -> Array:
        mean = self.basis.mean
        value: Array = mean.origin + mean.offset
        value.setflags(write=False)
        return value

    @property
    def var_(self) -> Array:
        """(d,) column variances, over n - ddof."""
        return self.basis.var

    @property
    def scale_(self) -> Array:
        """(d,) divisors: 1 for a constant column, or when not standardizing."""
        return self.basis.scale

    @property
    def n_components_(self) -> int:
        return len(self.basis.variances)

    @property
    def error_bound_(self) -> float:
        """The most by which any direction's variance is understated; 0 for an exact model."""
        return self.basis.error_bound

    @property
    def covariance_(self) -> Array:
        """(d, d), in the rows' own units."""
        if (covariance := self.basis.covariance) is None:
            raise AttributeError('covariance_: method="svd" keeps no covariance matrix')
        return covariance
