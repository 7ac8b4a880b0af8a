"""When alarms become an episode: a cumulative sum of evidence (Page's CUSUM).

Each alarm adds the logarithm of its anomaly figure, and a little for being an alarm at all. Each
quiet row takes some away. So one severe row opens an episode, and so does a long faint run. The
episode closes when the sum has drained.

An open episode must not hide a second fault. So what remains of its alarms without the features
that it blames is weighed in the same way, and can open a further episode inside it.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.storage import State
from streampca.monitor.episodes import Episode, Episodes, Stamps
from streampca.monitor.judging import Judged
from streampca.monitor.limits import TRUSTED_ROWS
from streampca.monitor.onset import ONSET_ALARMS, Onset
from streampca.monitor.policy import Policy
from streampca.monitor.recurrence import SPIKE_ALARMS, Deviations
from streampca.monitor.remainder import Alarm, Remainder

if TYPE_CHECKING:
    from streampca.monitor import stored

OPENS_AT = 1.75
CREDIT = 0.25
# An open episode holds no more than this, which drains in `Policy.patience` quiet rows.
FULL = 1.5
# An episode that opens within this many times that patience of the last one waits longer.
FLAPPING = 4
# Alarms this few rows apart are one run.
TOGETHER = 3
# An episode is a shift, and can be accepted, only where this share of its rows alarm.
DENSE = 1 / 8
# Among an episode's scattered alarms, one under this is a healthy row's, and is treated as such.
CHANCE = 2.0
ALARMS_TO_HINT = 20
# No more episodes than this lie inside another.
MOST_FURTHER = 4


class Weighed(NamedTuple):
    """What became of one step's alarms. Rows count from the step's first."""

    stop: int  # how many rows the step may take
    within: dict[int, float]  # an episode's alarms, as `Block.add` takes them
    withheld: list[int]  # those of them that are not to be learned


class Evidence:
    """One stream's latest run of alarms, which is an episode once it `is_open`."""

    def __init__(
        self, policy: Policy, episodes: Episodes, known: Deviations, depth: int = 0
    ) -> None:
        self.run: Episode | None = None
        self.is_open = False
        self._policy = policy
        self._episodes = episodes
        self._known = known
        self._depth = depth  # how many episodes this one lies inside
        self._further: Evidence | None = None
        self._further_alarms = 0  # of the further episodes that outweighed this one, and are over
        self._remainder = Remainder(())
        self._sum = 0.0
        self._row = 0  # of the latest alarm that counted
        self._anomaly = 0.0  # of the same
        self._patience = policy.patience
        self._previous: int | None = None  # the last alarm of the episode before
        self._first_times: list[float] = []
        self._onset = Onset()
        self._alarms_when_checked = 0
        self._recurs = False  # whether the episode is a fault that has come before

    @property
    def episode(self) -> Episode | None:
        return self.run if self.is_open else None

    @property
    def nested(self) -> list["Evidence"]:
        """This one if its episode is open, and those of the episodes that are open inside it."""
        return [self, *(self._further.nested if self._further else [])] if self.is_open else []

    @property
    def episodes(self) -> list[Episode]:
        return [evidence.run for evidence in self.nested if evidence.run]

    @property
    def has_withheld(self) -> bool:
        """Whether the episode is past its first alarms, and they are not scattered."""
        run = self.episode
        span = self._row + self._patience + 1 - run.start if run else 0
        return bool(run and SPIKE_ALARMS < run.alarms >= DENSE * span)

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
            counts = self._take(Alarm(judged, stamps, index, doubt), seen + index)
            if counts and (run := self.episode):
                stop = min(stop, index + self.rows_until_check(seen + index))
                sparse = run.alarms < DENSE * (seen + index - run.start)
                if sparse and judged.anomaly[index] < CHANCE:
                    continue
                strict = young or self._recurs
                within[index] = math.inf if strict else seen + index - run.start
                if strict or run.alarms > SPIKE_ALARMS:
                    withheld.append(index)
        self._advance(seen + stop)
        for evidence in self.nested:
            evidence._remainder.end_step()
        return Weighed(stop, within, withheld)

    def _take(self, alarm: Alarm, row: int) -> bool:
        """Counts an alarm as `_add` does, and looks in it for a further fault."""
        self._advance(row)
        # A further episode needs alarms that agree, or a fault that wanders would open many.
        if self._depth and not self.is_open and not self._onset.agrees(alarm):
            self.end(row)
            return False
        counts = self._add(alarm, row)
        if (run := self.episode) and self._depth < MOST_FURTHER:
            if self._remainder.columns != run.columns:
                self._remainder = Remainder(run.columns)
            if remains := self._remainder.of(alarm):
                self._further = self._further or self._inner()
                self._further._take(remains, row)
        return counts

    def _inner(self) -> "Evidence":
        return Evidence(self._policy, self._episodes, self._known, self._depth + 1)

    def _advance(self, row: int) -> None:
        """Notes that the rows before `row` have all been seen."""
        if self.run:
            drained = self._row + math.ceil(self._sum / FULL * self._patience)
            if self._further:
                inner = self._further.run if self._is_outweighed else None
                self._further._advance(min(row, drained))
                if inner and inner.end:  # its alarms were no lasting shift
                    self._further_alarms += inner.alarms
                    self._alarms_when_checked = self.run.alarms
            if drained < row:
                self.end(drained)

    def _add(self, alarm: Alarm, row: int) -> bool:
        """Counts one alarm, and says whether it is part of the run or only chance after it."""
        anomaly = alarm.anomaly
        time = alarm.stamps.time(alarm.place)
        run = self.run
        if run:
            self._sum -= (row - self._row - 1) * FULL / self._patience
        else:
            run = self.run = Episode(row, row, time, time, place=alarm.stamps.place(alarm.place))
        self._sum += self._gain(alarm, row - self._row)
        self._anomaly = anomaly
        self._row = row
        if self.is_open and self._sum < FULL and 3 * (row - run.last) > self._policy.patience:
            return False
        if self.is_open and row - run.last > TOGETHER:  # a later alarm may be another fault's
            self._onset = Onset()
        run.last = row
        run.last_time = time
        run.peak = max(run.peak, anomaly)
        run.alarms += 1
        if time is not None and len(self._first_times) < 3:
            self._first_times.append(time)
        readings = run.readings
        self._blame(run, alarm)
        if run.readings is not readings:
            self._recurs = self._onset.recurs(run, alarm, self._known)
        if self.is_open:
            self._sum = min(self._sum, FULL)
            if run.alarms == ALARMS_TO_HINT and row - run.start >= 4 * ALARMS_TO_HINT:
                self._episodes.hint_at_keys(run)
        return True

    def _gain(self, alarm: Alarm, apart: int) -> float:
        """The evidence in an alarm that comes this many rows after the last."""
        judged = alarm.judged
        if apart == 1 and alarm.anomaly < self._anomaly and judged.is_jump(alarm.place):
            return 0.0  # the change view sees one step again in the next rows, ever more faintly
        # In a series, one alarm makes the next likely.
        expected = apart <= TOGETHER and len(judged.seen) > 1
        return math.log(alarm.anomaly / alarm.bar) + (0.0 if expected else CREDIT)

    def _blame(self, run: Episode, alarm: Alarm) -> None:
        """Opens the episode when it is time. Its first run of alarms revises the blame."""
        if self.is_open:
            self._onset.revise(run, alarm)
            return
        self._onset.add(alarm)
        if self._sum >= OPENS_AT and (not self._depth or run.alarms >= ONSET_ALARMS):
            self._onset.blame(run, alarm)
            self._open(run)

    def _open(self, run: Episode) -> None:
        self.is_open = True
        apart = run.start - self._previous if self._previous is not None else math.inf
        if apart <= FLAPPING * self._patience:
            self._patience = max(self._patience, 2 * int(apart))
        self._episodes.open(run, run.last)

    def is_lasting_shift(self, seen: int, now: float | None) -> bool:
        """Whether the episode has just lasted long enough to be the new normal."""
        run = self.episode
        policy = self._policy
        if not run or self.rows_until_check(seen) < policy.accept_after:
            return False
        alarms = run.alarms - self._alarms_when_checked
        self._alarms_when_checked = run.alarms
        if alarms < DENSE * policy.accept_after:
            return False
        if 3 * (seen - run.last) > policy.patience + 3:  # it may be over
            return False
        if any(episode.verdict == "fault" for episode in self.episodes):
            return False
        return self._has_lasted(seen, now)

    @property
    def _is_outweighed(self) -> bool:
        """Whether a further episode is open, and this one's own alarms are scattered."""
        inner = self._further and self._further.episode
        if not (self.run and inner):
            return False
        own = self.run.alarms - self._further_alarms - inner.alarms
        return own < DENSE * (inner.start - self.run.start)

    def _has_lasted(self, seen: int, now: float | None) -> bool:
        policy = self._policy
        run = self.run
        if not run or seen - run.start < policy.accept_after:
            return False
        if self._further and self._is_outweighed:
            return self._further._has_lasted(seen, now)
        if now is None or not self._first_times:
            return True
        # Medians, so that one wild stamp at either end does not count.
        return now - float(np.median(self._first_times)) >= 60 * policy.accept_minutes

    def end(self, row: int, accepted: bool = False) -> None:
        """Ends the run, and closes its episode and those inside it."""
        self.end_further(row, accepted)
        self._further_alarms = 0
        self._remainder = Remainder(())
        if episode := self.episode:
            self._episodes.close(episode, row, accepted)
            self._previous = None if accepted else episode.last
        self.run = None
        self.is_open = False
        self._sum = 0.0
        self._patience = self._policy.patience
        self._first_times = []
        self._onset = Onset()
        self._alarms_when_checked = 0
        self._recurs = False

    def end_further(self, row: int, accepted: bool = False) -> None:
        """Closes the episodes inside this one. A fault that is still there will open another."""
        if self._further:
            self._further.end(row, accepted)
            self._further = None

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
        self._onset = Onset()
        if self._further:
            self._further.forget_onset()

    def state(self) -> State:
        return self._onset.state(self.is_open) | {
            "brief": self.run.state() if self.run and not self.is_open else None,
            "start": self.run.start if self.run and self.is_open else None,
            "sum": self._sum,
            "row": self._row,
            "anomaly": self._anomaly,
            "patience": self._patience,
            "previous": self._previous,
            "first_times": self._first_times,
            "alarms_when_checked": self._alarms_when_checked,
            "recurs": self._recurs,
            "further_alarms": self._further_alarms,
            "left_out": self._remainder.columns,
            "ratios": self._remainder.ratios,
            "further": self._further and self._further.state(),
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
        self._recurs = state.recurs
        self._onset.restore(state)
        self._remainder = Remainder(state.left_out, state.ratios)
        self._further_alarms = state.further_alarms
        if state.further:
            self._further = self._inner()
            self._further.restore(state.further)

    def resume(self, state: "stored.Episodes") -> None:
        """Takes up a run of alarms from format version 1, which had no evidence."""
        self.run = Episode.restore(state.brief) if state.brief else self._episodes.current
        if self.run:
            self.is_open = not state.brief
            self._sum = FULL if self.is_open else CREDIT * self.run.alarms
            self._row = self.run.last
            self._first_times = [] if self.run.start_time is None else [self.run.start_time]
