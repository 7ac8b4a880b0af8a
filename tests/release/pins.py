"""Runs each kind of model, source and policy on real data, by the public interface alone.

`python -m tests.release.pins`, with the release installed, wrote `pins.json.gz`.
"""

import gzip
import hashlib
import json
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from click.testing import CliRunner
from river import datasets
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from streampca import Monitor, StreamingKernelPCA, StreamingPCA
from streampca.cli import main

PINS = Path(__file__).with_name("pins.json.gz")
PINNED_ROWS = 12
FIGURES = ("scores", "t2", "spe")
VERDICTS = ("anomaly", "alarm", "blame", "warming_up")


def of_river(dataset, count):
    return pd.DataFrame([x | {"label": f"is {y}"} for x, y in dataset.take(count)])


def of_sklearn(load):
    data = load(as_frame=True)
    return data.data.assign(label="is " + data.target.astype(str))


def with_holes(frame):
    missing = np.random.RandomState(0).random_sample(frame.shape) < 0.05
    return frame.mask(missing & (frame.columns != "label"))


TABLES = {
    "cancer": lambda: of_sklearn(load_breast_cancer),
    "holed cancer": lambda: with_holes(table("cancer")),
    "digits": lambda: of_sklearn(load_digits)[:1200],
    "wine": lambda: of_sklearn(load_wine),
    "phishing": lambda: of_river(datasets.Phishing(), 1250),
    "segments": lambda: of_river(datasets.ImageSegments(), 1300),
    "shuttle": lambda: of_river(datasets.Shuttle(), 2500),
}
# Each has its table and its options.
KINDS = {
    "default": ("shuttle", {}),
    "exact": ("cancer", {"n_components": 3, "warmup": 100, "refresh_every": 100}),
    "unscaled": ("digits", {"n_components": 3, "standardize": False}),
    "holes": ("holed cancer", {"n_components": 3, "warmup": 100, "refresh_every": 100}),
    "half-life": ("shuttle", {"n_components": 3, "half_life": 400}),
    "window": ("phishing", {"n_components": 3, "window": 400, "refresh_every": 200}),
    "svd": ("digits", {"n_components": 3, "method": "svd"}),
    "kernel": ("phishing", {"n_components": 3, "gamma": 0.3, "seed": 0, "n_random_features": 64}),
    "whiten": ("segments", {"n_components": 3, "whiten": True}),
    "rotate": ("segments", {"n_components": 3, "align": "rotate", "refresh_every": 200}),
    "small": ("wine", {"n_components": 3, "warmup": 50, "refresh_every": 40}),
}


@cache
def table(name):
    return TABLES[name]()


def past_and_future(frame):
    cut = len(frame) * 3 // 5
    return frame[:cut], frame[cut:]


def in_library(kind, policy, _):
    name, options = KINDS[kind]
    rows = table(name).drop(columns="label").to_numpy(float)
    if "gamma" in options:
        pca = StreamingKernelPCA(**options)
    else:
        pca = StreamingPCA(**{"standardize": True} | options)
    if policy == "fit":
        return {"scores": np.asarray(pca.fit_transform(rows))}
    if policy == "transform":
        batches = np.array_split(rows, 7)
        scores = [pca.transform_then_learn(batch) for batch in batches]
        width = min(part.shape[1] for part in scores)
        return {"scores": np.vstack([part[:, :width] for part in scores])}
    monitor = Monitor(pca, learn=policy.replace("resumed", "all"))
    if policy in ("none", "resumed"):
        past, rows = past_and_future(rows)
        monitor.fit(past)
    result = monitor.score_then_learn(rows)
    return {name: getattr(result, name) for name in (*FIGURES, *VERDICTS, "model")}


def written(frame, path):
    if path.suffix == ".npy":
        np.save(path, frame.drop(columns="label").to_numpy(float))
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


def command(name, *arguments):
    """In this process, whose signals stay its own."""
    with mock.patch("signal.signal"):
        done = CliRunner(catch_exceptions=False).invoke(main.commands[name], [*map(str, arguments)])
    assert done.exit_code == 0, done.output
    return done.stdout


def by_command(source, kind, policy, folder):
    name, options = KINDS[kind]
    flags = [
        f"--{'no-' * (not value)}{option}" if isinstance(value, bool) else f"--{option}={value}"
        for option, value in ((name.replace("_", "-"), value) for name, value in options.items())
    ]
    suffix = "csv" if source == "pipe" else source
    frame = table(name)
    output = folder / "out.jsonl"
    if policy in ("none", "transform", "resumed"):
        past, frame = past_and_future(frame)
        command("fit", written(past, folder / f"past.{suffix}"), "--save", folder / "m.npz", *flags)
        flags = ["--model", folder / "m.npz"]
    path = written(frame, folder / f"in.{suffix}")
    if source == "pipe":
        run = [sys.executable, "-m", "streampca", "run", "-", output, "--learn", policy, *flags]
        subprocess.run(run, input=path.read_bytes(), capture_output=True, check=True)
    elif policy == "fit":
        command("fit", path, "--scores", output, *flags)
    elif policy == "transform":
        command("transform", path, "-o", output, *flags)
    else:
        command("run", path, output, "--learn", policy.replace("resumed", "all"), *flags)
    lines = [json.loads(line) for line in output.read_text().splitlines()]
    names = *FIGURES, *VERDICTS, "model", "fields"
    return {name: [line.get(name) for line in lines] for name in names}


def cases(policies=("all", "none", "resumed", "fit", "transform")):
    """Every kind goes through the library and CSV, and three go through the other files.

    Under "resumed", a fitted model goes on to learn all.
    """
    found = {}
    for policy in policies:
        for kind in KINDS:
            found[f"library {kind} {policy}"] = partial(in_library, kind, policy)
            others = ["jsonl", "parquet", "npy"] * (kind in ("default", "holes", "svd"))
            piped = ["pipe"] * (kind == "small" and policy in ("all", "normal"))
            for source in ["csv", *others, *piped]:
                found[f"{source} {kind} {policy}"] = partial(by_command, source, kind, policy)
    return found


def pinned(result):
    """For each figure, some rows across the stream, and the sum of every row's magnitude."""
    pins = {}
    for name in result.keys() & FIGURES:
        values = np.array(result[name], float)
        rows = np.linspace(0, len(values) - 1, PINNED_ROWS).astype(int)
        pins[name] = values[rows].tolist()
        pins[f"sum of {name}"] = np.abs(values).sum(axis=0).tolist()
    if "model" in result:
        pins["rows by model"] = np.bincount(result["model"]).tolist()
    if "fields" in result:
        pins["fields"] = hashlib.sha256(json.dumps(result["fields"]).encode()).hexdigest()[:16]
    return pins


if __name__ == "__main__":
    recorded = {}
    for name, case in cases().items():
        with tempfile.TemporaryDirectory() as folder:
            recorded[name] = pinned(case(Path(folder)))
    with gzip.open(PINS, "xt") as file:
        json.dump(recorded, file, sort_keys=True)
