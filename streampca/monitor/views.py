"""Two more ways to look at rows that have times. Neither touches the PCA.

- The daily view is a row less what is usual at its time of day, by regression on harmonics of the
  day. Where it is in use, it takes the place of the plain rows.
- The change view is a row less the mean of the few before it. It sees a jump that stays within a
  reading's usual range.

Each is a Mahalanobis distance with a limit of its own. `series.py` learns them.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.rows import Array, rows_with_holes
from streampca.core.storage import State
from streampca.monitor.clock import DAY
from streampca.monitor.distance import Mahalanobis

if TYPE_CHECKING:
    from streampca.monitor import stored

VIEWS = PLAIN, DAILY, CHANGE = range(3)
HARMONICS = 6
RECENT_ROWS = 4  # which `_sums` adds up in pairs
_FREQUENCIES = 2j * math.pi / DAY * np.arange(1, HARMONICS + 1)


def cycle_of(times: Array) -> Array:
    """(n, 2 * HARMONICS): the cosine and the sine of each harmonic of the day."""
    waves: Array = np.exp((times % DAY)[:, None] * _FREQUENCIES).view(np.float64)
    return waves


class Seen(NamedTuple):
    """Rows as one view sees them."""

    index: Array  # type: ignore[assignment]
    deviations: Array  # (n, d) from what was expected, with holes filled
    holes: Array | None


class View:
    """What is expected of some values at each time of day, and how they vary about that."""

    def __init__(self, origin: Array, slopes: Array, distance: Mahalanobis, tails: Array) -> None:
        self.origin = origin  # (d,)
        self.slopes = slopes  # (2 * HARMONICS, d)
        self.distance = distance
        self.tails = tails  # (d,) the part of the distance's floor that is for heavy tails

    def expected(self, cycle: Array) -> Array:
        values: Array = cycle @ self.slopes + self.origin
        return values

    def see(self, values: Array, cycle: Array) -> Seen:
        """A row with no value at all has an index of 0."""
        distance = self.distance
        deviations = values - self.expected(cycle)
        if distance.moving < len(distance.live):
            deviations[:, ~distance.live] = 0
        holed = rows_with_holes(deviations)
        if not np.count_nonzero(holed):
            return Seen(distance.index(deviations, None), deviations, None)
        holes = np.isnan(deviations)
        empty = holes.sum(axis=1) == distance.moving
        deviations[empty] = 0
        holed &= ~empty
        if holed.any():
            deviations[holed] = distance.model.fill(deviations[holed])
        index = distance.index(deviations, holes if holed.any() else None)
        index[empty] = 0
        return Seen(index, deviations, holes)

    def state(self) -> State:
        distance = self.distance
        vectors = np.array([self.origin, distance.floor, self.tails, distance.live])
        return {
            "weight": distance.weight,
            "matrix": np.r_[vectors, self.slopes, distance.covariance],
        }

    @classmethod
    def restore(cls, state: "stored.View") -> "View":
        (origin, floor, tails, live), slopes, covariance = np.split(
            state.matrix, [4, 4 + 2 * HARMONICS]
        )
        return cls(origin, slopes, Mahalanobis(covariance, state.weight, live > 0, floor), tails)


class Views(NamedTuple):
    """The views of one reference. A view that cannot help is None."""

    daily: View | None = None
    change: View | None = None
    longest_gap: float = math.inf  # in seconds; after a longer one, the recent rows are not recent
    undecided: bool = True  # whether too few rows have been seen to tell what can help

    @property
    def need_every_row(self) -> bool:
        """Otherwise they learn from a row now and then, in case the stream changes."""
        return self.undecided or self.daily is not None or self.change is not None

    def state(self) -> State:
        return {
            "daily": self.daily and self.daily.state(),
            "change": self.change and self.change.state(),
            "longest_gap": self.longest_gap if self.longest_gap < math.inf else None,
            "undecided": self.undecided,
        }

    @classmethod
    def restore(cls, state: "stored.Views") -> "Views":
        daily = View.restore(state.daily) if state.daily else None
        change = View.restore(state.change) if state.change else None
        return cls(daily, change, state.longest_gap or math.inf, state.undecided)


def with_recent(recent: Array | None, rows: Array, unusable: Array | None = None) -> Array:
    """The RECENT_ROWS rows before `rows`, and then `rows` with holes for those `unusable`."""
    before = np.full((RECENT_ROWS, rows.shape[1]), np.nan) if recent is None else recent
    joined = np.concatenate([before, rows])
    if unusable is not None:
        joined[RECENT_ROWS:][unusable] = np.nan
    return joined


def changes_of(joined: Array, rows: Array, breaks: Array) -> Array:
    """Each row less the mean of the RECENT_ROWS before it in `joined`.

    The means leave out holes, and whatever came before a row that is among `breaks`. A change is a
    hole where that leaves nothing.
    """
    changes: Array = rows - _means(joined)
    for row in breaks.tolist():
        after = slice(row, min(row + RECENT_ROWS, len(rows)))
        changes[after] = rows[after] - _means(with_recent(None, joined[RECENT_ROWS:][after]))
    return changes


def recent_of(joined: Array, breaks: Array) -> Array:
    """The last RECENT_ROWS rows, with holes for any before the last of `breaks`."""
    recent = joined[-RECENT_ROWS:].copy()
    if len(breaks):
        recent[: max(breaks[-1] + 2 * RECENT_ROWS - len(joined), 0)] = np.nan
    return recent


def _means(joined: Array) -> Array:
    absent = np.isnan(joined)
    if not np.count_nonzero(absent):
        return _sums(joined) / RECENT_ROWS
    with np.errstate(invalid="ignore"):
        means: Array = _sums(np.where(absent, 0.0, joined)) / _sums(1.0 - absent)
    return means


def _sums(joined: Array) -> Array:
    """The sum of each four rows in a row, without the last."""
    pairs = joined[:-2] + joined[1:-1]
    sums: Array = pairs[:-2] + pairs[2:]
    return sums
