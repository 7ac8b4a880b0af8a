"""`StreamingPCA`: the public face of a learner, with names, frames and saving."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, fields
from typing import Any, ClassVar, Self

import numpy as np

from streampca.core import frames, storage
from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.errors import DataError, ModelFileError, NotFittedError, SettingError
from streampca.core.features import Features, listed, one_row
from streampca.core.learned import Learned
from streampca.core.learner import Learner, padded
from streampca.core.locks import fork_safe_lock
from streampca.core.options import Options
from streampca.core.rows import Array, Rows, check_weights, take
from streampca.core.storage import PathLike, State
from streampca.core.threads import for_width


class StreamingPCA(Learned):
    """PCA that learns from a stream. The covariance method equals batch PCA of the same rows.

    Rows are arrays, lists, dicts, sparse matrices or data frames. NaN, None or an absent key is a
    missing value. A refused batch changes nothing.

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

    >>> pca = StreamingPCA(1).partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    >>> pca.components_.round(6), pca.explained_variance_.round(6)
    (array([[0.6, 0.8]]), array([25.]))
    >>> pca.transform([[6, 8]]).round(6)
    array([[5.]])
    """

    kind: ClassVar[str] = "pca"

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        *,
        method: str = "auto",
        solver: str = "auto",
        standardize: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: str = "sign",
        features: Sequence[Hashable] | None = None,
    ) -> None:
        given = locals()
        self.options = Options(**{field.name: given[field.name] for field in fields(Options)})
        self.features: Features | None = None
        self.learner: Learner | None = None
        if isinstance(features, str):
            raise SettingError(f"features must be a list of names, not the text {features!r}")
        if features is not None:
            self.start(Features(len(features), list(features), chosen=True))

    def __repr__(self) -> str:
        defaults = asdict(Options())
        given = [f"{k}={v!r}" for k, v in self.arguments().items() if v != defaults.get(k, ...)]
        return f"{type(self).__name__}({', '.join(given)})"

    def arguments(self) -> dict[str, Any]:
        """What makes an empty model like this one, apart from `features`."""
        return asdict(self.options)

    # Batch verbs: the next read reflects every row so far.

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Starts again from `X`. A stream that follows needs no warm-up."""
        chosen = self.features.names if self.features and self.features.chosen else None
        fresh = type(self)(**self.arguments(), features=chosen).partial_fit(X, y, sample_weight)
        if not fresh.learner or not fresh.learner.n_samples:
            raise DataError("there are no rows to fit")
        fresh.learner.end_warmup()
        vars(self).update(vars(fresh))
        return self

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).transform(X)

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Learns (n, d) rows, from one up. Weights are frequencies. Nothing is solved yet."""
        if not self.learner and _is_empty_list(X):
            return self
        with self._locked(), self.threads():
            learner, rows, weights = self.admit(X, sample_weight)
            for span, block in self._embedded(rows):
                learner.add(block, take(weights, span))
        return self

    def merge(self, other: "StreamingPCA") -> Self:
        """Adds what `other` has learned. With a half-life, rows keep the ages that they have."""
        if self.options.window or other.options.window:
            raise SettingError("models with a window cannot merge: their rows have no common order")
        if not (other.learner and other.features and other.learner.n_samples):
            return self
        mine = self._identity(self.features or other.features)
        theirs = other._identity(other.features)
        if different := [k for k in mine | theirs if mine.get(k) != theirs.get(k)]:
            pairs = (f"{k} is {mine.get(k)!r} and {theirs.get(k)!r}" for k in different)
            raise SettingError(f"the models cannot merge: {'; '.join(pairs)}")
        with other.learner.lock:
            summary, n_samples = other.learner.summary(), other.learner.n_samples
        if self.features and (order := _order(self.features, other.features)) is not None:
            summary = summary.with_columns(ColumnChange(order))
        learner = self.learner or self.start(Features(other.features.width, other.features.names))
        learner.merge(summary, n_samples)
        return self

    def _identity(self, features: Features) -> dict[str, Any]:
        """What must agree for two summaries to add up."""
        options, width = self.options, self._inner_width(features.width)
        exact = options.is_exact(width)
        common = {"method": "covariance" if exact else "svd", "half_life": options.half_life}
        sketch = {"n_components": options.n_components, "standardize": options.standardize}
        return common if exact else common | sketch

    # Stream verbs: the basis changes when warm-up ends, and then every `refresh_every` rows.

    def transform_then_learn(self, X: Any) -> Any:
        """(n, k) scores, each on the basis of the last refresh before its row."""
        with self._locked(), self.threads():
            learner, rows, _ = self.admit(X)
            return self._scores(X, rows, learner.project_then_learn, learner.last_basis)

    def learn_one(self, x: Any) -> None:
        """Learns one row: a dict, or d numbers."""
        if self.features and self.learner:
            self.learner.learn_packed(self._embed_packed(self.features.pack(x)))
        else:
            learner, rows, _ = self.admit(one_row(x))
            learner.learn(self.embed(rows))

    # Reads

    def transform(self, X: Any) -> Any:
        """(n, k) scores: a frame for a frame, float32 for float32."""
        features, learner = self._started()
        basis = learner.basis()
        return self._scores(X, self.checked(features.rows(X)), basis.project, basis)

    def transform_one(self, x: Any) -> Any:
        """One row's scores: a dict keyed 0..k-1 for a dict, an array otherwise."""
        features, learner = self._started()
        basis = learner.basis(single=True)
        if (packed := features.pack_whole(x)) is not None:
            scores = basis.project_whole(np.frombuffer(self._embed_packed(packed)))
        else:
            scores = basis.project_holed(np.frombuffer(self._embed_packed(features.pack(x))))
        if type(x) is dict or isinstance(x, Mapping):
            return dict(enumerate(scores.tolist()))
        return scores.astype(np.float32) if getattr(x, "dtype", None) == np.float32 else scores

    def inverse_transform(self, X: Any) -> Any:
        """(n, d) rows from (n, k) scores."""
        features, learner = self._started()
        basis = learner.basis()
        k = len(basis.variances)
        keyed = isinstance(X, list) and X and isinstance(X[0], Mapping)
        scores = Features(k, range(k) if keyed else None).rows(X)
        rows = self._unembed(basis.reconstruct(scores)).astype(scores.dtype, copy=False)
        return frames.like(X, rows, features.names or range(features.width))

    def refresh(self) -> Self:
        """Solves now, so that reads reflect every row so far."""
        self._started()[1].refresh()
        return self

    # Saving

    def save(self, path: PathLike) -> None:
        """Writes an `.npz` file, whole or not at all, from which learning resumes exactly."""
        with self._locked():
            storage.save({"model": self.state()}, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Opens a file saved by a model, a monitor or a command."""
        return storage.load(path, lambda state: cls.restore(state["model"]))

    def state(self) -> State:
        state: State = {"kind": self.kind, "arguments": self.arguments(), "features": None}
        if self.features and self.learner:
            names = self.features.names
            if odd := [name for name in names or () if not isinstance(name, str | int | float)]:
                raise SettingError(f"only text or numbers can be saved as names, not {listed(odd)}")
            width, chosen = self.features.width, self.features.chosen
            state["features"] = {"width": width, "names": names, "chosen": chosen}
            state["learner"] = self.learner.state()
        return state

    @classmethod
    def restore(cls, state: State) -> Self:
        from streampca.core.kernel import StreamingKernelPCA  # a subclass, so not at the top

        kinds: dict[str, Any] = {k.kind: k for k in (StreamingPCA, StreamingKernelPCA, cls)}
        kind = kinds[state["kind"]]
        if not issubclass(kind, cls):
            raise ModelFileError(f"it holds a {kind.__name__}, not a {cls.__name__}")
        model: Self = kind(**state["arguments"])
        if features := state["features"]:
            width, names = storage.count(features, "width"), features["names"]
            if names and len(names) != width:
                raise ModelFileError(f"damaged: {len(names)} names for {width} features")
            model.start(Features(width, names, bool(features["chosen"])), state)
        return model

    # For the layers above, which work on checked rows.

    def start(self, features: Features, state: State | None = None) -> Learner:
        """Fixes the columns."""
        width = self._inner_width(features.width)
        if not state:  # a saved model's columns may have changed since it started
            self.options.check_count(width)
        learner = Learner(self.options, width, state and state["learner"])
        self.features, self.learner = features, learner
        return learner

    def admit(self, X: Any, sample_weight: Any = None) -> tuple[Learner, Rows, Array | None]:
        """Checks a batch to learn from. The first good one fixes the columns."""
        features = self.features or Features.of(X)
        rows = self.checked(features.rows(X))
        weights = check_weights(sample_weight, rows.shape[0])
        return self.learner or self.start(features), rows, weights

    def threads(self) -> AbstractContextManager[None]:
        return for_width(self.learner.width if self.learner else 0)

    def _locked(self) -> AbstractContextManager[object]:
        """Also holds off a fork, which would hang a product that OpenBLAS has shared out."""
        return self.learner.lock if self.learner else fork_safe_lock()

    def embed(self, rows: Rows) -> Rows:
        """Checked rows as the learner sees them."""
        return rows

    def checked(self, rows: Rows) -> Rows:
        """Refuses rows that this kind of model cannot take."""
        return rows

    def _embedded(self, rows: Rows) -> Iterable[tuple[slice, Rows]]:
        return [(slice(None), rows)] if rows.shape[0] else []

    def _embed_packed(self, row: bytes) -> bytes:
        return row

    def _unembed(self, rows: Array) -> Array:
        return rows

    def _inner_width(self, width: int) -> int:
        return width

    def _started(self) -> tuple[Features, Learner]:
        if not (self.features and self.learner):
            raise NotFittedError("the model has learned no rows yet")
        return self.features, self.learner

    @property
    def basis(self) -> Basis:
        """The current basis: one immutable snapshot of every learned value."""
        return self._started()[1].basis()

    @property
    def n_samples_seen_(self) -> int:
        """Rows learned, whatever their weights, and whether or not since forgotten."""
        return self.learner.n_samples if self.learner else 0

    @property
    def n_features_in_(self) -> int:
        return self._started()[0].width

    @property
    def feature_names_in_(self) -> Array:
        if not (names := self._started()[0].names):
            raise AttributeError("feature_names_in_: the model's features have no names")
        return np.fromiter(names, object)

    def _scores(
        self, X: Any, rows: Rows, project: Callable[[Rows], Array], basis: Basis | None
    ) -> Any:
        parts = [project(block) for _, block in self._embedded(rows)]
        scores = padded(parts or [np.empty((0, len(basis.variances) if basis else 0))])
        return frames.like(X, scores.astype(rows.dtype, copy=False))


def _is_empty_list(X: Any) -> bool:
    return isinstance(X, list | tuple) and not X


def _order(mine: Features, theirs: Features) -> Array | None:
    """Where each of my columns is among theirs; None if in the same place."""
    if mine.names and theirs.names and mine.names != theirs.names:
        if odd := set(mine.names) ^ set(theirs.names):
            raise SettingError(
                f"the models cannot merge: only one has {listed(sorted(odd, key=str))}"
            )
        place = {name: index for index, name in enumerate(theirs.names)}
        return np.array([place[name] for name in mine.names])
    if mine.width != theirs.width:
        raise SettingError(f"the models cannot merge: {mine.width} and {theirs.width} features")
    return None
