"""The main job on a real broker."""

import json
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka as ck
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streampca import Monitor, StreamingPCA
from streampca.kafka import chunks
from streampca.kafka.address import connect
from streampca.kafka.client import ClusterError
from streampca.kafka.published import ModelReader
from tests.commands import fetch, json_lines, streampca, until
from tests.kafka.rig import free_port, record
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(6000, 5)
DAY_MS = 86_400_000


def assert_saved_is_pca(path, rows, **options):
    model = StreamingPCA.load(path)
    assert model.n_samples_seen_ == len(rows)
    assert_is_pca(model, Batch(rows, standardize=True, **options))


def test_tennessee_eastman(either, public, tmp_path):
    frame = pd.concat([pd.read_csv(public / f"tep/d{fault:02}_te.csv.gz") for fault in range(4)])
    either.create().send([json.dumps(row) for row in frame.to_dict("records")])
    either.drain("--learn", "all", "-k", 11, "--save", tmp_path / "model")
    either.assert_exactly_once()
    assert_saved_is_pca(tmp_path / "model", frame)


def test_outputs_rejects_and_a_restart(either, tmp_path):
    either.create().send(
        [record(row, host="a") for row in ROWS[:3000]],
        headers={"trace": b"7"},
        timestamp=int(1000 * time.time()) - 5000,
    )
    either.send([b"not json", record(ROWS[0], f2="x"), None, b"{}", b"[" * 100_000])
    said = either.drain("--learn", "all").stderr
    assert "5 features, standardized: f0, f1, f2, f3, f4" in said
    assert "3,000 emitted, 4 rejected, 1 skipped" in said
    either.send([record(row, host="a") for row in ROWS[3000:]])
    either.drain("--learn", "all", "--save", tmp_path / "model")

    either.assert_exactly_once()
    assert_saved_is_pca(tmp_path / "model", ROWS)
    inputs = {(m.partition(), m.offset()): m for m in either.broker.read(either.source)}
    for message in either.broker.read(either.sink):
        output = json.loads(message.value())
        source = inputs[output["partition"], output["offset"]]
        for part in ("key", "headers", "timestamp", "partition"):
            assert getattr(message, part)() == getattr(source, part)()
        assert output["fields"] == {"host": "a"}
    assert sum("warming_up" in output for output in either.outputs()) == 100
    reasons = {m.value()[:8]: h["streampca.reason"].decode() for h, m in either.rejects()}
    assert reasons[b"not json"].startswith("not JSON")
    assert reasons[b"{}"] == "no feature is present"
    assert reasons[b"[" * 8] == "nested more than 32 deep"
    assert "feature 'f2': 'x' is not a number" in reasons.values()


def test_any_output_is_rebuilt_from_its_model(either):
    either.create()
    for part in np.split(ROWS, [150, 1000]):
        either.send([record(row) for row in part])
        either.drain("-k", "all", "--whiten", "--align", "rotate")
    inputs = {
        (m.partition(), m.offset()): json.loads(m.value())
        for m in either.broker.read(either.source)
    }
    outputs = either.outputs()
    assert len({output["model"] for output in outputs}) > 1
    with ModelReader(either.broker.servers, either.name, client=either.flags[1]) as models:
        for output in outputs[::37]:
            model = models.get(output["model"])
            expected = [
                inputs[output["partition"], output["offset"]][name] for name in model.features
            ]
            assert_allclose(model.inverse_transform([output["scores"]])[0], expected, atol=1e-9)
        with pytest.raises(ClusterError, match="has no model 999"):
            models.get(999)
    first = json.loads(
        streampca("inspect", either.url(either.name), "--id", 1, "--json", *either.flags).stdout
    )
    assert (first["n_samples"], first["n_components"]) == (100, 5)
    assert "5 components explain 100.0%" in streampca("inspect", either.url(either.name)).stdout


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_workers_share_one_basis(app, method, tmp_path):
    app.create(4)
    workers = [app.worker("--learn", "all", "-k", 3, "--method", method) for _ in range(2)]
    until(lambda: all("partitions 0, 1 " in w.said or "partitions 2, 3" in w.said for w in workers))
    app.send([record(row) for row in ROWS])
    app.await_outputs(6000)
    for worker in workers:
        worker.stop()
        assert "stopped: 0 emitted" not in worker.said
    app.drain("--learn", "all", "-k", 3, "--method", method, "--save", tmp_path / "model")
    app.assert_exactly_once()
    assert_saved_is_pca(tmp_path / "model", ROWS)


