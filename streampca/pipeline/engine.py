"""The one engine behind files, pipes and Kafka: batches in, outputs out, a lane for each key."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array
from streampca.pipeline.batch import Batch, Inputs
from streampca.pipeline.clock import StreamClock
from streampca.pipeline.events import Event, Ruling, owner_of
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs, Scored, Sink
from streampca.pipeline.schema import Schema
from streampca.pipeline.settings import Settings

log = logging.getLogger("streampca")

# The lane of an input without keys. In a fleet, of records without one, and of keys past the limit.
OTHERS = "others"
MAX_KEY_LENGTH = 1000
# Until a lane knows its patience, a silence is this many of the usual steps among its next rows.
LONG_STEPS = 5
CADENCE_ROWS = 1000
MAX_FLEET_BYTES = 2**32
MAX_PARTITION_BYTES = 2**29

T = TypeVar("T")
NewLane = Callable[[str, Schema], Lane]  # from the lane's name; it may refuse with a DataError


def lane_name(key: str | None) -> str:
    """What a key's lane is held and stored under, whatever text or bytes the key is."""
    if key is None:
        return OTHERS
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]


def pump(batches: Iterable[T], step: Callable[[T], Outputs | None], sinks: Sequence[Sink]) -> None:
    """The batch loop of every command. A step gives None if it has nothing to say."""
    for batch in batches:
        outputs = step(batch)
        if outputs is not None:
            for sink in sinks:
                sink.write(outputs)


