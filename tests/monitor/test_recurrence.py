"""A fault that keeps coming back pages each time, until a person says that it is normal."""

import numpy as np
import pytest

from streampca import Monitor, StreamingPCA
from tests.monitor.streams import DAY, during, minutes, named, rows, slow, watch

pytestmark = pytest.mark.parametrize("seed", range(3))


def coming_back(seed, offset, length, period, times):
    """Healthy rows, and then a fault at the end of each period. Also each fault's rows."""
    values = rows(seed, (3000, 0), *[(period - length, 0), (length, offset)] * times)
    return values, 3000 + period * np.arange(1, times + 1)[:, None] - np.arange(length, 0, -1)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("offset", "length", "period", "times"),
    [(1, 100, DAY, 20), (-1, 20, 500, 60), (3, 20, 500, 60), (3, 8, 200, 150)],
)
def test_a_fault_that_keeps_coming_back_pages_each_time(seed, offset, length, period, times, timed):
    values, faults = coming_back(seed, offset, length, period, times)
    result = named(3).score_then_learn(values, minutes(len(values)) if timed else None)
    assert (result.episode[faults] >= 0).any(axis=1).all()
    assert result.anomaly[faults[-5:]].mean() > 0.7 * result.anomaly[faults[0]].mean()
    assert np.delete(result.alarm, faults.ravel()).mean() < 0.02


@pytest.mark.parametrize(("offset", "length", "period"), [(1.5, 3, 200), (3, 4, 300)])
def test_a_spike_that_keeps_coming_back_pages_each_time(seed, offset, length, period):
    values, spikes = coming_back(seed, offset, length, period, 150)
    assert (watch(values)[1].episode[spikes] >= 0).any(axis=1).all()


def test_a_recurring_fault_is_known_however_the_rows_are_cut_and_after_a_load(seed, tmp_path):
    values, _ = coming_back(seed, 1, 20, 500, 20)
    monitor, parts = named(3), []
    for part in np.array_split(np.arange(len(values)), 37):
        parts.append(monitor.score_then_learn(values[part], minutes(len(values))[part]).anomaly)
        monitor.save(tmp_path / "monitor")
        monitor = Monitor.load(tmp_path / "monitor")
    np.testing.assert_allclose(np.concatenate(parts)[100:], watch(values)[1].anomaly[100:], 1e-6)


@pytest.mark.parametrize("verdict", ["fault", "normal"])
def test_a_verdict_on_one_spike_holds_for_those_that_follow(seed, verdict):
    values, spikes = coming_back(seed, 2, 3, 200, 150)
    monitor, first = watch(values[:3300])
    monitor.judge(during(monitor, spikes[0, 0])[0], verdict)
    later = monitor.score_then_learn(values[3300:], minutes(len(values))[3300:])
    if verdict == "fault":
        assert later.anomaly[spikes[-20:] - 3300].mean() > 0.7 * first.anomaly[spikes[0]].mean()
    else:
        assert (later.episode[spikes[1:] - 3300] < 0).all()


def wide_job(seed, moved, size, memory):
    """Thirty metrics of three loads. A job moves more of them than an episode names."""
    random = np.random.default_rng(seed)
    values, faults = coming_back(seed, 0, 40, 700, 30)
    noise = slow(seed, len(values), 33, memory)
    values = noise[:, :3] @ random.normal(size=(3, 30)) + 0.5 * noise[:, 3:]
    values[faults.ravel(), :moved] += size * random.choice([-1, 1], moved)
    return values, faults


WIDE = pytest.mark.parametrize(
    ("moved", "size", "memory"), [(12, 2.5, 0), (12, 6, 0.9), (30, 1.5, 0), (30, 5, 0.9)]
)


@WIDE
def test_a_wide_fault_that_keeps_coming_back_pages_each_time(seed, moved, size, memory):
    values, faults = wide_job(seed, moved, size, memory)
    result = Monitor().score_then_learn(values, minutes(len(values)))
    assert (result.episode[faults] >= 0).any(axis=1).all()


@WIDE
def test_one_verdict_quiets_a_wide_job_and_hides_no_other_fault(
    seed, moved, size, memory, tmp_path
):
    values, jobs = wide_job(seed, moved, size, memory)
    values[jobs[-1], 20] += 15
    times, cut = minutes(len(values)), jobs[0, -1] + 200
    monitor = Monitor()
    monitor.score_then_learn(values[:cut], times[:cut])
    monitor.save(tmp_path / "monitor")
    monitor = Monitor.load(tmp_path / "monitor")
    monitor.judge(during(monitor, jobs[0, 0])[0], "normal")
    result = monitor.score_then_learn(values[cut:], times[cut:])
    paged = (result.episode[jobs[1:] - cut] >= 0).any(axis=1)
    assert paged.tolist() == [False] * 28 + [True]


@pytest.mark.parametrize("options", [{"method": "svd", "n_components": 2}, {"half_life": 5000}])
def test_other_models_know_a_recurring_fault_too(seed, options):
    values, faults = coming_back(seed, 3, 20, 500, 60)
    monitor = Monitor(StreamingPCA(standardize=True, **options))
    assert (monitor.score_then_learn(values).episode[faults] >= 0).any(axis=1).all()
