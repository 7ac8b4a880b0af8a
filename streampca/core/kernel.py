"""Kernel PCA for a stream: random Fourier features before the same estimator."""

from collections.abc import Hashable, Sequence
from typing import TypedDict, Unpack

from streampca.core.estimator import StreamingPCA
from streampca.core.fourier import Kernel
from streampca.core.options import Align, Method, Solver


class _Options(TypedDict, total=False):
    """The keywords of `StreamingPCA`, for type checkers."""

    method: Method
    solver: Solver
    standardize: bool
    whiten: bool
    ddof: int
    refresh_every: int | None
    warmup: int | None
    half_life: float | None
    window: int | None
    align: Align
    features: Sequence[Hashable] | None
    center: bool
    background: bool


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

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        *,
        gamma: float | None = None,
        seed: int = 0,
        n_random_features: int = 512,
        **options: Unpack[_Options],
    ) -> None:
        self._kernel = Kernel(gamma, seed, n_random_features)
        super().__init__(n_components, **options)
