"""What a user's type checker knows."""

from mypy import api

from tests.commands import ROOT

# Under --strict, an ignore that is not needed is itself an error.
PROGRAM = """
from typing import Any, assert_type

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streampca import StreamingKernelPCA, StreamingPCA
from streampca import StreamingPAC  # type: ignore[attr-defined]

StreamingPCA(align="rotat")  # type: ignore[arg-type]
StreamingPCA(method="exact")  # type: ignore[arg-type]
StreamingKernelPCA(align="rotat")  # type: ignore[arg-type]
rows = np.zeros((9, 3))
pca = StreamingPCA(2, align="rotate").fit(rows)
assert_type(pca.transform(rows), NDArray[np.floating[Any]])
assert_type(pca.fit_transform([[1, 2]]), NDArray[np.floating[Any]])
assert_type(pca.transform_then_learn(pl.DataFrame(rows)), pl.DataFrame)
assert_type(pca.transform_one({"a": 1.0}), dict[int, float])
assert_type(pca.transform_one([1.0]), NDArray[np.floating[Any]])
"""


def test_a_checker_catches_a_wrong_option_and_knows_the_scores(monkeypatch):
    monkeypatch.chdir(ROOT)
    settings = ["--strict", "--config-file=", "--follow-imports=silent"]
    report, _, status = api.run([*settings, "--cache-dir=.mypy_cache/user", "-c", PROGRAM])
    assert status == 0, report
