"""What the live page remembers of a run, in bounded memory. It exists only with `--port`."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from streampca.monitor.scores import Scores
from streampca.observe.ledger import Ledger, Told
from streampca.observe.traces import AROUND_ROWS, READINGS, Excerpt, Recent
from streampca.pipeline.events import Event
from streampca.pipeline.outputs import Outputs, Scored
from streampca.pipeline.schema import Schema
from streampca.pipeline.stats import GroupState, Stats

BEAT_SECONDS = 0.2
BEATS = 900
MARKS = 120
RECENT_ROWS = 600
LEAST_RECENT_ROWS = 30
RECENT_VALUES = 2**21  # for all keys together
EXCERPTS = 500


class Beat(NamedTuple):
    """The rows of a short span of time."""

    time: float
    rows: int  # since the start
    typical: float
    highest: float
    lag: int | None
    drift: float


class Mark(NamedTuple):
    """The counts of records when some arrived. There is at most one a second."""

    time: float
    emitted: int
    rejected: int


class History:
    """The viewer of a `Stats`. Whoever reads it from another thread holds `lock`."""

    def __init__(self, stats: Stats, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.lock = threading.Lock()
        self.started_at = clock()
        self.last_row_at: float | None = None
        self.schema = Schema()
        self.group: GroupState = "none"
        self.beats: deque[Beat] = deque(maxlen=BEATS)
        self.marks: deque[Mark] = deque(maxlen=MARKS)
        self.ledger = Ledger()
        self.recent: dict[str, Recent] = {}  # by key or partition
        self.excerpts: dict[str, Excerpt] = {}  # by episode
        self._stats = stats
        self._growing: dict[str, dict[str, Excerpt]] = {}  # by key or partition, then by episode
        self._prune_at = 100

    def write(self, outputs: Outputs) -> None:
        now = self.clock()
        with self.lock:
            self.schema = outputs.inputs.schema
            if any(outputs.counts) and not (self.marks and now - self.marks[-1].time < 1):
                outcomes = self._stats.outcomes
                self.marks.append(Mark(now, outcomes["emitted"], outcomes["rejected"]))
            if len(outputs):
                self.last_row_at = now
                self._beat(outputs.scores, now)
            for part in outputs.parts:
                if part.scores and len(part.batch):
                    self._add(part, part.scores, now)

    def post(self, events: Iterable[Event]) -> None:
        with self.lock:
            for event in events:
                told = Told.of(event)
                self.ledger.enter(told, self.clock(), is_own=True)
                if not (told.is_open and told.episode in self.excerpts):
                    self._note(event, told.owner)  # since not every event comes with a row

    def hear(self, value: bytes, seconds: float) -> None:
        with self.lock, suppress(msgspec.DecodeError, UnicodeDecodeError):  # it is no event
            self.ledger.enter(msgspec.json.decode(value, type=Told), seconds, is_own=False)

    def set_group(self, state: GroupState) -> None:
        self.group = state

    def _beat(self, scores: Scores, now: float) -> None:
        anomaly = scores.anomaly
        highest = float(anomaly.max())
        if self.beats and now - self.beats[-1].time < BEAT_SECONDS:
            if highest > self.beats[-1].highest:  # so that no spike is lost between two beats
                self.beats[-1] = self.beats[-1]._replace(highest=highest)
            return
        stats = self._stats
        some = np.sort(anomaly[:: len(anomaly) // 16 + 1])
        drift = stats.trainer.drift() if stats.trainer else 0.0
        typical = float(some[(len(some) - 1) // 2])
        self.beats.append(Beat(now, stats.tally.rows, typical, highest, stats.lag, drift))

    def _add(self, part: Scored, scores: Scores, now: float) -> None:
        batch = part.batch
        owner = part.owner
        share = RECENT_VALUES // ((READINGS + len(batch.names)) * (len(self.recent) or 1))
        capacity = RECENT_ROWS if share > RECENT_ROWS else max(share, LEAST_RECENT_ROWS)
        recent = self.recent.get(owner)
        if not recent or recent.next_row != part.first_row or recent.names != batch.names:
            if recent and recent.next_row > part.first_row:  # the key has started again
                self._growing.pop(owner, None)
            self._prune()
            recent = self.recent[owner] = Recent(batch.names, part.first_row, capacity)
        for event in part.events:
            self._note(event, owner)
        if growing := self._growing.get(owner):
            for id, excerpt in list(growing.items()):
                if not (id in self.excerpts and excerpt.add(batch, scores, part.first_row)):
                    del growing[id]
        recent.add(batch, scores, capacity)
        recent.arrived_at = now

    def _note(self, event: Event, owner: str) -> None:
        """Starts an episode's excerpt, or says where it is to stop."""
        episode = event.episode
        growing = self._growing.setdefault(owner, {})
        if event.id not in growing and event.event == "opened" and owner in self.recent:
            names = tuple(map(str, episode.features))
            self.excerpts.pop(event.id, None)
            excerpt = Excerpt(names, episode.start, self.recent[owner])
            growing[event.id] = self.excerpts[event.id] = excerpt
            if len(self.excerpts) > EXCERPTS:
                del self.excerpts[next(iter(self.excerpts))]
        if event.id in growing:
            growing[event.id].stop = None if episode.end is None else episode.end + AROUND_ROWS

    def _prune(self) -> None:
        """Forgets the keys that the engine has dropped, each time that their number doubles."""
        if len(self.recent) >= self._prune_at:
            owners = {lane.owner for lane in self._stats.lanes()}
            self.recent = {o: recent for o, recent in self.recent.items() if o in owners}
            self._growing = {o: growing for o, growing in self._growing.items() if o in owners}
            self._prune_at = 2 * max(len(owners), 50)
