import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import checks, datasets, evaluate, linear_model, metrics, preprocessing

from streampca import DataError, Monitor
from streampca.river import PCA, PCAAnomalyDetector

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.mark.parametrize(
    "check", list(checks.yield_checks(PCA())), ids=lambda check: check.__name__
)
def test_river_checks(check):
    check(PCA())


def test_feeds_a_learner():
    model = PCA(5) | preprocessing.StandardScaler() | linear_model.LogisticRegression()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.8
    )


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_many_is_one_by_one(kind):
    records = [x for x, _ in datasets.ImageSegments().take(500)]
    one, many = PCA(3, standardize=True), PCA(3, standardize=True)
    for record in records:
        one.learn_one(record)
    many.learn_many(kind(records))
    scores = many.transform_many(kind(records[:5]))
    assert type(scores) is kind
    assert_allclose(scores, [list(one.transform_one(x).values()) for x in records[:5]], atol=1e-9)


def test_river_checks_of_the_detector(monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # the first is a download
    checks.check_estimator(PCAAnomalyDetector())


@pytest.mark.parametrize("options", [{}, {"smoothing": 0.5}, {"limits": "theory"}])
def test_the_detector_is_the_monitor(options):
    records = [x for x, _ in datasets.Shuttle().take(2500)]
    for row, names in {700: "3", 900: "15", 1300: "1234567", 1700: "12345678"}.items():
        records[row] = {k: v for k, v in records[row].items() if k[1] not in names}
    detector, scores = PCAAnomalyDetector(**options), []
    for record in records:
        scores.append(detector.score_one(record))
        detector.learn_one(record)
    monitor = Monitor(**options)
    expected = monitor.score_then_learn(records)
    assert_allclose(scores, np.where(expected.warming_up, 0, expected.anomaly), rtol=1e-7)
    assert detector.monitor.pca.n_samples_seen_ == monitor.pca.n_samples_seen_


def test_a_large_float32_frame_is_projected_in_full_precision():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 20)).astype(np.float32))
    pca = PCA(3)
    pca.learn_many(frame)
    assert_allclose(pca.transform_many(frame), pca.transform_many(frame.astype(float)), atol=1e-12)


def test_the_detector_neither_scores_nor_learns_a_row_with_none_of_its_features():
    detector = PCAAnomalyDetector()
    detector.learn_many(
        pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), None, ["a", "b"])
    )
    stranger = {"A": 1e6, "B": 1e6}
    with pytest.raises(DataError, match="its keys are 'A', 'B'"):
        detector.score_one(stranger)
    detector.learn_one(stranger)
    detector.learn_many(pd.DataFrame([stranger]))
    assert detector.monitor.pca.n_samples_seen_ == 200
