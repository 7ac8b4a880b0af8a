"""One ordered stream of rows under watch: its alarms, its episodes, and what of it to learn.

A watch holds no model. It is handed a scorer and a limit, by a `Monitor` or by a Kafka worker.
"""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, fields

import numpy as np

from streampca.core.errors import SettingError
from streampca.core.features import listed
from streampca.core.learner import Learner, padded
from streampca.core.rows import Array
from streampca.core.storage import State, array, count, number
from streampca.monitor.episodes import Episodes, most_to_blame
from streampca.monitor.limits import quantile, smoothed
from streampca.monitor.policy import Policy
from streampca.monitor.scorer import Measured, Scorer

log = logging.getLogger("streampca")

# An alarmed row is learned with no more pull than a row this many times over the limit.
MOST_PULL = 10.0
# An episode's rows count toward the limit as no more than this many times over it.
MOST_LIFT = 3.0
# A constant column has no scale to judge a jump by, so a huge one is believed only when it repeats.
MOVES_TO_BELIEVE = 3
MAX_HELD_BYTES = 2**31


@dataclass(frozen=True)
class Scores:
    """Arrays with an entry for each row."""

    scores: Array  # (n, k)
    t2: Array
    spe: Array
    anomaly: Array  # 1.0 is the limit
    alarm: Array
    blame: Array  # (n, 3) for an alarmed row, the columns most to blame; -1 otherwise
    model: Array  # the id of the basis used
    warming_up: Array

    @classmethod
    def none(cls, k: int) -> "Scores":
        floats, flags, blame = np.empty(0), np.empty(0, bool), np.empty((0, 0), int)
        return cls(np.empty((0, k)), floats, floats, floats, flags, blame, np.empty(0, int), flags)

    @classmethod
    def joined(cls, parts: list["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        rest = (
            np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(cls)[1:]
        )
        return cls(padded([part.scores for part in parts]), *rest)


@dataclass
class Tally:
    """Running totals for metrics, since this process started."""

    rows: int = 0
    alarms: int = 0
    episodes: int = 0
    withheld: int = 0
    baselines: int = 0
    spe: float = 0.0  # summed over rows without an alarm, which no glitch can swamp
    anomaly: float = 0.0  # the highest of the latest rows

    def add(self, result: Scores, episodes: int = 0) -> None:
        self.rows += len(result.alarm)
        self.alarms += int(np.count_nonzero(result.alarm))
        self.episodes += episodes
        self.spe += float(result.spe.sum(where=~result.alarm))
        self.anomaly = float(result.anomaly.max())


def judged(
    scorer: Scorer, measured: Measured, anomaly: Array, inputs: int, warming_up: bool = False
) -> tuple[Scores, Array]:
    """The scores, and the alarmed rows' contributions from the last `inputs` columns."""
    alarm, count = anomaly > 1, len(anomaly)
    contributions = np.empty((0, inputs))
    if alarm.any():
        contributions = scorer.contributions(measured, np.flatnonzero(alarm))[:, -inputs:]
    top = most_to_blame(contributions)
    blame = np.full((count, top.shape[1]), -1)
    blame[alarm] = top
    labels = np.full(count, scorer.basis.id), np.full(count, warming_up)
    return Scores(*measured[:3], anomaly, alarm, blame, *labels), contributions


class Watch:
    def __init__(
        self, policy: Policy, names: tuple[Hashable, ...], learner: Learner, tally: Tally
    ) -> None:
        self.policy, width = policy, learner.width
        self.held = max(learner.warmup, min(policy.accept_after, 2000))  # of a long run's last rows
        if 8 * self.held * width > MAX_HELD_BYTES:
            raise SettingError(
                f"a monitor holds up to {self.held:,} rows, which at {width:,} features is past "
                "its limit of 2 GiB: lower warmup and accept_after"
            )
        self.episodes = Episodes(policy.gap, names)
        self.seen = 0
        self.tally = tally
        self.level: float | None = None  # the last smoothed index
        self.block = np.empty(0)  # the scores of the block now filling
        self.quantiles: list[float] = []  # of finished blocks, for the limit's keeper to take
        self.run_rows = np.empty((0, width))
        self.moved = np.zeros(width)  # in how many rows each column has left its constant value
        self._jumps = np.zeros(width)

    def see(
        self,
        scorer: Scorer,
        limit: float,
        rows: Array,
        times: Array | None,
        room: int | None = None,
    ) -> tuple[Scores, Array | None]:
        """Scores the next rows, and gives the weight to learn each with; None for all in full.

        Given `room`, it stops before more rows than that could be learned, and at any row where
        a shift could be accepted. So it may score fewer than it was given.
        """
        measured = scorer.measure(rows)
        index = smoothed(measured.distance, self.policy.smoothing, self.level)
        if room is not None and (stop := self._reach(index / limit > 1, room)) < len(rows):
            rows, index, measured = rows[:stop], index[:stop], measured.head(stop)
        self.level = float(index[-1]) if self.policy.smoothing else None
        result, contributions = judged(scorer, measured, index / limit, len(self.episodes.names))
        alarmed = result.alarm.nonzero()[0]
        opened = self.episodes.total
        when = [None] * len(alarmed) if times is None else times[alarmed].tolist()
        sustained = self.episodes.add(
            (self.seen + alarmed).tolist(), when, result.anomaly[alarmed].tolist(), contributions
        )
        self.seen += len(rows)
        self.episodes.advance(self.seen)
        self.tally.add(result, self.episodes.total - opened)
        counted, in_episode = index.copy(), alarmed[sustained]
        counted[in_episode] = np.minimum(index[in_episode], MOST_LIFT * limit)
        self._fill_block(counted)
        doubted = self._doubted(scorer, measured.moved)
        if self.policy.learn != "normal":
            return result, None
        self._hold(rows)
        if not (len(in_episode) or doubted or measured.distance.max() > MOST_PULL * limit):
            return result, None
        weights = MOST_PULL / np.maximum(measured.distance / limit, MOST_PULL)
        weights[in_episode] = 0
        weights[doubted] = 0
        self.tally.withheld += len(weights) - int(np.count_nonzero(weights))
        return result, weights

    def _reach(self, alarm: Array, room: int) -> int:
        if self.policy.learn != "normal":
            return room
        withheld = int(np.argmin(np.append(alarm, False))) if self.withholding else 0
        # A run needs an alarm every `gap` rows, so a few cannot make it last.
        alarms = np.count_nonzero(alarm) + (self.episodes.run.alarms if self.episodes.run else 0)
        lasts = alarms * (self.policy.gap + 1) >= self.policy.accept_after
        return min(withheld + room, self.until_acceptance) if lasts else withheld + room

    def _fill_block(self, index: Array) -> None:
        self.block, size = np.concatenate([self.block, index]), self.policy.block_rows
        while len(self.block) >= size:
            self.quantiles.append(quantile(self.block[:size], self.policy.false_alarm_rate))
            self.block = self.block[size:]

    def take_quantiles(self) -> list[float]:
        taken, self.quantiles = self.quantiles, []
        return taken

    def _doubted(self, scorer: Scorer, moved: Array | None) -> list[np.intp]:
        """Reports constant columns that move, and gives the rows in which they jump absurdly."""
        if moved is None or not moved.any():
            return []
        rounding = np.spacing(np.abs(scorer.mean.origin[scorer.constant])) * 4
        before = set(self.moved_names())
        self.moved[scorer.constant] += (np.abs(moved) > rounding).sum(axis=0)
        if started := [name for name in self.moved_names() if name not in before]:
            log.warning(
                f"{listed(started)} was constant and has started moving: not scored until learned"
            )
        absurd = scorer.absurd_moves(moved)
        jumps = self._jumps[scorer.constant] + absurd.cumsum(axis=0)
        self._jumps[scorer.constant] = jumps[-1]
        return list(np.flatnonzero((absurd & (jumps < MOVES_TO_BELIEVE)).any(axis=1)))

    def moved_names(self) -> list[Hashable]:
        names = self.episodes.names
        return [names[column] for column in np.flatnonzero(self.moved[-len(names) :])]

    def _hold(self, rows: Array) -> None:
        length = min(self.seen - self.episodes.run.start, self.held) if self.episodes.run else 0
        if length or len(self.run_rows):
            joined = np.concatenate([self.run_rows, rows[max(len(rows) - length, 0) :]])
            self.run_rows = joined[len(joined) - length :]

    @property
    def withholding(self) -> bool:
        return self.policy.learn == "normal" and self.episodes.current is not None

    @property
    def room(self) -> int:
        """Rows that are sure to pass before the limit may move or a shift may be accepted."""
        return min(self.block_room, self.until_acceptance)

    @property
    def block_room(self) -> int:
        return self.policy.block_rows - len(self.block)

    @property
    def until_acceptance(self) -> int:
        wait, run = self.policy.accept_after, self.episodes.run
        return wait - (self.seen - run.start) % wait if run else wait

    @property
    def persists(self) -> bool:
        """Whether the current episode has lasted long enough to be the new normal."""
        episode, policy = self.episodes.current, self.policy
        if not (episode and self.withholding) or self.seen - episode.start < policy.accept_after:
            return False
        if episode.start_time is None or episode.last_time is None:
            return True
        return episode.last_time - episode.start_time >= 60 * policy.accept_minutes

    def accept(self) -> None:
        self.episodes.close(accepted=True)
        self.tally.baselines += 1
        self.level = None
        self.run_rows = self.run_rows[:0].copy()

    def state(self) -> State:
        arrays = {"block": self.block, "run_rows": self.run_rows, "moved": self.moved}
        plain = {"seen": self.seen, "level": self.level, "episodes": self.episodes.state()}
        return arrays | plain | {"jumps": self._jumps}

    def restore(self, state: State) -> None:
        width = len(self.moved)
        self.seen = count(state, "seen")
        self.level = number(state, "level") if state["level"] else None
        self.block = array(state, "block", None)[-(self.policy.block_rows - 1) :]
        self.run_rows = array(state, "run_rows", None, width, holes=True)
        self.moved, self._jumps = array(state, "moved", width), array(state, "jumps", width)
        self.episodes.restore(state["episodes"])
