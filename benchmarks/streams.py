"""Kafka, on a real broker that shares the machine: `python benchmarks/streams.py [SECTION...]`."""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition, admin
from harness import Usage, correlated, main, process, row, table

HERE = Path(__file__).parent
PARTITIONS = 4


class Broker:
    def __init__(self, servers: str, pid: int) -> None:
        self.servers, self.java = servers, psutil.Process(pid).children()[0]
        self.config = {"bootstrap.servers": servers, "log_level": 0}
        self.admin = admin.AdminClient(self.config)

    def topic(self) -> str:
        name = uuid.uuid4().hex
        self.admin.create_topics([admin.NewTopic(name, PARTITIONS)])[name].result()
        return name

    def filled(self, values: list[bytes], count: int) -> str:
        topic, producer = self.topic(), Producer(self.config)
        for index, value in enumerate(islice(cycle(values), count)):
            producer.produce(topic, value, b"device%d" % (index % 200))
            if index % 20_000 == 0:
                producer.flush()
        producer.flush()
        return topic

    def worker(self, source: str, sink: str, *flags: object) -> list[str]:
        urls = (f"kafka://{self.servers}/{topic}" for topic in (source, sink))
        return ["-m", "streampca", "run", *urls, "-k", "10", *map(str, flags)]

    def ours(self, client: str, codec: str, source: str, *flags: str) -> Usage:
        formats = [] if codec == "json" else ["--format", codec]
        return process(
            *self.worker(source, self.topic(), "--until-end", "--client", client, *formats, *flags)
        )

    def peer(self, client: str, codec: str, source: str, count: int) -> Usage:
        return process(
            HERE / "kafka_peer.py", client, codec, self.servers, source, self.topic(), count
        )


@contextmanager
def running() -> Iterator[Broker]:
    script = [sys.executable, HERE.parent / "scripts/kafka-broker"]
    with subprocess.Popen(
        script, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            broker = Broker(child.stdout.readline().strip(), child.pid)
            broker.ours(
                "confluent-kafka", "json", broker.filled(records("json", 16), 300_000)
            )  # warms the JVM
            yield broker
        finally:
            child.terminate()


def records(codec: str, width: int) -> list[bytes]:
    rows, names = correlated(20_000, width).round(6), [f"f{column}" for column in range(width)]
    if codec == "json":
        return [orjson.dumps(dict(zip(names, values, strict=True))) for values in rows.tolist()]
    return [values.tobytes() for values in rows.astype(codec)]


def throughput() -> None:
    columns = "Records/s", "CPU us", "confluent loop", "kafka-python loop", "Of a bare copy"
    table(
        "Ratios are of records a second, then of CPU",
        "Records",
        *columns,
        "Our kafka-python, over its loop",
    )
    with running() as broker:
        for codec, width, count in (
            ("json", 16, 1_000_000),
            ("json", 64, 800_000),
            ("json", 384, 200_000),
            ("float32", 384, 300_000),
        ):
            values, few = records(codec, width), count // 6
            source, short = broker.filled(values, count), broker.filled(values, few)

            def ratio(mine: Usage, peer: Usage) -> str:
                return f"{peer.seconds / mine.seconds:.1f}x, {peer.cpu / mine.cpu:.1f}x"

            ours = broker.ours("confluent-kafka", codec, source)
            loop = broker.peer("confluent-kafka", codec, source, count)
            copy = broker.peer("confluent-kafka", "copy", source, count)
            slow, idle = (broker.peer("kafka-python", codec, short, n) for n in (few, 1))
            # It is timed on a sixth of the records, so its start-up must count only once.
            whole = Usage(
                *(start + 6 * (part - start) for part, start in zip(slow, idle, strict=True))
            )
            row(
                f"{codec}, {width}",
                f"{count / ours.seconds:,.0f}",
                f"{1e6 * ours.cpu / count:.1f}",
                ratio(ours, loop),
                ratio(ours, whole),
                f"{copy.seconds / ours.seconds:.0%}",
                ratio(broker.ours("kafka-python", codec, short), slow),
            )
            broker.admin.delete_topics([source, short])


@contextmanager
def live(broker: Broker, source: str, sink: str, *flags: object) -> Iterator[Any]:
    command = [sys.executable, *broker.worker(source, sink, *flags)]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as worker:
        try:
            yield worker
        finally:
            if worker.poll() is None:
                worker.kill()


def latency() -> None:
    table(
        "From send to a committed reader, at 10,000 a second for 20 s",
        "Fields",
        "Median ms",
        "p99 ms",
    )
    with running() as broker:
        for width in (64, 384):
            source, sink, values = broker.topic(), broker.topic(), cycle(records("json", width))
            reader = Consumer(broker.config | {"group.id": sink, "fetch.wait.max.ms": 10})
            reader.assign([TopicPartition(sink, partition, 0) for partition in range(PARTITIONS)])
            producer, delays, sent = Producer(broker.config), [], 0
            with live(broker, source, sink):
                time.sleep(3)
                start = time.time()
                while (elapsed := time.time() - start) < 25:
                    for _ in range(int(10_000 * elapsed) - sent):
                        producer.produce(source, next(values), b"device%d" % (sent % 200))
                        sent += 1
                    producer.poll(0)
                    stamps = [message.timestamp()[1] for message in reader.consume(10_000, 0.003)]
                    now = time.time()
                    delays += [1000 * now - stamp for stamp in stamps if elapsed > 5]
            reader.close()
            row(width, *(f"{delay:.0f}" for delay in np.percentile(delays, [50, 99])))


def memory() -> None:
    table(
        "Worker MB behind 10,000,000 records of 16 fields",
        "At 10 s",
        "Peak",
        "Broker stopped 30 s",
        "At the end",
    )
    with running() as broker:
        source, sizes, stalled = broker.filled(records("json", 16), 10_000_000), [], []
        with live(broker, source, broker.topic(), "--until-end") as worker:
            while worker.poll() is None:
                sizes.append(worker.memory_info().rss / 1e6)
                time.sleep(1)
                if len(sizes) == 20:
                    os.kill(broker.java.pid, signal.SIGSTOP)
                    stalled = [time.sleep(1) or worker.memory_info().rss / 1e6 for _ in range(30)]
                    os.kill(broker.java.pid, signal.SIGCONT)
        row(*(f"{size:.0f}" for size in (sizes[10], max(sizes), max(stalled), sizes[-3])))


def per_key() -> None:
    table("--per-key, 200 keys, 16 fields", "Records/s", "CPU us", "Peak MB")
    with running() as broker:
        used = broker.ours(
            "confluent-kafka", "json", broker.filled(records("json", 16), 600_000), "--per-key"
        )
        row(f"{600_000 / used.seconds:,.0f}", f"{used.cpu / 0.6:.1f}", f"{used.megabytes:.0f}")


if __name__ == "__main__":
    main({section.__name__: section for section in (throughput, latency, memory, per_key)})
