"""Groups in memory, under seeded schedules of kills, pauses, failures and rebalances.

`TESTS_SCHEDULES=10` runs ten times as many.
"""

import os
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import Monitor, StreamingPCA
from streampca.core import storage
from streampca.kafka import positions, stored
from streampca.kafka.published import Published
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.engine import lane_name
from tests.kafka import memory
from tests.kafka.memory import EPOCH_MS
from tests.kafka.rig import record
from tests.kafka.simulation import STEPS, Group, Input
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(600, 4)
METHODS = {"exact": {}, "rank-k": {"method": "svd", "n_components": 3}}


def seeds(count):
    return range(count * int(os.environ.get("TESTS_SCHEDULES", 1)))


def stamp(seconds):
    return EPOCH_MS + 1000 * seconds


def numbered(rows):
    """Each record carries its row's number. A few bad records lie among them."""
    inputs = [Input(record(row, id=f"r{n}"), f"key{n % 7}") for n, row in enumerate(rows)]
    for place in (3, 90, 400):
        inputs.insert(place, Input("<not json>", "key0"))
    return inputs


def assert_scored_on_published_models(group, rows=None):
    published = group.published()
    ids = [id for id, _ in published]
    assert ids == sorted(ids)  # each new leader publishes the latest again
    outputs = group.outputs()
    assert {output["model"] for output in outputs} <= set(ids)
    for id, data in published if rows is not None else ():
        basis = storage.loads(data, "models", stored.Published, Published).basis
        if own := [output for output in outputs if output["model"] == id]:
            inputs = rows[[int(output["fields"]["id"][1:]) for output in own]]
            assert_allclose([output["scores"] for output in own], basis.project(inputs), atol=1e-9)


def shared_schedule(seed, path, rows=ROWS, **settings):
    group = Group(seed, 1 + seed % 3, may_add_partitions=True, **settings)
    group.play(numbered(rows))
    group.assert_exactly_once()
    assert len(group.rejects()) == 3
    assert_scored_on_published_models(group, rows)
    return group, StreamingPCA.load(group.save(path / "model"))


def test_a_shared_model_is_batch_pca_whatever_happens(tmp_path, subtests):
    happened = Counter()
    for seed in seeds(100):
        with subtests.test(seed=seed):
            group, model = shared_schedule(seed, tmp_path, learn="all")
            assert model.n_samples_seen_ == len(ROWS)
            assert_is_pca(model, Batch(ROWS, standardize=True))
            happened += group.happened
    faults = {(action, step) for action in ("kill", "pause", "fail") for step in STEPS}
    assert set(happened) == {*faults, ("add partition", None)}


@pytest.mark.parametrize("seed", seeds(30))
def test_the_default_settings(seed, tmp_path):
    _, model = shared_schedule(seed, tmp_path)
    assert 0.9 * len(ROWS) < model.n_samples_seen_ <= len(ROWS)


@pytest.mark.parametrize("seed", seeds(15))
def test_a_shared_rank_k_model_is_batch_pca_on_rows_of_that_rank(seed, tmp_path):
    rows = ROWS[:, :3] @ np.random.default_rng(0).normal(size=(3, 30))
    _, model = shared_schedule(seed, tmp_path, rows, learn="all", **METHODS["rank-k"])
    assert_is_pca(model, Batch(rows, standardize=True), 1e-7)


def failures(count, path):
    """What the first schedules find wrong."""
    for seed in range(count):
        try:
            _, model = shared_schedule(seed, path, learn="all")
            assert model.n_samples_seen_ == len(ROWS), "rows were not learned once"
        except (AssertionError, positions.ClusterError) as error:
            yield str(error)


def test_the_schedules_fail_without_fencing(tmp_path, monkeypatch):
    monkeypatch.setattr(memory.ConsumerGroup, "fence", lambda *_: None)
    assert any("came out twice" in failure for failure in failures(400, tmp_path))


