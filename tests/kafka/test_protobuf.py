"""Protobuf values from the library's own classes and confluent-kafka's serializer."""

import math
import subprocess
import sys

import numpy as np
import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

from streampca import StreamingPCA
from tests.commands import json_lines
from tests.kafka.registries import printed, stand_in
from tests.oracle import Batch, assert_is_pca, correlated

FILES = """
file {
  name: "pump.proto" package: "plant" syntax: "proto3"
  message_type {
    name: "Pump"
    field { name: "bands" number: 1 type: TYPE_DOUBLE label: LABEL_REPEATED }
    field { name: "spare" number: 2 type: TYPE_MESSAGE type_name: ".plant.Pump" }
  }
}
file {
  name: "reading.proto" package: "plant" syntax: "proto3"
  dependency: ["pump.proto", "google/protobuf/timestamp.proto", "google/protobuf/duration.proto",
               "google/protobuf/wrappers.proto"]
  enum_type { name: "Mode" value { name: "IDLE" number: 0 } value { name: "RUN" number: 1 } }
  message_type {
    name: "Site"
    field { name: "city" number: 100 type: TYPE_STRING }
    nested_type {
      name: "Reading"
      field { name: "flow_rate" number: 1 type: TYPE_DOUBLE }
      field { name: "level" number: 2 type: TYPE_DOUBLE proto3_optional: true oneof_index: 0 }
      field { name: "load" number: 3 type: TYPE_SINT64 }
      field { name: "pump" number: 4 type: TYPE_MESSAGE type_name: ".plant.Pump" }
      field { name: "lag" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Duration" }
      field { name: "heat" number: 6 type: TYPE_MESSAGE type_name: ".google.protobuf.DoubleValue" }
      field { name: "gauges" number: 7 type: TYPE_MESSAGE label: LABEL_REPEATED
              type_name: ".plant.Site.Reading.GaugesEntry" }
      field { name: "mode" number: 8 type: TYPE_ENUM type_name: ".plant.Mode" }
      field { name: "made" number: 9 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
      field { name: "trace_id" number: 10 type: TYPE_UINT64 }
      oneof_decl { name: "_level" }
      nested_type {
        name: "GaugesEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING }
        field { name: "value" number: 2 type: TYPE_DOUBLE }
      }
    }
  }
  message_type {
    name: "Pair"
    field { name: "a" number: 1 type: TYPE_DOUBLE }
    field { name: "b" number: 2 type: TYPE_DOUBLE }
  }
}
"""
SET = text_format.Parse(FILES, descriptor_pb2.FileDescriptorSet())
POOL = descriptor_pool.DescriptorPool()
for module in (timestamp_pb2, duration_pb2, wrappers_pb2):
    POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
for file in SET.file:
    POOL.Add(file)
Site, Reading, Pair = (
    message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"plant.{name}"))
    for name in ("Site", "Site.Reading", "Pair")
)
FEATURES = ["flow_rate", "level", "load", "pump.bands[0]", "pump.bands[1]", "lag", "heat"]
FEATURES += ["gauges.x"]
ROWS = correlated(120, len(FEATURES))
ROWS[:, 2] = np.round(ROWS[:, 2] * 2**34)
ROWS[:, 5] = np.round(ROWS[:, 5], 3)
ROWS[::7] = 0  # proto3 does not send these, unless the field has presence


def reading(row, **more):
    flow, level, load, *bands, lag, heat, gauge = row.tolist()
    own = {"flow_rate": flow, "level": level, "load": int(load), "pump": {"bands": bands}}
    own |= {"heat": {"value": heat}, "gauges": {"x": gauge}, "trace_id": 2**64 - 1}
    message = Reading(**own | {"made": {"seconds": 1, "nanos": 5_000_000}} | more)
    message.lag.FromMilliseconds(round(1000 * lag))
    return message


def assert_read(app, folder, *flags):
    done = printed(app, *flags, "--learn", "all", "--save", folder / "model")
    assert ", ".join(FEATURES) in done.stderr
    assert "0 rejected, 0 skipped, 0 holes" in done.stderr
    assert_is_pca(StreamingPCA.load(folder / "model"), Batch(ROWS, standardize=True))
    carried = {"mode": "IDLE", "made": "1970-01-01T00:00:01.005Z", "trace_id": 2**64 - 1}
    assert [output["fields"] for output in json_lines(done.stdout)] == [carried] * len(ROWS)


