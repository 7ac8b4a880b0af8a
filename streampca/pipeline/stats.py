"""What a running pipeline knows of itself. It writes; the metrics and the live page only read."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol, TypeAlias

from streampca.core.histogram import Histogram
from streampca.monitor.scores import Tally
from streampca.monitor.tracker import Tracker
from streampca.monitor.trainer import LocalTrainer
from streampca.pipeline.board import Board
from streampca.pipeline.events import Event
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.reasons import Reasons

log = logging.getLogger("streampca")

LOG_SECONDS = 10
STUCK_SECONDS = 60

# How far the episodes of a Kafka group's other workers are known.
GroupState: TypeAlias = Literal["none", "reading", "known", "unreadable"]


class Viewer(Protocol):
    """What gathers the live page's history. There is one only while the page is served."""

    def write(self, outputs: Outputs) -> None: ...

    def post(self, events: Iterable[Event]) -> None:
        """Takes this process's own events."""

    def hear(self, value: bytes, seconds: float) -> None:
        """Takes an event of any worker in the group, as JSON, and when it was written."""

    def set_group(self, state: GroupState) -> None: ...


class Stats:
    """It is also the last sink of every batch, which it counts."""

    def __init__(self, title: str = "", note: str = "") -> None:
        self.title = title
        self.note = note
        self.outcomes = {"emitted": 0, "rejected": 0, "skipped": 0}
        self.reasons = Reasons()
        self.board = Board()
        self.holes = 0
        self.retries = 0
        self.batch_seconds = Histogram()
        self.latency_seconds = Histogram()
        self.lag: int | None = None
        self.ready = False
        self.beat = time.monotonic()
        self.tally = Tally()
        self.trainer: LocalTrainer | None = None  # of the model in use, if there is just one
        self.solve_seconds: Histogram | None = None  # where this process does not solve its monitor
        self.lanes: Callable[[], list[Lane]] = list
        # A monitor inside an application has a tracker and no lane, so it replaces this.
        self.trackers: Callable[[], list[Tracker]] = self._trackers_of_lanes
        self.viewer: Viewer | None = None
        self._logged = time.monotonic(), 0

    def _trackers_of_lanes(self) -> list[Tracker]:
        return [lane.stream.tracker for lane in self.lanes()]

    def write(self, outputs: Outputs) -> None:
        emitted, rejected, skipped, holes = outputs.counts
        self.outcomes["emitted"] += emitted
        self.outcomes["rejected"] += rejected
        self.outcomes["skipped"] += skipped
        self.holes += holes
        self.reasons.add(outputs.rejects)
        if self.viewer:
            self.viewer.write(outputs)
        self.post(outputs.events)

    def post(self, events: Sequence[Event]) -> None:
        self.board.post(events)
        if self.viewer and events:
            self.viewer.post(events)

    def time_delivery(self, outputs: Outputs) -> None:
        """From its records' timestamps to now, on a sample of them."""
        count = outputs.counts.emitted
        records = outputs.inputs.envelopes
        stamps = records.timestamps[:: len(records) // 16 + 1][:count] if records else []
        for stamp in stamps:
            self.latency_seconds.observe(max(time.time() - stamp / 1000, 0), count // len(stamps))

    def pulse(self) -> None:
        """On every turn of the loop: shows that it turns, and now and then logs how it goes."""
        self.beat, (then, before) = time.monotonic(), self._logged
        if self.beat - then >= LOG_SECONDS and (done := sum(self.outcomes.values())) > before:
            lag = "" if self.lag is None else f", lag {self.lag:,}"
            log.info(f"{self.totals()}; {(done - before) / (self.beat - then):,.0f} a second{lag}")
            self._logged = self.beat, done

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self.beat > STUCK_SECONDS

    def totals(self) -> str:
        counts = {**self.outcomes, "holes": self.holes}
        if self.tally.rows:
            counts["alarms"] = self.tally.alarms
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())
