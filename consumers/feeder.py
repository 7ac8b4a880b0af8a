"""Plays a CSV or JSON-lines file into a topic, which it creates if it is missing.

python consumers/feeder.py localhost:9092 TOPIC [FILE]

With no file it plays the normal rows of NASA's Shuttle telemetry.
"""

import csv
import gzip
import json
import signal
import sys
import time
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import click
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic


def records(path: str | None) -> Iterator[dict[Any, Any]]:
    if path is None:
        from river import datasets

        yield from (record for record, anomalous in datasets.Shuttle() if not anomalous)
        return
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        # A CSV file's numbers go as strings, which streampca reads as numbers.
        yield from (
            csv.DictReader(file) if ".csv" in path else map(json.loads, filter(str.strip, file))
        )


def create(servers: str, topic: str, partitions: int, config: dict[str, str]) -> None:
    admin = AdminClient({"bootstrap.servers": servers})
    try:
        admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise click.ClickException(error.args[0].str()) from None


@click.command(help=__doc__)
@click.argument("servers")
@click.argument("topic")
@click.argument("path", metavar="[FILE]", type=click.Path(exists=True), required=False)
@click.option("--key", help="The field to use as the message key.")
@click.option("--rate", default=0.0, help="Records a second. Default: as fast as it goes.")
@click.option(
    "--interval", default=0.0, help="Stamp the records as history, this many seconds apart."
)
@click.option("--partitions", default=4, help="For a new topic.")
@click.option("--loop", is_flag=True, help="Play it again and again.")
def main(
    servers: str,
    topic: str,
    path: str | None,
    key: str | None,
    rate: float,
    interval: float,
    partitions: int,
    loop: bool,
) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if interval and loop:
        raise click.UsageError(
            "--interval cannot go with --loop: the stamps would pass the present"
        )
    # History may be older than the broker's default retention.
    create(servers, topic, partitions, {"retention.ms": "-1"} if interval else {})
    first = time.time() - interval * sum(1 for _ in records(path)) if interval else 0
    failures: list[object] = []
    producer = Producer(
        {"bootstrap.servers": servers, "enable.idempotence": True, "partitioner": "murmur2_random"}
    )
    start = time.monotonic()
    played = chain.from_iterable(map(records, repeat(path) if loop else [path]))
    try:
        for count, record in enumerate(played):
            while len(producer) > 10_000:
                producer.poll(0.05)
            if rate:
                time.sleep(max(start + count / rate - time.monotonic(), 0))
            producer.produce(
                topic,
                json.dumps(record),
                str(record[key]) if key else None,
                timestamp=int(1000 * (first + count * interval)),  # 0 is now
                on_delivery=lambda error, _: failures.extend(filter(None, [error])),
            )
            producer.poll(0)
    finally:
        unsent = producer.flush(30)
    if failures or unsent:
        raise click.ClickException(f"{len(failures) + unsent} records were not delivered")


if __name__ == "__main__":
    main()