def test_the_two_clients_take_over_from_each_other_and_work_together(app, tmp_path):
    clients = "confluent-kafka", "kafka-python"
    app.create(4)
    for part, client in zip(np.split(ROWS[:900], 3), [*clients, clients[0]], strict=True):
        app.send([record(row) for row in part])
        app.drain("--learn", "all", "--client", client)
    app.send([record(row) for row in ROWS[900:]])
    for worker in [app.worker("--learn", "all", "--client", c, "--until-end") for c in clients]:
        worker.finish()
    app.drain("--learn", "all", "--save", tmp_path / "model")
    app.assert_exactly_once()
    assert_saved_is_pca(tmp_path / "model", ROWS)


def test_a_worker_that_is_slow_between_polls_still_joins(either):
    cluster = connect(either.broker.servers, either.flags[1], {})
    first, second = (cluster.consumer(either.source, either.name) for _ in range(2))
    either.create(2)
    first.join()
    until(lambda: first.poll(0.1, 1) is None or first.owned)

    def settled(consumer):
        return until(lambda: consumer.poll(0, 1) is None or len(consumer.owned) == 1, 30)

    second.join()
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(settled, (first, second)))
    assert sorted(first.owned + second.owned) == [0, 1]
    for client in (first, second, cluster):
        client.close()


def test_state_that_is_held_up_is_reported(either, monkeypatch, caplog):
    monkeypatch.setattr(chunks, "PATIENT_SECONDS", 0.5)
    cluster = connect(either.create(1).broker.servers, either.flags[1], {})
    producer = either.broker.producer(**{"transactional.id": either.name})
    producer.init_transactions()
    reader = chunks.StateTopicReader(cluster, either.source, either.name)
    for _ in range(15):
        reader.read(0.1)
    assert "held up" not in caplog.text
    producer.begin_transaction()
    producer.produce(either.source, b"state")
    producer.flush()
    until(lambda: reader.read(0.1) or "held up by an open transaction" in caplog.text, 20)
    producer.abort_transaction()
    until(lambda: reader.read(0.1) or reader.position == 2)
    caplog.clear()
    for _ in range(15):
        reader.read(0.1)
    assert "held up" not in caplog.text
    reader.close()
    cluster.close()


def test_state_larger_than_a_message(either, tmp_path):
    rows = correlated(2600, 500).astype("<f4")
    either.create(2).send([row.tobytes() for row in rows] + [b"short"])
    either.drain("--format", "float32", "-k", 4, "--learn", "all", "--save", tmp_path / "model")
    assert_saved_is_pca(tmp_path / "model", rows)
    assert either.rejects()[0][0]["streampca.reason"] == b"it has 5 bytes, not 2000"


def test_a_slow_topic_gets_outputs_at_once_and_refreshes_on_a_timer(app):
    worker = app.create().worker("--refresh-seconds", 1, "-k", 2, "--port", 0)
    app.send([b"garbage"])
    until(lambda: app.broker.partitions(f"{app.name}.rejected") and app.rejects())
    app.send([record(row) for row in ROWS[:3]])
    assert all(
        output["warming_up"] and len(output["scores"]) == 2 for output in app.await_outputs(3, 20)
    )
    app.send([record(row) for row in ROWS[3:110]])
    assert sum("warming_up" not in output for output in app.await_outputs(110, 20)) == 10
    until(lambda: "streampca_model_rows 110.0" in fetch(f"{worker.url}/metrics"), 20)
    assert 'streampca_records_total{outcome="emitted"} 110.0' in fetch(f"{worker.url}/metrics")
    assert "streampca_lag_records 0.0" in fetch(f"{worker.url}/metrics")
    worker.stop()
    app.assert_exactly_once()


