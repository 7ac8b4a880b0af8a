"""What any release stored opens in this one, and goes on as it would have."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.core.estimator import face_of
from streampca.core.storage import load
from streampca.kafka import stored as kinds
from streampca.kafka.chunks import Value
from streampca.kafka.published import Published
from streampca.kafka.state import Checkpoint
from tests.fixtures.make import IRIS, fleet_records, kafka_job
from tests.oracle import Batch, assert_is_pca
from tests.pipeline.driving import Run

versions = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("fixtures/format*")), ids=lambda path: path.name
)


def published(folder):
    return load(folder / "kafka-model.npz", kinds.Published, Published)


@versions
def test_kafka_state(folder):
    checkpoint = Checkpoint.loads((folder / "kafka-checkpoint.npz").read_bytes(), kafka_job())
    delta = Value("worker", (folder / "kafka-delta.npz").read_bytes(), offset=5)
    assert checkpoint.fold(delta, kafka_job())
    assert checkpoint.fold(delta, kafka_job()) is None  # as when a new leader reads it again
    assert checkpoint.covered == {0: 150}
    assert_is_pca(face_of(checkpoint.lane.model).refresh(), Batch(IRIS, standardize=True))
    assert_is_pca(published(folder), Batch(IRIS[:100], standardize=True))


@versions
def test_a_published_model_by_the_documented_format(folder):
    stored = np.load(folder / "kafka-model.npz")
    header = json.loads(
        stored["header"].tobytes(),
        object_hook=lambda v: stored[v["$array"]] if "$array" in v else v,
    )
    basis, scores = header["basis"], np.array([[1.0, -2.0]])
    rows = (
        scores @ basis["components"] * basis["scale"]
        + basis["mean"]["origin"]
        + basis["mean"]["offset"]
    )
    assert_allclose(rows, published(folder).inverse_transform(scores))


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("fixtures/format*/fleet.npz")))
def test_a_fleet_goes_on_with_its_series_counters_and_open_episode(path):
    run = Run(fleet_records(1520, 1560), model=str(path))
    assert not any(output.get("warming_up") for output in run.outputs)
    assert run.lane("x").counters == {"total"}
    assert run.lane("x").model.n_samples > 1500
    assert run.column("alarm", "x").mean() < 0.2
    assert run.column("episode", "y").tolist() == ["y/1500"] * 40
