import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LinearRegression, LogisticRegression

from streampca import DataError, SettingError, StreamingKernelPCA, StreamingPCA
from streampca.core.estimator import model_of

RINGS, INNER = make_circles(600, factor=0.3, noise=0.05, random_state=0)


def test_separates_two_rings_where_linear_pca_cannot():
    def accuracy(model):
        scores = model.transform_then_learn(RINGS)
        return LogisticRegression(C=1e4).fit(scores, INNER).score(scores, INNER)

    assert accuracy(StreamingKernelPCA(3, gamma=2, seed=1, align="rotate")) == 1
    assert accuracy(StreamingPCA(2)) < 0.75


def test_approaches_kernel_pca_as_features_are_added():
    exact = KernelPCA(5, kernel="rbf", gamma=2).fit_transform(RINGS)

    def error(count):
        models = (StreamingKernelPCA(5, gamma=2, seed=s, n_random_features=count) for s in range(3))
        grams = [scores @ scores.T for scores in (m.fit_transform(RINGS) for m in models)]
        return np.linalg.norm(grams - exact @ exact.T) / np.linalg.norm([exact @ exact.T] * 3)

    errors = [error(count) for count in (32, 256, 2048)]
    assert errors[0] > 1.5 * errors[1] > 2.25 * errors[2]
    assert errors[2] < 0.08


def test_every_verb_agrees(tmp_path):
    def model():
        return StreamingKernelPCA(3, gamma=2, n_random_features=64, features=["x", "y"])

    expected, singles = model().fit_transform(RINGS), model()
    for x, y in RINGS[:300]:
        singles.learn_one({"y": y, "x": x})
    singles.merge(model().fit(RINGS[300:])).save(tmp_path / "model")
    loaded = StreamingPCA.load(tmp_path / "model")
    assert_allclose(np.abs(loaded.transform(RINGS)), np.abs(expected), atol=1e-9)
    assert_allclose(np.abs(loaded.transform_one(RINGS[7])), np.abs(expected[7]), atol=1e-9)


def test_inverse_is_the_least_squares_way_back():
    pca = StreamingKernelPCA(8, gamma=0.5)
    scores = pca.fit_transform(RINGS)
    expected = LinearRegression().fit(scores, RINGS).predict(scores)
    assert_allclose(pca.inverse_transform(scores), expected, atol=1e-7)
    assert np.abs(expected - RINGS).max() < 0.2


def test_refusals():
    with pytest.raises(SettingError, match="standardize cannot go with gamma"):
        StreamingKernelPCA(2, standardize=True)
    with pytest.raises(SettingError, match="seed is 0 and 1"):
        StreamingKernelPCA(2).fit(RINGS).merge(StreamingKernelPCA(2, seed=1).fit(RINGS))
    with pytest.raises(SettingError, match="cannot merge"):
        StreamingPCA(2).merge(StreamingKernelPCA(2).fit(RINGS))
    with pytest.raises(DataError, match=r"row 1, feature 0: .*missing"):
        StreamingKernelPCA(2).fit([[1, 2], [None, 3]])


@pytest.mark.parametrize("size", [0, 1e-9, 1, 1e6, 1e100, "a half turn"])
def test_the_random_features_are_cosines_and_sines(size):
    pca = StreamingKernelPCA(2, n_random_features=64).fit(RINGS[:, :1])
    frequencies = model_of(pca).kernel.frequencies
    rows = np.pi / frequencies.T if size == "a half turn" else size * RINGS[:, :1]
    expected = np.c_[np.cos(rows * frequencies), np.sin(rows * frequencies)] / np.sqrt(32)
    assert_allclose(model_of(pca).embed(rows)[:, :64], expected, rtol=0, atol=1e-15)
