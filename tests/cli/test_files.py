"""The commands on files and pipes."""

import csv
import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

from streampca import Monitor, StreamingKernelPCA, StreamingPCA
from streampca.core.estimator import model_of
from tests.commands import COMMAND, fetch, json_lines, streampca, until
from tests.oracle import Batch, assert_is_pca, assert_same, correlated

WINE = load_wine(as_frame=True).data
LABELLED = WINE.assign(id=[f"{row:04}" for row in range(178)], note="fine")
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "npy": lambda frame, path: np.save(path, frame[WINE.columns].to_numpy()),
}
READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv.gz": lambda path: pd.read_csv(path, dtype={"id": str}, sep="\t"),
    "parquet": pd.read_parquet,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LABELLED.to_csv("wine.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "sink"), [*zip(WRITERS, ["parquet", "jsonl", "csv", "tsv.gz", "npy"], strict=True)]
)
def test_fit_is_batch_pca_in_every_format(source, sink, folder):
    WRITERS[source](LABELLED[:100], f"a.{source}")
    WRITERS[source](LABELLED[100:][LABELLED.columns[::-1]], f"b.{source}")
    done = streampca(
        "fit",
        f"a.{source}",
        f"b.{source}",
        "-k",
        3,
        "--json",
        "--save",
        "m",
        "--scores",
        f"out.{sink}",
    )
    summary = json.loads(done.stdout)
    batch = Batch(WINE, standardize=True)
    model = StreamingPCA.load("m")
    assert (summary["n_samples"], summary["n_components"], len(summary["features"])) == (178, 3, 13)
    assert_allclose(summary["explained_variance"], batch.variances[:3])
    assert_allclose(summary["explained_variance_ratio"], batch.variances[:3] / 13)
    assert_is_pca(model, batch)
    expected = Monitor().fit(WINE).score(WINE)
    if sink == "npy":
        scores = np.load("out.npy")
    elif sink == "jsonl":
        outputs = json_lines((folder / "out.jsonl").read_text())
        scores = [output["scores"] for output in outputs]
        assert outputs[7]["fields"] == {"id": "0007", "note": "fine"}
    else:
        table = READERS[sink](f"out.{sink}")
        scores = table[["pca0", "pca1", "pca2"]]
        assert table["id"].tolist() == LABELLED["id"].tolist()
        assert_allclose(table["anomaly"], expected.anomaly)
    assert_allclose(scores, model.transform(WINE.to_numpy()), atol=1e-12)


def test_fit_says_what_it_did():
    with open("wine.csv", "a") as file:
        file.write("," + "1," * 12 + "x,y\noops\n")
    done = streampca("fit", "wine.csv", "--scores", "out.csv")
    assert "13 features, standardized: alcohol, malic_acid" in done.stderr
    assert "passed over note: not numbers\n" in done.stderr
    assert "179 rows" in done.stdout
    assert "1 missing values, 1 rejected rows" in done.stdout
    with open("out.csv.rejected.jsonl") as file:
        assert json.load(file) == {
            "reason": "it has 1 fields, not 15",
            "source": "wine.csv",
            "at": 181,
            "record": "oops",
        }


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        (
            "--no-standardize --whiten --ddof 0 --solver svd",
            StreamingPCA(whiten=True, ddof=0, solver="svd"),
        ),
        (
            "-k 2 --method svd --half-life 50",
            StreamingPCA(2, method="svd", half_life=50, standardize=True),
        ),
        (
            "-k all --window 60 --align rotate --warmup 20 --refresh-every 30",
            StreamingPCA(
                None, window=60, align="rotate", warmup=20, refresh_every=30, standardize=True
            ),
        ),
        (
            "-k 2 --gamma 1e-5 --seed 3 --n-random-features 32",
            StreamingKernelPCA(2, gamma=1e-5, seed=3, n_random_features=32),
        ),
    ],
)
def test_every_option_reaches_run_and_the_saved_file(flags, model):
    outputs = json_lines(
        streampca("run", "wine.csv", "--learn", "all", "--save", "m", *flags.split()).stdout
    )
    assert_allclose(
        [output["scores"] for output in outputs], model.transform_then_learn(WINE), atol=1e-7
    )
    saved = StreamingPCA.load("m")
    assert model_of(saved).arguments() == model_of(model).arguments()
    assert_same(saved, model.refresh())


