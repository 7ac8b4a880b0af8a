"""Records from confluent-kafka's own serializers. The registry is a stand-in for its REST API."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext

from streampca import StreamingPCA
from tests.oracle import Batch, assert_is_pca, correlated

AVRO = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "site", "type": "string"},
        {"name": "flow", "type": ["null", "double"]},
        {
            "name": "pump",
            "type": {
                "type": "record",
                "name": "Pump",
                "fields": [{"name": "bands", "type": {"type": "array", "items": "double"}}],
            },
        },
    ],
}
JSON_SCHEMA = {"title": "Reading", "type": "object", "properties": {"flow": {"type": "number"}}}


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(200, {"id": len(self.server.schemas), **self.server.schemas[-1]})

    def do_GET(self):
        number = self.path.partition("?")[0].rpartition("/")[2]
        if self.server.outage:
            self.answer(self.server.outage, {"error_code": self.server.outage, "message": "down"})
        elif number.isdigit() and int(number) <= len(self.server.schemas):
            self.answer(200, self.server.schemas[int(number) - 1])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.schemas = []
        server.outage = None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def serialized(registry, topic, rows):
    client = SchemaRegistryClient({"url": registry.url})
    context = SerializationContext(topic, "value")
    writers = (
        AvroSerializer(client, json.dumps(AVRO)),
        JSONSerializer(json.dumps(JSON_SCHEMA), client),
    )
    readings = (
        {"site": "north", "flow": flow, "pump": {"bands": bands}} for flow, *bands in rows.tolist()
    )
    return [writers[index % 2](reading, context) for index, reading in enumerate(readings)]


def test_avro_and_json_schema(either, registry, tmp_path):
    rows = correlated(400, 4)
    values = serialized(registry, either.source, rows)
    (infinite,) = serialized(registry, either.source, np.array([[1, 2, -np.inf, 3]]))
    either.create().send([*values, infinite, values[0][:-5], b"\0\0\0\0\x63abc"])
    said = either.drain(
        "--schema-registry", registry.url, "--learn", "all", "--save", tmp_path / "model"
    ).stderr
    assert "flow, pump.bands[0], pump.bands[1], pump.bands[2]" in said
    either.assert_exactly_once()
    assert_is_pca(StreamingPCA.load(tmp_path / "model"), Batch(rows, standardize=True))
    assert {output["fields"]["site"] for output in either.outputs()} == {"north"}
    rejects = {m.value(): headers["streampca.reason"].decode() for headers, m in either.rejects()}
    assert rejects[b"\0\0\0\0\x63abc"] == "the registry has no schema 99"
    assert rejects[infinite] == "feature 'pump.bands[1]': -inf is not finite"
    assert "does not match its Avro schema" in rejects[values[0][:-5]]


@pytest.mark.parametrize("status", [503, 404])
def test_an_outage_is_waited_out(app, registry, status):
    app.create().send(serialized(registry, app.source, correlated(200, 4)))
    registry.outage = status
    worker = app.worker(
        "--schema-registry", registry.url.replace("//", "//user:hidden@"), "--until-end"
    )
    worker.hear(f"registry answers HTTP {status}")
    time.sleep(0.5)
    registry.outage = None
    worker.finish()
    assert (len(app.outputs()), app.rejects()) == (200, [])
    assert "hidden" not in worker.said
