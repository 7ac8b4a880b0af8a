"""On two brokers, of which one is lost."""

import re

import pytest

from streampca import StreamingPCA
from tests.kafka.rig import App, Broker, free_port, record
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(3000, 4)
REPLICATED = ["offsets.topic.replication.factor=2", "transaction.state.log.replication.factor=2"]


def flags(settings):
    return [part for setting in settings for part in ("--set", setting)]


def joining(first, folder):
    """A broker with no controller, in the cluster whose first node keeps its data in `first`."""
    (folder / "data").mkdir(parents=True)
    cluster = re.search("cluster.id=.*", (first / "data/meta.properties").read_text())[0]
    (folder / "data/meta.properties").write_text(f"{cluster}\nnode.id=2\nversion=1\n")
    voters = re.search("controller.quorum.voters=.*", (first / "server.properties").read_text())[0]
    port = free_port()
    own = ["node.id=2", "process.roles=broker", voters, f"listeners=PLAINTEXT://127.0.0.1:{port}"]
    return Broker(folder, *flags(own + REPLICATED), port=port)


@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])
def test_state_is_replicated_like_the_source(client, kafka_classpath, spawn, tmp_path):
    with Broker(tmp_path / "1", *flags(REPLICATED)) as first:
        app = App(first, spawn, "--client", client, "--learn", "all")
        with joining(tmp_path / "1", tmp_path / "2"):
            app.create(4, replicas=2).send([record(row) for row in ROWS[:1500]])
            worker = app.worker()
            app.await_outputs(1500)
            topics = first.admin.list_topics(timeout=20).topics
            ours = [topic for name, topic in topics.items() if name.startswith(app.name)]
            assert len(ours) == 6
            assert {len(p.replicas) for topic in ours for p in topic.partitions.values()} == {2}
        app.send([record(row) for row in ROWS[1500:]])
        app.await_outputs(3000, 120)
        worker.stop()
        app.drain("--save", tmp_path / "model")
        app.assert_exactly_once()
    assert_is_pca(StreamingPCA.load(tmp_path / "model"), Batch(ROWS, standardize=True))