def test_transform_merge_and_inspect(folder):
    for name, part in (("a", LABELLED[::2]), ("b", LABELLED[1::2][LABELLED.columns[::-1]])):
        part.to_csv(f"{name}.csv", index=False)
        streampca("fit", f"{name}.csv", "--save", name, "-k", 2)
    assert "178 rows" in streampca("merge", "a", "b", "--save", "m").stdout
    assert_is_pca(StreamingPCA.load("m"), Batch(WINE, standardize=True))
    assert json.loads(streampca("inspect", "m", "--json").stdout)["features"] == list(WINE)
    before, expected = (folder / "m").read_bytes(), Monitor.load("m").score(WINE)
    outputs = json_lines(streampca("transform", "b.csv", "--model", "m").stdout)
    assert_allclose([output["anomaly"] for output in outputs], expected.anomaly[1::2])
    assert (folder / "m").read_bytes() == before


def test_scores_alone_equal_those_with_figures():
    WINE.mask(WINE == 1.71).to_csv("in.csv", index=False)
    streampca("fit", "in.csv", "-k", 3, "--whiten", "--save", "model", "--scores", "all.parquet")
    said = streampca("transform", "in.csv", "--model", "model", "-o", "out.npy").stderr
    assert_allclose(np.load("out.npy"), pd.read_parquet("all.parquet")[["pca0", "pca1", "pca2"]])
    assert "alarms" not in said


def test_carried_text_stays_out_of_the_log():
    WINE.assign(token="9f8-hunter2", price="$12.50", mass="7 kg").to_json(
        "in.jsonl", orient="records", lines=True
    )
    done = streampca("fit", "in.jsonl", "--json", "--report", "out.html")
    assert "hunter2" not in done.stdout + done.stderr + Path("out.html").read_text()
    assert "such as '$12.50'" in done.stderr
    assert "such as '7 kg'" in done.stderr


def test_a_carried_column_is_never_changed_to_fit_an_earlier_file():
    WINE.assign(id=7).to_parquet("a.parquet")
    WINE.assign(id="8").to_csv("fits.csv", index=False)
    WINE.assign(id="008").to_csv("padded.csv", index=False)
    streampca("fit", "a.parquet", "fits.csv", "--scores", "out.parquet")
    assert set(pd.read_parquet("out.parquet")["id"]) == {7, 8}
    said = streampca("fit", "a.parquet", "padded.csv", "--scores", "no.parquet", status=1).stderr
    assert "padded.csv: column 'id' is String" in said
    assert not os.path.exists("no.parquet")


def test_an_earlier_runs_rejects_do_not_pass_for_this_ones():
    for text, rejects in (("a,b\n1,2\n3,x\n5,7\n", 1), ("a,b\n1,2\n3,3\n5,7\n", 0)):
        Path("in.csv").write_text(text)
        streampca("run", "in.csv", "out.csv")
        assert len(Path("out.csv.rejected.jsonl").read_text().splitlines()) == rejects


def test_a_model_from_the_library_with_no_names():
    model = StreamingPCA(2).fit(WINE.to_numpy())
    model.save("m")
    outputs = json_lines(streampca("transform", "wine.csv", "--model", "m").stdout)
    assert_allclose([output["scores"] for output in outputs], model.transform(WINE.to_numpy()))


def test_a_run_resumes_from_its_saved_model():
    frame = pd.DataFrame(correlated(3000, 4)).add_prefix("f")
    for name, part in (("all", frame), ("a", frame[:1500]), ("b", frame[1500:])):
        part.to_parquet(f"{name}.parquet")
    whole = json_lines(streampca("run", "all.parquet", "--learn", "all").stdout)
    streampca("run", "a.parquet", "--learn", "all", "--save", "m")
    rest = json_lines(
        streampca("run", "b.parquet", "--learn", "all", "--model", "m", "--save", "m").stdout
    )
    assert_allclose(
        [output["anomaly"] for output in rest], [output["anomaly"] for output in whole[1500:]]
    )


def test_parquet_vectors_structs_and_types():
    rows = correlated(50, 4)
    vectors = [*rows[:49, :3].tolist(), [1.0]]
    frame = pl.DataFrame(
        {
            "v": vectors,
            "m": [{"x": x, "unit": "K"} for x in rows[:, 3]],
            "day": range(50),
            "raw": [b"\xff"] * 50,
        }
    )
    frame.with_columns(pl.col("day").cast(pl.Date)).write_parquet("in.parquet")
    for sink in ("out.jsonl", "out.csv"):
        summary = json.loads(
            streampca("fit", "in.parquet", "--json", "--save", "m", "--scores", sink).stdout
        )
        assert (summary["features"], summary["rejected"]) == (["v[0]", "v[1]", "v[2]", "m.x"], 1)
    assert_is_pca(StreamingPCA.load("m"), Batch(rows[:49], standardize=True))
    assert pd.read_csv("out.csv")["day"][1] == "1970-01-02"


