"""Updates added up away from the model that they are for, as a Kafka worker must."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.forgetting import History
from streampca.core.options import Options
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor import imputed
from streampca.monitor.reference import Reference
from streampca.monitor.resolution import Resolution
from streampca.monitor.series import SeriesSums
from streampca.monitor.shifts import Shift
from streampca.monitor.tracker import Update
from streampca.monitor.views import PLAIN

if TYPE_CHECKING:
    from streampca.monitor import stored


@dataclass
class Sums:
    """All that `LocalTrainer.fold` needs to learn some rows, in a size that does not grow."""

    options: Options
    rows: int = 0
    history: History | None = None
    imputed: Covariance | None = None
    quantiles: list[tuple[int, float]] = field(default_factory=list)  # by view
    shift: Shift | None = None  # of an episode that is to be accepted
    gone_back: bool = False  # whether the rows fit the baseline from before their shift again
    series: SeriesSums | None = None
    resolution: Resolution | None = None
    orders: set[str] = field(default_factory=set)  # from verdicts: "undo", "confirm", "disown"
    offsets: list[Array] = field(default_factory=list)  # of the departures judged normal

    @property
    def asks(self) -> bool:
        """Whether it asks for more than that its rows be learned."""
        return self.shift is not None or bool(self.gone_back or self.orders or self.offsets)

    def add(self, reference: Reference, update: Update) -> None:
        rows, weights, quantiles, series, resolution = update
        self.quantiles += quantiles
        if series:
            self.series = self.series or SeriesSums(self.options, series.rows.shape[1])
            self.series.add(reference.views, series)
        if resolution:
            self.resolution = resolution.merged(self.resolution)
        if len(rows):
            self.history = self.history or History(self.options, rows.shape[1])
            self.history.add(rows, weights)
            holed = imputed.summed(reference.scorer, self.options, rows, weights)
            self.imputed = imputed.continued(self.imputed, holed, len(rows), self.options)
            self.rows += len(rows)

    def change_columns(self, change: ColumnChange) -> None:
        self.history = self.history and self.history.with_columns(change)
        self.resolution = self.resolution and self.resolution.with_columns(change)
        self.shift = self.shift and self.shift.with_columns(change)
        self.offsets = [change.take(offset) for offset in self.offsets]
        if change.adds_holes:  # the estimate and the views take only rows that came after a join
            self.imputed = self.series = None
            self.quantiles = [pair for pair in self.quantiles if pair[0] == PLAIN]
        else:
            self.imputed = self.imputed and self.imputed.with_columns(change)
            self.series = self.series and self.series.with_columns(change)

    def state(self) -> State:
        return {
            "rows": self.rows,
            "summary": self.history and self.history.state(),
            "imputed": self.imputed and self.imputed.state(),
            "quantiles": np.array([value for view, value in self.quantiles if view == PLAIN]),
            "view_quantiles": [pair for pair in self.quantiles if pair[0] != PLAIN],
            "shift": self.shift and self.shift.rows,
            "shift_labels": self.shift and self.shift.labels,
            "gone_back": self.gone_back,
            "orders": sorted(self.orders),
            "offsets": np.array(self.offsets) if self.offsets else None,
            "series": self.series and self.series.state(),
            "resolution": self.resolution and np.array(self.resolution),
        }

    @classmethod
    def restore(cls, state: "stored.Sums", options: Options, width: int) -> "Sums":
        history = History(options, width, state.summary) if state.summary else None
        holed = Covariance.restore(state.imputed, options) if state.imputed else None
        quantiles = [(PLAIN, value) for value in state.quantiles.tolist()]
        return cls(
            options,
            state.rows,
            history,
            holed,
            [*quantiles, *state.view_quantiles],
            Shift.restore(state.shift, state.shift_labels),
            state.gone_back,
            SeriesSums.restore(state.series, options) if state.series else None,
            None if state.resolution is None else Resolution(*state.resolution),
            set(state.orders),
            [] if state.offsets is None else list(state.offsets),
        )
