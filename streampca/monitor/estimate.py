"""The mean and covariance that the Mahalanobis index uses, where rows have holes or columns join.

A column that joins late has no value in the early rows, and EM would take for ever to fill them.
That pattern has a closed form (Anderson, 1957): the other columns are estimated from all the rows,
and the late column's regression on them from the rows since it joined.
"""

import copy
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.mean import Mean
from streampca.core.options import Options
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.core.summary import Summary
from streampca.monitor import imputed
from streampca.monitor.blame import solved
from streampca.monitor.limits import doubt
from streampca.monitor.scorer import Gaussian

if TYPE_CHECKING:
    from streampca.core import stored as core
    from streampca.monitor import stored

EM_STEPS = 15
# A late column is scored once it has this many rows, or five for each column if that is more.
ROWS_TO_JOIN = 100
# The autocorrelation that is assumed of rows not yet seen, however little the first ones had.
LEAST_MEMORY = 0.5


def observed(summary: Summary) -> Array:
    """(d,): the weight of the rows in which each column had a value."""
    assert isinstance(summary, Covariance)
    holed = summary.pairwise.weight.diagonal() if summary.pairwise else 0.0
    weights: Array = np.full(len(summary.scatter), summary.mean.weight) + holed
    return weights


def _pooled(*parts: Covariance | None) -> Covariance:
    """The rows of `parts` together, without those that any has summed pairwise."""
    first, *others = (Covariance(part.mean, part.scatter) for part in parts if part)
    pooled = copy.deepcopy(first)
    for other in others:
        pooled.merge(other)
    return pooled


class Estimator:
    """Holds what a model's summary lacks for that estimate. It is false while that is nothing."""

    def __init__(self) -> None:
        self.holed: Covariance | None = None  # the rows with holes, filled by EM
        self._early: Covariance | None = None  # the rows from before the late columns joined
        self._late: Array | None = None  # a mask
        self._unseen: Array | None = None  # marks the late columns that have had no value yet

    def __bool__(self) -> bool:
        return bool(self.holed or self._early)

    def add(self, holed: Covariance | None, rows: int, options: Options) -> None:
        """Takes the sum of those with holes among the next `rows` rows."""
        self.holed = imputed.continued(self.holed, holed, rows, options)
        self._early = imputed.continued(self._early, None, rows, options)

    def decay(self, factor: float) -> None:
        for part in filter(None, (self.holed, self._early)):
            part.decay(factor)

    def start(self, sample: Array, weight: float) -> Array:
        """Starts from a sample of rows of that total weight. Gives it with no column too rare."""
        counts = np.count_nonzero(~np.isnan(sample), axis=0)
        rare = counts < min(len(sample) / 4, self._rows_to_join(len(counts)))
        if rare.any() and not rare.all():
            sample = np.where(rare, 0.0, sample)
            self._late = rare
            self._unseen = counts == 0
        self.holed = imputed.converged(sample, EM_STEPS)
        if self._late is not None:
            whole = Covariance.empty(Options(), len(counts))
            whole.add(sample, None)
            self._early = _pooled(whole, self.holed)
            self.holed = None
        self.decay(weight / counts.max(initial=1))
        return sample

    def admit(self, summary: Summary) -> None:
        """Notes the columns that have had their first values.

        What was filled in for them until now was only a guess, so those rows become early ones.
        """
        if self._unseen is None or not (observed(summary)[self._unseen] > 0).any():
            return
        self._unseen = self._unseen & (observed(summary) == 0)
        self._early = _pooled(self._early, self.holed)
        self.holed = None

    def _rows_to_join(self, width: int) -> int:
        return max(ROWS_TO_JOIN, 5 * width)

    def _since(self, summary: Summary) -> int:
        """The weight of the rows since the late columns joined."""
        assert isinstance(summary, Covariance)
        return int(summary.mean.weight + (self.holed.mean.weight if self.holed else 0))

    def weights(self, summary: Summary) -> Array:
        """(d,): the weight of the rows that had each column, or 0 while a late one has too few."""
        weights = observed(summary)
        if self._late is not None and self._since(summary) < self._rows_to_join(len(weights)):
            weights[self._late] = 0
        return weights

    def rows_until_better(self, summary: Summary) -> int | None:
        """After how many more rows a late column's estimate should be made again."""
        if self._late is None or self._unseen is None or (self._late == self._unseen).all():
            return None
        since = self._since(summary)
        needed = self._rows_to_join(len(self._late))
        return needed - since if since < needed else since

    def solve(self, summary: Summary, memory: float) -> Gaussian:
        """A late column that has too few rows yet gets no variance, and so is not scored."""
        assert isinstance(summary, Covariance)
        mean, covariance = _pooled(summary, self.holed, self._early).moments(ddof=1)
        if self._late is None or self._unseen is None:
            return Gaussian(mean, covariance)
        covariance[self._late] = covariance[:, self._late] = 0
        late = self._late & ~self._unseen
        origin = np.where(self._late, summary.moments(ddof=1)[0].origin, mean.origin)
        offset = np.where(self._late, 0.0, mean.offset)
        since, joint = _pooled(summary, self.holed).moments(ddof=1)
        if late.any() and since.weight >= self._rows_to_join(len(late)):
            old = ~self._late
            slopes = solved(joint[np.ix_(old, old)], joint[np.ix_(old, late)])
            noise = joint[np.ix_(late, late)] - joint[np.ix_(late, old)] @ slopes
            # The regression is young, and errs more on new rows than on its own.
            noise *= (
                doubt(since.weight, max(memory, LEAST_MEMORY)) / (1 - len(late) / since.weight) ** 2
            )
            cross = covariance[np.ix_(old, old)] @ slopes
            covariance[np.ix_(old, late)] = cross
            covariance[np.ix_(late, old)] = cross.T
            covariance[np.ix_(late, late)] = slopes.T @ cross + noise
            gap = (mean.origin - since.origin) + (mean.offset - since.offset)
            origin[late] = since.origin[late]
            offset[late] = since.offset[late] + gap[old] @ slopes
        return Gaussian(Mean(mean.weight, origin, offset), (covariance + covariance.T) / 2)

    def change_columns(self, change: ColumnChange, before: Gaussian, after: Summary) -> None:
        """Takes the estimate from before the change, and the model's summary after it."""
        assert isinstance(after, Covariance)
        plain = ColumnChange(change.source)
        if not after.pairwise:  # every row is whole again
            vars(self).update(vars(Estimator()))
        elif change.adds_holes:
            unscored = before.covariance.diagonal() == 0
            late = unscored & (False if self._late is None else self._late)
            scatter = before.covariance * max(before.mean.weight - 1, 1)
            self._early = Covariance(before.mean, scatter).with_columns(plain)
            self.holed = None
            self._late = change.take(late, True)
            self._unseen = self._late & (observed(after) == 0)
        else:
            self.holed = self.holed and self.holed.with_columns(plain)
            self._early = self._early and self._early.with_columns(plain)
            if self._late is not None and self._unseen is not None:
                self._late = change.take(self._late)
                self._unseen = change.take(self._unseen)

    def late_state(self) -> State | None:
        if not self._early:
            return None
        return {"early": self._early.state(), "masks": np.array([self._late, self._unseen], float)}

    def restore(self, holed: "core.Covariance | None", late: "stored.Late | None") -> None:
        if holed:
            self.holed = Covariance.restore(holed, Options())
        if late:
            self._early = Covariance.restore(late.early, Options())
            self._late, self._unseen = late.masks > 0
