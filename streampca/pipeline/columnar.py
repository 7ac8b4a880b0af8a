"""Running figures for columns that come and go."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.pipeline import stored

by_name = lru_cache(1024)(ColumnChange.by_name)


def pick(values: Array, old: tuple[str, ...], new: tuple[str, ...]) -> Array:
    """The columns named `new`, from `values` whose columns are named `old`. Absent ones are NaN."""
    if old == new:
        return values
    if not old:
        return np.full((len(values), len(new)), math.nan)
    return by_name(old, new).take(values, math.nan)


def carried_on(values: Array, known: Array, before: Array) -> Array:
    """(n + 1, d): `before`, and then for each row the latest of the `values` that are `known`."""
    stacked = np.concatenate([before[None], values])
    if known.all():
        return stacked
    latest = np.zeros(stacked.shape, np.intp)
    np.maximum.accumulate(known * np.arange(1, len(stacked))[:, None], out=latest[1:])
    return np.take_along_axis(stacked, latest, axis=0)


class Figures:
    """A few numbers for each named column, as the rows of `table`. A new column gets `blank`."""

    def __init__(self, *blank: float) -> None:
        self.names: tuple[str, ...] = ()
        self.table = np.empty((len(blank), 0))
        self._blank = np.array(blank)[:, None]

    def of(self, names: tuple[str, ...]) -> Array:
        """The table for just these columns, to be updated in place. Any others are forgotten."""
        if names != self.names:
            known = set(self.names)
            table = pick(self.table, self.names, names)
            self.table = np.where([name in known for name in names], table, self._blank)
            self.names = names
        return self.table

    def state(self) -> State:
        return {"names": self.names, "table": self.table}

    def restore(self, state: "stored.Figures") -> None:
        self.names = state.names
        self.table = state.table.reshape(len(self._blank), len(state.names))
