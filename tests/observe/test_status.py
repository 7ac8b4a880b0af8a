"""What the live page says of real streams, without a browser."""

import json

import numpy as np
import pytest

from streampca.observe import history, ledger, traces
from streampca.observe.status import Situation, findings
from tests.observe.watching import NOW, Watched, shifted
from tests.oracle import correlated
from tests.pipeline.driving import START, interleaved, readings

ROWS = readings(4000)


@pytest.fixture
def warm():
    watched = Watched()
    watched.send(ROWS[:1000])
    assert watched.states == ["normal"]
    return watched


def told(id, event="opened", **more):
    facts = {"episode": id, "event": event, "kind": "anomaly", "key": id.partition("/")[0]}
    blank = dict.fromkeys(["end_row", "place", "start", "end"])
    reading = {"name": "flow", "value": 95.1, "expected": 67.0}
    return json.dumps(facts | blank | {"row": 5, "peak": 9, "features": [reading]} | more).encode()


@pytest.mark.parametrize(
    ("facts", "state"),
    [
        ({}, "normal"),
        ({"stuck": True}, "stuck"),
        ({"ready": False}, "unready"),
        ({"last_row_at": None}, "waiting"),
        ({"warm_monitors": 0}, "warming"),
        ({"monitors": 100, "warm_monitors": 99}, "normal"),
        ({"lag": 5000, "rate": 10}, "behind"),
        ({"lag": 5000, "rate": 1000}, "normal"),
        ({"lag": 1, "rate": 0.01}, "normal"),
        ({"group": "unreadable"}, "alone"),
        ({"now": NOW + 200, "usual_gap": 300}, "normal"),
        ({"now": NOW + 800, "usual_gap": 300}, "silent"),
    ],
)
def test_only_a_stream_with_nothing_wrong_is_green(facts, state):
    (finding,) = findings(Situation(**{"now": NOW, "started_at": 0, "last_row_at": NOW} | facts))
    assert finding.state == state
    assert (finding.tone == "good") == (state == "normal")


def test_a_lasting_shift_alarms_and_is_then_said_to_be_accepted(warm):
    warm.send(shifted(ROWS[1000:1020], c=25))
    assert warm.said.startswith("Alarm: look at c. Since 2023-11-15 14:54:00 UTC.")
    assert "Alarm" in warm.view()["tab"]
    (line,) = warm.view()["episodes"]
    value, expected = map(float, line["readings"][0]["text"][5:].split(", expected "))
    assert value - expected == pytest.approx(25, abs=4)
    warm.send(shifted(ROWS[1020:], c=25))
    assert warm.states == ["accepted"]
    assert "A change in c was accepted as normal at 2023-11-1" in warm.said
    assert "accepted as normal at 2023-11-1" in warm.view()["episodes"][-1]["fate"]


def test_bad_records_are_a_warning_until_they_stop(warm):
    for start in range(1000, 1700, 10):
        warm.send([ROWS[start], *(row | {"b": "oops"} for row in ROWS[start + 1 : start + 10])])
    assert warm.states == ["rejecting"]
    assert warm.said.startswith("540 of the last 600 records rejected.")
    assert "'b': 'oops' is not a number (630)" in warm.said
    for start in range(1700, 2400, 10):
        warm.send(ROWS[start : start + 10])
    assert "rejecting" not in warm.states


@pytest.mark.parametrize("whole_rows", [0, 1000])
def test_sensors_that_are_null_are_named(whole_rows):
    names = [f"s{n}" for n in range(9)]
    records = [dict(zip(names, row, strict=True)) for row in correlated(1300, 9).tolist()]
    watched = Watched()
    if whole_rows:
        watched.send(records[:whole_rows])
    watched.send([record | dict.fromkeys(names[2:]) for record in records[whole_rows:]])
    assert f"No readings from 7 of 9 sensors. They are {', '.join(names[2:])}." in watched.said
    assert watched.view()["findings"][0]["tone"] == "warning"


