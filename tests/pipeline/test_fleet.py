"""A monitor for each key, in stream time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import ModelFileError, Monitor, SettingError
from streampca.core import storage
from tests.pipeline.driving import START, Run, interleaved, readings

DAY = 86_400
# The records are of the 14th and the 15th of a month.
UNAMBIGUOUS = ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M", "%Y/%m/%d %H:%M:%S"]
UNAMBIGUOUS += ["%d-%b-%y %H:%M:%S", "%d %B %Y %H:%M", "%b %d, %Y %H:%M"]
KEY = {"key": ("host",)}


def fleet(count=900, hosts="xyz"):
    return {host: readings(count, seed, host=host) for seed, host in enumerate(hosts)}


def written(pattern):
    return lambda seconds: np.datetime64(seconds, "s").item().strftime(pattern)


def keys_of(run):
    return {lane.key for lane in run.driver.engine.lanes.values()}


@pytest.mark.parametrize("cuts", [(), range(2000, 2700, 2)])
def test_each_key_is_judged_as_it_would_be_alone(cuts):
    hosts = fleet()
    run = Run(interleaved(*hosts.values()), cuts, **KEY)
    assert run.column("key").tolist() == list("xyz") * 900
    for host, records in hosts.items():
        rows = [[record[name] for name in "abc"] for record in records]
        alone = Monitor().score_then_learn(rows, times=[record["ts"] for record in records])
        assert_allclose(run.column("anomaly", host), alone.anomaly, rtol=1e-6)


def test_keys_may_have_their_own_sensors_and_several_fields():
    pumps = readings(300, site="north", unit=1)
    fans = [{"ts": r["ts"], "rpm": r["a"], "site": "north", "unit": 2} for r in readings(300)]
    run = Run(interleaved(pumps, fans), key=("site", "unit"))
    assert run.lane("north/1").features == ("a", "b", "c")
    assert run.lane("north/2").features == ("rpm",)


def test_a_fleet_is_saved_and_goes_on(tmp_path):
    records = interleaved(*fleet().values())
    model = Run(records[:1500], **KEY).save(tmp_path / "fleet")
    expected = Run(records, **KEY).column("anomaly")[1500:]
    assert_allclose(Run(records[1500:], model=model).column("anomaly"), expected, rtol=1e-6)
    frozen = Run([*records[:9], records[0] | {"host": "new"}], model=model, learn="none")
    assert frozen.rejects == ["the saved fleet has no monitor for its key"]
    again = Run(readings(5, host="new"), model=model).save(tmp_path / "again")
    assert len(Run(records[:9], model=again, learn="none").outputs) == 9
    with pytest.raises(ModelFileError, match="it is a fleet"):
        Monitor.load(model)


def test_keys_past_the_limit_are_marked():
    run = Run(interleaved(*fleet(20, "vwxyz").values()), max_keys=3, **KEY)
    assert {output["key"] for output in run.outputs if output.get("overflow")} == {"y", "z"}
    assert len(run.outputs) == 100


def test_a_silent_key_expires():
    hours = {host: readings(40 * 24, step=3600, host=host) for host in "xyz"}
    hours["z"] = hours["z"][: 5 * 24]
    records = interleaved(*hours.values())
    assert keys_of(Run(records, **KEY)) == {"x", "y"}
    assert keys_of(Run(records, key_ttl=36 * DAY, **KEY)) == {"x", "y", "z"}
    by_host = [record for own in hours.values() for record in own]
    assert keys_of(Run(by_host, **KEY)) == {"x", "y", "z"}


@pytest.mark.parametrize("wrong", [0, 4e9])
@pytest.mark.parametrize("lasting", [False, True])
def test_a_wrong_clock_expires_no_key(wrong, lasting):
    records = interleaved(*fleet(300).values())
    for record in records[450 : None if lasting else 451]:
        if record["host"] == "x":
            record["ts"] += wrong - START
    run = Run(records, range(0, 900, 50), **KEY)
    assert [run.lane(host).stream.tracker.seen for host in "xyz"] == [300] * 3


def test_a_year_of_churn_leaves_memory_and_saved_state_flat():
    def year(days):
        """Each host lives for two days, and a new one starts every day."""
        hosts = [readings(12, day, step=4 * 3600, host=f"pod-{day}") for day in range(days)]
        for day, records in enumerate(hosts):
            for record in records:
                record["ts"] += day * DAY
        return Run(interleaved(*hosts), range(0, 12 * days, 100), **KEY).driver

    quarter, whole = year(90), year(365)
    assert len(quarter.engine.lanes) == len(whole.engine.lanes) <= 33
    assert len(whole.engine.changed) <= 33
    sizes = [len(storage.dumps(driver.state())) for driver in (quarter, whole)]
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize(
    ("spell", "settings"),
    [
        (lambda s: s * 1000, {}),
        (lambda s: s * 10**9, {}),
        (lambda s: str(np.datetime64(s, "s")), {}),
        (lambda s: f"{np.datetime64(s + 3600, 's')}+01:00", {}),
        (
            lambda s: np.datetime64(s, "s").item().strftime("%d/%m/%Y %H:%M"),
            {"time_format": "%d/%m/%Y %H:%M"},
        ),
        *((written(pattern), {}) for pattern in UNAMBIGUOUS),
    ],
)
def test_times_however_they_are_written(spell, settings):
    records = readings(700)
    for record in records[600:]:
        record["a"] += 5
    run = Run([record | {"ts": spell(record["ts"])} for record in records], **settings)
    assert run.lane().stream.tracker.episodes.recent[-1].last_time == records[-1]["ts"]


def test_a_time_that_cannot_be_read_names_the_flag():
    records = [record | {"ts": "01/02/2024"} for record in readings(50)]
    with pytest.raises(SettingError, match="--time-format"):
        Run(records, time="ts")
    assert Run(records).driver.selection.schema.time is None


@pytest.mark.parametrize("spell", [int, written("%Y-%m-%dT%H:%M:%SZ")])
def test_live_records_may_write_their_times_unlike_the_history(spell, tmp_path):
    records = readings(800)
    history = [record | {"ts": written("%d/%m/%Y %H:%M")(record["ts"])} for record in records[:700]]
    model = Run(history, time_format="%d/%m/%Y %H:%M").save(tmp_path / "model")
    live = [r | {"ts": spell(r["ts"]), "a": r["a"] + 5} for r in records[700:]]
    assert Run(live, model=model).events[0].episode.start_time == records[700]["ts"]
