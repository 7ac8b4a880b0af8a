"""When alarms become an episode: a cumulative sum of evidence (Page's CUSUM).

Each alarm adds the logarithm of its anomaly figure, and a little for being an alarm at all. Each
quiet row takes some away. So one severe row opens an episode, and so does a long faint run. The
episode closes when the sum has drained.
"""

import logging
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.storage import State
from streampca.monitor.blame import Suspect
from streampca.monitor.episodes import Episode, Episodes, Stamps
from streampca.monitor.judging import Judged
from streampca.monitor.limits import TRUSTED_ROWS
from streampca.monitor.policy import Policy

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

OPENS_AT = 1.75
CREDIT = 0.25
# An open episode holds no more than this, which drains in `Policy.patience` quiet rows.
FULL = 1.5
# An episode that opens within this many times that patience of the last one waits longer.
FLAPPING = 4
# These first alarms are learned even in an episode, so that a spike which recurs becomes usual.
LEARNED_ALARMS = 4
ONSET_ALARMS = 8
# Alarms this few rows apart are one run.
TOGETHER = 3
# An episode is a shift, and can be accepted, only where this share of its rows alarm.
DENSE = 1 / 8
# Among an episode's scattered alarms, one under this is a healthy row's, and is treated as such.
CHANCE = 2.0
ALARMS_TO_HINT = 20


class Weighed(NamedTuple):
    """What became of one step's alarms. Rows count from the step's first."""

    stop: int  # how many rows the step may take
    within: dict[int, float]  # an episode's alarms, as `Block.add` takes them
    withheld: list[int]  # those of them that are not to be learned