class Engine:
    """Holds the lanes by name. `changed` has the names that changed, or went, since a store."""

    def __init__(self, new_lane: NewLane, settings: Settings, where: str = "") -> None:
        self.lanes: dict[str, Lane] = {}
        self.changed: set[str] = set()
        self.clock = StreamClock()
        self._new_lane = new_lane
        self._settings = settings
        self._where = where  # names an input without keys in the log
        self._due = -math.inf  # no lane has anything to do before this stream time

    def step(self, batch: Batch) -> Outputs:
        if batch.keys is not None:
            parts = self._by_key(batch)
        else:
            parts = self._feed(None, batch.take(slice(None))) if len(batch) else []
        return Outputs.of(batch, parts)

    def settle(self, inputs: Inputs, ended: bool) -> Outputs:
        """Closes the open rows that are ready, or all of them if the source has `ended`."""
        parts = []
        for name, lane in self.lanes.items():
            closed = lane.finish(inputs) if ended else lane.settle(inputs)
            self.changed.update([name] * bool(closed))
            parts += closed
        return Outputs.of(Batch.empty(inputs), parts)

    def judge(self, rulings: Iterable[Ruling], inputs: Inputs) -> Outputs:
        """Follows the verdicts that are news to a lane here."""
        names = {lane.owner: name for name, lane in self.lanes.items()}
        parts = []
        for ruling in rulings:
            name = names.get(owner_of(ruling.episode))
            if name and self.lanes[name].judge(ruling):
                self.changed.add(name)
                parts += self.lanes[name].events(inputs)
        return Outputs.of(Batch.empty(inputs), parts)

    def keep(self, name: str, lane: Lane) -> Lane:
        self._label(lane, lane.key)
        self.lanes[name] = lane
        self._due = -math.inf
        return lane

    def _label(self, lane: Lane, key: str | None) -> None:
        lane.key = key
        lane.owner = key or self._where.replace(" ", "-")
        lane.stream.tracker.episodes.where = key or self._where

    def ongoing(self) -> list[Event]:
        return [event for lane in self.lanes.values() for event in lane.ongoing()]

    def _feed(self, key: str | None, batch: Batch) -> list[Scored]:
        try:
            name = self._name(key, batch.inputs.schema)
        except DataError as error:
            assert batch.places is not None
            return [Scored(batch.without(dict.fromkeys(batch.places.tolist(), str(error))))]
        self.changed.add(name)
        lane = self.lanes[name]
        if key is None or name != OTHERS:
            if key is not None and lane.key is None:
                self._label(lane, _shown(key))
            return lane.step(batch)
        return [part._replace(key=_shown(key), overflow=True) for part in lane.step(batch)]

    def _name(self, key: str | None, schema: Schema) -> str:
        """The name of the lane for this key, which is made if need be."""
        name = lane_name(key)
        if name not in self.lanes and key is not None and not self._has_room():
            if schema.series:  # several keys' readings must not be assembled into one row
                raise DataError(f"its key is past the limit of {len(self.lanes):,}: see --max-keys")
            name = OTHERS
            if name not in self.lanes:
                owner = self._where or "the input"
                count = len(self.lanes)
                log.warning(
                    f"{owner} has {count:,} keys: further ones share a monitor (--max-keys)"
                )
        if name not in self.lanes:
            self.keep(name, self._new_lane(name, schema))
        return name

    def _has_room(self) -> bool:
        """There are at most --max-keys, and fewer if they could outgrow the limit of memory."""
        count = len(self.lanes) - (OTHERS in self.lanes)
        most_bytes = MAX_PARTITION_BYTES if self._settings.per_key else MAX_FLEET_BYTES
        size = next((lane.stream.most_bytes for lane in self.lanes.values()), 0)
        return count < max(self._settings.max_keys, 1) and (count + 1) * size <= most_bytes

    # Keys in stream time

    def _by_key(self, batch: Batch) -> list[Scored]:
        assert batch.keys is not None
        assert batch.places is not None
        now = None
        if batch.times is not None and len(batch):
            now = self.clock.advance(batch.times, batch.keys)
        ends: dict[str, list[int]] = {}
        for place, key in batch.tombstones:
            ends.setdefault(key, []).append(place)
        parts = []
        for key, rows in batch.keys.groups():
            for place in ends.pop(key, ()):
                before = int(batch.places[rows].searchsorted(place))
                parts += self._in_time(key, batch, rows[:before], now)
                parts += self._drop(lane_name(key), batch.inputs)
                rows = rows[before:]
            parts += self._in_time(key, batch, rows, now)
        for key in ends:
            parts += self._drop(lane_name(key), batch.inputs)
        if self.clock.now > self._due:
            parts += self._wait_for_all(batch.inputs)
        return parts

    def _in_time(
        self, key: str | None, batch: Batch, rows: Array, now: Array | None
    ) -> list[Scored]:
        """Feeds one key's rows, and tells its lane of each silence between them."""
        if now is None or batch.times is None or not len(rows):
            return self._feed(key, batch.take(rows)) if len(rows) else []
        name = lane_name(key)
        reached = now[rows]
        times = batch.times[rows]
        seen_at = np.fmax(reached, times)
        parts = []
        start = 0
        while start < len(rows):
            parts += self._wait(name, reached.item(start), batch.inputs)
            stop = len(rows)
            if stop - start > 1:
                silences = reached[start + 1 :] - seen_at[start:-1]
                stop = start + self._unbroken(self.lanes.get(name), silences, times[start:])
            parts += self._feed(key, batch.take(rows[start:stop]))
            if lane := self.lanes.get(name):
                lane.seen_at = seen_at.item(stop - 1)
                self._due = min(self._due, self._due_time(lane))
            start = stop
        return parts

    def _unbroken(self, lane: Lane | None, silences: Array, times: Array) -> int:
        """How many rows go by before one that ends a silence which the lane may have to hear of."""
        patience = lane.patience if lane else math.inf
        if patience == math.inf:  # it may be known by then
            steps = np.diff(times[:CADENCE_ROWS])
            steps = steps[steps > 0]
            patience = LONG_STEPS * float(np.median(steps)) if len(steps) else patience
        long = np.flatnonzero(silences > min(patience, self._settings.key_ttl))
        return int(long[0]) + 1 if len(long) else len(times)

    def _due_time(self, lane: Lane) -> float:
        """NaN, which nothing is later than, for a lane that has had no timed record."""
        return lane.seen_at + min(lane.patience, self._settings.key_ttl)

    def _wait(self, name: str, now: float, inputs: Inputs) -> list[Scored]:
        lane = self.lanes.get(name)
        if not (lane and now > self._due_time(lane) > -math.inf):
            return []
        # When the whole input stops, no one key is to blame, and each needs time to come back.
        silence = now - lane.seen_at
        witnessed = silence - self.clock.longest_step(lane.seen_at, now)
        silence = min(silence, 2 * witnessed)
        if silence > self._settings.key_ttl:
            return self._drop(name, inputs)
        if silence <= lane.patience:
            return []
        self.changed.add(name)
        return lane.wait(silence, inputs)

    def _wait_for_all(self, inputs: Inputs) -> list[Scored]:
        parts = []
        for name, lane in list(self.lanes.items()):
            if not math.isfinite(lane.seen_at):  # as for one that was stored before it had times
                lane.seen_at = self.clock.now
            parts += self._wait(name, self.clock.now, inputs)
        self._due = min(map(self._due_time, self.lanes.values()), default=math.inf)
        return parts

    def _drop(self, name: str, inputs: Inputs) -> list[Scored]:
        lane = self.lanes.pop(name, None)
        if not lane:
            return []
        self.changed.add(name)
        parts = lane.finish(inputs)
        lane.stream.tracker.end()
        return parts + lane.events(inputs)


def _shown(key: str) -> str:
    """A key as text that can be written anywhere. A Kafka message's key may be any bytes."""
    return key[:MAX_KEY_LENGTH].encode(errors="surrogateescape").decode(errors="backslashreplace")
