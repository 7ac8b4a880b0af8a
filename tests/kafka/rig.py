"""A real broker, and one application's topics on it, read and written by a plain client."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import defaultdict

import confluent_kafka as ck
from confluent_kafka import admin

from tests.commands import ROOT, streampca, until

SCRIPT = ROOT / "scripts/kafka-broker"
VERSION = ["--version", os.environ["TESTS_KAFKA"]] if os.environ.get("TESTS_KAFKA") else []
QUICK = ["-X", "session.timeout.ms=3000", "-X", "transaction.timeout.ms=4000"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Broker:
    def __init__(self, folder, *arguments, port=None):
        port = port or free_port()
        self.command = [sys.executable, SCRIPT, "--port", str(port), "--data", folder, *arguments]
        self.command += VERSION
        self.folder = folder
        self.servers = f"127.0.0.1:{port}"
        self.config = {"bootstrap.servers": self.servers, "log_level": 0}
        self.config["allow.auto.create.topics"] = False

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline().strip() == self.servers
        self.admin = admin.AdminClient(self.config)
        return self

    def stop(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.communicate()

    def kill(self):
        os.kill(int((self.folder / "broker.pid").read_text()), signal.SIGKILL)
        self.process.communicate()

    __enter__, __exit__ = start, stop

    def partitions(self, topic):
        return len(self.admin.list_topics(topic, timeout=20).topics[topic].partitions)

    def create(self, topic, partitions=1, replicas=1, **config):
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        new = admin.NewTopic(topic, partitions, replicas, config=config)
        self.admin.create_topics([new])[topic].result()
        until(lambda: self.partitions(topic))

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        until(lambda: not self.partitions(topic))

    def settings(self, topic):
        (answer,) = self.admin.describe_configs([admin.ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in answer.result().items()}

    def producer(self, **config):
        own = {
            "message.max.bytes": 50_000_000,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
        }
        return ck.Producer(self.config | own | config)

    def read(self, topic, isolation="read_committed"):
        """Every message there is now."""
        own = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        own |= {"isolation.level": isolation, "fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 10}
        unread, messages = set(range(self.partitions(topic))), []
        consumer, deadline = ck.Consumer(self.config | own), time.monotonic() + 120
        consumer.assign([ck.TopicPartition(topic, p, ck.OFFSET_BEGINNING) for p in unread])
        while unread:
            assert time.monotonic() < deadline
            for message in consumer.consume(10_000, 0.05):
                if not message.error():
                    messages.append(message)
                elif message.error().code() == ck.KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
        consumer.close()
        return messages


def settings(*pairs):
    return [part for pair in pairs for part in ("--set", pair)]


def joining(first, folder, *pairs, listeners=()):
    """A broker with no controller, as node 2 of the cluster of the broker `first`."""
    (folder / "data").mkdir(parents=True)
    cluster = re.search("cluster.id=.*", (first.folder / "data/meta.properties").read_text())[0]
    (folder / "data/meta.properties").write_text(f"{cluster}\nnode.id=2\nversion=1\n")
    config = (first.folder / "server.properties").read_text()
    voters = re.search("controller.quorum.voters=.*", config)[0]
    port = free_port()
    served = ",".join([f"PLAINTEXT://127.0.0.1:{port}", *listeners])
    own = ["node.id=2", "process.roles=broker", voters, f"listeners={served}"]
    return Broker(folder, *settings(*own, f"advertised.listeners={served}", *pairs), port=port)


def record(row, **more):
    return json.dumps({f"f{column}": float(value) for column, value in enumerate(row)} | more)


class App:
    def __init__(self, broker, spawn, *flags):
        self.broker, self.spawn, self.flags = broker, spawn, flags
        self.name = f"app-{uuid.uuid4().hex[:8]}"
        self.source, self.sink = f"{self.name}-in", f"{self.name}-out"

    def url(self, topic):
        return f"kafka://{self.broker.servers}/{topic}"

    def create(self, partitions=3, **config):
        self.broker.create(self.source, partitions, **config)
        return self

    def send(self, values, keys=None, **options):
        producer = self.broker.producer()
        for index, value in enumerate(values):
            producer.produce(
                self.source, value, keys[index] if keys else f"key{index % 17}", **options
            )
            if index % 50_000 == 49_999:
                producer.flush()
        assert producer.flush(60) == 0

    def arguments(self, *flags):
        return [
            "run",
            self.url(self.source),
            self.url(self.sink),
            "--name",
            self.name,
            *self.flags,
            *flags,
        ]

    def drain(self, *flags, **options):
        return streampca(*self.arguments("--until-end", *flags), **options)

    def worker(self, *flags, **options):
        return self.spawn(*self.arguments(*QUICK, *flags), **options)

    def outputs(self):
        return [json.loads(message.value()) for message in self.broker.read(self.sink)]

    def rejects(self):
        return [(dict(m.headers()), m) for m in self.broker.read(f"{self.name}.rejected")]

    def await_outputs(self, count, seconds=60):
        until(lambda: len(self.broker.read(self.sink)) >= count, seconds)
        return self.outputs()

    def assert_exactly_once(self):
        """Each input is among the outputs or the rejects once, and in order within its key."""
        inputs = [
            (m.partition(), m.offset())
            for m in self.broker.read(self.source)
            if m.value() is not None
        ]
        found = [
            (int(h["streampca.partition"]), int(h["streampca.offset"])) for h, _ in self.rejects()
        ]
        offsets = defaultdict(list)
        for message in self.broker.read(self.sink):
            output = json.loads(message.value())
            found.append((output["partition"], output["offset"]))
            offsets[message.key(), output["partition"]].append(output["offset"])
        assert len(found) == len(set(found)), "an input came out twice"
        assert all(some == sorted(some) for some in offsets.values()), "out of order"
        assert set(found) == set(inputs), "an input is missing"
