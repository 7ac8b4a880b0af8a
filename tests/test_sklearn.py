import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from streampca.sklearn import IncrementalPCA

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("options", [{}, {"n_components": 2, "method": "svd"}, {"whiten": True}])
def test_check_estimator(options):
    results = estimator_checks.check_estimator(IncrementalPCA(**options))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_dataframe_column_names_consistency",
    ],
)
def test_output_and_name_checks(check):
    getattr(estimator_checks, check)("IncrementalPCA", IncrementalPCA())


def test_changing_the_import_changes_nothing():
    wine = load_wine(as_frame=True).data
    ours, theirs = (
        kind(4, whiten=True, batch_size=500)
        for kind in (IncrementalPCA, decomposition.IncrementalPCA)
    )
    scores = ours.fit_transform(wine)
    assert_allclose(scores, theirs.fit_transform(wine), atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    for name in (name for name in vars(theirs) if name.endswith("_") and "names" not in name):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    ours, theirs = IncrementalPCA(4).fit(wine), decomposition.PCA(4, svd_solver="full").fit(wine)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(np.eye(3), columns=list("abc"))
    with pytest.raises(ValueError, match="same order"):
        IncrementalPCA(2).fit(frame).partial_fit(frame[list("cba")])


def test_grid_search_over_a_pipeline():
    grid = {"incrementalpca__n_components": [2, 30], "incrementalpca__standardize": [False, True]}
    search = GridSearchCV(make_pipeline(IncrementalPCA(), RidgeClassifier()), grid, cv=3)
    search.fit(*load_digits(return_X_y=True))
    assert search.best_params_["incrementalpca__n_components"] == 30
    assert search.best_score_ > 0.85
