"""Workers under a steady stream with bad records: `python benchmarks/soak.py [MINUTES]`."""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, cycle
from operator import itemgetter

import numpy as np
import orjson
from cluster import PARTITIONS, Broker, readings, records, running
from confluent_kafka import Consumer, Message, Producer, TopicPartition
from harness import process, row, table

RATE = 2000
WORKERS = {
    "confluent-kafka": ("shared", "--port", 0),
    "kafka-python": ("shared", "--client", "kafka-python"),
    "--per-key": ("keyed", "--per-key", "--max-keys", 100),
}
HOSTS = 20
SENSORS = 10
SERIES = "--name", "series", "--key", "host", "--series", "tag"
dice = random.Random(0)
ODD: list[Callable[[bytes], bytes]] = [
    lambda value: value[: dice.randrange(1, len(value))],
    lambda value: dice.randbytes(200),
    lambda value: b"[" * 5000,
    lambda value: value.replace(b":", b':"x","y":', 1),
    lambda value: value.replace(b":", b':1e999,"y":', 1),
    lambda value: value.replace(b":", b':null,"y":', 1),
    lambda value: value.replace(b":", b':1e12,"y":', 1),
    lambda value: b'{"new%d":{"a":[1]},' % dice.getrandbits(60) + value[1:],
    lambda value: b'{"note":"%s",' % (b"x" * dice.randrange(20_000)) + value[1:],
]


def read(broker: Broker, topic: str, partitions: int) -> Iterator[Message]:
    reader = Consumer(broker.config | {"group.id": "count", "fetch.queue.backoff.ms": 10})
    reader.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
    while messages := reader.consume(50_000, 3):
        yield from messages
    reader.close()


def times_out(broker: Broker, name: str, sent: int) -> np.ndarray:
    """For each input that came out, how many times it did."""
    outputs = (orjson.loads(message.value()) for message in read(broker, name, PARTITIONS))
    rejects = (
        {name.removeprefix("streampca."): value for name, value in message.headers()}
        for message in read(broker, f"{name}.rejected", 1)
    )
    found = chain(outputs, rejects)
    places = [int(each["partition"]) * sent + int(each["offset"]) for each in found]
    return np.unique(places, return_counts=True)[1]


def tell_of_series(broker: Broker, sent: int) -> None:
    for topic, partitions, names in (
        ("series", PARTITIONS, ("key", "time")),
        ("series.episodes", 1, ("episode", "event")),
    ):
        values = (orjson.loads(message.value()) for message in read(broker, topic, partitions))
        counts = Counter(map(itemgetter(*names), values))
        print(f"{topic}: {len(counts):,} out, {counts.total() - len(counts)} repeated")
    print(f"series: {sent // SENSORS:,} rows and {sent // (SENSORS * 500):,} faults went in")


def soak(minutes: float) -> None:
    table(f"Worker MB at {RATE:,} records a second, 2% of them odd", "Minute", *WORKERS, "Series")
    with running() as broker, ExitStack() as stack:
        source, values = broker.topic(), cycle(records("json", 24))
        workers = [
            stack.enter_context(broker.live(source, name, "--name", name, *flags))
            for name, *flags in WORKERS.values()
        ]
        long, tagged = broker.topic(), readings(HOSTS, SENSORS)
        workers.append(stack.enter_context(broker.live(long, "series", *SERIES, "--port", 0)))
        producer, start, sent, shown = Producer(broker.config), time.monotonic(), 0, 0.0
        while shown < minutes - 1e-9:
            elapsed = time.monotonic() - start
            for _ in range(int(RATE * elapsed) - sent):
                odd, value = dice.random() < 0.02, next(values)
                key = b"stranger%d" % sent if odd else b"device%d" % (sent % 200)
                producer.produce(source, dice.choice(ODD)(value) if odd else value, key)
                host, reading = next(tagged)
                producer.produce(long, reading, host)
                sent += 1
            producer.poll(0.02)
            assert all(worker.poll() is None for worker in workers)
            if elapsed / 60 >= shown + minutes / 10:
                shown += minutes / 10
                row(f"{shown:g}", *(f"{w.memory_info().rss / 1e6:.0f}" for w in workers))
        producer.flush()
        for worker in workers:
            worker.terminate()
            assert worker.wait() == 0
        for name, *flags in (WORKERS["confluent-kafka"], WORKERS["--per-key"]):
            process(*broker.worker(source, name, "--name", name, "--until-end", *flags))
            times = times_out(broker, name, sent)
            print(f"{name}: {sent:,} in, {len(times):,} out, {(times > 1).sum()} repeated")
        process(*broker.worker(long, "series", *SERIES, "--until-end"))
        tell_of_series(broker, sent)


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 30)
