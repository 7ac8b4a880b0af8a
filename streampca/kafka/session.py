"""The transactional round, on one set of clients.

Each round is one transaction: the outputs and rejects of what was polled, the worker's state if it
is due, the leader's checkpoint if there is one, and both positions of every partition owned. So all
of them happen, or none. The offsets are what Kafka fences a worker by once it has lost its place in
the group, which is why idle partitions are committed too.

With keys or series that may lie in any partition, the owner of partition 0 reads them all and
commits for them all, and the other workers stand by.

No transaction is open across a poll, since that is where rebalances happen. After one, all that is
in memory is dropped and rebuilt from what is committed. Any error ends the session.
"""

import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

from streampca.core.schedule import Phase
from streampca.kafka import positions
from streampca.kafka.chunks import StateTopicReader, Value, chunked, latest
from streampca.kafka.client import ROUND_RECORDS, ROUND_SECONDS, Cluster, Commit, Messages
from streampca.kafka.engines import Engines
from streampca.kafka.job import Job
from streampca.kafka.leader import Leader
from streampca.kafka.merge import Merger
from streampca.kafka.origin import Origin
from streampca.kafka.outbox import Outbox, Replay
from streampca.kafka.shared import SharedEngines
from streampca.kafka.state import Checkpoint
from streampca.kafka.transactions import Transactions
from streampca.kafka.verdicts import rulings
from streampca.pipeline.batch import Records
from streampca.pipeline.driver import IDLE_SECONDS
from streampca.pipeline.engine import pump
from streampca.pipeline.events import Ruling
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

GLANCE_SECONDS = 0.002
# Where outputs wait to be committed with the state, no more records than this are kept waiting.
MOST_HELD_RECORDS = 5 * ROUND_RECORDS


