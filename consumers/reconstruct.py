"""Reads outputs and prints the rows that they stand for, each rebuilt with the model it names.

python consumers/reconstruct.py localhost:9092 SINK_TOPIC NAME
"""

import json

import click
from confluent_kafka import Consumer, KafkaException

from streampca.kafka.published import ModelReader


@click.command(help=__doc__)
@click.argument("servers")
@click.argument("topic")
@click.argument("name")
@click.option("--count", default=0, help="Stop after this many. Default: never.")
def main(servers: str, topic: str, name: str, count: int) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": f"{name}.reconstruct",
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",  # or it would also see aborted outputs
        }
    )
    consumer.subscribe([topic])
    done = 0
    with consumer, ModelReader(servers, name) as models:
        while not count or done < count:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            output = json.loads(message.value() or b"")
            model = models.get(output["model"])
            (row,) = model.inverse_transform([output["scores"]]).tolist()
            print(
                json.dumps(output.get("fields", {}) | dict(zip(model.features, row, strict=True))),
                flush=True,
            )
            done += 1


if __name__ == "__main__":
    main()
