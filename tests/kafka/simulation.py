"""A group of real `Session`s on the cluster in memory, driven turn by turn under a seeded schedule.

    group = Group(seed, partitions=3, learn="all")
    group.play([Input(record(row)) for row in rows])  # sends them among faults, and then drains
    group.assert_exactly_once()

There are no threads. A worker is paused by running the rest of the group from inside its call.
"""

import json
import math
import random
import sys
import time
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple
from unittest import mock

from streampca.core import storage
from streampca.core.histogram import Histogram
from streampca.kafka import group as stored_group
from streampca.kafka import positions, topics
from streampca.kafka.chunks import StateTopicReader, latest
from streampca.kafka.client import RetriableError, Topic
from streampca.kafka.engines import stored_values
from streampca.kafka.job import Job
from streampca.kafka.session import Session
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats
from tests.kafka.memory import SESSION_SECONDS, TRANSACTION_SECONDS, Broker, Cluster

SOURCE = "in"
SINK = "out"
STEPS = ("poll", "list", "fetch offsets", "begin", "send", "send offsets", "commit", "committed")
# Shorter than a session, between that and a transaction's timeout, and longer than both.
PAUSES = (0.2, (SESSION_SECONDS + TRANSACTION_SECONDS) / 2, 2 * TRANSACTION_SECONDS)
MOST_WORKERS = 3
# These read the time themselves, and not from `Job.clock`.
TIMED = [f"streampca.kafka.{name}" for name in ("chunks", "origin", "topics", "transactions")]


class Input(NamedTuple):
    value: str | None
    key: str | None = None
    timestamp: int = 0  # in milliseconds; 0 is the cluster's time when it is sent
    partition: int = -1  # -1 lets the key decide, or chance


class Killed(BaseException):
    """Unwinds a worker's call, after which nothing of the worker is closed."""


class Worker:
    """One process. As `kafka.worker` does, it starts a new session after any `RetriableError`."""

    def __init__(self, group):
        self.group = group
        self.job = group.job()
        self.stats = Stats()
        self.stats.solve_seconds = Histogram()
        self.cluster = Cluster(group.broker, self._step)
        self.cleanup = ExitStack()
        self.session = None
        self.is_busy = False
        self.fault = None  # a step, and what to call when it is next reached

    def _step(self, name):
        if self.fault and self.fault[0] == name:
            action = self.fault[1]
            self.fault = None
            self.group.happened[action.__name__, name] += 1
            action()

    def turn(self, flush=False):
        self.is_busy = True
        try:
            with self.group.timed():
                if not self.session:
                    topics.prepare(self.job, self.cluster)
                    self.session = Session(self.job, self.cluster, self.stats, self.cleanup)
                self.session.turn(flush)
        except RetriableError as error:
            self.group.troubles[str(error)] += 1
            self.session = None
            self.cleanup.close()
        except Killed:
            pass
        self.is_busy = False

    def stop(self):
        self.fault = None
        self.turn(flush=True)
        self.cleanup.close()
        self.group.workers.remove(self)

    def kill(self):
        self.cluster.silent_since = self.group.broker.now
        self.group.workers.remove(self)
        if self.is_busy:
            raise Killed

    def fail(self):
        raise RetriableError("a fault")

    def pause(self):
        group = self.group
        seconds = group.random.choice(PAUSES)
        self.cluster.silent_since = group.broker.now
        group.feed()
        group.run(0.1, turns=2)
        group.broker.sleep(seconds)
        group.run(0.1, turns=4)
        self.cluster.silent_since = math.inf