def test_float32_rows_are_scored_in_full_precision():
    rows = np.random.default_rng(0).normal(size=(3000, 40)).astype(np.float32)
    np.save("in.npy", rows)
    streampca("fit", "in.npy", "-k", 3, "--save", "model")
    streampca("transform", "in.npy", "--model", "model", "-o", "out.npy")
    pca = StreamingPCA.load("model")
    assert_allclose(np.load("out.npy"), (rows - pca.mean_) / pca.scale_ @ pca.components_.T, 1e-9)


def test_parquet_metadata_may_be_any_bytes():
    table = pyarrow.table({"a": [0.0, 3, 6], "b": [0.0, 4, 8]}, metadata={b"made by": b"\x80\xff"})
    pyarrow.parquet.write_table(table, "in.parquet")
    streampca("fit", "in.parquet", "--no-standardize", "--save", "model")
    assert_allclose(StreamingPCA.load("model").components_, [[0.6, 0.8]])


def test_parquet_text_that_is_not_utf8():
    text = pyarrow.array([b"caf\xe9"] * 3).view(pyarrow.string())
    pyarrow.parquet.write_table(pyarrow.table({"a": [1, 2, 4], "note": text}), "in.parquet")
    assert "Invalid UTF8" in streampca("fit", "in.parquet", status=1).stderr


def test_text_stays_text_and_no_input_column_is_overwritten():
    notes = ["=1+1", "@cmd", "-5", "+x", "\tx", "plain"]
    pd.DataFrame({"=name": notes, "a": range(6), "b": [1, 4, 2, 8, 5, 7], "alarm": "old"}).to_csv(
        "in.csv", index=False
    )
    streampca("run", "in.csv", "out.csv")
    with open("out.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=name"] for row in rows] == ["'=1+1", "'@cmd", "-5", "'+x", "'\tx", "plain"]
    assert (rows[0]["alarm"], rows[0]["streampca_alarm"]) == ("old", "false")


