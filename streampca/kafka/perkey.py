"""A monitor for each message key. Keys keep to their partitions, so no leader is involved.

Changed monitors are stored in a compacted topic, with the learned position, and a new owner of a
partition reads them back.
"""

import copy
import hashlib
import logging
import sys
from contextlib import closing
from dataclasses import fields

import numpy as np

from streampca.core import storage
from streampca.kafka.chunks import Log, chunked, latest
from streampca.kafka.client import Cluster, Messages
from streampca.kafka.job import Job
from streampca.kafka.pace import Pace
from streampca.kafka.state import Offsets
from streampca.monitor.monitor import Monitor
from streampca.monitor.watch import Scores
from streampca.pipeline.batch import Batch
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

MAX_PARTITION_BYTES = 2**29
OTHERS = "others"


def most_keys(job: Job, template: Monitor) -> int:
    """For one partition: --max-keys, or fewer if their monitors could outgrow the memory limit."""
    learner = template.stream.learner
    width, options = learner.width, learner.options
    height = width if options.is_exact(width) else options.sketch_rank(width)
    held = template.stream.watch.held + 2 * (options.window or 0)
    size = 8 * (width * (12 * height + held + 256) + template.policy.block_rows) + 50_000
    return max(min(job.settings.max_keys, MAX_PARTITION_BYTES // size), 1)


class PerKey:
    round_records = sys.maxsize

    def __init__(self, job: Job, cluster: Cluster, owned: list[int], stats: Stats) -> None:
        self.job, self.stats, self.topic = job, stats, job.topic("keys")
        self.places = cluster.partitions(self.topic)
        self.monitors: dict[int, dict[str, Monitor]] = {partition: {} for partition in owned}
        self.changed: set[tuple[int, str]] = set()
        self.pace = Pace()
        for place in {partition % self.places for partition in owned}:
            with closing(Log(cluster, self.topic, job.name, partition=place)) as stored:
                for name, value in latest(stored.read_to_end()).items():
                    partition, _, key = name.partition(":")
                    if int(partition) in self.monitors:
                        monitor = storage.loads(value, self.topic, job.restore_monitor)
                        self._keep(int(partition), key, monitor)
        stats.watches = lambda: [
            monitor.stream.watch
            for monitors in self.monitors.values()
            for monitor in list(monitors.values())
        ]

    def _keep(self, partition: int, key: str, monitor: Monitor) -> None:
        monitor.tally = monitor.stream.watch.tally = self.stats.tally
        monitor.stream.watch.episodes.where = key
        self.monitors[partition][key] = monitor

    def adopt(self, monitor: Monitor) -> None:
        self.template, self.most = monitor, most_keys(self.job, monitor)

    def _name(self, partition: int, key: bytes | None) -> str:
        """Records with no key, and keys past the cap, share one more monitor."""
        monitors = self.monitors[partition]
        name = OTHERS if key is None else hashlib.sha256(key).hexdigest()[:32]
        if name not in monitors and len(monitors) - (OTHERS in monitors) >= self.most:
            name = OTHERS
        if name not in monitors:
            if name == OTHERS and key is not None:
                log.warning(
                    f"partition {partition} has {self.most:,} keys: further ones share a monitor"
                )
            self._keep(partition, name, copy.deepcopy(self.template))
        if key is not None and name != OTHERS:
            monitors[name].stream.watch.episodes.where = key[:60].decode(errors="replace")
        return name

    def score(self, batch: Batch, learn: bool) -> Scores:
        assert batch.envelopes
        records, groups = batch.envelopes, dict[str, list[int]]()
        partition, times = records.partitions[0], records.seconds()
        names = {key: self._name(partition, key) for key in dict.fromkeys(records.keys)}
        for row, key in enumerate(records.keys):
            groups.setdefault(names[key], []).append(row)
        self.changed.update((partition, name) for name in groups)
        parts = [
            self.monitors[partition][name].score_then_learn(batch.rows[rows], times[rows])
            for name, rows in groups.items()
        ]
        widths = np.concatenate([np.full(len(part.alarm), part.scores.shape[1]) for part in parts])
        joined, order = Scores.joined(parts), np.concatenate(list(groups.values())).argsort()
        batch.widths = widths[order] if widths.min() < widths.max() else None
        return Scores(*(getattr(joined, entry.name)[order] for entry in fields(Scores)))

    @property
    def due(self) -> bool:
        return self.pace.ready

    def store(self, starts: Offsets, stops: Offsets) -> list[Messages]:
        messages = []
        for p, name in sorted(self.changed):
            value = storage.dumps(self.monitors[p][name].state())
            messages.append(chunked(self.topic, f"{p}:{name}", value, p % self.places))
        self.pace.spend(sum(len(value) for message in messages for value in message.values))
        self.changed.clear()
        return messages
