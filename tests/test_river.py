import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import (
    checks,
    datasets,
    evaluate,
    feature_extraction,
    linear_model,
    metrics,
    preprocessing,
)
from sklearn.metrics import roc_auc_score

from streampca import DataError, Monitor
from streampca.core.estimator import model_of
from streampca.core.learner import Learner
from streampca.river import PCA, PCAAnomalyDetector
from tests.monitor.streams import minutes, rows, slow
from tests.oracle import Batch, assert_close_up_to_sign, assert_is_pca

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


def sparse_records(count, seed=0):
    """The keys grow in number as the records go on. A few records are empty."""
    random = np.random.default_rng(seed)
    keys = (random.integers(0, 2 + row // 20, random.integers(0, 5)) for row in range(count))
    return [{f"k{key}": random.normal(1, 9 / (1 + key)) for key in some} for some in keys]


@pytest.mark.parametrize("options", [{}, {"half_life": 200}, {"window": 300}])
@pytest.mark.parametrize("many", [False, True])
def test_an_absent_key_is_zero_and_a_new_key_joins(options, many):
    records, pca = [{}, *sparse_records(699)], PCA(4, align="sign", **options)
    for part in (records[start : start + 50] for start in range(0, 700, 50)):
        if many:
            pca.learn_many(pd.DataFrame(part).fillna(0))
        for record in () if many else part:
            assert len(pca.transform_one(record)) == 4
            pca.learn_one(record)
    model = pca.model.refresh()
    table = pd.DataFrame(records).fillna(0)[model.feature_names_in_]
    batch = Batch(table, **options)
    assert_is_pca(model, batch)
    scores = [list(pca.transform_one(x | {"unseen": 5}).values()) for x in records[:50]]
    assert_close_up_to_sign(scores, batch.scores(table[:50].to_numpy(), 4))
    assert_allclose(pca.transform_many(pd.DataFrame(records[:50]).fillna(0)), scores, atol=1e-9)


def test_none_stays_a_hole_and_a_bad_record_changes_nothing():
    records = [x | {"a": None if i % 7 else i} for i, x in enumerate(sparse_records(200))]
    pca = PCA()
    for record in records:
        pca.learn_one(record)
    with pytest.raises(DataError, match="feature 'b': 'x' is not a number"):
        pca.learn_one({"new": 1, "b": "x"})
    table = pd.DataFrame(records).fillna(0).assign(a=[x["a"] for x in records]).astype(float)
    model = pca.model.refresh()
    assert_allclose(model.covariance_, table[model.feature_names_in_].cov(), atol=1e-9)
    assert np.isfinite(list(pca.transform_one(records[1]).values())).all()


@pytest.mark.parametrize(("absent", "mean"), [("zero", 1), ("hole", 2)])
def test_given_features_are_pinned(absent, mean):
    pca = PCA(1, features=("a", "b"), absent=absent)
    for record in ({"a": 1, "b": 2, "note": "x"}, {"a": 2, "c": 1}):
        pca.learn_one(record)
    assert_allclose(pca.model.mean_, [1.5, mean])


def test_a_new_key_in_every_record_seldom_copies_or_solves_the_summary(monkeypatch):
    copies, original = [], Learner.with_columns
    monkeypatch.setattr(Learner, "with_columns", lambda *a: copies.append(1) or original(*a))
    pca = PCA()
    for key in range(400):
        pca.transform_one({key: 1})
        pca.learn_one({key: 1, "x": key % 3})
    assert pca.model.n_features_in_ == 401
    assert max(len(copies), sum(model_of(pca.model).learner.solve_seconds.counts)) < 30


def auc(model, pairs):
    """Each record is predicted before it is learned."""
    found = []
    for x, y in pairs:
        found.append(model.predict_proba_one(x)[True])
        model.learn_one(x, y)
    return roc_auc_score([y for _, y in pairs], found)


def messages(count):
    """Words by Zipf's law. In half of the messages, a third of the words have another meaning."""
    random = np.random.default_rng(0)
    for label in (random.random(count) < 0.5).tolist():
        kinds = np.where(label & (random.random(8) < 1 / 3), "x", "w")
        words = map("{}{}".format, kinds, random.zipf(1.3, 8))
        yield {"body": " ".join(words)}, label


def test_behind_a_one_hot_encoder():
    levels = np.random.default_rng(0).integers(0, 4, (2000, 2))
    pairs = [({"a": f"a{a}", "b": f"b{b}"}, bool(a < 2)) for a, b in levels]
    encoder = preprocessing.OneHotEncoder(drop_zeros=True)
    assert auc(encoder | PCA(6) | linear_model.LogisticRegression(), pairs) > 0.99


def test_behind_tfidf_it_does_as_well_as_rivers_svd():
    pairs = list(messages(3000))  # the warm-up ends among them
    ours, theirs = (
        auc(feature_extraction.TFIDF(on="body") | step | linear_model.LogisticRegression(), pairs)
        for step in (PCA(10), preprocessing.SVD(10))
    )
    assert ours >= theirs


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


def test_with_times_the_detector_is_the_monitor_of_a_series():
    values = slow(0, 2100, 3)
    values[2050:, 1] = values[:2000:40, 1]
    times = minutes(len(values))
    expected = Monitor().score_then_learn(values, times).anomaly
    detector = PCAAnomalyDetector()
    scores = []
    for row, time in zip(values.tolist(), times, strict=True):
        record = dict(enumerate(row))
        if time >= times[1900]:
            scores.append(detector.score_one(record, t=time))
        detector.learn_one(record, t=time)
    assert_allclose(scores, expected[1900:])
    assert detector.monitor.episodes_[-1].features[0] == 1


def test_the_detector_forgets_a_fault_that_went_away():
    values = rows(0, (2500, 0), (900, 3), (600, 0), (100, 3))
    detector = PCAAnomalyDetector()
    scores = []
    for row in values.tolist():
        scores.append(detector.score_one(dict(enumerate(row))))
        detector.learn_one(dict(enumerate(row)))
    assert_allclose(scores[100:], Monitor().score_then_learn(values).anomaly[100:])
    assert min(scores[-100:]) > 1
