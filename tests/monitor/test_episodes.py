"""What an episode says, how its changes are handed out, and what a person's verdict does."""

import numpy as np
import pytest

from streampca import Monitor, SettingError, StreamingPCA
from streampca.monitor.episodes import Stamps
from streampca.monitor.monitor import stream_of
from tests.monitor.streams import daily, during, minutes, named, rows, watch
from tests.oracle import correlated

SEEDS = pytest.mark.parametrize("seed", range(3))


def go_on(monitor, values):
    seen = stream_of(monitor).tracker.seen
    return monitor.score_then_learn(values, minutes(seen + len(values))[seen:])


@SEEDS
@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("biases", [{2: 8}, {1: -9, 6: 7}])
@pytest.mark.parametrize("holes", [0, 0.05])
def test_expected_is_what_a_biased_sensor_should_have_read(seed, method, biases, holes):
    random = np.random.default_rng(seed)
    units = np.logspace(-3, 4, 12)
    healthy = random.normal(size=(3030, 2)) @ random.normal(size=(2, 12))
    values = (healthy + 0.2 * random.normal(size=healthy.shape) + 50) * units
    missing = random.random(values.shape) < holes
    for column, bias in biases.items():
        values[3000:, column] += bias * units[column]
        missing[:, column] = False
    values[missing] = np.nan
    monitor = Monitor(StreamingPCA(2, standardize=True, method=method))
    monitor.score_then_learn(values)
    readings = monitor.episodes_[-1].readings
    assert {reading.name for reading in readings} == set(biases)
    for name, value, expected in readings:
        assert value in values[3000:, name]
        error = 0.8 if method == "covariance" else 1.3  # the noise is 0.2
        assert (value - expected) / units[name] == pytest.approx(biases[name], abs=error)


def test_expected_follows_the_time_of_day():
    values, load = daily(0, 7)
    values[-730:-700] -= load[-730:-700, None] * [1, 2, 3]
    readings = watch(values)[0].episodes_[-1].readings
    assert len(readings) == 3
    for name, value, expected in readings:
        usual = 2 * ("abc".index(name) + 1)
        assert (value / usual, expected / usual) == pytest.approx((0, 1), abs=0.15)


def test_each_change_is_handed_out_once_and_in_order():
    values = rows(0, (3000, 0), (40, 3), (960, 0), (500, 5))
    values[2990:3500, 2] = np.nan
    stream = stream_of(named(3))
    events, labels = [], []
    for part in np.array_split(np.arange(len(values)), 37):
        labels += stream.run(values[part], Stamps(minutes(4500)[part])).episode.tolist()
        events += stream.tracker.take_events()
    assert [(event, e.kind, e.start, e.end) for event, e in events] == [
        ("opened", "anomaly", 3000, None),
        ("opened", "missing", 2992, None),
        ("closed", "anomaly", 3000, 3040),
        ("closed", "missing", 2992, 3488),
        ("opened", "anomaly", 4000, None),
        ("accepted", "anomaly", 4000, 4300),
    ]
    assert events[0][1].alarms == 1
    assert [labels[row] for row in (2999, 3000, 3039, 3200, 3600, 4298, 4300)] == [
        *(-1, 3000, 3000, 2992, -1, 4000, -1)
    ]


def test_episodes_that_start_together_have_different_starts():
    values = correlated(3400, 6)
    values[3008:, 0] = values[3008, 0]
    values[3008:, 1] = np.nan
    starts = [episode.start for episode in watch(values)[0].episodes_]
    assert len(set(starts)) == len(starts) >= 2


@SEEDS
@pytest.mark.parametrize("after", [2, 100, 400, 1500])
def test_judged_normal_it_is_quiet_now_and_for_good(seed, after, tmp_path):
    """It is judged while open, once accepted, and after its rows have gone back."""
    values = rows(seed, (3000, 0), (600, 3), (30_000, 0), (200, 3), (50, 0), (20, -3), (5, 12))
    monitor, _ = watch(values[: 3000 + after])
    monitor.judge(during(monitor, 3000)[0], "normal").save(tmp_path / "monitor")
    monitor = Monitor.load(tmp_path / "monitor")
    alarm = go_on(monitor, values[3000 + after :]).alarm
    assert alarm[:300].mean() < 0.04
    assert alarm[-275:-25].mean() < 0.04
    assert alarm[-25:].mean() > 0.7
    assert during(monitor, 3000)[0].verdict == "normal"


@SEEDS
@pytest.mark.parametrize("after", [100, 1000])
def test_judged_a_fault_it_is_never_accepted(seed, after, tmp_path):
    values = rows(seed, (3000, 0), (4000, 3), (500, 0))
    monitor, _ = watch(values[: 3000 + after])
    start = during(monitor, 3000)[0].start
    monitor.judge(start, "fault").save(tmp_path / "monitor")
    monitor = Monitor.load(tmp_path / "monitor")
    alarm = go_on(monitor, values[3000 + after :]).alarm
    assert alarm[:-500].all()
    assert alarm[-500:].mean() < 0.03
    (episode,) = during(monitor, 3000, 7000)
    assert (episode.start, episode.accepted, episode.verdict) == (start, False, "fault")


def test_a_stuck_reading_and_an_error_count_can_be_judged_normal():
    values = np.c_[rows(0, (9000, 0)), np.zeros(9000)]
    values[3000:3600, 2] = values[6000:, 2] = 0.5
    values[3300:3305, 3] = values[7000:7005, 3] = 7
    monitor, _ = watch(values[:3400])
    for episode in monitor.episodes_:
        monitor.judge(episode, "normal")
    assert [episode.features for episode in monitor.episodes_] == [("c",), ("d",)]
    go_on(monitor, values[3400:])
    assert not during(monitor, 3400)


def test_a_silence_judged_normal_is_waited_for():
    monitor, _ = watch(rows(0, (500, 0)))
    tracker = stream_of(monitor).tracker
    tracker.wait(7200)
    monitor.judge(monitor.episodes_[-1], "normal")
    assert monitor.episodes_[-1].accepted
    assert 7200 < tracker.patience < np.inf


def test_a_pause_that_comes_each_night_is_no_silence():
    times = minutes(7 * 1440)
    times = times[times % 86_400 < 8 * 3600]
    monitor = Monitor()
    monitor.score_then_learn(rows(0, (len(times), 0)), times)
    assert stream_of(monitor).tracker.patience > 16 * 3600


def test_verdicts_that_cannot_be_followed_are_refused():
    monitor, _ = watch(rows(0, (3000, 0), (5000, 3), (500, 40)))
    first, second = (episode for episode in monitor.episodes_ if episode.accepted)
    with pytest.raises(SettingError, match="verdict"):
        monitor.judge(first, "fine")
    with pytest.raises(SettingError, match=r"no recent episode starts at row 17 \(the latest: "):
        monitor.judge(17, "fault")
    with pytest.raises(SettingError, match="cannot be undone"):
        monitor.judge(first, "fault")
    with pytest.raises(SettingError, match="for good"):
        monitor.judge(second, "normal").judge(second, "fault")
    assert first.verdict is None
