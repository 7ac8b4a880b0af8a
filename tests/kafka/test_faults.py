"""Exactly once, and an exact model, through kills, pauses, rebalances and broker restarts.

TESTS_FAULTS sets the number of random faults for each client, and TESTS_SEED their order.
TESTS_RESTARTS sets the number of broker restarts in a row, and TESTS_KAFKA the broker's version.
"""

import json
import os
import random
import signal
import sys
import threading
import time
from itertools import islice

import pytest
from confluent_kafka import admin
from numpy.testing import assert_allclose

from streampca import StreamingPCA
from tests.commands import ROOT, fetch, until
from tests.kafka.faulty import STEPS
from tests.kafka.rig import App, Broker, record
from tests.oracle import Batch, assert_is_pca, correlated

FAULTS = int(os.environ.get("TESTS_FAULTS", 0))
RESTART_COUNT = int(os.environ.get("TESTS_RESTARTS", 0))
SEED = int(os.environ.get("TESTS_SEED", 0))
SETTINGS = ("--learn", "all", "-k", 3)
PAST_THE_SESSION = 4.5


def faulty(app, faults, *flags, settings=SETTINGS):
    return app.worker(
        *settings, *flags, command=[sys.executable, "-m", "tests.kafka.faulty", faults], cwd=ROOT
    )


class Feed(threading.Thread):
    """Sends keys and values steadily, with a bad record now and then."""

    def __init__(self, app, messages):
        super().__init__(daemon=True)
        self.app = app
        self.messages = messages
        self.count = 0
        self.done = threading.Event()
        self.start()

    def run(self):
        producer = self.app.broker.producer(**{"topic.metadata.refresh.interval.ms": 1000})
        while not self.done.wait(0.02):
            for key, value in islice(self.messages, 10):
                producer.produce(self.app.source, value, key)
                self.count += 1
            producer.poll(0)
            if self.count % 300 == 0:
                producer.produce(self.app.source, b"bad")
        self.unsent = producer.flush(120)

    def finish(self):
        """Stops, and says how many were sent."""
        self.done.set()
        self.join()
        assert self.unsent == 0
        return self.count


class RowFeed(Feed):
    def __init__(self, app):
        self.rows = correlated(2_000_000, 6)
        super().__init__(app, ((f"key{n % 101}", record(row)) for n, row in enumerate(self.rows)))

    def finish(self):
        """Stops, and gives the rows that were sent."""
        return self.rows[: super().finish()]


def verify(app, rows, folder, *flags):
    app.drain(*SETTINGS, "--save", folder / "model", *flags)
    app.assert_exactly_once()
    model = StreamingPCA.load(folder / "model")
    assert model.n_samples_seen_ == len(rows), "the model has lost or repeated rows"
    assert_is_pca(model, Batch(rows, standardize=True))


class Group:
    """Three workers, and what can befall them."""

    def __init__(self, app, seed, settings=SETTINGS):
        self.app, self.random = app, random.Random(seed)
        self.settings = settings
        self.workers = [faulty(app, "", settings=settings) for _ in range(3)]

    def settle(self):
        until(lambda: all("working on" in worker.said for worker in self.workers), 90)
        time.sleep(self.random.uniform(0.3, 1.5))
        assert all(worker.poll() is None for worker in self.workers), self.obituaries()

    def suffer(self, faults):
        for name, *arguments in faults:
            self.settle()
            print(name, *arguments, flush=True)
            getattr(self, name)(*arguments)
        self.settle()

    def obituaries(self):
        return "\n".join(f"status {w.returncode}: {w.said}" for w in self.workers if w.returncode)

    def replace(self, worker, faults=""):
        worker.wait(90)
        assert "Traceback" not in worker.said, worker.said
        self.workers[self.workers.index(worker)] = successor = faulty(
            self.app, faults, settings=self.settings
        )
        return successor

    def kill(self, worker=None):
        worker = worker or self.random.choice(self.workers)
        worker.kill()
        self.replace(worker)

    def kill_the_leader(self):
        def leads(worker):
            return "as the leader" in worker.said.rpartition("working on")[2]

        self.kill(until(lambda: next(filter(leads, self.workers), None)))

    def leave_and_join(self, faults=""):
        worker = self.random.choice(self.workers)
        worker.terminate()
        return self.replace(worker, faults)

    def pause(self):
        worker = self.random.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(PAST_THE_SESSION)
        worker.send_signal(signal.SIGCONT)

    def at_step(self, action, step):
        worker = self.leave_and_join(f"{action}:{step}:{self.random.randint(1, 12)}")
        worker.hear("FAULT", 90)
        if action == "kill":
            self.replace(worker)
        else:
            time.sleep(PAST_THE_SESSION)
            worker.send_signal(signal.SIGCONT)

    def add_a_partition(self):
        more = admin.NewPartitions(self.app.source, self.app.broker.partitions(self.app.source) + 1)
        self.app.broker.admin.create_partitions([more])[self.app.source].result()

    def restart_the_broker(self, how):
        """It goes while the workers commit, and they are left to find their own way back."""
        getattr(self.app.broker, how)()
        self.app.broker.start()
        written = len(self.app.broker.read(self.app.sink))
        until(lambda: self.obituaries() or len(self.app.broker.read(self.app.sink)) > written, 120)


RESTARTS = [("restart_the_broker", how) for how in ("stop", "kill")]
EVERY_KIND = [
    *[("at_step", "kill", step) for step in STEPS],
    ("at_step", "pause", "sent"),
    *[(name,) for name in ("kill_the_leader", "add_a_partition")],
    *RESTARTS,
]
MORE = [("kill",), ("pause",), ("leave_and_join",), *[("at_step", "pause", step) for step in STEPS]]


