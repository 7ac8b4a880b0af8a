"""The trainer's side of the views: their sums, their latest solution and their limits."""

import copy
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.options import Options
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.clock import Clock
from streampca.monitor.judging import Trail, judge
from streampca.monitor.limits import RECENT_BLOCKS, Limit, first_limit, rate_of
from streampca.monitor.reference import Reference
from streampca.monitor.scorer import Scorer
from streampca.monitor.series import SeriesRows, SeriesSums
from streampca.monitor.views import CHANGE, DAILY, PLAIN, Views, changes_of, with_recent

if TYPE_CHECKING:
    from streampca.monitor import stored

FOLDS = 5


class ViewTrainer:
    """It holds nothing until a row with a time is learned."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._sums: SeriesSums | None = None
        self.views = Views()
        self.limits = {DAILY: Limit(), CHANGE: Limit()}

    def add(self, series: SeriesRows) -> None:
        self._sums = self._sums or SeriesSums(self._options, series.rows.shape[1])
        self._sums.add(self.views, series)

    def merge(self, sums: SeriesSums) -> None:
        if self._sums:
            self._sums.merge(sums)
        else:
            self._sums = copy.deepcopy(sums)

    def solve(self, scorer: Scorer) -> None:
        # Where no view can help, only more rows can change that.
        needed = self.views.need_every_row or (self._sums and self._sums.has_grown)
        if self._sums and needed and scorer.kind == "mahalanobis":
            self.views = self._sums.solve(scorer.distance)

    @property
    def limit_values(self) -> dict[int, float]:
        return {view: value for view, limit in self.limits.items() if (value := limit.value)}

    def forget_limits(self) -> None:
        self.limits = {view: Limit() for view in self.limits}

    def rebase(self, scorer: Scorer, rows: Array, times: Array | None, factor: float) -> None:
        """Scales the weight of everything so far, and learns a shift's rows."""
        if self._sums:
            self._sums.decay(factor)
        if self._sums and times is not None:
            series = self._series(scorer, rows, times)
            self.add(series._replace(calm=~series.calm))

    def _series(self, scorer: Scorer, rows: Array, times: Array) -> SeriesRows:
        """Rows that follow no others, all of them to be learned in full."""
        gaps = np.abs(np.diff(times, prepend=times[0]))
        breaks = np.flatnonzero(gaps > self.views.longest_gap)
        changes = changes_of(with_recent(None, rows), rows, breaks)
        series = SeriesRows(
            rows, changes, times, gaps, np.ones(len(rows)), np.ones(len(rows), bool)
        )
        return series.without(scorer.unseen)

    def fit(self, reference: Reference, rows: Array, times: Array) -> None:
        """Learns a sample of rows, and sets each view's limit on held-out contiguous folds."""
        scorer = reference.scorer
        times = Clock().read(times)[1]
        timed = ~np.isnan(times)
        rows = rows[timed]
        times = times[timed]
        # The first pass finds the gaps that are too long, and the views that fill holes and that
        # the tails are measured in.
        for _ in range(2):
            series = self._series(scorer, rows, times)
            earlier = self.views
            self._sums = None
            self.add(series)
            self.solve(scorer)
        if not (self.views.daily or self.views.change):
            return
        indices: dict[int, list[Array]] = {}
        for fold in np.array_split(np.arange(len(rows)), FOLDS):
            others = SeriesSums(self._options, rows.shape[1])
            others.add(earlier, series.take(np.delete(np.arange(len(rows)), fold)))
            unseen = reference.with_views(others.solve(scorer.distance, like=self.views))
            for view, seen in judge(unseen, rows[fold], times[fold], Trail()).seen.items():
                indices.setdefault(view, []).append(seen.index)
        for view, parts in indices.items():
            if view != PLAIN:
                rate = rate_of(view, indices, scorer.rate)
                limit = first_limit(np.concatenate(parts), rate, scorer.freedom)
                self.limits[view] = Limit([limit] * RECENT_BLOCKS)

    def drop_columns(self, change: ColumnChange) -> None:
        self._sums = self._sums and self._sums.with_columns(change)

    def state(self) -> State | None:
        if not self._sums:
            return None
        limits = [limit.recent for limit in self.limits.values()]
        return {"sums": self._sums.state(), "views": self.views.state(), "limits": limits}

    def restore(self, state: "stored.Series") -> None:
        self._sums = SeriesSums.restore(state.sums, self._options)
        self.views = Views.restore(state.views)
        self.limits = dict(zip(self.limits, map(Limit, state.limits), strict=True))
