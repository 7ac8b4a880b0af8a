"""Kafka, on a real broker that shares the machine: `python benchmarks/streams.py [SECTION...]`."""

import os
import signal
import time
from itertools import cycle

import numpy as np
from cluster import PARTITIONS, Broker, records, running
from confluent_kafka import Consumer, Producer, TopicPartition
from harness import Usage, main, row, table

JOBS = (
    ("json", 3, 5000),
    ("json", 16, 1_000_000),
    ("json", 64, 800_000),
    ("json", 150, 300_000),
    ("json", 384, 200_000),
    ("float32", 384, 300_000),
    ("float64", 96, 500_000),
    ("json-schema", 40, 500_000),
    ("avro", 40, 200_000),
)
PART = 8  # kafka-python is timed on this part of a large job


def ratio(mine: Usage, peer: Usage) -> str:
    return f"{peer.seconds / mine.seconds:.1f}x, {peer.cpu / mine.cpu:.1f}x"


def compare(broker: Broker, codec: str, width: int, count: int) -> None:
    values, k = records(codec, width), ("-k", str(min(width, 10)))
    few = count // PART if count > 100_000 else count
    source, short = broker.filled(values, count), broker.filled(values, few)
    ours = broker.ours("confluent-kafka", codec, source, *k)
    loop = broker.peer("confluent-kafka", codec, source, count)
    copy = broker.peer("confluent-kafka", "copy", source, count)
    slow, idle = (broker.peer("kafka-python", codec, short, n) for n in (few, 1))
    # Scaled to the whole job, with its start-up counted once.
    whole = Usage(*(i + count / few * (s - i) for s, i in zip(slow, idle, strict=True)))
    row(
        f"{count:,} {codec}, {width}",
        f"{count / ours.seconds:,.0f}",
        f"{1e6 * ours.cpu / count:.1f}",
        ratio(ours, loop),
        ratio(ours, whole),
        f"{copy.seconds / ours.seconds:.0%}",
        ratio(broker.ours("kafka-python", codec, short, *k), slow),
    )
    broker.admin.delete_topics([source, short])


def throughput() -> None:
    columns = "Records/s", "CPU us", "confluent loop", "kafka-python loop", "Of a bare copy"
    table("By time, then by CPU", "Records", *columns, "Our kafka-python, over its loop")
    with running() as broker:
        for job in JOBS:
            compare(broker, *job)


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
            with broker.live(source, sink):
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
        with broker.live(source, broker.topic(), "--until-end") as worker:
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
    main([throughput], once=[latency, memory, per_key])
