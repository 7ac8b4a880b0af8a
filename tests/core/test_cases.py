"""Small inputs that other tools get wrong, each with its right answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from streampca import DataError, StreamingPCA, StreamPCAWarning
from tests.oracle import Batch, assert_close_up_to_sign, assert_is_pca, assert_same, correlated

both_methods = pytest.mark.parametrize("method", ["covariance", "svd"])
all_solvers = pytest.mark.parametrize("solver", ["auto", "eigh", "svd"])


@all_solvers
def test_worked_example(solver):
    rows = [(5.1, 3.5, 1.4, 0.2), (4.9, 3.0, 1.4, 0.2)]
    pca = StreamingPCA(0.95, ddof=0, solver=solver)
    assert_allclose(pca.fit_transform(rows), [[0.26926], [-0.26926]], atol=1e-5)
    assert_allclose(pca.explained_variance_, [0.0725])
    assert_allclose(pca.components_, [[0.37139, 0.92848, 0, 0]], atol=1e-5)


@both_methods
def test_tied_eigenvalues(method):
    pca = StreamingPCA(0.95, method=method).fit([(1, 0), (-1, 0), (0, 1), (0, -1)])
    assert_allclose(pca.explained_variance_, [2 / 3, 2 / 3])


@pytest.mark.parametrize(("width", "k"), [(100, 5), (420, 6)])
def test_many_tied_eigenvalues_in_the_top_k_solvers(width, k):
    variances = np.r_[9.0, [4.0] * 8, 1 / np.arange(1, width - 8)]
    rows = np.diag(np.sqrt(variances * (2 * width - 1) / 2))
    pca = StreamingPCA(k).fit(np.vstack([rows, -rows]))
    assert_allclose(pca.explained_variance_, variances[:k], rtol=1e-12)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(k), atol=1e-12)


@both_methods
def test_fewer_rows_than_k(method):
    rows, pca = correlated(7, 4), StreamingPCA(2, method=method)
    assert_array_equal(pca.partial_fit(rows[:1]).transform(rows), np.zeros((7, 2)))
    assert_is_pca(pca.partial_fit(rows[1:6]).partial_fit(rows[6:]), Batch(rows))


@both_methods
def test_early_axis_is_not_locked_in(method):
    pca = StreamingPCA(1, method=method).partial_fit([(3, 0), (-3, 0)])
    for _ in range(50):
        pca.partial_fit([(0, 1), (0, -1)]).refresh()
    assert_allclose(np.abs(pca.components_), [[0, 1]], atol=1e-12)
    assert_allclose(pca.explained_variance_ratio_, [100 / 118])


@both_methods
def test_sign_is_kept(method):
    pca = StreamingPCA(1, method=method).partial_fit([(1.01, -1), (-1.01, 1)])
    assert pca.transform([(1, -1)]) > 1.4
    assert pca.partial_fit([(1, -1.02), (-1, 1.02)]).transform([(1, -1)]) > 1.4


@both_methods
@pytest.mark.parametrize(("align", "after"), [("rotate", [1, 2]), ("sign", [2, 1])])
def test_columns_swap_only_without_rotation(method, align, after):
    pca = StreamingPCA(2, align=align, method=method).partial_fit(
        [(2, 0), (-2, 0), (0, 1), (0, -1)]
    )
    assert_allclose(pca.transform_one([1, 2]), [1, 2])
    pca.partial_fit([(0, 9), (0, -9)])
    assert_allclose(pca.transform_one([1, 2]), after)
    assert_allclose(pca.components_, [[0, 1], [1, 0]], atol=1e-12)
    assert_allclose(pca.inverse_transform([after]), [[1, 2]])


@both_methods
def test_rows_are_centred(method):
    pca = StreamingPCA(1, method=method).fit([{"a": 100, "b": b} for b in (1, -1) * 5])
    assert_allclose(pca.components_, [[0, 1]])


@both_methods
@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1.7e9, np.float64)])
def test_large_mean(method, offset, dtype):
    rows = (np.tile(np.eye(2), (50, 1)) + offset).astype(dtype)
    pca = StreamingPCA(1, method=method).fit(rows)
    assert_allclose(pca.explained_variance_, [50 / 99], rtol=1e-13)
    assert_allclose(pca.components_, [[0.5**0.5, -(0.5**0.5)]])
    assert pca.transform(rows).dtype == dtype
    assert_allclose(pca.transform(rows[:2]).ravel(), [0.5**0.5, -(0.5**0.5)], rtol=1e-7)


@both_methods
def test_standardizing_one_row_at_a_time(method):
    rows, pca = correlated(300, 2) * [1, 1000], StreamingPCA(2, standardize=True, method=method)
    for row in rows:
        pca.learn_one(row)
    assert_is_pca(pca.refresh(), Batch(rows, standardize=True))


@pytest.mark.parametrize("width", [13, 52, 130])
def test_scales_that_differ_widely(width):
    scales = np.random.default_rng(0).permutation(np.logspace(-6, 6, width))
    rows = correlated(500, width) * scales
    # One-sided Jacobi keeps every singular value's digits whatever the columns' scales.
    singular, _, _, work, *_ = linalg.lapack.dgejsv(rows - rows.mean(axis=0), joba=0)
    expected = (singular * work[0] / work[1]) ** 2 / 499
    assert_allclose(StreamingPCA(None).fit(rows).explained_variance_, expected, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"solver": "eigh"}, {"solver": "svd"}, {"method": "svd"}])
@pytest.mark.parametrize("standardize", [False, True])
def test_whitening_leaves_noise_at_zero(options, standardize):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1000, 2)) @ random.normal(size=(2, 10))
    scores = StreamingPCA(10, whiten=True, standardize=standardize, **options).fit_transform(rows)
    assert_allclose(np.cov(scores[:, :2].T), np.eye(2), atol=1e-12)
    assert not scores[:, 2:].any()


@all_solvers
def test_constant_columns(solver):
    rows = correlated(50, 4)
    rows[:, 1], rows[:, 3] = 0.1, [0.1 + 0.2, 0.3] * 25
    pca = StreamingPCA(None, standardize=True, whiten=True, solver=solver).fit(rows)
    assert_allclose(pca.explained_variance_.sum(), 2)
    assert_allclose(pca.transform(rows + [0, 5, 0, 5]), pca.transform(rows), atol=1e-12)
    assert_array_equal(StreamingPCA(solver=solver).fit_transform(np.ones((5, 3))), np.zeros((5, 1)))


@both_methods
@pytest.mark.parametrize("bad", [1e200, np.inf, -np.inf, "7", 10**400, 1j, [1]])
def test_refusal_names_the_place_and_changes_nothing(method, bad):
    rows = correlated(20, 2)
    pca = StreamingPCA(2, method=method, features=["a", "b"]).partial_fit(rows)
    for verb in (pca.partial_fit, pca.fit, pca.transform, pca.transform_then_learn):
        for batch in ([[1, 2], [None, bad]], [{"a": 1}, {"b": bad}]):
            with pytest.raises(DataError, match="row 1, feature 'b'"):
                verb(batch)
    for verb in (pca.learn_one, pca.transform_one):
        for row in ([1, bad], {"a": 1, "b": bad}):
            with pytest.raises(DataError, match="feature 'b'"):
                verb(row)
    assert pca.n_samples_seen_ == 20
    assert_is_pca(pca.refresh(), Batch(rows))


@both_methods
def test_expired_spike(method):
    pca = StreamingPCA(1, window=4, method=method).partial_fit([[1e9]])
    for value in (0, 1, 0):
        assert pca.partial_fit([[value]]).explained_variance_ > 1e16
    assert_allclose(pca.partial_fit([[1]]).explained_variance_, [1 / 3], rtol=1e-15)


@pytest.mark.parametrize("hole", [0.0, np.nan])
def test_a_first_row_glitch_fades_without_a_trace(hole):
    rows = correlated(3000, 3)
    rows[0], rows[::7, 1] = 1e12, rows[::7, 1] + hole
    glitched, clean = StreamingPCA(3, half_life=10), StreamingPCA(3, half_life=10)
    for start in range(0, 3000, 300):
        glitched.partial_fit(rows[start : start + 300]).refresh()
    assert_same(glitched, clean.fit(rows[1:]), 1e-11)


@both_methods
def test_a_weight_of_two_is_the_row_twice(method):
    rows = correlated(6, 3)
    weighted = StreamingPCA(2, method=method).fit(rows, sample_weight=[2, 1, 1, 1, 1, 0])
    assert_same(weighted, StreamingPCA(2).fit(rows[[0, 0, 1, 2, 3, 4]]))


@both_methods
def test_a_hole_is_not_a_zero(method):
    pca = StreamingPCA(1, method=method).fit([{"a": v, "b": v} for v in (-2, -1, 0, 1, 2)])
    for row in ({"a": 5}, {"a": 5, "b": None}, {"a": 5, "b": np.nan}):
        assert pca.transform_one(row) == pytest.approx({0: 50**0.5}, rel=1e-9)


def test_reordered_columns():
    frame = pd.DataFrame(correlated(30, 3), columns=list("abc"))
    pca = StreamingPCA(2).fit(frame)
    scores = pca.transform(frame).to_numpy()
    assert_close_up_to_sign(scores, Batch(frame).scores(frame.to_numpy(), 2))
    assert_allclose(pca.transform(frame[list("cab")]), scores)
    assert_allclose(pca.transform(frame[list("cab")].to_dict("records")), scores)


def test_unseen_features():
    pca = StreamingPCA(1).fit([{"a": 1, "b": 2}, {"a": 2, "b": 1}])
    with pytest.raises(DataError, match="3 features and the model has 2"):
        pca.partial_fit(sparse.eye(3, format="csr"))
    with pytest.warns(StreamPCAWarning, match="'c'") as caught:
        scores = [pca.transform_one({"a": 1, "b": 2, "c": c}) for c in (5, "text")]
    assert len(caught) == 1
    assert scores == [pca.transform_one({"a": 1, "b": 2})] * 2


@both_methods
def test_sparse_identity(method):
    pca = StreamingPCA(2, method=method).partial_fit(sparse.eye(3, format="csr"))
    assert_same(pca, StreamingPCA(2).fit(np.eye(3)))


@both_methods
def test_solver_failure(monkeypatch, method):
    def fail(*_, **__):
        raise np.linalg.LinAlgError("did not converge")

    rows, pca = correlated(400, 3), StreamingPCA(2, method=method, warmup=100, refresh_every=100)
    pca.transform_then_learn(rows[:150])
    expected = pca.transform(rows[150:350])
    with monkeypatch.context() as patch:
        patch.setattr(np.linalg, "eigh", fail)
        patch.setattr(np.linalg, "svd", fail)
        with pytest.warns(StreamPCAWarning, match="did not converge"):
            assert_allclose(pca.transform_then_learn(rows[150:350]), expected)
        with pytest.warns(StreamPCAWarning, match="did not converge"):
            assert_array_equal(StreamingPCA(2).transform_then_learn(rows), np.zeros((400, 2)))
    pca.transform_then_learn(rows[350:])
    assert_is_pca(pca, Batch(rows))


@pytest.mark.parametrize("mean", [0, 50, 1e4, 1e9])
@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_a_large_batch_is_projected_as_its_rows_are(mean, unit, dtype, error):
    rows = ((np.random.default_rng(0).normal(size=(2000, 40)) + mean) * unit).astype(dtype)
    pca = StreamingPCA(5, standardize=True).fit(rows)
    rows[7, 3] = np.nan
    scores = pca.transform(rows)
    assert scores.dtype == dtype
    assert_allclose(scores, [pca.transform_one(row) for row in rows], rtol=0, atol=error)
