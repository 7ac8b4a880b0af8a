"""A drop-in for `sklearn.decomposition.IncrementalPCA`. Needs the `sklearn` extra."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from streampca.core import frames
from streampca.core.basis import Basis
from streampca.core.errors import SettingError
from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.learned import Learned
from streampca.core.options import Options, whole
from streampca.core.rows import Array, check_weights

FLOATS = (np.float64, np.float32)


class IncrementalPCA(Learned, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """scikit-learn's parameters, then those of `StreamingPCA`, which is held as `model_`.

    The result is that of batch PCA, so `batch_size` changes nothing. Input is never overwritten,
    so neither does `copy`.

    >>> IncrementalPCA(1).fit([[0, 0], [3, 4], [6, 8]]).explained_variance_.round(6)
    array([25.])
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        method: str = "auto",
        solver: str = "auto",
        standardize: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: str = "sign",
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

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        rows = self._rows(X, reset=True)
        model = self._model(rows, sample_weight).fit(rows, sample_weight=sample_weight)
        if not model.basis.mean.weight:
            raise SettingError("sample_weight is all zero: give at least one row a weight")
        self.model_ = model
        self.batch_size_ = self.get_params()["batch_size"] or 5 * rows.shape[1]
        return self

    def partial_fit(
        self, X: Any, y: object = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        model = getattr(self, "model_", None)
        rows = self._rows(X, reset=model is None)
        self.model_ = (model or self._model(rows, sample_weight)).partial_fit(
            rows, None, sample_weight
        )
        return self

    def transform(self, X: Any) -> Any:
        return self._fitted().transform(self._rows(X, reset=False))

    def inverse_transform(self, X: Any) -> Any:
        return self._fitted().inverse_transform(check_array(X, dtype=FLOATS))

    def get_covariance(self) -> Array:
        """The covariance under the probabilistic PCA model: the components, plus even noise."""
        axes, noise = self.components_, self.noise_variance_
        covariance: Array = axes.T * (self.explained_variance_ - noise).clip(0) @ axes
        covariance.flat[:: len(covariance) + 1] += noise
        return covariance

    def get_precision(self) -> Array:
        return np.linalg.inv(self.get_covariance())

    @property
    def basis(self) -> Basis:
        return self._fitted().basis

    @property
    def var_(self) -> Array:
        """(d,) column variances, over n as in scikit-learn."""
        weight = self.basis.mean.weight
        ddof = model_of(self.model_).options.ddof
        return self.basis.var * ((weight - ddof) / weight if weight > ddof else 1.0)

    @property
    def n_samples_seen_(self) -> int:
        return self._fitted().n_samples_seen_

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted(self) -> StreamingPCA:
        if not hasattr(self, "model_"):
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
        return StreamingPCA(**{field.name: params[field.name] for field in fields(Options)})

    def _rows(self, X: Any, reset: bool) -> Any:
        # scikit-learn's checks cost more than learning a narrow batch. They have nothing to say
        # about numeric rows that match the fit, and the model checks every value itself.
        names = list(vars(self).get("feature_names_in_", ()))
        if not reset and names == (frames.names(X) or []):
            rows = frames.values(X) if names else X
            plain = type(rows) is np.ndarray and rows.dtype.kind in "iuf" and rows.size
            if plain and rows.shape[1:] == (self.n_features_in_,):
                return rows
        return validate_data(
            self, X, reset=reset, dtype=FLOATS, accept_sparse="csr", ensure_all_finite=False
        )
