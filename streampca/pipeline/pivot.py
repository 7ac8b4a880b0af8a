"""A key's open rows, and what each of its columns last held."""

from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streampca.core.rows import Array, empty_rows
from streampca.pipeline.intervals import NEVER
from streampca.pipeline.labels import Labels

MAX_COLUMNS = 10_000
FIRST_HOLD = 60  # intervals for which a column's first value is held
FADE = 1 / 16  # of a long gap, for each interval since; a power of two, so that sums are exact

# The rows of `Pivot.history`. Ages are counted both in intervals and in rows: the first ends a
# value that outlasts a silence of the whole key, and the second learns nothing from that silence.
VALUE, READ_AT = 0, 1
LAST_SLOT, LAST_ROW = 2, 3
LAST = slice(2, 4)
LONGEST = slice(4, 6)
NO_HISTORY = np.array([[np.nan], [np.nan], [NEVER], [NEVER], [0], [0]])


class Cells(NamedTuple):
    """The values of some records, one by one."""

    records: Array
    columns: Array
    values: Array


class Rows(NamedTuple):
    """Rows that have closed."""

    names: tuple[str, ...]
    times: Array
    values: Array
    read_at: Array


def hold_for(longest: Array) -> Array:
    """The age up to which a value is fresh, given its column's longest recent gap."""
    return np.where(longest > 0, 2 * longest + 1, FIRST_HOLD)


class PivotState(msgspec.Struct):
    """What a `Pivot` saves."""

    names: list[str]
    slots: Any
    open: Any
    history: Any
    rows_closed: int
    closed: float
    crowded: float


