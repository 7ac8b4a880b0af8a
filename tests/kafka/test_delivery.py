"""Sources, sinks and brokers that are not as a job would have made them."""

import logging
import os
import signal
import subprocess
import time
from contextlib import closing

import kafka
import pytest

from streampca import StreamingPCA
from streampca.kafka import confluent
from streampca.kafka.client import DEFAULTS, ClusterError, Messages, RetriableError
from tests.commands import json_lines, streampca, until
from tests.conftest import tool
from tests.kafka.rig import App, Broker, record, settings
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(3300, 4)
RECORDS = [record(row) for row in ROWS]
HOUR_MS = 3_600_000


def make_anew(app):
    app.broker.delete(app.source)
    app.create(1).send(RECORDS[300:])


def make_anew_unseen(app, process):
    """The process never sees the topic absent, nor shorter than its own position."""
    process.send_signal(signal.SIGSTOP)
    make_anew(app)
    process.send_signal(signal.SIGCONT)


def test_a_source_made_anew_under_a_worker_loses_nothing(either, tmp_path):
    app = either.create(1)
    app.send(RECORDS[:300])
    app.drain("--learn", "all")
    worker = app.worker("--learn", "all", "-X", "session.timeout.ms=30000")
    worker.hear("working on")
    make_anew_unseen(app, worker)
    worker.finish(1)
    assert f"{app.source} was deleted and made anew" in worker.said
    assert len(app.outputs()) == 300
    app.drain("--learn", "all", "--accept-gaps")
    app.drain("--learn", "all", "--save", tmp_path / "model")
    assert [output["offset"] for output in app.outputs()] == [*range(300), *range(3000)]
    assert_is_pca(StreamingPCA.load(tmp_path / "model"), Batch(ROWS, standardize=True))


def test_a_source_made_anew_between_runs_is_read_from_its_beginning(app):
    app.create(2).send(RECORDS[:300])
    app.drain("--per-key")
    make_anew(app)
    assert "made anew. Give --accept-gaps" in app.drain("--per-key", status=1).stderr
    app.drain("--per-key", "--accept-gaps")
    assert len(app.outputs()) == 3300


def test_a_source_made_anew_stops_a_run_to_a_file(either, tmp_path):
    app = either.create(1)
    app.send(RECORDS[:300])
    with (tmp_path / "out").open("w") as file:
        reader = app.spawn("run", app.url(app.source), *app.flags, stdout=file)
    until(lambda: (tmp_path / "out").read_text().count("\n") == 300)
    make_anew_unseen(app, reader)
    reader.finish(1)
    assert "was deleted and made anew" in reader.said
    assert len(json_lines((tmp_path / "out").read_text())) == 300


def test_a_deleted_source_stops_the_worker_and_stays_deleted(either):
    worker = either.create(1).worker()
    worker.hear("working on")
    either.broker.delete(either.source)
    worker.finish(1)
    assert f"there is no topic {either.source}" in worker.said
    assert not either.broker.partitions(either.source)


class Latin1(str):
    def encode(self, *_):
        return super().encode("latin-1")


def test_every_compression_and_a_header_that_is_not_utf_8(either):
    either.create(1)
    for index, codec in enumerate(["gzip", "lz4", "snappy", "zstd"]):
        producer = either.broker.producer(**{"compression.type": codec, "linger.ms": 100})
        for value in RECORDS[50 * index : 50 * index + 50]:
            producer.produce(either.source, value)
        producer.flush()
    producer = kafka.KafkaProducer(bootstrap_servers=either.broker.servers, linger_ms=100)
    for value, name in zip(RECORDS, ["before", Latin1("caf\xe9"), "after"], strict=False):
        producer.send(either.source, value.encode(), headers=[(name, b"1"), ("more", b"2")])
    producer.close()
    either.drain()
    either.assert_exactly_once()
    names = [message.headers()[0][0] for message in either.broker.read(either.sink)[200:]]
    odd = "caf\ufffd" if "kafka-python" in either.flags else "streampca.headers_dropped"
    assert names == ["before", odd, "after"]


def test_a_strict_sink_costs_only_the_records_that_it_cannot_take(either, tmp_path):
    strict = {"cleanup_policy": "compact", "message_timestamp_before_max_ms": HOUR_MS}
    either.broker.create(either.sink, max_message_bytes=65536, **strict)
    either.broker.create(f"{either.name}.rejected", max_message_bytes=32768)
    now = int(1000 * time.time())
    keys = [str(index) for index in range(3300)]
    either.create(1).send([RECORDS[0], record(ROWS[0], note="x" * 70_000)], [None, "large"])
    either.send(RECORDS[:3000], keys, timestamp=now - 48 * HOUR_MS)
    either.send(RECORDS[3000:], keys[3000:], timestamp=now)
    either.drain("--learn", "all", "--save", tmp_path / "model")
    either.assert_exactly_once()
    keyless, large = (headers["streampca.reason"].decode() for headers, _ in either.rejects())
    assert "cleanup.policy=compact" in keyless
    assert "max.message.bytes" in large
    assert either.broker.read(either.sink)[-1].timestamp()[1] == now
    assert_is_pca(StreamingPCA.load(tmp_path / "model"), Batch(ROWS, standardize=True))


def test_a_sink_too_small_for_any_output_is_named(either):
    either.broker.create(either.sink, max_message_bytes=4000)
    either.create(1).send([record(row) for row in correlated(300, 250)])
    said = either.drain("-k", "all", status=1).stderr
    assert "max.message.bytes" in said
    assert "trying again" not in said


