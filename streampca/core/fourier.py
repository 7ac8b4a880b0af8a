"""Random Fourier features of the RBF kernel (Rahimi and Recht, 2007)."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from streampca.core.errors import DataError, SettingError
from streampca.core.options import positive, whole
from streampca.core.rows import NO_HOLES, Array, Rows, dense, rows_with_holes, spans

CACHED_VALUES = 2**14
# The row itself rides along this faintly. It moves the axes by its square, next to nothing, and its
# loadings are the least-squares way back from scores to rows, with no row kept.
FAINT = 1e-6


class Kernel:
    """Checked options, which `StreamingKernelPCA` documents, and the embedding that they give.

    `frequencies` is (d, n_random_features / 2), and is empty until the features are known.
    """

    def __init__(
        self,
        gamma: float | None = None,
        seed: int = 0,
        n_random_features: int = 512,
        frequencies: Array | None = None,
    ) -> None:
        self.gamma = None if gamma is None else positive("gamma", gamma, 1e12)
        self.seed = whole("seed", seed, 0)
        self.n_random_features = whole("n_random_features", n_random_features, 2)
        if self.n_random_features % 2:
            raise SettingError("n_random_features must be even: they are sine and cosine pairs")
        self.frequencies = np.empty((0, 0)) if frequencies is None else frequencies

    def arguments(self) -> dict[str, float | None]:
        return {"gamma": self.gamma, "seed": self.seed, "n_random_features": self.n_random_features}

    def drawn(self, width: int) -> "Kernel":
        """The same kernel, with frequencies for `width` features."""
        spread = math.sqrt(2 * (self.gamma or 1 / width))
        shape = width, self.n_random_features // 2
        frequencies = np.random.default_rng(self.seed).normal(0, spread, shape)
        return Kernel(self.gamma, self.seed, self.n_random_features, frequencies)

    def embed(self, rows: Rows) -> Array:
        """A column for each random feature, then one for each input."""
        count, width = rows.shape
        pairs = self.n_random_features // 2
        embedded = np.empty((count, 2 * pairs + width))
        for span in spans(count, max(CACHED_VALUES // pairs, 16)):
            waves = embedded[span, :pairs], embedded[span, pairs : 2 * pairs]
            _cos_and_sin(rows[span] @ self.frequencies, 1 / math.sqrt(pairs), *waves)
        faint = _faintness(width, self.gamma)
        np.multiply(dense(rows), faint, out=embedded[:, 2 * pairs :], dtype=np.float64)
        return embedded


def refuse_holes(rows: Rows, names: Sequence[Hashable] | None) -> None:
    if (holed := rows_with_holes(rows)).any():
        row = int(holed.argmax())
        column = int(np.isnan(dense(rows[row : row + 1])).argmax())
        raise DataError(f"row {row}, feature {names[column] if names else column!r}: {NO_HOLES}")


def inputs_of(embedded: Array, width: int, gamma: float | None) -> Array:
    """The `width` input features that ride in embedded rows."""
    return embedded[:, -width:] / _faintness(width, gamma)


def _faintness(width: int, gamma: float | None) -> float:
    return FAINT * math.sqrt(gamma or 1 / width)


def _cos_and_sin(angles: Array, amplitude: float, cos: Array, sin: Array) -> None:
    """From the tangent of the half angle: one slow function for two, and one numpy vectorizes."""
    tangent = np.tan(angles / 2)
    share = 2 * amplitude / (1 + tangent * tangent)
    np.subtract(share, amplitude, out=cos)
    np.multiply(share, tangent, out=sin)