def test_an_alarm_does_not_go_on_when_the_rows_have_stopped(warm):
    warm.send(shifted(ROWS[1000:1020], c=25))
    assert warm.view()["episodes"][0]["fate"] == "going on"
    warm.now += 75
    assert warm.said.startswith("No row for 75 s.")
    assert warm.states == ["silent", "alarm"]
    assert warm.view()["episodes"][0]["fate"] == "open; no row for 75 s"


def test_a_record_every_half_minute_is_normal(warm):
    for record in ROWS[1000:1010]:
        warm.now += 30
        assert warm.states == ["normal"]
        warm.send([record], after=0)


def test_a_fleet_warms_up_and_lists_its_keys_worst_first():
    streams = [readings(700, seed=n, host=f"pump-{n}") for n in range(20)]
    watched = Watched(key=("host",))
    watched.send(interleaved(*(stream[:20] for stream in streams)))
    assert watched.said.startswith("Warming up. 0 of 20 keys ready.")
    for n, by in ((3, 30), (13, 90)):
        streams[n][690:] = shifted(streams[n][690:], c=by)
    watched.send(interleaved(*(stream[20:] for stream in streams)))
    assert watched.said.startswith("Alarm in pump-13: look at c.")
    assert "Also in pump-3: 2 in all." in watched.said
    keys = watched.view()["keys"]
    assert [line["key"] for line in keys["lines"][:2]] == ["pump-13", "pump-3"]
    assert keys["note"].startswith("2 in alarm")
    assert [line["key"] for line in watched.view(search="P-7")["keys"]["lines"]] == ["pump-7"]
    chosen = watched.view(key="pump-3")
    assert chosen["rows"]["x"][-1] == streams[3][-1]["ts"]
    assert min(chosen["rows"]["anomaly"][-10:]) > 1
    assert chosen["model"]["features"] == ["a", "b", "c"]


@pytest.mark.parametrize("size", [7, 450, 4000])
def test_an_episodes_readings_are_kept_however_the_rows_were_cut(size):
    records = ROWS[:1500] + shifted(ROWS[1500:1530], c=25) + ROWS[1530:]
    watched = Watched()
    watched.send(records[:200])
    for start in range(200, 4000, size):
        watched.send(records[start : start + size], after=60)
    episode = watched.view(episode="1500")["episode"]
    around = records[1440:1590]
    assert episode["x"][:150] == [record["ts"] for record in around]
    assert episode["traces"][0][0] == "c"
    assert episode["traces"][0][1][:150] == [record["c"] for record in around]
    assert episode["from"] == START + 60 * 1500


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "EXCERPTS", 3)
    monkeypatch.setattr(ledger, "MOST_ENDED", 4)
    watched = Watched(accept_after=10**6)
    records = readings(9000)
    for start in range(1000, 3000, 200):
        records[start : start + 10] = shifted(records[start : start + 10], c=40)
    records[4000:] = shifted(records[4000:], c=40)
    records[7777]["c"] = 5000
    for start in range(0, 9000, 300):
        watched.send(records[start : start + 300])
    kept = watched.stats.viewer
    assert len(kept.excerpts) == 3
    assert len(watched.view()["episodes"]) == 5
    assert len(kept.excerpts["4000"].table) <= 3 * traces.WHOLE_ROWS
    assert np.max(watched.view(episode="4000")["episode"]["traces"][0][1]) == 5000


def test_another_workers_episode_shows_until_it_ends(warm):
    viewer = warm.stats.viewer
    viewer.set_group("reading")
    viewer.hear(told("pump-9/5"), warm.now)
    assert warm.states == ["alone"]  # its end may be the next event
    viewer.set_group("known")
    for junk in (b"", b"\xff", b"[1]", told("x/1", row="five")):
        viewer.hear(junk, warm.now)
    assert warm.said.startswith("Alarm in pump-9: look at flow.")
    (line,) = warm.view()["episodes"]
    assert line["fate"] == "open, on another worker"
    assert line["readings"] == [{"name": "flow", "text": "read 95.1, expected 67"}]
    viewer.hear(told("pump-9/5", "closed", end_row=20), warm.now)
    assert warm.states == ["normal"]
