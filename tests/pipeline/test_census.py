"""The census says which fields are clocks, and keeps each field's values in order."""

import json
from datetime import datetime

import pytest

from streampca.pipeline.census import Field, objections
from streampca.pipeline.documents import census


def of(records):
    return census([json.dumps(record).encode() for record in records], set())


@pytest.mark.parametrize(
    ("name", "value", "clock"),
    [
        ("seen", "2027-01-01T16:23:00.5+01:00", "iso"),
        ("seen", "2027-01-01 16:23", "iso"),
        ("date", "01/02/2027", None),
        ("ts", 1.8e9, "s"),
        ("source.ts_ms", 1.8e12, "ms"),
        ("createdAt", "1800000000000000", "us"),
        ("@timestamp", 1.8e18, "ns"),
        ("bytes", 1.8e9, None),
        ("wait_time_ns", 1.8e9, None),
        ("time", 12.5, None),
    ],
)
def test_clocks(name, value, clock):
    assert of([{name: value}])[name].clock == clock


def test_a_timestamp_column_is_a_clock():
    assert Field("seen", others={0: datetime(2027, 1, 1)}).clock == "timestamp"


def test_values_keep_their_order_and_their_records():
    found = of([{"a": 3}, {"a": None}, {"a": "x"}, {"a": 1}, {"a": 2}])["a"]
    assert (found.numbers.tolist(), found.places.tolist()) == ([3, 1, 2], [0, 3, 4])
    assert (found.others, found.steps.tolist()) == ({2: "x"}, [1])


def test_wide_records_tell_a_stray_from_a_late_field():
    records = [{"v": [0.123456789] * 500, "n": row} for row in range(2000)]
    for row in (1, 2, 3, 4, 5, 6, 900):
        records[row]["stray"] = 1.5
    for record in records[1500:]:
        record["late"] = {"a": 1.5}
    assert set(objections(of(records))) == {"n", "stray"}
