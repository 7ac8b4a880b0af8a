"""A person's verdict reaches a running group, and outlives its workers."""

import json

import numpy as np
import pytest

from streampca import SettingError
from streampca.kafka import verdicts
from tests.commands import streampca, until
from tests.kafka.memory import EPOCH_MS
from tests.kafka.rig import record
from tests.kafka.simulation import Group, Input
from tests.oracle import correlated

ROWS = correlated(4000, 4)
ROWS[2000:, 1] += 20
MODES = pytest.mark.parametrize("settings", [{}, {"per_key": True}, {"key": ("pump",)}], ids=str)
KILLS = pytest.mark.parametrize("kill", ["never", "before", "at once", "after"])


def go_on(group, start, stop):
    """Plays rows that are a minute apart, and gives their share of alarms."""
    for first in range(start, stop, 50):
        group.send(
            Input(record(ROWS[n], pump="p1"), "p1", EPOCH_MS + 60_000 * n)
            for n in range(first, first + 50)
        )
        group.run(1.2, turns=4)
    group.drain()
    group.assert_exactly_once()
    return np.mean([output["alarm"] for output in group.outputs()[start:]])


def story(group):
    """The id of the shift's episode, and its events."""
    events = [event for event in group.outputs("app.episodes") if abs(event["row"] - 2000) < 5]
    (id,) = {event["episode"] for event in events}
    return id, [event["event"] for event in events]


def judged(settings, rows, verdict, kill):
    group = Group(0, 1, **settings)
    group.join()
    go_on(group, 0, rows)
    if kill == "before":
        group.workers[0].kill()
    with group.timed():
        verdicts.store(group.cluster, "app", story(group)[0], verdict)
    if kill in ("at once", "after"):
        group.run(0.01, turns=1) if kill == "at once" else group.run(3, turns=10)
        group.workers[0].kill()
    group.await_rebalance()
    group.run(3, turns=10)
    return group


@MODES
@KILLS
def test_normal_is_learned_at_once(settings, kill):
    group = judged(settings, 2100, "normal", kill)
    assert story(group)[1] == ["opened", "accepted"]
    assert go_on(group, 2100, 2300) < 0.1


@MODES
@KILLS
def test_a_fault_is_never_accepted(settings, kill):
    group = judged(settings, 2100, "fault", kill)
    assert go_on(group, 2100, 4000) == 1
    assert story(group)[1] == ["opened"]


@MODES
@KILLS
def test_a_fault_undoes_an_acceptance(settings, kill):
    group = judged(settings, 3000, "fault", kill)
    assert go_on(group, 3000, 4000) == 1
    assert story(group)[1] == ["opened", "accepted", "opened"]


def test_an_unknown_episode_is_refused():
    group = Group(0, 1)
    group.join()
    go_on(group, 0, 100)
    with group.timed(), pytest.raises(SettingError, match="no recent episode p1/7"):
        verdicts.store(group.cluster, "app", "p1/7", "fault")


@MODES
def test_a_verdict_that_cannot_be_followed_is_refused_at_once(settings):
    group = judged(settings, 2100, "normal", "never")
    with group.timed(), pytest.raises(SettingError, match="was judged normal"):
        verdicts.store(group.cluster, "app", story(group)[0], "fault")


def test_on_the_real_broker(either):
    app = either.create(1)
    app.send([record(row) for row in ROWS[:2100]])
    app.drain()
    worker = app.worker()

    def events():
        return [json.loads(message.value()) for message in app.broker.read(f"{app.name}.episodes")]

    id = events()[-1]["episode"]
    target = f"kafka://{app.broker.servers}/{app.name}"
    assert "no recent episode 7" in streampca("judge", target, 7, "normal", status=2).stderr
    streampca("judge", target, id, "normal", *app.flags)
    until(lambda: events()[-1]["event"] == "accepted")
    worker.kill()
    app.send([record(row) for row in ROWS[2100:2400]])
    app.drain()
    app.assert_exactly_once()
    assert [event["event"] for event in events() if event["episode"] == id] == [
        "opened",
        "accepted",
    ]
    alarms = [json.loads(message.value())["alarm"] for message in app.broker.read(app.sink)]
    assert np.mean(alarms[2100:]) < 0.1


def test_a_wrong_name_is_told_what_a_name_is(app):
    for command, *rest in (["inspect"], ["judge", "p/5", "fault"]):
        said = streampca(command, app.url("absent"), *rest, status=1).stderr
        assert "streampca.SOURCE.SINK" in said
