"""A stream's own time, which one wild stamp does not move, and how long the stream may pause."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.rows import Array
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.monitor import stored

DAY = 86_400.0
# A stamp this far from both of the stamps before it is not believed until the next one agrees.
WILD_SECONDS = 365 * DAY
# A pause is too long at this many times the longest usual one.
TOO_LONG = 4
# What is too long becomes usual when it has come this many times, each soon after the last.
TIMES_TO_BE_USUAL = 3
SOON = 10  # times the pause's own length
# No stream is silent within a minute.
LEAST_PAUSE_SECONDS = 60 / TOO_LONG
STAMPS_TO_KNOW_CADENCE = 16


class Pauses(NamedTuple):
    """The history of something that stops now and then: a key, or one of its readings."""

    longest: float  # of the usual ones
    repeats: float = 0  # how many that were too long have come in quick succession
    last: float = 0  # when the latest of those ended

    def after(self, length: float, now: float) -> "Pauses":
        """The history once a pause has ended."""
        if length <= TOO_LONG * self.longest:
            return self._replace(longest=max(self.longest, length))
        repeats = self.repeats + 1 if now - self.last <= SOON * length else 1
        if repeats >= TIMES_TO_BE_USUAL:
            return Pauses(length)
        return Pauses(self.longest, repeats, now)


class Clock(NamedTuple):
    """What the stamps so far say. It never changes."""

    stamps: tuple[float, ...] = ()  # the last three, as they came
    rows: int = 0
    pauses: Pauses = Pauses(LEAST_PAUSE_SECONDS)

    @property
    def now(self) -> float | None:
        """The median of the last three stamps."""
        return sorted(self.stamps)[1] if self.stamps else None

    @property
    def latest(self) -> float | None:
        """The time of the last row, or of the one before it if that is later."""
        if not self.stamps:
            return None
        return max(_believed(*self.stamps), sorted(self.stamps)[1])

    @property
    def patience(self) -> float:
        """The seconds after which a pause is too long."""
        known = self.rows >= STAMPS_TO_KNOW_CADENCE
        return TOO_LONG * self.pauses.longest if known else math.inf

    def excusing(self, seconds: float) -> "Clock":
        """The clock for which a pause of this length is usual."""
        return self._replace(pauses=Pauses(max(seconds, self.pauses.longest)))

    def read(self, times: Array) -> tuple["Clock", Array]:
        """The clock after some rows, and their times as far as they are believed.

        A row without a time takes that of the row before it. It stays NaN if there is none.
        """
        if not self.stamps:
            return self._start(times)
        stamps = np.concatenate([self.stamps, times])
        count = self.rows + len(times)
        pauses = self.pauses
        steps = np.abs(stamps[2:] - stamps[1:-1])
        if steps[steps.argmax()] <= min(pauses.longest, WILD_SECONDS):
            return Clock(tuple(stamps[-3:].tolist()), count, pauses), times
        known = np.where(np.isnan(stamps), 0, np.arange(len(stamps)))
        stamps = stamps[np.maximum.accumulate(known)]
        steps = np.abs(stamps[2:] - stamps[1:-1])
        jumps = np.maximum(steps[1:], steps[:-1])
        times = stamps[3:].copy()
        rows = np.flatnonzero(jumps > min(pauses.longest, WILD_SECONDS))
        while len(rows):
            row = rows[0]
            first, second, third, stamp = stamps[row : row + 4].tolist()
            times[row] = _believed(second, third, stamp)
            # A pause counts one row late, when the stamps on both sides of it have been confirmed.
            longest = pauses.longest
            pauses = pauses.after(min(third, stamp) - max(first, second), stamp)
            rows = rows[1:]
            if pauses.longest > longest:
                rows = rows[jumps[rows] > min(pauses.longest, WILD_SECONDS)]
        return Clock(tuple(stamps[-3:].tolist()), count, pauses), times

    def _start(self, times: Array) -> tuple["Clock", Array]:
        known = np.flatnonzero(~np.isnan(times))
        if not len(known):
            return self, times
        first = int(known[0])
        clock, rest = Clock((float(times[first]),) * 3).read(times[first:])
        return clock, np.concatenate([times[:first], rest])

    def state(self) -> State:
        return {"stamps": self.stamps or None, "rows": self.rows, "pauses": tuple(self.pauses)}

    @classmethod
    def restore(cls, state: "stored.Clock") -> "Clock":
        return cls(state.stamps or (), state.rows, Pauses(*state.pauses))


def _believed(first: float, second: float, stamp: float) -> float:
    middle = sorted((first, second, stamp))[1]
    return stamp if abs(stamp - middle) <= WILD_SECONDS else middle
