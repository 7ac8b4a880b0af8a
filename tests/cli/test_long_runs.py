"""A long run loses nothing that it has finished, however it ends."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from streampca import StreamingPCA
from tests.commands import COMMAND, json_lines, streampca, until
from tests.oracle import correlated

ROWS = correlated(5000, 3).tolist()
TEXTS = {
    "jsonl": "".join(json.dumps(dict(zip("abc", row, strict=True))) + "\n" for row in ROWS),
    "csv": "a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(spawn, sink, **options):
    arguments = "run", "-", sink, "--save", "m", "--learn", "all"
    process = spawn(*arguments, stdin=subprocess.PIPE, text=True, **options)
    print(TEXTS["jsonl"], end="", file=process.stdin, flush=True)
    return process


def outputs(name):
    return Path(name).read_text().count("\n") if Path(name).exists() else 0


def test_a_hangup_is_a_clean_stop(spawn):
    process = started(spawn, "out.jsonl")
    until(lambda: outputs("out.jsonl") == 5000)
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGHUP)
    process.finish()
    assert "stopped: 5,000 emitted" in process.said
    assert StreamingPCA.load("m").n_samples_seen_ == 5000


def test_a_run_under_nohup_goes_on(spawn):
    process = started(spawn, "out.jsonl", command=["nohup", *COMMAND], stdout=subprocess.DEVNULL)
    until(lambda: outputs("out.jsonl") == 5000)
    process.send_signal(signal.SIGHUP)
    process.communicate(TEXTS["jsonl"])
    assert "done: 10,000 emitted" in process.said


@pytest.mark.parametrize("sink", ["out.csv", "out.npy"])
def test_a_killed_run_leaves_its_model_and_outputs(spawn, sink):
    process = started(spawn, sink)
    until(lambda: Path("m").exists() and StreamingPCA.load("m").n_samples_seen_ == 5000)
    process.kill()
    process.wait()
    assert (len(np.load(sink)) if sink == "out.npy" else outputs(sink) - 1) == 5000
    resumed = streampca("run", "-", "--model", "m", input=TEXTS["csv"])
    assert len(json_lines(resumed.stdout)) == 5000


@pytest.mark.parametrize("kind", TEXTS)
def test_a_line_over_the_limit_is_one_reject(kind):
    last = TEXTS[kind].splitlines()[-1]
    text = f"{TEXTS[kind]}{'7' * 70 * 2**20}\n{last}\noops\n"
    done = streampca("run", "-", "out.jsonl", "--save", "m", input=text)
    assert "5,001 emitted, 2 rejected, 0 skipped" in done.stderr
    long, other = json_lines(Path("out.jsonl.rejected.jsonl").read_text())
    line = TEXTS[kind].count("\n") + 1
    assert (long["at"], other["at"]) == (line, line + 2)
    assert "longer than the limit of 64 MiB" in long["reason"]


def test_rejecting_everything_gives_the_commonest_reasons_and_keeps_an_older_output():
    Path("out.jsonl").write_text("older")
    text = "".join(f'{{"a": "word{row}"}}\n' for row in range(7)) + "{\n{,\n"
    done = streampca("run", "-", "out.jsonl", "--features", "a", input=text, status=1)
    error = done.stderr.splitlines()[-1]
    assert "reasons: feature 'a': 'word0' is not a number (7); not JSON" in error
    assert Path("out.jsonl").read_text() == "older"
