import inspect
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition.tests import test_incremental_pca as their_tests
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from streampca.core.estimator import model_of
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


def their_cases():
    """scikit-learn's own tests of its class, with their parameters spread out."""
    for name, test in vars(their_tests).items():
        if name.startswith("test_"):
            marks = [mark.args for mark in getattr(test, "pytestmark", ())]
            cases = [{key: value} for key, values in marks for value in values] or [{}]
            if "global_random_seed" in inspect.signature(test).parameters:
                cases = [case | {"global_random_seed": 42} for case in cases]
            yield from (pytest.param(test, case, id=name) for case in cases)


# Each of these must stop at the named check, and nowhere before it.
DIFFERENCES = {
    # We accept more: partial_fit takes sparse rows. This is the test's last check.
    "test_incremental_pca_sparse": "DID NOT RAISE",
    # We word the refusal of too many components differently. We also accept a first batch with
    # fewer rows than components, which the test goes on to refuse.
    "test_incremental_pca_validation": "(?s)Regex pattern did not match.*more than the 3 features",
}


@pytest.mark.parametrize(("test", "arguments"), list(their_cases()))
def test_scikit_learns_own_tests(monkeypatch, test, arguments):
    monkeypatch.setattr(their_tests, "IncrementalPCA", IncrementalPCA)
    if difference := DIFFERENCES.get(test.__name__):
        with pytest.raises((AssertionError, pytest.fail.Exception), match=difference):
            test(**arguments)
    else:
        test(**arguments)


WINE = load_wine().data


def both(**options):
    kinds = IncrementalPCA, decomposition.IncrementalPCA
    return [kind(3, batch_size=500, **options).fit(WINE) for kind in kinds]


def flip_one(pca):
    pca.components_[1] *= -1


EDITS = {
    "whiten": lambda pca: pca.set_params(whiten=not pca.whiten),
    "flip one": flip_one,
    "flip all": lambda pca: setattr(pca, "components_", -pca.components_),
    "mean": lambda pca: setattr(pca, "mean_", np.zeros(13)),
    "variance": lambda pca: setattr(pca, "explained_variance_", np.array([4.0, 9.0, 1.0])),
}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_changes_after_a_fit_are_obeyed(edit, whiten):
    ours, theirs = both(whiten=whiten)
    for pca in (ours, theirs):
        pca.transform(WINE)
        EDITS[edit](pca)
    scores = theirs.transform(WINE)
    assert_allclose(pickle.loads(pickle.dumps(ours)).transform(WINE), scores, atol=1e-7)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-7)
    twice = decomposition.PCA(3, whiten=ours.whiten).fit(np.vstack([WINE, WINE]))
    assert_allclose(ours.partial_fit(WINE).transform(WINE), twice.transform(WINE), atol=1e-6)


def test_assigned_attributes_project_without_a_fit():
    fitted, blank = both()[1], IncrementalPCA()
    blank.components_, blank.mean_ = fitted.components_[:2], fitted.mean_
    assert_allclose(blank.transform(WINE), fitted.transform(WINE)[:, :2], atol=1e-8)
    with pytest.raises(ValueError, match="assigned components_"):
        blank.partial_fit(WINE)


@pytest.mark.parametrize(
    "change", [{"n_components": 2}, {"half_life": 9}, {"standardize": True}, {"window": 50}]
)
def test_partial_fit_refuses_a_changed_option_and_fit_takes_it(change):
    pca = IncrementalPCA(3).fit(WINE).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        pca.partial_fit(WINE)
    assert pca.n_samples_seen_ == len(WINE)
    assert_allclose(pca.fit_transform(WINE), clone(pca).fit_transform(WINE))


def test_a_mapped_file_goes_on_learning(tmp_path):
    joblib.dump(IncrementalPCA(3).fit(WINE[:99]), tmp_path / "pca")
    pca = joblib.load(tmp_path / "pca", mmap_mode="r").partial_fit(WINE[99:])
    assert_allclose(abs(pca.transform(WINE)), abs(both()[1].transform(WINE)), atol=1e-7)


def test_a_wrapper_finds_the_learned_attributes_in_vars():
    # dask-ml's Incremental copies them from there to itself.
    pca = IncrementalPCA(3).partial_fit(WINE[:99]).partial_fit(WINE[99:])
    assert model_of(pca.model_).learner.last_basis is None  # nothing was solved on the way
    found = dict(vars(pca))
    for name, value in vars(both()[1]).items():
        if name.endswith("_") and name != "batch_size_":
            assert_allclose(found[name], value, atol=1e-9)


def test_a_stored_array_is_read_by_slices():
    rows = np.random.default_rng(0).normal(size=(150_000, 8)) * np.arange(1, 9)

    class Stored:
        """Has no `__array__`, and refuses to be read whole."""

        shape = rows.shape
        chunks = None

        def __getitem__(self, span):
            assert len(rows[span]) < len(rows)
            return rows[span]

    lazy = IncrementalPCA(2).fit(Stored())
    assert lazy.n_features_in_ == 8
    expected = IncrementalPCA(2).fit_transform(rows)
    np.testing.assert_allclose(lazy.transform(Stored()), expected, atol=1e-9)
    assert lazy.partial_fit(Stored()).n_samples_seen_ == 300_000
