"""What any release stored opens in this one, and goes on as it would have."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import Monitor, StreamingPCA
from streampca.core.storage import VERSION
from tests.fixtures.make import KINDS, advance

versions = pytest.mark.parametrize(
    "folder", [Path(__file__).parent / f"fixtures/format{v + 1}" for v in range(VERSION)]
)


@versions
@pytest.mark.parametrize("kind", KINDS)
def test_saved_models(folder, kind):
    model = (Monitor if kind == "monitor" else StreamingPCA).load(folder / f"{kind}.npz")
    assert_allclose(
        advance(model, KINDS[kind][1][105:]), np.load(folder / "expected.npz")[kind], atol=1e-7
    )
