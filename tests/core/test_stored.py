"""Stored state is checked against its structs, and the structs can be extended."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streampca import ModelFileError, StreamingKernelPCA, StreamingPCA
from streampca.core import storage, stored
from streampca.core.estimator import face_of, model_of
from streampca.core.model import Model
from tests.oracle import correlated

ROWS = correlated(50, 3)


def state_of(pca):
    return {"model": model_of(pca.fit(ROWS).refresh()).state()}


def reopened(state, kind=stored.Saved):
    return storage.loads(storage.dumps(state), "state", kind, lambda saved: saved)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("learner.basis.var", np.ones(4)),
        ("learner.basis.var", -np.ones(3)),
        ("learner.basis.var", np.ones(3, np.float32)),
        ("learner.basis.var", [1.0, 1.0, 1.0]),
        ("learner.basis.variances", np.ones(3)),
        ("learner.basis.mean.weight", float("nan")),
        ("learner.summary.mean.origin", np.full(3, np.inf)),
        ("learner.summary.surprise", 1),
        ("learner.n_samples", -1),
        ("features.names", ["a"]),
        ("features.width", 4),
        ("learner", None),
        ("kind", "kernel"),
    ],
)
def test_damage_is_refused(place, value):
    state = state_of(StreamingPCA(2))
    *parents, key = place.split(".")
    part = state["model"]
    for parent in parents:
        part = part[parent]
    part[key] = value
    with pytest.raises(ModelFileError, match="state: damaged"):
        reopened(state)


def test_a_subclass_adds_keys_and_the_top_passes_over_others():
    class Checkpoint(stored.Saved):
        offsets: dict[int, int]
        final: bool = False

    saved = reopened(state_of(StreamingPCA(2)) | {"offsets": {0: 5}, "later": 1}, Checkpoint)
    assert (saved.offsets, saved.final, saved.model.features.width) == ({0: 5}, False, 3)


def test_a_tree_without_a_model_is_checked_against_a_width():
    basis = storage.typed(StreamingPCA(2).fit(ROWS).basis.state(), stored.Basis)
    stored.check_width(basis, 3)
    with pytest.raises(ModelFileError, match="shape"):
        stored.check_width(basis, 4)


@pytest.mark.parametrize("kind", [StreamingPCA, StreamingKernelPCA])
def test_a_typed_state_makes_an_independent_model(kind):
    pca = kind(2)
    copy = face_of(Model.restore(storage.typed(state_of(pca), stored.Saved).model))
    assert type(copy) is kind
    copy.partial_fit(ROWS * 2).refresh()
    assert_array_equal(pca.partial_fit(ROWS * 2).transform(ROWS), copy.transform(ROWS))
