"""A trainer learns what a tracker tells it to, and hands out references.

`LocalTrainer` does so in this process. On Kafka a worker's trainer sums a delta instead, and the
leader folds the deltas into a local one.
"""

import copy
import logging
import math
from typing import TYPE_CHECKING, Protocol

import numpy as np

from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.schedule import PROVISIONAL_GROWTH, Phase
from streampca.core.storage import State
from streampca.monitor import imputed
from streampca.monitor.limits import RECENT_BLOCKS, Limit, held_out
from streampca.monitor.policy import Policy
from streampca.monitor.reference import Bounds, Reference, ordinary
from streampca.monitor.scorer import Scorer
from streampca.monitor.sums import Sums
from streampca.monitor.tracker import Update

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

EM_STEPS = 15
# Accepting a shift leaves the past this many times the weight of the shifted rows: the first ratio
# at which no more than QUIET of them would alarm.
PAST_RATIOS = (50, 10, 2, 0.1)
QUIET = 0.05
DRIFT_WARMUPS = 10


class Trainer(Protocol):
    """What a stream asks of whoever learns for it."""

    @property
    def model(self) -> Model: ...

    @property
    def phase(self) -> Phase: ...

    @property
    def rows_until_refresh(self) -> int | None:
        """How many more rows it can learn on the present basis; None for any number."""

    @property
    def limit_moves(self) -> bool:
        """Whether a finished block of scores changes the reference at once."""

    def reference(self) -> Reference: ...

    def warm_up(self, rows: Array) -> Reference:
        """Takes rows of the warm-up, and gives the reference to score them by."""

    def learn(self, update: Update) -> None: ...

    def accept(self, rows: Array) -> bool:
        """Makes a shift's rows normal, if it can now."""


