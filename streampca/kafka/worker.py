"""Topic to topic, exactly once: sessions one after another until it is time to stop."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from streampca.core import storage
from streampca.core.errors import DataError, SettingError
from streampca.core.histogram import Histogram
from streampca.core.storage import State
from streampca.kafka import group, topics
from streampca.kafka.address import Address, connect, reach
from streampca.kafka.client import Cluster, RetriableError
from streampca.kafka.follower import following
from streampca.kafka.hanging import Lookout
from streampca.kafka.job import Job
from streampca.kafka.origin import existing_id
from streampca.kafka.positions import committed, learned_in
from streampca.kafka.properties import read_properties
from streampca.kafka.session import Session
from streampca.kafka.state import Offsets
from streampca.kafka.supervisor import supervise
from streampca.kafka.transactions import ends_of, is_stable
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")
T = TypeVar("T")

MAX_BACKOFF_SECONDS = 10
REJECTS_LOG_SECONDS = 60
# In a job that has given outputs before, fewer rejects than this and nothing else are only strays.
STRAYS = 100


def pause_after(error: RetriableError, failures: int, stats: Stats, stop: threading.Event) -> None:
    seconds = min(0.25 * 2 ** min(failures, 10), MAX_BACKOFF_SECONDS)
    log.warning(f"{error}; trying again in {seconds:g} s, from what is committed")
    stats.retries, stats.ready = stats.retries + 1, False
    stats.pulse()
    stop.wait(seconds)


def run_between(
    source: str, sink: str, blueprint: Blueprint, stats: Stats, stop: threading.Event
) -> None:
    settings = blueprint.settings
    start = Address.parse(source)
    end = Address.parse(sink)
    properties = read_properties(settings)
    job = Job(start.topic, end.topic, blueprint, properties)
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
        self.servers = servers
        self.job = job
        self.stats = stats
        self.stop = stop
        self.ends: Offsets | None = None
        self.source_id: str | None = None  # of the topic that `ends` are in
        self.rejects_told = 0
        self.tell_rejects_at = 0.0
        self.had_outputs: bool | None = None  # whether the sink held any at the start
        self.failures = 0
        stats.solve_seconds = Histogram()

    def run(self) -> None:
        save = self.job.settings.save
        lookout = Lookout(self.servers, self.job, self.stats)
        with following(self.servers, self.job, self.stats.viewer):
            model = supervise(self._run, lookout.watch, self.stats, self.stop, bool(save))
        if model and save:
            storage.save(model, save)

    def _run(self) -> State | None:
        """Does all that needs the cluster, and returns the model if that is to be saved."""
        with suppress(RetriableError):  # it was asked to stop, and has nothing that it must finish
            self._persist(self._work)
        stats = self.stats
        strays = STRAYS if self.had_outputs else 1
        if stats.outcomes["rejected"] >= strays and not stats.outcomes["emitted"]:
            raise DataError(f"every record was rejected; {stats.reasons}")
        if stats.outcomes["rejected"]:
            log.warning(f"records were rejected; {stats.reasons}")
        if not self.job.settings.save:
            return None
        return self._persist(lambda cluster, _: group.model_file(self.job, cluster, stats))

    def _tell_rejects(self) -> None:
        rejected = self.stats.outcomes["rejected"]
        if rejected > self.rejects_told and self.job.clock() >= self.tell_rejects_at:
            log.warning(f"records are being rejected; {self.stats.reasons}")
            self.rejects_told = rejected
            self.tell_rejects_at = self.job.clock() + REJECTS_LOG_SECONDS

    def _persist(self, work: Callable[[Cluster, ExitStack], T]) -> T:
        """Every error takes one path: drop the clients and all in memory, wait, and start again."""
        while True:
            try:
                with ExitStack() as cleanup:
                    cluster = connect(self.servers, self.job.settings.client, self.job.properties)
                    cleanup.callback(cluster.close)
                    return work(cluster, cleanup)
            except RetriableError as error:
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
        session = Session(job, cluster, self.stats, cleanup)
        next_check = 0.0
        while not self.stop.is_set():
            there = self.ends is not None and all(
                position.read >= self.ends.get(partition, 0)
                for partition, position in session.positions.items()
            )
            session.turn(flush=there)
            self.stats.pulse()
            self._tell_rejects()
            if session.committed:
                self.failures = 0
            if there and not session.owes_rows and job.clock() > next_check:
                if self._group_is_done(session):
                    self._await_readable(cluster)
                    return
                next_check = job.clock() + 0.1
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
