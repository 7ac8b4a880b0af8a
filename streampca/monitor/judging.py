"""Rows judged by a reference, through each view that is in use. Nothing here changes any state."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.core.storage import State
from streampca.monitor import blame
from streampca.monitor.clock import Clock
from streampca.monitor.limits import smoothed
from streampca.monitor.reference import Reference
from streampca.monitor.scorer import Measured
from streampca.monitor.scores import Scores
from streampca.monitor.screening import ordinary
from streampca.monitor.series import MOST_COLUMNS, SeriesRows
from streampca.monitor.views import (
    CHANGE,
    DAILY,
    PLAIN,
    RECENT_ROWS,
    Seen,
    changes_of,
    cycle_of,
    recent_of,
    with_recent,
)

if TYPE_CHECKING:
    from streampca.monitor import stored

Figure = TypeVar("Figure", float, Array)

# An alarmed row is learned with no more pull than a row this many times over the limit.
MOST_PULL = 10.0
# Views that cannot help still learn the first row in each stretch of this many seconds.
SAMPLE_SECONDS = 300


class Trail(NamedTuple):
    """What the judging of the next rows needs to know of those before them."""

    clock: Clock = Clock()
    time: float = np.nan  # of the last row
    recent: Array | None = None  # (RECENT_ROWS, d), with holes for the rows that alarmed
    level: float | None = None  # the last smoothed index

    def state(self) -> State:
        time = None if math.isnan(self.time) else self.time
        return {"clock": self.clock.state(), "time": time, "recent": self.recent}

    @classmethod
    def restore(cls, state: "stored.Trail | None", level: float | None) -> "Trail":
        if state is None:
            return cls(level=level)
        time = math.nan if state.time is None else state.time
        return cls(Clock.restore(state.clock), time, state.recent, level)


@dataclass(slots=True)
class Judged:
    """Some rows, and all that a reference says of them."""

    reference: Reference
    rows: Array
    times: Array | None  # as far as they are believed
    measured: Measured
    seen: dict[int, Seen]  # by view, whether or not it has a limit yet
    level_view: int  # PLAIN or DAILY
    level: Array  # the anomaly figure in that view alone
    anomaly: Array
    trail: Trail  # after the last row
    changes: Array | None = None  # where the views are to learn from some of the rows
    gaps: Array | None = None
    sampled: Array | None = None  # marks which, if not all

    @property
    def indices(self) -> dict[int, Array]:
        return {view: seen.index for view, seen in self.seen.items()}

    def is_jump(self, row: int) -> bool:
        """Whether a row alarms more in the change view than by its level."""
        return bool(self.anomaly[row] > max(self.level[row], 1))

    def suspect(self, row: int) -> blame.Suspect:
        view = CHANGE if self.is_jump(row) else self.level_view
        deviations = self.seen[view].deviations[row].copy()
        values = self.rows[row].astype(np.float64)
        return blame.Suspect(view, float(self.anomaly[row]), values, deviations)

    def series(self, weights: Array | None, within: list[int]) -> SeriesRows | None:
        """What the views are to learn, given the plain rows' weights and the episodes' alarms."""
        if self.changes is None or self.times is None or self.gaps is None:
            return None
        calm = np.ones(len(self.rows), bool)
        calm[within] = False
        shares = MOST_PULL / np.maximum(self.anomaly, MOST_PULL)
        if self.measured.moved is not None:  # a surprise has no size, and so no pull
            shares[self.measured.moved.any(axis=1)] = 1
        if weights is not None:
            shares = np.minimum(shares, weights)
        rows = self.rows.astype(np.float64)
        series = SeriesRows(rows, self.changes, self.times.copy(), self.gaps, shares, calm)
        series = series.without(self.reference.scorer.unseen)
        return series if self.sampled is None else series.take(self.sampled)

    def scores(self, episode: Array | None = None) -> Scores:
        reference = self.reference
        anomaly = self.anomaly
        count = len(anomaly)
        warming_up = reference.phase is Phase.WARMING_UP
        if warming_up:  # the limit cannot be trusted yet, so only a wild value alarms
            anomaly = np.where(ordinary(self.rows, reference.bounds), anomaly.clip(max=1), anomaly)
        alarm = anomaly > 1
        blamed = np.empty((count, min(len(reference.names), blame.BLAMED)), int)
        blamed.fill(-1)
        if len(alarmed := alarm.nonzero()[0]):
            blamed[alarmed] = blame.most_to_blame(self.contributions(alarmed))
        model = np.empty(count, int)
        model.fill(reference.scorer.basis.id)
        flags = np.ones(count, bool) if warming_up else np.zeros(count, bool)
        episode = np.full(count, -1) if episode is None else episode
        return Scores(*self.measured[:3], anomaly, alarm, blamed, model, flags, episode)

    def contributions(self, rows: Array) -> Array:
        """(len(rows), inputs): each input's part in the index of the view that is most alarmed."""
        shares = self._shares(self.level_view, rows)
        if self.measured.moved is not None:
            scorer = self.reference.scorer
            shares[:, scorer.constant] = scorer.surprises(self.measured.moved[rows])
        if (
            self.anomaly is not self.level
            and (jumped := self.anomaly[rows] > self.level[rows].clip(1)).any()
        ):
            shares[jumped] = self._shares(CHANGE, rows[jumped])
        return shares[:, -len(self.reference.names) :]

    def _shares(self, view: int, rows: Array) -> Array:
        _, deviations, holes = self.seen[view]
        metric = self.reference.metric(view)
        return blame.contributions(metric, deviations[rows], None if holes is None else holes[rows])


