"""Episodes as events, and backtests."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.commands import json_lines, streampca
from tests.pipeline.driving import Run, interleaved, readings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pumps(count=4000):
    """Pump 13 has two labelled faults, of which one is too faint to see, and one unlabelled."""
    hosts = [readings(count, seed, pump=f"pump-{seed}", known=0) for seed in (12, 13)]
    for start, size, label in ((2000, 4, 1), (2600, 0, 1), (3200, 4, 0)):
        for record in hosts[1][start : start + 40]:
            record["a"] += size
            record["known"] = label
    return interleaved(*hosts)


def test_events_say_what_broke_and_outputs_name_their_episode():
    records = pumps()
    pd.DataFrame(records).to_csv("in.csv", index=False)
    flags = "--key", "pump", "--ignore", "known"
    outputs = json_lines(streampca("run", "in.csv", *flags, "--episodes", "events.jsonl").stdout)
    events = json_lines(Path("events.jsonl").read_text())
    opened, closed = (event for event in events if event["episode"] == "pump-13/2000")
    first = records[2 * 2000 + 1]
    assert (opened["event"], opened["kind"], opened["key"]) == ("opened", "anomaly", "pump-13")
    assert (opened["row"], opened["end"], opened["place"]) == (2000, None, "line 4,003")
    assert pd.Timestamp(opened["start"]).timestamp() == first["ts"]
    reading = opened["features"][0]
    assert reading["name"] == "a"
    assert reading["value"] - reading["expected"] == pytest.approx(4, abs=0.5)
    assert closed["event"] == "closed"
    assert 39 <= (pd.Timestamp(closed["end"]).timestamp() - first["ts"]) / 60 < 50
    inside = [output.get("episode") for output in outputs[4001:4080:2]]
    assert inside == ["pump-13/2000"] * 40
    assert "episode" not in outputs[4000]

    tested = json.loads(streampca("backtest", "in.csv", *flags, "--json").stdout)["episodes"]
    last = {event["episode"]: event for event in events}
    assert {episode["episode"]: episode for episode in tested} == last


@pytest.mark.parametrize("long", [False, True])
def test_a_backtest_against_labels(long):
    frame = pd.DataFrame(pumps())
    frame.loc[:1999, "known"] = np.nan
    if long:
        frame = frame.melt(["ts", "pump", "known"], var_name="tag").sort_values("ts", kind="stable")
    frame.to_csv("in.csv", index=False)
    command = "backtest", "in.csv", "--key", "pump", "--label", "known", *["--series", "tag"] * long
    facts = json.loads(streampca(*command, "--json").stdout)
    assert (facts["rows"], facts["incidents"], facts["found"]) == (8000, 2, 1)
    assert (facts["delay_rows"], facts["delay_seconds"]) == (0, 0)
    false = [episode["episode"] for episode in facts["episodes"] if episode["false"]]
    assert "pump-13/3200" in false
    assert "pump-13/2000" not in false
    assert facts["false_episodes"] == len(false)
    assert facts["false_episodes_per_day"] == pytest.approx(len(false) / (3000 / 1440), rel=0.01)
    text = streampca(*command).stdout
    assert "1 of 2 incidents found, typically 0 rows late" in text
    assert ", expected " in text


def test_a_label_that_is_not_there_is_named():
    pd.DataFrame(readings(50)).to_csv("in.csv", index=False)
    assert "'incident'" in streampca("backtest", "in.csv", "--label", "incident", status=2).stderr


@pytest.mark.parametrize("cuts", [(), range(0, 9000, 7)])
def test_a_device_that_faults_and_then_stops_is_silent(cuts):
    hosts = [readings(3000, seed, host=host) for seed, host in enumerate("xyz")]
    for record in hosts[2][1480:1500]:
        record["a"] += 6
    del hosts[2][1500:2500]
    events = Run(interleaved(*hosts), cuts, key=("host",)).events
    own = [(e.episode.kind, e.event) for e in events if e.key == "z" and e.episode.start >= 1470]
    assert own[:4] == [
        ("anomaly", "opened"),
        ("anomaly", "closed"),
        ("silent", "opened"),
        ("silent", "closed"),
    ]
    assert sum(event.episode.kind == "silent" for event in events) == 2


def test_an_outage_of_the_whole_fleet_silences_no_key():
    hosts = [readings(2000, seed, host=host) for seed, host in enumerate("xyz")]
    records = interleaved(*(own[:1000] + own[1500:] for own in hosts))
    assert not [e for e in Run(records, key=("host",)).events if e.episode.kind == "silent"]


def test_a_counter_s_readings_are_said_to_be_rates():
    frame = pd.DataFrame(readings(3000))
    sent = 60 * (100 + np.random.default_rng(1).normal(size=len(frame)))
    sent[2500:2540] = 60 * 20
    frame.assign(sent=sent.cumsum()).to_csv("in.csv", index=False)
    streampca("run", "in.csv", "--episodes", "events.jsonl", "--save", "model")
    events = json_lines(Path("events.jsonl").read_text())
    (reading,) = next(event for event in events if event["row"] == 2500)["features"]
    assert (reading["name"], reading["unit"]) == ("sent", "a second")
    assert (reading["value"], reading["expected"]) == pytest.approx((20, 100), abs=1)
    assert "sent read 20 a second, expected" in streampca("inspect", "model").stdout
    listed = streampca("backtest", "in.csv", "--report", "report.html").stdout
    assert "sent 20 a second, expected" in listed
    assert "read 20 a second, expected" in Path("report.html").read_text()


def test_a_fleet_s_log_says_which_key_has_changed():
    hosts = [readings(3000, seed, pump=f"pump-{seed}", errors=0.0) for seed in (12, 13)]
    hosts[0][1500]["errors"] = 1.0
    for record in hosts[1][2200:]:
        record["a"] += 4
    pd.DataFrame(interleaved(*hosts)).to_csv("in.csv", index=False)
    said = streampca("run", "in.csv", "--key", "pump").stderr
    assert "'errors' of pump-12 was constant" in said
    assert "from row 2,200 (line 4,403) of pump-13 is accepted as normal" in said
