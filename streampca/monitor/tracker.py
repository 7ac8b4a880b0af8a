"""The only code that judges rows: their alarms, their episodes, and what of them to learn.

A tracker follows one ordered stream of rows. It holds no model, and is handed a reference.
"""

import logging
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.features import listed
from streampca.core.rows import Array, of_weight
from streampca.core.schedule import Phase
from streampca.core.storage import State
from streampca.monitor.episodes import BLAMED, Episodes, Stamps, most_to_blame
from streampca.monitor.limits import quantile, smoothed
from streampca.monitor.policy import Policy
from streampca.monitor.reference import Reference, ordinary
from streampca.monitor.scorer import Measured, Scorer
from streampca.monitor.scores import Scores, Tally

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

# An alarmed row is learned with no more pull than a row this many times over the limit.
MOST_PULL = 10.0
# An episode's rows count toward the limit as no more than this many times over it.
MOST_LIFT = 3.0
# A constant column has no scale to judge a jump by, so a huge one is believed only when it repeats.
MOVES_TO_BELIEVE = 3


class Update(NamedTuple):
    """What a trainer is to learn from one step."""

    rows: Array
    weights: Array | None  # all above zero; None is 1 for each
    quantiles: list[float]  # of the blocks of scores that the step finished


class Tracker:
    """Holds what depends on the order of a stream's rows."""

    def __init__(self, policy: Policy, tally: Tally) -> None:
        self.policy = policy
        self.tally = tally
        self.episodes = Episodes(policy.gap)
        self.names: tuple[Hashable, ...] = ()
        self.seen = 0
        self._level: float | None = None  # the last smoothed index
        self._block = np.empty(0)  # the scores of the block now filling
        self._run_rows = np.empty((0, 0))  # the latest rows of the run of alarms
        self._moved = np.zeros(0)  # in how many rows each column has left its constant value
        self._jumps = np.zeros(0)  # in how many it has done so absurdly

    def judge(self, reference: Reference, blocks: Iterable[Array]) -> list[Scores]:
        """Scores blocks of rows, and changes nothing. Smoothing goes on from the last step."""
        level = self._level
        parts = []
        for rows in blocks:
            measured = reference.scorer.measure(rows)
            index = smoothed(measured.distance, self.policy.smoothing, level)
            level = float(index[-1])
            parts.append(_verdict(reference, rows, measured, index)[0])
        return parts

    def judge_one(self, reference: Reference, row: Array, has_holes: bool) -> float:
        """The anomaly figure alone, of one row after the warm-up. It is many times quicker."""
        if self.policy.smoothing:
            return float(self.judge(reference, [row[None]])[0].anomaly[0])
        scorer = reference.scorer
        index = scorer.distance_of_holed(row) if has_holes else scorer.distance_of_whole(row)
        return index / reference.limit

    def warm_up(self, reference: Reference, rows: Array) -> Scores:
        """Scores rows that the reference has learned, which start no episode and move no limit."""
        measured = reference.scorer.measure(rows)
        result, _ = _verdict(reference, rows, measured, measured.distance)
        self.tally.add(result)
        return result

    def step(
        self, reference: Reference, rows: Array, stamps: Stamps, most_learned: int
    ) -> tuple[Scores, Update]:
        """Scores the first of `rows`, and says what to learn from them.

        It stops before more than `most_learned` could be learned, and at any row where a shift
        could be accepted. So it may score fewer rows than it was given.
        """
        if reference.names is not self.names:
            self.follow(reference)
        limit = reference.limit
        measured = reference.scorer.measure(rows)
        index = smoothed(measured.distance, self.policy.smoothing, self._level)
        stop = self._reach(index / limit > 1, most_learned)
        if stop < len(rows):
            rows = rows[:stop]
            index = index[:stop]
            measured = measured.head(stop)
        self._level = float(index[-1]) if self.policy.smoothing else None
        result, contributions = _verdict(reference, rows, measured, index)
        in_episode = self._count_alarms(result, stamps, contributions)
        counted = index
        if len(in_episode):
            counted = index.copy()
            counted[in_episode] = np.minimum(index[in_episode], MOST_LIFT * limit)
        quantiles = self._fill_block(counted)
        doubted = self._doubted(reference.scorer, measured.moved)
        if self.policy.learn != "normal":
            return result, Update(
                rows[:0] if self.policy.learn == "none" else rows, None, quantiles
            )
        self._hold(rows, reference.held_rows)
        if not (len(in_episode) or doubted or measured.distance.max() > MOST_PULL * limit):
            return result, Update(rows, None, quantiles)
        weights = MOST_PULL / np.maximum(measured.distance / limit, MOST_PULL)
        weights[in_episode] = 0
        weights[doubted] = 0
        self.tally.withheld += len(weights) - int(np.count_nonzero(weights))
        return result, Update(*of_weight(rows, weights), quantiles)

    def follow(self, reference: Reference) -> None:
        """Takes up the reference's columns."""
        width = len(reference.scorer.basis.var)
        if self.names and width == len(reference.names):  # a kernel's columns never change
            change = ColumnChange.by_name(self.names, reference.names)
            self._run_rows = change.rows(self._run_rows)
            self._moved = change.take(self._moved)
            self._jumps = change.take(self._jumps)
            self.episodes.change_columns(change)
        elif len(self._moved) != width:
            self._run_rows = np.empty((0, width))
            self._moved = np.zeros(width)
            self._jumps = np.zeros(width)
        self.names = reference.names

    def _reach(self, alarm: Array, most_learned: int) -> int:
        if self.policy.learn != "normal":
            return most_learned
        withheld = int(np.argmin(np.append(alarm, False))) if self.withholding else 0
        return min(withheld + most_learned, self._earliest_acceptance(alarm))

    def _earliest_acceptance(self, alarm: Array) -> int:
        """A run needs an alarm every `gap` rows, so a few cannot make it last."""
        if len(alarm) <= self.rows_until_acceptance:
            return len(alarm)
        wait = self.policy.accept_after
        needed = max(wait // (self.policy.gap + 1), 1)
        run = self.episodes.run
        if run and run.alarms + np.count_nonzero(alarm[: self.rows_until_acceptance]) >= needed:
            return self.rows_until_acceptance
        alarmed = np.flatnonzero(alarm)
        lasts = alarmed[needed - 1 :]
        dense = np.flatnonzero(lasts - alarmed[: len(lasts)] <= needed * self.policy.gap)
        return int(alarmed[dense[0]]) + wait if len(dense) else len(alarm)

    def _count_alarms(self, result: Scores, stamps: Stamps, contributions: Array) -> Array:
        """Gives the rows that are alarms within an episode."""
        alarmed = result.alarm.nonzero()[0]
        opened = self.episodes.total
        if len(alarmed):
            alarms = self.seen + alarmed, stamps.take(alarmed), result.anomaly[alarmed]
            alarmed = alarmed[self.episodes.add(*alarms, contributions, self.names)]
        self.seen += len(result.alarm)
        self.episodes.advance(self.seen)
        self.tally.add(result, self.episodes.total - opened)
        return alarmed

    def _fill_block(self, index: Array) -> list[float]:
        size = self.policy.block_rows
        quantiles = []
        self._block = np.concatenate([self._block, index])
        while len(self._block) >= size:
            quantiles.append(quantile(self._block[:size], self.policy.false_alarm_rate))
            self._block = self._block[size:]
        return quantiles

    def _doubted(self, scorer: Scorer, moved: Array | None) -> list[np.intp]:
        """Reports constant columns that move, and gives the rows in which they jump absurdly."""
        if moved is None or not moved.any():
            return []
        rounding = np.spacing(np.abs(scorer.mean.origin[scorer.constant])) * 4
        before = set(self.moved_names())
        self._moved[scorer.constant] += (np.abs(moved) > rounding).sum(axis=0)
        if started := [name for name in self.moved_names() if name not in before]:
            log.warning(
                f"{listed(started)} was constant and has started moving: not scored until learned"
            )
        absurd = scorer.absurd_moves(moved)
        jumps = self._jumps[scorer.constant] + absurd.cumsum(axis=0)
        self._jumps[scorer.constant] = jumps[-1]
        return list(np.flatnonzero((absurd & (jumps < MOVES_TO_BELIEVE)).any(axis=1)))

    def moved_names(self) -> list[Hashable]:
        names = self.names
        return [names[column] for column in np.flatnonzero(self._moved[-len(names) :])]

    def _hold(self, rows: Array, most: int) -> None:
        run = self.episodes.run
        length = min(self.seen - run.start, most) if run else 0
        if length or len(self._run_rows):
            joined = np.concatenate([self._run_rows, rows[max(len(rows) - length, 0) :]])
            self._run_rows = joined[len(joined) - length :]

    @property
    def withholding(self) -> bool:
        return self.policy.learn == "normal" and self.episodes.current is not None

    @property
    def rows_until_block_ends(self) -> int:
        return self.policy.block_rows - len(self._block)

    @property
    def rows_until_acceptance(self) -> int:
        """A shift is accepted only at a multiple of `accept_after` rows into its episode."""
        wait = self.policy.accept_after
        run = self.episodes.run
        return wait - (self.seen - run.start) % wait if run else wait

    def lasting_shift(self) -> Array | None:
        """The latest rows of the episode, if it has just lasted long enough to be accepted."""
        episode = self.episodes.current
        if not (episode and self.withholding):
            return None
        if self.rows_until_acceptance < self.policy.accept_after:
            return None
        if episode.start_time is None or episode.last_time is None:
            return self._run_rows
        lasted = episode.last_time - episode.start_time >= 60 * self.policy.accept_minutes
        return self._run_rows if lasted else None

    def accept(self) -> None:
        self.episodes.close(accepted=True)
        self.tally.baselines += 1
        self._level = None
        self._run_rows = self._run_rows[:0].copy()

    def forget_scores(self) -> None:
        """For when the index or its rate has changed, so that earlier scores do not compare."""
        self._block = self._block[:0]
        self._level = None

    def state(self) -> State:
        return {
            "seen": self.seen,
            "level": self._level,
            "episodes": self.episodes.state(),
            "block": self._block,
            "run_rows": self._run_rows,
            "moved": self._moved,
            "jumps": self._jumps,
        }

    def restore(self, state: "stored.Tracker", names: tuple[Hashable, ...]) -> None:
        self.names = names if len(state.moved) else ()
        self.seen = state.seen
        self._level = state.level or None
        self._block = state.block[-(self.policy.block_rows - 1) :]
        self._run_rows = state.run_rows
        self._moved = state.moved
        self._jumps = state.jumps
        self.episodes.restore(state.episodes)


def _verdict(
    reference: Reference, rows: Array, measured: Measured, index: Array
) -> tuple[Scores, Array]:
    """The scores, and each input's contribution to each alarmed row."""
    anomaly = index / reference.limit
    warming_up = reference.phase is Phase.WARMING_UP
    if warming_up:  # the limit cannot be trusted yet, so only a wild value alarms
        anomaly = np.where(ordinary(rows, reference.bounds), anomaly.clip(max=1), anomaly)
    alarm = anomaly > 1
    inputs = len(reference.names)
    contributions = np.empty((0, inputs))
    blame = np.full((len(rows), min(inputs, BLAMED)), -1)
    alarmed = alarm.nonzero()[0]
    if len(alarmed):
        contributions = reference.scorer.contributions(measured, alarmed)[:, -inputs:]
        blame[alarmed] = most_to_blame(contributions)
    labels = np.full(len(rows), reference.scorer.basis.id), np.full(len(rows), warming_up)
    return Scores(*measured[:3], anomaly, alarm, blame, *labels), contributions
