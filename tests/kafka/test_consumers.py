"""The programs in consumers/, run as their docstrings say."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from tests.commands import ROOT, json_lines
from tests.oracle import correlated
from tests.telemetry import as_line, as_lines, chunks, telegraf


def program(name, *arguments):
    command = [sys.executable, ROOT / f"consumers/{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def play(app, name, path, *feeding):
    program("feeder", app.broker.servers, app.source, path, *feeding)
    program(name, app.url(app.source), app.url(app.sink), "--name", app.name, "--until-end")
    app.assert_exactly_once()
    return app.outputs()


def test_sensor_monitor(app, tmp_path):
    frame = pd.DataFrame(correlated(4000, 4), columns=["flow", "level", "heat", "speed"])
    frame.loc[3500:3600, "heat"] += 5
    frame.to_csv(tmp_path / "plant.csv.gz", index=False)
    outputs = play(app, "sensor_monitor", tmp_path / "plant.csv.gz", "--partitions", 1)
    assert {output["blame"][0] for output in outputs[3500:3601]} == {"heat"}
    assert np.mean([output["alarm"] for output in outputs[:3500]]) < 0.03


def test_device_monitor(app, tmp_path):
    # A reading that is normal for the large pump is an alarm for the small one.
    small, large = correlated(400, 3), correlated(400, 3) + 50
    small[-1] = large[-1]
    frames = [
        pd.DataFrame(rows).add_prefix("f").assign(pump=name)
        for name, rows in (("small", small), ("large", large))
    ]
    pd.concat(frames).sort_index(kind="stable").to_csv(tmp_path / "pumps.csv", index=False)
    outputs = play(app, "device_monitor", tmp_path / "pumps.csv", "--key", "pump")
    assert {output["fields"]["pump"]: output["alarm"] for output in outputs} == {
        "small": True,
        "large": False,
    }


def test_telegraf_monitor(app):
    lines = list(map(as_line, telegraf(hosts=("web1", "web2"))))
    lines.insert(1001, "mem,host=web1 used_percent=")
    messages = list(map(as_lines, chunks(lines, 5)))
    app.create(1)
    for half in (messages[:300], messages[300:]):  # the second run has the shape from the first
        app.send(half)
        urls = app.url(app.source), app.url(app.sink)
        program("telegraf_monitor", *urls, "--name", app.name, "--until-end")
    outputs = app.outputs()
    first, second = ([o for o in outputs if o["key"] == host] for host in ("web1", "web2"))
    assert len({output["time"] for output in first}) == len(first) == len(second) == 600
    assert {output["blame"][0] for output in first[500:]} == {"mem.used_percent"}
    assert np.mean([output["alarm"] for output in first[:500] + second]) < 0.04
    ((headers, reject),) = app.rejects()
    assert (headers["streampca.offset"], reject.value().decode()) == (b"200", lines[1001])


def test_embedding_reducer_and_reconstruct(app, tmp_path):
    vectors = load_digits().data @ np.random.default_rng(0).normal(size=(64, 384))
    lines = (
        json.dumps({"id": row, "stars": 5, "embedding": vector})
        for row, vector in enumerate(vectors.tolist())
    )
    (tmp_path / "texts.jsonl").write_text("\n".join(lines))
    outputs = play(app, "embedding_reducer", tmp_path / "texts.jsonl", "--key", "id")
    assert {len(output["scores"]) for output in outputs} == {64}
    for row in json_lines(
        program("reconstruct", app.broker.servers, app.sink, app.name, "--count", 50)
    ):
        assert_allclose(
            [row[f"embedding[{index}]"] for index in range(384)], vectors[row["id"]], atol=1e-6
        )
