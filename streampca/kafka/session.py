"""The transactional round, on one set of clients.

Each round is one transaction: the outputs and rejects of what was polled, the worker's state if it
is due, the leader's checkpoint if there is one, and both positions of every partition owned. So all
of them happen, or none. The offsets are what Kafka fences a worker by once it has lost its place in
the group, which is why idle partitions are committed too.

No transaction is open across a poll, since that is where rebalances happen. After one, all that is
in memory is dropped and rebuilt from what is committed. Any error ends the session.
"""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from streampca.core.threads import suit_width
from streampca.kafka import codec, positions
from streampca.kafka.chunks import Log, Value, chunked, latest
from streampca.kafka.client import ROUND_RECORDS, ROUND_SECONDS, Cluster, Commit, Messages
from streampca.kafka.job import Job
from streampca.kafka.leader import Leader
from streampca.kafka.origin import Origin
from streampca.kafka.perkey import PerKey
from streampca.kafka.reasons import Reasons
from streampca.kafka.shared import Shared
from streampca.kafka.state import Checkpoint
from streampca.kafka.transactions import Transactions
from streampca.monitor.watch import Scores
from streampca.pipeline import models
from streampca.pipeline.batch import Batch, Records
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

GLANCE_SECONDS = 0.002


class Session:
    def __init__(
        self, job: Job, cluster: Cluster, stats: Stats, reasons: Reasons, cleanup: ExitStack
    ) -> None:
        self.job, self.cluster, self.stats = job, cluster, stats
        self.reasons = reasons
        self.origin = Origin(job, cluster)
        self.id = f"{job.name}.{os.urandom(8).hex()}"
        self.sink_partitions = cluster.partitions(job.sink)
        self.checkpoints = Log(cluster, job.topic("checkpoint"), job.name)
        cleanup.callback(self.checkpoints.close)
        self.stored: bytes | None = None
        self.checkpoint: Checkpoint | None = None
        # Before joining, so that a worker with the wrong settings disturbs no one.
        self._follow(self.checkpoints.read_to_end())
        self.consumer = cluster.consumer(job.source, job.name)
        cleanup.callback(self.consumer.close)
        self.transactions = Transactions(job, cluster, self.consumer, self.id)
        cleanup.callback(self.transactions.close)
        cleanup.callback(self._resign)
        self.changes, self.started = 0, time.monotonic()
        self.leader: Leader | None = None
        self.positions: dict[int, positions.Position] = {}
        self.committed: dict[int, Commit] = {}
        self.consumer.join()

    def turn(self, flush: bool) -> None:
        """One round. `flush` stores what has been learned even if that is not due."""
        was_final = bool(self.checkpoint and self.checkpoint.final)
        most = self.model.round_records if self.positions and was_final else sys.maxsize
        wait = max(self.started + ROUND_SECONDS - time.monotonic(), 0)
        records = self.consumer.poll(wait, min(most, ROUND_RECORDS)) if most else Records.joined([])
        self.started = time.monotonic()
        self.origin.check_now_and_then()
        if self.consumer.changes != self.changes:
            self._rebuild()
            self.started -= ROUND_SECONDS  # the next round need not wait
            return
        adopted = self._follow(self.checkpoints.read(0 if most else GLANCE_SECONDS))
        if not self.consumer.owned:
            return
        if adopted and not was_final:
            self._start_reading()  # what was held back for this model is read again
            return
        if adopted and self.checkpoint and self.checkpoint.monitor:
            self.model.adopt(self.checkpoint.monitor)
        outbox, batches = self._process(records) if self.positions else ([], [])
        outbox += self._store(flush)
        self._commit(outbox + (self.leader.turn() if self.leader else []))
        self._report(batches)

    def _follow(self, values: Iterable[Value]) -> bool:
        """A model is adopted only by reading it back, so no output names one that was aborted."""
        if stored := latest(values).get("checkpoint"):
            self.stored, self.checkpoint = stored, Checkpoint.loads(stored, self.job)
            if not self.origin.matches(self.checkpoint):  # the leader will write one that does
                self.checkpoint = None
        return bool(stored and self.checkpoint)

    def _resign(self) -> None:
        if self.leader:
            self.leader.close()
        self.leader = None

    def _rebuild(self) -> None:
        job, owned = self.job, self.consumer.owned
        self.changes, self.positions, self.committed = self.consumer.changes, {}, {}
        self.stats.lag, self.stats.ready = 0, self.consumer.membership is not None
        self._resign()
        if not owned:
            return
        # This waits out the last owners' transactions, so the state read next is theirs in full.
        positions.committed(self.consumer, owned, self.origin.id)
        self._follow(self.checkpoints.read_to_end())
        role = " as the leader" if 0 in owned else ""
        log.info(f"working on partitions {', '.join(map(str, owned))}{role}")
        if self.checkpoint:
            self._start_reading()
        if 0 in owned:
            if self.stored:
                own = Checkpoint.loads(self.stored, job)
            else:
                starts = positions.first_offsets(job, self.cluster, self.consumer, self.origin.id)
                own = Checkpoint(starts, dict(starts), dict(starts))
            rewound = self.origin.claim(own)
            assert self.stats.solve_seconds
            self.leader = Leader(job, self.cluster, own, self.stats.solve_seconds)
            if rewound:
                self._commit([chunked(job.topic("checkpoint"), "checkpoint", own.dumps(job))])

    def _start_reading(self) -> None:
        job, checkpoint, owned = self.job, self.checkpoint, self.consumer.owned
        assert checkpoint
        commits = positions.committed(self.consumer, owned, self.origin.id)
        self.origin.check()  # a deleted topic takes its offsets with it
        self.positions = positions.restore(job, self.cluster, checkpoint, commits, owned)
        self.consumer.seek({partition: at.read for partition, at in self.positions.items()})
        selection = models.selection_for(job.settings, job.template)
        selection.names = checkpoint.names
        self.decoder = codec.RecordDecoder(selection, job.properties, self.transactions.sink)
        if job.settings.per_key:
            self.model: PerKey | Shared = PerKey(job, self.cluster, owned, self.stats)
        else:
            self.model = Shared(job, self.id, self.stats)
        if checkpoint.monitor:
            self.model.adopt(checkpoint.monitor)
            suit_width(checkpoint.monitor.stream.learner.width)

    def _horizon(self, partition: int) -> int:
        """During the warm-up, only what the leader has sampled may be emitted."""
        assert self.checkpoint
        return sys.maxsize if self.checkpoint.final else self.checkpoint.sampled.get(partition, 0)

    def _process(self, polled: Records) -> tuple[list[Messages], list[Batch]]:
        outbox, batches = list[Messages](), list[Batch]()
        for partition, records in polled.by_partition().items():
            position = self.positions[partition]
            for span, emit, learn in position.pieces(records.offsets, self._horizon(partition)):
                batch = self.decoder.decode(piece := records[span])
                result = self.model.score(batch, learn) if len(batch) else None
                if emit:
                    batches.append(batch)
                    outbox += self._messages(piece, batch, result)
        for partition, offset in self.consumer.positions().items():
            self.positions[partition].advance(min(offset, self._horizon(partition)))
        return outbox, batches

    def _messages(
        self, records: Records, batch: Batch, result: Scores | None
    ) -> Iterator[Messages]:
        job, names = self.job, self.decoder.selection.names
        sink, rejected = self.transactions.sink, self.transactions.rejected
        if result:
            self.stats.trace(result)
            yield codec.outputs(job.sink, self.sink_partitions, batch, result, names, sink)
        if batch.rejects:
            yield codec.rejected(
                job.topic("rejected"), job.source, records, batch.rejects, rejected
            )

    def _store(self, flush: bool) -> list[Messages]:
        starts = {p: at.learned for p, at in self.positions.items() if at.read > at.learned}
        if not starts or not (flush or self.model.due):
            return []
        for partition in starts:
            self.positions[partition].learned = self.positions[partition].read
        return self.model.store(starts, {p: self.positions[p].read for p in starts})

    def _commit(self, outbox: list[Messages]) -> None:
        offsets = {p: at.commit(self.origin.id) for p, at in self.positions.items()}
        if not outbox and (not offsets or offsets == self.committed):
            return
        if not offsets:  # the first checkpoint, which only the leader's own offset can fence
            assert self.leader
            start = self.leader.checkpoint.starts[0]
            offsets = {0: positions.Position(start, start, start).commit(self.origin.id)}
        self.origin.check()
        self.transactions.commit(outbox, offsets)
        self.committed = offsets

    def _report(self, batches: list[Batch]) -> None:
        stats, ends = self.stats, self.consumer.ends()
        stats.lag = sum(max(ends.get(p, 0) - at.read, 0) for p, at in self.positions.items())
        for batch in batches:
            stats.count(batch)
            self.reasons.count(batch.rejects)
            stats.time_delivery(batch)
        if batches:
            stats.batch_seconds.observe(time.monotonic() - self.started)
