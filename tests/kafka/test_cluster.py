"""On two brokers, of which one is lost."""

import pytest

from streampca import StreamingPCA
from tests.kafka.rig import App, Broker, joining, record, settings
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(3000, 4)
REPLICATED = ["offsets.topic.replication.factor=2", "transaction.state.log.replication.factor=2"]


@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])
def test_state_is_replicated_like_the_source(client, kafka_classpath, spawn, tmp_path):
    with Broker(tmp_path / "1", *settings(*REPLICATED)) as first:
        app = App(first, spawn, "--client", client, "--learn", "all")
        with joining(first, tmp_path / "2", *REPLICATED):
            app.create(4, replicas=2).send([record(row) for row in ROWS[:1500]])
            worker = app.worker()
            app.await_outputs(1500)
            topics = first.admin.list_topics(timeout=20).topics
            ours = [topic for name, topic in topics.items() if name.startswith(app.name)]
            assert len(ours) == 8
            assert {len(p.replicas) for topic in ours for p in topic.partitions.values()} == {2}
        app.send([record(row) for row in ROWS[1500:]])
        app.await_outputs(3000, 120)
        worker.stop()
        app.drain("--save", tmp_path / "model")
        app.assert_exactly_once()
    assert_is_pca(StreamingPCA.load(tmp_path / "model"), Batch(ROWS, standardize=True))
