"""How known shapes are recognised and opened, and what the first records hint at."""

import json
import random
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca.core.errors import SettingError
from streampca.kafka.codec import RecordDecoder
from streampca.pipeline.batch import Records
from streampca.pipeline.decode import Decoder
from streampca.pipeline.schema import Schema
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from tests.telemetry import (
    START,
    as_line,
    as_lines,
    chunks,
    collectd,
    enveloped,
    event,
    metric,
    readings,
    telegraf,
)

ROWS = readings(60)
EVENTS = [event(row, place) for place, row in enumerate(ROWS)]
METRICS = list(telegraf(30))
LOADS = [[collectd("load", row, place)] for place, row in enumerate(ROWS)]
SHAPES = {
    "telegraf": METRICS,
    "influx": [as_lines(map(as_line, some)) for some in chunks(METRICS, 3)],
    "collectd": LOADS,
    "connect": list(map(enveloped, ROWS)),
    "debezium": EVENTS,
    "connect-debezium": list(map(enveloped, EVENTS)),
    "array": [[row] for row in ROWS],
}


def encoded(records):
    texts = (r if isinstance(r, str | bytes | None) else json.dumps(r) for r in records)
    return [text.encode() if isinstance(text, str) else text for text in texts]


def read(sample, later=None, saved=None, **settings):
    decoder = Decoder(Selection(Settings(**settings), saved))
    decoder.settle(encoded(sample))
    return decoder.decode(encoded(later or sample))


def schema_of(sample, **settings):
    return read(sample, **settings).inputs.schema


