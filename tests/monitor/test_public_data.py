"""Detection on a simulated plant and on real servers, with the defaults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from river import datasets
from sklearn.metrics import average_precision_score

from streampca import Monitor, StreamingPCA


@pytest.fixture(scope="module")
def plant(public):
    names = ["d00", *(f"d{fault:02}_te" for fault in range(22))]
    return [pd.read_csv(public / f"tep/{name}.csv.gz") for name in names]


def fitted(rows):
    return Monitor(StreamingPCA(11, standardize=True)).fit(rows)


def test_the_published_table(plant, public):
    monitor = fitted(plant[0][-480:])
    normal, *faults = (monitor.score(run) for run in plant[1:])
    published = pd.read_csv(public / "tep/published_missed.csv")
    for figure, column in (("t2", "missed_T2"), ("spe", "missed_Q")):
        limit = np.sort(getattr(normal, figure))[-10]
        missed = [(getattr(fault, figure)[160:] <= limit).mean() for fault in faults]
        assert_allclose(missed, published[column], atol=0.002)


@pytest.mark.parametrize(("holes", "false", "found"), [(0, 0.02, 0.79), (0.05, 0.03, 0.76)])
def test_plant_detection(plant, holes, false, found):
    random = np.random.default_rng(0)
    train, *runs = (run.mask(random.random(run.shape) < holes) for run in plant)
    monitor = fitted(train)
    alarms = np.array([monitor.score(run).alarm for run in runs])
    assert alarms[0].mean() <= false
    assert alarms[1:, 160:].mean() >= found


@pytest.mark.parametrize(
    ("fault", "causes"), [(4, ["XMV_10"]), (14, ["XMEAS_9", "XMEAS_21", "XMV_10"])]
)
def test_plant_blame(plant, fault, causes):
    monitor, run = fitted(plant[0]), plant[fault + 1]
    first = pd.Series([monitor.explain(row)[0][0] for _, row in run[160:].iterrows()])
    assert first.isin(causes).mean() > 0.9
    monitor.score_then_learn(run)
    assert max(monitor.episodes_, key=lambda episode: episode.alarms).features[0] in causes


def test_servers_started_cold(public):
    caught = 0
    for name, least_precision in (("machine-1-6", 0.34), ("machine-2-8", 0.8)):
        frame = pd.read_csv(public / f"smd/{name}.csv.gz")
        labels = frame.pop("incident").dropna().to_numpy()
        result = Monitor().score_then_learn(frame)
        alarm, anomaly = result.alarm[-len(labels) :], result.anomaly[-len(labels) :]
        assert alarm[labels == 0].mean() <= 0.02
        assert average_precision_score(labels, anomaly) >= least_precision
        incidents = np.flatnonzero(np.diff(np.r_[0, labels, 0])).reshape(-1, 2)
        caught += sum(alarm[start:stop].any() for start, stop in incidents)
    assert caught >= 29


def incidents_of(labels):
    return np.flatnonzero(np.diff(np.r_[0, labels == 1, 0])).reshape(-1, 2)


@pytest.fixture(scope="module")
def servers(public):
    """By name: the labels, the scores of a cold start with times, and the episodes."""
    found = {}
    for kind, seconds in (("asd", 300), ("smd", 60)):
        for path in public.glob(f"{kind}/*.csv.gz"):
            frame = pd.read_csv(path)
            labels = frame.pop("incident").to_numpy()
            monitor = Monitor()
            result = monitor.score_then_learn(frame, seconds * np.arange(len(frame)))
            found[path.name.split(".")[0]] = labels, result, monitor.episodes_
    return found


@pytest.mark.parametrize(("kind", "least_precision"), [("omi", 0.4), ("machine", 0.85)])
def test_servers_with_times(servers, kind, least_precision):
    false, precisions = [], []
    for name, (labels, result, _) in servers.items():
        if name.startswith(kind):
            known = ~np.isnan(labels)
            false.append(result.alarm[labels == 0].mean())
            precisions.append(average_precision_score(labels[known], result.anomaly[known]))
    assert np.mean(false) <= 0.02
    assert np.mean(precisions) >= least_precision


def test_incidents_are_paged(servers):
    paged, right = [], []
    for labels, _, episodes in servers.values():
        incidents = incidents_of(labels) + [-10, 10]
        spans = [(episode.start, episode.end or len(labels)) for episode in episodes]
        spans = [span for span in spans if span[1] > np.isnan(labels).sum()]
        paged += [any(a < stop and b > start for a, b in spans) for start, stop in incidents]
        right += [
            any(a < stop and min(b, a + 300) > start for start, stop in incidents) for a, b in spans
        ]
    assert 2 / (1 / np.mean(paged) + 1 / np.mean(right)) >= 0.5


def test_episodes_name_the_metrics_that_were_blamed(servers, public):
    right, chance = [], []
    for _, server, start, end, metrics in pd.read_csv(public / "asd/blamed.csv").itertuples():
        for episode in servers[server][2]:
            if start - 10 <= episode.start <= end:
                right += [name in metrics.split() for name in episode.features]
                chance.append(len(metrics.split()) / 19)
    assert len(chance) >= 10
    assert np.mean(right) > np.mean(chance) + 0.2


@pytest.mark.parametrize(
    ("options", "policy", "timed", "false", "found"),
    [
        ({}, {}, False, 0.02, 0.8),
        ({}, {}, True, 0.02, 0.8),
        ({}, {"smoothing": 0.3}, False, 0.025, 0.8),
        ({"method": "svd"}, {}, False, 0.025, 0.6),
    ],
)
def test_plant_false_alarms(plant, options, policy, timed, false, found):
    def times(run):
        return 180.0 * np.arange(len(run)) if timed else None

    monitor = Monitor(StreamingPCA(11, standardize=True, **options), **policy)
    monitor.fit(plant[0], times(plant[0]))
    alarms = np.array([monitor.score(run, times(run)).alarm for run in plant[1:]])
    assert alarms[0].mean() <= false
    assert alarms[1:, 160:].mean() >= found


def test_textbook_limits_suit_the_shuttle():
    records, labels = zip(*datasets.Shuttle(), strict=True)
    alarm = Monitor(limits="theory").score_then_learn(list(records)).alarm
    bad = np.array(labels) > 0
    assert alarm[~bad].mean() < 0.02
    assert alarm[bad].mean() > 0.6
