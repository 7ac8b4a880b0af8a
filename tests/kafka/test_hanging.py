"""Transactions that end while their partitions have no leader, whose markers Kafka 4.3+ skips.

The coordinator is on the first of two brokers, and the jobs' topics are on the second. That one is
stopped once, with several jobs caught in a transaction, and each test follows one of them.
"""

import signal
import subprocess
from types import SimpleNamespace

import pytest
from confluent_kafka import admin

from tests.commands import COMMAND, Background, until
from tests.kafka.rig import VERSION, App, Broker, free_port, joining, record, settings
from tests.kafka.test_faults import SETTINGS, faulty, verify
from tests.kafka.test_security import SECURITY, allow
from tests.oracle import correlated

ROWS = correlated(300, 6)
SKIPS_MARKERS = not VERSION or tuple(map(int, VERSION[1].split("."))) >= (4, 3)
PATIENT = "-X", "transaction.timeout.ms=300000"
OFFSETS = "__consumer_offsets"
KEPT = {"retention.ms": "-1"}
# The plain listener lets in a super user. The other is for a user with rights of its own.
CLUSTER = [
    "offsets.topic.num.partitions=2",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms=PLAIN",
    "listener.name.users.plain.sasl.jaas.config="
    f'{SECURITY}.plain.PlainLoginModule required user_pca="of-the-test";',
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
]
LOGIN = ["-Xsecurity.protocol=SASL_PLAINTEXT", "-Xsasl.mechanism=PLAIN"]
LOGIN += ["-Xsasl.username=pca", "-Xsasl.password=of-the-test"]


def place(broker, topic, nodes, config):
    """Creates a topic with a partition on each of these nodes."""
    assignment = [[node] for node in nodes]
    new = admin.NewTopic(topic, len(nodes), replica_assignment=assignment, config=config)
    broker.admin.create_topics([new])[topic].result()
    until(lambda: broker.partitions(topic))


def job(broker, spawn, offsets_node, *flags):
    """A job that has 200 rows to do, with its offsets on the given node."""
    app = App(broker, spawn, *flags)
    while sum(app.name.encode()) % 2 != offsets_node - 1:  # the parity of Java's hash of the name
        app = App(broker, spawn, *flags)
    place(broker, app.source, [1], {})
    place(broker, app.sink, [2], {})
    place(broker, f"{app.name}.deltas", [2], KEPT)
    app.send([record(row) for row in ROWS[:200]])
    return app


@pytest.fixture(scope="module")
def caught(kafka_classpath, tmp_path_factory):
    folder, started = tmp_path_factory.mktemp("hanging"), []

    def spawn(*arguments, command=COMMAND, **options):
        log = folder / f"process{len(started)}.log"
        started.append(Background([*command, *arguments], log, **options))
        return started[-1]

    doors = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with Broker(folder / "1", "--listener", f"USERS://{doors[0]}", *settings(*CLUSTER)) as first:
        first.for_users = doors[0]
        first.producer(**{"transactional.id": "first"}).init_transactions()
        with joining(first, folder / "2", *CLUSTER, listeners=[f"USERS://{doors[1]}"]) as second:
            try:
                place(first, OFFSETS, [1, 2], {"cleanup.policy": "compact"})
                yield catch(first, second, spawn)
            finally:
                for process in started:
                    process.kill()
                    process.wait()


def catch(first, second, spawn):
    jobs = SimpleNamespace(
        outputs=job(first, spawn, 1),
        offsets=job(first, spawn, 2, "--client", "kafka-python"),
        aborted=job(first, spawn, 2),
        reused=job(first, spawn, 1),
        unknown=job(first, spawn, 1),
    )
    dying = [
        faulty(app, "pause:offsets:1,kill:committed:1", *PATIENT)
        for app in (jobs.outputs, jobs.offsets)
    ]
    faults = "pause:offsets:1,pause:committed:1,fail:sent:2"
    jobs.survivor = faulty(jobs.reused, faults, *PATIENT)
    paused = [*dying, jobs.survivor]
    # These two are as a worker's, the second as one of a release that did not wait for markers.
    aborting = []
    for app, number in [(jobs.aborted, ".1"), (jobs.unknown, "")]:
        id = f"{app.name}.{'0' * 16}{number}"
        producer = first.producer(**{"transactional.id": id, "transaction.timeout.ms": 300_000})
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(app.sink if number else f"{app.name}.deltas", b"never to be read")
        producer.flush()
        aborting.append(producer)
    for worker in paused:
        worker.hear("FAULT")
    second.stop()
    for producer in aborting:
        producer.abort_transaction(60)
    for worker in paused:
        worker.send_signal(signal.SIGCONT)
        worker.hear("FAULT .* at committed")
    second.start()
    return jobs


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("offsets", "committed"), ("aborted", "aborted")],
)
def test_a_hanging_transaction_is_ended_the_way_that_it_went(caught, name, outcome, tmp_path):
    app = getattr(caught, name)
    said = app.drain(*SETTINGS).stderr
    assert (f"it was {outcome}, and is now ended so" in said) == SKIPS_MARKERS
    assert ("of __consumer_offsets" in said) == (SKIPS_MARKERS and name == "offsets")
    verify(app, ROWS[:200], tmp_path)


@pytest.mark.skipif(not SKIPS_MARKERS, reason="this Kafka skips no marker")
def test_a_worker_without_the_right_to_end_one_stops_until_it_is_granted(caught, tmp_path):
    app = caught.outputs
    app.url = lambda topic: f"kafka://{app.broker.for_users}/{topic}"
    allow(app)
    allow(app, [("topic", topic, "literal", ["read"]) for topic in (app.sink, OFFSETS)])
    assert "may alter the cluster" in app.drain(*SETTINGS, *LOGIN, status=1).stderr
    allow(app, [("broker", "kafka-cluster", "literal", ["alter"])])
    assert "it was committed, and is now ended so" in app.drain(*SETTINGS, *LOGIN).stderr
    verify(app, ROWS[:200], tmp_path, *LOGIN)


def test_an_abort_does_not_undo_the_commit_before_it(caught, tmp_path):
    caught.reused.send([record(row) for row in ROWS[200:]])
    caught.survivor.send_signal(signal.SIGCONT)
    caught.survivor.hear("a fault; trying again")
    caught.survivor.stop()
    verify(caught.reused, ROWS, tmp_path)


@pytest.mark.skipif(not SKIPS_MARKERS, reason="this Kafka skips no marker")
def test_an_unproved_outcome_stops_the_worker_and_the_remedy_works(
    caught, kafka_classpath, tmp_path
):
    app = caught.unknown
    said = app.drain(*SETTINGS, status=1).stderr
    assert "nothing proves which way it went" in said
    tool = ["java", "-cp", kafka_classpath, "org.apache.kafka.tools.TransactionsCommand"]
    flags = said.rpartition("The tool takes ")[2].split()[:6]
    command = [*tool, "--bootstrap-server", app.broker.servers, "abort", *flags]
    subprocess.run(command, check=True, capture_output=True, timeout=90)
    verify(app, ROWS[:200], tmp_path, "--accept-gaps")
