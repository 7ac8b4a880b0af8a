"""Records are (time, series, fields), and rows are (time, {column: (value, read at)})."""

import json
from itertools import pairwise
from math import inf, nan

import msgspec
import numpy as np
import pandas as pd
import pytest

from streampca.pipeline import pivot, series
from streampca.pipeline.batch import Batch, Inputs, Reject
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.labels import Labels
from streampca.pipeline.schema import Schema
from streampca.pipeline.series import Assembler, AssemblerState

T0 = 1_800_000_000.0
YEAR_2099 = 4_070_908_800.0
INPUTS = Inputs(Schema(), RecordFields(0), lambda place: b"", np.empty(0))


def batch_of(records, first=0):
    names = tuple(dict.fromkeys(name for *_, fields in records for name in fields))
    rows = np.array([[fields.get(n, nan) for n in names] for *_, fields in records], float)
    places = np.arange(first, first + len(records))
    times = np.array([record[0] for record in records])
    return Batch(rows, names, INPUTS, places, times, series=Labels.of([r[1] for r in records]))


def rows_of(batch):
    assert batch.complete == (not np.isnan(batch.rows).any())
    assert (np.isnan(batch.rows) == np.isnan(batch.read_at)).all()
    return [
        (time, {n: (v, at) for n, v, at in zip(batch.names, row, read, strict=True) if v == v})
        for time, row, read in zip(batch.times, batch.rows, batch.read_at, strict=True)
    ]


