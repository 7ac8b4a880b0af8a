"""What the report holds, against pandas and scikit-learn. `test_report_page` looks at it."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from streampca import DataError, Monitor, SettingError, StreamingKernelPCA, StreamingPCA
from streampca.cli.fitting import Fitting
from streampca.observe import report
from streampca.pipeline.settings import Settings
from tests.commands import streampca
from tests.oracle import correlated
from tests.pipeline.driving import interleaved, readings


def data_of(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


def fitted(path, color=None, **settings):
    out = path.with_suffix(".html")
    with Fitting([str(path)], Settings(**settings), None, str(out), color) as fitting:
        fitting.run()
    return data_of(out.read_text())


@pytest.fixture(autouse=True)
def _no_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def table(count, width=4):
    return pd.DataFrame(correlated(count, width)).add_prefix("s")


@pytest.mark.parametrize("k", [1, 2])
def test_components_past_k_are_real_ones(k):
    X = datasets.load_iris().data
    (chapter,) = data_of(report(StreamingPCA(k).fit(X), X).html)["chapters"]
    peer = PCA().fit(X)
    assert chapter["model"]["k"] == k
    assert chapter["model"]["ratios"] == pytest.approx(peer.explained_variance_ratio_)
    assert np.abs(chapter["scores"]) == pytest.approx(np.abs(peer.transform(X).T), abs=1e-3)


def test_each_component_lists_its_own_strongest_features():
    frame = datasets.load_breast_cancer(as_frame=True).data
    model = data_of(report(Monitor().fit(frame), frame).html)["chapters"][0]["model"]
    peer = PCA(5).fit((frame - frame.mean()) / frame.std())
    for leading, axis in zip(model["leading"], peer.components_, strict=False):
        strongest = frame.columns[np.argsort(-np.abs(axis))[:10]]
        assert [model["features"][j] for j in leading[:10]] == list(strongest)


def test_the_few_columns_that_matter_are_found_among_a_thousand():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 1000))
    X[:, 700:706] += 5 * random.normal(size=(300, 1))
    model = data_of(report(StreamingPCA(3).fit(X), X).html)["chapters"][0]["model"]
    named = {model["features"][j] for j in model["leading"][0][:6]}
    assert named == {f"x{column}" for column in range(700, 706)}


def test_a_kernel_model_has_no_loadings():
    X = correlated(200, 3)
    model = data_of(report(StreamingKernelPCA(3).fit(X), X).html)["chapters"][0]["model"]
    assert "kernel model" in model["kernel"]
    assert "loadings" not in model


def test_an_unusual_row_has_its_time_line_and_blame_despite_rejects(tmp_path):
    frame = table(9000).astype(object)
    frame.loc[7000, "s1"] += 4
    clean = frame.drop(range(100, 150)).astype(float)
    frame.loc[100:149, "s2"] = "broken"
    frame.insert(0, "time", pd.date_range("2026-03-01", periods=9000, freq="min"))
    frame.to_csv(tmp_path / "in.csv", index=False)
    (chapter,) = fitted(tmp_path / "in.csv")["chapters"]
    worst = int(np.argmax(chapter["anomaly"]))
    assert chapter["places"][worst] == "line 7,002"
    assert chapter["times"][worst] == f"{frame.time[7000]} UTC"
    assert worst in chapter["peaks"]
    column, value, expected = chapter["readings"][worst][0]
    assert (chapter["features"][str(column)][0], value) == ("s1", pytest.approx(clean.s1[7000]))
    others = clean.drop(columns="s1")
    peer = LinearRegression().fit(others, clean.s1).predict(others.loc[[7000]])
    assert expected == pytest.approx(peer[0])


def test_one_wild_reading_does_not_set_what_is_expected_of_the_others():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 1)) + random.normal(size=(500, 6)) / 10
    wild = X[:1] + [50, 0, 0, 0, 0, 0]
    (shown,) = data_of(report(Monitor().fit(X), wild).html)["chapters"][0]["readings"]
    assert shown[0][0] == 0
    assert [expected for _, _, expected in shown] == pytest.approx([X[0].mean()] * 5, abs=0.3)


def test_a_sample_says_so_and_keeps_the_alarms_and_a_rare_class():
    frame = table(47_000)
    kinds = np.where(np.arange(47_000) % 9000 == 7, "rare", "usual")
    monitor = Monitor().fit(frame)
    alarms = np.flatnonzero(monitor.score(frame).alarm)
    (chapter,) = data_of(report(monitor, frame, color=kinds).html)["chapters"]
    drawn = [chapter["x"][row] for row in chapter["drawn"]]
    assert len(drawn) == 3000
    assert {*alarms, *np.flatnonzero(kinds == "rare")} <= set(drawn)
    assert np.histogram(drawn, 5)[0] == pytest.approx(600, rel=0.15)
    assert f"3,000 of the 47,000 rows, which keeps all {len(alarms)} alarms" in str(
        chapter["notes"]
    )
    assert chapter["color"]["classes"] == [["rare", 6], ["usual", 46_994]]


def test_what_was_left_out_has_its_reason_and_an_ignored_column_stays_out(tmp_path):
    frame = table(300).assign(fixed=7, token=[f"secret{n}" for n in range(300)], site="x")
    frame.loc[5:7, "s0"] = np.nan
    frame["s1"] = frame.s1.astype(object).mask(frame.index.isin([20, 30]), "oops")
    frame.to_csv(tmp_path / "in.csv", index=False)
    view = fitted(tmp_path / "in.csv", ignore=("token",))
    aside = {group["title"]: dict(group["lines"]) for group in view["aside"]}
    assert re.match("first at line 22: .*'s1'.*'oops'", aside["Rejected records"]["2 records"])
    assert aside["Missing values"]["s0"].startswith("3 values empty")
    assert aside["Columns passed over"] == {"token": "ignored", "site": "not numbers"}
    assert aside["Constant columns"]["fixed"].startswith("always 7")
    assert "secret" not in json.dumps(view)


COUNT = 1000
DAYS = pd.date_range("2020-01-01", periods=COUNT)
COLORS = {
    "holes": ([f"{n}.5" if n % 9 else "NA" for n in range(COUNT)], "number"),
    "commas": ([f"{n},5" if n % 9 else "" for n in range(COUNT)], "number"),
    "dates": (DAYS.strftime("%Y-%m-%d"), "date"),
    "many": ([f"shop {n % 500}" for n in range(COUNT)], "class"),
}


@pytest.mark.parametrize("name", COLORS)
def test_colours_are_read_as_they_were_meant(tmp_path, name):
    cells, kind = COLORS[name]
    decimal = "," if name == "commas" else "."
    table(COUNT).assign(shade=cells).to_csv(
        tmp_path / "in.csv", index=False, sep=";", decimal=decimal
    )
    color = fitted(tmp_path / "in.csv", "shade")["chapters"][0]["color"]
    assert color["kind"] == kind
    if kind == "class":
        assert [color["classes"][index] for index in color["values"]] == [[c, 2] for c in cells]
    elif kind == "date":
        assert color["values"] == [day.timestamp() for day in DAYS]
    else:
        assert color["values"] == [n + 0.5 if n % 9 else None for n in range(COUNT)]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_nested_field_colours(tmp_path, suffix):
    sites = ["north", "south", None] * 100
    records = [
        {"a": a, "b": b, "meta": {"site": site, "c": c}}
        for (a, b, c), site in zip(correlated(300, 3).tolist(), sites, strict=True)
    ]
    frame = pl.DataFrame(records)
    (frame.write_ndjson if suffix == "jsonl" else frame.write_parquet)(tmp_path / f"in.{suffix}")
    color = fitted(tmp_path / f"in.{suffix}", "meta.site")["chapters"][0]["color"]
    assert color["classes"] == [["north", 100], ["south", 100]]
    assert color["values"] == [0, 1, None] * 100


def test_a_backtest_puts_each_keys_episodes_and_labels_on_the_time_line(tmp_path):
    broken = readings(1500, seed=1, host="bad", fault=0)
    for record in broken[1200:1240]:
        record.update(a=record["a"] + 5, fault=1)
    records = interleaved(readings(1500, host="good", fault=0), broken)
    pd.DataFrame(records).to_csv(tmp_path / "in.csv", index=False)
    flags = "--key", "host", "--label", "fault", "--report", tmp_path / "out.html"
    streampca("backtest", tmp_path / "in.csv", *flags)
    view = data_of((tmp_path / "out.html").read_text())
    assert [chapter["key"] for chapter in view["chapters"]] == ["bad", "good"]
    span = {"key": "bad", "from": broken[1200]["ts"], "to": broken[1239]["ts"]}
    assert view["replay"]["incidents"] == [span]
    (episode,) = (e for e in view["replay"]["episodes"] if e["from"] <= span["from"] < e["to"])
    assert episode["key"] == "bad"
    assert episode["readings"][0]["name"] in "ab"
    assert ["Incidents found", "1 of 1"] in [fact[:2] for fact in view["facts"]]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_names_colours_and_times(kind, tmp_path):
    columns = {name: list(values) for name, values in table(60).items()}
    extra = {"city": [f"city {n}" for n in range(60)], "odd": [n % 2 for n in range(60)]}
    frame = kind(columns | extra | {"when": DAYS[:60].to_pydatetime().tolist()})
    monitor = Monitor().fit(kind(columns))
    before = monitor.score(kind(columns)).anomaly
    made = report(monitor, frame, color="odd", times="when")
    made.save(tmp_path / "out.html")
    (chapter,) = data_of((tmp_path / "out.html").read_text())["chapters"]
    assert chapter["names"] == extra["city"]
    assert chapter["color"]["values"] == extra["odd"]
    assert chapter["times"][1] == "2020-01-02 00:00:00 UTC"
    assert chapter["anomaly"] == pytest.approx(before)
    assert (monitor.score(kind(columns)).anomaly == before).all()


def test_mistakes_from_python_are_named():
    X = correlated(50, 3)
    model = StreamingPCA().fit(X)
    with pytest.raises(SettingError, match="color names 'kind'"):
        report(model, X, color="kind")
    with pytest.raises(DataError, match="color has 2 values, for 50 rows"):
        report(model, X, color=[1, 2])
    with pytest.raises(SettingError, match="not PCA"):
        report(PCA().fit(X), X)
