"""What a monitor learns from a stream, and what it reports."""

import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca import Monitor, SettingError, StreamingPCA
from tests.oracle import Batch, assert_is_pca, correlated, cuts


def normal(count, width=8):
    return correlated(count, width)


def eventful(seed):
    rows = normal(5000)
    rows[30, 1], rows[1200:1260, 2], rows[2500:, 4] = 1e12, 9, rows[2500:, 4] + 3
    rows[np.random.default_rng(seed).random(rows.shape) < 0.02 * (seed % 2)] = np.nan
    return rows


OPTIONS = [
    ({}, {}),
    ({}, {"smoothing": 0.3}),
    ({"half_life": 400}, {"learn": "all"}),
    ({"window": 900, "align": "rotate"}, {}),
    ({"method": "svd", "n_components": 3}, {}),
    ({"refresh_every": 37}, {"limits": "theory"}),
]


@pytest.mark.parametrize("seed", range(12))
def test_cuts_and_saves_do_not_change_a_stream(seed, tmp_path):
    options, policy = OPTIONS[seed // 2]
    rows = eventful(seed)
    rows[30, 1] = 0 if policy.get("learn") == "all" else rows[30, 1]
    whole, cut = (Monitor(StreamingPCA(standardize=True, **options), **policy) for _ in range(2))
    expected, parts = whole.score_then_learn(rows), []
    for span in [
        slice(0, 50),
        *(slice(s.start + 50, s.stop + 50) for s in cuts(4950, np.random.default_rng(seed), 20)),
    ]:
        parts.append(cut.score_then_learn(rows[span]).anomaly)
        if (
            "method" not in options or seed % 2 == 0
        ):  # saving ends a sketch's block, and its filling
            cut.save(tmp_path / "monitor")
            cut = Monitor.load(tmp_path / "monitor")
    assert_allclose(np.concatenate(parts)[100:], expected.anomaly[100:], rtol=1e-5)
    assert [(e.start, e.end, e.features) for e in cut.episodes_] == [
        (e.start, e.end, e.features) for e in whole.episodes_
    ]
    assert cut.pca.n_samples_seen_ == whole.pca.n_samples_seen_


def test_limits_do_not_feed_on_themselves_and_memory_is_bounded():
    monitor, rates, sizes = Monitor(), [], []
    for part in np.split(normal(100_000), 5):
        rates.append(monitor.score_then_learn(part).alarm.mean())
        sizes.append(len(pickle.dumps(monitor)))
    assert all(0.006 < rate < 0.013 for rate in rates)
    assert max(sizes) < 100_000


@pytest.mark.parametrize("start", [2000, 2900, 20_000])
@pytest.mark.parametrize("size", [4, 100])
def test_an_outage_alarms_throughout_and_again_the_next_day(start, size):
    rows = normal(start + 4000)
    outages = [np.arange(start, start + 240) + day * 1440 for day in (0, 1)]
    rows[np.concatenate(outages), 5] += size * rows[:, 5].std()
    monitor = Monitor(StreamingPCA(standardize=True, features=list("abcdefgh")))
    alarm = monitor.score_then_learn(rows).alarm
    assert alarm[outages].all()
    assert np.delete(alarm, outages).mean() < 0.02
    for episode, outage in zip(monitor.episodes_, outages, strict=True):
        assert 0 <= outage[0] - episode.start <= 20
        assert 0 < episode.end - outage[-1] <= 20
        assert episode.features[0] == "f"


@pytest.mark.parametrize("width", [2, 8, 200])
@pytest.mark.parametrize("change", ["step", "large step", "noise"])
def test_a_permanent_shift_goes_quiet_and_the_monitor_still_sees(width, change, caplog):
    rows = normal(12_000, width)
    spread = rows.std(axis=0)
    if change == "noise":
        rows[8000:] += (rows[8000:] - rows.mean(axis=0)) * 9
    else:
        rows[8000:, 0] += {"step": 12, "large step": 1e4}[change] * spread[0]
    rows[10_000, 1] += 300 * spread[1]
    monitor = Monitor()
    with caplog.at_level(logging.WARNING):
        alarm = monitor.score_then_learn(rows).alarm
    assert alarm[8000:8250].mean() > 0.9
    assert alarm[9000:].mean() < 0.03
    assert alarm[10_000]
    assert any(episode.accepted for episode in monitor.episodes_)
    assert "new baseline" in caplog.text


def test_with_times_a_shift_must_also_last_its_minutes():
    rows = normal(9000)
    rows[2000:, 0] += 20
    alarm = Monitor(accept_minutes=1).score_then_learn(rows, times=np.arange(9000) / 100).alarm
    assert alarm[2000:8000].all()
    assert alarm[8400:].mean() < 0.03


@pytest.mark.parametrize("place", [0, 1, 57, 99, 100, 1500])
@pytest.mark.parametrize("column", [0, 7])
@pytest.mark.parametrize("size", [1, 3000])
def test_one_absurd_value_never_wrecks_the_model(place, column, size):
    rows = normal(3000)
    rows[:, 7] = 5.0
    expected = Batch(rows[:, :7], standardize=True).variances
    rows[place, column] = 1e12
    monitor = Monitor(StreamingPCA(3, standardize=True))
    results = [monitor.score_then_learn(part) for part in np.split(rows, range(size, 120, size))]
    assert np.isfinite(np.concatenate([result.anomaly for result in results])).all()
    assert_allclose(monitor.refresh().pca.explained_variance_, expected[:3], rtol=0.1)
    assert monitor.pca.var_.max() < 2
    assert np.concatenate([result.alarm for result in results])[200:].mean() < 0.03


def test_an_outlier_in_the_warmup_does_not_blind_the_monitor():
    rows = normal(400)
    rows[50, 0] += 100 * rows[:, 0].std()
    rows[300, 1] += 10 * rows[:, 1].std()
    assert Monitor().score_then_learn(rows).alarm[300]


def test_a_constant_column_is_left_out_and_reported(caplog):
    results = []
    for unit in (1e-3, 1e3):
        rows = normal(700)
        monitor = Monitor(StreamingPCA(3, standardize=True, features=list("abcdefgh")))
        rows[:, 2] = 0
        rows[650:, 2] = unit
        results.append(monitor.score_then_learn(rows).anomaly)
        assert monitor.moved_ == ["c"]
    assert_allclose(*results)
    assert caplog.text.count("'c' was constant and has started moving") == 2


def test_a_hole_does_not_disable_a_feature():
    rows = normal(2000)
    rows[500, 3], rows[1900, 3] = np.nan, rows[1900, 3] + 8 * rows[:, 3].std()
    result = Monitor().score_then_learn(rows)
    assert result.alarm[1900]
    assert result.blame[1900, 0] == 3


def test_learn_all_is_the_plain_stream():
    rows, monitor = eventful(0)[40:], Monitor(learn="all")
    scores = monitor.score_then_learn(rows).scores
    assert_allclose(scores, StreamingPCA(standardize=True).transform_then_learn(rows), atol=1e-9)
    assert_is_pca(monitor.refresh().pca, Batch(rows, standardize=True))


def test_learn_none_freezes_model_and_limit(tmp_path):
    rows = normal(20_000)
    Monitor().fit(rows[:2000]).save(tmp_path / "monitor")
    frozen = Monitor.load(tmp_path / "monitor", learn="none")
    expected = frozen.score(rows * 1.2).anomaly
    assert_allclose(frozen.score_then_learn(rows * 1.2).anomaly, expected)
    assert_array_equal(StreamingPCA.load(tmp_path / "monitor").components_, frozen.pca.components_)
    with pytest.raises(SettingError, match="already learned"):
        Monitor(learn="none").score_then_learn(rows)


def test_a_model_saved_while_warming_up_can_be_frozen(tmp_path):
    young = Monitor()
    young.score_then_learn(normal(50))
    young.save(tmp_path / "monitor")
    frozen = Monitor.load(tmp_path / "monitor", learn="none")
    assert not frozen.score_then_learn(normal(500)).warming_up.any()
    assert frozen.pca.n_samples_seen_ == 50


def test_a_plain_model_file_opens_as_a_monitor(tmp_path):
    rows = normal(9000)
    rows[::50, 0] = np.nan
    StreamingPCA(3).fit(rows[:3000]).save(tmp_path / "model")
    assert (
        0.003 < Monitor.load(tmp_path / "model").score_then_learn(rows[3000:]).alarm.mean() < 0.02
    )


def test_drift_is_the_angle_turned():
    along = np.random.default_rng(0).normal(size=(6000, 2)) * [1, 0.01]
    turn = np.radians(30)
    monitor = Monitor(StreamingPCA(1, half_life=100), learn="all")
    monitor.score_then_learn(along[:3000])
    assert monitor.drift_ < 0.5
    monitor.score_then_learn(
        along[3000:] @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
    )
    assert monitor.drift_ == pytest.approx(30, abs=0.5)


def test_rows_that_never_vary():
    result = Monitor().score_then_learn(np.ones((4000, 3)))
    assert not result.anomaly.any()
