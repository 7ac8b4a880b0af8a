"""Runs of alarms. A run that lasts is an episode: it is reported, and its rows are not learned."""

import logging
from collections import deque
from collections.abc import Hashable
from dataclasses import asdict, dataclass

import numpy as np

from streampca.core.features import listed
from streampca.core.rows import Array
from streampca.core.storage import State, array, count

log = logging.getLogger("streampca")

SUSTAINED = 5
KEPT = 100
BLAMED = 3


@dataclass
class Episode:
    """Rows count from the monitor's first. Times are in seconds, where rows came with them."""

    start: int
    last: int  # the latest alarmed row
    start_time: float | None
    last_time: float | None
    alarms: int = 0
    peak: float = 0.0
    columns: tuple[int, ...] = ()  # most to blame at its onset
    features: tuple[Hashable, ...] = ()  # the same, by name
    end: int | None = None  # the row after its last alarm, once it is over
    accepted: bool = False  # whether it ended by becoming the new baseline


def most_to_blame(contributions: Array) -> Array:
    """Along the last axis, the columns of the few largest contributions, largest first."""
    return np.argsort(-contributions, axis=-1, kind="stable")[..., :BLAMED]


class Episodes:
    def __init__(self, gap: int, names: tuple[Hashable, ...]) -> None:
        self.gap, self.names = gap, names
        self.where = ""  # the partition or key, where a process watches several
        self.recent: deque[Episode] = deque(maxlen=KEPT)
        self.total = 0
        self.run: Episode | None = None  # the latest alarms, sustained or not
        self._onset: list[Array] = []  # the contributions of the run's first alarms

    @property
    def current(self) -> Episode | None:
        return self.run if self.run and self.run.alarms >= SUSTAINED else None

    def add(
        self, rows: list[int], times: list[float | None], anomalies: list[float], blame: Array
    ) -> list[bool]:
        """Takes the next alarmed rows, and says of each whether it is part of an episode."""
        sustained = []
        for place, (row, time, anomaly) in enumerate(zip(rows, times, anomalies, strict=True)):
            self.advance(row)
            if not self.run:
                self.run, self._onset = Episode(row, row, time, time), []
            run = self.run
            run.last, run.last_time, run.peak = row, time, max(run.peak, anomaly)
            run.alarms += 1
            if run.alarms <= SUSTAINED:
                self._onset.append(blame[place])
            if run.alarms == SUSTAINED:
                run.columns = tuple(most_to_blame(self._mean_onset()).tolist())
                run.features = tuple(self.names[column] for column in run.columns)
                self.recent.append(run)
                self.total += 1
                of = f" of {self.where}" if self.where else ""
                log.info(f"sustained alarm from row {run.start:,}{of}: see {listed(run.features)}")
            sustained.append(run.alarms >= SUSTAINED)
        return sustained

    def _mean_onset(self) -> Array:
        return sum((row / SUSTAINED for row in self._onset), np.zeros(len(self.names)))

    def advance(self, row: int) -> None:
        """Notes that the rows before `row` have all been seen."""
        if self.run and row - self.run.last > self.gap:
            self.close()

    def close(self, accepted: bool = False) -> None:
        if self.run:
            self.run.end, self.run.accepted = self.run.last + 1, accepted
        self.run = None

    def state(self) -> State:
        brief = self.run and not self.current and asdict(self.run)
        recent = [asdict(episode) for episode in self.recent]
        return {"recent": recent, "brief": brief, "total": self.total, "onset": self._mean_onset()}

    def restore(self, state: State) -> None:
        def episode(saved: State) -> Episode:
            saved.update({name: count(saved, name) for name in ("start", "last", "alarms")})
            saved.update({name: tuple(saved[name]) for name in ("columns", "features")})
            times = (name for name in ("start_time", "last_time") if saved[name] is not None)
            saved.update({name: float(saved[name]) for name in ("peak", *times)})
            return Episode(**saved)

        self.recent.extend(map(episode, state["recent"]))
        self.total = count(state, "total")
        self._onset = [array(state, "onset", len(self.names)) * SUSTAINED]
        if state["brief"]:
            self.run = episode(state["brief"])
        elif self.recent and self.recent[-1].end is None:
            self.run = self.recent[-1]
