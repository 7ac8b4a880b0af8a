"""The figures for a row, and their limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_breast_cancer

from streampca import Monitor, NotFittedError, SettingError, StreamingKernelPCA, StreamingPCA
from streampca.monitor.limits import Sample
from tests.oracle import Batch, correlated

ROWS = correlated(30_000, 10)


def test_figures_follow_their_definitions():
    train, rows = ROWS[:500] * np.logspace(-3, 3, 10), ROWS[500:600] * np.logspace(-3, 3, 10)
    pca = StreamingPCA(3, standardize=True, whiten=True, align="rotate")
    result, batch = Monitor(pca).fit(train).score(rows), Batch(train, standardize=True)
    along = batch.scores(rows, 10)
    assert_allclose(result.scores, pca.transform(rows), atol=1e-10)
    assert_allclose(result.t2, (along**2 / batch.variances)[:, :3].sum(axis=1))
    assert_allclose(result.spe, (along[:, 3:] ** 2).sum(axis=1))
    ratio = result.anomaly / (along**2 / batch.variances).sum(axis=1)
    assert_allclose(ratio, ratio[0], rtol=1e-6)
    assert_array_equal(result.alarm, result.anomaly > 1)


def test_textbook_limits():
    train, rows = ROWS[:200], ROWS[200:]
    result = Monitor(StreamingPCA(3), limits="theory").fit(train).score(rows)
    theta = [(Batch(train).variances[3:] ** power).sum() for power in (1, 2, 3)]
    h = 1 - 2 * theta[0] * theta[2] / (3 * theta[1] ** 2)
    inner = stats.norm.ppf(0.99) * np.sqrt(2 * theta[1] * h**2) / theta[0]
    spe = theta[0] * (inner + 1 + theta[1] * h * (h - 1) / theta[0] ** 2) ** (1 / h)
    t2 = 3 * 199 * 201 / (200 * 197) * stats.f.ppf(0.99, 3, 197)
    assert_allclose(result.anomaly, np.maximum(result.t2 / t2, result.spe / spe))


def test_off_line_outlier():
    rows = [(value, value) for value in range(10)] + [(3.5, 5.5)]
    assert Monitor().fit(rows).score(rows).anomaly.argmax() == 10


@pytest.mark.parametrize("options", [{}, {"method": "svd"}])
@pytest.mark.parametrize("limits", ["calibrated", "theory"])
def test_a_broken_exact_relation_alarms(options, limits):
    rows = np.c_[ROWS[:500, :2], ROWS[:500, :2].sum(axis=1)]
    monitor = Monitor(StreamingPCA(2, **options), limits=limits)
    if options and limits == "theory":
        with pytest.raises(SettingError, match='limits="theory" cannot go with method="svd"'):
            monitor.fit(rows)
    else:
        centre = rows.mean(axis=0)
        assert monitor.fit(rows).score([centre, centre + [0, 0, 0.01]]).alarm.tolist() == [
            False,
            True,
        ]


@pytest.mark.parametrize("holes", [0, 0.05, 0.4])
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_alarm_rate_holds_whatever_is_missing(holes, rate):
    rows = np.where(np.random.default_rng(1).random(ROWS.shape) < holes, np.nan, ROWS)
    for train in (rows[:4000], ROWS[:4000]):
        found = Monitor(false_alarm_rate=rate).fit(train).score(rows[4000:]).alarm.mean()
        assert 0.6 * rate < found < 1.5 * rate


def test_calibrate_sets_the_rate_on_other_rows():
    monitor = Monitor(StreamingPCA(3).fit(ROWS[:1000]))
    wider = ROWS[1000:] + ROWS[::-1][1000:] - ROWS.mean(axis=0)
    assert monitor.score(wider).alarm.mean() > 0.1
    assert monitor.calibrate(wider).score(wider).alarm.mean() == pytest.approx(0.01, abs=1e-4)


def test_scoring_alone_changes_nothing(tmp_path):
    def saved():
        monitor.save(tmp_path / "monitor")
        return {name: part.tobytes() for name, part in np.load(tmp_path / "monitor").items()}

    monitor = Monitor(smoothing=0.5)
    monitor.score_then_learn(ROWS[:2000])
    before = saved()
    assert monitor.score(ROWS + 5).alarm.all()
    monitor.explain(ROWS[0])
    assert saved() == before
    with pytest.raises(NotFittedError):
        Monitor().score(ROWS)


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_a_biased_sensor_is_blamed_on_real_data(method):
    frame = load_breast_cancer(as_frame=True).data
    monitor = Monitor(StreamingPCA(6, standardize=True, method=method)).fit(frame)
    for column, name in enumerate(frame):
        row = frame.median().to_dict()
        row[name] += 15 * frame[name].std()
        ranking = monitor.explain(row)
        assert ranking[0][0] == name
        assert sum(share for _, share in ranking) == pytest.approx(1)
        assert monitor.score([row]).blame[0, 0] == column


def test_a_kernel_monitor_knows_the_inside_of_a_ring():
    angles = np.random.default_rng(0).uniform(0, 7, 2000)
    ring = np.c_[np.cos(angles), np.sin(angles)] + np.random.default_rng(1).normal(
        0, 0.03, (2000, 2)
    )
    monitor = Monitor(StreamingKernelPCA(8, gamma=2, n_random_features=128)).fit(ring)
    assert monitor.score([[0, 1], [0, 0]]).alarm.tolist() == [False, True]
    assert monitor.explain([0, 3])[0][0] == 1
    assert not Monitor().fit(ring).score([[0, 0]]).alarm


def test_the_largest_values_give_finite_figures():
    monitor = Monitor().fit(ROWS[:500] * 1e-100)
    result = monitor.score_then_learn(np.r_[ROWS[:9] * 1e99, ROWS[:9] * 1e-100])
    assert np.isfinite(np.c_[result.scores, result.t2, result.spe, result.anomaly]).all()
    assert result.alarm[:9].all()


def test_the_sample_is_bounded_contiguous_and_spread():
    sample, rows = Sample(1), np.arange(1e6)[:, None]
    for part in np.array_split(rows, 77):
        sample.add(part)
    blocks = sample.rows().reshape(-1, 100)
    assert 50 <= len(blocks) <= 101
    assert (np.diff(blocks) == 1).all()
    assert blocks.max() > 0.98e6
