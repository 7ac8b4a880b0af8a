"""The owner of input partition 0 folds everyone's deltas and publishes the model.

What it publishes is committed with its offset on that partition, so a deposed leader is fenced like
any other worker.
"""

import logging
import math
from collections import deque

from streampca.core.histogram import Histogram
from streampca.core.schedule import Phase
from streampca.kafka import published
from streampca.kafka.chunks import StateTopicReader, Value, chunked
from streampca.kafka.client import Cluster, ClusterError, Messages
from streampca.kafka.job import Job
from streampca.kafka.pace import Pace
from streampca.kafka.state import Checkpoint
from streampca.kafka.warmup import Sampler
from streampca.pipeline.lane import Lane

log = logging.getLogger("streampca")

CHECKPOINT_SECONDS = 10  # without a new basis
DELETE_SECONDS = 30  # after a checkpoint, so that someone reading the one before can finish
REPUBLISH_SECONDS = 86_400  # so that a basis which stays in use does not expire
# Models are kept for weeks, so over time they get this many bytes a second: 12 GB in two weeks.
MODEL_BYTES_A_SECOND = 10_000
MODEL_BURST_BYTES = 50_000_000


def follow_deltas(job: Job, cluster: Cluster, checkpoint: Checkpoint) -> StateTopicReader:
    topic = job.topic("deltas")
    first, end = (cluster.offsets(topic, [0], edge)[0] for edge in ("start", "end"))
    # If the topic was cut or made anew, the ranges in the next delta tell whether anything is lost.
    start = checkpoint.resume if first <= checkpoint.resume <= end else first
    return StateTopicReader(cluster, topic, job.name, start)


class Leader:
    """Holds its own copy of the checkpoint, which it fills from the sample and then from deltas."""

    def __init__(
        self, job: Job, cluster: Cluster, checkpoint: Checkpoint, solves: Histogram
    ) -> None:
        self.job = job
        self.cluster = cluster
        self.checkpoint = checkpoint
        self.solves = solves
        if checkpoint.lane:  # the first turn publishes the result
            checkpoint.lane.drop_ignored()
        self.sampler: Sampler | None = None
        if checkpoint.phase is Phase.WARMING_UP:
            self.sampler = Sampler(job, cluster, checkpoint.schema)
        self.deltas: StateTopicReader | None = None
        self.pace = Pace(job.clock)
        self.saved_folded = checkpoint.folded  # as it was in the last checkpoint
        self.published_id = 0
        self.republish_at = -math.inf
        self.solved_at = self.model_debt_paid = job.clock()
        self.saved: deque[tuple[float, int]] = deque()  # when, and where to resume

    def turn(self) -> list[Messages]:
        """What to add to this round's transaction."""
        checkpoint = self.checkpoint
        if self.sampler:
            changed = self.sampler.advance(checkpoint)
            if checkpoint.phase is Phase.LIVE:
                self.sampler.close()
                self.sampler = None
            return self._publish() if changed else []
        if not checkpoint.lane:  # all that it holds is the settings, which a restart may change
            return [] if self.saved else self._publish()
        self.deltas = self.deltas or follow_deltas(self.job, self.cluster, checkpoint)
        self._delete_behind()
        urgent = False
        for value in self.deltas.read():
            urgent |= self._fold(checkpoint.lane, value)
        checkpoint.resume = self.deltas.resume
        expiring = self.job.clock() > self.republish_at
        unsaved = checkpoint.folded != self.saved_folded
        overdue = unsaved and self.pace.ready and self.pace.seconds_since > CHECKPOINT_SECONDS
        refreshed = self._refresh(checkpoint.lane, urgent)
        return self._publish() if refreshed or urgent or expiring or overdue else []

    def _fold(self, lane: Lane, value: Value) -> bool:
        """Says whether a worker is waiting, or the delta changed the baseline or the columns."""
        delta = self.checkpoint.fold(value, self.job)
        if not delta:
            return False
        trainer = lane.stream.trainer
        shifted = trainer.follow_shifts(delta.sums)
        columns = lane.model.names, lane.counters
        lane.stream.tracker.seen = lane.model.n_samples  # for the log
        lane.apply(self.checkpoint.granted(delta))
        return delta.awaited or shifted or columns != (lane.model.names, lane.counters)

    def _refresh(self, lane: Lane, urgent: bool) -> bool:
        learner = lane.model.learner
        now = self.job.clock()
        counts = learner.basis().n_samples, learner.n_samples
        timer = now - self.solved_at >= self.job.settings.refresh_seconds
        affordable = self.model_debt_paid - now < MODEL_BURST_BYTES / MODEL_BYTES_A_SECOND
        due = urgent or (self.pace.ready and (timer or learner.schedule.is_due(*counts)))
        if counts[0] == counts[1] or not (
            learner.schedule.is_overdue(*counts) or (due and affordable)
        ):
            return False
        learner.solve_seconds = self.solves
        self.solved_at = now
        lane.stream.trainer.refresh()
        lane.stream.trainer.reference()  # which the checkpoint then holds
        return True

    def _publish(self) -> list[Messages]:
        job = self.job
        lane = self.checkpoint.lane
        now = job.clock()
        messages = []
        if lane and lane.model.n_samples:
            id = lane.model.learner.basis().id
            if id != self.published_id or now > self.republish_at:
                model = published.dumps(lane.model)
                messages.append(chunked(job.topic("models"), str(id), model))
                self.published_id = id
                self.republish_at = now + REPUBLISH_SECONDS
                debt = len(model) / MODEL_BYTES_A_SECOND
                self.model_debt_paid = max(self.model_debt_paid, now) + debt
        value = self.checkpoint.dumps(job)
        self.pace.spend(len(value))
        self.saved_folded = self.checkpoint.folded
        self.saved.append((now, self.checkpoint.resume))
        return [*messages, chunked(job.topic("checkpoint"), "checkpoint", value)]

    def _delete_behind(self) -> None:
        """A failed round ends this leader, so every checkpoint in `saved` has been committed."""
        if not self.saved or self.job.clock() - self.saved[0][0] < 2 * DELETE_SECONDS:
            return
        while self.saved and self.job.clock() - self.saved[0][0] >= DELETE_SECONDS:
            _, resume = self.saved.popleft()
        try:
            self.cluster.delete_before(self.job.topic("deltas"), resume)
        except ClusterError as error:
            log.warning(f"{self.job.topic('deltas')} will grow, as it cannot be trimmed: {error}")

    def close(self) -> None:
        for reader in (self.sampler, self.deltas):
            if reader:
                reader.close()
