"""Avro and JSON Schema records from confluent-kafka's own serializers, and a registry's faults."""

import io
import json
import struct
import time

import fastavro
import numpy as np
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext

from streampca import StreamingPCA
from tests.commands import json_lines
from tests.kafka import test_protobuf as proto
from tests.kafka.registries import apicurio, printed, stand_in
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


@pytest.fixture
def registry():
    with stand_in() as server:
        yield server


@pytest.fixture(scope="module")
def real_registry(tmp_path_factory):
    with apicurio(tmp_path_factory.mktemp("apicurio")) as server:
        yield server


def serialized(registry, topic, rows, headers=None, conf=None):
    client = SchemaRegistryClient({"url": registry.url})
    # A real registry keeps one type of schema in a subject.
    contexts = [SerializationContext(name, "value", headers) for name in (topic, f"{topic}-json")]
    writers = (
        AvroSerializer(client, json.dumps(AVRO), conf=conf),
        JSONSerializer(json.dumps(JSON_SCHEMA), client, conf=conf),
    )
    readings = (
        {"site": "north", "flow": flow, "pump": {"bands": bands}} for flow, *bands in rows.tolist()
    )
    return [
        writers[index % 2](reading, contexts[index % 2]) for index, reading in enumerate(readings)
    ]


def test_avro_and_json_schema(either, real_registry, tmp_path):
    registry = real_registry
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


def test_the_schema_id_in_a_header(either, registry):
    headers, producer = [], either.create(1).broker.producer()
    conf = {"schema.id.serializer": header_schema_id_serializer}
    values = serialized(registry, either.source, correlated(40, 4), headers, conf)
    for value, header in zip(values, headers, strict=True):
        producer.produce(either.source, value, headers=[("trace", b"1"), header])
    producer.produce(either.source, values[0][:-5], headers=headers[:1])
    producer.flush()
    either.drain("--schema-registry", registry.url)
    assert [m.headers() for m in either.broker.read(either.sink)] == [[("trace", b"1")]] * 40
    ((kept, _),) = either.rejects()
    assert kept["__value_schema_id"] == headers[0][1]


