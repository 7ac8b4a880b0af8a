"""`streampca judge` on saved models."""

import re

import numpy as np
import pandas as pd
import pytest

from streampca import Monitor
from tests.commands import json_lines, streampca
from tests.oracle import correlated

ROWS = correlated(4000, 4)
ROWS[2000:, 1] += 20


def play(folder, start, stop, *flags):
    """Returns the outputs of the pump whose readings shift, and the events."""
    frame = pd.DataFrame(ROWS, columns=list("abcd")).assign(pump="site/p1")[start:stop]
    if "--key" in flags:
        other = pd.DataFrame(correlated(4000, 4, seed=1), columns=list("abcd")).assign(pump="p2")
        frame = pd.concat([frame, other[start:stop]]).sort_index(kind="stable")
    frame.to_csv(folder / "in.csv", index=False)
    more = ["--model", "m.npz"] * bool(start)
    done = streampca(
        "run", "in.csv", "--save", "m.npz", "--episodes", "e", *more, *flags, cwd=folder
    )
    outputs = [output for output in json_lines(done.stdout) if output.get("key") != "p2"]
    return outputs, json_lines((folder / "e").read_text())


@pytest.mark.parametrize("flags", [(), ("--key", "pump")])
@pytest.mark.parametrize(
    ("rows", "verdict", "alarms"), [(2100, "normal", 0), (2100, "fault", 1), (3000, "fault", 1)]
)
def test_a_saved_model_follows_a_verdict(tmp_path, flags, rows, verdict, alarms):
    events = play(tmp_path, 0, rows, *flags)[1]
    (id,) = {event["episode"] for event in events if abs(event["row"] - 2000) < 5}
    streampca("judge", tmp_path / "m.npz", id, verdict)
    outputs = play(tmp_path, rows, rows + (200 if verdict == "normal" else 1000), *flags)[0]
    assert np.mean([output["alarm"] for output in outputs]) == pytest.approx(alarms, abs=0.1)


def test_the_rest_of_the_file_is_kept(tmp_path):
    monitor = Monitor(learn="normal", false_alarm_rate=0.02)
    monitor.score_then_learn(ROWS[:2100])
    monitor.save(tmp_path / "m.npz")
    start = monitor.episodes_[-1].start
    streampca("judge", tmp_path / "m.npz", start, "fault")
    again = Monitor.load(tmp_path / "m.npz")
    assert again.episodes_[-1].verdict == "fault"
    np.testing.assert_array_equal(again.score(ROWS[:50]).anomaly, monitor.score(ROWS[:50]).anomaly)


@pytest.mark.parametrize(
    ("id", "said"), [("p9/2000", "no key 'p9'"), ("site/p1/7", "the latest are .*site/p1/")]
)
def test_an_unknown_episode_changes_nothing(tmp_path, id, said):
    play(tmp_path, 0, 2100, "--key", "pump")
    before = (tmp_path / "m.npz").read_bytes()
    done = streampca("judge", tmp_path / "m.npz", id, "normal", status=2)
    assert re.search(said, done.stderr)
    assert (tmp_path / "m.npz").read_bytes() == before
