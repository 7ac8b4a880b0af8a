"""What a running pipeline knows of itself. It writes; the metrics and the live page only read."""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.core.histogram import Histogram
from streampca.core.rows import Array
from streampca.monitor.episodes import Episode
from streampca.monitor.scores import Scores, Tally
from streampca.monitor.tracker import Tracker
from streampca.monitor.trainer import LocalTrainer
from streampca.pipeline.board import Board
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.reasons import Reasons

log = logging.getLogger("streampca")

LOG_SECONDS = 10
STUCK_SECONDS = 60
TRACE_SECONDS = 0.2
TRACE_LENGTH = 900
POINTS_A_TRACE = 8


class Trace(NamedTuple):
    """The rows of a short span of time, reduced to a few for the live page."""

    time: float
    rows: int  # since the start
    typical: float
    highest: float
    lag: int | None
    drift: float
    points: Array  # rows of the anomaly figure and up to three scores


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
        self.trackers: Callable[[], list[Tracker]] = list
        self.traces: deque[Trace] = deque(maxlen=TRACE_LENGTH)
        self._logged = time.monotonic(), 0

    def write(self, outputs: Outputs) -> None:
        emitted, rejected, skipped, holes = outputs.counts
        self.outcomes["emitted"] += emitted
        self.outcomes["rejected"] += rejected
        self.outcomes["skipped"] += skipped
        self.holes += holes
        self.reasons.add(outputs.rejects)
        self.board.post(outputs.events)
        if len(outputs):
            self.trace(outputs.scores)

    def time_delivery(self, outputs: Outputs) -> None:
        """From its records' timestamps to now, on a sample of them."""
        count = outputs.counts.emitted
        records = outputs.inputs.envelopes
        stamps = records.timestamps[:: len(records) // 16 + 1][:count] if records else []
        for stamp in stamps:
            self.latency_seconds.observe(max(time.time() - stamp / 1000, 0), count // len(stamps))

    def trace(self, result: Scores) -> None:
        now, top = time.time(), int(result.anomaly.argmax())
        last = self.traces[-1] if self.traces else None
        recent = last if last and now - last.time < TRACE_SECONDS else None
        if recent and result.anomaly[top] <= max(recent.highest, 1):
            return
        picked = sorted(
            {top, *range(0, len(result.alarm), -(-len(result.alarm) // POINTS_A_TRACE))}
        )
        points = np.column_stack([result.anomaly[picked], result.scores[picked, :3]])
        if recent:  # so that no spike is lost between two traces
            self.traces.pop()
        typical = float(np.sort(points[:, 0])[(len(points) - 1) // 2])
        highest = float(result.anomaly[top])
        drift = self.trainer.drift() if self.trainer else 0.0
        when = recent.time if recent else now
        self.traces.append(Trace(when, self.tally.rows, typical, highest, self.lag, drift, points))

    def episodes(self) -> list[tuple[str, Episode]]:
        """Each with its partition or key."""
        return [(t.episodes.where, e) for t in self.trackers() for e in list(t.episodes.recent)]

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
