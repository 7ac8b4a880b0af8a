"""The series of episodes, as a scrape reads them."""

import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streampca import Monitor
from streampca.monitor.episodes import Episode, Reading
from streampca.observe import register
from streampca.observe.episode_series import MAX_LABEL_LENGTH, MOST_LISTED
from streampca.observe.metrics import PipelineCollector
from streampca.pipeline.board import LINGER_SECONDS, Board
from streampca.pipeline.events import Event
from streampca.pipeline.stats import Stats
from tests.commands import fetch, streampca, until
from tests.kafka.rig import record
from tests.oracle import correlated


def samples(text, name="episode"):
    families = text_string_to_metric_families(text)
    (family,) = (family for family in families if family.name == f"streampca_{name}")
    return [(sample.labels, sample.value) for sample in family.samples]


def event(key, change="opened", kind="anomaly", readings=(("flow", 95.1, 67.0),), time=None):
    readings = tuple(Reading(*reading) for reading in readings)
    episode = Episode(5, 5, time, time, kind=kind, readings=readings)
    return Event(f"{key}/5", change, key, episode)


class Worker:
    def __init__(self):
        self.now = 1000.0
        stats = self.stats = Stats()
        stats.board = Board(lambda: self.now)
        self.post = stats.board.post
        self.registry = CollectorRegistry()
        self.registry.register(PipelineCollector(stats))

    def scrape(self, name="episode"):
        return samples(generate_latest(self.registry).decode(), name)


@pytest.mark.parametrize("ending", ["closed", "accepted"])
def test_an_episode_keeps_its_labels_and_lingers(ending):
    worker = Worker()
    worker.post([event("pump", readings=[("flow", 95.1, 67.0), ("heat", 1, 2), (3, 1, 2)])])
    labels = {"episode": "pump/5", "key": "pump", "kind": "anomaly", "also": "heat, 3"}
    labels |= {"feature": "flow", "value": "95.1", "expected": "67", "unit": ""}
    assert worker.scrape() == [(labels, 1)]
    worker.post([event("pump", ending, readings=[("heat", 1, 2)])])
    worker.now += LINGER_SECONDS - 1
    assert worker.scrape() == [(labels, 0)]
    assert worker.scrape("accepted_episode") == [(labels, 1)] * (ending == "accepted")
    worker.now += 2
    assert worker.scrape() == worker.scrape("accepted_episode") == []


def test_figures_that_are_not_known_are_empty_and_zero_is_not():
    worker = Worker()
    worker.post([event("a", readings=[(0, 0.0, np.nan)]), event("b", readings=[])])
    found = [[labels[n] for n in ("feature", "value", "expected")] for labels, _ in worker.scrape()]
    assert found == [["0", "0", ""], ["", "", ""]]


def test_past_the_bound_episodes_are_counted_and_hide_none_of_another_kind():
    worker = Worker()
    worker.post(event(f"off-{n}", kind="silent") for n in range(MOST_LISTED + 7))
    worker.post([event("pump"), event("off-0", "closed", "silent")])
    states = {labels["key"]: value for labels, value in worker.scrape()}
    assert (len(states), states["pump"], states["off-0"]) == (MOST_LISTED + 2, 1, 0)
    assert worker.scrape("unlisted_episodes") == [({}, 6)]


def test_long_labels_are_cut_and_still_differ():
    worker = Worker()
    keys = ["é" * 500 + middle + "é" * 499 for middle in "ab"]
    worker.post(event(key, readings=[("\udcff" * 999, 1, 2)] * 50) for key in keys)
    (first, _), (second, _) = worker.scrape()
    assert max(map(len, first.values())) == MAX_LABEL_LENGTH
    assert first["episode"] != second["episode"]
    assert first["episode"].endswith("é/5")


def test_an_embedded_monitor():
    rows = pd.DataFrame(correlated(3000, 4), columns=["flow", "heat", "load", "speed"])
    faulty = rows.assign(flow=rows.flow + 100)
    monitor = Monitor().fit(rows[:2000])
    registry = CollectorRegistry()

    def scrape(name="episode"):
        return samples(generate_latest(registry).decode(), name)

    def states():
        return {int(labels["episode"]): value for labels, value in scrape()}

    def blip(start):
        monitor.score_then_learn(pd.concat([faulty[start : start + 2], rows[start : start + 200]]))
        return monitor.episodes_[-1].start

    blip(2000)
    register(monitor, registry)
    assert states() == {}  # what ended before is history
    brief = blip(2200)
    assert states() == {brief: 0}
    monitor.score_then_learn(faulty[2400:2403])
    lasting = monitor.episodes_[-1].start
    assert states() == {brief: 0, lasting: 1}
    labels, _ = scrape()[0]
    assert labels["feature"] == "flow"
    assert float(labels["value"]) - float(labels["expected"]) == pytest.approx(100, abs=3)
    monitor.score_then_learn(faulty[2403:])
    assert states()[lasting] == 0
    assert scrape("accepted_episode") == [(labels, 1)]
    monitor.score_then_learn(faulty[:3].assign(heat=1e6))
    assert 1 in states().values()
    monitor.fit(rows)
    assert set(states().values()) == {0}


def test_the_next_worker_lists_an_open_episode_under_the_same_name(app):
    def open_episodes(worker):
        found = samples(fetch(f"{worker.url}/metrics"))
        return [(labels["episode"], labels["key"]) for labels, value in found if value]

    app.create(1)
    rows = correlated(1020, 4)
    rows[1000:, 0] += 100
    app.send([record(row) for row in rows], keys=["pump"] * len(rows))
    for _ in range(2):
        worker = app.worker("--per-key", "--time", "none", "--port", 0)
        until(lambda worker=worker: open_episodes(worker) == [("pump/1000", "pump")])
        worker.stop()


def test_a_run_from_a_saved_model_lists_its_open_episode(spawn, tmp_path):
    rows = correlated(1040, 4)
    rows[1000:, 0] += 100
    lines = [record(row) + "\n" for row in rows]
    model = tmp_path / "model.npz"
    streampca("run", "-", "--save", model, input="".join(lines[:1020]))
    arguments = ["run", "-", tmp_path / "scores.jsonl", "--model", model, "--port", 0]
    worker = spawn(*arguments, stdin=subprocess.PIPE, text=True)
    with worker.stdin:
        print(*lines[1020:], sep="", end="", file=worker.stdin, flush=True)
        ((labels, value),) = until(lambda: samples(fetch(f"{worker.url}/metrics")))
    assert (labels["episode"], value) == ("1000", 1)


def test_a_producer_whose_clock_is_a_day_slow_pages_even_behind_a_lag():
    worker = Worker()
    worker.stats.lag = 500
    for change, value in (("opened", 1), ("closed", 0)):
        worker.post([event("pump", change, time=time.time() - 86_400)])
        assert [found for _, found in worker.scrape()] == [value]


def test_a_verdict_of_normal_resolves_the_page_and_raises_no_other():
    worker = Worker()
    judged = event("pump", "accepted")
    judged.episode.verdict = "normal"
    worker.post([event("pump"), judged])
    assert [value for _, value in worker.scrape()] == [0]
    assert worker.scrape("accepted_episode") == []
