"""Wherever the alarms do not decide what is learned, today's figures are the release's."""

import gzip
import json

import pytest
from numpy.testing import assert_allclose

from tests.commands import json_lines
from tests.release.pins import PINS, cases, command, pinned, table, written

RECORDED = json.loads(gzip.decompress(PINS.read_bytes()))


@pytest.mark.parametrize("case", RECORDED)
def test_the_outputs_are_the_releases(case, tmp_path):
    found = pinned(cases()[case](tmp_path))
    assert found.keys() == RECORDED[case].keys()
    for name, expected in RECORDED[case].items():
        if name in ("fields", "rows by model"):
            assert found[name] == expected, name
        else:
            assert_allclose(found[name], expected, rtol=1e-6, atol=1e-8, err_msg=name)


def test_a_model_that_was_fitted_on_few_rows_scores_under_its_own_id(tmp_path):
    """The release gave the next id, where the fit had fewer rows than a warm-up."""
    path = written(table("wine")[:40], tmp_path / "wine.csv")
    fitted = json.loads(command("fit", path, "--save", tmp_path / "model.npz", "--json"))
    outputs = json_lines(command("transform", path, "--model", tmp_path / "model.npz"))
    assert {output["model"] for output in outputs} == {fitted["model"]}
