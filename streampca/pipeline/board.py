"""The episodes that a person should hear of now: those that are open, and those that just ended."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from streampca.pipeline.events import Event
from streampca.pipeline.gather import Clock

# An episode that has ended stays for this long, so that no scrape a minute apart can miss it.
LINGER_SECONDS = 90.0
MOST_ENDED = 1000


class Notice(NamedTuple):
    """`opened` says what to tell of an episode for as long as it lasts, so that it pages once."""

    opened: Event
    latest: Event
    ended_at: float | None = None


class Board:
    """One thread writes it, and others read `notices`."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._open: dict[str, Notice] = {}
        self._ended: dict[str, Notice] = {}

    def post(self, events: Iterable[Event]) -> None:
        for event in events:
            known = self._open.get(event.id) or self._ended.get(event.id)
            opened = known.opened if known else event
            # It is added before it is removed, so that a reader in between sees it.
            if event.event == "opened":
                self._open[event.id] = Notice(opened, event)
                self._ended.pop(event.id, None)
            else:
                self._ended[event.id] = Notice(opened, event, self._clock())
                self._open.pop(event.id, None)
            if len(self._ended) > MOST_ENDED:
                del self._ended[next(iter(self._ended))]

    def take_over(self, ongoing: Iterable[Event]) -> None:
        """Makes these the open episodes, as when a worker is given other partitions."""
        self._open = {event.id: self._open.get(event.id, Notice(event, event)) for event in ongoing}

    def notices(self) -> list[Notice]:
        """The open episodes, oldest first, and then those that have just ended, newest first."""
        ongoing = dict(self._open)
        since = self._clock() - LINGER_SECONDS
        ended = reversed(list(self._ended.items()))
        fresh = (n for id, n in ended if id not in ongoing and (n.ended_at or since) > since)
        return [*ongoing.values(), *fresh]
