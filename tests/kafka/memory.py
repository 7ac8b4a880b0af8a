"""Kafka in memory, behind the client interface, on a clock that moves only when someone waits.

It has what exactly-once delivery rests on: transactions and their markers, readers that see only
what is committed, compaction, and a group whose generations fence a member that has lost its place.
`simulation.py` runs workers on it.
"""

import itertools
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from streampca.kafka.client import BATCH_BYTES, PATIENT_SECONDS, ClusterError, RetriableError, Topic
from streampca.pipeline.batch import Records

SESSION_SECONDS = 3.0
TRANSACTION_SECONDS = 4.0
EPOCH_MS = 1_700_000_000_000  # the timestamp at which the clock starts


@dataclass(eq=False)
class Transaction:
    """It is decided first, and ends for its readers when its markers are written."""

    ends_at: float  # by its timeout, until it is decided
    committed: bool | None = None
    logs: list = field(default_factory=list)
    group: "ConsumerGroup | None" = None
    offsets: dict = field(default_factory=dict)


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list | None
    transaction: Transaction | None

    @property
    def is_committed(self):
        return not self.transaction or self.transaction.committed


class PartitionLog:
    """One partition. A marker is an offset with no record."""

    def __init__(self, partition):
        self.partition = partition
        self.records = []
        self.start = 0
        self.end = 0
        self.open = {}  # the first offset of each transaction that has no marker here yet

    @property
    def stable(self):
        return min(self.open.values(), default=self.end)

    def append(self, timestamp, key, value, headers, transaction):
        if transaction and transaction not in self.open:
            self.open[transaction] = self.end
            transaction.logs.append(self)
        parts = timestamp, key, value, headers, transaction
        self.records.append(Record(self.partition, self.end, *parts))
        self.end += 1

    def read(self, offset, most=None):
        """The committed records from `offset` on, and the position after them."""
        stable = self.stable
        edges = (bisect_left(self.records, at, key=attrgetter("offset")) for at in (offset, stable))
        readable = (r for r in map(self.records.__getitem__, range(*edges)) if r.is_committed)
        found = list(itertools.islice(readable, most))
        return found, found[-1].offset + 1 if len(found) == most else max(stable, offset)

    def compact(self):
        """Keeps each key's latest record, unless that is a tombstone."""
        latest = {record.key: record for record in self.read(self.start)[0]}
        kept = sorted(record for record in latest.values() if record.value is not None)
        self.records = kept + [record for record in self.records if record.offset >= self.stable]


