"""The data behind the charts, which the live page and the report share."""

from importlib import resources
from typing import Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.pipeline.blueprint import shown_names

CHARTED_COMPONENTS = 60
LEADING_FEATURES = 12
KERNEL = (
    "This is a kernel model. Its components are curved functions of the features, so it has no "
    "loadings."
)


def asset(name: str) -> bytes:
    if name == "plotly.min.js":
        return (resources.files("plotly") / "package_data" / name).read_bytes()
    return (resources.files(__package__) / "static" / name).read_bytes()


def rounded(table: Array) -> list[list[float]]:
    """To five digits, which is all that a chart shows."""
    return [[float(f"{value:.5g}") for value in row] for row in table.tolist()]


def model_view(model: Model, kept: Basis, basis: Basis, most: int) -> dict[str, Any]:
    """`basis` may go on past the components that are `kept`. The `most` first get loadings.

    A kernel model has none: its components are not sums of the features.
    """
    names = shown_names(model)
    axes = basis.components[:most]
    view = {
        "k": len(kept.variances),
        "ratios": basis.variance_ratios[:CHARTED_COMPONENTS].tolist(),
        "width": len(names),
        "kernel": KERNEL if model.kernel else None,
    }
    if model.kernel or axes.shape[1] != len(names):
        return view
    leading = np.argsort(-np.abs(axes), axis=1, kind="stable")[:, :LEADING_FEATURES]
    columns = np.unique(leading)
    return view | {
        "features": [names[column] for column in columns],
        "loadings": axes[:, columns].round(4).tolist(),
        "leading": columns.searchsorted(leading).tolist(),
    }
