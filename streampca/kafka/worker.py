"""Topic to topic, exactly once: sessions one after another until it is time to stop."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from streampca.core.errors import DataError, SettingError
from streampca.core.histogram import Histogram
from streampca.kafka import topics
from streampca.kafka.address import Address, connect, reach, read_properties
from streampca.kafka.chunks import Log, latest
from streampca.kafka.client import Cluster, Trouble
from streampca.kafka.hanging import Lookout
from streampca.kafka.job import Job
from streampca.kafka.leader import follow_deltas
from streampca.kafka.origin import existing_id
from streampca.kafka.positions import committed, learned_in
from streampca.kafka.reasons import Reasons
from streampca.kafka.session import Session
from streampca.kafka.state import Checkpoint, Offsets
from streampca.kafka.supervisor import supervise
from streampca.kafka.transactions import ends_of, is_stable
from streampca.monitor.monitor import Monitor
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")
T = TypeVar("T")

MAX_BACKOFF_SECONDS = 10


def pause_after(error: Trouble, failures: int, stats: Stats, stop: threading.Event) -> None:
    seconds = min(0.25 * 2 ** min(failures, 10), MAX_BACKOFF_SECONDS)
    log.warning(f"{error}; trying again in {seconds:g} s, from what is committed")
    stats.retries, stats.ready = stats.retries + 1, False
    stats.pulse()
    stop.wait(seconds)


def run_between(
    source: str,
    sink: str,
    settings: Settings,
    template: Monitor,
    stats: Stats,
    stop: threading.Event,
) -> None:
    start, end, properties = Address.parse(source), Address.parse(sink), read_properties(settings)
    job = Job(start.topic, end.topic, settings, template, properties)
    with closing(reach(start, settings.client, properties, must_exist=True)) as cluster:
        if end.servers != start.servers:
            with closing(reach(end, settings.client, properties, must_exist=False)) as other:
                if other.identity() != cluster.identity():
                    raise SettingError(
                        "the source and the sink are in two clusters, which no transaction spans"
                    )
    log.info(
        f"{job.source} to {job.sink} as {job.name}; rejected records go to {job.topic('rejected')}"
    )
    Worker(start.servers, job, stats, stop).run()


class Worker:
    """One process of a group. It holds what must outlast a session: counts, and where to end."""

    def __init__(self, servers: str, job: Job, stats: Stats, stop: threading.Event) -> None:
        self.servers, self.job, self.stats, self.stop = servers, job, stats, stop
        self.ends: Offsets | None = None
        self.source_id: str | None = None  # of the topic that `ends` are in
        self.reasons = Reasons()
        self.had_outputs: bool | None = None  # whether the sink held any at the start
        self.failures = 0
        stats.solve_seconds = Histogram()

    def run(self) -> None:
        save = self.job.settings.save
        lookout = Lookout(self.servers, self.job, self.stats)
        model = supervise(self._run, lookout.watch, self.stats, self.stop, must_finish=bool(save))
        if model and save:
            model.refresh().save(save)

    def _run(self) -> Monitor | None:
        """Does all that needs the cluster, and returns the model if that is to be saved."""
        with suppress(Trouble):  # it was asked to stop, and has nothing that it must finish
            self._persist(self._work)
        self.reasons.conclude(self.stats.outcomes["emitted"], bool(self.had_outputs))
        return self._persist(self._group_model) if self.job.settings.save else None

    def _persist(self, work: Callable[[Cluster, ExitStack], T]) -> T:
        """Every error takes one path: drop the clients and all in memory, wait, and start again."""
        while True:
            try:
                with ExitStack() as cleanup:
                    cluster = connect(self.servers, self.job.settings.client, self.job.properties)
                    cleanup.callback(cluster.close)
                    return work(cluster, cleanup)
            except Trouble as error:
                pause_after(error, self.failures, self.stats, self.stop)
                self.failures += 1
                if self.stop.is_set():
                    raise

    def _work(self, cluster: Cluster, cleanup: ExitStack) -> None:
        job = self.job
        source_id = existing_id(cluster, job.source)
        topics.prepare(job, cluster)
        if self.had_outputs is None:
            self.had_outputs = any(ends_of(cluster, [job.sink])[job.sink].values())
        if job.settings.until_end and source_id != self.source_id:
            partitions = range(cluster.partitions(job.source))
            firsts = cluster.offsets(job.source, partitions, "start")
            ends = cluster.offsets(job.source, partitions, "end")
            self.ends = {p: end for p, end in ends.items() if end > firsts[p]}
            self.source_id = source_id
        session = Session(job, cluster, self.stats, self.reasons, cleanup)
        next_check = 0.0
        while not self.stop.is_set():
            there = self.ends is not None and all(
                position.read >= self.ends.get(partition, 0)
                for partition, position in session.positions.items()
            )
            session.turn(flush=there)
            self.stats.pulse()
            if session.committed:
                self.failures = 0
            if there and time.monotonic() > next_check:
                if self._group_is_done(session):
                    self._await_readable(cluster)
                    return
                next_check = time.monotonic() + 0.1
        session.turn(flush=True)

    def _await_readable(self, cluster: Cluster) -> None:
        """The job is not done while a transaction that has not ended hides some of its work."""
        ends = ends_of(cluster, topics.written(self.job))
        while not is_stable(cluster, ends) and not self.stop.wait(0.02):
            self.stats.pulse()

    def _group_is_done(self, session: Session) -> bool:
        assert self.ends is not None
        commits = committed(session.consumer, self.ends, session.origin.id) if self.ends else {}
        return all(
            (commit := commits.get(partition))
            and min(commit.offset, learned_in(commit) or 0) >= end
            for partition, end in self.ends.items()
        )

    def _group_model(self, cluster: Cluster, cleanup: ExitStack) -> Monitor:
        """The checkpoint and the deltas after it, folded here. Nothing is written to Kafka."""
        job = self.job
        with closing(Log(cluster, job.topic("checkpoint"), job.name)) as checkpoints:
            stored = latest(checkpoints.read_to_end()).get("checkpoint")
        checkpoint = Checkpoint.loads(stored, job) if stored else None
        if not (checkpoint and checkpoint.monitor and checkpoint.monitor.pca.n_samples_seen_):
            raise DataError("no record has been learned, so there is no model to save")
        with closing(follow_deltas(job, cluster, checkpoint)) as deltas:
            for value in deltas.read_to_end():
                checkpoint.fold(value, job)
                self.stats.pulse()
        return checkpoint.monitor