def test_a_transactional_source_with_aborted_records(either, tmp_path):
    either.create(1)
    producer = either.broker.producer(**{"transactional.id": either.name})
    producer.init_transactions()
    for part, end in zip(np.split(ROWS[:600], 4), ["commit", "abort"] * 2, strict=True):
        producer.begin_transaction()
        for row in part:
            producer.produce(either.source, record(row))
        producer.flush()
        getattr(producer, f"{end}_transaction")()
    either.drain("--learn", "all", "--half-life", 80, "--save", tmp_path / "model")
    either.assert_exactly_once()
    assert_saved_is_pca(tmp_path / "model", np.r_[ROWS[:150], ROWS[300:450]], half_life=80)


def test_a_position_is_never_left_over_from_before_a_seek(either):
    """A worker takes everything before the position as done."""
    either.create(1).send([b"x"] * 50)
    cluster = connect(either.broker.servers, either.flags[1], {})
    consumer = cluster.consumer(either.source, either.name)
    consumer.join()
    until(lambda: consumer.poll(0.1, 99) is None or consumer.owned)
    for _ in range(2):
        consumer.seek({0: 10})
        assert consumer.positions() in ({}, {0: 10})
        assert until(lambda: consumer.poll(0.1, 99)).offsets == list(range(10, 50))
        assert consumer.positions() == {0: 50}
    consumer.close()
    cluster.close()


def test_a_seek_right_after_assignment_holds(app):
    app.create(8).send([b"x"] * 400)
    cluster = connect(app.broker.servers, "confluent-kafka", {})
    for attempt in range(5):
        consumer, found = cluster.consumer(app.source, f"{app.name}-{attempt}"), 0
        consumer.join()
        while not consumer.owned:
            consumer.poll(0, 1)
        consumer.seek(dict.fromkeys(consumer.owned, 0))
        app.send([b"x"] * 40)
        deadline, expected = time.monotonic() + 15, 440 + 40 * attempt
        while found < expected and time.monotonic() < deadline:
            found += len(consumer.poll(0.1, 1000))
        assert found == expected
        consumer.close()


def test_oversized_records_do_not_stop_the_partition(either):
    either.create(1, max_message_bytes=30_000_000).send([record(row) for row in ROWS[:150]])
    either.send(
        [
            record(ROWS[0], note="x" * 2_000_000),
            b"y" * 20_000_000,
            record(ROWS[1], note="x" * 800_000),
        ]
    )
    either.send([record(ROWS[2])], headers={"big": b"h" * 1_500_000})
    either.send([record(ROWS[3])], headers=[("empty", None)])
    either.drain()
    either.assert_exactly_once()
    assert len(either.outputs()) == 152
    assert [
        int(headers["streampca.truncated_from"]) // 500_000 for headers, _ in either.rejects()
    ] == [4, 40, 3]


@pytest.mark.parametrize("learn", ["none", "all"])
def test_a_frozen_model_and_a_warm_start(app, learn, tmp_path):
    frame = pd.DataFrame(ROWS).add_prefix("f")
    start = Monitor().fit(frame[:2000])
    start.save(tmp_path / "start")
    app.create(1).send([record(row) for row in ROWS[2000:]])
    app.drain("--model", tmp_path / "start", "--learn", learn, "--save", tmp_path / "end")
    outputs, expected = app.outputs()[: None if learn == "none" else 400], start.score(frame[2000:])
    assert not any("warming_up" in output for output in outputs)
    assert_allclose([output["anomaly"] for output in outputs], expected.anomaly[: len(outputs)])
    assert_saved_is_pca(tmp_path / "end", ROWS[:2000] if learn == "none" else ROWS)


@pytest.mark.parametrize("holes", [0, 0.05])
def test_the_leader_accepts_a_lasting_shift(app, holes):
    rows = correlated(9000, 5)
    rows[3000:, 1] += 30
    rows[np.random.default_rng(0).random(rows.shape) < holes] = np.nan
    worker = app.create(2).worker("--accept-minutes", 0)
    app.send([record(row) for row in rows[:3000]])
    app.await_outputs(3000)
    app.send([record(row) for row in rows[3000:4000]])
    worker.hear("new baseline")
    time.sleep(1)
    app.send([record(row, late=True) for row in rows[4000:]])
    outputs = app.await_outputs(9000)
    assert np.mean([output["alarm"] for output in outputs if "fields" in output]) < 0.05
    assert sum(output.get("blame", [""])[0] == "f1" for output in outputs) > 500