def test_a_send_after_a_refused_record_gives_the_cause(app):
    app.broker.create(app.sink, max_message_bytes=4000)
    message = Messages(app.sink, [os.urandom(5000)], [None], [None], [0], [0])
    with (
        closing(confluent.Cluster(app.broker.servers, DEFAULTS)) as cluster,
        closing(cluster.producer(app.name)) as producer,
    ):
        producer.begin()
        producer.send(message)
        producer.flush()
        with pytest.raises(ClusterError, match=r"max\.message\.bytes"):
            producer.send(message)


def test_a_file_into_a_strict_sink(app, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(RECORDS))
    app.broker.create(app.sink, max_message_bytes=65536)
    streampca("run", tmp_path / "rows.jsonl", app.url(app.sink))
    assert len(app.outputs()) == 3300
    app.create(cleanup_policy="compact")
    said = streampca("run", tmp_path / "rows.jsonl", app.url(app.source), status=1).stderr
    assert "cleanup.policy=compact" in said


@pytest.mark.parametrize(
    ("role", "config", "remedy"),
    [
        ("checkpoint", {"retention_ms": HOUR_MS}, "cleanup.policy=compact"),
        ("checkpoint", {"cleanup_policy": "compact,delete"}, "cleanup.policy=compact"),
        ("deltas", {"retention_ms": HOUR_MS}, "retention.ms=-1"),
        ("deltas", {"retention_ms": -1, "retention_bytes": 10**6}, "retention.bytes=-1"),
        ("deltas", {"retention_ms": -1, "cleanup_policy": "compact"}, "cleanup.policy=delete"),
        ("models", {"max_message_bytes": 65536}, "max.message.bytes=1048588"),
        ("rejected", {"cleanup_policy": "compact"}, "cleanup.policy=delete"),
    ],
)
def test_a_topic_that_would_lose_state_is_refused_by_name(app, role, config, remedy):
    app.create(1).broker.create(f"{app.name}.{role}", **config)
    said = app.drain(status=1).stderr
    assert f"{app.name}.{role} has " in said
    assert f"set {remedy} on it" in said


def test_created_topics_need_as_many_replicas_in_sync_as_the_source(app):
    app.create(1, min_insync_replicas=2).drain()
    ours = [f"{app.name}.{role}" for role in ("rejected", "checkpoint", "deltas", "models")]
    for topic in [app.sink, *ours]:
        assert app.broker.settings(topic)["min.insync.replicas"] == "2"


POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.*;

public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (!topic.topic().startsWith("__") && topic.configs().containsKey("segment.bytes"))
            throw new InvalidConfigurationException("segment.bytes cannot be set");
        if (topic.topic().startsWith("bare") && !topic.configs().isEmpty())
            throw new PolicyViolationException("no setting is allowed");
    }
    public void configure(Map<String, ?> settings) {}
    public void close() {}
}
"""


@pytest.fixture(scope="module")
def managed(kafka_classpath, tmp_path_factory):
    """Refuses segment.bytes, and any setting on a topic whose name begins with `bare`."""
    folder = tmp_path_factory.mktemp("managed")
    (folder / "Policy.java").write_text(POLICY)
    subprocess.run([tool("javac"), "-cp", kafka_classpath, folder / "Policy.java"], check=True)
    own = settings("create.topic.policy.class.name=Policy", "group.min.session.timeout.ms=6000")
    with Broker(folder / "kafka", "--plugin", folder, *own) as broker:
        yield broker


@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])
def test_a_broker_that_refuses_settings(managed, spawn, client):
    app = App(managed, spawn, "--client", client).create(1)
    app.sink = f"bare-{app.sink}"
    app.send(RECORDS[:200])
    assert "deltas is created without segment.bytes=67108864:" in app.drain().stderr
    app.assert_exactly_once()
    app.send(RECORDS[200:210])  # with nothing to do, it could finish before it has joined
    said = app.drain("-X", "session.timeout.ms=3000", status=1).stderr
    assert "sessiontimeout" in said.lower().replace(" ", "")
    app.name = f"bare-{app.name}"
    said = app.drain(status=1).stderr
    assert f"cannot create {app.name}.checkpoint, which needs cleanup.policy=compact" in said
    assert "no setting is allowed" in said


def test_a_job_in_which_every_record_is_rejected_fails_and_says_why(app):
    app.create(2).send([f"<reading>{index}</reading>" for index in range(40)] + [b"{}"])
    last = app.drain(status=1).stderr.splitlines()[-1]
    assert "every record was rejected; the commonest reasons: not JSON" in last
    assert "(40)" in last
    app.send([*RECORDS[:200], *(record(ROWS[0], f2=f"x{index}") for index in range(3))])
    app.drain()
    app.send([record(ROWS[0], f2="stray")])
    assert "'stray' is not a number (1)" in app.drain().stderr
    app.send([record(ROWS[0], f2=f"text{index}") for index in range(150)])
    assert "is not a number (150)" in app.drain(status=1).stderr.splitlines()[-1]
    app.assert_exactly_once()


@pytest.mark.parametrize("level", [logging.DEBUG, logging.ERROR])
def test_a_fenced_producer_that_goes_on_to_log_gives_a_retriable_error(app, caplog, level):
    caplog.set_level(level, "librdkafka")
    app.broker.create(app.sink, 1)
    cluster = confluent.Cluster(app.broker.servers, {**DEFAULTS, "debug": "eos,msg,broker"})
    message = Messages(app.sink, [b"{}"], [None], [None], [0], [0])
    fenced = cluster.producer(app.name)
    fenced.begin()
    fenced.send(message)
    fenced.flush()
    cluster.producer(app.name).close()

    def send_another():
        fenced.send(message)
        fenced.flush()

    with pytest.raises(RetriableError):
        send_another()
    fenced.close()
    cluster.close()
