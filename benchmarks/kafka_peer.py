"""The loops that one would write by hand, batched and at least once, and a job on Quix Streams.

`kafka_peer.py confluent-kafka|kafka-python|quix CODEC|copy SERVERS SOURCE SINK COUNT`
"""

import gc
import io
import json
import sys
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any

BATCH = 2000


def reader(codec: str, loads: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
    """It knows its one schema and validates nothing, which beats confluent's deserializers."""
    if codec != "avro":
        return (lambda value: loads(value[5:])) if codec == "json-schema" else loads
    import fastavro

    @cache
    def schema(width: int) -> Any:
        fields = [{"name": f"f{column}", "type": "double"} for column in range(width)]
        return fastavro.parse_schema({"type": "record", "name": "Reading", "fields": fields})

    return lambda value: fastavro.schemaless_reader(io.BytesIO(value[5:]), schema(value[4]))


def reducer(
    codec: str, loads: Callable[[bytes], Any], dumps: Callable[[Any], bytes]
) -> Callable[[list[bytes]], Any]:
    if codec == "copy":
        return lambda values: values
    import numpy as np
    from sklearn.decomposition import IncrementalPCA

    model, read = IncrementalPCA(), reader(codec, loads)

    def reduce(values: list[bytes]) -> Any:
        if codec.startswith("float"):
            rows = np.frombuffer(b"".join(values), codec).reshape(len(values), -1)
        elif codec == "json-vector":
            rows = np.array([read(value)["vector"] for value in values])
        else:
            pick = itemgetter(*read(values[0]))
            rows = np.array([pick(read(value)) for value in values])
        model.n_components = min(10, rows.shape[1])
        if len(rows) >= 10:
            model.partial_fit(rows)
        elif not hasattr(model, "components_"):
            return values
        return [dumps({"scores": scores}) for scores in model.transform(rows).tolist()]

    return reduce


def with_confluent(codec: str, servers: str, source: str, sink: str, count: int) -> None:
    import orjson
    from confluent_kafka import Consumer, Producer

    tuned = {
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
    }
    consumer = Consumer({"bootstrap.servers": servers, "group.id": sink, **tuned})
    producer = Producer({"bootstrap.servers": servers})
    reduce = reducer(codec, orjson.loads, orjson.dumps)
    consumer.subscribe([source])
    while count > 0:
        if messages := consumer.consume(min(BATCH, count), 1):
            for message, value in zip(messages, reduce([m.value() for m in messages]), strict=True):
                producer.produce(sink, value, message.key())
            producer.flush()
            consumer.commit(asynchronous=True)
            count -= len(messages)


def with_kafka_python(codec: str, servers: str, source: str, sink: str, count: int) -> None:
    from kafka import KafkaConsumer, KafkaProducer

    common = {"bootstrap_servers": servers, "metrics_enabled": False}
    consumer = KafkaConsumer(
        source, group_id=sink, enable_auto_commit=False, auto_offset_reset="earliest", **common
    )
    producer = KafkaProducer(batch_size=2**18, linger_ms=5, **common)
    reduce = reducer(codec, json.loads, lambda output: json.dumps(output).encode())
    while count > 0:
        if records := [record for part in consumer.poll(1000, BATCH).values() for record in part]:
            for record, value in zip(records, reduce([r.value for r in records]), strict=True):
                producer.send(sink, value, record.key)
            producer.flush()
            consumer.commit_async()
            count -= len(records)


def with_quix(codec: str, servers: str, source: str, sink: str, count: int) -> None:
    """Exactly once. It hands over one record at a time, so only the learning is batched."""
    import numpy as np
    from quixstreams import Application
    from sklearn.decomposition import IncrementalPCA

    app = Application(
        servers,
        consumer_group=sink,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        loglevel="ERROR",
    )
    model, waiting = IncrementalPCA(10), []

    def reduce(record: dict[str, float]) -> dict[str, Any]:
        row = np.fromiter(record.values(), float, len(record))
        waiting.append(row)
        if len(waiting) == BATCH:
            model.partial_fit(np.array(waiting))
            waiting.clear()
        if not hasattr(model, "components_"):
            return {"scores": None}
        return {"scores": model.components_.dot(row - model.mean_).tolist()}

    app.dataframe(app.topic(source)).apply(reduce).to_topic(app.topic(sink))
    app.run(count=count, collect=False)


if __name__ == "__main__":
    gc.set_threshold(200_000)
    client, codec, servers, source, sink, count = sys.argv[1:]
    loops = {
        "confluent-kafka": with_confluent,
        "kafka-python": with_kafka_python,
        "quix": with_quix,
    }
    loops[client](codec, servers, source, sink, int(count))
