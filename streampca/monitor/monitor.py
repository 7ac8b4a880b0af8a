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
from streampca.core.learner import PROVISIONAL_GROWTH
from streampca.core.rows import Array, Rows, dense, spans
from streampca.core.storage import PathLike, State
from streampca.monitor.baseline import Baseline
from streampca.monitor.episodes import Episode
from streampca.monitor.limits import RECENT_BLOCKS, Limit, Sample, quantile, smoothed
from streampca.monitor.policy import Policy
from streampca.monitor.watch import Scores, Tally, Watch, judged

BLOCK_VALUES = 2**17
MAX_HELD_BYTES = 2**31
LOOK_AHEAD = 200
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
        self._parts: tuple[Baseline, Watch] | None = None
        self._warmup_rows = np.empty((0, 0))

    def parts(self, warming_up: bool = False) -> tuple[Baseline, Watch]:
        """Made once the model's columns are known, and anew if the model is fitted again."""
        learner, features = self.pca.learner, self.pca.features
        if not (learner and features):
            raise NotFittedError("the monitor has learned no rows yet")
        if not self._parts or self._parts[0].learner is not learner:
            if learner.n_samples and not (learner.warm or warming_up):
                learner.end_warmup()
            baseline = Baseline(learner, self.policy, linear=learner.width == features.width)
            self._parts = baseline, self.new_watch(self.tally)
            self._warmup_rows = np.empty((0, learner.width))
        return self._parts

    def new_watch(self, tally: Tally) -> Watch:
        learner, features = self.pca.learner, self.pca.features
        assert learner
        assert features
        held = max(learner.warmup, min(self.policy.accept_after, 2000))
        if 8 * held * learner.width > MAX_HELD_BYTES:
            raise SettingError(
                f"a monitor holds up to {held:,} rows, which at {learner.width:,} features is "
                "past its limit of 2 GiB: lower warmup and accept_after"
            )
        names = features.names or tuple(range(features.width))
        return Watch(self.policy, names, learner.width, held, tally)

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
        baseline, _ = self.parts()
        baseline.calibrate(self.pca.embed(sample.rows()), settled=True)
        return self

    def merge(self, other: "Monitor") -> Self:
        """Merges the models. The limit is kept where both have one for the same index."""
        if not (self.pca.n_samples_seen_ and other.pca.n_samples_seen_):
            self.pca.merge(other.pca)
            return self
        mine, theirs = self.parts()[0], other.parts()[0]
        alike = self._index(mine) == other._index(theirs) and not (mine.imputed or theirs.imputed)
        self.pca.merge(other.pca)
        self._parts = None
        if alike:
            both = sorted(mine.limit.recent + theirs.limit.recent)
            self.parts()[0].limit = Limit(both[:: -(-len(both) // RECENT_BLOCKS) or 1])
        return self

    def _index(self, baseline: Baseline) -> list[object]:
        return [baseline.scorer().kind, *(getattr(self.policy, name) for name in SETS_THE_LIMIT)]

    def calibrate(self, X: Any) -> Self:
        """Sets the limit from normal rows that the model has not learned."""
        baseline, _ = self.parts()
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
        baseline, watch = self.parts()
        scorer, level, parts = baseline.scorer(), watch.level, []
        limit, warming_up = baseline.limit.value(scorer), not baseline.learner.warm
        for block in self._blocks(self._rows(X)):
            measured = scorer.measure(block)
            index = smoothed(measured.distance, self.policy.smoothing, level)
            level, anomaly = float(index[-1]), index / limit
            anomaly = anomaly.clip(max=1) if warming_up else anomaly
            parts.append(
                judged(scorer, measured, anomaly, len(watch.episodes.names), warming_up)[0]
            )
        return Scores.joined(parts or [self._no_scores()])

    def explain(self, x: Any) -> list[tuple[Hashable, float]]:
        """Features and their shares of the blame for one row, largest first."""
        baseline, watch = self.parts()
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
            baseline, watch = self.parts()
            while start < rows.shape[0]:
                span = slice(start, start + self._stride(baseline, watch))
                block = dense(self.pca.embed(rows[span]))
                if learner.warm:
                    parts.append(
                        self._step(baseline, watch, block, None if times is None else times[span])
                    )
                else:
                    parts.append(self._warm_up(baseline, watch, block))
                start += len(parts[-1].alarm)
        return Scores.joined(parts or [self._no_scores()])

    @property
    def room(self) -> int:
        """How many more rows are sure to meet the same basis and the same limit."""
        baseline, watch = self.parts()
        learner = baseline.learner
        if not learner.warm:
            return learner.warmup - watch.seen
        return watch.room if self.policy.learn == "none" else min(watch.room, learner.room)

    def _stride(self, baseline: Baseline, watch: Watch) -> int:
        """How many rows to measure at once. The watch stops short of them where it must."""
        learner = baseline.learner
        if not learner.warm:
            return self.room
        if self.policy.learn == "none":
            return self._block_rows if baseline.limit.settled else watch.block_room
        # Withheld rows bring a refresh no nearer. Without looking past it, an outage could be
        # crossed a row at a time.
        return min(watch.block_room, learner.room + LOOK_AHEAD * watch.withholding)

    def _step(self, baseline: Baseline, watch: Watch, rows: Array, times: Array | None) -> Scores:
        scorer = baseline.scorer()
        frozen = self.policy.learn == "none"
        room = len(rows) if frozen else baseline.learner.room
        result, weights = watch.see(scorer, baseline.limit.value(scorer), rows, times, room)
        baseline.observe(watch.take_quantiles())
        if not frozen:
            baseline.learn(rows[: len(result.alarm)], weights)
        # Asked only where every stream stops, so that the cuts in the input do not matter.
        if watch.persists and watch.until_acceptance == self.policy.accept_after:
            baseline.accept(watch.run_rows)
            watch.accept()
        return result

    def _warm_up(self, baseline: Baseline, watch: Watch, rows: Array) -> Scores:
        """Warm-up rows are held, to leave out a wild one once there are more to judge by."""
        held = self._warmup_rows = np.concatenate([self._warmup_rows, rows])
        watch.seen, learner = len(held), baseline.learner
        last, warm = learner.last_basis, len(held) == learner.warmup
        if warm or len(rows) > 1 or not last or len(held) >= PROVISIONAL_GROWTH * last.n_samples:
            learned = baseline.restart(held, warm)[-len(rows) :]
        else:
            learned = np.ones(1, bool)
        if warm:
            self._warmup_rows = held[:0].copy()
        scorer = baseline.scorer()
        measured = scorer.measure(rows)
        anomaly = measured.distance / baseline.limit.value(scorer)
        anomaly = np.where(learned, anomaly.clip(max=1), anomaly)
        result, _ = judged(scorer, measured, anomaly, len(watch.episodes.names), warming_up=True)
        self.tally.add(result)
        return result

    def refresh(self) -> Self:
        """Solves now, so that the model reflects every row so far."""
        baseline, _ = self.parts()
        with baseline.learner.lock:
            if len(self._warmup_rows):
                baseline.restart(self._warmup_rows, warm=False)
            baseline.learner.refresh()
        return self

    # What has happened

    @property
    def watch(self) -> Watch | None:
        return self._parts[1] if self._parts else None

    @property
    def episodes_(self) -> list[Episode]:
        """The latest 100 sustained runs of alarms, oldest first."""
        return list(self.watch.episodes.recent) if self.watch else []

    @property
    def drift_(self) -> float:
        """The angle in degrees between the components and their subspace at the last baseline.

        Components count by their variance, so two faint ones that trade places do not read as 90.
        """
        return self._parts[0].drift() if self._parts else 0.0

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
            baseline, watch = self.parts()
            state |= {
                "baseline": baseline.state(),
                "watch": watch.state(),
                "held": self._warmup_rows,
            }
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
        baseline, watch = monitor.parts(warming_up=bool(len(held)))
        monitor._warmup_rows = held
        baseline.restore(saved["baseline"])
        watch.restore(saved["watch"])
        if any(changes.get(k, v) != v for k, v in saved["policy"].items() if k in SETS_THE_LIMIT):
            baseline.forget_limit()
            watch.block, watch.level = watch.block[:0], None
        return monitor

    def _rows(self, X: Any) -> Rows:
        return self.pca.admit(X)[1]

    def _blocks(self, rows: Rows) -> Iterator[Array]:
        pieces = spans(rows.shape[0], self._block_rows)
        return (dense(self.pca.embed(rows[span])) for span in pieces)

    @property
    def _block_rows(self) -> int:
        return max(BLOCK_VALUES // self.parts()[0].learner.width, 256)

    def _no_scores(self) -> Scores:
        basis = self.parts()[0].learner.last_basis
        scores, floats = np.empty((0, len(basis.variances) if basis else 0)), np.empty(0)
        flags, blame = np.empty(0, bool), np.empty((0, 0), int)
        return Scores(scores, floats, floats, floats, flags, blame, np.empty(0, int), flags)
