"""A fault that begins while another's episode is open is paged too, and one fault is paged once."""

import numpy as np
import pytest
from river import datasets

from streampca import Monitor
from tests.monitor.streams import during, minutes, watch

SEEDS = pytest.mark.parametrize("seed", range(3))


def healthy(seed, count=3400, width=12):
    random = np.random.default_rng(seed)
    shared = random.normal(size=(count, 2)) @ random.normal(size=(2, width))
    return shared + 0.2 * random.normal(size=(count, width))


def spiky(seed, count):
    """From row 3,000 on, one row in twelve has a spike in a."""
    values = healthy(seed, count)
    values[3000::12, 0] += 8
    return values


def two_faults(seed):
    values = healthy(seed)
    values[3000:3280, 0] += 20
    values[3100:3200, 3] += 4
    return values


def told(monitor, start=3000):
    return [(e.start, e.end, e.features) for e in during(monitor, start)]


@SEEDS
def test_each_further_fault_has_an_episode_and_the_first_stays_open(seed):
    values = two_faults(seed)
    values[3150:3180, 4] -= 6
    monitor, result = watch(values)
    assert told(monitor) == [(3000, 3280, ("a",)), (3100, 3200, ("d",)), (3150, 3180, ("e",))]
    _, value, expected = monitor.episodes_[-2].readings[0]
    assert value - expected == pytest.approx(4, abs=0.8)
    assert result.episode[[3050, 3140, 3170, 3270]].tolist() == [3000, 3100, 3150, 3000]


@SEEDS
def test_spikes_hide_no_fault_and_do_not_get_it_accepted(seed):
    values = spiky(seed, 5200)
    values[4000:4100, 3] += 4
    values[5000:5100, 3] += 4
    monitor, _ = watch(values)
    assert told(monitor, 4000)[1:] == [(4000, 4100, ("d",)), (5000, 5100, ("d",))]
    assert not any(episode.accepted for episode in monitor.episodes_)


@SEEDS
def test_a_fault_soon_after_a_spike_does_not_take_over_its_episode(seed):
    values = healthy(seed)
    values[3000, 0] += 20
    values[3010:3100, 3] += 4
    assert told(watch(values)[0]) == [(3000, 3100, ("a",)), (3010, 3100, ("d",))]


@SEEDS
def test_a_shift_among_spikes_has_its_own_wait(seed):
    values = spiky(seed, 5000)
    values[4100:, 3] += 4
    (shift,) = (e for e in watch(values)[0].episodes_ if e.features == ("d",))
    assert shift.accepted
    assert 300 <= shift.end - shift.start < 600


@SEEDS
def test_an_error_count_that_leaves_zero_is_a_further_fault(seed):
    values = np.c_[healthy(seed), np.zeros(3400)]
    values[3000:3280, 0] += 20
    values[3100:3120, 12] = 1
    assert told(watch(values)[0]) == [(3000, 3280, ("a",)), (3100, 3120, ("m",))]


@SEEDS
@pytest.mark.parametrize("shape", ["step", "ramp", "swing", "noise", "wandering"])
def test_one_fault_in_many_sensors_is_one_episode(seed, shape):
    random = np.random.default_rng([seed, 1])
    direction = random.normal(size=12)
    rows = np.arange(280)[:, None]
    values = healthy(seed)
    values[3000:3280] += {
        "step": 3 * direction,
        "ramp": rows / 14 * direction,
        "swing": 10 * np.sin(rows / 8) * direction,
        "noise": 3 * random.normal(size=(280, 12)),
        "wandering": 8 * np.eye(12)[random.integers(12, size=280)],
    }[shape]
    assert len(told(watch(values)[0])) == 1


def test_neither_cutting_nor_saving_changes_the_episodes(tmp_path):
    values = two_faults(0)
    times = minutes(len(values))
    monitor, _ = watch(values[:2990])
    for part in np.array_split(np.arange(2990, len(values)), 130):
        monitor.score_then_learn(values[part], times[part])
        monitor.save(tmp_path / "monitor")
        monitor = Monitor.load(tmp_path / "monitor")
    assert told(monitor) == told(watch(values)[0])


@pytest.mark.parametrize(("normal", "other"), [(3000, 3), (3100, 0)])
def test_judging_one_of_them_normal_leaves_the_other_a_fault(normal, other):
    values = two_faults(0)
    monitor, _ = watch(values[:3150])
    monitor.judge(normal, "normal")
    assert monitor.score_then_learn(values[3150:3200], minutes(3200)[3150:]).alarm.all()
    (episode,) = (e for e in monitor.episodes_ if e.end is None)
    assert other in episode.columns


def test_a_further_episode_judged_a_fault_is_not_accepted_with_the_first():
    values = healthy(0, 4000)
    values[3000:, 0] += 20
    values[3100:, 3] += 4
    monitor, _ = watch(values[:3150])
    monitor.judge(3100, "fault").score_then_learn(values[3150:], minutes(4000)[3150:])
    assert told(monitor) == [(3000, None, ("a",)), (3100, None, ("d",))]


def test_the_shuttles_spikes_hide_no_fault():
    values = np.array(
        [list(record.values()) for record, _ in datasets.Shuttle().take(28_000)], float
    )
    monitor = Monitor()
    monitor.score_then_learn(values)
    longest = max(monitor.episodes_, key=lambda episode: episode.last - episode.start)
    start = (longest.start + longest.last) // 2
    values[start : start + 100, 2] += 10 * values[:, 2].std()
    monitor = Monitor()
    monitor.score_then_learn(values[: start + 100])
    first, further = during(monitor, start)
    assert (first.start, further.columns[0]) == (longest.start, 2)
