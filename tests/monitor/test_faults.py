"""Faults that a monitor must not go quiet on, and healthy streams that it must not page for."""

import numpy as np
import pytest

from streampca import Monitor
from streampca.monitor.monitor import stream_of
from tests.monitor.streams import DAY, daily, during, minutes, named, rows, slow, watch

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_a_weekend_fault_alarms_when_it_comes_again(seed):
    monitor, result = watch(rows(seed, (3000, 0), (3600, 3), (1400, 0), (200, 3)))
    assert result.alarm[3400:8000].mean() < 0.02
    assert result.alarm[8000:].mean() >= 0.9
    assert monitor.episodes_[0].accepted
    assert during(monitor, 8000)[0].end is None


def test_a_new_fault_shows_on_top_of_an_accepted_shift(seed):
    values = rows(seed, (3000, 0), (2000, 3))
    values[4500:4520, 2] += 12
    monitor, result = watch(values)
    assert result.alarm[4500:4520].all()
    assert [episode.features for episode in monitor.episodes_] == [("a",), ("c",)]


@pytest.mark.parametrize("healthy", [1000, 5000])
def test_the_limit_does_not_creep_up_on_a_lasting_fault(seed, healthy):
    monitor, result = watch(rows(seed, (healthy, 0), (20_000, 1.5)), accept_after=10**6)
    assert result.alarm[healthy:].mean() > 0.999
    assert np.median(result.anomaly[-1000:]) > 0.6 * np.median(result.anomaly[healthy:][:1000])
    assert [episode.end for episode in monitor.episodes_] == [None]


def test_two_operating_modes_stay_quiet(seed):
    monitor, result = watch(rows(seed, *[(720, 0), (720, 3)] * 10))
    assert result.alarm[4 * DAY :].mean() < 0.02
    assert sum(episode.alarms for episode in during(monitor, 4 * DAY)) <= 5


def test_an_error_gauge_that_leaves_zero_is_named(seed):
    errors = np.zeros(3400)
    errors[3000:3200] = 5000
    monitor, result = watch(np.c_[rows(seed, (3400, 0)), errors])
    assert result.alarm[3000:3200].all()
    assert (result.blame[3000:3200, 0] == 3).all()
    (episode,) = monitor.episodes_
    assert episode.readings == (("d", 5000, pytest.approx(0, abs=50)),)


def test_a_frozen_sensor_is_stuck(seed):
    values = rows(seed, (9000, 0))
    values[3000:8000, 2] = values[2999, 2]
    (episode,) = watch(values[:8000])[0].episodes_
    assert (episode.kind, episode.features, episode.end) == ("stuck", ("c",), None)
    assert episode.readings[0].value == values[2999, 2]
    assert 2999 <= episode.start < 3020
    assert 7980 < watch(values)[0].episodes_[0].end <= 8000


def test_a_set_point_that_rests_for_hours_is_not_stuck(seed):
    random = np.random.default_rng(seed)
    points = np.repeat(random.uniform(40, 60, 60), random.integers(120, 480, 60))
    monitor, _ = watch(np.c_[rows(seed, (len(points), 0)), points])
    assert all(episode.kind != "stuck" for episode in monitor.episodes_)
    assert not during(monitor, 6000)


def test_sensors_that_go_null_are_missing(seed):
    values = np.random.default_rng(seed).normal(size=(3500, 8))
    values[3000:3300, 1:] = np.nan
    (episode,) = watch(values)[0].episodes_
    assert (episode.kind, episode.features) == ("missing", tuple("bcdefgh"))
    assert abs(episode.start - 3000) < 20
    assert abs(episode.end - 3300) < 20
    assert all(reading.value is None for reading in episode.readings)


@pytest.mark.parametrize("healthy", [0, 3000, 7 * DAY])
def test_a_slowly_growing_bias_is_named_and_never_just_closed(seed, healthy):
    monitor, _ = watch(rows(seed, (healthy, 0), (14 * DAY, np.linspace(0, 3, 14 * DAY))))
    naming = [episode for episode in monitor.episodes_ if "a" in episode.features]
    assert naming[0].start < healthy + 7 * DAY
    assert any(episode.end is None or episode.accepted for episode in naming)


@pytest.mark.parametrize("healthy", [0, 300, 3000])
@pytest.mark.parametrize("width", [3, 8, 16])
def test_frequent_spikes_are_not_hidden(seed, healthy, width):
    random = np.random.default_rng(seed)
    spikes = healthy + random.integers(10, 21, 400).cumsum()
    values = random.normal(size=(spikes[-1] + 1, width))
    values[spikes, 2] += 15
    monitor, result = watch(values)
    assert result.alarm[spikes].mean() >= 0.9
    assert np.delete(result.alarm, spikes).mean() < 0.02
    assert len(monitor.episodes_) <= 3


