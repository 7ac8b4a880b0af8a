"""A change to an episode, as people and other programs are told of it."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streampca.monitor.episodes import Episode, Reading, Verdict
from streampca.pipeline.times import iso

RATE_UNIT = "a second"


def episode_id(owner: str, start: int) -> str:
    """`owner` is a key or a partition, where there are several."""
    return f"{owner}/{start}" if owner else str(start)


def owner_of(id: str) -> str:
    return id.rpartition("/")[0]


class Ruling(msgspec.Struct, frozen=True):
    """A person's verdict, as a group stores it."""

    episode: str
    verdict: Verdict
    time: float | None  # of its start, as a key that expires and comes back uses its ids again

    @classmethod
    def on(cls, owner: str, episode: Episode, verdict: Verdict) -> "Ruling":
        return cls(episode_id(owner, episode.start), verdict, episode.start_time)


def _stamp(seconds: float | None) -> str | None:
    return None if seconds is None else iso(np.array([seconds]))[0]


def _figure(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Event(NamedTuple):
    """An episode as it was when it opened, closed or was accepted."""

    id: str
    event: str
    key: str | None
    episode: Episode
    counters: frozenset[str] = frozenset()  # the features whose readings are rates

    def unit(self, feature: Hashable) -> str:
        return RATE_UNIT if feature in self.counters else ""

    def _reading(self, reading: Reading) -> dict[str, Any]:
        name, value, expected = reading
        facts = {"name": str(name), "value": _figure(value), "expected": _figure(expected)}
        return facts | {"unit": unit} if (unit := self.unit(name)) else facts

    def facts(self) -> dict[str, Any]:
        episode = self.episode
        return {
            "episode": self.id,
            "event": self.event,
            "kind": episode.kind,
            "key": self.key,
            "row": episode.start,
            "end_row": episode.end,
            "place": episode.place or None,
            "start": _stamp(episode.start_time),
            "end": None if episode.end is None else _stamp(episode.last_time),
            "peak": _figure(episode.peak),
            "features": list(map(self._reading, episode.readings)),
        }

    def as_json(self) -> bytes:
        return msgspec.json.encode(self.facts())
