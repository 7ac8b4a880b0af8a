"""A session's transactions, each of which is seen to have ended before the next can begin.

A transaction ends on a partition when its coordinator writes a marker there. From 4.3.0, Kafka
skips the marker of a partition that has no leader at that moment (KAFKA-20734). The commit succeeds
and the records stay open. The producer's next marker decides them too, so an abort would undo
part of a transaction that had committed.

So a producer is used again only once its last transaction is readable wherever it wrote. Otherwise
it is retired for one with a new id. An open transaction is thus always the last of its id, and the
coordinator's record of that id says which way it went. `hanging.py` ends it that way.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from streampca.kafka.client import Cluster, Commit, Consumer, Messages, Producer, RetriableError
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits

# Other workers' transactions hide this one's end too, for as long as they are open.
MARKER_SECONDS = 1.0
# During a longer commit, a worker may have written a skipped marker, which fences this producer.
SLOW_COMMIT_SECONDS = 2.0

Ends = dict[str, dict[int, int]]  # by topic and partition


def ends_of(cluster: Cluster, topics: Iterable[str]) -> Ends:
    ends = {}
    for topic in topics:
        count = cluster.partitions(topic)
        if not count:
            raise RetriableError(f"{topic} was deleted")
        ends[topic] = cluster.offsets(topic, range(count), "end")
    return ends


def is_stable(cluster: Cluster, ends: Ends) -> bool:
    """Says whether every transaction that began before these offsets has ended."""
    return all(
        stable >= offsets[partition]
        for topic, offsets in ends.items()
        for partition, stable in cluster.offsets(topic, offsets, "stable").items()
    )


class Transactions:
    """Commits a session's rounds. It holds the producer in use, and where that last wrote."""

    def __init__(self, job: Job, cluster: Cluster, consumer: Consumer, session: str) -> None:
        self._source = job.source
        self._cluster = cluster
        self._consumer = consumer
        self._session = session
        self.sink = Limits.of(cluster, job.sink)
        self.rejected = Limits.of(cluster, job.topic("rejected"))
        self._producers = 0
        self._producer = self._new_producer()
        self._last_ends: Ends | None = {}  # None if the producer is not to be used again
        self._last_partition: int | None = None  # one of those whose offsets were committed

    def _new_producer(self) -> Producer:
        self._producers += 1
        batch_bytes = min(self.sink.batch_bytes, self.rejected.batch_bytes)
        return self._cluster.producer(f"{self._session}.{self._producers}", batch_bytes)

    def commit(self, outbox: Sequence[Messages], offsets: Mapping[int, Commit]) -> None:
        membership = self._consumer.membership
        if not self._last_has_ended():
            retired = self._producer
            self._producer = self._new_producer()
            retired.close()
        self._producer.begin()
        for messages in outbox:
            self._producer.send(messages)
        started = time.monotonic()
        self._producer.commit(self._source, offsets, membership)
        self._last_partition = min(offsets)
        self._last_ends = None
        if time.monotonic() - started > SLOW_COMMIT_SECONDS:
            return
        with suppress(RetriableError):  # the round has succeeded, whatever happens here
            self._last_ends = ends_of(self._cluster, {messages.topic for messages in outbox})

    def _last_has_ended(self) -> bool:
        if self._last_partition is not None:
            self._consumer.committed([self._last_partition])  # waits for the offsets' marker
        if self._last_ends is None:
            return False
        deadline = time.monotonic() + MARKER_SECONDS
        while not is_stable(self._cluster, self._last_ends):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def close(self) -> None:
        self._producer.close()