@pytest.mark.timeout(600 + 30 * FAULTS)
@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])
def test_three_workers_under_faults(client, kafka_classpath, spawn, tmp_path):
    with Broker(tmp_path / "kafka") as broker:
        app = App(broker, spawn, "--client", client).create(4)
        feed, group = RowFeed(app), Group(app, SEED)
        faults = EVERY_KIND + group.random.choices(
            EVERY_KIND + MORE * 2, k=max(FAULTS - len(EVERY_KIND), 0)
        )
        group.random.shuffle(faults)
        group.suffer(faults)
        rows = feed.finish()
        for worker in group.workers:
            worker.kill()
        verify(app, rows, tmp_path)
        print(
            f"{len(faults)} faults, {len(rows):,} rows: each came out once, and the model is exact"
        )


@pytest.mark.timeout(600 + 60 * RESTART_COUNT)
@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"][: 2 if RESTART_COUNT else 1])
def test_broker_restarts_under_the_default_settings(client, kafka_classpath, spawn, tmp_path):
    """Which rows `--learn normal` withholds depends on timing. That no delta is lost does not: the
    leader stops at any gap between two, and so does `--save`."""
    with Broker(tmp_path / "kafka") as broker:
        app = App(broker, spawn, "--client", client).create(4)
        feed, group = RowFeed(app), Group(app, SEED, settings=())
        group.suffer(RESTARTS * max(RESTART_COUNT // 2, 1))
        rows = feed.finish()
        for worker in group.workers:
            worker.stop()
        app.drain("--save", tmp_path / "model")
        app.assert_exactly_once()
    assert 0.9 * len(rows) < StreamingPCA.load(tmp_path / "model").n_samples_seen_ <= len(rows)


def test_sigterm_ends_a_worker_that_waits_for_a_transaction(app):
    app.create(1).send([record(row) for row in correlated(200, 6)])
    patient = "-X", "transaction.timeout.ms=120000"
    faulty(app, "kill:offsets:1", *patient).finish(-signal.SIGKILL)
    worker = app.worker(*SETTINGS, *patient, "--port", 0)
    until(lambda: "streampca_lag_records" in fetch(f"{worker.url}/metrics"))
    worker.terminate()
    worker.finish(seconds=35)
    assert "stopped while Kafka did not answer" in worker.said


@pytest.mark.parametrize(
    ("sabotage", "failure"), [("", None), ("no-fencing", "an input came out twice")]
)
def test_a_paused_worker_is_fenced(app, sabotage, failure, tmp_path):
    rows = correlated(300, 6)
    app.create(1).send([record(row) for row in rows[:200]])
    app.drain(*SETTINGS)
    app.send([record(row) for row in rows[200:]])
    zombie = faulty(app, f"pause:begun:1,{sabotage}")
    zombie.hear("FAULT")
    app.drain(*SETTINGS)
    zombie.send_signal(signal.SIGCONT)
    until(lambda: "trying again" in zombie.said or len(app.outputs()) > 300)
    zombie.kill()
    if failure:
        with pytest.raises(AssertionError, match=failure):
            app.assert_exactly_once()
    else:
        verify(app, rows, tmp_path)


@pytest.mark.parametrize("sabotage", ["", "no-replay"])
def test_rows_emitted_and_not_yet_stored_are_learned_again(app, sabotage, tmp_path):
    rows = correlated(150, 6)
    app.create(1).send([record(row) for row in rows[:120]])
    app.drain(*SETTINGS)
    app.send([record(row) for row in rows[120:140]])
    faulty(app, "kill:committed:1").finish(-signal.SIGKILL)
    app.send([record(row) for row in rows[140:]])
    if sabotage:  # --accept-gaps, or the leader would stop at the gap before the test could see it
        faulty(app, sabotage, "--until-end", "--accept-gaps").finish()
        with pytest.raises(AssertionError, match="the model has lost or repeated rows"):
            verify(app, rows, tmp_path, "--accept-gaps")
    else:
        verify(app, rows, tmp_path)


def test_a_call_that_never_returns_costs_one_transaction(either, tmp_path):
    app, rows = either, correlated(300, 6)
    app.create(2).send([record(row) for row in rows])
    worker = faulty(app, "hang:offsets:1", "--until-end")
    worker.finish()
    assert "did not answer in time; trying again" in worker.said
    verify(app, rows, tmp_path)


def test_deltas_are_deleted_only_behind_a_checkpoint(app, tmp_path):
    worker, feed = faulty(app.create(2), "hasty"), RowFeed(app)
    worker.hear("features")
    deltas = f"{app.name}.deltas"
    until(
        lambda: len(app.outputs()) > 2500 and all(m.offset() > 6 for m in app.broker.read(deltas))
    )
    worker.kill()
    verify(app, feed.finish(), tmp_path)


def test_per_key_monitors_survive_kills(app):
    rows, keys = correlated(1200, 4), [f"device{index % 4}" for index in range(1200)]
    app.create(2)
    for start in (0, 400, 800):
        app.send([record(row) for row in rows[start : start + 400]], keys[:400])
        faulty(app, "kill:committed:1", "--per-key").finish(-signal.SIGKILL)
    app.drain(*SETTINGS, "--per-key")
    app.assert_exactly_once()
    own = [
        json.loads(m.value())["scores"] for m in app.broker.read(app.sink) if m.key() == b"device1"
    ]
    expected = StreamingPCA(3, standardize=True).transform_then_learn(rows[1::4])
    assert_allclose(own[100:], expected[100:], atol=1e-9)
