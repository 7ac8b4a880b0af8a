"""What a monitor takes to be normal: a model, its scorer, its views and their limits."""

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.schedule import PROVISIONAL_GROWTH, Phase
from streampca.core.storage import State
from streampca.monitor import imputed
from streampca.monitor.estimate import Estimator
from streampca.monitor.fitted import Fitted
from streampca.monitor.judging import has_views
from streampca.monitor.limits import (
    RECENT_BLOCKS,
    Limit,
    autocorrelation,
    doubt,
    first_limit,
    held_out,
    smoothed,
)
from streampca.monitor.policy import Policy
from streampca.monitor.reference import Reference
from streampca.monitor.resolution import Resolution
from streampca.monitor.scorer import Scorer
from streampca.monitor.scorer_maker import ROWS_TO_SEE_A_COLUMN, ScorerMaker
from streampca.monitor.screening import Bounds, ordinary, spikes, without_rare_columns
from streampca.monitor.shifts import Shift
from streampca.monitor.tracker import Update
from streampca.monitor.view_trainer import ViewTrainer
from streampca.monitor.views import PLAIN

if TYPE_CHECKING:
    from streampca.monitor import stored

DRIFT_WARMUPS = 10


class Baseline:
    """Holds a model, the scorer of its basis, the limit, and the rows of a warm-up under way."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model = model
        self.policy = policy
        self.limit = Limit()
        self.maker = ScorerMaker()
        self.series = ViewTrainer(model.options)
        self.held: Array | None = None  # so that a wild row can be left out once there are more
        self._bounds: Bounds | None = None
        self._origin: Array | None = None  # the components that drift is measured from
        self._offsets: Array | None = None  # (m, d) the departures that were judged normal
        self._fitted: Fitted | None = None  # for the scorer that a fit made, and no later one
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
        if self.policy.learn == "none":
            return None
        rows = learner.rows_until_refresh
        due = self.maker.due
        return rows if due is None else min(rows, max(due - learner.n_samples, 1))

    @property
    def limit_moves(self) -> bool:
        frozen = self.policy.learn == "none" and self.limit.settled
        return self.policy.limits == "calibrated" and not frozen

    def reference(self) -> Reference:
        scorer = self.scorer()
        last = self._reference
        if not (last and last.scorer is scorer and last.names is self.model.names):
            last = self._reference = self._new_reference(scorer)
        return last

    def _new_reference(self, scorer: Scorer) -> Reference:
        return Reference(
            scorer,
            self.limit.value or scorer.nominal_limit,
            self.phase,
            self.model.names,
            self._bounds,
            self.policy.held_rows(self.model.learner),
            self.policy.smoothing,
            self.series.views,
            self.series.limit_values,
            doubt(scorer.basis.n_samples, self.maker.memory),
            offsets=self._offsets,
            fitted=self._fitted,
        )

    def scorer(self) -> Scorer:
        learner = self.model.learner
        basis = learner.basis()
        last = self._scorer
        due = self.maker.due
        if not last or last.basis is not basis or (due and learner.n_samples >= due):
            kind = last.kind if last else self._kind(basis)
            self._scorer = self.maker.make(learner, basis, kind, self.policy.false_alarm_rate)
            self._fitted = None
            if last and len(self._scorer.unseen) < len(last.unseen):  # the views had zeros for them
                self.series = ViewTrainer(self.model.options)
            if last and last.scored != self._scorer.scored:
                self.limit.scale(self._scorer.nominal_limit / last.nominal_limit)
            self.series.solve(self._scorer)
            # The first bases of a stream are mostly sampling noise, which is no drift.
            young = basis.n_samples <= DRIFT_WARMUPS * learner.schedule.warmup
            unset = self._origin is None or (young and not self.limit.settled)
            if self.phase is Phase.LIVE and unset:
                self._origin = basis.live_axes
        assert self._scorer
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
        if phase is Phase.LIVE and self.policy.learn == "normal" and not self.model.kernel:
            rows = rows[~spikes(rows)]
        if phase is Phase.LIVE and not self.model.options.is_exact(rows.shape[1]):
            rows = without_rare_columns(rows)
        self.model.learner.restart(rows, phase)
        self.maker.estimator = Estimator()
        self._scorer = None
        return rows

    def learn(self, update: Update) -> None:
        rows, weights, quantiles, series, resolution = update
        self._take(quantiles, resolution)
        if series:
            self.series.add(series)
        if len(rows):
            self._impute(rows, weights)
            self.model.learner.learn(rows, weights)
            self.scorer()  # at once, while the EM sum matches a new basis

    def _take(self, quantiles: list[tuple[int, float]], resolution: Resolution | None) -> None:
        if resolution:
            self.maker.note(resolution)
        if quantiles and self.limit_moves:
            for view, value in quantiles:
                (self.limit if view == PLAIN else self.series.limits[view]).extend([value])
            self._reference = None

    def _impute(self, rows: Array, weights: Array | None) -> None:
        options = self.model.options
        holed = imputed.summed(self.scorer(), options, rows, weights)
        if holed or self.maker.estimator:
            self.maker.estimator.add(holed, len(rows), options)

    def change_columns(self, features: Features, change: ColumnChange) -> None:
        """Keeps what has been learned of the columns that stay."""
        live = self.phase is Phase.LIVE and self._scorer is not None
        before = (
            self.maker.estimate(self.model.learner)
            if live and self.scorer().kind == "mahalanobis"
            else None
        )
        self.model.change_columns(features, change)
        self._bounds = self._origin = None
        self._offsets = None if self._offsets is None else change.take(self._offsets)
        if change.adds_holes:
            self.series = ViewTrainer(self.model.options)
        self.series.drop_columns(change)
        self.maker.change_columns(change, before, self.model.learner)
        if self.held is not None:
            self.held = change.rows(self.held)
            self._restart(self.held, Phase.WARMING_UP)
        elif live:
            self.scorer()
            if change.adds_holes:
                self.maker.due = self.model.n_samples + ROWS_TO_SEE_A_COLUMN

    def refresh(self) -> None:
        """Solves now, so that the reference reflects every row so far."""
        with self.model.learner.lock:
            if self.held is not None:
                self._restart(self.held, Phase.WARMING_UP)
            self.model.learner.refresh()

    # Shifts

    def copy(self) -> "Baseline":
        """A baseline that shares nothing with this one."""
        twin = Baseline(self.model, self.policy)
        twin._adopt(self)
        twin._offsets = self._offsets
        return deepcopy(twin)

    def _adopt(self, other: "Baseline") -> None:
        """Takes over all that another has learned, apart from its model and its verdicts."""
        self.limit = other.limit
        self.maker = other.maker
        self.series = other.series
        self._bounds = other._bounds
        self._origin = other._origin
        self._fitted = other._fitted
        self._scorer = other._scorer
        self._reference = None

    def rebase(self, shift: Shift, factor: float) -> None:
        """Scales the weight of everything so far, and learns a shift's rows."""
        scorer = self.scorer()  # while the EM sum still matches the basis
        rows = shift.rows[shift.withheld]  # the others have been learned already
        self.maker.estimator.decay(factor)
        self._impute(rows, None)
        self.series.rebase(scorer, shift.rows, shift.known_times, factor)
        self.model.learner.rebase(rows, factor)

    # The limit

    def calibrate(self, sample: Array, settled: bool, times: Array | None = None) -> None:
        """Sets the limits from a sample of the rows learned. Unless `settled`, they soon move."""
        basis = self.model.learner.basis()
        self.maker.estimator = Estimator()
        self._scorer = self._origin = None
        if self._kind(basis) == "mahalanobis":
            self.maker.note(Resolution.of(np.diff(sample, axis=0)))
            sample = self.maker.estimator.start(sample, basis.mean.weight)
        self.maker.memory = 0.0 if settled else autocorrelation(self.model.unembed(sample))
        scorer = self.scorer()
        first = []
        if (index := held_out(sample, self.model.options, scorer, self.policy)) is not None:
            smooth = smoothed(index, self.policy.smoothing, None)
            first = [first_limit(smooth, scorer.rate, scorer.freedom)]
            if settled and basis.n_samples < 2 * len(basis.var):
                self._fitted = Fitted.of(sample, index)
        self.series.forget_limits()
        self.set_limit(Limit(first * (RECENT_BLOCKS if settled else 1)))
        if times is not None and has_views(self.reference()):
            self.series.fit(self.reference(), sample, times)
            self._reference = None

    def set_limit(self, limit: Limit, view: int = PLAIN) -> None:
        if view == PLAIN:
            self.limit = limit
        else:
            self.series.limits[view] = limit
        self._reference = None

    def forget_limit(self) -> None:
        self.limit = Limit()
        self.series.forget_limits()
        self._scorer = None

    # Saving

    def state(self) -> State:
        current = self._scorer and self._scorer.basis is self.model.learner.last_basis
        bounds = self._bounds and {"centre": self._bounds.centre, "reach": self._bounds.reach}
        return self.maker.state() | {
            "limit": np.array(self.limit.recent),
            "offsets": self._offsets,
            "fitted": self._fitted and self._fitted.table,
            "series": self.series.state(),
            "reference": self._origin,
            "scorer": self._scorer.state(basis=not current) if self._scorer else None,
            "bounds": bounds,
        }

    def restore(self, state: "stored.Trainer", held: Array | None) -> None:
        frozen = self.policy.learn == "none"  # which ends a warm-up
        self.held = held if held is not None and len(held) and not frozen else None
        self.limit = Limit(state.limit.tolist())
        self._origin = state.origin
        self._offsets = state.offsets
        self._fitted = None if state.fitted is None else Fitted(state.fitted)
        self.maker.restore(state)
        if state.series:
            self.series.restore(state.series)
        if state.bounds:
            self._bounds = Bounds(state.bounds.centre, state.bounds.reach)
        if state.scorer:
            self._scorer = Scorer.restore(state.scorer, self.model.learner.last_basis)