class Evidence:
    """One stream's latest run of alarms, which is an episode once it `is_open`."""

    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        self.run: Episode | None = None
        self.is_open = False
        self._policy = policy
        self._episodes = episodes
        self._sum = 0.0
        self._row = 0  # of the latest alarm that counted
        self._anomaly = 0.0  # of the same
        self._patience = policy.patience
        self._previous: int | None = None  # the last alarm of the episode before
        self._first_times: list[float] = []
        self._suspects: list[Suspect] = []
        self._alarms_when_checked = 0

    @property
    def episode(self) -> Episode | None:
        return self.run if self.is_open else None

    @property
    def has_withheld(self) -> bool:
        """Whether the episode is past its first alarms, and they are not scattered."""
        run = self.episode
        return bool(
            run
            and LEARNED_ALARMS < run.alarms >= DENSE * (self._row + self._patience + 1 - run.start)
        )

    def rows_until_check(self, seen: int) -> int:
        """A shift is accepted only at a multiple of `accept_after` rows into its episode."""
        wait = self._policy.accept_after
        return wait - (seen - self.run.start) % wait if self.run else wait

    def weigh(self, judged: Judged, stamps: Stamps, seen: int, stop: int) -> Weighed:
        """Takes rows up to `stop`, or up to the first at which a shift could be accepted."""
        within: dict[int, float] = {}
        withheld: list[int] = []
        if self.is_open:
            stop = min(stop, self.rows_until_check(seen))
        doubt = judged.reference.doubt
        # A few rows would sway a young model and its limit, so none of an episode's may.
        young = judged.reference.scorer.basis.n_samples < TRUSTED_ROWS
        for index in (judged.anomaly > doubt).nonzero()[0].tolist():
            if index >= stop:
                break
            self._advance(seen + index)
            if self._add(judged, stamps, seen + index, index) and (run := self.episode):
                stop = min(stop, index + self.rows_until_check(seen + index))
                sparse = run.alarms < DENSE * (seen + index - run.start)
                if sparse and judged.anomaly[index] < CHANCE:
                    continue
                within[index] = math.inf if young else seen + index - run.start
                if young or run.alarms > LEARNED_ALARMS:
                    withheld.append(index)
        self._advance(seen + stop)
        return Weighed(stop, within, withheld)

    def _advance(self, row: int) -> None:
        """Notes that the rows before `row` have all been seen."""
        if self.run:
            drained = self._row + math.ceil(self._sum / FULL * self._patience)
            if drained < row:
                self.end(drained)

    def _add(self, judged: Judged, stamps: Stamps, row: int, index: int) -> bool:
        """Counts one alarm, and says whether it is part of the run or only chance after it."""
        anomaly = float(judged.anomaly[index])
        time = stamps.time(index)
        run = self.run
        if run:
            self._sum -= (row - self._row - 1) * FULL / self._patience
        else:
            run = self.run = Episode(row, row, time, time, place=stamps.place(index))
        self._sum += self._gain(judged, index, row - self._row)
        self._anomaly = anomaly
        self._row = row
        if self.is_open and self._sum < FULL and 3 * (row - run.last) > self._policy.patience:
            return False
        run.last = row
        run.last_time = time
        run.peak = max(run.peak, anomaly)
        run.alarms += 1
        if time is not None and len(self._first_times) < 3:
            self._first_times.append(time)
        self._blame(run, judged, index)
        if self.is_open:
            self._sum = min(self._sum, FULL)
        if run.alarms == ALARMS_TO_HINT and row - run.start >= 4 * ALARMS_TO_HINT:
            self._hint(run)
        return True

    def _gain(self, judged: Judged, index: int, apart: int) -> float:
        """The evidence in an alarm that comes this many rows after the last."""
        anomaly = float(judged.anomaly[index])
        if apart == 1 and anomaly < self._anomaly and judged.is_jump(index):
            return 0.0  # the change view sees one step again in the next rows, ever more faintly
        # In a series, one alarm makes the next likely.
        expected = apart <= TOGETHER and len(judged.seen) > 1
        return math.log(anomaly / judged.reference.doubt) + (0.0 if expected else CREDIT)

    def _blame(self, run: Episode, judged: Judged, index: int) -> None:
        """Opens the episode when it is time. Its blame is revised as its first alarms come."""
        if not self.is_open:
            self._suspects = [*self._suspects[1 - ONSET_ALARMS :], judged.suspect(index)]
            if self._sum >= OPENS_AT:
                run.blame(judged.reference.readings(self._suspects))
                self._open(run)
        elif 0 < len(self._suspects) < ONSET_ALARMS:
            self._suspects.append(judged.suspect(index))
            if len(self._suspects) in (3, ONSET_ALARMS):
                run.blame(judged.reference.readings(self._suspects))

    def _open(self, run: Episode) -> None:
        self.is_open = True
        apart = run.start - self._previous if self._previous is not None else math.inf
        if apart <= FLAPPING * self._patience:
            self._patience = max(self._patience, 2 * int(apart))
        self._episodes.open(run, run.last)

    def _hint(self, run: Episode) -> None:
        if self.is_open and not self._episodes.where:
            every = (run.last - run.start) / (run.alarms - 1)
            log.warning(
                f"about one row in {every:.0f} alarms. If the rows come from several hosts or "
                "devices, give each a monitor of its own with --key"
            )

    def is_lasting_shift(self, seen: int, now: float | None) -> bool:
        """Whether the episode has just lasted long enough to be the new normal."""
        run = self.episode
        policy = self._policy
        if not run or self.rows_until_check(seen) < policy.accept_after:
            return False
        alarms = run.alarms - self._alarms_when_checked
        self._alarms_when_checked = run.alarms
        if run.verdict == "fault" or alarms < DENSE * policy.accept_after:
            return False
        if 3 * (seen - run.last) > policy.patience + 3:  # it may be over
            return False
        if now is None or not self._first_times:
            return True
        # Medians, so that one wild stamp at either end does not count.
        return now - float(np.median(self._first_times)) >= 60 * policy.accept_minutes

    def end(self, row: int, accepted: bool = False) -> None:
        """Ends the run, and closes its episode if it has one."""
        if episode := self.episode:
            self._episodes.close(episode, row, accepted)
            self._previous = None if accepted else episode.last
        self.run = None
        self.is_open = False
        self._sum = 0.0
        self._patience = self._policy.patience
        self._first_times = []
        self._suspects = []
        self._alarms_when_checked = 0

    def reopen(self, episode: Episode, row: int) -> None:
        """Goes on with an episode that had been accepted."""
        self.end(row)
        self.run = episode
        self.is_open = True
        self._sum = FULL
        self._row = episode.last = row
        self._episodes.open(episode, row)

    def forget_onset(self) -> None:
        """For when the columns have changed."""
        self._suspects = []

    def state(self) -> State:
        suspects = self._suspects if len(self._suspects) < ONSET_ALARMS or not self.is_open else []
        return {
            "brief": self.run.state() if self.run and not self.is_open else None,
            "start": self.run.start if self.run and self.is_open else None,
            "sum": self._sum,
            "row": self._row,
            "anomaly": self._anomaly,
            "patience": self._patience,
            "previous": self._previous,
            "first_times": self._first_times,
            "alarms_when_checked": self._alarms_when_checked,
            "suspects": [suspect[:2] for suspect in suspects],
            "onset": np.array([suspect[2:] for suspect in suspects]) if suspects else None,
        }

    def restore(self, state: "stored.Evidence") -> None:
        self.run = Episode.restore(state.brief) if state.brief else self._episodes.find(state.start)
        self.is_open = self.run is not None and not state.brief
        self._sum = state.sum
        self._row = state.row
        self._anomaly = state.anomaly
        self._patience = state.patience
        self._previous = state.previous
        self._first_times = state.first_times
        self._alarms_when_checked = state.alarms_when_checked
        if state.onset is not None:
            pairs = zip(state.suspects, state.onset, strict=True)
            self._suspects = [Suspect(*labels, *rows) for labels, rows in pairs]

    def resume(self, state: "stored.Episodes") -> None:
        """Takes up a run of alarms from format version 1, which had no evidence."""
        self.run = Episode.restore(state.brief) if state.brief else self._episodes.current
        if self.run:
            self.is_open = not state.brief
            self._sum = FULL if self.is_open else CREDIT * self.run.alarms
            self._row = self.run.last
            self._first_times = [] if self.run.start_time is None else [self.run.start_time]
