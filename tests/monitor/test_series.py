"""Rows with times: their views, in one process, across saves, and through a worker's sums."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca import DataError, Monitor, StreamingPCA
from streampca.core import storage
from streampca.monitor import stored
from streampca.monitor.episodes import Stamps
from streampca.monitor.monitor import stream_of
from streampca.monitor.scores import Tally
from streampca.monitor.stream import LocalStream, Stream
from streampca.monitor.sums import Sums
from streampca.monitor.tracker import Tracker
from tests.commands import streampca
from tests.monitor.streams import DAY, daily, minutes, named, rows, slow, watch
from tests.oracle import cuts


def eventful(seed):
    """Thirty days, five minutes apart, with every kind of fault, a pause and two wild stamps."""
    values = np.c_[daily(seed, 30)[0][::5], slow(seed, 8640, 1).round(1), np.zeros(8640)]
    times = minutes(30 * DAY)[::5]
    times[5200:] += 2 * 86_400
    times[[700, 4002]] = 0, np.nan
    values[3300:3340, 1] += 2
    values[3600:3800, 3] = values[3600, 3]
    values[4000:4900, 0] += 3
    values[5500:5503, 4] = 9
    values[6000:6200, 2] = np.nan
    values[6600:, 1] += np.linspace(0, 0.5, 2040)
    values[np.random.default_rng(seed).random(values.shape) < 0.02 * (seed % 2)] = np.nan
    return values, times


def facts(monitor):
    return [vars(episode) | {"peak": None, "readings": None} for episode in monitor.episodes_]


@pytest.mark.parametrize(
    ("seed", "options"), [(0, {}), (1, {}), (2, {"half_life": 5000}), (3, {"window": 4000})]
)
def test_cuts_and_saves_do_not_change_a_series(seed, options, tmp_path):
    values, times = eventful(seed)
    whole, cut = (Monitor(StreamingPCA(standardize=True, **options)) for _ in range(2))
    expected = whole.score_then_learn(values, times)
    edges = np.random.default_rng(seed).integers(0, len(values), 25)
    singly = [np.arange(row, row + 12) for row in (3295, 3998, 4295, 5195, 5498)]
    parts = []
    for part in np.split(np.arange(len(values)), np.unique(np.r_[edges, *singly])):
        parts.append(cut.score_then_learn(values[part], times[part]))
        cut.save(tmp_path / "monitor")
        cut = Monitor.load(tmp_path / "monitor")
    anomaly = np.concatenate([part.anomaly for part in parts])
    assert_allclose(anomaly[100:], expected.anomaly[100:], rtol=1e-4)
    assert_array_equal(np.concatenate([part.episode for part in parts]), expected.episode)
    assert facts(cut) == facts(whole)
    assert {"anomaly", "stuck", "missing"} <= {episode.kind for episode in whole.episodes_}
    assert any(episode.accepted for episode in whole.episodes_)


def test_cuts_do_not_change_a_stream_whose_views_are_off():
    values = rows(0, (6000, 0))
    values[3000:] += 3 * slow(0, 3000, 1)
    times = 1.8e9 + 20.0 * np.arange(6000)
    whole, cut = Monitor(), Monitor()
    expected = whole.score_then_learn(values, times).anomaly
    spans = cuts(6000, np.random.default_rng(0), 200)
    parts = [cut.score_then_learn(values[span], times[span]).anomaly for span in spans]
    assert_allclose(np.concatenate(parts)[100:], expected[100:], rtol=1e-6)


def test_times_do_not_change_the_pca():
    values, _ = daily(0, 6)
    timed = Monitor(learn="all").score_then_learn(values, minutes(len(values)))
    plain = Monitor(learn="all").score_then_learn(values)
    for name in ("scores", "t2", "spe"):
        assert_array_equal(getattr(timed, name), getattr(plain, name))
    assert not np.allclose(timed.anomaly, plain.anomaly)


@pytest.mark.parametrize("freedom", [None, 3])
@pytest.mark.parametrize("step", [0.0001, 60])
def test_independent_rows_alarm_at_the_stated_rate_with_no_view(freedom, step):
    random = np.random.default_rng(0)
    values = random.standard_t(freedom, (60_000, 8)) if freedom else random.normal(size=(60_000, 8))
    monitor = Monitor()
    alarm = monitor.score_then_learn(values, 1.8e9 + step * np.arange(60_000)).alarm
    assert 0.006 < alarm.mean() < 0.013
    assert not stream_of(monitor).trainer.reference().views.need_every_row


def test_a_rounding_that_flips_is_no_alarm_and_a_broken_switch_is():
    random = np.random.default_rng(0)
    level = random.uniform(0.3, 0.7, 3000)
    switch = random.integers(0, 2, 3000)
    values = np.c_[level.round(2), (level + 2e-5).round(2), switch, switch]
    probes = [[0.5, 0.51, 1, 1], [0.5, 0.62, 1, 1], [0.5, 0.5, 1, 0]]
    for monitor in (Monitor().fit(values), watch(values)[0]):
        assert monitor.score(probes).alarm.tolist() == [False, True, True]


def test_fit_and_score_take_times():
    values, load = daily(0, 12)
    times = minutes(len(values))
    noon = slice(11 * DAY + 660, 11 * DAY + 780)
    values[noon] -= load[noon, None] * [1, 2, 3]
    monitor = Monitor().fit(values[: 10 * DAY], times[: 10 * DAY])
    assert monitor.score(values[noon], times[noon]).alarm.all()
    assert monitor.score(values[noon]).alarm.mean() < 0.1
    healthy = slice(10 * DAY, 11 * DAY)
    assert monitor.score(values[healthy], times[healthy]).alarm.mean() < 0.02
    assert monitor.score(values[healthy][::45], times[healthy][::45]).alarm.mean() < 0.1


def test_a_fit_knows_which_features_used_to_be_there():
    values = rows(0, (2100, 0))
    values[2000:, 1] = np.nan
    monitor = named(3).fit(values[:2000])
    monitor.score_then_learn(values[2000:])
    assert [(e.kind, e.features) for e in monitor.episodes_] == [("missing", ("b",))]


@pytest.mark.parametrize("seed", range(3))
def test_fitted_rows_are_scored_out_of_sample(seed):
    values = np.random.default_rng(seed).normal(size=(100, 1000))
    values[37] *= 10
    result = Monitor().fit(values).score(values)
    assert result.anomaly.argmax() == 37
    assert result.alarm[37]
    assert result.alarm.sum() <= 3


def test_the_fit_command_scores_its_rows_out_of_sample(tmp_path):
    values = np.random.default_rng(0).normal(size=(100, 1000))
    values[37] *= 10
    np.save(tmp_path / "rows.npy", values)
    outputs = "--scores", tmp_path / "scores.csv", "--report", tmp_path / "report.html"
    streampca("fit", tmp_path / "rows.npy", *outputs)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores["anomaly"].idxmax() == 37
    assert scores["alarm"][37]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda times: times.astype("datetime64[s]"),
        lambda times: pd.Series(pd.to_datetime(times, unit="s")),
        lambda times: pd.to_datetime(times, unit="s", utc=True).tz_convert("Asia/Tokyo"),
        lambda times: pl.Series(times.astype("datetime64[s]").astype("datetime64[us]")),
        lambda times: [datetime.fromtimestamp(time, UTC) for time in times],
    ],
)
def test_times_may_be_datetimes(convert):
    monitor = Monitor()
    monitor.score_then_learn(rows(0, (500, 0), (5, 9)), convert(minutes(505)))
    assert monitor.episodes_[-1].last_time == minutes(505)[-1]


@pytest.mark.parametrize("verb", ["fit", "score", "score_then_learn"])
@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2], "shape"),
        (["noon", "one", "two"], "seconds or datetimes"),
        ([1, np.inf, 3], "row 1"),
        ([1.8e12] * 3, "too large to be seconds"),
    ],
)
def test_bad_times_are_refused_and_change_nothing(verb, times, message):
    monitor = Monitor().fit(rows(0, (200, 0)))
    with pytest.raises(DataError, match=message):
        getattr(monitor, verb)(rows(1, (3, 0)), times)
    assert monitor.pca.n_samples_seen_ == 200


class Remote:
    """A trainer that has only a reference. Its leader is reached through stored state alone."""

    rows_until_refresh = None
    limit_moves = False

    def __init__(self, leader):
        self.leader = leader
        self.sums = Sums(leader.model.options)
        self.exchange()

    def exchange(self):
        options = self.sums.options
        state = storage.typed(self.sums.state(), stored.Sums)
        sums = Sums.restore(state, options, self.leader.model.learner.width)
        self.leader.trainer.fold(sums)
        self.leader.trainer.follow_shifts(sums)
        self.leader.trainer.refresh()
        self.leader.trainer.reference()
        data = storage.dumps(self.leader.state())
        published = storage.loads(data, "checkpoint", stored.Saved, LocalStream.restore)
        self.model, self.phase = published.model, published.trainer.phase
        self.reference = published.trainer.reference
        self.sums = Sums(options)

    def learn(self, update):
        self.sums.add(self.reference(), update)

    def accept(self, shift):
        self.sums.shift = shift
        return True

    def revert(self):
        self.sums.gone_back = True


def through_sums(values):
    monitor, _ = watch(values[:100])
    remote = Remote(stream_of(monitor))
    stream = Stream(Tracker(remote.leader.policy, Tally()), remote)
    alarms = [np.zeros(100, bool)]
    for start in range(100, len(values), 200):
        span = slice(start, start + 200)
        alarms.append(stream.run(values[span], Stamps(minutes(len(values))[span])).alarm)
        remote.exchange()
    return np.concatenate(alarms)


def test_the_daily_cycle_is_learned_through_sums():
    values, load = daily(0, 7)
    noon = slice(6 * DAY + 660, 6 * DAY + 780)
    values[noon] -= load[noon, None] * [1, 2, 3]
    alarm = through_sums(values)
    assert alarm[noon].all()
    assert alarm[5 * DAY : 6 * DAY].mean() < 0.02


def test_a_shift_is_forgotten_through_sums():
    alarm = through_sums(rows(0, (3000, 0), (1600, 3), (800, 0), (200, 3)))
    assert alarm[3400:5400].mean() < 0.02
    assert alarm[5400:].mean() > 0.9
