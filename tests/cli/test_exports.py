"""However a historian writes the same readings, a backtest finds the same fault."""

import json
from functools import cache
from threading import Event

import numpy as np
import pandas as pd
import pytest

from streampca.core.errors import DataError
from streampca.files import order, sources
from streampca.pipeline import dates
from streampca.pipeline.census import Field
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.times import seconds_of, since_midnight
from tests.commands import json_lines, streampca

ROWS = 700
FAULT = 600
TAGS = ["flow", "heat", "level"]


@cache
def wide():
    random = np.random.default_rng(3)
    values = random.normal(size=(ROWS, 1)) + 0.1 * random.normal(size=(ROWS, 3)) + [50, 20, 5]
    values[FAULT:, 1] += 4
    frame = pd.DataFrame(values.round(4), columns=TAGS)
    frame.insert(0, "Timestamp", pd.date_range("2027-01-04 20:00", periods=ROWS, freq="1min"))
    return frame


def long():
    melted = wide().melt("Timestamp", var_name="Tag", value_name="Value")
    return melted.sort_values(["Timestamp", "Tag"], ignore_index=True)


def written(folder, frames, **options):
    paths = [folder / f"{number}.csv" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        frame.to_csv(path, index=False, **options)
    return paths


def finds_the_fault(paths, *flags, name="heat"):
    done = streampca("backtest", *paths, "--json", *flags)
    facts = json.loads(done.stdout)
    (episode,) = (each for each in facts["episodes"] if each["kind"] == "anomaly")
    assert facts["rows"] == ROWS
    assert (episode["row"], episode["start"]) == (FAULT, "2027-01-05T06:00:00Z")
    assert episode["features"][0]["name"] == name
    return done


def split_date():
    stamps = wide().Timestamp.dt
    columns = {"Date": stamps.strftime("%Y-%m-%d"), "Time": stamps.strftime("%I:%M:%S %p")}
    return [wide().drop(columns="Timestamp").assign(**columns)]


def serial_dates():
    days = (wide().Timestamp - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    return [wide().assign(Timestamp=days.round(7))]


def status_words():
    frame = wide().astype({"flow": object})
    frame.loc[[0, 300, 301], "flow"] = ["Pt Created", "I/O Timeout", "Bad Input"]
    return [frame]


WIDE = {
    "newest first": lambda: [wide()[::-1]],
    "files out of order": lambda: [wide()[400:], wide()[:400]],
    "date and time apart": split_date,
    "serial dates": serial_dates,
    "month first": lambda: [
        wide().assign(Timestamp=wide().Timestamp.dt.strftime("%m/%d/%y %H:%M"))
    ],
    "status words": status_words,
}
LONG = {
    "by tag": lambda: [long().sort_values(["Tag", "Timestamp"])],
    "newest first": lambda: [long()[::-1]],
    "a file for each tag": lambda: [part for _, part in long().groupby("Tag")],
    "two values and three qualities": lambda: [
        long().assign(vValue=long().Value, Quality=0, QualityDetail=192, OPCQuality=192)
    ],
}


@pytest.mark.parametrize("layout", WIDE)
def test_wide_exports(tmp_path, layout):
    finds_the_fault(written(tmp_path, WIDE[layout]()))


@pytest.mark.parametrize("layout", LONG)
def test_long_exports(tmp_path, layout):
    finds_the_fault(written(tmp_path, LONG[layout]()), "--series", "Tag")


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 24)])
def test_a_reading_of_bad_quality_is_a_hole_as_a_blank_one_is(tmp_path, good, bad):
    places = [900, 903, 906]
    marked = long().assign(Quality=good)
    marked.loc[places, ["Value", "Quality"]] = [0, bad]
    blank = long()
    blank.loc[places, "Value"] = None
    paths = written(tmp_path, [marked, blank])
    first, second = (streampca("backtest", path, "--series", "Tag", "--json") for path in paths)
    assert first.stdout == second.stdout
    assert [episode["row"] for episode in json.loads(first.stdout)["episodes"]] == [FAULT]
    assert "0 rejected, 0 skipped, 3 holes" in streampca("run", paths[0], "--series", "Tag").stderr


