"""A worker's side of the shared basis: it scores on the published model and learns into a delta."""

import sys
from collections.abc import Iterable

import numpy as np

from streampca.core import storage
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.schedule import Phase, Schedule
from streampca.core.storage import State
from streampca.kafka import stored
from streampca.kafka.chunks import chunked
from streampca.kafka.client import Cluster, Messages
from streampca.kafka.engines import Engines
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits
from streampca.kafka.staleness import Staleness
from streampca.kafka.state import Checkpoint, Delta, Offsets
from streampca.monitor.policy import SETS_THE_LIMIT
from streampca.monitor.reference import Reference
from streampca.monitor.shifts import Shift
from streampca.monitor.stream import Stream
from streampca.monitor.sums import Sums
from streampca.monitor.tracker import Tracker, Update
from streampca.pipeline.batch import Batch, Records
from streampca.pipeline.changes import Change
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.roster import FIRST_RECORDS
from streampca.pipeline.schema import Schema
from streampca.pipeline.stats import Stats

AWAIT_SECONDS = 1.0
FEWEST_ROUND_RECORDS = 500


class DeltaTrainer:
    """The trainer of all a worker's lanes. Its references are the leader's, as last read."""

    rows_until_refresh = None
    limit_moves = False

    def __init__(self, group: Lane) -> None:
        self.group = group
        self.phase = Phase.LIVE  # of the rows at hand; the leader has learned the warm-up's
        self.delta = self._empty_delta()

    def _empty_delta(self) -> Delta:
        names = self.group.features
        return Delta(Sums(self.model.options), names, self.group.counters)

    def take_delta(self) -> Delta:
        delta = self.delta
        self.delta = self._empty_delta()
        return delta

    def adopt(self, group: Lane) -> None:
        self.group = group
        self.delta.follow(group)

    @property
    def model(self) -> Model:
        return self.group.model

    def reference(self) -> Reference:
        return self.group.stream.trainer.reference()

    def warm_up(self, rows: Array) -> Reference:
        return self.reference().warming_up()

    def learn(self, update: Update) -> None:
        self.delta.sums.add(self.reference(), update)

    def accept(self, shift: Shift, for_good: bool = False) -> bool:
        """A delta holds one shift, so another must wait for the next, unless a person asks."""
        if for_good:
            self.confirm()
        elif self.delta.sums.shift is not None:
            return False
        self.delta.sums.shift = shift
        return True

    def revert(self, remember: bool = True) -> bool:
        self.delta.sums.gone_back = True
        if not remember:
            self.delta.sums.orders.add("undo")
        return True

    def confirm(self) -> None:
        self.delta.sums.orders.add("confirm")

    def disown(self) -> None:
        self.delta.sums.orders.add("disown")

    def allow(self, offset: Array) -> None:
        self.delta.sums.offsets.append(offset)


class SharedLane(Lane):
    """One partition's order of rows. It asks the leader to change the model's columns."""

    def __init__(self, trainer: DeltaTrainer, job: Job, schema: Schema, stats: Stats) -> None:
        stream = Stream(Tracker(job.blueprint.template.policy, stats.tally), trainer)
        super().__init__(stream, schema, job.settings, job.blueprint.news)
        self._trainer = trainer

    def _vouched(self) -> int:
        return FIRST_RECORDS  # by the leader's warm-up

    def _prepare(self, batch: Batch) -> None:
        self.counters = self._trainer.group.counters

    def apply(self, changes: Iterable[Change]) -> None:
        self._trainer.delta.wishes.update((name, kind) for _, name, kind in changes)

    def state(self) -> State:
        tracker = self.stream.tracker
        own = {"names": tracker.names, "policy": tracker.policy.state(), "tracker": tracker.state()}
        return own | {"stages": self._stages()}


