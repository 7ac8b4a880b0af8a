"""The only code that judges rows: their alarms, their episodes, and what of them to learn.

A tracker follows one ordered stream of rows. It holds no model, and is handed a reference.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array, of_weight, take
from streampca.core.storage import State
from streampca.monitor.constants import Moves
from streampca.monitor.episodes import Episode, Episodes, Stamps
from streampca.monitor.evidence import Evidence, Weighed
from streampca.monitor.judging import MOST_PULL, Judged, Trail, judge, lingering
from streampca.monitor.limits import Block
from streampca.monitor.policy import Policy
from streampca.monitor.recurrence import Deviations
from streampca.monitor.reference import Reference
from streampca.monitor.resolution import Resolution
from streampca.monitor.scores import Scores, Tally
from streampca.monitor.sensors import MOST_SENSORS, Sensors
from streampca.monitor.series import SeriesRows
from streampca.monitor.shifts import Shift, Shifts
from streampca.monitor.silence import Silence

if TYPE_CHECKING:
    from streampca.monitor import stored

# The rows just after an episode's alarm are withheld with it, or a faint fault would be learned.
SHADOW_ROWS = 3


class Update(NamedTuple):
    """What a trainer is to learn from one step."""

    rows: Array
    weights: Array | None  # all above zero; None is 1 for each
    quantiles: list[tuple[int, float]]  # by view, of the blocks of scores that the step finished
    series: SeriesRows | None = None
    resolution: Resolution | None = None


class Tracker:
    """Holds what depends on the order of a stream's rows."""

    def __init__(self, policy: Policy, tally: Tally) -> None:
        self.policy = policy
        self.tally = tally
        self.episodes = Episodes()
        self.names: tuple[Hashable, ...] = ()
        self.seen = 0
        self.deviations = Deviations()
        self.evidence = Evidence(policy, self.episodes, self.deviations)
        self._trail = Trail()
        self._block = Block(policy)
        self._moves = Moves(0)
        self.sensors: Sensors | None = None
        self.shifts = Shifts(policy)
        self._silence = Silence(self.episodes)
        self._shadow_ends = 0  # the first row that may be learned again

    # Scoring, which changes nothing

    def judge(
        self, reference: Reference, blocks: Iterable[tuple[Array, Array | None]]
    ) -> Iterator[Judged]:
        """Judges blocks of rows, each with its times, as if they came next."""
        trail = self._trail
        for rows, times in blocks:
            judged = judge(reference, rows, times, trail)
            trail = judged.trail
            yield judged

    def judge_one(self, reference: Reference, row: Array, has_holes: bool) -> float:
        """The anomaly figure alone, of one untimed row after the warm-up."""
        if self.policy.smoothing or reference.offsets is not None or reference.fitted:
            return float(judge(reference, row[None], None, self._trail).anomaly[0])
        anomaly = reference.scorer.index_of_one(row, has_holes) / reference.limit
        if reference.former and reference.shift_is_recent:
            return max(anomaly, lingering(self.judge_one(reference.former, row, has_holes)))
        return anomaly

    # Steps

    def warm_up(self, reference: Reference, rows: Array, stamps: Stamps) -> Scores:
        """Scores rows that the reference has learned, which start no episode and move no limit."""
        if stamps.times is not None:
            self._trail = Trail(self._trail.clock.read(stamps.times)[0])
        result = judge(reference, rows, None, Trail()).scores()
        self.seen += len(rows)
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
        times = stamps.times
        judged = judge(reference, rows, times, self._trail)
        stamps = Stamps(judged.times, stamps.positions, stamps.unit)
        self._silence.end(self.seen, stamps.time(0))
        weighed = self.evidence.weigh(judged, stamps, self.seen, self._reach(judged, most_learned))
        if weighed.stop < len(rows):
            judged = judge(
                reference, rows[: weighed.stop], take(times, slice(weighed.stop)), self._trail
            )
        self.shifts.try_former(judged, self.seen)
        update = self._update(judged, weighed)
        self._trail = judged.trail
        result = judged.scores(self.settle(weighed.stop))
        self.tally.add(result)
        return result, update

    def follow(self, reference: Reference) -> None:
        """Takes up the reference's columns."""
        width = len(reference.scorer.basis.var)
        names = reference.names
        if self.names and names != self.names and width == len(names):
            self._change_columns(ColumnChange.by_name(self.names, names))
            self.episodes.follow(names, self.seen)
            self.settle()
        if len(self._moves.counts) != width:
            self._moves = Moves(width)
        if not self.sensors and len(names) <= MOST_SENSORS:
            self.sensors = Sensors(len(names), self.episodes)
        self.names = names

    def _change_columns(self, change: ColumnChange) -> None:
        self._moves.change_columns(change)
        self.evidence.forget_onset()
        self.deviations.change_columns(change)
        self._block.forget_views()
        self._trail = self._trail._replace(recent=None)
        self.shifts.change_columns(change)
        if self.sensors:
            self.sensors.change_columns(change)

    def prime(self, reference: Reference, rows: Array) -> None:
        """Learns how the features rest from rows that were fitted."""
        self.follow(reference)
        if self.sensors:
            self.sensors.prime(rows)

    def _reach(self, judged: Judged, most_learned: int) -> int:
        """The most rows that a step may take."""
        count = len(judged.rows)
        # The alarms that go on from a withheld row are withheld too, and bring no refresh nearer.
        unbroken = self._shadow_ends == self.seen + SHADOW_ROWS
        if count > most_learned and unbroken and self.withholding:
            alarmed = judged.anomaly > judged.reference.doubt
            most_learned += int(np.argmin(np.append(alarmed, False)))
        return self.shifts.within_trial(min(count, most_learned), self.seen)

    def _update(self, judged: Judged, weighed: Weighed) -> Update:
        reference = judged.reference
        rows = judged.rows
        quantiles = self._block.add(judged.indices, reference.limit_of, weighed.within)
        moved = judged.measured.moved
        doubted = []
        if moved is not None:
            doubted = self._moves.add(reference.scorer, moved, self.names, self.episodes.of_owner)
        weights = None
        if self.policy.learn == "normal":
            weights = self._weights(judged, weighed.withheld, doubted)
            self.shifts.hold(judged, weights, self.evidence.run, self.seen)
        resolution = self.sensors.add(judged, self.seen, weights) if self.sensors else None
        if self.policy.learn == "none":
            return Update(rows[:0], None, quantiles)
        series = judged.series(weights, list(weighed.within))
        return Update(*of_weight(rows, weights), quantiles, series, resolution)

    def _weights(self, judged: Judged, withheld: list[int], doubted: list[int]) -> Array | None:
        shadowed = self._shadow_ends - self.seen
        if withheld:
            self._shadow_ends = self.seen + withheld[-1] + 1 + SHADOW_ROWS
        distance = judged.measured.distance
        most = MOST_PULL * judged.reference.limit
        if not (withheld or doubted or shadowed > 0 or np.count_nonzero(distance > most)):
            return None
        weights: Array = most / np.maximum(distance, most)
        weights[doubted] = 0
        weights[: max(shadowed, 0)] = 0
        after = np.add.outer(withheld, range(SHADOW_ROWS + 1)).astype(int)
        weights[after[after < len(weights)]] = 0
        self.tally.withheld += len(weights) - int(np.count_nonzero(weights))
        return weights

    def moved_names(self) -> list[Hashable]:
        return self._moves.names(self.names)

    @property
    def withholding(self) -> bool:
        return self.policy.learn == "normal" and self.evidence.has_withheld

    @property
    def rows_until_block_ends(self) -> int:
        return self._block.rows_left

    @property
    def rows_until_acceptance(self) -> int:
        """How many more rows must come before a shift could be accepted or forgotten."""
        return self.shifts.within_trial(self.evidence.rows_until_check(self.seen), self.seen)

    def take_events(self) -> list[tuple[str, Episode]]:
        """Each change since the last call, in order, with a copy of the episode as it then was.

        The changes are "opened", "closed" and "accepted". Those not yet taken are not stored.
        """
        return self.episodes.take_events()

    def settle(self, count: int = 0) -> Array:
        """Ends a step of `count` rows, and gives the episode of each."""
        total = self.episodes.total
        starts = self.episodes.settle(self.seen, count)
        self.tally.episodes += self.episodes.total - total
        self.seen += count
        return starts

    # Silence

    @property
    def patience(self) -> float:
        """The seconds without a row after which `wait` opens an episode; infinite if it won't."""
        waiting = self.names and not self._silence.episode
        return self._trail.clock.patience if waiting else math.inf

    def wait(self, seconds: float) -> None:
        """Takes how long there has now been no row, by the time of the stream around this one."""
        since = self._trail.clock.latest
        if since is None or seconds < self.patience:
            return
        self.end()
        self._silence.begin(self.seen - 1, since, seconds)
        self.settle()

    def end(self) -> None:
        """Closes the open episodes, as no more rows are coming."""
        self._silence.end(self.seen)
        self.evidence.end(self.seen)
        self.shifts.held = None
        if self.sensors:
            self.sensors.end(self.seen)
        self.settle()

    def excuse_silence(self, episode: Episode) -> None:
        """Makes a silence of this length usual."""
        seconds = (episode.last_time or 0) - (episode.start_time or 0)
        self._trail = self._trail._replace(clock=self._trail.clock.excusing(seconds))
        if episode is self._silence.episode:
            self._silence.end(self.seen, accepted=True)

    # Shifts

    def lasting_shift(self) -> Shift | None:
        """The latest rows of the episode, if it has just lasted long enough to be accepted."""
        held = self.shifts.held
        lasting = held and self.evidence.is_lasting_shift(self.seen, self._trail.clock.now)
        return held if lasting else None

    def accept(self, provisionally: bool = True) -> None:
        """Ends the episode whose shift the trainer has taken."""
        if provisionally:
            self.shifts.begin_probation([e.start for e in self.evidence.episodes], self.seen)
        self.evidence.end(self.seen - 1, accepted=True)
        if self.sensors:
            self.sensors.drift.end(self.seen - 1, accepted=True)
        self.settle()
        self.tally.baselines += 1
        self._trail = self._trail._replace(level=None)
        self.shifts.held = None
        self._shadow_ends = 0

    def reopen(self, episode: Episode) -> None:
        """Goes on with an episode whose acceptance the trainer has undone."""
        self.evidence.reopen(episode, self.seen - 1)
        self.shifts.held = self.shifts.probation = None

    # Saving

    def forget_scores(self) -> None:
        """For when the index or its rate has changed, so that earlier scores do not compare."""
        self._block = Block(self.policy)
        self._trail = self._trail._replace(level=None)

    def state(self) -> State:
        return self.shifts.state() | {
            "seen": self.seen,
            "level": self._trail.level,
            "episodes": self.episodes.state(),
            "highest": self._block.state(),
            "shadow_ends": self._shadow_ends,
            "moved": self._moves.counts,
            "jumps": self._moves.jumps,
            "evidence": self.evidence.state(),
            "deviations": self.deviations.state(),
            "trail": self._trail.state(),
            "sensors": self.sensors and self.sensors.state(),
        }

    def restore(self, state: "stored.Tracker", names: tuple[Hashable, ...]) -> None:
        self.seen = state.seen
        self.episodes.restore(state.episodes)
        self._silence = Silence(self.episodes)
        self._trail = Trail.restore(state.trail, state.level or None)
        self.shifts.restore(state)
        self._shadow_ends = state.shadow_ends
        self._moves.counts = state.moved
        self._moves.jumps = state.jumps
        if state.highest:
            self._block.restore(state.highest)
        elif state.block is not None:
            self._block.resume(state.block)
        if state.deviations:
            self.deviations.restore(state.deviations, self.episodes)
        if state.evidence:
            self.evidence.restore(state.evidence)
        else:
            self.evidence.resume(state.episodes)
        if len(state.moved):
            self.names = names
        if self.names and len(names) <= MOST_SENSORS:
            self.sensors = Sensors(len(names), self.episodes)
        if self.sensors and state.sensors:
            self.sensors.restore(state.sensors)