def test_a_monitor_for_each_key(either):
    devices = {f"device{index}": correlated(700, 4, seed=index) * 10**index for index in range(5)}
    devices["device1"][650, 2] += 100
    either.create(1)
    for span in (slice(0, 350), slice(350, None)):
        pairs = [
            (name, rows[span][index]) for index in range(350) for name, rows in devices.items()
        ]
        either.send(
            [record(row, device=name) for name, row in pairs], keys=[name for name, _ in pairs]
        )
        said = either.drain("--per-key", "--max-keys", 3, "--window", 500).stderr
        assert ("further ones share a monitor" in said) == (span.start == 0)
    either.assert_exactly_once()
    outputs = either.outputs()
    for name in list(devices)[:3]:
        own = [output for output in outputs if output["fields"]["device"] == name]
        expected = Monitor(StreamingPCA(standardize=True, window=500)).score_then_learn(
            devices[name]
        )
        # A poll may cut a warm-up anywhere, which changes its figures and may set other signs.
        live = ~expected.warming_up
        assert ["warming_up" not in output for output in own] == live.tolist()
        own = [output for output in own if "warming_up" not in output]
        assert_allclose([output["anomaly"] for output in own], expected.anomaly[live], rtol=1e-6)
        scores = np.array([output["scores"] for output in own])
        signs = np.sign(scores[0] * expected.scores[live][0])
        assert_allclose(scores * signs, expected.scores[live], atol=1e-8)


def test_kafka_at_one_end_only(either, tmp_path):
    pd.DataFrame(ROWS[:500]).add_prefix("f").to_csv(tmp_path / "rows.csv", index=False)
    streampca("run", tmp_path / "rows.csv", either.url(either.sink), *either.flags)
    assert either.outputs() == json_lines(streampca("run", tmp_path / "rows.csv").stdout)
    either.create().send([record(row) for row in ROWS[:500]] + [b"bad"])
    for _ in range(2):  # nothing is committed
        done = streampca(
            "run",
            either.url(either.source),
            "--until-end",
            "--learn",
            "all",
            "--save",
            tmp_path / "model",
            *either.flags,
        )
        assert (
            len({(output["partition"], output["offset"]) for output in json_lines(done.stdout)})
            == 500
        )
        assert [reject["record"] for reject in json_lines(done.stderr)] == ["bad"]
    assert_saved_is_pca(tmp_path / "model", ROWS[:500])


def test_java_console_clients_on_either_side(app, kafka_classpath):
    def console(tool, topic, *arguments, **options):
        command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            kafka_classpath,
            f"org.apache.kafka.tools.{tool}",
        ]
        command += ["--bootstrap-server", app.broker.servers, "--topic", topic, *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=90, **options
        ).stdout

    console(
        "ConsoleProducer",
        app.create(1).source,
        input="".join(f"{row.tolist()}\n" for row in ROWS[:200]),
    )
    app.drain("-k", 2)
    flags = "--from-beginning", "--isolation-level", "read_committed", "--max-messages", "200"
    outputs = json_lines(console("consumer.ConsoleConsumer", app.sink, *flags))
    assert [output["offset"] for output in outputs] == list(range(200))


def test_mistakes_get_one_line_within_seconds(either):
    nowhere = f"kafka://127.0.0.1:{free_port()}"
    for source, sink, message in [
        (f"{nowhere}/in", f"{nowhere}/out", "cannot reach in on Kafka at 127.0.0.1"),
        (either.url("absent"), either.url("out"), "there is no topic absent"),
    ]:
        start = time.monotonic()
        (line,) = streampca("run", source, sink, *either.flags, status=1).stderr.splitlines()
        assert message in line
        assert time.monotonic() - start < 15


