"""Runs of alarms. A run that lasts is an episode: it is reported, and its rows are not learned."""

import logging
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.features import listed
from streampca.core.rows import Array, take
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

SUSTAINED = 5
KEPT = 100
BLAMED = 3


class Stamps(NamedTuple):
    """When rows were measured and where they lie in their source, as far as that is known."""

    times: Array | None = None  # in seconds
    positions: Array | None = None
    unit: str = "row"  # what a position counts: a line, a row or an offset

    def take(self, rows: slice | Array) -> "Stamps":
        return Stamps(take(self.times, rows), take(self.positions, rows), self.unit)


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
    place: str = ""  # of its first row in a file or a topic, such as "offset 5,000"


def _state(episode: Episode) -> State:
    return {
        "start": episode.start,
        "last": episode.last,
        "start_time": episode.start_time,
        "last_time": episode.last_time,
        "alarms": episode.alarms,
        "peak": episode.peak,
        "columns": episode.columns,
        "features": episode.features,
        "end": episode.end,
        "accepted": episode.accepted,
        "place": episode.place,
    }


def most_to_blame(contributions: Array) -> Array:
    """Along the last axis, the columns of the few largest contributions, largest first."""
    return np.argsort(-contributions, axis=-1, kind="stable")[..., :BLAMED]


class Episodes:
    """One stream's episodes, and its latest run of alarms, which may become one."""

    def __init__(self, gap: int) -> None:
        self.gap = gap
        self.where = ""  # the partition or key, where a process watches several
        self.recent: deque[Episode] = deque(maxlen=KEPT)
        self.total = 0
        self.run: Episode | None = None
        self.onset = np.zeros(0)  # the mean contributions of the run's first alarms

    @property
    def current(self) -> Episode | None:
        return self.run if self.run and self.run.alarms >= SUSTAINED else None

    def add(
        self, rows: Array, stamps: Stamps, anomalies: Array, blame: Array, names: Sequence[Hashable]
    ) -> list[bool]:
        """Takes the next alarmed rows, and says of each whether it is part of an episode."""
        sustained = []
        times = [None] * len(rows) if stamps.times is None else stamps.times.tolist()
        alarms = zip(rows.tolist(), times, anomalies.tolist(), strict=True)
        for index, (row, time, anomaly) in enumerate(alarms):
            self.advance(row)
            if not self.run:
                self.run = Episode(row, row, time, time)
                self.onset = np.zeros(len(names))
                if stamps.positions is not None:
                    self.run.place = f"{stamps.unit} {stamps.positions[index]:,}"
            run = self.run
            run.last = row
            run.last_time = time
            run.peak = max(run.peak, anomaly)
            run.alarms += 1
            if run.alarms <= SUSTAINED:
                self.onset += blame[index] / SUSTAINED
            if run.alarms == SUSTAINED:
                self._open(run, names)
            sustained.append(run.alarms >= SUSTAINED)
        return sustained

    def _open(self, run: Episode, names: Sequence[Hashable]) -> None:
        run.columns = tuple(most_to_blame(self.onset).tolist())
        run.features = tuple(names[column] for column in run.columns)
        self.recent.append(run)
        self.total += 1
        place = f" ({run.place})" if run.place else ""
        owner = f" of {self.where}" if self.where else ""
        log.info(
            f"sustained alarm from row {run.start:,}{place}{owner}: see {listed(run.features)}"
        )

    def change_columns(self, change: ColumnChange) -> None:
        if len(self.onset):
            self.onset = change.take(self.onset)

    def advance(self, row: int) -> None:
        """Notes that the rows before `row` have all been seen."""
        if self.run and row - self.run.last > self.gap:
            self.close()

    def close(self, accepted: bool = False) -> None:
        if self.run:
            self.run.end = self.run.last + 1
            self.run.accepted = accepted
        self.run = None

    def state(self) -> State:
        brief = _state(self.run) if self.run and not self.current else None
        recent = [_state(episode) for episode in self.recent]
        return {"recent": recent, "brief": brief, "total": self.total, "onset": self.onset}

    def restore(self, state: "stored.Episodes") -> None:
        self.recent.extend(Episode(**episode.values()) for episode in state.recent)
        self.total = state.total
        self.onset = state.onset
        if state.brief:
            self.run = Episode(**state.brief.values())
        elif self.recent and self.recent[-1].end is None:
            self.run = self.recent[-1]
