"""The owner of input partition 0 folds everyone's deltas and publishes the model.

What it publishes is committed with its offset on that partition, so a deposed leader is fenced like
any other worker.
"""

import logging
import math
import time
from collections import deque

from streampca.core.histogram import Histogram
from streampca.kafka import published
from streampca.kafka.chunks import Log, Value, chunked
from streampca.kafka.client import Cluster, ClusterError, Messages
from streampca.kafka.job import Job
from streampca.kafka.pace import Pace
from streampca.kafka.state import Checkpoint
from streampca.kafka.warmup import Sampler

log = logging.getLogger("streampca")

CHECKPOINT_SECONDS = 10  # without a new basis
DELETE_SECONDS = 30  # after a checkpoint, so that someone reading the one before can finish
REPUBLISH_SECONDS = 86_400  # so that a basis which stays in use does not expire
# Models are kept for weeks, so over time they get this many bytes a second: 12 GB in two weeks.
MODEL_BYTES_A_SECOND = 10_000
MODEL_BURST_BYTES = 50_000_000


def follow_deltas(job: Job, cluster: Cluster, checkpoint: Checkpoint) -> Log:
    topic = job.topic("deltas")
    first, end = (cluster.offsets(topic, [0], edge)[0] for edge in ("start", "end"))
    # If the topic was cut or made anew, the ranges in the next delta tell whether anything is lost.
    start = checkpoint.resume if first <= checkpoint.resume <= end else first
    return Log(cluster, topic, job.name, start)


class Leader:
    def __init__(
        self, job: Job, cluster: Cluster, checkpoint: Checkpoint, solves: Histogram
    ) -> None:
        self.job, self.cluster, self.checkpoint, self.solves = job, cluster, checkpoint, solves
        self.sampler = None if checkpoint.final else Sampler(job, cluster, checkpoint.names)
        self.deltas = None if job.settings.per_key else follow_deltas(job, cluster, checkpoint)
        self.pace, self.unsaved = Pace(), False
        self.published_id, self.republish_at = 0, -math.inf
        self.solved = self.model_debt_paid = time.monotonic()
        self.saved: deque[tuple[float, int]] = deque()  # when, and where to resume

    def turn(self) -> list[Messages]:
        """What to add to this round's transaction."""
        if self.sampler:
            changed = self.sampler.advance(self.checkpoint)
            if self.checkpoint.final:
                self.sampler.close()
                self.sampler = None
            return self._publish() if changed else []
        if not self.deltas:
            return []
        self._delete_behind()
        urgent = False
        for value in self.deltas.read():
            urgent |= self._fold(value)
        self.checkpoint.resume = self.deltas.resume
        now = time.monotonic()
        stale = now > self.republish_at
        overdue = self.unsaved and self.pace.ready and now - self.pace.last > CHECKPOINT_SECONDS
        return self._publish() if self._refresh(urgent) or urgent or stale or overdue else []

    def _fold(self, value: Value) -> bool:
        """Says whether a worker is waiting, or the delta led to a new baseline."""
        assert self.checkpoint.monitor
        baseline = self.checkpoint.monitor.baseline
        delta = self.checkpoint.fold(value, self.job)
        self.unsaved = True
        # Several partitions may report one shift. After the first, it does not alarm.
        if delta and delta.shift is not None and baseline.alarms(delta.shift):
            baseline.accept(delta.shift)
            return True
        return bool(delta and delta.awaited)

    def _refresh(self, urgent: bool) -> bool:
        assert self.checkpoint.monitor
        baseline = self.checkpoint.monitor.baseline
        learner, now = baseline.learner, time.monotonic()
        known = learner.basis().n_samples
        timer = now - self.solved >= self.job.settings.refresh_seconds
        affordable = self.model_debt_paid - now < MODEL_BURST_BYTES / MODEL_BYTES_A_SECOND
        due = urgent or (self.pace.ready and (timer or learner.n_samples - known >= learner.period))
        doubled = learner.n_samples >= 2 * known
        if learner.n_samples == known or not (doubled or (due and affordable)):
            return False
        learner.solve_seconds, self.solved = self.solves, now
        learner.refresh()
        baseline.scorer()
        return True

    def _publish(self) -> list[Messages]:
        job, monitor, now, messages = self.job, self.checkpoint.monitor, time.monotonic(), []
        if self.deltas and monitor and monitor.pca.n_samples_seen_:
            id = monitor.pca.basis.id
            if id != self.published_id or now > self.republish_at:
                model = published.dumps(monitor.pca)
                messages.append(chunked(job.topic("models"), str(id), model))
                self.published_id, self.republish_at = id, now + REPUBLISH_SECONDS
                debt = len(model) / MODEL_BYTES_A_SECOND
                self.model_debt_paid = max(self.model_debt_paid, now) + debt
        value = self.checkpoint.dumps(job)
        self.pace.spend(len(value))
        self.unsaved = False
        self.saved.append((now, self.checkpoint.resume))
        return [*messages, chunked(job.topic("checkpoint"), "checkpoint", value)]

    def _delete_behind(self) -> None:
        """A failed round ends this leader, so every checkpoint in `saved` has been committed."""
        if not self.saved or time.monotonic() - self.saved[0][0] < 2 * DELETE_SECONDS:
            return
        while self.saved and time.monotonic() - self.saved[0][0] >= DELETE_SECONDS:
            _, resume = self.saved.popleft()
        try:
            self.cluster.delete_before(self.job.topic("deltas"), resume)
        except ClusterError as error:
            log.warning(f"{self.job.topic('deltas')} will grow, as it cannot be trimmed: {error}")

    def close(self) -> None:
        for reader in (self.sampler, self.deltas):
            if reader:
                reader.close()
