"""What a group shares: each worker's deltas, and the leader's checkpoint of them all."""

from dataclasses import dataclass, field

import msgspec

from streampca.core import storage
from streampca.core.columns import ColumnChange
from streampca.core.schedule import Phase
from streampca.core.stored import check_width
from streampca.kafka import stored
from streampca.kafka.chunks import Value
from streampca.kafka.client import ClusterError
from streampca.kafka.job import Job
from streampca.kafka.stored import Offsets as Offsets
from streampca.monitor.scores import Tally
from streampca.monitor.sums import Sums
from streampca.pipeline.changes import Change, Kind
from streampca.pipeline.lane import Lane
from streampca.pipeline.roster import RETIRING_ROWS
from streampca.pipeline.schema import Schema


@dataclass
class Delta:
    """What one worker learned from the records between `starts` and `stops`."""

    sums: Sums
    names: tuple[str, ...]  # the features that were summed
    counters: frozenset[str]  # those among them that were summed as rates
    starts: Offsets = field(default_factory=dict)
    stops: Offsets = field(default_factory=dict)
    wishes: dict[str, Kind] = field(default_factory=dict)  # the changes that its rows call for
    absent: tuple[str, ...] = ()  # the features that none of its latest rows had
    awaited: bool = False  # whether its worker waits for the next checkpoint

    def follow(self, lane: Lane) -> None:
        """Takes up the columns of the group's model, which may have changed."""
        names = lane.features
        renewed = self.counters ^ lane.counters
        if names != self.names or not renewed.isdisjoint(names):
            self.sums.change_columns(ColumnChange.by_name(self.names, names, renewed))
        self.names = names
        self.counters = lane.counters

    def dumps(self) -> bytes:
        own = {
            "starts": self.starts,
            "stops": self.stops,
            "awaited": self.awaited,
            "names": self.names,
            "counters": sorted(self.counters),
            "wishes": list(self.wishes.items()),
            "absent": self.absent,
        }
        return storage.dumps(self.sums.state() | own)

    @classmethod
    def loads(cls, data: bytes, name: str, lane: Lane) -> "Delta":
        """In the columns of the group's model."""
        model = lane.model

        def build(state: stored.Delta) -> Delta:
            names = state.names or lane.features
            width = model.learner.width - len(model.names) + len(names)
            check_width(state, width)
            sums = Sums.restore(state, model.options, width)
            places = state.starts, state.stops
            wishes = dict(state.wishes)
            return cls(sums, names, state.counters, *places, wishes, state.absent, state.awaited)

        delta = storage.loads(data, name, stored.Delta, build)
        delta.follow(lane)
        return delta


@dataclass
class Checkpoint:
    """While the group warms up the leader alone learns, and workers emit only what it sampled."""

    starts: Offsets  # where the group began
    sampled: Offsets  # how far the leader read for the warm-up
    covered: Offsets  # how far the model has learned
    schema: Schema | None = None
    lane: Lane | None = None  # with the shared model, if the group has one
    phase: Phase = Phase.WARMING_UP
    resume: int = 0  # in the deltas: the start of the oldest that is not whole yet
    folded: int = 0  # in the deltas: past the end of the last one taken in
    source_id: str | None = None  # of the topic that the offsets are in, where that was stored
    absent_rows: dict[str, int] = field(default_factory=dict)  # for each feature that has gone

    def dumps(self, job: Job) -> bytes:
        own = {
            "settings": msgspec.to_builtins(job.identity()),
            "starts": self.starts,
            "sampled": self.sampled,
            "covered": self.covered,
            "final": self.phase is Phase.LIVE,
            "resume": self.resume,
            "folded": self.folded,
            "source_id": self.source_id,
            "schema": msgspec.to_builtins(self.schema),
            "absent_rows": self.absent_rows,
        }
        return storage.dumps((self.lane.state() if self.lane else {}) | own)

    @classmethod
    def loads(cls, data: bytes, job: Job) -> "Checkpoint":
        topic = job.topic("checkpoint")
        state = storage.loads(data, topic, stored.Checkpoint, lambda state: state)
        job.check(state.settings)
        schema = state.reading and state.reading.ignoring(job.settings.ignore)
        lane = None
        if schema and state.model and job.shares_a_basis(schema):
            with storage.checking(topic):
                parts = job.restored(state), state.stages, schema, Tally()
                lane = job.blueprint.wrapped(*parts, same_input=True)
        return cls(
            state.starts,
            state.sampled,
            state.covered,
            schema,
            lane,
            Phase.LIVE if state.final else Phase.WARMING_UP,
            state.resume,
            state.folded,
            state.source_id,
            state.absent_rows,
        )

    def fold(self, value: Value, job: Job) -> Delta | None:
        """Takes in the next delta of the log. None if it was taken in before."""
        assert self.lane
        delta = Delta.loads(value.data, job.topic("deltas"), self.lane)
        # Neither sign is enough alone: a source or a deltas topic made anew uses its offsets again.
        covered_already = all(stop <= self.covered.get(p, 0) for p, stop in delta.stops.items())
        if covered_already and value.offset < self.folded:
            return None
        for partition, start in delta.starts.items():
            covered = self.covered.get(partition, start)
            if start != covered and not job.settings.accept_gaps:
                raise ClusterError(
                    f"the model has learned partition {partition} up to offset {covered} and the "
                    f"next delta starts at {start}: {job.topic('deltas')} has lost records, or the "
                    "group's offsets were moved. Give --accept-gaps to go on"
                )
        self.covered |= delta.stops
        self.folded = value.offset + 1
        self.lane.stream.trainer.fold(delta.sums)
        if delta.sums.rows:
            self.absent_rows = {
                n: self.absent_rows.get(n, 0) + delta.sums.rows for n in delta.absent
            }
        return delta

    def granted(self, delta: Delta) -> list[Change]:
        """A feature is retired only if no other worker has had it lately."""
        return [
            Change(0, name, kind)
            for name, kind in delta.wishes.items()
            if kind != "retire" or self.absent_rows.get(name, 0) >= RETIRING_ROWS / 2
        ]
