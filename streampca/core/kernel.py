"""Kernel PCA for a stream: random Fourier features (Rahimi and Recht) before the same estimator."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from streampca.core.errors import DataError, SettingError
from streampca.core.estimator import StreamingPCA
from streampca.core.features import Features
from streampca.core.learner import Learner
from streampca.core.options import positive, whole
from streampca.core.rows import NO_HOLES, Array, Rows, dense, rows_with_holes, spans
from streampca.core.storage import State, array

BLOCK_ROWS = 2048
CACHED_VALUES = 2**14
# The row itself rides along this faintly. It moves the axes by its square, next to nothing, and its
# loadings are the least-squares way back from scores to rows, with no row kept.
FAINT = 1e-6


def _faintness(width: int, gamma: float | None) -> float:
    return FAINT * math.sqrt(gamma or 1 / width)


def _cos_and_sin(angles: Array, amplitude: float, cos: Array, sin: Array) -> None:
    """From the tangent of the half angle: one slow function for two, and one numpy vectorizes."""
    tangent = np.tan(angles / 2)
    share = 2 * amplitude / (1 + tangent * tangent)
    np.subtract(share, amplitude, out=cos)
    np.multiply(share, tangent, out=sin)


def inputs_of(embedded: Array, width: int, gamma: float | None) -> Array:
    """The `width` input features that ride in embedded rows."""
    return embedded[:, -width:] / _faintness(width, gamma)


class StreamingKernelPCA(StreamingPCA):
    """PCA under the kernel exp(-gamma |x - y|^2), with the verbs and options of `StreamingPCA`.

    Learned arrays have a column for each random feature, then one for each input feature.
    `inverse_transform` gives the best linear estimate of a row from its scores.

    Args:
        gamma: The kernel's inverse squared length. None is 1 / d.
        seed: Draws the features. Only models with the same seed merge.
        n_random_features: An even count. The kernel's error falls as its inverse square root.

    >>> pca = StreamingKernelPCA(2, gamma=0.5, n_random_features=64)
    >>> pca.fit([[0, 0], [0, 1], [3, 3], [3, 4]]).transform([[0, 0]]).shape
    (1, 2)
    """

    kind = "kernel"

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        *,
        gamma: float | None = None,
        seed: int = 0,
        n_random_features: int = 512,
        **options: Any,
    ) -> None:
        self.gamma = None if gamma is None else positive("gamma", gamma, 1e12)
        self.seed = whole("seed", seed, 0)
        self.n_random_features = whole("n_random_features", n_random_features, 2)
        if self.n_random_features % 2:
            raise SettingError("n_random_features must be even: they are sine and cosine pairs")
        if options.get("standardize"):
            raise SettingError(
                "standardize cannot go with gamma: the kernel would change as the scales are "
                "learned. Scale the rows first"
            )
        super().__init__(n_components, **options)

    def arguments(self) -> dict[str, Any]:
        own = {"gamma": self.gamma, "seed": self.seed, "n_random_features": self.n_random_features}
        return super().arguments() | own

    def start(self, features: Features, state: State | None = None) -> Learner:
        learner = super().start(features, state)
        shape = features.width, self.n_random_features // 2
        self._faint = _faintness(features.width, self.gamma)
        if state:  # stored, because a later numpy may draw differently from the same seed
            self._frequencies = array(state, "frequencies", *shape)
        else:
            spread = math.sqrt(2 * (self.gamma or 1 / features.width))
            self._frequencies = np.random.default_rng(self.seed).normal(0, spread, shape)
        return learner

    def state(self) -> State:
        return super().state() | ({"frequencies": self._frequencies} if self.learner else {})

    def embed(self, rows: Rows) -> Rows:
        pairs = self.n_random_features // 2
        embedded = np.empty((rows.shape[0], self._inner_width(rows.shape[1])))
        for span in spans(rows.shape[0], max(CACHED_VALUES // pairs, 16)):
            waves = embedded[span, :pairs], embedded[span, pairs : 2 * pairs]
            _cos_and_sin(rows[span] @ self._frequencies, 1 / math.sqrt(pairs), *waves)
        np.multiply(dense(rows), self._faint, out=embedded[:, 2 * pairs :], dtype=np.float64)
        return embedded

    def checked(self, rows: Rows) -> Rows:
        if (holed := rows_with_holes(rows)).any():
            row = int(holed.argmax())
            column = int(np.isnan(dense(rows[row : row + 1])).argmax())
            name = self.features.names[column] if self.features and self.features.names else column
            raise DataError(f"row {row}, feature {name!r}: {NO_HOLES}")
        return rows

    def _embedded(self, rows: Rows) -> Iterable[tuple[slice, Rows]]:
        return ((span, self.embed(rows[span])) for span in spans(rows.shape[0], BLOCK_ROWS))

    def _embed_packed(self, row: bytes) -> bytes:
        return bytes(self.embed(self.checked(np.frombuffer(row)[None])))

    def _unembed(self, rows: Array) -> Array:
        return inputs_of(rows, self.n_features_in_, self.gamma)

    def _inner_width(self, width: int) -> int:
        return self.n_random_features + width

    def _identity(self, features: Features) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("gamma", "seed", "n_random_features")}
        return super()._identity(features) | own | {"the order of features": features.names}
