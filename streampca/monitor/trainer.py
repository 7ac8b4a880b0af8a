"""The trainer that has its model in this process."""

import copy
import logging
import math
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
from streampca.monitor.allowances import MOST_ALLOWANCES
from streampca.monitor.baselines import Baselines, Forgotten, Former
from streampca.monitor.estimate import LEAST_MEMORY, Estimator
from streampca.monitor.fitted import Fitted
from streampca.monitor.judging import Trail, has_views, judge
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
from streampca.monitor.sums import Sums
from streampca.monitor.tracker import Update
from streampca.monitor.view_trainer import ViewTrainer
from streampca.monitor.views import PLAIN

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

# Accepting a shift leaves the past this many times the weight of the shifted rows: the first ratio
# at which no more than QUIET of them would alarm.
PAST_RATIOS = (50, 10, 2, 0.1)
QUIET = 0.05
# A baseline in more doubt has seen too little to go back to: perhaps only a night, and no day.
MOST_DOUBT = 2.0
DRIFT_WARMUPS = 10


class LocalTrainer:
    """Holds a model, the scorer of its basis, the limit, and the rows of a warm-up under way."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model = model
        self.policy = policy
        self.limit = Limit()
        self.maker = ScorerMaker()
        self.series = ViewTrainer(model.options)
        self.baselines = Baselines()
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
        names = self.model.names
        last = self._reference
        if last and last.scorer is scorer and last.names is names:
            return last
        former = self.baselines.former
        self._reference = Reference(
            scorer,
            self.limit.value or scorer.nominal_limit,
            self.phase,
            names,
            self._bounds,
            self.policy.held_rows(self.model.learner),
            self.policy.smoothing,
            self.series.views,
            self.series.limit_values,
            doubt(scorer.basis.n_samples, self.maker.memory),
            former.trainer.reference() if former else None,
            self.baselines.is_recent(scorer.basis.n_samples),
            self._offsets,
            self._fitted,
        )
        return self._reference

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

    def fold(self, sums: Sums) -> None:
        """Takes in updates that were summed elsewhere. It never solves."""
        if sums.history:
            self.maker.estimator.add(sums.imputed, sums.rows, sums.options)
            self.model.learner.fold(sums.history.total(), sums.rows)
        if sums.series:
            self.series.merge(sums.series)
        self._take(sums.quantiles, sums.resolution)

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
        self.baselines.change_columns(change)
        if self.baselines.former:
            self.baselines.former.trainer.change_columns(features, change)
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

    def accept(self, shift: Shift, for_good: bool = False) -> bool:
        """Keeps as much of the past as lets the rows go quiet, and the baseline from before."""
        shift = shift.take(ordinary(shift.rows, Bounds.of(shift.rows)))
        count = len(shift.rows)
        weight = self.scorer().basis.mean.weight
        trusted = doubt(self.model.n_samples, max(self.maker.memory, LEAST_MEMORY)) < MOST_DOUBT
        before = self._copy()
        now = self.model.n_samples
        split = 2 * count // 3
        # Each trial is judged on the last rows. At first it learns them too, as a shift's onset may
        # be unlike the rest. If that kept too much of the past, the shift comes here again.
        learned = split if self.baselines.is_recent(now) else count
        for ratio in PAST_RATIOS:
            factor = min(ratio * count / weight, 1.0)
            trial = self._copy()
            trial._rebase(shift.take(slice(learned)), factor * learned / count)
            quiet = not trial.alarms(shift.take(slice(split, None)))
            if quiet:
                break
        self._rebase(shift, factor)
        self._origin = self.scorer().basis.live_axes
        if not quiet:
            self.calibrate(shift.rows, settled=False)
        self.baselines.keep(
            before, shift.rows[shift.withheld] if shift.withheld.any() else shift.rows, now
        )
        if for_good or not trusted or self.baselines.is_mode(self.reference(), now):
            self.baselines.former = None
        self._reference = None
        log.warning(
            "new baseline: a shift has persisted, so it is now normal"
            f"{' unless the rows go back' if self.baselines.former else ' for good'}; "
            f"what was learned before keeps {factor:.0%} of its weight"
        )
        return True

    def follow_shifts(self, sums: Sums) -> bool:
        """Does what a tracker elsewhere has asked, and says whether the baseline changed."""
        orders = sums.orders
        reverted = sums.gone_back and self.revert(remember="undo" not in orders)
        # Several trackers may report one shift. After the first, it does not alarm.
        shift = sums.shift if sums.shift is not None and self.alarms(sums.shift) else None
        accepted = shift is not None and self.accept(shift, for_good="confirm" in orders)
        if "confirm" in orders:
            self.confirm()
        if "disown" in orders:
            self.disown()
        for offset in sums.offsets:
            self.allow(offset)
        return reverted or accepted or bool(orders or sums.offsets)

    def _copy(self) -> "LocalTrainer":
        """A trainer that shares nothing that changes with this one, and has no former baseline."""
        memo = {id(self.baselines): Baselines(), id(self._reference): None}
        return copy.deepcopy(self, memo)

    def _rebase(self, shift: Shift, factor: float) -> None:
        scorer = self.scorer()  # while the EM sum still matches the basis
        rows = shift.rows[shift.withheld]  # the others have been learned already
        self.maker.estimator.decay(factor)
        self._impute(rows, None)
        self.series.rebase(scorer, shift.rows, shift.known_times, factor)
        self.model.learner.rebase(rows, factor)

    def alarms(self, shift: Shift) -> bool:
        """Whether more than a few of a shift's rows would alarm."""
        judged = judge(self.reference(), shift.rows, shift.known_times, Trail())
        return bool(np.mean(judged.anomaly > 1) > QUIET)

    def revert(self, remember: bool = True) -> bool:
        """Forgets the last shift. Unless it is to `remember` that, it can never become a mode."""
        former = self.baselines.forget(self.model.n_samples, remember)
        if not former:
            return False
        self.model.learner.revert(former.model.learner)
        kept = {name: vars(self)[name] for name in ("model", "baselines", "_offsets")}
        vars(self).update(vars(former) | kept)
        self.scorer()
        log.warning("former baseline: the last shift was a fault, so it is forgotten")
        return True

    def confirm(self) -> None:
        """Makes the last shift normal for good."""
        self.baselines.former = self._reference = None

    def disown(self) -> None:
        """Keeps the shifts that have gone from counting toward an operating mode."""
        self.baselines.forgotten.clear()

    def allow(self, offset: Array) -> None:
        """Makes a departure normal for good."""
        earlier = [] if self._offsets is None else list(self._offsets)
        self._offsets = np.array([*earlier, offset][-MOST_ALLOWANCES:])
        self._reference = None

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
        self.baselines = Baselines()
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
        return self.maker.state() | {
            "limit": np.array(self.limit.recent),
            "offsets": self._offsets,
            "fitted": self._fitted and self._fitted.table,
            "series": self.series.state(),
            "shifts": self.baselines.state(),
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
        if state.shifts:
            self._restore_shifts(state.shifts)
        if state.bounds:
            self._bounds = Bounds(state.bounds.centre, state.bounds.reach)
        if state.scorer:
            self._scorer = Scorer.restore(state.scorer, self.model.learner.last_basis)

    def _restore_shifts(self, state: "stored.Shifts") -> None:
        if state.forgotten is not None:
            self.baselines.forgotten = list(map(Forgotten, state.forgotten, state.expiries))
        if state.former:
            trainer = LocalTrainer(Model.restore(state.former.model), self.policy)
            trainer.restore(state.former.trainer, None)
            self.baselines.former = Former(trainer, state.former.sample, state.former.accepted_at)
