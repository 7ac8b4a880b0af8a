"""Running totals, such as bytes received. They are learned as rates, since their level is no news.

A column is a counter once it has risen twenty times in a row, and a gauge for good once it has
fallen three times without such a run between. So a reset does not unmake a counter, and a gauge
that climbs during a fault stays a gauge. The totals that a shape is known to have are counters from
their first row. For a column that it knows to count down, a fall counts as a rise.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.errors import SettingError
from streampca.core.features import listed
from streampca.core.rows import Array, too_large
from streampca.core.storage import State
from streampca.pipeline.batch import Batch
from streampca.pipeline.changes import Change
from streampca.pipeline.columnar import Figures, by_name, carried_on, pick
from streampca.pipeline.wrappers import WRAPPERS

if TYPE_CHECKING:
    from streampca.pipeline import stored

RISES = 20
FALLS = 3


@lru_cache(1024)
def _matching(pattern: str | None, names: tuple[str, ...]) -> Array:
    return np.array([bool(pattern and re.fullmatch(pattern, name)) for name in names], bool)


def _directions(batch: Batch, names: tuple[str, ...]) -> Array:
    """For each column, 1 if it would rise as a counter, and -1 if it would fall."""
    signs: Array = 1 - 2 * _matching(WRAPPERS[batch.inputs.schema.shape].countdowns, names)
    return signs


def _steps(batch: Batch, names: tuple[str, ...], last: Array) -> tuple[Array, Array]:
    """How far each value, and its time, lie from the column's reading before.

    `last` holds the latest value and time of each column, and is brought up to date.
    """
    assert batch.times is not None
    values = pick(batch.rows, batch.names, names)
    if batch.read_at is None:
        times = np.broadcast_to(batch.times[:, None], values.shape)
    else:
        times = pick(batch.read_at, batch.names, names)
    known = ~np.isnan(values)
    earlier_values = carried_on(values, known, last[0])
    earlier_times = carried_on(times, known, last[1])
    last[0] = earlier_values[-1]
    last[1] = earlier_times[-1]
    return values - earlier_values[:-1], times - earlier_times[:-1]


class Trends:
    """Watches timed rows for columns that turn out to be counters, or not to be."""

    def __init__(self) -> None:
        self._gauges: set[str] = set()
        self._figures = Figures(math.nan, math.nan, 0, 0)  # last value, its time, rises, falls
        self._scanned: tuple[str, ...] | None = None  # the columns that `_open` was worked out for
        self._open: tuple[str, ...] = ()
        self._totals: frozenset[str] = frozenset()  # the columns that the shape says are counters

    def scan(self, batch: Batch, names: tuple[str, ...], counters: frozenset[str]) -> list[Change]:
        """Takes the next rows. `names` are the columns to judge, of which some are `counters`."""
        if names != self._scanned:
            is_total = _matching(WRAPPERS[batch.inputs.schema.shape].totals, names)
            self._totals = frozenset(compress(names, is_total.tolist()))
            self._gauges.intersection_update(set(names) - self._totals)
            settled = self._gauges | self._totals
            self._open = tuple(name for name in names if name not in settled)
            self._scanned = names
        # Another partition's rows, or another input's, may have made it a counter.
        changes = [Change(0, name, "gauge") for name in sorted(counters & self._gauges)]
        if batch.times is None:
            return changes
        changes += [Change(0, name, "counter") for name in sorted(self._totals - counters)]
        if not self._open:
            return changes
        table = self._figures.of(self._open)
        rises = table[2]
        moves, seconds = _steps(batch, self._open, table)
        # Going back in time reverses a step. A step that takes no time is no counter's.
        moved = np.abs(moves) > 0
        if not moved.any():
            return changes
        rose = moved & (moves * seconds * _directions(batch, self._open) > 0)
        counts = rose.sum(axis=0)
        eventful = (moved.sum(axis=0) > counts) | ((rises < RISES) & (rises + counts >= RISES))
        rises += counts * ~eventful
        for column in np.flatnonzero(eventful).tolist():
            rows = np.flatnonzero(moved[:, column])
            name = self._figures.names[column]
            changes += self._follow(name, rows, rose[rows, column], table[2:, column], counters)
        return changes

    def _follow(
        self, name: str, rows: Array, rose: Array, tally: Array, counters: frozenset[str]
    ) -> Iterator[Change]:
        """Goes through one column's moves. `tally` holds its rises in a row, and its falls."""
        is_counter = name in counters
        rises, falls = tally.tolist()
        for row, is_rise in zip(rows, rose, strict=True):
            rises = rises + 1 if is_rise else 0
            falls = 0 if rises >= RISES else falls + (not is_rise)
            if rises == RISES and not is_counter:
                is_counter = True
                yield Change(int(row), name, "counter")
            if falls >= FALLS:
                self._gauges.add(name)
                self._scanned = None
                if is_counter:
                    yield Change(int(row), name, "gauge")
                break
        tally[:] = rises, falls

    def state(self) -> State:
        return {"gauges": sorted(self._gauges), "figures": self._figures.state()}

    def restore(self, state: "stored.Trends", same_input: bool) -> None:
        self._gauges = set(state.gauges)
        if same_input:
            self._figures.restore(state.figures)


class Rates:
    """The stage that turns counters into their changes a second. A step the wrong way is a hole."""

    def __init__(self) -> None:
        self.figures = Figures(math.nan, math.nan, math.nan)  # last value, its time, last rate

    def step(self, batch: Batch, counters: frozenset[str]) -> Batch:
        names = tuple(name for name in batch.names if name in counters) if counters else ()
        if not names:
            return batch
        if batch.times is None:
            raise SettingError(f"a rate needs the rows' times: give --time, for {listed(names)}")
        table = self.figures.of(names)
        moves, seconds = _steps(batch, names, table)
        with np.errstate(all="ignore"):
            rates = moves / seconds + 0.0
        rates[(rates * _directions(batch, names) < 0) | too_large(rates)] = math.nan
        # A reading that is held, or repeated, keeps its rate.
        rates = carried_on(rates, (seconds != 0) | np.isnan(moves), table[2])[1:]
        table[2] = rates[-1]
        rows = batch.rows.astype(np.float64)
        rows[:, by_name(batch.names, names).source] = rates
        return replace(batch, rows=rows, complete=batch.complete and not np.isnan(rates).any())
