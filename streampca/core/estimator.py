"""`StreamingPCA`: the public face of a `Model`."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from streampca.core import frames, storage
from streampca.core.basis import Basis
from streampca.core.errors import DataError, ModelFileError, SettingError
from streampca.core.features import Features
from streampca.core.fourier import Kernel
from streampca.core.learned import Learned
from streampca.core.model import Model
from streampca.core.options import Align, Method, Options, Solver
from streampca.core.overview import Overview
from streampca.core.rows import Array
from streampca.core.storage import PathLike

Floats: TypeAlias = NDArray[np.floating[Any]]


class _HasColumns(Protocol):
    @property
    def columns(self) -> Any: ...


Frame = TypeVar("Frame", bound=_HasColumns)


class StreamingPCA(Learned):
    """PCA that learns from a stream. The covariance method equals batch PCA of the same rows.

    Rows are arrays, lists, dicts, sparse matrices or data frames. NaN, None or an absent key is a
    missing value. `fit`, `partial_fit` and `transform` also take an iterable of batches, an array
    on disk, and a column of vectors. A refused batch changes nothing.

    Args:
        n_components: A count, a share of the variance, or None for all.
        method: "covariance" is exact, in d x d memory. "svd" is a rank-k incremental SVD, in k x d.
            "auto" is exact up to 4,096 columns.
        solver: How the covariance is decomposed, "eigh" or "svd". "auto" takes the second where
            the columns' scales would cost the first its accuracy.
        standardize: Divide each column by its standard deviation.
        whiten: Give each score unit variance.
        ddof: Variances are divided by n - ddof.
        refresh_every: Rows between a stream's refreshes. None picks it from the width and the
            forgetting.
        warmup: Rows before a stream's first lasting basis. None is ten a column, from 100 to 2,000.
        half_life: A row this many rows old counts half.
        window: Only this many of the latest rows count.
        align: "sign" keeps each component's sign across refreshes. "rotate" also turns the outputs
            so that they stay in their columns when variances cross.
        features: Names to use. None takes them from the first rows.
        center: Subtract the mean. Without it, scores keep inner products, and `mean_` is zero.
        background: Solve a stream's refreshes on another thread. Results then depend on timing.

    >>> pca = StreamingPCA(1).partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    >>> pca.components_.round(6), pca.explained_variance_.round(6)
    (array([[0.6, 0.8]]), array([25.]))
    >>> pca.transform([[6, 8]]).round(6)
    array([[5.]])
    """

    _kernel: Kernel | None = None

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        *,
        method: Method = "auto",
        solver: Solver = "auto",
        standardize: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: Align = "sign",
        features: Sequence[Hashable] | None = None,
        center: bool = True,
        background: bool = False,
    ) -> None:
        options = Options(
            n_components=n_components,
            method=method,
            solver=solver,
            standardize=standardize,
            whiten=whiten,
            ddof=ddof,
            refresh_every=refresh_every,
            warmup=warmup,
            half_life=half_life,
            window=window,
            align=align,
            center=center,
            background=background,
        )
        self._model = Model(options, self._kernel)
        if isinstance(features, str):
            raise SettingError(f"features must be a list of names, not the text {features!r}")
        if features is not None:
            self._model.start(Features(len(features), list(features), chosen=True))

    def __repr__(self) -> str:
        defaults = Options().state()
        arguments = self._model.arguments().items()
        given = [f"{k}={v!r}" for k, v in arguments if v != defaults.get(k, ...)]
        return f"{type(self).__name__}({', '.join(given)})"

    # Batch verbs: the next read reflects every row so far.

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Starts again from `X`. A stream that follows needs no warm-up."""
        model = self._model.emptied()
        model.learn(X, sample_weight)
        if not model.n_samples:
            raise DataError("there are no rows to fit")
        model.learner.end_warmup()
        if model.options.background:  # or the stream's first row would wait for it
            model.learner.refresh()
        self._model = model
        return self

    @overload
    def fit_transform(self, X: Frame, y: object = None, sample_weight: Any = None) -> Frame: ...  # type: ignore[overload-overlap]
    @overload
    def fit_transform(self, X: object, y: object = None, sample_weight: Any = None) -> Floats: ...
    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        if isinstance(X, Iterator) or hasattr(X, "read_next_batch"):
            raise DataError(
                f"fit_transform reads its rows twice, and a {type(X).__name__} gives them once: "
                "call fit, then transform on a new one"
            )
        return self.fit(X, y, sample_weight).transform(X)

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Learns (n, d) rows, from one up. Weights are frequencies. Nothing is solved yet."""
        self._model.learn(X, sample_weight)
        return self

    def merge(self, other: "StreamingPCA") -> Self:
        """Adds what `other` has learned. With a half-life, rows keep the ages that they have."""
        self._model.merge(other._model)
        return self

    # Stream verbs: the basis changes when warm-up ends, and then every `refresh_every` rows.

    @overload
    def transform_then_learn(self, X: Frame) -> Frame: ...  # type: ignore[overload-overlap]
    @overload
    def transform_then_learn(self, X: object) -> Floats: ...
    def transform_then_learn(self, X: Any) -> Any:
        """(n, k) scores, each on the basis of the last refresh before its row."""
        with self._model.locked(), self._model.threads():
            rows, _ = self._model.admit(X)
            scores = self._model.project_then_learn(rows)
        return frames.like(X, scores.astype(rows.dtype, copy=False))

    def learn_one(self, x: Any) -> None:
        """Learns one row: a dict, or d numbers."""
        self._model.learn_one(x)

    # Reads

    @overload
    def transform(self, X: Frame) -> Frame: ...  # type: ignore[overload-overlap]
    @overload
    def transform(self, X: object) -> Floats: ...
    def transform(self, X: Any) -> Any:
        """(n, k) scores: a frame for a frame, float32 for float32 or float16."""
        return frames.like(X, self._model.transform(X))

    @overload
    def transform_one(self, x: Mapping[Any, Any]) -> dict[int, float]: ...  # type: ignore[overload-overlap]
    @overload
    def transform_one(self, x: object) -> Floats: ...
    def transform_one(self, x: Any) -> Any:
        """One row's scores: a dict keyed 0..k-1 for a dict, an array otherwise."""
        scores = self._model.project_one(x)
        if type(x) is dict or isinstance(x, Mapping):
            return dict(enumerate(scores.tolist()))
        is_narrow = getattr(getattr(x, "dtype", None), "char", None) in ("f", "e")
        return scores.astype(np.float32) if is_narrow else scores

    @overload
    def inverse_transform(self, X: Frame) -> Frame: ...  # type: ignore[overload-overlap]
    @overload
    def inverse_transform(self, X: object) -> Floats: ...
    def inverse_transform(self, X: Any) -> Any:
        """(n, d) rows from (n, k) scores."""
        model = self._model
        basis = model.learner.basis()
        k = len(basis.variances)
        keyed = isinstance(X, list) and X and isinstance(X[0], Mapping)
        scores = Features(k, range(k) if keyed else None).rows(X)
        rows = model.unembed(basis.reconstruct(scores)).astype(scores.dtype, copy=False)
        return frames.like(X, rows, model.names)

    def refresh(self) -> Self:
        """Solves now, so that reads reflect every row so far."""
        self._model.learner.refresh()
        return self

    def affine(self) -> tuple[Array, Array]:
        """(d, k) W and (k,) b such that `X @ W + b` is `transform(X)`, for rows without holes."""
        if self._model.kernel:
            raise SettingError("a kernel model has no affine form: its scores are not linear")
        return self.basis.affine()

    def summary(self) -> Overview:
        """Each component's variance and leading loadings, as a table."""
        model = self._model
        return Overview.of(self.basis, () if model.kernel else model.names)

    # Saving

    def save(self, path: PathLike, learned: bool = True) -> None:
        """Writes an `.npz` file, whole or not at all, from which learning resumes exactly.

        With `learned=False` it holds about k x d numbers, and can only project.
        """
        with self._model.locked():
            storage.save({"model": self._model.state(learned)}, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Opens a file saved by a model, a monitor or a command."""
        from streampca.core.stored import Saved

        return storage.load(path, Saved, lambda saved: cls._of(Model.restore(saved.model)))

    @classmethod
    def _of(cls, model: Model) -> Self:
        from streampca.core.kernel import StreamingKernelPCA  # a subclass, so not at the top

        kind: Any = StreamingKernelPCA if model.kernel else StreamingPCA
        if issubclass(cls, StreamingKernelPCA) == bool(model.kernel):
            kind = cls
        if not issubclass(kind, cls):
            raise ModelFileError(f"it holds a {kind.__name__}, not a {cls.__name__}")
        face: Self = kind(**model.arguments())
        face._model = model
        return face

    @property
    def basis(self) -> Basis:
        """The current basis: one immutable snapshot of every learned value."""
        return self._model.learner.basis()

    @property
    def n_samples_seen_(self) -> int:
        """Rows learned, whatever their weights, and whether or not since forgotten."""
        return self._model.n_samples

    @property
    def n_features_in_(self) -> int:
        return self._model.features.width

    @property
    def feature_names_in_(self) -> Array:
        if not (names := self._model.features.names):
            raise AttributeError("feature_names_in_: the model's features have no names")
        return np.fromiter(names, object)


# For the other layers.


def model_of(pca: StreamingPCA) -> Model:
    """The face's model as it stands. Fitting gives the face a new one."""
    return pca._model


def face_of(model: Model) -> StreamingPCA:
    """A `StreamingPCA` over `model`, or a `StreamingKernelPCA` if it has a kernel."""
    return StreamingPCA._of(model)


def give_model(pca: StreamingPCA, model: Model) -> None:
    pca._model = model