def carried(batch):
    return json.loads(msgspec.json.encode(batch.inputs.carried.take(batch.places).as_json()))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_stored_schema_reads_its_shape_on_the_typed_path(shape, monkeypatch):
    first = read(SHAPES[shape])
    assert first.inputs.schema.shape == shape
    stored = msgspec.convert(msgspec.to_builtins(first.inputs.schema), Schema)
    decoder = Decoder(Selection(Settings(), stored))
    decoder.decode(encoded(SHAPES[shape]))
    monkeypatch.delattr(Decoder, "_one_by_one")
    again = decoder.decode(encoded(SHAPES[shape]))
    assert len(again) == 60
    assert_array_equal(again.rows, first.rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_damaged_input_is_a_row_a_reject_or_skipped(shape):
    dice = random.Random(0)
    pieces = [b"", b"\xff", b'"', b"{", b"[", b"null", b"NaN", b"\\ud800", b",", b"\n", b"[" * 2000]
    values = [b"", b"[]", b"{}", b"null", b"5", b'{"metrics": []}', b'{"metrics": [1]}', None]
    for value in encoded(SHAPES[shape]) * 8:
        start = dice.randrange(len(value))
        values.append(value[:start] + dice.choice(pieces) + value[start + dice.randrange(6) :])
    batch = read(SHAPES[shape], values)
    assert len(batch) + len(batch.rejects) + batch.skipped == len(batch.inputs.positions)
    assert set(batch.inputs.positions) == set(range(len(values)))
    assert len(batch) > 0
    assert batch.rejects


@pytest.mark.parametrize(
    "record",
    [
        {"before": 1.5, "after": 2.5, "op": "x", "source": "s"},
        {"payload": {"a": 1.5, "b": 2.5}, "c": 1.5},
        {"name": "n", "fields": {"a": 1.5}, "b": 2.5},
        {"metrics": [1.5, 2.5]},
        [1.5, 2.5],
    ],
)
def test_plain_records_with_similar_names_stay_plain(record):
    assert schema_of([record] * 5).shape is None


# Telegraf


@pytest.mark.parametrize("digits", range(10))
def test_any_timestamp_unit(digits):
    batch = read([m | {"timestamp": m["timestamp"] * 10**digits} for m in METRICS])
    assert_allclose(batch.times, [m["timestamp"] for m in METRICS], rtol=1e-15)


def test_a_timestamp_as_text():
    stamps = (datetime.fromtimestamp(m["timestamp"], UTC).isoformat() for m in METRICS)
    batch = read([m | {"timestamp": stamp} for m, stamp in zip(METRICS, stamps, strict=True)])
    assert batch.times.tolist() == [m["timestamp"] for m in METRICS]


def test_a_series_is_the_name_and_the_other_tags():
    line = rb"disk\ io,path=/my\ data,host=a,core=7 reads=5i,ok=true,ratio=1e-3 1790000000000000000"
    batch = read([line])
    assert batch.series.tolist() == ["disk io.7./my data"]
    assert batch.keys.tolist() == ["a"]
    assert dict(zip(batch.names, batch.rows[0], strict=True)) == {"ratio": 0.001, "reads": 5}


@pytest.mark.parametrize("key", ["device", "tags.device"])
def test_flags_override_what_the_shape_implies(key):
    batch = read(METRICS, key=(key,))
    assert batch.keys.tolist()[:2] == [None, "sda1"]
    assert batch.series.tolist()[:2] == ["mem.web1", "disk.web1"]
    assert read(METRICS, series=("name",)).series.tolist()[:2] == ["mem", "disk"]
    assert read(METRICS, time="none").times is None


def test_one_series_a_host_is_wide_and_a_later_series_stays_apart():
    first = [
        metric("pump", row, START + place, host=f"h{place % 3}", rack=str(place % 3))
        for place, row in enumerate(ROWS)
    ]
    later = [first[0], metric("fan", {"a": 9}, START, host="h0")]
    batch = read(first, later)
    assert batch.series is None
    assert batch.keys.tolist() == ["h0", "h0"]
    assert batch.names == ("a", "b", "c", "fan.a")
    assert_array_equal(batch.rows[1], [np.nan, np.nan, np.nan, 9])


def test_a_slow_source_s_first_metric_does_not_make_it_wide():
    assert read(METRICS[:1], METRICS).series.tolist()[:2] == ["mem", "disk.sda1"]


def test_rare_metrics_count_and_text_alone_is_skipped():
    cores = [metric("cpu", {"idle": c / 7}, START, host="a", cpu=f"cpu{c}") for c in range(64)]
    others = [{"free": 1.5, "name": 2.5}, {"uptime_format": "2 days"}]
    batch = read([*cores, *(metric("system", fields, START, host="a") for fields in others)])
    assert batch.inputs.schema.fields == ("idle", "free", "fields.name")
    assert (len(batch), batch.rejects, batch.skipped) == (65, (), 1)


@pytest.mark.parametrize("is_json", [True, False])
def test_a_reject_holds_one_metric_of_its_message(is_json):
    metrics = [*METRICS[:3], metric("mem", {"used_percent": "oops"}, START, host="web1")]
    parts = list(map(json.dumps if is_json else as_line, metrics))
    message = f'{{"metrics": [{",".join(parts)}]}}' if is_json else "\n".join(parts)
    values = encoded([parts[0], None, message])
    records = Records([0] * 3, [7, 8, 9], [0] * 3, [b"k"] * 3, values, [None] * 3)
    decoder = RecordDecoder(Selection(Settings()), {})
    decoder.settle(records)
    batch = decoder.decode(records)
    (reject,) = batch.rejects
    assert batch.inputs.positions[batch.places].tolist() == [7, 9, 9, 9]
    assert batch.inputs.envelopes.offsets[reject.place] == 9
    assert batch.inputs.envelopes.values[reject.place].decode() == parts[3]
    assert batch.skipped == 1


def test_collectd_with_several_plugins_is_assembled():
    both = [[*load, collectd("memory", {"value": 5}, 0, instance="used")] for load in LOADS]
    batch = read(both)
    assert batch.series.tolist()[:2] == ["load.load", "memory.memory.used"]
    assert batch.names == ("a", "b", "c", "value")
    assert read(LOADS).names == ("values[0]", "values[1]", "values[2]")


# Connect and Debezium


def test_an_event_s_own_fields_never_join():
    later = [e | {"lsn": 5, "shard": 6, "after": e["after"] | {"d": 1.5}} for e in EVENTS]
    batch = read([e | {"before": None} for e in EVENTS], later)
    assert batch.names == ("a", "b", "c", "d")
    assert carried(batch)[0]["event"] == {"shard": 6}


@pytest.mark.parametrize(
    ("column", "stamp", "time"),
    [
        ("read_at", lambda place: START + place, "read_at"),
        ("ts_ms", lambda place: 1000 * (START + place), "after.ts_ms"),
        ("created_at", lambda place: START + place % 5, "source.ts_ms"),
    ],
)
def test_the_time_is_the_row_s_own_if_that_advances(column, stamp, time):
    events = [event(row | {column: stamp(place)}, place) for place, row in enumerate(ROWS)]
    batch = read(events)
    assert batch.inputs.schema.time == time
    assert batch.times.tolist() == list(range(START, START + 60))


def test_a_row_as_text_and_a_bare_nan():
    assert read([e | {"after": json.dumps(e["after"])} for e in EVENTS]).names == ("a", "b", "c")
    batch = read(SHAPES["connect"], [enveloped({"a": 1, "b": np.nan, "c": 3})])
    assert_array_equal(batch.rows, [[1, np.nan, 3]])


def test_full_paths_keep_working():
    events = SHAPES["connect-debezium"]
    paths = ("payload.after.a", "payload.after.b", "payload.after.c")
    for batch in (read(events, features=("payload.after",)), read(events, saved=Schema(paths))):
        assert batch.names == paths
        assert_array_equal(batch.rows, read(ROWS).rows)
    assert read(events, ignore=("payload.after.c", "payload.source")).names == ("a", "b")


def test_a_model_reads_its_features_in_any_wrapping():
    assert_array_equal(read(EVENTS, saved=schema_of(ROWS)).rows, read(ROWS).rows)
    assert_array_equal(read(ROWS, saved=schema_of(EVENTS)).rows, read(ROWS).rows)


# Hints


def tagged(hosts=1, **more):
    return [
        {"tag": f"t{tag}", "host": f"h{host}", "value": 9 * tag + row["c"], "ts": START + place}
        | more
        for place, row in enumerate(ROWS)
        for host in range(hosts)
        for tag in range(3)
    ]


@pytest.mark.parametrize(
    ("records", "settings", "flags"),
    [
        (tagged(quality=192), {}, "--series tag to join"),
        (tagged()[:3], {}, "--series tag to join"),
        (tagged(hosts=2), {}, "--series tag --key host to join"),
        (tagged(hosts=2), {"key": ("host",)}, "--key host,tag to watch"),
    ],
)
def test_one_number_is_ambiguous(records, settings, flags):
    with pytest.raises(SettingError, match=flags):
        read(records, **settings)


@pytest.mark.parametrize("flag", ["features", "key", "series", "ignore"])
def test_a_flag_settles_it(flag):
    assert len(read(tagged(), **{flag: ("value" if flag == "features" else "tag",)})) == 180


def test_one_number_beside_text_that_never_repeats_or_changes_is_plain():
    assert (
        len(read([{"note": f"n{p}", "site": "x", "v": r["a"]} for p, r in enumerate(ROWS)])) == 60
    )


def test_a_key_is_suggested_only_with_evidence():
    def hints(stamp, **settings):
        rows = [r | {"pump_id": p % 4, "ts": START + stamp(p)} for p, r in enumerate(ROWS)]
        return schema_of(rows, **settings).hints

    assert "--key pump_id" in hints(lambda place: place // 4)[0]
    assert not hints(lambda place: place // 4, key=("pump_id",))
    assert not hints(lambda place: place)
    assert "--key host" in schema_of(tagged(hosts=2), series=("tag",)).hints[0]


def test_a_date_that_reads_one_way_is_given_its_pattern():
    rows = [row | {"day": f"{place % 28 + 1}.01.2027"} for place, row in enumerate(ROWS)]
    assert (schema_of(rows).time_format, schema_of(rows).hints) == ("%d.%m.%Y", ())
    assert schema_of(rows, time_format="%d.%m.%Y").time == "day"
