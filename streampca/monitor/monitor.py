"""`Monitor`: scores each row against a streaming PCA before learning it."""

from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from streampca.core import storage
from streampca.core.errors import DataError, ModelFileError, NotFittedError, SettingError
from streampca.core.estimator import StreamingPCA
from streampca.core.features import one_row
from streampca.core.rows import Array, Rows, dense, spans, take
from streampca.core.storage import PathLike, State
from streampca.monitor.baseline import Baseline
from streampca.monitor.episodes import Episode
from streampca.monitor.limits import RECENT_BLOCKS, Limit, Sample, quantile, smoothed
from streampca.monitor.policy import Policy
from streampca.monitor.stream import Stream
from streampca.monitor.watch import Scores, Tally, Watch, judged

SETS_THE_LIMIT = ("false_alarm_rate", "limits", "smoothing")


class Monitor:
    """Raises an alarm on rows that do not fit, and says which features are to blame.

    Args:
        pca: The model, new or fitted. The default is `StreamingPCA(standardize=True)`.
        false_alarm_rate: The share of normal rows that may alarm.
        limits: "calibrated" sets the limit from scores. "theory" uses the textbook limits, which
            suit a stream that is often anomalous.
        learn: What a stream learns. "normal" withholds sustained runs of alarms; "all"; "none".
        smoothing: The newest row's weight in a moving average of the anomaly figure, above 0 and
            at most 1. It finds faint lasting faults, and blurs brief ones.
        accept_after: Under "normal", an episode this many rows long becomes normal: its rows
            are learned, and the past loses as much weight as it takes to quiet them.
        accept_minutes: Where rows come with times, it must also have lasted this long.

    >>> a, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> monitor = Monitor().fit(np.c_[a, a + noise / 100])
    >>> monitor.score([[1, 1], [1, -1]]).alarm
    array([False,  True])
    """

    def __init__(
        self,
        pca: StreamingPCA | None = None,
        *,
        false_alarm_rate: float = Policy.false_alarm_rate,
        limits: str = Policy.limits,
        learn: str = Policy.learn,
        smoothing: float | None = Policy.smoothing,
        accept_after: int = Policy.accept_after,
        accept_minutes: float = Policy.accept_minutes,
    ) -> None:
        self.pca = StreamingPCA(standardize=True) if pca is None else pca
        self.policy = Policy(
            false_alarm_rate, limits, learn, smoothing, accept_after, accept_minutes
        )
        self.tally = Tally()
        self._stream: Stream | None = None

    @property
    def stream(self) -> Stream:
        """Made once the model's columns are known, and anew if the model is fitted again."""
        if self._stream and self._stream.learner is self.pca.learner:
            return self._stream
        return self._start(warming_up=False)

    def _start(self, warming_up: bool) -> Stream:
        learner, features = self.pca.learner, self.pca.features
        if not (learner and features):
            raise NotFittedError("the monitor has learned no rows yet")
        if learner.n_samples and not (learner.warm or warming_up):
            learner.end_warmup()
        baseline = Baseline(learner, self.policy, linear=learner.width == features.width)
        names = features.names or tuple(range(features.width))
        self._stream = Stream(baseline, Watch(self.policy, names, learner, self.tally))
        return self._stream

    @property
    def baseline(self) -> Baseline:
        return self.stream.baseline

    # Batches

    def fit(self, X: Any) -> Self:
        """Starts again, learns every row, and sets the limit on held-out contiguous folds."""
        self.pca.fit(X)
        rows = self._rows(X)
        sample = Sample(rows.shape[1])
        sample.add(rows)
        return self.settle(sample)

    def settle(self, sample: Sample) -> Self:
        """The end of `fit`, for a model that was taught in batches, of which `sample` was taken."""
        self.baseline.calibrate(self.pca.embed(sample.rows()), settled=True)
        return self

    def merge(self, other: "Monitor") -> Self:
        """Merges the models. The limit is kept where both have one for the same index."""
        if not (self.pca.n_samples_seen_ and other.pca.n_samples_seen_):
            self.pca.merge(other.pca)
            return self
        mine, theirs = self.baseline, other.baseline
        alike = self._index() == other._index() and not (mine.imputed or theirs.imputed)
        self.pca.merge(other.pca)
        self._stream = None
        if alike:
            self.baseline.limit = mine.limit.merged(theirs.limit)
        return self

    def _index(self) -> list[object]:
        """What the limit belongs to."""
        return [self.baseline.scorer().kind, *(getattr(self.policy, n) for n in SETS_THE_LIMIT)]

    def calibrate(self, X: Any) -> Self:
        """Sets the limit from normal rows that the model has not learned."""
        baseline = self.baseline
        if self.policy.limits == "theory":
            raise SettingError('calibrate cannot go with limits="theory", which no rows move')
        blocks = [baseline.scorer().measure(b).distance for b in self._blocks(self._rows(X))]
        if not blocks:
            raise DataError("there are no rows to calibrate on")
        index = smoothed(np.concatenate(blocks), self.policy.smoothing, None)
        baseline.limit = Limit([quantile(index, self.policy.false_alarm_rate)] * RECENT_BLOCKS)
        return self

    def score(self, X: Any) -> Scores:
        """Scores rows, and changes nothing. Smoothing continues from the stream's last row."""
        baseline, watch = self.baseline, self.stream.watch
        scorer, level, parts = baseline.scorer(), watch.level, []
        limit, warming_up = baseline.limit.value(scorer), not baseline.learner.warm
        for block in self._blocks(self._rows(X)):
            measured = scorer.measure(block)
            index = smoothed(measured.distance, self.policy.smoothing, level)
            level, anomaly = float(index[-1]), index / limit
            anomaly = anomaly.clip(max=1) if warming_up else anomaly
            result, _ = judged(scorer, measured, anomaly, len(watch.episodes.names), warming_up)
            parts.append(result)
        return self._joined(parts)

    def explain(self, x: Any) -> list[tuple[Hashable, float]]:
        """Features and their shares of the blame for one row, largest first."""
        baseline, watch = self.baseline, self.stream.watch
        scorer, names = baseline.scorer(), watch.episodes.names
        measured = scorer.measure(next(self._blocks(self._rows(one_row(x)))))
        blame = scorer.contributions(measured, np.array([0]))[0, -len(names) :]
        shares = blame / (blame.sum() or 1.0)
        return [(names[j], float(shares[j])) for j in np.argsort(-shares, kind="stable")]

    # Streams

    def score_then_learn(self, X: Any, times: Any = None) -> Scores:
        """Scores each row on what came before it. `times` are the rows' own, in seconds."""
        if self.policy.learn == "none" and not self.pca.n_samples_seen_:
            raise SettingError('learn="none" needs a model that has already learned')
        learner, rows, _ = self.pca.admit(X)
        if times is not None and (times := np.asarray(times, float)).shape != rows.shape[:1]:
            raise DataError(f"times has shape {times.shape}, for {rows.shape[0]} rows")
        start, parts = 0, []
        with learner.lock, self.pca.threads():
            stream = self.stream
            while start < rows.shape[0]:
                span = slice(start, start + stream.stride)
                parts.append(stream.step(dense(self.pca.embed(rows[span])), take(times, span)))
                start += len(parts[-1].alarm)
        return self._joined(parts)

    def refresh(self) -> Self:
        """Solves now, so that the model reflects every row so far."""
        self.stream.refresh()
        return self

    # What has happened

    @property
    def watch(self) -> Watch | None:
        return self._stream.watch if self._stream else None

    @property
    def episodes_(self) -> list[Episode]:
        """The latest 100 sustained runs of alarms, oldest first."""
        return list(self.watch.episodes.recent) if self.watch else []

    @property
    def drift_(self) -> float:
        """The angle in degrees between the components and their subspace at the last baseline.

        Components count by their variance, so two faint ones that trade places do not read as 90.
        """
        return self._stream.baseline.drift() if self._stream else 0.0

    @property
    def moved_(self) -> list[Hashable]:
        """Features that were constant, and so not scored, when a row showed them moving."""
        return self.watch.moved_names() if self.watch else []

    # Saving

    def save(self, path: PathLike) -> None:
        """Writes the model, its limit and its episodes. `StreamingPCA.load` opens the file too."""
        with self.pca.learner.lock if self.pca.learner else nullcontext():
            storage.save(self.state(), path)

    @classmethod
    def load(cls, path: PathLike, **changes: Any) -> Self:
        """Opens a monitor's file or a plain model's. `changes` replace the saved options."""
        Policy(**changes)
        return storage.load(path, lambda state: cls.restore(state, **changes))

    def state(self) -> State:
        state: State = {"policy": asdict(self.policy)}
        if self.pca.learner:
            state["baseline"], state["watch"] = self.baseline.state(), self.stream.watch.state()
            state["held"] = self.stream.warmup_rows
        return {"model": self.pca.state(), "monitor": state}

    @classmethod
    def restore(cls, state: State, **changes: Any) -> Self:
        saved = state.get("monitor", {"policy": {}})
        monitor = cls(StreamingPCA.restore(state["model"]), **saved["policy"] | changes)
        if "baseline" not in saved:
            return monitor
        learner = monitor.pca.learner
        if not learner:
            raise ModelFileError("damaged: it has a monitor's state and no model's")
        held = storage.array(saved, "held", None, learner.width, holes=True)
        held = held[:0] if monitor.policy.learn == "none" else held  # its warm-up is over
        stream = monitor._start(warming_up=bool(len(held)))
        baseline, watch, stream.warmup_rows = stream.baseline, stream.watch, held
        baseline.restore(saved["baseline"])
        watch.restore(saved["watch"])
        if any(changes.get(k, v) != v for k, v in saved["policy"].items() if k in SETS_THE_LIMIT):
            baseline.forget_limit()
            watch.block, watch.level = watch.block[:0], None
        return monitor

    def _rows(self, X: Any) -> Rows:
        return self.pca.admit(X)[1]

    def _blocks(self, rows: Rows) -> Iterator[Array]:
        pieces = spans(rows.shape[0], self.stream.block_rows)
        return (dense(self.pca.embed(rows[span])) for span in pieces)

    def _joined(self, parts: list[Scores]) -> Scores:
        if parts:
            return Scores.joined(parts)
        basis = self.stream.learner.last_basis
        return Scores.none(len(basis.variances) if basis else 0)
