"""The readings that the live page keeps: each key's latest, and those around each episode.

Both are tables with a line for each row: its number, its time, its anomaly figure, three scores,
and then its readings.
"""

import numpy as np

from streampca.core.rows import Array
from streampca.monitor.scores import Scores
from streampca.observe.sample import peaks_of
from streampca.pipeline.batch import Batch

NUMBER, TIME, ANOMALY, SCORES, READINGS = 0, 1, 2, 3, 6
AROUND_ROWS = 60
# So many of an excerpt's first rows stay whole, and as many again stand for all the rest.
WHOLE_ROWS = 240


def table_of(batch: Batch, scores: Scores, first_row: int, rows: slice, columns: Array) -> Array:
    numbers = np.arange(first_row, first_row + len(batch))[rows]
    table = np.full((len(numbers), READINGS + len(columns)), np.nan)
    table[:, NUMBER] = numbers
    if batch.times is not None:
        table[:, TIME] = batch.times[rows]
    table[:, ANOMALY] = scores.anomaly[rows]
    table[:, READINGS:] = batch.rows[rows, columns]
    return table


class Recent:
    """One key's or one partition's latest rows."""

    def __init__(self, names: tuple[str, ...], first_row: int, capacity: int) -> None:
        self.names = names
        self.next_row = first_row
        self.arrived_at = 0.0
        self._table = np.empty((2 * capacity, READINGS + len(names)))
        self._capacity = capacity
        self._count = 0

    def add(self, batch: Batch, scores: Scores, capacity: int) -> None:
        """In a fleet this is done for nearly every row, so it does no more than copy."""
        count = len(batch)
        self.next_row += count
        rows, times, anomaly, along = batch.rows, batch.times, scores.anomaly, scores.scores
        if self._count + count > len(self._table):
            count = min(count, capacity)
            self._keep(min(capacity - count, self._count), capacity)
            rows, anomaly, along = rows[-count:], anomaly[-count:], along[-count:]
            times = None if times is None else times[-count:]
        lines = self._table[self._count : self._count + count]
        self._count += count
        if along.shape[1] < 3:
            lines[:, SCORES:READINGS] = np.nan
        lines[:, TIME] = np.nan if times is None else times
        lines[:, ANOMALY] = anomaly
        lines[:, SCORES : SCORES + min(along.shape[1], 3)] = along[:, :3]
        lines[:, READINGS:] = rows

    def _keep(self, count: int, capacity: int) -> None:
        kept = self._table[self._count - count : self._count]
        if capacity != self._capacity:
            self._table = np.empty((2 * capacity, self._table.shape[1]))
        self._table[:count] = kept
        self._capacity = capacity
        self._count = count

    @property
    def anomaly(self) -> float:
        """That of the latest row."""
        return float(self._table[self._count - 1, ANOMALY])

    def table(self, columns: Array, most: int | None = None) -> Array:
        """A copy of the latest rows, with these of the readings."""
        count = min(self._count, most or self._capacity)
        chosen = np.concatenate([np.arange(READINGS), READINGS + columns])
        table = self._table[self._count - count : self._count, chosen]
        table[:, NUMBER] = np.arange(self.next_row - count, self.next_row)
        return table

    def columns(self, names: tuple[str, ...]) -> Array:
        return np.array([self.names.index(name) for name in names], int)


class Excerpt:
    """An episode's blamed readings, from a little before it until a little after."""

    def __init__(self, names: tuple[str, ...], start: int, recent: Recent) -> None:
        self.names = tuple(name for name in names if name in recent.names)
        self.stop: int | None = None  # the row after the last that it wants, once that is known
        self.stretch = 1
        self._first = start - AROUND_ROWS
        table = recent.table(recent.columns(self.names))
        self.table = table[table[:, NUMBER] >= self._first]
        self._thin()

    def add(self, batch: Batch, scores: Scores, first_row: int) -> bool:
        """Takes the next rows, and says whether it wants more."""
        if not set(self.names) <= set(batch.names):
            return False
        stop = None if self.stop is None else max(self.stop - first_row, 0)
        rows = slice(max(self._first - first_row, 0), stop)
        columns = np.array([batch.names.index(name) for name in self.names], int)
        self.table = np.concatenate([self.table, table_of(batch, scores, first_row, rows, columns)])
        self._thin()
        return stop is None or stop > len(batch)

    def _thin(self) -> None:
        """Past the first rows, the worst of each stretch stays, so that no spike is lost."""
        if len(self.table) > 3 * WHOLE_ROWS:
            rest = self.table[WHOLE_ROWS:]
            numbers = rest[:, NUMBER].astype(int)
            while numbers[-1] - numbers[0] > self.stretch * WHOLE_ROWS:
                self.stretch *= 2
            peaks = peaks_of(numbers, rest[:, ANOMALY], self.stretch)
            self.table = np.concatenate([self.table[:WHOLE_ROWS], rest[peaks]])
