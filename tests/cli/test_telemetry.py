"""Times, keys, series, counters and late columns, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streampca import StreamingPCA
from tests.commands import json_lines, streampca
from tests.oracle import Batch, assert_is_pca
from tests.pipeline.driving import interleaved, readings
from tests.pipeline.test_counters import with_traffic


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(records):
    frame = pd.DataFrame(records)
    return frame.assign(ts=pd.to_datetime(frame["ts"], unit="s", utc=True))


def test_the_same_timed_rows_alarm_alike_from_every_source():
    """The fault lasts twenty minutes, so it is not accepted."""
    records = readings(4000, step=1)
    for record in records[2500:3700]:
        record["a"] += 3
    table(records).to_csv("in.csv", index=False)
    table(records).to_parquet("in.parquet")
    piped = "".join(json.dumps(record) + "\n" for record in records)
    runs = [streampca("run", "in.csv"), streampca("run", "in.parquet")]
    runs.append(streampca("run", "-", input=piped))
    assert all("time: ts" in run.stderr for run in runs)
    alarms = [[output["alarm"] for output in json_lines(run.stdout)] for run in runs]
    assert alarms[0] == alarms[1] == alarms[2]
    assert all(alarms[0][2500:3700])
    assert "(line 2,502)" in runs[0].stderr


def test_fit_is_pca_of_the_rates_and_of_a_column_that_starts_late():
    frame = table(with_traffic(5000))
    frame["late"] = np.where(frame.index >= 2100, frame["c"] + frame["b"], np.nan)
    frame.to_csv("in.csv", index=False)
    done = streampca("fit", "in.csv", "--json", "--save", "model", "--scores", "out.csv")
    summary = json.loads(done.stdout)
    assert summary["features"] == ["a", "b", "c", "bytes_recv", "late"]
    assert summary["counters"] == ["bytes_recv"]
    expected = frame.drop(columns="ts").assign(bytes_recv=frame["bytes_recv"].diff() / 60)
    assert_allclose(StreamingPCA.load("model").covariance_, expected.cov(), rtol=1e-6)
    assert pd.read_csv("out.csv")["alarm"].mean() < 0.02


def test_a_fleet_is_fitted_inspected_and_used():
    hosts = {host: readings(600, seed, host=host) for seed, host in enumerate(["x", "y"])}
    table(interleaved(*hosts.values())).to_csv("in.csv", index=False)
    assert "2 keys" in streampca("fit", "in.csv", "--key", "host", "--save", "fleet").stdout
    listed = json.loads(streampca("inspect", "fleet", "--json").stdout)["keys"]
    assert [(facts["key"], facts["n_samples"]) for facts in listed] == [("x", 600), ("y", 600)]
    one = json.loads(streampca("inspect", "fleet", "--key", "y", "--json").stdout)
    own = Batch(pd.DataFrame(hosts["y"])[list("abc")], standardize=True)
    assert_allclose(one["explained_variance"], own.variances[: one["n_components"]])
    assert "no key 'q'" in streampca("inspect", "fleet", "--key", "q", status=1).stderr
    streampca("transform", "in.csv", "--model", "fleet", "-o", "out.csv")
    assert pd.read_csv("out.csv")["key"].tolist() == ["x", "y"] * 600


def test_one_sensor_a_record_is_the_pivot():
    wide = table(readings(500))
    long = wide.melt("ts", var_name="tag").sort_values("ts", kind="stable")
    long.to_csv("in.csv", index=False)
    streampca("fit", "in.csv", "--series", "tag", "--save", "model")
    assert_is_pca(StreamingPCA.load("model"), Batch(wide[list("abc")], standardize=True))
    outputs = json_lines(streampca("transform", "in.csv", "--model", "model").stdout)
    assert pd.to_datetime([output["time"] for output in outputs]).equals(pd.Index(wide["ts"]))
    said = streampca("run", "in.csv", "out.csv", "--series", "tag", "--ignore", "c").stderr
    assert "features: 'a', 'b'\n" in said
    assert "1,500 emitted, 0 rejected" in said


def test_blanks_around_a_key_in_a_table_are_no_part_of_it():
    rows = "".join(f"{n % 7},{' ' * (n % 3)}p1 ,{n % 5}\n" for n in range(30))
    outputs = json_lines(streampca("run", "-", "--key", "pump", input=f"a, pump, b\n{rows}").stdout)
    assert [output["key"] for output in outputs] == ["p1"] * 30
