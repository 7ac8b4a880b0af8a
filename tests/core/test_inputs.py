"""Every form of rows, and every mistake in options."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from streampca import DataError, SettingError, StreamingPCA
from tests.oracle import assert_same, correlated

ROWS = np.round(correlated(40, 3) * 100)
HOLED = np.where(np.eye(40, 3), np.nan, ROWS)
FRAME = pd.DataFrame(HOLED, columns=list("abc"), index=range(100, 140))
FORMS = {
    "lists": FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist(),
    "dicts": [row.dropna().to_dict() for _, row in FRAME.iterrows()],
    "decimals": [[Decimal(value) for value in row] for row in HOLED],
    "fortran": np.asfortranarray(HOLED),
    "strided": HOLED.repeat(2, axis=1)[:, ::2],
    "float32": HOLED.astype(np.float32),
    "masked": np.ma.masked_array(ROWS, np.eye(40, 3)),
    "sparse": sparse.coo_matrix(HOLED),
    "pandas": FRAME,
    "nullable": FRAME.astype("Int64"),
    "nullable float32": FRAME.astype("Float32"),
    "arrow-backed": FRAME.astype("float64[pyarrow]"),
    "pandas, sparse": FRAME.astype("Sparse[float64]"),
    "categories": FRAME.astype("category"),
    "objects": FRAME.astype("Int64").astype(object),
    "polars": pl.from_pandas(FRAME.astype("Int64")),
    "arrow": pa.Table.from_pandas(FRAME, preserve_index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_one_model(form):
    pca, expected = StreamingPCA(2, features=list("abc")), StreamingPCA(2).fit(HOLED)
    scores = pca.fit_transform(FORMS[form])
    assert_same(pca, expected)
    assert_allclose(np.asarray(scores), expected.transform(HOLED), atol=1e-4)


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_one_row_with_any_number_of_holes_is_projected_as_in_a_batch(method):
    pca = StreamingPCA(2, method=method, features=list("abcdef")).fit(correlated(50, 6))
    for holes in range(7):
        row = dict(zip("fbdace"[holes:], [3.0, -1, 4, 1, -5, 9], strict=False))
        assert_allclose(list(pca.transform_one(row).values()), pca.transform([row])[0], atol=1e-9)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow"])
def test_a_frame_comes_back_as_its_own_kind(form):
    pca = StreamingPCA(2)
    for scores in (pca.transform_then_learn(FORMS[form]), pca.transform(FORMS[form])):
        assert type(scores) is type(pca.inverse_transform(scores)) is type(FORMS[form])
    assert pca.feature_names_in_.tolist() == list("abc")


def test_pandas_keeps_its_index_and_float32():
    frame = FRAME.astype(np.float32)
    pca = StreamingPCA(2)
    scores = pca.fit_transform(frame)
    assert scores.index.equals(frame.index)
    assert scores.dtypes.to_dict() == {"pca0": np.float32, "pca1": np.float32}
    assert pca.inverse_transform(scores).dtypes.equals(frame.dtypes)
    assert_allclose(pca.transform_one(frame.iloc[5][::-1]), scores.iloc[5], rtol=1e-5)


def test_input_is_neither_changed_nor_kept():
    for options in ({}, {"window": 100}, {"method": "svd"}):
        rows, weights = ROWS.copy(), np.ones(40)
        pca = StreamingPCA(2, **options).partial_fit(rows, sample_weight=weights)
        assert (rows == ROWS).all()
        rows[:], weights[:] = 0, 9
        assert_same(pca, StreamingPCA(2).fit(ROWS))


def test_learned_values_are_read_only():
    pca = StreamingPCA(2).fit(ROWS)
    with pytest.raises(AttributeError):
        pca.components_ = 0
    for name in ("components_", "explained_variance_", "mean_", "scale_", "covariance_"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(pca, name)[0] = 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2, 3], [1, 2]], "row 1 has 2 values, not 3"),
        ([1, 2, 3], "a table of rows"),
        ([{"a": 1}, 5], "row 1"),
        (np.zeros((2, 4)), "4 features and the model has 3"),
        (FRAME[["a", "b"]], "lacks 'c'"),
        (FRAME.assign(b="x"), "row 0, feature 'b': 'x' is not a number"),
        (pl.DataFrame({"a": [1], "b": ["7"], "c": [1]}), "row 0, feature 'b'"),
        (sparse.csr_array([[0, 0, 1], [0, np.inf, 0]]), "row 1, feature 'b': inf is not finite"),
        (np.float32([[np.nan, 0, np.inf]]), "row 0, feature 'c'"),
        (np.float32([[0, 9, 0, 9, np.inf, 9]])[:, ::2], "row 0, feature 'c'"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(DataError, match=message):
        StreamingPCA(2).fit(FRAME).partial_fit(rows)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1], "ab"])
def test_bad_weights_leave_a_new_model_unstarted(weights):
    pca = StreamingPCA(1)
    with pytest.raises(DataError, match="weight"):
        pca.partial_fit([[1, 2], [3, 4]], sample_weight=weights)
    assert pca.partial_fit([[1, 2, 3]]).n_features_in_ == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2.5}, "n_components"),
        ({"n_components": 4}, "more than the 3 features"),
        ({"method": "exact"}, "method must be one of"),
        ({"half_life": float("nan")}, "half_life"),
        ({"window": 5, "half_life": 5}, "half_life and window"),
        ({"method": "svd", "solver": "eigh"}, 'solver="eigh" cannot go with method="svd"'),
        ({"method": "svd", "n_components": None}, "n_components=None cannot go"),
        ({"features": "abc"}, "list of names"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SettingError, match=message):
        StreamingPCA(**options).fit(ROWS)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (StreamingPCA(2, window=9).fit(FRAME), "window"),
        (StreamingPCA(2, half_life=9).fit(FRAME), "half_life is None and 9"),
        (StreamingPCA(2, method="svd").fit(FRAME), "method is"),
        (StreamingPCA(2).fit(FRAME.rename(columns={"c": "z"})), "only one has 'c', 'z'"),
        (StreamingPCA(2).fit(np.eye(4)), "3 and 4 features"),
    ],
)
def test_models_that_cannot_merge(other, message):
    with pytest.raises(SettingError, match=message):
        StreamingPCA(2).fit(FRAME).merge(other)