def stored(value):
    if isinstance(value, dict):
        return {key: stored(part) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        assert value.dtype == np.float64
        return value
    return json.loads(json.dumps(value, allow_nan=False))


def assemble(records, every=None, rng=None):
    """Rows, rejects and the count of skipped. With `rng`, batches are cut and state is restored."""
    cuts = rng.integers(0, len(records), rng.choice([3, 30, 300])) if rng else []
    assembler = Assembler(every, "value")
    batches = []
    for start, stop in pairwise(sorted({0, *cuts, len(records)})):
        batches.append(assembler.step(batch_of(records[start:stop], start)))
        if rng and rng.random() < 0.3:
            state = msgspec.convert(stored(assembler.state()), AssemblerState)
            assembler = Assembler(every, "value")
            assembler.restore(state)
    batches.append(assembler.finish(INPUTS))
    rows = [row for batch in batches for row in rows_of(batch)]
    return rows, dict(r for b in batches for r in b.rejects), sum(b.skipped for b in batches)


def polls(numbers, names="abc", every=10, start=T0):
    return [(start + every * k, name, {"value": k}) for k in numbers for name in names]


def started(names="abc"):
    assembler = Assembler(10, "value")
    assembler.step(batch_of(polls(range(20), names)))
    return assembler


@pytest.mark.parametrize("seed", range(12))
def test_rows_are_those_of_a_pandas_pivot_in_any_order_and_through_any_cuts(seed):
    rng = np.random.default_rng(seed)
    records = [
        (T0 + 10 * k + rng.uniform(0, 9.9), name, {field: rng.normal()})
        for k in [*range(40), *range(41, 70)]
        for name, field in [("mem", "used"), ("mem", "free"), ("flow", "value")]
        for _ in range(0 if k % 5 == 3 and name == "flow" else 3)
    ]
    records.sort(key=lambda record: record[0] + rng.uniform(0, 19))
    table = pd.DataFrame(
        [(t, f"{s}.{f}".removesuffix(".value"), v) for t, s, x in records for f, v in x.items()],
        columns=["at", "name", "value"],
    ).sort_values("at")
    table["row"] = table["at"] // 10 * 10
    wide = table.pivot_table(["value", "at"], "row", "name", aggfunc="last").ffill()
    expected = [
        (time, {name: (row["value", name], row["at", name]) for name in wide["at"]})
        for time, row in wide.iterrows()
    ]
    assert assemble(records, 10, rng) == (expected, {}, 0)


@pytest.mark.parametrize("seed", range(40))
def test_a_disorderly_stream_gives_one_result_however_it_is_cut(seed, monkeypatch):
    monkeypatch.setattr(pivot, "MAX_COLUMNS", 9)
    monkeypatch.setattr(series, "MAX_ROWS_AHEAD", 4)
    rng = np.random.default_rng(seed)
    now = T0
    records = []
    for k in range(150):
        now += rng.choice([10, 70, -500, 2e5, 1e8], p=[0.9, 0.04, 0.02, 0.03, 0.01])
        for name in ["a", "b", f"c{k // 20}", "slow", None]:
            if rng.random() < {"slow": 0.2, None: 0.02}.get(name, 0.9):
                odd = [0, -30, 30, rng.uniform(50, 5000), -now, 2e9, nan]
                time = now + rng.uniform(-2, 2) + rng.choice(odd, p=[0.82] + [0.03] * 6)
                fields = rng.permutation(["value", "x"])[: rng.choice(3, p=[0.02, 0.6, 0.38])]
                values = {str(field): rng.normal() for field in fields}
                records.append((time, name, values or {"value": nan}))
    every = [10, None][seed % 2]
    whole = assemble(records, every)
    assert whole[0]
    assert assemble(records, every, rng) == whole
    rejected = {records[place][0] for place in whole[1]}
    assert not rejected & {at for _, row in whole[0] for _, at in row.values()}


@pytest.mark.parametrize("every", [0.1, 1, 7, 10, 60, 900, 86400])
@pytest.mark.parametrize("jitter", [0, 0.02, 0.3])
def test_each_poll_is_one_whole_row(every, jitter):
    rng = np.random.default_rng(0)
    start = T0 // every * every
    jitter = min(jitter, 0.02) if every == 7 else jitter  # No round duration is near to 7.
    records = polls(range(100), "abcde", every, start)
    records = [(t + every * rng.uniform(-jitter, jitter), *rest) for t, *rest in records]
    rows, rejects, _ = assemble(records)
    assert [[value for value, _ in row.values()] for _, row in rows] == [
        [k] * 5 for k in range(100)
    ]
    assert np.diff([time for time, _ in rows]) == pytest.approx(every, abs=1e-5)
    assert not rejects


def test_a_value_is_held_for_as_long_as_its_own_history_suggests():
    records = (
        polls(range(200), "ab") + polls(range(50), ["fast"]) + polls(range(0, 91, 30), ["slow"])
    )
    rows, *_ = assemble(sorted(records, key=lambda record: record[0]))
    assert [k for k, (_, row) in enumerate(rows) if "fast" in row] == list(range(49 + 3 + 1))
    assert [k for k, (_, row) in enumerate(rows) if "slow" in row] == list(range(90 + 61 + 1))
    assert rows[100][1]["slow"] == (90, T0 + 900)


def test_series_that_report_only_changes_set_no_cadence_and_leave_few_holes():
    rng = np.random.default_rng(0)
    changes = [record for record in polls(range(1500), "cdefg") if rng.random() < 0.05]
    rows, rejects, _ = assemble(sorted(polls(range(1500), "ab") + changes, key=lambda r: r[0]))
    assert (len(rows), rejects) == (1500, {})
    assert sum(7 - len(row) for _, row in rows[200:]) < 0.02 * 5 * 1300


def test_a_silence_of_the_whole_key_neither_holds_values_nor_lengthens_their_life():
    records = polls(range(20)) + polls([500], "a") + polls([501]) + polls(range(502, 520), "a")
    rows, rejects, _ = assemble(records)
    assert [len(row) for _, row in rows[20:]] == [1] + [3] * 6 + [1] * 13  # The gap was two rows.
    assert not rejects


@pytest.mark.parametrize("stamp", [0.0, YEAR_2099])
@pytest.mark.parametrize("place", [0, 1, 20, 60, 90])
def test_a_wild_stamp_changes_no_row(stamp, place):
    records = polls(range(30))
    rows, rejects, skipped = assemble(
        [*records[:place], (stamp, "a", {"value": 9}), *records[place:]]
    )
    assert rows == assemble(records)[0]
    assert (rejects, skipped) == (({}, 1) if place < 2 else ({place: series.WILD}, 0))


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize(("jump", "lost"), [(3600, 0), (1e9, 2), (-3600, 2), (-1e9, 2)])
def test_a_clock_that_jumps_is_followed(names, jump, lost):
    records = polls(range(30), names) + polls(range(30, 60), names, start=T0 + jump)
    rows, rejects, _ = assemble(records)
    assert [row["a"][0] for _, row in rows] == [*range(30), *range(30 + lost, 60)]
    assert len(rejects) == lost * len(names)


def test_an_export_sorted_by_series_is_told_to_sort_by_time():
    rows, rejects, _ = assemble(sorted(polls(range(50)), key=lambda record: record[1]))
    assert len(rows) == 50
    assert len(rejects) == 2 * 47
    assert all("sort it by time" in reason for reason in rejects.values())


def test_bad_records_are_rejected_beside_those_of_earlier_stages():
    batch = batch_of(
        [(nan, "a", {"x": 1}), (T0, None, {"x": 1}), (T0, "a", {}), (T0, "a", {"x": 1})]
    )
    result = started().step(batch.without({3: "earlier"}))
    reasons = [series.NO_TIME, series.NO_SERIES, "earlier"]
    assert result.rejects == tuple(map(Reject, [0, 1, 3], reasons))
    assert result.skipped == 1


def test_limits_refuse_only_what_is_past_them():
    names = [f"s{i}" for i in range(pivot.MAX_COLUMNS + 1)]
    rows, rejects, _ = assemble(polls([0], names), 10)
    assert (len(rows[0][1]), rejects) == (pivot.MAX_COLUMNS, {pivot.MAX_COLUMNS: series.TOO_WIDE})
    records = polls(range(20), "a")
    for k in range(20, 1030):
        records += polls([k], "a") + polls([k + 5000], "b")
    assert list(assemble(records)[1].values()) == [series.TOO_EARLY] * 10


def test_silence_closes_the_open_rows_but_not_one_that_is_far_ahead():
    assert Assembler(10, None).patience == inf
    assembler = started()
    assembler.step(batch_of(polls([1000], "a")))
    assert assembler.patience == 30
    assert not len(assembler.wait(29, INPUTS))
    assert list(assembler.wait(30, INPUTS).times - T0) == [170, 180, 190]
    assert assembler.patience > 9000
    assert not assembler.step(batch_of(polls([20]))).rejects


def test_silence_releases_the_first_records():
    assembler = Assembler(None, "value")
    assert not len(assembler.step(batch_of(polls(range(4)))))
    assert len(assembler.wait(assembler.patience, INPUTS)) == 4
    assert (assembler.every, assembler.patience) == (10, inf)


def test_settling_waits_for_a_series_that_is_due():
    assembler = started()
    first = assembler.settle(INPUTS)
    assert len(first) == 3
    assembler.step(batch_of(polls([20], "ab")))
    assert not len(assembler.settle(INPUTS))
    assembler.step(batch_of(polls([20], "c")))
    last = assembler.settle(INPUTS)
    assert last.rows.tolist() == [[20, 20, 20]]
    assert last.names is first.names


def test_settling_waits_for_the_later_readings_of_an_interval():
    assembler = Assembler(60, "value")
    values = []
    for k in range(60):
        assert not assembler.step(batch_of(polls([k]))).rejects
        values += [row["a"][0] for _, row in rows_of(assembler.settle(INPUTS))]
    assert set(values) <= set(range(5, 60, 6))
    assert values[-1] == 53


def test_state_stays_flat_over_a_month_of_series_that_come_and_go():
    assembler = Assembler(None, "value")
    sizes = []
    for day in range(30):
        steps = range(1440 * day, 1440 * (day + 1))
        records = [(T0 + 60 * k, n, {"value": k}) for k in steps for n in ["a", f"pod{k // 360}"]]
        assert not assembler.step(batch_of(records)).rejects
        state = assembler.state()["pivot"]
        sizes.append(state["open"].size + state["history"].size)
    assert max(sizes) == max(sizes[:3])


def test_a_reading_with_no_value_ends_the_holding_of_the_one_before():
    records = polls(range(20)) + polls(range(20, 23), "ab") + polls([23])
    records.insert(60, (T0 + 200, "c", {"value": nan}))
    rows, rejects, skipped = assemble(records)
    assert ["c" in row for _, row in rows[19:]] == [True, False, False, False, True]
    assert (rejects, skipped) == ({}, 0)
