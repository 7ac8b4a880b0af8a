"""Makes the scorer of each basis, with all that the basis itself does not know."""

from typing import TYPE_CHECKING

import numpy as np

from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.learner import Learner
from streampca.core.storage import State
from streampca.monitor.estimate import Estimator
from streampca.monitor.resolution import Resolution
from streampca.monitor.scorer import Gaussian, Noise, Scorer

if TYPE_CHECKING:
    from streampca.monitor import stored

ROWS_TO_SEE_A_COLUMN = 32


class ScorerMaker:
    """Holds the sums behind the estimate, and the columns' resolution."""

    def __init__(self) -> None:
        self.estimator = Estimator()
        self.memory = 0.0  # the autocorrelation of the first rows, while the limit is young
        self.due: int | None = None  # the count of rows at which a late column needs a new scorer
        self._resolution: Resolution | None = None

    def note(self, resolution: Resolution) -> None:
        self._resolution = resolution.merged(self._resolution)

    def make(self, learner: Learner, basis: Basis, kind: str, rate: float) -> Scorer:
        self.due = None
        if kind != "mahalanobis":
            return Scorer(basis, kind, rate)
        estimate = None
        weights = np.full(len(basis.var), basis.mean.weight)
        if self.estimator or np.count_nonzero(basis.var) < len(basis.var):
            summary = learner.summary()
            self.estimator.admit(summary)
            weights = self.estimator.weights(summary)
            if self.estimator:
                estimate = self.estimator.solve(summary, self.memory)
            rows = self.estimator.rows_until_better(summary)
            if rows and rows < learner.schedule.period:
                self.due = learner.n_samples + rows
        floor = np.zeros(len(weights))
        if self._resolution and np.count_nonzero(self._resolution.ties):
            bare = Scorer(basis, kind, rate, estimate).distance
            floor = self._resolution.floor(bare.covariance, bare.live)
        return Scorer(basis, kind, rate, estimate, Noise(floor, weights))

    def estimate(self, learner: Learner) -> Gaussian:
        """Of all the rows so far."""
        summary = learner.summary()
        assert isinstance(summary, Covariance)
        if self.estimator:
            return self.estimator.solve(summary, self.memory)
        return Gaussian(*summary.moments(ddof=1))

    def change_columns(self, change: ColumnChange, before: Gaussian | None, after: Learner) -> None:
        self._resolution = self._resolution and self._resolution.with_columns(change)
        if before:
            self.estimator.change_columns(change, before, after.summary())

    def state(self) -> State:
        return {
            "imputed": self.estimator.holed and self.estimator.holed.state(),
            "late": self.estimator.late_state(),
            "due": self.due,
            "resolution": self._resolution and np.array(self._resolution),
            "memory": self.memory,
        }

    def restore(self, state: "stored.Trainer") -> None:
        self.due = state.due
        self.memory = state.memory
        self.estimator.restore(state.imputed, state.late)
        if state.resolution is not None:
            self._resolution = Resolution(*state.resolution)
