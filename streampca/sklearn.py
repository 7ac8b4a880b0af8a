"""A drop-in for `sklearn.decomposition.IncrementalPCA`. Needs the `sklearn` extra."""

from copy import copy
from dataclasses import fields, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np

from streampca.core import batches, frames
from streampca.core.basis import Basis
from streampca.core.errors import SettingError
from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.features import Features
from streampca.core.mean import Mean
from streampca.core.options import Align, Method, Options, Solver, whole
from streampca.core.packages import named_if_missing
from streampca.core.rows import Array, check_weights

with named_if_missing("streampca.sklearn"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_array, validate_data

FLOATS = (np.float64, np.float32)
OPTIONS = [field.name for field in fields(Options)]
# `whiten` only scales the scores, so it may change at any time.
LEARNING_OPTIONS = [name for name in OPTIONS if name != "whiten"]
# These attributes decide the scores.
PROJECTING = frozenset({"components_", "explained_variance_", "mean_", "scale_"})
LEARNED = PROJECTING | {
    "error_bound_",
    "explained_variance_ratio_",
    "n_components_",
    "n_samples_seen_",
    "noise_variance_",
    "singular_values_",
    "var_",
}

_learning_options = itemgetter(*LEARNING_OPTIONS)


class _Attributes:
    """Gives `_attributes`, an instance's own dictionary, whatever `__dict__` is made to do."""

    _attributes: dict[str, Any]


_Attributes._attributes = vars(_Attributes)["__dict__"]


class IncrementalPCA(_Attributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """scikit-learn's parameters, then those of `StreamingPCA`, which is held as `model_`.

    The result is that of batch PCA, so `batch_size` changes nothing. Input is never overwritten,
    so neither does `copy`.

    The learned attributes are solved for when first read. They are then plain attributes, which
    `transform` obeys if they are changed, until more rows are learned.

    >>> IncrementalPCA(1).fit([[0, 0], [3, 4], [6, 8]]).explained_variance_.round(6)
    array([25.])
    """

    model_: StreamingPCA

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        method: Method = "auto",
        solver: Solver = "auto",
        standardize: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: Align = "sign",
        center: bool = True,
        background: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.method = method
        self.solver = solver
        self.standardize = standardize
        self.ddof = ddof
        self.refresh_every = refresh_every
        self.warmup = warmup
        self.half_life = half_life
        self.window = window
        self.align = align
        self.center = center
        self.background = background

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        rows = self._to_learn(X, reset=True)
        model = self._model(rows, sample_weight).fit(rows, sample_weight=sample_weight)
        if not model.basis.mean.weight:
            raise SettingError("sample_weight is all zero: give at least one row a weight")
        self._adopt(model)
        self.batch_size_ = self.get_params()["batch_size"] or 5 * rows.shape[1]
        return self

    def partial_fit(
        self, X: Any, y: object = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        model = self._attributes.get("model_")
        if model:
            self._check_options(model_of(model).options)
        elif "components_" in self._attributes:
            raise SettingError("partial_fit cannot go on from assigned components_: call fit")
        rows = self._to_learn(X, reset=model is None)
        model = model or self._model(rows, sample_weight)
        self._adopt(model.partial_fit(rows, None, sample_weight))
        return self

    def transform(self, X: Any) -> Any:
        if slices := _slices(X):
            return np.vstack(list(slices.map(lambda part: (len(part), self._project(part)))))
        return self._project(X)

    def _project(self, X: Any) -> Any:
        basis = self.basis
        model = self._attributes.get("model_")
        features = model_of(model).features if model else Features(len(basis.var), None)
        rows = features.rows(self._rows(X, reset=False))
        return basis.project(rows).astype(rows.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Any:
        basis = self.basis
        scores = Features(len(basis.variances), None).rows(check_array(X, dtype=FLOATS))
        return basis.reconstruct(scores).astype(scores.dtype, copy=False)

    def affine(self) -> tuple[Array, Array]:
        """(d, k) W and (k,) b such that `X @ W + b` is `transform(X)`."""
        return self.basis.affine()

    def get_covariance(self) -> Array:
        """The covariance under the probabilistic PCA model: the components, plus even noise."""
        axes, noise = self.components_, self.noise_variance_
        covariance: Array = axes.T * (self.explained_variance_ - noise).clip(0) @ axes
        covariance.flat[:: len(covariance) + 1] += noise
        return covariance

    def get_precision(self) -> Array:
        return np.linalg.inv(self.get_covariance())

    def __getattr__(self, name: str) -> Any:
        """Reads a learned value from the model, and keeps a copy that the user may change."""
        if name in ("covariance_", "basis", "_n_features_out"):  # unfitted, the last two land here
            return getattr(self._fitted(), name)
        if name not in LEARNED:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        model = self._fitted()
        value = getattr(model, name)
        if name == "var_":  # over n, as in scikit-learn
            weight = model.basis.mean.weight
            ddof = model_of(model).options.ddof
            value = value * ((weight - ddof) / weight if weight > ddof else 1.0)
        return self._attributes.setdefault(name, copy(value))

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """With every learned value, because dask-ml and others look for them in `vars`."""
        if "model_" in self._attributes:
            for name in sorted(LEARNED):
                getattr(self, name)
        return self._attributes

    @property
    def basis(self) -> Basis:
        """The model's basis, or one that follows a changed `whiten` or changed attributes."""
        own = self._attributes
        if "model_" not in own:
            return self._edited(self._blank_basis())
        model: StreamingPCA = own["model_"]
        basis = model.basis
        unchanged = basis.whiten == own["whiten"] and (
            PROJECTING.isdisjoint(own)
            or all(_same(own[name], getattr(model, name)) for name in PROJECTING.intersection(own))
        )
        return basis if unchanged else self._edited(basis)

    def _edited(self, basis: Basis) -> Basis:
        own = self._attributes
        components = np.array(own.get("components_", basis.components), float, ndmin=2)
        count, width = components.shape
        mean = basis.mean
        if "mean_" in own:
            mean = Mean(mean.weight, np.full(width, own["mean_"], float), np.zeros(width))
        return replace(
            basis,
            components=components,
            variances=np.array(own.get("explained_variance_", basis.variances), float)[:count],
            mean=mean,
            scale=np.array(own.get("scale_", basis.scale), float),
            whiten=bool(self.whiten),
            rotation=basis.rotation if count == len(basis.variances) else None,
        )

    def _blank_basis(self) -> Basis:
        """What attributes that were assigned without a fit are laid over."""
        count, width = np.shape(self.components_)
        return Basis(
            id=0,
            n_samples=0,
            mean=Mean(0.0, np.full(width, self.mean_, float), np.zeros(width)),
            var=np.ones(width),
            scale=np.ones(width),
            components=np.zeros((count, width)),
            variances=np.array(self.explained_variance_) if self.whiten else np.ones(count),
            singular_values=np.zeros(count),
            total_variance=0.0,
            noise_variance=0.0,
            error_bound=0.0,
            whiten=False,
            rotation=None,
            covariance=None,
        )

    def _adopt(self, model: StreamingPCA) -> None:
        own = self._attributes
        own["model_"] = model
        for name in LEARNED.intersection(own):
            del own[name]

    def _check_options(self, fitted: Options) -> None:
        """Rows that were learned one way cannot be joined by rows learned another."""
        now, before = _learning_options(self._attributes), _learning_options(vars(fitted))
        if now[0] is None and isinstance(before[0], int):  # n_components=None keeps the count
            now = (before[0], *now[1:])
        if now != before:
            changes = [
                f"{name} has changed from {old!r} to {new!r}"
                for name, old, new in zip(LEARNING_OPTIONS, before, now, strict=True)
                if old != new
            ]
            raise SettingError(
                f"{' and '.join(changes)} between calls to partial_fit: set it back, or call fit"
            )

    @property
    def _n_features_out(self) -> int:
        return len(self.basis.variances)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self._attributes or "components_" in self._attributes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted(self) -> StreamingPCA:
        if "model_" not in self._attributes:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet.")
        return self.model_

    def _model(self, rows: Any, sample_weight: Any) -> StreamingPCA:
        params = self.get_params()
        if params["batch_size"] is not None:
            whole("batch_size", params["batch_size"], 1)
        if params["n_components"] is None:  # scikit-learn keeps as many as the first batch allows
            weights = check_weights(sample_weight, rows.shape[0])
            count = rows.shape[0] if weights is None else max(weights.sum(), (weights > 0).sum(), 1)
            params["n_components"] = min(int(count), rows.shape[1])
        return StreamingPCA(**{name: params[name] for name in OPTIONS})

    def _to_learn(self, X: Any, reset: bool) -> Any:
        """The model reads a stored array by slices, so only its first row is checked here."""
        if not _slices(X):
            return self._rows(X, reset)
        self._rows(X[:1], reset)
        return X

    def _rows(self, X: Any, reset: bool) -> Any:
        # scikit-learn's checks cost more than learning a narrow batch. They have nothing to say
        # about numeric rows that match the fit, and the model checks every value itself.
        names = list(self._attributes.get("feature_names_in_", ()))
        if not reset and names == (frames.names(X) or []):
            rows = frames.values(X) if names else X
            plain = type(rows) is np.ndarray and rows.dtype.kind in "iuf" and rows.size
            if (
                plain
                and rows.dtype != np.float16
                and rows.shape[1:] == (self._attributes.get("n_features_in_"),)
            ):
                return rows
        return validate_data(
            self, X, reset=reset, dtype=FLOATS, accept_sparse="csr", ensure_all_finite=False
        )


def _slices(X: Any) -> batches.Batches | None:
    """The slices of a large memory map, or of an h5py or zarr array."""
    is_stored = isinstance(X, np.memmap) or isinstance(getattr(X, "chunks", 0), tuple | None)
    if not is_stored or len(X.shape) != 2 or hasattr(X, "compute"):  # dask plans its own reading
        return None
    slices = batches.split(X, None)
    return slices if isinstance(slices, batches.Batches) else None


def _same(value: Any, learned: Array) -> bool:
    return np.shape(value) == learned.shape and np.asarray(value).tobytes() == learned.tobytes()
