"""The leader's first work: it samples every partition for the features and the warm-up rows."""

import copy
import time

import numpy as np

from streampca.kafka.client import TIMEOUT_SECONDS, Cluster, Trouble
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.state import Checkpoint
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
        source, selection = self.job.source, self.decoder.selection
        partitions = range(self.cluster.partitions(source))
        ends, firsts = (
            self.cluster.offsets(source, partitions, edge) for edge in ("stable", "start")
        )
        sampled = checkpoint.sampled = {
            p: max(checkpoint.sampled.get(p, 0), firsts[p]) for p in partitions
        }
        # Shortest first, so that what they cannot give is asked of the longer ones.
        waiting = sorted(
            (p for p in partitions if ends[p] > sampled[p]), key=lambda p: ends[p] - sampled[p]
        )
        few = sum(ends[p] - sampled[p] for p in waiting) < SAMPLE_RECORDS
        self.next_look = time.monotonic() + (GATHER_SECONDS * few if waiting else 0.2)
        if not checkpoint.names and not (self.job.settings.model and selection.names):
            if not waiting or (few and not self.waited):
                self.waited |= bool(waiting)
                return False
            sample: list[Records] = []
            for left, partition in zip(range(len(waiting), 0, -1), waiting, strict=True):
                share = -(-(SAMPLE_RECORDS - sum(map(len, sample))) // left)
                sample.append(self._read(partition, sampled[partition], ends[partition], share)[0])
            self.decoder.settle(Records.joined(sample))
        if selection.names and not checkpoint.names:
            self._start(checkpoint)
        if not checkpoint.final:
            self._learn(checkpoint, {partition: ends[partition] for partition in waiting})
        checkpoint.covered = dict(sampled)
        return checkpoint.final or bool(waiting)

    def _start(self, checkpoint: Checkpoint) -> None:
        selection, monitor = self.decoder.selection, copy.deepcopy(self.job.template)
        models.start(monitor, selection)
        models.announce(monitor, selection)
        checkpoint.names, checkpoint.monitor = selection.names, monitor
        checkpoint.final = self.job.settings.per_key or monitor.parts()[0].learner.warm

    def _learn(self, checkpoint: Checkpoint, ends: dict[int, int]) -> None:
        """With no features yet, this only moves on, and the workers reject what it passed."""
        monitor, parts = checkpoint.monitor, []
        room = monitor.room if monitor else 0
        for left, (partition, end) in zip(range(len(ends), 0, -1), ends.items(), strict=True):
            records, stop = self._read(
                partition, checkpoint.sampled[partition], end, SAMPLE_RECORDS
            )
            if monitor:
                batch, share = self.decoder.decode(records), -(-room // left)
                if len(batch) > share:
                    assert batch.envelopes
                    stop = batch.envelopes.offsets[share]
                parts.append(batch.rows[:share])
                room -= len(parts[-1])
            checkpoint.sampled[partition] = stop
        if monitor and any(map(len, parts)):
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