def judge(reference: Reference, rows: Array, times: Array | None, trail: Trail) -> Judged:
    """Judges at least one row that follows `trail`."""
    scorer = reference.scorer
    measured = scorer.measure(rows)
    index = measured.distance
    if reference.fitted:
        index = reference.fitted.indices(rows, index)
    if reference.offsets is not None:
        index = reference.allowing(PLAIN, Seen(index, measured.centred, measured.holes)).index
    surprise = reference.surprise(measured.moved)
    if surprise is not None:
        index = index + surprise
    smoothing = reference.smoothing
    index = smoothed(index, smoothing, trail.level)
    level = float(index[-1]) if smoothing else None
    clock = trail.clock
    if times is not None:
        clock, times = clock.read(times)
    anomaly = index / reference.limit
    seen = {PLAIN: Seen(index, measured.centred, measured.holes)}
    after = Trail(clock, np.nan, None, level)
    judged = Judged(reference, rows, times, measured, seen, PLAIN, anomaly, anomaly, after)
    if times is not None and clock.stamps and has_views(reference):
        _through_views(judged, times, surprise, trail)
    if reference.former and reference.shift_is_recent:
        before = judge(replace(reference.former, smoothing=None), rows, judged.times, Trail()).level
        judged.anomaly = np.maximum(judged.anomaly, lingering(before))
    return judged


def lingering(before: Figure) -> Figure:
    """The least anomaly figure of a row that had `before` against the baseline before a shift.

    It is under 1. So the rows of a shift that was just accepted are quiet, and still stand out.
    """
    figure: Figure = before / (1 + before)
    return figure


def has_views(reference: Reference) -> bool:
    narrow = len(reference.names) <= MOST_COLUMNS
    return narrow and reference.scorer.kind == "mahalanobis" and not reference.smoothing


def _through_views(judged: Judged, times: Array, surprise: Array | None, trail: Trail) -> None:
    reference = judged.reference
    views = reference.views
    limits = reference.view_limits
    rows = judged.rows
    if not trail.clock.stamps:  # the first rows may have come before the first time
        times = judged.times = np.where(np.isnan(times), times[np.isnan(times).argmin()], times)
    cycle = cycle_of(times) if views.daily or views.change else times
    if views.daily:
        daily = reference.allowing(DAILY, views.daily.see(rows, cycle))
        if surprise is not None:
            daily = daily._replace(index=daily.index + surprise)
        judged.seen[DAILY] = daily
        if DAILY in limits:
            judged.level_view = DAILY
            judged.level = judged.anomaly = daily.index / limits[DAILY]
    before = np.concatenate([(trail.time,), times[:-1]])
    gaps = np.abs(times - before)
    if trail.recent is None:
        gaps[0] = gaps[1:2].sum()
    # A row that alarms is no part of the recent past, or the rows after a spike would alarm too.
    alarmed = judged.level > 1
    if not views.need_every_row:
        judged.sampled = times // SAMPLE_SECONDS > before // SAMPLE_SECONDS
    needed = slice(
        0 if judged.sampled is None or np.count_nonzero(judged.sampled) else -RECENT_ROWS, None
    )
    breaks = (gaps[needed] > views.longest_gap).nonzero()[0]
    joined = with_recent(trail.recent, rows[needed], alarmed[needed])
    if needed.start == 0:
        changes = judged.changes = changes_of(joined, rows, breaks)
        judged.gaps = gaps
    judged.trail = Trail(judged.trail.clock, float(times[-1]), recent_of(joined, breaks))
    if views.change:
        change = judged.seen[CHANGE] = reference.allowing(CHANGE, views.change.see(changes, cycle))
        if CHANGE in limits:
            judged.anomaly = np.maximum(judged.level, change.index / limits[CHANGE])
