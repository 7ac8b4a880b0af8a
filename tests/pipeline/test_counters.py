"""A running total is learned as its rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import SettingError
from tests.pipeline.driving import Run, interleaved, readings

EVENT = 3000


def with_traffic(count=3600, seed=0, factor=1.0, reset=False, **constant):
    """Traffic follows sensor a. For 30 rows from EVENT it is `factor` times as much."""
    records = readings(count, seed, **constant)
    noise = np.random.default_rng(seed + 1).normal(size=count)
    rates = 1000 + 100 * np.array([record["a"] for record in records]) + 20 * noise
    rates[EVENT : EVENT + 30] *= factor
    totals = 5e9 + np.cumsum(60 * rates).round()
    if reset:
        totals[EVENT:] -= totals[EVENT] - 500
    return [record | {"bytes_recv": total} for record, total in zip(records, totals, strict=True)]


@pytest.mark.parametrize("factor", [0, 5])
def test_a_change_of_traffic_alarms(factor):
    outputs = Run(with_traffic(factor=factor)).outputs[EVENT : EVENT + 30]
    assert [output.get("blame", [None])[0] for output in outputs] == ["bytes_recv"] * 30


def test_a_reset_is_one_hole():
    run = Run(with_traffic(reset=True))
    assert run.column("alarm")[EVENT : EVENT + 300].mean() < 0.03
    assert run.driver.stats.holes == 2  # the first rate, and the reset
    assert run.lane().counters == {"bytes_recv"}


def test_a_frozen_model_reads_its_counters_as_rates(tmp_path):
    records = with_traffic(9000)
    model = Run(records[:6000]).save(tmp_path / "model")
    assert Run(records[6000:], model=model, learn="none").column("alarm").mean() < 0.025


def test_the_rate_is_that_of_each_key_whatever_the_gaps():
    records = interleaved(with_traffic(400, host="x"), with_traffic(400, seed=5, host="y"))
    del records[300:320]
    run = Run(records, key=("host",), learn="all", counter=("bytes_recv",))
    for host in "xy":
        own = np.array([[r["ts"], r["bytes_recv"]] for r in records if r["host"] == host])
        seconds, moved = np.diff(own, axis=0).T
        learner = run.lane(host).model.learner
        learner.refresh()
        assert_allclose(learner.basis().var[-1], np.var(moved / seconds, ddof=1))


def test_a_gauge_that_starts_by_rising_is_put_right():
    records = readings(2000)
    for row, record in enumerate(records):
        record["level"] = min(row, 60) + (row >= 60) * record["c"] + row % 7 / 10
    run = Run(records)
    assert not run.lane().counters
    assert run.column("alarm")[500:].mean() < 0.03


def test_a_gauge_that_climbs_during_a_fault_stays_a_gauge():
    records = readings(1500)
    for row, record in enumerate(records[1300:]):
        record["c"] = 10 + row**1.1
    run = Run(records)
    assert run.column("alarm")[1300:].all()
    assert not run.lane().counters


def test_untimed_rows_keep_a_sorted_measurement():
    assert not Run(with_traffic(300), time="none").lane().counters


def test_the_flags_override():
    assert not Run(with_traffic(300), gauge=("bytes_recv",)).lane().counters
    assert Run(with_traffic(10), counter=("bytes_recv",)).lane().counters == {"bytes_recv"}
    with pytest.raises(SettingError, match="a rate needs the rows' times"):
        Run(with_traffic(10), counter=("bytes_recv",), time="none")


def telegraf_host(count=2500):
    """Its disk creeps towards full, and its interface dropped four packets long ago."""
    random = np.random.default_rng(0)
    used = 2e10 + 4096 * np.cumsum(random.poisson(20, count) - 100 * (random.random(count) < 0.01))
    for row, space in zip(readings(count), used, strict=True):
        metrics = [
            ("cpu", {"cpu": "cpu0"}, {"usage_user": row["a"], "usage_system": row["b"]}),
            ("disk", {"path": "/"}, {"used": space, "free": 5e10 - space, "total": 5e10}),
            ("net", {"interface": "eth0"}, {"drop_in": 4}),
        ]
        yield [
            {"name": name, "tags": tags | {"host": "h"}, "fields": fields, "timestamp": row["ts"]}
            for name, tags, fields in metrics
        ]


def test_a_creeping_disk_and_a_reboot_are_no_news():
    rows = list(telegraf_host())
    for _, _, net in rows[2000:]:
        net["fields"]["drop_in"] = 0
    run = Run([metric for row in rows for metric in row])
    assert run.lane("h").counters == {"disk./.used", "disk./.free", "net.eth0.drop_in"}
    assert run.events == []


def test_a_disk_that_fills_fast_opens_an_episode():
    rows = list(telegraf_host())
    for minute, (_, disk, _) in enumerate(rows[2400:], 1):
        disk["fields"]["used"] += 6e7 * minute
        disk["fields"]["free"] -= 6e7 * minute
    run = Run([metric for row in rows for metric in row])
    rates = {reading.name: reading.value for reading in run.events[0].episode.readings}
    assert rates == pytest.approx({"disk./.used": 1e6, "disk./.free": -1e6}, rel=0.01)


@pytest.mark.parametrize("a_minute", [1, 600])
def test_drops_that_begin_open_an_episode(a_minute):
    rows = list(telegraf_host())
    for minute, (_, _, net) in enumerate(rows[2490:], 1):
        net["fields"]["drop_in"] += a_minute * minute
    run = Run([metric for row in rows for metric in row])
    assert [event.episode.features for event in run.events] == [("net.eth0.drop_in",)]


def test_a_disk_that_also_empties_is_learned_by_its_level():
    rows = list(telegraf_host(300))
    for (_, disk, _), noise in zip(rows, np.random.default_rng(0).normal(size=300), strict=True):
        disk["fields"] |= {"used": 2e10 + 1e6 * noise, "free": 3e10 - 1e6 * noise}
    assert Run([metric for row in rows for metric in row]).lane("h").counters == {
        "net.eth0.drop_in"
    }


def test_uptime_and_logins_are_features_only_when_asked_for():
    metrics = []
    for minute, row in enumerate(telegraf_host(50)):
        fields = {"load1": minute % 7, "n_users": minute // 40, "uptime": 60 * minute}
        metrics += [*row, row[0] | {"name": "system", "tags": {"host": "h"}, "fields": fields}]
    assert [n for n in Run(metrics).lane("h").features if "system." in n] == ["system.load1"]
    assert "system.n_users" in Run(metrics, features=("system",)).lane("h").features


def test_a_known_total_can_be_made_a_gauge():
    run = Run([metric for row in telegraf_host(50) for metric in row], gauge=("free", "used"))
    assert run.lane("h").counters == {"net.eth0.drop_in"}
