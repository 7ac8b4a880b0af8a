"""What normal looks like at one moment. A trainer makes it, and a tracker judges rows by it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.monitor.allowances import allowed
from streampca.monitor.blame import MOST_NAMED, Metric, Suspect, culprits, of_typical_view, typical
from streampca.monitor.distance import Mahalanobis
from streampca.monitor.episodes import Reading
from streampca.monitor.fitted import Fitted
from streampca.monitor.scorer import Scorer
from streampca.monitor.screening import Bounds
from streampca.monitor.views import CHANGE, DAILY, PLAIN, Seen, Views


@dataclass(frozen=True, eq=False)
class Reference:
    """A basis with its scorer, its views and their limits. It never changes."""

    scorer: Scorer
    limit: float  # of the scorer's index
    phase: Phase
    names: tuple[Hashable, ...]  # of the inputs, which are a kernel model's last columns
    bounds: Bounds | None  # of the warm-up's rows
    held_rows: int  # how many of an episode's latest rows the trainer needs to accept it
    smoothing: float | None = None
    views: Views = field(default_factory=Views)
    view_limits: Mapping[int, float] = field(default_factory=dict)  # of those that have one
    doubt: float = 1.0  # while the limit is young, only a row this far over it is evidence
    former: "Reference | None" = None  # from before a shift that was accepted provisionally
    shift_is_recent: bool = False
    offsets: Array | None = None  # (m, d) the departures that were judged normal
    fitted: Fitted | None = None

    def warming_up(self) -> "Reference":
        """The same, for the rows that it was made from."""
        return replace(self, phase=Phase.WARMING_UP)

    def with_views(self, views: Views) -> "Reference":
        return replace(self, views=views, view_limits={})

    def limit_of(self, view: int) -> float:
        """Infinite for a view that has none yet."""
        return self.limit if view == PLAIN else self.view_limits.get(view, np.inf)

    def distance(self, view: int) -> Mahalanobis:
        """A view's own, or that of the plain rows if the view has gone out of use."""
        own = {DAILY: self.views.daily, CHANGE: self.views.change}.get(view)
        return own.distance if own else self.scorer.distance

    def metric(self, view: int) -> Metric:
        return self.distance(view) if self.scorer.kind == "mahalanobis" else self.scorer.metric

    def allowing(self, view: int, seen: Seen) -> Seen:
        """With a lower index for the rows whose alarm a person's verdict explains."""
        if self.offsets is None:
            return seen
        index = seen.index.copy()
        rows = np.flatnonzero(index > self.limit_of(view))
        if len(rows):
            metric = self.metric(view)
            index[rows] = allowed(
                index[rows], seen.deviations[rows], metric, self.offsets, view == CHANGE
            )
        return seen._replace(index=index)

    def surprise(self, moved: Array | None) -> Array | None:
        """The scorer's, apart from that of columns whose move was judged normal."""
        if moved is not None and self.offsets is not None:
            moved = moved * ~self.offsets[:, self.scorer.constant].any(axis=0)
        return self.scorer.surprise(moved)

    def readings(self, suspects: list[Suspect]) -> dict[int, Reading]:
        """By column, the inputs to blame for some alarmed rows, as they read in a typical one."""
        scorer = self.scorer
        alike = of_typical_view(suspects)
        row = typical(alike)
        view = row.view
        first = len(row.values) - len(self.names)
        errors: dict[int, float] = {}
        rest = row.anomaly
        moved = scorer.moves(row.values[None])
        if moved is not None and (surprise := scorer.surprise(moved)) is not None:
            surprising = np.flatnonzero(scorer.surprises(moved)[0])
            errors = {int(scorer.constant[j]): float(moved[0, j]) for j in surprising}
            rest -= float(surprise[0]) / self.limit_of(view)
        if rest > 1 or not errors:
            errors |= culprits(self.metric(view), alike, first)
        values = row.values.tolist()
        return {
            column - first: Reading(
                self.names[column - first], values[column], values[column] - error
            )
            for column, error in list(errors.items())[:MOST_NAMED]
        }

    def readings_of(self, row: Array, inputs: list[int]) -> dict[int, Reading]:
        """By column, what some inputs read in one row, and their means given the others."""
        first = len(row) - len(self.names)
        columns = [first + column for column in inputs]
        values = [None if np.isnan(value) else value for value in row[columns].tolist()]
        expected = self.scorer.expected(row, columns).tolist()
        figures = zip(inputs, values, expected, strict=True)
        return {j: Reading(self.names[j], value, mean) for j, value, mean in figures}