class ConsumerGroup:
    """The eager protocol: every member gives up its partitions before any is given new ones."""

    def __init__(self, broker):
        self.broker = broker
        self.members = []
        self.generation = 0
        self.assignment = {}
        self.rejoined = None  # during a rebalance, the members that are ready for it
        self.offsets = {}

    def rebalance(self):
        if self.rejoined is None:
            self.rejoined = set()

    def remove(self, member):
        if member in self.members:
            self.members.remove(member)
            self.rebalance()

    def poll(self, member):
        """Takes a member through a rebalance, as far as the others let it."""
        count = len(self.broker.topics.get(member.topic, ()))
        if member not in self.members:
            self.members.insert(self.broker.random.randint(0, len(self.members)), member)
            self.rebalance()
        if count != sum(map(len, self.assignment.values())):
            self.rebalance()
        if self.rejoined is not None:
            member.assign([], None)
            self.rejoined.add(member)
            if not self.rejoined.issuperset(self.members):
                return
            self.rejoined = None
            self.generation += 1
            edges = [-(-count * n // len(self.members)) for n in range(len(self.members) + 1)]
            ranges = itertools.starmap(range, itertools.pairwise(edges))
            self.assignment = dict(zip(self.members, ranges, strict=True))
        member.assign(self.assignment[member], (self, member, self.generation))

    def fence(self, member, generation):
        if member not in self.members or generation != self.generation:
            raise RetriableError("the member has lost its place in the group")


class Broker:
    """Holds the topics, the groups and the time. `random` decides all that Kafka leaves open."""

    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.topics = {}  # a list of logs for each
        self.configs = {}
        self.ids = {}
        self.groups = defaultdict(lambda: ConsumerGroup(self))
        self.transactions = []  # those that have not ended
        self.marker_seconds = 0.0  # the longest that markers come after a commit
        self.fetch_records = math.inf  # the most that a poll gets from a partition

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        for transaction in [each for each in self.transactions if each.ends_at <= self.now]:
            self._end(transaction)
        for group in self.groups.values():
            for member in list(group.members):
                if self.now - member.client.silent_since > SESSION_SECONDS:
                    group.remove(member)

    def decide(self, transaction, committed):
        transaction.committed = committed
        transaction.ends_at = self.now + self.random.uniform(0, self.marker_seconds)
        self.sleep(0)

    def _end(self, transaction):
        self.transactions.remove(transaction)
        transaction.committed = bool(transaction.committed)
        for log in transaction.logs:
            del log.open[transaction]
            log.end += 1
        if transaction.committed and transaction.group:
            transaction.group.offsets |= transaction.offsets

    def create(self, topic):
        if topic.name not in self.topics:
            self.topics[topic.name] = []
            self.configs[topic.name] = {"cleanup.policy": "delete", **topic.config}
            self.ids[topic.name] = f"{self.random.getrandbits(128):032x}"
            self.add_partitions(topic.name, topic.partitions)

    def add_partitions(self, topic, count):
        logs = self.topics[topic]
        logs += map(PartitionLog, range(len(logs), len(logs) + count))

    def log(self, topic, partition):
        if partition >= len(self.topics.get(topic, ())):
            raise RetriableError(f"{topic} has no partition {partition}")
        return self.topics[topic][partition]

    def append(
        self, topic, value, key=None, headers=None, timestamp=0, partition=-1, transaction=None
    ):
        """Takes the parts of `Messages`, for one record."""
        if partition < 0:
            spread = self.random.getrandbits(16) if key is None else zlib.crc32(key)
            partition = spread % len(self.topics[topic])
        if key is None and "compact" in self.configs[topic]["cleanup.policy"]:
            raise ClusterError(f"{topic} takes no record without a key")
        timestamp = timestamp or EPOCH_MS + int(1000 * self.now)
        self.log(topic, partition).append(timestamp, key, value, headers, transaction)

    def compact(self):
        for topic, config in self.configs.items():
            for log in self.topics[topic] if "compact" in config["cleanup.policy"] else ():
                log.compact()

    def read(self, topic):
        """Every committed record, a partition at a time."""
        return [record for log in self.topics[topic] for record in log.read(log.start)[0]]


class Cluster:
    """One process's clients. Each call first tells `step` its name, where a fault can be put."""

    def __init__(self, broker, step=lambda name: None):
        self.broker = broker
        self.step = step
        self.silent_since = math.inf  # set while the process is paused or dead

    def identity(self):
        return "memory"

    def partitions(self, topic):
        return len(self.broker.topics.get(topic, ()))

    def topic_id(self, topic):
        return self.broker.ids.get(topic)

    def replicas(self, topic):
        return 1

    def create(self, topics: list[Topic]):
        for topic in topics:
            self.step("create")
            self.broker.create(topic)

    def topic_config(self, topic):
        return dict(self.broker.configs[topic])

    def offsets(self, topic, partitions, edge):
        self.step("list")
        return {p: getattr(self.broker.log(topic, p), edge) for p in partitions}

    def delete_before(self, topic, offset):
        log = self.broker.log(topic, 0)
        log.start = max(log.start, offset)
        log.records = [record for record in log.records if record.offset >= offset]

    def consumer(self, topic, group):
        return Consumer(self, topic, self.broker.groups[group])

    def producer(self, transactional_id, batch_bytes=BATCH_BYTES):
        return Producer(self)

    def close(self):
        pass


class Consumer:
    """A poll gets any number of the records that are there, from the partitions in any order."""

    def __init__(self, client, topic, group):
        self.client = client
        self.broker = client.broker
        self.topic = topic
        self.group = group
        self.owned = []
        self.changes = 0
        self.membership = None
        self._joined = False
        self._next = {}
        self._known = set()  # as with a real client, a position is unknown until a poll moves it
        self._paused = set()

    def join(self):
        self._joined = True

    def assign(self, partitions, membership):
        """They wait at their ends until `seek`."""
        if membership != self.membership:
            self.membership = membership
            self.changes += 1
            self.owned = list(partitions)
            self._next = self.ends()
            self._known = set()

    def seek(self, offsets):
        if not self._joined:
            self.owned = sorted(offsets)
        assert set(offsets) <= set(self.owned)
        self._next |= offsets
        self._known -= set(offsets)

    def pause(self, partitions):
        self._paused = set(partitions)

    def poll(self, seconds, most):
        self.client.step("poll")
        if self._joined:
            self.group.poll(self)
        random = self.broker.random
        found = []
        for partition in random.sample(self.owned, len(self.owned)):
            if partition not in self._paused and len(found) < most and random.random() > 0.1:
                found += self._fetch(partition, min(most - len(found), self.broker.fetch_records))
        if len(found) < most:
            self.broker.sleep(seconds)
        parts = "partition", "offset", "timestamp", "key", "value", "headers"
        return Records(*(list(map(attrgetter(part), found)) for part in parts))

    def _fetch(self, partition, most):
        log = self.broker.log(self.topic, partition)
        offset = self._next[partition]
        if not log.start <= offset <= log.end:
            raise RetriableError(f"offset {offset} is out of range in {self.topic}")
        found, self._next[partition] = log.read(offset, most)
        if self._next[partition] > offset:
            self._known.add(partition)
        return found

    def positions(self):
        return {p: self._next[p] for p in self.owned if p in self._known}

    def ends(self):
        return {p: self.broker.log(self.topic, p).end for p in self.owned}

    def committed(self, partitions, seconds=PATIENT_SECONDS):
        self.client.step("fetch offsets")
        wanted = set(partitions)
        broker = self.broker
        held = [t for t in broker.transactions if t.group is self.group and wanted & set(t.offsets)]
        if held:
            wait = max(transaction.ends_at for transaction in held) - broker.now
            broker.sleep(min(wait + 1e-6, seconds))
            if wait > seconds:
                raise RetriableError("an open transaction holds the offsets")
        return {p: commit for p, commit in self.group.offsets.items() if p in wanted}

    def close(self):
        self.group.remove(self)


class Producer:
    """As in Kafka, a transaction's timeout runs from the first thing that it writes."""

    def __init__(self, client):
        self.client = client
        self.broker = client.broker
        self._begun = False
        self._transaction = None

    def begin(self):
        assert not self._begun
        self.client.step("begin")
        self._begun = True

    def _open(self):
        if self._begun and not self._transaction:
            self._transaction = Transaction(self.broker.now + TRANSACTION_SECONDS)
            self.broker.transactions.append(self._transaction)
        if self._transaction and self._transaction.committed is not None:
            raise RetriableError("the transaction has timed out")
        return self._transaction

    def send(self, messages):
        self.client.step("send")
        transaction = self._open()
        for parts in zip(*messages[1:], strict=True):
            self.broker.append(messages.topic, *parts, transaction)

    def flush(self):
        pass

    def commit(self, topic, offsets, membership):
        assert self._begun
        self.client.step("send offsets")
        transaction = self._open()
        group, member, generation = membership
        group.fence(member, generation)
        transaction.group = group
        transaction.offsets = dict(offsets)
        self.client.step("commit")
        self.broker.decide(self._open(), committed=True)
        self._begun = False
        self._transaction = None
        self.client.step("committed")  # a failure here leaves the worker in doubt

    def close(self):
        if self._transaction and self._transaction.committed is None:
            self.broker.decide(self._transaction, committed=False)
