"""The faults of single features that no one row shows: stuck, missing and drifting readings.

They are looked for at the end of each chunk of rows, so most steps of one row cost nothing here.
"""

from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.drift import Drift
from streampca.monitor.episodes import Episodes, Reading
from streampca.monitor.judging import Judged
from streampca.monitor.resolution import Resolution
from streampca.monitor.rests import CHUNK_ROWS, Chunks, Rests
from streampca.monitor.series import MOST_COLUMNS

if TYPE_CHECKING:
    from streampca.monitor import stored

# Wider rows are vectors or counts of words, and have no sensors.
MOST_SENSORS = 1024


class Sensors:
    """Holds the rows of the chunk now filling, and what earlier chunks showed of each input."""

    def __init__(self, inputs: int, episodes: Episodes) -> None:
        self._inputs = inputs
        self._rows = np.empty((0, inputs))
        self._since = np.nan  # the time of the first of them
        self.stuck = Rests("stuck", inputs, episodes)
        self.missing = Rests("missing", inputs, episodes)
        self.drift = Drift(inputs, episodes)

    def add(self, judged: Judged, seen: int, weights: Array | None) -> Resolution | None:
        """Takes the rows after the first `seen`, and says what they show of the resolution."""
        rows = judged.rows[:, -self._inputs :]
        times = judged.times
        waiting = seen % CHUNK_ROWS
        if len(self._rows) != waiting:  # the stream's first rows went elsewhere
            self._rows = np.repeat(rows[:1], waiting, axis=0)
        if not waiting:
            self._since = np.nan if times is None else float(times[0])
        rows = np.concatenate([self._rows, rows], dtype=np.float64)
        if len(rows) < CHUNK_ROWS:
            self._rows = rows
            return None
        count = len(rows) // CHUNK_ROWS
        self._rows = rows[count * CHUNK_ROWS :].copy()
        lasts = slice(CHUNK_ROWS - 1 - waiting, None, CHUNK_ROWS)

        def readings(chunk: int, columns: list[int]) -> dict[int, Reading]:
            return judged.reference.readings_of(judged.rows[lasts][chunk], columns)

        starts = ends = np.full(count, np.nan)
        if times is not None:
            starts = np.concatenate([(self._since,), times[CHUNK_ROWS - waiting :: CHUNK_ROWS]])
            self._since = float(starts[-1])
            ends = times[lasts]
        chunks = Chunks(seen // CHUNK_ROWS, starts[:count], ends, readings)
        differences = self._follow_rests(chunks, rows)
        if judged.reference.scorer.kind != "mahalanobis":
            return None
        if self._inputs <= MOST_COLUMNS:
            self._follow_drift(chunks, judged, lasts, weights)
        return Resolution.of(differences)

    def _follow_rests(self, chunks: Chunks, rows: Array) -> Array:
        """Gives the difference between each chunk's last row and its first."""
        count = len(chunks.ends)
        blocks = rows[: count * CHUNK_ROWS].reshape(count, CHUNK_ROWS, -1)
        differences: Array = blocks[:, -1] - blocks[:, 0]
        moved = np.abs(differences) > 0
        still = absent = None
        if np.count_nonzero(moved) < moved.size:
            places = np.nonzero(~moved)
            values = blocks[places[0], :, places[1]]
            highest = np.fmax.reduce(values, axis=1)
            still = _marked(moved.shape, places, highest == np.fmin.reduce(values, axis=1))
            absent = _marked(moved.shape, places, np.isnan(highest))
        self.stuck.add(chunks, still)
        self.missing.add(chunks, absent)
        return differences

    def _follow_drift(
        self, chunks: Chunks, judged: Judged, lasts: slice, weights: Array | None
    ) -> None:
        view = judged.level_view
        residuals = judged.reference.distance(view).residuals(judged.seen[view].deviations[lasts])
        learned = np.ones(len(residuals), bool) if weights is None else weights[lasts] > 0
        self.drift.add(chunks, residuals, learned, self.stuck.reported)

    def prime(self, rows: Array) -> None:
        """Learns how the inputs rest from rows that were fitted."""
        scratch = Sensors(self._inputs, Episodes())
        unknown = np.full(len(rows) // CHUNK_ROWS, np.nan)
        if len(unknown):
            chunks = Chunks(
                0, unknown, unknown, lambda _, named: {j: Reading(j, None, None) for j in named}
            )
            scratch._follow_rests(chunks, rows[:, -self._inputs :])
            self.stuck.take_history(scratch.stuck)
            self.missing.take_history(scratch.missing)

    def end(self, row: int) -> None:
        """Closes the open episodes. A fault that is still there will open another."""
        self.stuck.end(row)
        self.missing.end(row)
        if self.drift.episode:
            self.drift.end(row, accepted=False)

    def change_columns(self, change: ColumnChange) -> None:
        self._inputs = change.width
        self._rows = change.rows(self._rows)
        for part in (self.stuck, self.missing, self.drift):
            part.change_columns(change)

    def state(self) -> State:
        return {
            "rows": self._rows,
            "since": self._since if self._since == self._since else None,
            "rests": np.array([self.stuck.table, self.missing.table]),
            "drift": self.drift.state(),
        }

    def restore(self, state: "stored.Sensors") -> None:
        self._rows = state.rows
        self._since = np.nan if state.since is None else state.since
        self.stuck.restore(state.rests[0])
        self.missing.restore(state.rests[1])
        self.drift.restore(state.drift)


def _marked(shape: tuple[int, ...], places: tuple[Array, ...], marks: Array) -> Array | None:
    if not marks.any():
        return None
    mask = np.zeros(shape, bool)
    mask[places] = marks
    return mask
