"""The leader's first work: it samples every partition for the features and the warm-up rows."""

import copy
import math
import time

import numpy as np

from streampca.kafka.client import TIMEOUT_SECONDS, Cluster, Trouble
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.state import Checkpoint, Offsets
from streampca.monitor.monitor import Monitor
from streampca.pipeline import models
from streampca.pipeline.batch import Records
from streampca.pipeline.selection import SAMPLE_RECORDS

# On a slow topic, records are gathered this long, and then get a provisional model.
GATHER_SECONDS = 1.0


class Sampler:
    def __init__(self, job: Job, cluster: Cluster, names: list[str]) -> None:
        self.job, self.cluster = job, cluster
        self.consumer = cluster.consumer(job.source, job.name)
        selection = models.selection_for(job.settings, job.template)
        selection.names = names or selection.names
        self.decoder = RecordDecoder(selection, job.properties)
        self.next_look = 0.0
        self.waited = job.settings.until_end

    def advance(self, checkpoint: Checkpoint) -> bool:
        """Takes in what has arrived, if it is time to, and says whether there was anything."""
        if time.monotonic() < self.next_look:
            return False
        ends, selection = self._waiting(checkpoint), self.decoder.selection
        few = sum(end - checkpoint.sampled[p] for p, end in ends.items()) < SAMPLE_RECORDS
        self.next_look = time.monotonic() + (GATHER_SECONDS * few if ends else 0.2)
        if not selection.names:
            if not ends or (few and not self.waited):
                self.waited |= bool(ends)
                return False
            self._choose_features(checkpoint, ends)
        if selection.names and not checkpoint.names:
            self._start(checkpoint)
        if checkpoint.monitor and not checkpoint.final:
            self._learn(checkpoint, checkpoint.monitor, ends)
        checkpoint.covered = dict(checkpoint.sampled)
        return checkpoint.final or bool(ends)

    def _waiting(self, checkpoint: Checkpoint) -> Offsets:
        """The ends of partitions with more to sample. The shortest come first, so that what they
        cannot give is asked of the longer ones."""
        source = self.job.source
        partitions = range(self.cluster.partitions(source))
        ends = self.cluster.offsets(source, partitions, "stable")
        for partition, first in self.cluster.offsets(source, partitions, "start").items():
            checkpoint.sampled[partition] = max(checkpoint.sampled.get(partition, 0), first)
        left = {p: ends[p] - checkpoint.sampled[p] for p in partitions}
        return {p: ends[p] for p in sorted(left, key=left.__getitem__) if left[p] > 0}

    def _choose_features(self, checkpoint: Checkpoint, ends: Offsets) -> None:
        sample, stops = list[Records](), {}
        for done, (partition, end) in enumerate(ends.items()):
            share = math.ceil((SAMPLE_RECORDS - sum(map(len, sample))) / (len(ends) - done))
            records, stops[partition] = self._read(
                partition, checkpoint.sampled[partition], end, share
            )
            sample.append(records)
        self.decoder.settle(Records.joined(sample))
        if not self.decoder.selection.names:  # nothing numeric: the workers reject all of these
            checkpoint.sampled |= stops

    def _start(self, checkpoint: Checkpoint) -> None:
        selection, monitor = self.decoder.selection, copy.deepcopy(self.job.template)
        models.start(monitor, selection)
        models.announce(monitor, selection)
        checkpoint.names, checkpoint.monitor = selection.names, monitor
        checkpoint.final = self.job.settings.per_key or monitor.parts()[0].learner.warm

    def _learn(self, checkpoint: Checkpoint, monitor: Monitor, ends: Offsets) -> None:
        room, parts = monitor.room, []
        for done, (partition, end) in enumerate(ends.items()):
            records, stop = self._read(
                partition, checkpoint.sampled[partition], end, SAMPLE_RECORDS
            )
            batch, share = self.decoder.decode(records), math.ceil(room / (len(ends) - done))
            if batch.envelopes and len(batch) > share:
                stop = batch.envelopes.offsets[share]
            checkpoint.sampled[partition] = stop
            parts.append(batch.rows[:share])
            room -= len(parts[-1])
        if any(map(len, parts)):
            monitor.score_then_learn(np.concatenate(parts))
            checkpoint.final = monitor.refresh().parts()[0].learner.warm

    def _read(self, partition: int, start: int, end: int, most: int) -> tuple[Records, int]:
        """Up to `most` records, and the offset after them."""
        self.consumer.seek({partition: start})
        parts: list[Records] = []
        deadline = time.monotonic() + 4 * TIMEOUT_SECONDS
        while start < end and (wanted := most - sum(map(len, parts))) > 0:
            parts.append(self.consumer.poll(0.01, wanted))
            start = self.consumer.positions().get(partition, start)
            if time.monotonic() > deadline:
                raise Trouble(f"partition {partition} of {self.job.source} cannot be read")
        return Records.joined(parts), start

    def close(self) -> None:
        self.consumer.close()
