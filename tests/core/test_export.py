"""What leaves the model: the affine map, a file that only projects, and a summary."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import TruncatedSVD

from streampca import Monitor, NotFittedError, SettingError, StreamingKernelPCA, StreamingPCA
from streampca.sklearn import IncrementalPCA
from tests.examples import examples
from tests.oracle import assert_close_up_to_sign, correlated

ROWS = correlated(600, 8) * np.arange(1, 9) + 3
BOTH = (False, True)
both_methods = pytest.mark.parametrize("method", ["covariance", "svd"])


@pytest.fixture(params=list(product(BOTH, BOTH, BOTH, ("sign", "rotate"), ("covariance", "svd"))))
def pca(request):
    names = ("whiten", "standardize", "center", "align", "method")
    model = StreamingPCA(3, warmup=20, **dict(zip(names, request.param, strict=True)))
    model.transform_then_learn(ROWS)
    return model


def test_the_affine_map_is_transform(pca):
    weights, bias = pca.affine()
    assert_allclose(ROWS @ weights + bias, pca.transform(ROWS), atol=1e-10)
    weights[:] = 0
    assert pca.transform(ROWS).any()


def test_the_manuals_recipes_for_faiss_and_onnx(pca, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"pca": pca, "np": np, "queries": ROWS.astype(np.float32)}
    for text in examples("docs/embeddings.md", "python"):
        if "pca.affine()" in text:
            exec(text, names)
    assert_allclose(names["by_faiss"], pca.transform(ROWS), atol=1e-4)
    assert_allclose(names["by_onnx"], pca.transform(ROWS), atol=1e-4)


def test_a_projecting_file_gives_the_same_scores(pca, tmp_path):
    pca.save(tmp_path / "slim", learned=False)
    StreamingPCA.load(tmp_path / "slim").refresh().save(tmp_path / "again")
    slim = pickle.loads(pickle.dumps(StreamingPCA.load(tmp_path / "again")))
    scores = pca.transform(ROWS)
    assert (slim.transform(ROWS) == scores).all()
    assert (slim.inverse_transform(scores) == pca.inverse_transform(scores)).all()
    assert np.isfinite(slim.transform_one([np.nan, *ROWS[0, 1:]])).all()


@pytest.mark.parametrize("options", [{}, {"window": 300}, {"background": True}])
def test_a_projecting_file_is_small_and_refuses_to_learn(tmp_path, options):
    rows = correlated(400, 300)
    whole = StreamingPCA(20, **options).partial_fit(rows)
    whole.save(tmp_path / "slim", learned=False)
    assert (tmp_path / "slim").stat().st_size < 1.4 * 8 * 20 * 300
    slim = StreamingPCA.load(tmp_path / "slim")
    for learn in (
        lambda: slim.partial_fit(rows),
        lambda: slim.partial_fit([rows, rows]),
        lambda: slim.learn_one(rows[0]),
        lambda: slim.transform_then_learn(rows),
        lambda: slim.merge(whole),
        lambda: whole.merge(slim),
    ):
        with pytest.raises(SettingError, match=r"learned=False|window"):
            learn()
    assert slim.n_samples_seen_ == whole.n_samples_seen_ == 400
    assert slim.fit(rows[:50]).n_samples_seen_ == 50


def test_what_cannot_be_exported(tmp_path):
    with pytest.raises(NotFittedError):
        StreamingPCA().save(tmp_path / "slim", learned=False)
    kernel = StreamingKernelPCA(2, n_random_features=16).fit(ROWS)
    with pytest.raises(SettingError, match="not linear"):
        kernel.affine()
    kernel.save(tmp_path / "slim", learned=False)
    assert (StreamingPCA.load(tmp_path / "slim").transform(ROWS) == kernel.transform(ROWS)).all()


def test_the_adapter_exports_too():
    adapter = IncrementalPCA(3, whiten=True, center=False).fit(ROWS)
    weights, bias = adapter.affine()
    assert not bias.any()
    assert_allclose(ROWS @ weights, adapter.transform(ROWS), atol=1e-10)


@both_methods
@pytest.mark.parametrize("standardize", BOTH)
def test_uncentred_is_the_svd_of_the_rows(method, standardize, tmp_path):
    rows = np.c_[ROWS, np.full(600, 2.0)]
    weights = np.random.default_rng(0).integers(0, 3, 600)
    options = {"center": False, "method": method, "standardize": standardize}
    first, second = (
        StreamingPCA(4, **options).fit(rows[half], sample_weight=weights[half])
        for half in (slice(250), slice(250, None))
    )
    first.merge(second).save(tmp_path / "model")
    pca = StreamingPCA.load(tmp_path / "model")
    repeated = rows.repeat(weights, axis=0)
    scale = np.r_[repeated[:, :8].std(axis=0, ddof=1), 1] if standardize else 1
    _, singular, axes = np.linalg.svd(repeated / scale, full_matrices=False)
    assert_allclose(pca.singular_values_, singular[:4])
    assert_allclose(pca.explained_variance_ratio_, singular[:4] ** 2 / (singular**2).sum())
    assert_close_up_to_sign(pca.transform(rows), rows / scale @ axes[:4].T)
    assert not pca.mean_.any()


@both_methods
def test_uncentred_digits_are_scikit_learns_truncated_svd(method):
    digits = load_digits().data
    pca = StreamingPCA(5, center=False, method=method).fit(digits)
    exact = TruncatedSVD(5, algorithm="arpack").fit(digits).singular_values_ ** 2 / 1796
    assert (pca.explained_variance_ <= exact * (1 + 1e-9)).all()
    assert (pca.explained_variance_ >= exact * (1 - 1e-9) - pca.error_bound_).all()


def test_a_monitor_works_on_an_uncentred_model():
    monitor = Monitor(StreamingPCA(3, center=False)).fit(ROWS[:500])
    assert monitor.score(ROWS[500:]).alarm.mean() < 0.1
    assert monitor.score(ROWS[500:] + 30 * np.eye(8)[0]).alarm.all()
    assert_allclose(monitor.score(ROWS).scores, monitor.pca.transform(ROWS), atol=1e-9)


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("monitored", BOTH)
def test_rotated_scores_of_the_warm_up_stay_comparable(size, monitored):
    digits = load_digits().data
    pca = StreamingPCA(10, align="rotate")
    monitor = Monitor(pca, learn="all")
    stored = np.vstack(
        [
            monitor.score_then_learn(part).scores if monitored else pca.transform_then_learn(part)
            for part in np.split(digits[:1000], 1000 // size)
        ]
    )
    latest = pca.transform(digits[:1000])
    for rows in (slice(100, 640), slice(640, 1000)):  # the warm-up ends at row 640
        assert np.linalg.norm(stored[rows] - latest[rows]) < 0.35 * np.linalg.norm(latest[rows])


def test_the_summary():
    wine = load_wine(as_frame=True).data.rename(columns={"proline": "<b>\x1b"})
    pca = StreamingPCA(2).fit(wine)
    summary = pca.summary()
    assert_allclose(pd.DataFrame(summary)["variance"], pca.explained_variance_)
    first = json.loads(json.dumps(summary))[0]
    assert list(first["loadings"])[:2] == ["<b>\x1b", "magnesium"]
    assert "99.8%" in repr(summary)
    assert "\x1b" not in repr(summary)
    assert "&lt;b&gt;" in summary._repr_html_()
    assert repr(StreamingPCA(30).fit(load_digits().data).summary()).endswith("and 10 more")
