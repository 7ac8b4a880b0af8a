"""Finds the transactions that Kafka has left open, and has them ended or stops the worker.

`transactions.py` says how they arise. One hides all later records of its partition from readers,
or keeps the group's offsets from being read.
"""

import logging
import threading
import time
from contextlib import closing, suppress

from streampca.kafka import topics
from streampca.kafka.address import connect
from streampca.kafka.client import DEFAULTS, PATIENT_SECONDS, Cluster, ClusterError, RetriableError
from streampca.kafka.deadline import transaction_seconds
from streampca.kafka.job import Job
from streampca.kafka.transactions import ends_of
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

LOOK_SECONDS = 2
# Other programs may write to the sink, and Kafka lets their transactions last 15 minutes.
SINK_SECONDS = 16 * 60
OFFSETS_TOPIC = "__consumer_offsets"

Place = tuple[str, int, int]  # a topic, a partition, and the offset at which readers are held
GROUP_OFFSETS: Place = (OFFSETS_TOPIC, -1, -1)


class Lookout:
    """Watches, on clients of its own, for places at which readers of a job's topics are held."""

    def __init__(self, servers: str, job: Job, stats: Stats) -> None:
        self.servers = servers
        self.job = job
        self.stats = stats
        self.topics = topics.written(job)
        timeout = transaction_seconds((DEFAULTS | job.properties)["transaction.timeout.ms"])
        self.patience = timeout + PATIENT_SECONDS
        self._warned: set[Place] = set()

    def watch(self, done: threading.Event) -> None:
        """Runs until `done` is set. Raises for a transaction that hangs and cannot be ended."""
        while not done.wait(LOOK_SECONDS):
            with (
                suppress(RetriableError),  # the worker meets it too, and reports it
                closing(connect(self.servers, self.job.settings.client, self.job.properties)) as c,
            ):
                since: dict[Place, float] = {}
                while not done.is_set():
                    now = time.monotonic()
                    since = {place: since.get(place, now) for place in self._held(c)}
                    if lasting := {place: now - at for place, at in since.items() if at < now}:
                        self._clear(lasting)
                    done.wait(LOOK_SECONDS)

    def _held(self, cluster: Cluster) -> list[Place]:
        try:
            held = [
                (topic, partition, stable)
                for topic, ends in ends_of(cluster, self.topics).items()
                for partition, stable in cluster.offsets(topic, ends, "stable").items()
                if stable < ends[partition]
            ]
            waiting = time.monotonic() - self.stats.beat > LOOK_SECONDS or not self.stats.ready
            return [*held, GROUP_OFFSETS] if waiting and self._offsets_held(cluster) else held
        except ClusterError as error:  # a refusal is for the worker to judge
            raise RetriableError(str(error)) from None

    def _offsets_held(self, cluster: Cluster) -> bool:
        partitions = range(cluster.partitions(self.job.source))
        with closing(cluster.consumer(self.job.source, self.job.name)) as consumer:
            try:
                consumer.committed(partitions, LOOK_SECONDS)
            except RetriableError:
                return True
        return False

    def _clear(self, lasting: dict[Place, float]) -> None:
        # This loads kafka-python, which most runs never need.
        from streampca.kafka.markers import ABORT, end_hanging

        try:
            if end_hanging(self.servers, self.job, [*self.topics, OFFSETS_TOPIC]):
                return
            advice = (
                "It is not on record as one that this job has ended. If kafka-transactions.sh "
                f"find-hanging lists it, {ABORT}"
            )
        except RetriableError as error:
            advice = (
                f"It cannot be looked into ({error}). Run one worker with --client kafka-python, "
                "as a user who may read that topic and alter the cluster"
            )
        for place, seconds in lasting.items():
            if seconds < self.patience:
                continue
            topic, partition, offset = place
            where = f"partition {partition} of {topic} at offset {offset}"
            if place == GROUP_OFFSETS:
                where = f"the offsets of {self.job.name}, in {topic},"
            message = f"an open transaction has held up {where} for {seconds:.0f} s. {advice}"
            if topic != self.job.sink or seconds > SINK_SECONDS:
                raise ClusterError(message)
            if place not in self._warned:
                self._warned.add(place)
                log.warning(message)
