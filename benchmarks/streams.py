"""Kafka, on a real broker that shares the machine: `python benchmarks/streams.py [SECTION...]`."""

import os
import signal
import time
from itertools import cycle, islice

import numpy as np
from cluster import AS_THE_PEERS, PARTITIONS, Broker, readings, records, running
from confluent_kafka import Consumer, Producer, TopicPartition
from harness import Usage, in_turn, main, row, table

JOBS = (
    ("json", 3, 5000),
    ("json", 16, 1_000_000),
    ("json", 64, 800_000),
    ("json-vector", 384, 150_000),
    ("float32", 384, 150_000),
    ("json-schema", 40, 400_000),
    ("avro", 40, 200_000),
)


def ratio(mine: Usage, peer: Usage) -> str:
    return f"{peer.seconds / mine.seconds:.2f}x, {peer.cpu / mine.cpu:.2f}x"


def compare(broker: Broker, clients: tuple[str, str], codec: str, width: int, count: int) -> None:
    """`clients` are our client and the peer."""
    source = broker.filled(records(codec, width), count)
    ours, peer = in_turn(
        lambda: broker.ours(clients[0], codec, source, "-k", str(min(width, 10))),
        lambda: broker.peer(clients[1], codec, source, count),
    )
    job = f"{count:,} {codec}, {width}"
    row(job, f"{count / ours.seconds:,.0f}", f"{1e6 * ours.cpu / count:.1f}", ratio(ours, peer))
    broker.admin.delete_topics([source])


def throughput() -> None:
    columns = "Records", "A second", "CPU us", "By time, by CPU"
    with running() as broker:
        table("Against the confluent-kafka loop", *columns)
        for job in JOBS:
            compare(broker, ("confluent-kafka", "confluent-kafka"), *job)


def other_peers() -> None:
    columns = "Records", "A second", "CPU us", "By time, by CPU"
    with running() as broker:
        table("Against Quix Streams", *columns)
        compare(broker, ("confluent-kafka", "quix"), "json", 64, 400_000)
        table("With kafka-python, against its loop", *columns)
        compare(broker, ("kafka-python", "kafka-python"), "json", 64, 60_000)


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
            with broker.live(source, sink, *AS_THE_PEERS):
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
        with broker.live(source, broker.topic(), *AS_THE_PEERS, "--until-end") as worker:
            while worker.poll() is None:
                sizes.append(worker.memory_info().rss / 1e6)
                time.sleep(1)
                if len(sizes) == 20:
                    os.kill(broker.java.pid, signal.SIGSTOP)
                    stalled = [time.sleep(1) or worker.memory_info().rss / 1e6 for _ in range(30)]
                    os.kill(broker.java.pid, signal.SIGCONT)
        row(*(f"{size:.0f}" for size in (sizes[10], max(sizes), max(stalled), sizes[-3])))


def keys() -> None:
    table("200 keys of 16 sensors", "Input", "Records a second", "CPU us", "Peak MB")
    with running() as broker:
        wide = broker.filled(records("json", 16), 600_000)
        long = broker.topic()
        producer = Producer(broker.config)
        for index, (host, value) in enumerate(islice(readings(200, 16), 1_600_000)):
            producer.produce(long, value, host)
            if index % 20_000 == 0:
                producer.flush()
        producer.flush()
        for name, source, count, *flags in (
            ("Wide records, --per-key", wide, 600_000, "--per-key"),
            ("One sensor a record, --per-key", long, 1_600_000, "--per-key", "--series", "tag"),
            ("The same, --key", long, 1_600_000, "--key", "host", "--series", "tag"),
        ):
            used = broker.ours("confluent-kafka", "json", source, *flags)
            cells = count / used.seconds, 1e6 * used.cpu / count, used.megabytes
            row(name, *map(format, cells, (",.0f", ".1f", ".0f")))


if __name__ == "__main__":
    main([throughput, other_peers], once=[latency, memory, keys])
