"""A group that the release stored goes on under today's code, on a real broker."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import Monitor, StreamingPCA
from streampca.core.estimator import face_of
from streampca.kafka.published import ModelReader
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.engine import lane_name
from tests.oracle import Batch, assert_is_pca
from tests.release.groups import BAD, GROUPS, KEYS, ROWS, application, load, replay, send


def go_on(name, broker, path):
    """Returns the application, and each key's outputs."""
    app = application(name, broker)
    recording = load(name)
    assert bool(recording.unlearned) == ("killed" in name)
    replay(recording, app)
    send(app, broker.producer(), range(recording.rows, len(ROWS)))
    app.drain("--save", path)
    app.assert_exactly_once()
    assert len(app.rejects()) == len(BAD)
    outputs = {key: [] for key in KEYS}
    for message in broker.read(app.sink):
        outputs[message.key().decode()].append(json.loads(message.value()))
    return app, outputs


def assert_has_learned(model, rows, name):
    if "normal" in name:  # which rows are withheld is up to the alarms
        assert 0.9 * len(rows) < model.n_samples_seen_ <= len(rows)
        assert_allclose(model.mean_, rows.mean(axis=0), rtol=0.02)
    else:
        assert model.n_samples_seen_ == len(rows)
        assert_is_pca(model, Batch(rows, standardize=True))


@pytest.mark.parametrize("name", [name for name in GROUPS if name.startswith("shared")])
def test_a_shared_group_goes_on(name, broker, tmp_path):
    app, outputs = go_on(name, broker, tmp_path / "model")
    assert_has_learned(StreamingPCA.load(tmp_path / "model"), ROWS, name)
    warming_up = sum(output.get("warming_up", False) for own in outputs.values() for output in own)
    assert warming_up == 50
    with ModelReader(broker.servers, app.name) as models:
        for first, key in enumerate(KEYS):
            for row, output in zip(ROWS[first::3], outputs[key], strict=True):
                scores = models.get(output["model"]).basis.project(row[None])[0]
                assert_allclose(output["scores"], scores, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in GROUPS if name.startswith("per-key")])
def test_a_per_key_group_goes_on(name, broker, tmp_path):
    _, outputs = go_on(name, broker, tmp_path / "fleet")
    fleet = Blueprint.of_file(tmp_path / "fleet")
    for first, key in enumerate(KEYS):
        rows = ROWS[first::3]
        assert_has_learned(face_of(fleet.saved_lane(lane_name(key)).model).refresh(), rows, name)
        warming_up = [output.get("warming_up", False) for output in outputs[key]]
        assert warming_up == (np.arange(len(rows)) < 50).tolist()
        if "normal" not in name:
            monitor = Monitor(StreamingPCA(standardize=True, warmup=50), learn="all")
            expected = monitor.score_then_learn(rows).t2[50:]
            assert_allclose([output["t2"] for output in outputs[key][50:]], expected, rtol=1e-7)