class Pivot:
    """Puts values in their rows and columns, and fills the rows' holes as they close."""

    def __init__(self, bare: str | None) -> None:
        self._bare = bare
        self._columns: dict[str, int] = {}
        self._open = np.empty((2, 0, 0))  # VALUE and READ_AT, by row and column
        self._history = np.empty((6, 0))
        self._rows_closed = 0
        self.slots: Array = np.empty(0)  # of the open rows, rising
        self.closed = NEVER  # no record is taken for this slot or an earlier one
        self.crowded = NEVER  # the last slot in which a column was read more than once

    def cells(self, rows: Array, fields: tuple[str, ...], series: Labels) -> tuple[Cells, Array]:
        """The records' values, and the records that are refused for want of a column."""
        width = len(fields)
        values = rows.ravel()
        is_read = values == values
        if self._bare in fields and not is_read.all():  # a record with no value is kept as a hole
            is_read[fields.index(self._bare) :: width] |= empty_rows(rows)
        present = is_read.nonzero()[0]
        records = present if width == 1 else present // width
        pairs = series.codes[records].astype(np.intp, copy=False)
        if width > 1:
            pairs = pairs * width + (present - records * width)
        used = set(pairs.tolist()) if len(pairs) < 256 else np.bincount(pairs).nonzero()[0].tolist()
        names = {p: self._name(series.values[p // width], fields[p % width]) for p in used}
        new = [pair for pair, name in names.items() if name not in self._columns]
        refused = self._add(names, new, pairs, records) if new else records[:0]
        columns = np.empty(len(series.values) * width, np.intp)
        columns[list(names)] = [self._columns.get(name, -1) for name in names.values()]
        cells = Cells(records, columns[pairs], values[present])
        if len(refused):
            kept = ~np.isin(records, refused)
            cells = Cells(*(part[kept] for part in cells))
        return cells, refused

    def _name(self, series: str, field: str) -> str:
        return series if field == self._bare else f"{series}.{field}"

    def _add(self, names: dict[int, str], new: list[int], pairs: Array, records: Array) -> Array:
        """Adds columns in order of arrival, and returns the records whose columns do not fit."""
        places = np.isin(pairs, new).nonzero()[0]
        if len(self._columns) + len(new) <= MAX_COLUMNS:
            places = np.sort(places[np.unique(pairs[places], return_index=True)[1]])
        wanted: dict[int, set[str]] = {}
        for record, pair in zip(records[places].tolist(), pairs[places].tolist(), strict=True):
            wanted.setdefault(record, set()).add(names[pair])
        refused = []
        for record, needs in wanted.items():
            lacking = sorted(name for name in needs if name not in self._columns)
            if len(self._columns) + len(lacking) > MAX_COLUMNS:
                refused.append(record)
            else:
                self._columns.update({n: i for i, n in enumerate(lacking, len(self._columns))})
        added = len(self._columns) - self._history.shape[1]
        self._history = np.hstack([self._history, NO_HISTORY.repeat(added, 1)])
        self._open = np.dstack([self._open, np.full((2, len(self.slots), added), np.nan)])
        return np.array(refused, np.intp)

    def put(self, slots: Array, runs: Array, times: Array, columns: Array, values: Array) -> None:
        """Stores values, each in the row `slots[run]`. The latest wins, and then the last."""
        every_slot = np.unique(np.concatenate((self.slots, slots)))
        width = len(self._columns)
        if len(every_slot) > len(self.slots):
            grown = np.full((2, len(every_slot), width), np.nan)
            grown[:, every_slot.searchsorted(self.slots)] = self._open
            self._open = grown
            self.slots = every_slot
        self._open = np.ascontiguousarray(self._open)
        stored, read_at = self._open.reshape(2, -1)
        cells = (every_slot.searchsorted(slots) * width)[runs] + columns
        counts = np.bincount(cells, minlength=len(read_at)) + (read_at == read_at)
        crowded = (counts > 1).nonzero()[0]
        if len(crowded):
            self.crowded = max(self.crowded, float(every_slot[crowded[-1] // width]))
            np.fmax.at(read_at, cells, times)
            latest = read_at[cells] == times
            stored[cells[latest]] = values[latest]
        else:
            read_at[cells] = times
            stored[cells] = values

    def close(self, count: int, every: float) -> Rows:
        """Closes the first rows. Columns that have no value in any row so far are left out."""
        slots = self.slots[:count]
        block = self._open[:, :count]
        self.slots = self.slots[count:].copy()
        self._open = self._open[:, count:].copy()
        self.closed = max(self.closed, float(slots[-1]))
        ticks = np.array([slots, np.arange(self._rows_closed, self._rows_closed + count)])
        self._rows_closed += count
        holed = np.isnan(block[READ_AT]).any(0)
        if holed.any():
            block[:, :, holed] = self._fill(block[:, :, holed], ticks, holed)
            self._note_whole(block, ticks, ~holed)
        else:
            self._note_whole(block, ticks, slice(None))
        block[READ_AT][np.isnan(block[VALUE])] = np.nan
        shown = self._history[LAST_ROW] > NEVER
        if shown.all():
            return Rows(tuple(self._columns), slots * every, *block)
        return Rows(tuple(compress(self._columns, shown)), slots * every, *block[:, :, shown])

    def _note_whole(self, block: Array, ticks: Array, columns: Array | slice) -> None:
        """Does what `_fill` does, for columns that were read in every row."""
        history = self._history[:, columns]
        last, first, end = history[LAST], ticks[:, :1], ticks[:, -1:]
        peak = np.maximum(history[LONGEST] + FADE * last, first - last + FADE * first)
        peak = np.where(last > NEVER, peak, NEVER)
        shared = ticks[:, 1:] * (1 + FADE) - ticks[:, :-1]
        peak = np.maximum(peak, shared.max(1, keepdims=True, initial=NEVER))
        history[LONGEST] = np.maximum(peak - FADE * end, 0)
        history[LAST] = end
        history[:2] = block[:, -1, columns]
        self._history[:, columns] = history

    def _fill(self, block: Array, ticks: Array, columns: Array) -> Array:
        """Holds each value while it is fresh, and brings the columns' history up to date.

        The longest gap fades in a straight line, so it is a running maximum of gap + FADE * time.
        """
        history = self._history[:, columns]
        count, width = block.shape[1:]
        # Each column is laid out as its last reading so far, followed by its rows.
        laid = np.concatenate((history[:2, :, None], block.transpose(0, 2, 1)), 2)
        read = ~np.isnan(laid[READ_AT])
        read[:, 0] = True
        when = np.empty((2, width, count + 1))
        when[:, :, 0] = history[LAST]
        when[:, :, 1:] = ticks[:, None]
        last = np.maximum.accumulate(np.where(read, when, NEVER), 2)
        peaks = np.empty_like(when)
        peaks[:, :, 0] = history[LONGEST] + FADE * history[LAST]
        gaps = (1 + FADE) * when[:, :, 1:] - last[:, :, :-1]
        peaks[:, :, 1:] = np.where(read[:, 1:] & (last[:, :, :-1] > NEVER), gaps, NEVER)
        longest = np.maximum(np.maximum.accumulate(peaks, 2) - FADE * last, 0)
        sources = np.maximum.accumulate(np.arange(read.size) * read.ravel())
        held = laid.reshape(2, -1).take(sources, 1).reshape(laid.shape)
        self._history[:, columns] = np.vstack((held[..., -1], last[..., -1], longest[..., -1]))
        fresh = (when - last <= hold_for(longest)).all(0)
        return np.where(fresh, held, np.nan)[:, :, 1:].transpose(0, 2, 1)

    def ready(self) -> int:
        """How many of the first open rows wait for no column that is due.

        A column is due from half of its longest gap on, until its value is no longer fresh.
        """
        last = self._history[LAST_SLOT]
        longest = self._history[LONGEST][0]
        for row, slot in enumerate(self.slots):
            last = np.where(np.isnan(self._open[READ_AT, row]), last, slot)
            age = slot - last
            if ((age >= np.maximum(longest // 2, 1)) & (age <= hold_for(longest))).any():
                return row
        return len(self.slots)

    def forget(self, now: float, silence: float) -> None:
        """Drops the columns that have been silent for so many intervals, and are not fresh."""
        age = now - self._history[LAST_SLOT]
        kept = age <= np.maximum(hold_for(self._history[LONGEST][0]), silence)
        kept |= ~np.isnan(self._open[READ_AT]).all(0)
        self._columns = {name: i for i, name in enumerate(compress(self._columns, kept))}
        self._history = self._history[:, kept]
        self._open = self._open[:, :, kept]

    def rewind(self, slot: float) -> None:
        """Starts again at an earlier slot. Nothing is held over from the time that was left."""
        self.closed = self.crowded = NEVER
        self._history[:2] = np.nan
        self._history[LAST_SLOT] = np.minimum(self._history[LAST_SLOT], slot - 1)

    def state(self) -> dict[str, Any]:
        arrays = self.slots.copy(), self._open.copy(), self._history.copy()
        counts = self._rows_closed, self.closed, self.crowded
        return msgspec.structs.asdict(PivotState(list(self._columns), *arrays, *counts))

    def restore(self, state: PivotState) -> None:
        self._columns = {name: column for column, name in enumerate(state.names)}
        self.slots = np.array(state.slots)
        self._open = np.array(state.open).reshape(2, len(self.slots), len(state.names))
        self._history = np.array(state.history).reshape(len(NO_HISTORY), len(state.names))
        self._rows_closed = state.rows_closed
        self.closed = state.closed
        self.crowded = state.crowded
