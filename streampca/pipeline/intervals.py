"""A key's time: how long its intervals are, and which of them its stamps have reached.

An interval's number is its slot. Every rule here looks only at the stamps that came before a
record, so that no verdict depends on where a batch ends.
"""

from itertools import pairwise
from math import ceil
from statistics import fmean, median, median_low

import msgspec
import numpy as np

from streampca.core.rows import Array
from streampca.pipeline.labels import Labels

NEVER = -1e30  # a slot before all others, which JSON can hold
DAY = 86400.0
WILD_SECONDS = 366 * DAY
SAMPLE_READINGS = 12  # of half of the series
SAMPLE_MOST_READINGS = 120  # of any one series
SAMPLE_MOST_RECORDS = 50_000
JUMP_INTERVALS = 3  # through which a clock must run before its jump is believed
ROUND_SECONDS = np.concatenate(
    [
        np.outer([0.001, 0.01, 0.1], [1, 2, 2.5, 5]).round(4).ravel(),
        np.outer([1, 60], [1, 2, 3, 5, 10, 15, 20, 30]).ravel(),
        np.multiply(3600, [1, 2, 3, 4, 6, 8, 12, 24, 168]),
    ]
)


def rounded(cadence: float) -> float:
    """The round duration within 15% of a cadence, or else its first two digits."""
    errors = np.abs(np.log(ROUND_SECONDS / cadence))
    return float(ROUND_SECONDS[errors.argmin()] if errors.min() < 0.15 else f"{cadence:.2g}")


def wild_seconds(every: float | None) -> float:
    """How far from the others a stamp has to be before it is taken for a mistake."""
    return max(WILD_SECONDS, 10 * (every or 0))


def runs(slots: Array) -> tuple[Array, Array]:
    """Where each run of equal slots starts, and its length."""
    edges = np.concatenate(([0], (slots[1:] != slots[:-1]).nonzero()[0] + 1, [len(slots)]))
    return edges[:-1], edges[1:] - edges[:-1]


class Sample:
    """The stamps of a key's first records, from which its intervals are chosen."""

    def __init__(self, stamps: dict[str, list[float]], recent: list[float], count: int) -> None:
        self.stamps = stamps  # the distinct ones of each series
        self.recent = recent  # the last three distinct ones of any series
        self.count = count
        self.full = False

    def add(self, times: Array, series: Labels, every: float | None) -> list[bool]:
        """Takes records until the sample is full, and says of each whether its stamp is wild."""
        wild = []
        limit = wild_seconds(every)
        for time, code in zip(times, series.codes, strict=True):
            wild.append(len(self.recent) == 3 and abs(time - median(self.recent)) > limit)
            if time not in self.recent:
                self.recent = [*self.recent[-2:], float(time)]
            self.count += 1
            self.full = self.count >= SAMPLE_MOST_RECORDS
            if not wild[-1]:
                self._note(self.stamps.setdefault(series.values[code], []), float(time))
            if self.full:
                break
        return wild

    def _note(self, stamps: list[float], time: float) -> None:
        if time in stamps:
            return
        stamps.append(time)
        if len(stamps) == SAMPLE_READINGS:
            known = sum(len(other) >= SAMPLE_READINGS for other in self.stamps.values())
            self.full |= 2 * known >= len(self.stamps)
        self.full |= len(stamps) == SAMPLE_MOST_READINGS

    def cadence(self) -> float | None:
        """The middle series' mean time between readings, leaving out its pauses.

        Series that report only changes count only if none is polled at a steady pace.
        """
        cadences = []
        polled = []
        for stamps in self.stamps.values():
            gaps = [b - a for a, b in pairwise(sorted(stamps)) if b - a <= WILD_SECONDS]
            if not gaps:
                continue
            middle = median_low(gaps)
            usual = [gap for gap in gaps if gap <= 1.75 * middle]
            cadences.append(fmean(usual))
            if sum(gap >= 0.25 * middle for gap in usual) >= max(0.9 * len(gaps), 4):
                polled.append(cadences[-1])
        return median_low(polled or cadences) if cadences else None

    def shift(self, every: float) -> float:
        """The share of an interval by which edges come early, so that they fall between polls."""
        if (self.cadence() or every) < 0.75 * every:
            return 0.0
        phases = np.concatenate(list(self.stamps.values())) / every % 1
        mean = np.exp(2j * np.pi * phases).mean()
        centre = float(np.angle(mean)) / (2 * np.pi)
        spread = np.abs((phases - centre + 0.5) % 1 - 0.5).max()
        polled = abs(mean) > 0.2 and len(phases) * abs(mean) ** 2 > 2
        straddles = spread * every > 1e-5 and abs(centre) < 1.5 * spread
        return 0.5 - centre if polled and straddles else 0.0


class Clock(msgspec.Struct):
    """The slot that a key has reached, and the evidence that its time may have jumped."""

    every: float
    shift: float
    now: float = NEVER
    recent: list[float] = msgspec.field(default_factory=lambda: [NEVER] * 3)  # runs' slots
    timely_series: str = ""  # of the last record that was not late
    late_series: str | None = None  # of the present streak of late records, if they have only one
    late_slot: float = NEVER  # the highest in that streak
    late_intervals: int = 0  # through which that streak has run

    @property
    def lateness(self) -> int:
        """For how many intervals after its own a row stays open."""
        return min(max(2, ceil(1 / self.every)), 100)

    def slots(self, times: Array) -> Array:
        # The microsecond keeps a stamp such as 0.3 from being rounded into the interval before.
        slots: Array = np.floor((times + (1e-6 + self.shift * self.every)) / self.every)
        return slots

    def readings(self, slots: Array) -> Array:
        """What the clock would read at each of these runs. It is not moved."""
        known = np.concatenate((self._before(slots), slots))
        second, first = known[:-2], known[1:-1]
        steady = slots <= np.minimum(first + 1, second + 2)
        reached = np.where(steady, slots, np.minimum(slots, np.minimum(first, second)))
        return np.maximum.accumulate(np.maximum(reached, self.now))

    def advance(self, slots: Array, now: float) -> None:
        self.recent = (self._before(slots) + slots[-3:].tolist())[-3:]
        self.now = float(now)

    def _before(self, slots: Array) -> list[float]:
        return self.recent[:2] if slots[0] == self.recent[2] else self.recent[1:]

    def jump_back(self, slots: Array, series: Labels, late: Array) -> int | None:
        """The record, if any, at which a streak of late ones shows that time has been set back.

        One series that starts over alone shows only that the input is sorted by series.
        """
        previous = -1
        for index in [*late.tolist(), len(slots)]:
            if index > previous + 1:
                self.timely_series = series.values[series.codes[index - 1]]
                self.late_intervals = 0
            if index == len(slots):
                break
            previous = index
            slot = float(slots[index])
            name = series.values[series.codes[index]]
            if not self.late_intervals or slot < self.late_slot - self.lateness:
                self.late_series = name
                self.late_slot = NEVER
                self.late_intervals = 0
            self.late_intervals += slot > self.late_slot
            self.late_slot = max(self.late_slot, slot)
            if name != self.late_series:
                self.late_series = None
            unsorted = self.late_series not in (None, self.timely_series)
            if self.late_intervals >= JUMP_INTERVALS and not unsorted:
                return int(index)
        return None
