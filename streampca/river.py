"""streampca in river pipelines."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from river import base

from streampca.core import frames
from streampca.core.estimator import StreamingPCA
from streampca.core.features import Features
from streampca.core.growing import GrowingPCA, in_order
from streampca.core.options import one_of
from streampca.core.rows import Array
from streampca.monitor.monitor import Monitor
from streampca.monitor.policy import Policy
from streampca.monitor.scorer import Scorer


def _start(model: StreamingPCA, names: Iterable[Hashable]) -> None:
    ordered = in_order(names)
    model.start(Features(len(ordered), ordered))


def _rows(model: StreamingPCA, X: Any) -> Array:
    """A frame's rows. In river an absent column is like an absent key: a hole."""
    assert model.features
    rows: Array = model.features.rows(X, absent_is_hole=True)
    return rows


class PCA(base.Transformer):
    """Streaming PCA. The parameters are those of `StreamingPCA`, which is held as `model`.

    Outputs are rotated by default, so that the learner they feed sees steady columns. Before any
    row is learned they are zeros.

    Args:
        absent: With "zero", an absent key is 0 and a new key joins, unless `features` is given.
            With "hole", an absent key is a missing value, and the features are `features` or the
            first row's keys. None and NaN are missing values either way.

    >>> pca = PCA(n_components=1)
    >>> for x in [{"a": 0, "b": 0}, {"a": 3, "b": 4}, {"a": 6, "b": 8}]:
    ...     pca.learn_one(x)
    >>> round(pca.transform_one({"a": 6, "b": 8})[0], 6)
    5.0
    """

    def __init__(
        self,
        n_components: int | float | None = 2,
        method: str = "auto",
        solver: str = "auto",
        standardize: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: str = "rotate",
        features: tuple[Hashable, ...] | None = None,
        absent: str = "zero",
    ) -> None:
        params = {name: value for name, value in locals().items() if name != "self"}
        vars(self).update(params)
        one_of("absent", params.pop("absent"), ("zero", "hole"))
        self._model = StreamingPCA(**params)
        self._growing = GrowingPCA(self._model) if absent == "zero" else None

    @property
    def model(self) -> StreamingPCA:
        """Up to date with every row learned."""
        if self._growing:
            self._growing.flush()
        return self._model

    def learn_one(self, x: dict[Any, Any]) -> None:
        if self._growing:
            self._growing.learn_one(x)
        elif self._model.learner or x:
            if not self._model.learner:
                _start(self._model, x)
            self._model.learn_one(x)

    def transform_one(self, x: dict[Any, Any]) -> dict[Any, Any]:
        learner = self._model.learner
        if not (learner and learner.warm) and not self._is_fitted():
            return dict.fromkeys(range(self._first_width()), 0.0)
        if self._growing:
            return dict(enumerate(self._growing.transform_one(x).tolist()))
        scores: dict[Any, Any] = self._model.transform_one(x)
        return scores

    def learn_many(self, X: Any) -> None:
        if self._growing:
            self._growing.learn_many(X)
            return
        if not self._model.learner:
            _start(self._model, frames.names(X) or ())
        assert self._model.learner
        self._model.learner.learn(_rows(self._model, X))

    def transform_many(self, X: Any) -> Any:
        if not self._is_fitted():
            scores = np.zeros((len(X), self._first_width()))
        elif self._growing:
            scores = self._growing.transform_many(X)
        else:
            scores = self._model.basis.project(_rows(self._model, X).astype(float, copy=False))
        return frames.like(X, scores, range(scores.shape[1]))

    def _is_fitted(self) -> bool:
        return bool(self._model.n_samples_seen_ or self.model.n_samples_seen_)

    def _first_width(self) -> int:
        wanted = self._model.options.n_components
        return wanted if isinstance(wanted, int) else 1


class PCAAnomalyDetector(base.AnomalyDetector):
    """A standardized `Monitor`, held as `monitor`. A score above 1 is an alarm.

    Scores are 0 during the warm-up.

    >>> detector = PCAAnomalyDetector()
    >>> for a, noise in np.random.default_rng(0).normal(size=(500, 2)):
    ...     detector.learn_one({"a": a, "b": a + noise / 100})
    >>> detector.score_one({"a": 1, "b": 1}) < 1 < detector.score_one({"a": 1, "b": -1})
    True
    """

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        method: str = "auto",
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        features: tuple[Hashable, ...] | None = None,
        false_alarm_rate: float = Policy.false_alarm_rate,
        limits: str = Policy.limits,
        learn: str = Policy.learn,
        smoothing: float | None = Policy.smoothing,
        accept_after: int = Policy.accept_after,
    ) -> None:
        params = {name: value for name, value in locals().items() if name != "self"}
        vars(self).update(params)
        policy = {name: params.pop(name) for name in list(params) if hasattr(Policy, name)}
        self._monitor = Monitor(StreamingPCA(standardize=True, **params), **policy)
        # Rows wait here for as long as learning them could not change a score.
        self._waiting: list[bytes] = []
        self._room = 0
        self._judge: tuple[Scorer, float] | None = None

    @property
    def monitor(self) -> Monitor:
        """Up to date with every row learned."""
        if self._waiting:
            rows = np.frombuffer(b"".join(self._waiting)).reshape(len(self._waiting), -1)
            self._waiting = []
            self._monitor.score_then_learn(rows)
        self._room, self._judge = 0, None
        return self._monitor

    def learn_one(self, x: dict[Any, Any]) -> None:
        model = self._monitor.pca
        if not model.features:
            if not x:
                return
            _start(model, x)
            assert model.features
        self._waiting.append(model.features.pack(x))
        if len(self._waiting) >= self._room:
            self._room = self.monitor.stream.room

    def score_one(self, x: dict[Any, Any]) -> float:
        model = self._monitor.pca
        if not (model.features and model.learner and model.learner.warm):
            return 0.0
        if self._monitor.policy.smoothing:
            return float(self.monitor.score([x]).anomaly[0])
        if not self._judge:
            baseline = self._monitor.baseline
            self._judge = baseline.scorer(), baseline.limit.value(baseline.scorer())
        scorer, limit = self._judge
        if (packed := model.features.pack_whole(x)) is not None:
            return scorer.distance_of_whole(np.frombuffer(packed)) / limit
        return scorer.distance_of_holed(np.frombuffer(model.features.pack(x))) / limit

    def learn_many(self, X: Any) -> None:
        model = self._monitor.pca
        if not model.learner:
            _start(model, frames.names(X) or ())
        self.monitor.score_then_learn(_rows(model, X))
