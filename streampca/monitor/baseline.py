"""What normal looks like: a learner, the scorer of its current basis, and the limit."""

import copy
import logging
import math
import warnings

import numpy as np

from streampca.core.basis import Basis
from streampca.core.covariance import Covariance
from streampca.core.errors import SettingError
from streampca.core.learner import Learner
from streampca.core.options import Options
from streampca.core.rows import Array, of_weight, rows_with_holes
from streampca.core.storage import State, array
from streampca.monitor import imputed
from streampca.monitor.limits import RECENT_BLOCKS, Limit, held_out
from streampca.monitor.policy import Policy
from streampca.monitor.scorer import ABSURD, Scorer

log = logging.getLogger("streampca")

EM_STEPS = 15
# Accepting a shift leaves the past this many times the weight of the shifted rows: the first ratio
# at which no more than QUIET of them would alarm.
PAST_RATIOS = (50, 10, 2, 0.1)
QUIET = 0.05
REFERENCE_WARMUPS = 10
# A value this many typical deviations from its column's median would own the column's variance.
WILD = 1e3


def ordinary(rows: Array) -> Array:
    """Marks the rows with no wild value, by medians, for when there is no model yet to judge by."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
        centre = np.nanmedian(rows, axis=0) if np.isnan(rows).any() else np.median(rows, axis=0)
    distance = np.nan_to_num(np.abs(rows - centre))
    moves = np.count_nonzero(distance, axis=0)
    middle = -(moves // 2 + 1).clip(max=len(rows))
    typical = np.sort(distance, axis=0)[middle, np.arange(len(centre))]
    known = moves >= 3
    usual = np.median(typical[known]) if known.any() else 1.0
    bound = np.where(known, WILD * typical, ABSURD * np.fmax(np.abs(centre), usual))
    keep: Array = (distance <= bound).all(axis=1)
    # Where most rows are wild, that is what the rows are like.
    return keep if 2 * keep.sum() > len(keep) else np.ones(len(keep), bool)


def fading(options: Options) -> float | None:
    """The half-life for sums that cannot be windowed: of the same total weight as the window."""
    return options.window * math.log(2) if options.window else options.half_life


def imputed_sum(
    scorer: Scorer, options: Options, rows: Array, weights: Array | None
) -> Covariance | None:
    """The EM sum of those of the latest `rows` that have holes, if the scorer needs one."""
    if scorer.kind != "mahalanobis" or not (holed := rows_with_holes(rows)).any():
        return None
    shares = np.exp2(np.arange(1 - len(rows), 1) / (fading(options) or math.inf))
    return imputed.online(
        scorer, rows[holed], (shares if weights is None else shares * weights)[holed]
    )


def continued(
    earlier: Covariance | None, latest: Covariance | None, rows: int, options: Options
) -> Covariance | None:
    """An EM sum, aged by `rows` more rows, and joined by that of those among them with holes."""
    if earlier and (half_life := fading(options)):
        earlier.decay(0.5 ** (rows / half_life))
    if earlier and latest:
        earlier.merge(latest)
    return earlier or latest


class Baseline:
    def __init__(self, learner: Learner, policy: Policy, linear: bool) -> None:
        if policy.limits == "theory" and not learner.options.is_exact(learner.width):
            raise SettingError(
                'limits="theory" cannot go with method="svd": the SPE limit needs the variances '
                "that the sketch leaves out"
            )
        self.learner, self.policy, self.linear = learner, policy, linear
        self.limit = Limit()
        self.imputed: Covariance | None = None
        self.reference: Array | None = None  # the components when the baseline was set
        self._scorer: Scorer | None = None

    def scorer(self) -> Scorer:
        basis = self.learner.basis()
        if not self._scorer or self._scorer.basis is not basis:
            kind = self._scorer.kind if self._scorer else self._kind(basis)
            estimate = None
            if self.imputed and kind == "mahalanobis":
                estimate = imputed.estimate(self.learner.summary(), self.imputed)
            self._scorer = Scorer(basis, kind, self.policy.false_alarm_rate, estimate)
            # The first bases of a stream are mostly sampling noise, which is no drift.
            young = basis.n_samples <= REFERENCE_WARMUPS * self.learner.warmup
            if self.learner.warm and (self.reference is None or (young and not self.limit.settled)):
                self.reference = basis.live_axes
        return self._scorer

    def _kind(self, basis: Basis) -> str:
        """Fixed until the next baseline, since the limit belongs to one index."""
        if self.policy.limits == "theory":
            return "theory"
        # With under two rows a column, the faint directions are mostly sampling noise.
        enough = basis.mean.weight >= 2 * len(basis.var)
        whole = self.linear and basis.covariance is not None
        return "mahalanobis" if whole and enough else "combined"

    def learn(self, rows: Array, weights: Array | None) -> None:
        """Learns a stream's next rows, and leaves out those of no weight."""
        rows, weights = of_weight(rows, weights)
        if len(rows):
            holed = imputed_sum(self.scorer(), self.learner.options, rows, weights)
            self.add_imputed(holed, len(rows))
            self.learner.learn(rows, weights)
            self.scorer()  # at once, while the EM sum matches a new basis

    def add_imputed(self, latest: Covariance | None, rows: int) -> None:
        self.imputed = continued(self.imputed, latest, rows, self.learner.options)

    def restart(self, rows: Array, warm: bool) -> Array:
        """Starts again from `rows`, provisionally unless `warm`. Says which it learned."""
        keep = ordinary(rows) if self.policy.learn == "normal" else np.ones(len(rows), bool)
        self.learner.restart(rows[keep], warm)
        self.imputed = self._scorer = None
        if warm:
            self.calibrate(rows[keep], settled=False)
        return keep

    def accept(self, rows: Array) -> None:
        """Makes `rows` normal, keeping as much of the past as allows."""
        rows, weight = rows[ordinary(rows)], self.scorer().basis.mean.weight
        split = 2 * len(rows) // 3  # each trial is judged on rows that it has not learned
        for ratio in PAST_RATIOS:
            factor = min(ratio * len(rows) / weight, 1.0)
            trial = copy.deepcopy(self)
            trial._rebase(rows[:split], factor * split / len(rows))
            if quiet := not trial.alarms(rows[split:]):
                break
        self._rebase(rows, factor)
        self.reference = self.scorer().basis.live_axes
        if not quiet:
            self.calibrate(rows, settled=False)
        log.warning(
            "new baseline: a shift has persisted, so it is now normal; what was learned before "
            f"keeps {factor:.0%} of its weight"
        )

    def _rebase(self, rows: Array, factor: float) -> None:
        scorer = self.scorer()
        if self.imputed:
            self.imputed.decay(factor)
        self.add_imputed(imputed_sum(scorer, self.learner.options, rows, None), len(rows))
        self.learner.rebase(rows, factor)

    def calibrate(self, sample: Array, settled: bool) -> None:
        """Sets the limit from a sample of the rows learned. Unless `settled`, it soon moves."""
        basis = self.learner.basis()
        self.imputed = self._scorer = self.reference = None
        if self._kind(basis) == "mahalanobis" and (holed := imputed.converged(sample, EM_STEPS)):
            # The sample's rows stand for all that were learned.
            holed.decay(basis.mean.weight / np.count_nonzero(~np.isnan(sample), axis=0).max())
            self.imputed = holed
        first = held_out(sample, self.learner.options, self.scorer(), self.policy)
        self.limit = Limit(first * (RECENT_BLOCKS if settled else 1))

    def observe(self, quantiles: list[float]) -> None:
        """Lets finished blocks of a stream's scores move the limit, if it is one that moves."""
        frozen = self.policy.learn == "none" and self.limit.settled
        if self.policy.limits == "calibrated" and not frozen:
            self.limit.extend(quantiles)

    def alarms(self, rows: Array) -> bool:
        """Whether more than a few of these rows would."""
        scorer = self.scorer()
        return bool(np.mean(scorer.measure(rows).distance > self.limit.value(scorer)) > QUIET)

    def forget_limit(self) -> None:
        self.limit, self._scorer = Limit(), None

    def drift(self) -> float:
        """In degrees; see `Monitor.drift_`."""
        basis = self.learner.last_basis
        if self.reference is None or not basis or not basis.variances.any():
            return 0.0
        within = ((basis.components @ self.reference.T) ** 2).sum(axis=1)
        return math.degrees(
            math.acos(min(math.sqrt(np.average(within, weights=basis.variances)), 1))
        )

    def state(self) -> State:
        current = self._scorer and self._scorer.basis is self.learner.last_basis
        return {
            "limit": np.array(self.limit.recent),
            "imputed": self.imputed and self.imputed.state(),
            "reference": self.reference,
            "scorer": self._scorer.state(basis=not current) if self._scorer else None,
        }

    def restore(self, state: State) -> None:
        options, width = self.learner.options, self.learner.width
        self.limit = Limit(array(state, "limit", None, least=0).tolist())
        self.imputed = state["imputed"] and Covariance.restore(state["imputed"], options, width)
        if state["reference"] is not None:
            self.reference = array(state, "reference", None, width)
        self._scorer = state["scorer"] and Scorer.restore(state["scorer"], self.learner.last_basis)