def test_three_severe_rows_are_an_episode(seed):
    monitor, result = watch(rows(seed, (3000, 0), (3, 4.5), (100, 0)))
    assert 60 < result.anomaly[3000:3003].mean() < 120
    (episode,) = monitor.episodes_
    assert episode.start <= 3000 < 3003 <= episode.end < 3030


def test_a_long_faint_run_is_an_episode(seed):
    monitor, result = watch(rows(seed, (3000, 0), (250, 0.35)))
    assert np.median(result.anomaly[3000:]) < 1
    assert during(monitor, 3000)


def test_midday_load_at_the_level_of_the_night_is_an_episode(seed):
    values, load = daily(seed, 15)
    noon = slice(14 * DAY + 660, 14 * DAY + 780)
    values[noon] -= load[noon, None] * [1, 2, 3]
    monitor, result = watch(values)
    assert result.alarm[noon].all()
    assert result.alarm[5 * DAY : 14 * DAY].mean() < 0.015
    (episode,) = during(monitor, 5 * DAY)
    assert abs(episode.start - noon.start) < 20
    assert not named(3).score_then_learn(values).alarm[noon].mean() > 0.1


def test_a_slow_sensor_that_starts_to_jump_about_is_an_episode(seed):
    values = slow(seed, 6200, 4)
    values[6000:, 1] = np.random.default_rng(seed).permutation(values[:6000, 1])[:200]
    monitor, result = watch(values)
    assert result.alarm[6000:].mean() > 0.2
    assert during(monitor, 6000)[0].features[0] == "b"


@pytest.mark.parametrize(("width", "memory"), [(3, 0.9), (8, 0.99)])
def test_healthy_devices_start_quietly(seed, width, memory):
    devices = (slow(200 * seed + device, 330, width, memory) for device in range(200))
    assert sum(bool(watch(values)[0].episodes_) for values in devices) <= 6


def test_the_first_morning_is_not_taken_for_a_fault_that_returns(seed):
    monitor, _ = watch(daily(seed, 5)[0][:, :1])
    assert not during(monitor, DAY)


def test_a_gross_fault_opens_an_episode_from_the_start(seed):
    values = slow(seed, 200, 4)
    values[150:, 0] += 50
    assert watch(values)[0].episodes_[0].features[0] == "a"


@pytest.mark.parametrize("hosts", [20, 50])
def test_one_broken_host_among_many_is_an_episode_with_a_hint(seed, hosts, caplog):
    values = rows(seed, (4000 + 300 * hosts, 0))
    values[4007::hosts, 0] += 3
    monitor, result = watch(values)
    assert result.alarm[4007::hosts].all()
    assert 1 <= len(monitor.episodes_) <= 2
    assert caplog.text.count("--key") == 1


def test_a_device_that_faults_and_stops_is_closed_and_silent(seed):
    values = rows(seed, (3000, 0), (50, 3), (10, 0))
    monitor, _ = watch(values[:3050])
    tracker = stream_of(monitor).tracker
    assert 120 < tracker.patience <= 600
    tracker.wait(120)
    assert not tracker.take_events()
    tracker.wait(7 * 86_400)
    tracker.wait(8 * 86_400)
    events = [(event, episode.kind) for event, episode in tracker.take_events()]
    assert events == [("closed", "anomaly"), ("opened", "silent")]
    assert tracker.patience == np.inf
    assert monitor.episodes_[-1].start_time == minutes(3050)[-1]
    monitor.score_then_learn(values[3050:], minutes(3060)[3050:] + 8 * 86_400)
    assert [episode.end for episode in monitor.episodes_] == [3050, 3050]
    assert tracker.patience <= 600


def test_no_row_is_counted_twice(seed):
    monitor, _ = watch(rows(seed, *((4000, 5.0 * 3**step - 5) for step in range(5))))
    assert sum(episode.accepted for episode in monitor.episodes_) == 4
    tally = stream_of(monitor).tracker.tally
    assert 20_000 - tally.withheld < monitor.pca.n_samples_seen_ <= 20_000


@pytest.mark.parametrize("wild", [0.0, 4e9, 1.7e9, np.nan])
@pytest.mark.parametrize("place", [0, 1, 299, 2099])
def test_one_wild_stamp_moves_no_clock(seed, wild, place):
    times = 1.8e9 + np.arange(6000) / 100
    times[3000 + place] = wild
    monitor = Monitor()
    assert monitor.score_then_learn(rows(seed, (3000, 0), (3000, 3)), times).alarm[3000:].all()
    (episode,) = monitor.episodes_
    assert episode.start_time == pytest.approx(1.8e9 + 30, abs=0.5)
    assert stream_of(monitor).tracker.patience == 60
