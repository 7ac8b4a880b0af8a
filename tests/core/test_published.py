"""Agreement with published values, and with scikit-learn on the real data that it ships."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.decomposition import PCA

from streampca import StreamingPCA
from tests.oracle import assert_close_up_to_sign

# Reading the decimal text as float64 already costs the other digits.
DIGITS = {"NumAcc3": 9.4, "NumAcc4": 8.2}


@pytest.mark.parametrize("size", [1, 7, 5000])
def test_nist_certified_values(public, size):
    for name, certified in json.loads((public / "nist/certified.json").read_text()).items():
        rows, pca = np.loadtxt(public / f"nist/{name}.csv", skiprows=1)[:, None], StreamingPCA(1)
        for start in range(0, len(rows), size):
            pca.partial_fit(rows[start : start + size]).refresh()
        assert_allclose(pca.mean_, float(certified["mean"]), rtol=1e-14)
        deviation = np.sqrt(pca.explained_variance_)
        assert_allclose(deviation, float(certified["sd"]), rtol=10 ** -DIGITS.get(name, 13))


@pytest.mark.parametrize("solver", ["eigh", "svd"])
def test_r_prcomp(public, solver):
    for name, published in json.loads((public / "prcomp/published.json").read_text()).items():
        data, scaling = name.split("_")
        frame = pd.read_csv(public / f"prcomp/{data}.csv", index_col=0).select_dtypes("number")
        pca = StreamingPCA(None, standardize=scaling == "scaled", solver=solver).fit(frame)
        assert_allclose(np.sqrt(pca.explained_variance_), published["sdev"], atol=1e-7)
        assert_close_up_to_sign(pca.components_.T, np.array(published["rotation"]), 1e-7)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
@pytest.mark.parametrize("k", [3, 0.99])
def test_scikit_learn_pca(name, k):
    rows = getattr(datasets, f"load_{name}")().data
    ours, theirs = StreamingPCA(k, whiten=True), PCA(k, whiten=True, svd_solver="full")
    assert_allclose(ours.fit_transform(rows), theirs.fit_transform(rows), atol=1e-8)
    for value in (
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "noise_variance_",
    ):
        assert_allclose(getattr(ours, value), getattr(theirs, value), rtol=1e-9)
