"""What a person is told about: a stream's episodes, and each change to them."""

import copy
import logging
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from streampca.core.features import listed
from streampca.core.rows import Array, take
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.monitor import stored

log = logging.getLogger("streampca")

Kind: TypeAlias = Literal["anomaly", "stuck", "missing", "silent"]
Event: TypeAlias = Literal["opened", "closed", "accepted"]
Verdict: TypeAlias = Literal["normal", "fault"]

KEPT = 100
MOST_UNTAKEN_EVENTS = 10_000
HEADLINES = {
    "anomaly": "sustained alarm",
    "stuck": "stuck reading",
    "missing": "missing feature",
    "silent": "silence",
}


class Stamps(NamedTuple):
    """When rows were measured and where they lie in their source, as far as that is known."""

    times: Array | None = None  # in seconds
    positions: Array | None = None
    unit: str = "row"  # what a position counts: a line, a row or an offset

    def take(self, rows: slice | Array) -> "Stamps":
        return Stamps(take(self.times, rows), take(self.positions, rows), self.unit)

    def time(self, row: int) -> float | None:
        time = None if self.times is None else float(self.times[row])
        return time if time == time else None

    def place(self, row: int) -> str:
        return "" if self.positions is None else f"{self.unit} {self.positions[row]:,}"


class Reading(NamedTuple):
    """A feature that is to blame. Both figures are in its own units."""

    name: Hashable
    value: float | None  # None where it is missing
    expected: float | None  # given the other readings


@dataclass
class Episode:
    """Rows count from the monitor's first. Times are in seconds, where rows came with them."""

    start: int  # which no other episode of the stream shares
    last: int  # the latest row that showed it
    start_time: float | None
    last_time: float | None
    alarms: int = 0
    peak: float = 0.0
    columns: tuple[int, ...] = ()  # those to blame at its onset, the worst first
    features: tuple[Hashable, ...] = ()  # the same, by name
    end: int | None = None  # the row after `last`, once it is over
    accepted: bool = False  # whether it ended by becoming the new baseline
    place: str = ""  # of its first row in a file or a topic, such as "offset 5,000"
    kind: Kind = "anomaly"
    readings: tuple[Reading, ...] = ()  # one for each of `features`
    verdict: Verdict | None = None  # a person's

    def blame(self, readings: dict[int, Reading]) -> None:
        """Takes the readings by column."""
        self.columns = tuple(readings)
        self.readings = tuple(readings.values())
        self.features = tuple(reading.name for reading in self.readings)

    def state(self) -> State:
        return {
            "start": self.start,
            "last": self.last,
            "start_time": self.start_time,
            "last_time": self.last_time,
            "alarms": self.alarms,
            "peak": self.peak,
            "columns": self.columns,
            "features": self.features,
            "end": self.end,
            "accepted": self.accepted,
            "place": self.place,
            "kind": self.kind,
            "readings": [reading[1:] for reading in self.readings],
            "verdict": self.verdict,
        }

    @classmethod
    def restore(cls, state: "stored.Episode") -> "Episode":
        figures = state.readings or [(None, None)] * len(state.features)
        readings = [
            Reading(name, *pair) for name, pair in zip(state.features, figures, strict=True)
        ]
        values = state.values()
        values["readings"] = tuple(readings)
        return cls(**values)


class _Change(NamedTuple):
    """An episode has opened, closed or been accepted."""

    row: int  # at which that became known
    event: Event
    episode: Episode
    snapshot: Episode


class Episodes:
    """One stream's latest episodes. Several may be open at once."""

    def __init__(self) -> None:
        self.where = ""  # the partition or key, where a process watches several
        self.recent: list[Episode] = []  # in the order in which they opened
        self.ongoing: list[Episode] = []
        self.total = 0
        self._changes: list[_Change] = []  # of the step under way
        self._events: deque[tuple[str, Episode]] = deque(maxlen=MOST_UNTAKEN_EVENTS)

    @property
    def current(self) -> Episode | None:
        """The open episode that rows are said to lie in: one that has alarms, or the latest."""
        return max(reversed(self.ongoing), key=lambda e: e.alarms > 0) if self.ongoing else None

    def find(self, start: int | None) -> Episode | None:
        return next((episode for episode in self.recent if episode.start == start), None)

    def open(self, episode: Episode, row: int) -> None:
        episode.end = None
        episode.accepted = False
        self._changes.append(_Change(row, "opened", episode, copy.copy(episode)))

    def close(self, episode: Episode, row: int, accepted: bool = False) -> None:
        episode.end = episode.last + 1
        episode.accepted = accepted
        event: Event = "accepted" if accepted else "closed"
        self._changes.append(_Change(row, event, episode, copy.copy(episode)))

    def settle(self, first: int = 0, count: int = 0) -> Array:
        """Puts a step's changes in the order of their rows, and gives each row's episode."""
        starts = np.empty(count, int)
        starts.fill(self._current_start)
        if not self._changes:
            return starts
        for row, event, episode, snapshot in sorted(self._changes, key=lambda change: change.row):
            self.ongoing = [other for other in self.ongoing if other is not episode]
            if event == "opened":
                self.ongoing.append(episode)
                if self.find(episode.start) is not episode:
                    self._list(episode, snapshot)
            elif event == "accepted":
                log.info(f"{self._headline(episode)} is accepted as normal")
            snapshot.start = episode.start
            self._events.append((event, snapshot))
            starts[max(row - first, 0) :] = self._current_start
        self._changes = []
        return starts

    @property
    def _current_start(self) -> int:
        episode = self.current
        return episode.start if episode else -1

    def _list(self, episode: Episode, at_first: Episode) -> None:
        starts = {other.start for other in self.recent}
        while episode.start in starts:  # the start is the episode's name
            episode.start -= 1
        self.recent.append(episode)
        self.total += 1
        if len(self.recent) > KEPT:
            self.recent.remove(next((e for e in self.recent if e not in self.ongoing), episode))
        see = f": see {listed(at_first.features)}" if at_first.features else ""
        log.info(f"{self._headline(episode)}{see}")

    def _headline(self, episode: Episode) -> str:
        place = f" ({episode.place})" if episode.place else ""
        return f"{HEADLINES[episode.kind]} from row {episode.start:,}{place}{self.of_owner}"

    @property
    def of_owner(self) -> str:
        """What follows the name of a row or a feature in the log."""
        return f" of {self.where}" if self.where else ""

    def hint_at_keys(self, episode: Episode) -> None:
        """For an episode of scattered alarms, which may be those of one host among many."""
        if not self.where:
            every = (episode.last - episode.start) / (episode.alarms - 1)
            log.warning(
                f"about one row in {every:.0f} alarms. If the rows come from several hosts or "
                "devices, give each a monitor of its own with --key"
            )

    def follow(self, names: tuple[Hashable, ...], row: int) -> None:
        """Takes up new columns. An episode of features that have all been retired is over."""
        for episode in self.ongoing:
            episode.columns = tuple(names.index(name) for name in episode.features if name in names)
            if episode.kind in ("stuck", "missing") and not episode.columns:
                self.close(episode, row, accepted=True)

    def take_events(self) -> list[tuple[str, Episode]]:
        events = list(self._events)
        self._events.clear()
        return events

    def state(self) -> State:
        return {"recent": [episode.state() for episode in self.recent], "total": self.total}

    def restore(self, state: "stored.Episodes") -> None:
        self.recent = [Episode.restore(episode) for episode in state.recent]
        self.ongoing = [episode for episode in self.recent if episode.end is None]
        self.total = state.total
