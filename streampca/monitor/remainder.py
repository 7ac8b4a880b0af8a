"""What still alarms in an open episode's rows once the features that it blames are left out.

That is the sign of a further fault, unless the episode's own fault is wider than its blame. Such a
fault's remainder rises and falls with the part that is blamed, so it is measured against that part.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.monitor.episodes import Stamps
from streampca.monitor.judging import Judged, Trail, judge

# A further fault is this many times the limit, and this many times what the first one leaves.
CLEAR = 4.0
NEWEST_WEIGHT = 1 / 8


class Alarm(NamedTuple):
    """One alarmed row of a step."""

    judged: Judged
    stamps: Stamps
    place: int  # among the judged rows
    bar: float  # the anomaly figure above which it is evidence

    @property
    def anomaly(self) -> float:
        return float(self.judged.anomaly[self.place])


class _LeftOut(NamedTuple):
    """A step's alarmed rows, judged again with holes in some columns."""

    source: Judged
    places: dict[int, int]  # from each one's place in the source
    judged: Judged
    stamps: Stamps


class Remainder:
    """Follows the ratio of one episode's remainder to its blamed part."""

    def __init__(self, columns: tuple[int, ...], ratios: tuple[float, float] | None = None) -> None:
        self.columns = columns
        self.ratios = ratios  # in logarithms: the moving average, and the lowest that it has been
        self._left_out: _LeftOut | None = None
        self._first: Alarm | None = None  # it waits, since most episodes end with no other

    def of(self, alarm: Alarm) -> Alarm | None:
        """Takes the episode's next alarm, and gives what remains of it if that is evidence."""
        if not (self.ratios or self._first):
            self._first = alarm
        elif alarm.anomaly > CLEAR:
            self._weigh_first()
            return self._weigh(alarm)
        return None

    def _weigh_first(self) -> None:
        if self._first:
            self._weigh(self._first)
            self._first = None

    def _weigh(self, alarm: Alarm) -> Alarm | None:
        if not self._left_out or self._left_out.source is not alarm.judged:
            self._left_out = self._leave_out(alarm)
        _, places, judged, stamps = self._left_out
        place = places[alarm.place]
        remains = float(judged.anomaly[place])
        blamed = max(float(alarm.judged.level[alarm.place]) - remains, 1.0)
        ratio = math.log(max(remains, 1e-3) / blamed)
        mean, lowest = self.ratios or (ratio, ratio)
        mean += NEWEST_WEIGHT * (ratio - mean)
        self.ratios = mean, min(mean, lowest)
        bar = CLEAR * max(math.exp(lowest) * blamed, judged.reference.doubt)
        return Alarm(judged, stamps, place, bar) if remains > bar else None

    def _leave_out(self, alarm: Alarm) -> _LeftOut:
        """Takes the step's later alarms too, as one call for them all costs little more."""
        source = alarm.judged
        later = np.flatnonzero(source.anomaly > CLEAR)
        places = np.append(alarm.place, later[later > alarm.place])
        stamps = alarm.stamps.take(places)
        reference = source.reference
        rows = source.rows[places].astype(np.float64)
        rows[:, -len(reference.names) :][:, list(self.columns)] = np.nan
        # These rows do not follow one another, so each is judged on its own.
        views = reference.views._replace(change=None)
        reference = replace(reference, views=views, smoothing=None, former=None)
        judged = judge(reference, rows, stamps.times if views.daily else None, Trail())
        return _LeftOut(source, {j: i for i, j in enumerate(places.tolist())}, judged, stamps)

    def end_step(self) -> None:
        """Lets go of the step's rows."""
        self._weigh_first()
        self._left_out = None
