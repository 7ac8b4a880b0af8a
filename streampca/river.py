"""streampca in river pipelines."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

import numpy as np

from streampca.core import frames
from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.features import Features
from streampca.core.growing import GrowingPCA, in_order
from streampca.core.model import Model
from streampca.core.options import Align, Method, Solver, one_of
from streampca.core.packages import named_if_missing
from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.monitor.monitor import Monitor, stream_of
from streampca.monitor.policy import Learn, Limits, Policy
from streampca.monitor.reference import Reference
from streampca.monitor.times import seconds_of
from streampca.monitor.tracker import Tracker

with named_if_missing("streampca.river"):
    from river import base


def _started(pca: StreamingPCA, names: Iterable[Hashable]) -> Model:
    """The inner model, with `names` as its features if it had none."""
    model = model_of(pca)
    if not model.started:
        ordered = in_order(names)
        model.start(Features(len(ordered), ordered))
    return model


def _rows(model: Model, X: Any) -> Array:
    """A frame's rows. In river an absent column is like an absent key: a hole."""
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
        method: Method = "auto",
        solver: Solver = "auto",
        standardize: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        align: Align = "rotate",
        features: tuple[Hashable, ...] | None = None,
        absent: Literal["zero", "hole"] = "zero",
        center: bool = True,
        background: bool = False,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.solver = solver
        self.standardize = standardize
        self.whiten = whiten
        self.ddof = ddof
        self.refresh_every = refresh_every
        self.warmup = warmup
        self.half_life = half_life
        self.window = window
        self.align = align
        self.features = features
        self.absent = absent
        self.center = center
        self.background = background
        params = self._get_params()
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
        elif x or model_of(self._model).started:
            _started(self._model, x).learn_one(x)

    def transform_one(self, x: dict[Any, Any]) -> dict[Any, Any]:
        if not self._is_fitted():
            return dict.fromkeys(range(self._first_width()), 0.0)
        if self._growing:
            return dict(enumerate(self._growing.transform_one(x).tolist()))
        scores: dict[Any, Any] = self._model.transform_one(x)
        return scores

    def learn_many(self, X: Any) -> None:
        if self._growing:
            self._growing.learn_many(X)
            return
        model = _started(self._model, frames.names(X) or ())
        model.learner.learn(_rows(model, X))

    def transform_many(self, X: Any) -> Any:
        if not self._is_fitted():
            scores = np.zeros((len(X), self._first_width()))
        elif self._growing:
            scores = self._growing.transform_many(X)
        else:
            model = model_of(self._model)
            scores = model.project(_rows(model, X))
        return frames.like(X, scores, range(scores.shape[1]))

    def _is_fitted(self) -> bool:
        return bool(model_of(self._model).n_samples or self.model.n_samples_seen_)

    def _first_width(self) -> int:
        wanted = model_of(self._model).options.n_components
        return wanted if isinstance(wanted, int) else 1


def _seconds(time: Any) -> float:
    """Checked now, so that a bad time is refused with its own row."""
    seconds = seconds_of([time], 1)
    assert seconds is not None
    return float(seconds[0])


class PCAAnomalyDetector(base.AnomalyDetector):
    """A standardized `Monitor`, held as `monitor`. A score above 1 is an alarm.

    Scores are 0 during the warm-up. After it, a row that has none of the features is refused.
    River lets features come and go, so learning such a row only leaves it out. `t` is a row's
    time, in seconds or as a datetime. Rows that have one are a series.

    >>> detector = PCAAnomalyDetector()
    >>> for a, noise in np.random.default_rng(0).normal(size=(500, 2)):
    ...     detector.learn_one({"a": a, "b": a + noise / 100})
    >>> detector.score_one({"a": 1, "b": 1}) < 1 < detector.score_one({"a": 1, "b": -1})
    True
    """

    def __init__(
        self,
        n_components: int | float | None = 0.95,
        method: Method = "auto",
        refresh_every: int | None = None,
        warmup: int | None = None,
        half_life: float | None = None,
        window: int | None = None,
        features: tuple[Hashable, ...] | None = None,
        false_alarm_rate: float = Policy.false_alarm_rate,
        limits: Limits = Policy.limits,
        learn: Learn = Policy.learn,
        smoothing: float | None = Policy.smoothing,
        accept_after: int = Policy.accept_after,
        accept_minutes: float = Policy.accept_minutes,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.refresh_every = refresh_every
        self.warmup = warmup
        self.half_life = half_life
        self.window = window
        self.features = features
        self.false_alarm_rate = false_alarm_rate
        self.limits = limits
        self.learn = learn
        self.smoothing = smoothing
        self.accept_after = accept_after
        self.accept_minutes = accept_minutes
        params = self._get_params()
        policy = {name: params.pop(name) for name in list(params) if hasattr(Policy, name)}
        self._monitor = Monitor(StreamingPCA(standardize=True, **params), **policy)
        # Rows wait here for as long as learning them could not change a score.
        self._waiting: list[bytes] = []
        self._times: list[float] = []
        self._most_waiting = 0
        self._features: Features | None = None
        self._judge: tuple[Features, Tracker, Reference] | None = None

    @property
    def monitor(self) -> Monitor:
        """Up to date with every row learned."""
        if self._waiting:
            rows = np.frombuffer(b"".join(self._waiting)).reshape(len(self._waiting), -1)
            times = self._times or None
            self._waiting = []
            self._times = []
            self._monitor.score_then_learn(rows, times)
        self._most_waiting = 0
        self._features = self._judge = None
        return self._monitor

    def learn_one(self, x: dict[Any, Any], t: Any = None) -> None:
        if not x and not model_of(self._monitor.pca).started:
            return
        features = self._features = self._features or _started(self._monitor.pca, x).features
        if (packed := features.pack_whole(x)) is None:
            packed = features.pack(x)
            if features.is_stranger(x):
                return
        if self._waiting and (t is None) == bool(self._times):
            _ = self.monitor  # rows with times and rows without cannot wait together
        if t is not None:
            self._times.append(_seconds(t))
        self._waiting.append(packed)
        if len(self._waiting) >= self._most_waiting:
            self._most_waiting = stream_of(self.monitor).rows_until_change

    def score_one(self, x: dict[Any, Any], t: Any = None) -> float:
        if t is not None:  # a row of a series is judged against those just before it
            warming_up = stream_of(self.monitor).trainer.phase is Phase.WARMING_UP
            return 0.0 if warming_up else float(self._monitor.score([x], [t]).anomaly[0])
        if not self._judge or self.smoothing:
            if stream_of(self._monitor).trainer.phase is Phase.WARMING_UP:
                return 0.0
            # A smoothed score goes on from the row before it, so no row may wait.
            stream = stream_of(self.monitor if self.smoothing else self._monitor)
            self._judge = stream.model.features, stream.tracker, stream.trainer.reference()
        features, tracker, reference = self._judge
        if (packed := features.pack_whole(x)) is not None:
            return tracker.judge_one(reference, np.frombuffer(packed), False)
        features.refuse_strangers(x)
        return tracker.judge_one(reference, np.frombuffer(features.pack(x)), True)

    def learn_many(self, X: Any, t: Any = None) -> None:
        names = frames.names(X) or ()
        model = _started(self._monitor.pca, names)
        rows = _rows(model, X)
        if not model.features.is_stranger(names):
            self.monitor.score_then_learn(rows, t)
