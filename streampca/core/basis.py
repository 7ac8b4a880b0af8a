"""A solved summary. It never changes, so any thread may project on it."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core import align
from streampca.core.columns import ColumnChange
from streampca.core.errors import StreamPCAWarning
from streampca.core.holes import FactorModel, FullModel
from streampca.core.locks import cached_property
from streampca.core.mean import Mean, degrees_of_freedom
from streampca.core.options import MAX_SKETCHED_SHARE, Options
from streampca.core.rows import Array, Rows, block_rows, dense, rows_with_holes, spans
from streampca.core.spectrum import Spectrum
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored

# Projecting rows uncentred errs by the rounding of their values, not that of their deviations. So
# it is done only where each mean is within this many deviations of zero, and there are many values.
NEAR_ZERO = 100
MANY_VALUES = 2**15


@dataclass(frozen=True, eq=False)
class Basis:
    """scores = ((x - mean) / scale) @ components.T, whitened if asked, then @ rotation."""

    id: int  # counts up from 1 along one model's life
    n_samples: int
    mean: Mean
    var: Array  # (d,)
    scale: Array  # (d,)
    components: Array  # (k, d)
    variances: Array  # (k,)
    singular_values: Array  # (k,)
    total_variance: float
    noise_variance: float
    error_bound: float
    whiten: bool
    rotation: Array | None  # (k, k)
    covariance: Array | None  # (d, d)

    def __post_init__(self) -> None:
        shown = self.var, self.scale, self.components, self.variances, self.singular_values
        for values in shown if self.covariance is None else (*shown, self.covariance):
            values.setflags(write=False)

    @classmethod
    def of(
        cls,
        spectrum: Spectrum,
        options: Options,
        wanted: int | float | None,
        previous: "Basis | None",
        *,
        id: int,
        n_samples: int,
    ) -> "Basis":
        """Chooses the components, and aligns them with those of `previous`."""
        k, width = _count(spectrum, wanted), len(spectrum.var)
        variances = spectrum.variances[:k].copy()
        components = align.keep_signs(spectrum.axes[:k], previous.live_axes if previous else None)
        if k > width:  # the scores keep their width, with zeros where the columns run out
            variances = np.pad(variances, (0, k - width))
            components = np.pad(components, ((0, k - width), (0, 0)))
        rotation = None
        if options.align == "rotate" and previous:
            rotation = align.procrustes(_live(components, variances), previous.output_axes)
        whole = len(spectrum.variances) == width and not spectrum.error_bound
        rest = spectrum.variances[k:].sum() if whole else max(spectrum.total - variances.sum(), 0)
        remembered = max(min(n_samples, options.window or n_samples), spectrum.mean.weight)
        directions = min(width, remembered) - k
        return cls(
            id=id,
            n_samples=n_samples,
            mean=spectrum.mean,
            var=spectrum.var,
            scale=spectrum.scale,
            components=components,
            variances=variances,
            singular_values=np.sqrt(
                variances * degrees_of_freedom(spectrum.mean.weight, options.ddof)
            ),
            total_variance=spectrum.total,
            noise_variance=float(rest / directions) if directions >= 1 else 0.0,
            error_bound=spectrum.error_bound,
            whiten=options.whiten,
            rotation=rotation,
            covariance=spectrum.covariance,
        )

    @classmethod
    def restore(cls, state: "stored.Basis") -> "Basis":
        values = state.values()
        values["mean"] = Mean.restore(state.mean)
        return cls(**values)

    def state(self) -> State:
        return {
            "id": self.id,
            "n_samples": self.n_samples,
            "mean": self.mean.state(),
            "var": self.var,
            "scale": self.scale,
            "components": self.components,
            "variances": self.variances,
            "singular_values": self.singular_values,
            "total_variance": self.total_variance,
            "noise_variance": self.noise_variance,
            "error_bound": self.error_bound,
            "whiten": self.whiten,
            "rotation": self.rotation,
            "covariance": self.covariance,
        }

    def with_columns(self, change: ColumnChange) -> "Basis":
        """The same scores from other columns. A new column is constant, and has no loading.

        Without a column that had loadings, the components are good only for aligning the next.
        """
        return replace(
            self,
            id=self.id + 1,
            mean=self.mean.with_columns(change),
            var=change.take(self.var),
            scale=change.take(self.scale, 1.0),
            components=change.take(self.components),
            covariance=None if self.covariance is None else change.take_square(self.covariance),
        )

    @property
    def variance_ratios(self) -> Array:
        return self.variances / (self.total_variance or 1.0)

    @property
    def live_axes(self) -> Array:
        """The components, with zeros for a null direction."""
        return _live(self.components, self.variances)

    @property
    def output_axes(self) -> Array:
        return self._rotated(self.live_axes)

    def _rotated(self, axes: Array) -> Array:
        return axes if self.rotation is None else self.rotation.T.dot(axes)

    @property
    def _units(self) -> Array | float:
        """(k, 1): what each score is divided by."""
        if not self.whiten:
            return 1.0
        return np.sqrt(np.where(self.variances, self.variances, 1.0))[:, None]

    @cached_property
    def _projection(self) -> Array:
        return np.ascontiguousarray(self.outputs((self.live_axes / self.scale).T))

    @cached_property
    def _filler(self) -> FullModel | FactorModel:
        if self.covariance is None:
            return FactorModel(self.components, self.variances, self.noise_variance, self.scale)
        return FullModel(self.covariance)

    def prepare_as(self, other: "Basis") -> None:
        """Works out now what readers of `other` have needed, so that none has to wait for it."""
        for name in {"_projection", "_filler"}.intersection(vars(other).copy()):
            getattr(self, name)

    def affine(self) -> tuple[Array, Array]:
        """New arrays, (d, k) W and (k,) b, such that the scores of whole rows X are `X @ W + b`."""
        matrix = self._projection
        return matrix.copy(), 0.0 - (self.mean.origin + self.mean.offset) @ matrix

    def centred(self, rows: Rows) -> Array:
        centred: Array = dense(rows) - self.mean.origin
        if self._offset_matters:
            centred -= self.mean.offset
        return centred

    @cached_property
    def _offset_matters(self) -> bool:
        """It is below the mean's last digit, so only where that dwarfs a column's spread."""
        return bool(np.count_nonzero(self.mean.offset**2 > 1e-28 * self.var))

    @cached_property
    def _is_near_zero(self) -> bool:
        """And of a size that float32 can take."""
        ordinary = (self.var > 1e-20) & (self.var < 1e20)
        near = ordinary & (self.mean.origin**2 <= NEAR_ZERO**2 * self.var)
        return bool((near | ((self.var == 0) & (self.mean.origin == 0))).all())

    def fill(self, centred: Array) -> Array:
        """Gives the holes of centred rows their conditional mean, in place."""
        holed = rows_with_holes(centred)
        centred[holed] = self._filler.fill(centred[holed])
        return centred

    def outputs(self, along: Array) -> Array:
        """Scores from the coordinates along `live_axes`: whitened and rotated as asked."""
        scores: Array = along / np.transpose(self._units) if self.whiten else along
        return scores if self.rotation is None else scores.dot(self.rotation)

    def project_whole(self, rows: Array) -> Array:
        """Scores of one dense row or a block of them; NaN where a row has a hole."""
        scores: Array = self.centred(rows).dot(self._projection)
        return scores

    def project_holed(self, row: Array) -> Array:
        """Scores of one dense row that may have holes."""
        scores: Array = self._filler.fill_one(self.centred(row)).dot(self._projection)
        return scores

    def project(self, rows: Rows) -> Array:
        """(n, k) scores of (n, d) rows. O(dk) a dense row, O(k) a stored value of a sparse one.

        They are float64, and may be only as precise as the rows.
        """
        matrix = self._projection
        size = block_rows(len(matrix), least=16)
        is_dense = isinstance(rows, np.ndarray)
        if not is_dense or (rows.size >= MANY_VALUES and self._is_near_zero):
            products = rows @ (matrix.astype(rows.dtype, copy=False) if is_dense else matrix)
            scores: Array = products.astype(np.float64, copy=False)
            scores -= (self.mean.origin + self.mean.offset) @ matrix
        elif len(rows) <= size:
            scores = self.project_whole(rows)
        else:
            scores = np.empty((len(rows), matrix.shape[1]))
            for span in spans(len(rows), size):
                scores[span] = self.project_whole(rows[span])
        if math.isnan(np.add.reduce(scores[:, 0])):
            holed = np.flatnonzero(np.isnan(scores[:, 0]))
            for span in spans(len(holed), size):
                scores[holed[span]] = self.fill(self.centred(rows[holed[span]])) @ matrix
        return scores

    def reconstruct(self, scores: Array) -> Array:
        """(n, d) rows from (n, k) scores."""
        rows: Array = scores @ (self._rotated(self.live_axes * self._units) * self.scale)
        rows += self.mean.offset
        rows += self.mean.origin
        return rows


def _live(components: Array, variances: Array) -> Array:
    return components if variances[-1] else components * (variances > 0)[:, None]


def _count(spectrum: Spectrum, wanted: int | float | None) -> int:
    if not isinstance(wanted, float):
        return wanted or len(spectrum.var)
    variances = spectrum.variances
    if spectrum.covariance is None:
        variances = variances[:MAX_SKETCHED_SHARE]
    # The margin lets a share that is met exactly be met in spite of rounding.
    reached = variances.cumsum() >= wanted * spectrum.total * (1 - 1e-12)
    if reached.any():
        return int(reached.argmax()) + 1
    warnings.warn(
        f'method="svd" lets a share choose at most {MAX_SKETCHED_SHARE} components, and those '
        f"explain less than {wanted:g} of the variance: give n_components as a count to keep more",
        StreamPCAWarning,
        stacklevel=2,
    )
    return len(variances)