class SharedEngines(Engines):
    """Smoothing and episodes follow each partition's own order."""

    def __init__(
        self,
        job: Job,
        cluster: Cluster,
        checkpoint: Checkpoint,
        sink: Limits,
        stats: Stats,
        worker: str,
    ) -> None:
        super().__init__(job, cluster, checkpoint, sink, stats)
        assert checkpoint.lane
        self._worker = worker
        self._trainer = DeltaTrainer(checkpoint.lane)
        self._staleness = Staleness(job.settings.refresh_seconds)
        self._awaits_until = 0.0
        self.adopt(checkpoint)

    def _new_lane(self, name: str, schema: Schema) -> Lane:
        return SharedLane(self._trainer, self.job, schema, self.stats)

    def _stored_lane(self, value: bytes, schema: Schema) -> Lane:
        def build(state: stored.SharedLane) -> Lane:
            lane = self._new_lane("", schema)
            tracker = lane.stream.tracker
            tracker.restore(state.tracker, state.names)
            if any(getattr(state.policy, n) != getattr(tracker.policy, n) for n in SETS_THE_LIMIT):
                tracker.forget_scores()
            lane.restore(state.stages, same_input=True)
            return lane

        return storage.loads(value, self._topic, stored.SharedLane, build)

    def adopt(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.lane
        if checkpoint.lane.model.names != self._trainer.model.names:
            self.decoder = self._new_decoder(checkpoint)
        self._trainer.adopt(checkpoint.lane)
        self.stats.trainer = checkpoint.lane.stream.trainer
        self._staleness.reset(self._schedule.period)
        self._awaits_until = 0.0

    @property
    def _schedule(self) -> Schedule:
        return self._trainer.model.learner.schedule

    @property
    def _learns(self) -> bool:
        return self.job.blueprint.template.policy.learn != "none"

    @property
    def round_records(self) -> int:
        """Few while the model knows little, and none while the next one is awaited."""
        if not self._learns:
            return sys.maxsize
        if self.job.clock() < self._awaits_until:
            return 0
        bounds = [max(self._trainer.model.n_samples, FEWEST_ROUND_RECORDS), self._staleness.room]
        if self._staleness.slow:  # so that a shift is accepted at the row at which it would be live
            trackers = (lane.stream.tracker for lane in self.lanes())
            bounds += [tracker.rows_until_acceptance for tracker in trackers if tracker.withholding]
        return min(bounds)

    def step(self, partition: int, records: Records, learn: bool) -> Outputs:
        """The records that are not to be learned were the leader's, in the warm-up."""
        batch = self.decoder.decode(records)
        self.job.blueprint.news.tell_of_late(batch)
        self._trainer.phase = Phase.LIVE if learn else Phase.WARMING_UP
        if learn and self._learns and len(batch):
            times = records.seconds() if batch.times is None else batch.times
            if len(times := times[~np.isnan(times)]):
                self._staleness.see(partition, times)
        if not learn:  # no learned position will cover these rows, so their count is stored now
            self.pace.hurry()
        return self.engines[partition].step(batch)

    @property
    def is_due(self) -> bool:
        known = self._trainer.model.n_samples
        doubled = self._schedule.is_overdue(known, known + self._trainer.delta.sums.rows)
        return self.pace.ready or doubled or self._needs_a_new_model

    @property
    def _needs_a_new_model(self) -> bool:
        delta = self._trainer.delta
        joins = any(kind != "retire" for kind in delta.wishes.values())
        return self._staleness.stale or delta.sums.asks or joins

    def _messages(self, starts: Offsets, stops: Offsets) -> list[Messages]:
        lanes = [lane for p in starts for lane in self.engines[p].lanes.values()]
        messages = super()._messages(starts, stops)
        if not (starts or self._trainer.delta.sums.asks):
            return messages
        awaited = self._needs_a_new_model
        if awaited:
            self._awaits_until = self.job.clock() + AWAIT_SECONDS
            self._staleness.reset(self._schedule.period)
        delta = self._trainer.take_delta()
        delta.starts = starts
        delta.stops = stops
        delta.awaited = awaited
        absent = [lane.absent_features for lane in lanes]
        delta.absent = tuple(name for name in delta.names if all(name in each for each in absent))
        return [*messages, chunked(self.job.topic("deltas"), self._worker, delta.dumps())]
