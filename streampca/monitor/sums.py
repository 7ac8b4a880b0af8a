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
from streampca.monitor.tracker import Update

if TYPE_CHECKING:
    from streampca.monitor import stored


@dataclass
class Sums:
    """All that `LocalTrainer.fold` needs to learn some rows, in a size that does not grow."""

    options: Options
    rows: int = 0
    history: History | None = None
    imputed: Covariance | None = None
    quantiles: list[float] = field(default_factory=list)
    shift: Array | None = None  # the latest rows of an episode that is to be accepted

    def add(self, reference: Reference, update: Update) -> None:
        rows, weights, quantiles = update
        self.quantiles += quantiles
        if len(rows):
            self.history = self.history or History(self.options, rows.shape[1])
            self.history.add(rows, weights)
            scorer = reference.scorer
            self.imputed = imputed.extended(self.imputed, scorer, self.options, rows, weights)
            self.rows += len(rows)

    def change_columns(self, change: ColumnChange) -> None:
        self.history = self.history and self.history.with_columns(change)
        self.imputed = None
        self.shift = None if self.shift is None else change.rows(self.shift)

    def state(self) -> State:
        return {
            "rows": self.rows,
            "summary": self.history and self.history.state(),
            "imputed": self.imputed and self.imputed.state(),
            "quantiles": np.array(self.quantiles),
            "shift": self.shift,
        }

    @classmethod
    def restore(cls, state: "stored.Sums", options: Options, width: int) -> "Sums":
        history = History(options, width, state.summary) if state.summary else None
        holed = Covariance.restore(state.imputed, options) if state.imputed else None
        return cls(options, state.rows, history, holed, state.quantiles.tolist(), state.shift)
