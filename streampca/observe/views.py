"""The data behind the charts, which the live page and the report share."""

import time
from importlib import resources
from typing import Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.model import Model
from streampca.core.schedule import Phase
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.stats import Stats

CHARTED_COMPONENTS = 60
LEADING_FEATURES = 12
KERNEL = (
    "This is a kernel model. Its components are curved functions of the features, so it has no "
    "loadings."
)
SHOWN_POINTS = 1200
SHOWN_EPISODES = 12


def asset(name: str) -> bytes:
    if name == "plotly.min.js":
        return (resources.files("plotly") / "package_data" / name).read_bytes()
    return (resources.files(__package__) / "static" / name).read_bytes()


def model_view(model: Model, kept: Basis, basis: Basis, most: int = 60) -> dict[str, Any]:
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


def live_view(stats: Stats) -> dict[str, Any]:
    traces = list(stats.traces)
    trainer = stats.trainer
    model = None
    if trainer and trainer.model.started and (basis := trainer.model.learner.last_basis):
        model = model_view(trainer.model, basis, basis)
        model["solved"] = trainer.model.learner.solved_at
        model["drift"] = trainer.drift()
        model["warming"] = trainer.phase is Phase.WARMING_UP
    points = [point for trace in traces[-SHOWN_POINTS // 8 :] for point in trace.points.tolist()]
    episodes = sorted(
        stats.episodes(),
        key=lambda pair: (pair[1].end is None, pair[1].start_time or 0, pair[1].start),
    )
    return {
        "title": stats.title,
        "note": stats.note,
        "now": time.time(),
        "ready": stats.ready,
        "stuck": stats.stuck,
        "outcomes": stats.outcomes,
        "rows": stats.tally.rows,
        "alarms": stats.tally.alarms,
        "lag": stats.lag,
        "model": model,
        "traces": [trace[:-1] for trace in traces],
        "points": points,
        "moved": sorted({str(name) for t in stats.trackers() for name in t.moved_names()}),
        "episodes": [
            vars(episode) | {"where": where} for where, episode in episodes[::-1][:SHOWN_EPISODES]
        ],
    }
