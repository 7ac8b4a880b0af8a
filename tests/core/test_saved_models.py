"""The models that any release saved open in this one, and go on as they would have."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import Monitor, StreamingPCA
from tests.fixtures.models import KINDS, advance

FOLDERS = sorted(Path(__file__).parent.parent.glob("fixtures/format*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", KINDS)
def test_saved_models(folder, kind):
    model = (Monitor if kind == "monitor" else StreamingPCA).load(folder / f"{kind}.npz")
    assert_allclose(
        advance(model, KINDS[kind][1][105:]), np.load(folder / "expected.npz")[kind], atol=1e-7
    )
