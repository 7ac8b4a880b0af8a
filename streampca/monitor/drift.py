"""A bias that grows so slowly that the model learns it before any row alarms.

The model lags behind such a reading, so its residual given the others stays on one side. The mean
residual of a window of rows shows that, in a feature whose earlier windows were steady.
"""

from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.blame import MOST_NAMED
from streampca.monitor.episodes import Episode, Episodes
from streampca.monitor.rests import CHUNK_ROWS, Chunks, time_or_none

if TYPE_CHECKING:
    from streampca.monitor import stored

WINDOW_CHUNKS = 64
# In deviations of the residual. A reading that drifts steadily settles at the root of 3.
DRIFTING = 1.0
SETTLED = 0.5
CLIP = 3.0
WINDOWS_TO_OPEN = 3
# The residual must be this many times its usual step from one window to the next.
STEPS = 4.0
STEP_WEIGHT = 0.2


class Drift:
    """Follows each feature's mean residual, on one row of each chunk."""

    def __init__(self, width: int, episodes: Episodes) -> None:
        self._episodes = episodes
        # The window's sum, the last window's mean, its usual step, and for how many windows it has
        # been off. That count is below zero while the model takes in an accepted shift.
        self._table = np.zeros((4, width))
        self._table[2] = DRIFTING / STEPS
        self._count = 0
        self._since: float | None = None  # the time at which the window began
        self._episode: Episode | None = None

    def add(self, chunks: Chunks, residuals: Array, learned: Array, stuck: Array) -> None:
        """Takes the residuals of each chunk's last row. Only those that were `learned` count."""
        residuals = np.minimum(np.maximum(residuals, -CLIP), CLIP)
        start = 0
        while start < len(residuals):
            into = (chunks.first + start) % WINDOW_CHUNKS
            stop = min(start + WINDOW_CHUNKS - into, len(residuals))
            if not into:
                self._since = time_or_none(chunks.starts[start])
            self._table[0] += learned[start:stop] @ residuals[start:stop]
            self._count += int(np.count_nonzero(learned[start:stop]))
            if into + stop - start == WINDOW_CHUNKS:
                self._end_window(chunks, stop - 1, stuck)
            start = stop

    def _end_window(self, chunks: Chunks, chunk: int, stuck: Array) -> None:
        sums, last, step, off = self._table
        count = self._count
        mean = sums / max(count, 1)
        sums[:] = 0
        self._count = 0
        if 2 * count < WINDOW_CHUNKS:
            return
        size = np.abs(mean)
        off[(size < SETTLED) | ((off > 0) & (mean * last < 0))] = 0
        off[stuck] = -1
        off += (off >= 0) & (size > np.maximum(DRIFTING, STEPS * step))
        step += STEP_WEIGHT * (np.minimum(np.abs(mean - last), 2 * step + 0.1) - step)
        row = chunks.last_row(chunk)
        time = time_or_none(chunks.ends[chunk])
        episode = self._episode
        if episode and not (off[list(episode.columns)] > 0).any():
            # A residual that changes sides is that of a reading which has been put right.
            sides = (mean * np.sign(last))[list(episode.columns)]
            self.end(row, accepted=bool((sides > -SETTLED).all()))
        elif episode:
            episode.last = row
            episode.last_time = time
        elif np.count_nonzero(off >= WINDOWS_TO_OPEN):
            # Two readings that follow each other part by as much, so both are named.
            drifting = np.flatnonzero(
                (off >= 0) & (size >= 0.8 * size[off >= WINDOWS_TO_OPEN].max())
            )
            worst = drifting[np.argsort(-size[drifting], kind="stable")][:MOST_NAMED]
            episode = Episode(row + 1 - WINDOW_CHUNKS * CHUNK_ROWS, row, self._since, time)
            episode.blame(chunks.readings(chunk, worst.tolist()))
            self._episodes.open(episode, row)
            self._episode = episode
        last[:] = mean

    def end(self, row: int, accepted: bool) -> None:
        """Closes any episode. A residual must then settle before it counts again."""
        if self._episode:
            self._episodes.close(self._episode, row, accepted)
            self._episode = None
        self._table[3] = -1

    @property
    def episode(self) -> Episode | None:
        return self._episode

    def change_columns(self, change: ColumnChange) -> None:
        self._table = change.take(self._table)
        self._table[2, change.new] = DRIFTING / STEPS

    def state(self) -> State:
        start = self._episode and self._episode.start
        return {"table": self._table, "count": self._count, "since": self._since, "start": start}

    def restore(self, state: "stored.Drift") -> None:
        self._table = state.table
        self._count = state.count
        self._since = state.since
        self._episode = self._episodes.find(state.start)
