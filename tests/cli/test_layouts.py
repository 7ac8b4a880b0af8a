"""One table, as loggers, spreadsheets and data lakes leave it, gives one model."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

from streampca import StreamingPCA
from tests.commands import json_lines, streampca

ROWS = np.random.default_rng(0).normal([10, 20, 30, 40, 50, 60], 1, (100, 6)).round(3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(pattern, rows=ROWS):
    """The pattern for each row, with the readings by position and the row's number as `n`."""
    return "".join(pattern.format(*row, n=n) + "\n" for n, row in enumerate(rows))


def written(*texts, encoding="utf-8"):
    for index, text in enumerate(texts):
        Path(f"in{index}").write_text(text, encoding)
    return [f"in{index}" for index in range(len(texts))]


def assert_fits(paths, names, rows, rejected=0):
    """Each of the files must hold these rows under these names."""
    done = streampca("fit", *paths, "--json", "--save", "m")
    summary = json.loads(done.stdout)
    assert summary["features"] == list(names)
    assert (summary["n_samples"], summary["rejected"]) == (len(rows) * len(paths), rejected)
    assert_allclose(StreamingPCA.load("m").mean_, rows.mean(axis=0))
    return done


def test_what_lies_above_the_header_is_no_data():
    summary = ",MEAN:,10.0,20.0,30.1\n,DEVIATION:,1.0,1.1,0.9\n"
    table = "Date,Time,a,b,c\n" + lines("2021-02-03,18:00,{},{},{}")
    paths = written(
        f"Line 4 export\n{summary}\n{table}",
        f"Line 4 export,,,,\n{summary},,,,\n{table}",
        summary + table,
        summary.replace(":", "") + table,
        f"9.5,19.5,29.5\n\na,b,c\n{lines('{},{},{}')}",
        f"Operator,Shift,Line\nAnn,late,north\n\na,b,c\n{lines('{},{},{}')}",
    )
    assert_fits(paths, "abc", ROWS[:, :3])


def test_a_bad_row_is_not_taken_for_a_header():
    table = lines("step,{},{},{}")
    stray = (
        lines("step,{},{},{}", ROWS[:30]) + "\nx,foo,bar,baz\n" + lines("step,{},{},{}", ROWS[30:])
    )
    paths = written(table, stray, "step,1,oops,3\n" + table)
    assert_fits(paths, ["x1", "x2", "x3"], ROWS[:, :3], rejected=2)


def test_summaries_at_either_end_of_the_rows_are_set_aside():
    summary = "Min,7,17\nMax,13,23\nStd. dev.,1,1\n"
    table = lines("part,{},{}")
    paths = written(f"name,a,b\n{table}\n{summary}", f"name,a,b\nMean:,10,20\n{table}")
    assert_fits(paths, "ab", ROWS[:, :2], rejected=4)


@pytest.mark.parametrize("sensors", [3, 5, 6])
def test_a_loggers_own_line_units_and_methods(sensors):
    names = list("abcdef"[:sensors])
    head = [
        ["TOA5", "North", "CR1000", "E4711", "CR1000.Std.32", "CPU:met.CR1", "Sig", "Hourly"],
        ["TIMESTAMP", "RECORD", *names],
        ["TS", "RN", *["Deg C", "%", "hPa", "m/s", "mm", "V"][:sensors]],
        ["", "", *["Avg"] * sensors],
    ]
    text = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in head)
    text += lines('"2021-02-03 18:00:00",{n}' + ",{}" * sensors)
    assert_fits(written(text), names, ROWS[:, :sensors], rejected=2)


def test_a_last_name_may_have_no_cells_under_it():
    table = "time,a,b,c,Comment\n" + lines("{n},{},{},{}")
    commented = table.replace("\n51,", ",valve shut\n51,")
    assert_fits(written(table, commented), "abc", ROWS[:, :3])


def test_wavelengths_are_a_header():
    rows = ROWS[:, :3] / [10, 20, 30]
    done = assert_fits(
        written("400,450,500\n" + lines("{},{},{}", rows)), ["400", "450", "500"], rows
    )
    assert "--no-header" in done.stderr


def test_a_column_may_keep_one_unit():
    table = "a,b,c\n" + lines("{} \u00b0C,{}%,{} ms")
    commas = table.replace(",", ";").replace(".", ",")
    paths = written(table, commas, table + "10 \u00b0C,20%,1.5 s\n")
    done = assert_fits(paths, "abc", ROWS[:, :3], rejected=1)
    assert "'1.5 s' is not a number" in done.stderr


def test_a_windows_code_page():
    names = ["Temp\u00e9rature \u00b0C", "Prix \u20ac"]
    text = ";".join(names) + "\n" + lines("{};{}")
    assert_fits(written(text, encoding="cp1252"), names, ROWS[:, :2])


def test_a_workbook_keeps_every_digit_and_its_rows_numbers():
    rows = ROWS[:, :2] * [1, 1e-12]
    with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet().write("A1", "Notes")
        sheet = book.add_worksheet()
        sheet.write("B2", "Line 4; export")
        sheet.write_row("B4", ["day", "a", "b", "part"])
        for index, row in enumerate([*rows, [1, "oops"]]):
            sheet.write_row(4 + index, 1, [pd.Timestamp(2021, 2, 3), *row, "x"])
    done = assert_fits(["in.xlsx"], "ab", rows, rejected=1)
    assert json_lines(done.stderr)[0]["at"] == 105
    Path("in.xlsx").write_bytes(Path("in.xlsx").read_bytes()[:900])
    assert "damaged, or not a workbook" in streampca("fit", "in.xlsx", status=1).stderr


def test_json_lines_may_begin_in_the_middle_of_a_record():
    text = lines('{{"a": {}, "b": {}}}')
    paths = written(*(f"{cut}\n{text}" for cut in ('12.5, "b": 3.1}', "}", '[1, 2], "b": 3}')))
    assert_fits(paths, "ab", ROWS[:, :2], rejected=3)


def test_parquet_without_a_suffix_with_wide_decimals_and_a_late_vector():
    rows = np.tile(ROWS[:, :4], (4, 1))
    decimals = [[Decimal(str(value)) for value in column] for column in rows.T]
    table = {
        "a": pa.array(decimals[0], pa.decimal256(50, 3)),
        "m": pa.array([{"b": b} for b in decimals[1]], pa.struct({"b": pa.decimal256(20, 3)})),
        "v": [None] * 200 + rows[200:, 2:].tolist(),
    }
    pq.write_table(pa.table(table), "export")
    assert_fits(["export"], ["a", "m.b", "v[0]", "v[1]"], rows)


def test_a_partitioned_parquet_folder():
    days = np.arange(100) // 9
    pd.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1], "day": days}).to_parquet(
        "lake", partition_cols=["day"]
    )
    Path("lake/_SUCCESS").touch()
    assert_fits(["lake"], "ab", ROWS[:, :2])
    streampca("fit", "lake", "--scores", "out.parquet")
    assert pd.read_parquet("out.parquet")["day"].tolist() == list(map(str, days))
