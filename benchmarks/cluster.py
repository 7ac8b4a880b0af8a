"""For the Kafka benchmarks: a real broker, records in each codec, and workers."""

import io
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import fastavro
import orjson
import psutil
from confluent_kafka import Producer, admin
from harness import Usage, correlated, process

HERE = Path(__file__).parent
# Quix Streams needs an older confluent-kafka, so `make bench` gives it an environment of its own.
QUIX_PYTHON = HERE.parent / ".venv/quix/bin/python"
PARTITIONS = 4
EPOCH = 1_790_000_000
AS_THE_PEERS = "-k", "10"
JSON_SCHEMA_ID = 2**20  # any other id is the Avro schema of that many fields


def avro_schema(width: int) -> dict[str, Any]:
    fields = [{"name": f"f{column}", "type": "double"} for column in range(width)]
    return {"type": "record", "name": "Reading", "fields": fields}


def records(codec: str, width: int) -> list[bytes]:
    rows, names = correlated(20_000, width).round(6), [f"f{column}" for column in range(width)]
    if codec.startswith("float"):
        return [values.tobytes() for values in rows.astype(codec)]
    if codec == "json-vector":
        return [orjson.dumps({"vector": values}) for values in rows.tolist()]
    readings = [dict(zip(names, values, strict=True)) for values in rows.tolist()]
    if codec != "avro":
        prefix = b"" if codec == "json" else JSON_SCHEMA_ID.to_bytes(5)
        return [prefix + orjson.dumps(reading) for reading in readings]
    schema, bodies = fastavro.parse_schema(avro_schema(width)), [io.BytesIO() for _ in readings]
    for body, reading in zip(bodies, readings, strict=True):
        fastavro.schemaless_writer(body, schema, reading)
    return [width.to_bytes(5) + body.getvalue() for body in bodies]


def readings(hosts: int, width: int) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values without end: one sensor a record, and a row from each host every 10 s.

    For the last 20 rows of every 500, each host's first sensor is far off.
    """
    rows = cycle(correlated(20_011, width).round(4).tolist())
    for tick in range(sys.maxsize):
        for host in (f"host{number}" for number in range(hosts)):
            values = list(next(rows))
            values[0] += 10 * (tick % 500 >= 480)
            for sensor, value in enumerate(values):
                record = {"time": EPOCH + 10 * tick, "host": host, "tag": f"s{sensor}"}
                yield host.encode(), orjson.dumps(record | {"value": value})


class _Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        id = int(self.path.partition("?")[0].rpartition("/")[2])
        answer = {"schemaType": "JSON", "schema": "{}"}
        if id != JSON_SCHEMA_ID:
            answer = {"schema": orjson.dumps(avro_schema(id)).decode()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(orjson.dumps(answer))

    def log_message(self, *_: Any) -> None:
        pass


class Broker:
    def __init__(self, servers: str, pid: int) -> None:
        self.servers, self.java = servers, psutil.Process(pid).children()[0]
        self.config = {"bootstrap.servers": servers, "log_level": 0}
        self.admin = admin.AdminClient(self.config)
        registry = ThreadingHTTPServer(("127.0.0.1", 0), _Registry)
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        self.registry = f"http://127.0.0.1:{registry.server_port}"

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
        return ["-m", "streampca", "run", *urls, *map(str, flags)]

    def ours(self, client: str, codec: str, source: str, *flags: str) -> Usage:
        if codec not in ("json", "json-vector"):
            raw = codec.startswith("float")
            flags += ("--format", codec) if raw else ("--schema-registry", self.registry)
        flags += (*AS_THE_PEERS, "--until-end", "--client", client)
        return process(*self.worker(source, self.topic(), *flags))

    def peer(self, client: str, codec: str, source: str, count: int) -> Usage:
        places = self.servers, source, self.topic()
        python = QUIX_PYTHON if client == "quix" else sys.executable
        return process(HERE / "kafka_peer.py", client, codec, *places, count, python=python)

    @contextmanager
    def live(self, source: str, sink: str, *flags: object) -> Iterator[Any]:
        command = [sys.executable, *self.worker(source, sink, *flags)]
        with tempfile.TemporaryFile() as log, psutil.Popen(command, stderr=log) as worker:
            try:
                yield worker
            finally:
                if (status := worker.poll()) is None:
                    worker.kill()
                elif status:
                    log.seek(0)
                    sys.exit(f"{command} failed:\n{log.read().decode()[-3000:]}")


@contextmanager
def running() -> Iterator[Broker]:
    script, pipe = [sys.executable, HERE.parent / "scripts/kafka-broker"], subprocess.PIPE
    with subprocess.Popen(script, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as child:
        try:
            broker = Broker(child.stdout.readline().strip(), child.pid)
            warming = broker.filled(records("json", 16), 300_000)  # for the JVM
            broker.ours("confluent-kafka", "json", warming)
            yield broker
        finally:
            child.terminate()
