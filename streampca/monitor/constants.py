"""Columns that were constant, and have started to move."""

import logging
from collections.abc import Hashable

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.features import listed
from streampca.core.rows import Array
from streampca.monitor.scorer import Scorer

log = logging.getLogger("streampca")

# A constant column has no scale to judge a jump by, so a huge one is believed only when it repeats.
MOVES_TO_BELIEVE = 3


class Moves:
    """Counts, for each column, the rows in which it has left its constant value."""

    def __init__(self, width: int) -> None:
        self.counts = np.zeros(width)
        self.jumps = np.zeros(width)  # those in which it has done so absurdly

    def add(
        self, scorer: Scorer, moved: Array, names: tuple[Hashable, ...], of_owner: str
    ) -> list[int]:
        """Reports the columns that start to move, and gives the rows that are not believed."""
        before = set(self.names(names))
        self.counts[scorer.constant] += np.count_nonzero(moved, axis=0)
        if started := [name for name in self.names(names) if name not in before]:
            log.warning(f"{listed(started)}{of_owner} was constant and has started moving")
        absurd = scorer.absurd_moves(moved)
        jumps = self.jumps[scorer.constant] + absurd.cumsum(axis=0)
        self.jumps[scorer.constant] = jumps[-1]
        return np.flatnonzero((absurd & (jumps < MOVES_TO_BELIEVE)).any(axis=1)).tolist()

    def names(self, names: tuple[Hashable, ...]) -> list[Hashable]:
        """Those of the inputs that have moved."""
        return [names[column] for column in np.flatnonzero(self.counts[-len(names) :])]

    def change_columns(self, change: ColumnChange) -> None:
        self.counts = change.take(self.counts)
        self.jumps = change.take(self.jumps)
