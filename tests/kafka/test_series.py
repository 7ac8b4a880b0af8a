"""Keys and series whose records lie in any partition: in memory, and on the real broker."""

import json
import random
import signal
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streampca import StreamingPCA
from tests.commands import streampca, until
from tests.kafka.rig import App, Broker
from tests.kafka.simulation import Group, Input
from tests.kafka.test_faults import EVERY_KIND, FAULTS, MORE, SEED, Feed, faulty
from tests.kafka.test_faults import Group as RealGroup
from tests.kafka.test_schedules import seeds
from tests.pipeline.driving import Run, interleaved, readings

SERIES = {"key": ("host",), "series": ("tag",), "learn": "all", "n_components": 2}
FLAGS = "--key", "host", "--series", "tag", "--learn", "all", "-k", 2


def one_sensor_a_record(count, hosts="xy", seed=0):
    """The records of one instant come in any order."""
    wide = interleaved(*(readings(count, seed + n, host=host) for n, host in enumerate(hosts)))
    long = [
        {"ts": row["ts"], "host": row["host"], "tag": tag, "value": row[tag]}
        for row in wide
        for tag in "abc"
    ]
    random.Random(seed).shuffle(long)
    return interleaved(long)


def assert_is_the_pivot(outputs, records, warmup=100):
    """Each row came out once, in order, and was scored as the library scores pandas' pivot."""
    for host, own in pd.DataFrame(records).groupby("host"):
        pivot = own.pivot(index="ts", columns="tag", values="value")
        found = [output for output in outputs if output["key"] == host]
        assert [pd.Timestamp(output["time"]).timestamp() for output in found] == list(pivot.index)
        expected = StreamingPCA(2, standardize=True).transform_then_learn(pivot.to_numpy())
        scores = np.array([output["scores"] for output in found])
        assert_allclose(abs(scores[warmup:]), abs(expected[warmup:]), atol=1e-9)


@pytest.mark.parametrize("per_key", [False, True])
def test_rows_are_the_pivot_whatever_happens(per_key, subtests):
    for seed in seeds(20):
        with subtests.test(seed=seed):
            records = one_sensor_a_record(160, seed=seed)
            inputs = [Input(json.dumps(r), r["host"] if per_key else None) for r in records]
            inputs.insert(seed % 2 * 500, Input("<not json>"))
            group = Group(seed, 1 + seed % 4, per_key=per_key, **SERIES)
            group.play(inputs)
            group.run(5, turns=5, flush=True)
            assert len(group.rejects()) == 1
            assert_is_the_pivot(group.outputs(), records)


@pytest.mark.parametrize("partitions", [3, 4], ids=["all in use", "one idle"])
@pytest.mark.parametrize("skew", [0.01, 0.5])
def test_a_burst_may_reach_one_partition_before_the_others(partitions, skew):
    """A writer sends history to a running worker, and each series has a partition of its own."""
    records = one_sensor_a_record(600)
    group = Group(0, partitions, **SERIES)
    group.join()
    for number, burst in enumerate(np.array_split(records, 6)):
        for partition, tag in enumerate("abc"):
            own = [record for record in burst if record["tag"] == tag]
            group.send([Input(json.dumps(record), partition=partition) for record in own])
            group.run(skew, turns=3 if number else 0)
        group.run(10, turns=0 if number % 2 else 10)
    group.drain()
    group.run(5, turns=5, flush=True)
    assert not group.rejects()
    assert_is_the_pivot(group.outputs(), records)


def test_keyed_rows_alarm_on_a_topic_as_they_do_in_a_file(subtests):
    records = interleaved(*(readings(900, n, host=host) for n, host in enumerate("xy")))
    for record in records[1400:1500:2]:
        record["a"] += 5
    expected = Run(records, key=("host",))
    for seed in seeds(6):
        with subtests.test(seed=seed):
            group = Group(seed, 3, key=("host",))
            group.play([Input(json.dumps(record)) for record in records])
            group.assert_exactly_once()
            for host in "xy":
                own = [output["alarm"] for output in group.outputs() if output["key"] == host]
                assert own == expected.column("alarm", host).tolist()
            events = [(event["episode"], event["event"]) for event in group.outputs("app.episodes")]
            assert sorted(events) == sorted((e.id, e.event) for e in expected.events)
            assert ("x/700", "closed") in events


