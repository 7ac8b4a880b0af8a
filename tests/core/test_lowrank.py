"""The sketch where it is not exact."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from streampca import SettingError, StreamingPCA, StreamPCAWarning
from streampca.core.estimator import model_of
from tests.oracle import Batch, assert_same, correlated, cuts


def ordered(rows, order):
    size = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
    keys = {"as is": np.arange(len(rows)), "rising": size, "falling": -size, "sorted": rows[:, 0]}
    return rows[keys[order].argsort()]


@pytest.mark.parametrize("order", ["as is", "rising", "falling", "sorted"])
@pytest.mark.parametrize("shared", [{}, {"standardize": True}, {"half_life": 200}, {"window": 700}])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_error_bound_holds(order, shared, form):
    random = np.random.default_rng(0)
    rows = correlated(1200, 80) * random.lognormal(size=80) * random.lognormal(size=(1200, 1))
    rows, weights = ordered(rows, order), random.uniform(0.1, 3, 1200)
    pca = StreamingPCA(3, method="svd", **shared)
    for span in cuts(1200, random):
        pca.partial_fit(form(rows[span]), sample_weight=weights[span])
    batch = Batch(rows, weights, **shared)
    short = batch.variances[:3] - pca.explained_variance_
    assert (short > -1e-9).all()
    assert (short <= pca.error_bound_).all()
    assert 0 < pca.error_bound_ < batch.variances[0] / 4
    assert_allclose(pca.var_, batch.var, rtol=1e-9)
    assert_allclose(pca.basis.total_variance, batch.variances.sum(), rtol=1e-9)
    sketch = model_of(pca).learner.summary().solve(model_of(pca).options, 3)
    error = np.linalg.eigvalsh(batch.matrix - sketch.axes.T * sketch.variances @ sketch.axes)
    assert error[0] > -1e-9 * batch.variances[0]
    assert error[-1] <= pca.error_bound_ * (1 + 1e-9)


def test_merged_sketches_keep_the_bound():
    rows, pca = correlated(2000, 90), StreamingPCA(4, method="svd")
    for part in np.split(ordered(rows, "sorted"), 10):
        pca.merge(StreamingPCA(4, method="svd").fit(part))
    short = Batch(rows).variances[:4] - pca.explained_variance_
    assert 0 <= short.min() <= short.max() <= pca.error_bound_ < pca.explained_variance_[-1] / 10


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_late_slow_axis_is_found_behind_a_full_sketch(form):
    early = 100 * np.eye(40, 60)
    late = np.zeros((100_000, 60))
    late[:, -1] = np.resize([1, -1], len(late))  # five times any early axis, in tiny steps
    pca = StreamingPCA(2, method="svd").fit(form(np.vstack([early, -early, late])))
    assert pca.components_[0, -1] > 0.999
    assert pca.explained_variance_[0] > 3 * pca.explained_variance_[1]


def test_cuts_do_not_change_the_sketch():
    rows, pca = correlated(900, 70), StreamingPCA(3, method="svd", half_life=300)
    for span in cuts(900, np.random.default_rng(0), 30):
        pca.partial_fit(rows[span])
    assert_same(pca, StreamingPCA(3, method="svd", half_life=300).fit(rows))


def test_variances_that_span_more_than_a_gram_matrix_holds():
    rows = np.random.default_rng(0).normal(size=(500, 200)) * np.r_[1e3, 1, 1e-3, [1e-7] * 197]
    found = StreamingPCA(3, method="svd").fit(rows).explained_variance_
    assert_allclose(found, Batch(rows).variances[:3], rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_holes_are_filled_from_the_sketch(form):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 2)) @ random.normal(size=(2, 40)) + random.normal(
        5, 0.1, (2000, 40)
    )
    holed = np.where(random.random(rows.shape) < 0.1, np.nan, rows)
    pca = StreamingPCA(2, method="svd").fit(form(holed))
    assert_allclose(pca.explained_variance_, Batch(rows).variances[:2], rtol=0.03)
    assert_allclose(pca.transform(form(holed)), pca.transform(rows), atol=0.5)


def test_a_million_sparse_columns_stay_sparse():
    rows = sparse.random_array((3000, 1_000_000), density=1e-5, format="csr", rng=0)
    rows += sparse.csr_array((np.resize([9.0, 0], 3000), (range(3000), [777] * 3000)), rows.shape)
    tracemalloc.start()
    pca = StreamingPCA(1).fit(rows)
    scores = pca.transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pca.components_[0, 777] > 0.999
    assert_allclose(np.abs(scores), 4.5, atol=0.1)
    assert peak < 8 * 13 * 8e6  # eight sketches; dense rows would be 24 GB
    assert not hasattr(pca, "covariance_")


def test_a_share_out_of_reach_is_reported():
    rows = np.random.default_rng(0).normal(size=(500, 400))
    with pytest.warns(StreamPCAWarning, match="at most 100 components"):
        assert StreamingPCA(0.95, method="svd").fit(rows).n_components_ == 100


def test_an_exact_model_too_large_is_refused_with_advice():
    with pytest.raises(SettingError, match='use method="svd"'):
        StreamingPCA(2, method="covariance").fit(np.zeros((1, 1_000_000)))