def test_annotated_csv_of_influxdb(tmp_path):
    lines = ["#group,false,false,false,false,true", "#datatype,string,long,dateTime,double,string"]
    lines += ["#default,_result,,,,", ",result,table,_time,_value,_field"]
    for table, tag in enumerate(TAGS):
        pairs = zip(wide().Timestamp, wide()[tag], strict=True)
        lines += [f",,{table},{time:%Y-%m-%dT%H:%M:%SZ},{value},{tag}" for time, value in pairs]
    path = tmp_path / "query.csv"
    path.write_text("\n".join(lines))
    assert "--series _field" in streampca("backtest", path, status=2).stderr
    finds_the_fault([path], "--series", "_field")


def test_numbered_tags_with_a_column_for_each_type(tmp_path):
    frame = long()
    is_whole = frame.Tag == "level"
    columns = {
        "tagid": frame.Tag.factorize()[0] + 7,
        "intvalue": (100 * frame.Value).round().where(is_whole),
        "floatvalue": frame.Value.where(~is_whole),
        "dataintegrity": 192,
        "t_stamp": frame.Timestamp.astype("datetime64[ms]").astype("int64"),
    }
    paths = written(tmp_path, [pd.DataFrame(columns)])
    assert "--series tagid" in streampca("backtest", *paths, status=2).stderr
    finds_the_fault(paths, "--series", "tagid", name="8.floatvalue")


def test_a_second_tag_after_the_first_records_is_not_one_column(tmp_path):
    paths = written(tmp_path, LONG["a file for each tag"]())
    assert "--series Tag" in streampca("fit", *paths, status=2).stderr
    streampca("fit", paths[0])


def test_sorting_keeps_labels_keys_and_rejects(tmp_path):
    labelled = wide().assign(incident=(np.arange(ROWS) >= FAULT).astype(int))
    frame = pd.concat([labelled.assign(pump=pump) for pump in "ab"]).astype({"flow": object})
    frame.iloc[5, 1] = "oops"
    results = []
    for ordered in (frame, frame.sort_values("Timestamp", kind="stable")):
        paths = written(tmp_path, [ordered])
        done = streampca("backtest", *paths, "--key", "pump", "--label", "incident", "--json")
        assert "oops" in json_lines(done.stderr)[0]["record"]
        facts = json.loads(done.stdout)
        assert facts["found"] == facts["incidents"] == 2
        results.append([(each["episode"], each["start"]) for each in facts["episodes"]])
    assert results[0] == results[1]


def test_too_much_to_sort_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "MAX_SORTED_BYTES", 1000)
    paths = list(map(str, written(tmp_path, LONG["by tag"]())))
    with pytest.raises(DataError, match="sort them by time"):
        list(sources.read(paths, Selection(Settings(series=("Tag",))), Event()))


def test_run_says_that_the_newest_record_comes_first(tmp_path):
    assert "newest record" in streampca("run", *written(tmp_path, [wide()[::-1]])).stderr


def test_series_with_ambiguous_dates_stop_at_once(tmp_path):
    paths = written(tmp_path, [long()[:90]], date_format="%m/%d/%Y %H:%M")
    done = streampca("run", *paths, "--series", "Tag", status=2)
    assert "--time-format '%m/%d/%Y %H:%M'" in done.stderr
    assert not json_lines(done.stderr)


def column(name, values):
    return Field(name, np.asarray(values, float), np.arange(len(values)))


def test_lookalikes_stay_what_they_are():
    steps = np.arange(500)
    assert column("phase", steps % 12).objection == ""
    assert column("cycle", steps % 100).objection == "a row counter"
    assert column("quality", steps * 7 % 6 + 3).objection == ""
    assert not column("time", 43_200 + steps / 10).counts_days
    assert column("date", 46_000 + steps).counts_days


def test_times_of_day():
    texts = ["18:30", "18.30.00", "6:30:00 PM", "12:00:01.5 am"]
    assert list(map(since_midnight, texts)) == [66_600, 66_600, 66_600, 1.5]
    assert np.isnan(list(map(since_midnight, ["18.30", "25:00", None]))).all()


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-24 10:00:00 UTC",
        "24.01.2027 10:00:00,000",
        "01/24/2027 12:00:00 +02:00",
        "24/Jan/2027:10:00:00 +0000",
        "1/24/2027, 10:00:00 AM",
    ],
)
def test_zones_and_marks_after_a_date(text):
    (pattern,) = dates.patterns(Field("when", others={0: text}))
    assert seconds_of([text], pattern)[0] == pd.Timestamp("2027-01-24 10:00Z").timestamp()


def test_an_empty_export_is_no_quiet_history(tmp_path):
    (tmp_path / "empty.csv").touch()
    assert "no rows" in streampca("backtest", tmp_path / "empty.csv", status=1).stderr