class LocalTrainer:
    """Holds a model, the scorer of its basis, the limit, and the rows of a warm-up under way."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model = model
        self.policy = policy
        self.limit = Limit()
        self.imputed: Covariance | None = None
        self.held: Array | None = None  # so that a wild row can be left out once there are more
        self._bounds: Bounds | None = None
        self._origin: Array | None = None  # the components that drift is measured from
        self._scorer: Scorer | None = None
        self._reference: Reference | None = None

    @property
    def phase(self) -> Phase:
        """A model that was taught before it had a monitor needs no warm-up."""
        taught = self.held is None and self.model.n_samples
        return Phase.LIVE if taught else Phase.WARMING_UP

    @property
    def rows_until_refresh(self) -> int | None:
        learner = self.model.learner
        if self.phase is Phase.WARMING_UP:
            return max(learner.schedule.warmup - (0 if self.held is None else len(self.held)), 1)
        return None if self.policy.learn == "none" else learner.rows_until_refresh

    @property
    def limit_moves(self) -> bool:
        frozen = self.policy.learn == "none" and self.limit.settled
        return self.policy.limits == "calibrated" and not frozen

    def reference(self) -> Reference:
        scorer = self.scorer()
        limit = self.limit.value(scorer)
        names = self.model.names
        last = self._reference
        if not last or last.scorer is not scorer or last.limit != limit or last.names is not names:
            held_rows = self.policy.held_rows(self.model.learner)
            last = Reference(scorer, limit, self.phase, names, self._bounds, held_rows)
            self._reference = last
        return last

    def scorer(self) -> Scorer:
        learner = self.model.learner
        basis = learner.basis()
        if not self._scorer or self._scorer.basis is not basis:
            kind = self._scorer.kind if self._scorer else self._kind(basis)
            estimate = None
            if self.imputed and kind == "mahalanobis":
                estimate = imputed.estimate(learner.summary(), self.imputed)
            self._scorer = Scorer(basis, kind, self.policy.false_alarm_rate, estimate)
            # The first bases of a stream are mostly sampling noise, which is no drift.
            young = basis.n_samples <= DRIFT_WARMUPS * learner.schedule.warmup
            unset = self._origin is None or (young and not self.limit.settled)
            if self.phase is Phase.LIVE and unset:
                self._origin = basis.live_axes
        return self._scorer

    def _kind(self, basis: Basis) -> str:
        """The kind of index. It is fixed until the next baseline, since the limit belongs to it."""
        self.policy.check(self.model.learner)
        if self.policy.limits == "theory":
            return "theory"
        # With under two rows a column, the faint directions are mostly sampling noise.
        enough = basis.mean.weight >= 2 * len(basis.var)
        known = not self.model.kernel and basis.covariance is not None
        return "mahalanobis" if known and enough else "combined"

    # Learning

    def warm_up(self, rows: Array) -> Reference:
        learner = self.model.learner
        self.policy.check(learner)
        held = np.concatenate([rows] if self.held is None else [self.held, rows], dtype=np.float64)
        self.held = held
        last = learner.last_basis
        if len(held) >= learner.schedule.warmup:
            self.held = None
            self.calibrate(self._restart(held, Phase.LIVE), settled=False)
        elif len(rows) > 1 or not last or len(held) >= PROVISIONAL_GROWTH * last.n_samples:
            self._restart(held, Phase.WARMING_UP)
        return self.reference().warming_up()

    def _restart(self, rows: Array, phase: Phase) -> Array:
        """Learns the warm-up's rows anew, and gives those that were not wild."""
        self._bounds = Bounds.of(rows) if self.policy.learn == "normal" else None
        rows = rows[ordinary(rows, self._bounds)]
        self.model.learner.restart(rows, phase)
        self.imputed = self._scorer = None
        return rows

    def learn(self, update: Update) -> None:
        rows, weights, quantiles = update
        self._move_limit(quantiles)
        if len(rows):
            self._impute(rows, weights)
            self.model.learner.learn(rows, weights)
            self.scorer()  # at once, while the EM sum matches a new basis

    def fold(self, sums: Sums) -> None:
        """Takes in updates that were summed elsewhere. It never solves."""
        if sums.history:
            self.imputed = imputed.continued(self.imputed, sums.imputed, sums.rows, sums.options)
            self.model.learner.fold(sums.history.total(), sums.rows)
        self._move_limit(sums.quantiles)

    def _move_limit(self, quantiles: list[float]) -> None:
        if quantiles and self.limit_moves:
            self.limit.extend(quantiles)

    def _impute(self, rows: Array, weights: Array | None) -> None:
        options = self.model.options
        self.imputed = imputed.extended(self.imputed, self.scorer(), options, rows, weights)

    def change_columns(self, features: Features, change: ColumnChange) -> None:
        """Keeps what has been learned of the columns that stay."""
        self.model.change_columns(features, change)
        self.imputed = self._scorer = self._bounds = self._origin = None
        if self.held is not None:
            self.held = change.rows(self.held)
            self._restart(self.held, Phase.WARMING_UP)

    def refresh(self) -> None:
        """Solves now, so that the reference reflects every row so far."""
        with self.model.learner.lock:
            if self.held is not None:
                self._restart(self.held, Phase.WARMING_UP)
            self.model.learner.refresh()

    def accept(self, rows: Array) -> bool:
        """Keeps as much of the past as lets the rows go quiet."""
        rows = rows[ordinary(rows, Bounds.of(rows))]
        weight = self.scorer().basis.mean.weight
        split = 2 * len(rows) // 3  # each trial is judged on rows that it has not learned
        for ratio in PAST_RATIOS:
            factor = min(ratio * len(rows) / weight, 1.0)
            trial = copy.deepcopy(self)
            trial._rebase(rows[:split], factor * split / len(rows))
            quiet = not trial.alarms(rows[split:])
            if quiet:
                break
        self._rebase(rows, factor)
        self._origin = self.scorer().basis.live_axes
        if not quiet:
            self.calibrate(rows, settled=False)
        log.warning(
            "new baseline: a shift has persisted, so it is now normal; what was learned before "
            f"keeps {factor:.0%} of its weight"
        )
        return True

    def _rebase(self, rows: Array, factor: float) -> None:
        self.scorer()  # while the EM sum still matches the basis
        if self.imputed:
            self.imputed.decay(factor)
        self._impute(rows, None)
        self.model.learner.rebase(rows, factor)

    def alarms(self, rows: Array) -> bool:
        """Whether more than a few of these rows would alarm."""
        reference = self.reference()
        return bool(np.mean(reference.scorer.measure(rows).distance > reference.limit) > QUIET)

    # The limit

    def calibrate(self, sample: Array, settled: bool) -> None:
        """Sets the limit from a sample of the rows learned. Unless `settled`, it soon moves."""
        basis = self.model.learner.basis()
        self.imputed = self._scorer = self._origin = None
        if self._kind(basis) == "mahalanobis" and (holed := imputed.converged(sample, EM_STEPS)):
            # The sample's rows stand for all that were learned.
            holed.decay(basis.mean.weight / np.count_nonzero(~np.isnan(sample), axis=0).max())
            self.imputed = holed
        first = held_out(sample, self.model.options, self.scorer(), self.policy)
        self.limit = Limit(first * (RECENT_BLOCKS if settled else 1))

    def forget_limit(self) -> None:
        self.limit = Limit()
        self._scorer = None

    def drift(self) -> float:
        """In degrees; see `Monitor.drift_`."""
        basis = self._origin is not None and self.model.learner.last_basis
        if self._origin is None or not basis or not basis.variances.any():
            return 0.0
        within = ((basis.components @ self._origin.T) ** 2).sum(axis=1)
        cosine = math.sqrt(np.average(within, weights=basis.variances))
        return math.degrees(math.acos(min(cosine, 1)))

    def state(self) -> State:
        current = self._scorer and self._scorer.basis is self.model.learner.last_basis
        bounds = self._bounds and {"centre": self._bounds.centre, "reach": self._bounds.reach}
        return {
            "limit": np.array(self.limit.recent),
            "imputed": self.imputed and self.imputed.state(),
            "reference": self._origin,
            "scorer": self._scorer.state(basis=not current) if self._scorer else None,
            "bounds": bounds,
        }

    def restore(self, state: "stored.Trainer", held: Array | None) -> None:
        frozen = self.policy.learn == "none"  # which ends a warm-up
        self.held = held if held is not None and len(held) and not frozen else None
        self.limit = Limit(state.limit.tolist())
        self._origin = state.origin
        if state.imputed:
            self.imputed = Covariance.restore(state.imputed, self.model.options)
        if state.bounds:
            self._bounds = Bounds(state.bounds.centre, state.bounds.reach)
        if state.scorer:
            self._scorer = Scorer.restore(state.scorer, self.model.learner.last_basis)
