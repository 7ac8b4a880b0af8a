"""What normal looks like at one moment. A trainer makes it, and a tracker judges rows by it."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.monitor.scorer import ABSURD, Scorer

# A value this many typical deviations from its column's median would own the column's variance.
WILD = 1e3


class Bounds(NamedTuple):
    """Tells wild values from ordinary ones by medians, for when there is no model to judge by."""

    centre: Array  # (d,)
    reach: Array  # (d,) the farthest that an ordinary value lies from the centre

    @classmethod
    def of(cls, rows: Array) -> "Bounds | None":
        """None where most rows would be wild, since that is then what the rows are like."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
            median = np.nanmedian if np.isnan(rows).any() else np.median
            centre = median(rows, axis=0)
        distance = np.nan_to_num(np.abs(rows - centre))
        moves = np.count_nonzero(distance, axis=0)
        middle = -(moves // 2 + 1).clip(max=len(rows))
        typical = np.sort(distance, axis=0)[middle, np.arange(len(centre))]
        known = moves >= 3
        usual = np.median(typical[known]) if known.any() else 1.0
        bounds = cls(centre, np.where(known, WILD * typical, ABSURD * np.fmax(abs(centre), usual)))
        return bounds if 2 * ordinary(rows, bounds).sum() > len(rows) else None


def ordinary(rows: Array, bounds: Bounds | None) -> Array:
    """Marks the rows that have no wild value."""
    if bounds is None:
        return np.ones(len(rows), bool)
    mask: Array = ~(np.abs(rows - bounds.centre) > bounds.reach).any(axis=1)
    return mask


@dataclass(frozen=True, eq=False)
class Reference:
    """A basis with its scorer and its limit. It never changes."""

    scorer: Scorer
    limit: float  # of the scorer's index
    phase: Phase
    names: tuple[Hashable, ...]  # of the inputs, which are a kernel model's last columns
    bounds: Bounds | None  # of the warm-up's rows
    held_rows: int  # how many of an episode's latest rows the trainer needs to accept it

    def warming_up(self) -> "Reference":
        """The same, for the rows that it was made from."""
        return replace(self, phase=Phase.WARMING_UP)
