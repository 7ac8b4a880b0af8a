"""The episodes that the live page lists: this process's own, and those heard from its group."""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from streampca.monitor.episodes import Episode
from streampca.pipeline.events import Event, episode_id

MOST_OPEN = 50_000
MOST_ENDED = 500


class Reading(msgspec.Struct, frozen=True):
    """A feature that is to blame."""

    name: str
    value: float | None
    expected: float | None
    unit: str = ""


class Told(msgspec.Struct, frozen=True):
    """An event as its JSON has it."""

    episode: str
    event: Literal["opened", "closed", "accepted"]
    kind: str
    key: str | None
    row: int
    end_row: int | None
    place: str | None
    start: str | None
    end: str | None
    peak: float | None
    features: tuple[Reading, ...]

    @classmethod
    def of(cls, event: Event) -> "Told":
        return msgspec.convert(event.facts(), cls)

    @property
    def owner(self) -> str:
        """Its key or its partition, where there are several."""
        return self.episode.rpartition("/")[0]

    @property
    def is_open(self) -> bool:
        return self.event == "opened"


def latest_event(key: str | None, episode: Episode, counters: frozenset[str]) -> Event:
    """What was last told of an episode, from the episode itself."""
    ending = "accepted" if episode.accepted else "closed"
    change = "opened" if episode.end is None else ending
    return Event(episode_id(key or "", episode.start), change, key, episode, counters)


def seconds(stamp: str | None) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else None
    except ValueError:  # a year that has more than four digits
        return None


class Entry(NamedTuple):
    """An episode's latest event. The times are those of the workers' clocks, not the records'."""

    told: Told
    opened_at: float | None  # None if its opening was not seen
    changed_at: float
    is_own: bool


class Ledger:
    """Every open episode and the latest that ended, each in the order of their latest events."""

    def __init__(self) -> None:
        self._open: dict[str, Entry] = {}
        self._ended: dict[str, Entry] = {}

    def enter(self, told: Told, at: float, is_own: bool) -> None:
        id = told.episode
        known = self._open.get(id) or self._ended.get(id)
        if known and known.is_own and not is_own and at <= known.changed_at:
            return  # the echo of an event of this process, or one from before it
        opened_at = known.opened_at if known else at if told.is_open else None
        self._open.pop(id, None)
        self._ended.pop(id, None)
        entries, most = (self._open, MOST_OPEN) if told.is_open else (self._ended, MOST_ENDED)
        entries[id] = Entry(told, opened_at, at, is_own)
        if len(entries) > most:
            del entries[next(iter(entries))]

    def entries(self) -> list[Entry]:
        return [*self._open.values(), *self._ended.values()]
