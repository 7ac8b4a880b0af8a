"""What makes accepting a shift provisional: the baseline from before it, and the shifts forgotten.

If the rows go back, the shift was a fault, and the former baseline returns. A shift that keeps
coming back is an operating mode, and stays.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.baseline import Baseline
from streampca.monitor.clock import SOON, TIMES_TO_BE_USUAL
from streampca.monitor.policy import Policy
from streampca.monitor.reference import Reference

if TYPE_CHECKING:
    from streampca.monitor import stored

SAMPLE_ROWS = 8
MOST_FORGOTTEN = 6


def sample_of(rows: Array) -> Array:
    """A few of a shift's rows, to know it again by."""
    return rows.take(np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int), axis=0)


@dataclass(frozen=True)
class Former:
    """The baseline as it was before a shift."""

    baseline: Baseline
    sample: Array  # of the shift's rows
    accepted_at: int  # the count of rows learned when a stage of the shift was last accepted


class Forgotten(NamedTuple):
    """A shift that went away again."""

    sample: Array
    expiry: int  # the count of rows learned at which it no longer counts


@dataclass
class Provisional:
    """Holds at most one former baseline."""

    former: Former | None = None
    forgotten: list[Forgotten] = field(default_factory=list)

    def is_recent(self, now: int) -> bool:
        """Whether a shift was accepted provisionally not long before `now` rows were learned."""
        former = self.former
        return bool(
            former and now - former.accepted_at <= SOON * former.baseline.policy.accept_after
        )

    def keep(self, before: Baseline, rows: Array, now: int) -> None:
        """Notes an acceptance. One that soon follows another is a later stage of the same shift."""
        if self.former and self.is_recent(now):
            self.former = replace(self.former, accepted_at=now)
        else:
            self.former = Former(before, sample_of(rows), now)

    def is_mode(self, reference: Reference, now: int) -> bool:
        """Whether `reference`, which has just accepted a shift, fits enough of those forgotten."""
        self.forgotten = [shift for shift in self.forgotten if shift.expiry >= now]
        indices = (reference.scorer.measure(shift.sample).distance for shift in self.forgotten)
        alike = sum(float(np.median(index)) <= reference.limit for index in indices)
        return alike + 1 >= TIMES_TO_BE_USUAL

    def forget(self, now: int, remember: bool) -> Baseline | None:
        """Gives up the former baseline, to be made the present one."""
        former = self.former
        self.former = None
        if former and remember:
            length = now - former.baseline.model.n_samples
            expiry = now + (TIMES_TO_BE_USUAL - 1) * SOON * length
            self.forgotten = [*self.forgotten, Forgotten(former.sample, expiry)][-MOST_FORGOTTEN:]
        return former.baseline if former else None

    def change_columns(self, features: Features, change: ColumnChange) -> None:
        self.forgotten = [Forgotten(change.rows(rows), expiry) for rows, expiry in self.forgotten]
        if self.former:
            self.former.baseline.change_columns(features, change)
            self.former = replace(self.former, sample=change.rows(self.former.sample))

    def state(self) -> State | None:
        former = self.former
        if not (former or self.forgotten):
            return None
        samples = [shift.sample for shift in self.forgotten]
        return {
            "former": former
            and {
                "model": former.baseline.model.state(),
                "trainer": former.baseline.state(),
                "sample": former.sample,
                "accepted_at": former.accepted_at,
            },
            "forgotten": np.array(samples) if samples else None,
            "expiries": [shift.expiry for shift in self.forgotten],
        }

    def restore(self, state: "stored.Shifts", policy: Policy) -> None:
        if state.forgotten is not None:
            self.forgotten = list(map(Forgotten, state.forgotten, state.expiries))
        if state.former:
            baseline = Baseline(Model.restore(state.former.model), policy)
            baseline.restore(state.former.trainer, None)
            self.former = Former(baseline, state.former.sample, state.former.accepted_at)
