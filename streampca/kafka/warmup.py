"""The leader's first work: it samples every partition for the features and the warm-up rows."""

import copy
import math
import time
from typing import NamedTuple

import numpy as np

from streampca.kafka.client import PATIENT_SECONDS, Cluster, Trouble
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits
from streampca.kafka.state import Checkpoint, Offsets
from streampca.monitor.monitor import Monitor
from streampca.pipeline import models
from streampca.pipeline.batch import Records
from streampca.pipeline.selection import GATHER_SECONDS, SAMPLE_RECORDS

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
    def __init__(self, job: Job, cluster: Cluster, names: list[str]) -> None:
        self.job, self.cluster = job, cluster
        self.consumer = cluster.consumer(job.source, job.name)
        selection = models.selection_for(job.settings, job.template)
        selection.names = names or selection.names
        self.decoder = RecordDecoder(selection, job.properties, Limits.of(cluster, job.sink))
        self.next_look = 0.0
        self.due: float | None = None  # when a few waiting records have been gathered long enough

    def advance(self, checkpoint: Checkpoint) -> bool:
        """Takes in what has arrived, if it is time to, and says whether the checkpoint changed."""
        selection = self.decoder.selection
        if selection.names and not checkpoint.names:  # a saved model's
            self._start(checkpoint)
        if checkpoint.final or not (ends := self._gathered(checkpoint)):
            return checkpoint.final
        sample = self._read(checkpoint.sampled, ends)
        if not selection.names:
            self.decoder.settle(Records.joined(part.records for part in sample.values()))
            if selection.names:
                self._start(checkpoint)
        if not checkpoint.monitor:  # nothing numeric: the workers reject all of these
            checkpoint.sampled |= {partition: part.stop for partition, part in sample.items()}
        elif not checkpoint.final:
            self._learn(checkpoint, checkpoint.monitor, sample)
        checkpoint.covered = dict(checkpoint.sampled)
        return True

    def _gathered(self, checkpoint: Checkpoint) -> Offsets:
        """The ends of partitions with more to sample, once that is enough or has waited enough."""
        source, now = self.job.source, time.monotonic()
        if now < self.next_look:
            return {}
        self.next_look, partitions = now + LOOK_SECONDS, range(self.cluster.partitions(source))
        for partition, first in self.cluster.offsets(source, partitions, "start").items():
            checkpoint.sampled[partition] = max(checkpoint.sampled.get(partition, 0), first)
        stable = self.cluster.offsets(source, partitions, "stable")
        ends = {p: end for p, end in stable.items() if end > checkpoint.sampled[p]}
        if ends and not self.job.settings.until_end:
            self.due = self.due or now + GATHER_SECONDS
            waiting = sum(end - checkpoint.sampled[p] for p, end in ends.items())
            if waiting < SAMPLE_RECORDS and now < self.due:
                return {}
        self.due = None
        return ends

    def _read(self, starts: Offsets, ends: Offsets) -> dict[int, _Part]:
        """The next records of these partitions, a share from each."""
        wanted = shares(SAMPLE_RECORDS, {p: end - starts[p] for p, end in ends.items()})
        found = {p: _Part(Records.joined([]), starts[p]) for p in ends if wanted[p]}
        self.consumer.seek({p: part.stop for p, part in found.items()})
        deadline = time.monotonic() + PATIENT_SECONDS
        while short := [
            p for p, (got, at) in found.items() if len(got) < wanted[p] and at < ends[p]
        ]:
            if time.monotonic() > deadline:
                raise Trouble(f"partition {short[0]} of {self.job.source} cannot be read")
            polled = self.consumer.poll(0.01, SAMPLE_RECORDS).by_partition()
            positions = self.consumer.positions()
            for p in short:
                got = Records.joined(filter(None, [found[p].records, polled.get(p)]))
                over = len(got) > wanted[p]
                stop = got.offsets[wanted[p]] if over else positions.get(p, found[p].stop)
                found[p] = _Part(got[: wanted[p]], stop)
        return found

    def _start(self, checkpoint: Checkpoint) -> None:
        selection, monitor = self.decoder.selection, copy.deepcopy(self.job.template)
        models.start(monitor, selection)
        models.announce(monitor, selection)
        checkpoint.names, checkpoint.monitor = selection.names, monitor
        checkpoint.final = self.job.settings.per_key or monitor.stream.learner.warm

    def _learn(self, checkpoint: Checkpoint, monitor: Monitor, sample: dict[int, _Part]) -> None:
        batches = {p: self.decoder.decode(part.records) for p, part in sample.items()}
        rows = []
        for p, share in shares(
            monitor.stream.room, {p: len(b) for p, b in batches.items()}
        ).items():
            good = batches[p].envelopes
            stop = good.offsets[share] if good and len(good) > share else sample[p].stop
            checkpoint.sampled[p] = stop
            rows.append(batches[p].rows[:share])
        if any(map(len, rows)):
            monitor.score_then_learn(np.concatenate(rows))
            checkpoint.final = monitor.refresh().stream.learner.warm

    def close(self) -> None:
        self.consumer.close()
