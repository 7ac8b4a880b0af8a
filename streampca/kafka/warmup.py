"""The leader's first work: it samples every partition for the features and the warm-up rows."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from streampca.core.schedule import Phase
from streampca.kafka.client import PATIENT_SECONDS, Cluster, RetriableError
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits
from streampca.kafka.state import Checkpoint, Offsets
from streampca.monitor.scores import Tally
from streampca.pipeline.announce import announce
from streampca.pipeline.batch import Records
from streampca.pipeline.engine import OTHERS
from streampca.pipeline.gather import SAMPLE_RECORDS, Gathering
from streampca.pipeline.lane import Lane
from streampca.pipeline.schema import Schema

LOOK_SECONDS = 0.1


class _Part(NamedTuple):
    records: Records
    stop: int  # the offset after them


def shares(total: int, offered: dict[int, int]) -> dict[int, int]:
    """`total` cut evenly. What a short partition cannot give is asked of the longer ones."""
    taken = {}
    for done, partition in enumerate(sorted(offered, key=offered.__getitem__)):
        taken[partition] = min(offered[partition], math.ceil(total / (len(offered) - done)))
        total -= taken[partition]
    return taken


class Sampler:
    """Reads the source with a consumer of its own, outside the group."""

    def __init__(self, job: Job, cluster: Cluster, schema: Schema | None) -> None:
        self.job = job
        self.cluster = cluster
        self.consumer = cluster.consumer(job.source, job.name)
        sink = Limits.of(cluster, job.sink)  # so that it learns no record that a worker rejects
        self.decoder = RecordDecoder(job.blueprint.selection(schema), job.properties, sink)
        self.next_look = 0.0
        self.gathering = Gathering(job.clock)

    def advance(self, checkpoint: Checkpoint) -> bool:
        """Takes in what has arrived, if it is time to, and says whether the checkpoint changed."""
        ends = self._gathered(checkpoint)
        if not ends:
            return False
        sample = self._read(checkpoint.sampled, ends)
        if not checkpoint.schema:
            self.decoder.settle(Records.joined(part.records for part in sample.values()))
            if self.decoder.selection.names:
                if not self._may_start(checkpoint):
                    return False
                self._start(checkpoint)
        if not checkpoint.schema:  # nothing numeric: the workers reject all of these
            checkpoint.sampled |= {partition: part.stop for partition, part in sample.items()}
        elif checkpoint.lane and checkpoint.phase is Phase.WARMING_UP:
            self._learn(checkpoint, checkpoint.lane, sample)
        checkpoint.covered = dict(checkpoint.sampled)
        return True

    def _gathered(self, checkpoint: Checkpoint) -> Offsets:
        """The ends of partitions with more to sample, once that is enough or has waited enough."""
        source = self.job.source
        now = self.job.clock()
        if now < self.next_look:
            return {}
        self.next_look = now + LOOK_SECONDS
        partitions = range(self.cluster.partitions(source))
        for partition, first in self.cluster.offsets(source, partitions, "start").items():
            checkpoint.sampled[partition] = max(checkpoint.sampled.get(partition, 0), first)
        stable = self.cluster.offsets(source, partitions, "stable")
        ends = {p: end for p, end in stable.items() if end > checkpoint.sampled[p]}
        waiting = sum(end - checkpoint.sampled[p] for p, end in ends.items())
        if not (self.job.settings.until_end or self.gathering.is_over(waiting)):
            return {}
        self.gathering = Gathering(self.job.clock)
        return ends

    def _read(self, starts: Offsets, ends: Offsets) -> dict[int, _Part]:
        """The next records of these partitions, a share from each."""
        wanted = shares(SAMPLE_RECORDS, {p: end - starts[p] for p, end in ends.items()})
        found = {p: _Part(Records.joined([]), starts[p]) for p in ends if wanted[p]}
        self.consumer.seek({p: part.stop for p, part in found.items()})
        deadline = self.job.clock() + PATIENT_SECONDS
        while short := [
            p for p, (got, at) in found.items() if len(got) < wanted[p] and at < ends[p]
        ]:
            if self.job.clock() > deadline:
                raise RetriableError(f"partition {short[0]} of {self.job.source} cannot be read")
            polled = self.consumer.poll(0.01, SAMPLE_RECORDS).by_partition()
            positions = self.consumer.positions()
            for p in short:
                got = Records.joined(filter(None, [found[p].records, polled.get(p)]))
                over = len(got) > wanted[p]
                stop = got.offsets[wanted[p]] if over else positions.get(p, found[p].stop)
                found[p] = _Part(got[: wanted[p]], stop)
        return found

    def _may_start(self, checkpoint: Checkpoint) -> bool:
        """One worker can take over every partition only once the others have nothing to commit."""
        starts = checkpoint.starts
        rejected = {p: end for p, end in checkpoint.sampled.items() if end > starts.get(p, 0)}
        if not (rejected and self.job.has_one_reader(self.decoder.selection.schema)):
            return True
        firsts = self.cluster.offsets(self.job.source, rejected, "start")
        done = firsts | {
            p: commit.offset for p, commit in self.consumer.committed(rejected).items()
        }
        return all(done[partition] >= end for partition, end in rejected.items())

    def _start(self, checkpoint: Checkpoint) -> None:
        blueprint = self.job.blueprint
        schema = checkpoint.schema = self.decoder.selection.schema
        announce(schema, blueprint.settings, blueprint.template.model.options.standardize, True)
        checkpoint.phase = Phase.LIVE
        if self.job.shares_a_basis(schema):
            checkpoint.lane = blueprint.lane(OTHERS, schema, Tally())
            checkpoint.lane.start(schema.fields)
            checkpoint.lane.stream.resume()
            checkpoint.phase = checkpoint.lane.stream.trainer.phase

    def _learn(self, checkpoint: Checkpoint, lane: Lane, sample: dict[int, _Part]) -> None:
        """Takes an even share of the warm-up's rows from each partition."""
        trainer = lane.stream.trainer
        good = {p: self._row_offsets(part.records) for p, part in sample.items()}
        offered = {p: len(offsets) for p, offsets in good.items()}
        taken = []
        for p, share in shares(trainer.rows_until_refresh or 0, offered).items():
            records, stop = sample[p]
            # A message that holds several rows is taken whole.
            left = good[p][bisect_right(good[p], good[p][share - 1]) if share else 0 :]
            checkpoint.sampled[p] = stop = left[0] if left else stop
            taken.append(records[: bisect_left(records.offsets, stop)])
        batch = self.decoder.decode(Records.joined(taken))
        if len(batch):
            lane.step(batch.take(slice(None)))
        if lane.model.n_samples:
            trainer.refresh()
            checkpoint.phase = trainer.phase

    def _row_offsets(self, records: Records) -> list[int]:
        batch = self.decoder.decode(records)
        return [] if batch.places is None else batch.inputs.positions[batch.places].tolist()

    def close(self) -> None:
        self.consumer.close()
