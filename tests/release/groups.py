"""Groups that the release left behind in Kafka: how they were recorded, and how they are put back.

`python -m tests.release.groups FOLDER`, with the release's source in FOLDER, wrote `groups/`.
Each file holds a group's topics, as compaction would leave them, and its committed offsets.
"""

import gzip
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import confluent_kafka as ck
import msgspec
from confluent_kafka import admin
from sklearn.datasets import load_breast_cancer

from tests.kafka.rig import QUICK, App, Broker, record

FOLDER = Path(__file__).with_name("groups")
ROWS = load_breast_cancer().data[:, [0, 1, 4, 8]]
KEYS = ["pump", "fan", "valve"]
BAD = (10, 150, 400)  # each of these rows is followed by a record that is rejected
SHARED = ["--warmup", "50"]
PER_KEY = [*SHARED, "--per-key"]
ALL = ["--learn", "all"]
# The flags, and the rows that the release was given before it stopped. With None it was killed.
GROUPS = {
    "shared-warming-up": ([*SHARED, *ALL], 30),
    "shared-stopped": ([*SHARED, *ALL], 200),
    "shared-killed": ([*SHARED, *ALL], None),
    "shared-killed-learning-normal": (SHARED, None),
    "per-key-warming-up": ([*PER_KEY, *ALL], 30),
    "per-key-stopped": ([*PER_KEY, *ALL], 200),
    "per-key-killed": ([*PER_KEY, *ALL], None),
    "per-key-killed-learning-normal": (PER_KEY, None),
}


class Topic(msgspec.Struct):
    partitions: int
    config: dict[str, str]
    # The partition, offset, timestamp, key, value and headers of each committed record.
    records: list[tuple[int, int, int, bytes | None, bytes, list[tuple[str, bytes]]]]


class Recording(msgspec.Struct):
    rows: int  # how many had been sent
    topics: dict[str, Topic]
    offsets: dict[int, tuple[int, str]]  # by partition, with the commit's metadata

    @property
    def unlearned(self):
        """Counts the records that had been emitted, and whose learning had not been stored."""
        learned = {p: int(re.search(r"learned=(\d+)", c[1])[1]) for p, c in self.offsets.items()}
        return sum(max(offset - learned[p], 0) for p, (offset, _) in self.offsets.items())


def application(name, broker):
    app = App(broker, None, *GROUPS[name][0])
    app.name = f"release-{name}"
    app.source = f"{app.name}-in"
    app.sink = f"{app.name}-out"
    return app


def send(app, producer, rows):
    """The keys take turns, and the rows are a millisecond apart."""
    for row in rows:
        place = {"partition": row % 3 % 2, "timestamp": 1_700_000_000_000 + row}
        for value in [record(ROWS[row]), *["<not json>"] * (row in BAD)]:
            producer.produce(app.source, value, KEYS[row % 3], **place)
    assert producer.flush(60) == 0


# Putting back


def load(name):
    data = gzip.decompress((FOLDER / f"{name}.msgpack.gz").read_bytes())
    return msgspec.msgpack.decode(data, type=Recording)


def replay(recording, app):
    broker = app.broker
    producer = broker.producer()
    for name, topic in recording.topics.items():
        broker.create(name, topic.partitions, **topic.config)
    for name, topic in recording.topics.items():
        if name.endswith(".deltas"):
            _replay_in_place(broker, name, topic.records)
        else:
            _produce(producer, name, topic.records)
    assert producer.flush(60) == 0
    consumer = ck.Consumer(broker.config | {"group.id": app.name})
    offsets = [ck.TopicPartition(app.source, p, *commit) for p, commit in recording.offsets.items()]
    consumer.commit(offsets=offsets, asynchronous=False)
    consumer.close()


def _produce(producer, topic, records):
    for partition, _, timestamp, key, value, headers in records:
        producer.produce(topic, value, key, partition, timestamp=timestamp, headers=headers)


def _replay_in_place(broker, topic, records):
    """A checkpoint names offsets of the deltas, so each has its transaction's marker after it."""
    if records:
        producer = broker.producer(**{"transactional.id": topic, "retry.backoff.ms": 10})
        producer.init_transactions(60)
        for each in records:
            producer.begin_transaction()
            _produce(producer, topic, [each])
            producer.commit_transaction(60)
    assert [offset for _, offset, *_ in records] == list(range(0, 2 * len(records), 2))


# Recording


def _topic(broker, name):
    (answer,) = broker.admin.describe_configs([admin.ConfigResource("topic", name)]).values()
    own = admin.ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    config = {key: entry.value for key, entry in answer.result().items() if entry.source == own}
    messages = broker.read(name)
    if config.get("cleanup.policy") == "compact":
        latest = {message.key(): message for message in messages}
        messages = [message for message in messages if latest[message.key()] is message]
    records = [
        (m.partition(), m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers() or [])
        for m in messages
    ]
    if not name.endswith(("-in", "-out")):  # stamped when put back, so that they do not expire
        records = [(partition, offset, 0, *rest) for partition, offset, _, *rest in records]
    return Topic(broker.partitions(name), config, records)


def _recording(app, rows):
    broker = app.broker
    names = [n for n in broker.admin.list_topics().topics if n.startswith(f"{app.name}.")]
    consumer = ck.Consumer(broker.config | {"group.id": app.name})
    commits = consumer.committed([ck.TopicPartition(app.source, p) for p in range(2)], 60)
    consumer.close()
    return Recording(
        rows,
        {name: _topic(broker, name) for name in [app.source, app.sink, *sorted(names)]},
        {commit.partition: (commit.offset, commit.metadata) for commit in commits},
    )


def _record(app, rows, release):
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-m", *arguments], cwd=release)

    producer = app.create(2, retention_ms=-1).broker.producer()
    send(app, producer, range(rows or 160))
    assert start("streampca", *app.arguments("--until-end")).wait() == 0
    if rows:
        return _recording(app, rows)
    worker = start("tests.kafka.faulty", "kill:committed:9", *app.arguments(*QUICK))
    send(app, producer, [160])
    app.await_outputs(161)
    rows = 161
    while worker.poll() is None:
        send(app, producer, range(rows, rows + 6))
        rows += 6
        time.sleep(0.12)
    return _recording(app, rows)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        for name, (_, rows) in GROUPS.items():
            path = FOLDER / f"{name}.msgpack.gz"
            if not path.exists():
                recording = _record(application(name, broker), rows, sys.argv[1])
                if rows or recording.unlearned:
                    path.write_bytes(gzip.compress(msgspec.msgpack.encode(recording)))
                else:
                    print(f"{name} was killed just after it had stored its state: run this again")
