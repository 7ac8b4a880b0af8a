"""The trainer that has its model in this process. It accepts shifts, and can undo the last."""

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.allowances import MOST_ALLOWANCES
from streampca.monitor.baseline import Baseline
from streampca.monitor.estimate import LEAST_MEMORY
from streampca.monitor.judging import Trail, judge
from streampca.monitor.limits import doubt
from streampca.monitor.policy import Policy
from streampca.monitor.provisional import Provisional
from streampca.monitor.reference import Reference
from streampca.monitor.scorer import Scorer
from streampca.monitor.screening import Bounds, ordinary
from streampca.monitor.shifts import Shift
from streampca.monitor.sums import Sums

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

# Accepting a shift leaves the past this many times the weight of the shifted rows: the first ratio
# at which no more than QUIET of them would alarm.
PAST_RATIOS = (50, 10, 2, 0.1)
QUIET = 0.05
# A baseline in more doubt has seen too little to go back to: perhaps only a night, and no day.
MOST_DOUBT = 2.0


def _alarms(baseline: Baseline, shift: Shift) -> bool:
    """Whether more than a few of a shift's rows would alarm."""
    judged = judge(baseline.reference(), shift.rows, shift.known_times, Trail())
    return bool(np.mean(judged.anomaly > 1) > QUIET)


class LocalTrainer(Baseline):
    """The present baseline. It also holds the former one, while a shift is provisional."""

    def __init__(self, model: Model, policy: Policy) -> None:
        super().__init__(model, policy)
        self._provisional = Provisional()

    def _new_reference(self, scorer: Scorer) -> Reference:
        reference = super()._new_reference(scorer)
        former = self._provisional.former
        if not former:
            return reference
        recent = self._provisional.is_recent(scorer.basis.n_samples)
        return replace(reference, former=former.baseline.reference(), shift_is_recent=recent)

    def change_columns(self, features: Features, change: ColumnChange) -> None:
        super().change_columns(features, change)
        self._provisional.change_columns(features, change)

    def forget_limit(self) -> None:
        super().forget_limit()
        self._provisional = Provisional()

    def drift(self) -> float:
        """In degrees; see `Monitor.drift_`."""
        if self._origin is None:
            return 0.0
        basis = self.model.learner.last_basis
        if not basis or not basis.variances.any():
            return 0.0
        within = ((basis.components @ self._origin.T) ** 2).sum(axis=1)
        cosine = math.sqrt(np.average(within, weights=basis.variances))
        return math.degrees(math.acos(min(cosine, 1)))

    # Shifts and verdicts

    def accept(self, shift: Shift, for_good: bool = False) -> bool:
        """Keeps as much of the past as lets the rows go quiet, and the baseline from before."""
        shift = shift.take(ordinary(shift.rows, Bounds.of(shift.rows)))
        count = len(shift.rows)
        weight = self.scorer().basis.mean.weight
        trusted = doubt(self.model.n_samples, max(self.maker.memory, LEAST_MEMORY)) < MOST_DOUBT
        before = self.copy()
        now = self.model.n_samples
        split = 2 * count // 3
        # Each trial is judged on the last rows. At first it learns them too, as a shift's onset may
        # be unlike the rest. If that kept too much of the past, the shift comes here again.
        learned = split if self._provisional.is_recent(now) else count
        for ratio in PAST_RATIOS:
            factor = min(ratio * count / weight, 1.0)
            trial = self.copy()
            trial.rebase(shift.take(slice(learned)), factor * learned / count)
            quiet = not _alarms(trial, shift.take(slice(split, None)))
            if quiet:
                break
        self.rebase(shift, factor)
        self._origin = self.scorer().basis.live_axes
        if not quiet:
            self.calibrate(shift.rows, settled=False)
        self._provisional.keep(
            before, shift.rows[shift.withheld] if shift.withheld.any() else shift.rows, now
        )
        if for_good or not trusted or self._provisional.is_mode(self.reference(), now):
            self._provisional.former = None
        self._reference = None
        cause = "was judged" if for_good else "has persisted, so it is now"
        log.warning(
            f"new baseline: a shift {cause} normal"
            f"{' unless the rows go back' if self._provisional.former else ' for good'}; "
            f"what was learned before keeps {factor:.0%} of its weight"
        )
        return True

    def revert(self, remember: bool = True) -> bool:
        """Forgets the last shift. Unless it is to `remember` that, it can never become a mode."""
        former = self._provisional.forget(self.model.n_samples, remember)
        if not former:
            return False
        self.model.learner.revert(former.model.learner)
        self._adopt(former)
        self.scorer()
        log.warning("former baseline: the last shift was a fault, so it is forgotten")
        return True

    def confirm(self) -> None:
        """Makes the last shift normal for good."""
        self._provisional.former = self._reference = None

    def disown(self) -> None:
        """Keeps the shifts that have gone from counting toward an operating mode."""
        self._provisional.forgotten.clear()

    def allow(self, offset: Array) -> None:
        """Makes a departure normal for good."""
        earlier = [] if self._offsets is None else list(self._offsets)
        self._offsets = np.array([*earlier, offset][-MOST_ALLOWANCES:])
        self._reference = None

    # What trackers elsewhere have summed

    def fold(self, sums: Sums) -> None:
        """Takes in their updates. It never solves."""
        if sums.history:
            self.maker.estimator.add(sums.imputed, sums.rows, sums.options)
            self.model.learner.fold(sums.history.total(), sums.rows)
        if sums.series:
            self.series.merge(sums.series)
        self._take(sums.quantiles, sums.resolution)

    def follow_shifts(self, sums: Sums) -> bool:
        """Does what a tracker elsewhere has asked, and says whether the baseline changed."""
        orders = sums.orders
        reverted = sums.gone_back and self.revert(remember="undo" not in orders)
        # Several trackers may report one shift. After the first, it does not alarm.
        shift = sums.shift if sums.shift is not None and _alarms(self, sums.shift) else None
        accepted = shift is not None and self.accept(shift, for_good="confirm" in orders)
        if "confirm" in orders:
            self.confirm()
        if "disown" in orders:
            self.disown()
        for offset in sums.offsets:
            self.allow(offset)
        return reverted or accepted or bool(orders or sums.offsets)

    # Saving

    def state(self) -> State:
        return super().state() | {"shifts": self._provisional.state()}

    def restore(self, state: "stored.Trainer", held: Array | None) -> None:
        super().restore(state, held)
        if state.shifts:
            self._provisional.restore(state.shifts, self.policy)
