"""Wherever the alarms do not decide what is learned, today's figures are the release's."""

import gzip
import json

import pytest
from numpy.testing import assert_allclose

from tests.release.pins import PINS, cases, pinned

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
