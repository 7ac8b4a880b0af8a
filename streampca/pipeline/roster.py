"""Which columns are a model's features, judged by how often each has a value.

The rows are counted in blocks, and a column joins or retires at a block's last row. So the changes
do not depend on how the rows were cut into batches.
"""

import math
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.pipeline.batch import Batch
from streampca.pipeline.census import FAIR_SHARE
from streampca.pipeline.changes import Change, Kind
from streampca.pipeline.columnar import Figures, pick

if TYPE_CHECKING:
    from streampca.pipeline import stored

BLOCK_ROWS = 50
# Until this many records have been seen, too little is known to keep any column out.
FIRST_RECORDS = 20
# A column that got in that way is on trial, and must have a few values in each of the first blocks.
TRIAL_ROWS = 2 * BLOCK_ROWS
TRIAL_VALUES = 3
# Later a column joins with this many values. They fade, so it must keep a fair share of the rows.
JOINING_VALUES = 20
FADING = 1 - FAIR_SHARE * BLOCK_ROWS / JOINING_VALUES
RETIRING_ROWS = 1000


def _is_well_filled(present: Array) -> bool:
    """Whether every column has enough values, in each of these blocks, for nothing to change."""
    if present.all():
        return True
    counts = present.reshape(-1, BLOCK_ROWS, present.shape[1]).sum(axis=1)
    return bool(counts.min() >= TRIAL_VALUES)


class Roster:
    """Follows one key's rows.

    Args:
        vouched: How many of that key's records the first features were chosen from.
        retiring_seconds: Among timed rows, a feature must also have been gone for this long.
            Infinity keeps every feature that has passed its trial.
    """

    def __init__(self, vouched: int, retiring_seconds: float) -> None:
        self._vouched = vouched
        self._retiring_seconds = retiring_seconds
        self._seen = 0
        # Values in this block, faded values before it, rows without a value, and since when.
        self._figures = Figures(0, 0, 0, math.nan)
        self._steady = False  # whether every column is a feature, and was in the last block

    @property
    def names(self) -> tuple[str, ...]:
        """The features, and the columns that may yet join them."""
        return self._figures.names

    @property
    def absent(self) -> set[str]:
        """The columns that had no value in the last block."""
        return {self.names[column] for column in np.flatnonzero(self._figures.table[2])}

    def scan(self, batch: Batch, features: tuple[str, ...]) -> list[Change]:
        """Takes the next rows, and gives the changes that they call for."""
        first = self._seen
        self._seen += len(batch)
        if self._steady and batch.complete and batch.names == features == self.names:
            self._figures.table[0] = self._seen % BLOCK_ROWS
            return []
        table = self._figures.of(self._wanted(batch.names, features))
        member = np.arange(len(self.names)) < len(features)
        present = ~np.isnan(pick(batch.rows, batch.names, self.names))
        changes = []
        trusted = present[: max(FIRST_RECORDS - self._vouched - first, 0)]
        for column in np.flatnonzero(trusted.any(axis=0) & ~member).tolist():
            changes.append(Change(int(trusted[:, column].argmax()), self.names[column], "join"))
            member[column] = True
        ends = range(BLOCK_ROWS - first % BLOCK_ROWS, len(batch) + 1, BLOCK_ROWS)
        if len(ends) > 2 and member.all() and _is_well_filled(present[ends[0] : ends[-1]]):
            ends = range(ends[0], ends[-1] + 1, ends[-1] - ends[0])  # they count as one block
        for start, stop in pairwise([0, *ends]):
            table[0] += present[start:stop].sum(axis=0)
            time = math.nan if batch.times is None else batch.times[stop - 1]
            changes += self._end_block(table, member, first + stop, stop - 1, time)
        table[0] += present[ends[-1] if ends else 0 :].sum(axis=0)
        on_trial = self._seen < TRIAL_ROWS and self._vouched < FIRST_RECORDS
        self._steady = bool(member.all() and not table[2].any() and not on_trial)
        return changes

    def _wanted(self, columns: tuple[str, ...], features: tuple[str, ...]) -> tuple[str, ...]:
        """The features first. A column whose values have faded away is forgotten."""
        if columns == features == self.names:
            return features
        recent = self._figures.table[:2].sum(axis=0) > 0.5
        remembered = (name for name, keep in zip(self.names, recent, strict=True) if keep)
        return tuple(dict.fromkeys([*features, *remembered, *columns]))

    def _end_block(
        self, table: Array, member: Array, seen: int, row: int, time: float
    ) -> Iterator[Change]:
        fresh, faded, absent, since = table
        on_trial = seen <= TRIAL_ROWS and self._vouched < FIRST_RECORDS
        faded[:] = np.where(member, 0, faded * FADING + fresh)
        absent[:] = np.where(fresh, 0, absent + BLOCK_ROWS)
        since[absent <= BLOCK_ROWS] = time
        joins = faded >= JOINING_VALUES
        gone = np.nan_to_num(time - since, nan=sys.float_info.max)
        retires = (absent >= RETIRING_ROWS) & (gone >= self._retiring_seconds)
        retires = member & (fresh < TRIAL_VALUES if on_trial else retires)
        fresh[:] = 0
        if not (member & ~retires | joins).any():  # a model cannot be left with no feature
            return
        member ^= joins | retires
        verdicts: dict[Kind, Array] = {"join": joins, "retire": retires}
        for kind, mask in verdicts.items():
            yield from (Change(row, self.names[column], kind) for column in np.flatnonzero(mask))

    def state(self) -> State:
        return {"vouched": self._vouched, "seen": self._seen, "figures": self._figures.state()}

    def restore(self, state: "stored.Roster") -> None:
        self._vouched = state.vouched
        self._seen = state.seen
        self._figures.restore(state.figures)