def framed(id, schema, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return struct.pack(">bI", 0, id) + body.getvalue()


def avro_record(name, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def test_a_union_of_references(app, real_registry):
    client = SchemaRegistryClient({"url": real_registry.url})
    pump = avro_record("p.Pump", b="double")
    reading = avro_record("p.Reading", a="double", pump="p.Pump")
    client.register_schema("pump", Schema(json.dumps(pump), "AVRO"))
    needs = [SchemaReference("p.Pump", "pump", 1)]
    client.register_schema("reading", Schema(json.dumps(reading), "AVRO", needs))
    needs = [SchemaReference("p.Reading", "reading", 1)]
    id = client.register_schema(
        f"{app.source}-value", Schema('["null","p.Reading"]', "AVRO", needs)
    )
    whole = ["null", avro_record("p.Reading", a="double", pump=pump)]
    values = [framed(id, whole, {"a": a, "pump": {"b": b}}) for a, b in correlated(30, 2)]
    strays = [b"\0\xff\xff\xff\xffabc", b"\1" + bytes(20)]  # kinds of id that it does not have
    app.create(1).send([*values, framed(id, whole, None), *strays])
    said = printed(app, "--schema-registry", real_registry.url).stderr
    assert "a, pump.b" in said
    assert "30 emitted, 2 rejected, 1 skipped" in said


def test_protobuf(app, real_registry, tmp_path):
    write = proto.serializer(real_registry, app.source)
    app.create(1).send([write(proto.reading(row)) for row in proto.ROWS])
    proto.assert_read(app, tmp_path, "--schema-registry", real_registry.url)
    source = Schema('syntax = "proto3"; message Text { double a = 1; }', "PROTOBUF")
    id = SchemaRegistryClient({"url": real_registry.url}).register_schema("text", source)
    app.send([id.to_bytes(5) + b"\0"])
    assert "use --proto FILE" in printed(app, "--schema-registry", real_registry.url).stderr


def test_schemas_that_java_reads(app, registry):
    """They are in a context, with a deleted reference, an invalid default and a time past 9999."""
    registry.in_context = True
    registry.deleted.add("pump")
    pump = avro_record("p.Pump", b="double")
    time_type = {"type": "long", "logicalType": "timestamp-millis"}
    reading = avro_record("p.Reading", a="double", pump="p.Pump", until=time_type)
    reading["fields"][0]["default"] = None
    registry.add("pump", schema=json.dumps(pump))
    for subject in ("pump", "gone"):
        needs = [{"name": "p.Pump", "subject": subject, "version": 1}]
        registry.add(f"{app.source}-value", schema=json.dumps(reading), references=needs)
    registry.add(f"{app.source}-value", schema='{"type": "nonsense"}')
    plain = avro_record("Reading", a="double", b="double", until="long")
    records = [{"a": a, "b": b, "until": 1000} for a, b in correlated(30, 2)]
    records[-1]["until"] = 2**63 - 1
    app.create(1).send([framed(id, plain, r) for id, r in enumerate(records[:2], 3)])
    app.send([framed(2, plain, record) for record in records])
    done = printed(app, "--schema-registry", registry.url, "--features", "a,pump.b")
    times = [output["fields"]["until"] for output in json_lines(done.stdout)]
    assert times == ["1970-01-01T00:00:01Z"] * 29 + [2**63 - 1]
    assert "version 1 of gone, which the registry does not have" in done.stderr
    assert "schema 4 cannot be used" in done.stderr


def test_registry_properties(app, registry, tmp_path):
    app.create(1).send(serialized(registry, app.source, correlated(30, 4)))
    registry.login = "user:hidden=="
    (tmp_path / "client.properties").write_text(
        f"schema.registry.url={registry.url}\nschema.registry.timeout=10\n"
        "schema.registry.max.retries=2\nschema.registry.cache.capacity=50\n"
        "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info: user:hidden==\n"
    )
    assert (
        len(json_lines(printed(app, "--kafka-config", tmp_path / "client.properties").stdout)) == 30
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-X", "schema.registry.timeout=hidden"], "schema.registry.timeout"),
        (["-X", "schema.registry.timeot=10"], "Unrecognized properties: <-X number 1>"),
        (["-X", "schema.registry.url=http://u:hidden@127.0.0.1:1"], "different registries"),
        (["--schema-registry", "u:hidden@127.0.0.1:1"], "not of the form"),
        (["--schema-registry", "http://127.0.0.1:1/hidden@127.0.0.1:1"], "not URL-encoded"),
    ],
)
def test_a_wrong_registry_setting_is_named(app, registry, flags, expected):
    app.create(1).send(serialized(registry, app.source, correlated(2, 4)))
    said = printed(app, "--schema-registry", registry.url, *flags, status=2).stderr
    assert expected in said
    assert "hidden" not in said


@pytest.mark.parametrize(("scheme", "status"), [("http", 401), ("http", 422), ("https", None)])
def test_a_permanent_error_is_not_retried(app, registry, scheme, status):
    app.create(1).send(serialized(registry, app.source, correlated(2, 4)))
    registry.outage = status
    url = registry.url.replace("http://", f"{scheme}://user:hidden@")
    said = printed(app, "--schema-registry", url, status=1).stderr
    assert (f"HTTP {status}" if status else "TLS") in said
    assert "trying again" not in said
    assert "hidden" not in said


def test_a_wrong_path_is_given_up(app, registry):
    app.create(1).send(serialized(registry, app.source, correlated(2, 4)))
    said = printed(app, "--schema-registry", f"{registry.url}/wrong", status=1).stderr
    assert "HTTP 404: check its URL" in said


def test_framing_without_a_registry_names_the_flag(app, registry):
    values = serialized(registry, app.source, correlated(20, 4))
    app.create(1).send(values)
    assert "give --schema-registry" in app.drain(status=2).stderr
    assert app.rejects() == []
    app.send([json.dumps({"a": a, "b": b}) for a, b in correlated(30, 2)])
    done = printed(app)
    assert len(json_lines(done.stdout)) == 30
    assert "give --schema-registry" in done.stderr
