"""A fleet's stream time, by which a key is idle, silent or expired.

It is a time that two records in a row have reached, so one wild stamp does not move it. Where keys
take turns, those are of two keys, so a device whose clock is wrong does not move it either.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.pipeline.labels import Labels

if TYPE_CHECKING:
    from streampca.pipeline import stored

# A key that has sent this many records in a row may be the only one left, and is its own witness.
ALONE = 32
# Even so it is not believed to be more than this far ahead of the last other key.
MOST_SECONDS_AHEAD = 366 * 86_400.0


class StreamClock:
    """Follows the records of all keys, in the order in which they arrive."""

    def __init__(self) -> None:
        self.now = -math.inf
        self._key: str | None = None  # of the latest record
        self._run = 0  # how many records in a row that key has sent
        self._latest = math.nan  # the time of the latest record
        self._other = math.nan  # the time of the latest record of another key
        self._steps = np.empty((2, 0))  # the times that it stepped to, and the steps' lengths

    @property
    def has_started(self) -> bool:
        return self._run > 0

    def advance(self, times: Array, keys: Labels) -> Array:
        """The stream time at each of the next records."""
        rows = np.arange(len(times))
        before = np.concatenate([[self._latest], times[:-1]])
        turns = np.diff(keys.codes, prepend=-1) != 0
        turns[0] = keys.values[keys.codes[0]] != self._key
        starts = np.maximum.accumulate(np.where(turns, rows, -1))
        other = np.where(starts < 0, self._other, before[starts])
        run = np.where(starts < 0, self._run + rows, rows - starts) + 1
        alone = (run >= ALONE) & ~(times - other > MOST_SECONDS_AHEAD)
        witnessed = np.minimum(times, np.where(alone, before, other))
        now: Array = np.fmax.accumulate(np.concatenate([[self.now], witnessed]))[1:]
        self._note_steps(now)
        self.now = float(now[-1])
        self._key = keys.values[keys.codes[-1]]
        self._run = int(run[-1])
        self._latest = float(times[-1])
        self._other = float(other[-1])
        return now

    def _note_steps(self, now: Array) -> None:
        """Of the earlier steps, it keeps those that no later one is as long as."""
        lengths = self._steps[1]
        later = np.maximum.accumulate(np.append(lengths, 0)[::-1])[::-1][1:]
        kept = self._steps[:, lengths > later]
        with np.errstate(invalid="ignore"):  # before the clock has started
            new = np.array([now, np.diff(now, prepend=self.now)])
        self._steps = np.hstack([kept, new[:, (new[1] > 0) & np.isfinite(new[1])]])

    def longest_step(self, since: float, until: float) -> float:
        """The longest that no key sent anything. `until` is a time of the latest batch."""
        ends, lengths = self._steps
        return float(lengths[(ends > since) & (ends <= until)].max(initial=0))

    def state(self) -> State:
        times = np.array(
            [self.now if self.now > -math.inf else math.nan, self._latest, self._other]
        )
        return {"key": self._key, "run": self._run, "times": times, "steps": self._steps}

    def restore(self, state: "stored.Clock") -> None:
        now, self._latest, self._other = state.times.tolist()
        self.now = -math.inf if math.isnan(now) else now
        self._key = state.key
        self._run = state.run
        self._steps = state.steps.reshape(2, -1)
