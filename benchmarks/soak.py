"""Workers under a steady stream with bad records: `python benchmarks/soak.py [MINUTES]`."""

import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import orjson
from cluster import PARTITIONS, Broker, records, running
from confluent_kafka import Consumer, Producer, TopicPartition
from harness import process, row, table

RATE = 2000
WORKERS = {
    "confluent-kafka": ("shared", "--port", 0),
    "kafka-python": ("shared", "--client", "kafka-python"),
    "--per-key": ("keyed", "--per-key", "--max-keys", 100),
}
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


def times_out(broker: Broker, name: str, sent: int) -> np.ndarray:
    """For each input that came out, how many times it did."""
    places = []
    for topic, count in ((name, PARTITIONS), (f"{name}.rejected", 1)):
        reader = Consumer(broker.config | {"group.id": "count", "fetch.queue.backoff.ms": 10})
        reader.assign([TopicPartition(topic, partition, 0) for partition in range(count)])
        while messages := reader.consume(50_000, 3):
            for message in messages:
                if topic == name:
                    found = orjson.loads(message.value())
                else:
                    found = {k.removeprefix("streampca."): v for k, v in message.headers()}
                places.append(int(found["partition"]) * sent + int(found["offset"]))
        reader.close()
    return np.unique(places, return_counts=True)[1]


def soak(minutes: float) -> None:
    table(f"Worker MB at {RATE:,} records a second, 2% of them odd", "Minute", *WORKERS)
    with running() as broker, ExitStack() as stack:
        source, values = broker.topic(), cycle(records("json", 24))
        workers = [
            stack.enter_context(broker.live(source, name, "--name", name, *flags))
            for name, *flags in WORKERS.values()
        ]
        producer, start, sent, shown = Producer(broker.config), time.monotonic(), 0, 0.0
        while shown < minutes - 1e-9:
            elapsed = time.monotonic() - start
            for _ in range(int(RATE * elapsed) - sent):
                odd, value = dice.random() < 0.02, next(values)
                key = b"stranger%d" % sent if odd else b"device%d" % (sent % 200)
                producer.produce(source, dice.choice(ODD)(value) if odd else value, key)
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


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 30)
