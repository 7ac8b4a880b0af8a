"""Features that join a monitor's stream, start again or retire."""

import numpy as np
import pytest

from streampca import Monitor, StreamingPCA
from streampca.core.features import Features
from streampca.monitor.episodes import Stamps
from streampca.monitor.monitor import stream_of
from tests.monitor.streams import DAY, daily, during, minutes, rows, slow

METHODS = pytest.mark.parametrize("method", ["covariance", "svd"])
SEEDS = pytest.mark.parametrize("seed", range(3))


class Watched:
    """A monitor that is fed some of a table's columns, a stretch at a time."""

    def __init__(self, values, names="abc", method="covariance"):
        self.values = values
        self.monitor = Monitor(StreamingPCA(2, standardize=True, method=method))
        self.stream = stream_of(self.monitor)
        self.stream.model.start(Features(len(names), tuple(names)))
        self.seen = 0

    def take(self, stop):
        columns = ["abcd".index(name) for name in self.stream.model.names]
        span = slice(self.seen, stop)
        self.seen = stop
        return self.values[span, columns], Stamps(minutes(stop)[span])

    def run(self, stop):
        return self.stream.run(*self.take(stop))

    def change(self, names, renewed=()):
        self.stream.change_columns(tuple(names), renewed)


def with_follower(values, seed, noise=0.1):
    follower = values[:, 2] + noise * np.random.default_rng(seed + 9).normal(size=len(values))
    return np.c_[values, 1000 + 50 * follower]


@METHODS
@SEEDS
@pytest.mark.parametrize("joins", [50, 3020])
@pytest.mark.parametrize("holes", [0, 0.05])
def test_a_join_is_quiet_and_faults_are_seen_in_old_and_new(method, seed, joins, holes):
    values = with_follower(rows(seed, (joins + 4000, 0)), seed)
    values[np.random.default_rng(seed).random(values.shape) < holes] = np.nan
    values[joins : joins + 20, 3] = np.nan
    old, new = joins + 110, joins + 600
    values[old], values[new] = [3, -3, 0, 1000], [0, 0, 0, 1500]
    watched = Watched(values, method=method)
    watched.run(joins)
    watched.change("abcd")
    alarm = watched.run(len(values)).alarm
    assert alarm[[old - joins, new - joins]].all()
    assert alarm[:500].mean() < 0.04
    assert 0.0005 < alarm[700:].mean() < 0.02
    # The sketch fills holes roughly, which opens an episode now and then without any join.
    stop = joins + (250 if holes and method == "svd" else 1500)
    for episode in during(watched.monitor, joins, stop):
        assert min(abs(episode.start - old), abs(episode.start - new)) < 30


@SEEDS
def test_a_relation_with_a_new_column_is_learned_within_a_few_hundred_rows(seed):
    values = with_follower(rows(seed, (21_000, 0)), seed)
    values[20_000] = [1, -1, 0, 1000]
    values[20_250:20_260, 3] += 50
    watched = Watched(values)
    watched.run(20_000)
    watched.change("abcd")
    result = watched.run(20_300)
    assert result.alarm[0]
    assert result.alarm[250:260].all()


@SEEDS
@pytest.mark.parametrize("renewed", [False, True])
def test_a_slow_column_joins_or_starts_again_without_an_episode(seed, renewed):
    values = np.c_[rows(seed, (5000, 0)), slow(seed, 5000, 1, 0.95)]
    values[:3000, 3] = np.arange(3000) % 50
    watched = Watched(values, "abcd" if renewed else "abc")
    watched.run(3000)
    watched.change("abcd", "d" if renewed else "")
    assert watched.run(5000).alarm.mean() < 0.03
    assert not during(watched.monitor, 3000, 3600)


@METHODS
@SEEDS
def test_a_retired_feature_closes_its_episode_and_leaves_whole_rows(method, seed):
    values = with_follower(rows(seed, (7000, 0)), seed)
    values[3000:, 3] = np.nan
    values[4000] = [3, -3, 0, np.nan]
    watched = Watched(values, "abcd", method)
    watched.run(4000)
    (episode,) = watched.monitor.episodes_
    assert (episode.kind, episode.end) == ("missing", None)
    watched.change("abc")
    assert episode.end == 4000
    assert not watched.stream.trainer.reference().scorer.estimate
    alarm = watched.run(7000).alarm
    assert alarm[0]
    assert alarm.mean() < 0.02


@METHODS
@SEEDS
@pytest.mark.parametrize("first", [20, 97, 2100])
def test_a_column_that_starts_as_holes_does_no_harm(method, seed, first):
    values = with_follower(rows(seed, (6000, 0)), seed)
    values[:first, 3] = np.nan
    values[5000] = [0, 0, 0, 1500]
    watched = Watched(values, "abcd", method)
    alarm = watched.run(6000).alarm
    assert alarm[5000]
    assert alarm.mean() < 0.025
    assert not during(watched.monitor, 0, 4950)


@METHODS
@SEEDS
def test_a_feature_joins_during_a_fit(method, seed):
    values = with_follower(rows(seed, (9000, 0)), seed)
    values[6000:6002] = [[3, -3, 0, 1000], [0, 0, 0, 1500]]
    watched = Watched(values, method=method)
    watched.stream.fit_more(*watched.take(4000))
    watched.change("abcd")
    watched.stream.fit_more(*watched.take(6000))
    watched.stream.end_fit()
    alarm = watched.run(9000).alarm
    assert alarm[:2].all()
    assert alarm.mean() < 0.025


def test_a_shift_is_still_forgotten_after_a_join():
    watched = Watched(with_follower(rows(0, (3000, 0), (2000, 3), (1500, 0), (200, 3)), 0))
    watched.run(4000)
    watched.change("abcd")
    assert watched.run(6500).alarm.mean() < 0.02
    assert watched.run(6700).alarm.mean() > 0.9


def test_the_daily_cycle_outlives_a_retirement():
    values, load = daily(0, 7)
    noon = slice(6 * DAY + 660, 6 * DAY + 780)
    values[noon] -= load[noon, None] * [1, 2, 3]
    watched = Watched(values)
    watched.run(6 * DAY)
    watched.change("ac")
    assert watched.run(7 * DAY).alarm[660:780].all()
