"""Features join and retire, and the scores keep their width."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.pipeline.driving import Run, readings
from tests.pipeline.test_counters import with_traffic

METHODS = pytest.mark.parametrize("method", ["covariance", "svd"])


def with_late_sensor(count=6000, start=3000, seed=0):
    records = readings(count, seed)
    noise = np.random.default_rng(seed + 9).normal(size=count)
    for record, value in zip(records[start:], noise, strict=False):
        record["d"] = 50 + record["c"] + value
    return records


@METHODS
def test_a_sensor_that_starts_later_joins(method, caplog):
    records = with_late_sensor()
    for record in records[5500:5520]:
        record["d"] += 100
    with caplog.at_level(logging.INFO):
        run = Run(records, method=method, n_components=2)
    assert "features that join from row 3,049: 'd'" in caplog.text
    assert run.lane().features == ("a", "b", "c", "d")
    assert run.column("alarm")[3000:5500].mean() < 0.03
    assert {output["blame"][0] for output in run.outputs[5500:5520]} == {"d"}
    without = Run(readings(6000), method=method, n_components=2).column("scores")
    first = run.column("scores")[3000:3400, 0], without[3000:3400, 0]
    assert np.corrcoef(*first)[0, 1] > 0.9


@METHODS
def test_a_renamed_sensor_joins_and_its_old_name_retires(method):
    records = readings(6000)
    for record in records[2500:]:
        record["c2"] = record.pop("c")
    run = Run(records, method=method, n_components=3)
    assert run.lane().features == ("a", "b", "c2")
    assert run.column("scores").shape == (6000, 3)
    assert run.column("alarm")[4000:].mean() < 0.03
    assert run.driver.stats.holes < 1100


def test_a_short_outage_of_a_fast_sensor_retires_nothing():
    records = readings(5000, step=0.01)
    for record in records[2500:]:
        del record["c"]
    assert Run(records).lane().features == ("a", "b", "c")


def test_a_slow_source_that_begins_with_a_boot_record():
    records = [{"status": "boot", "firmware": 3}, *readings(3000)]
    run = Run(records, cuts=range(300), n_components=2)
    assert (len(run.outputs), run.rejects) == (3001, [])
    assert run.lane().features == ("a", "b", "c")
    assert run.lane().model.n_samples > 2900


def test_a_slow_source_whose_first_record_has_a_null():
    records = readings(300)
    records[0]["b"] = None
    run = Run(records, cuts=range(300), learn="all")
    run.driver.refresh()
    variances = dict(zip(run.lane().features, run.lane().model.learner.basis().var, strict=True))
    assert_allclose(variances["b"], np.var([record["b"] for record in records[1:]], ddof=1))


def test_strays_ids_and_pinned_features_stay_out():
    records = with_late_sensor(4000)
    for row, record in enumerate(records[2500:]):
        record |= {"session_id": row % 13, "note": "text"} | ({} if row % 100 else {"rare": row})
    records.insert(3500, {"status": "boot", "firmware": 3})
    run = Run(records)
    assert run.lane().features == ("a", "b", "c", "d")
    assert run.rejects == ["no feature is present"]
    assert Run(records, features=("a", "b")).lane().features == ("a", "b")
    assert Run(records, ignore=("d",)).lane().features == ("a", "b", "c")


def test_a_saved_model_remembers_what_was_left_out(tmp_path):
    records = with_late_sensor(1000, start=0)
    for flags in ({"ignore": ("d",)}, {"features": ("a", "b", "c")}):
        model = Run(records, **flags).save(tmp_path / "model")
        assert Run(records, model=model).lane().features == ("a", "b", "c")
    model = Run(readings(1000)).save(tmp_path / "model")
    assert Run(records, model=model).lane().features == ("a", "b", "c", "d")


@pytest.mark.parametrize("seed", range(4))
def test_how_the_records_are_cut_does_not_matter(seed):
    random = np.random.default_rng(seed)
    records = with_traffic(5000, seed)
    for row, record in enumerate(records):
        if row > 2200:
            record["late"] = random.normal()
        if row > 2600:
            del record["c"]
        if random.random() < 0.02:
            record["a"] = None
    whole = Run(records)
    cut = Run(records, cuts=[2000, *random.integers(2000, 5000, 60)])
    assert whole.lane().features == ("a", "b", "bytes_recv", "late")
    assert_allclose(cut.column("anomaly"), whole.column("anomaly"), rtol=1e-6)
