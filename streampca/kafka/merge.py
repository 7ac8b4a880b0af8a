"""Every partition of the source in time order, for keys whose records may lie in any of them.

A record is given out once each other partition has reached its time, or still has nothing more to
read a moment after the record came. So an idle partition holds nothing up for long, and a backlog
is read as it would have arrived live.
"""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from streampca.core.rows import Array
from streampca.kafka.client import ROUND_RECORDS, Cluster
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.state import Offsets
from streampca.pipeline.batch import Records
from streampca.pipeline.columnar import carried_on

# A partition is paused while this many of its records wait for the others, or this many bytes.
MOST_WAITING = 20_000
MOST_WAITING_BYTES = 2**24
# A partition has reached the middle time of its last few records, whatever one wild stamp says.
WITNESSES = 5
# What a writer sends at once reaches its partitions one by one, and may span hours of stream time.
SKEW_SECONDS = 2.0


@dataclass
class _Queue:
    """One partition's records that have been read and not given out."""

    position: int  # of the next record to read
    records: Records = field(default_factory=lambda: Records.joined([]))
    times: Array = field(default_factory=lambda: np.empty(0))  # sorted, so that they only rise
    reached: float = -math.inf

    def extend(self, records: Records, times: Array) -> None:
        """A record with no time, as a skipped or rejected one is, takes that of the one before.

        If it were sorted first, it would pull the partition's other records ahead of their time.
        """
        known = ~np.isnan(times)
        filled = carried_on(times[:, None], known[:, None], np.array([self.reached]))[1:, 0]
        if known.any():
            self.reached = float(np.median(times[known][-WITNESSES:]))
        self.records = Records.joined([self.records, records])
        self.times = np.sort(np.concatenate([self.times, filled]))
        self.position = records.offsets[-1] + 1

    def take(self, until: float) -> tuple[Records, Array]:
        count = int(self.times.searchsorted(until, "right"))
        taken = self.records[:count], self.times[:count]
        self.records = self.records[count:]
        self.times = self.times[count:]
        return taken

    def time_before(self, offset: int) -> float:
        """The time up to which `take` gives the records that come before this offset."""
        count = bisect_left(self.records.offsets, offset)
        return self.times.item(count - 1) if count else -math.inf

    @property
    def is_full(self) -> bool:
        sample = self.records.values[:100]
        size = sum(map(len, filter(None, sample))) * len(self.records) / (len(sample) or 1)
        return len(self.records) >= MOST_WAITING or size >= MOST_WAITING_BYTES


class Merger:
    """Reads with a consumer of its own, outside the group, from `starts` on."""

    def __init__(self, job: Job, cluster: Cluster, starts: Offsets, decoder: RecordDecoder) -> None:
        self.consumer = cluster.consumer(job.source, None)
        self.consumer.seek(starts)
        self._job = job
        self._cluster = cluster
        self._decoder = decoder
        self._queues = {partition: _Queue(start) for partition, start in starts.items()}
        self._paused: set[int] = set()
        self._old_ends = starts  # the partitions' ends at least `SKEW_SECONDS` ago
        self._new_ends: deque[tuple[float, Offsets]] = deque()  # later ones, each with its time

    @property
    def holds_records(self) -> bool:
        return any(queue.records for queue in self._queues.values())

    def poll(self, seconds: float) -> Records:
        """The next records in time order. Each partition's keep their own order."""
        for partition, records in self.consumer.poll(seconds, ROUND_RECORDS).by_partition().items():
            self._queues[partition].extend(records, self._decoder.times(records))
        queues = self._queues
        for partition, position in self.consumer.positions().items():
            queues[partition].position = max(queues[partition].position, position)
        if not self.holds_records:
            return Records.joined([])
        until = self._complete_until()
        parts, times = zip(*(queue.take(until) for queue in queues.values()), strict=True)
        paused = {p for p, queue in queues.items() if queue.reached > until and queue.is_full}
        if paused != self._paused:
            self.consumer.pause(paused)
            self._paused = paused
        return Records.joined(parts)[np.concatenate(times).argsort(kind="stable").tolist()]

    def _complete_until(self) -> float:
        """The time up to which no partition is expected to bring another record."""
        queues = self._queues
        while self._new_ends and self._job.clock() - self._new_ends[0][0] >= SKEW_SECONDS:
            self._old_ends = self._new_ends.popleft()[1]
        ends = self._cluster.offsets(self._job.source, queues, "stable")
        self._new_ends.append((self._job.clock(), ends))
        reached = min(queue.reached for queue in queues.values())
        waited = max(queue.time_before(self._old_ends[p]) for p, queue in queues.items())
        unread = [queue.reached for p, queue in queues.items() if queue.position < ends[p]]
        return max(reached, min([waited, *unread]))

    def positions(self) -> Offsets:
        """For each partition, the offset before which every record has been given out."""
        return {
            partition: queue.records.offsets[0] if queue.records else queue.position
            for partition, queue in self._queues.items()
        }

    def close(self) -> None:
        self.consumer.close()