def test_the_schedules_fail_without_replay(tmp_path, monkeypatch):
    monkeypatch.setattr(positions, "learned_in", lambda commit: commit.offset)
    signs = "not learned once", "has lost records"
    assert any(sign in failure for failure in failures(400, tmp_path) for sign in signs)


# A monitor for each key

KEYS = ["pump", "fan", "valve"]


def readings(key, count=300):
    """Each key has a structure of its own, and a fault in rows 200 to 240."""
    rows = correlated(count, 4, seed=KEYS.index(key))
    rows[200:240, 1] += 20
    return rows


def in_turns(rows_by_key):
    """A record a second from each key."""
    return [
        Input(record(rows[second]), key, stamp(second))
        for second in range(max(map(len, rows_by_key.values())))
        for key, rows in rows_by_key.items()
        if second < len(rows)
    ]


def stored_episodes(group):
    """Those that a new worker finds, by partition or key."""
    for worker in list(group.workers):
        worker.stop()
    worker = group.join()
    group.run(1, turns=3)
    logs = [tracker.episodes for tracker in worker.stats.trackers()]
    return [(log.where, episode) for log in logs for episode in log.recent]


def assert_is_the_librarys(outputs, rows, **policy):
    """Returns the library's monitor."""
    monitor = Monitor(StreamingPCA(standardize=True, warmup=100), **policy)
    expected = monitor.score_then_learn(rows, times=stamp(np.arange(len(rows))) / 1000)
    # A warm-up's rows are scored on as many of them as had come.
    live = ~expected.warming_up
    assert [not output.get("warming_up") for output in outputs] == live.tolist()
    outputs = [output for output in outputs if not output.get("warming_up")]
    assert [output["alarm"] for output in outputs] == expected.alarm[live].tolist()
    for name in ("t2", "spe", "anomaly"):
        found = [output[name] for output in outputs]
        assert_allclose(found, getattr(expected, name)[live], rtol=1e-7, atol=1e-9)
    return monitor


@pytest.mark.parametrize("seed", seeds(30))
def test_each_keys_monitor_is_the_librarys_on_its_rows(seed, tmp_path):
    policy = {"learn": "all"} if seed % 3 == 0 else {}
    group = Group(seed, 2, per_key=True, warmup=100, **policy)
    group.play(in_turns({key: readings(key) for key in KEYS}))
    group.assert_exactly_once()
    fleet = Blueprint.of_file(group.save(tmp_path / "fleet"))
    episodes = stored_episodes(group)
    for key in KEYS:
        outputs = [output for output in group.outputs() if output["key"] == key]
        monitor = assert_is_the_librarys(outputs, readings(key), **policy)
        model = fleet.saved_lane(lane_name(key)).model
        assert model.n_samples == monitor.pca.n_samples_seen_
        spans = [(episode.start, episode.end) for where, episode in episodes if where == key]
        assert spans == [(episode.start, episode.end) for episode in monitor.episodes_]
        assert spans


@pytest.mark.parametrize("seed", seeds(10))
@pytest.mark.parametrize("ending", ["tombstone", "silence"])
def test_a_key_that_ends_loses_its_stored_state(seed, ending):
    rows = {"pump": readings("pump"), "fan": readings("fan"), "valve": readings("valve", 120)}
    inputs = in_turns(rows)
    group = Group(seed, 1, per_key=True, warmup=100, key_ttl=60 if ending == "silence" else 1e6)
    group.play(inputs[:360], rounds=4)
    assert (0, lane_name("valve")) in group.stored()
    group.play([Input(None, "valve", stamp(120))] * (ending == "tombstone") + inputs[360:], 6)
    assert {name for _, name in group.stored()} == {lane_name("pump"), lane_name("fan"), "clock"}
    group.broker.compact()
    assert not any(lane_name("valve").encode() in r.key for r in group.broker.read("app.keys"))
    group.play([Input(record(rows["valve"][0]), "valve", stamp(300))])
    group.assert_exactly_once()
    assert [output for output in group.outputs() if output["key"] == "valve"][-1]["warming_up"]