def serializer(registry, topic, kind=Reading, headers=None):
    conf = {} if headers is None else {"schema.id.serializer": header_schema_id_serializer}
    write = ProtobufSerializer(kind, SchemaRegistryClient({"url": registry.url}), conf)
    return lambda message: write(message, SerializationContext(topic, "value", headers))


@pytest.fixture
def described(tmp_path):
    (tmp_path / "plant.desc").write_bytes(SET.SerializeToString())
    return "--proto", tmp_path / "plant.desc"


def test_through_a_registry(app, tmp_path):
    """The message is nested and has a reference. Half the ids are in a header."""
    headers, producer = [], app.create(1).broker.producer()
    with stand_in() as registry:
        writers = (
            serializer(registry, app.source),
            serializer(registry, app.source, headers=headers),
        )
        for index, row in enumerate(ROWS):
            producer.produce(app.source, writers[index % 2](reading(row)), headers=headers)
            headers.clear()
        producer.flush()
        assert_read(app, tmp_path, "--schema-registry", registry.url)


def test_by_a_descriptor_set(app, described, tmp_path):
    """Half the values have a registry's frame."""
    with stand_in() as registry:
        writers = serializer(registry, app.source), Reading.SerializeToString
        app.create(1).send([writers[index % 2](reading(row)) for index, row in enumerate(ROWS)])
    assert_read(app, tmp_path, *described, "--proto-message", "Reading")


def test_holes_and_bad_values(app, described):
    holes = [reading(ROWS[1], level=None), reading(ROWS[1], heat=None, flow_rate=math.nan)]
    holes += [reading(ROWS[1], pump={}), reading(ROWS[1], mode=7, made={"seconds": 2**60})]
    bad = [reading(ROWS[1], flow_rate=-math.inf), Site(city="Oslo")]
    values = [message.SerializeToString() for message in [*map(reading, ROWS), *holes, *bad]]
    values += [values[1][:-1], bytes(6) + values[1], bytes(5) + b"\x01"]
    app.create(1).send(values)
    said = app.drain(*described, "--proto-message", "plant.Site.Reading").stderr
    assert "124 emitted, 5 rejected, 0 skipped, 5 holes" in said
    assert app.outputs()[-1]["fields"]["mode"] == "Mode(7)"
    expected = ["-inf is not finite", "none of that message's fields", "not a plant.Site.Reading"]
    expected += ["[0] are not those of plant.Site.Reading", "indexes are not valid"]
    for (headers, message), value, reason in zip(app.rejects(), values[-5:], expected, strict=True):
        assert message.value() == value
        assert reason in headers["streampca.reason"].decode()


def test_the_only_outermost_message_needs_no_name(app, described):
    """An empty value is that message with every reading 0."""
    app.create(1).send([Pair(a=a, b=b).SerializeToString() for a, b in ROWS[:, :2]])
    assert "'plant.Site', 'plant.Pair'" in printed(app, *described, status=2).stderr
    fewer = descriptor_pb2.FileDescriptorSet(file=SET.file)
    del fewer.file[1].message_type[0]
    described[1].write_bytes(fewer.SerializeToString())
    assert "120 emitted, 0 rejected, 0 skipped, 0 holes" in printed(app, *described).stderr


@pytest.mark.parametrize(
    "content",
    [
        b'syntax = "proto3";',
        descriptor_pb2.FileDescriptorSet(file=SET.file[1:]).SerializeToString(),
    ],
    ids=["source", "no imports"],
)
def test_what_is_not_a_descriptor_set(app, described, content):
    app.create(1).send([b""])
    described[1].write_bytes(content)
    assert "protoc --include_imports" in printed(app, *described, status=2).stderr


@pytest.mark.parametrize("flag", ["--proto", "--schema-registry"])
def test_a_missing_extra_is_named(app, described, flag):
    code = "import sys; sys.modules['google'] = None; from streampca.cli import main; main()"
    with stand_in() as registry:
        app.create(1).send([serializer(registry, app.source, Pair)(Pair(a=1))])
        flags = described if flag == "--proto" else (flag, registry.url)
        command = [sys.executable, "-c", code, "run", app.url(app.source), "-", "--until-end"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "pip install 'streampca[protobuf]'" in done.stderr
