"""The two things that a group stores: a worker's delta, and the leader's checkpoint of them all."""

import sys
from dataclasses import dataclass, field

import numpy as np

from streampca.core import storage
from streampca.core.covariance import Covariance
from streampca.core.learner import Learner
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.core.summary import Summary, summary_kind
from streampca.kafka.chunks import Value
from streampca.kafka.client import ClusterError
from streampca.kafka.job import Job
from streampca.monitor.monitor import Monitor

Offsets = dict[int, int]


def _offsets(stored: State) -> Offsets:
    return {int(partition): int(offset) for partition, offset in stored.items()}


@dataclass
class Delta:
    """What one worker learned from the records between `starts` and `stops`."""

    starts: Offsets
    stops: Offsets
    rows: int
    summary: Summary | None
    imputed: Covariance | None
    quantiles: list[float]  # of blocks of scores, for the limit
    shift: Array | None  # the latest rows of an episode that has lasted long enough to be accepted
    awaited: bool = False  # whether its worker waits for the next checkpoint

    def dumps(self) -> bytes:
        summaries = {
            "summary": self.summary and self.summary.state(),
            "imputed": self.imputed and self.imputed.state(),
        }
        return storage.dumps(vars(self) | summaries | {"quantiles": np.array(self.quantiles)})

    @classmethod
    def loads(cls, data: bytes, name: str, learner: Learner) -> "Delta":
        options, width = learner.options, learner.width

        def restore(state: State) -> Delta:
            kind, shifted = summary_kind(options, width), state["shift"] is not None
            return cls(
                starts=_offsets(state["starts"]),
                stops=_offsets(state["stops"]),
                rows=storage.count(state, "rows"),
                summary=state["summary"] and kind.restore(state["summary"], options, width),
                imputed=state["imputed"] and Covariance.restore(state["imputed"], options, width),
                quantiles=storage.array(state, "quantiles", None, least=0).tolist(),
                shift=storage.array(state, "shift", None, width, holes=True) if shifted else None,
                awaited=bool(state.get("awaited")),
            )

        return storage.loads(data, name, restore)


@dataclass
class Checkpoint:
    """Until it is `final` the leader alone learns, and workers emit only what it has `sampled`."""

    starts: Offsets  # where the group began
    sampled: Offsets  # how far the leader read for the warm-up
    covered: Offsets  # how far the model has learned
    names: list[str] = field(default_factory=list)
    monitor: Monitor | None = None
    final: bool = False
    resume: int = 0  # in the deltas: the start of the oldest that is not whole yet
    folded: int = 0  # in the deltas: past the end of the last one taken in
    source_id: str | None = None  # of the topic that the offsets are in, where that was stored

    def dumps(self, job: Job) -> bytes:
        model = self.monitor.state() if self.monitor else {"monitor": None}
        return storage.dumps(vars(self) | model | {"settings": job.identity()})

    @classmethod
    def loads(cls, data: bytes, job: Job) -> "Checkpoint":
        topic = job.topic("checkpoint")
        state, settings = storage.loads(data, topic, lambda state: (state, dict(state["settings"])))
        job.check(settings)
        with storage.checking(topic):
            return cls(
                starts=_offsets(state["starts"]),
                sampled=_offsets(state["sampled"]),
                covered=_offsets(state["covered"]),
                names=list(state["names"]),
                monitor=job.restore_monitor(state) if state["monitor"] else None,
                final=bool(state["final"]),
                resume=storage.count(state, "resume"),
                folded=storage.count(state, "folded") if "folded" in state else sys.maxsize,
                source_id=state.get("source_id"),
            )

    def fold(self, value: Value, job: Job) -> Delta | None:
        """Takes in the next delta of the log. None if it was taken in before."""
        assert self.monitor
        baseline = self.monitor.baseline
        delta = Delta.loads(value.data, job.topic("deltas"), baseline.learner)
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
        if delta.summary:
            baseline.add_imputed(delta.imputed, delta.rows)
            baseline.learner.fold(delta.summary, delta.rows)
        baseline.observe(delta.quantiles)
        return delta