def test_fields_that_come_late_are_not_lost_in_a_table(folder):
    records = [{"a": i % 11, "b": i % 7, "site": "x"} for i in range(2500)] + [
        {"a": 1, "b": 1, "late": [1], "c": 2}
    ]
    (folder / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    said = streampca("run", "in.jsonl", "out.csv", "--ignore", "rare").stderr
    assert "passed over c, late[0]: not in the records that chose the features" in said
    assert "--ignore names 'rare', which none of the first records has" in said
    assert pd.read_csv("out.csv")["other_fields"].iloc[-1] == '{"late":[1],"c":2}'


@pytest.mark.parametrize(
    "lines",
    [
        ['{"a": 1, "b": 2}', '{"a": 2, "b": 1}', "oops", '{"a": 4}'],
        ["a,b\n1,2", "2,1", "oops", "4,"],
    ],
)
def test_a_slow_pipe_gets_each_output_and_stops_cleanly(spawn, lines):
    process = spawn(
        "run",
        "-",
        "--save",
        "m",
        "--port",
        0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    for line in lines:
        print(line, file=process.stdin, flush=True)
        if line != "oops":
            assert json.loads(process.stdout.readline())["warming_up"]
    until(
        lambda: 'streampca_records_total{outcome="emitted"} 3.0' in fetch(f"{process.url}/metrics")
    )
    process.stop()
    assert "stopped: 3 emitted, 1 rejected" in process.said
    assert StreamingPCA.load("m").n_samples_seen_ == 3


def test_standard_input_can_be_fitted_and_scored():
    done = streampca("fit", "-", "--scores", "-", input=LABELLED.to_csv(index=False))
    assert len(json_lines(done.stdout)) == 178


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_leaves_no_output(spawn, folder, number):
    streampca("fit", "wine.csv", "--save", "m")
    process = spawn(
        "transform", "-", "--model", "m", "-o", "out.csv", stdin=subprocess.PIPE, text=True
    )
    print(LABELLED.to_csv(index=False), file=process.stdin, flush=True)
    until(lambda: any(path.stat().st_size for path in folder.glob(".out.csv.*")))
    process.send_signal(number)
    process.wait(20)
    assert not (folder / "out.csv").exists()
    assert number == signal.SIGKILL or not list(folder.glob(".out.csv.*"))


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_named():
    pd.DataFrame(correlated(100_000, 3)).to_parquet("in.parquet")
    piped = subprocess.run(
        f"{' '.join(COMMAND)} run in.parquet | head -1", shell=True, capture_output=True, text=True
    )
    assert len(json_lines(piped.stdout)) == 1
    assert "rror" not in piped.stderr
    full = "error: /dev/full: No space left on device"
    for sink in (["--output-format", kind] for kind in ("jsonl", "csv", "parquet")):
        assert full in streampca("run", "in.parquet", "/dev/full", *sink, status=1).stderr
    Path("in.csv").write_text("a,b\n1,2\n3,5\n4\n")
    for flag in ("--rejects", "--save"):
        assert full in streampca("run", "in.csv", "out.csv", flag, "/dev/full", status=1).stderr


def test_a_progress_bar_on_a_terminal():
    np.save("in.npy", np.tile(correlated(1000, 50), (100, 1)))
    reader, terminal = pty.openpty()
    subprocess.run(
        [*COMMAND, "fit", "in.npy"], stderr=terminal, stdout=subprocess.DEVNULL, check=True
    )
    assert b"100%" in os.read(reader, 100_000)


def test_settings_come_from_flags_then_variables_then_a_file(folder):
    (folder / "settings.toml").write_text(
        'n_components = 2\nstandardize = false\nignore = ["ash", "hue"]\nddof = 0\n'
    )

    def options(*flags, **variables):
        done = streampca(
            "fit",
            "wine.csv",
            "--json",
            "--config",
            "settings.toml",
            *flags,
            env=os.environ | variables,
        )
        summary = json.loads(done.stdout)
        return summary["n_components"], len(summary["features"]), summary["options"]["standardize"]

    assert options() == (2, 11, False)
    assert options(STREAMPCA_N_COMPONENTS="3", STREAMPCA_IGNORE="ash") == (3, 12, False)
    assert options("-k", 4, "--standardize", STREAMPCA_N_COMPONENTS="3") == (4, 11, True)
    assert (
        "did you mean half_life"
        in streampca(
            "fit", "wine.csv", env=os.environ | {"STREAMPCA_HALFLIFE": "1"}, status=2
        ).stderr
    )
    (folder / "settings.toml").write_text("colour = 1")
    assert (
        "colour in settings.toml is not a setting"
        in streampca("run", "wine.csv", "--config", "settings.toml", status=2).stderr
    )


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit absent.csv", 1, "absent.csv: No such file"),
        ("fit .", 1, "holds no Parquet file"),
        ("fit wine.csv --scores wine.csv", 2, "already an input"),
        ("run wine.csv link.csv", 2, "already an input"),
        ("run out.rejected.jsonl out", 2, "already an input"),
        ("fit wine.csv --save absent/m", 2, "cannot be written"),
        ("fit wine.csv -k 99", 2, "more than the 13 features"),
        ("fit wine.csv --features hue,nope", 2, "--features names 'nope'"),
        ("fit wine.csv --report r.html --color nope", 2, "--color names 'nope'"),
        ("run wine.csv --window 5 --half-life 5", 2, "half_life and window"),
        ("run wine.csv --learn none", 2, "needs --model"),
        ("run wine.csv --per-key", 2, "needs a Kafka topic"),
        ("run kafka://host", 2, "kafka://host:port/topic"),
        ("inspect wine.csv", 1, "not a streampca model"),
        ("fit wine.csv --format parquet", 1, "not Parquet"),
        ("fit wine.csv --format npy", 1, "not an array"),
        ("fit wine.csv --format jsonl --rejects /dev/null", 1, "no numeric field"),
        ("fit document.json", 1, "one JSON document"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(command, status, message, folder):
    os.symlink("wine.csv", "link.csv")
    WINE.to_json("document.json", orient="records")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in streampca(*command.split(), status=status).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_names_cannot_control_the_terminal(folder):
    (folder / "in.csv").write_text("\x1b[2Ja,b\n1,2\n3,5\n")
    done = streampca("fit", "in.csv")
    assert "\\x1b[2Ja" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_help_loads_no_numerical_library():
    code = "import sys, streampca.cli; print({'numpy', 'scipy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "--half-life" in streampca("run", "--help").stdout


def test_the_demo_finds_its_faults():
    shown = streampca("demo").stdout
    assert "Real data" in shown
    assert "Injected" in shown
    for sensor in ("f1", "f3", "f5"):
        assert (
            f"alarms, blamed on {sensor}"
            in shown.partition(f"  {sensor} from row")[2].splitlines()[0]
        )
    assert 'streampca_records_total{outcome="emitted"} 45586' in shown


def test_help_groups_the_options_by_purpose():
    sections = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", streampca("run", "--help").stdout, re.M))
    assert "--series" in sections["Times, keys and series"]
    assert "--episodes" in sections["Alarms and episodes"]
    assert re.findall(r"--[\w-]+", sections["Options"]) == ["--config", "--help"]
