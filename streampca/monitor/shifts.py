"""Lasting shifts, on the tracker's side: the rows to accept, and whether they have gone back."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array, take
from streampca.core.storage import State
from streampca.monitor.episodes import KEPT, Episode
from streampca.monitor.judging import Judged, Trail, judge
from streampca.monitor.policy import Policy
from streampca.monitor.reference import Reference

if TYPE_CHECKING:
    from streampca.monitor import stored

# Trials grow apart as a shift ages, so that one which is there to stay costs nothing.
TRIALS_A_LIFETIME = 20
# Rows have gone back when the former baseline alarms at no more than this many times its rate.
BACK = 3


class Shift(NamedTuple):
    """The latest rows of a run of alarms."""

    rows: Array
    times: Array  # NaN where a row has none
    withheld: Array  # marks those that have not been learned

    @classmethod
    def of(cls, rows: Array, times: Array | None = None, withheld: Array | None = None) -> "Shift":
        times = np.full(len(rows), np.nan) if times is None else times
        return cls(rows, times, np.ones(len(rows), bool) if withheld is None else withheld > 0)

    def take(self, rows: Array | slice) -> "Shift":
        return Shift(*(part[rows] for part in self))

    def with_columns(self, change: ColumnChange) -> "Shift":
        return self._replace(rows=change.rows(self.rows))

    def after(self, earlier: "Shift | None", most: int) -> "Shift":
        """A copy of the last `most` rows of the two."""
        parts = [self.take(slice(-most, None))]
        if earlier and most > len(self.rows):
            parts.insert(0, earlier.take(slice(len(self.rows) - most, None)))
        rows, times, withheld = zip(*parts, strict=True)
        return Shift(
            np.concatenate(rows, dtype=np.float64), np.concatenate(times), np.concatenate(withheld)
        )

    @property
    def known_times(self) -> Array | None:
        return None if np.isnan(self.times).any() else self.times

    @property
    def labels(self) -> Array:
        """(2, n): the times and the marks, as they are stored beside the rows."""
        return np.array([self.times, self.withheld])

    @classmethod
    def restore(cls, rows: Array | None, labels: Array | None) -> "Shift | None":
        if rows is None or not len(rows):
            return None
        return cls.of(rows) if labels is None else cls.of(rows, *labels)


class Probation:
    """Tries a stream's rows on the baseline from before its shift, now and then."""

    def __init__(self, policy: Policy, accepted_at: int, starts: list[int]) -> None:
        self.starts = starts  # of the episodes that were stages of the shift
        self._rows = max(policy.accept_after // 2, 30)  # of one trial
        self._allowed = min(BACK * policy.false_alarm_rate, 0.5) * self._rows
        self._accepted_at = accepted_at
        self.ends_at = accepted_at + self._rows  # the row after the next trial's last
        self._alarms = 0
        self.trail = Trail()  # of the trial's rows
        self._former: int | None = None  # its basis's id, once it has been seen

    def is_young(self, seen: int) -> bool:
        return seen - self._accepted_at <= TRIALS_A_LIFETIME * self._rows

    def concerns(self, reference: Reference, seen: int) -> bool:
        """False where the baseline that is kept is no longer the one from before this shift."""
        kept = reference.former.scorer.basis.id if reference.former else None
        # On Kafka, the acceptance takes a while to come back.
        if self._former is None or self.is_young(seen):
            self._former = kept
        return kept == self._former

    def add(self, former: Reference, rows: Array, times: Array | None, seen: int) -> None:
        """Takes the rows after the first `seen`, which end at `ends_at` or before."""
        tried = slice(max(self.ends_at - self._rows - seen, 0), None)
        if len(rows[tried]) and self._alarms <= self._allowed:
            judged = judge(former, rows[tried], take(times, tried), self.trail)
            self._alarms += int(np.count_nonzero(judged.anomaly > 1))
            self.trail = judged.trail

    def has_gone_back(self, seen: int) -> bool:
        """Ends a trial, if `seen` rows have ended it."""
        if seen < self.ends_at:
            return False
        back = self._former is not None and self._alarms <= self._allowed
        self.ends_at = seen + max(self._rows, (seen - self._accepted_at) // TRIALS_A_LIFETIME)
        self._alarms = 0
        self.trail = Trail()
        return back

    def state(self) -> State:
        return {
            "starts": self.starts,
            "accepted_at": self._accepted_at,
            "ends_at": self.ends_at,
            "alarms": self._alarms,
            "former": self._former,
            "trail": self.trail.state(),
            "level": self.trail.level,
        }

    @classmethod
    def restore(cls, state: "stored.Probation", policy: Policy) -> "Probation":
        probation = cls(policy, state.accepted_at, state.starts)
        probation.ends_at = state.ends_at
        probation._alarms = state.alarms
        probation._former = state.former
        probation.trail = Trail.restore(state.trail, state.level)
        return probation


class Shifts:
    """Holds the rows that may be accepted, and the probation of the shift that last was."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.held: Shift | None = None  # the latest rows of the run of alarms
        self.probation: Probation | None = None
        self.forgotten: list[int] = []  # the starts of accepted episodes whose rows went back

    def hold(self, judged: Judged, weights: Array | None, run: Episode | None, seen: int) -> None:
        """Takes the rows after the first `seen`, and keeps those that lie in the run of alarms."""
        if not run:
            self.held = None
            return
        length = min(seen + len(judged.rows) - run.start, judged.reference.held_rows)
        withheld = np.zeros(len(judged.rows), bool) if weights is None else weights == 0
        self.held = Shift.of(judged.rows, judged.times, withheld).after(self.held, length)

    def begin_probation(self, starts: list[int], seen: int) -> None:
        """Takes the starts of the episodes that have just been accepted."""
        if self.probation and self.probation.is_young(seen):
            starts = [*self.probation.starts, *starts][-KEPT:]
        self.probation = Probation(self._policy, seen, starts)

    def within_trial(self, rows: int, seen: int) -> int:
        """How many of the next `rows` come before a trial of the former baseline ends."""
        return min(rows, self.probation.ends_at - seen) if self.probation else rows

    def try_former(self, judged: Judged, seen: int) -> None:
        if self.probation and not self.probation.concerns(judged.reference, seen):
            self.probation = None
        if self.probation and judged.reference.former:
            self.probation.add(judged.reference.former, judged.rows, judged.times, seen)

    def has_gone_back(self, seen: int) -> bool:
        """Whether the rows have just been found to fit the baseline from before their shift."""
        if not (self.probation and self.probation.has_gone_back(seen)):
            return False
        self.forgotten = [*self.forgotten, *self.probation.starts][-KEPT:]
        self.probation = None
        return True

    def change_columns(self, change: ColumnChange) -> None:
        self.held = self.held and self.held.with_columns(change)
        if self.probation:
            self.probation.trail = Trail()

    def state(self) -> State:
        return {
            "run_rows": self.held and self.held.rows,
            "run_labels": self.held and self.held.labels,
            "forgotten": self.forgotten,
            "probation": self.probation and self.probation.state(),
        }

    def restore(self, state: "stored.Tracker") -> None:
        self.held = Shift.restore(state.run_rows, state.run_labels)
        self.forgotten = list(state.forgotten)
        if state.probation:
            self.probation = Probation.restore(state.probation, self._policy)