def test_settings_that_cannot_be(app):
    app.create().send([record(row) for row in ROWS[:200]])
    assert "--window cannot go with a shared basis" in app.drain("--window", 50, status=2).stderr
    assert "cannot be set" in app.drain("-X", "isolation.level=read_uncommitted", status=2).stderr
    app.drain("-k", 2)
    said = app.drain("-k", 3, "--no-standardize", status=2).stderr
    assert "--n-components was 2 and is now 3; --standardize was True and is now False" in said
    assert "new --name" in said
    app.drain("-k", 2, "--accept-after", 999)


@pytest.mark.parametrize("loss", ["offsets", "input", "state", "deltas"])
def test_lost_positions_stop_the_worker_until_accepted(app, loss):
    app.create(1).send([record(row) for row in ROWS[:150]])
    app.drain()
    app.send([record(row) for row in ROWS[150:180]])
    broker, checkpoint = app.broker.admin, f"{app.name}.checkpoint"
    if loss == "offsets":
        broker.delete_consumer_groups([app.name])[app.name].result()
    elif loss == "state":
        broker.delete_topics([checkpoint])[checkpoint].result()
        until(lambda: not app.broker.partitions(checkpoint))
    elif loss == "input":
        next(iter(broker.delete_records([ck.TopicPartition(app.source, 0, 170)]).values())).result()
    else:
        app.drain()
        next(
            iter(
                broker.delete_records(
                    [ck.TopicPartition(f"{app.name}.deltas", 0, ck.OFFSET_END)]
                ).values()
            )
        ).result()
        app.send([record(row) for row in ROWS[180:190]])
    before = len(app.outputs())
    assert "--accept-gaps" in app.drain("--save", "/dev/null", status=1).stderr
    assert loss == "deltas" or len(app.outputs()) == before
    app.drain("--accept-gaps")
    offsets = {output["offset"] for output in app.outputs()}
    assert offsets == set(range(190 if loss == "deltas" else 180)) - set(
        range(150, 170 if loss == "input" else 0)
    )


def test_topics_are_created_so_that_they_stay_bounded(either):
    """On a broker that, as by default, creates any topic that a client merely asks about."""
    either.broker.create(either.create().sink, 2, retention_ms=DAY_MS)
    either.send([record(row) for row in ROWS[:150]])
    either.drain()
    settings = either.broker.settings
    assert settings(f"{either.name}.checkpoint")["cleanup.policy"] == "compact"
    assert settings(f"{either.name}.models")["retention.ms"] == str(8 * DAY_MS)
    assert settings(f"{either.name}.deltas")["retention.ms"] == "-1"
    assert settings(either.sink)["retention.ms"] == str(DAY_MS)


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ({"retention_ms": 90 * DAY_MS}, 97 * DAY_MS),
        ({"retention_ms": -1}, -1),
        ({"cleanup_policy": "compact"}, -1),
    ],
)
def test_outputs_of_old_records_do_not_expire_on_arrival(app, source, kept):
    old = int(1000 * time.time()) - 80 * DAY_MS
    app.create(**source).send([record(row) for row in ROWS[:150]], timestamp=old)
    app.drain()
    assert app.broker.settings(app.sink)["retention.ms"] == str(kept)
    assert app.broker.partitions(app.sink) == 3


def test_a_source_made_anew_is_learned_once_that_is_accepted(app, tmp_path):
    app.create(1).send([record(row) for row in ROWS[:900]])
    app.drain("--learn", "all")
    app.broker.admin.delete_topics([app.source])[app.source].result()
    until(lambda: not app.broker.partitions(app.source))
    app.create(1).send([record(row) for row in ROWS[900:1100]])
    assert "--accept-gaps" in app.drain("--learn", "all", status=1).stderr
    app.drain("--learn", "all", "--accept-gaps", "--save", tmp_path / "model")
    assert len(app.outputs()) == 1100
    assert_saved_is_pca(tmp_path / "model", ROWS[:1100])


def test_the_warm_up_draws_on_every_partition(app):
    app.create(3)
    for partition, part in enumerate(np.split(ROWS, [5, 300])):
        app.send([record(row) for row in part], partition=partition)
    app.drain()
    drawn = Counter(output["partition"] for output in app.outputs() if "warming_up" in output)
    assert drawn == {0: 5, 1: 48, 2: 47}
