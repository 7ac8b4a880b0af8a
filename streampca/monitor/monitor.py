"""`Monitor`: scores each row against a streaming PCA before learning it."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from streampca.core import storage
from streampca.core.errors import DataError, SettingError
from streampca.core.estimator import StreamingPCA, face_of, model_of
from streampca.core.features import one_row
from streampca.core.rows import Array, Rows
from streampca.core.storage import PathLike
from streampca.monitor.episodes import Episode, Stamps
from streampca.monitor.limits import RECENT_BLOCKS, Limit, quantile, rate_of
from streampca.monitor.policy import SETS_THE_LIMIT, Learn, Limits, Policy
from streampca.monitor.results import NamedScores, described, named
from streampca.monitor.stream import LocalStream
from streampca.monitor.times import seconds_of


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
        limits: Limits = Policy.limits,
        learn: Learn = Policy.learn,
        smoothing: float | None = Policy.smoothing,
        accept_after: int = Policy.accept_after,
        accept_minutes: float = Policy.accept_minutes,
    ) -> None:
        self.pca = StreamingPCA(standardize=True) if pca is None else pca
        policy = Policy(false_alarm_rate, limits, learn, smoothing, accept_after, accept_minutes)
        self._last_stream = LocalStream(model_of(self.pca), policy)

    def __repr__(self) -> str:
        return described(self._stream, self.pca)

    @property
    def _stream(self) -> LocalStream:
        """Fitting `pca` again gives it a new model, which starts a new stream."""
        if self._last_stream.model is not model_of(self.pca):
            self._start_again()
        return self._last_stream

    def _start_again(self) -> None:
        last = self._last_stream
        self._last_stream = LocalStream(model_of(self.pca), last.policy, last.tracker.tally)

    # Batches

    def fit(self, X: Any, times: Any = None) -> Self:
        """Starts again, learns every row, and sets the limit on held-out contiguous folds."""
        model = model_of(self.pca).emptied()
        rows = model.admit(X)[0]
        stamps = Stamps(seconds_of(times, rows.shape[0]))
        self.pca.fit(X)
        self._stream.sample(rows, stamps)
        self._stream.end_fit()
        return self

    def merge(self, other: "Monitor") -> Self:
        """Merges the models. The limit is kept where both have one for the same index."""
        if not (self.pca.n_samples_seen_ and other.pca.n_samples_seen_):
            self.pca.merge(other.pca)
            return self
        mine = self._stream.trainer
        theirs = other._stream.trainer
        alike = self._index() == other._index() and not (
            mine.maker.estimator or theirs.maker.estimator
        )
        self.pca.merge(other.pca)
        self._start_again()
        if alike:
            self._stream.trainer.set_limit(mine.limit.merged(theirs.limit))
        return self

    def _index(self) -> list[object]:
        """What the limit belongs to."""
        trainer = self._stream.trainer
        return [trainer.scorer().kind, *(getattr(trainer.policy, n) for n in SETS_THE_LIMIT)]

    def calibrate(self, X: Any, times: Any = None) -> Self:
        """Sets the limit from normal rows that the model has not learned."""
        stream = self._stream
        rows = self._rows(X)
        if stream.policy.limits == "theory":
            raise SettingError('calibrate cannot go with limits="theory", which no rows move')
        indices: dict[int, list[Array]] = {}
        for judged in stream.judged(rows, seconds_of(times, rows.shape[0])):
            for view, seen in judged.seen.items():
                indices.setdefault(view, []).append(seen.index)
        if not indices:
            raise DataError("there are no rows to calibrate on")
        for view, parts in indices.items():
            rate = rate_of(view, indices, stream.policy.false_alarm_rate)
            limit = quantile(np.concatenate(parts), rate)
            stream.trainer.set_limit(Limit([limit] * RECENT_BLOCKS), view)
        return self

    def score(self, X: Any, times: Any = None) -> NamedScores:
        """Scores rows as if they came after the stream's last, and changes nothing."""
        rows = self._rows(X)
        result = self._stream.score(rows, seconds_of(times, rows.shape[0]))
        return named(result, self._stream.model.names, X)

    def explain(self, x: Any) -> list[tuple[Hashable, float]]:
        """Features and their shares of the blame for one row, largest first."""
        judged = next(self._stream.judged(self._rows(one_row(x))))
        names = judged.reference.names
        blame = judged.contributions(np.array([0]))[0]
        shares = blame / (blame.sum() or 1.0)
        return [(names[j], float(shares[j])) for j in np.argsort(-shares, kind="stable")]

    def _rows(self, X: Any) -> Rows:
        model = self._stream.model
        model.features.refuse_strangers(X)
        return model.rows(X)

    # Streams

    def score_then_learn(self, X: Any, times: Any = None) -> NamedScores:
        """Scores each row on what came before it. `times` are seconds or datetimes."""
        stream = self._stream
        if stream.policy.learn == "none" and not stream.model.n_samples:
            raise SettingError('learn="none" needs a model that has already learned')
        rows = self._rows(X) if stream.model.started else stream.model.admit(X)[0]
        stamps = Stamps(seconds_of(times, rows.shape[0]))
        with stream.model.threads():
            result = stream.run(rows, stamps)
        stream.tracker.take_events()  # `episodes_` has the same facts
        return named(result, stream.model.names, X)

    def judge(self, episode: Episode | int, verdict: str) -> Self:
        """Takes a person's verdict on one of `episodes_`, which may be given by its `start`.

        "normal" ends it, and its like raises no alarm again. "fault" keeps it from ever being
        accepted, or undoes its acceptance.
        """
        self._stream.judge(episode.start if isinstance(episode, Episode) else episode, verdict)
        return self

    def refresh(self) -> Self:
        """Solves now, so that the model reflects every row so far."""
        self._stream.trainer.refresh()
        return self

    # What has happened

    @property
    def episodes_(self) -> list[Episode]:
        """The latest 100 episodes, in the order in which they opened."""
        return list(self._stream.tracker.episodes.recent)

    @property
    def drift_(self) -> float:
        """The angle in degrees between the components and their subspace at the last baseline.

        Components count by their variance, so two faint ones that trade places do not read as 90.
        """
        return self._stream.trainer.drift()

    @property
    def moved_(self) -> list[Hashable]:
        """Features that were constant when a row showed them moving."""
        return self._stream.tracker.moved_names()

    # Saving

    def save(self, path: PathLike) -> None:
        """Writes the model, its limit and its episodes. `StreamingPCA.load` opens the file too."""
        with self._stream.model.locked():
            storage.save(self._stream.state(), path)

    @classmethod
    def load(cls, path: PathLike, **changes: Any) -> Self:
        """Opens a monitor's file or a plain model's. `changes` replace the saved options."""
        from streampca.monitor import stored

        Policy(**changes)
        stream = storage.load(path, stored.Saved, lambda s: LocalStream.restore(s, **changes))
        monitor = cls(face_of(stream.model))
        monitor._last_stream = stream
        return monitor


def stream_of(monitor: Monitor) -> LocalStream:
    """For the other layers, which work on checked rows."""
    return monitor._stream