class Session:
    """One worker's place in the group, with all that it rebuilds after a rebalance."""

    def __init__(self, job: Job, cluster: Cluster, stats: Stats, cleanup: ExitStack) -> None:
        self.job = job
        self.cluster = cluster
        self.stats = stats
        self.origin = Origin(job, cluster)
        self.id = f"{job.name}.{os.urandom(8).hex()}"
        self.checkpoints = StateTopicReader(cluster, job.topic("checkpoint"), job.name)
        cleanup.callback(self.checkpoints.close)
        self.stored: bytes | None = None
        self.checkpoint: Checkpoint | None = None
        self.rulings: dict[str, Ruling] = {}  # by episode
        self.news: dict[str, Ruling] = {}  # those that the engines have not been shown
        # Before joining, so that a worker with the wrong settings disturbs no one.
        self._follow(self.checkpoints.read_to_end())
        if not self.stored:
            job.blueprint.check_can_start()
        self.consumer = cluster.consumer(job.source, job.name)
        cleanup.callback(self.consumer.close)
        self.transactions = Transactions(job, cluster, self.consumer, self.id)
        cleanup.callback(self.transactions.close)
        cleanup.callback(self._resign)
        limits = self.transactions.sink, self.transactions.rejected
        self.outbox = Outbox(job, cluster.partitions(job.sink), *limits)
        self.merger: Merger | None = None
        self.settle_at = math.inf
        self._has_flushed = False  # since it last read what was stored
        self.changes = 0
        self.started = job.clock()
        self.engines: Engines | None = None  # once it has partitions, and a checkpoint to go by
        self.leader: Leader | None = None
        self.positions: dict[int, positions.Position] = {}
        self.committed: dict[int, Commit] = {}
        self.consumer.join()

    def turn(self, flush: bool) -> None:
        """One round. `flush` stores what has been learned even if that is not due."""
        phase = self.checkpoint.phase if self.checkpoint else Phase.WARMING_UP
        most = self.engines.round_records if self.engines and phase is Phase.LIVE else sys.maxsize
        wait = max(self.started + ROUND_SECONDS - self.job.clock(), 0)
        records = self._poll(wait, min(most, ROUND_RECORDS))
        self.started = self.job.clock()
        self.origin.check_now_and_then()
        if self.consumer.changes != self.changes:
            self._rebuild()
            self.started -= ROUND_SECONDS  # the next round need not wait
            return
        adopted = self._follow(self.checkpoints.read(0 if most else GLANCE_SECONDS))
        if not self.consumer.owned:
            return
        if adopted and phase is Phase.WARMING_UP:
            self._start_reading()  # what was held back for this model is read again
            return
        if self.engines and self.checkpoint:
            if adopted:
                self.engines.adopt(self.checkpoint)
            self._process(self.engines, records)
            self._judge(self.engines)
            self._settle(self.engines, bool(records), flush)
            self.outbox.messages += self._store(self.engines, flush)
            if self._unstored and not self.engines.replays:
                return
        self._commit(self.outbox.messages + (self.leader.turn() if self.leader else []))
        self._report()
        self.outbox.clear()

    def _poll(self, seconds: float, most: int) -> Records:
        if self.merger:
            self.consumer.poll(0, 1)  # only to stay in the group
            return self.merger.poll(seconds)
        return self.consumer.poll(seconds, most) if most else Records.joined([])

    def _follow(self, values: Iterable[Value]) -> bool:
        """A model is adopted only by reading it back, so no output names one that was aborted."""
        found = latest(values)
        for known in self.rulings, self.news:
            known.update(rulings(found))
        if stored := found.get("checkpoint"):
            self.stored, self.checkpoint = stored, Checkpoint.loads(stored, self.job)
            if not self.origin.matches(self.checkpoint):  # the leader will write one that does
                self.checkpoint = None
        return bool(stored and self.checkpoint)

    def _resign(self) -> None:
        for part in (self.leader, self.merger):
            if part:
                part.close()
        self.leader = self.merger = None

    def _rebuild(self) -> None:
        job = self.job
        owned = self.consumer.owned
        self.changes = self.consumer.changes
        self.positions = {}
        self.committed = {}
        self.engines = None
        self.outbox.clear()
        self.stats.lanes = list
        self.stats.board.take_over([])
        self.stats.lag = 0
        self.stats.ready = self.consumer.membership is not None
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
        job = self.job
        checkpoint = self.checkpoint
        owned = self.consumer.owned
        assert checkpoint
        read = owned
        if checkpoint.schema and job.has_one_reader(checkpoint.schema):
            read = list(range(self.cluster.partitions(job.source))) if 0 in owned else []
            owned = read[:1]  # one engine has every key
        self.positions = {}
        self.engines = None
        if read != owned or not read:
            self.consumer.pause(self.consumer.owned)
        if not read:
            log.info("standing by: the owner of partition 0 reads every partition")
            return
        commits = positions.committed(self.consumer, read, self.origin.id)
        self.origin.check()  # a deleted topic takes its offsets with it
        self.positions = positions.restore(job, self.cluster, checkpoint, commits, read)
        if not checkpoint.schema:  # a commit that moves nothing could undo a later reader's
            self.committed = self._offsets()
        parts = job, self.cluster, checkpoint, self.transactions.sink, self.stats
        self.engines = SharedEngines(*parts, self.id) if checkpoint.lane else Engines(*parts)
        self.engines.own(owned)
        self.news = dict(self.rulings)
        if read == owned:
            self.consumer.seek({partition: at.read for partition, at in self.positions.items()})
        else:
            starts = {partition: at.emitted for partition, at in self.positions.items()}
            self.merger = Merger(job, self.cluster, starts, self.engines.decoder)
        self.settle_at = job.clock() + IDLE_SECONDS
        self._has_flushed = False

    def _horizon(self, partition: int) -> int:
        """During the warm-up, only what the leader has sampled may be emitted."""
        assert self.checkpoint
        if self.checkpoint.phase is Phase.LIVE:
            return sys.maxsize
        return self.checkpoint.sampled.get(partition, 0)

    def _process(self, engines: Engines, polled: Records) -> None:
        for partition, records, emit, learn in self._pieces(polled):
            step = partial(engines.step, partition, learn=learn)
            pump([records], step, [self.outbox if emit else Replay(self.outbox)])
        for partition, offset in (self.merger or self.consumer).positions().items():
            self.positions[partition].advance(min(offset, self._horizon(partition)))

    def _pieces(self, polled: Records) -> Iterator[tuple[int, Records, bool, bool]]:
        """Records with their engine's partition, whether to emit them, and whether to learn."""
        if self.merger:
            yield from [(0, polled, True, True)] if polled else []
            return
        for partition, records in polled.by_partition().items():
            position = self.positions[partition]
            for span, emit, learn in position.pieces(records.offsets, self._horizon(partition)):
                yield partition, records[span], emit, learn

    def _judge(self, engines: Engines) -> None:
        if self.news:
            pump(engines.judge(self.news.values()), lambda outputs: outputs, [self.outbox])
            self.news = {}

    def _settle(self, engines: Engines, is_busy: bool, flush: bool) -> None:
        self._has_flushed |= flush
        if is_busy or (self.merger and self.merger.holds_records):
            self.settle_at = self.started + IDLE_SECONDS
        elif self.started > self.settle_at or (flush and self.settle_at < math.inf):
            self.settle_at = math.inf
            pump(engines.settle(), lambda outputs: outputs, [self.outbox])

    @property
    def owes_rows(self) -> bool:
        """Whether the stored state may hold open rows, which no offset shows, for it to close."""
        schema = self.checkpoint.schema if self.checkpoint else None
        if not (schema and schema.series):
            return False
        return self.consumer.membership is None or bool(self.engines and not self._has_flushed)

    @property
    def _unstored(self) -> bool:
        moved = any(at.read > at.learned for at in self.positions.values())
        return moved or bool(self.engines and self.engines.have_changed)

    def _store(self, engines: Engines, flush: bool) -> list[Messages]:
        # An event is committed with the state that has it, so that no replay can give it again.
        due = flush or engines.is_due or bool(self.outbox.events)
        due = due or self.outbox.records > MOST_HELD_RECORDS
        if not (due and self._unstored):
            return []
        starts = {p: at.learned for p, at in self.positions.items() if at.read > at.learned}
        for partition in starts:
            self.positions[partition].learned = self.positions[partition].read
        return engines.store(starts, {p: self.positions[p].read for p in starts})

    def _offsets(self) -> dict[int, Commit]:
        return {p: at.commit(self.origin.id) for p, at in self.positions.items()}

    def _commit(self, outbox: list[Messages]) -> None:
        offsets = self._offsets()
        if not outbox and (not offsets or offsets == self.committed):
            return
        if not offsets:  # the first checkpoint, which only the leader's own offset can fence
            assert self.leader
            start = self.leader.checkpoint.starts[0]
            offsets = {0: positions.Position(start, start, start).commit(self.origin.id)}
        self.origin.check()
        self.transactions.commit(outbox, offsets)
        self.committed = offsets

    def _report(self) -> None:
        stats = self.stats
        committed = self.outbox.outputs
        ends = (self.merger.consumer if self.merger else self.consumer).ends()
        stats.lag = sum(max(ends.get(p, 0) - at.read, 0) for p, at in self.positions.items())
        for outputs in committed:
            stats.write(outputs)
            stats.time_delivery(outputs)
        stats.post(self.outbox.events)
        if committed:
            stats.batch_seconds.observe(self.job.clock() - self.started)