# A shared basis, and each partition's own order


@pytest.mark.parametrize("seed", seeds(20))
def test_an_episode_stays_one_episode_and_is_not_learned(seed, tmp_path):
    rows = correlated(1000, 4)
    rows[601:801:2, 1] += 20  # rows 300 to 400 of partition 1
    inputs = [Input(record(row), None, stamp(n), n % 2) for n, row in enumerate(rows)]
    group = Group(seed, 2)
    group.play(inputs[:620], rounds=3)
    group.play(inputs[620:760], rounds=8)
    group.workers[0].kill()
    group.play(inputs[760:], rounds=3)
    group.assert_exactly_once()
    (episode,) = (
        e for where, e in stored_episodes(group) if where == "partition 1" and e.peak > 20
    )
    assert 290 <= episode.start <= 300
    assert 400 <= episode.end <= 410
    model = StreamingPCA.load(group.save(tmp_path / "model"))
    assert model.n_samples_seen_ < 910


def changed_group(seed, method, values, path):
    """Plays records that are a minute apart, and returns the group's model."""
    inputs = [Input(value, None, stamp(60 * n), n % 2) for n, value in enumerate(values)]
    group = Group(seed, 2, learn="all", **METHODS[method])
    group.play(inputs[:400], rounds=3)
    group.play(inputs[400:], rounds=8)
    group.assert_exactly_once()
    assert_scored_on_published_models(group)
    assert not group.rejects()
    model = StreamingPCA.load(group.save(path / "model"))
    assert model.n_samples_seen_ == len(values)
    return model, list(model.feature_names_in_)


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("method", METHODS)
class TestFeaturesChangeInASharedGroup:
    def test_a_late_feature_joins(self, seed, method, tmp_path):
        rows = correlated(1400, 5)
        values = [record(row if n >= 500 else row[:4]) for n, row in enumerate(rows)]
        model, names = changed_group(seed, method, values, tmp_path)
        assert names == ["f0", "f1", "f2", "f3", "f4"]
        assert_allclose(model.mean_[:4], rows[:, :4].mean(axis=0))
        assert_allclose(model.var_[:4], rows[:, :4].var(axis=0, ddof=1))
        assert_allclose(model.mean_[4], rows[500:, 4].mean(), atol=0.3 * rows[:, 4].std())
        assert_allclose(model.var_[4], rows[500:, 4].var(), rtol=0.3)

    @pytest.mark.parametrize("start", [0, 400], ids=["in the warm-up", "later"])
    def test_a_counter_becomes_a_rate(self, seed, method, start, tmp_path):
        rows = correlated(1400, 4)
        rates = np.where(np.arange(1400) < start, 0, 50 + rows[:, 0])
        totals = 1e6 + 60 * rates.cumsum()
        values = [record(row, sent=total) for row, total in zip(rows, totals, strict=True)]
        model, names = changed_group(seed, method, values, tmp_path)
        assert names == ["f0", "f1", "f2", "f3", "sent"]
        assert_allclose(model.mean_[:4], rows.mean(axis=0))
        assert_allclose(model.mean_[4], rates[start:].mean(), rtol=0.01)
        assert model.var_[4] < 2 * rates[start:].var()

    def test_a_vanished_feature_retires(self, seed, method, tmp_path):
        rows = correlated(3200, 5)
        values = [record(row if n < 500 else row[:4]) for n, row in enumerate(rows)]
        model, names = changed_group(seed, method, values, tmp_path)
        assert names == ["f0", "f1", "f2", "f3"]
        assert_allclose(model.mean_, rows[:, :4].mean(axis=0))
        assert_allclose(model.var_, rows[:, :4].var(axis=0, ddof=1))
        if method == "exact":
            variances = Batch(rows[:, :4], standardize=True).variances
            assert_allclose(model.explained_variance_[:4], variances)
