"""A group restarts with other settings, and keeps its model and its offsets."""

import json
from dataclasses import replace

import numpy as np
import pytest

from streampca import SettingError, StreamingPCA
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.engine import lane_name
from tests.kafka.rig import record
from tests.kafka.simulation import Group, Input
from tests.oracle import Batch, assert_is_pca, correlated

ROWS = correlated(12_000, 4)
MODES = pytest.mark.parametrize("per_key", [False, True])


def go_on(group, rows, **changes):
    for worker in list(group.workers):
        worker.stop()
    group.settings = replace(group.settings, **changes)
    group.join()
    for part in np.array_split(rows, len(rows) // 500):
        group.send([Input(record(row), "key") for row in part])
        group.run(1.2, turns=4)
    group.drain()
    group.assert_exactly_once()
    return group.outputs()[-len(rows) :]


@MODES
@pytest.mark.parametrize(
    ("changes", "rate"),
    [({"false_alarm_rate": 0.1}, 0.1), ({"smoothing": 0.2}, 0.01), ({"limits": "theory"}, 0.015)],
)
def test_another_limit(per_key, changes, rate):
    group = Group(0, 1, per_key=per_key)
    go_on(group, ROWS[:4000])
    outputs = go_on(group, ROWS[4000:], **changes)
    assert not any("warming_up" in output for output in outputs)
    assert rate / 2 < np.mean([output["alarm"] for output in outputs[2000:]]) < 2 * rate


@MODES
def test_a_group_is_frozen_and_thawed(per_key):
    group = Group(0, 1, per_key=per_key)
    go_on(group, ROWS[:2000])
    assert (
        len({output["model"] for output in go_on(group, ROWS[2000:4000], learn="none")[600:]}) == 1
    )
    assert len({output["model"] for output in go_on(group, ROWS[4000:6000], learn="all")}) > 1
    with pytest.raises(SettingError, match="--learn none needs --model"):
        Group(0, 1, learn="none").join().turn()


@MODES
def test_more_fields_may_be_ignored_and_not_fewer(per_key, tmp_path):
    group = Group(0, 1, per_key=per_key, learn="all", n_components=2, ignore=("f3",))
    go_on(group, ROWS[:2000])
    outputs = go_on(group, ROWS[2000:4000], ignore=("f3", "f1"))
    assert set(outputs[-1]["fields"]) == {"f1", "f3"}
    path = group.save(tmp_path / "model")
    if per_key:
        lane = Blueprint.of_file(path).saved_lane(lane_name("key"))
        assert (lane.features, lane.model.n_samples) == (("f0", "f2"), 4000)
    else:
        assert_is_pca(StreamingPCA.load(path), Batch(ROWS[:4000, [0, 2]], standardize=True))
    with pytest.raises(SettingError, match=r"--ignore was \['f3', 'f1'\] and is now \['f3'\]"):
        go_on(group, ROWS[4000:5000], ignore=("f3",))


def test_on_the_real_broker(app):
    app.create(1).send([record(row) for row in ROWS[:2000]])
    app.drain()
    app.send([record(row) for row in ROWS[2000:3000]])
    app.drain("--false-alarm-rate", 0.1, "--ignore", "f0", "--smoothing", 0.5)
    app.assert_exactly_once()
    last = json.loads(app.broker.read(app.sink)[-1].value())
    assert "warming_up" not in last