def test_a_backlog_in_skewed_partitions_is_read_in_time_order(either, tmp_path):
    """One partition has most of the records, and one has none."""
    records = one_sensor_a_record(12_000 if "confluent-kafka" in either.flags else 1500)
    started = 1000 * time.time()
    either.create(3)
    for partition, tags in enumerate(["ab", "c"]):
        own = [json.dumps(record) for record in records if record["tag"] in tags]
        either.send(own, partition=partition)
    said = either.drain(*FLAGS, "--save", tmp_path / "fleet").stderr
    assert f"{len(records):,} emitted, 0 rejected" in said
    assert_is_the_pivot(either.outputs(), records)
    messages = either.broker.read(either.sink)
    assert {message.key() for message in messages} == {b"x", b"y"}
    # The rows are years old. Stamped so, the sink's retention would delete them within minutes.
    assert min(message.timestamp()[1] for message in messages) >= started
    for place in (tmp_path / "fleet", either.url(either.name)):
        keys = json.loads(streampca("inspect", place, "--json", *either.flags).stdout)["keys"]
        assert [facts["n_samples"] for facts in keys] == [len(records) // 6] * 2


def test_history_that_is_sent_to_a_running_worker_is_not_late(either):
    records = one_sensor_a_record(1500)
    first, *bursts = np.array_split(records, 6)
    worker = either.create(4).worker(*FLAGS)
    either.send(map(json.dumps, first))
    either.await_outputs(400)
    producer = either.broker.producer()
    for burst in bursts:
        for partition, tag in enumerate("abc"):
            for record in (record for record in burst if record["tag"] == tag):
                producer.produce(either.source, json.dumps(record), partition=partition)
            producer.flush()
            time.sleep(0.1)
    either.await_outputs(len(records) // 3)
    worker.stop()
    assert not either.rejects()
    assert_is_the_pivot(either.outputs(), records)


def test_until_end_gives_the_rows_that_a_dead_worker_left_open(either):
    records = one_sensor_a_record(300)
    either.create(1).send(map(json.dumps, records[:900]))
    either.drain(*FLAGS)
    either.send(map(json.dumps, records[900:]))
    faulty(either, "kill:committed:1", settings=FLAGS).finish(-signal.SIGKILL)
    either.drain(*FLAGS)
    assert_is_the_pivot(either.outputs(), records)


@pytest.mark.always
def test_rows_and_episodes_come_out_once_through_kills(app):
    records = one_sensor_a_record(1500)
    for record in records:
        row = (record["ts"] - records[0]["ts"]) // 60
        record["value"] += 6 * (record["tag"] == "a" and row >= 600 and row % 200 < 40)
    parts = [[json.dumps(record) for record in part] for part in np.array_split(records, 5)]
    app.create(3).send(parts[0])
    faulty(app, "kill:offsets:1", settings=FLAGS).finish(-signal.SIGKILL)
    group = RealGroup(app, 0, FLAGS)
    until(lambda: sum("standing by" in worker.said for worker in group.workers) >= 2, 90)
    for part, fault in zip(parts[1:], ["kill_the_leader", "leave_and_join"] * 2, strict=True):
        app.send(part)
        group.suffer([(fault,)])
    for worker in group.workers:
        worker.stop()
    app.drain(*FLAGS)
    assert not app.rejects()
    assert_is_the_pivot(app.outputs(), records)
    events = [json.loads(message.value()) for message in app.broker.read(f"{app.name}.episodes")]
    assert set(Counter((event["episode"], event["event"]) for event in events).values()) == {1}
    assert {"x/600", "y/600"} <= {event["episode"] for event in events}


def test_records_with_no_time_pull_no_partition_ahead(app):
    """Telegraf sends a metric of text alone in every interval, and it is skipped."""
    app.create(2)
    for partition, hosts in enumerate(["wxy", "z"]):
        lines = []
        for row in interleaved(*(readings(3000, n, host=host) for n, host in enumerate(hosts))):
            metrics = [
                f"cpu,host={row['host']} a={row['a']}",
                f"mem,host={row['host']} b={row['b']}",
            ]
            metrics += [f'system,host={row["host"]} uptime_format="1 day"'] * 2
            lines += [f"{metric} {row['ts']}000000000" for metric in metrics]
        app.send(lines, partition=partition)
    assert "24,000 emitted, 0 rejected, 24,000 skipped" in app.drain().stderr
    events = [json.loads(message.value()) for message in app.broker.read(f"{app.name}.episodes")]
    assert [event for event in events if event["kind"] == "silent"] == []


@pytest.mark.timeout(600 + 30 * FAULTS)
def test_series_keys_and_episodes_under_faults_and_default_settings(
    kafka_classpath, spawn, tmp_path
):
    """Three workers share twelve hosts. The same records from a file must give the same."""
    hosts = [f"pump{number}" for number in range(12)]
    records = one_sensor_a_record(1200 + 150 * FAULTS, hosts)
    for record in records:
        row = (record["ts"] - records[0]["ts"]) // 60
        record["value"] += 6 * (record["tag"] == "a" and row >= 600 and row % 200 < 40)
    flags = "--per-key", "--key", "host", "--series", "tag"
    with Broker(tmp_path / "kafka") as broker:
        app = App(broker, spawn).create(4)
        group = RealGroup(app, SEED, flags)
        # A new partition would move some keys, and a key that moves starts again.
        kinds = [fault for fault in EVERY_KIND + MORE * 2 if fault != ("add_a_partition",)]
        feed = Feed(app, ((record["host"], json.dumps(record)) for record in records))
        group.suffer(group.random.choices(kinds, k=FAULTS or 3))
        sent = feed.finish()
        for worker in group.workers:
            worker.kill()
        rest = records[sent:]
        app.send(list(map(json.dumps, rest)), [record["host"] for record in rest])
        app.drain(*flags)
        outputs = app.outputs()
        events = [json.loads(message.value()) for message in broker.read(f"{app.name}.episodes")]
    expected = Run(records, key=("host",), series=("tag",))
    changes = sorted((event["episode"], event["event"]) for event in events)
    assert changes == sorted((event.id, event.event) for event in expected.events)
    for host in hosts:
        own = [output for output in outputs if output["key"] == host]
        for name in ("time", "alarm"):
            assert [output[name] for output in own] == expected.column(name, host).tolist()
        anomalies = [output["anomaly"] for output in own[100:]]
        assert_allclose(anomalies, expected.column("anomaly", host)[100:], rtol=1e-6)
        assert (own[620]["episode"], "closed") in changes
    print(f"{sent:,} records under faults; {len(outputs):,} rows and {len(events):,} events, once")
