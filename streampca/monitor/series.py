"""The sums behind the views of timed rows, and the tests of whether each view can help."""

import copy
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.options import Options
from streampca.core.rows import Array, empty_rows, rows_with_holes
from streampca.core.storage import State
from streampca.core.summary import absorb
from streampca.monitor.blame import solved
from streampca.monitor.clock import DAY
from streampca.monitor.distance import Mahalanobis
from streampca.monitor.imputed import half_life_of
from streampca.monitor.views import HARMONICS, View, Views, cycle_of

if TYPE_CHECKING:
    from streampca.monitor import stored

# A view costs as much again as the plain rows, and needs many rows for each column.
MOST_COLUMNS = 128
ROWS_A_COLUMN = 5
LEAST_ROWS = 200
# Independent rows change by 1.25 times their variance. Some column must change by less than this.
SLOW = 0.75
# The cycle must have been seen this long, at all hours, and explain this share of some column.
LEAST_DAYS = 3
LEAST_COVERAGE = 0.1
LEAST_EXPLAINED = 0.2
# A gap of this many times the typical one parts a row from those before it.
LONG_GAP = 10
WAITING_ROWS = 128
# The views are solved again when their rows have grown by this share, or by this many.
GROWTH = 0.2
MOST_UNSOLVED = 900


class SeriesRows(NamedTuple):
    """Timed rows to learn from."""

    rows: Array
    changes: Array
    times: Array
    gaps: Array  # the seconds since the row before
    weights: Array
    calm: Array  # which of them lie outside episodes

    def take(self, rows: Array | slice) -> "SeriesRows":
        return SeriesRows(*(part[rows] for part in self))

    def without(self, columns: Array) -> "SeriesRows":
        """With zeros in columns that have had no value yet, so that the rows are whole."""
        if not len(columns):
            return self
        rows = self.rows.copy()
        changes = self.changes.copy()
        rows[:, columns] = 0
        changes[:, columns] = np.where(empty_rows(changes)[:, None], np.nan, 0)
        return self._replace(rows=rows, changes=changes)


class ViewSums:
    """For one view: the summary of its values beside the day's harmonics, and their tails."""

    def __init__(self, width: int) -> None:
        self.summary = Covariance.empty(Options(), width + 2 * HARMONICS)
        self.powers = np.zeros((3, width))  # sums of the residuals to the power of 0, 2 and 4

    def add(
        self, view: View | None, values: Array, cycle: Array, weights: Array, calm: Array
    ) -> None:
        """Holes are filled by one step of EM from `view`. Without one, their rows are left out."""
        if view is None:
            absorb(self.summary, np.c_[values, cycle], weights * ~rows_with_holes(values))
            return
        distance = view.distance
        deviations, holes = view.deviations(values, cycle)
        if holes is not None:
            weights = weights * (~holes @ distance.live)
            holes = holes & (weights > 0)[:, None]
        if holes is not None and holes.any():
            values = np.where(holes, view.expected(cycle) + deviations, values)
            width = values.shape[1]
            self.summary.scatter[:width, :width] += distance.model.uncertainty(holes, weights)
        if distance.moving < len(distance.live):  # a hole in a constant column
            values = np.where(np.isnan(values), view.origin, values)
        absorb(self.summary, np.hstack([values, cycle]), weights)
        shares = weights * calm
        own_noise = np.maximum(1 - view.tails * distance.diagonal, 1e-6)
        squares = distance.residuals(deviations).clip(-1e6, 1e6) ** 2 / own_noise
        self.powers[0] += shares.sum() if holes is None else shares @ ~holes
        self.powers[1:] += shares @ squares, shares @ (squares * squares)

    def decay(self, factor: float) -> None:
        self.summary.decay(factor)
        self.powers *= factor

    def merge(self, other: "ViewSums") -> None:
        self.summary.merge(other.summary)
        self.powers += other.powers

    def with_columns(self, change: ColumnChange) -> "ViewSums":
        sums = ViewSums(change.width)
        harmonics = self.powers.shape[1] + np.arange(2 * HARMONICS)
        sums.summary = self.summary.with_columns(ColumnChange(np.r_[change.source, harmonics]))
        sums.powers = change.take(self.powers)
        return sums

    @property
    def weight(self) -> float:
        return self.summary.mean.weight

    @property
    def variances(self) -> Array:
        values: Array = self.summary.scatter.diagonal()[: -2 * HARMONICS] / max(self.weight, 1)
        return values

    def regression(self, daily: bool) -> tuple[Array, Array, Array]:
        """The origin, the slopes on the harmonics, and the covariance about both."""
        mean, covariance = self.summary.moments(ddof=1)
        centre = mean.origin + mean.offset
        width = len(centre) - 2 * HARMONICS
        cross = covariance[width:, :width]
        slopes = np.zeros_like(cross)
        if daily:
            slopes = solved(covariance[width:, width:], cross)
        left = covariance[:width, :width] - cross.T @ slopes
        return centre[:width] - centre[width:] @ slopes, slopes, (left + left.T) / 2

    def solve(self, daily: bool, plain: Mahalanobis) -> View:
        """`plain` is the distance of the plain rows."""
        variances = plain.covariance.diagonal()
        origin, slopes, covariance = self.regression(daily)
        # A column may have moved only in rows that this view has not learned.
        still = self.variances <= 1e-24 * variances
        floor = plain.floor + variances * np.where(still, 1, 1e-9)
        bare = Mahalanobis(covariance, self.weight, plain.live, floor)
        # A column that often spikes alone would set the limit for all. So its own noise is raised
        # by the root of its kurtosis over a Gaussian's.
        count, second, fourth = self.powers
        kurtosis = fourth * count / np.maximum(3 * second**2, 1e-300)
        tails = (np.sqrt(kurtosis.clip(1)) - 1) / np.where(plain.live, bare.diagonal, np.inf)
        return View(
            origin, slopes, Mahalanobis(covariance, self.weight, plain.live, floor + tails), tails
        )

    def state(self) -> State:
        return {"summary": self.summary.state(), "powers": self.powers}

    def restore(self, state: "stored.ViewSums") -> None:
        self.summary = Covariance.restore(state.summary, Options())
        self.powers = state.powers