class Group:
    """Holds a cluster, the workers of one name, and the inputs that are yet to be sent.

    `settings` are those of `Settings`. Set `may_add_partitions` where no key has to stay in one.
    """

    def __init__(self, seed=0, partitions=3, may_add_partitions=False, **settings):
        self.random = random.Random(seed)
        self.settings = Settings(name="app", **settings)
        self.may_add_partitions = may_add_partitions
        self.broker = Broker(self.random)
        self.broker.create(Topic(SOURCE, partitions, {}))
        self.cluster = Cluster(self.broker)  # for looking on
        self.workers = []
        self.unsent = deque()
        self.burst = sys.maxsize  # the most inputs that are sent at once
        self.happened = Counter()  # the faults, by action and step
        self.troubles = Counter()

    def job(self):
        return Job(SOURCE, SINK, Blueprint.of(self.settings), {}, self.broker.monotonic)

    @contextmanager
    def timed(self):
        modules = [sys.modules[name] for name in TIMED]
        with ExitStack() as stack:
            for module in modules:
                if getattr(module, "time", None) is time:
                    stack.enter_context(mock.patch.object(module, "time", self.broker))
            yield

    # Driving

    def send(self, inputs):
        for value, key, timestamp, partition in inputs:
            value, key = (None if text is None else text.encode() for text in (value, key))
            self.broker.append(SOURCE, value, key, None, timestamp, partition)

    def feed(self):
        count = min(self.random.randint(1, self.burst), len(self.unsent))
        self.send([self.unsent.popleft() for _ in range(count)])

    def join(self):
        self.workers.append(Worker(self))
        return self.workers[-1]

    def run(self, seconds, turns=1, flush=False):
        """Gives each worker that is not paused its turns, in any order, and lets time pass."""
        for _ in range(turns):
            for worker in self.random.sample(self.workers, len(self.workers)):
                if worker in self.workers and not worker.is_busy:
                    worker.turn(flush)
            self.broker.sleep(seconds / turns)

    def disturb(self):
        """Makes one thing happen, or sets it to happen at some step of a worker."""
        choice = self.random.choice
        worker = choice(self.workers)
        event = choice(["kill", "kill", "fail", "pause", "pause", "join", "stop", "other"])
        if event in ("kill", "fail", "pause"):
            worker.fault = choice(STEPS), getattr(worker, event)
        elif event == "join" and len(self.workers) < MOST_WORKERS:
            self.join()
        elif event == "stop":
            worker.stop()
        elif self.may_add_partitions and self.random.random() < 0.5:
            self.broker.add_partitions(SOURCE, 1)
            self.happened["add partition", None] += 1
        else:
            self.broker.compact()

    def play(self, inputs, rounds=12):
        """Sends the inputs over about so many rounds, with faults all along, and then drains."""
        choice = self.random.choice
        self.unsent += inputs
        usual = max(2 * len(self.unsent) // rounds, 1)
        self.broker.marker_seconds = choice([0, 0, 0.02, 1.5])
        self.broker.fetch_records = choice([usual // 4 + 1, math.inf])
        gap = choice([0.01, 0.01, 0.3, 1.2, 70])  # the seconds between a source's bursts
        trickle = choice([0, 0, 4])  # a slow start draws the warm-up out
        for _ in range(self.random.randint(1, MOST_WORKERS) - len(self.workers)):
            self.join()
        while self.unsent:
            self.burst = 15 if trickle > 0 else usual
            trickle -= 1
            self.feed()
            if len(self.workers) < self.random.randint(1, 2):
                self.join()
            self.disturb()
            self.run(0.01, turns=2)
            self.await_rebalance()
            self.run(max(gap, 0.6 * (trickle >= 0)))
        self.drain()

    def await_rebalance(self):
        """Lets the sessions of dead workers run out, and replaces the last one to go."""
        members = self.broker.groups[self.settings.name].members
        if any(member.client.silent_since < math.inf for member in members):
            self.broker.sleep(SESSION_SECONDS + 0.01)
        if not self.workers:
            self.join()

    def drain(self):
        """With no more faults, runs until every input has been emitted and its learning stored."""
        self.broker.marker_seconds = 0
        self.broker.fetch_records = math.inf
        for worker in self.workers:
            worker.fault = None
        for _ in range(200):
            self.await_rebalance()
            self.run(0.3, flush=True)
            if self.is_done():
                return
        raise AssertionError(f"the group is stuck at {self.positions()}: {self.troubles}")

    # Looking on

    def positions(self):
        """The committed positions, emitted and learned, by partition."""
        offsets = self.broker.groups[self.settings.name].offsets
        return {p: (commit.offset, positions.learned_in(commit)) for p, commit in offsets.items()}

    def is_done(self):
        reached = self.positions()
        logs = self.broker.topics[SOURCE]
        behind = any(min(reached.get(log.partition, [0])) < log.end for log in logs)
        return not behind and not self.broker.transactions

    def outputs(self, topic=SINK):
        return [json.loads(record.value) for record in self.broker.read(topic)]

    def rejects(self):
        return [dict(record.headers) for record in self.broker.read("app.rejected")]

    def published(self):
        """Each model that was published, as its id and its bytes."""
        with self.timed(), closing(StateTopicReader(self.cluster, "app.models", None)) as log:
            return [(int(value.name), value.data) for value in log.read_to_end()]

    def checkpoint(self):
        with self.timed(), closing(StateTopicReader(self.cluster, "app.checkpoint", None)) as log:
            return latest(log.read_to_end()).get("checkpoint")

    def stored(self):
        """What the keys topic holds, by source partition and name."""
        with self.timed():
            places = range(self.cluster.partitions("app.keys"))
            return stored_values(self.cluster, "app.keys", places)

    def save(self, path):
        """Writes what `--save` would."""
        with self.timed():
            storage.save(stored_group.model_file(self.job(), self.cluster, Stats()), path)
        return path

    def assert_exactly_once(self):
        """Each input is among the outputs or the rejects once, and in order within its key."""
        inputs = {(r.partition, r.offset) for r in self.broker.read(SOURCE) if r.value is not None}
        found = [
            (int(h["streampca.partition"]), int(h["streampca.offset"])) for h in self.rejects()
        ]
        offsets = defaultdict(list)
        for record, output in zip(self.broker.read(SINK), self.outputs(), strict=True):
            found.append((output["partition"], output["offset"]))
            offsets[record.partition, output["partition"]].append(output["offset"])
        assert len(found) == len(set(found)), "an input came out twice"
        assert all(some == sorted(some) for some in offsets.values()), "out of order"
        assert set(found) == inputs, "an input is missing"
