"""A field is judged by what it holds as well as by its name, alike in every format."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

from tests.commands import streampca
from tests.oracle import Batch, correlated

COUNT = 3000
DICE = np.random.default_rng(0)
STEPS = np.arange(COUNT)
EPOCH = 1_700_000_000 + DICE.integers(1, 90, COUNT).cumsum()
FEATURES = {
    "flow": DICE.normal(size=COUNT),
    "offset": DICE.integers(-20, 20, COUNT),
    "motor.time": DICE.normal(5, 1, COUNT),
    "motor.Id": DICE.normal(size=COUNT),
    "wait_time_ns": DICE.integers(0.9e9, 1.1e9, COUNT),
    "lap_time": np.sort(DICE.normal(60, 5, COUNT)),
    "age": np.sort(DICE.integers(18, 90, COUNT)),
    "wavelength": 400 + 2 * STEPS,
    "bytes_recv": 1_700_000_000 + DICE.integers(0, 5000, COUNT).cumsum(),
    "grid": DICE.integers(0, 9, COUNT),
    "target": DICE.integers(68, 72, COUNT),
    "seldom": np.where(STEPS % 10, np.nan, DICE.normal(size=COUNT)),
    "later": np.where(STEPS < 700, np.nan, DICE.normal(size=COUNT)),
}
OTHERS = {
    "RECORD": (STEPS, "a row counter"),
    "seq": (STEPS // 3 % 500, "a row counter"),
    "index": (DICE.permutation(COUNT // 3).tolist() + STEPS[1000:].tolist(), "a row counter"),
    "zeile": (STEPS + STEPS // 100, "a row counter"),
    "created_at": (DICE.permutation(EPOCH), "a clock"),
    "timestamp_ms": (np.where(STEPS == 5, 0, EPOCH * 1000), "a clock"),
    "eventTime": (EPOCH * 10**9, "the time"),
    "taken": (pd.to_datetime(EPOCH, unit="s", utc=True), "a clock"),
    "elapsed_s": (STEPS / 10, "a time"),
    "deviceId": (DICE.integers(0, 9, COUNT), "an id"),
    "label": (DICE.integers(0, 2, COUNT), "a label"),
    "shade": (DICE.normal(size=COUNT), "it colours the report"),
    "stray": (np.where(np.isin(STEPS, [3, 30]), STEPS, np.nan), "in too few of the first records"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_records(records):
    with open("in.jsonl", "w") as file:
        file.writelines(json.dumps(record, default=str) + "\n" for record in records)


def fit(*arguments):
    return json.loads(streampca("fit", *arguments, "--json").stdout)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_only_readings_are_features(kind):
    frame = pd.DataFrame(FEATURES | {name: values for name, (values, _) in OTHERS.items()})
    if kind == "jsonl":
        write_records({k: v for k, v in r.items() if v == v} for r in frame.to_dict("records"))
    else:
        getattr(frame, f"to_{kind}")(f"in.{kind}", index=False)
    summary = fit(f"in.{kind}", "--report", "out.html", "--color", "shade")
    assert summary["features"] == list(FEATURES)
    assert summary["passed_over"] == {name: reason for name, (_, reason) in OTHERS.items()}
    assert (summary["n_samples"], summary["rejected"]) == (COUNT, 0)


def test_a_stray_field_leaves_the_model_as_it_was():
    rows = correlated(COUNT, 4)
    records = [dict(zip("abcd", row, strict=True)) for row in rows.tolist()]
    records[10]["debug"] = 1
    records[900]["debug"] = 7
    write_records(records)
    variances = fit("in.jsonl", "-k", "all")["explained_variance"]
    assert_allclose(variances, Batch(rows, standardize=True).variances)


def test_a_parent_stands_for_its_features_and_a_named_field_is_always_one():
    write_records(
        {"seq": row, "other": a, "payload": {"after": {"id": row, "site": "x", "a": a, "b": b}}}
        for row, (a, b) in enumerate(correlated(50, 2).tolist())
    )
    summary = fit("in.jsonl", "--features", "payload.after,seq")
    assert summary["features"] == ["payload.after.a", "payload.after.b", "seq"]
    assert summary["n_samples"] == 50


def test_an_array_keeps_every_value():
    write_records([row, a, b] for row, (a, b) in enumerate(correlated(50, 2).tolist()))
    summary = fit("in.jsonl")
    assert (summary["features"], summary["n_samples"]) == (["x0", "x1", "x2"], 50)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
def test_real_data_lose_only_their_class(load):
    data = load(as_frame=True)
    data.frame.to_csv("in.csv")
    assert fit("in.csv")["features"] == list(data.data)