class SeriesSums:
    """Absorbs timed rows, merges with others of its kind, and is solved into `Views`."""

    def __init__(self, options: Options, width: int) -> None:
        self._half_life = half_life_of(options)
        self._level = ViewSums(width)
        self._change = ViewSums(width)
        self._rows = 0
        self._log_gaps = 0.0
        self._first = math.inf
        self._last = -math.inf
        # An update costs as much for one row as for a hundred, so rows wait for more.
        self._waiting: list[SeriesRows] = []
        self._waiting_rows = 0
        self._unsolved = 0  # the rows that have come since it was last solved
        self._solved_weight = 0.0
        self._views = Views()  # those that the waiting rows met

    def add(self, views: Views, rows: SeriesRows) -> None:
        if views is not self._views:
            self._flush()
            self._views = views
        self._waiting.append(rows)
        self._waiting_rows += len(rows.times)
        if self._waiting_rows >= WAITING_ROWS:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        series = SeriesRows(*map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting = []
        self._waiting_rows = 0
        count = len(series.times)
        self._age(count)
        weights = series.weights * np.exp2(np.arange(1 - count, 1) / self._half_life)
        cycle = cycle_of(series.times)
        self._level.add(self._views.daily, series.rows, cycle, weights, series.calm)
        self._change.add(self._views.change, series.changes, cycle, weights, series.calm)
        self._log_gaps += float(np.log1p(series.gaps).sum())
        self._first = min(self._first, float(series.times.min()))
        self._last = max(self._last, float(series.times.max()))

    def _age(self, rows: int) -> None:
        self._rows += rows
        self._unsolved += rows
        if self._half_life < math.inf:
            self.decay(0.5 ** (rows / self._half_life))

    def decay(self, factor: float) -> None:
        self._flush()
        self._level.decay(factor)
        self._change.decay(factor)

    def merge(self, other: "SeriesSums") -> None:
        """Takes in rows that came after all so far."""
        self._flush()
        other._flush()
        self._age(other._rows)
        self._level.merge(other._level)
        self._change.merge(other._change)
        self._log_gaps += other._log_gaps
        self._first = min(self._first, other._first)
        self._last = max(self._last, other._last)

    @property
    def has_grown(self) -> bool:
        """Whether enough rows have come since the last solution to make another worth its cost."""
        return self._unsolved + self._waiting_rows > min(
            GROWTH * self._solved_weight, MOST_UNSOLVED
        )

    def solve(self, plain: Mahalanobis, like: Views | None = None) -> Views:
        """The views that can help, or those that `like` has."""
        self._flush()
        self._unsolved = 0
        self._solved_weight = self._level.weight
        longest_gap = LONG_GAP * math.exp(self._log_gaps / self._rows) if self._rows else math.inf
        least = max(LEAST_ROWS, ROWS_A_COLUMN * len(plain.live))
        if like:
            daily = like.daily is not None
            slow = like.change is not None
        elif self._level.weight < least:
            return Views(None, None, longest_gap)
        else:
            daily = self._has_cycle()
            steady = self._change.variances < SLOW * self._level.variances
            slow = 2 * self._change.weight >= least and bool(steady.any())
        level = self._level.solve(daily, plain) if daily else None
        change = self._change.solve(daily, plain) if slow else None
        return Views(level, change, longest_gap, undecided=False)

    def with_columns(self, change: ColumnChange) -> "SeriesSums":
        """The sums of some of the same columns. There can be no new one."""
        self._flush()
        sums = copy.copy(self)
        sums._level = self._level.with_columns(change)
        sums._change = self._change.with_columns(change)
        sums._waiting = []
        return sums

    def _has_cycle(self) -> bool:
        if self._last - self._first < LEAST_DAYS * DAY:
            return False
        level = self._level
        harmonics = level.summary.scatter[-2 * HARMONICS :, -2 * HARMONICS :] / level.weight
        if np.linalg.eigvalsh(harmonics)[0] < LEAST_COVERAGE:
            return False
        left = level.regression(daily=True)[2].diagonal()
        return bool((left < (1 - LEAST_EXPLAINED) * level.variances).any())

    def state(self) -> State:
        self._flush()
        return {
            "level": self._level.state(),
            "change": self._change.state(),
            "rows": self._rows,
            "unsolved": self._unsolved,
            "solved_weight": self._solved_weight,
            "log_gaps": self._log_gaps,
            "span": (self._first, self._last) if self._rows else None,
        }

    @classmethod
    def restore(cls, state: "stored.SeriesSums", options: Options) -> "SeriesSums":
        sums = cls(options, state.level.powers.shape[1])
        sums._level.restore(state.level)
        sums._change.restore(state.change)
        sums._rows = state.rows
        sums._unsolved = state.unsolved
        sums._solved_weight = state.solved_weight
        sums._log_gaps = state.log_gaps
        sums._first, sums._last = state.span or (math.inf, -math.inf)
        return sums
